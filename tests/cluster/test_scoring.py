import datetime
import json
from decimal import Decimal
from itertools import count

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from faults import wait_until
from fsspec.implementations.local import LocalFileSystem
from probes import echo
from sites import fit
from tables import write_parquet

import silvics
from silvics.cluster import scoring
from silvics.cluster.compute import Compute
from silvics.cluster.scoring import score
from silvics.cluster.scoring.sheet import Sheet
from silvics.cluster.sources import open_source
from silvics.cluster.sources.files import locate
from silvics.ensembles.errors import InputError, SilvicsError
from silvics.ensembles.recipe import Recipe

HERE = Compute(threads=1)
SIZES = [40, 3, 0, 25, 60, 1, 33, 20, 48, 7, 21, 42]
ROWS = np.arange(sum(SIZES))


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(scoring, "_FEWEST_ROWS", 10)


@pytest.fixture
def data(tmp_path):
    for index, rows in enumerate(np.split(ROWS, np.cumsum(SIZES)[:-1])):
        columns = {"id": 2**60 + rows % 7, "x": rows * 1.0, "other": -1.0 * rows}
        write_parquet(tmp_path / "in" / f"part-{index}.parquet", columns)
    return open_source(tmp_path / "in")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out [1]"


def shown(folder):
    """The predictions in the folder's Parquet files, in name order."""
    filesystem, path = locate(folder)
    files = sorted(name for name in filesystem.find(path) if name.endswith(".parquet"))
    return [value for name in files for value in pq.read_table(name, filesystem=filesystem)["prediction"].to_pylist()]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_output_is_a_plain_data_set_with_a_record(data, tmp_path):
    out, heard = tmp_path / "out", []
    scored = score(echo(), data, out, HERE, keep=["id", "id"], version="m:3", watcher=lambda *news: heard.append(news))
    expected = pd.DataFrame({"id": 2**60 + ROWS % 7, "prediction": ROWS * 1.0})
    for frame in (
        pd.read_parquet(out),
        pq.read_table(out).to_pandas(),
        duckdb.read_parquet(f"{out}/**/*.parquet").df(),
    ):
        pd.testing.assert_frame_equal(frame, expected)
    assert len(scored.files) > 5 and {path.name for path in out.iterdir()} == {*scored.files, "_scores.json"}
    saved = json.loads((out / "_scores.json").read_text())
    assert saved == scored.as_json() and (saved["version"], saved["rows"]) == ("m:3", 300)
    assert (heard[0], heard[-1]) == (("scoring", 0, 300), ("scoring", 300, 300))


def test_kept_columns_are_unchanged(out, tmp_path):
    kept = {
        "text": pa.array(["007", None] * 1000),
        "price": pa.array([Decimal("1.10"), None] * 1000),
        "when": pa.array([1, 2] * 1000, pa.timestamp("ns", "Europe/Paris")),
        "day": pa.array([datetime.date(2024, 2, 29), None] * 1000),
        "large": pa.array([2**64 - 1, None] * 1000, pa.uint64()),
        "tags": pa.array([[1, 2], None] * 1000),
        "x": pa.array([0.25, 0.75] * 1000, pa.float32()),
    }
    source = open_source(write_parquet(tmp_path / "one.parquet", kept))
    score(echo(classes=["no", "yes"]), source, out, HERE, keep=list(kept))
    made = {"prediction": ["no", "yes"], "probability_no": [0.75, 0.25], "probability_yes": [0.25, 0.75]}
    assert pq.read_table(out).equals(pa.table(kept | {name: pair * 1000 for name, pair in made.items()}))


def test_no_rows_give_the_full_schema(out, tmp_path):
    source = open_source(write_parquet(tmp_path / "empty.parquet", {"x": np.empty(0)}))
    assert score(echo(classes=[3, 10]), source, out, HERE, keep=["x"]).rows == 0
    assert pq.read_table(out).column_names == ["x", "prediction", "probability_3", "probability_10"]


@pytest.mark.parametrize(
    ("column", "keep", "message"),
    [("income", [], "no column 'income'"), ("x", ["ib"], "no column 'ib'"), ("x", ["prediction"], "cannot be kept")],
)
def test_bad_input_is_refused_before_any_output(out, column, keep, message):
    with pytest.raises(InputError, match=message):
        score(echo(column), open_source(pa.table({"x": [1], "prediction": [1]})), out, HERE, keep=keep)
    assert not out.exists()


@pytest.mark.parametrize("name", ["notes.txt", "part-00000-0123456789abcdef.parquet", "a/b", "_unfinished/mine"])
def test_other_files_are_never_touched(data, out, name):
    score(echo(), data, out, HERE)
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("mine")
    before = contents(out)
    with pytest.raises(InputError, match="not earlier scores"):
        score(echo("other"), data, out, HERE, overwrite=True)
    assert contents(out) == before


def test_the_input_is_never_the_output(data, tmp_path, out):
    (tmp_path / "link").symlink_to(tmp_path / "in")
    for inside in ("in", "in/new", "link/new", "in/../in/", "."):
        with pytest.raises(InputError, match="overlaps the input"):
            score(echo(), data, tmp_path / inside, HERE, overwrite=True)
    score(echo(), data, out, HERE, keep=["x"])
    with pytest.raises(InputError, match="overlaps the input"):
        score(echo(), open_source(out), out, HERE, overwrite=True)
    assert score(echo(), data, tmp_path / "input-scores", HERE).rows == 300


def test_an_output_that_cannot_be_a_folder(data, tmp_path):
    (tmp_path / "file").write_text("mine")
    for output in ("file", "file/below"):
        with pytest.raises(SilvicsError, match="file"):
            score(echo(), data, tmp_path / output, HERE, overwrite=True)


@pytest.mark.parametrize("place", ["out", "bucket"])
def test_resume_and_overwrite(data, place, request):
    out = request.getfixturevalue(place)
    out = out if place == "out" else f"{out}/day [1]"
    with pytest.raises(KeyboardInterrupt):
        score(echo(fail_at=200), data, out, HERE)
    assert shown(out) == []
    assert 150 < score(echo(fail_at=0), data, out, HERE).resumed_rows < 300
    assert score(echo(fail_at=200), data, out, HERE).resumed_rows == 300
    assert score(echo(fail_at=200), data, out, HERE, overwrite="stale").resumed_rows == 300
    with pytest.raises(InputError, match="--overwrite"):
        score(echo("other"), data, out, HERE)
    with pytest.raises(KeyboardInterrupt):
        score(echo("other", fail_at=-200), data, out, HERE, overwrite=True)
    assert shown(out) == ROWS.tolist()
    scored = score(echo("other"), data, out, HERE, overwrite=True)
    filesystem, path = locate(out)
    assert shown(out) == (-ROWS).tolist() and len(filesystem.find(path)) == len(scored.files) + 1


def test_nothing_is_resumed_from_another_input_or_a_damaged_piece(data, out, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        score(echo(fail_at=299), data, out, HERE)
    for index, receipt in enumerate(out.rglob("*.receipt")):
        damaged = receipt if index % 2 else receipt.with_name(scoring.loads(receipt.read_bytes()).draft)
        damaged.write_bytes(damaged.read_bytes()[:-1])
    with pytest.raises(KeyboardInterrupt):
        score(echo(fail_at=0), data, out, HERE)
    write_parquet(tmp_path / "in" / "part-4.parquet", {"x": np.full(60, 0.5)})
    assert score(echo(), open_source(tmp_path / "in"), out, HERE).resumed_rows == 0
    assert shown(out).count(0.5) == 60 and not (out / "_unfinished").exists()


def test_a_lost_file_is_written_again(data, out):
    (out / next(iter(score(echo(), data, out, HERE).files))).unlink()
    score(echo(), data, out, HERE)
    assert shown(out) == ROWS.tolist()


@pytest.mark.parametrize("step", ["rm_file", "mv"])
def test_a_release_cut_at_any_step_never_mixes_and_can_be_finished(step, out, monkeypatch):
    data, real = (
        open_source(pa.table({"x": np.arange(1.0, 31), "other": -np.arange(1.0, 31)})),
        getattr(LocalFileSystem, step),
    )
    for allowed in range(4):
        score(echo(), data, out, HERE, overwrite=True)
        calls = count()

        def cut(*arguments, calls=calls, allowed=allowed):
            if next(calls) >= allowed:
                raise KeyboardInterrupt
            real(*arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(LocalFileSystem, step, cut)
            score(echo("other"), data, out, HERE, overwrite=True)
        assert len(set(np.sign(shown(out)))) <= 1
        assert not (out / "_scores.json").exists() or shown(out) == list(range(1, 31))
        score(echo("other"), data, out, HERE, overwrite=True)
        assert shown(out) == list(range(-1, -31, -1))


def test_unseen_values_and_drift_are_recorded_before_release(out):
    rng = np.random.default_rng(0)

    def table(shift, colours):
        steady, moved = rng.normal(size=(2, 3000))
        return pd.DataFrame(
            {"steady": steady, "moved": moved + shift, "colour": rng.choice(colours, 3000), "y": steady}
        )

    model, new = fit(Recipe("y", "linear"), open_source(table(0, ["red", "green"]))), table(1, ["red", "green", "teal"])
    new.loc[:4, "steady"], new.loc[5, "steady"] = np.nan, np.inf

    def refuse(scored):
        raise InputError(" ".join(scored.warnings))

    with pytest.raises(InputError, match=r"'colour'.*'moved'.*'steady': 5 of 3,000 rows are null"):
        score(model, open_source(new), out, HERE, approve=refuse)
    assert shown(out) == []
    colour, moved, steady = score(model, open_source(new), out, HERE).columns
    assert colour.unseen == (new.colour == "teal").sum() and colour.drift > 1
    assert moved.drift == pytest.approx(0.95, abs=0.15) and steady.drift < 0.02 and steady.new_nulls == 5


def test_rows_keep_their_order_through_a_delay_and_a_lost_worker(cluster, data, out, tmp_path):
    score(echo(slow_at=0, kill_at=200, notes=str(tmp_path)), data, out, cluster, keep=["id"])
    assert (tmp_path / "killed").exists()
    assert shown(out) == ROWS.tolist() and pq.read_table(out)["id"].to_pylist() == (2**60 + ROWS % 7).tolist()
    wait_until(lambda: cluster.slots == 2)


def test_a_worker_loads_the_model_once(cluster, data, out, tmp_path):
    assert len(score(echo(notes=str(tmp_path)), data, out, cluster).files) > 5
    loads = (tmp_path / "loads").read_text().split()
    assert 0 < len(loads) == len(set(loads))


def test_tiny_files_share_pieces_and_row_groups(out, tmp_path, monkeypatch):
    monkeypatch.undo()
    for index in range(200):
        write_parquet(tmp_path / "in" / f"{index}.parquet", {"x": [index]})
    (name,) = score(echo(), open_source(tmp_path / "in"), out, HERE).files
    assert shown(out) == list(range(200)) and pq.read_metadata(out / name).num_row_groups == 1


def test_a_job_keeps_the_version_it_began_with(data, out, tmp_path, monkeypatch):
    store, table = silvics.Store(tmp_path / "store"), Sheet.tables
    for column in ("x", "other"):
        store.publish("m", echo(column))
    store.promote("m", 1, alias="production")

    def promoting(*arguments):
        monkeypatch.setattr(Sheet, "tables", table)
        store.promote("m", 2, alias="production")
        return table(*arguments)

    monkeypatch.setattr(Sheet, "tables", promoting)
    scored = silvics.score("m@production", tmp_path / "in", out, store=store, threads=1)
    assert (scored.version, store.resolve("m@production").version) == ("m:1", 2) and shown(out) == ROWS.tolist()
