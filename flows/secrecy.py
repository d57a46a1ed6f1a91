"""Keeping credentials out of what a job hands to Prefect, to logs and to the store."""

import os
import re
import traceback

from silvics.ensembles.errors import ClusterError, InputError, SilvicsError
from silvics.store.documents import plain

_LOGIN = re.compile(r"://[^\s/@:]*:[^\s@]*@|://[^\s?]*\?[^\s=/]*=")
_SECRET_NAME = re.compile("SECRET|TOKEN|PASSWORD|ACCESS_KEY|API_KEY|ACCOUNT_KEY|AUTH_STRING|CONNECTION_STRING")
_SHORTEST_SECRET = 8  # shorter values, such as `true`, would blot out ordinary words
_LASTING = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError)


class _Unforeseen(RuntimeError):
    """A bug, with its scrubbed traceback as the text."""


def without_login(address: str) -> str:
    """Refuse an address that holds a password or a signature."""
    if _LOGIN.search(address):
        raise InputError(
            "An address in a job cannot hold a password or a query, since jobs are logged and stored."
            " Put credentials in the environment, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return address


def scrubbed(text: str) -> str:
    """The text without the login of any URL, or the value of any variable that is named like a secret."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name.upper()):
            text = text.replace(value, "***")
    return plain(text)


def scrubbed_error(error: Exception) -> Exception:
    """A like error with no cause and a scrubbed text. An unforeseen one keeps its traceback, as text."""
    if isinstance(error, SilvicsError | _Unforeseen):
        return type(error)(scrubbed(str(error)))
    if isinstance(error, OSError):
        kind = InputError if isinstance(error, _LASTING) else ClusterError
        return kind(scrubbed(f"A file or a service could not be used: {error}. Check it, and run again."))
    if isinstance(error, MemoryError):
        return MemoryError()
    return _Unforeseen(scrubbed("".join(traceback.format_exception(error))))
