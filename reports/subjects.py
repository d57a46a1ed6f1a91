"""A model with all that is known of it, as a report takes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from typing import Any

from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import Evaluation
from silvics.cluster.pieces import in_memory
from silvics.cluster.study import STUDY_FILE, Study, study
from silvics.ensembles.data import Source
from silvics.ensembles.errors import StoreError
from silvics.ensembles.explain.importance import by_gain
from silvics.ensembles.model import Model
from silvics.ensembles.records import loads
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.store import Store, Version
from silvics.store.catalog import Entry

MOST_COLUMNS = 15


@dataclass(frozen=True, eq=False)
class Subject:
    """`decision` is the gate's outcome and its reason, and `search` holds a search's plots as SVG, by file name."""

    label: str
    model: Model
    size_bytes: int
    study: Study | None = None
    version: Version | None = None
    aliases: Sequence[str] = ()
    lineage: dict[str, Any] = field(default_factory=dict)
    history: Sequence[Entry] = ()
    decision: tuple[str, str] | None = None
    search: dict[str, bytes] = field(default_factory=dict)

    @staticmethod
    def stored(store: Store, version: Version) -> "Subject":
        catalog, number = store.catalog(version.name), version.version
        history = catalog.history_of(number)
        judged = [e for e in history if e.action == "note" and e.details.get("outcome") in ("promoted", "rejected")]
        return Subject(
            label=str(version),
            model=Store.load(store, version),  # the plain model, from the public store too
            size_bytes=version.size_bytes,
            study=stored_study(store, version),
            version=version,
            aliases=catalog.aliases_of(number),
            lineage=store.lineage(version),
            history=history,
            decision=(judged[-1].details["outcome"], judged[-1].why) if judged else None,
            search={name: store.read(version, name) for name in version.attachments if fnmatch(name, "search-*.svg")},
        )

    def measured(self, source: Source, compute: Compute, evaluation: Evaluation) -> "Subject":
        """With a fresh study of these rows, which are known for the training rows if the files are the same."""
        seen = not in_memory(source) and source.fingerprint == self.model.card.data_fingerprint
        found = study(self.model, source, "train" if seen else "given", compute, evaluation=evaluation)
        return replace(self, study=found)

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        """By split."""
        fresh = {self.study.split: self.study.evaluation.metrics} if self.study and self.study.evaluation else {}
        return self.model.card.metrics | fresh

    @property
    def importance(self) -> dict[str, dict[str, float]]:
        """By measure, with the most telling first."""
        measures = dict(reversed(self.study.importance.items())) if self.study else {}
        return measures | ({"gain": by_gain(self.model)} if isinstance(self.model.predictor, TreeEnsemble) else {})


def stored_study(store: Store, version: Version) -> Study | None:
    if STUDY_FILE not in version.attachments:
        return None
    if not isinstance(found := loads(store.read(version, STUDY_FILE)), Study):
        raise StoreError(f"{version} is damaged: its {STUDY_FILE} holds no study. Publish the model again.")
    return found


def importance_across(subjects: Sequence[Subject]) -> dict[str, list[float | None]]:
    """For the leading columns, their share of each model's permutation importance: the measure that all kinds have."""
    shares = []
    for subject in subjects:
        rises = subject.study.importance.get("permutation", {}) if subject.study else {}
        total = sum(rise for rise in rises.values() if rise > 0) or 1.0
        shares.append({name: rise / total if rise > 0 else 0.0 for name, rise in rises.items()})
    names = dict.fromkeys(name for own in shares for name in own)
    leading = sorted(names, key=lambda name: -sum(own.get(name, 0) for own in shares))[:MOST_COLUMNS]
    return {name: [own.get(name) for own in shares] for name in leading}
