import numpy as np
import pandas as pd

import silvics
from silvics.cluster.compute import Compute
from silvics.cluster.rows.sampling import sample
from silvics.cluster.sources import open_source
from silvics.cluster.sources.base import BATCH_ROWS


def test_a_sample_is_the_same_however_its_pieces_are_batched():
    """On one thread, some pieces of this frame are one batch, with every column, and one is a row longer."""
    numbers = np.arange(3 * BATCH_ROWS + 1.0)
    frame = pd.DataFrame({"unused": 0, "y": numbers % 7.5, "x": numbers})
    model = silvics.train(frame[:50], "y", "linear").plain
    one, two = (sample(model, open_source(frame), Compute(threads=count), labelled=True) for count in (1, 2))
    assert one.probe.batch.table == two.probe.batch.table
    assert np.array_equal(one.probe.batch.column("x").to_numpy() % 7.5, one.truth.y)
