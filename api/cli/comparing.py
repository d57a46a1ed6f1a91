"""`models compare`."""

from argparse import Namespace
from typing import TYPE_CHECKING, Any

import silvics
from silvics.cli.options import MODEL_HELP, Result, Verbs, add_cluster_flags, add_reading_flags, reading, verb, working
from silvics.cli.versions import version_data
from silvics.reports.text import cell, paragraphs, size_text, table

if TYPE_CHECKING:
    from silvics.reports.subjects import Subject


def declare(verbs: Verbs) -> None:
    parser = verb(verbs, "compare", compare)
    parser.add_argument("models", metavar="MODEL", nargs="+", help=MODEL_HELP)
    parser.add_argument("--data", metavar="DATA", help="Measure and time all on these rows, each against the first.")
    parser.add_argument("--key", metavar="COL", help="In the intervals, treat rows that share it as one draw.")
    add_cluster_flags(parser)
    add_reading_flags(parser)


def _measure(subjects: "list[Subject]", options: Namespace) -> list[dict[str, Any]]:
    """Each one's figures on the given rows. The subjects are replaced by ones with a study of those rows."""
    from silvics.cluster import evaluation

    found: list[dict[str, Any]] = []
    with working(options) as (compute, _):
        for place, subject in enumerate(subjects):
            source = silvics.Model(subject.model).source(options.data, reading(options), compute.client, [options.key])
            if found:
                paired = evaluation.compare(subject.model, subjects[0].model, source, compute, key=options.key)
                own, gains = paired.challenger, paired.gains
            else:
                own, gains = evaluation.evaluate(subject.model, source, compute, key=options.key), {}
            found.append({"measured": own.as_json(), "gains": gains})
            subjects[place] = subject.measured(source, compute, own)
    return found


def _column(data: dict[str, Any]) -> dict[str, Any]:
    column = {
        "learner": data["learner"],
        "training rows": data["rows"],
        "training time": f"{data['seconds']:.1f} s",
        "size": size_text(data["size_bytes"]),
        "rows a second a thread": data["rows_a_second"],
    }
    if "measured" not in data:
        return column | {f"{split} {name}": v for split, found in data["metrics"].items() for name, v in found.items()}
    column |= data["measured"]["metrics"]
    if gain := data["gains"].get("loss"):
        verdict = "better" if gain.low > 0 else "worse" if gain.high < 0 else "no clear difference"
        column |= {"against the first": verdict, "fall in loss, 95%": f"{cell(gain.low)} to {cell(gain.high)}"}
    return column


def compare(options: Namespace) -> Result:
    """Set versions side by side: metrics, training time, size, scoring speed and the importance of columns."""
    from silvics.reports.subjects import Subject, importance_across

    store = silvics.Store(options.store)
    versions = [store.resolve(reference) for reference in options.models]
    subjects = [Subject.stored(store, version) for version in versions]
    data = [version_data(v) | {"seconds": subject.model.card.seconds} for v, subject in zip(versions, subjects)]
    if options.data:
        data = [known | measured for known, measured in zip(data, _measure(subjects, options))]
    for item, subject in zip(data, subjects):
        item |= {"rows_a_second": subject.study and subject.study.rows_a_second, "importance": subject.importance}
    columns = [_column(item) for item in data]
    labels = dict.fromkeys(label for column in columns for label in column)
    text = table(["", *map(str, versions)], [[label, *(column.get(label) for column in columns)] for label in labels])
    shares = [[name, *each] for name, each in importance_across(subjects).items()]
    importance = table(["share of permutation importance", *map(str, versions)], shares)
    caveat = "" if options.data else "Each was measured on its own rows. Pass --data for a paired comparison."
    return Result(data, paragraphs(text, importance, caveat))
