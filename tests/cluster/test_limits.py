"""The limits that the page on input states. Those on CSV and on expressions are tested with their readers."""

import numpy as np
import pytest
import scipy.sparse

import silvics
from silvics.cluster.sources.memory import MatrixRows
from silvics.ensembles import records
from silvics.ensembles.errors import InputError, StoreError

ROWS = np.arange(40.0)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.broadcast_to(0.0, (2**32, 2)), "4,294,967,296 rows, and training takes 1 to 4,294,967,295"),
        (scipy.sparse.csr_array((2, 100_002)), "100,001 columns to learn from, and Silvics takes 1 to 100,000"),
    ],
)
def test_too_many_rows_or_columns_are_refused_unread(monkeypatch, matrix, message):
    monkeypatch.setattr(MatrixRows, "batches", lambda *_: pytest.fail("Rows were read."))
    with pytest.raises(InputError, match=message):
        silvics.train(matrix, "x0")


def test_too_many_classes_are_refused():
    with pytest.raises(InputError, match="more than 1,000 classes"):
        silvics.train({"x": range(1001), "y": [str(row) for row in range(1001)]}, "y")


@pytest.mark.parametrize("column", ["y", "weight", "offset"])
def test_a_value_too_large_for_a_gradient_is_refused(column):
    table = {"x": ROWS, "y": ROWS % 7.5, "weight": ROWS + 1, "offset": ROWS} | {column: np.append(ROWS[1:], 1.1e30)}
    with pytest.raises(InputError, match=f"'{column}'"):
        silvics.train(table, "y", weight="weight", offset="offset")


def test_the_rarest_of_too_many_categories_count_as_unseen():
    codes = np.concatenate([np.arange(250_003), np.arange(250_003), np.arange(3, 250_003)])
    model = silvics.train(
        {"code": codes, "y": np.arange(len(codes)) % 2}, "y", "tree", {"max_depth": 1}, categorical=["code"]
    )
    (column,) = model.plain.encoder.columns
    assert np.array_equal(column.vocabulary.cast("int64").sort(), np.arange(3, 250_003))


@pytest.mark.parametrize("limit", ["MAX_ARRAY_BYTES", "MAX_JSON_BYTES"])
def test_a_model_beyond_a_size_limit_is_neither_stored_nor_opened(tmp_path, monkeypatch, limit):
    store, model = silvics.Store(tmp_path), silvics.train({"x": ROWS, "y": ROWS % 7.5}, "y", "linear")
    store.publish("earlier", model)
    monkeypatch.setattr(records, limit, 64)
    with pytest.raises(InputError, match="too large to save"):
        store.publish("later", model)
    assert [path.name for path in tmp_path.iterdir()] == ["earlier"]
    with pytest.raises(StoreError, match="size limit"):
        store.load("earlier")
