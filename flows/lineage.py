"""What a version's lineage says of where it came from: its files, its hold-out, and any version that it continues."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from silvics.cluster.sources.base import Rows
from silvics.ensembles.data import Source
from silvics.ensembles.model import Model
from silvics.flows.seen import Seen
from silvics.store import Store, Version

Files = list[dict[str, Any]]
"""The `path`, `size` and modification `mark` of each."""


@dataclass(frozen=True)
class Trained:
    """A model, by its name in messages. `lineage` is empty for one that came from no store."""

    name: str
    model: Model
    lineage: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def stored(store: Store, version: Version) -> "Trained":
        return Trained(str(version), store.load(version), store.lineage(version))

    @property
    def seen(self) -> Seen:
        return Seen.of(self.lineage)

    @property
    def files_trained_on(self) -> Files:
        """Its own, and those of any version that it went on from."""
        return self._listed("files") + self._listed("earlier_files")

    @property
    def files(self) -> Files:
        """Those that it trained on, and any that selected its members."""
        return self.files_trained_on + self._listed("selection_files")

    @property
    def as_start(self) -> dict[str, Any]:
        """What the lineage of a model that goes on from this one must hold, since it has learnt from the same rows."""
        return {"start_from": self.name, "earlier_files": files_of_all([self.files])}

    def _listed(self, key: str) -> Files:
        return list(self.lineage.get(key) or ())


def files_of(source: Source) -> Files:
    files = source.files if isinstance(source, Rows) else ()
    return [{"path": file.name, "size": file.size, "mark": file.mark} for file in files]


def files_of_all(groups: Sequence[Files]) -> Files:
    """Each file once, or none if some group's are unknown: a partial list would vouch for all others."""
    return list({file["path"]: file for files in groups for file in files}.values()) if all(groups) else []


def paths(files: Iterable[Mapping[str, Any]]) -> set[str]:
    return {file["path"] for file in files}


def shared_paths(first: Source, second: Source) -> set[str]:
    """The files that both read, even by way of different links."""
    return set(map(_real, files_of(first))) & set(map(_real, files_of(second)))


def _real(file: Mapping[str, Any]) -> str:
    return file["path"] if "://" in file["path"] else os.path.realpath(file["path"])


def same_rows(first: Source, second: Source) -> bool:
    return first.rows == second.rows and first.fingerprint == second.fingerprint
