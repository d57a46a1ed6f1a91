"""Many arrays in one Arrow IPC stream: a batch of one row, with a list column for each storage type.

Arrays of one type lie end to end in their column, and are read back in the order in which they were added.
Only buffers cross between NumPy and Arrow here, because Arrow's own conversions import pandas.
"""

import math
import struct
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

_INTEGERS = [np.dtype(name) for name in ("uint8", "int8", "uint16", "int16", "uint32", "int32", "int64")]
_WORTH_SHRINKING = 256  # shorter arrays gain less than their description costs
_KINDS = "biufmMSU"


def _to_arrow(values: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def to_numpy(array: pa.Array, dtype: np.dtype) -> np.ndarray:
    """A read-only view of a fixed-width array that has no nulls."""
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)


def _narrowed(values: np.ndarray) -> np.ndarray:
    """The same numbers in the fewest bytes from which every bit comes back."""
    low, high = values.min().item(), values.max().item()
    fitting = [dtype for dtype in _INTEGERS if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max][:1]
    if values.dtype.kind != "f":
        return values.astype(fitting[0]) if fitting else values
    bits = f"u{values.itemsize}"
    for dtype in [*fitting, np.dtype("float32")]:
        with np.errstate(all="ignore"):
            head = values[:64]
            if dtype.itemsize < values.itemsize and (head.astype(dtype) == head)[head == head].all():
                narrow = values.astype(dtype)
                if np.array_equal(narrow.astype(values.dtype).view(bits), values.view(bits)):
                    return narrow
    return values


def _tabled(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct values and each one's code, where values repeat enough for that to be smaller."""
    bits = np.dtype(f"u{values.itemsize}")
    head = np.sort(values[: 1 << 18].view(bits))
    if np.count_nonzero(head[1:] != head[:-1]) > len(head) // 2:
        return None
    coded = _to_arrow(values.view(bits)).dictionary_encode()
    table = to_numpy(coded.dictionary, values.dtype)
    codes = _narrowed(to_numpy(coded.indices, np.dtype("int32")))
    return (table, codes) if table.nbytes + codes.nbytes < values.nbytes else None


def flat(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The same values in one chunk, without a dictionary."""
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    if pa.types.is_nested(array.type):
        raise TypeError(f"A record cannot hold a nested array of type {array.type}.")
    return array


class Packer:
    """Each method takes an array and returns its place, as JSON."""

    def __init__(self) -> None:
        self._numbers: dict[np.dtype, list[np.ndarray]] = defaultdict(list)
        self._arrows: dict[str, list[pa.Array]] = defaultdict(list)
        self.unpacked_bytes = 0

    def _run(self, values: np.ndarray) -> list[Any]:
        self._numbers[values.dtype].append(values)
        return [values.dtype.str, len(values)]

    def numpy(self, array: np.ndarray) -> list[Any]:
        """[dtype, shape, values] or [dtype, shape, table, codes], where each run is [column, length]."""
        if array.dtype.kind not in _KINDS:
            raise TypeError(f"A record cannot hold an array of dtype {array.dtype}.")
        self.unpacked_bytes += array.nbytes
        values = array.ravel()
        runs: tuple[np.ndarray, ...] = (values,)
        if array.dtype.kind not in "iuf":
            runs = (values.view(np.uint8),)
        elif len(values) >= _WORTH_SHRINKING:
            values = _narrowed(values)
            runs = (values.itemsize > 2 and _tabled(values)) or (values,)
        return [array.dtype.str, array.shape, *map(self._run, runs)]

    def arrow(self, array: pa.Array | pa.ChunkedArray) -> list[Any]:
        array = flat(array)
        self.unpacked_bytes += array.nbytes
        self._arrows[str(array.type)].append(array)
        return [str(array.type), len(array)]

    def stream(self) -> pa.Buffer:
        columns = {dtype.str: _to_arrow(np.concatenate(runs)) for dtype, runs in self._numbers.items()}
        columns |= {name: pa.concat_arrays(runs) for name, runs in self._arrows.items()}
        lists = [
            pa.LargeListArray.from_arrays(_to_arrow(np.array([0, len(column)])), column) for column in columns.values()
        ]
        schema = pa.schema([(name, column.type) for name, column in zip(columns, lists)])
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, schema) as writer:
            writer.write_batch(pa.RecordBatch.from_arrays(lists, schema=schema))
        return sink.getvalue()


def _is_compressed(message: pa.ipc.Message) -> bool:
    """Arrow would inflate such a batch without bound, and does not say that it is one, so read its flatbuffer."""
    data = message.metadata.to_pybytes()

    def field(pointer: int, number: int) -> int:
        table = pointer + struct.unpack_from("<I", data, pointer)[0]
        slots = table - struct.unpack_from("<i", data, table)[0]
        present = 4 + 2 * number < struct.unpack_from("<H", data, slots)[0]
        offset = struct.unpack_from("<H", data, slots + 4 + 2 * number)[0] if present else 0
        return offset and table + offset

    return message.metadata_version != pa.ipc.MetadataVersion.V5 or bool(field(field(0, 2), 3))


class Unpacker:
    """Reads what a `Packer` wrote, trusting none of it, into arrays that together take at most `room` bytes."""

    def __init__(self, stream: pa.Buffer, room: int) -> None:
        first, second = pa.ipc.MessageReader.open_stream(stream)
        if _is_compressed(second):
            raise ValueError("its arrays are compressed twice")
        batch = pa.ipc.read_record_batch(second, pa.ipc.read_schema(first))
        for column in batch.schema.types:
            if not pa.types.is_large_list(column) or column.value_type.num_fields:
                raise ValueError("it holds a nested array")
        batch.validate(full=True)
        self._columns = {name: column.values for name, column in zip(batch.schema.names, batch.columns)}
        self._numbers: dict[str, np.ndarray] = {}
        self._taken: Counter[str] = Counter()
        self._room = room

    def _spend(self, size_bytes: int) -> None:
        self._room -= size_bytes
        if self._room < 0:
            raise ValueError("its arrays pass the size limit")

    def _take(self, column: str, length: int) -> slice:
        start = self._taken[column]
        if not 0 <= length <= len(self._columns[column]) - start:
            raise ValueError("an array is cut short")
        self._taken[column] += length
        return slice(start, start + length)

    def _run(self, column: str, length: int) -> np.ndarray:
        if column not in self._numbers:
            dtype = np.dtype(column)
            if dtype.kind not in "iuf" or self._columns[column].type != pa.from_numpy_dtype(dtype):
                raise ValueError("an array has the wrong type")
            self._numbers[column] = to_numpy(self._columns[column], dtype)
        return self._numbers[column][self._take(column, length)]

    def numpy(self, name: str, shape: list[int], values: list[Any], codes: list[Any] | None = None) -> np.ndarray:
        dtype = np.dtype(name)
        if dtype.kind not in _KINDS or not dtype.isnative or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError("an array has the wrong type or shape")
        run = self._run(*values)
        self._spend(max(math.prod(shape), len(run), codes[1] if codes else 0) * dtype.itemsize)
        if dtype.kind == "b":
            return (run != 0).reshape(shape)
        array = run.astype(dtype) if dtype.kind in "iuf" else run.copy().view(dtype)
        return (array if codes is None else array[self._run(*codes)]).reshape(shape)

    def arrow(self, column: str, length: int) -> pa.Array:
        run = self._columns[column][self._take(column, length)]
        self._spend(max(run.nbytes, length))
        return pa.concat_arrays([run])  # a copy, so that it does not keep the whole stream alive
