import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from tables import read_all, write_parquet

from silvics.cluster.compute import Compute
from silvics.cluster.rows import holdouts
from silvics.cluster.rows.selection import filtered, may_pass
from silvics.cluster.sources import open_source
from silvics.cluster.sources.subset import rows_at, subset
from silvics.ensembles.errors import InputError
from silvics.ensembles.fitting import Fit
from silvics.ensembles.recipe import Recipe

HERE = Compute(threads=2)


def values(source):
    return read_all(source, ["row"])["row"]


def bits(mask):
    return mask.to_numpy(zero_copy_only=False)


@given(st.lists(st.booleans(), max_size=60), st.data())
def test_subsets_and_their_slices_hold_the_chosen_rows(chosen, data):
    source = open_source(pa.table({"row": pa.array(range(len(chosen)), pa.int64())}))
    rows, expected = subset(source, pa.array(chosen, pa.bool_())), np.flatnonzero(chosen).tolist()
    start = data.draw(st.integers(0, len(expected)))
    stop = data.draw(st.integers(start, len(expected)))
    assert (rows.rows, values(rows)) == (len(expected), expected)
    assert values(pickle.loads(pickle.dumps(rows.slice(start, stop)))) == expected[start:stop]
    assert sum(map(len, rows.batches([]))) == len(expected)
    assert values(subset(rows, pa.array([k % 2 == 0 for k in range(rows.rows)], pa.bool_()))) == expected[::2]


def test_a_slice_of_a_large_subset_is_small_and_knows_its_file(tmp_path):
    for part in range(3):
        pq.write_table(pa.table({"row": np.arange(200_000) + part * 200_000}), tmp_path / f"part-{part}.parquet")
    chosen = (np.arange(600_000) % 3 == 0) & (np.arange(600_000) > 140_000)
    rows, expected = subset(open_source(tmp_path), pa.array(chosen)), np.flatnonzero(chosen)
    assert values(rows.slice(19_990, 20_020)) == expected[19_990:20_020].tolist()
    assert len(pickle.dumps(rows.slice(5, 15).mask)) < 500
    assert [rows.origin(cut)[-14:] for cut in rows.cuts] == [f"part-{part}.parquet" for part in range(3)]
    assert rows.fingerprint != subset(open_source(tmp_path), pa.array(np.roll(chosen, -1))).fingerprint


VIEW = pa.string_view()
UNFILTERABLE = {
    "text": pa.array(["a", "b", "c"], VIEW),
    "bytes": pa.array([b"a", b"b", None], pa.binary_view()),
    "json": pa.array(["1", "2", "3"], pa.json_(VIEW)),
    "nested": pa.array([{"tags": ["a"]}, None, {"tags": []}], pa.struct({"tags": pa.list_(VIEW)})),
    "map": pa.array([[("a", "b")], None, []], pa.map_(pa.string(), VIEW)),
}


def test_rows_can_be_chosen_from_layouts_that_arrow_cannot_filter(tmp_path):
    ends, runs = pa.array([True, False, True]), pc.run_end_encode(pa.array([1, 1, 2]))
    expected = {name: array.to_pylist()[::2] for name, array in UNFILTERABLE.items()}
    assert read_all(subset(open_source(write_parquet(tmp_path / "views.parquet", UNFILTERABLE)), ends)) == expected
    table = pa.table({**UNFILTERABLE, "runs": pa.chunked_array([runs[:1], runs[1:]])})
    assert read_all(subset(open_source(table), ends)) == expected | {"runs": [1, 2]}


def test_part_of_a_sparse_matrix_is_still_planned_for_as_sparse():
    source = open_source(scipy.sparse.eye_array(1000), beside={"y": np.arange(1000.0)})
    whole, part = (Fit(Recipe("y"), rows) for rows in (source, rows_at(source, np.arange(800))))
    assert part.bytes_per_row == whole.bytes_per_row < 1000


def test_a_filter_keeps_the_rows_where_all_conditions_are_true():
    source = open_source(pa.table({"row": range(5), "x": [1, None, 3, 4, 5], "place": ["a", "a", "b", None, "a"]}))
    assert values(filtered(source, ["x < 5", "place != 'c'"], HERE)) == [0, 2]
    with pytest.raises(InputError, match="Did you mean 'place'"):
        filtered(source, ["plaec == 'a'"], HERE)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("month >= 2", [False, True, True]),
        ("month >= 2 and x > 0", [False, True, True]),
        ("month >= 2 or x > 0", [True, True, True]),
        ("not (month == 1 and x > 0)", [True, True, True]),
        ("month == 1 and not is_missing(x)", [True, True, True]),
        ("coalesce(x, month) > 5", [True, True, True]),
        ("is_missing(month)", [False, False, True]),
    ],
)
def test_pruning_never_drops_a_file_that_could_pass(condition, expected):
    assert may_pass([condition], pa.table({"month": [1, 2, None]})).tolist() == expected


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    labels = np.sort(random.choice(["common", "some", "rare"], 3000, p=[0.9, 0.09, 0.01]))
    return pa.table({"label": labels, "key": random.integers(0, 300, 3000), "amount": random.normal(size=3000)})


def test_hold_outs_are_the_same_on_any_files_and_any_cluster(table, cluster, tmp_path):
    for part, (start, stop) in enumerate([(0, 7), (7, 7), (7, 1900), (1900, 3000)]):
        pq.write_table(table[start:stop], tmp_path / f"part-{part}.parquet", row_group_size=500)

    def chosen(source, compute):
        return [
            holdouts.at_random(source, "label", None, 0.2, 0, compute),
            holdouts.at_random(source, "amount", None, 0.2, 0, compute),
            holdouts.by_key(source, "key", 0.2, 0, compute),
            holdouts.by_time(source, "amount", 0.0, 1.0, compute),
            holdouts.latest(source, "amount", "label", compute),
        ]

    assert chosen(open_source(tmp_path), cluster) == chosen(open_source(table), Compute(threads=1))


@given(st.floats(0.02, 0.9), st.integers(0, 100))
def test_a_random_hold_out_takes_its_share_of_each_class(table, share, seed):
    held, labels = bits(holdouts.at_random(open_source(table), "label", None, share, seed, HERE)), table["label"]
    for label in ("common", "some", "rare"):
        own = held[labels.to_numpy() == label]
        assert abs(own.sum() - share * len(own)) <= 1.01


def test_a_random_hold_out_follows_its_seed_and_no_period(table):
    first, second = (bits(holdouts.at_random(open_source(table), "amount", None, 0.2, k, HERE)) for k in (0, 1))
    assert first.sum() == second.sum() == 600
    assert 80 < (first & second).sum() < 160
    assert np.bincount(np.flatnonzero(first) % 5).min() > 80


def test_the_only_row_of_a_class_is_kept_for_training():
    source = open_source(pa.table({"label": [f"class {k}" for k in range(50)]}))
    assert holdouts.at_random(source, "label", None, 0.5, 0, HERE).true_count == 0


def test_a_key_keeps_its_side_as_data_grows_and_however_it_is_stored(table):
    def held_keys(keys):
        held = bits(holdouts.by_key(open_source(pa.table({"key": keys})), "key", 0.3, 0, HERE))
        sides = [{int(key) for key in keys.filter(side).to_pylist() if key is not None} for side in (held, ~held)]
        assert not sides[0] & sides[1]
        assert keys.filter(held).null_count == 0
        return sides[0]

    keys = table["key"].combine_chunks()
    early, grown = held_keys(keys), held_keys(pa.array([None] * 9 + [str(key) for key in range(900, -1, -1)]))
    assert early == {key for key in grown if key < 300}
    assert 0.25 < len(grown) / 900 < 0.35


def test_the_latest_time_is_that_of_a_labelled_row():
    source = open_source(pa.table({"time": [1, None, 3, 4], "y": [1.0, 1.0, 0.0, float("nan")]}))
    assert holdouts.latest(source, "time", "y", HERE) == 3
