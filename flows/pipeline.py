"""One run of a job, stage by stage, with no Prefect. Running it again takes up where it stopped."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from silvics.cluster.compute import open_compute
from silvics.cluster.rows.selection import require
from silvics.cluster.scoring import Scored, check_output, score
from silvics.ensembles.card import DataSummary
from silvics.ensembles.errors import InputError
from silvics.ensembles.metrics import metric_name
from silvics.flows.candidates import Candidate, Context
from silvics.flows.checks import check_scored, check_training
from silvics.flows.dates import Run, dated, follows_date
from silvics.flows.ensembles import candidates_of
from silvics.flows.job import Job, keys_for_flags
from silvics.flows.lineage import Trained
from silvics.flows.outcome import Outcome, Result
from silvics.flows.promotion import decide
from silvics.flows.reading import open_files, read_rows
from silvics.flows.sections import Gate, Scoring
from silvics.flows.split import Split, split_rows
from silvics.reports.description import summary_text
from silvics.store import Store, Version

T = TypeVar("T")


class Observer:
    """Follows a run. This one only lets it happen."""

    def stage(self, name: str, work: Callable[[], T]) -> T:
        return work()

    def progress(self, stage: str, done: int, total: int) -> None:
        pass

    def say(self, text: str) -> None:
        pass


def run_job(job: Job, run: Run, observer: Observer | None = None) -> Outcome:
    try:
        return _run(job, run, observer or Observer())
    except InputError as error:
        if keys := keys_for_flags(str(error)):
            error.args = (f"{error} In a job file, that is the key {' or '.join(keys)}.",)
        raise


def _run(job: Job, run: Run, observer: Observer) -> Outcome:
    store, cluster = job.open_store(), job.cluster
    summaries: list[DataSummary] = []

    def hear(summary: DataSummary) -> None:
        if not summaries:
            observer.say(summary_text(summary))
        summaries.append(summary)

    for name in job.names:
        store.check_writable(name)
    if job.scoring:
        _check_scoring(job, job.scoring, run, store)
    workers = None if cluster.scheduler or cluster.workers == 0 else cluster.workers or 1
    if workers:
        observer.progress("starting the cluster", 0, 1)
    with open_compute(cluster.scheduler, workers, cluster.threads, cluster.memory_limit) as compute:
        context = Context(job, run, store, compute, observer.progress, hear)
        results = _train(context, observer) if job.data else []
        scored = observer.stage("score", partial(_score, job.scoring, context, results)) if job.scoring else None
    warnings = [warning for summary in summaries for warning in summary.warnings]
    warnings += [scored] if isinstance(scored, str) else scored.warnings if scored else []
    return Outcome(
        job=job.name,
        run=run.id,
        date=run.date.isoformat(timespec="seconds"),
        backfill=run.backfill,
        store=store.url,
        data=dated(job.data.path, run.date) if job.data else None,
        models=results,
        scoring=scored.as_json() if isinstance(scored, Scored) else None,
        warnings=list(dict.fromkeys(warnings)),
    )


def _train(context: Context, observer: Observer) -> list[Result]:
    """Every model is trained before any is published, so that bad input leaves the store as it was."""
    job = context.job
    split = observer.stage("read", partial(_read, context))
    candidates = candidates_of(split, context)
    for candidate in candidates:
        if not candidate.stored:
            observer.stage(f"train {candidate.name}", partial(_fit, candidate, job.gate))
    results = []
    for candidate in candidates:
        version = observer.stage(f"publish {candidate.name}", candidate.publish)
        deciding = partial(decide, candidate, version)
        decision = observer.stage(f"gate {candidate.name}", deciding) if job.gate else deciding()
        card = candidate.final.card if candidate.name in job.ensembles else None
        results.append(Result(version, decision, card, candidate.findings))
    return results


def _read(context: Context) -> Split:
    job, data, run = context.job, context.data, context.run
    context.watcher("reading", 0, 1)
    split = split_rows(data, job.holdout, run, context.compute)
    if job.scoring:
        for rows in (split.train, split.test):
            check_output(dated(job.scoring.output, run.date), rows)
    for name in job.models if job.checks.enabled else ():
        if version := _in_service(name, context):
            holder = Trained.stored(context.store, version)
            check_training(job.checks, data, split, holder, run.backfill, context.compute)
    return split


def _in_service(name: str, context: Context) -> Version | None:
    """The version whose data tonight's should resemble: the alias's, or else the last from the same feed."""
    catalog, alias = context.store.catalog(name), (context.job.gate or Gate()).alias
    if alias in catalog.aliases:
        return catalog.version(catalog.aliases[alias].version)
    same = [v for v in catalog.versions if v.tags.get("feed") == context.feed_key and not v.tags["backfill"]]
    return same[-1] if same and not context.job.gate else None


def _fit(candidate: Candidate, gate: Gate | None) -> None:
    """Train, and refuse a gate whose metrics do not apply while nothing is yet published."""
    target = candidate.final.target
    for name in [gate.metric, *gate.floors] if gate else ():
        metric_name(target, name)


def _own_scorer(job: Job) -> bool:
    """Whether scoring is by one of the job's models, or by the alias that its gate moves."""
    name, version, alias = job.scorer
    return name in job.names and version is None and alias in (None, job.gate and job.gate.alias)


def _check_scoring(job: Job, scoring: Scoring, run: Run, store: Store) -> None:
    """Refuse what would only fail after the training, or after a cluster has started."""
    if not _own_scorer(job) or (not job.gate and store.catalog(job.scorer.name).aliases):
        store.resolve(scoring.model or job.scorer.name, serving=True)
    if job.data:
        source = open_files(scoring, run, verbatim=scoring.keep)
        require(source, [name for name in scoring.keep if name not in source.schema.names], "Scoring's keep")
        check_output(dated(scoring.output, run.date), source)


def _score(scoring: Scoring, context: Context, results: list[Result]) -> Scored | str:
    """The completion record, or why there are no scores."""
    job, run, store, name = context.job, context.run, context.store, context.job.scorer.name
    if run.backfill and not follows_date(scoring.output):
        return "Nothing was scored: a backfill would replace the current scores. Put {date} in the output's path."
    if not _own_scorer(job):
        version = store.resolve(scoring.model or name, serving=True)
    elif not job.gate:
        version = next(result.version for result in results if result.version.name == name)
    elif job.gate.alias in store.catalog(name).aliases:
        version = store.resolve(f"{name}@{job.gate.alias}")
    else:
        return f"Nothing was scored: no version of {name} has passed the gate yet."
    model = store.load(version)
    return score(
        model,
        read_rows(scoring, run, context.compute, like=model, verbatim=scoring.keep),
        dated(scoring.output, run.date),
        context.compute,
        keep=scoring.keep,
        explain=scoring.explain,
        overwrite="stale" if scoring.overwrite else False,
        version=str(version),
        watcher=context.watcher,
        approve=partial(check_scored, job.checks) if job.checks.enabled else None,
    )
