"""Where a store's bytes live. All that the store promises rests on the calls of `Backend`."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from silvics.ensembles.errors import InputError, StoreError
from silvics.store.documents import plain
from silvics.store.errors import StoreUnavailableError


class Backend(Protocol):
    """Paths are relative and use slashes. A call sees every call that finished before it. Faults are `StoreError`s."""

    url: str

    def check_writable(self) -> None:
        """Raise if `create` could not keep its promise."""

    def create(self, path: str, data: bytes) -> None:
        """Write a file durably, whole or not at all, and raise if it exists. After an error it may still be there."""

    def read(self, paths: Sequence[str]) -> list[bytes | None]:
        """Each file's content, or None where there is no file."""

    def names(self, folder: str) -> list[str]:
        """The files and folders directly in a folder, which need not exist."""

    def remove(self, folder: str) -> None:
        """Delete a folder with all that it holds, if it exists."""


@contextmanager
def _faults(url: str, kinds: tuple[type[Exception], ...] = (OSError,)) -> Iterator[None]:
    try:
        yield
    except (PermissionError, NotADirectoryError, FileNotFoundError) as error:
        raise StoreError(
            f"Cannot use the store at {url}: {plain(error)}. Check its address and your access to it."
        ) from None
    except kinds as error:
        raise StoreUnavailableError(f"The store at {url} failed: {plain(error)}. Check it, and try again.") from None


def _sync(folder: Path) -> None:
    if os.name == "posix":  # elsewhere a folder cannot be opened
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        with suppress(FileExistsError):
            folder.mkdir()
        _sync(folder.parent)


class Disk:
    def __init__(self, root: str) -> None:
        self._root = Path(root).expanduser().absolute()
        self.url = str(self._root)

    def check_writable(self) -> None:
        with _faults(self.url):
            nearest = next(folder for folder in (self._root, *self._root.parents) if folder.exists())
            if not nearest.is_dir() or not os.access(nearest, os.W_OK):
                raise PermissionError(f"{nearest} is not a folder that can be written to")
            with tempfile.NamedTemporaryFile(prefix=".", suffix=".tmp", dir=nearest) as probe:
                try:
                    os.link(probe.name, link := f"{probe.name}.link")
                except OSError as error:
                    raise StoreError(
                        f"The store at {self.url} needs hard links, and its disk refuses them ({error.strerror})."
                        " Put it on another disk, or on S3."
                    ) from None
                os.unlink(link)

    def create(self, path: str, data: bytes) -> None:
        final = self._root / path
        temporary = final.with_name(f".{uuid.uuid4().hex}.tmp")
        with _faults(self.url):
            _make_folder(final.parent)
            try:
                with temporary.open("xb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                os.link(temporary, final)  # unlike a rename, it never replaces
            finally:
                temporary.unlink(missing_ok=True)
            _sync(final.parent)

    def _read(self, path: str) -> bytes | None:
        with _faults(self.url), suppress(FileNotFoundError):
            return (self._root / path).read_bytes()
        return None

    def read(self, paths: Sequence[str]) -> list[bytes | None]:
        return [self._read(path) for path in paths]

    def names(self, folder: str) -> list[str]:
        with _faults(self.url), suppress(FileNotFoundError, NotADirectoryError):
            return os.listdir(self._root / folder)
        return []

    def remove(self, folder: str) -> None:
        with _faults(self.url), suppress(FileNotFoundError):
            shutil.rmtree(self._root / folder)


class S3:
    def __init__(self, root: str, options: Mapping[str, Any]) -> None:
        from botocore.exceptions import BotoCoreError, ClientError
        from s3fs import S3FileSystem

        self._root = root.strip("/")
        self.url = f"s3://{self._root}"
        self._files = S3FileSystem(**{**options, "use_listings_cache": False})
        self._errors = (OSError, BotoCoreError, ClientError)
        self._probed = False

    def _put(self, path: str, data: bytes) -> None:
        with _faults(self.url, self._errors):
            self._files.pipe_file(f"{self._root}/{path}", data, mode="create")

    def check_writable(self) -> None:
        """Some servers accept `If-None-Match` and ignore it, and there two writers would both win."""
        for _ in range(2):
            mark = uuid.uuid4().bytes
            try:
                self._put(".probe", mark)
            except StoreUnavailableError:
                if self._read(".probe") in (None, mark):
                    raise
                self._probed = True
                return
        raise StoreError(
            f"The server behind {self.url} ignores conditional writes, so versions could overwrite each other."
            " Use a server that honours If-None-Match, or a local folder."
        )

    def create(self, path: str, data: bytes) -> None:
        if not self._probed:
            self.check_writable()
        self._put(path, data)

    def _read(self, path: str) -> bytes | None:
        with _faults(self.url, self._errors), suppress(FileNotFoundError):
            return self._files.cat_file(f"{self._root}/{path}")
        return None

    def read(self, paths: Sequence[str]) -> list[bytes | None]:
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self._read, paths))

    def names(self, folder: str) -> list[str]:
        with _faults(self.url, self._errors), suppress(FileNotFoundError):
            return [path.rstrip("/").rpartition("/")[2] for path in self._files.ls(f"{self._root}/{folder}")]
        return []

    def remove(self, folder: str) -> None:
        with _faults(self.url, self._errors), suppress(FileNotFoundError):
            for path in self._files.find(f"{self._root}/{folder}"):  # `rm` would read the prefix as a pattern
                self._files.rm_file(path)


def open_backend(url: str, options: Mapping[str, Any]) -> Backend:
    scheme, separator, rest = url.partition("://")
    if not separator and url.startswith("s3:"):  # a Path keeps only one of the slashes
        raise InputError("An S3 store's address starts with s3://. Give it so, as text and not as a Path.")
    if not separator or scheme == "file":
        return Disk(rest if separator else url)
    if scheme not in ("s3", "s3a") or not rest.strip("/"):
        raise InputError("A store is a local folder or s3://bucket/prefix. Give one of those.")
    if "@" in rest or "?" in rest:
        raise InputError("A store's address cannot hold credentials or options. Set the usual AWS_ variables instead.")
    return S3(rest, options)
