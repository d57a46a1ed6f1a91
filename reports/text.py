"""The pieces of plain text for terminals and logs: cells, tables and lists."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

MOST_LISTED = 40


class Text(str):
    """A string that a prompt or a notebook shows as it is, without quotes and escapes."""

    def __repr__(self) -> str:
        return str(self)


def safe(text: str) -> str:
    """Users' text with its control characters spelt out, so that it cannot steer a terminal or break a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def cell(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case int():
            return f"{value:,}"
        case float():
            return (
                f"{value:.2e}" if 0 < abs(value) < 0.001 else f"{value:.4f}" if abs(value) < 1000 else f"{value:,.0f}"
            )
    return safe(str(value))


def size_text(size_bytes: float) -> str:
    unit, scale = next(((u, s) for u, s in (("GB", 1e9), ("MB", 1e6)) if size_bytes >= s), ("kB", 1e3))
    return f"{size_bytes / scale:.1f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Aligned columns, with numbers to the right. A column with nothing in it is left out."""
    columns = []
    for title, *values in zip(header, *rows):
        texts = [cell(title), *map(cell, values)]
        if any(texts[1:]):
            numeric = all(isinstance(value, int | float | None) for value in values)
            widest = max(map(_width, texts))
            gaps = [" " * (widest - _width(text)) for text in texts]
            columns.append([gap + text if numeric else text + gap for text, gap in zip(texts, gaps)])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns))


def facts(pairs: Mapping[str, Any]) -> str:
    """A label and its value on each line, for the values that are not empty."""
    shown = {safe(label): text for label, value in pairs.items() if (text := cell(value))}
    widest = max(map(len, shown), default=0)
    return "\n".join(f"{label:{widest}}  {text}" for label, text in shown.items())


def paragraphs(*parts: str) -> Text:
    return Text("\n\n".join(filter(None, parts)))


def lines(sentences: Iterable[str]) -> str:
    return "\n".join(map(safe, sentences))


def interval_text(interval: Sequence[float] | None) -> str:
    return " to ".join(map(cell, interval or ()))


def listed(items: Sequence[Any]) -> str:
    rest = len(items) - MOST_LISTED
    return ", ".join(map(str, items[:MOST_LISTED])) + (f" and {rest:,} more" if rest > 0 else "")


def in_brief(value: Any) -> str:
    if isinstance(value, dict):
        return listed([f"{key}={in_brief(item)}" for key, item in value.items() if item not in (None, [], {})])
    if isinstance(value, list):
        return f"[{', '.join(map(in_brief, value[:2]))}{f' and {len(value) - 2:,} more' * (len(value) > 2)}]"
    return "" if value is None else str(value)


def warnings_text(warnings: Iterable[str]) -> str:
    return lines(f"Warning: {warning}" for warning in warnings)
