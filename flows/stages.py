"""Training and publishing, as both a job and the command line do them."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from silvics.cluster import training
from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import evaluate
from silvics.cluster.sources.base import Rows
from silvics.cluster.sources.subset import base_of
from silvics.cluster.study import STUDY_FILE, study
from silvics.ensembles.card import DataSummary
from silvics.ensembles.data import Source
from silvics.ensembles.errors import SilvicsError
from silvics.ensembles.model import Model
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.records import dumps
from silvics.ensembles.site import Watcher
from silvics.store import Store, Version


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
    return measured(
        model, {name: evaluate(model, rows, compute, detail=False).metrics for name, rows in splits.items()}
    )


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


def files_of(source: Source) -> list[dict[str, Any]]:
    """The path, size and modification mark of each file that the rows come from."""
    files = base.files if isinstance(base := base_of(source), Rows) else ()
    return [{"path": file.name, "size": file.size, "mark": file.mark} for file in files]


def files_learnt(lineage: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Those that a version trained on, that the one it went on from did, and that selected its members."""
    return [file for key in ("files", "earlier_files", "selection_files") for file in lineage.get(key) or ()]


def publish(
    store: Store,
    name: str,
    model: Model,
    source: Source,
    *,
    lineage: Mapping[str, Any] | None = None,
    attachments: Mapping[str, bytes] | None = None,
    tags: Mapping[str, Any] | None = None,
    operation: str | None = None,
) -> Version:
    """Publish with the files that the model came from. The store adds its settings and the libraries' versions."""
    lineage = {"files": files_of(source), **(lineage or {})}
    return store.publish(name, model, lineage=lineage, attachments=attachments, tags=tags, operation=operation)
