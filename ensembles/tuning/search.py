"""What a user asks of a search, declared once for the command line, the API and the job file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from silvics.ensembles.errors import InputError, suggestion
from silvics.ensembles.metrics import NAMES

MOST_TRIALS = 10_000
USUAL_TOLERANCE = 0.02


class Search(BaseModel):
    """`timeout` is in seconds. `tolerance` is in the metric's points, or for a loss a share of a constant's loss."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    method: Literal["tpe", "random", "grid", "gp"] | None = None
    trials: Annotated[int, Field(ge=1, le=MOST_TRIALS)] | None = None
    timeout: Annotated[float, Field(gt=0)] | None = None
    space: dict[str, Any] | None = None
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    metric: str | None = None
    pick: Literal["sweet-spot", "best"] = "sweet-spot"
    tolerance: Annotated[float, Field(ge=0)] | None = None
    prune: bool = True
    batch: Annotated[int, Field(ge=1, le=1000)] = 8


def search_for(given: Mapping[str, Any]) -> Search:
    """Check a user's options."""
    known = Search.model_fields
    for name in given.keys() - known.keys():
        hint = suggestion(name, known) or f" It has {', '.join(known)}."
        raise InputError(f"A search has no option {name!r}.{hint}")
    try:
        search = Search(**given)
    except ValidationError as error:
        fault = error.errors()[0]
        name, wanted = str(fault["loc"][0]), fault["msg"].removeprefix("Input should be ")
        raise InputError(f"A search's {name!r} cannot be {given[name]!r}. Make it {wanted}.") from None
    if search.metric not in (None, *NAMES):
        hint = suggestion(str(search.metric), NAMES) or f" Use one of {', '.join(NAMES)}."
        raise InputError(f"There is no metric {search.metric!r}.{hint}")
    if search.folds and search.method in ("tpe", "gp"):
        raise InputError(f"K-fold search is by grid or at random, not by {search.method}. Change the method.")
    return search
