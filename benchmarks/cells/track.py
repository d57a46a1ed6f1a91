"""The process in which cells are raced. It is not the matrix's own, because a peer can crash it."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from cells.race import OURS, Figures, Rivals, Run, race

Names = tuple[str, ...]


def _race(rivals: Callable[[Path], Rivals], folder: Path, always: Names, barred: Names) -> dict[str, Figures]:
    def signed(name: str, rival: Callable[[], Run]) -> Run:
        (folder / "running").write_text(name)
        return rival()

    (folder / "running").write_text(OURS)
    admitted = {name: partial(signed, name, rival) for name, rival in rivals(folder).items() if name not in barred}
    return race(admitted, always)


class Track:
    def __init__(self, warm_up: Callable[[], object]) -> None:
        self._start = partial(ProcessPoolExecutor, 1, get_context("spawn"), warm_up)
        self._process = self._start()

    def race(self, rivals: Callable[[Path], Rivals], always: Names = (), barred: Names = ()) -> dict[str, Figures]:
        """If a peer crashes, the others race again without it."""
        while True:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    return self._process.submit(_race, rivals, Path(folder), always, barred).result()
                except BrokenProcessPool:
                    if (name := Path(folder, "running").read_text()) == OURS:
                        raise
            print(f"{name} crashed.", flush=True)
            barred, self._process = (*barred, name), self._start()

    def close(self) -> None:
        self._process.shutdown()
