"""A tree as rules and as a picture."""

import textwrap
from collections.abc import Sequence
from typing import Any

from silvics.ensembles.errors import InputError
from silvics.ensembles.explain.outline import Outline, Step
from silvics.reports.text import Text, paragraphs, safe, table

PICTURE_DEPTH = 4
_MOST_BOXES = 511
_WIDTH, _HEIGHT, _ACROSS, _DOWN = 2.1, 0.62, 2.42, 0.72  # inches: a box, and from one to the next
_LETTERS = 29


def _share(step: Step) -> str:
    return f"{step.share:.0%}" if step.share >= 0.01 else f"{step.share:.2%}"


def rules(outline: Outline) -> Text:
    """A line a node, indented by depth. For one row's path, a table of the tests that it passed."""
    note = safe(f"Values are {outline.meaning}. Shares are of the rows that grew the tree, by weight.")
    if path := [step for step in outline.steps if step.taken]:
        rows = [[step.found, step.brief, step.outcome, _share(step)] for step in path]
        return paragraphs(table(["the row has", "so it is among", "value", "share"], rows), note)
    lines = []
    for step, following in zip(outline.steps, [*outline.steps[1:], None]):
        opened = following is not None and following.depth > step.depth
        ending = "" if opened else f" -> {step.outcome} ({_share(step)}){'' if step.leaf else ', split further'}"
        if step.depth or not opened:
            lines.append("|   " * (step.depth - 1) + safe(step.condition + ending))
    return paragraphs("\n".join(lines), note)


def _places(steps: Sequence[Step]) -> tuple[list[float], dict[int, list[int]]]:
    """Each box's line, counted from the top, and each one's children. A parent lies midway between them."""
    children: dict[int, list[int]] = {index: [] for index in range(len(steps))}
    latest: dict[int, int] = {}
    for index, step in enumerate(steps):
        latest[step.depth] = index
        if step.depth:
            children[latest[step.depth - 1]].append(index)
    ends = {index: float(line) for line, index in enumerate(index for index in children if not children[index])}
    for index in reversed(children):
        if children[index]:
            ends[index] = sum(ends[child] for child in children[index]) / 2
    return [ends[index] for index in children], children


def picture(steps: Sequence[Step], format: str = "svg") -> bytes:
    """From the root on the left to the leaves on the right, as SVG, PNG or PDF."""
    from matplotlib.colors import to_rgba
    from matplotlib.patches import FancyBboxPatch

    from silvics.reports import style

    if len(steps) > _MOST_BOXES:
        raise InputError(f"A picture of {len(steps):,} nodes could not be read. Ask for a smaller depth.")
    lines, children = _places(steps)
    size = (max(step.depth for step in steps) * _ACROSS + _WIDTH + 0.1, (max(lines) + 1) * _DOWN)
    middle = steps[0].value
    reach = max(abs(step.value - middle) for step in steps) or 1.0
    classes, traced = len({step.output for step in steps}) > 1, steps[0].taken
    with style.plot(size=size) as axes:
        axes.set_position((0, 0, 1, 1))
        axes.set(xlim=(-0.05, size[0] - 0.05), ylim=(size[1] - _DOWN / 2, -_DOWN / 2))
        axes.set_axis_off()
        for index, step in enumerate(steps):
            x, y = step.depth * _ACROSS, lines[index] * _DOWN
            for child in children[index]:
                bend, to, taken = x + (_WIDTH + _ACROSS) / 2, lines[child] * _DOWN, steps[child].taken
                line: Any = {
                    "color": style.INK if taken else "#b9c4bd",
                    "linewidth": 1.8 if taken else 1,
                    "zorder": taken,
                }
                axes.plot([x + _WIDTH, bend, bend, x + _ACROSS], [y, y, to, to], **line)
            by_value = style.GREEN if step.value >= middle else style.AMBER
            colour = style.SERIES[step.output % len(style.SERIES)] if classes else by_value
            fill = to_rgba(colour, 0.05 + 0.33 * abs(step.value - middle) / reach)
            edge: Any = {"edgecolor": style.INK, "linewidth": 1.4} if step.taken else {"edgecolor": "#cfd7d2"}
            corner, shape = (x, y - _HEIGHT / 2), "round,pad=0,rounding_size=0.07"
            axes.add_patch(FancyBboxPatch(corner, _WIDTH, _HEIGHT, boxstyle=shape, facecolor=fill, **edge))
            ink = style.MUTED if traced and not step.taken else style.INK
            more = "" if step.leaf or children[index] else " …"
            axes.text(x + 0.08, y - 0.1, _wrapped(step.brief), va="center", size=8.5, color=ink)
            axes.text(x + 0.08, y + 0.23, style.short(step.outcome, 19), size=9, weight="bold", color=ink)
            axes.text(x + _WIDTH - 0.08, y + 0.23, _share(step) + more, ha="right", size=8.5, color=style.MUTED)
        return style.rendered(axes, format)


def _wrapped(condition: str) -> str:
    """On two lines. A long one loses its middle, since both the column and the bound matter."""
    text = safe(condition)
    for kept in range(len(text[: 2 * _LETTERS]), 0, -1):
        shortened = text if kept == len(text) else f"{text[: kept - kept // 2]}…{text[len(text) - kept // 2 :]}"
        if len(lines := textwrap.wrap(shortened, _LETTERS)) <= 2:
            break
    return "\n".join(lines)
