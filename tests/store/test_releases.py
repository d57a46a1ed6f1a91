import numpy as np
import pyarrow.parquet as pq
import pytest
from stored_models import KINDS, RELEASES, scores

import silvics
from silvics.ensembles.settings import LEARNERS


def test_this_release_has_stored_every_kind():
    assert KINDS.keys() == LEARNERS.keys()
    assert silvics.Store(RELEASES / silvics.__version__ / "store").names() == sorted(KINDS)


@pytest.mark.parametrize("release", sorted(RELEASES.glob("*")), ids=lambda folder: folder.name)
def test_what_a_release_stored_still_opens_and_scores_the_same(release):
    store = silvics.Store(release / "store")
    assert [check.problems for check in store.verify()] == [()] * len(store.names())
    assert all(store.resolve(f"{name}@production").version == 1 for name in store.names())
    for reference, expected in pq.read_table(release / "scores.parquet").to_pydict().items():
        np.testing.assert_allclose(scores(store.load(reference), release / "rows.parquet"), expected, rtol=1e-12)
