"""Messages name the command line's flags. For a caller in Python, they are reworded to name its keyword arguments."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_FLAG = re.compile(
    r"""
    (?<!\w)'[^']*' | `[^`]*` | as\ in\ --categories  # users' text, commands and an example stay as they are
    | Repeat\ --(?P<repeated>\w+)\ for\ each\ column
    | (?<![^\s(])--(?P<flag>[a-z][a-z-]*)
      (?:\ (?P<value>
          (?<=pass\ --drop\ ).+(?=\.$) | (?<=pass\ --categorical\ ).+(?=\.$)  # a column, which ends the message
        | classification | regression | boosting | day-first | month-first | %\S*\w | '[.,]'
      ))?
    """,
    re.VERBOSE,
)
_READING = ("separator", "decimal", "encoding", "skip_rows", "missing", "dates")

# The flags whose keyword is not simply their name. `{}` stands for the value.
KEYWORDS = {
    "absent_as_null": "reading=Reading(absent_as_null=True)",
    "explain_method": "--explain-method",  # its message gives both forms
    "feature": "`features`",
    "local_directory": "--local-directory",  # a flag of Dask's
    "memory_limit": "the memory limit",
    "overwrite": "overwrite=True",
    **{name: f"reading=Reading({name}={{}})" for name in _READING},
}

_on_command_line = ContextVar("on_command_line", default=False)


@contextmanager
def flags_kept() -> Iterator[None]:
    """For the command line, which also calls the Python API."""
    before = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(before)


def with_keywords(message: str, keywords: Mapping[str, str] = KEYWORDS) -> str:
    """`pass --drop zip.` becomes `pass drop='zip'.`"""

    def keyword(flag: str, value: str | None) -> str:
        name, literal = flag.replace("-", "_"), value if flag == "decimal" else value and repr(value)
        if name in keywords:
            return keywords[name].format(literal or "...")
        return f"{name}={literal}" if literal else f"`{name}`"

    def reworded(found: re.Match[str]) -> str:
        if found["repeated"]:
            return f"Give {keyword(found['repeated'], None)} a list of columns"
        return keyword(found["flag"], found["value"]) if found["flag"] else found[0]

    return message if _on_command_line.get() else _FLAG.sub(reworded, message)
