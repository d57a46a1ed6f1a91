"""`report`."""

from argparse import Namespace

import silvics
from silvics.cli.options import KEY_HELP, MODEL_HELP, Result, Verbs, add_data_flags, reading, verb, working
from silvics.reports.text import safe, size_text


def declare(verbs: Verbs) -> None:
    parser = verb(verbs, "report", report)
    add = parser.add_argument
    add("models", metavar="MODEL", nargs="+", help=f"{MODEL_HELP} Several are set side by side.")
    add("--output", metavar="FILE.html", help="A path or URL. Default: NAME-VERSION.html, or comparison.html.")
    add("--data", metavar="DATA", help="Measure afresh on these labelled rows. Default: use what the store holds.")
    add("--key", metavar="COL", help=KEY_HELP)
    add_data_flags(parser)


def report(options: Namespace) -> Result:
    """Write one self-contained HTML page on stored models: the verdict, plots, explanations and lineage."""
    from silvics.cluster.sources.files import shown

    store = silvics.Store(options.store)
    versions = [str(store.resolve(reference)) for reference in options.models]
    output = options.output or f"{versions[0].replace(':', '-') if len(versions) == 1 else 'comparison'}.html"
    with working(options) as (compute, _):
        rows = {"data": options.data, "key": options.key, "reading": reading(options)}
        html = silvics.report(versions, output, store=store, client=compute.client, threads=compute.threads, **rows)
    size = len(html.encode())
    data = {"output": output, "models": versions, "size_bytes": size}
    return Result(data, f"Wrote {safe(shown(output))} ({size_text(size)}).")
