"""The one decorator that compiles a loop, and the disk cache that makes a machine compile it once."""

import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

_ROOT = Path(__file__).parent
_IMPORT = re.compile(r"^from silvics\.ensembles\.([\w.]+) import", re.MULTILINE)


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

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            rtsys.initialize(context)  # Numba's own method also imports all that compiling needs, which takes 0.1 s
            if (compiled := self._load_overload(signature, context)) is not None:
                return compiled
        _announce()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # with nowhere to write, each process compiles for itself
            super().save_overload(signature, compiled)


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
    compiled = njit(function, _nrt=allocates, forceinline=inline, **options)
    if not inner:
        compiled._cache = _Cache(function)
    return compiled
