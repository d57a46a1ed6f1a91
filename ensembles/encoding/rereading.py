"""The features of some rows that are binned already. A shard holds only codes, so the rows are read again."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csc_array, csr_array

from silvics.ensembles.encoding.design import Encoding
from silvics.ensembles.encoding.passes import batches
from silvics.ensembles.encoding.table import Shard
from silvics.ensembles.site import Piece, Site


def features_of(
    site: Site, piece: Piece, shard: Shard, encoding: Encoding, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray | csr_array]]:
    """Some of these rising rows at a time, with a (rows, features) matrix that is sparse if the data is.

    The features are as training saw them, so no target mean holds the row's own target.
    """
    encoder = encoding.encoder
    for first, batch in batches(site, piece, encoder.inputs, "sample"):
        if len(some := rows[slice(*rows.searchsorted([first, first + len(batch)]))]):
            found = encoder.ragged(batch.take(some - first), encoding.crossed, shard.folds[some])
            cells, shape = (found.values, found.rows, found.starts), (len(some), len(encoder.features))
            yield some, found.dense().T if found.rows is None else csc_array(cells, shape).tocsr()
