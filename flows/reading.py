"""The rows that a section of a job names, on the date of one run."""

from functools import partial
from typing import Any

from silvics.cluster.compute import Compute
from silvics.cluster.rows.selection import filtered, may_pass
from silvics.cluster.sources import open_source
from silvics.ensembles.data import Source
from silvics.flows.dates import Run, dated
from silvics.flows.sections import Input


def read_rows(section: Input, run: Run, compute: Compute, **uses: Any) -> Source:
    """The rows that pass the filter on the run's date. `uses` go to `open_source`."""
    return filtered(open_files(section, run, **uses), conditions(section, run), compute)


def open_files(section: Input, run: Run, **uses: Any) -> Source:
    """The files but for the partitions that the filter rules out, which are never opened."""
    prune = partial(may_pass, conditions(section, run)) if section.filter else None
    return open_source(dated(section.path, run.date), reading=section.reading, prune=prune, **uses)


def conditions(section: Input, run: Run) -> list[str]:
    return [dated(condition, run.date) for condition in section.filter]
