"""What a run did."""

from dataclasses import dataclass, field
from typing import Any, Literal

from silvics.ensembles.card import Card
from silvics.ensembles.tuning.findings import Findings
from silvics.reports.lineup import lineup_data
from silvics.store import Version
from silvics.store.documents import plain

Status = Literal["published", "promoted", "rejected", "unchanged"]


@dataclass(frozen=True)
class Decision:
    """`published` is for a new version that no gate judged. `holder` had the alias, and `figures` compare them."""

    outcome: Status
    reason: str = ""
    alias: str | None = None
    holder: int | None = None
    figures: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """One of the job's models. An ensemble comes with its `card`, and a tuned one with its `search`."""

    version: Version
    decision: Decision
    card: Card | None = None
    search: Findings | None = None

    def as_json(self) -> dict[str, Any]:
        about = {name: getattr(self.version, name) for name in ("name", "version", "fingerprint", "learner", "rows")}
        about |= {"lineup": lineup_data(self.card)} if self.card else {}
        about |= {"search": self.search.as_json()} if self.search else {}
        return about | plain(self.decision) | {"metrics": self.version.metrics} | self.version.tags["test"]


@dataclass(frozen=True)
class Outcome:
    """`scoring` is the completion record of any scores, `data` the job's training data, and `report` its page."""

    job: str
    run: str
    date: str
    backfill: bool
    store: str
    data: str | None
    models: list[Result]
    scoring: dict[str, Any] | None
    warnings: list[str]
    report: str | None = None

    @property
    def outcome(self) -> str:
        """The weightiest of the models' outcomes."""
        found = {result.decision.outcome for result in self.models}
        return next((name for name in ("promoted", "rejected", "published", "unchanged") if name in found), "scored")

    def as_json(self) -> dict[str, Any]:
        return plain({"outcome": self.outcome, **vars(self), "models": [result.as_json() for result in self.models]})
