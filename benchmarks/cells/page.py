"""The matrix's results as Markdown tables and a chart."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import matplotlib
from common import table_row
from matplotlib.figure import Figure

from cells.aims import AIMS, FASTEST
from cells.race import OURS, Figures, fastest_peer

_LIBRARIES = (OURS, "XGBoost", "LightGBM", "Quantised", "scikit-learn", "oneDAL")


class Result(NamedTuple):
    section: str
    name: str
    work: str
    figures: dict[str, Figures]

    @property
    def ratio(self) -> float:
        return self.figures[fastest_peer(self.figures)].seconds / self.figures[OURS].seconds


def _sections(results: Sequence[Result]) -> dict[str, list[Result]]:
    return {key: found for key in AIMS if (found := [result for result in results if result.section == key])}


def _table(title: str, rows: Sequence[dict[str, str]]) -> str:
    """Columns that no row fills are left out."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [names, ["---"] * len(names), *([row[name] for name in names] for row in rows)]
    return f"### {title}\n\n" + "".join(f"{table_row(*line)}\n" for line in lines)


def _row(result: Result) -> dict[str, str]:
    figures, ours = result.figures, result.figures[OURS]
    peer = fastest_peer(figures) if len(figures) > 1 else None
    seconds = {name: f"{found.seconds:.3g}" for name, found in figures.items()}
    ratios = AIMS[result.section].ratios(figures)
    return {
        "Cell": f"`{result.name}`",
        "Work": result.work,
        **{name: f"**{seconds[name]}**" if name == peer else seconds.get(name, "") for name in _LIBRARIES},
        "Ratio": ", ".join(f"{ratio:.1f}x" + ("" if key == FASTEST else f" {key}") for key, ratio in ratios.items()),
        "Loss": f"{ours.loss / figures[peer].loss:.3f}" if ours.loss else "",
        "MB": " / ".join(f"{figures[name].megabytes:.0f}" for name in (OURS, peer) if name),
    }


def line(result: Result) -> str:
    """One result, to show while the others run."""
    return table_row(result.section, *(f"{name}: {text}" for name, text in _row(result).items() if text))


def _verdict(key: str, results: Sequence[Result]) -> dict[str, str]:
    aim = AIMS[key]
    ratios = [aim.ratios(result.figures) for result in results]
    by_peer = {peer: found for peer in aim.floors if (found := [cell[peer] for cell in ratios if peer in cell])}
    spans = [_span(found) + ("" if peer == FASTEST else f" {peer}") for peer, found in by_peer.items()]
    with_onedal = [result.ratio for result in results if "oneDAL" in result.figures]
    if aim.mean and 0 < len(with_onedal) < len(results):
        spans.append(f"{geometric_mean(with_onedal):.1f}x in the {len(with_onedal)} cells that oneDAL can run")
    missed = sum(any(aim.misses(result.figures)) for result in results)
    short = aim.mean and geometric_mean(by_peer[FASTEST]) < aim.mean
    return {
        "Work": aim.title,
        "Aim": str(aim),
        "Measured": "; ".join(spans) or f"{results[0].figures[OURS].seconds:.3g} s",
        "Cells that meet it": f"{len(results) - missed} of {len(results)}" + (", but not the mean" if short else ""),
    }


def _span(ratios: Sequence[float]) -> str:
    spread = f" ({min(ratios):.1f} to {max(ratios):.1f})" if len(ratios) > 1 else ""
    return f"{geometric_mean(ratios):.1f}x{spread}"


def _misses(results: Iterable[Result]) -> Iterator[dict[str, str]]:
    for result in results:
        aim = AIMS[result.section]
        if misses := "; ".join(aim.misses(result.figures)):
            yield {"Work": aim.title, "Cell": f"`{result.name}`", "Shortfall": misses}


def markdown(results: Sequence[Result]) -> str:
    sections = _sections(results)
    misses = list(_misses(result for found in sections.values() for result in found))
    tables = [_table("Summary", [_verdict(key, found) for key, found in sections.items()])]
    tables += [_table("Cells that miss their aim", misses)] if misses else []
    tables += [_table(AIMS[key].title, list(map(_row, found))) for key, found in sections.items() if AIMS[key].floors]
    return "\n".join(tables)


def chart(results: Sequence[Result], path: Path) -> None:
    """A dot for each cell's speed over its fastest peer."""
    sections = {key: found for key, found in _sections(results).items() if AIMS[key].floors}
    figure = Figure(figsize=(9, 1 + 0.4 * len(sections)), layout="constrained")
    axes = figure.subplots()
    for place, found in enumerate(sections.values()):
        heights = [place + 0.12 * (at % 3 - 1) * (len(found) > 3) for at in range(len(found))]
        axes.scatter([result.ratio for result in found], heights, color="#2a6f4e", alpha=0.7, linewidths=0)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="Speed of Silvics over the fastest peer, one dot a cell")
    ticks = [tick for tick in (1, 2, 3, 5, 10, 20, 50, 100) if tick < axes.get_xlim()[1]]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_yticks(range(len(sections)), [AIMS[key].title for key in sections])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.3)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
