"""A job's models for one run: trained and measured, or found in the store if nothing has changed."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from silvics.cluster import training
from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import Evaluation, evaluate
from silvics.ensembles.card import DataSummary
from silvics.ensembles.data import Source
from silvics.ensembles.errors import InputError
from silvics.ensembles.model import Model
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.site import Watcher
from silvics.ensembles.tuning.findings import Findings
from silvics.flows import stages, tuning
from silvics.flows.dates import Run
from silvics.flows.job import Job
from silvics.flows.split import Split, unseen_by
from silvics.store import Store, Version


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Setting:
    """What all of a run's models share."""

    job: Job
    run: Run
    store: Store
    compute: Compute
    watcher: Watcher
    on_summary: Callable[[DataSummary], None]

    @property
    def feed_key(self) -> str:
        """The same for runs whose data differs only by date."""
        assert self.job.data is not None
        return key_of(self.job.data.model_dump(), self.job.holdout.model_dump())


class Candidate:
    """One named model. It is trained only when asked for, since the store may have it already."""

    def __init__(self, name: str, split: Split, setting: Setting) -> None:
        self.name, self.split, self.setting, self.learner = name, split, setting, setting.job.models[name]
        start = self.learner.start_from
        self.start = setting.store.resolve(start, serving=True) if start else None

    @cached_property
    def key(self) -> str:
        """The same for the same rows and settings, whatever the date or the cluster."""
        job, split = self.setting.job, self.split
        assert job.data is not None
        rows = [source.fingerprint for source in (split.train, split.test, split.final)]
        settings = [job.data.model_dump(exclude={"path", "filter"}), self.learner.model_dump(), str(self.start)]
        return key_of(rows, settings, split.seen.as_json(), split.folding)

    @cached_property
    def stored(self) -> Version | None:
        """The version that an earlier run, or an earlier try of this one, made from the same rows and settings."""
        versions = self.setting.store.catalog(self.name).versions
        return next((version for version in reversed(versions) if version.tags.get("key") == self.key), None)

    @cached_property
    def findings(self) -> Findings | None:
        """What its search found, if it has one."""
        if self.learner.tune is None:
            return None
        return tuning.stored_findings(self.setting.store, self.stored) if self.stored else self._tuned.findings

    @property
    def recipe(self) -> Recipe:
        found = self.findings
        return replace(self._recipe, params=found.params(found.picked)) if found else self._recipe

    @cached_property
    def _recipe(self) -> Recipe:
        data = self.setting.job.data
        assert data is not None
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
            start_from=self._started(self.start) if self.start else None,
        )

    def _started(self, start: Version) -> Model:
        store = self.setting.store
        unseen = unseen_by(store.lineage(start), self.split, self.setting.compute)
        if unseen is None or unseen.rows < self.split.test.rows:
            raise InputError(
                f"{start} may have trained on this job's test rows, so going on from it would flatter the result."
                " Start from a version with the same key, time or separate hold-out, or remove start_from."
            )
        return store.load(start)

    def _watcher(self, stage: str, done: int, total: int) -> None:
        self.setting.watcher(f"{stage} ({self.name})", done, total)

    @cached_property
    def _tuned(self) -> tuning.Tuned:
        setting, search = self.setting, self.learner.tune
        assert search is not None
        return tuning.tune(
            self._recipe,
            search,
            self.split,
            compute=setting.compute,
            watcher=self._watcher,
            on_summary=setting.on_summary,
        )

    @cached_property
    def _trial(self) -> tuple[Model, Evaluation]:
        if self.learner.tune and not self.stored:
            return self._tuned.model, self._tuned.test
        compute, split, hear = self.setting.compute, self.split, self.setting.on_summary
        model = stages.train(self.recipe, split.train, compute=compute, watcher=self._watcher, on_summary=hear)
        test = evaluate(model, split.test, compute, key=split.folding.key)
        return stages.measured(model, {"test": test.metrics}), test

    @cached_property
    def tested(self) -> Model:
        """The model that has not trained on the test rows, with its metrics on them."""
        return self.setting.store.load(self.stored) if self.stored and self.split.refit is None else self._trial[0]

    @cached_property
    def final(self) -> Model:
        """The model to publish. One that is refitted carries the figures of the fit before, and says so."""
        if self.stored:
            return self.setting.store.load(self.stored)
        if (rows := self.split.refit) is None:
            return self.tested
        metrics, seen = self.tested.card.metrics, self.split.seen
        note = f"Refitted through {seen.shown(seen.through)}. The metrics are of the fit that left out the test rows."
        return stages.measured(self._refitted(rows), metrics, note)

    def _refitted(self, rows: Source) -> Model:
        return training.train(self.recipe, rows, compute=self.setting.compute, watcher=self._watcher)

    def _lineage(self) -> dict[str, Any]:
        """What it came from, beyond the job's own files."""
        return {}

    def publish(self) -> Version:
        if self.stored:
            return self.stored
        store, run, model = self.setting.store, self.setting.run, self.final
        catalog, seen = store.catalog(self.name), self.split.seen.as_json()
        for version in reversed(catalog.versions):  # files that were only rewritten give the very same model
            if (version.fingerprint, version.metrics, version.tags.get("holdout")) == (
                model.fingerprint,
                model.card.metrics,
                seen,
            ):
                return version
        lineage: dict[str, Any] = {
            "holdout": seen,
            "job": self.setting.job.model_dump(exclude_defaults=True),
            "flow_run": {"id": run.id, "date": run.date.isoformat(), "backfill": run.backfill},
            **self._lineage(),
        }
        if self.split.seen.by == "data":
            lineage["test_files"] = stages.files_of(self.split.test)
        test = self._trial[1]
        tags = {
            "key": self.key,
            "feed": self.setting.feed_key,
            "run": run.id,
            "backfill": run.backfill,
            "holdout": seen,
        }
        tags["test"] = {"test_rows": test.rows, "intervals": test.intervals}
        operation = f"job-{self.key}-{len(catalog.retired)}"  # a pruned version can be made again
        self._watcher("explaining", 0, 1)
        known = {"evaluation": test, "training": self.split.train, "refitted": model}
        files = stages.studied(self.tested, self.split.test, "test", self.setting.compute, **known)
        files |= tuning.attachments(self.findings) if self.findings else {}
        return stages.publish(
            store,
            self.name,
            model,
            self.split.final,
            lineage=lineage,
            attachments=files,
            tags=tags,
            operation=operation,
        )
