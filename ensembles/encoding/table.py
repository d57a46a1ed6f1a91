"""The binned table: each piece of the rows as a shard of byte codes, which its participant keeps across attempts."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from silvics.ensembles.card import DataSummary
from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.cells import Cells, sort_out
from silvics.ensembles.encoding.design import Encoding
from silvics.ensembles.encoding.encoded import Encoded
from silvics.ensembles.encoding.folds import HELD_BACK, UNUSED
from silvics.ensembles.encoding.passes import batches, stretches
from silvics.ensembles.encoding.plan import Plan
from silvics.ensembles.site import Piece, Site, Space
from silvics.ensembles.threads import spread
from silvics.ensembles.trees.ensemble import TreeEnsemble

BYTES_A_ROW = 13  # beside the codes: y, weight and fold


@dataclass(eq=False)
class Shard:
    """Rows `start` onwards of the training data, or with `part` 1 of the validation data, all in fold HELD_BACK."""

    part: int
    start: int
    space: Space
    codes: np.ndarray  # (features that are not sparse, rows) uint8
    y: np.ndarray  # (rows,) float64: class indices or values
    weights: np.ndarray  # (rows,) float32, with class weights: 0 for a row that is not used
    folds: np.ndarray  # (rows,) uint8, or UNUSED
    offsets: np.ndarray | None  # (outputs, rows) float64: the offset, plus the margins of a model that is continued
    held: dict[str, Any]  # the piece's cache, where a learner may keep its own state
    cells: Cells = field(init=False)

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True, eq=False)
class Table:
    """One participant's shards, of which there may be none. `rows` counts all training positions, used or not."""

    encoding: Encoding
    summary: DataSummary
    shards: list[Shard]
    rows: int
    has_valid: bool
    continued: TreeEnsemble | None

    @property
    def weighted(self) -> bool:
        """Whether any weight may be other than 0 and 1."""
        return self.encoding.target.weight is not None or self.encoding.class_weights is not None


def shard_of(
    site: Site, piece: Piece, plan: Plan, encoding: Encoding, continued: TreeEnsemble | None, bytes_per_row: int
) -> Shard:
    """Bin a piece, unless an earlier attempt has. `bytes_per_row` counts the learner's state too."""
    held, rows = site.held(piece), piece.source.rows
    if "shard" not in held:
        space = site.space(piece, rows * bytes_per_row)
        outputs = len(continued.base) if continued else int(encoding.target.offset is not None)
        shard = Shard(
            piece.part,
            piece.start,
            space,
            codes=space.empty((int((~encoding.layout.sparse).sum()), rows), np.uint8),
            y=space.empty(rows, np.float64),
            weights=space.empty(rows, np.float32),
            folds=space.empty(rows, np.uint8),
            offsets=space.empty((outputs, rows), np.float64) if outputs else None,
            held=held,
        )
        tables = encoding.encoder.tables | (encoding.crossed if piece.part == 0 else {})
        binner = _Binner(site, plan, encoding, encoding.layout.coded(tables), continued, shard)
        parts = spread(binner.fill, stretches(piece, plan.candidates, site.threads), site.threads)
        shard.cells = Cells.joined([cells for part in parts for cells in part], len(encoding.layout), space)
        space.rest()
        held["shard"] = shard
    return held["shard"]


@dataclass(frozen=True)
class _Binner:
    site: Site
    plan: Plan
    encoding: Encoding
    tables: dict[int, np.ndarray]  # of codes, for the features that are looked up
    continued: TreeEnsemble | None
    shard: Shard

    def fill(self, piece: Piece) -> list[Cells]:
        """Fill the shard's arrays for a stretch of its rows, and return the stretch's sparse cells."""
        encoding, shard, cells = self.encoding, self.shard, []
        present = set(piece.source.schema.names)
        reads = [name for name in self.plan.reads if name in present]
        for first, raw in batches(self.site, piece, reads, "bin", self.plan.as_stored and self.continued is None):
            batch, at = self.plan.extended(raw), piece.start + first - shard.start
            rows = slice(at, at + len(batch))
            used = self._read_truth(batch, piece, first, rows)
            if shard.part == 0:
                folds = encoding.folds.of_rows(batch, np.arange(len(batch)) + (piece.start + first))
            else:
                folds = np.full(len(batch), HELD_BACK, np.uint8)
            shard.folds[rows] = np.where(used, folds, UNUSED)
            cells += self._place(Encoded(encoding.encoder, batch, self.tables, folds), rows)
            shard.space.rest()
        return cells

    def _read_truth(self, batch: Batch, piece: Piece, first: int, rows: slice) -> np.ndarray:
        """Returns which rows are used. A label unknown to the model is left out of validation, or has no weight."""
        encoding, shard = self.encoding, self.shard
        y, weights = encoding.target.read(batch, piece.source, first, unseen=self.continued is None)
        if encoding.target.classes is not None:
            weights[y < 0], y = 0, np.maximum(y, 0)
        if encoding.class_weights is not None:
            weights *= encoding.class_weights[y.astype(np.intp)]
        shard.y[rows], shard.weights[rows] = y, weights
        if shard.offsets is not None:
            offsets = encoding.target.offsets(batch)
            start = self.continued
            shard.offsets[:, rows] = offsets if start is None else start.margins(encoding.encoder, batch, offsets).T
        return weights > 0

    def _place(self, encoded: Encoded, rows: slice) -> list[Cells]:
        """Write the dense features' codes, and return the cells of any sparse ones."""
        layout, table, dense = self.encoding.layout, encoded.sparse, self.shard.codes
        if table is None and not layout.sparse.any():
            self._write(encoded, dense.reshape(-1), np.arange(len(layout)) * len(self.shard) + rows.start)
            return []
        starts = np.arange(len(layout) + 1) * (rows.stop - rows.start) if table is None else table.starts
        self._write(encoded, codes := np.empty(starts[-1], np.uint8), starts)
        return [sort_out(layout, codes, starts, None if table is None else table.rows, dense, rows)]

    def _write(self, encoded: Encoded, out: np.ndarray, places: np.ndarray) -> None:
        """The codes of feature f go to `out[places[f]:]`."""
        looked_up = np.array(list(self.tables), np.int64)
        for feature, codes in zip(looked_up, encoded.columns(looked_up)):
            out[places[feature] :][: len(codes)] = codes
        for block in encoded.blocks(np.delete(np.arange(len(self.encoding.layout)), looked_up)):
            self.encoding.layout.write_codes(block, out, places)
