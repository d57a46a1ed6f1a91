"""`combine`."""

from argparse import Namespace
from typing import TYPE_CHECKING

import silvics
from silvics.cli.options import DATA_HELP, MODEL_HELP, Result, Verbs, add_data_flags, reading, verb, working
from silvics.cli.versions import name_to_publish, version_data
from silvics.ensembles.combining.method import FOR_CLASSES, FOR_NUMBERS, Method
from silvics.reports.lineup import lineup_data, lineup_text
from silvics.reports.text import lines, paragraphs, safe, size_text

if TYPE_CHECKING:
    from silvics.cluster.compute import Compute
    from silvics.flows.combining import Combined
    from silvics.store import Store

_METHODS = (
    f"greedy (the default) or best, or row by row: {', '.join(FOR_CLASSES)}; for numbers {', '.join(FOR_NUMBERS)}."
)


def declare(verbs: Verbs) -> None:
    parser = verb(verbs, "combine", combine)
    add = parser.add_argument
    add("models", metavar="MODEL", nargs="+", help=MODEL_HELP)
    add("--data", metavar="DATA", required=True, help=f"Labelled rows that no member trained on. {DATA_HELP}")
    add("--test", metavar="DATA", help="Other such rows to test on. Default: half of --data.")
    add("--key", metavar="COL", help="Keep rows that share it in one half, and treat them as one draw in intervals.")
    add("--name", help="The name to publish under. Default: the target's, with -ensemble.")
    add("--method", default="greedy", help=_METHODS)
    add("--metric", default="loss", help="What members are judged by. Default: the loss.")
    add("--size", metavar="K", type=int, help="The most members to keep. Default: 3 for best, and any for greedy.")
    add("--neighbours", metavar="K", type=int, help="The selection rows that decide for each row. Default: 7.")
    add("--max-rows", metavar="N", type=int, help="The most selection rows that the model carries. Default: 10,000.")
    add_data_flags(parser)


def combine(options: Namespace) -> Result:
    """Combine stored models into one, measure it beside them and publish it."""
    from silvics.combining import combined, members_of, pool_of

    method = Method(options.method, options.size, options.neighbours, options.max_rows, options.metric)
    store = silvics.Store(options.store)
    members = members_of(options.models, store)
    pool = pool_of(members, method)
    name = name_to_publish(store, options.name, f"{pool.target.name}-ensemble")
    with working(options) as (compute, watcher):
        watcher("combining", 0, 1)
        made = combined(pool, members, options.data, options.test, options.key, reading(options), compute)
        return publish_ensemble(store, name, made, compute)


def publish_ensemble(store: "Store", name: str, made: "Combined", compute: "Compute") -> Result:
    from silvics.flows.stages import studied

    study = studied(made.model, made.test, "test", compute, evaluation=made.evaluation)
    version, card = store.publish(name, made.model, lineage=made.lineage, attachments=study), made.model.card
    published = f"Published {version} to {safe(store.url)} ({size_text(version.size_bytes)})."
    data = version_data(version) | {"params": card.params, "lineup": lineup_data(card), "notes": card.notes}
    return Result(data, paragraphs(lineup_text(card), lines(card.notes), published))
