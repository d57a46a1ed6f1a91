"""From a caller's arguments to what a fit needs: its recipe and its rows."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from silvics.arguments import public
from silvics.cluster.sources import Reading, open_source
from silvics.ensembles.data import Source
from silvics.ensembles.errors import InputError
from silvics.ensembles.recipe import Folding, Recipe

if TYPE_CHECKING:
    from distributed import Client

Names = str | Iterable[str]


def names_of(names: Names | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, () if names is None else names))


@public
def recipe_of(
    target: str,
    model: str,
    params: Mapping[str, Any] | None,
    *,
    task: Literal["classification", "regression"] | None = None,
    features: Names | None = None,
    drop: Names | None = None,
    categorical: Names | None = None,
    weight: str | None = None,
    offset: str | None = None,
    positive: str | int | float | bool | None = None,
    derived: Mapping[str, str] | None = None,
    key: str | None = None,
    time: str | None = None,
) -> Recipe:
    if task not in (None, "classification", "regression"):
        raise InputError(f"There is no task {task!r}. Use 'classification' or 'regression'.")
    return Recipe(
        target,
        model,
        dict(params or {}),
        task=task,
        features=None if features is None else names_of(features),
        drop=names_of(drop),
        categorical=names_of(categorical),
        weight=weight,
        offset=offset,
        positive=positive.item() if isinstance(positive, np.generic) else positive,
        derived=dict(derived or {}),
        folding=Folding(key, time),
    )


def open_training(
    recipe: Recipe, data: Any, valid: Any, reading: Reading, client: "Client | None"
) -> tuple[Source, Source | None]:
    """The training rows and any stopping rows, with the columns of both typed alike."""
    uses: dict[str, Any] = {
        "reading": reading,
        "client": client,
        "like": recipe.start_from,
        "categorical": recipe.categorical,
        "verbatim": tuple(filter(None, [recipe.folding.key])),
    }
    source = open_source(data, **uses)
    return source, None if valid is None else open_source(valid, typed_as=source.schema, **uses)
