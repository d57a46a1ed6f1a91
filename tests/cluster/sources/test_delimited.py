import bz2
import gzip
import lzma
from datetime import date, datetime, time

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tables import read_all

from silvics.cluster.fits.memory import Room
from silvics.cluster.sources import Reading, open_source
from silvics.ensembles.encoding.values import canonical
from silvics.ensembles.errors import InputError

CLEAN = 'name,size,zip\n"Lé, A",1.5,007\nBo,,120\n"say ""hi""",-20,007\n'
VALUES = {"name": ["Lé, A", "Bo", 'say "hi"'], "size": [1.5, None, -20], "zip": ["007", "120", "007"]}
SEMICOLONS = 'name;size;zip\nLé, A;1,5;007\nBo;;120\n"say ""hi""";-20;007\n'


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", uses=None, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_all(open_source(tmp_path / name, reading=Reading(**options), **uses or {}))

    return read


@pytest.fixture
def read_column(read):
    return lambda cells, **options: read("n\tx\n" + "".join(f"1\t{cell}\n" for cell in cells), **options)["x"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        "sep=;\n" + SEMICOLONS,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r", 2).rstrip(),
        "Sizes by name\n\n" + CLEAN,
        "Sizes by name,,\n,,\n" + CLEAN + ",,\n\n",
        "\n" + CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n  \n").replace("é", "e\u0301"),
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace(",,", ", ? ,").replace("size", " size "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace('""hi""', '\\"hi\\"'),
        "".join(f"{index},{line}\n" for index, line in zip(["", 0, 1, 2], CLEAN.splitlines())),
    ],
)
def test_layouts_give_the_clean_files_values(read, content):
    assert read(content) == VALUES


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda raw: pa.compress(raw, "zstd", True)),
    ],
)
def test_compression(read, suffix, compress):
    assert read(compress(CLEAN.encode()), f"table.csv.{suffix}") == VALUES
    with pytest.raises(InputError, match="truncated"):
        read(compress(CLEAN.encode())[:-9], f"table.csv.{suffix}")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_stated(read, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding) == VALUES


@pytest.mark.parametrize("at", [1, 2, 7, 8])
@pytest.mark.parametrize("line", ["1,2", "1,2,3,4", "Total", '1,"2,3'])
def test_a_ragged_line_never_loses_rows(read, line, at):
    lines = ["a,b,c", *["1,2,3"] * 7]
    with pytest.raises(InputError, match=r"table\.csv"):
        read("\n".join([*lines[:at], line, *lines[at:]]) + "\n")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["+1", "9007199254740993", "-"], [1, 2**53 + 1, None]),
        (["1e3", ".5", "-inf", "0.10000000000000002"], [1000, 0.5, float("-inf"), 0.10000000000000002]),
        (["1,234.5", "12"], [1234.5, 12]),
        (["1.234,5", "1.000"], [1234.5, 1000]),
        (["1 234", "\u22125"], [1234, -5]),
        (["TRUE", "false", ""], [True, False, None]),
        (["007", "7", "07"], ["007", "7", "07"]),
        (["None", "NA", "#1", "b", "1"], ["None", None, "#1", "b", "1"]),
        (["1.2.3", "10.0.0.1"], ["1.2.3", "10.0.0.1"]),
        (["2024-01-31", "NA"], [date(2024, 1, 31), None]),
        (["9:05", "11:30:15 PM"], [time(9, 5), time(23, 30, 15)]),
        (["31/01/2024", "1/2/2024"], [datetime(2024, 1, 31), datetime(2024, 2, 1)]),
        (["01/31/2024 1:05 PM", "1/2/2024 00:10"], [datetime(2024, 1, 31, 13, 5), datetime(2024, 1, 2, 0, 10)]),
        (["2024-01-05 09:00-0330", "2024-01-05 12:30"], [datetime(2024, 1, 5, 12, 30)] * 2),
        (["Jan 5, 2024", "5th January 2024", "Fri, 05-Jan-2024", "2024/1/5"], [datetime(2024, 1, 5)] * 4),
        (["2024-01-05T12:00:00.5+02:00", "2024-01-05 10:00:00.5 UTC"], [datetime(2024, 1, 5, 10, 0, 0, 500_000)] * 2),
    ],
)
def test_cells(read_column, cells, expected):
    assert read_column(cells) == expected


@pytest.mark.parametrize(
    ("cells", "message", "options", "expected"),
    [
        (["1", "2", "oops"], "numbers.*data row 3 of .*table.csv", {"missing": ["oops"]}, [1, 2, None]),
        (["1", "2", "3+"], "--categorical x", {"uses": {"categorical": ["x"]}}, ["1", "2", "3+"]),
        (["1,234", "5"], "--decimal", {"decimal": ","}, [1.234, 5]),
        (["1,234", "5"], "--decimal", {"decimal": "."}, [1234, 5]),
        (["$5", "$6"], "symbol", {"uses": {"verbatim": ["x"]}}, ["$5", "$6"]),
        (["01/02/2024"], "--dates day-first", {"dates": "day-first"}, [datetime(2024, 2, 1)]),
        (["01/02/2024"], "--dates day-first", {"dates": "month-first"}, [datetime(2024, 1, 2)]),
        (["31/01/24"], "pattern", {"dates": "%d/%m/%y"}, [datetime(2024, 1, 31)]),
        (["2024-02-30", "2024-02-01"], "data row 1", {"missing": ["2024-02-30"]}, [None, date(2024, 2, 1)]),
    ],
)
def test_what_is_ambiguous_is_refused_with_a_way_out(read_column, cells, message, options, expected):
    with pytest.raises(InputError, match=f"'x'.*{message}"):
        read_column(cells)
    assert read_column(cells, **options) == expected


def test_a_stray_cell_far_down_is_found(read_column):
    with pytest.raises(InputError, match="data row 30,001"):
        read_column(["1.5"] * 30_000 + ["1.5kg"])


def test_a_point_between_semicolons_takes_its_meaning_from_other_columns(read):
    assert read("a;b\n1.200;3,5\n") == {"a": [1200], "b": [3.5]}
    assert read("a;b\n1.200;3.5\n") == {"a": [1.2], "b": [3.5]}
    with pytest.raises(InputError, match="--decimal"):
        read("a;b\n1.200;3\n")


def test_labels_that_differ_only_in_case_are_called_out(read_column, caplog):
    assert read_column(["Paris", "PARIS"]) == ["Paris", "PARIS"]
    assert "'x' has values that differ only in case" in caplog.text


@pytest.mark.parametrize(
    ("name", "cells", "advice"),
    [
        ("order_date", ["45322", "NA", "45400"], "date serials"),
        ("OrderDate", ["45322.5", "45400.25"], "date serials"),
        ("Date of birth", ["15000", "36526"], "date serials"),
        ("shipped_at", ["20240131", "20231201"], "--dates %Y%m%d"),
        ("salary", ["45322", "45400"], None),
        ("views_per_day", ["45322", "45400"], None),
        ("day", ["1", "31"], None),
        ("date", ["2024-01-31", "2024-02-01"], None),
        ("date", ["NA", "NA"], None),
    ],
)
def test_dates_written_as_numbers_are_called_out(read, caplog, name, cells, advice):
    content = f"n,{name}\n" + "".join(f"1,{cell}\n" for cell in cells)
    read(content, uses={"categorical": [name]}), read(content, uses={"verbatim": [name]})
    assert not caplog.text
    read(content)
    assert advice in caplog.text and repr(name) in caplog.text if advice else not caplog.text


def test_the_advice_on_dates_written_as_numbers_works(read, caplog):
    found = read("amount,date\n123456,20240131\n654321,20231201\n", dates="%Y%m%d")
    assert [str(day)[:10] for day in found["date"]] == ["2024-01-31", "2023-12-01"]
    assert found["amount"] == [123456, 654321] and not caplog.text


def test_kept_columns_keep_their_text(read):
    found = read("a,b,c\n1.50,NA,12\n1e3, x,7\n", uses={"verbatim": ["a", "b", "c"]})
    assert found == {"a": ["1.50", "1e3"], "b": ["NA", " x"], "c": [12, 7]}


def test_files_are_typed_together(tmp_path):
    (tmp_path / "a.csv").write_text("zip,day\n120,01/02/2024\n")
    (tmp_path / "b.tsv").write_text("day\tzip\n13/02/2024\t007\n")
    assert read_all(open_source(tmp_path)) == {
        "zip": ["120", "007"],
        "day": [datetime(2024, 2, 1), datetime(2024, 2, 13)],
    }


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_column_that_only_some_files_have_is_never_lost(tmp_path, order):
    for name, content in zip(order, ["x\n1\n", "x,z\n1,5\n"]):
        (tmp_path / f"{name}.csv").write_text(content)
    with pytest.raises(InputError, match=rf"'z' is in .*{order[1]}\.csv but not in .*{order[0]}\.csv"):
        read_all(open_source(tmp_path))
    found = read_all(open_source(tmp_path, reading=Reading(absent_as_null=True)))
    assert found == {"x": [1, 1], "z": [None, 5] if order == "ab" else [5, None]}


@pytest.mark.parametrize(("rows_before", "letter"), [(1, "x"), (70_000, "語")])
def test_a_line_beyond_the_limit_is_named(read, rows_before, letter):
    start, most = "a,b\n" + "1,x\n" * rows_before + "3,", 2_000_000 // len(letter.encode())
    assert read(start + letter * (most - 3) + "\n")["a"][-1] == 3
    with pytest.raises(InputError, match=rf"Line {rows_before + 2:,} of .*table\.csv is longer than 2 MB"):
        read(start + letter * most + "\n4,5\n")


@pytest.fixture
def one_megabyte(monkeypatch):
    monkeypatch.setattr(Room, "measure", lambda _: Room(1_000_000, 0, "", 0))


def test_a_file_larger_than_memory_is_refused_unread(read, one_megabyte):
    with pytest.raises(InputError, match=r"CSV is read whole, and .*table\.csv would take more .* Parquet"):
        read(b"\xff" * 1_000_001)


@pytest.mark.parametrize("row", ["1,2,3,4,5,6,7,8\n", "a" * 200 + ",b,c,d,e,f,g,h\n"])
def test_memory_is_counted_over_all_files_as_they_unpack(tmp_path, one_megabyte, row):
    content = gzip.compress(("a,b,c,d,e,f,g,h\n" + row * 3000).encode())
    for name in "abc":
        (tmp_path / f"{name}.csv.gz").write_bytes(content)
    assert open_source(tmp_path / "a.csv.gz").rows == 3000
    with pytest.raises(InputError, match=r"a\.csv\.gz and the 2 after it would take more"):
        open_source(tmp_path)


def test_odd_files(read):
    assert read("a,b\n") == {"a": [], "b": []}
    assert read("a\n1\n2\n", "it's [1].csv") == {"a": [1, 2]}
    assert read("a,A\n1,2\n") == {"a": [1], "A": [2]}
    assert read("made,2024,by us\na,b,c\n1,2,3\n", skip_rows=1) == {"a": [1], "b": [2], "c": [3]}
    with pytest.raises(InputError, match="several columns 'a'"):
        read("a,a\n1,2\n")
    with pytest.raises(InputError, match="several columns 'column2'"):
        read("column2,,x\n1,2,3\n")
    with pytest.raises(InputError, match="holds totals"):
        read("a,b\nx,1\ny,2\nTotal,3\n")
    with pytest.raises(InputError, match="is empty"):
        read("\n")


@given(st.lists(st.floats() | st.integers(-(2**53), 2**53), min_size=1, max_size=6))
def test_numbers_come_back_to_the_last_bit(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    path.write_text("n,x\n" + "".join(f"1,{cell!r}\n" for cell in cells))
    found = pa.array(read_all(open_source(path))["x"], pa.float64())
    assert canonical(found).equals(canonical(pa.array(cells, pa.float64())))
