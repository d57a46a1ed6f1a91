"""What can go wrong in a job on a worker, and how it reaches the client."""

import pickle
import traceback

from silvics.cluster.remote.stream import pack
from silvics.ensembles.errors import ClusterError, InputError, SilvicsError

TRIES = 4
"""For work that fails in a way that may pass."""


class Abandoned(BaseException):
    """The client no longer wants this work. No `except Exception` in a program can swallow it."""


class LinkError(Exception):
    """The link to the rank `args[0]` failed."""


def worth_retrying(error: BaseException) -> bool:
    """Whether an error may pass, as a network's or an object store's does."""
    return isinstance(error, OSError | ClusterError) and not isinstance(error, InputError)


def portable(error: BaseException, address: str) -> BaseException:
    """The error in a form that the client can load and raise."""
    if isinstance(error, InputError | OSError) and _is_about_access(error):
        return InputError(
            f"Worker {address} lacks a file: {str(error).split('. ')[0]}. Keep it at the same path for the client and "
            "every worker: on a shared file system, or in an object store for which the workers have credentials."
        )
    try:
        (copy,) = pickle.loads(pack(error))
    except Exception:
        copy = None
    if not isinstance(copy, Exception | Abandoned):
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(copy, SilvicsError):
        copy.add_note(f"On worker {address}:\n{''.join(traceback.format_exception(error))}")
    return copy


def _is_about_access(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, FileNotFoundError | PermissionError):
        error = error.__cause__
    return error is not None
