"""`tune`."""

import re
from argparse import Namespace
from typing import Any

from silvics.cli.combining import publish_ensemble
from silvics.cli.options import Result, Verbs, add_data_flags, pair, reading, verb, working
from silvics.cli.training import add_recipe_flags, recipe_of, typed
from silvics.cli.versions import name_to_publish, version_data
from silvics.ensembles.combining.method import Method
from silvics.ensembles.errors import InputError
from silvics.reports.metrics import metrics_text
from silvics.reports.text import paragraphs, safe


def declare(verbs: Verbs) -> None:
    parser = verb(verbs, "tune", tune)
    add_recipe_flags(parser)
    add = parser.add_argument_group("the search (a parameter given with --set is held fixed)").add_argument
    add("--trials", metavar="N", type=int, help="The most trials. Default: 50, or a whole grid.")
    add("--timeout", metavar="TIME", type=typed, help="Start no trial after so many seconds, or such as 10min or 2h.")
    add("--method", choices=["tpe", "random", "grid", "gp"], help="Default: tpe, or with --folds random.")
    add(
        "--space",
        metavar="KEY=VALUES",
        type=pair,
        action="append",
        help="A list, 3,5,8, or a range, 0.01..0.3. Repeatable. Default: the learner's own space.",
    )
    add("--folds", metavar="K", type=int, help="Validate on K folds, for data that fits a worker.")
    add("--metric", help="Default: auc for two classes, and else the loss.")
    add("--pick", choices=["sweet-spot", "best"], help="The best trial that does not overfit (default), or of all.")
    add(
        "--tolerance", metavar="GAP", type=float, help="The gap allowed beyond noise. Default: 0.02, widened if needed."
    )
    add("--no-prune", dest="prune", action="store_false", help="Run poor trials to their end.")
    add("--batch", metavar="N", type=int, help="Trials asked for at once, which may run side by side. Default: 8.")
    add("--test", metavar="DATA", help="Rows for the published figure. Default: a share of DATA.")
    add(
        "--test-share", metavar="SHARE", type=float, default=0.2, help="By --time, by --key or at random. Default: 0.2."
    )
    add("--combine", metavar="N", type=int, help="Also publish NAME-ensemble, of the pick and the N best trials.")
    add("--combine-by", metavar="METHOD", default="greedy", help="A method of `silvics combine`. Default: greedy.")
    add_data_flags(parser)


def _values(text: str) -> Any:
    """A list or table in JSON or TOML, a range, or values between commas."""
    if text.startswith(("[", "{")) or ".." in text:
        return typed(text)
    if re.fullmatch(r"[\d.]+[-:][\d.]+", text):  # meant as a range: the refusal shows how to write one
        return text
    return [typed(value.strip()) for value in text.split(",")]


def tune(options: Namespace) -> Result:
    """Search for settings that do not overfit, and publish the pick with its score on unseen rows."""
    from silvics.ensembles.tuning.agenda import Agenda
    from silvics.ensembles.tuning.search import Search
    from silvics.flows import stages, tuning
    from silvics.flows.fields import search_of
    from silvics.flows.split import set_apart
    from silvics.flows.trials import check_trials, combine_trials
    from silvics.recipes import open_training
    from silvics.reports.search import search_text, tested_text
    from silvics.store import Store

    given = vars(options) | {"space": options.space and {name: _values(text) for name, text in options.space}}
    search = search_of({name: given[name] for name in Search.model_fields if given[name] is not None})
    store, recipe = Store(options.store), recipe_of(options)
    Agenda(recipe, search, rows=1)  # a wrong space is refused before any cluster starts
    name = name_to_publish(store, options.name, options.target)
    combining = Method(options.combine_by)
    if options.combine is not None:
        check_trials(options.combine)
        store.check_writable(f"{name}-ensemble")
    with working(options) as (compute, watcher):
        rows, held = open_training(recipe, options.data, options.test, reading(options), compute.client)
        split = set_apart(recipe, rows, held, options.test_share, compute)
        model, findings, test = tuned = tuning.tune(
            recipe, search, split, compute=compute, watcher=watcher, on_summary=watcher.summarise
        )
        files = stages.studied(model, split.test, "test", compute, evaluation=test, training=split.train)
        provenance = split.provenance(test)
        version = store.publish(name, model, attachments=files | tuning.attachments(findings), **provenance)
        ensemble = Result(None, "")
        if options.combine:
            try:
                made = combine_trials(recipe, tuned, split, options.combine, combining, compute, watcher)
                ensemble = publish_ensemble(store, f"{name}-ensemble", made, compute)
            except InputError as error:  # the search is still worth showing
                ensemble = Result(None, "", f"The trials could not be combined: {error}")
    published = f"Published {version} to {safe(store.url)}. `silvics report {version}` shows the search's plots."
    text = paragraphs(search_text(findings), metrics_text(model.card.metrics), tested_text(findings, test), published)
    about = {"params": model.card.params, "search": findings.as_json(), "ensemble": ensemble.data}
    data = version_data(version) | provenance["tags"]["test"] | about
    return Result(data, paragraphs(text, ensemble.text), ensemble.failure)
