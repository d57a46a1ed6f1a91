"""Finding the data files that a path, a folder or a glob stands for."""

import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from glob import glob, has_magic
from typing import Any
from urllib.parse import unquote

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from silvics.cluster.sources.files import File, locate, named, reaching, shown
from silvics.ensembles.errors import InputError, suggestion

_COMPRESSED = r"(\.(gz|bz2|xz|zst|zip))?$"
_PARQUET = re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE)
_CSV = re.compile(r"\.[ct]sv" + _COMPRESSED, re.IGNORECASE)
_OTHER_TEXT = re.compile(r"(^|/)([^/.]+|[^/]*\.(txt|tab|psv|dat|data))" + _COMPRESSED, re.IGNORECASE)
_LEFTOVER = re.compile(r"(\.(tmp|temp|bak|old|orig|crc|part|partial|inprogress|pending|_COPYING_)|~|\$folder\$)$")
_TABLE_LOGS = {"_delta_log": "a Delta table", ".hoodie": "a Hudi table", "_spark_metadata": "a Spark stream's output"}
_ICEBERG_LOG = re.compile(r"(^|/)metadata/[^/]*\.metadata\.json(\.gz)?$")
_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "")


@dataclass(frozen=True)
class Found:
    """A data file, with the text of its Hive partition values. `stamp` also shows a write that kept the mark."""

    file: File
    is_parquet: bool
    partition: dict[str, str | None]
    stamp: object


def find_files(urls: Sequence[str | os.PathLike[str]]) -> tuple[tuple[str, ...], list[Found]]:
    """The full names of some files, folders or globs, and their data files. A list of paths keeps its order."""
    roots, found = [], []
    for url in urls:
        filesystem, path = locate(url)
        with reaching(shown(os.fspath(url))):
            found += _find(filesystem, path)
        roots.append(named(filesystem, path))
    if len(formats := {each.is_parquet: each.file.name for each in found}) > 1:
        raise InputError(
            f"The data holds both Parquet ({formats[True]}) and CSV ({formats[False]}). "
            "Pick one kind with a glob, such as 'folder/*.parquet'."
        )
    return tuple(dict.fromkeys(roots)), found


def _find(filesystem: AbstractFileSystem, path: str) -> list[Found]:
    if filesystem.isfile(path):
        return [_named_file(filesystem, path)]
    root, listing = _listing(filesystem, path)
    _refuse_tables(filesystem, root, listing)
    asks_for_text = has_magic(path) and _OTHER_TEXT.search(path) and "." in posixpath.basename(path)  # as *.txt does
    found = []
    for member in sorted(listing, key=lambda member: _natural(member[len(root) :])):
        if listing[member]["type"] == "directory" or member.endswith("/") or _is_hidden(member[len(root) :]):
            continue
        if (is_parquet := _is_parquet(filesystem, member)) or _CSV.search(member) or asks_for_text:
            found.append(_found(filesystem, member, listing[member], root, is_parquet))
    if not found:
        raise InputError(f"There is no Parquet or CSV file at {named(filesystem, path)}. Check the path.")
    return found


def _listing(filesystem: AbstractFileSystem, path: str) -> tuple[str, dict[str, Any]]:
    """The folder itself, or the one above a glob's first wildcard, and the details of all that the path covers."""
    is_local = isinstance(filesystem, LocalFileSystem)
    if has_magic(path) and not filesystem.isdir(path):
        root = posixpath.dirname(re.split(r"[*?\[]", path)[0])
        if is_local:  # fsspec's glob skips linked folders
            listing = {match: filesystem.info(match) for match in glob(path, recursive=True)}
        else:
            listing = filesystem.glob(path, detail=True)
        if "**" not in path:
            for folder in [match for match, details in listing.items() if details["type"] == "directory"]:
                listing |= filesystem.find(folder, detail=True)
    else:
        root, listing = path, filesystem.find(path, detail=True)
        if not listing and not filesystem.exists(path):
            raise InputError(_missing(filesystem, path))
    return root, _followed(filesystem, listing, {os.path.realpath(root)}) if is_local else listing


def _natural(path: str) -> list[list[tuple[str, int, str]]]:
    """A sort key that puts part-2 before part-10."""
    pairs = (re.findall(r"([^0-9]*)([0-9]{0,40})", name) for name in path.split("/"))
    return [[(text, int(digits or -1), digits) for text, digits in name] for name in pairs]


def _followed(filesystem: LocalFileSystem, listing: dict[str, Any], seen: set[str]) -> dict[str, Any]:
    """The listing with each symbolic link replaced by what it points to, and no folder entered twice."""
    followed = {}
    for path, details in listing.items():
        if not details["islink"] or details["type"] == "directory" or not os.path.exists(path):
            followed[path] = details
        elif not os.path.isdir(path):
            followed[path] = filesystem.info(path)
        elif (real := os.path.realpath(path)) not in seen:
            seen.add(real)
            followed |= _followed(filesystem, filesystem.find(path, detail=True), seen)
    return followed


def _missing(filesystem: AbstractFileSystem, path: str) -> str:
    neighbours = []
    with suppress(OSError):
        neighbours = os.listdir(os.path.dirname(path)) if isinstance(filesystem, LocalFileSystem) else []
    nearest = suggestion(posixpath.basename(path), neighbours[:1000]) or " Check the path."
    return f"There is no file or folder {named(filesystem, path)}.{nearest}"


def _named_file(filesystem: AbstractFileSystem, path: str) -> Found:
    name, is_parquet = named(filesystem, path), _is_parquet(filesystem, path)
    if not (is_parquet or _CSV.search(name) or _OTHER_TEXT.search(name)):
        raise InputError(f"{name} is neither Parquet nor CSV. Save it as one of those.")
    return _found(filesystem, path, filesystem.info(path), posixpath.dirname(shown(path)), is_parquet)


def _is_parquet(filesystem: AbstractFileSystem, path: str) -> bool:
    """Hive and Athena give their files no suffix, so an unknown one is told by its first bytes."""
    if _PARQUET.search(path) or _CSV.search(path):
        return bool(_PARQUET.search(path))
    return filesystem.size(path) != 0 and filesystem.cat_file(path, 0, 4) == b"PAR1"


def _is_hidden(relative: str) -> bool:
    *folders, name = relative.split("/")
    hidden = [each for each in folders if "=" not in each] + [name]
    return any(each.startswith(("_", ".")) for each in hidden) or bool(_LEFTOVER.search(name))


def _table_root(folder: str) -> str:
    """The folder above any partition folders that a path ends with."""
    while "=" in posixpath.basename(folder):
        folder = posixpath.dirname(folder)
    return folder


def _found(filesystem: AbstractFileSystem, path: str, details: dict[str, Any], root: str, is_parquet: bool) -> Found:
    folders = posixpath.dirname(shown(path))[len(_table_root(root)) :].split("/")
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
    partition = {unquote(key): None if value in _NULL_PARTITIONS else unquote(value) for key, value in pairs}
    return Found(File.of(filesystem, path, details), is_parquet, partition, details.get("created"))


def _refuse_tables(filesystem: AbstractFileSystem, root: str, listing: dict[str, Any]) -> None:
    """A table's folder keeps files that its log has retired, so reading them all would bring back deleted rows."""
    table, paths = _table_root(root), [path[len(root) :] for path in listing]
    with suppress(PermissionError):
        for folder in {table, posixpath.dirname(table) if posixpath.basename(table) == "data" else table}:
            paths += [log for log in _TABLE_LOGS if filesystem.exists(f"{folder}/{log}")]
            if filesystem.exists(f"{folder}/metadata"):
                paths += filesystem.find(f"{folder}/metadata", maxdepth=1)
    folders = {folder for path in paths for folder in path.split("/")}
    kinds = [kind for log, kind in _TABLE_LOGS.items() if log in folders]
    if kinds or any(map(_ICEBERG_LOG.search, paths)):
        raise InputError(
            f"{named(filesystem, root)} holds {kinds[0] if kinds else 'an Iceberg table'}, whose log decides which "
            "files count. Export its current rows as plain Parquet, or load it with its own library and pass the frame."
        )
