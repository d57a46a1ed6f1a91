"""Keeping two cores at work on a machine's first boosted fit, whose tree kernel takes longest of all to compile."""

import numpy as np
import pyarrow as pa

from silvics.ensembles.aside import compile_aside
from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.encoder import Column, Encoder, Feature
from silvics.ensembles.encoding.kinds import Kind
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.ensembles.trees.synced.grower import blank_call
from silvics.ensembles.trees.synced.phases import advance
from silvics.ensembles.trees.trees import LEAF, Trees


def compile_ahead() -> None:
    """While a second process compiles that kernel, this one has time for the scorer's."""
    if not advance.overloads and compile_aside(blank_call):
        _score_with_a_stump()


def _score_with_a_stump() -> None:
    stump = Trees(
        sizes=np.array([3], np.int32),
        outputs=np.zeros(1, np.int32),
        features=np.array([0, LEAF, LEAF], np.int32),
        thresholds=np.zeros(1),
        missing_left=np.zeros(1, bool),
        category_sets=np.zeros((0, 0), np.uint8),
        values=np.zeros((2, 1)),
        covers=np.ones(2),
        gains=np.zeros(1),
    )
    ensemble = TreeEnsemble(stump, np.zeros(1), "logistic")
    encoder = Encoder((Column("x", Kind.NUMBER),), (Feature("x", 0),))
    batch = Batch(pa.record_batch({"x": np.zeros(100, np.float32)}))
    ensemble.predict(encoder, batch, None, 1)
    ensemble.leaves(encoder, batch)
