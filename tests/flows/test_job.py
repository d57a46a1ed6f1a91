from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from nights import BY_KEY, write_job

from silvics.ensembles.errors import InputError
from silvics.flows.dates import dated, moment
from silvics.flows.job import read_job
from silvics.flows.secrecy import scrubbed_error
from silvics.flows.seen import Seen, declared

DATA = '[data]\npath = "feed"\ntarget = "late"\n'
SCORING = '[scoring]\npath = "new"\noutput = "out"\n'


def job_of(folder, text):
    (folder / "nightly job.toml").write_text(text)
    return read_job(folder / "nightly job.toml")


def test_a_path_and_a_target_make_a_job(tmp_path):
    job = job_of(tmp_path, DATA)
    assert {name: model.kind for name, model in job.models.items()} == {"nightly-job": "boosting"}
    assert (job.holdout.by, job.gate, job.scoring) == ("random", None, None)


def test_paths_are_relative_to_the_file_even_if_its_folder_has_braces(tmp_path):
    (folder := tmp_path / "{odd}").mkdir()
    job = job_of(folder, DATA + '[store]\nurl = "../kept"\n[scoring]\npath = "s3://b/{date}"\noutput = "out/{date}"')
    date = datetime(2024, 3, 1, tzinfo=UTC)
    assert [dated(path, date) for path in (job.data.path, job.scoring.path, job.scoring.output)] == [
        str(folder / "feed"),
        "s3://b/2024-03-01",
        str(folder / "out/2024-03-01"),
    ]
    assert job.store.url == str(tmp_path / "kept")


def test_scoring_reads_files_as_the_data_does_unless_it_says_otherwise(tmp_path):
    job = job_of(tmp_path, DATA + 'missing = "-999"\ndates = "day-first"\nskip_rows = 2\n' + SCORING + "skip_rows = 0")
    assert job.scoring.reading == replace(job.data.reading, skip_rows=0) and job.scoring.missing == ["-999"]


def test_the_sample_job_is_valid():
    job = read_job(Path(__file__).parents[2] / "data" / "flights.toml")
    assert [model.kind for model in job.models.values()] == ["forest", "boosting"]
    assert job.cluster.workers == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[data]\npath = "feed"\ntraget = "late"', r"at data: There is no key 'traget'\. Did you mean 'target'"),
        (DATA + "[shedule]", "Did you mean 'schedule'"),
        ('[data]\npath = "feed"', "at data: The key 'target' is missing"),
        (DATA + "[models.a]\nparams.max_dept = 3", r"at models\.a: .*Did you mean 'max_depth'"),
        (DATA + "[models.a]\nmax_depth = 3", r"params\.max_depth"),
        (DATA + '[models.a]\nkind = "forrest"', "Did you mean 'forest'"),
        (DATA + '[models."../a"]', "cannot name a model"),
        (DATA + '[[models]]\nkind = "forest"', "at models: .*Make it a table"),
        (DATA + "[models]", "empty"),
        (DATA + '[models]\nkind = "forest"', r"Write 'kind' under \[models\.NAME\]"),
        (DATA + "[models]\nparams.max_depth = 3", r"Write 'params' under \[models\.NAME\]"),
        (DATA + '[models.a]\n[ensembles]\nmethod = "best"', r"Write 'method' under \[ensembles\.NAME\]"),
        (DATA + '[cluster]\nworkers = "2"', r"at cluster\.workers: .*a whole number"),
        (DATA + '[cluster]\nworkers = 2\nscheduler = "tcp://127.0.0.1:1"', "scheduler alone"),
        (DATA + "[gate]", "random hold-out"),
        (DATA + BY_KEY + "[gate]\nfloors = { acu = 0.7 }", "Did you mean 'auc'"),
        (DATA + BY_KEY + '[gate]\naccept = "no worse"', "'better' or 'no-worse'"),
        (DATA + '[holdout]\ncolumn = "day"', 'set by = "key" or "time"'),
        (DATA + '[holdout]\nby = "time"\ncolumn = "day"', "needs 'last'"),
        (DATA + '[holdout]\nby = "time"\ncolumn = "day"\nlast = "a month"', "not a span"),
        (DATA + "[holdout]\nshare = 20", "less than 1"),
        (DATA + "filter = \"day >= '{today}'\"", "not a placeholder"),
        (DATA + "filter = \"open('x')\"", "no function 'open'"),
        (DATA + 'separator = "ab"', "separator cannot be"),
        (DATA + '[schedule]\ncron = "nightly"', "not a cron expression"),
        (DATA + '[schedule]\ntimezone = "Europe/Pariss"', "Did you mean 'Europe/Paris'"),
        (SCORING, "which model"),
        (DATA + "[models.a]\n[models.b]\n" + SCORING, 'model = "a" or "b"'),
        (SCORING + 'model = "a@production"\n[gate]', r"\[gate\] needs rows"),
        ("", "does nothing"),
        ("[data", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        job_of(tmp_path, text)


def test_a_missing_file_is_named_with_its_neighbour(tmp_path):
    write_job(tmp_path)
    with pytest.raises(InputError, match=r"Did you mean 'job\.toml'"):
        read_job(tmp_path / "jbo.toml")


@pytest.mark.parametrize(
    "text",
    [
        '[data]\npath = "s3://me:hunter2@bucket/feed"\ntarget = "y"',
        '[data]\npath = "https://127.0.0.1/feed.parquet?signature=hunter2"\ntarget = "y"',
        DATA + '[store]\nurl = "s3://me:hunter2/x@bucket"',
        DATA + '[store]\nurl = "s3://bucket"\nsecret = "hunter2"',
        DATA + '[cluster]\nscheduler = "tls://me:hunter2@127.0.0.1:1"',
    ],
)
def test_a_credential_is_refused_without_being_repeated(tmp_path, text):
    with pytest.raises(InputError) as refusal:
        job_of(tmp_path, text)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("kind", [InputError, OSError, KeyError])
def test_errors_lose_their_secrets(monkeypatch, kind):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "correct-horse")
    text = str(scrubbed_error(kind("no luck with correct-horse at s3://me:hunter2@bucket/feed")))
    assert "no luck with *** at s3://bucket/feed" in text


def test_flags_override_the_file(tmp_path):
    job = job_of(tmp_path, DATA + '[cluster]\nworkers = 2\nthreads = 3\nmemory_limit = "1GB"')
    joined = job.overridden(scheduler="tcp://127.0.0.1:1", store=str(tmp_path / "other"))
    assert joined.cluster.model_dump(exclude_none=True) == {"scheduler": "tcp://127.0.0.1:1", "threads": 3}
    assert joined.open_store().url == str(tmp_path / "other")
    assert joined.overridden(workers=1).cluster.scheduler is None
    with pytest.raises(InputError, match="workers"):
        job.overridden(workers=-1)


def test_placeholders_follow_the_date_in_the_jobs_zone():
    date = moment("2024-02-29T23:30:00+00:00", "Asia/Tokyo")
    template = "{date} {date-90d} {date + 1w:%Y/%m/%d} {date-9h:%H:%M} {{date}}"
    assert dated(template, date) == "2024-03-01 2023-12-02 2024/03/08 23:30 {date}"


def test_an_import_can_declare_its_hold_out():
    seen = Seen.of({"holdout": declared(time="day", through="2024-03-01")})
    assert moment("2024-03-01T23:59:59").timestamp() < seen.through < moment("2024-03-02").timestamp()
    assert Seen.of({"holdout": declared(time="week", through="12")}) == Seen("time", "week", through=12, latest=12)
    assert Seen.of({"holdout": declared(key="customer", share=0.1)}) == Seen("key", "customer", 0.1)
    with pytest.raises(InputError, match="one hold-out"):
        declared(time="day")
