"""A job's models: each is one learner, perhaps tuned, or going on from a stored version."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from silvics.cluster import training
from silvics.cluster.evaluation import Evaluation
from silvics.ensembles.errors import InputError
from silvics.ensembles.model import Model
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.tuning.findings import Findings
from silvics.flows import stages, tuning
from silvics.flows.candidates import Candidate, Context, key_of
from silvics.flows.lineage import Trained
from silvics.flows.split import Split, unseen_by


class Single(Candidate):
    """One of the job's [models]."""

    def __init__(self, name: str, split: Split, context: Context) -> None:
        super().__init__(name, split, context)
        self.learner = context.job.models[name]
        start = self.learner.start_from
        self._start_version = context.store.resolve(start, serving=True) if start else None

    @cached_property
    def key(self) -> str:
        split, columns = self.split, self.context.data.model_dump(exclude={"path", "filter"})
        rows = [source.fingerprint for source in (split.train, split.test, split.final)]
        settings = [columns, self.learner.model_dump(), str(self._start_version)]
        return key_of(rows, settings, split.seen.as_json(), split.folding)

    @cached_property
    def findings(self) -> Findings | None:
        if self.learner.tune is None:
            return None
        return tuning.stored_findings(self.context.store, self.stored) if self.stored else self._tuned.findings

    @property
    def recipe(self) -> Recipe:
        """With the parameters that any search picked."""
        found = self.findings
        return replace(self._recipe, params=found.params(found.picked)) if found else self._recipe

    @cached_property
    def _recipe(self) -> Recipe:
        data = self.context.data
        return Recipe(
            data.target,
            self.learner.kind,
            self.learner.params,
            task=data.task,
            features=None if data.features is None else tuple(data.features),
            drop=tuple(data.drop),
            categorical=tuple(data.categorical),
            weight=data.weight,
            offset=data.offset,
            positive=data.positive,
            derived=data.derived,
            folding=self.split.folding,
            start_from=self.start.model if self.start else None,
        )

    @cached_property
    def start(self) -> Trained | None:
        """The version that it goes on from."""
        if self._start_version is None:
            return None
        start = Trained.stored(self.context.store, self._start_version)
        unseen = unseen_by(start, self.split, self.context.compute)
        if unseen is None or unseen.rows < self.split.test.rows:
            raise InputError(
                f"{start.name} may have trained on this job's test rows, so going on from it would flatter the result."
                " Start from a version with the same key, time or separate hold-out, or remove start_from."
            )
        return start

    @cached_property
    def _tuned(self) -> tuning.Tuned:
        search, compute, hear = self.learner.tune, self.context.compute, self.context.on_summary
        assert search is not None
        return tuning.tune(self._recipe, search, self.split, compute=compute, watcher=self._watcher, on_summary=hear)

    @cached_property
    def _fitted(self) -> tuple[Model, Evaluation]:
        if self.learner.tune and not self.stored:
            return self._tuned.model, self._tuned.test
        compute, hear = self.context.compute, self.context.on_summary
        return stages.train_and_test(self.recipe, self.split, compute=compute, watcher=self._watcher, on_summary=hear)

    def _refitted(self) -> Model:
        return training.train(self.recipe, self.split.final, compute=self.context.compute, watcher=self._watcher)

    def _lineage(self) -> dict[str, Any]:
        return self.start.as_start if self.start else {}
