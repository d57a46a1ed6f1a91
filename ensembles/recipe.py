"""Everything that decides a fit, apart from the rows."""

from dataclasses import dataclass, field
from typing import Any, Literal

from silvics.ensembles.model import Model
from silvics.ensembles.records import record
from silvics.ensembles.settings import Settings, settings_for


@record
@dataclass(frozen=True)
class Folding:
    """How rows are set apart for early stopping and target statistics: by position unless a column is named.

    Rows that share a `key` stay together, and the key is no feature. With `time`, later rows never inform earlier
    ones, and stopping leaves out the `gap` before its rows, in the unit of that column's numbers.
    """

    key: str | None = None
    time: str | None = None
    gap: float = 0.0


@record
@dataclass(frozen=True, eq=False)
class Recipe:
    """`derived` maps new column names to expressions. `start_from` is a boosted model to add rounds to."""

    target: str
    learner: str = "boosting"
    params: dict[str, Any] = field(default_factory=dict)
    task: Literal["classification", "regression"] | None = None
    features: tuple[str, ...] | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    weight: str | None = None
    offset: str | None = None
    positive: str | int | float | bool | None = None
    derived: dict[str, str] = field(default_factory=dict)
    folding: Folding = Folding()
    start_from: Model | None = None

    @property
    def settings(self) -> Settings:
        return settings_for(self.learner, self.params)

    @property
    def may_stop_early(self) -> bool:
        """Whether validation rows would decide when training stops."""
        return getattr(self.settings, "early_stopping", False) is not False
