"""From a recipe, a search and rows to what the search found."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from silvics.cluster.compute import Compute
from silvics.cluster.fits.runtime import run
from silvics.cluster.training import journal_of, needs_of
from silvics.ensembles.card import DataSummary
from silvics.ensembles.data import Source
from silvics.ensembles.fitting import Fit
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.site import Program, Watcher
from silvics.ensembles.tuning.agenda import Agenda
from silvics.ensembles.tuning.findings import Findings
from silvics.ensembles.tuning.program import Tuning
from silvics.ensembles.tuning.search import Search


@contextmanager
def searched(
    recipe: Recipe,
    search: Search,
    source: Source,
    *,
    compute: Compute,
    watcher: Watcher | None = None,
    on_summary: Callable[[DataSummary], None] | None = None,
) -> Iterator[Findings]:
    """The search's checkpoint lasts until the block ends, so a crash in training the pick does not cost the trials."""
    agenda = Agenda(recipe, search, source.rows)
    fit = Fit(agenda.recipe, source)
    program: Program = Tuning(agenda, fit)
    if search.folds:
        from silvics.cluster.kfold import CrossValidation

        program, compute = CrossValidation(agenda, fit, source, compute), Compute(None, compute.threads, compute.memory)
    with journal_of(agenda.key, [source], on_summary) as journal:
        yield agenda.findings(run(program, [source], compute, needs=needs_of(fit), journal=journal, watcher=watcher))
