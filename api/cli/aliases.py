"""`models promote`, `rollback`, `release` and `history`."""

from argparse import Namespace
from typing import TYPE_CHECKING

import silvics
from silvics.cli.options import MODEL_HELP, Result, Verbs, verb
from silvics.ensembles.errors import InputError
from silvics.reports.history import history_text

if TYPE_CHECKING:
    from silvics.store import Entry


def declare(verbs: Verbs) -> None:
    promoting, rolling = verb(verbs, "promote", promote), verb(verbs, "rollback", rollback)
    releasing = verb(verbs, "release", release)
    promoting.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    promoting.add_argument("--expect", metavar="N", type=int, help="Move only from this version. 0 means a new alias.")
    rolling.add_argument("--to", metavar="N", type=int, help="The version to go back to. Default: the one before.")
    for parser in (rolling, releasing, verb(verbs, "history", history)):
        parser.add_argument("model", metavar="NAME[@ALIAS]", help="The model's name, and perhaps one of its aliases.")
    for parser in (promoting, rolling, releasing):
        parser.add_argument("--alias", help="Default: production.")
        parser.add_argument("--why", "--reason", metavar="TEXT", default="", help="Kept in the history.")


def _name_and_alias(options: Namespace) -> tuple[str, str]:
    from silvics.store.names import Reference

    name, version, alias = Reference.parse(options.model)
    if version is not None or (alias and options.alias not in (None, alias)):
        raise InputError(
            f"Name one alias and no version, as in {name}@production. To roll back to a version, add --to."
        )
    return name, alias or options.alias or "production"


def _outcome(store: "silvics.Store", name: str, alias: str, entry: "Entry | None") -> Result:
    now = store.catalog(name).alias(alias)
    previous = entry.details.get("previous") if entry else None
    text = f"{name}@{alias} points to version {now.version}" + (f", in place of {previous}." if previous else ".")
    if now.held:
        text += f" It is held against the gate until `silvics models release {name}@{alias}`."
    elif entry and entry.action == "release":
        text += " The gate may move it again."
    data = {"name": name, "alias": alias, "version": now.version, "previous": previous, "held": now.held}
    return Result(data | {"changed": entry is not None}, text)


def promote(options: Namespace) -> Result:
    """Point an alias at a version."""
    store, alias = silvics.Store(options.store), "production" if options.alias is None else options.alias
    version = store.resolve(options.model)
    expected = ... if options.expect is None else options.expect or None
    entry = store.promote(version.name, version, alias, expected=expected, why=options.why)
    return _outcome(store, version.name, alias, entry)


def rollback(options: Namespace) -> Result:
    """Move an alias back, and hold it there against the gate until it is released."""
    store, (name, alias) = silvics.Store(options.store), _name_and_alias(options)
    return _outcome(store, name, alias, store.rollback(name, alias, to=options.to, why=options.why))


def release(options: Namespace) -> Result:
    """Let the gate move an alias again after a rollback."""
    store, (name, alias) = silvics.Store(options.store), _name_and_alias(options)
    return _outcome(store, name, alias, store.release(name, alias, why=options.why))


def history(options: Namespace) -> Result:
    """Show who changed a name or an alias, when and why."""
    from silvics.store.names import Reference

    name, version, alias = Reference.parse(options.model)
    entries = [entry for entry in silvics.Store(options.store).history(name, alias) if version in (None, entry.version)]
    return Result(entries, history_text(entries))
