"""What a job's models and ensembles share: each is made for this run, or found in the store if nothing has changed."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import Evaluation
from silvics.ensembles.card import DataSummary
from silvics.ensembles.model import Model
from silvics.ensembles.site import Watcher
from silvics.ensembles.tuning.findings import Findings
from silvics.flows import stages, tuning
from silvics.flows.dates import Run
from silvics.flows.job import Job
from silvics.flows.sections import Data
from silvics.flows.split import Split
from silvics.store import Store, Version


def key_of(*parts: Any) -> str:
    """A digest of JSON. Stores hold these, so it must never change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Context:
    """What all of a run's stages share."""

    job: Job
    run: Run
    store: Store
    compute: Compute
    watcher: Watcher
    on_summary: Callable[[DataSummary], None]

    @property
    def data(self) -> Data:
        """Of a job that trains."""
        assert self.job.data is not None
        return self.job.data

    @property
    def feed_key(self) -> str:
        """The same for runs whose data differs only by date."""
        return key_of(self.data.model_dump(), self.job.holdout.model_dump())


class Candidate(ABC):
    """One name that the job publishes. It is trained only when asked for, since the store may have it already."""

    def __init__(self, name: str, split: Split, context: Context) -> None:
        self.name, self.split, self.context = name, split, context

    @property
    @abstractmethod
    def key(self) -> str:
        """The same for the same rows and settings, whatever the date or the cluster."""

    @property
    @abstractmethod
    def _fitted(self) -> tuple[Model, Evaluation]:
        """Made without the test rows, and measured on them. It is kept once it is made."""

    @abstractmethod
    def _refitted(self) -> Model:
        """Made again on the split's `refit` rows."""

    @abstractmethod
    def _lineage(self) -> dict[str, Any]:
        """What it came from, beyond the job's own files."""

    @property
    def findings(self) -> Findings | None:
        """What its search found, if it has one."""
        return None

    @cached_property
    def stored(self) -> Version | None:
        """The version that an earlier run, or an earlier try of this one, made from the same rows and settings."""
        versions = self.context.store.catalog(self.name).versions
        return next((version for version in reversed(versions) if version.tags.get("key") == self.key), None)

    @cached_property
    def tested(self) -> Model:
        """The model that has not trained on the test rows, with its metrics on them."""
        return self.final if self.stored and self.split.refit is None else self._fitted[0]

    @cached_property
    def final(self) -> Model:
        """The model to publish. One that is refitted carries the figures of the fit before, and says so."""
        if self.stored:
            return self.context.store.load(self.stored)
        if self.split.refit is None:
            return self.tested
        metrics, seen = self.tested.card.metrics, self.split.seen
        note = f"Refitted through {seen.shown(seen.through)}. The metrics are of the fit that left out the test rows."
        return stages.measured(self._refitted(), metrics, note)

    def publish(self) -> Version:
        if self.stored:
            return self.stored
        context, model = self.context, self.final
        catalog = context.store.catalog(self.name)
        content = (model.fingerprint, model.card.metrics, self.split.seen.as_json())
        for version in reversed(catalog.versions):  # files that were only rewritten give the very same model
            if (version.fingerprint, version.metrics, version.tags.get("holdout")) == content:
                return version
        run, provenance = context.run, self.split.provenance(self._fitted[1])
        lineage = {
            "job": context.job.model_dump(exclude_defaults=True),
            "flow_run": {"id": run.id, "date": run.date.isoformat(), "backfill": run.backfill},
        }
        tags = {"key": self.key, "feed": context.feed_key, "run": run.id, "backfill": run.backfill}
        return context.store.publish(
            self.name,
            model,
            lineage=provenance["lineage"] | lineage | self._lineage(),
            attachments=self._attachments(),
            tags=tags | provenance["tags"],
            operation=f"job-{self.key}-{len(catalog.retired)}",  # a pruned version can be made again
        )

    def _attachments(self) -> dict[str, bytes]:
        self._watcher("explaining", 0, 1)
        known = {"evaluation": self._fitted[1], "training": self.split.train, "refitted": self.final}
        study = stages.studied(self.tested, self.split.test, "test", self.context.compute, **known)
        return study | (tuning.attachments(self.findings) if self.findings else {})

    def _watcher(self, stage: str, done: int, total: int) -> None:
        self.context.watcher(f"{stage} ({self.name})", done, total)
