"""Setting test rows apart, for a job or for a search."""

import math
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from functools import partial
from typing import Any

import pyarrow.compute as pc

from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import Evaluation
from silvics.cluster.rows import holdouts
from silvics.cluster.rows.selection import require
from silvics.cluster.sources.subset import subset
from silvics.ensembles.data import Source
from silvics.ensembles.encoding.kinds import Kind, usable_kind
from silvics.ensembles.errors import InputError
from silvics.ensembles.fitting import Fit
from silvics.ensembles.recipe import Folding, Recipe
from silvics.flows.dates import Run, dated, in_seconds
from silvics.flows.lineage import Trained, files_of, paths, same_rows, shared_paths
from silvics.flows.reading import conditions, read_rows
from silvics.flows.sections import Data, Holdout
from silvics.flows.seen import Seen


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

    def provenance(self, test: Evaluation) -> dict[str, Any]:
        """The `lineage` and `tags` to publish with, from which a later gate knows which rows the model has seen."""
        seen = self.seen.as_json()
        lineage = {"files": files_of(self.final), "holdout": seen}
        lineage |= {"test_files": files_of(self.test)} if self.seen.by == "data" else {}
        tags = {"holdout": seen, "test": {"test_rows": test.rows, "intervals": test.intervals}}
        return {"lineage": lineage, "tags": tags}


def split_rows(data: Data, rule: Holdout, run: Run, compute: Compute) -> Split:
    """A job's rows on the run's date, divided by its hold-out."""
    uses = {"categorical": data.categorical, "verbatim": [rule.column] if rule.by == "key" else []}
    rows = read_rows(data, run, compute, **uses)
    if not rows.rows:
        passing = f" where {' and '.join(conditions(data, run))}" if data.filter else ""
        raise InputError(f"{dated(data.path, run.date)} has no rows{passing}. Check the feed and the run's date.")
    require(rows, [data.target], "The target")
    require(rows, [rule.column] if rule.column else [], "The hold-out")
    if rule.by == "data":
        elsewhere = data.model_copy(update={"path": rule.path, "filter": rule.filter})
        split = _separate(rows, read_rows(elsewhere, run, compute, typed_as=rows.schema, **uses))
    elif rule.by == "time":
        split = _by_time(rows, data.target, rule, run, compute)
    else:
        split = _by_share(rows, data.target, data.task, Seen(rule.by, rule.column, rule.share, rule.seed), compute)
    for side, source in {"training": split.train, "test": split.test}.items():
        if not source.rows:
            raise InputError(f"The hold-out leaves no {side} rows out of {rows.rows:,}. Change [holdout], or add data.")
    return split


def set_apart(recipe: Recipe, rows: Source, test: Source | None, share: float, compute: Compute) -> Split:
    """Unless test rows are given, take a share of these by the recipe's rule: the latest, by key, or at random."""
    fit, folding = Fit(recipe, rows), recipe.folding
    if not isinstance(share, float) or not 0 < share < 1:
        raise InputError(f"The share of test rows cannot be {share!r}. Make it more than 0 and less than 1.")
    if test is not None:
        require(test, [name for name in fit.plan.reads if name not in (recipe.weight, folding.time)], "The test")
        split = _separate(rows, test)
    elif folding.time is not None:
        split = _by_latest(rows, recipe.target, folding.time, share, compute)
    else:
        rule = Seen("key" if folding.key else "random", folding.key or "", share)
        split = _by_share(rows, recipe.target, recipe.task, rule, compute)
    if not split.train.rows or not split.test.rows:
        raise InputError(f"The {rows.rows:,} rows leave none to train on, or none to test on. Change the test rows.")
    return replace(split, folding=folding)


def _by_share(rows: Source, target: str, task: str | None, rule: Seen, compute: Compute) -> Split:
    if rule.by == "key":
        held = rule.held_out(rows, compute)
    else:
        held = holdouts.at_random(rows, target, task, rule.share, rule.seed, compute)
    return Split(subset(rows, pc.invert(held)), subset(rows, held), rule, Folding(key=rule.column or None))


def _by_latest(rows: Source, target: str, column: str, share: float, compute: Compute) -> Split:
    """About this share of the rows test, and all are later than those that train."""
    dates, latest = _holds_dates(rows, column), holdouts.latest(rows, column, target, compute)
    through = holdouts.time_at(rows, column, target, 1 - share, compute)
    train = holdouts.between(rows, column, -math.inf, through, compute)
    test = holdouts.between(rows, column, through, latest, compute)
    return Split(train, test, Seen("time", column, 0, 0, through, latest, dates), Folding(time=column))


def _separate(rows: Source, test: Source) -> Split:
    if shared := shared_paths(rows, test):
        raise InputError(f"{min(shared)} is in both the data and the hold-out. Keep test rows in files of their own.")
    if same_rows(rows, test):
        raise InputError("The test rows are the training rows. Give others, or none, and a share is set apart.")
    return Split(rows, test, Seen("data"), Folding())


def _by_time(rows: Source, target: str, rule: Holdout, run: Run, compute: Compute) -> Split:
    dates = _holds_dates(rows, rule.column)
    last, gap = (_in_units(length, rule.column, dates) for length in (rule.last, rule.gap))
    if dates and run.backfill:
        rows = holdouts.between(rows, rule.column, -math.inf, _end_of(run.date), compute)
    latest = holdouts.latest(rows, rule.column, target, compute)
    if latest == -math.inf:
        raise InputError(f"No row has both {rule.column!r} and {target!r}. Check the feed and the run's date.")
    between, through = partial(holdouts.between, rows, rule.column, compute=compute), latest - last - gap
    seen, folding = Seen("time", rule.column, 0, 0, through, latest, dates), Folding(time=rule.column, gap=gap)
    split = Split(between(-math.inf, through), between(latest - last, latest), seen, folding)
    if rule.refit:
        return replace(split, refit=between(-math.inf, latest), seen=replace(seen, through=latest))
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
    return in_seconds(length)


def unseen_by(trained: Trained, split: Split, compute: Compute) -> Source | None:
    """The test rows that a stored version did not train on either, or None if its lineage cannot tell."""
    seen, test = trained.seen, split.test
    if split.seen.by == "data":
        trained_on = paths(trained.files_trained_on)
        if (trained_on or seen.by == "data") and not trained_on & paths(files_of(test)):
            return test
    if not seen.applies_to(test):
        return None
    gap = split.folding.gap if split.folding.time == seen.column else 0.0
    return subset(test, seen.held_out(test, compute, gap))
