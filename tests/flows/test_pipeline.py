"""Reading, holding out, publishing and scoring."""

import json
import os
import re

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from nights import (
    BY_DATA,
    BY_KEY,
    BY_TIME,
    SMALL,
    day_of,
    edit_job,
    night,
    split_of,
    table_of,
    values_in,
    write_days,
    write_job,
)

from silvics.ensembles.errors import InputError, StoreError
from silvics.ensembles.recipe import Folding
from silvics.flows.summary import render

WINDOW = "filter = \"day > '{date-3d}' and day <= '{date}'\""
SCORING = '[scoring]\npath = "feed"\nfilter = "day == \'{date}\'"\noutput = "scores/{date}"\nkeep = ["customer"]\n'


def days(source):
    found = set(map(str, values_in(source, "day")))
    return [number for number in range(20) if str(day_of(number)) in found]


def test_a_job_trains_evaluates_publishes_and_scores(tmp_path, store):
    write_days(tmp_path, range(5))
    outcome = night(write_job(tmp_path, SCORING, data=WINDOW), 3, identity="run-1")
    found = json.loads(json.dumps(outcome.as_json()))
    (model,) = found["models"]
    assert (found["outcome"], model["name"], model["version"]) == ("published", "late", 1)
    assert model["rows"] + model["test_rows"] == 1200 and abs(model["test_rows"] - 240) <= 2
    assert 0.85 < model["intervals"]["auc"][0] < model["metrics"]["test"]["auc"] < model["metrics"]["train"]["auc"]
    scores = pq.read_table(tmp_path / "scores" / str(day_of(3)))
    assert scores["customer"] == table_of(3)["customer"]
    assert (found["scoring"]["version"], found["scoring"]["rows"]) == ("late:1", 400)
    lineage = store.lineage("late:1")
    assert [file["path"].split("/")[-2] for file in lineage["files"]] == [f"day={day_of(k)}" for k in (1, 2, 3)]
    assert (lineage["flow_run"]["id"], lineage["job"]["data"]["target"]) == ("run-1", "late")
    assert f"silvics models show late:1 --store {store.url}" in render(outcome)


def test_a_filter_never_opens_the_partitions_it_rules_out(tmp_path):
    write_days(tmp_path, range(5))
    with pytest.raises(InputError, match=r"no rows where day > '2024-03-13'"):
        split_of(write_job(tmp_path, data=WINDOW), 15)
    (tmp_path / "feed" / f"day={day_of(0)}" / "part-0.parquet").write_bytes(b"PAR1 damaged")
    assert days(split_of(tmp_path / "job.toml", 3).train) == [1, 2, 3]


def test_unchanged_data_and_settings_make_no_new_version(tmp_path, store):
    write_days(tmp_path, range(3))
    path = write_job(tmp_path, data="filter = \"day <= '{date}'\"")
    assert [night(path, number).outcome for number in (2, 2, 9)] == ["published", "unchanged", "unchanged"]
    os.utime(tmp_path / "feed" / f"day={day_of(0)}" / "part-0.parquet", (1, 1))
    assert night(path, 9).outcome == "unchanged"
    write_days(tmp_path, [3])
    assert night(path, 9).outcome == "published"
    assert night(write_job(tmp_path, params=SMALL + ", random_state = 1, subsample = 0.5"), 9).outcome == "published"
    assert len(store.versions("late")) == 3


def test_a_pruned_version_can_be_made_again(tmp_path, store):
    write_days(tmp_path, range(4))
    path = write_job(tmp_path, data=WINDOW)
    night(path, 2), night(path, 3)
    store.prune("late", keep=1, apply=True)
    assert night(path, 2).models[0].version.version == 3


def test_replaying_a_run_gives_one_version_one_move_and_the_same_answer(tmp_path, store):
    write_days(tmp_path, range(3))
    path = write_job(tmp_path, BY_KEY + "[gate]")
    first, again = (night(path, identity="the same") for _ in range(2))
    assert first.as_json() == again.as_json() and first.outcome == "promoted"
    assert [entry.action for entry in store.history("late")] == ["publish", "promote", "note"]


def test_a_time_hold_out_leaves_its_gap_and_can_refit_through_the_latest_day(tmp_path, store):
    write_days(tmp_path, range(7))
    write_days(tmp_path, [7], late=pa.nulls(400, pa.bool_()))
    rule = '[holdout]\nby = "time"\ncolumn = "day"\nlast = "2d"\ngap = "1d"\n'
    split = split_of(write_job(tmp_path, rule))
    assert (days(split.train), days(split.test)) == ([0, 1, 2, 3], [5, 6])
    assert split.folding == Folding(time="day", gap=86_400)
    plain, refitted = (night(write_job(tmp_path, rule + more)).models[0].version for more in ("", "refit = true"))
    assert (plain.rows, refitted.rows, refitted.metrics) == (1600, 2800, plain.metrics)
    assert [store.lineage(version)["holdout"]["cut_off"] for version in (plain, refitted)] == [
        "2024-03-04",
        "2024-03-07",
    ]
    assert "left out the test rows" in store.load(refitted).card.notes[-1]


def test_a_time_hold_out_takes_numbers_and_refuses_a_span_for_them(tmp_path):
    for number in range(3):
        write_days(tmp_path, [number], week=[number] * 400)
    rule = '[holdout]\nby = "time"\ncolumn = "week"\nlast = '
    assert days(split_of(write_job(tmp_path, rule + "1")).test) == [2]
    with pytest.raises(InputError, match="a number in its own unit"):
        split_of(write_job(tmp_path, rule + '"7d"'))
    with pytest.raises(InputError, match="no training rows"):
        split_of(write_job(tmp_path, rule + "3"))


def test_a_key_is_held_out_whole_and_is_no_feature(tmp_path, store):
    write_days(tmp_path, range(3))
    split = split_of(path := write_job(tmp_path, BY_KEY))
    sides = [values_in(rows, "customer") for rows in (split.train, split.test)]
    assert not sides[0] & sides[1] and split.folding == Folding(key="customer")
    assert "customer" not in store.load(night(path).models[0].version).inputs


def test_test_rows_have_no_say_in_early_stopping(tmp_path):
    write_days(tmp_path, range(5))
    path = write_job(tmp_path, BY_TIME + "[checks]\nenabled = false", params="learning_rate = 0.3")
    first = night(path).models[0].version
    write_days(tmp_path, [4], signal="b")
    second = night(path).models[0].version
    assert first.fingerprint == second.fingerprint
    assert first.metrics["test"]["auc"] > 0.85 > 0.6 > second.metrics["test"]["auc"]


def test_separate_test_data_must_be_separate(tmp_path):
    write_days(tmp_path, range(2))
    write_days(tmp_path / "test", [5], rows=90)
    result = night(write_job(tmp_path, BY_DATA)).as_json()["models"][0]
    assert (result["rows"], result["test_rows"]) == (800, 90)
    (tmp_path / "latest").symlink_to(f"feed/day={day_of(1)}")
    for path in (f"feed/day={day_of(1)}", "latest"):
        with pytest.raises(InputError, match="in both the data and the hold-out"):
            night(write_job(tmp_path, BY_DATA.replace("test/feed", path)))


def test_a_backfill_sees_no_later_rows_never_promotes_and_scores_with_the_alias(tmp_path, store):
    write_days(tmp_path, range(6))
    path = write_job(tmp_path, BY_TIME + "[gate]\n" + SCORING)
    night(path, 5)
    outcome = night(path, 2, backfill=True)
    assert (outcome.outcome, outcome.models[0].version.rows) == ("published", 800)
    assert store.resolve("late@production").version == 1 and outcome.scoring["version"] == "late:1"
    assert sorted(os.listdir(tmp_path / "scores")) == [str(day_of(2)), str(day_of(5))]


def test_a_backfill_leaves_scores_with_no_date_alone(tmp_path):
    write_days(tmp_path, range(4))
    path = write_job(tmp_path, SCORING.replace("scores/{date}", "scores"), data=WINDOW)
    night(path, 2), night(path, 3)
    outcome = night(path, 1, backfill=True)
    assert outcome.scoring is None and "Nothing was scored" in outcome.warnings[0]
    assert pq.read_table(tmp_path / "scores")["customer"] == table_of(3)["customer"]


def test_a_job_may_only_score(tmp_path, store):
    write_days(tmp_path, range(2))
    night(write_job(tmp_path))
    store.promote("late", 1)
    only = '[store]\nurl = "store"\n[cluster]\nworkers = 0\n' + SCORING
    (path := tmp_path / "score.toml").write_text(only + 'model = "late@production"')
    outcome = night(path, 1)
    assert (outcome.outcome, outcome.scoring["rows"], outcome.models) == ("scored", 400, [])
    assert night(path, 1).scoring["resumed_rows"] == 400
    path.write_text(only + 'model = "late"')
    with pytest.raises(StoreError, match="late@production"):
        night(path, 1)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ('[models.second]\nparams.loss = "gamma"', "gamma"),
        (SCORING.replace('"customer"', '"custmer"'), "Did you mean 'customer'"),
        (SCORING.replace("scores/{date}", "feed/scores"), "overlaps the input"),
        (BY_DATA + SCORING.replace("scores/{date}", "test/feed/scores"), "overlaps the input"),
        (SCORING.replace("scores/{date}", "scores.csv"), "folder of Parquet files"),
        (SCORING.replace('path = "feed"', 'path = "nowhere"'), "no file or folder"),
        (BY_KEY + '[gate]\nmetric = "rmse"', "no metric 'rmse'"),
        (BY_KEY.replace("customer", "custmer"), "Did you mean 'customer'"),
    ],
)
def test_bad_input_publishes_nothing(tmp_path, store, rest, message):
    write_days(tmp_path, range(2))
    write_days(tmp_path / "test", [5])
    with pytest.raises(InputError, match=message):
        night(write_job(tmp_path, rest))
    assert store.names() == []


def test_going_on_from_a_version_needs_test_rows_that_it_never_saw(tmp_path):
    write_days(tmp_path, range(3))
    more = '[models.more]\nstart_from = "late:1"\nparams.n_estimators = 5\n'
    night(write_job(tmp_path, BY_KEY))
    assert night(write_job(tmp_path, BY_KEY + more)).models[1].decision.outcome == "published"
    with pytest.raises(InputError, match="may have trained on this job's test rows"):
        night(write_job(tmp_path, BY_TIME + more))


def test_a_version_remembers_the_files_of_those_that_it_went_on_from(tmp_path, store):
    def job(data, test, start=None):
        path = edit_job(write_job(tmp_path, BY_DATA.replace("test", test)), '"feed"', f'"{data}/feed"')
        return edit_job(path, "[store]", f'start_from = "{start}"\n[store]') if start else path

    for number, folder in enumerate(["first", "second", "apart"]):
        write_days(tmp_path / folder, [number])
    for start, data in [(None, "first"), ("late:1", "second"), ("late:2", "second"), ("late:3", "second")]:
        night(job(data, "apart", start))
    assert [file["path"].split("/")[-4] for file in store.lineage("late:4")["earlier_files"]] == ["second", "first"]
    with pytest.raises(InputError, match="late:4 may have trained on this job's test rows"):
        night(job("second", "first", "late:4"))


def test_advice_names_the_jobs_key(tmp_path):
    write_days(tmp_path, [0], late=[1, 2, 3, 4] * 100)
    with pytest.raises(InputError, match="In a job file, that is the key 'task'"):
        night(write_job(tmp_path))


def test_a_csv_job_reads_as_it_is_told_and_holds_out_by_its_dates(tmp_path):
    rows = [f"{k % 20 + 1:02}/03/2024;{k:03};{k % 7},5;{'yes' if k % 7 > 3 else 'no'}" for k in range(400)]
    (tmp_path / "feed.csv").write_text("\n".join(["day;id;size;late", *rows]))
    reading = 'separator = ";"\ndecimal = ","\ndates = "day-first"\n'
    scoring = f'[scoring]\npath = "feed.csv"\noutput = "scores"\nkeep = ["id"]\n{reading}'
    path = write_job(tmp_path, BY_TIME.replace("1d", "5d") + scoring, data=reading + 'derived.half = "size / 2"')
    edit_job(path, '"feed"', '"feed.csv"')
    (model,) = night(path).as_json()["models"]
    assert (model["rows"], model["test_rows"], model["metrics"]["test"]["accuracy"]) == (300, 100, 1)
    assert pq.read_table(tmp_path / "scores")["id"][7].as_py() == "007"


def test_data_store_and_scores_can_all_be_on_s3(tmp_path, bucket):
    write_days(tmp_path, range(4))
    s3 = fsspec.filesystem("s3", skip_instance_cache=True)
    s3.put(str(tmp_path / "feed"), f"{bucket}/feed", recursive=True)
    path = write_job(tmp_path, BY_TIME + "[gate]\n" + SCORING, data=WINDOW)
    path.write_text(re.sub('"(feed|store|scores)', rf'"{bucket}/\1', path.read_text()))
    assert [night(path, 3).outcome for _ in range(2)] == ["promoted", "unchanged"]
    assert json.loads(s3.cat_file(f"{bucket}/scores/{day_of(3)}/_scores.json"))["version"] == "late:1"


def test_a_cluster_gives_the_same_version(tmp_path, cluster):
    write_days(tmp_path, range(5))
    here = night(write_job(tmp_path, BY_KEY, data=WINDOW), 3).models[0].version
    joined = f'scheduler = "{cluster.client.scheduler.address}"'
    path = write_job(tmp_path, BY_KEY + "[gate]\n" + SCORING, data=WINDOW, cluster=joined)
    edit_job(path, '"store"', '"another"')
    outcome = night(path, 3)
    assert (outcome.models[0].version.fingerprint, outcome.scoring["rows"]) == (here.fingerprint, 400)
