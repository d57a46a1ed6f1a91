"""Batch scoring in one call."""

import os
from typing import TYPE_CHECKING, Any, Literal

from silvics.arguments import public
from silvics.cluster import scoring
from silvics.cluster.compute import Compute
from silvics.cluster.sources import Reading
from silvics.models import as_model
from silvics.recipes import Names, names_of
from silvics.stores import StoreLike, as_store

if TYPE_CHECKING:
    from distributed import Client


@public
def score(
    model: Any,
    data: Any,
    output: str | os.PathLike[str],
    *,
    keep: Names | None = None,
    explain: bool | Literal["shap", "path"] = False,
    overwrite: bool = False,
    store: StoreLike = None,
    reading: Reading | None = None,
    client: "Client | None" = None,
    threads: int | None = None,
) -> scoring.Scored:
    """Write a folder of Parquet with the `keep` columns, `prediction`, and `probability_<class>` for each class.

    `explain` adds each column's contribution, as `shap_<column>` or `path_<column>`.
    `model` is a model, a fitted estimator, or a reference such as `late@production`, looked up once in `store`.
    """
    model = as_store(store).load(model, serving=True) if isinstance(model, str) else as_model(model)
    keep = names_of(keep)
    source, compute = model.source(data, reading, client, keep), Compute(client, threads)
    method = explain if isinstance(explain, str) else "shap" if explain else None
    return scoring.score(
        model.plain, source, output, compute, keep=keep, explain=method, overwrite=overwrite, version=model.label
    )
