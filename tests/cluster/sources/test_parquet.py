import csv
import os
import pickle
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tables import read_all, write_parquet

from silvics.cluster.sources import Reading, open_source, parquet
from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.kinds import Kind, kind_of
from silvics.ensembles.errors import InputError

FORMAT_TESTS = Path(__file__).parents[4] / "shared" / "data" / "parquet-testing"
needs_format_tests = pytest.mark.skipif(not FORMAT_TESTS.is_dir(), reason="needs ../shared/data")


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    folder, start = tmp_path_factory.mktemp("uneven"), 0
    for part, rows in enumerate([0, 1, 30, 0, 7, 1, 1, 20, 5, 5, 10, 20]):
        ids = pa.array(range(start, start := start + rows), pa.int64())
        write_parquet(folder / f"part-{part}.parquet", {"id": ids, "text": ids.cast(pa.string())}, row_group_size=8)
    return open_source(folder)


@given(st.lists(st.integers(0, 100), min_size=4, max_size=4).map(sorted))
def test_any_slice_of_a_slice_holds_its_rows_in_natural_order(uneven, bounds):
    outer_start, start, stop, outer_stop = bounds
    piece = uneven.slice(outer_start, outer_stop).slice(start - outer_start, stop - outer_start)
    piece = pickle.loads(pickle.dumps(piece))
    assert read_all(piece) == {"id": list(range(start, stop)), "text": [str(row) for row in range(start, stop)]}
    assert sum(map(len, piece.batches([]))) == stop - start


def test_origins_cuts_and_files(uneven):
    assert [Path(uneven.origin(row)).name for row in (0, 1, 99)] == [f"part-{n}.parquet" for n in (1, 2, 11)]
    assert uneven.cuts[:6] == [0, 1, 9, 17, 25, 31]
    assert len(uneven.files) == 12
    assert b"part-11" not in pickle.dumps(uneven.slice(0, 5))


def test_a_large_row_group_is_decoded_once_in_bounded_batches(tmp_path, monkeypatch):
    source = open_source(write_parquet(tmp_path / "one.parquet", {"x": np.arange(500_000)}))
    opened, open_file = [], parquet._opened
    monkeypatch.setattr(parquet, "_opened", lambda *given, **options: opened.append(1) or open_file(*given, **options))
    batches = [
        batch for start in range(0, 500_000, 100_000) for batch in source.slice(start, start + 100_000).batches(["x"])
    ]
    np.testing.assert_array_equal(np.concatenate([batch.column("x") for batch in batches]), np.arange(500_000))
    assert max(map(len, batches)) <= 65_536
    assert len(opened) == 1
    assert not parquet._parked


def test_globs_lists_and_names_that_look_like_globs(tmp_path):
    paths = [
        write_parquet(tmp_path / name, {"x": [at]}) for at, name in enumerate(["a[1].parquet", "b/c.pq", "b/000000_0"])
    ]
    (tmp_path / "README").write_text("notes")
    write_parquet(tmp_path / "b" / "d.parquet.tmp", {"x": [9]})
    assert read_all(open_source(tmp_path))["x"] == [0, 2, 1]
    assert read_all(open_source(f"{tmp_path}/*"))["x"] == [0, 2, 1]
    assert read_all(open_source(f"{tmp_path}/**/*.pq"))["x"] == [1]
    assert read_all(open_source([paths[1], str(paths[0])]))["x"] == [1, 0]


def test_symbolic_links_are_followed(tmp_path):
    stored = write_parquet(tmp_path / "blobs/a.parquet", {"x": [1]})
    (tmp_path / "view/k=1").mkdir(parents=True)
    (tmp_path / "view/k=1/a.parquet").symlink_to(stored)
    (tmp_path / "view/k=2").symlink_to(stored.parent)
    (tmp_path / "view/loop").symlink_to(".")
    for path in ("view", "view/k=*", "view/k=*/*.parquet"):
        assert read_all(open_source(tmp_path / path)) == {"x": [1, 1], "k": [1, 2]}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("trisp", "Did you mean 'trips'"),
        ("trips/*.pq", "no Parquet or CSV file"),
        ("trips", "both Parquet"),
        ("book.xlsx", "neither"),
    ],
)
def test_paths_that_are_not_one_table(tmp_path, name, message):
    write_parquet(tmp_path / "trips" / "a.parquet", {"x": [1]})
    (tmp_path / "trips" / "b.csv").write_text("x\n1\n")
    (tmp_path / "book.xlsx").write_bytes(b"PK")
    with pytest.raises(InputError, match=message):
        open_source(tmp_path / name)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pa.array([1], pa.int8()), pa.array([2**62 + 1]), [1, 2**62 + 1]),
        (pa.array([-1]), pa.array([2**64 - 1], pa.uint64()), [-1, 2**64 - 1]),
        (pa.array([Decimal("0.35")]), pa.array([1.5], pa.float16()), [0.35, 1.5]),
        (pa.array([True]), pa.array([Decimal("2.5")]), [1, 2.5]),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.string_view()), ["a", "b"]),
        (pa.array(["a"]), pa.array([b"\xff"], pa.binary(1)), [b"a", b"\xff"]),
        (pa.array([np.nan]), pa.array(["a"]), [None, "a"]),
        (pa.array([None], pa.string()), pa.array([2]), [None, 2]),
        (pa.nulls(1), pa.array([[2]]), [None, [2]]),
        (pa.nulls(1), pa.array(["a"]).dictionary_encode(), [None, "a"]),
        (
            pa.array([date(2024, 1, 2)]),
            pa.array([0], pa.timestamp("ns", "Asia/Tokyo")),
            [datetime(2024, 1, 2, tzinfo=UTC), datetime(1970, 1, 1, tzinfo=UTC)],
        ),
    ],
)
def test_types_widen_in_either_order(tmp_path, first, second, expected):
    paths = [write_parquet(tmp_path / "a.parquet", {"x": first}), write_parquet(tmp_path / "b.parquet", {"x": second})]
    assert read_all(open_source(paths))["x"] == expected
    assert read_all(open_source(paths[::-1]))["x"] == expected[::-1]


def test_an_id_is_never_rounded_to_fit_another_file(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"id": [2**53 + 1]})
    write_parquet(tmp_path / "b.parquet", {"id": [1.5]})
    with pytest.raises(InputError, match=r"'id' is int64 in .*a\.parquet"):
        read_all(open_source(tmp_path))


def test_a_column_that_one_file_lacks_is_refused_only_if_used(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"x": [1], "new": [5], "y": [2]})
    write_parquet(tmp_path / "b.parquet", {"y": [4], "x": [3]})
    assert read_all(open_source(tmp_path), ["x", "y"]) == {"x": [1, 3], "y": [2, 4]}
    with pytest.raises(InputError, match=r"'new' is in .*a\.parquet but not in .*b\.parquet"):
        read_all(open_source(tmp_path))
    assert read_all(open_source(tmp_path, reading=Reading(absent_as_null=True)))["new"] == [5, None]


def test_every_writer_gives_the_same_partitioned_rows(tmp_path):
    frame = pd.DataFrame({"a.b": [1.5, 2.5, 3.5], "city": ["a b/c", "x=y", None], "n": [2, 10, 10]}, index=[7, 3, 5])
    frame.to_parquet(tmp_path / "pandas", partition_cols=["n", "city"])
    pl.from_pandas(frame).write_parquet(tmp_path / "polars", partition_by=["n", "city"])
    duckdb.from_df(frame).to_parquet(str(tmp_path / "duckdb"), partition_by=["n", "city"])
    for writer in ("pandas", "polars", "duckdb"):
        found = read_all(open_source(tmp_path / writer))
        assert set(found) == {"a.b", "city", "n"}
        assert sorted(zip(found["a.b"], found["city"], found["n"])) == [
            (1.5, "a b/c", 2),
            (2.5, "x=y", 10),
            (3.5, None, 10),
        ]


def test_partitions_are_typed_together_and_pruned_before_footers_are_read(tmp_path):
    write_parquet(tmp_path / "day=2024-01-31/month=01/zip=00501/a.parquet", {"x": [1]})
    write_parquet(tmp_path / "day=2024-11-01/month=11/zip=10001/a.parquet", {"x": [2]}).write_bytes(b"damaged")
    source = open_source(tmp_path, prune=lambda values: values["month"].to_numpy() < 6)
    assert read_all(source) == {"x": [1], "day": [date(2024, 1, 31)], "month": [1], "zip": ["00501"]}
    assert read_all(open_source(tmp_path / "day=2024-01-31/month=01")) == read_all(source)
    nothing = open_source(tmp_path, prune=lambda values: [False, False])
    assert (nothing.rows, nothing.files, nothing.schema) == (0, (), source.schema)


def test_a_named_index_is_read_only_if_asked_for(tmp_path):
    pd.DataFrame({"x": [1]}, pd.Index(["k"], name="id")).to_parquet(tmp_path / "a.parquet")
    assert read_all(open_source(tmp_path)) == {"x": [1]}
    assert read_all(open_source(tmp_path, verbatim=["id"])) == {"x": [1], "id": ["k"]}


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json", ".hoodie/hoodie.properties"])
@pytest.mark.parametrize("path", ["", "table", "table/data", "table/data/k=1", "table/data/*/*.parquet"])
def test_a_table_with_a_log_is_never_read_as_a_folder(tmp_path, log, path):
    write_parquet(tmp_path / "table/data/k=1/a.parquet", {"x": [1]})
    (tmp_path / "table" / log).parent.mkdir()
    (tmp_path / "table" / log).write_text("{}")
    with pytest.raises(InputError, match="whose log decides"):
        open_source(tmp_path / path)


def test_a_changed_file_is_noticed(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", {"x": [1, 2]})
    source, before = open_source(path), path.stat()
    assert open_source(path).fingerprint == source.fingerprint != source.slice(0, 1).fingerprint
    write_parquet(path, {"x": [2, 1]})
    os.utime(path, (0, 0))
    with pytest.raises(InputError, match=r"a\.parquet changed during the run"):
        read_all(source)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert open_source(path).fingerprint != source.fingerprint
    path.unlink()
    with pytest.raises(InputError, match=r"a\.parquet was removed"):
        read_all(source)


@given(st.integers(0, 10**6), st.integers(1, 255))
def test_a_damaged_file_gives_rows_or_names_itself(tmp_path_factory, position, flipped):
    columns = {"x": range(50), "text": ["a", "b"] * 25}
    path = write_parquet(tmp_path_factory.getbasetemp() / "damaged.parquet", columns, write_page_checksum=True)
    content = bytearray(path.read_bytes())
    content[position % len(content)] ^= flipped
    path.write_bytes(content)
    try:
        source = open_source(path)
        assert sum(map(len, source.batches(source.schema.names))) == source.rows
    except InputError as error:
        assert "damaged.parquet" in str(error)


def test_s3(bucket):
    for part in (2, 10):
        with fsspec.open(f"{bucket}/trips/k={part}/a.parquet", "wb", skip_instance_cache=True) as file:
            pq.write_table(pa.table({"x": [part] * 3}), file)
    source = open_source(f"{bucket}/trips/")
    assert read_all(pickle.loads(pickle.dumps(source.slice(2, 4)))) == {"x": [2, 10], "k": [2, 10]}
    assert source.origin(0) == f"{bucket}/trips/k=2/a.parquet"
    assert os.environ["AWS_SECRET_ACCESS_KEY"].encode() not in pickle.dumps(source)
    signed = open_source(fsspec.filesystem("s3", skip_instance_cache=True).sign(source.origin(0)))
    assert read_all(signed) == {"x": [2] * 3}
    assert "?" not in signed.origin(0) + signed.locations[0]
    with fsspec.open(source.origin(0), "wb", skip_instance_cache=True) as file:
        pq.write_table(pa.table({"x": [3] * 3}), file)
    with pytest.raises(InputError, match="changed during the run"):
        read_all(source)
    with pytest.raises(InputError, match="no file or folder"):
        open_source(f"{bucket}/absent")
    with pytest.raises(InputError, match="holds a password") as refusal:
        open_source(bucket.replace("://", "://someone:hush/hush@"))
    assert "hush" not in str(refusal.value)


@needs_format_tests
@pytest.mark.parametrize("path", sorted(FORMAT_TESTS.glob("*.parquet")), ids=lambda path: path.stem)
def test_the_formats_own_files(path):
    if path.stem == "incorrect_map_schema":
        with pytest.raises(InputError, match="'my_map' holds nested"):
            open_source(path)
        return
    source, reference = open_source(path), pq.read_table(path, coerce_int96_timestamp_unit="us")
    nested = [field for field in source.schema if pa.types.is_nested(field.type)]
    for field in nested:
        with pytest.raises(InputError, match=f"--drop {field.name}"):
            kind_of(field.name, field.type)
    found = read_all(
        source, [field.name for field in source.schema if field not in nested and path.stem != "int96_from_spark"]
    )
    assert source.rows == reference.num_rows
    for name, cells in found.items():
        assert repr(cells) == repr(reference[name].to_pylist())
        if kind_of(name, source.schema.field(name).type) is Kind.NUMBER and cells:
            read = np.concatenate([values.numbers(batch.column(name)) for batch in source.batches([name])])
            np.testing.assert_array_equal(read, [np.nan if cell is None else float(cell) for cell in cells])
    if (expected := path.with_name(f"{path.stem}_expect.csv")).exists():
        rows = list(csv.reader(expected.read_text(encoding="utf-8").splitlines()))[1:]
        assert [["" if cell is None else str(cell) for cell in row] for row in zip(*found.values())] == rows


@needs_format_tests
def test_spark_timestamps_beyond_the_range_of_nanoseconds():
    (batch,) = open_source(FORMAT_TESTS / "int96_from_spark.parquet").batches(["a"])
    np.testing.assert_array_equal(values.calendar(batch.column("a"), "year"), [2024, 2024, 9999, 2024, np.nan, 290000])
    assert batch.column("a").cast(pa.int64())[5].as_py() == 9_089_380_393_200_000_000


@pytest.mark.parametrize("start", [0, 40_000])
def test_a_row_group_read_column_by_column_has_the_same_rows(tmp_path, start):
    numbers = list(range(70_000))
    columns = {"n": numbers, "pair": [{"a": n, "b": -n} for n in numbers], "text": [f"t{n % 7}" for n in numbers]}
    source = open_source(write_parquet(tmp_path / "one.parquet", columns), verbatim=["pair"]).slice(start, 70_000)
    assert read_all(source) == {name: cells[start:] for name, cells in columns.items()}
