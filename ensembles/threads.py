"""Running kernels side by side on Python threads."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_ROWS_A_THREAD = 1 << 15  # a light pass over fewer is done before another thread wakes


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spread(function: Callable[[T], R], items: Iterable[T], threads: int) -> list[R]:
    """`function` of each item, in order, on up to this many threads. None of them outlives the call."""
    items = list(items)
    if threads == 1 or len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(min(threads, len(items)), "silvics") as pool:
        return list(pool.map(function, items))


class Crew:
    """Threads that stand by to join the caller in one function. Waking them costs far less than a pool's tasks do."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._orders: list[SimpleQueue[Callable[[int], object] | None]] = [SimpleQueue() for _ in range(1, size)]
        self._reports: SimpleQueue[BaseException | None] = SimpleQueue()
        self._threads = [Thread(target=self._serve, args=(at,), name="silvics", daemon=True) for at in range(1, size)]
        self._away = 0
        self._recall: Callable[[], object] | None = None
        self.errand: object = None

    def __enter__(self) -> "Crew":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._recall:
            self._recall()
        for orders in self._orders:
            orders.put(None)
        for thread in self._threads:
            thread.join()

    def run(self, function: Callable[[int], object], threads: int) -> None:
        """Call `function(thread)` on this many threads, the caller's as number 0, and wait for all."""
        if threads > 1:
            self.send(function, threads)
        function(0)
        if threads > 1:
            self.muster()

    def send(
        self,
        function: Callable[[int], object],
        threads: int,
        errand: object = None,
        recall: Callable[[], object] | None = None,
    ) -> None:
        """Start the call on all but number 0. One that lasts until `recall` goes on until the crew has other work."""
        self.muster()
        self.errand, self._recall, self._away = errand, recall, threads - 1
        for orders in self._orders[: threads - 1]:
            orders.put(function)

    def muster(self) -> None:
        """Wait until all are back."""
        if self._recall:
            self._recall()
        away, self.errand, self._recall, self._away = self._away, None, None, 0
        for error in [self._reports.get() for _ in range(away)]:
            if error is not None:
                raise error

    def over_rows(self, function: Callable[[int, int], R], rows: int, outputs: int = 1) -> list[R]:
        """`function(start, stop)` of each thread's even share of the rows, in no order."""
        threads, results = max(1, min(self.size, rows * outputs // _ROWS_A_THREAD)), []
        self.run(lambda at: results.append(function(rows * at // threads, rows * (at + 1) // threads)), threads)
        return results

    def _serve(self, thread: int) -> None:
        while (function := self._orders[thread - 1].get()) is not None:
            try:
                function(thread)
            except BaseException as error:
                self._reports.put(error)
            else:
                self._reports.put(None)
