"""Training and scoring, each in one call."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from silvics.cluster import training
from silvics.cluster.compute import Compute
from silvics.cluster.sources import Reading
from silvics.ensembles.errors import InputError
from silvics.ensembles.recipe import Folding, Recipe
from silvics.models import Model, plain_model
from silvics.sources import open_training
from silvics.stores import Store

if TYPE_CHECKING:
    from distributed import Client

    from silvics.cluster.scoring import Scored

Names = str | Iterable[str]


def _all_text(values: Iterable[Any]) -> bool:
    return all(isinstance(value, str) for value in values)


def _names(names: Names | None) -> tuple[str, ...]:
    found = () if names is None else tuple(names) if np.iterable(names) and not isinstance(names, str) else (names,)
    if not _all_text(found):
        raise InputError("Columns are named by text. Those of an unnamed array are 'x0', 'x1' and so on.")
    return tuple(map(str, found))


def recipe_of(
    target: str,
    model: str,
    params: Mapping[str, Any] | None,
    *,
    task: Literal["classification", "regression"] | None = None,
    features: Names | None = None,
    drop: Names = (),
    categorical: Names = (),
    weight: str | None = None,
    offset: str | None = None,
    positive: str | int | float | bool | None = None,
    derived: Mapping[str, str] | None = None,
    key: str | None = None,
    time: str | None = None,
) -> Recipe:
    if not isinstance(target, str):
        raise InputError("`target` is the name of a column. To pass X and y apart, use one of the estimators.")
    for role, name in {"weight": weight, "offset": offset, "key": key, "time": time}.items():
        if not isinstance(name, str | None):
            raise InputError(f"`{role}` is the name of one column, not a {type(name).__name__}. Put it in the data.")
    if not isinstance(model, str):
        raise InputError("`model` is the name of a kind, such as 'forest'. To use an estimator, call its `fit`.")
    if not isinstance(params, Mapping | None):
        raise InputError("`params` is a dict. Write it as in {'max_depth': 6}.")
    if derived is not None and not (isinstance(derived, Mapping) and _all_text([*derived, *derived.values()])):
        raise InputError("`derived` is a dict of names and expressions as text. Write it as in {'each': 'a / b'}.")
    if task not in (None, "classification", "regression"):
        raise InputError(f"There is no task {task!r}. Use 'classification' or 'regression'.")
    return Recipe(
        target,
        model,
        dict(params or {}),
        task=task,
        features=None if features is None else _names(features),
        drop=_names(drop),
        categorical=_names(categorical),
        weight=weight,
        offset=offset,
        positive=positive.item() if isinstance(positive, np.generic) else positive,
        derived=dict(derived or {}),
        folding=Folding(key, time),
    )


def train(
    data: Any,
    target: str,
    model: str = "boosting",
    params: Mapping[str, Any] | None = None,
    *,
    task: Literal["classification", "regression"] | None = None,
    valid: Any = None,
    features: Names | None = None,
    drop: Names = (),
    categorical: Names = (),
    weight: str | None = None,
    offset: str | None = None,
    positive: str | int | float | bool | None = None,
    derived: Mapping[str, str] | None = None,
    key: str | None = None,
    time: str | None = None,
    start_from: Model | None = None,
    reading: Reading | None = None,
    client: "Client | None" = None,
    threads: int | None = None,
) -> Model:
    """Train a model of one column, on this process's threads or on a Dask `client`. Nothing is published.

    `data` and `valid` are paths, or pandas, Arrow, Polars, NumPy or Dask objects, and `valid` only stops training.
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
    recipe = replace(recipe, start_from=None if start_from is None else plain_model(start_from))
    source, stopping = open_training(recipe, data, valid, reading or Reading(), client)
    trained = training.train(recipe, source, stopping, compute=Compute(client, threads))
    for warning in trained.card.data.warnings if trained.card.data else ():
        warnings.warn(warning, stacklevel=2)
    return Model(trained)


def score(
    model: Model | str,
    data: Any,
    output: str | os.PathLike[str],
    *,
    keep: Names = (),
    explain: bool | Literal["shap", "path"] = False,
    overwrite: bool = False,
    store: Store | str | os.PathLike[str] | None = None,
    reading: Reading | None = None,
    client: "Client | None" = None,
    threads: int | None = None,
) -> "Scored":
    """Write a folder of Parquet with the `keep` columns, `prediction`, and `probability_<class>` for each class.

    `explain` adds each column's contribution, as `shap_<column>` or `path_<column>`.
    `model` may be a reference such as `late@production`, which is looked up once in `store`.
    """
    from silvics.cluster import scoring

    if isinstance(model, str):
        store = store if isinstance(store, Store) else Store(store)
        model = store.load(store.resolve(model, serving=True))
    public = model if isinstance(model, Model) else Model(plain_model(model))
    keep = _names(keep)
    source, compute = public.source(data, reading, client, keep), Compute(client, threads)
    method = "shap" if explain is True else explain or None
    return scoring.score(
        public.plain, source, output, compute, keep=keep, explain=method, overwrite=overwrite, version=public.label
    )
