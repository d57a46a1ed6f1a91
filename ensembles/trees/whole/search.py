"""The search for one node's split, among features that are drawn and then tried a hand at a time."""

from typing import Any, NamedTuple

from numba import int32, int64, uint64

from silvics.ensembles.across import highest
from silvics.ensembles.exact import mix
from silvics.ensembles.intrinsics import as_float32
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import count_of, lane, load, repeated, store, viewed, where
from silvics.ensembles.trees.whole.categories import note_places, order_categories, rank_rows
from silvics.ensembles.trees.whole.compare import FIRST_ROW, compare, gather, random_cuts
from silvics.ensembles.trees.whole.ground import Codes, Ground
from silvics.ensembles.trees.whole.rarities import Rarities, add_rarities, note_slots
from silvics.ensembles.trees.whole.scores import HAS_MISSING, HEAVIER_LEFT, MISSING_RIGHT, TURN, drop_missing, outbid
from silvics.ensembles.trees.whole.state import (
    AT_HAND,
    BEST,
    CELLS,
    HAND,
    NUMBERS,
    PLANE_CELLS,
    Room,
    Rows,
    Rules,
    Survey,
)
from silvics.ensembles.trees.whole.survey import LOW
from silvics.ensembles.trees.whole.tally import accumulate, keep_random_cut, rare_first, tally, weight_at
from silvics.ensembles.trees.whole.vectors import bits_of, counting, keep_rolled, odds, pick_far

MOST_COMPARED = 126
"""Rows in a node whose every code is tried as a cut."""
_HEAPING_ROWS = 128  # that are compared with a random cut while one plane of a histogram is searched


class Split(NamedTuple):
    """Places from 1 to `cut` go left. A `gain` below 0 is no split."""

    gain: float
    feature: int
    cut: int
    missing_left: bool
    heavier_left: bool


@kernel(inline=True)
def _compares(node: Survey, rules: Rules, codes_a_feature: int) -> bool:
    """Whether comparing takes fewer cycles than tallying. Both find the same split."""
    count, scoring = node.size, node.planes * (2.0 if rules.entropy else 0.35)
    comparing = count * (0.6 * count + HAND * scoring + 4 * node.planes)
    tallying = min(rules.tried, HAND) * (50 + count + codes_a_feature * (scoring + 0.35 * node.planes))
    return rules.at_random or (count <= MOST_COMPARED and comparing < tallying)


@kernel(inline=True)
def _draw(room: Room, rarities: Rarities, first: int, turns: range, node: Survey, compares: bool) -> tuple[int, int]:
    """List the features of these turns that may vary. Returns how many are to be compared, and how many tallied."""
    drawn, start, count, compared, tallied = room.drawn, node.start, node.size, 0, 0
    most_rare = (count - _HEAPING_ROWS * node.planes) >> 1
    for turn in turns:
        keep_rolled()
        feature = room.decks[uint64(first + turn)]
        varies = (start < room.constant[feature, 0]) | (start + count > room.constant[feature, 1])
        is_compared = compares & (room.ordered[feature] <= (count <= room.most_ranked))
        is_compared &= rarities.counts[feature] > most_rare
        drawn[0, uint64(compared)] = drawn[1, uint64(tallied)] = turn * TURN << 32 | feature
        compared, tallied = compared + (varies & is_compared), tallied + (varies > is_compared * varies)
    return compared, tallied


@kernel(inline=True)
def _hand(room: Room, kind: int, at: int, listed: int) -> Any:
    """Drawn features, with the first again in the place of any beyond those listed."""
    drawn = room.drawn[uint64(kind)]
    return where(counting() < listed - at, load(drawn, at), drawn[uint64(at)])


@kernel(inline=True)
def _by_comparing(
    best: Any, codes: Codes, rows: Rows, node: Survey, at: int, listed: int, rules: Rules, room: Room
) -> tuple[Any, int]:
    """Raise the bids by the cuts of a hand of the features to compare, and count those that vary."""
    hand = _hand(room, int64(0), at, listed)
    features = hand & LOW
    low, high, least = gather(codes, rows, node, features, room.octets)
    varied, missing = bits_of(low < high), bits_of(low < 1) > 0
    if varied < 255 and node.size > 4:
        for k in range(HAND):
            feature = uint64(len(room.constant) - 1 if varied >> k & 1 else lane(features, k))
            room.constant[feature, 0], room.constant[feature, 1] = node.start, node.start + node.size
    if not varied:
        return best, 0
    first_cut = 0 if missing or rules.at_random else FIRST_ROW
    size = FIRST_ROW - first_cut + (0 if rules.at_random else HAND * (node.size + 1 & ~1))
    if rules.at_random:
        store(room.octets, HAND, random_cuts(node.key, features, least + 1, high))
    ordered, before = 0, best
    if node.size <= room.most_ranked:
        chosen = (pick_far(room.ordered, 0, features) > 0) & (low < high)
        ordered = bits_of(chosen)
        if ordered:
            rank_rows(node.size, chosen, room.amounts[0], room.octets, room.places[AT_HAND], room.notes)
    compare(room, node, first_cut, size)
    tagged = viewed(where(low < 1, hand | HAS_MISSING << 32, hand), int32)
    for side in range(1 + missing):
        if side:
            drop_missing(room.sums, node.planes + node.counted, size, True)
        tags = odds(tagged, tagged) + side * MISSING_RIGHT
        best = outbid(best, room, node, rules, size, room.octets[uint64(first_cut) :], tags)
    if ordered and highest(best) > highest(before):
        winner = highest(where((hand >> 32 ^ ~highest(best) & LOW) < TURN, counting(), 0))
        note_places(node.size, winner, room.octets, room.places[AT_HAND], room.places[BEST])
    return best, count_of((low < high) & (counting() < listed - at))


@kernel(inline=True)
def _by_histograms(
    best: Any, codes: Codes, rows: Rows, node: Survey, at: int, used: int, rules: Rules, room: Room
) -> tuple[Any, int]:
    """The same for the `used` features from `at` on that have just been tallied."""
    counted, paired, varied = node.counted, rules.classes > 2, 0
    first_row = rows.indices[uint64(4 * node.first)] * codes.row_step
    for k in range(used):
        entry = room.drawn[1, uint64(at + k)]
        feature, cells = uint64(entry & LOW), room.cells[uint64(k * CELLS) :]
        code = int64(codes.flat[uint64(first_row + int64(feature) * codes.feature_step)])
        if weight_at(cells, code, node.planes, paired) == node.weight:
            room.constant[feature, 0], room.constant[feature, 1] = node.start, node.start + node.size
            for plane in range(node.planes + counted):
                keep_rolled()
                cells[uint64(plane * PLANE_CELLS + code)] = 0
            continue
        missing, top = weight_at(cells, int64(0), node.planes, paired) > 0, int64(room.tops[feature])
        varied += 1
        if room.ordered[feature]:
            sides = (int64(mix(node.key, feature)) | 1) * rules.at_random
            top = order_categories(cells, top, node.planes, paired, counted, sides, room.places[AT_HAND], room.notes)
        elif rules.at_random:
            keep_random_cut(cells, int64(feature), top, node, paired)
        size, before = (top | 15) + 1, best
        accumulate(cells, node.planes + counted, size, room.sums)
        for side in range(1 + missing):
            if side:
                drop_missing(room.sums, node.planes + counted, size, False)
            tags = repeated(int32((entry >> 32) + missing * HAS_MISSING + side * MISSING_RIGHT))
            best = outbid(best, room, node, rules, size, room.places[NUMBERS], tags)
        if room.ordered[feature] and highest(best) > highest(before):
            for place in range(0, 256, 64):
                store(room.places, 256 * BEST + place, load(room.places, 256 * AT_HAND + place))
    return best, varied


@kernel(inline=True)
def search(ground: Ground, rows: Rows, node: Survey, rules: Rules, room: Room) -> Split:
    """The first best split of a node's rows.

    Each constant feature of the first draw is replaced once, and draws go on for as long as all are constant.
    """
    features, key, width = room.features, node.key, ground.by_row.row_step
    even = min(rules.tried, width / 4) / max(width, 64)  # the share of rows at which both forms cost as much to read
    codes = ground.by_column if node.size > even * ground.y.size else ground.by_row
    first = int64((uint64(key) & uint64(LOW)) * uint64(features) >> uint64(32))
    first += 2 * features * int64((uint64(key) >> uint64(58)) & uint64(room.last_deck))
    compares, best, turn, varied = _compares(node, rules, room.breadth), repeated(-1), int64(0), 0
    step = min(rules.tried, HAND) if node.size == 2 else rules.tried  # all features part two rows alike
    while step and turn < features:
        compared, tallied = _draw(room, ground.rarities, first, range(turn, min(turn + step, features)), node, compares)
        for at in range(0, compared, HAND):
            best, found = _by_comparing(best, codes, rows, node, at, compared, rules, room)
            varied += found
        at, rare = int64(0), rare_first(ground.rarities, node, tallied, room)
        if rare:
            note_slots(rows, node, rules.classes > 2, room)
        while at < tallied:
            left = (rare if at < rare else tallied) - at
            used = HAND if left >= 2 * HAND else left + 1 >> 1 if left > HAND else left
            if at < rare:
                for k in range(used):
                    feature = room.drawn[1, uint64(at + k)] & LOW
                    add_rarities(ground.rarities, feature, node, room, room.cells[uint64(k * CELLS) :])
            else:
                tally(codes, rows, node, _hand(room, int64(1), at, at + used) & LOW, used, room)
            best, found = _by_histograms(best, codes, rows, node, at, used, rules, room)
            varied, at = varied + found, at + used
        turn, step = turn + step, (step - varied) * (varied == 0 or (turn == 0 and node.size > 2))
    bid = highest(best)
    if bid < 0:
        return Split(-1.0, 0, 0, False, False)
    tag = ~bid & LOW
    feature, cut, heavier = int64(room.decks[uint64(first + tag // TURN)]), tag & 255, tag & HEAVIER_LEFT > 0
    missing_left = tag & MISSING_RIGHT == 0 if tag & HAS_MISSING else heavier
    gain = as_float32(int32(bid >> 32)) * node.unit
    if cut == 0:  # missing values alone, which a threshold can only leave on the right
        return Split(gain, feature, 255, False, not heavier)
    return Split(gain, feature, cut, missing_left, heavier)
