"""Universal Binary JSON, as far as XGBoost writes it. Typed arrays are NumPy arrays.

XGBoost's own reader trusts a file's counts, so a damaged file can crash it. This one only raises ValueError.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

_TYPES = {b"i": "i1", b"U": "u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_DTYPES = {mark: np.dtype(name) for mark, name in _TYPES.items()}
_MARKS = {dtype.newbyteorder("="): mark for mark, dtype in _DTYPES.items()}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def dumps(value: Any) -> bytes:
    return b"".join(_parts(value))


def _whole(number: int) -> bytes:
    return b"L" + number.to_bytes(8, "big", signed=True)


def _sized(text: str) -> bytes:
    return _whole(len(encoded := text.encode())) + encoded


def _parts(value: Any) -> Iterator[bytes]:
    if isinstance(value, dict):
        yield b"{"
        for key, item in value.items():
            yield _sized(key)
            yield from _parts(item)
        yield b"}"
    elif isinstance(value, list):
        yield b"[#" + _whole(len(value))
        for item in value:
            yield from _parts(item)
    elif isinstance(value, np.ndarray):
        mark = _MARKS[value.dtype.newbyteorder("=")]
        yield b"[$" + mark + b"#" + _whole(len(value)) + value.astype(_DTYPES[mark]).tobytes()
    else:
        yield b"S" + _sized(value) if isinstance(value, str) else _whole(value)


def loads(content: bytes) -> Any:
    reader = _Reader(content)
    value = reader.value()
    if reader.at != len(content):
        raise ValueError("more follows its end")
    return value


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content, self.at = content, 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self.content) - self.at:
            raise ValueError("it ends too soon")
        self.at += size
        return self.content[self.at - size : self.at]

    def skips(self, mark: bytes) -> bool:
        found = self.content.startswith(mark, self.at)
        self.at += found
        return found

    def dtype(self) -> np.dtype:
        if (mark := self.take(1)) not in _DTYPES:
            raise ValueError(f"byte {self.at - 1:,} starts no value")
        return _DTYPES[mark]

    def count(self) -> int:
        return int.from_bytes(self.take(self.dtype().itemsize), "big")

    def text(self) -> str:
        return self.take(self.count()).decode()

    def value(self) -> Any:
        mark = self.take(1)
        if mark == b"[":
            return self.array()
        if mark == b"{":
            return {self.text(): self.value() for _ in iter(lambda: self.skips(b"}"), True)}
        if mark == b"S":
            return self.text()
        if mark in _CONSTANTS:
            return _CONSTANTS[mark]
        self.at -= 1
        dtype = self.dtype()
        return np.frombuffer(self.take(dtype.itemsize), dtype).item()

    def array(self) -> Any:
        dtype = self.dtype() if self.skips(b"$") else None
        if not self.skips(b"#"):
            return [self.value() for _ in iter(lambda: self.skips(b"]"), True)]
        if dtype is None:
            return [self.value() for _ in range(self.count())]
        return np.frombuffer(self.take(self.count() * dtype.itemsize), dtype)
