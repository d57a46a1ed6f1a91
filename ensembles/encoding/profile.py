"""The first pass: what every column holds, and a sample of the rows. No cut of the rows can change either."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.census import Counter, Counts, Few
from silvics.ensembles.encoding.encoded import Encoded
from silvics.ensembles.encoding.encoder import Encoder, Feature
from silvics.ensembles.encoding.kinds import Kind, number_columns, usable_kind
from silvics.ensembles.encoding.passes import batches, joined, over_training_rows
from silvics.ensembles.encoding.plan import Plan
from silvics.ensembles.encoding.target import Target, read_weights
from silvics.ensembles.exact import stream, uniforms
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.site import Piece, Site, gather

MOST_CLASSES = 1000
MOST_COUNTED = 1_000_000
"""A column with more distinct categories than this takes its vocabulary from the sample."""
_SMALL_DICTIONARY = 256


@dataclass
class Profile:
    """Of the rows that have a target and a weight above 0. `numbers` covers the candidates that are not categories."""

    rows: int
    labels: Counts
    lowest: float
    highest: float
    numbers: Few
    categories: dict[str, Counts]
    sample: list[Batch]
    positions: list[np.ndarray]


def sample_rows(columns: int) -> int:
    return int(np.clip((1 << 23) // columns, 8192, 65_536))


def profile(site: Site, recipe: Recipe, plan: Plan, rows: int) -> Profile:
    """The same on every participant, with the sample as one batch in order of position."""
    share = sample_rows(len(plan.candidates)) / rows
    numeric = tuple(column for column in plan.candidates if column.kind != Kind.CATEGORY)
    reader = Encoder(numeric, tuple(Feature(column.name, index) for index, column in enumerate(numeric)))
    survey = partial(_survey, site, recipe, plan, reader, share)
    if share < 1:
        local = over_training_rows(site, plan.candidates, survey)
    else:  # the sample is every row, and to join its parts would take as long as threads could save
        local = [survey([piece for piece in site.pieces if piece.part == 0])]
    whole = _merged(gather(site.group, _merged(local)))
    if share < 1 and 0 < whole.rows < rows / 4:  # most rows are unused, so the sample came out thin
        return profile(site, recipe, plan, whole.rows)
    whole.labels = whole.labels.settled(MOST_CLASSES)
    whole.categories = {name: counts.settled(MOST_COUNTED) for name, counts in whole.categories.items()}
    if len(whole.sample) > 1:
        order = np.argsort([positions[:1].sum() for positions in whole.positions])
        whole.sample = [joined([whole.sample[at] for at in order])]
        whole.positions = [np.concatenate([whole.positions[at] for at in order])]
    return whole


def _survey(site: Site, recipe: Recipe, plan: Plan, reader: Encoder, share: float, pieces: Sequence[Piece]) -> Profile:
    counters = {column.name: Counter(MOST_COUNTED) for column in plan.candidates if column.kind == Kind.CATEGORY}
    labels, found = (
        Counter(MOST_CLASSES),
        Profile(0, Counts(None, None, 0), np.inf, -np.inf, Few.none(len(reader.columns)), {}, [], []),
    )
    for piece in pieces:
        for first, raw in batches(site, piece, plan.reads, "profile", plan.as_stored):
            batch, positions = plan.extended(raw), np.arange(len(raw)) + (piece.start + first)
            y, weights = _truth(recipe, batch, piece, first)
            if not weights.all():
                used = np.flatnonzero(weights)
                raw, batch, positions, y = raw.take(used), batch.take(used), positions[used], y[used]
            if not len(positions):
                continue
            found.rows += len(positions)
            found.lowest, found.highest = min(found.lowest, y.min()), max(found.highest, y.max())
            found.numbers = found.numbers.plus(
                Encoded(reader, batch).blocks(np.arange(len(reader.features)), thin=True)
            )
            labels.add(batch.column(recipe.target))
            for name, counter in counters.items():
                counter.add(batch.column(name))
            drawn = np.flatnonzero(uniforms(stream(0, "sample"), positions) < share)
            found.sample.append(_compact(raw, plan.reads, drawn))
            found.positions.append(positions[drawn])
    found.labels = Counts.merged(labels.parts)
    found.categories = {name: Counts.merged(counter.parts) for name, counter in counters.items()}
    return found


def _truth(recipe: Recipe, batch: Batch, piece: Piece, first: int) -> tuple[np.ndarray, np.ndarray]:
    """The target as numbers, all 0 if it is text, and the weights."""
    array = batch.column(recipe.target)
    if usable_kind(array.type) != Kind.CATEGORY:
        return Target(recipe.target, weight=recipe.weight).read(batch, piece.source, first)
    absent = values.plain(array).is_null().to_numpy(zero_copy_only=False)
    return np.zeros(len(batch)), read_weights(recipe.weight, batch, piece.source, first, absent)


def _compact(batch: Batch, names: Sequence[str], rows: np.ndarray) -> Batch:
    """Some rising rows, without columns that are not read, and without dictionaries that are larger than they are."""
    held = set(batch.table.schema.names)
    batch = Batch(batch.table.select([name for name in names if name in held]), batch.matrix)
    batch = batch if len(rows) == len(batch) else batch.take(rows)
    table, numbers = batch.table, number_columns(batch.table.schema)
    for at, name in enumerate(table.schema.names):
        if name not in numbers:
            array = table.column(at)
            kept = isinstance(array, pa.DictionaryArray) and len(array.dictionary) <= max(len(array), _SMALL_DICTIONARY)
            if not kept and (plain := values.plain(array)) is not array:
                table = table.set_column(at, name, plain)
    return Batch(table, batch.matrix)


def _merged(parts: Sequence[Profile]) -> Profile:
    return Profile(
        sum(part.rows for part in parts),
        Counts.merged([part.labels for part in parts]),
        min(part.lowest for part in parts),
        max(part.highest for part in parts),
        reduce(Few.merged, [part.numbers for part in parts]),
        {name: Counts.merged([part.categories[name] for part in parts]) for name in parts[0].categories},
        [batch for part in parts for batch in part.sample],
        [positions for part in parts for positions in part.positions],
    )
