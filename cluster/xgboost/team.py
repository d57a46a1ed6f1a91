"""Which workers run XGBoost.

Each worker of XGBoost's ring listens on all interfaces, in the clear, and no setting changes that. So a ring is formed
only where Dask's own workers are already open to a network. On loopback, or under TLS, one worker takes all the rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from itertools import zip_longest
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import xgboost
from xgboost.core import XGBoostError

from silvics.ensembles.encoding.table import Shard, Table
from silvics.ensembles.errors import ClusterError, InputError
from silvics.ensembles.site import Alone, Group, Site, gather

_RING_SECONDS = 120  # XGBoost's longest wait for a peer, which is how a frozen one is noticed


@contextmanager
def teamed(site: Any, table: Table) -> Iterator[tuple[Site, Table] | None]:
    """The site and the rows that this participant trains with, or None if it has handed its rows to another."""
    if site.group.size == 1:
        _check_room(site, table, sum(map(len, table.shards)))
        with _running(site.threads):
            yield site, table
        return
    peers = gather(site.group, (site.address, site.threads, sum(map(len, table.shards))))
    addresses, threads, rows = zip(*peers)
    hosts = [urlsplit(address).hostname for address in addresses]
    if all(map(_is_open, addresses)):
        _check_room(site, table, max(rows))
        with _running(site.threads), _ring(site.group, hosts[0]):
            yield site, table
        return
    _check_room(site, table, sum(rows))
    shards = _collected(site, table.shards)
    if site.group.rank:
        yield None
        return
    alone = copy(site)
    alone.group, alone.threads = Alone(), sum(count for host, count in zip(hosts, threads) if host == hosts[0])
    with _running(alone.threads):
        yield alone, replace(table, shards=shards)


def _is_open(address: str) -> bool:
    parts = urlsplit(address)
    return parts.scheme == "tcp" and parts.hostname not in ("localhost", "::1") and not parts.netloc.startswith("127.")


def _check_room(site: Site, table: Table, rows: int) -> None:
    """Our codes and XGBoost's two copies of them, and both sides' figures for each row and output."""
    classes = len(table.encoding.target.classes or ())
    needed = rows * (3 * len(table.encoding.layout) + 48 + 32 * (classes if classes > 2 else 1))
    if needed > site.memory:
        raise InputError(
            f"XGBoost would keep {rows:,} rows in one process, in about {needed / 1e9:.1f} GB, and "
            f"{site.memory / 1e9:.1f} GB is free. Raise --memory-limit, or use the native engine, which spills to disk."
        )


def _collected(site: Site, own: list[Shard]) -> list[Shard]:
    """On rank 0, everybody's shards in order of row. They travel one at a time, without their caches."""
    group, shards = site.group, list(own)
    for _, shard in zip_longest(range(max(gather(group, len(own)))), own):
        parcel: Any = copy(shard) if group.rank else None
        if parcel is not None:
            parcel.space, parcel.held = _Arrived(), {}
        shards += [sent for sent in group.swap([parcel, *[None] * (group.size - 1)]) if sent is not None]
    return sorted(shards, key=lambda shard: (shard.part, shard.start))


class _Arrived:
    """The space of a shard that came from another worker, which is memory."""

    empty = staticmethod(np.empty)

    def rest(self) -> None:
        pass


@contextmanager
def _running(threads: int) -> Iterator[None]:
    try:
        with xgboost.config_context(nthread=threads, verbosity=0):
            yield
    except XGBoostError as error:
        reason = " ".join(str(error).partition("Stack trace")[0].split())[:300]
        raise ClusterError(f"XGBoost failed: {reason} Try again, or use the native engine.") from None


@contextmanager
def _ring(group: Group, host: str) -> Iterator[None]:
    """The tracker and collective that `xgboost.dask` runs on. Its `train` would lose the fit with any worker."""
    tracker = None
    if group.rank == 0:
        tracker = xgboost.RabitTracker(group.size, host, sortby="task", timeout=_RING_SECONDS)
        tracker.start()
    try:
        arguments = gather(group, tracker.worker_args() if tracker else {})[0]
        own: dict[str, Any] = {"dmlc_task_id": f"{group.rank:06}", "dmlc_timeout": _RING_SECONDS, "dmlc_retry": 1}
        with xgboost.collective.CommunicatorContext(**arguments, **own):
            yield
        gather(group, None)  # all have taken their leave of the tracker
    finally:
        if tracker:
            with suppress(XGBoostError):
                tracker.free()
