"""From a recipe and rows to a model."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from silvics.cluster.compute import Compute
from silvics.cluster.fits.checkpoints import checkpointed, default_folder
from silvics.cluster.fits.journal import Entry, Journal
from silvics.cluster.fits.memory import Needs
from silvics.cluster.fits.runtime import run
from silvics.cluster.pieces import in_memory
from silvics.cluster.sources.base import Rows
from silvics.ensembles.card import DataSummary
from silvics.ensembles.data import Source
from silvics.ensembles.fitting import Fit
from silvics.ensembles.model import Model
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.settings import Boosting
from silvics.ensembles.site import Watcher


def train(
    recipe: Recipe,
    source: Source,
    valid: Source | None = None,
    *,
    compute: Compute,
    watcher: Watcher | None = None,
    on_summary: Callable[[DataSummary], None] | None = None,
    checkpoints: Path | bool = True,
) -> Model:
    """`checkpoints` is the folder where a long fit is saved as it goes, True for the user's own, or False for none."""
    began = time.monotonic()
    fit = fit_for(recipe, source, valid)
    sources = [source] if valid is None else [source, valid]
    with journal_of(fit.key, sources, on_summary, checkpoints) as journal:
        model = fit.assemble(run(fit, sources, compute, needs=needs_of(fit), journal=journal, watcher=watcher))
    fingerprint = "" if in_memory(source) else source.fingerprint
    missing = source.missing if isinstance(source, Rows) else ()
    card = replace(model.card, seconds=time.monotonic() - began, data_fingerprint=fingerprint, missing=missing)
    return replace(model, card=card)


def fit_for(recipe: Recipe, source: Source, valid: Source | None = None) -> Fit:
    if isinstance(settings := recipe.settings, Boosting) and settings.by_xgboost:
        from silvics.cluster.xgboost.fit import XGBoostFit

        return XGBoostFit(recipe, source, valid)
    return Fit(recipe, source, valid)


def needs_of(fit: Fit) -> Needs:
    return Needs(fit.piece_rows, fit.bytes_per_row, fit.least_memory)


@contextmanager
def journal_of(
    key: str,
    sources: Sequence[Source],
    on_summary: Callable[[DataSummary], None] | None,
    checkpoints: Path | bool = True,
) -> Iterator[Journal]:
    """A journal that goes on from any checkpoint of this work, and is saved until the block has succeeded."""

    def hear(entry: Entry) -> None:
        if on_summary and entry.key == "summary":
            on_summary(entry.value)

    journal, folder = Journal(hear), default_folder() if checkpoints is True else checkpoints
    with checkpointed(journal, folder, key, sources) if folder else nullcontext():
        yield journal
