"""A batch's features a block at a time, since a table of them all would fall out of the cache."""

from collections.abc import Iterator, Mapping

import numpy as np

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.blocks import Block
from silvics.ensembles.encoding.encoder import Encoder
from silvics.ensembles.encoding.kinds import number_columns
from silvics.ensembles.encoding.ragged import Ragged

_BLOCK_CELLS = 1 << 17
_LEAST_OF_MATRIX = 8  # columns: fewer would use too little of each cache line
_SHORT_ROWS = 1 << 14  # below this, a call for each column costs more than Arrow's slower copy of many at once
_COMPUTED = -1


class Encoded:
    """A matrix is read where it lies, and `sparse` holds it by column if it is sparse. See `Encoder.each_feature`."""

    def __init__(
        self,
        encoder: Encoder,
        batch: Batch,
        tables: Mapping[int, np.ndarray] | None = None,
        folds: np.ndarray | None = None,
    ) -> None:
        self._encoder, self._tables, self._folds = encoder, tables or {}, folds
        self._batch, self._whole = encoder.extended(batch), None
        self.sparse: Ragged | None = None
        if (positions := encoder.positions(batch)) is None:
            stored = number_columns(self._batch.table.schema)
            self._types = np.array([stored.get(name, _COMPUTED) for name in encoder.value_columns], np.int64)
        elif isinstance(batch.matrix, np.ndarray):
            self._whole = Block.of_matrix(batch.matrix, positions)
        else:
            self.sparse = Ragged.of_sparse(batch.matrix, positions)
            self._whole = self.sparse.block()

    def runs(self, features: np.ndarray) -> list[np.ndarray]:
        """These features in runs whose values are of one type and fit the cache."""
        stored = len(self._batch) if self.sparse is None else len(self.sparse.values) // len(self._encoder.features)
        step = max(_BLOCK_CELLS // (stored + 1), 1 if self._whole is None else _LEAST_OF_MATRIX)
        groups = [features]
        if self._whole is None:
            types = self._types[features]
            groups = [features[types == kind] for kind in sorted(set(types.tolist()))]
        return [group[first : first + step] for group in groups for first in range(0, len(group), step)]

    def block(self, run: np.ndarray) -> Block:
        if self._whole is not None:
            return self._whole.take(run)
        if self._types[run[0]] == _COMPUTED or len(self._batch) >= _SHORT_ROWS:
            return Block.of_columns(run, list(self.columns(run)))
        names = self._encoder.value_columns
        tensor = self._batch.table.select([names[at] for at in run.tolist()]).to_tensor(True, row_major=False)
        return Block.packed(run, np.full(len(run), len(self._batch)), tensor.to_numpy().ravel("F"))

    def thin_block(self, run: np.ndarray) -> Block:
        """For those who do not ask which row a value is in."""
        return self.block(run).thinned() if self._whole is None else self.block(run)

    def blocks(self, features: np.ndarray, thin: bool = False) -> Iterator[Block]:
        return map(self.thin_block if thin else self.block, self.runs(features) if self._whole is None else [features])

    def columns(self, features: np.ndarray) -> Iterator[np.ndarray]:
        return self._encoder.each_feature(self._batch, features.tolist(), self._tables, self._folds)
