from types import SimpleNamespace

import numpy as np
import pytest
from fits import fit

from silvics.ensembles.trees.synced.columns import columns_of


def columns(*codes):
    shard = SimpleNamespace(codes=np.array(codes, np.uint8), part=0, space=SimpleNamespace(rest=lambda: None))
    return columns_of(shard, np.cumsum([0, *(shard.codes.max(axis=1).astype(int) + 1)])).described[:-1]


def test_features_share_a_column_while_their_combinations_fit_a_byte():
    rng = np.random.default_rng(0)
    one, other, third = rng.integers(1, 17, (3, 9000))
    assert columns(one, other, third)[["size", "features"]].tolist() == [(256, 2), (17, 1)]
    assert columns(one, rng.integers(0, 256, 9000), other)["features"].tolist() == [2, 1]
    category = rng.integers(0, 100, 9000)
    assert columns(category, category * 2, category // 3)[["size", "features"]].tolist() == [(100, 3)]


@pytest.mark.parametrize("rows", [700, 12_000])
@pytest.mark.parametrize("seed", range(3))
def test_shared_columns_change_no_model(monkeypatch, seed, rows):
    """Pieces hold different combinations, and so have different panels."""
    rng = np.random.default_rng(seed)
    x = np.rint(rng.normal(size=(rows, 90)) * rng.choice([0.3, 1, 4, 99], 90)) + 1
    x[: rows // 3, ::2], x[rng.random(x.shape) < 0.01] = 1, np.nan
    y = np.nan_to_num(x) @ (1 / np.nanstd(x, axis=0)) + rng.normal(size=rows)
    params = {"n_estimators": 2, "max_depth": 5, "min_samples_leaf": 3}
    shared = {fit(x, y, layout=layout, **params).fingerprint for layout in ({"threads": 2}, {"pieces": 3})}
    monkeypatch.setattr("silvics.ensembles.trees.synced.columns._join", lambda *_: None)
    assert shared == {fit(x, y, **params).fingerprint}
