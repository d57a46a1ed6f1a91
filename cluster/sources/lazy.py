"""Dask frames and arrays. Their partitions are computed once, and stay on the cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

import dask
import pyarrow as pa

from silvics.cluster.sources.base import Rows, digest_of
from silvics.cluster.sources.chain import Link, chained
from silvics.cluster.sources.objects import open_column, open_object
from silvics.cluster.sources.reading import Reading, Uses
from silvics.ensembles.data import Batch


class _Held:
    """A partition on the cluster. The client's copy keeps it there, and other copies know only its key."""

    def __init__(self, key: Any, future: Any = None) -> None:
        self.key, self._future = key, future

    def __reduce__(self) -> tuple[Any, ...]:
        return _Held, (self.key,)

    def fetch(self) -> Rows:
        if self._future is not None:
            return self._future.result()
        from silvics.cluster.remote.futures import fetch

        return fetch(self.key)


@dataclass(frozen=True, eq=False)
class _Partition(Rows):
    held: _Held
    known_schema: pa.Schema
    content: str
    label: str
    start: int
    stop: int

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.label

    @property
    def schema(self) -> pa.Schema:
        return self.known_schema

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def fingerprint(self) -> str:
        return digest_of(self.content, self.start, self.stop)

    def slice(self, start: int, stop: int) -> "_Partition":
        return replace(self, start=self.start + start, stop=self.start + stop)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        return self.held.fetch().slice(self.start, self.stop).batches(columns)


class _Opener:
    """What a task needs to open a partition. Being opaque, it is not taken apart by Dask."""

    def __init__(self, column: str | None, uses: Uses) -> None:
        if hasattr(model := uses.like, "predictor"):  # which may be large, and has no say in reading
            uses = replace(uses, like=SimpleNamespace(encoder=model.encoder, target=model.target, card=model.card))
        self.column, self.uses = column, uses

    def __call__(self, partition: Any) -> Rows:
        if self.column is None:
            return open_object(partition, self.uses)
        return open_column(self.column, partition, self.uses)


def _described(part: Rows) -> tuple[bytes, int, str]:
    """The fingerprint is of the content, since a graph's keys stay the same when the files beneath it change."""
    return part.schema.serialize().to_pybytes(), part.rows, part.fingerprint


def open_collection(data: Any, column: str | None, reading: Reading, uses: Uses, client: Any) -> Rows:
    """`column` names the values of a series or vector. With no client, the rows are brought to this process."""
    if hasattr(data, "rechunk"):
        blocks = data.rechunk(dict.fromkeys(range(1, data.ndim), -1)).to_delayed().ravel().tolist()
    else:
        blocks = data.to_delayed()
    opener = dask.delayed(_Opener(column, uses), name=f"silvics-open-{uuid4().hex}")
    tasks = [opener(block) for block in blocks]
    parts: Sequence[Rows] = dask.compute(*tasks) if client is None else _on_cluster(tasks, client)
    return chained([Link(part) for part in parts], pa.schema([]), uses, None, reading.absent_as_null)


def _on_cluster(tasks: list[Any], client: Any) -> list[_Partition]:
    futures = client.compute(tasks)
    described = client.gather(client.map(_described, futures))
    schemas = {packed: pa.ipc.read_schema(pa.py_buffer(packed)) for packed, _, _ in described}
    return [
        _Partition(_Held(future.key, future), schemas[packed], content, f"partition {at}", 0, rows)
        for at, (future, (packed, rows, content)) in enumerate(zip(futures, described))
    ]
