"""Each rule against an example worked by hand, and the neighbour search against its slow twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from silvics.ensembles.combining.neighbours import FARTHEST, Index
from silvics.ensembles.combining.rules import DYNAMIC_RULES, best, greedy

# Whether members A, B and C are right about one row's four neighbours, the nearest first.
ONE_ALWAYS_RIGHT = [[1, 1, 0], [1, 1, 1], [1, 0, 1], [1, 1, 0]]
NONE_ALWAYS_RIGHT = [[1, 1, 0], [1, 0, 1], [0, 1, 1], [0, 1, 1]]
NONE_RIGHT_NEARBY = [[0, 0, 0], [0, 1, 0], [0, 1, 1], [0, 0, 0]]
NONE_EVER_RIGHT = [[0, 0, 0]] * 4


@pytest.mark.parametrize(
    ("rule", "competence", "votes"),
    [
        ("knora-eliminate", ONE_ALWAYS_RIGHT, [1, 0, 0]),
        ("knora-eliminate", NONE_ALWAYS_RIGHT, [1, 0, 0]),  # only A is right about the nearest two
        ("knora-eliminate", [[1, 1, 0], [1, 1, 1], [0, 0, 1]], [1, 1, 0]),
        ("knora-eliminate", NONE_RIGHT_NEARBY, [1, 1, 1]),
        ("knora-union", ONE_ALWAYS_RIGHT, [4, 3, 2]),
        ("knora-union", NONE_RIGHT_NEARBY, [0, 2, 1]),
        ("knora-union", NONE_EVER_RIGHT, [1, 1, 1]),
        ("local-accuracy", ONE_ALWAYS_RIGHT, [1, 0, 0]),
        ("local-accuracy", NONE_ALWAYS_RIGHT, [0, 1, 1]),  # B and C have three of four
        ("local-accuracy", NONE_EVER_RIGHT, [1, 1, 1]),
        ("local-error", [[1, 4, 0], [1, 0, 9], [4, 1, 1]], [0, 1, 0]),  # errors of 6, 5 and 10
        ("local-weights", [[1, 4, 0], [1, 0, 9], [4, 1, 1]], [5 / 6, 1, 1 / 2]),
        ("local-weights", [[0, 4, 0], [0, 0, 9]], [1, 0, 0]),
    ],
)
def test_dynamic_rules(rule, competence, votes):
    assert DYNAMIC_RULES[rule](np.array(competence, float)[:, None]).tolist() == [votes]


def squared(predictions):
    return float(np.mean(predictions**2))


# The truth is 0. Alone, the members' squared errors are 1, 4, 2.25 and 81.
PREDICTIONS = [np.array([1.0, 1.0]), np.array([-2.0, -2.0]), np.array([1.5, 1.5]), np.array([9.0, -9.0])]


def test_best_takes_those_that_do_best_alone():
    assert best(PREDICTIONS, squared, 2).tolist() == [0.5, 0, 0.5, 0]
    assert best(PREDICTIONS, squared, 9).tolist() == [0.25] * 4


def test_greedy_takes_those_whose_errors_cancel():
    """The means are 1, then (1 - 2) / 2, then (1 - 2 + 1) / 3, which nothing later improves on."""
    assert greedy(PREDICTIONS, squared, 4).tolist() == [2 / 3, 1 / 3, 0, 0]
    assert greedy(PREDICTIONS, squared, 1).tolist() == [1, 0, 0, 0]


@given(st.integers(0, 32), st.integers(1, 300), st.integers(1, 255), st.integers(1, 255), st.integers(0, 999))
def test_the_search_is_exact_and_the_earlier_row_wins_a_tie(columns, rows, count, levels, seed):
    rng, far, count = np.random.default_rng(seed), FARTHEST // max(columns, 4), min(count, rows)
    codes, queries = (rng.choice([*range(levels), 255], (columns, n)).astype(np.uint8) for n in (rows, 9))
    categorical = rng.random(columns) < 0.4
    gaps = np.abs(queries[:, :, None].astype(int) - codes[:, None, :])
    distances = np.where(categorical[:, None, None], far * (gaps > 0), np.minimum(gaps, far)).sum(axis=0)
    expected = np.argsort(distances, axis=1, kind="stable")[:, :count]
    assert Index(codes, categorical, far).nearest(queries, count).tolist() == expected.tolist()
