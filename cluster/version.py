"""Which Silvics this is. Workers and checkpoints must match the client's, or the model would not be exact."""

from functools import cache
from importlib import metadata


@cache
def version() -> str:
    return metadata.version("silvics")
