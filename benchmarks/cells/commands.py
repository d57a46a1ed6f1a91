"""Work as whole processes: the command line beside scripts that use pandas and a peer."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import lightgbm
import xgboost
from common import THREADS

import silvics
from cells.in_process import frame_loss, write_files
from cells.learners import Boosting, role
from cells.race import OURS, Rivals, Run
from cells.tables import Table

_SILVICS = [str(Path(sys.executable).with_name("silvics"))]

# A child's peak memory starts at its parent's, so a small parent starts the command.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""
_SCRIPT = """
import pandas, {library}
frame = pandas.read_parquet("rows")
y = frame.pop("y")
{library}.{estimator}(**{parameters!r}).fit(frame, y){save}
"""


def _process(command: list[str], folder: Path, test_loss: Callable[[], Any] = lambda: None, **variables: str) -> Run:
    metered = [sys.executable, "-S", "-c", _METER, *command]
    done = subprocess.run(metered, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, megabytes = map(float, done.stdout.split())
    return Run(seconds, megabytes, test_loss)


def _train(learner: Boosting) -> list[str]:
    settings = [f"--set={name}={value}" for name, value in learner.parameters()[OURS].items()]
    return [*_SILVICS, "train", "rows", "--target", "y", "--threads", str(THREADS), "--store", "models", *settings]


def _xgboost_model(path: Path) -> Any:
    model = xgboost.XGBClassifier()
    model.load_model(path)
    return model


def _lightgbm_model(path: Path) -> Any:
    booster = lightgbm.Booster(model_file=path)
    return SimpleNamespace(predict_proba=lambda x: booster.predict(x)[:, None] * [-1, 1] + [1, 0])


def command(table: Table, learner: Boosting, folder: Path) -> Rivals:
    """Read Parquet of two classes, train and save. Silvics also measures the model and publishes it."""
    train, test = table.load()
    write_files(train, folder / "rows")
    test_loss = frame_loss(table, learner, test)

    def ours() -> float:
        return test_loss(silvics.Store(folder / "models").load("y"))

    def script(name: str, parameters: dict[str, Any]) -> Run:
        if name == "XGBoost":
            library, prefix, save, load = "xgboost", "XGB", ".save_model('model.ubj')", _xgboost_model
        else:
            library, prefix, save, load = "lightgbm", "LGBM", ".booster_.save_model('model.ubj')", _lightgbm_model
        estimator, parameters = prefix + role(table.classes), parameters | {"n_jobs": THREADS}
        text = _SCRIPT.format(library=library, estimator=estimator, parameters=parameters, save=save)
        return _process([sys.executable, "-c", text], folder, lambda: test_loss(load(folder / "model.ubj")))

    scripts = {name: partial(script, name, parameters) for name, parameters in learner.parameters().items()}
    return scripts | {OURS: partial(_process, _train(learner), folder, ours)}


def helping(folder: Path) -> Rivals:
    return {OURS: partial(_process, [*_SILVICS, "--help"], folder)}


def compiling(table: Table, learner: Boosting, folder: Path) -> Rivals:
    """How much longer `silvics train` takes with no compiled kernels than the next time."""
    write_files(table.load()[0], folder / "rows")

    def first_less_second() -> Run:
        first, second = (_process(_train(learner), folder, NUMBA_CACHE_DIR=str(folder / "cache")) for _ in range(2))
        shutil.rmtree(folder / "cache")
        return first._replace(seconds=first.seconds - second.seconds)

    return {OURS: first_less_second}
