"""What a fit has finished so far. It is kept on the client, and every attempt starts from it."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple


class Entry(NamedTuple):
    key: str
    value: Any
    replay: bool


class Journal:
    """Its listeners hear each entry once, in order."""

    def __init__(self, *listeners: Callable[[Entry], None]) -> None:
        self.listeners = list(listeners)
        self._entries: dict[str, Entry] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, entry: Entry) -> None:
        with self._lock:
            self._entries[entry.key] = entry
            for listener in self.listeners:
                listener(entry)

    def values(self) -> dict[str, Any]:
        return {key: entry.value for key, entry in self._entries.items()}

    def replayed(self) -> dict[str, Any]:
        """What the participants of a new attempt are told."""
        return {key: entry.value if entry.replay else None for key, entry in self._entries.items()}
