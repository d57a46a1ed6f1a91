"""A run's report."""

import os
from dataclasses import replace

from silvics.ensembles.errors import SilvicsError
from silvics.flows.dates import Run, dated, follows_date
from silvics.flows.job import Job
from silvics.flows.outcome import Outcome, Result
from silvics.reports.files import write
from silvics.reports.subjects import Subject
from silvics.store import Store

_SCORING = ("version", "rows", "output", "seconds")


def reported(job: Job, run: Run, outcome: Outcome) -> Outcome:
    """The outcome with the path of its page. A page that cannot be written is a warning, since the work is done."""
    from silvics.reports.page import page

    store, scored = job.open_store(), outcome.scoring
    subjects = [_subject(store, result) for result in outcome.models]
    if scored and not subjects:
        subjects = [Subject.stored(store, store.resolve(scored["version"]))]
    if not job.report.output or not subjects:
        return outcome
    path = dated(job.report.output, run.date)
    if run.backfill and not follows_date(job.report.output):  # it must not replace the current page
        path = f"-{run.date:%Y-%m-%d}".join(os.path.splitext(path))
    facts = {name: getattr(outcome, name) for name in ("outcome", "date", "run", "data", "store")}
    facts |= {"backfill": run.backfill or None, "scoring": scored and {name: scored[name] for name in _SCORING}}
    try:
        write(path, page(subjects, job.name, facts=facts, warnings=outcome.warnings).encode())
    except (SilvicsError, OSError) as error:
        warning = f"The report was not written: {error} Set output under [report]."
        return replace(outcome, warnings=[*outcome.warnings, warning])
    return replace(outcome, report=path)


def _subject(store: Store, result: Result) -> Subject:
    subject, decision = Subject.stored(store, result.version), result.decision
    return replace(subject, decision=(decision.outcome, decision.reason)) if decision.reason else subject
