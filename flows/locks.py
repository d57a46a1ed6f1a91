"""Taking turns among this machine's processes. A lock ends with its holder, however that ends."""

import fcntl
import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prefect.settings import get_current_settings


@contextmanager
def alone(name: str, notice: str) -> Iterator[None]:
    """Hold the lock of this name, giving the notice if that takes a wait."""
    folder = get_current_settings().home / "silvics"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / f"{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:24]}.lock", "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            logging.getLogger("silvics").warning(notice)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
