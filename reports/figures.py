"""Which figures a report shows of a model, with their titles and captions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from silvics.ensembles.diagnostics import ClassPlots, ResidualGrid
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.explain.conditions import classes_of
from silvics.ensembles.explain.outline import Outline, amount, outline
from silvics.ensembles.explain.probe import steady_loss
from silvics.ensembles.explain.surrogate import DEPTH
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.reports import plots
from silvics.reports.metrics import ROWS, metric_title
from silvics.reports.style import SERIES
from silvics.reports.subjects import Subject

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


def learning(subject: Subject) -> Iterator[Figure]:
    """The loss as the ensemble grows, and then each curve that training logged."""
    model, curves = subject.model, dict(subject.model.card.curves)
    unit = "rounds" if model.card.learner in ("boosting", "adaboost") else "trees"
    if subject.study and (learnt := subject.study.learning):
        by_rows = {ROWS[split]: curve for split, curve in learnt.items() if split != "members"}
        drawn = plots.learning(learnt["members"], by_rows, unit, metric_title(steady_loss(model)))
        yield Figure("Learning curve", "The loss on a sample, as the ensemble grows.", drawn)
    rounds = curves.pop("rounds", np.empty(0))
    for name, curve in curves.items() if len(rounds) > 1 else ():
        stopping = name in model.card.metrics.get("stopping", ())
        drawn = plots.learning(rounds, {ROWS["stopping" if stopping else "train"]: curve}, unit, metric_title(name))
        if stopping:
            yield Figure("Early stopping", "The run that chose the number of rounds.", drawn)
        else:
            yield Figure("Training log", "What was measured in each round of training.", drawn)


def diagnostics(found: ClassPlots | ResidualGrid, target: Target) -> Iterator[Figure]:
    """Residuals for numbers. For classes, the curves of as many of the commonest as there are colours."""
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


def confusion(found: ClassPlots | ResidualGrid, target: Target) -> Confusion | None:
    if isinstance(found, ResidualGrid):
        return None
    names, totals = [*classes_of(target), "unseen labels"], found.confusion.sum(axis=1)
    shown = np.sort(np.argsort(-totals[:-1], kind="stable")[:_MOST_CLASSES]).tolist()
    unseen = [-1] if totals[-1] else []
    rows = [
        (names[row], [(amount(weight), weight / (totals[row] or 1)) for weight in found.confusion[row, shown]])
        for row in shown + unseen
    ]
    return Confusion([names[row] for row in shown], rows, len(names) - 1 - len(shown))


def dependences(subject: Subject) -> Iterator[Figure]:
    """All on one scale, so that a flat curve looks flat."""
    found = [each for each in subject.study.dependences if len(each.values)] if subject.study else []
    if found:
        means = np.concatenate([each.means for each in found])
        low, high = means.min(), means.max()
        room = (high - low) * 0.08
        limits = (low - room, high + room) if 1e-9 * abs(high) < room < np.inf else None
        for each in found:
            yield Figure(each.column, "", plots.dependence(each, subject.model.target, limits).decode())


def own_tree(subject: Subject) -> Outline | None:
    """The top of a model's only tree, or of its first if there is no surrogate to show."""
    count = len(predictor.trees) if isinstance(predictor := subject.model.predictor, TreeEnsemble) else 0
    return outline(subject.model, 0, DEPTH) if count == 1 or (count and not subject.study) else None
