import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from nights import BY_KEY, BY_TIME, day_of, night, table_of, write_days, write_job

from silvics.flows.checks import BadFeedError

NULLS = pa.nulls(400, pa.float64())
BREAKS = [
    ({"b": NULLS}, "column 'b' is 100% null, against 0%", 'ignore = ["b"]'),
    ({"b": pa.nulls(400)}, "column 'b' is 100% null", "max_null_rise = 1"),
    ({"b": np.where(np.arange(400) % 4, np.nan, 1.0)}, r"column 'b' is 7\d% null", "max_null_rise = 0.9"),
    ({"rows": 60}, "with a label, against", "min_row_ratio = 0.1"),
    ({"late": np.arange(400) % 10 > 0}, r"'late' is True in (89|9\d)", "max_label_ratio = 20"),
]


@pytest.mark.parametrize(("change", "message", "bound"), BREAKS)
def test_a_broken_feed_stops_the_job_unless_the_bound_is_widened(tmp_path, store, change, message, bound):
    write_days(tmp_path, range(3))
    rest = BY_KEY + '[gate]\n[scoring]\npath = "feed"\noutput = "scores/{date}"\n'
    night(write_job(tmp_path, rest))
    write_days(tmp_path, range(3), **change)
    with pytest.raises(BadFeedError, match=message):
        night(tmp_path / "job.toml", 1)
    assert len(store.versions("late")) == 1 and not (tmp_path / "scores" / str(day_of(1))).exists()
    assert night(write_job(tmp_path, f"{rest}[checks]\n{bound}"), 1).models[0].version.version == 2


@pytest.mark.parametrize("change", [{"b": NULLS}, {"late": np.zeros(400, bool)}])
def test_one_bad_night_is_seen_in_a_long_window(tmp_path, change):
    write_days(tmp_path, range(12))
    night(path := write_job(tmp_path, BY_TIME.replace("1d", "5d") + "[gate]"))
    write_days(tmp_path, [12], **change)
    with pytest.raises(BadFeedError, match="the newest rows"):
        night(path)


def test_a_job_with_no_gate_is_compared_with_its_last_version(tmp_path):
    write_days(tmp_path, [0])
    night(path := write_job(tmp_path))
    pq.write_table(table_of(0).drop_columns("c"), tmp_path / "feed" / f"day={day_of(0)}" / "part-0.parquet")
    with pytest.raises(BadFeedError, match="column 'c' is gone"):
        night(path)


def test_a_numeric_target_may_vary_but_not_jump(tmp_path):
    amounts = np.random.default_rng(0).lognormal(size=(3, 400))
    path = write_job(tmp_path)
    for late in amounts[:2]:
        write_days(tmp_path, [0], late=late)
        assert night(path).outcome == "published"
    write_days(tmp_path, [0], late=amounts[2] * 100)
    with pytest.raises(BadFeedError, match="the mean of 'late'"):
        night(path)


@pytest.mark.parametrize(("change", "message"), [({"a": NULLS}, "'a' is 100% null"), ({"rows": 0}, "there are 0")])
def test_bad_rows_to_score_leave_the_earlier_scores(tmp_path, change, message):
    write_days(tmp_path, range(2))
    write_days(tmp_path / "new", [2])
    night(path := write_job(tmp_path, '[scoring]\npath = "new/feed"\noutput = "scores"'))
    before = pq.read_table(tmp_path / "scores")
    write_days(tmp_path / "new", [2], **change)
    with pytest.raises(BadFeedError, match=message):
        night(path)
    assert pq.read_table(tmp_path / "scores") == before


def test_a_few_null_rows_to_score_are_no_break(tmp_path):
    write_days(tmp_path, range(2))
    write_days(tmp_path / "new", [2], rows=3, a=NULLS[:3])
    outcome = night(write_job(tmp_path, '[scoring]\npath = "new/feed"\noutput = "scores"'))
    assert outcome.scoring["rows"] == 3 and any("'a'" in warning for warning in outcome.warnings)
