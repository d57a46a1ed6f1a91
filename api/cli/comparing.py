"""`models compare`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import silvics
from silvics.cli.options import KEY_HELP, MODEL_HELP, Result, Verbs, add_data_flags, rows_for, verb, working
from silvics.cli.versions import version_data
from silvics.reports.text import interval_text, paragraphs, size_text, table

if TYPE_CHECKING:
    from silvics.reports.subjects import Subject
    from silvics.store import Version


def declare(verbs: Verbs) -> None:
    parser = verb(verbs, "compare", compare)
    parser.add_argument("models", metavar="MODEL", nargs="+", help=MODEL_HELP)
    parser.add_argument("--data", metavar="DATA", help="Measure and time all on these rows, each against the first.")
    parser.add_argument("--key", metavar="COL", help=KEY_HELP)
    add_data_flags(parser)


def _measured(subjects: "list[Subject]", options: Namespace) -> "Iterator[tuple[Subject, dict[str, Any]]]":
    """Each one with a study of the given rows, and its figures on them, which include its gains over the first."""
    from silvics.cluster import evaluation

    with working(options) as (compute, _):
        for subject in subjects:
            source = rows_for(subject.model, options, compute, options.key)
            if subject is subjects[0]:
                own, gains = evaluation.evaluate(subject.model, source, compute, key=options.key), {}
            else:
                paired = evaluation.compare(subject.model, subjects[0].model, source, compute, key=options.key)
                own, gains = paired.challenger, paired.gains
            yield subject.measured(source, compute, own), {"measured": own.as_json(), "gains": gains}


def _data(version: "Version", subject: "Subject") -> dict[str, Any]:
    return version_data(version) | {
        "seconds": subject.model.card.seconds,
        "rows_a_second": subject.study and subject.study.rows_a_second,
        "importance": subject.importance,
    }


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
        column |= {"against the first": verdict, "fall in loss, 95%": interval_text([gain.low, gain.high])}
    return column


def compare(options: Namespace) -> Result:
    """Set versions side by side: metrics, training time, size, scoring speed and the importance of columns."""
    from silvics.reports.subjects import Subject, importance_across

    store = silvics.Store(options.store)
    versions = [store.resolve(reference) for reference in options.models]
    subjects = [Subject.stored(store, version) for version in versions]
    found = list(_measured(subjects, options)) if options.data else [(subject, {}) for subject in subjects]
    subjects = [subject for subject, _ in found]
    data = [_data(version, subject) | figures for version, (subject, figures) in zip(versions, found)]
    columns = [_column(item) for item in data]
    labels = dict.fromkeys(label for column in columns for label in column)
    text = table(["", *map(str, versions)], [[label, *(column.get(label) for column in columns)] for label in labels])
    shares = [[name, *each] for name, each in importance_across(subjects).items()]
    importance = table(["share of permutation importance", *map(str, versions)], shares)
    caveat = "" if options.data else "Each was measured on its own rows. Pass --data for a paired comparison."
    return Result(data, paragraphs(text, importance, caveat))
