"""The door of the Python API: arguments are checked against their annotations, and errors name keywords."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import wraps
from inspect import getmembers, isfunction, signature
from numbers import Integral, Real
from os import PathLike
from types import EllipsisType, NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

from silvics.ensembles.errors import InputError, SilvicsError, suggestion
from silvics.keywords import with_keywords

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

_ALIKE: dict[type, Any] = {int: Integral, float: Real, bytes: bytes | bytearray}
_WORDS = {bool: "True or False", int: "a whole number", float: "a number", str: "text", PathLike: "a path"}
_ONE_COLUMN = ("the name of one column", "Put it in the data.")
_COLUMNS = ("one or more columns, named by text", "Those of an unnamed array are 'x0', 'x1' and so on.")
_MEANINGS = {  # what an argument is, and the next step, where other libraries lead one to expect something else
    "target": ("the name of a column", "To pass X and y apart, use one of the estimators."),
    "model": ("the name of a kind, such as 'forest'", "To use an estimator, call its `fit`."),
    "params": ("a dict", "Write it as in {'max_depth': 6}."),
    "derived": ("a dict of names and expressions as text", "Write it as in {'each': 'a / b'}."),
    "reading": ("a silvics.Reading", "Write it as in Reading(separator=';')."),
    "reference": ("the name of a stored version", "Write it as in 'late:3' or 'late@production'."),
    **dict.fromkeys(["weight", "offset", "key", "time"], _ONE_COLUMN),
    **dict.fromkeys(["features", "drop", "categorical"], _COLUMNS),
}


def _fits(value: Any, annotation: Any) -> bool:
    """Any iterable but text passes for a sequence. What is annotated in quotes is left to the code that imports it."""
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if kind is Literal:
        return isinstance(value, type(parts[0]))
    if kind is Any or not isinstance(kind, type):
        return True
    if kind is Mapping:
        return isinstance(value, kind) and all(_fits(k, parts[0]) and _fits(v, parts[1]) for k, v in value.items())
    if parts and issubclass(kind, Iterable):
        items = value if isinstance(value, Collection) else ()  # a generator can be read only once
        return isinstance(value, Iterable) and not isinstance(value, str) and all(_fits(v, parts[0]) for v in items)
    if kind is bool:
        return isinstance(value, Integral) or getattr(value, "dtype", None) == "bool"
    return isinstance(value, _ALIKE.get(kind, kind))


def _in_words(annotation: Any) -> str:
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        return " or ".join(_in_words(part) for part in parts if part not in (NoneType, EllipsisType))
    if kind is Literal:
        return " or ".join(map(repr, parts))
    if parts and issubclass(kind, Iterable):
        items = "" if parts[-1] is Any else f" of {getattr(parts[-1], '__name__', 'values')}"
        return ("a dict" if kind is Mapping else "a list") + items
    return _WORDS.get(kind) or f"a {kind.__name__}"


def _refusal(name: str, value: Any, annotation: Any) -> InputError:
    """It never shows the value, which may be a column's contents or hold a password."""
    meaning, remedy = _MEANINGS.get(name) or (_in_words(annotation), "Correct it.")
    return InputError(f"`{name}` is {meaning}, and cannot be this {type(value).__name__}. {remedy}")


def public(function: F) -> F:
    """A function that users call: a wrong type gets one clear error, and its errors name keywords in place of flags."""
    parameters = signature(function).parameters
    typed = {name: each for name, each in parameters.items() if each.annotation not in (Any, each.empty)}
    by_position = [name for name, parameter in parameters.items() if parameter.kind == parameter.POSITIONAL_OR_KEYWORD]
    takes_others = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())

    @wraps(function)
    def checked(*values: Any, **named: Any) -> Any:
        for name, value in (*zip(by_position, values), *named.items()):
            if name not in parameters and not takes_others:
                hint = " A learner's parameters go in `params`." if "params" in parameters else ""
                raise TypeError(f"There is no argument {name!r}.{suggestion(name, parameters)}{hint}")
            if name in typed and value is not typed[name].default and not _fits(value, typed[name].annotation):
                raise _refusal(name, value, typed[name].annotation)
        try:
            return function(*values, **named)
        except SilvicsError as error:
            error.args = (with_keywords(str(error)),)
            raise

    return cast(F, checked)


def public_methods(cls: C) -> C:
    """Make `public` the constructor, and each method, own or inherited, whose name has no underscore before it."""
    for name, method in getmembers(cls, isfunction):
        if name == "__init__" or not name.startswith("_"):
            setattr(cls, name, public(method))
    return cls
