"""What the user is told of the data before training, and what later data is compared with."""

import numpy as np

from silvics.ensembles.card import ColumnSummary, DataSummary
from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.blocks import Block
from silvics.ensembles.encoding.census import Counts
from silvics.ensembles.encoding.distributions import Distributions
from silvics.ensembles.encoding.encoder import Encoder
from silvics.ensembles.encoding.kinds import Kind
from silvics.ensembles.encoding.profile import Profile
from silvics.ensembles.encoding.suspects import target_copies
from silvics.ensembles.encoding.target import Target

_COMMONEST = 20
_USES = {"value": "by value", "category": "as categories", "mean": "target means", "count": "counts"}


def summarise(
    encoder: Encoder,
    target: Target,
    found: Profile,
    rows: int,
    sampled: Distributions,
    nulls: dict[str, int],
    left_out: dict[str, str],
) -> DataSummary:
    uses: list[dict[str, int]] = [{} for _ in encoder.columns]
    for index, feature in enumerate(encoder.features):
        uses[feature.column].setdefault(_USES.get(feature.role, "calendar parts"), index)
    columns, entries = [], {feature: entry for entry, feature in enumerate(sampled.features.tolist())}
    for column, use in zip(encoder.columns, uses):
        heading = (column.name, str(column.kind), ", ".join(use), nulls[column.name])
        if column.vocabulary is None:
            columns.append(_of_numbers(heading, sampled, entries[next(iter(use.values()))]))
        else:
            columns.append(_of_categories(heading, found.categories[column.name], _COMMONEST))
    labels = found.sample[0].column(target.name)
    if target.classes is None:
        y, heading = values.numbers(labels).astype(np.float64), (target.name, str(Kind.NUMBER), "the target", 0)
        task, outcome = "regression", _of_numbers(heading, Distributions.of(Block.of_columns(np.arange(1), [y]), 1), 0)
    else:
        y, heading = values.codes(labels, target.classes), (target.name, str(Kind.CATEGORY), "the target", 0)
        task, outcome = "classification", _of_categories(heading, found.labels, len(target.classes))
    warnings = tuple(
        f"Column {name!r} looks like a copy of the target. Unless it is known at scoring time, pass --drop {name}."
        for name in target_copies(encoder, found.sample[0], y)
    )
    return DataSummary(found.rows, rows - found.rows, task, outcome, tuple(columns), left_out, warnings)


def _of_numbers(heading: tuple[str, str, str, int], sampled: Distributions, entry: int) -> ColumnSummary:
    count = int(sampled.decile_counts[entry])
    mean = float(sampled.means[entry]) if count else None
    return ColumnSummary(*heading, sampled.rows[entry, : count + 1], sampled.deciles[entry, :count], mean=mean)


def _of_categories(heading: tuple[str, str, str, int], counts: Counts, most: int) -> ColumnSummary:
    assert counts.labels is not None and counts.counts is not None
    if 0 < len(counts.labels) <= most:
        return ColumnSummary(*heading, np.append(counts.counts, 0), categories=counts.labels)
    commonest = np.sort(np.argsort(-counts.counts, kind="stable")[:most])
    listed = counts.counts[commonest]
    totals = np.append(listed, counts.counts.sum() - listed.sum()).astype(np.int64)
    return ColumnSummary(*heading, totals, categories=counts.labels.take(commonest))
