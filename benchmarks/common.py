"""What the benchmarks share: synthetic tables, the real sets, a timer, a memory gauge and a printed table."""

import json
import re
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

THREADS = 2
REAL_SETS = Path(__file__).resolve().parents[2] / "shared" / "data" / "real"


def signal(x: np.ndarray, seed: int = 1, terms: int = 40) -> np.ndarray:
    """A smooth function of the columns with three-way interactions, centred on 0."""
    rng, margin = np.random.default_rng(seed), np.zeros(len(x), np.float32)
    for _ in range(terms):
        first, second, third = rng.integers(0, x.shape[1], 3)
        size, linear, product = rng.normal(size=3)
        margin += size * 0.5 * np.tanh(x[:, first] * linear + x[:, second] * x[:, third] * product)
    return margin - np.median(margin[:100_000])


def dense_table(rows: int, seed: int = 0, columns: int = 28) -> tuple[np.ndarray, np.ndarray]:
    """A noisy binary task on float32 features, a quarter of them skewed."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, columns), dtype=np.float32)
    x[:, ::4] = np.exp(x[:, ::4] * 0.5)
    margin = signal(x)
    return x, (rng.random(rows) < 1 / (1 + np.exp(-margin))).astype(np.int8)


def real_entries() -> list[dict[str, Any]]:
    """The manifest of the real sets, which are kept beside the repository. Without them it is empty."""
    return json.loads((REAL_SETS / "manifest.json").read_text()) if REAL_SETS.exists() else []


def split(rows: Any) -> tuple[Any, Any]:
    """A real set's training and test rows, as its peers' figures were measured."""
    test = np.random.default_rng(0).random(len(rows)) < 0.2
    return rows[~test], rows[test]


def real_sets(names: Sequence[str] = ()) -> Iterator[tuple[dict[str, Any], pd.DataFrame, pd.DataFrame]]:
    """The manifest entry, training rows and test rows of each set that has peers' figures."""
    for entry in real_entries():
        if entry.get("peers") and (not names or entry["name"] in names):
            yield entry, *split(pd.read_parquet(REAL_SETS / entry["file"]))


def ordinal(frame: pd.DataFrame) -> pd.DataFrame:
    text = frame.select_dtypes(exclude=["number", "bool"]).columns
    return frame.assign(**{name: frame[name].astype("category").cat.codes for name in text}).astype("float32")


def loss(y: Any, predictions: np.ndarray, classes: Any = None) -> float:
    """RMSE, or given the classes, log loss with probabilities clipped at 1e-6."""
    if classes is None:
        return float(np.sqrt(np.mean((np.asarray(y, float) - predictions) ** 2)))
    chosen = predictions[np.arange(len(predictions)), pd.Index(list(classes)).get_indexer(np.asarray(y))]
    return float(-np.log(np.clip(chosen, 1e-6, 1 - 1e-6)).mean())


class Memory:
    """The resident megabytes of some processes now, and their peak from now on. Linux only."""

    def __init__(self, processes: Iterable[int]) -> None:
        self.processes = sorted(processes)
        for process in self.processes:
            Path(f"/proc/{process}/clear_refs").write_text("5")
        self.idle = self._read("VmRSS")

    def peaks(self) -> list[float]:
        return self._read("VmHWM")

    def above_idle(self) -> float:
        return max(peak - idle for peak, idle in zip(self.peaks(), self.idle))

    def _read(self, name: str) -> list[float]:
        texts = (Path(f"/proc/{process}/status").read_text() for process in self.processes)
        return [int(re.findall(rf"{name}:\s*(\d+)", text)[0]) * 1024 / 1e6 for text in texts]


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def table_row(*cells: Any) -> str:
    return "| " + " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |"


def show(*cells: Any) -> None:
    """Print one row of a Markdown table at once."""
    print(table_row(*cells), flush=True)
