"""The loops that share a tree's value among its features: exact TreeSHAP, and the cheap way along one path.

On the way to a leaf of value v, let p[f] be the share of cover that passes all tests on feature f, and s[f] be 1 if
the row passes them too. With g[f](t) = t s[f] + (1 - t) p[f], the leaf gives feature i the Shapley value

    v (s[i] - p[i]) * (the integral from 0 to 1 of the product of g[f](t) over all f but i).

The product is a polynomial, so Gauss's rule with half as many points as a path has features is exact. One walk carries
the products down the tree and their sums up it. Rows differ only in s, so a vector holds eight of them.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import aligned, load, repeated, store, viewed, where

BLOCK = 64  # rows that walk together: enough to repay an edge's coefficients, few enough to stay in the first cache
MOST_POINTS = 64
_PASSES, _FAILS_HERE, _FAILED = 2.0, 1.0, 0.0  # a row's standing with the tests so far on one feature
_IF_PASSES, _IF_FAILS, _CREDIT_PASSES, _CREDIT_FAILS = 0, MOST_POINTS, 2 * MOST_POINTS, 3 * MOST_POINTS


class Forest(NamedTuple):
    """The arrays of `Trees` and `Nodes`, with features renumbered among those in use. `scales` weighs each tree."""

    roots: np.ndarray
    outputs: np.ndarray
    scales: np.ndarray
    features: np.ndarray
    columns: np.ndarray
    lefts: np.ndarray
    slots: np.ndarray
    sets: np.ndarray
    thresholds: np.ndarray
    missing_left: np.ndarray
    category_sets: np.ndarray  # (categorical splits, 4) uint64
    covers: np.ndarray
    means: np.ndarray


class Walk(NamedTuple):
    """Room for the path in hand, by level. An edge has the level of the node that it leads to."""

    path: np.ndarray  # the node
    earlier: np.ndarray  # the level of the last edge above on the same feature, or 0
    latest: np.ndarray  # by feature: the level of its last edge so far
    shares: np.ndarray  # p of the edge's feature
    standings: np.ndarray  # (levels, rows)
    terms: np.ndarray  # (levels, 4, points): the edge's factors and credits
    products: np.ndarray  # (levels, rows / 8, points, 8)
    sums: np.ndarray  # (levels, 2, rows / 8, points, 8): of value times product below a left and a right child

    @staticmethod
    def of(depth: int, features: int, points: int) -> "Walk":
        path, earlier = np.zeros((2, depth + 2), np.int64)
        widths = (BLOCK, 4 * MOST_POINTS, points * BLOCK, 2 * points * BLOCK)
        vectors = (aligned((depth + 2, width), np.float64) for width in widths)
        walk = Walk(path, earlier, np.zeros(features, np.int64), np.ones(depth + 2), *vectors)
        walk.standings[0], walk.products[0] = _PASSES, 1
        return walk


@kernel(inline=True)
def _goes_left(forest: Forest, node: int, value: float) -> bool:
    slot, members = forest.slots[node], forest.sets[node]
    if value != value:
        return forest.missing_left[slot]
    if members < 0:
        return value <= forest.thresholds[slot]
    return forest.category_sets[members, int(value) >> 6] >> uint64(int(value) & 63) & uint64(1) > 0


@kernel(inline=True)
def _bits(words: np.ndarray, codes: Any) -> Any:
    """Of a set of 256 bits, the one for each of a vector of category codes."""
    code = viewed(codes + 2.0**52, uint64) & 255  # at that size, a float's last bits are the whole number
    low, high = where(code < 64, repeated(words[0]), words[1]), where(code < 192, repeated(words[2]), words[3])
    return where(code < 128, low, high) >> (code & 63) & 1


@kernel(inline=True)
def _test(forest: Forest, walk: Walk, level: int, values: np.ndarray, rows: int) -> None:
    """Find each row's standing after the edge at this level."""
    parent = walk.path[level - 1]
    feature, slot = forest.features[parent], forest.slots[parent]
    own, before, standings = level * BLOCK, walk.earlier[level] * BLOCK, walk.standings
    if walk.path[level] != forest.lefts[parent]:  # the right child turns its sibling's answers round
        for row in range(0, rows, 8):
            left = load(standings, own + row)
            store(standings, own + row, where(left > _FAILED, _PASSES + _FAILS_HERE - left, _FAILED))
        return
    threshold, missing = forest.thresholds[slot], repeated(_FAILS_HERE + forest.missing_left[slot])
    members = forest.sets[parent]
    for row in range(0, rows, 8):
        value = load(values, feature * BLOCK + row)
        if members < 0:
            here = where(value <= threshold, _PASSES, where(value > threshold, _FAILS_HERE, missing))
        else:
            listed = where(_bits(forest.category_sets[members], value) > 0, repeated(_PASSES), _FAILS_HERE)
            here = where(value >= 0, listed, missing)
        store(standings, own + row, where(load(standings, before + row) > _FAILS_HERE, here, _FAILED))


@kernel(inline=True)
def _weigh(forest: Forest, walk: Walk, level: int, rule: np.ndarray, points: int) -> float:
    """Find by what the edge multiplies the product and the sum below it, and return its share of the parent's cover.

    A feature's factor replaces the one from its earlier edge, and its credit takes back what that edge will be given.
    """
    whole = forest.covers[walk.path[level - 1]]
    share = forest.covers[walk.path[level]] / whole if whole > 0 else 0.5
    before = walk.shares[walk.earlier[level]]
    walk.shares[level] = now = before * share
    for point in range(0, points, 8):
        t, weight, at = load(rule, point), load(rule, MOST_POINTS + point), level * 4 * MOST_POINTS + point
        undone, passing = 1.0 / (t + (1.0 - t) * before), t + (1.0 - t) * now
        given = weight * (1.0 - before) * undone
        store(walk.terms, at + _IF_PASSES, passing * undone)
        store(walk.terms, at + _IF_FAILS, (1.0 - t) * now * undone)
        store(walk.terms, at + _CREDIT_PASSES, weight * (1.0 - now) / passing - given)
        store(walk.terms, at + _CREDIT_FAILS, load(rule, 2 * MOST_POINTS + point) - given)
    return share


@kernel(inline=True)
def _multiply(walk: Walk, level: int, share: float, points: int, rows: int) -> None:
    terms, products, stride = walk.terms[level], walk.products, walk.products.shape[1]
    for row in range(0, rows, 8):
        standing, at = load(walk.standings, level * BLOCK + row), level * stride + row * points
        passes, counts = standing > _FAILS_HERE, standing > _FAILED
        for k in range(points):
            factor = where(passes, terms[_IF_PASSES + k], where(counts, repeated(terms[_IF_FAILS + k]), share))
            store(products, at + 8 * k, load(products, at - stride + 8 * k) * factor)


@kernel(inline=True)
def _credit(
    walk: Walk, level: int, side: int, leaf: bool, value: float, points: int, rows: int, out: np.ndarray, to: int
) -> None:
    """Sum what lies below the edge at this level, and add its feature's part of that to `out` from `to` on."""
    terms, sums, stride = walk.terms[level], walk.sums, walk.products.shape[1]
    for row in range(0, rows, 8):
        standing, at = load(walk.standings, level * BLOCK + row), row * points
        passes, credit = standing > _FAILS_HERE, repeated(0.0)
        for k in range(points):
            if leaf:
                below = load(walk.products, level * stride + at) * value
            else:
                below = load(sums, (2 * level + 2) * stride + at) + load(sums, (2 * level + 3) * stride + at)
            store(sums, (2 * level + side) * stride + at, below)
            credit += below * where(passes, terms[_CREDIT_PASSES + k], repeated(terms[_CREDIT_FAILS + k]))
            at += 8
        store(out, to + row, load(out, to + row) + where(standing > _FAILED, credit, 0.0))


@kernel(inner=True)
def _walk_tree(
    forest: Forest, walk: Walk, tree: int, lane: int, rule: np.ndarray, points: int, values: np.ndarray, rows: int,
    out: np.ndarray,
) -> None:  # fmt: skip
    """Depth first, for one block of rows and one `lane` of the leaves' values."""
    path, lefts, features = walk.path, forest.lefts, forest.features
    level, path[0] = 0, forest.roots[tree]
    node = lefts[path[0]]
    while node >= 0:
        level += 1
        feature, path[level] = features[path[level - 1]], node
        walk.earlier[level], walk.latest[feature] = walk.latest[feature], level
        _test(forest, walk, level, values, rows)
        _multiply(walk, level, _weigh(forest, walk, level, rule, points), points, rows)
        node = lefts[node]
        while node < 0 and level:
            done, parent = path[level], path[level - 1]
            side, value = done - lefts[parent], forest.means[done, lane] * forest.scales[tree]
            to = forest.columns[features[parent]] * BLOCK
            _credit(walk, level, side, lefts[done] < 0, value, points, rows, out, to)
            walk.latest[features[parent]] = walk.earlier[level]
            level, node = level - 1, -1 if side else done + 1


@kernel
def add_shap(
    forest: Forest, walk: Walk, rules: np.ndarray, points: np.ndarray, values: np.ndarray, rows: int, out: np.ndarray
) -> None:
    """`values` is (blocks, features, BLOCK) and `out` (blocks, outputs, columns, BLOCK). `points` is by tree.

    `rules[n]` has the n points t of Gauss's rule, their weights w, and w / (t - 1), each padded to MOST_POINTS.
    """
    for tree in range(forest.roots.size):
        for block in range(len(values)):
            some, rule = min(BLOCK, rows - block * BLOCK + 7 & -8), rules[points[tree]]
            for lane in range(forest.means.shape[1]):
                into = out[block, forest.outputs[tree] + lane]
                _walk_tree(forest, walk, tree, lane, rule, points[tree], values[block], some, into)


@kernel
def add_steps(forest: Forest, values: np.ndarray, rows: int, out: np.ndarray) -> None:
    """Give each split's feature the change in the mean value from the node to the child that the row goes to."""
    for tree in range(forest.roots.size):
        for position in range(rows):
            block, row, node = position // BLOCK, position % BLOCK, forest.roots[tree]
            while forest.lefts[node] >= 0:
                feature = forest.features[node]
                child = forest.lefts[node] + 1 - _goes_left(forest, node, values[block, feature, row])
                for lane in range(forest.means.shape[1]):
                    step = (forest.means[child, lane] - forest.means[node, lane]) * forest.scales[tree]
                    out[block, forest.outputs[tree] + lane, forest.columns[feature], row] += step
                node = child
