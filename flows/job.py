"""A job file: reading it, and checking its sections against each other."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, field_validator, model_validator

from silvics.ensembles.combining.method import check_count
from silvics.ensembles.errors import InputError, suggestion
from silvics.flows.secrecy import without_login
from silvics.flows.sections import (
    Checks,
    Cluster,
    Combined,
    Csv,
    Data,
    Gate,
    Holdout,
    Learner,
    Report,
    Schedule,
    Scoring,
    Section,
    Storage,
)
from silvics.store import Store
from silvics.store.names import Reference, check_name, name_from

_WANTED = {"list_type": "a list", "dict_type": "a table", "model_type": "a table", "string_type": "text in quotes"}


class Job(Section):
    """Paths are absolute. A job without `data` has no `models`, and only scores."""

    name: Annotated[str, AfterValidator(lambda name: check_name(name, "a job"))]
    data: Data | None = None
    holdout: Holdout = Holdout()
    models: dict[Annotated[str, AfterValidator(check_name)], Learner] = Field(default_factory=dict)
    ensembles: dict[Annotated[str, AfterValidator(check_name)], Combined] = Field(default_factory=dict)
    cluster: Cluster = Cluster()
    store: Storage | None = None
    gate: Gate | None = None
    checks: Checks = Checks()
    scoring: Scoring | None = None
    report: Report = Report()
    schedule: Schedule = Schedule()

    @field_validator("models", "ensembles", mode="before")
    @classmethod
    def _named(cls, given: Any, info: ValidationInfo) -> Any:
        for key, value in given.items() if isinstance(given, dict) else ():
            if not isinstance(value, dict) or (key == "params" and value.keys() - Learner.model_fields.keys()):
                raise InputError(f"Each one needs a name. Write {key!r} under [{info.field_name}.NAME].")
        return given

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.data is None:
            for section in sorted(self.model_fields_set & {"holdout", "models", "ensembles", "gate"}):
                raise InputError(f"[{section}] needs rows to train on. Add [data], with a path and a target.")
            if self.scoring is None:
                raise InputError("The job does nothing. Add [data] to train, or [scoring] to score.")
        elif not self.names:
            raise InputError("[models] is empty. Add one, such as [models.my-model].")
        if self.gate and self.holdout.by == "random":
            raise InputError(
                "A gate compares on rows that neither model trained on, which a random hold-out cannot promise."
                ' Under [holdout], set by = "key", "time" or "data".'
            )
        if self.scoring and self.scoring.model is None and len(self.names) != 1:
            choices = " or ".join(f'"{name}"' for name in self.names) or '"NAME@production"'
            raise InputError(f"[scoring] does not say which model to use. Add model = {choices}.")
        return self

    @model_validator(mode="after")
    def _members(self) -> Self:
        for name, section in self.ensembles.items():
            members = section.members or list(self.models)
            if name in self.models:
                raise InputError(f"A model and an ensemble are both called {name!r}. Rename one.")
            for member in self.ensembles.keys() & members:
                raise InputError(f"{member!r} is chosen on the same rows as {name!r}. List its members in its place.")
            if not section.trials:
                check_count(len(set(members)))
            elif not any(getattr(self.models.get(member), "tune", None) for member in members):
                raise InputError(f"No member of {name!r} has trials. Add [models.NAME.tune], or remove trials.")
        return self

    @property
    def names(self) -> list[str]:
        """Of all that it publishes."""
        return [*self.models, *self.ensembles]

    @property
    def scorer(self) -> Reference:
        """The model that scoring names. A bare name among the job's models stands for this run's, or for its alias."""
        assert self.scoring is not None
        return Reference.parse(self.scoring.model or self.names[0])

    def open_store(self) -> Store:
        return Store(self.store.url if self.store else None)

    def overridden(
        self,
        store: str | None = None,
        scheduler: str | None = None,
        workers: int | None = None,
        threads: int | None = None,
        memory_limit: str | None = None,
    ) -> "Job":
        """The job with whichever of these flags are given in place of its own settings."""
        given = {"scheduler": scheduler, "workers": workers, "threads": threads, "memory_limit": memory_limit}
        flags = {name: value for name, value in given.items() if value is not None}
        replaced = {"workers", "memory_limit"} if scheduler else {"scheduler"} if workers is not None else set()
        try:
            cluster = Cluster.model_validate(self.cluster.model_dump(exclude=replaced) | flags)
        except ValidationError as error:
            raise InputError(_fault(error).lstrip(", :")) from None
        storage = self.store if store is None else Storage.model_construct(url=Store(without_login(store)).url)
        return self.model_copy(update={"cluster": cluster, "store": storage})


def read_job(path: str | os.PathLike[str]) -> Job:
    file = Path(os.path.abspath(without_login(os.fspath(path))))
    try:
        given = tomllib.loads(file.read_bytes().decode("utf-8-sig"))
    except OSError as error:
        near = suggestion(file.name, [other.name for other in file.parent.glob("*.toml")])
        raise InputError(f"The job file {path} cannot be read: {error.strerror}.{near or ' Check the path.'}") from None
    except UnicodeDecodeError:
        raise InputError(f"The job file {path} is not UTF-8 text. Give a TOML file.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The job file {path} is not valid TOML: {error}. Mend that line.") from None
    _fill_defaults(given, file)
    try:
        return Job.model_validate(given, context=str(file.parent))
    except ValidationError as error:
        raise InputError(f"In {path}{_fault(error)}") from None


def _fill_defaults(given: dict[str, Any], file: Path) -> None:
    """Those that follow from the file's name or from another section. A wrong type is left for `Job` to refuse."""
    name, data, scoring = given.setdefault("name", name_from(file.stem)), given.get("data"), given.get("scoring")
    if "data" in given and "ensembles" not in given and isinstance(name, str):
        given.setdefault("models", {name: {}})
    if isinstance(given.setdefault("report", {}), dict):
        given["report"].setdefault("output", f"{name}-report.html")
    if isinstance(data, dict) and isinstance(scoring, dict):  # or a code for no value would be scored as a number
        given["scoring"] = {key: data[key] for key in Csv.model_fields if key in data} | scoring


def keys_for_flags(message: str) -> list[str]:
    """The keys that stand in a job file for the flags that a message advises."""
    keys = {key: key for key in (*Data.model_fields, "keep", "overwrite")} | {"feature": "features", "model": "kind"}
    flags = dict.fromkeys(flag.replace("-", "_") for flag in re.findall(r" --([a-z-]+)", message))
    return [repr(keys[flag]) for flag in flags if flag in keys]


def _fault(error: ValidationError) -> str:
    """Where the first fault lies and what it is, without the value, which might be a secret in the wrong place."""
    fault: Any = error.errors()[0]
    keys = [key for key in fault["loc"] if isinstance(key, str) and key != "[key]"]
    if fault["type"] == "value_error":
        text = str(fault["ctx"]["error"])
    elif fault["type"] == "missing":
        text = f"The key {keys.pop()!r} is missing. Add it."
    else:
        wanted = _WANTED.get(fault["type"]) or fault["msg"].removeprefix("Input should be ").replace("a valid", "a")
        text = f"That value cannot be used. Make it {wanted.replace('a integer', 'a whole number')}."
    return f", at {'.'.join(keys)}: {text}" if keys else f": {text}"
