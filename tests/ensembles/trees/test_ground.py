import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from silvics.ensembles.trees.whole.ground import Ground, Sample


@given(seed=st.integers(0, 10_000), rows=st.sampled_from([1, 7, 8, 300, 9000]), features=st.sampled_from([1, 8, 45]))
def test_every_form_holds_the_same_codes(seed, rows, features):
    rng, sample = np.random.default_rng(seed), Sample.empty(rows, features)
    shares, usual = rng.choice([0, 0.02, 1], (features, 1)), rng.integers(256, size=(features, 1))
    sample.columns[:] = np.where(rng.random((features, rows)) < shares, rng.integers(256, size=(features, rows)), usual)
    ground = Ground.of(sample, sample._replace(columns=sample.columns[:, :127]), 2)
    for codes in ground.by_row, ground.by_column:
        places = np.arange(features)[:, None] * codes.feature_step + np.arange(rows) * codes.row_step
        np.testing.assert_array_equal(codes.flat[places], sample.columns)
    rarities = ground.rarities
    assert (rarities.counts[shares[:, 0] == 0] == 0).all()
    for feature in np.flatnonzero(rarities.counts <= rows):
        column, own = np.full(rows, rarities.usual[feature]), slice(rarities.starts[feature], None)
        column[rarities.rows[own][: rarities.counts[feature]]] = rarities.codes[own][: rarities.counts[feature]]
        np.testing.assert_array_equal(column, sample.columns[feature])
