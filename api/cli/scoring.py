"""`score` and `evaluate`."""

from argparse import Namespace

import silvics
from silvics.cli.explaining import METHODS
from silvics.cli.options import (
    DATA_HELP,
    KEY_HELP,
    MODEL_HELP,
    Result,
    Verbs,
    add_data_flags,
    rows_for,
    verb,
    working,
)
from silvics.reports.text import counted, paragraphs, safe, table, warnings_text


def declare(verbs: Verbs) -> None:
    scoring, evaluating = verb(verbs, "score", score), verb(verbs, "evaluate", evaluate)
    for parser in (scoring, evaluating):
        parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
        parser.add_argument("data", metavar="DATA", help=DATA_HELP)
        add_data_flags(parser)
    add = scoring.add_argument
    add("--output", metavar="DIR", required=True, help="A new folder or s3:// prefix for the scores.")
    add("--keep", metavar="COL", action="append", default=[], help="Copy a column beside the scores. Repeatable.")
    add("--explain", action="store_true", help="Add each column's contribution to each row: its exact SHAP value.")
    add("--explain-method", choices=METHODS, help="Explain by shap, or by path, which is far cheaper for deep forests.")
    add("--overwrite", action="store_true", help="Replace earlier scores, once the new ones are whole.")
    add = evaluating.add_argument
    add("--key", metavar="COL", help=KEY_HELP)
    add("--stages", metavar="METRIC", nargs="?", const="loss", help="Also measure the ensemble member by member.")


def score(options: Namespace) -> Result:
    """Score rows with a stored model, and write them as Parquet in the input's order."""
    from silvics.cluster import scoring

    model = silvics.Store(options.store).load(options.model, serving=True)
    with working(options) as (compute, watcher):
        scored = scoring.score(
            model.plain,
            rows_for(model.plain, options, compute, *options.keep),
            options.output,
            compute,
            keep=tuple(options.keep),
            explain=options.explain_method or ("shap" if options.explain else None),
            overwrite=options.overwrite,
            version=model.label,
            watcher=watcher,
        )
    done = f"Scored {counted(scored.rows, 'row')} with {model.label} into {safe(scored.output)}."
    odd = [[c.name, c.unseen, c.new_nulls, c.drift] for c in scored.columns if c.unseen or c.new_nulls]
    columns = table(["column", "unseen categories", "new nulls", "drift"], odd)
    return Result(scored.as_json(), paragraphs(done, columns, warnings_text(scored.warnings)))


def evaluate(options: Namespace) -> Result:
    """Measure a stored model on labelled rows."""
    from silvics.cluster import evaluation
    from silvics.evaluations import Evaluation

    store = silvics.Store(options.store)
    model = store.load(version := store.resolve(options.model))
    with working(options) as (compute, _):
        source = rows_for(model.plain, options, compute, options.key)
        stages = options.stages and evaluation.stages(model.plain, source, compute, options.stages)
        found = Evaluation.of(evaluation.evaluate(model.plain, source, compute, key=options.key), model.plain.target)
    data = {"name": version.name, "version": version.version, "fingerprint": version.fingerprint, **found.as_json()}
    text = f"{version}. {found}"
    if stages:
        rows = zip(range(1, len(stages.alone) + 1), stages.together.tolist(), stages.alone.tolist())
        data["stages"] = stages.as_json()
        text = paragraphs(text, table(["member", f"{stages.metric} so far", "alone"], rows))
    return Result(data, text)
