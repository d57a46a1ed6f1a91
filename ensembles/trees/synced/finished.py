"""From grown splits, which speak of codes, to trees that speak of raw values."""

from collections.abc import Sequence

import numpy as np

from silvics.ensembles.encoding.bins import Layout
from silvics.ensembles.trees.synced.rows import stored_order
from silvics.ensembles.trees.synced.state import NO_NODE, SPLIT
from silvics.ensembles.trees.trees import LEAF, Trees


def finished(grown: Sequence[np.ndarray], outputs: np.ndarray, layout: Layout) -> Trees:
    """Each of `grown` is one tree's splits, as bytes. A tree that never split has one record, for its only leaf."""
    splits = np.concatenate(grown).view(SPLIT)
    records = np.array([len(tree) for tree in grown]) // SPLIT.itemsize
    firsts = np.cumsum(records) - records
    real, is_root = splits["feature"] >= 0, np.zeros(len(splits), bool)
    is_root[firsts] = True
    features = np.where(real, stored_order(layout)[splits["feature"]], LEAF)

    # Breadth first, a tree's nodes are its root and then both children of each split in turn.
    children = splits["children"]
    below = np.where(children == NO_NODE, LEAF, features[children + np.repeat(firsts, records)[:, None]])
    nodes, exists = np.column_stack([features, below]), np.column_stack([is_root, real, real])
    leaves = exists & (nodes == LEAF)
    sizes = np.where(real[firsts], 2 * records + 1, 1)

    inner, features = splits[real], features[real]
    categorical = layout.categorical[features]
    goes_left = np.unpackbits(inner["goes_left"][categorical], axis=1, bitorder="little")[:, 1:]
    goes_left &= np.arange(255) < layout.sizes[features[categorical], None] - 1
    widest = layout.sizes[layout.categorical].max(initial=1) - 1
    return Trees(
        sizes.astype(np.int32),
        outputs.astype(np.int32),
        nodes[exists].astype(np.int32),
        thresholds=np.where(categorical, np.nan, layout.thresholds(features, np.maximum(inner["cut"], 1))),
        missing_left=(inner["goes_left"][:, 0] & 1).astype(bool),
        category_sets=np.packbits(goes_left[:, :widest], axis=1, bitorder="little"),
        values=splits["values"][:, [0, 0, 1]][leaves][:, None],
        covers=splits["covers"][:, [0, 0, 1]][leaves],
        gains=np.bincount(features, inner["gain"], len(layout)).astype(np.float64),
    )
