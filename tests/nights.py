"""A feed of daily partitions, and jobs on it."""

import uuid
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tables import read_all

from silvics.cluster.compute import Compute
from silvics.flows.dates import Run
from silvics.flows.job import read_job
from silvics.flows.pipeline import run_job
from silvics.flows.split import split_rows

FIRST = date(2024, 3, 1)
BY_TIME = '[holdout]\nby = "time"\ncolumn = "day"\nlast = "1d"\n'
BY_DATA = '[holdout]\nby = "data"\npath = "test/feed"\n'
BY_KEY = '[holdout]\nby = "key"\ncolumn = "customer"\n'
SMALL = "n_estimators = 30, max_depth = 3, learning_rate = 0.3"


def day_of(number):
    return FIRST + timedelta(days=number)


def table_of(number, rows=400, signal="a", noise=0.0, **changed):
    """`late` follows the column `signal`, but for a `noise` share of rows."""
    random = np.random.default_rng(number)
    columns = {name: random.normal(size=rows) for name in "abc"}
    late = columns[signal] + 0.5 * random.normal(size=rows) > 0
    late = np.where(random.random(rows) < noise, random.random(rows) < 0.5, late)
    return pa.table({"customer": random.integers(0, 500, rows), **columns, "late": late, **changed})


def write_days(folder, numbers, **options):
    for number in numbers:
        partition = folder / "feed" / f"day={day_of(number)}"
        partition.mkdir(parents=True, exist_ok=True)
        pq.write_table(table_of(number, **options), partition / "part-0.parquet")


def write_job(folder, rest="", *, data="", params=SMALL, cluster="workers = 0"):
    path = folder / "job.toml"
    path.write_text(
        f'[data]\npath = "feed"\ntarget = "late"\n{data}\n[models.late]\nparams = {{ {params} }}\n'
        f'[store]\nurl = "store"\n[cluster]\n{cluster}\n{rest}'
    )
    return path


def edit_job(path, old, new):
    path.write_text(path.read_text().replace(old, new))
    return path


def run_on(number, *, backfill=False, identity=None):
    return Run(identity or uuid.uuid4().hex, datetime.combine(day_of(number), datetime.min.time(), UTC), backfill)


def night(path, number=0, observer=None, **options):
    """Run the job's stages on that day, without Prefect."""
    return run_job(read_job(path), run_on(number, **options), observer)


def split_of(path, number=0):
    job = read_job(path)
    return split_rows(job.data, job.holdout, run_on(number), Compute(threads=1))


def values_in(source, column):
    return set(read_all(source, [column])[column])
