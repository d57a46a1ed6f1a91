"""`models export` and `import`."""

import csv
import json
from argparse import ArgumentTypeError, Namespace
from contextlib import suppress
from hashlib import sha256
from typing import Any

import silvics
from silvics.cli.options import MODEL_HELP, Result, Verbs, pair, verb
from silvics.cli.versions import version_data
from silvics.ensembles.errors import InputError
from silvics.reports.text import listed, paragraphs, safe

_LIST = "Separate them with commas, or write a JSON list."


def declare(verbs: Verbs) -> None:
    add = verb(verbs, "export", export).add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("--output", metavar="FILE", required=True, help="Ending in .json or .ubj for XGBoost, or in .onnx.")
    add("--format", choices=("xgboost", "onnx"), help="Default: as the ending says.")
    add("--overwrite", action="store_true", help="Replace the file if it exists.")

    importing = verb(verbs, "import", import_model)
    add = importing.add_argument
    add("file", metavar="FILE", help="What XGBoost's save_model wrote, as JSON or UBJSON.")
    add("--name", required=True, help="The name to publish it under.")
    add("--target", metavar="COL", required=True, help="The column that it predicts.")
    add("--all-rounds", action="store_true", help="Keep the rounds after its best_iteration too.")
    add = importing.add_argument_group("what the file lacks, in XGBoost's order").add_argument
    add("--classes", metavar="A,B", type=_values, help=f"The labels of classes 0, 1 and so on. {_LIST}")
    add("--feature", metavar="COL", action="append", help="The name of each feature in turn. Repeatable.")
    add("--categories", metavar="COL=A,B", type=_categories, action="append", help=f"Repeatable. {_LIST}")
    add = importing.add_argument_group(
        "the rows that it never trained on, so that a job's gate can test it"
    ).add_argument
    add("--holdout-key", metavar="COL", help="Those that a job's hold-out by this key sets apart.")
    add("--holdout-share", metavar="SHARE", type=float, default=0.2, help="That hold-out's share. Default: 0.2.")
    add("--holdout-seed", metavar="N", type=int, default=0, help="That hold-out's seed. Default: 0.")
    add("--holdout-time", metavar="COL", help="Those whose time in this column is after --trained-through.")
    add("--trained-through", metavar="TIME", help="The last date, time or number that it trained on.")
    add("--holdout-separate", action="store_true", help="Those of the job's separate test data.")


def _values(text: str) -> list[Any]:
    """Numbers or booleans if all are written as JSON would write them, and otherwise text."""
    with suppress(ValueError, RecursionError):
        return json.loads(text if text.startswith("[") else f"[{text}]")
    if text.startswith('["'):
        raise ArgumentTypeError("that is not a valid JSON list")
    return next(csv.reader([text.replace("\n", " ")], skipinitialspace=True))


def _categories(text: str) -> tuple[str, list[Any]]:
    name, values = pair(text)
    return name, _values(values)


def export(options: Namespace) -> Result:
    """Write a model as an XGBoost or ONNX file.

    The file takes the columns that `model.encode(data)` gives in Python.
    """
    from silvics.cluster.sources.files import shown
    from silvics.ensembles.interchange.columns import Columns

    store = silvics.Store(options.store)
    model = store.load(version := store.resolve(options.model, serving=True))
    written = model.export(options.output, options.format, overwrite=options.overwrite)
    columns, output = Columns(model.plain), shown(options.output)
    data = {"output": output, "format": written, "columns": columns.names, "coded": columns.coded}
    text = f"Wrote {version} to {safe(output)}. It takes the columns of `model.encode(data)`: {listed(columns.names)}."
    return Result(version_data(version) | data | {"classes": model.classes}, text)


def _holdout(options: Namespace) -> dict[str, Any]:
    from silvics.flows.seen import declared

    key, time, through = options.holdout_key, options.holdout_time, options.trained_through
    if not (key or time or through or options.holdout_separate):
        return {}
    if (time is None) != (through is None):
        raise InputError("--holdout-time and --trained-through go together. Pass both.")
    by_key = {"key": key, "share": options.holdout_share, "seed": options.holdout_seed}
    return {"holdout": declared(**by_key, time=time, through=through, separate=options.holdout_separate)}


def import_model(options: Namespace) -> Result:
    """Publish a model that XGBoost trained."""
    from silvics.interchange import from_xgboost, read_file

    store, holdout, content = silvics.Store(options.store), _holdout(options), read_file(options.file)
    model = from_xgboost(
        content,
        target=options.target,
        classes=options.classes,
        features=options.feature,
        categories=dict(options.categories or ()),
        all_rounds=options.all_rounds,
    )
    origin = {"file": options.file, "sha256": sha256(content).hexdigest()}
    version = store.publish(options.name, model, lineage={"imported": origin, **holdout})
    return Result(version_data(version), paragraphs(model.describe(), f"Published {version}."))
