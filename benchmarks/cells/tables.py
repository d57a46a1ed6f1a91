"""The tables that cells run on: made to a shape, real, or Fashion-MNIST."""

import gzip
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import scipy.sparse
from common import REAL_SETS, dense_table, ordinal, signal, split

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
VALUES = ("dense", "sparse", "few-valued", "categorical", "null-heavy", "mixed")


@dataclass
class Rows:
    x: Any  # an array, a frame or a sparse matrix
    y: np.ndarray

    @cached_property
    def plain(self) -> np.ndarray:
        """For peers that take only dense numbers: categories as codes, and nulls below every other value."""
        if isinstance(self.x, pd.DataFrame):
            x = ordinal(self.x).to_numpy()
        else:
            x = self.x.toarray() if scipy.sparse.issparse(self.x) else self.x
        nulls = np.isnan(x)
        return np.ascontiguousarray(np.where(nulls, np.nanmin(x) - 1, x) if nulls.any() else x)

    def frame(self) -> pd.DataFrame:
        return (self.x if isinstance(self.x, pd.DataFrame) else pd.DataFrame(self.x).add_prefix("x")).assign(y=self.y)


class Table(Protocol):
    rows: int
    columns: int
    classes: int  # 0 for numbers

    def load(self) -> tuple[Rows, Rows]:
        """The training rows and the test rows. Classes are numbered from 0."""


def _describe(rows: int, columns: int, classes: int, *notes: str) -> str:
    count = f"{rows / 1e6:.3g}M" if rows >= 10**6 else f"{rows / 1e3:.3g}k"
    target = ["regression"] if not classes else [f"{classes} classes"] if classes > 2 else []
    return ", ".join([f"{count} x {columns:,}", *notes, *target])


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int = 28
    classes: int = 2
    values: str = "dense"
    seed: int = 0
    test_rows: int = 0  # 0 for as many as measure the loss well

    def __str__(self) -> str:
        return _describe(self.rows, self.columns, self.classes, *{self.values} - {"dense"})

    def load(self) -> tuple[Rows, Rows]:
        rng = np.random.default_rng(self.seed + 2)
        rows = self.rows + (self.test_rows or min(100_000, 10**7 // self.columns))
        x, y = dense_table(rows, self.seed, self.columns)
        if self.classes != 2:
            y = signal(x) + rng.normal(size=rows) / 2
            y = np.argsort(np.argsort(y)) * self.classes // rows if self.classes else y
        x = self._stored(x, rng)
        return Rows(x[: self.rows], y[: self.rows]), Rows(x[self.rows :], y[self.rows :])

    def _stored(self, x: np.ndarray, rng: np.random.Generator) -> Any:
        """Sparse is 97% zeros, null-heavy 50% nulls, and mixed has 10% categorical columns and 20% nulls."""
        if self.values == "few-valued":
            return np.rint(x)
        if self.values == "sparse":
            return scipy.sparse.csr_matrix(x * (np.abs(x) > 2.3))
        step, nulls = {"dense": (0, 0), "categorical": (2, 0), "null-heavy": (0, 0.5), "mixed": (10, 0.2)}[self.values]
        labels = [f"c{number}" for number in rng.permutation(19)]
        categories = {
            f"x{at}": pd.Categorical.from_codes((x[:, at] * 3).clip(-9, 9).astype(int) + 9, labels)
            for at in (range(1, self.columns, step) if step else ())
        }
        if nulls:
            x[rng.random(x.shape, np.float32) < nulls] = np.nan
        return pd.DataFrame(x).add_prefix("x").assign(**categories) if categories else x


class Real:
    """A set of the shared manifest. Its text and declared columns are categories for every library."""

    def __init__(self, entry: dict[str, Any]) -> None:
        self.entry, self.columns = entry, entry["columns"] - 1
        target = split(pd.read_parquet(REAL_SETS / entry["file"], columns=[entry["target"]]))[0][entry["target"]]
        self.rows, self.classes = len(target), 0 if entry["task"] == "regression" else target.nunique()

    def __str__(self) -> str:
        return _describe(self.rows, self.columns, self.classes)

    def load(self) -> tuple[Rows, Rows]:
        x = pd.read_parquet(REAL_SETS / self.entry["file"])
        y = x.pop(self.entry["target"])
        y = pd.factorize(y, sort=True)[0] if self.classes else y.to_numpy(float)
        text = {*x.select_dtypes(exclude=["number", "bool"]), *self.entry["categorical"]}
        x = pd.DataFrame(
            {
                f"x{at}": x[name].astype("category") if name in text else x[name].astype("float32")
                for at, name in enumerate(x)  # the peers refuse some characters in names
            }
        )
        train, test = map(Rows, split(x), split(y))
        return train, test


class Fashion:
    rows, columns, classes = 60_000, 784, 10

    def __str__(self) -> str:
        return _describe(self.rows, self.columns, self.classes)

    def load(self) -> tuple[Rows, Rows]:
        def read(name: str, header: int) -> np.ndarray:
            return np.frombuffer(gzip.decompress((FASHION / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)

        train, test = (
            Rows(read(f"{part}-images-idx3", 16).reshape(-1, 784).astype("float32"), read(f"{part}-labels-idx1", 8))
            for part in ("train", "t10k")
        )
        return train, test
