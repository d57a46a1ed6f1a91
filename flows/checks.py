"""Stopping a job whose data has broken grossly from what the model in service was trained on."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from silvics.cluster.compute import Compute
from silvics.cluster.rows import holdouts
from silvics.cluster.rows.feeds import Feed, survey
from silvics.cluster.scoring import Scored
from silvics.ensembles.card import ColumnSummary
from silvics.ensembles.data import Source
from silvics.ensembles.errors import InputError
from silvics.flows.lineage import Trained
from silvics.flows.sections import Checks, Data
from silvics.flows.seen import Seen
from silvics.flows.split import Split

_FEWEST_NULLS = 10  # beyond those expected, so that a handful of rows cannot stop a job
_CLEAR = 4  # standard errors: a shift within these may be chance
_COMMON = 0.05  # rarer classes among many swing too much to judge by
_SLACK = 2  # a few days swing more than a whole window, so their labels may shift this many times as far


class BadFeedError(InputError):
    """The data is readable, but unlike what the model was trained on."""


def check_training(checks: Checks, data: Data, split: Split, holder: Trained, backfill: bool, compute: Compute) -> None:
    """Compare the job's rows with the holder's training rows. A backfill may well have fewer."""
    model, was = holder.model, holder.model.card.data
    if was is None:
        return
    skipped = {*checks.ignore, *data.drop, *model.encoder.derived}
    columns = [c for c in was.columns if c.name not in skipped and c.name in (data.features or [c.name])]
    target = model.target if model.target.name == data.target and data.target not in checks.ignore else None
    for part, source, slack in _parts(split, holder.seen, compute):
        names = set(source.schema.names)
        feed = survey(source, [c.name for c in columns if c.name in names], data.target, target, compute)
        faults = []
        if part == "training" and not backfill and feed.labelled < checks.min_row_ratio * was.rows:
            faults.append(f"there are {feed.labelled:,} with a label, against {was.rows:,} (min_row_ratio)")
        for column in columns:
            if column.name in names:
                share_before = column.nulls / was.rows
                faults += _null_faults(checks, column.name, feed.nulls[column.name], source.rows, share_before)
            else:
                faults.append(f"column {column.name!r} is gone (ignore)")
        if target and feed.labelled:
            faults += (_mean_faults if target.classes is None else _label_faults)(checks, was.target, feed, slack)
        _refuse(faults, f"the {part} rows are unlike those that {holder.name} trained on", "Nothing was published")


def check_scored(checks: Checks, scored: Scored) -> None:
    faults = [f"there are {scored.rows:,} (min_scored_rows)"] * (scored.rows < checks.min_scored_rows)
    for column in scored.columns:
        if column.name not in checks.ignore and column.trained_null_share is not None:
            faults += _null_faults(checks, column.name, column.nulls, column.rows, column.trained_null_share)
    _refuse(faults, f"the rows to score are unlike those that {scored.version} trained on", "No scores were released")


def _refuse(faults: Sequence[str], headline: str, result: str) -> None:
    if faults:
        more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
        raise BadFeedError(
            f"Bad feed: {headline}: {'; '.join(faults[:5])}{more}. {result}."
            " Mend the feed, or if the change is real, set the key in brackets under [checks]."
        )


def _parts(split: Split, seen: Seen, compute: Compute) -> Iterator[tuple[str, Source, int]]:
    """The rows that came after the holder's are also looked at alone, since a long window would hide them."""
    yield "training", split.final, 1
    yield "test", split.test, _SLACK
    if seen.by == "time" and seen.column == split.folding.time and seen.latest < split.seen.latest:
        yield "newest", holdouts.between(split.test, seen.column, seen.latest, math.inf, compute), _SLACK


def _null_faults(checks: Checks, name: str, nulls: int, rows: int, share_before: float) -> Iterator[str]:
    extra, emptied = nulls - share_before * rows, nulls == rows and checks.max_null_rise < 1
    if extra >= _FEWEST_NULLS and (emptied or extra > checks.max_null_rise * rows):
        yield f"column {name!r} is {nulls / rows:.0%} null, against {share_before:.0%} (max_null_rise)"


def _label_faults(checks: Checks, was: ColumnSummary, feed: Feed, slack: int) -> Iterator[str]:
    """A class whose odds have changed by more than the ratio, and by more than chance."""
    assert was.categories is not None
    before, now = was.counts, feed.counts_of(was.categories)
    old, new = ((counts + 0.5) / (counts.sum() + 1) for counts in (before, now))
    pooled = (before + now) / (before.sum() + now.sum())
    error = np.sqrt(pooled * (1 - pooled) * (1 / before.sum() + 1 / now.sum()))
    moved = np.abs(np.log(new / (1 - new) * (1 - old) / old)) > slack * math.log(checks.max_label_ratio)
    moved &= (np.abs(new - old) > _CLEAR * error) & (np.maximum(old, new) >= _COMMON)
    labels = [*map(repr, was.categories.to_pylist()), "a new label"]
    for k in np.flatnonzero(moved)[-1:]:
        shares = f"{now[k] / now.sum():.1%} of them, against {before[k] / before.sum():.1%}"
        yield f"{was.name!r} is {labels[k]} in {shares} (max_label_ratio)"


def _mean_faults(checks: Checks, was: ColumnSummary, feed: Feed, slack: int) -> Iterator[str]:
    """A mean that has moved by more than so many standard deviations, which the summary's quantiles give roughly."""
    assert was.mean is not None and was.edges is not None
    values = was.edges[np.minimum(np.arange(len(was.counts)), len(was.edges) - 1)]
    deviation = math.sqrt(np.average(np.square(values - was.mean), weights=was.counts))
    error = max(deviation, feed.deviation) / math.sqrt(feed.labelled)
    if abs(feed.mean - was.mean) > max(slack * checks.max_target_shift * deviation, _CLEAR * error):
        yield f"the mean of {was.name!r} is {feed.mean:.4g}, against {was.mean:.4g} (max_target_shift)"
