"""Tuning in one call."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from silvics.arguments import public
from silvics.cluster.compute import Compute
from silvics.cluster.sources import Reading
from silvics.combining import CombinedModel
from silvics.ensembles.combining.method import Method
from silvics.ensembles.errors import InputError
from silvics.evaluations import Evaluation
from silvics.flows import tuning
from silvics.flows.combining import Combined
from silvics.flows.fields import search_of
from silvics.flows.split import set_apart
from silvics.flows.trials import combine_trials
from silvics.models import Model
from silvics.recipes import open_training, recipe_of
from silvics.reports.search import search_text, tested_text
from silvics.reports.text import paragraphs

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client


class TunedModel(Model):
    """The pick of a search. A store keeps its trials and plots with it, and which rows it was tested on."""

    _combine: Callable[[int, Method], Combined] | None = None

    def __init__(
        self, tuned: tuning.Tuned, provenance: dict[str, Any], combine: Callable[[int, Method], Combined]
    ) -> None:
        super().__init__(tuned.model)
        self._combine = combine
        self.findings, self._test, self._provenance = tuned.findings, tuned.test, provenance

    def __getstate__(self) -> Any:
        return super().__getstate__(), self.findings, self._test, self._provenance

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state[0])
        self.findings, self._test, self._provenance = state[1:]

    @public
    def combine(self, trials: int = 5, method: str = "greedy", **options: Any) -> CombinedModel:
        """An ensemble of the pick and the best trials, selected on half of the test rows and tested on the other.

        The options are those of `silvics.combine`: size, neighbours, max_rows and metric.
        """
        if self._combine is None:
            raise InputError("A pickled search no longer has its rows. Combine its trials before pickling it.")
        return CombinedModel.of(self._combine(trials, Method(method, **options)))

    def __repr__(self) -> str:
        return str(paragraphs(search_text(self.findings), tested_text(self.findings, self._test)))

    @property
    def test(self) -> Evaluation:
        """Metrics on the rows that the search never saw, with 95% intervals."""
        return Evaluation.of(self._test, self.plain.target)

    @property
    def picked(self) -> dict[str, Any]:
        """The trial that this model is: its number, scores, gap, zone and searched parameters."""
        return self.findings.row(self.findings.picked)

    @property
    def top(self) -> dict[str, Any]:
        """The trial with the best validation score."""
        return self.findings.row(self.findings.top)

    @property
    def trials(self) -> "pd.DataFrame":
        """A row for each trial, with a column for each searched parameter."""
        import pandas as pd

        rows = map(self.findings.row, self.findings.trials)
        return pd.DataFrame([{**row.pop("params"), **row} for row in rows]).set_index("number")

    @property
    def plots(self) -> dict[str, str]:
        """The two plots as SVG, by file name."""
        from silvics.reports.search_plots import search_plots

        return search_plots(self.findings)

    @property
    def belongings(self) -> dict[str, Any]:
        return {**self._provenance, "attachments": tuning.attachments(self.findings)}


@public
def tune(
    data: Any,
    target: str,
    model: str = "boosting",
    params: Mapping[str, Any] | None = None,
    *,
    trials: int | None = None,
    timeout: float | str | None = None,
    method: Literal["tpe", "random", "grid", "gp"] | None = None,
    space: Mapping[str, Any] | None = None,
    folds: int | None = None,
    metric: str | None = None,
    pick: Literal["sweet-spot", "best"] | None = None,
    tolerance: float | None = None,
    prune: bool | None = None,
    batch: int | None = None,
    test: Any = None,
    test_share: float = 0.2,
    reading: Reading | None = None,
    client: "Client | None" = None,
    threads: int | None = None,
    **columns: Any,
) -> TunedModel:
    """Search for settings, train the pick and measure it on test rows that the search never saw. Nothing is published.

    `params` are held fixed, and `space` maps others to lists of values or to ranges such as `"0.01..0.3"`. `columns`
    are those of `train`: task, features, drop, categorical, weight, offset, positive, derived, key and time. Without
    `test`, a share of the rows is set apart: the latest by `time`, by `key`, or else at random.
    """
    budget = {"trials": trials, "timeout": timeout, "prune": prune, "batch": batch}
    manner = {"method": method, "space": space, "folds": folds, "metric": metric, "pick": pick, "tolerance": tolerance}
    search = search_of({name: value for name, value in (budget | manner).items() if value is not None})
    recipe, compute = recipe_of(target, model, params, **columns), Compute(client, threads)
    rows, held = open_training(recipe, data, test, reading or Reading(), client)
    split = set_apart(recipe, rows, held, test_share, compute)
    tuned = tuning.tune(recipe, search, split, compute=compute)
    combine = partial(combine_trials, recipe, tuned, split, compute=compute)
    return TunedModel(tuned, split.provenance(tuned.test), combine)
