"""`models`: listing and showing versions. Its other verbs are declared by the modules in `_GROUPS`."""

from argparse import Namespace
from typing import TYPE_CHECKING

import silvics
from silvics.cli import aliases, comparing, interchange, upkeep
from silvics.cli.options import MODEL_HELP, Result, Verbs, verb
from silvics.cli.versions import version_data
from silvics.reports.history import history_text
from silvics.reports.lineup import lineup_data
from silvics.reports.metrics import most_trusted
from silvics.reports.text import cell, facts, in_brief, listed, paragraphs, safe, size_text, table

if TYPE_CHECKING:
    from silvics.store import Catalog, Version

_GROUPS = (comparing, aliases, upkeep, interchange)
_RECENT = 5


def declare(verbs: Verbs) -> None:
    about = "List, show, compare, promote, export and import models, and look after the store."
    inner = verbs.add_parser("models", help=about, description=about).verbs()
    verb(inner, "list", list_versions).add_argument("name", metavar="NAME", nargs="?", help="Only this name, in full.")
    verb(inner, "show", show).add_argument("model", metavar="MODEL", help=MODEL_HELP)
    for group in _GROUPS:
        group.declare(inner)


def _headline(version: "Version") -> str:
    if (split := most_trusted(version.metrics)) is None:
        return ""
    metric, value = next(iter(version.metrics[split].items()))
    return f"{split} {safe(metric)} {cell(value)}"


def _aliases(catalog: "Catalog", version: "Version") -> str:
    return ", ".join(alias + " (held)" * catalog.aliases[alias].held for alias in catalog.aliases_of(version.version))


def list_versions(options: Namespace) -> Result:
    """List versions with their aliases."""
    store = silvics.Store(options.store)
    catalogs = [store.known(options.name)] if options.name else list(map(store.catalog, store.names()))
    data, rows = [], []
    for catalog in catalogs:
        versions = catalog.versions
        for place, version in enumerate(versions, 1):
            data.append(version_data(version, catalog))
            if (named := _aliases(catalog, version)) or options.name or place > len(versions) - _RECENT:
                size, time = size_text(version.size_bytes), version.time[:16].replace("T", " ")
                rows.append([version, named, version.learner, version.rows, _headline(version), size, time])
    text = table(["model", "aliases", "learner", "rows", "metric", "size", "published (UTC)"], rows)
    older = (
        f"{len(data) - len(rows):,} more are older: see `silvics models list NAME`." if len(data) > len(rows) else ""
    )
    return Result(data, paragraphs(text, older) or f"There are no models in {safe(store.url)}.")


def show(options: Namespace) -> Result:
    """Show a version: its settings, data, metrics, lineage and history."""
    store = silvics.Store(options.store)
    version = store.resolve(options.model)
    model, lineage, catalog = store.load(version), store.lineage(version), store.catalog(version.name)
    history = catalog.history_of(version.version)
    data = version_data(version, catalog) | {
        "target": model.target,
        "classes": model.classes,
        "inputs": model.inputs,
        "params": model.params,
        "seconds": model.plain.card.seconds,
        "notes": model.plain.card.notes,
        "data": model.plain.card.data,
        "lineup": lineup_data(model.plain.card),
        "curves": model.curves,
        "lineage": lineage,
        "history": history,
    }
    about = {
        "model": version,
        "aliases": _aliases(catalog, version),
        "size": size_text(version.size_bytes),
        "attachments": listed(version.attachments),
    }
    origin = {key.replace("_", " "): in_brief(value) for key, value in lineage.items() if key != "settings"}
    return Result(data, paragraphs(facts(about), model.describe(), facts(origin), history_text(history)))
