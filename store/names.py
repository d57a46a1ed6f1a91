"""What may name a model, an alias or an attachment, and how a version is referred to."""

import re
from typing import NamedTuple

from silvics.ensembles.errors import InputError

_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,98}[A-Za-z0-9_-])?")


def is_name(text: object) -> bool:
    return isinstance(text, str) and bool(_NAME.fullmatch(text))


def check_name(text: str, what: str = "a model") -> str:
    """Refuse a name that could not stand as one folder's name on any system."""
    if not is_name(text):
        raise InputError(
            f"{str(text)[:120]!r} cannot name {what}. Use up to 100 ASCII letters, digits, '-', '_' and inner dots,"
            " starting with a letter or digit."
        )
    return text


def name_from(text: str) -> str:
    """A valid name that is near to any text."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text)[:100].strip("-_") or "model"


class Reference(NamedTuple):
    """`name:3`, `name@production`, or a bare `name`."""

    name: str
    version: int | None = None
    alias: str | None = None

    @staticmethod
    def parse(text: str) -> "Reference":
        name, mark, rest = (*re.split(r"([:@])", text, maxsplit=1), "", "")[:3]
        check_name(name)
        if mark == "@":
            return Reference(name, alias=check_name(rest, "an alias"))
        if mark and not re.fullmatch(r"[0-9]{1,18}", rest):
            raise InputError(f"A version is a number, as in {name}:3. For an alias, write {name}@production.")
        return Reference(name, int(rest) if mark else None)
