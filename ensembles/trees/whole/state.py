"""The records that a growing tree's kernels share."""

from typing import NamedTuple

import numpy as np

from silvics.ensembles.lanes import aligned

HAND = 8
"""Features that are tried in one pass over a node's rows."""
CELLS = 264  # not a power of two, or the first codes of all features would compete for one cache set
PLANE_CELLS = HAND * CELLS

NODE = np.dtype(
    [(name, "u4") for name in ("start", "count", "depth", "child", "middle", "feature", "cut")]
    + [("missing_left", "u2"), ("half", "u2")]
    + [("key", "u8"), ("gain", "f8"), ("cover", "f8"), ("mean", "f8")],
    align=True,
)
"""`child` is the left one, or 0 in a leaf. `cut` is a code, or a row of category sets."""

PLANE = np.dtype([("first", "i8"), ("last", "i8"), ("low", "i4"), ("high", "i4")], align=True)
"""A run of a node's rows, and the sums of the halves of their amounts."""


class Rules(NamedTuple):
    classes: int  # 0 for numbers
    entropy: bool
    at_random: bool
    tried: int
    max_depth: int
    max_leaves: int  # 0 for no limit
    min_leaf: int
    min_split: int
    min_peeled: int  # rows in a node that is worth peeling. None is under `max_leaves`, where children wait.
    min_decrease: float


class Bag(NamedTuple):
    """The distinct rows that a tree drew, in order, and how often it drew each."""

    rows: np.ndarray  # uint32
    times: np.ndarray  # uint8


class Rows(NamedTuple):
    """A tree's distinct rows, in two halves. A node's lie together in its `half`, within its parent's places.

    Of more than two classes, each one's rows lie together too. These are all views of one array, so that a row moves
    in one copy.
    """

    whole: np.ndarray  # uint8, at 16i
    indices: np.ndarray  # uint32, at 4i
    weights: np.ndarray  # float32, at 4i + 1
    targets: np.ndarray  # float64, at 2i + 1

    @staticmethod
    def empty(size: int) -> "Rows":
        whole = aligned(32 * (size + 64), np.uint8)  # loops read a little past a node's last row
        return Rows(whole, whole.view(np.uint32), whole.view(np.float32), whole.view(np.float64))


class Survey(NamedTuple):
    """The `size` rows of a node from `first` on, once their amounts are written. `unit` is the gain that scores 1."""

    first: int
    start: int  # `first` within its half
    size: int
    key: int
    planes: int
    counted: bool  # whether a further plane counts rows
    weight: int
    unit: float


class Room(NamedTuple):
    """What the search for a split works in."""

    features: int  # how many the tree may use
    breadth: int  # their mean number of codes
    most_ranked: int  # rows in a node whose categories are compared like numbers
    last_deck: int  # 1 less than a power of two
    decks: np.ndarray  # uint32: orders of those features, each twice over. A node draws a run of one.
    categories: np.ndarray  # (features,) bool
    ordered: np.ndarray  # (features,) uint8: 1 for more than two categories, which have to be put in order
    tops: np.ndarray  # (features,) uint8: the highest code of each
    constant: np.ndarray  # (features + 1, 2) uint32: the bounds of rows among which each has one value, and a spare
    drawn: np.ndarray  # (2, features + HAND) int64: those to compare and those to tally, each below its tag
    amounts: np.ndarray  # (1 or 2, rows + 8) int64: the node's, then ones where rows are counted
    planes: np.ndarray  # PLANE
    octets: np.ndarray  # uint8: two cuts and then each row's codes, of a hand of features
    cells: np.ndarray  # int64: for each plane, a hand of histograms, zero between uses
    sums: np.ndarray  # int64: for each plane, the amounts on the left of each cut
    places: np.ndarray  # (4, 256) uint8: a place for each code, in the rows that are named below
    notes: np.ndarray  # (1024,) int64
    slots: np.ndarray  # int64: each ground row's place in a node plus an origin, then that of the latest survey
    runs: np.ndarray  # (rows,) uint16: for each place, twice its plane, plus 1 for the second class of a pair
    ends: np.ndarray  # (2 * planes,) int64: of each run
    starts: np.ndarray  # (2 * planes,) int64: room for sorting rows by run


NUMBERS, AT_HAND, BEST, DISTANCES = range(4)
"""The order of plain codes, of the categories at hand, and of the best split's, and how far each is from the cut."""
GOES_LEFT = 255  # in place of a distance
