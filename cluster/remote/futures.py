"""The values of Dask futures, for the threads of a session, which are not tasks and so have no client."""

import asyncio
from concurrent.futures import wait
from typing import Any

from dask.typing import Key
from distributed import Worker
from distributed.utils_comm import gather_from_workers

from silvics.cluster.remote.deadlines import BEAT_SECONDS, in_time
from silvics.cluster.remote.failures import Abandoned
from silvics.cluster.remote.session import Session, open_sessions
from silvics.ensembles.errors import ClusterError

_RETRY_SECONDS = 0.1


def fetch(key: Key) -> Any:
    """The value of a future that the client holds. If it was lost with a worker, wait for Dask to compute it again."""
    while sessions := open_sessions():
        session = sessions[0]
        call = asyncio.run_coroutine_threadsafe(_fetch(session, key), session.loop)
        while not session.closed:
            if wait([call], _RETRY_SECONDS).done:
                return call.result()
        call.cancel()
    raise Abandoned


async def _fetch(session: Session, key: Key) -> Any:
    worker = session.worker
    while key not in worker.data:
        if (await worker.scheduler.get_task_status(keys=[key]))[key] in (None, "erred"):
            raise ClusterError(
                "A partition of the Dask collection was lost and cannot be computed again. Build the collection "
                "from files, or pass their path, and run again."
            )
        for holder in (await worker.scheduler.who_has(keys=[key]))[key]:
            if found := await _ask(worker, holder, key, session.patience):
                return found[key]
        await asyncio.sleep(_RETRY_SECONDS)
    return worker.data[key]


async def _ask(worker: Worker, holder: str, key: Key, patience: float) -> dict[Key, Any]:
    asking = asyncio.create_task(gather_from_workers({key: [holder]}, worker.rpc, who=worker.address))
    try:
        while not (await asyncio.wait([asking], timeout=BEAT_SECONDS))[0]:
            await in_time(worker.rpc(holder).ping(), patience)
        return asking.result()[0]
    except OSError:
        # Dask computes a value again only once it has restarted a silent holder, which it does after five minutes.
        await worker.scheduler.restart_workers(
            workers=[holder], timeout=5, wait_for_workers=False, on_error="return", stimulus_id="silvics-silent-holder"
        )
        return {}
    finally:
        asking.cancel()
