"""The sections of a job file, each checked by itself."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from silvics.cluster.sources.reading import Reading
from silvics.ensembles.combining.method import MOST_MEMBERS, Method
from silvics.ensembles.encoding.expressions import columns_of
from silvics.ensembles.errors import InputError, suggestion
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.settings import Settings, settings_for
from silvics.ensembles.tuning.agenda import Agenda
from silvics.flows.fields import (
    Address,
    Alias,
    Amount,
    Cron,
    Explain,
    Filter,
    Length,
    Members,
    Metric,
    Names,
    Page,
    Place,
    Stored,
    Template,
    Timezone,
    Tune,
)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise InputError(f"There is no key {key!r}.{cls._advice(key)}")
        return given

    @classmethod
    def _advice(cls, key: str) -> str:
        return suggestion(key, cls.model_fields) or f" The keys are {', '.join(cls.model_fields)}."


class Csv(Section):
    """The options of `Reading`."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    skip_rows: int | None = None
    missing: Names | None = None
    dates: str | None = None
    absent_as_null: bool = False

    @property
    def reading(self) -> Reading:
        return Reading(**self.model_dump(include=set(Csv.model_fields)))

    @model_validator(mode="after")
    def _readable(self) -> Self:
        self.reading  # noqa: B018  # it checks the values
        return self


class Input(Csv):
    """Where rows come from. All of `filter`'s conditions must hold."""

    path: Template
    filter: Filter = []


class Data(Input):
    target: str
    task: Literal["classification", "regression"] | None = None
    features: Names | None = None
    drop: Names = []
    categorical: Names = []
    weight: str | None = None
    offset: str | None = None
    positive: str | bool | int | float | None = None
    derived: dict[str, str] = {}

    @model_validator(mode="after")
    def _parses(self) -> Self:
        for expression in self.derived.values():
            columns_of(expression)
        return self


_HOLDOUT_KEYS = {
    "random": ((), ("share", "seed")),
    "key": (("column",), ("share", "seed")),
    "time": (("column", "last"), ("gap", "refit")),
    "data": (("path",), ("filter",)),
}
"""For each rule, the keys that it needs and those that it may have."""


class Holdout(Section):
    by: Literal["random", "key", "time", "data"] = "random"
    column: str = ""
    share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    seed: int = 0
    last: Length = 0.0
    gap: Length = 0.0
    refit: bool = False
    path: Template = ""
    filter: Filter = []

    @model_validator(mode="after")
    def _fits_rule(self) -> Self:
        needed, optional = _HOLDOUT_KEYS[self.by]
        for key in sorted(self.model_fields_set - {"by", *needed, *optional}):
            rules = " or ".join(f'"{by}"' for by, keys in _HOLDOUT_KEYS.items() if key in keys[0] + keys[1])
            raise InputError(f'{key!r} does not apply to by = "{self.by}". Remove it, or set by = {rules}.')
        for key in needed:
            if not getattr(self, key):
                raise InputError(f'by = "{self.by}" needs {key!r}. Add it.')
        return self


class Learner(Section):
    """One model to train. `start_from` is a stored boosted model to add rounds to, and `tune` a search."""

    kind: str = "boosting"
    params: dict[str, Any] = {}
    start_from: Stored | None = None
    tune: Tune | None = None

    @classmethod
    def _advice(cls, key: str) -> str:
        return suggestion(key, cls.model_fields) or f" Put parameters under params, as in params.{key} = ..."

    @property
    def settings(self) -> Settings:
        return settings_for(self.kind, self.params)

    @model_validator(mode="after")
    def _known_params(self) -> Self:
        self.settings  # noqa: B018  # it checks them
        if self.tune and self.start_from:
            raise InputError("A search cannot go on from a model, which may know its validation rows. Remove one.")
        if self.tune:
            Agenda(Recipe("", self.kind, self.params), self.tune, rows=1)  # it checks the space
        return self


class Combined(Section):
    """An ensemble of the job's models, by default all, and of stored versions. A tuned one brings its best `trials`."""

    members: Members = []
    trials: Annotated[int, Field(ge=1, lt=MOST_MEMBERS)] | None = None
    method: str = "greedy"
    size: int | None = None
    neighbours: int | None = None
    max_rows: int | None = None
    metric: Metric = "loss"

    @property
    def combining(self) -> Method:
        return Method(self.method, self.size, self.neighbours, self.max_rows, self.metric)

    @model_validator(mode="after")
    def _known_method(self) -> Self:
        self.combining  # noqa: B018  # it checks the values
        return self


class Cluster(Section):
    """A `scheduler` to join, or `workers` to start: by default one, and with 0 the job runs in its own process."""

    scheduler: Address | None = None
    workers: Annotated[int, Field(ge=0)] | None = None
    threads: Annotated[int, Field(ge=1)] | None = None
    memory_limit: str | None = None

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.scheduler and (self.workers is not None or self.memory_limit):
            raise InputError("An existing cluster has its own workers and memory limits. Name the scheduler alone.")
        return self


class Storage(Section):
    url: Place


class Gate(Section):
    """`margin` and `gap_tolerance` are in the metric's points, or for a loss a share of its value."""

    alias: Alias = "production"
    metric: Metric = "loss"
    accept: Literal["better", "no-worse"] = "better"
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    margin: Amount = 0.02
    gap_tolerance: Amount | None = None
    min_rows: Annotated[int, Field(ge=2)] = 30
    new_columns: Names = []
    floors: dict[Metric, float] = {}


class Checks(Section):
    enabled: bool = True
    ignore: Names = []
    min_row_ratio: Amount = 0.5
    max_null_rise: Annotated[float, Field(ge=0, le=1)] = 0.5
    max_label_ratio: Annotated[float, Field(ge=1)] = 2.5
    max_target_shift: Amount = 1.0
    min_scored_rows: Annotated[int, Field(ge=0)] = 1


class Scoring(Input):
    output: Template
    model: Stored | None = None
    keep: Names = []
    explain: Explain = None
    overwrite: bool = True


class Report(Section):
    enabled: bool = True
    output: Page | None = None


class Schedule(Section):
    cron: Cron | None = None
    timezone: Timezone = "UTC"
    retries: Annotated[int, Field(ge=0, le=20)] = 2
    retry_delay: Length = "15s"
