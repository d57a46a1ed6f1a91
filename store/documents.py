"""Values as strict JSON, fit to be kept or printed."""

import math
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

_LOGIN = re.compile(r"(?<=://)[^\s/@]*:[^\s@]*@|(?<=://)[^\s/@]+@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s=/]*=\S*")


def plain(value: Any) -> Any:
    """Dicts, lists and scalars alone, with null for NaN and infinity, and no login or signature left in any URL."""
    match value:
        case None | bool() | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case str():
            return _QUERY.sub(r"\1", _LOGIN.sub("", value)) if "://" in value else value
        case Mapping():
            return {plain(str(key)): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    return plain(value.tolist() if hasattr(value, "tolist") else str(value))
