"""Data as people have it, through the public functions and the command line, in training and in scoring."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from tables import write_parquet

import silvics
from silvics.ensembles.errors import InputError

QUICK = {"n_estimators": 8, "learning_rate": 0.5, "min_samples_leaf": 1, "early_stopping": False}
TRAIN = "train data --target y --name m --json --set n_estimators=8 --set learning_rate=0.5 --set min_samples_leaf=1"


def train(data, target="y", **options):
    return silvics.train(data, target, params=QUICK, **options)


def scores(folder="scores"):
    return pa.concat_tables(map(pq.read_table, sorted(Path(folder).glob("*.parquet")))).to_pydict()


def assert_refused(ran, *words):
    assert ran.status != 0
    assert "Traceback" not in ran.err
    assert all(word in ran.err for word in words), ran.err


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    age, income, city = rng.integers(18, 80, 300), rng.integers(0, 400, 300) / 4, rng.choice(["007", "7", "NY"], 300)
    seen = np.datetime64("2024-01-01") + rng.integers(0, 200, 300)
    y = age + income + 30.0 * (city == "007") + 30 * np.is_busday(seen)
    return pa.table({"age": age, "income": pa.array(income, mask=income < 5), "city": city, "seen": seen, "y": y})


@pytest.fixture(scope="module")
def model(people):
    return train(people)


def written(path, write):
    write(path)
    return path


def in_other_types(table):
    types = [pa.float32(), pa.decimal128(12, 2), pa.large_binary(), pa.timestamp("ns", "Asia/Tokyo"), pa.float32()]
    return table.cast(pa.schema(zip(table.column_names, types)))


def in_uneven_files(table, folder):
    write_parquet(folder / "part-2.parquet", table[:7], use_dictionary=False)
    write_parquet(folder / "part-10.parquet", in_other_types(table[7:]), row_group_size=50)
    return folder


STORAGES = {
    "pandas": lambda table, _: table.to_pandas(date_as_object=False).astype({"city": "category", "age": "category"}),
    "nullable": lambda table, _: table.to_pandas().convert_dtypes(),
    "arrow-backed": lambda table, _: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda table, _: pl.from_arrow(table).cast({"city": pl.Categorical}),
    "dask": lambda table, _: dd.from_pandas(table.to_pandas(date_as_object=False), npartitions=3),
    "reordered": lambda table, _: table.select(table.column_names[::-1]),
    "other types": lambda table, _: in_other_types(table),
    "uneven files": in_uneven_files,
    "csv": lambda table, folder: written(folder / "a.csv.gz", table.to_pandas().to_csv),
    "german csv": lambda table, folder: written(
        folder / "a.csv",
        lambda path: table.to_pandas(date_as_object=False).to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y"),
    ),
}


@pytest.mark.parametrize("storage", STORAGES)
def test_the_same_values_give_the_same_model_and_scores(people, model, storage, tmp_path):
    data = STORAGES[storage](people, tmp_path)
    assert train(data).fingerprint == model.fingerprint
    assert_array_equal(model.predict(data), model.predict(people))


def test_a_dask_frame_on_a_cluster_gives_the_same_model_and_scores(people, model, cluster, tmp_path):
    data = STORAGES["dask"](people, None)
    assert train(data, client=cluster.client).fingerprint == model.fingerprint
    silvics.score(model, data, tmp_path / "scores", client=cluster.client)
    assert_array_equal(scores(tmp_path / "scores")["prediction"], model.predict(people))


def test_unnamed_arrays_match_by_position(people):
    numeric = people.select(["income", "age", "y"])
    matrix, named = numeric.to_pandas().to_numpy(), train(numeric)
    assert_array_equal(named.predict(matrix[:, :2]), named.predict(numeric))
    assert_array_equal(named.predict(pd.DataFrame(matrix[:, :2])), named.predict(numeric))
    unnamed = train(matrix, "x2")
    assert train(scipy.sparse.csr_array(matrix), "x2").fingerprint == unnamed.fingerprint
    assert_array_equal(unnamed.predict(matrix), unnamed.predict(matrix[:, :2]))
    with pytest.raises(InputError, match="3 columns, but the model was trained on 2"):
        named.predict(matrix)


def test_a_category_scores_alike_in_any_dictionary(tmp_path):
    for part, (labels, y) in enumerate([(["a", "b"], [1.5, 2.5]), (["c", "b"], [9.5, 2.5])]):
        write_parquet(tmp_path / f"{part}.parquet", {"x": pa.array(labels * 50).dictionary_encode(), "y": y * 50})
    model = train(tmp_path)
    alone, mixed = pa.array(["c"]).dictionary_encode(), pa.array(["c", "a", "b"] * 20).dictionary_encode()
    found = {model.predict(pa.table({"x": x}))[0] for x in (alone, mixed, ["c"])}
    assert len(found) == 1
    assert found.pop() == pytest.approx(9.5, abs=0.5)


def test_unseen_categories_and_new_nulls_take_the_missing_route_and_are_counted(people, model, tmp_path):
    rows = pa.concat_tables([people[:1]] * 4).drop_columns(["city"]).append_column("city", [["A", "zz", "", None]])
    assert len(set(model.predict(rows))) == 1
    rows = rows.set_column(0, "age", pa.array([None, 30, 30, 30]))
    counted = {column.name: column for column in silvics.score(model, rows, tmp_path / "scores").columns}
    assert (counted["city"].unseen, counted["city"].new_nulls, counted["age"].new_nulls) == (3, 1, 1)


def test_null_zero_and_infinity_are_three_values():
    rows = pa.table({"x": [None, 0.0, np.inf, 5.0] * 50, "y": [10.5, 20.5, 30.5, 40.5] * 50})
    assert_allclose(train(rows).predict({"x": [np.nan, -0.0, np.inf, 5]}), [10.5, 20.5, 30.5, 40.5], atol=1)


def test_a_column_with_no_values_is_missing_whatever_its_type(people, model, tmp_path):
    row = people[:1].to_pandas()
    expected = model.predict(people[:1].set_column(2, "city", pa.nulls(1, pa.string())))
    assert_array_equal(model.predict(row.assign(city=np.nan)), expected)
    assert_array_equal(model.predict(written(tmp_path / "a.parquet", row.assign(city=np.nan).to_parquet)), expected)
    with pytest.raises(InputError, match="'city' holds numbers, but it held text"):
        model.predict(row.assign(city=7))


def test_csv_cells_are_typed_as_in_training(cli):
    write_parquet(Path("data/a.parquet"), {"code": ["NA", "7", "007", None] * 50, "y": [1.5, 11.5, 21.5, 31.5] * 50})
    assert cli(TRAIN).json["rows"] == 200
    Path("new.csv").write_text("id,code\n01,7\n02,NA\n03,\n")
    assert cli("score m new.csv --output scores --keep id").status == 0
    assert scores() == {"id": ["01", "02", "03"], "prediction": pytest.approx([11.5, 1.5, 31.5], abs=1)}


def test_columns_are_matched_by_name_and_a_missing_one_stops_all_output(cli, people):
    write_parquet(Path("data/a.parquet"), people.select(["age", "income", "y"]))
    write_parquet(Path("shuffled.parquet"), people.select(["income", "city", "age"]))
    write_parquet(Path("short.parquet"), people.select(["age"]))
    assert (
        cli(TRAIN).status
        == cli("score m data --output a").status
        == cli("score m shuffled.parquet --output b").status
        == 0
    )
    assert scores("a") == scores("b")
    assert_refused(cli("score m short.parquet --output c"), "'income'")
    assert not Path("c").exists()


def test_a_null_target_is_left_out_and_a_negative_weight_refused(cli):
    write_parquet(Path("data/a.parquet"), {"x": [1, 2, 3, 4], "y": [10, 10, None, 10], "w": [1, 1, 1, 1]})
    ran = cli(TRAIN)
    assert ran.json["rows"] == 3
    assert "Left out: 1 row" in ran.err
    assert cli("score m data --output scores").status == 0
    assert scores()["prediction"] == [10] * 4
    write_parquet(Path("data/b.parquet"), {"x": [5], "y": [10], "w": [-1]})
    assert_refused(cli(TRAIN, "--weight", "w"), "b.parquet", "'w'")


ORDERED = {
    "decimal": pa.array([Decimal("-10.5"), Decimal("-2"), Decimal("9.99"), Decimal("10")]),
    "date": pa.array([date(1900, 1, 1), date(1969, 12, 31), date(2024, 1, 1), date(9999, 12, 31)]),
    "time": pa.array([time(0), time(0, 0, 0, 1), time(9), time(23, 59)]),
    "duration": pa.array([timedelta(-1), timedelta(0), timedelta(microseconds=1), timedelta(400)]),
    "timestamp": pa.array([datetime(2024, 1, 1, 0, 0, 0, tick) for tick in range(4)], pa.timestamp("ns", "UTC")),
    "integer": pa.array([-1, 2**24, 2**24 + 1, 2**53]),
    "double": pa.array([1, 1 + 2**-52, 1 + 2**-51, 1e308]),
    "half": pa.array(np.array([-2, -0.5, 0.25, 900], np.float16)),
    "boolean": pa.array([False, True]),
    "dictionary": pa.array([-5, 2, 10, 300]).dictionary_encode(),
    "binary": pa.array([b"\x00", b"a", b"\xfe", b"\xff"]),
    "large string": pa.array(["", "a", "b", "é"], pa.large_string()),
}


@pytest.mark.parametrize("name", ORDERED)
def test_every_value_of_every_type_can_be_told_apart(name, tmp_path):
    ranks = np.arange(len(ORDERED[name]) + 1)
    x = ORDERED[name].take(pa.array([*ranks[:-1], None] * 40))
    path = write_parquet(tmp_path / "a.parquet", {"x": x, "y": np.tile(ranks + 0.5, 40)})
    model = train(path)
    assert_allclose(model.predict(path)[: len(ranks)], ranks + 0.5, atol=0.2)
    assert_array_equal(model.predict(pa.table({"x": x})), model.predict(path))


def test_long_ids_are_exact_as_categories_labels_and_kept_columns(tmp_path):
    ids = [2**63 + 1, 2**63 + 2] * 50
    rows = pa.table({"id": pa.array(ids, pa.uint64()), "y": [2**53 + 1, 2**53] * 50})
    silvics.score(train(rows, categorical="id"), rows, tmp_path / "scores", keep=["id"])
    assert (scores(tmp_path / "scores")["id"], scores(tmp_path / "scores")["prediction"]) == (
        ids,
        rows["y"].to_pylist(),
    )


def test_dates_give_calendar_features():
    days = np.datetime64("2023-01-01") + np.arange(500)
    model = train(pa.table({"day": days[:400], "y": np.is_busday(days[:400])}))
    assert_array_equal(model.predict(pa.table({"day": days[400:]})), np.is_busday(days[400:]))


def test_a_list_column_is_refused_with_the_flag_that_drops_it(cli):
    write_parquet(Path("data/a.parquet"), {"x": [1, 2], "tags": [[1], [2, 3]], "y": [0.5, 1.5]})
    assert_refused(cli(TRAIN), "'tags'", "--drop tags")
    assert cli(TRAIN, "--drop", "tags").status == cli("score m data --output scores --keep tags").status == 0
    assert scores()["tags"] == [[1], [2, 3]]


@pytest.mark.parametrize("order", [1, -1])
def test_numbers_widen_across_files_and_text_among_them_is_refused(cli, order):
    columns = [pa.nulls(2), pa.array([1, 2], pa.int32()), pa.array([0.5, 7]), pa.array(["a", "b"])]
    paths = [Path(f"data/{part}.parquet") for part in range(4)][::order]
    tables = [pa.table({"x": x, "z": [1, 2], "y": [part + 0.5, 9]}) for part, x in enumerate(columns)]
    for path, table in zip(paths[:3], tables):
        write_parquet(path, table)
    write_parquet(Path("whole.parquet"), pa.concat_tables(tables[:3][::order], promote_options="permissive"))
    assert cli(TRAIN.replace("data", "whole.parquet")).json["fingerprint"] == cli(TRAIN).json["fingerprint"]
    write_parquet(paths[3], tables[3])
    for line in (TRAIN, "score m data --output scores"):
        assert_refused(cli(line), "'x'", f"text in {paths[3].resolve()}")
    assert cli(TRAIN, "--drop", "x").json["rows"] == 8


def test_a_spark_folder(cli):
    for store, y in {"007": 1.5, "12": 11.5, "__HIVE_DEFAULT_PARTITION__": 21.5}.items():
        folder = Path(f"data/store={store}")
        folder.mkdir(parents=True)
        pd.DataFrame({"y": [y] * 50}, np.arange(50) ** 2).to_parquet(folder / "part-0.snappy.parquet")
        (folder / ".part-0.snappy.parquet.crc").write_bytes(b"crc")
    Path("data/_SUCCESS").touch()
    ran = cli(TRAIN)
    assert ran.json["rows"] == 150
    assert "index" not in ran.err
    write_parquet(Path("new/store=12/a.parquet"), {"id": [1]})
    assert cli("score m new --output scores --keep store").status == 0
    assert scores() == {"store": ["12"], "prediction": [pytest.approx(11.5, abs=1)]}


def test_a_truncated_file_and_a_delta_table_are_refused(cli):
    paths = [write_parquet(Path(f"data/part-{part}.parquet"), {"x": [part], "y": [part / 2]}) for part in range(50)]
    assert cli(TRAIN).status == 0
    paths[37].write_bytes(paths[37].read_bytes()[:-20])
    for line in (TRAIN, "score m data --output scores", "evaluate m data"):
        assert_refused(cli(line), "part-37.parquet")
    paths[37].unlink()
    Path("data/_delta_log").mkdir()
    Path("data/_delta_log/0.json").write_text("{}")
    for line in (TRAIN, "score m data --output scores"):
        assert_refused(cli(line), "Delta table")
    assert not Path("scores").exists()


@pytest.mark.parametrize(("name", "spelled", "declared"), [("a", str, []), ("a", int, ["a"]), ("order_id", int, [])])
def test_a_column_unique_to_each_row_changes_nothing(people, model, name, spelled, declared):
    trained = train(people.append_column(name, [list(map(spelled, range(len(people))))]), categorical=declared)
    assert trained.fingerprint == model.fingerprint
    assert f"Left out {name!r}" in trained.describe()


def test_a_counter_is_a_feature_unless_it_is_named_like_an_id_and_not_asked_for():
    rows = {"step": range(100), "id": range(100), "y": np.arange(100) / 2}
    assert train(rows).plain.inputs == ("step",)
    assert train(rows, features=["id"]).plain.inputs == ("id",)


@pytest.mark.parametrize("copied", [lambda y: y, lambda y: -(y**3), lambda y: y.where(y.index % 9 > 0)])
@pytest.mark.parametrize("classes", [0, 2, 40])
def test_a_copy_of_the_target_is_called_out(cli, people, copied, classes):
    frame = people.to_pandas()
    frame["y"] = frame.y.astype(int) % classes if classes else frame.y
    write_parquet(Path("data/a.parquet"), frame.assign(outcome=copied(frame.y)))
    ran = cli(TRAIN, *["--task", "classification", "--categorical", "outcome"] * bool(classes))
    assert "'outcome' looks like a copy of the target" in ran.err
    assert ran.err.count("looks like a copy") == 1


@pytest.mark.parametrize("common", [0, 1])
@pytest.mark.parametrize("learner", ["boosting", "forest"])
def test_a_null_that_training_never_saw_goes_with_most_rows(common, learner):
    rows = {"x": [common] * 90 + [1 - common] * 10, "y": [1.5] * 90 + [9.5] * 10}
    model = silvics.train(rows, "y", learner, {"n_estimators": 5, "min_samples_leaf": 1}, task="regression")
    assert model.predict({"x": [None]}) == model.predict({"x": [common]}) != model.predict({"x": [1 - common]})


def test_a_few_whole_numbers_ask_for_the_task(cli):
    write_parquet(Path("data/a.parquet"), {"x": range(100), "y": [1, 2, 3, 4, 5] * 20})
    assert_refused(cli(TRAIN), "--task")
    assert cli(TRAIN, "--task", "classification").status == 0


def test_the_summary_says_how_each_column_was_read(cli, people):
    write_parquet(Path("data/a.parquet"), people.append_column("planet", [["Earth"] * len(people)]))
    lines = [" ".join(line.split()) for line in cli(TRAIN).err.splitlines()]
    for start in (
        "Regression of 'y' on 300 rows",
        "age number",
        "city category",
        "seen timestamp",
        "Left out 'planet'",
    ):
        assert any(line.startswith(start) for line in lines), lines
    for flag in ("--target", "--drop", "--feature", "--categorical", "--weight"):
        assert_refused(cli(TRAIN, flag, "incme"), "Did you mean 'income'?")


def test_a_stray_cell_stops_training_and_scoring_until_it_is_explained(cli):
    Path("data").write_text("x,y\n1,0.5\n2,1.5\nunknown,2.5\n")
    assert_refused(cli(TRAIN), "'x'", "data row 3", "--missing")
    assert cli(TRAIN, "--missing", "unknown").json["rows"] == 3
    Path("later").write_text("x\n1\nunknown\nunsure\n")
    assert_refused(cli("score m later --output scores"), "'x'", "data row 3")
    assert cli("score m later --output scores --missing unknown --missing unsure").status == 0


def test_a_model_and_its_ensemble_remember_the_code_for_no_value(cli):
    rows = [(x, 100 if x == -999 else x % 3) for x in [*range(10), -999] * 30]
    Path("data").write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in rows))
    Path("more").write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in rows[:200]))
    Path("later").write_text("x\n-999\nNA\n0\n")
    assert cli(TRAIN, "--task", "regression", "--missing=-999").status == 0
    assert cli("score m later --output scores").status == 0
    assert_allclose(scores()["prediction"], [100, 100, 0], atol=3)

    reading = silvics.Reading(missing=["-999"])
    models = [silvics.train("data", "y", kind, task="regression", reading=reading) for kind in ("forest", "tree")]
    for model in (*models, silvics.combine(models, "more")):
        assert_allclose(model.predict("later"), [100, 100, 0], atol=3)
    assert models[1].predict("later", reading=silvics.Reading(missing=["NA"]))[0] < 3


def test_derived_features_are_stored_and_applied_at_scoring(people, tmp_path):
    store = silvics.Store(tmp_path)
    store.publish("m", train(people, derived={"rate": "income / (age - 30)"}, drop=["income"]))
    frame = people.to_pandas()
    by_hand = frame.assign(rate=(frame.income / (frame.age - 30)).where(frame.age != 30)).drop(columns="income")
    assert_array_equal(store.load("m").predict(people.drop_columns("y")), train(by_hand).predict(by_hand))


@pytest.mark.parametrize(
    ("derived", "message"),
    [
        ({"leak": "y * 2"}, "uses the target"),
        ({"rate": "incme / 2"}, "Did you mean 'income'"),
        ({"rate": "city / 2"}, "'city' holds text"),
        ({"rate": "__import__('os').getpid()"}, "no function"),
        ({"rate": "age" + " + age" * 1000}, "longer than"),
    ],
)
def test_derived_features_that_are_refused(people, derived, message):
    with pytest.raises(InputError, match=message):
        train(people, derived=derived)
