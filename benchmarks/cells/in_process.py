"""Work through the Python interfaces: fitting in memory or from Parquet, and scoring."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import daal4py
import numpy as np
import pandas as pd
from common import THREADS, dense_table
from sklearn.base import clone

import silvics
from cells.learners import Boosting, Entrant, Learner
from cells.race import OURS, Rivals, here
from cells.tables import Rows, Table

_FILE_ROWS = 250_000


def warm_up() -> None:
    warnings.simplefilter("ignore")
    daal4py.daalinit(THREADS)
    x, y = dense_table(2000)
    for learner in (silvics.GradientBoostingClassifier, silvics.RandomForestClassifier, silvics.AdaBoostClassifier):
        learner(n_estimators=2).fit(x, y).predict_proba(x)


def fitting(table: Table, learner: Learner, folder: Path) -> Rivals:
    train, test = table.load()

    def fit(entrant: Entrant) -> Any:
        test_loss = partial(learner.loss, x=entrant.x(test), y=test.y, classes=table.classes)
        return here(partial(clone(entrant.estimator).fit, entrant.x(train), train.y), test_loss)

    return {name: partial(fit, entrant) for name, entrant in learner.entrants(train, table.classes).items()}


def write_files(rows: Rows, folder: Path) -> str:
    """An even number of Parquet files, so that two workers get the same share."""
    frame, pairs = rows.frame(), -(-len(rows.y) // (2 * _FILE_ROWS))
    folder.mkdir()
    for number, part in enumerate(np.array_split(np.arange(len(frame)), 2 * pairs)):
        frame.iloc[part[0] : part[-1] + 1].to_parquet(folder / f"{number:03}.parquet", index=False)
    return str(folder)


def train_on_files(files: str, table: Table, learner: Boosting, **where: Any) -> silvics.Model:
    task = "classification" if table.classes else "regression"
    return silvics.train(files, "y", params=learner.parameters()[OURS], task=task, **where)


def frame_loss(table: Table, learner: Boosting, test: Rows) -> Callable[[Any], float]:
    return partial(learner.loss, x=test.frame().drop(columns="y"), y=test.y, classes=table.classes)


def from_parquet(table: Table, learner: Boosting, folder: Path) -> Rivals:
    """`silvics.train` on files, beside pandas and each peer's estimator."""
    train, test = table.load()
    files = write_files(train, folder / "rows")

    def read_and_fit(estimator: Any) -> Any:
        frame = pd.read_parquet(files)
        y = frame.pop("y")
        return clone(estimator).fit(frame, y)

    entrants = learner.entrants(train, table.classes)
    works = {name: partial(read_and_fit, entrant.estimator) for name, entrant in entrants.items()}
    works[OURS] = partial(train_on_files, files, table, learner, threads=THREADS)
    return {name: partial(here, work, frame_loss(table, learner, test)) for name, work in works.items()}


def _scorers(table: Table, learner: Learner) -> Iterator[tuple[str, Callable[[Any], Any], Any]]:
    """Each library's name, its own model's scoring method, and the test rows. oneDAL scores XGBoost's boosted trees."""
    train, test = table.load()
    method, boosted = "predict_proba" if table.classes else "predict", isinstance(learner, Boosting)
    for name, entrant in learner.entrants(train, table.classes).items():
        if name in ((OURS, "XGBoost") if boosted else (OURS, "scikit-learn", "oneDAL")):
            model = entrant.estimator.fit(entrant.x(train), train.y)
            yield name, getattr(model, method), entrant.x(test)
            if name == "XGBoost" and isinstance(test.x, np.ndarray):
                yield "oneDAL", getattr(daal4py.mb.convert_model(model.get_booster()), method), test.x


def scoring(table: Table, learner: Learner, folder: Path) -> Rivals:
    return {name: partial(here, partial(score, x), lambda _: None) for name, score, x in _scorers(table, learner)}


def one_at_a_time(table: Table, learner: Learner, folder: Path) -> Rivals:
    def each(score: Callable[[Any], Any], rows: list[pd.DataFrame]) -> None:
        for row in rows:
            score(row)

    return {
        name: partial(here, partial(each, score, [x.iloc[[at]] for at in range(len(x))]), lambda _: None)
        for name, score, x in _scorers(table, learner)
    }
