from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from silvics.ensembles.exact import uniforms
from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.synced import state
from silvics.ensembles.trees.synced.splits import search


@kernel
def _search(histogram, features, rules, nodes, scratch, splits):
    search(histogram, features, np.int64(0), len(features), rules[0], nodes[0], scratch, splits[0])


def best_split(cells, categorical=False, **settings):
    rules, nodes, splits, features = (
        np.zeros(1, kind) for kind in (state.RULES, state.NODE, state.SPLIT, state.FEATURE)
    )
    for name, value in (
        {"gradient_unit": 1, "hessian_unit": 1, "min_hessian": 1e-9, "tried": 1, "cuts": 255, "allowed": 1} | settings
    ).items():
        rules[name] = value
    nodes["lower"], nodes["upper"] = -np.inf, np.inf
    features["size"], features["allowed"], features["categorical"] = len(cells), True, categorical
    scratch = (np.zeros((4, 264), np.int64), np.zeros((4, 256)), np.zeros((2, 256, 2), np.int64))
    _search(cells[None], features, rules, nodes, scratch, splits)
    return splits[0]


@given(st.integers(0, 2**32), st.booleans())
def test_the_split_is_the_best_of_all(seed, categorical):
    rng = np.random.default_rng(seed)
    cells = np.column_stack([rng.integers(-50, 50, 8), rng.integers(1, 30, 8)]) * (rng.random((8, 1)) < 0.8)

    def gain(left):
        sides = cells[list(left)].sum(axis=0), cells.sum(axis=0) - cells[list(left)].sum(axis=0)
        whole = cells[:, 0].sum() ** 2 / max(cells[:, 1].sum(), 1)
        return sum(g * g / h for g, h in sides) - whole if all(h for _, h in sides) else 0

    subsets = (left for size in range(1, 8) for left in combinations(range(8), size))
    cuts = (range(first, last) for first in (0, 1) for last in range(2, 9))
    split = best_split(cells, categorical)
    assert split["gain"] == pytest.approx(max(map(gain, subsets if categorical else cuts)), abs=1e-6)
    assert gain(np.flatnonzero(np.unpackbits(split["goes_left"], bitorder="little")[:8])) == pytest.approx(
        split["gain"]
    )


def test_histograms_of_billions_of_rows_give_the_right_split():
    rows, unit = 500_000_000, 2**30
    one = np.array([[[[0, 0], [-rows * unit, rows * unit], [-rows * unit, rows * unit], [rows * unit, rows * unit]]]])
    split = best_split(2 * one[0, 0], gradient_unit=1 / unit, hessian_unit=1 / unit)
    assert (split["cut"], split["covers"].tolist(), split["values"].tolist()) == (2, [2e9, 1e9], [1, -1])


@given(st.integers(0, 2**32), st.booleans())
def test_the_bound_spares_no_feature_that_could_win(seed, categorical):
    rng = np.random.default_rng(seed)
    cells = np.column_stack([rng.integers(-50, 50, 11) + rng.integers(-99, 99), rng.integers(0, 30, 11)])
    cells[rng.random(11) < rng.random()] = 0
    settings = dict(zip(("l1", "l2", "category_l2"), rng.choice([0, 1, 40], 3)))
    split = best_split(cells, categorical, **settings)
    barely = best_split(cells, categorical, **settings, min_gain=np.nextafter(split["gain"], 0))
    assert barely.tobytes() == split.tobytes()


@given(st.integers(0, 2**32), st.integers(1, 9))
def test_drawn_cuts_lie_evenly_among_the_codes_in_use(seed, cuts):
    rng = np.random.default_rng(seed)
    cells = np.column_stack([rng.integers(-50, 50, 256), rng.integers(1, 30, 256)])
    cells[0] = cells[rng.random(256) < rng.random() ** 0.1] = 0
    used, phase = np.flatnonzero(cells[:, 1]), uniforms(0, np.array([3]))[0]
    drawn = used[((np.arange(cuts) + phase) * (len(used) - 1) / cuts).astype(int)] if len(used) > cuts else used[:-1]
    sums = cells.cumsum(axis=0)
    gains = [
        sum(g * g / h for g, h in (left, sums[-1] - left)) - sums[-1, 0] ** 2 / sums[-1, 1] for left in sums[drawn]
    ]
    assert best_split(cells, cuts=cuts)["gain"] == pytest.approx(max(gains, default=0), abs=1e-6)
