import pickle
from datetime import UTC, date, datetime
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from tables import read_all

from silvics.cluster.sources import open_source
from silvics.ensembles.errors import InputError

VALUES = {
    "n": [1, None, 2**60 + 1],
    "t": ["a", "b", None],
    "f": [True, None, False],
    "d": [datetime(2024, 1, 2), None, None],
}
TABLE = pa.table(VALUES)
NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype(), pa.string(): pd.StringDtype("python")}
CONTAINERS = {
    "arrow": lambda: TABLE,
    "chunks": lambda: pa.concat_tables([TABLE[:1], TABLE[1:1], TABLE[1:]]),
    "stream": TABLE.to_reader,
    "arrow-backed": lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "nullable": lambda: TABLE.to_pandas(types_mapper=NULLABLE.get),
    "objects": lambda: pd.DataFrame(VALUES, dtype=object, index=[5, 5, 1]),
    "categories": lambda: pd.DataFrame(VALUES, dtype=object).astype("category"),
    "polars": lambda: pl.DataFrame(VALUES).cast({"t": pl.Categorical}),
    "lazy": lambda: pl.LazyFrame(VALUES),
    "dict": lambda: VALUES,
    "records": TABLE.to_pylist,
    "dask": lambda: dd.from_pandas(TABLE.to_pandas(types_mapper=pd.ArrowDtype), npartitions=2),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_values(container):
    source = open_source(CONTAINERS[container]())
    assert read_all(source) == VALUES
    assert read_all(pickle.loads(pickle.dumps(source.slice(1, 3)))) == {
        name: cells[1:] for name, cells in VALUES.items()
    }
    assert source.fingerprint == open_source(CONTAINERS[container]()).fingerprint != source.slice(0, 2).fingerprint


def test_unusual_pandas_columns():
    frame = pd.DataFrame(
        {
            0: pd.Series([Decimal("1.5"), True], dtype=object),
            "huge": pd.Series([2**70, None], dtype=object),
            "band": pd.cut([1, 5], [0, 2, 9]),
            "when": [date(2024, 1, 1), datetime(2024, 2, 1, 5)],
            "sparse": pd.arrays.SparseArray([0, 3]),
        }
    )
    assert read_all(open_source(frame)) == {
        "0": [1.5, 1],
        "huge": [2**70, None],
        "band": ["(0, 2]", "(2, 9]"],
        "when": [datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 2, 1, 5, tzinfo=UTC)],
        "sparse": [0, 3],
    }


def test_polars_types_that_arrow_lacks():
    frame = pl.DataFrame(
        {"wide": pl.Series([1, 2**70], dtype=pl.Int128), "any": pl.Series(["a", "b"], dtype=pl.Object)}
    )
    assert read_all(open_source(frame)) == {"wide": [1, 2**70], "any": ["a", "b"]}


def test_a_faulty_column_is_refused_only_if_used():
    frame = pd.DataFrame([[1, 2, 3, 1], [4, 5, 6, "A"]], columns=["x", "twice", "twice", "code"])
    source = pickle.loads(pickle.dumps(open_source(frame)))
    assert read_all(source, ["x"]) == {"x": [1, 4]}
    for name, message in {"twice": "several columns", "code": "int and str", "cdoe": "Did you mean 'code'"}.items():
        with pytest.raises(InputError, match=message):
            read_all(source, [name])
    assert read_all(open_source(frame, categorical=["code"]), ["code"]) == {"code": ["1", "A"]}


def test_a_matrix_in_a_dict_is_no_column():
    source = open_source({"wide": np.arange(6.0).reshape(3, 2), "tall": np.arange(3.0).reshape(3, 1)})
    assert read_all(source, ["tall"]) == {"tall": [0, 1, 2]}
    with pytest.raises(InputError, match="'wide' holds values of type ndarray"):
        read_all(source, ["wide"])


@pytest.mark.parametrize("order", "CF")
def test_a_matrix_is_never_copied(order):
    matrix = np.ones((70_000, 3), np.float32, order=order)
    batches = list(open_source(matrix, beside={"y": np.arange(70_000)}).batches(["x0", "y"]))
    assert all(np.shares_memory(batch.matrix, matrix) for batch in batches)
    assert [batch.column("y")[0].as_py() for batch in batches] == [0, 65_536]


@pytest.mark.parametrize(
    "make",
    [
        list,
        np.array,
        lambda rows: np.array(rows, object),
        lambda rows: np.array(rows, ">f8"),
        scipy.sparse.csc_matrix,
        lambda rows: scipy.sparse.csr_array(([1, 1, 3], [1, 1, 0], [0, 2, 3])),
        lambda rows: da.from_array(np.array(rows), chunks=1),
    ],
)
def test_unnamed_arrays(make):
    assert read_all(open_source(make([[0, 2], [3, 0]]))) == {"x0": [0, 3], "x1": [2, 0]}


def test_masks_and_text_in_arrays():
    assert read_all(open_source(np.ma.masked_equal([[1.5, -9]], -9))) == {"x0": [1.5], "x1": [None]}
    assert read_all(open_source([[1.5, "a"], [2, "b"]])) == {"x0": [1.5, 2], "x1": ["a", "b"]}


@pytest.mark.parametrize(
    ("data", "beside", "message"),
    [
        (np.ones(3), None, "Reshape"),
        ([[1, 2], [3]], None, "equal length"),
        (None, None, "type NoneType"),
        ({"a": [1], "b": [1, 2]}, None, "'b' has 2 values"),
        (np.ones((3, 1)), {"y": [1, 2]}, "3 rows but 'y' has 2"),
        (np.ones((3, 1)), {"y": np.ones((3, 2))}, "one value a row"),
    ],
)
def test_refusals(data, beside, message):
    with pytest.raises(InputError, match=message):
        open_source(data, beside=beside)


def test_a_slice_pickles_only_its_own_rows():
    numbers = np.arange(100_000)
    for data in (pl.DataFrame({"x": numbers, "text": numbers.astype(str)}), numbers.reshape(-1, 2)):
        assert len(pickle.dumps(open_source(data).slice(500, 510))) < 2000


def test_dask_rows_stay_on_the_cluster_however_they_are_partitioned(cluster):
    frame = pd.DataFrame({"x": np.arange(9000.0), "y": np.arange(9000) * 2})
    features, target = dd.from_pandas(frame[["x"]], npartitions=3), dd.from_pandas(frame["y"], npartitions=7)
    source = open_source(features[features.x >= 0], beside={"y": target}, client=cluster.client)
    assert len(pickle.dumps(source)) < 5000
    assert read_all(source.slice(1000, 7000)) == frame[1000:7000].to_dict("list")
