"""What the verbs share: how one is declared, the common flags, and what one returns."""

import sys
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import silvics
from silvics.ensembles.errors import suggestion
from silvics.reports.text import safe

if TYPE_CHECKING:
    from silvics.cluster.compute import Compute
    from silvics.cluster.sources import Reading
    from silvics.ensembles.data import Source
    from silvics.ensembles.model import Model
    from silvics.reports.progress import Progress

MODEL_HELP = "name:3, name@production, or a bare name for its newest version."
DATA_HELP = "Parquet or CSV: a file, folder, glob or URL."
KEY_HELP = "In the intervals, treat rows that share it as one draw."
CLUSTER_FLAGS = ("scheduler", "workers", "threads", "memory_limit")
Verbs = Any  # argparse keeps the class private


class Result(NamedTuple):
    """`data` is printed for --json and `text` otherwise. A `failure` is then reported as an error."""

    data: Any
    text: str
    failure: str = ""


class Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def verbs(self) -> Verbs:
        return self.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Each verb refuses its own unknown flags, since only it can offer the nearest."""
        options, unknown = super().parse_known_args(args, namespace)
        if unknown:
            word = unknown[0].partition("=")[0]
            self.error(f"it does not take {word!r}.{self._advice(word)}")
        return options, []

    def _advice(self, word: str) -> str:
        flags = [flag for action in self._actions for flag in action.option_strings]
        if not word.startswith("-"):
            return " A flag takes one value, and a glob needs quotes."
        if "--set" in flags:
            return f"{suggestion(word, flags)} A learner's parameters go as in --set max_depth=6."
        return suggestion(word, flags)

    def error(self, message: str) -> NoReturn:
        ending = "" if message.endswith((".", "?")) else "."
        self.exit(2, f"Error: {self.prog}: {safe(message)}{ending} See `{self.prog} --help`.\n")


class ShowVersion(Action):
    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        print(f"silvics {silvics.__version__}")
        sys.exit()


def verb(verbs: Verbs, name: str, command: Callable[[Namespace], Result]) -> Parser:
    """Declare a verb, with the flags that all have. Its help is its function's docstring."""
    text = command.__doc__ or ""
    parser = verbs.add_parser(name, help=text.partition("\n")[0], description=text)
    parser.set_defaults(command=command)
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")
    parser.add_argument("--store", metavar="URL", help="A folder or s3:// URL. Default: SILVICS_STORE, or ./models.")
    return parser


def pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ArgumentTypeError(f"{text!r} is not a name, '=' and a value")
    return key.strip(), value.strip()


def add_cluster_flags(parser: Parser, default: str = "this process's threads") -> None:
    add = parser.add_argument_group(f"where to run (by default, on {default})").add_argument
    add("--scheduler", metavar="ADDRESS", help="Join the Dask cluster at this address.")
    add("--workers", metavar="N", type=int, help="Start this many worker processes on this machine.")
    add("--threads", metavar="N", type=int, help="Threads for each worker, or for this process.")
    add("--memory-limit", metavar="SIZE", help="Memory for each worker, or for this process, such as 4GB.")


def cluster_flags(options: Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in CLUSTER_FLAGS}


@contextmanager
def working(options: Namespace) -> Iterator[tuple["Compute", "Progress"]]:
    """Where the cluster flags say to work, and a watcher that shows progress."""
    from silvics.cluster.compute import open_compute
    from silvics.reports.progress import progress

    with progress() as watcher, open_compute(**cluster_flags(options)) as compute:
        yield compute, watcher


def add_reading_flags(parser: Parser) -> None:
    add = parser.add_argument_group("reading files (all but the last are for CSV)").add_argument
    add("--separator", metavar="CHAR", help="What separates cells, such as ';' or tab.")
    add("--decimal", metavar="CHAR", help="The decimal mark: '.' or ','.")
    add("--encoding", metavar="NAME", default="utf-8", help="Such as cp1252 or utf-16. Default: utf-8.")
    add("--skip-rows", metavar="N", type=int, help="Lines above the header.")
    add("--missing", metavar="TEXT", action="append", help="Replaces the usual spellings of no value. Repeatable.")
    add("--dates", metavar="ORDER", help="day-first, month-first or a pattern such as %%d/%%m/%%y.")
    add("--absent-as-null", action="store_true", help="A column that only some files have is null in the others.")


def add_data_flags(parser: Parser) -> None:
    """For a verb that passes over data: where to run, and how to read."""
    add_cluster_flags(parser)
    add_reading_flags(parser)


def reading(options: Namespace) -> "Reading":
    from dataclasses import fields

    from silvics.cluster.sources import Reading

    return Reading(**{field.name: getattr(options, field.name) for field in fields(Reading)})


def rows_for(model: "Model", options: Namespace, compute: "Compute", *verbatim: str | None) -> "Source":
    """The verb's data, with its columns typed as in the model's training, and the `verbatim` ones as written."""
    return silvics.Model(model).source(options.data, reading(options), compute.client, verbatim)
