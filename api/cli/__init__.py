"""The command line. Each module in `_GROUPS` declares its verbs, and imports what they need only when one runs."""

import atexit
import gc
import json
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout

from silvics.cli import combining, explaining, jobs, models, reporting, scoring, training, tuning
from silvics.cli.options import Parser, ShowVersion
from silvics.ensembles.errors import SilvicsError
from silvics.keywords import flags_kept
from silvics.reports.text import safe

_GROUPS = (jobs, training, tuning, combining, scoring, explaining, reporting, models)
FAILED, INTERRUPTED = 1, 130


def parser() -> Parser:
    root = Parser(prog="silvics", description="Train, store and score tree ensembles, on a laptop or a Dask cluster.")
    root.add_argument("--version", action=ShowVersion, nargs=0, help="Show the version and exit.")
    verbs = root.verbs()
    for group in _GROUPS:
        group.declare(verbs)
    return root


def _run(options: Namespace) -> None:
    prints = sys.stderr if options.json else sys.stdout  # a library's prints must not spoil the JSON
    with flags_kept(), redirect_stdout(prints):
        result = options.command(options)
    if options.json:
        from silvics.store.documents import plain

        print(json.dumps(plain(result.data), indent=2), flush=True)
    elif result.text:
        print(result.text, flush=True)
    if result.failure:
        raise SilvicsError(result.failure)


def _fail(message: str, status: int = FAILED) -> int:
    print(*map(safe, message.split("\n")), sep="\n", file=sys.stderr)
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = parser().parse_args(arguments)
    if arguments is None:  # the process is ours, and collecting among imports and at exit is a quarter of a small job
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers and servers are shut down
    try:
        _run(options)
    except KeyboardInterrupt:
        return _fail("Interrupted.", INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python fails again as it exits
        return FAILED
    except (SilvicsError, OSError) as error:
        return _fail(f"Error: {error}")
    except MemoryError:
        return _fail("Error: This machine ran out of memory. Pass a lower --memory-limit, or use a cluster.")
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0
