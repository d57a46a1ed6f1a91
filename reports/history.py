"""A store's history as people read it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from silvics.reports.text import table

if TYPE_CHECKING:
    from silvics.store import Entry


def events(entries: "Iterable[Entry]") -> "list[Entry]":
    """A gate's note of a promotion is left out, since the move itself is there, with the same reason."""
    return [entry for entry in entries if entry.details.get("outcome") != "promoted"]


def history_text(entries: "Iterable[Entry]") -> str:
    rows = [
        [e.time, e.who, e.details.get("outcome", e.action), e.alias, e.details.get("previous"), e.version, e.why]
        for e in events(entries)
    ]
    return table(["when", "who", "what", "alias", "from", "version", "why"], rows)
