"""`train`."""

import json
import tomllib
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from silvics.cli.options import DATA_HELP, Parser, Result, Verbs, add_data_flags, pair, reading, verb, working
from silvics.cli.versions import name_to_publish, version_data
from silvics.reports.metrics import metrics_text
from silvics.reports.text import lines, paragraphs, safe, size_text

if TYPE_CHECKING:
    from silvics.ensembles.recipe import Recipe

KINDS = "boosting (the default), forest, extra-trees, bagging, adaboost, tree or linear"
_COLUMN_FLAGS = ("task", "positive", "features", "drop", "categorical", "weight", "offset", "key", "time")
_WORDS = {"none": None, "null": None, "true": True, "false": False}


def declare(verbs: Verbs) -> None:
    parser = verb(verbs, "train", train)
    add_recipe_flags(parser)
    add = parser.add_argument
    add("--valid", metavar="DATA", help="Rows to measure the model on, which also decide when boosting stops.")
    add("--start-from", metavar="MODEL", help="Add rounds to this stored boosted model.")
    add_data_flags(parser)


def add_recipe_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=DATA_HELP)
    add("--target", metavar="COL", required=True, help="The column to predict.")
    add("--model", metavar="KIND", default="boosting", help=f"One of {KINDS}.")
    add("--name", help="The name to publish under. Default: the target's.")
    add("--set", metavar="KEY=VALUE", type=pair, action="append", default=[], help="A parameter. Repeatable.")
    add("--task", choices=["classification", "regression"], help="Needed for integers with 3 to 20 values.")
    add("--positive", metavar="LABEL", help="The positive one of two classes. Default: the last.")

    add = parser.add_argument_group("columns (the first four can be repeated)").add_argument
    add("--feature", dest="features", metavar="COL", action="append", help="Learn only from the columns so named.")
    add("--drop", metavar="COL", action="append", default=[], help="Leave a column out.")
    add("--categorical", metavar="COL", action="append", default=[], help="Treat a column's numbers as categories.")
    add("--derive", metavar="NAME=EXPR", type=pair, action="append", default=[], help="Add one, as in 'a=b / c'.")
    add("--weight", metavar="COL", help="Each row's weight.")
    add("--offset", metavar="COL", help="Added to each row's margin, such as the log of an exposure.")
    add("--key", metavar="COL", help="Keep rows that share it together in early stopping and target statistics.")
    add("--time", metavar="COL", help="Stop early on the latest rows, and let no later row inform an earlier one.")


def typed(text: str) -> Any:
    """A number, a truth value, None, a JSON or TOML list or table, or else the text itself."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for parse in (int, float, json.loads, lambda text: tomllib.loads(f"value = {text}")["value"]):
        with suppress(ValueError, RecursionError):
            return parse(text)
    return text


def recipe_of(options: Namespace) -> "Recipe":
    from silvics import recipes

    params = {key: typed(value) for key, value in options.set}
    columns = {name: getattr(options, name) for name in _COLUMN_FLAGS}
    recipe = recipes.recipe_of(options.target, options.model, params, derived=dict(options.derive), **columns)
    _ = recipe.settings  # a wrong parameter is refused before any cluster starts
    return recipe


def train(options: Namespace) -> Result:
    """Train a model, measure it and publish it as the next version of its name."""
    from silvics.cluster.evaluation import evaluate
    from silvics.flows import stages
    from silvics.flows.lineage import Trained, files_of
    from silvics.recipes import open_training
    from silvics.store import Store

    store, recipe = Store(options.store), recipe_of(options)
    name = name_to_publish(store, options.name, options.target)
    lineage = {}
    if options.start_from:
        start = Trained.stored(store, store.resolve(options.start_from))
        recipe, lineage = replace(recipe, start_from=start.model), start.as_start
    with working(options) as (compute, watcher):
        source, valid = open_training(recipe, options.data, options.valid, reading(options), compute.client)
        model = stages.train(
            recipe, source, valid=valid, compute=compute, watcher=watcher, on_summary=watcher.summarise
        )
        if valid is None:
            study = stages.studied(model, source, "train", compute)
        else:
            measured = evaluate(model, valid, compute, key=options.key if options.key in valid.schema.names else None)
            study = stages.studied(model, valid, "valid", compute, evaluation=measured, training=source)
    lineage["files"] = files_of(source)
    version, card = store.publish(name, model, lineage=lineage, attachments=study), model.card
    published = f"Published {version} to {safe(store.url)} ({size_text(version.size_bytes)}, {card.seconds:.1f} s)."
    text = paragraphs(metrics_text(card.metrics), lines(card.notes), published)
    warnings = card.data.warnings if card.data else ()
    return Result(version_data(version) | {"seconds": card.seconds, "params": card.params, "warnings": warnings}, text)
