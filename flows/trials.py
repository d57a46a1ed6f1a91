"""An ensemble of a search's best trials."""

from dataclasses import replace

from silvics.cluster import combining, training
from silvics.cluster.compute import Compute
from silvics.ensembles.combining.choosing import Pool
from silvics.ensembles.combining.method import MOST_MEMBERS, Method
from silvics.ensembles.data import Source
from silvics.ensembles.errors import InputError
from silvics.ensembles.model import Model
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.site import Watcher
from silvics.ensembles.tuning.findings import Findings
from silvics.flows.combining import Combined
from silvics.flows.lineage import files_of
from silvics.flows.members import halve
from silvics.flows.split import Split
from silvics.flows.tuning import Tuned


def train_trials(
    recipe: Recipe, findings: Findings, count: int, rows: Source, compute: Compute, watcher: Watcher | None = None
) -> dict[str, Model]:
    """Models of a search's `count` best trials, but for its pick, which has been trained already."""
    picked = findings.params(findings.picked)
    return {
        f"trial {number}": training.train(replace(recipe, params=params), rows, compute=compute, watcher=watcher)
        for number, params in findings.best(count)
        if params != picked
    }


def check_trials(count: int) -> None:
    if type(count) is not int or not 2 <= count < MOST_MEMBERS:
        raise InputError(f"Cannot combine {count!r} trials. Give a whole number from 2 to {MOST_MEMBERS - 1}.")


def combine_trials(
    recipe: Recipe,
    tuned: Tuned,
    split: Split,
    count: int,
    method: Method,
    compute: Compute,
    watcher: Watcher | None = None,
) -> Combined:
    """A search's pick and its best trials. Half of its test rows select them, and the other half tests."""
    check_trials(count)
    method.check_task(tuned.model.target.classes is not None)
    halves = halve(split.test, split.seen, recipe.target, recipe.task, compute)
    trials = train_trials(recipe, tuned.findings, count, split.train, compute, watcher)
    pool = Pool({f"trial {tuned.findings.picked.number}": tuned.model, **trials}, method)
    model, evaluation = combining.combine(pool, halves.selection, halves.test, compute, key=split.folding.key)
    files = {"files": files_of(split.train), "selection_files": files_of(split.test)}
    lineage = {"members": list(pool.members), **files, "holdout": halves.seen.as_json()}
    return Combined(model, halves.test, evaluation, lineage)
