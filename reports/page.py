"""Reports as HTML that needs nothing else: a whole page, or a part of one for a notebook."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from silvics.cluster.evaluation import Evaluation
from silvics.cluster.study import plots_of
from silvics.ensembles.card import ColumnSummary
from silvics.ensembles.encoding.kinds import Kind
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.explain.conditions import in_units, label
from silvics.ensembles.model import Model
from silvics.reports import figures, text, trees
from silvics.reports.description import model_facts
from silvics.reports.history import events
from silvics.reports.lineup import lineup_text
from silvics.reports.metrics import ROWS, metric_title
from silvics.reports.subjects import MOST_COLUMNS, Subject, importance_across
from silvics.reports.verdict import Verdict, intervals_of


def _typical(column: ColumnSummary) -> str:
    if column.categories is not None:
        commonest = np.argsort(-column.counts[:-1], kind="stable")[:3].tolist()
        shares = column.counts / max(column.counts.sum(), 1)
        return ", ".join(f"{label(column.categories[at].as_py())[:40]} ({shares[at]:.1%})" for at in commonest)
    edges = [] if column.edges is None else column.edges.tolist()
    shown = [f"{at:.5g}" if column.kind == Kind.NUMBER else in_units(Kind(column.kind), at) for at in edges]
    return " to ".join(dict.fromkeys(shown[:1] + shown[-1:]))


def _percent(share: float, digits: int = 0) -> str:
    return f"{share:.{digits}%}"


def _beside(value: float, greatest: float) -> str:
    """With the decimals that give the greatest of its kind three digits."""
    if not 1e-6 < greatest < 1e12:
        return f"{value:.3g}"
    decimals = max(0, 2 - int(np.floor(np.log10(greatest))))
    return f"{round(value, decimals) + 0:,.{decimals}f}"


@cache
def _templates() -> Environment:
    """Whatever a template prints is escaped, and its control characters are spelt out, unless it is marked as ours."""
    environment = Environment(
        loader=PackageLoader("silvics.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else text.cell(value),
    )
    environment.filters |= {
        "base64": lambda data: b64encode(data).decode(),
        "beside": _beside,
        "in_brief": text.in_brief,
        "metric": metric_title,
        "percent": _percent,
        "size": text.size_text,
        "typical": _typical,
    }
    environment.globals |= {
        "MOST_COLUMNS": MOST_COLUMNS,
        "ROWS": ROWS,
        "about": model_facts,
        "confusion_of": figures.confusion,
        "dependences": lambda subject: list(figures.dependences(subject)),
        "diagnostics": figures.diagnostics,
        "events": events,
        "importance_across": importance_across,
        "intervals_of": intervals_of,
        "learning": lambda subject: list(figures.learning(subject)),
        "lineup": lambda card: lineup_text(card).splitlines(),
        "own_tree": figures.own_tree,
        "picture": lambda outline: trees.picture(outline.steps).decode(),
        "rules": lambda outline: trees.rules(outline).splitlines(),
        "verdict_of": Verdict.of,
    }
    return environment


def page(
    subjects: Sequence[Subject],
    title: str = "",
    *,
    facts: Mapping[str, Any] | None = None,
    warnings: Sequence[str] = (),
) -> str:
    """One model's report, or several models' with a comparison. `facts` and `warnings` are of the job that ran."""
    template = _templates().get_template("page.html")
    title = title or (subjects[0].label if len(subjects) == 1 else f"{len(subjects)} models compared")
    made = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    return template.render(subjects=subjects, title=title, run=facts or {}, warnings=warnings, made=made)


def description(model: Model) -> str:
    return _templates().get_template("description.html").render(subject=Subject("", model, 0))


def evaluation(found: Evaluation, heading: str, target: Target) -> str:
    template = _templates().get_template("evaluation.html")
    return template.render(evaluation=found, heading=heading, target=target, plots=plots_of(found))
