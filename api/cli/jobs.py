"""`run` and `schedule`."""

from argparse import Namespace

from silvics.cli.options import Result, Verbs, add_cluster_flags, cluster_flags, verb


def declare(verbs: Verbs) -> None:
    once, served = verb(verbs, "run", run), verb(verbs, "schedule", schedule)
    once.add_argument("--as-of", metavar="DATE", help="Run as if on this date. Such a backfill never promotes.")
    for parser in (once, served):
        parser.add_argument("job", metavar="JOB.toml", help="The job file. Flags override what it says.")
        add_cluster_flags(parser, "the job file's cluster")


def run(options: Namespace) -> Result:
    """Run a job as a Prefect flow: read, train, evaluate, publish, gate, score and report."""
    from silvics.flows import commands
    from silvics.flows.summary import render
    from silvics.reports.progress import progress

    with progress() as watcher:
        flags = {"as_of": options.as_of, "store": options.store, **cluster_flags(options)}
        outcome = commands.run(options.job, watcher=watcher, **flags)
    return Result(outcome.as_json(), render(outcome))


def schedule(options: Namespace) -> Result:
    """Run a job on its cron schedule, until stopped."""
    from silvics.flows import commands

    commands.schedule(options.job, store=options.store, **cluster_flags(options))
    return Result({"job": options.job}, "")
