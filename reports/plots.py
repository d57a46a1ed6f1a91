"""The plots of a report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, PercentFormatter

from silvics.ensembles.diagnostics import ClassCurves, ResidualGrid
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.encoding.values import numbers
from silvics.ensembles.explain.conditions import classes_of, label
from silvics.ensembles.explain.dependence import Dependence
from silvics.reports.style import AMBER, GREEN, MUTED, SERIES, plot, rendered, short, svg

_UNIT = (-0.02, 1.02)
_GUIDE: dict[str, Any] = {"color": MUTED, "linewidth": 0.8, "linestyle": (0, (4, 3))}
_SMALL = (3.9, 2.8)


def _lines(axes: Axes, series: Sequence[tuple[Any, Any]], names: Sequence[str], **style: Any) -> None:
    """As many as there are colours, with a legend if they have names."""
    lines = [axes.plot(x, y, **style)[0] for x, y in series[: len(SERIES)]]
    if names and lines:
        axes.legend(lines, [short(name, 18) for name in names[: len(lines)]], ncols=1 + (len(lines) > 4))


def learning(members: np.ndarray, curves: Mapping[str, np.ndarray], x_label: str, metric: str) -> str:
    with plot(x_label, metric) as axes:
        axes.set_prop_cycle(color=[AMBER, GREEN][-len(curves) :])
        _lines(axes, [(members, curve) for curve in curves.values()], list(curves))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        return svg(axes)


def roc(curves: Sequence[ClassCurves], names: Sequence[str]) -> str:
    with plot("false positive rate", "true positive rate") as axes:
        _lines(axes, [(np.r_[0, c.false_positive_rates], np.r_[0, c.recalls]) for c in curves], names)
        axes.plot([0, 1], [0, 1], **_GUIDE)
        axes.set(xlim=_UNIT, ylim=_UNIT)
        return svg(axes)


def precision_recall(curves: Sequence[ClassCurves], names: Sequence[str]) -> str:
    with plot("recall", "precision") as axes:
        points = [(np.r_[0, c.recalls], np.r_[c.precisions[0], c.precisions]) for c in curves]
        _lines(axes, points, names, drawstyle="steps-pre")
        if len(curves) == 1:
            axes.axhline(curves[0].bin_shares @ curves[0].observed_rates, **_GUIDE)
        axes.set(xlim=_UNIT, ylim=_UNIT)
        return svg(axes)


def calibration(curves: Sequence[ClassCurves], names: Sequence[str]) -> str:
    with plot("predicted probability", "observed rate") as axes:
        _lines(axes, [(c.mean_probabilities, c.observed_rates) for c in curves], names, marker="o", markersize=4)
        top = max(max(c.mean_probabilities.max(), c.observed_rates.max()) for c in curves)
        axes.plot([0, top], [0, top], **_GUIDE)
        return svg(axes)


def _middles(edges: np.ndarray) -> np.ndarray:
    return (edges[:-1] + edges[1:]) / 2


def residuals_by_prediction(grid: ResidualGrid) -> str:
    with plot("prediction", "actual less predicted") as axes:
        across, up = np.nonzero(grid.shares)
        x, y, shares = _middles(grid.predictions), _middles(grid.residuals), grid.shares[across, up]
        axes.scatter(x[across], y[up], 4 + 44 * shares / shares.max(), GREEN, alpha=0.55, linewidths=0)
        totals = grid.shares.sum(axis=1)
        common = totals >= 0.01
        _lines(axes, [(x[common], grid.shares[common] @ y / totals[common])], ["mean"], color=AMBER)
        axes.axhline(0, **_GUIDE)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        return svg(axes)


def residual_histogram(grid: ResidualGrid) -> str:
    with plot("actual less predicted", "share of rows") as axes:
        axes.stairs(grid.shares.sum(axis=0), grid.residuals, fill=True, color=GREEN, alpha=0.8)
        axes.axvline(0, **_GUIDE)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        return svg(axes)


def dependence(
    found: Dependence, target: Target, limits: tuple[float, float] | None = None, format: str = "svg", title: str = ""
) -> bytes:
    """`limits` bound the outcome, so that several plots can be compared."""
    classes = classes_of(target)
    outcome, names = ("probability", classes) if classes else (f"predicted {target.name}", [])
    if len(classes) == 2:
        outcome, names = f"probability of {classes[target.positive]}", []
    if len(names) > len(SERIES):  # those that move most
        moving = np.sort(np.argsort(-np.ptp(found.means, axis=0), kind="stable")[: len(SERIES)])
        found, names = replace(found, means=found.means[:, moving]), [names[index] for index in moving]
    with plot(size=_SMALL) as axes:
        axes.set_title(short(title, 40))
        if found.ordered:
            _curve(axes, found, names)
            axes.set(ylabel=short(outcome, 32), ylim=limits)
        else:
            places = np.arange(len(found.values))
            _lines(axes, [(means, places) for means in found.means.T], names, marker="o", linestyle="")
            axes.set_yticks(places, [short(label(value), 16) for value in found.values.to_pylist()])
            axes.set(xlabel=short(outcome, 32), xlim=limits, ylim=(len(places) - 0.4, -0.6))
            axes.xaxis.set_major_locator(MaxNLocator(3))
        return rendered(axes, format)


def _curve(axes: Axes, found: Dependence, names: Sequence[str]) -> None:
    x: Any = np.clip(numbers(found.values), -1e300, 1e300)
    present = ~np.isnan(x)
    x, kind = x[present], found.values.type
    if pa.types.is_timestamp(kind) and (np.abs(x) < 2e10).all():
        x = (x * 1e6).astype("M8[us]")
        axes.xaxis.set_major_locator(dates := AutoDateLocator(minticks=2, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))
    else:
        if pa.types.is_temporal(kind):
            x = x / 3600
            axes.set_xlabel("hours")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=pa.types.is_integer(kind)))
    _lines(axes, [(x, means) for means in found.means[present].T], names, marker="o", markersize=3)
    for means in found.means[~present]:
        guides = [axes.axhline(mean, color=colour, linewidth=1, linestyle=":") for mean, colour in zip(means, SERIES)]
        if not names:
            axes.legend(guides, ["missing"])
