"""The arrays that the grower's kernels share.

A histogram cell is two int64: the sum of gradients, and the sum of hessians above `count_bits` bits that count rows.
Features are numbered as stored here: the dense ones, then the sparse ones.
"""

from typing import Any, NamedTuple

import numpy as np

BLOCK_ROWS = 1 << 16
"""The most rows in a block. Each block is partitioned on its own, so its columns stay in one core's cache."""
PANEL_COLUMNS = 32
CELLS_A_COLUMN = 264  # not a power of two, or the first codes of all columns would compete for one cache set
NO_NODE = -1

Record = Any
"""An item of one of the dtypes below, whose fields kernels read as attributes. `Records` is an array of them."""
Records = Any


def _fields(**kinds: str) -> np.dtype:
    return np.dtype([(name, kind) for kind, names in kinds.items() for name in names.split()], align=True)


RULES = _fields(
    f8="min_hessian min_gain l1 l2 category_l2 max_step rate gradient_unit hessian_unit",
    i8="max_depth max_leaves by_level min_rows tried cuts allowed constrained count_bits packed dithered key replaying "
    "batch threads stretches_a_panel",
)
"""A step expands `batch` nodes. Unless `stretches_a_panel` is 0, each panel holds so many of the first stretches."""

PROGRESS = _fields(i8="phase first_task nodes splits_left waiting jobs free size eager waves skipped")
"""Counts of what is in use: `waiting` in the heap, `free` histogram slots, and `size` splits in the finished tree.

In an `eager` step, a thread that builds a whole panel of a node searches it too, while it is in the cache.
A step's jobs are in one or two `waves`, and a call passes over each wave whose bit is set in `skipped`.
"""

FEATURE = _fields(i8="first_cell size categorical monotone allowed zero_code")

COLUMN = _fields(i8="first_cell size features first_meaning")
"""A byte of each row, with `size` codes. Where several features share it, each code means a cell of each."""

NODE = _fields(f8="lower upper priority", i8="key depth slot left accepted")
"""Its values lie between `lower` and `upper`. Once expanded, its children are nodes `left` and `left + 1`."""

JOB = _fields(f8="size", i8="parent built derived wave summed parts first_task")
"""Partition `parent`, build one child's histogram from its rows, and derive the other's by subtraction.

`size` is that child's rows or cover on all participants. Once `summed`, a shard has added its rows to the histogram.
"""

SPLIT = np.dtype(
    [
        ("gain", "f8"),
        ("values", "f8", 2),
        ("covers", "f8", 2),
        ("rows", "i8", 2),
        ("goes_left", "u1", 32),
        ("children", "i4", 2),
        ("feature", "i4"),
        ("cut", "i4"),
        ("node", "i8"),
    ],
    align=True,
)
"""A node's best split, with a bit for each code. With feature -1 there is none, and side 0 describes the node.

A finished tree is its splits, breadth first. Their `children` are later splits, or NO_NODE for a leaf.
"""


class Growth(NamedTuple):
    """One tree in the making."""

    rules: Records  # (1,) RULES
    progress: Records  # (1,) PROGRESS
    tickets: np.ndarray  # int64 counters through which threads share tasks
    features: Records  # FEATURE
    first_cells: np.ndarray  # (features + 2,) uint64: each feature's, then a cell for the total, then the end
    nodes: Records  # NODE
    splits: Records  # SPLIT, by node
    heap: np.ndarray  # int64: the leaves that could split
    jobs: Records  # JOB
    stretches: np.ndarray  # int64: the first feature of each task of this participant's search, and then the end
    candidates: Records  # (2 * jobs, stretches) SPLIT
    histograms: np.ndarray  # (slots, planes, cells, 2) int64. The first slots are the threads' own.
    free: np.ndarray  # int64 slots
    marks: np.ndarray  # (jobs, panels) int64: whether that part of a histogram is empty, filled or being written
    tree: Records  # SPLIT
    sums: np.ndarray  # (threads, 4, 264) int64: room for the split search
    gains: np.ndarray  # (threads, 4, 256) float64: likewise
    copies: np.ndarray  # (threads, 2, 256, 2) int64: likewise
    spans: np.ndarray  # (threads, splits, 2) int64: room for applying a tree
    tallies: np.ndarray  # (threads, EIGHTS, planes, words) int64: a panel's sums by column, all 0 between uses
    runs: np.ndarray  # (threads, RUN_ROOM) uint32: the rows being added to it
    staged: np.ndarray  # (threads, EIGHTS, RUN_ROOM) int64: room for their amounts and codes
    spare: np.ndarray  # (threads, BLOCK_ROWS + 8) uint16: room for partitioning
    sides: np.ndarray  # (threads, 256) uint8: whether each code goes left


class Rows(NamedTuple):
    """A shard as the kernels see it. In each block of `order`, the active rows come first, and the idle ones after.

    order    | a a a a a . . | a a a a . . . |      two blocks
    node 1   |[-----)        |[---)          |      bounds[1]
    node 2   |      [---)    |    [---)      |      bounds[2]
    """

    by_feature: np.ndarray  # (dense features, rows) uint8
    by_row: np.ndarray  # (panels, rows, width) uint8: a panel's histogram fits a core's cache
    columns: Records  # COLUMN, through all panels, and one more whose first cell is past the dense features
    meanings: np.ndarray  # uint32: for each shared column, (codes, features) histogram cells
    feature_starts: np.ndarray  # (sparse features + 1,) int64, into the next two
    cell_rows: np.ndarray  # int32
    cell_codes: np.ndarray  # uint8
    row_starts: np.ndarray  # (rows + 1,) int64 into the next, or empty if no feature is sparse
    row_cells: np.ndarray  # uint32: the histogram cells of each row's sparse features
    active: np.ndarray  # (rows,) bool
    planes: np.ndarray  # (rows,) uint16: the histogram plane of each row, or empty if there is one plane
    order: np.ndarray  # (rows,) uint16: rows, counted from the start of their block
    places: np.ndarray  # (rows,) uint16: where each row is in its block of `order`, or empty if no feature is sparse
    blocks: np.ndarray  # (blocks + 1,) int64
    bounds: np.ndarray  # (nodes, blocks, 2) int32
    start: int  # the position of the first row


NO_ROWS = Rows(
    np.empty((0, 0), np.uint8),
    np.empty((0, 0, 0), np.uint8),
    np.empty(0, COLUMN),
    np.empty(0, np.uint32),
    np.empty(0, np.int64),
    np.empty(0, np.int32),
    np.empty(0, np.uint8),
    np.empty(0, np.int64),
    np.empty(0, np.uint32),
    np.empty(0, np.bool_),
    np.empty(0, np.uint16),
    np.empty(0, np.uint16),
    np.empty(0, np.uint16),
    np.empty(0, np.int64),
    np.empty((0, 0, 0), np.int32),
    0,
)
"""For the phases that read no rows."""
