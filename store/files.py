"""A version's files. They go into a folder of their own before the entry that makes them a version is committed."""

import hashlib
import re
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from silvics.ensembles.errors import StoreError
from silvics.store.backends import Backend
from silvics.store.catalog import Version

_STAMP = "%Y%m%dT%H%M%S"
_FOLDER = re.compile(r"\d{8}T\d{6}-[0-9a-f]{16}")


def write_files(backend: Backend, name: str, files: Mapping[str, bytes]) -> tuple[str, dict[str, str]]:
    """The new folder, and each file's checksum."""
    folder = f"{datetime.now(UTC):{_STAMP}}-{uuid.uuid4().hex[-16:]}"
    for file, data in files.items():
        backend.create(f"{name}/files/{folder}/{file}", data)
    return folder, {file: hashlib.sha256(data).hexdigest() for file, data in files.items()}


def read_file(backend: Backend, version: Version, file: str) -> bytes:
    if file not in version.checksums:
        raise StoreError(f"{version} has no file {file!r}. Ask for one of {', '.join(version.checksums)}.")
    path = f"{version.name}/files/{version.folder}/{file}"
    (data,) = backend.read([path])
    if data is None or hashlib.sha256(data).hexdigest() != version.checksums[file]:
        fault = "is missing" if data is None else "does not match its checksum"
        raise StoreError(
            f"{version} is damaged: {backend.url}/{path} {fault}. Restore it from a backup, or use another version."
        )
    return data


def folders(backend: Backend, name: str) -> set[str]:
    """The folders that publishers have made, whether or not they went on to commit."""
    return set(filter(_FOLDER.fullmatch, backend.names(f"{name}/files")))


def is_older(folder: str, age: timedelta) -> bool:
    return folder.partition("-")[0] <= f"{datetime.now(UTC) - age:{_STAMP}}"
