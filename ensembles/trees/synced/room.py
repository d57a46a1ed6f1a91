"""The rules of a tree, and the room in which threads grow it."""

import math
from dataclasses import asdict, dataclass
from itertools import pairwise

import numpy as np

from silvics.ensembles.encoding.bins import Layout
from silvics.ensembles.errors import InputError
from silvics.ensembles.lanes import aligned
from silvics.ensembles.trees.synced import state
from silvics.ensembles.trees.synced.rows import first_cells, stored_order
from silvics.ensembles.trees.synced.state import BLOCK_ROWS, SPLIT, Growth, Rows
from silvics.ensembles.trees.synced.tally import EIGHTS, RUN_ROOM, TALLY_WORDS

MOST_LEAVES = 1 << 16
FINE_BITS = 18  # hessians with fewer bits than this are rounded at random, and rows are counted only on demand
_HISTOGRAM_BYTES = 1 << 29
_CACHED_BYTES, _STRETCH_BYTES = 1 << 21, 1 << 18  # of the histograms built in one step, and searched in one task


@dataclass(frozen=True)
class Rules:
    """Without `max_leaves`, a tree is whole to `max_depth`. Each node draws `tried` features, and `cuts` of each."""

    max_depth: int | None
    max_leaves: int | None
    tried: int
    min_rows: int = 1
    min_hessian: float = 0.0
    min_gain: float = 0.0
    l1: float = 0.0
    l2: float = 0.0
    category_l2: float = 0.0
    max_step: float = math.inf
    rate: float = 1.0
    cuts: int = 255


def growth_of(layout: Layout, rows: int, memory: int, threads: int, rules: Rules, planes: int, alone: bool) -> Growth:
    order, starts = stored_order(layout), first_cells(layout)
    depth = rules.max_depth or MOST_LEAVES
    whole = 1 << min(depth, MOST_LEAVES.bit_length())
    by_level = whole <= min(rules.max_leaves or MOST_LEAVES, MOST_LEAVES)
    leaves = max(2, min(whole, rules.max_leaves or MOST_LEAVES, rows))
    slot_bytes = 16 * planes * int(starts[-1])
    room = max(2, min(_HISTOGRAM_BYTES, memory // 8) // slot_bytes)
    # An exchange is costly, so many nodes share one. Alone, few at a time keep their histograms in the cache.
    # Best first, a node expanded ahead may be wasted, which pays only if it keeps a thread busy.
    few = min(16, _CACHED_BYTES // slot_bytes, leaves if by_level else 4 * (threads - 1))
    batch = max(1, min(few if alone else 64, room // 4))
    slots = min(room, leaves + 2 * batch)

    settings = np.zeros(1, state.RULES)
    counted = rules.min_rows > 1 or 62 - 2 * rows.bit_length() >= FINE_BITS
    if counted and rows >= 1 << 30:
        raise InputError("min_samples_leaf works on up to a billion rows. Use min_hessian_leaf instead.")
    for name, value in (asdict(rules) | {"max_depth": depth, "max_leaves": leaves}).items():
        settings[name] = value
    settings["by_level"], settings["batch"], settings["threads"] = by_level, batch, threads
    settings["count_bits"], settings["min_rows"] = rows.bit_length() * counted, rules.min_rows * counted
    settings["min_hessian"] = max(rules.min_hessian, 1e-100)
    features = np.zeros(len(layout), state.FEATURE)
    features["first_cell"], features["size"] = starts[:-2], layout.sizes[order]
    features["categorical"], features["zero_code"] = layout.categorical[order], layout.zero_codes[order]
    nodes = 4 * leaves
    return Growth(
        settings,
        np.zeros(1, state.PROGRESS),
        np.zeros(64, np.int64),
        features,
        starts,
        nodes=np.zeros(nodes, state.NODE),
        splits=np.zeros(nodes, SPLIT),
        heap=np.zeros(nodes, np.int64),
        jobs=np.zeros(2 * batch, state.JOB),
        stretches=np.zeros(0, np.int64),
        candidates=np.zeros((0, 0), SPLIT),
        histograms=np.empty((threads + slots, planes, int(starts[-1]), 2), np.int64),
        free=np.zeros(slots, np.int64),
        marks=np.zeros((2 * batch, len(layout) // state.PANEL_COLUMNS + 2), np.int64),
        tree=np.zeros(leaves, SPLIT),
        sums=aligned((threads, 4, 264), np.int64),
        copies=aligned((threads, 2, 256, 2), np.int64),
        gains=aligned((threads, 4, 256), np.float64),
        spans=np.zeros((threads, leaves, 2), np.int64),
        tallies=aligned((threads, EIGHTS, planes, TALLY_WORDS), np.int64),
        runs=np.zeros((threads, RUN_ROOM), np.uint32),
        staged=aligned((threads, EIGHTS, RUN_ROOM), np.int64),
        spare=np.zeros((threads, BLOCK_ROWS + 8), np.uint16),
        sides=aligned((threads, 256), np.uint8),
    )


def with_stretches(growth: Growth, first: int, last: int, lone: Rows | None) -> Growth:
    """Cut the features that this participant searches into stretches. Those of a `lone` shard follow its panels."""
    threads, starts = int(growth.rules[0]["threads"]), growth.first_cells.astype(np.int64)
    edges, cell_bytes = [first], growth.histograms[0, :, 0].nbytes
    if lone is not None and len(lone.by_row):
        growth.rules["stretches_a_panel"] = each = -(-threads // len(lone.by_row))
        panels = starts.searchsorted(lone.columns["first_cell"][: -1 : state.PANEL_COLUMNS]).tolist()
        for begin, end in pairwise([*panels, first := len(lone.by_feature)]):
            edges += [begin + (end - begin) * (at + 1) // each for at in range(each)]
    if first < last or len(edges) == 1:
        count = threads * max(1, -(-int(starts[last] - starts[first]) * cell_bytes // (_STRETCH_BYTES * threads)))
        edges += [first + (last - first) * (at + 1) // count for at in range(count)]
    return growth._replace(
        stretches=np.array(edges), candidates=np.zeros((2 * len(growth.jobs), len(edges) - 1), SPLIT)
    )


def solo_copy(growth: Growth) -> Growth:
    """The same rules, in other room for one thread."""
    copy = Growth._make(aligned(array.shape, array.dtype) for array in growth)
    for name in ("rules", "features", "first_cells", "stretches"):
        getattr(copy, name)[:] = getattr(growth, name)
    copy.rules["threads"] = 1
    return copy
