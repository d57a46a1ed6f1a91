"""The errors that users are meant to read. Each message names the cause and ends with the next step."""

from collections.abc import Iterable
from difflib import get_close_matches


class SilvicsError(Exception):
    """The command line prints these without a traceback."""


class InputError(SilvicsError, ValueError):
    """The data or the settings are wrong, so trying again cannot help."""


class StoreError(SilvicsError):
    """A stored model is absent or damaged, or the store refused a change."""


class ClusterError(SilvicsError):
    """The cluster could not finish the work. Trying again may help."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, with a leading space, or nothing if none is near."""
    by_folded = {option.casefold(): option for option in known}
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
