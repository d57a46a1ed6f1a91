"""Which cells the matrix has, and the aim of each section."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import real_entries

from cells.commands import command, compiling, helping
from cells.in_process import fitting, from_parquet, one_at_a_time, scoring
from cells.learners import AdaBoost, Boosting, Forest, Learner
from cells.on_workers import on_workers
from cells.race import Rivals
from cells.tables import FASHION, VALUES, Fashion, Real, Shape, Table

_LARGE = 100_000
_DRAWN = 6


class Cell(NamedTuple):
    section: str  # a key of `aims.AIMS`
    name: str
    work: str
    rivals: Callable[[Path], Rivals]  # given an empty folder
    quick: bool = False
    barred: tuple[str, ...] = ()  # peers that are known to crash on it


def _cell(
    section: str, name: str, table: Table, learner: Learner, way: Callable = fitting, quick: bool = False
) -> Cell:
    return Cell(section, name, f"{table}; {learner}", partial(way, table, learner), quick)


def _boosting(name: str, table: Table, learner: Boosting, way: Callable = fitting, quick: bool = False) -> Cell:
    return _cell("boosting" if table.rows >= _LARGE else "small", name, table, learner, way, quick)


def _public_tables() -> Iterator[tuple[str, Table]]:
    """Those that are installed."""
    for entry in real_entries():
        yield entry["name"], Real(entry)
    if FASHION.exists():
        yield "fashion-mnist", Fashion()


def _drawn_shape(rng: np.random.Generator, least_rows: int, most_cells: float) -> Shape:
    def log_uniform(low: float, high: float) -> int:
        return round(float(np.exp(rng.uniform(np.log(low), np.log(high)))))

    columns = log_uniform(8, min(1500, most_cells / least_rows))
    rows = int(float(f"{log_uniform(least_rows, most_cells / columns):.2g}"))
    classes = int(rng.choice([0, 2, log_uniform(3, 26)]))
    return Shape(rows, columns, classes, str(rng.choice(VALUES)), seed=int(rng.integers(2**30)))


def _rounds(table: Table) -> int:
    """Up to 100: fewer for large tables and many classes, so that a peer takes seconds."""
    trees = table.classes if table.classes > 2 else 1
    return int(np.clip(1.5e9 // (max(table.rows, 30_000) * (table.columns + 10) * trees) // 5 * 5, 5, 100))


def _boosting_cells(rng: np.random.Generator) -> Iterator[Cell]:
    yield _boosting("depth-4", Shape(500_000), Boosting(depth=4), quick=True)
    yield _boosting("depth-12", Shape(200_000), Boosting(50, depth=12))
    yield _boosting("31-leaves", Shape(300_000), Boosting(leaves=31), quick=True)
    yield _boosting("255-leaves", Shape(200_000), Boosting(leaves=255))
    yield _boosting("narrow", Shape(500_000, 8, classes=0), Boosting(depth=8))
    yield _boosting("few-valued", Shape(300_000, 60, values="few-valued"), Boosting(depth=8))
    yield _boosting("sparse", Shape(100_000, 1000, values="sparse"), Boosting(50, depth=6))
    yield _boosting("narrow-sparse", Shape(280_000, 31, classes=0, values="sparse"), Boosting(depth=8))
    yield _boosting("categorical", Shape(200_000, 40, values="categorical"), Boosting(depth=6), quick=True)
    yield _boosting("null-heavy", Shape(200_000, 50, values="null-heavy"), Boosting(leaves=31))
    yield _boosting("mixed", Shape(100_000, 200, 5, "mixed"), Boosting(20, depth=6))
    yield _boosting("26-classes", Shape(100_000, 16, 26), Boosting(10, depth=6), quick=True)
    yield _boosting("from-parquet", Shape(1_000_000), Boosting(50, depth=8), from_parquet)
    yield _boosting("command", Shape(1_000_000), Boosting(depth=8), command)
    yield _boosting("5k-rows", Shape(5000), Boosting(leaves=31), quick=True)
    yield _boosting("20k-rows", Shape(20_000, classes=0), Boosting(depth=6), quick=True)
    yield _boosting("wide", Shape(20_000, 1500), Boosting(20, depth=6))
    for name, table in _public_tables():
        learner = Boosting(_rounds(table), depth=6)
        yield _boosting(name, table, learner, quick=name in ("adult", "california_housing"))
    for number in range(1, _DRAWN + 1):
        table = _drawn_shape(rng, 5000 if number % 3 == 0 else _LARGE, 2e7)
        limit = {"depth": int(rng.integers(4, 13))} if number % 2 else {"leaves": int(rng.choice([31, 255]))}
        yield _boosting(f"drawn-{number}", table, Boosting(_rounds(table), **limit))
    yield _boosting("headline", Shape(2_000_000), Boosting(depth=8))
    yield _boosting("20M-rows", Shape(20_000_000, 12), Boosting(25, depth=6))._replace(barred=("oneDAL",))


def _worker_cells() -> Iterator[Cell]:
    cell = partial(_cell, "workers", way=on_workers)
    yield cell("headline", Shape(2_000_000), Boosting(depth=8))
    yield cell("31-leaves", Shape(500_000, classes=0), Boosting(leaves=31), quick=True)
    yield cell("wide-classes", Shape(150_000, 100, 5, "null-heavy"), Boosting(20, depth=6))


def _forest_cells(rng: np.random.Generator) -> Iterator[Cell]:
    cell, third = partial(_cell, "forests"), {"max_features": 0.33}
    yield cell("headline", Shape(500_000), Forest())
    yield cell("5k-rows", Shape(5000), Forest(trees=100), quick=True)
    yield cell("narrow", Shape(200_000, 8), Forest())
    yield cell("wide", Shape(20_000, 1500), Forest())
    yield cell("shallow", Shape(200_000), Forest(params={"max_depth": 8}), quick=True)
    yield cell("26-classes", Shape(50_000, classes=26), Forest(), quick=True)
    yield cell("regression", Shape(100_000, classes=0), Forest(params=third), quick=True)
    yield cell("few-valued", Shape(200_000, values="few-valued"), Forest())
    yield cell("sparse", Shape(30_000, 300, values="sparse"), Forest(), quick=True)
    yield cell("null-heavy", Shape(100_000, values="null-heavy"), Forest())
    yield cell("entropy", Shape(100_000), Forest(params={"criterion": "entropy"}))
    yield cell("extra-trees", Shape(200_000), Forest("ExtraTrees"))
    yield cell("extra-regression", Shape(50_000, classes=0), Forest("ExtraTrees"))
    yield cell("bagging", Shape(50_000), Forest("Bagging"))
    yield cell("tree", Shape(200_000), Forest("DecisionTree", params={"max_depth": 12}), quick=True)
    yield cell("adaboost", Shape(50_000), AdaBoost(50, depth=1), quick=True)
    yield cell("adaboost-regression", Shape(20_000, classes=0), AdaBoost(50, depth=3))
    for name, table in _public_tables():
        yield cell(name, table, Forest(params={} if table.classes else third), quick=name == "adult")
    for number in range(1, _DRAWN // 2 + 1):
        table, kind = _drawn_shape(rng, 5000, 5e6), str(rng.choice(["RandomForest", "ExtraTrees"]))
        yield cell(f"drawn-{number}", table, Forest(kind, params={} if table.classes else third), quick=number == 1)


def _scoring_cells() -> Iterator[Cell]:
    def cell(section: str, name: str, shape: Shape, learner: Learner, quick: bool = False) -> Cell:
        """The shape's rows are scored by models of 100,000 others."""
        table = replace(shape, rows=100_000, test_rows=shape.rows)
        return _cell(section, name, table, learner, scoring, quick)._replace(work=f"{shape}; {learner}")

    yield cell("scoring", "depth-4", Shape(1_000_000), Boosting(depth=4))
    yield cell("scoring", "depth-8", Shape(1_000_000), Boosting(depth=8), quick=True)
    yield cell("scoring", "depth-12", Shape(500_000), Boosting(depth=12))
    yield cell("scoring", "31-leaves", Shape(200_000), Boosting(500, leaves=31))
    yield cell("scoring", "255-leaves", Shape(200_000, classes=0), Boosting(200, leaves=255))
    yield cell("scoring", "wide-classes", Shape(200_000, 200, 5, "null-heavy"), Boosting(20, depth=6))
    yield cell("scoring", "narrow", Shape(500_000, 12, classes=0), Boosting(depth=10))
    yield cell("scoring", "sparse", Shape(100_000, 300, values="sparse"), Boosting(depth=6))
    yield cell("scoring", "frame", Shape(300_000, values="mixed"), Boosting(300, leaves=31))
    yield cell("forest-scoring", "two-classes", Shape(500_000), Forest(), quick=True)
    yield cell("forest-scoring", "10-classes", Shape(200_000, classes=10), Forest())
    yield cell("forest-scoring", "regression", Shape(200_000, classes=0), Forest(params={"max_features": 0.33}))


def _overhead_cells() -> Iterator[Cell]:
    small, learner = Shape(5000), Boosting(depth=6)
    for name, columns in ("28-columns", 28), ("8-columns", 8):
        rivals = partial(one_at_a_time, Shape(5000, columns, values="mixed", test_rows=200), learner)
        yield Cell("one-row", name, f"200 calls on {columns} mixed columns; {learner}", rivals, quick=True)
    yield _cell("small-process", "train", small, learner, command, quick=True)
    yield Cell("help", "help", "`silvics --help`", helping, quick=True)
    yield _cell("compiling", "first-train", small, learner, compiling)


def cells(seed: int) -> list[Cell]:
    """The seed draws the shapes of the cells named `drawn`."""
    rng = np.random.default_rng(seed)
    return [*_worker_cells(), *_forest_cells(rng), *_scoring_cells(), *_overhead_cells(), *_boosting_cells(rng)]
