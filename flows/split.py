"""Reading a job's rows for one run, and setting its test rows apart."""

import math
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from silvics.cluster.combining import drawn
from silvics.cluster.compute import Compute
from silvics.cluster.rows import holdouts
from silvics.cluster.rows.selection import filtered, may_pass, require
from silvics.cluster.sources import open_source
from silvics.cluster.sources.subset import subset
from silvics.ensembles.data import Source
from silvics.ensembles.encoding.kinds import Kind, usable_kind
from silvics.ensembles.encoding.values import numbers
from silvics.ensembles.errors import InputError
from silvics.ensembles.recipe import Folding
from silvics.flows.dates import Run, dated, span
from silvics.flows.sections import Data, Holdout, Input
from silvics.flows.seen import Seen
from silvics.flows.stages import files_of

_TIMES_SAMPLED = 10_000


@dataclass(frozen=True)
class Split:
    """A model is fitted to `train` and measured on `test`. If there is a `refit`, the one published is fitted to that.

    `seen` describes the published model. The engine stops early and makes target statistics by `folding`.
    """

    train: Source
    test: Source
    seen: Seen
    folding: Folding
    refit: Source | None = None

    @property
    def final(self) -> Source:
        return self.train if self.refit is None else self.refit


def read_rows(section: Input, run: Run, compute: Compute, **uses: Any) -> Source:
    """The rows that pass the filter on the run's date. `uses` go to `open_source`."""
    return filtered(open_files(section, run, **uses), _conditions(section, run), compute)


def open_files(section: Input, run: Run, **uses: Any) -> Source:
    """The files but for the partitions that the filter rules out, which are never opened."""
    prune = partial(may_pass, _conditions(section, run)) if section.filter else None
    return open_source(dated(section.path, run.date), reading=section.reading, prune=prune, **uses)


def _conditions(section: Input, run: Run) -> list[str]:
    return [dated(condition, run.date) for condition in section.filter]


def split_rows(data: Data, rule: Holdout, run: Run, compute: Compute) -> Split:
    uses = {"categorical": data.categorical, "verbatim": [rule.column] if rule.by == "key" else []}
    rows = read_rows(data, run, compute, **uses)
    if not rows.rows:
        passing = f" where {' and '.join(_conditions(data, run))}" if data.filter else ""
        raise InputError(f"{dated(data.path, run.date)} has no rows{passing}. Check the feed and the run's date.")
    require(rows, [data.target], "The target")
    require(rows, [rule.column] if rule.column else [], "The hold-out")
    if rule.by == "data":
        elsewhere = data.model_copy(update={"path": rule.path, "filter": rule.filter})
        split = separate(rows, read_rows(elsewhere, run, compute, typed_as=rows.schema, **uses))
    elif rule.by == "time":
        split = _by_time(rows, data.target, rule, run, compute)
    else:
        split = by_share(rows, data.target, data.task, Seen(rule.by, rule.column, rule.share, rule.seed), compute)
    for side, source in {"training": split.train, "test": split.test}.items():
        if not source.rows:
            raise InputError(f"The hold-out leaves no {side} rows out of {rows.rows:,}. Change [holdout], or add data.")
    return split


def by_share(rows: Source, target: str, task: str | None, rule: Seen, compute: Compute) -> Split:
    if rule.by == "key":
        held = holdouts.by_key(rows, rule.column, rule.share, rule.seed, compute)
    else:
        held = holdouts.at_random(rows, target, task, rule.share, rule.seed, compute)
    return Split(subset(rows, pc.invert(held)), subset(rows, held), rule, Folding(key=rule.column or None))


def by_latest(rows: Source, target: str, column: str, share: float, compute: Compute) -> Split:
    """About this share of the rows test, and all are later than those that train."""
    dates, latest = _holds_dates(rows, column), holdouts.latest(rows, column, target, compute)
    through = time_at(rows, target, column, 1 - share, compute)
    spans = ((-math.inf, through), (through, latest))
    train, test = (subset(rows, holdouts.by_time(rows, column, *ends, compute)) for ends in spans)
    return Split(train, test, Seen("time", column, 0, 0, through, latest, dates), Folding(time=column))


def time_at(rows: Source, target: str, column: str, share: float, compute: Compute) -> float:
    """The time by which this share of the labelled rows have come, but never the last."""
    sample = drawn(rows, target, _TIMES_SAMPLED, compute)
    times = np.concatenate([[], *(numbers(batch.column(column)) for batch in sample.batches([column]))])
    if not len(times := np.sort(times[np.isfinite(times)])):
        return 0.0
    return float(times[max(min(int((len(times) - 1) * share), times.searchsorted(times[-1]) - 1), 0)])


def separate(rows: Source, test: Source) -> Split:
    if shared := _paths(files_of(rows)) & _paths(files_of(test)):
        raise InputError(f"{min(shared)} is in both the data and the hold-out. Keep test rows in files of their own.")
    return Split(rows, test, Seen("data"), Folding())


def _paths(files: list[dict[str, Any]]) -> set[str]:
    return {file["path"] for file in files}


def _by_time(rows: Source, target: str, rule: Holdout, run: Run, compute: Compute) -> Split:
    def between(source: Source, after: float, through: float) -> Source:
        return subset(source, holdouts.by_time(source, rule.column, after, through, compute))

    dates = _holds_dates(rows, rule.column)
    last, gap = (_in_units(length, rule.column, dates) for length in (rule.last, rule.gap))
    if dates and run.backfill:
        rows = between(rows, -math.inf, _end_of(run.date))
    latest = holdouts.latest(rows, rule.column, target, compute)
    if latest == -math.inf:
        raise InputError(f"No row has both {rule.column!r} and {target!r}. Check the feed and the run's date.")
    through = latest - last - gap
    seen, folding = Seen("time", rule.column, 0, 0, through, latest, dates), Folding(time=rule.column, gap=gap)
    split = Split(between(rows, -math.inf, through), between(rows, latest - last, latest), seen, folding)
    if rule.refit:
        return replace(split, refit=between(rows, -math.inf, latest), seen=replace(seen, through=latest))
    return split


def _end_of(date: datetime) -> float:
    """The last moment that a backfill may read. Midnight stands for its whole day, as a column of dates counts it."""
    if date.time() != time():
        return date.timestamp()
    return (date.replace(tzinfo=None) + timedelta(days=1) - datetime(1970, 1, 1)).total_seconds() - 1e-6


def _holds_dates(rows: Source, column: str) -> bool:
    kind = usable_kind(rows.schema.field(column).type)
    if kind not in (Kind.TIMESTAMP, Kind.NUMBER):
        raise InputError(
            f"The hold-out's column {column!r} holds {kind.plural if kind else 'no plain values'}."
            " Name a column of dates, timestamps or numbers."
        )
    return kind is Kind.TIMESTAMP


def _in_units(length: str | float, column: str, dates: bool) -> float:
    if length and isinstance(length, str) != dates:
        wanted = "a span such as '14d'" if dates else "a number in its own unit"
        raise InputError(
            f"{column!r} holds {'dates' if dates else 'numbers'}. Write the hold-out's lengths as {wanted}."
        )
    return span(length).total_seconds() if isinstance(length, str) else length


def unseen_by(lineage: dict[str, Any], split: Split, compute: Compute) -> Source | None:
    """The test rows that a stored version did not train on either, or None if its lineage cannot tell."""
    seen, test = Seen.of(lineage), split.test
    if split.seen.by == "data":
        trained_on = _paths(lineage.get("files") or [])
        if (trained_on or seen.by == "data") and not trained_on & _paths(files_of(test)):
            return test
    if seen.column not in test.schema.names:
        return None
    if seen.by == "key":
        return subset(test, holdouts.by_key(test, seen.column, seen.share, seen.seed, compute))
    if seen.by != "time" or (usable_kind(test.schema.field(seen.column).type) is Kind.TIMESTAMP) != seen.dates:
        return None
    gap = split.folding.gap if split.folding.time == seen.column else 0.0
    return subset(test, holdouts.by_time(test, seen.column, seen.through + gap, math.inf, compute))
