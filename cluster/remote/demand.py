"""Telling an adaptive cluster about work that its scheduler cannot see, since it is not made of tasks."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from distributed import Client

_RENEW_SECONDS = 10
_ROWS_A_WORKER = 1_000_000
_MOST_WORKERS = 64


async def keep_demand(client: Client, token: str, rows: int) -> None:
    """Until cancelled, keep the workers that there are, and ask for as many as these rows can use."""

    # Nested, so that it travels by value: the scheduler need not have Silvics.
    def declare(token: str, workers: int, seconds: float, dask_scheduler: Any) -> None:
        if not hasattr(dask_scheduler, "silvics_demands"):
            for_tasks, dask_scheduler.silvics_demands = dask_scheduler.adaptive_target, {}

            def target(target_duration: Any = None) -> int:
                live = [count for count, until in dask_scheduler.silvics_demands.values() if until > time.monotonic()]
                return max(for_tasks(target_duration), *live, len(dask_scheduler.workers) if live else 0)

            dask_scheduler.adaptive_target = dask_scheduler.handlers["adaptive_target"] = target
        demands = dask_scheduler.silvics_demands | {token: (workers, time.monotonic() + seconds)}
        dask_scheduler.silvics_demands = {key: value for key, value in demands.items() if value[1] > time.monotonic()}

    async def send(seconds: float) -> None:
        with suppress(Exception):  # a scheduler may refuse functions; whether it is alive is the roll call's concern
            await client.run_on_scheduler(declare, token, min(1 + rows // _ROWS_A_WORKER, _MOST_WORKERS), seconds)

    try:
        while True:
            await send(3 * _RENEW_SECONDS)
            await asyncio.sleep(_RENEW_SECONDS)
    finally:
        await send(0)
