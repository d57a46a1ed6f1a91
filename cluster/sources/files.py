"""Reaching storage without showing credentials, and freezing a file so that a later change is noticed."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from silvics.ensembles.errors import ClusterError, InputError, SilvicsError

_MARKS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "updated", "created")


class StorageError(ClusterError, OSError):
    """Storage failed in a way that may pass, so the work is worth trying again."""


@dataclass(frozen=True)
class File:
    """`name` is for people and holds no credential. `mark` changes when the file does."""

    name: str
    size: int
    mark: str
    path: str
    filesystem: AbstractFileSystem

    @staticmethod
    def of(filesystem: AbstractFileSystem, path: str, details: dict[str, Any]) -> "File":
        return File(named(filesystem, path), details["size"], _mark(details), path, filesystem)

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    def check_unchanged(self) -> None:
        try:
            details = self.filesystem.info(self.path)
        except FileNotFoundError:
            raise InputError(
                f"{self.name} was removed during the run, or a worker cannot see it. "
                "Keep the files where every worker can read them, and run again."
            ) from FileNotFoundError()
        if (details["size"], _mark(details)) != (self.size, self.mark):
            raise InputError(
                f"{self.name} changed during the run, or a worker sees another copy of it. "
                "Run again once it is fully written."
            )


def _mark(details: dict[str, Any]) -> str:
    return next((str(details[key]) for key in _MARKS if details.get(key) is not None), "")


def shown(url: str) -> str:
    """A URL without its password or signed query."""
    return re.sub(r"(?<=://)[^/@:\s]*:[^@\s]*@", "", re.sub(r"(\bhttps?://[^?\s]*)\?\S*", r"\1", url))


@contextmanager
def reaching(name: str) -> Iterator[None]:
    """Turn a failure of storage into a message. The library's own text is left out, since it may quote a secret."""
    try:
        yield
    except (SilvicsError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"There is no file or folder {name}. Check the path.") from FileNotFoundError()
    except PermissionError:
        message = f"Access to {name} was denied. Check its permissions and your credentials."
        raise InputError(message) from PermissionError()
    except Exception as error:
        cause = os.strerror(code) if isinstance(code := getattr(error, "errno", None), int) else type(error).__name__
        raise StorageError(f"Cannot reach {name} ({cause}). Check the storage and credentials.") from None


def locate(url: str | os.PathLike[str]) -> tuple[AbstractFileSystem, str]:
    """The filesystem of a path or URL, and the full path within it."""
    url = os.fspath(url)
    if not url or "\0" in url:
        raise InputError(f"{url!r} is not a path. Give a file, a folder, a glob or a URL.")
    if "://" not in url:
        return LocalFileSystem(), LocalFileSystem._strip_protocol(url)
    if re.search(r"://[^/@:]*:[^@]*@", url):
        raise InputError(f"The URL {shown(url)} holds a password. Put credentials in the environment instead.")
    try:
        return url_to_fs(url, **({"use_listings_cache": False} if url.startswith(("s3:", "s3a:")) else {}))
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {shown(url)}: {shown(str(error))}. Check the URL's scheme.") from None


def named(filesystem: AbstractFileSystem, path: str) -> str:
    return path if isinstance(filesystem, LocalFileSystem) else shown(filesystem.unstrip_protocol(path))
