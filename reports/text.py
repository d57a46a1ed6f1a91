"""Plain text views, for terminals and logs."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from silvics.ensembles.card import DataSummary
    from silvics.ensembles.model import Model

_MOST_LISTED = 40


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


def listed(items: Sequence[Any]) -> str:
    rest = len(items) - _MOST_LISTED
    return ", ".join(map(str, items[:_MOST_LISTED])) + (f" and {rest:,} more" if rest > 0 else "")


def in_brief(value: Any) -> str:
    if isinstance(value, dict):
        return listed([f"{key}={in_brief(item)}" for key, item in value.items() if item not in (None, [], {})])
    if isinstance(value, list):
        return f"[{', '.join(map(in_brief, value[:2]))}{f' and {len(value) - 2:,} more' * (len(value) > 2)}]"
    return "" if value is None else str(value)


def warnings_text(warnings: Iterable[str]) -> str:
    return "\n".join(f"Warning: {safe(warning)}" for warning in warnings)


def metrics_text(by_split: Mapping[str, Mapping[str, float | None]]) -> str:
    names = dict.fromkeys(name for metrics in by_split.values() for name in metrics)
    return table(["metric", *by_split], [[name, *(found.get(name) for found in by_split.values())] for name in names])


def intervals_text(metrics: Mapping[str, float], intervals: Mapping[str, tuple[float, float]]) -> str:
    rows = [[name, value, " to ".join(map(cell, intervals.get(name, ())))] for name, value in metrics.items()]
    return table(["metric", "value", "95% interval"], rows)


def summary_text(summary: "DataSummary") -> str:
    """What is about to be learnt, from which columns read in which way, and what was left out."""
    head = f"{summary.task.capitalize()} of {summary.target.name!r} on {counted(summary.rows, 'row')}"
    head += f" and {counted(len(summary.columns), 'column')}."
    if summary.rows_left_out:
        head += f" Left out: {counted(summary.rows_left_out, 'row')} with no target or no weight."
    shown, rest = summary.columns[:_MOST_LISTED], summary.columns[_MOST_LISTED:]
    columns = table(["column", "read as", "used as", "nulls"], [[c.name, c.kind, c.use, c.nulls] for c in shown])
    if rest:
        kinds = [column.kind for column in rest]
        columns += "\n... and " + ", ".join(f"{kinds.count(kind):,} more read as {kind}" for kind in sorted(set(kinds)))
    by_reason: dict[str, list[str]] = {}
    for name, reason in summary.left_out.items():
        by_reason.setdefault(reason, []).append(repr(name))
    left_out = "\n".join(safe(f"Left out {listed(names)}: {reason}") for reason, names in by_reason.items())
    return paragraphs(safe(head), columns, left_out, warnings_text(summary.warnings))


def _trees_text(model: "Model") -> str:
    trees = getattr(model.predictor, "trees", None)
    return "" if trees is None else f"{len(trees):,}, with {len(trees.values):,} leaves in all"


def model_facts(model: "Model") -> dict[str, Any]:
    card, target = model.card, model.target
    classes = [] if target.classes is None else target.classes.to_pylist()
    return {
        "learner": card.learner,
        "target": target.name,
        "classes": listed(classes),
        "positive": str(classes[target.positive]) if len(classes) == 2 else None,
        "loss": target.loss,
        "weight": target.weight,
        "offset": target.offset,
        "trees": _trees_text(model),
        "trained in": f"{card.seconds:.1f} s" if card.seconds else None,
        "fingerprint": model.fingerprint,
        "settings": ", ".join(f"{name}={value}" for name, value in card.params.items() if value is not None),
    }


def model_text(model: "Model") -> Text:
    card, about = model.card, model_facts(model)
    data = summary_text(card.data) if card.data else f"Columns: {safe(listed(model.inputs))}"
    return paragraphs(facts(about), data, metrics_text(card.metrics), "\n".join(map(safe, card.notes)))
