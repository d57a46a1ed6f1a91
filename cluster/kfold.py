"""K-fold search through dask-ml. Each fit encodes its own rows, on one thread of one worker."""

import uuid
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from dask_ml.model_selection import GridSearchCV
from sklearn.base import BaseEstimator

from silvics.cluster import training
from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import evaluate
from silvics.cluster.fits.memory import Room
from silvics.cluster.sources.subset import rows_at
from silvics.ensembles.data import Source
from silvics.ensembles.encoding.design import design
from silvics.ensembles.errors import InputError
from silvics.ensembles.fitting import Fit
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.site import Site
from silvics.ensembles.tuning.agenda import Agenda
from silvics.ensembles.tuning.course import Asked, Course
from silvics.ensembles.tuning.findings import Score, Trial, gap_error
from silvics.ensembles.tuning.splits import Splits, splits_of

_BYTES_A_ROW_AND_FOLD = 8  # dask-ml holds each fold's row numbers
_ERRORS_ACROSS = 2 * 1.96  # of a 95% interval


@dataclass(frozen=True)
class _Task:
    """What all fits share. It goes into Dask's graph once, under a name that spares hashing the rows."""

    recipe: Recipe
    source: Source
    metric: str
    compute: Compute
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.name


class _Learner(BaseEstimator):
    """A recipe as an estimator whose X is row positions, so that every column keeps its role and its type."""

    def __init__(self, params: dict[str, Any] | None = None) -> None:
        self.params = params

    def fit(self, positions: np.ndarray, y: None = None, *, task: _Task) -> Self:
        recipe = replace(task.recipe, params=task.recipe.params | (self.params or {}))
        self.task_, self.trained_ = task, rows_at(task.source, positions)
        self.model_ = training.train(recipe, self.trained_, compute=task.compute, checkpoints=False)
        self.score_: Score | None = None
        return self

    def measure(self, positions: np.ndarray) -> Score:
        task, metric = self.task_, self.task_.metric
        train = evaluate(self.model_, self.trained_, task.compute, detail=False)
        valid = evaluate(self.model_, rows_at(task.source, positions), task.compute, key=task.recipe.folding.key)
        if metric not in train.metrics.keys() & valid.metrics.keys():
            raise InputError(
                f"The search cannot measure {metric} on a fold of {valid.rows:,} rows: they are too few, or too alike. "
                "Use fewer folds, or choose another metric."
            )
        low, high = valid.intervals.get(metric, (0.0, 0.0))
        error = gap_error((high - low) / _ERRORS_ACROSS, valid.rows, train.rows)
        return Score(train.metrics[metric], valid.metrics[metric], error)


def _scorer(part: str, learner: _Learner, positions: np.ndarray) -> float:
    learner.score_ = learner.score_ or learner.measure(positions)
    return getattr(learner.score_, part)


class CrossValidation:
    """A program for this process, which hands each batch of trials to the cluster."""

    def __init__(self, agenda: Agenda, fit: Fit, source: Source, compute: Compute) -> None:
        self.agenda, self.fit, self.source, self.compute = agenda, fit, source, compute
        self.folds, self.memory = agenda.search.folds or 0, _memory_a_thread(compute)
        needed = 2 * source.rows * (fit.bytes_per_row + _BYTES_A_ROW_AND_FOLD * self.folds)
        if needed > self.memory:
            raise InputError(
                f"K-fold search holds all rows on each thread, which takes about {needed >> 20:,} MB, and a thread has "
                f"{self.memory >> 20:,} MB. Search without folds, which spreads the rows, or use fewer threads."
            )

    def __call__(self, site: Site) -> None:
        agenda, fit = self.agenda, self.fit
        encoding, summary = design(site, agenda.recipe, fit.plan, fit.rows)
        if "summary" not in site.journal:
            site.record("summary", summary)
        splits = splits_of(self.source, fit.plan, encoding, self.folds)
        course = Course(site, agenda, agenda.rule(encoding.target, splits.truth))
        recipe = replace(agenda.recipe, task="regression" if encoding.target.classes is None else "classification")
        task = _Task(recipe, self.source, course.rule.metric, Compute(None, 1))
        course.follow(partial(self._try, course, task, splits))

    def _try(self, course: Course, task: _Task, splits: Splits, asked: Asked) -> list[Trial]:
        """A score is the mean over the folds."""
        client, parts = self.compute.client, ("train", "valid", "error")
        results = GridSearchCV(
            _Learner(),
            {"params": list(asked.values())},
            scoring={part: partial(_scorer, part) for part in parts},
            cv=splits.pairs,
            iid=False,
            refit=False,
            return_train_score=False,
            cache_cv=False,
            n_jobs=self.compute.slots,
            # Given the client itself, dask-ml would retry a failed fit for ever.
            scheduler="threading" if client is None else lambda graph, keys, **_: client.get(graph, keys),
        ).fit(np.arange(self.source.rows), task=task)
        means = zip(*(results.cv_results_[f"mean_test_{part}"].tolist() for part in parts))
        return [
            course.finish(number, params, [Score(train, valid, error / self.folds**0.5)], pruned=False, records=True)
            for (number, params), (train, valid, error) in zip(asked.items(), means)
        ]


def _memory_a_thread(compute: Compute) -> int:
    if compute.client is None:
        return Room.measure(compute.memory).memory // compute.slots
    workers = compute.client.scheduler_info(n_workers=-1)["workers"].values()
    return min((w["memory_limit"] // w["nthreads"] for w in workers if w["memory_limit"]), default=1 << 62)
