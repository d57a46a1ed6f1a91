"""The folder that scores go to. It shows an earlier output or nothing, until the new one is whole.

part-00000-<key>.parquet      the scores, in name order; the key stands for the model, the input and the columns
_scores.json                  the completion record, which is removed first and written last
_unfinished/<key>/            pieces written so far and their receipts, under names that no Parquet reader takes
"""

import json
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from silvics.cluster.sources.base import Rows
from silvics.cluster.sources.files import locate, shown
from silvics.ensembles.data import Source
from silvics.ensembles.errors import ClusterError, InputError
from silvics.ensembles.threads import spread

RECORD, _UNFINISHED, _MARK = "_scores.json", "_unfinished", "begun"
_KEY = re.compile("[0-9a-f]{16}")
_PART = re.compile(rf"part-\d+-({_KEY.pattern})\.parquet")
_OTHER_FORMATS = (".csv", ".tsv", ".json", ".xlsx")
_REQUESTS = 16
"""How many small requests to make at once, which matters on an object store."""


@dataclass(frozen=True)
class Output:
    """The folder at `path`, as the job with this `key` uses it. `shown` is its name in messages."""

    filesystem: AbstractFileSystem
    path: str
    shown: str
    key: str

    @staticmethod
    def at(url: str | os.PathLike[str], key: str) -> "Output":
        filesystem, path = locate(url)
        if path.lower().endswith(_OTHER_FORMATS):
            raise InputError(
                f"Scores are a folder of Parquet files, which the name {shown(os.fspath(url))} would hide. "
                "Name a folder, such as scores."
            )
        return Output(filesystem, path.rstrip("/") or path, shown(os.fspath(url)), key)

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    def refuse_overlap(self, source: Source) -> None:
        """Scores must not replace the input, nor lie where the next reading of it would take them in."""
        if not isinstance(source, Rows):
            return
        own = _full_name(self.filesystem, self.path)
        taken_in = any(_covers(_full_name(*locate(each)), own + self.part_name(0, 1)) for each in source.locations)
        files = (_full_name(file.filesystem, file.path) for file in source.files)
        if taken_in or any(file.startswith(own) for file in files):
            raise InputError(f"The output {self.shown} overlaps the input. Name a folder outside the input.")

    def earlier(self) -> dict[str, Any] | None:
        """The record of the output that is there: empty if its release was cut short, None if there is none.

        A folder that holds anything else is refused.
        """
        if self.filesystem.isfile(self.path):
            raise InputError(f"The output {self.shown} is a file. Name a new or empty folder.")
        names, found = self._sizes(self.path).keys() - {_UNFINISHED}, self._record()
        begun = self._sizes(f"{self.path}/{_UNFINISHED}")
        ours = {name for name in names if _key(name) in (found.get("key", ""), *begun) or (name == RECORD and found)}
        if others := sorted(names - ours) + [f"{_UNFINISHED}/{name}" for name in begun if not _KEY.fullmatch(name)]:
            raise InputError(
                f"The output folder {self.shown} holds files that are not earlier scores, such as {others[0]!r}. "
                "Name a new or empty folder: not even --overwrite touches other files."
            )
        return found if ours else None

    def holds(self, sizes: dict[str, int]) -> bool:
        """Whether the folder shows these files, and no other scores."""
        return sizes == {name: size for name, size in self._sizes(self.path).items() if _key(name)}

    def shows_other(self) -> bool:
        """Whether the folder shows scores of another job."""
        return any(_key(name) not in (None, self.key) for name in self._sizes(self.path))

    def part_name(self, index: int, count: int) -> str:
        return f"part-{index:0{max(5, len(str(count)))}}-{self.key}.parquet"

    def begin(self) -> None:
        self._mark(self.key)

    @contextmanager
    def draft(self) -> Iterator[tuple[str, IO[bytes]]]:
        """A new file and its name. Each attempt at a piece has its own, since a lost worker may still be writing."""
        if not self.filesystem.exists(self._aside(_MARK)):
            raise ClusterError(
                f"A worker cannot see the output folder {self.shown}, or another job has cleared it. "
                "Give each job its own output, on a disk that all workers share or on S3."
            )
        name = f"{uuid.uuid4().hex}.draft"
        with self.filesystem.open(self._aside(name), "wb") as file:
            yield name, file

    def sign(self, start: int, receipt: bytes) -> None:
        """Note that the piece which starts at this row is written."""
        self.filesystem.pipe_file(self._aside(f"{start}.receipt"), receipt)

    def receipts(self) -> list[bytes]:
        paths = [self._aside(name) for name in self.drafts() if name.endswith(".receipt")]
        return spread(self.filesystem.cat_file, paths, _REQUESTS)

    def drafts(self) -> dict[str, int]:
        """The size of each file that this job has set aside."""
        return self._sizes(self._aside())

    def release(self, drafts: Sequence[str], record: dict[str, Any]) -> None:
        """Put the drafts in place of any earlier scores. Stopped at any step, it never shows the two mixed."""
        files, aside = record["files"], self.drafts()
        if [aside.get(draft) for draft in drafts] != list(files.values()):
            raise ClusterError(f"Another job has changed {self.shown} during scoring. Give each job its own output.")
        if key := self._record().get("key"):
            self._mark(key)  # so that its files are still known as scores once the record is gone
            self.filesystem.rm_file(f"{self.path}/{RECORD}")
        stale = [f"{self.path}/{name}" for name in self._sizes(self.path) if _key(name)]
        spread(self.filesystem.rm_file, stale, _REQUESTS)
        spread(lambda names: self._reveal(*names), zip(drafts, files), _REQUESTS)
        self.filesystem.pipe_file(self._aside(RECORD), json.dumps(record, indent=1).encode())
        self._reveal(RECORD, RECORD)
        self.tidy()

    def tidy(self) -> None:
        """Remove what this job, or any unfinished one before it, has set aside."""
        folder = f"{self.path}/{_UNFINISHED}"
        with suppress(OSError):  # a worker that was given up for lost may be writing there
            if self.is_local:
                self.filesystem.rm(folder, recursive=True)
            else:
                spread(self.filesystem.rm_file, self.filesystem.find(folder), _REQUESTS)

    def _reveal(self, draft: str, name: str) -> None:
        """A rename, or on an object store a copy: either shows a whole file or none."""
        move = self.filesystem.mv if self.is_local else self.filesystem.cp_file
        move(self._aside(draft), f"{self.path}/{name}")

    def _aside(self, *name: str) -> str:
        return "/".join([self.path, _UNFINISHED, self.key, *name])

    def _mark(self, key: str) -> None:
        folder = f"{self.path}/{_UNFINISHED}/{key}"
        if self.is_local:  # on S3 this would make a bucket of a misspelt name
            self.filesystem.makedirs(folder, exist_ok=True)
        self.filesystem.pipe_file(f"{folder}/{_MARK}", b"")

    def _record(self) -> dict[str, Any]:
        with suppress(FileNotFoundError, IsADirectoryError, ValueError, TypeError, KeyError):
            found = json.loads(self.filesystem.cat_file(f"{self.path}/{RECORD}"))
            if _KEY.fullmatch(found["key"]) and isinstance(found["files"], dict):
                return found
        return {}

    def _sizes(self, folder: str) -> dict[str, int]:
        self.filesystem.invalidate_cache()
        try:
            entries = self.filesystem.ls(folder, detail=True)
        except FileNotFoundError:
            return {}
        sizes = {entry["name"].rstrip("/"): entry["size"] for entry in entries}
        return {path.rpartition("/")[2]: size for path, size in sizes.items() if path != folder}


def _full_name(filesystem: AbstractFileSystem, path: str) -> str:
    """One spelling for each place, which begins with that of every folder above it."""
    real = os.path.realpath(path) if isinstance(filesystem, LocalFileSystem) else filesystem.unstrip_protocol(path)
    return real.rstrip("/") + "/"


def _covers(location: str, file: str) -> bool:
    """Whether a folder or a glob stands for this file, or for a folder above it."""
    pattern, steps = glob_translate(location.rstrip("/")), file.split("/")
    return file.startswith(location) or any(re.match(pattern, "/".join(steps[:n])) for n in range(1, len(steps) + 1))


def _key(name: str) -> str | None:
    """The key in the name of a file of scores."""
    return match[1] if (match := _PART.fullmatch(name)) else None
