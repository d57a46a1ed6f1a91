"""Training and measuring, as both a job and the command line do them."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from silvics.cluster import training
from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import Evaluation, evaluate
from silvics.cluster.study import STUDY_FILE, study
from silvics.ensembles.card import DataSummary
from silvics.ensembles.data import Source
from silvics.ensembles.errors import SilvicsError
from silvics.ensembles.model import Model
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.records import dumps
from silvics.ensembles.site import Watcher

if TYPE_CHECKING:  # it brings in the job file, which `silvics train` does without
    from silvics.flows.split import Split


def train(
    recipe: Recipe,
    source: Source,
    *,
    valid: Source | None = None,
    compute: Compute,
    watcher: Watcher | None = None,
    on_summary: Callable[[DataSummary], None] | None = None,
) -> Model:
    """A model whose card has its metrics on the training rows, and on any `valid` rows, which also stop boosting."""
    stopping = valid if recipe.may_stop_early else None
    model = training.train(recipe, source, stopping, compute=compute, watcher=watcher, on_summary=on_summary)
    if watcher:
        watcher("evaluating", 0, 1)
    splits = {"train": source} if valid is None else {"train": source, "valid": valid}
    metrics = {name: evaluate(model, rows, compute, detail=False).metrics for name, rows in splits.items()}
    return measured(model, metrics)


def train_and_test(
    recipe: Recipe,
    split: "Split",
    *,
    compute: Compute,
    watcher: Watcher | None = None,
    on_summary: Callable[[DataSummary], None] | None = None,
) -> tuple[Model, Evaluation]:
    """A model whose card has its metrics on both sides of the split, and its evaluation on the test rows."""
    model = train(recipe, split.train, compute=compute, watcher=watcher, on_summary=on_summary)
    test = evaluate(model, split.test, compute, key=split.folding.key)
    return measured(model, {"test": test.metrics}), test


def measured(model: Model, metrics: Mapping[str, dict[str, float]], *notes: str) -> Model:
    """The model with these splits' metrics and these notes on its card."""
    card = model.card
    return replace(model, card=replace(card, metrics={**card.metrics, **metrics}, notes=(*card.notes, *notes)))


def studied(model: Model, source: Source, split: str, compute: Compute, **options: Any) -> dict[str, bytes]:
    """The attachment that a report is made from: see `study`. No fault in making it may cost the model."""
    try:
        return {STUDY_FILE: dumps(study(model, source, split, compute, **options))}
    except Exception as error:
        fault = error if isinstance(error, SilvicsError) else f"{type(error).__name__}."
        logging.getLogger("silvics").warning("Its report will need --data, since it could not be studied: %s", fault)
        return {}
