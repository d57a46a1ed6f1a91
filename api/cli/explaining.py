"""`explain`: importance, dependence, a tree, a surrogate and one row."""

from argparse import Namespace
from typing import TYPE_CHECKING, Any

import silvics
from silvics.cli.options import (
    DATA_HELP,
    MODEL_HELP,
    Result,
    Verbs,
    add_data_flags,
    add_reading_flags,
    reading,
    rows_for,
    verb,
    working,
)
from silvics.ensembles.errors import InputError
from silvics.reports.text import paragraphs, safe, table

if TYPE_CHECKING:
    from silvics.ensembles.explain.probe import Probe
    from silvics.reports.subjects import Subject
    from silvics.views import Tree

METHODS = ("shap", "path")
_SAMPLED_ROWS = {"importance": 5000, "dependence": 2000, "surrogate": 15_000}


def declare(verbs: Verbs) -> None:
    about = "Explain a stored model: importance, dependence, a tree's rules, a surrogate tree or one row."
    inner = verbs.add_parser("explain", help=about, description=about).verbs()
    parsers = {
        each.__name__: verb(inner, each.__name__, each) for each in (importance, dependence, tree, surrogate, row)
    }
    for parser in parsers.values():
        parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    for name, rows in _SAMPLED_ROWS.items():
        add = parsers[name].add_argument
        add("--data", metavar="DATA", help="Measure on these rows. Default: show what the store holds.")
        add("--rows", metavar="N", type=int, default=rows, help=f"The most rows to sample. Default: {rows}.")
        add_data_flags(parsers[name])
    for name in ("dependence", "tree", "surrogate", "row"):
        parsers[name].add_argument("--output", metavar="FILE", help="Also draw it, as .svg, .png or .pdf.")

    add = parsers["importance"].add_argument
    add("--by", choices=[*METHODS, "permutation", "gain"], action="append", help="Repeatable. Default: all that apply.")
    add("--metric", default="loss", help="What permutation worsens, with --data. Default: the model's loss.")
    parsers["dependence"].add_argument("column", metavar="COL", help="The column to vary.")
    for name in ("tree", "row"):
        parsers[name].add_argument("--tree", metavar="N", type=int, default=0, help="Counted from 0, the default.")
    parsers["tree"].add_argument("--depth", metavar="N", type=int, help="Default: all, and 4 in a picture.")
    parsers["surrogate"].add_argument("--depth", metavar="N", type=int, help="With --data, up to 8. Default: 3.")
    add = parsers["row"].add_argument
    add("data", metavar="DATA", help=DATA_HELP)
    add("--row", metavar="N", type=int, default=0, help="Counted from 0, the default.")
    add("--explain-method", choices=METHODS, default="shap", help="Exact SHAP, the default, or path contributions.")
    add_reading_flags(parsers["row"])


def _subject(options: Namespace) -> "Subject":
    from silvics.reports.subjects import Subject

    store = silvics.Store(options.store)
    return Subject.stored(store, store.resolve(options.model))


def _probe(subject: "Subject", options: Namespace) -> "Probe":
    from silvics.cluster.rows.sampling import sample

    with working(options) as (compute, _):
        source = rows_for(subject.model, options, compute)
        return sample(subject.model, source, compute, options.rows).probe


def _not_stored(subject: "Subject", what: str) -> InputError:
    return InputError(f"The store holds no {what} for {subject.label}. Pass --data to measure that.")


def importance(options: Namespace) -> Result:
    """Rank the columns by mean SHAP, by permutation and by gain."""
    from silvics.cluster.importance import importances

    subject = _subject(options)
    if options.data:
        with working(options) as (compute, _):
            source = rows_for(subject.model, options, compute)
            found = importances(subject.model, source, compute, options.by, options.metric, options.rows)
    else:
        known = subject.importance
        wanted = options.by or list(known) or ["permutation"]
        if options.metric != "loss" or not known.keys() >= set(wanted):
            raise _not_stored(subject, "such importance")
        found = {measure: known[measure] for measure in wanted}
    names = dict.fromkeys(name for values in found.values() for name in values)
    rows = [[name, *(values.get(name) for values in found.values())] for name in names]
    study = None if options.data or list(found) == ["gain"] else subject.study
    note = f"Measured on {study.rows:,} {study.split} rows. Pass --data to use others." if study else ""
    return Result(found, paragraphs(table(["column", *found], rows), note))


def dependence(options: Namespace) -> Result:
    """Show the mean prediction if every row held each of some values in one column."""
    from silvics.ensembles.explain import dependence
    from silvics.ensembles.explain.conditions import label
    from silvics.ensembles.explain.probe import check_column

    subject = _subject(options)
    check_column(subject.model, options.column)
    stored = {each.column: each for each in subject.study.dependences} if subject.study else {}
    if not options.data and options.column not in stored:
        raise _not_stored(subject, f"dependence on {options.column!r}")
    found = dependence.dependence(_probe(subject, options), options.column) if options.data else stored[options.column]
    if options.output:
        from silvics.reports import files, plots

        format = files.format_of(options.output, files.PICTURES)
        files.write(options.output, plots.dependence(found, subject.model.target, None, format, found.column))
    names, values = dependence.output_names(subject.model), found.values.to_pylist()
    rows = [[label(value), *means] for value, means in zip(values, found.means.tolist())]
    data = {"column": found.column, "values": values, **dict(zip(names, found.means.T))}
    return Result(data, table([found.column, *names], rows))


def _shown(view: "Tree", options: Namespace, **more: Any) -> Result:
    if options.output:
        view.save(options.output)
    return Result({**more, **vars(view.outline)}, repr(view))


def tree(options: Namespace) -> Result:
    """Print one tree as rules."""
    model = silvics.Store(options.store).load(options.model)
    return _shown(model.tree(options.tree, depth=options.depth), options)


def surrogate(options: Namespace) -> Result:
    """Show a small tree that imitates the model, and its fidelity on held-out rows."""
    from silvics.ensembles.explain import surrogate
    from silvics.views import SurrogateTree

    subject, depth = _subject(options), surrogate.DEPTH if options.depth is None else options.depth
    if options.data:
        found = surrogate.surrogate(_probe(subject, options), depth)
    elif subject.study and subject.study.surrogate and depth == surrogate.DEPTH:
        found = subject.study.surrogate
    else:
        raise _not_stored(subject, f"surrogate of depth {depth}")
    return _shown(SurrogateTree.of(found), options, rows=found.rows, fidelity=found.fidelity, agreement=found.agreement)


def row(options: Namespace) -> Result:
    """Show what each column contributes to one row's prediction, and the row's path through a tree."""
    from silvics.ensembles.explain.conditions import label
    from silvics.ensembles.explain.contributions import Explainer

    model = silvics.Store(options.store).load(options.model)
    explainer = Explainer(model.plain, options.explain_method)
    one = model.row(options.data, options.row, reading(options))
    batch = model.plain.encoder.extended(next(model.batches(one)))
    predictions = model.plain.predict(batch)
    prediction, output = model.plain.labels(predictions)[0].as_py(), predictions.argmax() if explainer.classes else 0
    parts = dict(zip(explainer.names, explainer.contributions(batch)[0, output].tolist()))
    held = {name: label(batch.column(name)[0].as_py()) for name in explainer.columns}
    ranked = sorted(parts, key=lambda name: (name not in held, -abs(parts[name])))
    rows = [*([name, held.get(name), parts[name]] for name in ranked), ["margin", None, sum(parts.values())]]
    path = _shown(model.path(one, tree=options.tree), options)
    text = paragraphs(
        safe(
            f"Row {options.row:,} is predicted as {label(prediction)}. The margin is {explainer.meaning(int(output))}."
        ),
        table(["column", "value", "contribution"], rows),
        f"Its path through tree {options.tree}:",
        path.text,
    )
    steps = [step for step in path.data["steps"] if step.taken]
    return Result({"prediction": prediction, "contributions": parts, "path": steps}, text)
