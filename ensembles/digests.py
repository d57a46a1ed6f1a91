"""A hash of a value's content, which gives models their fingerprints and checkpoints their keys."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa

from silvics.ensembles.packing import flat, to_numpy
from silvics.ensembles.records import ARROW_SCALARS, is_record


def _arrow_content(array: pa.Array) -> tuple[Any, ...]:
    """An array's values without what may vary between equal arrays: offsets, padding and the bytes under nulls."""
    import pyarrow.compute as pc

    byte = np.dtype("uint8")
    nulls = to_numpy(array.is_null().cast(pa.uint8()), byte)
    present = array.drop_null() if array.null_count else array
    if not len(present):
        return (nulls,)
    if pa.types.is_boolean(array.type):
        return nulls, to_numpy(present.cast(pa.uint8()), byte)
    if array.type.num_buffers == 2 and "view" not in str(array.type):
        return nulls, to_numpy(present, np.dtype(f"S{array.type.byte_width}"))
    texts = pa.concat_arrays([present.cast(pa.large_binary())])
    lengths = to_numpy(pc.binary_length(texts), np.dtype("int64"))
    return nulls, lengths, np.frombuffer(texts.buffers()[2] or b"", byte, lengths.sum())


def _feed(value: Any, update: Callable[[Any], None]) -> None:
    match value:
        case np.ndarray():
            if value.dtype.kind not in "biufmMSU":
                raise TypeError(f"An array of dtype {value.dtype} has no digest.")
            if value.dtype.kind == "f" and (missing := np.isnan(value)).any():
                value = np.where(missing, np.nan, value)  # CPUs differ in the sign of the NaNs that they make
            update(f"numpy {value.dtype.str} {value.shape};".encode())
            update(value.ravel().view(np.uint8))
        case Enum():
            _feed(value.value, update)
        case np.generic():
            _feed(value.item(), update)
        case None | int() | float() | str():
            update(f"{json.dumps(value)};".encode())
        case list() | tuple():
            update(f"items {len(value)};".encode())
            for item in value:
                _feed(item, update)
        case Mapping():
            update(b"dict;")
            _feed(sorted(digest(pair) for pair in value.items()), update)
        case pa.Array() | pa.ChunkedArray():
            array = flat(value)
            update(f"arrow {array.type};".encode())
            _feed(_arrow_content(array), update)
        case _ if isinstance(value, ARROW_SCALARS):
            update(b"scalar;")
            _feed(pa.array([value]), update)
        case _ if is_record(value):
            update(f"record {type(value).__name__};".encode())
            fields = [field.name for field in dataclasses.fields(value) if field.compare and field.init]
            _feed([(name, getattr(value, name)) for name in sorted(fields)], update)
        case _:
            raise TypeError(f"A {type(value).__name__} has no digest: it is not a record.")


def digest(value: Any) -> str:
    """A SHA-256 of content alone, however it is stored or ordered in dicts. It skips fields with `compare=False`."""
    hasher = hashlib.sha256()
    _feed(value, hasher.update)
    return hasher.hexdigest()
