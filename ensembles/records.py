"""Records: frozen dataclasses that can be saved and read back without pickle.

Saved bytes are a header and one zstd frame, which holds a JSON document and then its arrays as an Arrow stream.
In the JSON, lists and plain scalars stand for themselves, and all else is an object whose one key is its kind.
"""

import dataclasses
import importlib
import json
import math
import re
import struct
import sys
import types
import typing
import zlib
from collections.abc import Callable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from silvics.ensembles.errors import InputError, StoreError
from silvics.ensembles.packing import Packer, Unpacker

FORMAT = 1
MAX_ARRAY_BYTES = 8 << 30
MAX_JSON_BYTES = 256 << 20

_MAGIC = b"SILVICS\n"
_HEADER = struct.Struct("<8sIIQQ")  # magic, format, CRC-32 of the frame, bytes of JSON, bytes of Arrow
_OWN_MODULE = re.compile(r"silvics\.(ensembles|cluster|store|flows)(\.[a-z]\w*)+")
ARROW_SCALARS = (bytes, date, time, timedelta, Decimal)
_ALIKE: dict[type, Any] = {
    bool: (bool, np.bool_),
    int: (int, np.integer),
    float: (float, int, np.floating, np.integer),
    pa.Array: (pa.Array, pa.ChunkedArray),
}
_RECORDS: dict[str, type] = {}

T = TypeVar("T", bound=type)


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def record(kind: T) -> T:
    """Let a frozen dataclass be saved. Saved models name it by module and class, and may lack fields with defaults."""
    if not dataclasses.is_dataclass(kind) or not kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        raise TypeError(f"{kind.__name__} must be a frozen dataclass.")
    _RECORDS[_name(kind)] = kind
    return kind


def is_record(value: Any) -> bool:
    return _RECORDS.get(_name(type(value))) is type(value)


def _checker(annotation: Any) -> Callable[[Any], bool]:
    """A test of whether a value is what the annotation says."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Literal:
        return lambda value: isinstance(value, str | int | None) and value in arguments
    if origin in (typing.Union, types.UnionType):
        options = [_checker(argument) for argument in arguments]
        return lambda value: any(option(value) for option in options)
    if origin is Any or not isinstance(origin, type):
        return lambda value: True
    if getattr(origin, "_is_protocol", False):
        members = [name for name in dir(origin) if not name.startswith("_")]
        return lambda value: is_record(value) and all(hasattr(value, name) for name in members)
    if not arguments or origin is np.ndarray:
        accepted = _ALIKE.get(origin, origin)
        return lambda value: isinstance(value, accepted)
    parts = [_checker(argument) for argument in arguments]
    if issubclass(origin, Mapping):
        return lambda value: isinstance(value, origin) and all(parts[0](k) and parts[1](v) for k, v in value.items())
    if origin is tuple and arguments[-1] is not Ellipsis:
        return lambda value: (
            isinstance(value, tuple) and len(value) == len(parts) and all(fits(v) for fits, v in zip(parts, value))
        )
    return lambda value: isinstance(value, origin) and all(map(parts[0], value))  # type: ignore[call-overload]


@cache
def _checkers(kind: type) -> dict[str, Callable[[Any], bool]]:
    hints = typing.get_type_hints(kind)
    return {field.name: _checker(hints[field.name]) for field in dataclasses.fields(kind) if field.init}


def _checked(kind: type, fields: dict[str, Any]) -> dict[str, Any]:
    checkers = _checkers(kind)
    for name, value in fields.items():
        if name not in checkers or not checkers[name](value):
            raise TypeError(f"{kind.__name__}.{name} cannot be this {type(value).__name__}")
    return fields


def _encode(value: Any, packer: Packer) -> Any:
    match value:
        case np.ndarray():
            return {"numpy": packer.numpy(value)}
        case Enum():
            return {"enum": [_name(type(value)), value.value]}
        case np.generic():
            return _encode(value.item(), packer)
        case None | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else {"float": repr(value)}
        case list():
            return [_encode(item, packer) for item in value]
        case tuple() if type(value) is tuple:
            return {"tuple": [_encode(item, packer) for item in value]}
        case Mapping():
            return {"dict": [[_encode(key, packer), _encode(item, packer)] for key, item in value.items()]}
        case pa.Array() | pa.ChunkedArray():
            return {"arrow": packer.arrow(value)}
    if isinstance(value, ARROW_SCALARS):
        return {"scalar": packer.arrow(pa.array([value]))}
    if not is_record(value):
        raise TypeError(f"A {type(value).__name__} cannot be saved: it is not a record.")
    kind: type = type(value)
    fields = _checked(kind, {name: getattr(value, name) for name in _checkers(kind)})
    return {"record": [_name(kind), {name: _encode(item, packer) for name, item in fields.items()}]}


def _find(name: str) -> Any:
    """What a saved name stands for, or None. Only this package's own modules are ever imported."""
    module, _, attribute = name.partition(":")
    if module not in sys.modules and _OWN_MODULE.fullmatch(module):
        importlib.import_module(module)
    return _RECORDS.get(name) or vars(sys.modules.get(module, types)).get(attribute)


def _decode(node: Any, unpacker: Unpacker) -> Any:
    if isinstance(node, list):
        return [_decode(item, unpacker) for item in node]
    if not isinstance(node, dict):
        return node
    (tagged,) = node.items()
    match tagged:
        case "numpy", list(place):
            return unpacker.numpy(*place)
        case "record", [str(name), dict(fields)]:
            kind = _find(name)
            if name not in _RECORDS:
                raise ValueError(f"it holds a {name!r}, which this version of Silvics does not know")
            return kind(**_checked(kind, {field: _decode(item, unpacker) for field, item in fields.items()}))
        case "tuple", list(items):
            return tuple([_decode(item, unpacker) for item in items])
        case "dict", list(pairs):
            return {_decode(key, unpacker): _decode(item, unpacker) for key, item in pairs}
        case "float", str(text):
            return float(text)
        case "arrow", list(place):
            return unpacker.arrow(*place)
        case "scalar", list(place):
            return unpacker.arrow(*place)[0].as_py()
        case "enum", [str(name), value] if issubclass(kind := _find(name), Enum):
            return {member.value: member for member in kind}[value]
    raise ValueError("it holds a value of an unknown kind")


def seal(document: bytes, arrays: bytes | pa.Buffer) -> bytes:
    """Saved bytes from their JSON and their Arrow stream."""
    document += b" " * (-len(document) % 8)  # Arrow's buffers must stay aligned
    frame = pa.Codec("zstd", 3).compress(b"".join([document, arrays]))
    return b"".join([_HEADER.pack(_MAGIC, FORMAT, zlib.crc32(frame), len(document), len(arrays)), frame])


def unseal(data: bytes) -> tuple[bytes, pa.Buffer]:
    """The JSON and the Arrow stream in saved bytes."""
    if len(data) < _HEADER.size or data[: len(_MAGIC)] != _MAGIC:
        raise ValueError("it is not a Silvics file")
    _, version, checksum, json_bytes, arrow_bytes = _HEADER.unpack_from(data)
    if version != FORMAT:
        raise StoreError(f"The file has format {version}, and this Silvics reads format {FORMAT}. Upgrade Silvics.")
    frame = memoryview(data)[_HEADER.size :]
    if zlib.crc32(frame) != checksum:
        raise ValueError("its checksum is wrong")
    if json_bytes > MAX_JSON_BYTES or arrow_bytes > MAX_ARRAY_BYTES:
        raise ValueError("it passes the size limit")
    body = pa.Codec("zstd").decompress(frame, json_bytes + arrow_bytes)
    return body[:json_bytes].to_pybytes(), body[json_bytes:]


def dumps(value: Any) -> bytes:
    """Save records, tuples, lists, dicts, scalars, and NumPy and Arrow arrays, nested in any way."""
    packer = Packer()
    document = json.dumps(_encode(value, packer), separators=(",", ":")).encode()
    if len(document) > MAX_JSON_BYTES or packer.unpacked_bytes > MAX_ARRAY_BYTES:
        raise InputError(
            f"The model is too large to save: the limit is {MAX_ARRAY_BYTES >> 30} GiB in memory."
            " Lower n_estimators, or raise min_samples_leaf."
        )
    return seal(document, packer.stream())


def loads(data: bytes) -> Any:
    """What `dumps` saved, with each record's annotations and own checks applied. Any damage is a `StoreError`."""
    try:
        document, arrays = unseal(data)
        return _decode(json.loads(document), Unpacker(arrays, MAX_ARRAY_BYTES))
    except StoreError:
        raise
    except Exception as error:  # damaged content can make a record's check fail in any way
        reason = str(error)[:200].rstrip(".") or type(error).__name__
        raise StoreError(f"The saved file is damaged: {reason}. Restore it from a copy, or train again.") from error
