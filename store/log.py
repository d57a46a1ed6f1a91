"""A name's gapless, numbered log. A change is committed by creating the next entry's file.

Entries lie in pages, a folder each. A full page is also copied into one file, so a long log takes few reads.
"""

import getpass
import hashlib
import json
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from silvics.ensembles.errors import StoreError
from silvics.store.backends import Backend
from silvics.store.catalog import Catalog, Entry
from silvics.store.documents import plain
from silvics.store.errors import StoreUnavailableError
from silvics.store.names import check_name

FORMAT = 1
PAGE = 32
_PAUSES = (0.05, 0.2, 0.8)  # seconds between tries at a slot that is still empty after a fault

Change = dict[str, Any]
"""The fields of an `Entry` that say what it does."""


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _line(entry: Entry) -> bytes:
    content = {"format": FORMAT, **asdict(entry)}
    return json.dumps({**content, "sha256": _checksum(content)}).encode() + b"\n"


def _entry(line: bytes, number: int) -> Entry:
    content = json.loads(line)
    if content.pop("sha256") != _checksum(content):
        raise ValueError("its checksum is wrong")
    if (found := content.pop("format")) != FORMAT:
        raise StoreError(f"The store has format {found}, and this Silvics reads format {FORMAT}. Upgrade Silvics.")
    if content["number"] != number:
        raise ValueError("it has another entry's number")
    return Entry(**content)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # containers often run as a number with no name
        return "unknown"


def _numbers(names: list[str], suffix: str) -> set[int]:
    stems = [name.removesuffix(suffix) for name in names if name.endswith(suffix)]
    return {int(stem) for stem in stems if len(stem) == 8 and stem.isdecimal()}


class Log:
    def __init__(self, backend: Backend, name: str) -> None:
        self._backend, self._folder = backend, f"{check_name(name)}/log"
        self._copied: set[int] = set()
        self.catalog = Catalog(name)

    def _slot(self, number: int) -> str:
        return f"{self._folder}/{(number - 1) // PAGE:08}/{number:08}.json"

    def _copy(self, page: int) -> str:
        return f"{self._folder}/{page:08}.jsonl"

    def _last(self, pages: set[int]) -> int:
        for page in sorted(pages, reverse=True):  # a killed writer can leave an empty folder
            if numbers := _numbers(self._backend.names(f"{self._folder}/{page:08}"), ".json"):
                return max(numbers)
        return 0

    def exists(self) -> bool:
        return self._last(_numbers(self._backend.names(self._folder), "")) > 0

    def _add(self, path: str, line: bytes | None) -> None:
        try:
            if line is None:
                raise ValueError("it is missing")
            self.catalog.add(_entry(line, len(self.catalog.entries) + 1))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            reason = error if type(error) is ValueError else "its checksum cannot be checked"
            remedy = "Delete it, since it is only a copy" if path.endswith(".jsonl") else "Restore it from a backup"
            raise StoreError(f"{self._backend.url}/{path} is damaged: {reason}. {remedy}.") from None

    def read(self, *, use_copies: bool = True) -> Catalog:
        """Catch up with the entries that have been committed since the last call."""
        listed = self._backend.names(self._folder)
        self._copied = _numbers(listed, ".jsonl")
        last = max(self._last(_numbers(listed, "")), (max(self._copied, default=-1) + 1) * PAGE)
        paths, number = [], len(self.catalog.entries) + 1
        while number <= min(last, (len(listed) + 1) * PAGE):  # a stray number must not set the amount of work
            whole = use_copies and number % PAGE == 1 and number // PAGE in self._copied
            paths.append(self._copy(number // PAGE) if whole else self._slot(number))
            number += PAGE if whole else 1
        for path, data in zip(paths, self._backend.read(paths)):
            lines = data.split(b"\n") if data and path.endswith(".jsonl") else []
            for line in lines[:-1] if len(lines) == PAGE + 1 else [data]:
                self._add(path, line)
        return self.catalog

    def commit(
        self, decide: Callable[[Catalog], Change | None], operation: str | None, who: str | None
    ) -> Entry | None:
        """Append what `decide` asks for, given the log up to that very entry, unless the operation is already there."""
        operation, pauses = operation or uuid.uuid4().hex, list(_PAUSES)
        catalog = self.read()
        while operation not in catalog.operations:
            if (change := decide(catalog)) is None:
                return None
            number, now = len(catalog.entries) + 1, datetime.now(UTC).isoformat(timespec="seconds")
            entry = Entry(number, operation=operation, time=now, who=who or _user(), **plain(change))
            fault = StoreUnavailableError(f"The store at {self._backend.url} lost a write. Check it, and try again.")
            try:
                self._backend.create(self._slot(number), _line(entry))
            except StoreUnavailableError as error:
                fault = error
            if len(self.read().entries) < number:  # only the slot can tell a lost race from a lost reply
                if not pauses:
                    raise fault
                time.sleep(pauses.pop(0))
        self._copy_full_pages()
        return catalog.operations[operation]

    def _copy_full_pages(self) -> None:
        entries = self.catalog.entries
        for page in set(range(len(entries) // PAGE)) - self._copied:
            with suppress(StoreUnavailableError):  # another writer was first, or a later one will do it
                self._backend.create(self._copy(page), b"".join(map(_line, entries[page * PAGE : (page + 1) * PAGE])))
