"""How long the client waits for each thing. Dask's configuration can change them, under `silvics.timeouts`."""

from dataclasses import dataclass, fields

import dask.config
from dask.utils import parse_timedelta

from silvics.ensembles.errors import InputError


@dataclass(frozen=True)
class Deadlines:
    """Seconds, for a worker or the scheduler to answer, for a first worker, for a new one once all are lost, and for
    any sign of progress."""

    answer: float = 20
    start: float = 300
    replace: float = 60
    stall: float = 3600

    @classmethod
    def configured(cls) -> "Deadlines":
        return cls(*(_seconds(field.name, field.default) for field in fields(cls)))


def how_to_extend(name: str) -> str:
    return f"To wait longer, set DASK_SILVICS__TIMEOUTS__{name.upper()} to a time such as 90m."


def _seconds(name: str, default: object) -> float:
    value = dask.config.get(f"silvics.timeouts.{name}", default)
    try:
        if (seconds := parse_timedelta(value)) > 0:
            return seconds
    except (KeyError, IndexError, TypeError, ValueError):
        pass
    raise InputError(f"The setting silvics.timeouts.{name} cannot be {value!r}. Make it a time such as 90s.")
