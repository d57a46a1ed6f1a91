"""Progress on standard error: one bar on a terminal, and a line now and then in a log."""

import logging
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from silvics.reports.description import summary_text
from silvics.reports.text import safe

if TYPE_CHECKING:
    from silvics.ensembles.card import DataSummary

_BAR = 24
_SECONDS_BETWEEN = {True: 0.1, False: 5.0}  # by whether it is a terminal
_STAGES = {  # the engine's names that would tell a user nothing
    "profile": "surveying the columns",
    "statistics": "taking the categories' target means",
    "bin": "binning",
    "stopping": "finding the number of rounds",
    "trees": "growing trees",
    "linear": "fitting",
}


def _label(stage: str) -> str:
    """A job adds the model's name to a stage, in brackets."""
    name, bracket, model = stage.partition(" (")
    words = _STAGES.get(name, name) + bracket + model
    return safe(words[:1].upper() + words[1:])


class Progress(logging.Handler):
    """A watcher of fits and scoring. It also prints notices, so that they and the bar do not overwrite each other."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._live = sys.stderr.isatty()
        self._stage, self._began, self._drawn, self._width = "", 0.0, 0.0, 0

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if stage != self._stage:
            self._stage, self._began = stage, now
        elif now - self._drawn < _SECONDS_BETWEEN[self._live]:
            return
        self._drawn = now
        label = _label(stage)
        count = f" {done:,}/{total:,}  {now - self._began:.0f} s" if done and total > 1 else ""
        if not self._live:
            return self.say(label + count)
        filled = _BAR * min(done, total) // max(total, 1)
        bar = f" [{'#' * filled:-<{_BAR}}]" if total > 1 else ""
        self._draw((label + bar + count)[: shutil.get_terminal_size().columns - 1])

    def _draw(self, line: str) -> None:
        if line or self._width:
            print(f"\r{line:{self._width}}\r", end="", file=sys.stderr, flush=True)
        self._width = len(line)

    def say(self, text: str) -> None:
        self.flush()
        print(text, file=sys.stderr, flush=True)

    def summarise(self, summary: "DataSummary") -> None:
        self.say(summary_text(summary) + "\n")

    def flush(self) -> None:
        self._draw("")

    def emit(self, record: logging.LogRecord) -> None:
        self.say(safe(record.getMessage()))


@contextmanager
def progress() -> Iterator[Progress]:
    watcher, logger = Progress(), logging.getLogger("silvics")
    propagate, logger.propagate = logger.propagate, False
    logger.addHandler(watcher)
    try:
        yield watcher
    finally:
        logger.removeHandler(watcher)
        logger.propagate = propagate
        watcher.flush()
