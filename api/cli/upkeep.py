"""`models verify` and `prune`."""

from argparse import Namespace

import silvics
from silvics.cli.options import Result, Verbs, verb
from silvics.reports.text import counted, listed, paragraphs, safe, size_text, table


def declare(verbs: Verbs) -> None:
    add = verb(verbs, "verify", verify).add_argument
    add("model", metavar="MODEL", nargs="?", help="A name or one version. Default: the whole store.")
    add = verb(verbs, "prune", prune).add_argument
    add("name", metavar="NAME", nargs="?", help="Default: every name.")
    add("--keep", metavar="N", type=int, default=10, help="How many of the newest versions to keep. Default: 10.")
    add("--apply", action="store_true", help="Remove them. Without this, nothing changes.")


def verify(options: Namespace) -> Result:
    """Check the log and every checksum, and open each model."""
    store = silvics.Store(options.store)
    checks = store.verify(options.model)
    problems = [problem for check in checks for problem in check.problems]
    rows = [[check.name, len(check.versions), "damaged" if check.problems else "sound"] for check in checks]
    failure = "\n".join(problems) if checks else f"There are no models in {store.url}. Name a store with --store."
    return Result({"ok": not failure, "models": checks}, table(["name", "versions", "state"], rows), failure)


def prune(options: Namespace) -> Result:
    """Preview or remove old versions. Those that any alias has pointed to, and publishes in progress, stay."""
    store = silvics.Store(options.store)
    names = store.names() if options.name is None else [options.name]
    prunings = [store.prune(name, options.keep, apply=options.apply) for name in names]
    found = [pruning for pruning in prunings if pruning.versions or pruning.leftovers]
    if not found:
        return Result(prunings, f"There is nothing to prune in {safe(store.url)}.")
    rows = [[p.name, listed(p.versions), len(p.leftovers) or None, size_text(p.size_bytes)] for p in found]
    count = counted(sum(len(pruning.versions) for pruning in found), "version")
    ending = f"Removed {count}." if options.apply else f"This is a preview. Pass --apply to remove {count}."
    return Result(prunings, paragraphs(table(["name", "versions", "unfinished publishes", "size"], rows), ending))
