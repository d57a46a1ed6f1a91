"""Training in one call."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from silvics.arguments import public
from silvics.cluster import training
from silvics.cluster.compute import Compute
from silvics.cluster.sources import Reading
from silvics.ensembles.model import Model as PlainModel
from silvics.keywords import KEYWORDS, with_keywords
from silvics.models import Model, as_model
from silvics.recipes import Names, open_training, recipe_of

if TYPE_CHECKING:
    from distributed import Client


@public
def train(
    data: Any,
    target: str,
    model: str = "boosting",
    params: Mapping[str, Any] | None = None,
    *,
    task: Literal["classification", "regression"] | None = None,
    valid: Any = None,
    features: Names | None = None,
    drop: Names | None = None,
    categorical: Names | None = None,
    weight: str | None = None,
    offset: str | None = None,
    positive: str | int | float | bool | None = None,
    derived: Mapping[str, str] | None = None,
    key: str | None = None,
    time: str | None = None,
    start_from: Any = None,
    reading: Reading | None = None,
    client: "Client | None" = None,
    threads: int | None = None,
) -> Model:
    """Train a model of one column, on this process's threads or on a Dask `client`. Nothing is published.

    `data` and `valid` are paths, or pandas, Arrow, Polars, NumPy or Dask objects. The `valid` rows decide when
    boosting stops. A model that does not stop early is measured on them instead, as `metrics["valid"]`.
    `derived` maps new columns to expressions. Early stopping and target statistics keep the rows of one `key`
    together, or follow `time`. `start_from` is a boosted model to add rounds to, and `reading` holds CSV's options.
    """
    recipe = recipe_of(
        target,
        model,
        params,
        task=task,
        features=features,
        drop=drop,
        categorical=categorical,
        weight=weight,
        offset=offset,
        positive=positive,
        derived=derived,
        key=key,
        time=time,
    )
    recipe = replace(recipe, start_from=None if start_from is None else as_model(start_from).plain)
    source, held = open_training(recipe, data, valid, reading or Reading(), client)
    compute = Compute(client, threads)
    trained = training.train(recipe, source, held if recipe.may_stop_early else None, compute=compute)
    if held is not None and not recipe.may_stop_early:
        from silvics.cluster.evaluation import evaluate
        from silvics.flows.stages import measured

        trained = measured(trained, {"valid": evaluate(trained, held, compute, detail=False).metrics})
    warn_of_data(trained)
    return Model(trained)


def warn_of_data(model: PlainModel, keywords: Mapping[str, str] = KEYWORDS) -> None:
    """Pass on what training found doubtful, as warnings at the user's own line, which is three calls up."""
    for warning in model.card.data.warnings if model.card.data else ():
        warnings.warn(with_keywords(warning, keywords), stacklevel=4)
