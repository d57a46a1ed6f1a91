"""Walking trees down to their leaves.

A walker is a node's word plus its row in the tile, so at a split its low bits are the place of the code that it needs.
"""

import numpy as np
from numba import int64, uint8, uint64

from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import aligned, count_of, load, repeated, store, store_where
from silvics.ensembles.trees.plan import TILE, Paths, leaf_of

_LENGTH = TILE + 8
_ROWS, _WALKERS, _REACHED, _ARRIVED, _END = range(0, 5 * _LENGTH, _LENGTH)  # where each list starts in the room


def new_room() -> np.ndarray:
    room = aligned(_END, np.int64)
    room[:_LENGTH] = np.arange(_LENGTH)
    return room


@kernel(inline=True)
def _code(paths: Paths, tile: np.ndarray, walker: int) -> int:
    return tile.flat[uint64(walker & (1 << paths.cell_bits) - 1)]


@kernel(inline=True)
def _child(paths: Paths, walker: int, code: int) -> int:
    """The place in its tree of the node that comes next. At a categorical split, it is always the left child."""
    test = uint64(walker) >> uint64(paths.cell_bits)
    return int64((test >> uint64(1)) + uint8(code - int64(test & uint64(1))) >> uint64(8))


@kernel(inline=True)
def _child_by_set(paths: Paths, root: int, walker: int, code: int) -> int:
    """Like `_child`, but for any split."""
    start = paths.set_starts[uint64(root + (walker >> paths.cell_bits + 9))]
    return _child(paths, walker, code) + (paths.sets[uint64(start + (code >> 3))] >> (code & 7) & 1)


@kernel
def from_roots(paths: Paths, tile: np.ndarray, rows: int, first: int, leaves: np.ndarray) -> None:
    """Fill so many rows of `leaves`, shaped (trees from `first` on, rows), one at a time."""
    for tree in range(len(leaves)):
        root = paths.starts[first + tree]
        for row in range(rows):
            node = paths.nodes[root]
            while node >= 0:
                code = int64(_code(paths, tile, node + row))
                child = _child_by_set(paths, root, node, code) if len(paths.set_starts) else _child(paths, node, code)
                node = paths.nodes[uint64(root + child)]
            leaves[tree, row] = leaf_of(node)


@kernel
def from_exits(
    paths: Paths,
    codes: np.ndarray,
    exit_starts: np.ndarray,
    exit_nodes: np.ndarray,
    exits: np.ndarray,
    first: int,
    room: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Fill `leaves`, shaped (trees from `first` on, rows). The rows of a tile go down a level together."""
    reached, arrived = room[_REACHED:], room[_ARRIVED:]
    for tree in range(first, first + len(leaves)):
        nodes = exit_nodes[exit_starts[tree] :]
        for start in range(0, leaves.shape[1], TILE):
            found, taken = leaves[tree - first, start : start + TILE], exits[tree, start:]
            for row in range(uint64(len(found))):
                reached[row] = nodes[taken[row]]
            for row in range(uint64(len(found))):
                found[row] = leaf_of(reached[row])
            count = walking = _set_aside(room, _ROWS, len(found), 0)
            while count:
                _descend(paths, paths.starts[tree], codes[start // TILE], room[_WALKERS : _WALKERS + count], reached)
                count = _set_aside(room, _WALKERS, count, walking - count)
            for k in range(uint64(walking)):
                found[uint64(arrived[k] & TILE - 1)] = leaf_of(arrived[k])


@kernel(inline=True)
def _descend(paths: Paths, root: int, tile: np.ndarray, walkers: np.ndarray, reached: np.ndarray) -> None:
    """Each pass has one lookup that may miss the cache, and no branch, so many are under way at once."""
    count, nodes = uint64(len(walkers)), paths.nodes[root:]
    for k in range(count):
        reached[k] = _code(paths, tile, walkers[k])
    if len(paths.set_starts):
        for k in range(count):
            reached[k] = _child_by_set(paths, root, walkers[k], reached[k])
    else:
        for k in range(count):
            reached[k] = _child(paths, walkers[k], reached[k])
    for k in range(count):
        reached[k] = nodes[uint64(reached[k])]


@kernel(inline=True)
def _set_aside(room: np.ndarray, rows: int, count: int, arrived: int) -> int:
    """Put the list's rows at their REACHED nodes. WALKERS that reach a leaf join ARRIVED. Returns how many walk on."""
    store(room, _REACHED + count, repeated(int64(-TILE)))
    kept = 0
    for k in range(0, count, 8):
        walkers = load(room, _REACHED + k) + (load(room, rows + k) & TILE - 1)
        if rows == _WALKERS:
            store_where(room, _ARRIVED + arrived + k - kept, walkers, walkers < 0)
        store_where(room, _WALKERS + kept, walkers, walkers >= 0)
        kept += count_of(walkers >= 0)
    return kept
