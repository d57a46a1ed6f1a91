"""The process in which cells are raced. It is not the matrix's own, because a peer can crash it."""

import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import daal4py
from common import THREADS, dense_table

import silvics
from cells.aims import AIMS
from cells.catalogue import Cell
from cells.race import OURS, Figures, Run, race


def _warm_up() -> None:
    warnings.simplefilter("ignore")
    daal4py.daalinit(THREADS)
    x, y = dense_table(2000)
    for learner in (silvics.GradientBoostingClassifier, silvics.RandomForestClassifier, silvics.AdaBoostClassifier):
        learner(n_estimators=2).fit(x, y).predict_proba(x)


def _race(cell: Cell, folder: Path, barred: list[str]) -> dict[str, Figures]:
    def signed(name: str, rival: Callable[[], Run]) -> Run:
        (folder / "running").write_text(name)
        return rival()

    (folder / "running").write_text(OURS)
    rivals = {name: partial(signed, name, rival) for name, rival in cell.rivals(folder).items() if name not in barred}
    return race(rivals, always=tuple(AIMS[cell.section].floors))


class Track:
    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._process = ProcessPoolExecutor(1, get_context("spawn"), _warm_up)

    def race(self, cell: Cell) -> dict[str, Figures]:
        """If a peer crashes, the cell is raced again without it."""
        barred = list(cell.barred)
        while True:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    return self._process.submit(_race, cell, Path(folder), barred).result()
                except BrokenProcessPool:
                    if (name := Path(folder, "running").read_text()) == OURS:
                        raise
            print(f"{name} crashed in {cell.section}/{cell.name}.", flush=True)
            barred.append(name)
            self._start()
