import numpy as np
import pyarrow as pa
import pytest

import silvics
from silvics.store import Store


@pytest.fixture(scope="session")
def models():
    """Three small models that differ."""
    table = pa.table({"x": np.arange(40.0), "y": np.arange(40.0) ** 2})
    return [silvics.train(table, "y", "linear", {"l2_regularization": penalty}).plain for penalty in (1, 2, 3)]


@pytest.fixture(params=["disk", "s3"])
def store(request, tmp_path):
    return Store(tmp_path / "models" if request.param == "disk" else f"{request.getfixturevalue('bucket')}/models")


@pytest.fixture
def filled(store, models):
    for model in models:
        store.publish("late", model)
    return store
