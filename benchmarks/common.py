"""What the benchmarks share: synthetic tables, the real sets, a timer and a printed table."""

import ctypes
import json
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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


def real_sets(names: Sequence[str] = ()) -> Iterator[tuple[dict[str, Any], pd.DataFrame, pd.DataFrame]]:
    """The manifest entry, training rows and test rows of each set that has peers' figures."""
    for entry in json.loads((REAL_SETS / "manifest.json").read_text()):
        if entry.get("peers") and (not names or entry["name"] in names):
            frame = pd.read_parquet(REAL_SETS / entry["file"])
            test = np.random.default_rng(0).random(len(frame)) < 0.2
            yield entry, frame[~test], frame[test]


def loss(y: Any, predictions: np.ndarray, classes: Any = None) -> float:
    """RMSE, or given the classes, log loss with probabilities clipped at 1e-6."""
    if classes is None:
        return float(np.sqrt(np.mean((np.asarray(y, float) - predictions) ** 2)))
    chosen = predictions[np.arange(len(predictions)), pd.Index(list(classes)).get_indexer(np.asarray(y))]
    return float(-np.log(np.clip(chosen, 1e-6, 1 - 1e-6)).mean())


def test_loss(estimator: Any, x: Any, y: Any) -> float:
    if hasattr(estimator, "predict_proba"):
        return loss(y, estimator.predict_proba(x), estimator.classes_)
    return loss(y, estimator.predict(x))


@contextmanager
def peak_megabytes(peaks: dict[str, int], name: str) -> Iterator[None]:
    """Note how far this process's memory rose. Linux keeps the peak, and resets it on request."""

    def status(field: str) -> int:
        return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) // 1024

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    yield
    peaks[name] = status("VmHWM") - before


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def show(*cells: Any) -> None:
    """Print one row of a Markdown table at once."""
    print("|", " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
