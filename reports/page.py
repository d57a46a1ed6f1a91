"""Reports as HTML that needs nothing else: a whole page, or a part of one for a notebook."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from silvics.cluster.evaluation import Evaluation
from silvics.cluster.study import plots_of
from silvics.ensembles.card import ColumnSummary
from silvics.ensembles.diagnostics import ClassPlots, ResidualGrid
from silvics.ensembles.encoding.kinds import Kind
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.explain.conditions import classes_of, in_units, label
from silvics.ensembles.explain.learning import curve_metric
from silvics.ensembles.explain.outline import Outline, amount, outline
from silvics.ensembles.explain.surrogate import DEPTH
from silvics.ensembles.model import Model
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.reports import plots, text, trees
from silvics.reports.lineup import lineup_text
from silvics.reports.style import SERIES
from silvics.reports.subjects import MOST_COLUMNS, Subject, importance_across
from silvics.reports.verdict import ROWS, Verdict, intervals_of, metric_title

_MOST_CLASSES = 30


class Figure(NamedTuple):
    title: str
    caption: str
    svg: str


class Confusion(NamedTuple):
    """Each row is a true class: its name, then for each predicted class the weight and its share of the row."""

    names: list[str]
    rows: list[tuple[str, list[tuple[str, float]]]]
    omitted: int


def _learning(subject: Subject) -> Iterator[Figure]:
    model, curves = subject.model, dict(subject.model.card.curves)
    unit = "rounds" if model.card.learner in ("boosting", "adaboost") else "trees"
    if subject.study and (learnt := subject.study.learning):
        by_rows = {ROWS[split]: curve for split, curve in learnt.items() if split != "members"}
        drawn = plots.learning(learnt["members"], by_rows, unit, metric_title(curve_metric(model)))
        yield Figure("Learning curve", "The loss on a sample, as the ensemble grows.", drawn)
    rounds = curves.pop("rounds", np.empty(0))
    for name, curve in curves.items() if len(rounds) > 1 else ():
        stopping = name in model.card.metrics.get("stopping", ())
        drawn = plots.learning(rounds, {ROWS["stopping" if stopping else "train"]: curve}, unit, metric_title(name))
        if stopping:
            yield Figure("Early stopping", "The run that chose the number of rounds.", drawn)
        else:
            yield Figure("Training log", "What was measured in each round of training.", drawn)


def _diagnostics(found: ClassPlots | ResidualGrid, target: Target) -> Iterator[Figure]:
    if isinstance(found, ResidualGrid):
        caption = "A larger dot holds more rows."
        yield Figure("Residuals by prediction", caption, plots.residuals_by_prediction(found))
        yield Figure("Residuals", "The outermost bars hold all that lies beyond.", plots.residual_histogram(found))
    elif curves := sorted(found.curves, key=lambda curve: -found.confusion[curve.label].sum())[: len(SERIES)]:
        classes = classes_of(target)
        names = [classes[curve.label] for curve in curves] if len(classes) > 2 else []
        which = f"{target.name} = {classes[target.positive]}" if not names else "each class against the rest"
        which += f", for the {len(curves)} commonest" * (len(curves) < len(found.curves))
        yield Figure("ROC", f"Finding {which}. The dashed line is chance.", plots.roc(curves, names))
        caption = "How many alarms are right, as more are raised."
        yield Figure("Precision and recall", caption, plots.precision_recall(curves, names))
        caption = "On the dashed line, probabilities mean what they say."
        yield Figure("Calibration", caption, plots.calibration(curves, names))


def _confusion(found: ClassPlots | ResidualGrid, target: Target) -> Confusion | None:
    if isinstance(found, ResidualGrid):
        return None
    names, totals = [*classes_of(target), "unseen labels"], found.confusion.sum(axis=1)
    shown = np.sort(np.argsort(-totals[:-1], kind="stable")[:_MOST_CLASSES]).tolist()
    rows = [
        (names[row], [(amount(weight), weight / (totals[row] or 1)) for weight in found.confusion[row, shown]])
        for row in [*shown, *[-1] * bool(totals[-1])]
    ]
    return Confusion([names[row] for row in shown], rows, len(names) - 1 - len(shown))


def _dependences(subject: Subject) -> Iterator[Figure]:
    """All on one scale, so that a flat curve looks flat."""
    if found := [each for each in subject.study.dependences if len(each.values)] if subject.study else []:
        means = np.concatenate([each.means for each in found])
        low, high = means.min(), means.max()
        room = (high - low) * 0.08
        limits = (low - room, high + room) if 1e-9 * abs(high) < room < np.inf else None
        for each in found:
            yield Figure(each.column, "", plots.dependence(each, subject.model.target, limits).decode())


def _own_tree(subject: Subject) -> Outline | None:
    """The top of a model's only tree, or of its first if there is no surrogate to show."""
    count = len(predictor.trees) if isinstance(predictor := subject.model.predictor, TreeEnsemble) else 0
    return outline(subject.model, 0, DEPTH) if count == 1 or (count and not subject.study) else None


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
        "about": text.model_facts,
        "confusion_of": _confusion,
        "dependences": lambda subject: list(_dependences(subject)),
        "diagnostics": _diagnostics,
        "importance_across": importance_across,
        "intervals_of": intervals_of,
        "learning": lambda subject: list(_learning(subject)),
        "lineup": lambda card: lineup_text(card).splitlines(),
        "own_tree": _own_tree,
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
