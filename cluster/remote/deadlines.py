"""How long the client waits for each thing. Dask's configuration can change them, under `silvics.timeouts`."""

import asyncio
import math
from collections.abc import Awaitable
from dataclasses import dataclass, fields
from typing import Any

import dask.config
from dask.utils import parse_timedelta

from silvics.ensembles.errors import InputError

BEAT_SECONDS = 1.0
"""The longest that client and worker go without a word."""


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


async def in_time(call: Awaitable[Any], seconds: float) -> Any:
    """Counts beats rather than reading the clock, so a pause of this process is not held against the other."""
    task = asyncio.ensure_future(call)
    try:
        for _ in range(1 + math.ceil(seconds / BEAT_SECONDS)):
            if (await asyncio.wait([task], timeout=BEAT_SECONDS))[0]:
                return task.result()
        raise TimeoutError
    finally:
        if not task.cancel() and not task.cancelled():
            task.exception()  # or asyncio would log it as unheeded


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
