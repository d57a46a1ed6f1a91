"""Writing a report or a picture."""

import os
import posixpath
from collections.abc import Collection

from silvics.cluster.sources.files import locate, reaching, shown
from silvics.ensembles.errors import InputError

PAGES, PICTURES = ("html", "htm"), ("svg", "png", "pdf")


def format_of(path: str | os.PathLike[str], formats: Collection[str]) -> str:
    """The path's ending. Any other than these is refused, so that a slip cannot overwrite data."""
    ending = os.path.splitext(path)[1][1:].lower()
    if ending not in formats:
        endings = " or ".join(f".{name}" for name in formats)
        raise InputError(f"{shown(os.fspath(path))!r} is not a name for this output. End it in {endings}.")
    return ending


def write(path: str | os.PathLike[str], content: bytes) -> None:
    """To a local path or a URL, in place of any earlier file."""
    filesystem, inner = locate(path)
    with reaching(shown(os.fspath(path))):
        if "file" in filesystem.protocol:
            filesystem.makedirs(posixpath.dirname(inner), exist_ok=True)
        filesystem.pipe_file(inner, content)
