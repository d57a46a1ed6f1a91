"""A model and its training data, in words."""

from typing import TYPE_CHECKING, Any

from silvics.reports.metrics import metrics_text
from silvics.reports.text import (
    MOST_LISTED,
    Text,
    counted,
    facts,
    lines,
    listed,
    paragraphs,
    safe,
    table,
    warnings_text,
)

if TYPE_CHECKING:
    from silvics.ensembles.card import DataSummary
    from silvics.ensembles.model import Model


def summary_text(summary: "DataSummary") -> str:
    """What is about to be learnt, from which columns read in which way, and what was left out."""
    head = f"{summary.task.capitalize()} of {summary.target.name!r} on {counted(summary.rows, 'row')}"
    head += f" and {counted(len(summary.columns), 'column')}."
    if summary.rows_left_out:
        head += f" Left out: {counted(summary.rows_left_out, 'row')} with no target or no weight."
    shown, rest = summary.columns[:MOST_LISTED], summary.columns[MOST_LISTED:]
    columns = table(["column", "read as", "used as", "nulls"], [[c.name, c.kind, c.use, c.nulls] for c in shown])
    if rest:
        kinds = [column.kind for column in rest]
        columns += "\n... and " + ", ".join(f"{kinds.count(kind):,} more read as {kind}" for kind in sorted(set(kinds)))
    by_reason: dict[str, list[str]] = {}
    for name, reason in summary.left_out.items():
        by_reason.setdefault(reason, []).append(repr(name))
    left_out = lines(f"Left out {listed(names)}: {reason}" for reason, names in by_reason.items())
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
    return paragraphs(facts(about), data, metrics_text(card.metrics), lines(card.notes))
