"""Opening the data for a fit."""

from typing import TYPE_CHECKING, Any

from silvics.cluster.sources import Reading, open_source
from silvics.ensembles.data import Source
from silvics.ensembles.recipe import Recipe

if TYPE_CHECKING:
    from distributed import Client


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
