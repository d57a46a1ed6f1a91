"""The two pictures of a search, as SVG."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from silvics.ensembles.tuning.findings import OVERFIT, SWEET_SPOT, UNDERFIT, ZONES, Findings, Trial
from silvics.reports.style import BLUE, GREEN, INK, MUTED, RED, plot, svg

_COLOURS = {UNDERFIT: BLUE, SWEET_SPOT: GREEN, OVERFIT: RED}
_SIZE = (4.6, 3.7)


def search_plots(findings: Findings) -> dict[str, str]:
    """By the names that they are stored under."""
    return {"search-trials.svg": trials_plot(findings), "search-gap.svg": gap_plot(findings)}


def trials_plot(findings: Findings) -> str:
    """Trials from the loosest fit of their training rows to the closest."""
    rule = findings.rule
    trials = sorted(findings.trials, key=lambda trial: rule.signed(trial.score.train))
    places = np.arange(1, len(trials) + 1)
    with plot("trials, in order of training score", rule.metric, _SIZE) as axes:
        centre = trials.index(findings.sweet_spot) if findings.sweet_spot else None
        bounds = np.array(zone_bounds([findings.zone(trial) for trial in trials], centre)) + 0.5
        for zone, start, stop in zip(ZONES, bounds, bounds[1:]):
            axes.axvspan(start, stop, color=_COLOURS[zone], alpha=0.1, linewidth=0)
        axes.plot(places, [trial.score.train for trial in trials], color=INK, linewidth=1.3, label="training")
        axes.set_xlim(bounds[0], bounds[-1])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        return _with_points(axes, findings, trials, places.tolist())


def zone_bounds(zones: Sequence[str], centre: int | None) -> list[int]:
    """Zones mingle in this order. These three runs agree with the most trials, and the middle one holds `centre`."""
    under, sweet, over = (np.cumsum([0, *(found == zone for found in zones)]) for zone in ZONES)
    if centre is None:
        return [0, *[int(np.argmax(under - over))] * 2, len(zones)]
    first, last = np.argmax((under - sweet)[: centre + 1]), centre + 1 + np.argmax((sweet - over)[centre + 1 :])
    return [0, int(first), int(last), len(zones)]


def gap_plot(findings: Findings) -> str:
    """A trial on the diagonal does as well on new rows as on its own."""
    metric, trials = findings.rule.metric, findings.trials
    with plot(f"training {metric}", f"validation {metric}", _SIZE) as axes:
        scores = [value for trial in trials for value in (trial.score.train, trial.score.valid)]
        ends = [min(scores), max(scores)]
        axes.plot(ends, ends, color=MUTED, linewidth=1, linestyle="--", label="no gap")
        return _with_points(axes, findings, trials, [trial.score.train for trial in trials])


def _with_points(axes: Axes, findings: Findings, trials: Sequence[Trial], across: Sequence[float]) -> str:
    """Validation scores in the colours of their zones, faint if pruned, with marks on the pick and the top scorer."""
    points = {trial.number: (x, trial.score.valid) for trial, x in zip(trials, across)}
    for zone, colour in _COLOURS.items():
        for pruned in (False, True):
            found = [points[t.number] for t in trials if t.pruned == pruned and findings.zone(t) == zone]
            style = {"alpha": 0.35} if pruned else {"label": zone}
            axes.plot(*np.reshape(found, (-1, 2)).T, "o", color=colour, markersize=4.5, markeredgewidth=0, **style)
    for trial, label, marker in ((findings.picked, "picked", "o"), (findings.top, "top scorer", "D")):
        axes.plot(*points[trial.number], marker, color=INK, fillstyle="none", markersize=9, label=label)
    axes.figure.legend(loc="outside upper center", ncols=3, columnspacing=1.2)
    return svg(axes)
