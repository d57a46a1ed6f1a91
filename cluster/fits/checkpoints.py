"""A long fit's journal on disk, so that the same command goes on from it after a crash.

A checkpoint is one file, named `<fit>-<version>-<data>`, of frames that are only ever appended: the length and CRC-32
of an entry, then the entry. A torn last frame is cut off. The run that writes the file holds a lock on it.
"""

import fcntl
import logging
import os
import struct
import time
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from silvics.cluster.fits.journal import Entry, Journal
from silvics.cluster.pieces import in_memory
from silvics.cluster.sources.base import digest_of
from silvics.cluster.version import version
from silvics.ensembles import records
from silvics.ensembles.data import Source
from silvics.ensembles.errors import InputError, StoreError

LONG_SECONDS = 2.0
"""A fit that ends sooner writes nothing."""
_SECONDS_A_CELL = 2e-7
"""How much longer a fit on a table in memory must be to repay the hashing of that table."""
_TIME_SHARE = 0.05
"""The most of a fit's time that goes to writing. A forest that grows faster than that is saved with a lag."""
_KEPT_SECONDS = 14 * 86_400
_FRAME = struct.Struct("<QI")

_log = logging.getLogger("silvics")


def default_folder() -> Path | None:
    """SILVICS_CHECKPOINTS, where `off` means none, or else a folder in the user's cache."""
    chosen = os.environ.get("SILVICS_CHECKPOINTS")
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return None if chosen == "off" else Path(chosen or Path(cache, "silvics-checkpoints"))


@contextmanager
def checkpointed(journal: Journal, folder: Path, key: str, sources: Sequence[Source]) -> Iterator[None]:
    """Fill the journal from an earlier run of this fit, and save it until the block has succeeded."""
    checkpoint = _Checkpoint(folder, key, sources)
    try:
        for entry in checkpoint.restore():
            journal.add(entry)
        journal.listeners.append(checkpoint.add)
        yield
    except InputError:
        checkpoint.remove()
        raise
    except BaseException:
        checkpoint.write(time.monotonic() + LONG_SECONDS)
        raise
    else:
        checkpoint.remove()
    finally:
        checkpoint.close()


class _Checkpoint:
    """A fault of the disk never stops the fit, which then runs unsaved."""

    def __init__(self, folder: Path, key: str, sources: Sequence[Source]) -> None:
        self._folder, self._sources = folder, sources
        self._fit = _short(key, *(source.origin(0) for source in sources if source.rows))
        self._file: BinaryIO | None = None
        self._unsaved: deque[Entry] = deque()
        self._began, self._spent, self._off = time.monotonic(), 0.0, False
        self._cells = sum(source.rows * len(source.schema) for source in sources if in_memory(source))

    @cached_property
    def _path(self) -> Path:
        """Not needed for a short fit, which is spared the hashing of its data."""
        data = _short(*(source.fingerprint for source in self._sources))
        return self._folder / f"{self._fit}-{_short(version())}-{data}"

    def restore(self) -> list[Entry]:
        earlier = list(self._folder.glob(f"{self._fit}-*"))
        if earlier and self._path in earlier:
            with self._guarded():
                if entries := list(_read(self._open())):
                    _log.warning("Resuming from the checkpoint of an earlier run.")
                return entries
        for stale in earlier:
            if _discard(stale):
                changed = "the data" if stale.name.split("-")[1] == _short(version()) else "the version of Silvics"
                _log.warning(f"Not using the checkpoint of an earlier run, since {changed} has changed. Starting anew.")
        return []

    def add(self, entry: Entry) -> None:
        self._unsaved.append(entry)
        now = time.monotonic()
        if now - self._began >= LONG_SECONDS + self._cells * _SECONDS_A_CELL:
            self.write(now + (now - self._began) * _TIME_SHARE - self._spent)
            self._spent += time.monotonic() - now

    def write(self, deadline: float) -> None:
        with self._guarded():
            while self._unsaved and not self._off and time.monotonic() < deadline:
                if not (file := self._file):
                    (file := self._open()).truncate(0)  # an identical run may have come and gone since this one began
                data = records.dumps(tuple(self._unsaved.popleft()))
                file.writelines([_FRAME.pack(len(data), zlib.crc32(data)), data])
                file.flush()

    def remove(self) -> None:
        if self._file:
            with suppress(OSError):
                self._path.unlink()

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()

    def _open(self) -> BinaryIO:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        file = os.fdopen(os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600), "r+b")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            file.close()
            raise
        self._file = file
        for other in self._folder.glob("-".join(["[0-9a-f]" * 16] * 3)):
            with suppress(OSError):
                if time.time() - other.stat().st_mtime > _KEPT_SECONDS:
                    _discard(other)
        return file

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except BlockingIOError:  # an identical run is saving the same entries
            self._off = True
        except OSError as error:
            self._off = True
            _log.warning(
                f"This fit goes on without a checkpoint, since {self._folder} cannot be written: {error.strerror}. "
                "Set SILVICS_CHECKPOINTS to another folder, or to off."
            )


def _read(file: BinaryIO) -> Iterator[Entry]:
    whole, left = 0, os.fstat(file.fileno()).st_size
    while left >= _FRAME.size:
        size, checksum = _FRAME.unpack(file.read(_FRAME.size))
        left -= _FRAME.size + size
        if size == 0 or left < 0 or zlib.crc32(data := file.read(size)) != checksum:
            break
        try:
            yield Entry(*records.loads(data))
        except StoreError:
            break
        whole = file.tell()
    file.truncate(whole)
    file.seek(whole)


def _discard(path: Path) -> bool:
    """Delete a checkpoint unless a run is writing it."""
    with suppress(OSError), path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.unlink()
        return True
    return False


def _short(*texts: str) -> str:
    return digest_of(*texts)[:16]
