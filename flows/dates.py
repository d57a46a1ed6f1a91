"""A run's date, and the placeholders and spans of time that a job file writes."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from silvics.ensembles.errors import InputError

_UNITS = {"s": "seconds", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_SPAN = re.compile(rf"(\d{{1,9}}) ?({'|'.join(_UNITS)})")
_BRACES = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
_PLACEHOLDER = re.compile(rf" *date *(?:([+-]) *({_SPAN.pattern}) *)?(?::(?P<format>.+))?")
ANY_DATE = datetime(2024, 11, 12, 13, 14, tzinfo=UTC)
"""Stands in for the run's date when a job file is checked."""


@dataclass(frozen=True)
class Run:
    """One run of a job. Its `id` and `date` stay the same through retries. A `backfill` never promotes."""

    id: str
    date: datetime
    backfill: bool = False


def span(text: str) -> timedelta:
    if not (match := _SPAN.fullmatch(text.strip())):
        raise InputError(f"{text!r} is not a span of time. Write one such as '14d', in {', '.join(_UNITS)}.")
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


def in_seconds(length: str | float) -> float:
    """A span's seconds, or a number as it is."""
    return span(length).total_seconds() if isinstance(length, str) else length


def moment(text: str, timezone: str = "UTC") -> datetime:
    """An ISO date or time, in this zone unless it names its own."""
    try:
        given, zone = datetime.fromisoformat(text), ZoneInfo(timezone)
    except ValueError:
        raise InputError(f"{text[:40]!r} is not a date. Write it as 2024-05-31 or 2024-05-31T02:00.") from None
    return given.astimezone(zone) if given.tzinfo else given.replace(tzinfo=zone)


def dated(template: str, date: datetime) -> str:
    """Fill `{date}`, `{date-90d}` and `{date:%Y/%m}`. Doubled braces stand for themselves."""

    def filled(braces: re.Match[str]) -> str:
        if braces[1] is None:
            return braces[0][0]
        if not (match := _PLACEHOLDER.fullmatch(braces[1])):
            raise InputError(
                f"{braces[0][:40]} is not a placeholder. Write {{date}}, {{date-90d}} or {{date:%Y/%m}},"
                " or double a brace to keep it."
            )
        try:
            shift = span(match[2]) * int(f"{match[1]}1") if match[1] else timedelta()
            return (date + shift).strftime(match["format"] or "%Y-%m-%d")
        except OverflowError:
            raise InputError(f"{braces[0]} is beyond the calendar. Use a shorter span.") from None

    return _BRACES.sub(filled, template)


def follows_date(template: str) -> bool:
    return any(braces[1] is not None for braces in _BRACES.finditer(template))
