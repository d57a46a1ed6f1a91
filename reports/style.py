"""One look for every plot, and plots as SVG whose text stays text."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from silvics.reports.text import safe

INK, MUTED, RULE = "#1d2b24", "#66756d", "#e2e7e3"
GREEN, AMBER, BLUE, RED = "#1f7a55", "#d98324", "#3572b0", "#c2453d"
SERIES = (GREEN, AMBER, BLUE, RED, "#7d5ba6", "#2a9d9f", "#8a6d3b", "#c75b9b")
SIZE = (4.2, 3.0)  # inches: at this width the type is legible on a phone

_STYLE: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": MUTED,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.labelcolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.prop_cycle": f"cycler(color={SERIES})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10,
    "grid.color": RULE,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "svg.fonttype": "none",
    "svg.hashsalt": "silvics",
    "text.color": INK,
    "text.parse_math": False,  # a category may hold dollar signs
    "text.usetex": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
}
_FONT = re.compile(rb"font-family: 'DejaVu Sans'(, [-'\w ]+)*")
_DRAWING = RLock()  # matplotlib's settings belong to the whole process


@contextmanager
def plot(x_label: str = "", y_label: str = "", size: tuple[float, float] = SIZE) -> Iterator[Axes]:
    """Axes to draw on. Call `svg` before leaving the block."""
    with _DRAWING, rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, with its own fonts
        yield Figure(size, layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)


def rendered(axes: Axes, format: str) -> bytes:
    """The plot as SVG, PNG or PDF."""
    file, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"]) if format == "svg" else None
    figure.savefig(file, format=format, dpi=160, metadata=unsigned)
    if format != "svg":
        return file.getvalue()
    return _FONT.sub(b"font-family: Inter, system-ui, sans-serif", b"<svg" + file.getvalue().partition(b"<svg")[2])


def svg(axes: Axes) -> str:
    """The plot as a document of its own, which can also stand inside a page."""
    return rendered(axes, "svg").decode()


def short(value: object, most: int = 24) -> str:
    """A user's name or category as a label that fits."""
    text = safe(str(value))
    return text if len(text) <= most else text[: most - 1] + "…"
