"""What the user is told of the data before training, and what later data is compared with."""

import numpy as np

from silvics.ensembles.card import ColumnSummary, DataSummary
from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.census import Counts
from silvics.ensembles.encoding.encoder import Encoder
from silvics.ensembles.encoding.kinds import Kind
from silvics.ensembles.encoding.profile import Profile
from silvics.ensembles.encoding.ragged import Ragged
from silvics.ensembles.encoding.suspects import target_copies
from silvics.ensembles.encoding.target import Target

_COMMONEST = 20
_DECILES = np.arange(1, 10) / 10
_USES = {"value": "by value", "category": "as categories", "mean": "target means", "count": "counts"}


def summarise(
    encoder: Encoder,
    target: Target,
    found: Profile,
    rows: int,
    sample: Ragged,
    ordered: Ragged,
    nulls: dict[str, int],
    left_out: dict[str, str],
) -> DataSummary:
    """`sample` is the profile's sample encoded, and `ordered` the same with each feature sorted."""
    uses: list[dict[str, int]] = [{} for _ in encoder.columns]
    for index, feature in enumerate(encoder.features):
        uses[feature.column].setdefault(_USES.get(feature.role, "calendar parts"), index)
    columns = []
    for column, use in zip(encoder.columns, uses):
        heading = (column.name, str(column.kind), ", ".join(use), nulls[column.name])
        if column.vocabulary is None:
            index = next(iter(use.values()))
            stored = ordered.values[ordered.starts[index] : ordered.starts[index + 1]]
            columns.append(_of_numbers(heading, stored, ordered.length - len(stored)))
        else:
            columns.append(_of_categories(heading, found.categories[column.name], _COMMONEST))
    labels = found.sample[0].column(target.name)
    if target.classes is None:
        y = values.numbers(labels).astype(np.float64)
        task, outcome = "regression", _of_numbers((target.name, str(Kind.NUMBER), "the target", 0), np.sort(y), 0)
    else:
        y, heading = values.codes(labels, target.classes), (target.name, str(Kind.CATEGORY), "the target", 0)
        task, outcome = "classification", _of_categories(heading, found.labels, len(target.classes))
    warnings = tuple(
        f"Column {name!r} looks like a copy of the target. Unless it is known at scoring time, pass --drop {name}."
        for name in target_copies(encoder, encoder.extended(found.sample[0]), sample, y)
    )
    return DataSummary(found.rows, rows - found.rows, task, outcome, tuple(columns), left_out, warnings)


def _of_numbers(heading: tuple[str, str, str, int], ordered: np.ndarray, zeros: int) -> ColumnSummary:
    """From sorted values and a count of zeros that are not among them."""
    present, negative = ordered[: ordered.searchsorted(np.inf, "right")], ordered.searchsorted(0.0)
    rows = len(present) + zeros
    if not rows:
        return ColumnSummary(*heading, np.zeros(1, np.int64), np.empty(0))
    deciles = [
        0.0 if negative <= rank < negative + zeros else present[rank if rank < negative else rank - zeros] + 0.0
        for rank in (_DECILES * rows).astype(int).tolist()
    ]
    edges = np.array(sorted(set(deciles)))
    below = np.array([0, *(present.searchsorted(edges, "right") + zeros * (edges >= 0)).tolist(), rows])
    finite = present[present.searchsorted(-1e300) : present.searchsorted(1e300)]
    mean = float(finite.sum()) / max(len(finite) + zeros, 1)
    return ColumnSummary(*heading, below[1:] - below[:-1], edges, mean=mean)


def _of_categories(heading: tuple[str, str, str, int], counts: Counts, most: int) -> ColumnSummary:
    assert counts.labels is not None and counts.counts is not None
    commonest = np.sort(np.argsort(-counts.counts, kind="stable")[:most])
    listed = counts.counts[commonest]
    totals = np.append(listed, counts.counts.sum() - listed.sum()).astype(np.int64)
    return ColumnSummary(*heading, totals, categories=counts.labels.take(commonest))
