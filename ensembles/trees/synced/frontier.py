"""Which nodes split, and which to expand next.

Under a limit on leaves, splits are accepted strictly in order of gain. Expanding a node, which is to find its
children's best splits, may run ahead of that, so the tree is the same however many nodes a step expands. With no limit,
`by_level`, every split is accepted, and the deepest go first so that few histograms are held.
"""

import numpy as np
from numba import float64, int64

from silvics.ensembles.exact import mix
from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.synced.state import NO_NODE, Growth, Record, Records

NO_SLOT = -1


@kernel(inline=True)
def _before(nodes: Records, one: int, other: int) -> bool:
    first, second = nodes[one], nodes[other]
    return first.priority > second.priority or (first.priority == second.priority and first.key < second.key)


@kernel(inner=True)
def _push(heap: np.ndarray, progress: Record, nodes: Records, node: int) -> None:
    at = progress.waiting
    progress.waiting += 1
    while at and _before(nodes, node, heap[(at - 1) >> 1]):
        heap[at], at = heap[(at - 1) >> 1], (at - 1) >> 1
    heap[at] = node


@kernel(inner=True)
def _pop(heap: np.ndarray, progress: Record, nodes: Records) -> int:
    """The node taken stays just past the end of the heap."""
    progress.waiting -= 1
    top, size, at = heap[0], progress.waiting, 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _before(nodes, heap[child + 1], heap[child]):
            child += 1
        if not _before(nodes, heap[child], heap[size]):
            break
        heap[at], at = heap[child], child
    heap[at], heap[size] = heap[size], top
    return top


@kernel(inline=True)
def _release(free: np.ndarray, progress: Record, node: Record) -> None:
    if node.slot != NO_SLOT:
        free[progress.free], node.slot = node.slot, NO_SLOT
        progress.free += 1


@kernel(inner=True)
def _claim(free: np.ndarray, progress: Record, nodes: Records) -> int:
    """A histogram slot. If none is free, the least promising node gives up its own, and will build both children."""
    if not progress.free:
        least = NO_NODE
        for node in range(progress.nodes):
            if nodes[node].slot != NO_SLOT and (least == NO_NODE or nodes[node].priority < nodes[least].priority):
                least = node
        _release(free, progress, nodes[least])
    progress.free -= 1
    return free[progress.free]


@kernel(inline=True)
def _settled(rules: Record, progress: Record, node: Record, split: Record) -> bool:
    """Whether a node's split can be accepted as it is: its children are known, or cannot split."""
    light = max(split.covers[0], split.covers[1]) < 2 * rules.min_hessian
    few = rules.count_bits > 0 and max(split.rows[0], split.rows[1]) < 2 * rules.min_rows
    return node.left > 0 or node.depth + 1 == rules.max_depth or progress.splits_left == 1 or light or few


@kernel(inline=True)
def _add_job(growth: Growth, parent: int, built: int, derived: int, size: float) -> None:
    progress = growth.progress[0]
    job = growth.jobs[progress.jobs]
    job.parent, job.built, job.derived, job.size, job.summed = parent, built, derived, size, False
    progress.jobs += 1
    growth.nodes[built].slot = _claim(growth.free, progress, growth.nodes)


@kernel(inline=True)
def _reset(node: Record, key: int, depth: int, lower: float, upper: float) -> None:
    node.key, node.depth, node.lower, node.upper = key, depth, lower, upper
    node.priority, node.slot, node.left, node.accepted = np.inf, NO_SLOT, 0, False


@kernel(inline=True)
def _expand(growth: Growth, parent: int) -> None:
    """The smaller child is built from its rows, and the other takes over the parent's histogram."""
    progress, node, split = growth.progress[0], growth.nodes[parent], growth.splits[parent]
    left, slot, monotone = progress.nodes, node.slot, growth.features[split.feature].monotone
    node.left, node.slot = left, NO_SLOT
    progress.nodes += 2
    middle = (split.values[0] + split.values[1]) / 2
    for side in range(2):
        above = monotone * (2 * side - 1)
        lower, upper = (middle if above > 0 else node.lower), (middle if above < 0 else node.upper)
        _reset(growth.nodes[left + side], int64(mix(node.key, side)), node.depth + 1, lower, upper)
    counted = growth.rules[0].count_bits > 0
    sizes = (float64(split.rows[0]), float64(split.rows[1])) if counted else (split.covers[0], split.covers[1])
    smaller = int64(sizes[1] < sizes[0])
    growth.nodes[left + 1 - smaller].slot = slot
    _add_job(growth, parent, left + smaller, NO_NODE if slot == NO_SLOT else left + 1 - smaller, sizes[smaller])
    if slot == NO_SLOT:
        _add_job(growth, NO_NODE, left + 1 - smaller, NO_NODE, sizes[1 - smaller])


@kernel(inline=True)
def begin(growth: Growth) -> None:
    rules, progress = growth.rules[0], growth.progress[0]
    progress.nodes, progress.splits_left, progress.waiting, progress.jobs = 1, rules.max_leaves - 1, 0, 0
    progress.free = len(growth.free)
    for at in range(progress.free):
        growth.free[at] = len(growth.histograms) - 1 - at
    _reset(growth.nodes[0], rules.key, 0, -rules.max_step, rules.max_step)
    _add_job(growth, NO_NODE, 0, NO_NODE, 0.0)


@kernel(inline=True)
def plan(growth: Growth) -> None:
    """Accept the splits that can be, and leave jobs for the next step. With none left, the tree is whole."""
    rules, progress, nodes, splits, heap = growth.rules[0], growth.progress[0], growth.nodes, growth.splits, growth.heap
    for index in range(2 * progress.jobs):
        searched = growth.jobs[index >> 1].derived if index & 1 else growth.jobs[index >> 1].built
        if searched != NO_NODE:
            node, split = nodes[searched], splits[searched]
            node.priority = node.depth if rules.by_level else split.gain
            if split.feature < 0 or _settled(rules, progress, node, split):
                _release(growth.free, progress, node)
            if split.feature >= 0 and (rules.by_level or searched == 0):
                _push(heap, progress, nodes, searched)
    progress.jobs = 0
    ahead = rules.batch if rules.by_level else _accept_best(rules, progress, nodes, splits, heap)
    waiting = progress.waiting
    while progress.waiting and (progress.jobs if rules.by_level else waiting - progress.waiting) < ahead:
        top = _pop(heap, progress, nodes)
        nodes[top].accepted = rules.by_level
        if not _settled(rules, progress, nodes[top], splits[top]):
            _expand(growth, top)
    while progress.waiting < waiting and not rules.by_level:
        _push(heap, progress, nodes, heap[progress.waiting])


@kernel(inline=True)
def _accept_best(rules: Record, progress: Record, nodes: Records, splits: Records, heap: np.ndarray) -> int:
    """Accept splits until the best one waits for its children. Returns how many of the best to expand now."""
    while progress.waiting and progress.splits_left and _settled(rules, progress, nodes[heap[0]], splits[heap[0]]):
        node = nodes[_pop(heap, progress, nodes)]
        node.accepted = True
        progress.splits_left -= 1
        for child in range(node.left, node.left + 2 * (node.left > 0)):
            if splits[child].feature >= 0:
                _push(heap, progress, nodes, child)
    # Nodes expanded ahead may never be accepted, so room is kept for those that must still be.
    spare = (len(nodes) - progress.nodes) // 2 - progress.splits_left
    return min(rules.batch, max(1, min(progress.splits_left // 2, spare)), progress.splits_left)


@kernel(inline=True)
def finish(growth: Growth) -> None:
    """List the accepted splits breadth first, with their values scaled by the learning rate."""
    tree, nodes, size, at = growth.tree, growth.nodes, 1, 0
    tree[0].node = 0
    while at < size:
        node = tree[at].node
        tree[at] = growth.splits[node]
        split, at = tree[at], at + 1
        split.node = node
        for side in range(2):
            split.values[side] *= growth.rules[0].rate
            split.children[side] = NO_NODE
            if nodes[node].left and nodes[nodes[node].left + side].accepted:
                split.children[side], tree[size].node, size = size, nodes[node].left + side, size + 1
    growth.progress[0].size = size
