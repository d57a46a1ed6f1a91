"""The one decorator that compiles a loop, and the disk cache that makes a machine compile it once."""

import fcntl
import gc
import hashlib
import logging
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

from numba import njit
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from silvics.ensembles.compiler import KernelCompiler

_ROOT = Path(__file__).parent
_IMPORT = re.compile(r"^from silvics\.ensembles\.([\w.]+) import", re.MULTILINE)
_PATIENCE_SECONDS, _NAP_SECONDS = 30, 0.02  # for another process that is compiling the same kernel


@cache
def _stamp(path: Path) -> str:
    """A digest of a module and of all that it imports from the engine: Numba alone misses an edit to a callee."""
    text = path.read_text(encoding="utf-8")
    imported = [_ROOT.joinpath(*name.split(".")).with_suffix(".py") for name in _IMPORT.findall(text)]
    return hashlib.sha256("".join([text, *(_stamp(file) for file in imported if file.exists())]).encode()).hexdigest()


@cache
def _announce() -> None:
    logging.getLogger("silvics").warning("Compiling kernels for this machine. Later runs skip this.")


class _Locator:
    """Keeps compiled code in the user's cache folder, since an installed package is often read-only."""

    def __init__(self, source: Path) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self.source, self.folder = source, Path(os.environ.get("NUMBA_CACHE_DIR") or home, "silvics-kernels")

    def get_cache_path(self) -> str:
        return str(self.folder)

    def ensure_cache_path(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)


class _Files(CompileResultCacheImpl):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._lineno = function.__code__.co_firstlineno
        self._locator = _Locator(Path(function.__code__.co_filename))


class _Cache(FunctionCache):
    """One index a signature, because processes that compile at once would race on a shared one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._py_func, self._impl, self._enabled = function, _Files(function), True
        self._cache_path = self._impl.locator.get_cache_path()

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        stamp = _stamp(self._impl.locator.source)
        key = (self._py_func.__qualname__, str(signature), codegen.magic_tuple(), stamp, sys.version)
        name = f"{self._py_func.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"
        self._cache_file = IndexDataCacheFile(self._cache_path, name, stamp)
        return key

    def index_of(self, signature: Any, codegen: Any) -> Path:
        self._index_key(signature, codegen)
        return Path(self._cache_file._index_path)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            rtsys.initialize(context)  # Numba's own method also imports all that compiling needs, which takes 0.1 s
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # with nowhere to write, each process compiles for itself
            super().save_overload(signature, compiled)


def open_lock(index: Path) -> BinaryIO:
    """The file that a process locks while it compiles the kernel of this index."""
    index.parent.mkdir(parents=True, exist_ok=True)
    return index.with_suffix(".lock").open("ab")


def _wait_for_turn(index: Path, held: ExitStack) -> None:
    """Of processes that start together, one compiles a kernel and the others then load it."""
    lock = held.enter_context(open_lock(index))
    for _ in range(round(_PATIENCE_SECONDS / _NAP_SECONDS)):
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # a forked child would keep it past the close
            return
        time.sleep(_NAP_SECONDS)


def _load_or_compile(dispatcher: Any, signature: Any) -> Any:
    with global_compiler_lock, ExitStack() as held:
        index = dispatcher._cache.index_of(signature, dispatcher.targetctx.codegen())
        if not os.path.exists(index):
            _announce()
            with suppress(OSError):
                _wait_for_turn(index, held)
            if gc.isenabled():  # searching the compiler's objects for cycles would take a tenth of its time
                gc.disable()
                held.callback(gc.enable)
        return type(dispatcher).compile(dispatcher, signature)


def kernel(function: Any = None, *, inner: bool = False, inline: bool = False, allocates: bool = False) -> Any:
    """Compile a serial loop that runs without the interpreter's lock, and without `fastmath`, which varies by CPU.

    An `inner` kernel is only called from other kernels, so it needs no Python wrapper and compiles sooner.
    An `inline` one is an inner kernel that is called too often to pay for passing its arrays.
    Unless a kernel `allocates`, it takes all its arrays from the caller and pays for no reference counts.
    """
    if function is None:
        return partial(kernel, inner=inner, inline=inline, allocates=allocates)
    inner = inner or inline
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "no_cpython_wrapper": inner}
    compiled = njit(function, _nrt=allocates, forceinline=inline, pipeline_class=KernelCompiler, **options)
    if not inner:
        compiled._cache, compiled.compile = _Cache(function), partial(_load_or_compile, compiled)
    return compiled
