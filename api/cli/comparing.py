"""`models compare`."""

import time
from argparse import Namespace
from typing import TYPE_CHECKING, Any

import silvics
from silvics.cli.options import MODEL_HELP, Result, Verbs, add_cluster_flags, add_reading_flags, reading, verb, working
from silvics.cli.versions import version_data
from silvics.reports.text import cell, paragraphs, size_text, table

if TYPE_CHECKING:
    from silvics.ensembles.data import Source
    from silvics.models import Model

_TIMED_ROWS = 50_000


def declare(verbs: Verbs) -> None:
    parser = verb(verbs, "compare", compare)
    parser.add_argument("models", metavar="MODEL", nargs="+", help=MODEL_HELP)
    parser.add_argument("--data", metavar="DATA", help="Measure and time all on these rows, each against the first.")
    parser.add_argument("--key", metavar="COL", help="In the intervals, treat rows that share it as one draw.")
    add_cluster_flags(parser)
    add_reading_flags(parser)


def _rows_a_second(model: "Model", source: "Source") -> int:
    """On one thread, without reading. The best of three leaves out what a first call compiles."""
    batch, seconds = next(source.slice(0, min(source.rows, _TIMED_ROWS)).batches(model.plain.inputs)), []
    for _ in range(3):
        start = time.perf_counter()
        model.plain.predict(batch)
        seconds.append(time.perf_counter() - start)
    return round(len(batch) / min(seconds))


def _measured(models: "list[Model]", options: Namespace) -> list[dict[str, Any]]:
    from silvics.cluster import evaluation

    found: list[dict[str, Any]] = []
    with working(options) as (compute, _):
        for model in models:
            source = model.source(options.data, reading(options), compute.client, [options.key])
            if found:
                paired = evaluation.compare(model.plain, models[0].plain, source, compute, key=options.key)
                own, gains = paired.challenger, paired.gains
            else:
                own, gains = evaluation.evaluate(model.plain, source, compute, key=options.key), {}
            found.append({"measured": own.as_json(), "gains": gains, "rows_a_second": _rows_a_second(model, source)})
    return found


def _column(data: dict[str, Any]) -> dict[str, Any]:
    column = {
        "learner": data["learner"],
        "training rows": data["rows"],
        "training time": f"{data['seconds']:.1f} s",
        "size": size_text(data["size_bytes"]),
    }
    if "measured" not in data:
        return column | {f"{split} {name}": v for split, found in data["metrics"].items() for name, v in found.items()}
    column |= {"rows a second a thread": data["rows_a_second"], **data["measured"]["metrics"]}
    if gain := data["gains"].get("loss"):
        verdict = "better" if gain.low > 0 else "worse" if gain.high < 0 else "no clear difference"
        column |= {"against the first": verdict, "fall in loss, 95%": f"{cell(gain.low)} to {cell(gain.high)}"}
    return column


def compare(options: Namespace) -> Result:
    """Set versions side by side: metrics, training time, size and, with --data, scoring speed."""
    store = silvics.Store(options.store)
    versions = [store.resolve(reference) for reference in options.models]
    models = [store.load(version) for version in versions]
    data = [version_data(v) | {"seconds": model.plain.card.seconds} for v, model in zip(versions, models)]
    if options.data:
        data = [known | measured for known, measured in zip(data, _measured(models, options))]
    columns = [_column(item) for item in data]
    labels = dict.fromkeys(label for column in columns for label in column)
    text = table(["", *map(str, versions)], [[label, *(column.get(label) for column in columns)] for label in labels])
    caveat = "" if options.data else "Each was measured on its own rows. Pass --data for a paired comparison."
    return Result(data, paragraphs(text, caveat))
