"""Compiling a slow kernel in a second process, since Numba compiles only one at a time in each."""

import atexit
import fcntl
import gc
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from threading import Thread
from typing import Any

from numba import typeof
from numba.core.compiler_lock import global_compiler_lock

from silvics.ensembles.kernels import open_lock

BlankCall = Callable[[], tuple[Any, ...]]
"""A module's function that returns a kernel, and then arguments of the types that it will be called with."""

_SCRIPT = f"import sys; from {__name__} import _compile; _compile(*sys.argv[1:])"


def compile_aside(blank_call: BlankCall) -> bool:
    """Returns whether a process was started, as none is for a kernel in the cache.

    It inherits the kernel's lock, so callers wait for it. If it fails, they compile for themselves.
    """
    dispatcher, *arguments = blank_call()
    with global_compiler_lock, suppress(OSError):
        index = dispatcher._cache.index_of(tuple(map(typeof, arguments)), dispatcher.targetctx.codegen())
        if index.exists():
            return False
        with open_lock(index) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            process = subprocess.Popen(
                [sys.executable or "", "-P", "-c", _SCRIPT, blank_call.__module__, blank_call.__name__],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )
        atexit.register(process.kill)
        Thread(target=process.wait, daemon=True).start()
        return True
    return False


def _compile(module: str, name: str) -> None:
    gc.disable()
    dispatcher, *arguments = getattr(import_module(module), name)()
    type(dispatcher).compile(dispatcher, tuple(map(typeof, arguments)))
    os._exit(0)  # others wait for the lock, and need not wait for the compiler's objects to be freed
