"""The weight that each member gets: once for all rows, or from its competence on each row's neighbours."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

import numpy as np

_GREEDY_STEPS = 50

Cost = Callable[[np.ndarray], float]
"""How bad some predictions of the selection rows are."""


def best(predictions: Sequence[np.ndarray], cost: Cost, size: int) -> np.ndarray:
    """Equal weights for the `size` members that do best alone."""
    counts = np.zeros(len(predictions))
    counts[np.argsort([cost(own) for own in predictions], kind="stable")[:size]] = 1
    return counts / counts.sum()


def greedy(predictions: Sequence[np.ndarray], cost: Cost, size: int) -> np.ndarray:
    """Add, again and again, the member that does most for the average, and keep the best average on the way.

    A member's weight is its share of the additions (Caruana and others, 2004). At most `size` members take part.
    """
    counts, total = np.zeros(len(predictions)), np.zeros_like(predictions[0])
    least, weights = np.inf, counts
    for step in range(1, _GREEDY_STEPS + 1):
        allowed = np.flatnonzero(counts).tolist() if np.count_nonzero(counts) == size else range(len(counts))
        found, chosen = min((cost((total + predictions[member]) / step), member) for member in allowed)
        counts[chosen] += 1
        total += predictions[chosen]
        if found < least:
            least, weights = found, counts / step
    return weights


def summed(terms: np.ndarray) -> np.ndarray:
    """The sum along the first axis, strictly in order. NumPy's own order depends on the array's shape."""
    return reduce(add, terms)


def _highest(scores: np.ndarray) -> np.ndarray:
    return (scores == scores.max(axis=1, keepdims=True)) * 1.0


def _knora_eliminate(right: np.ndarray) -> np.ndarray:
    """Those right about every neighbour. The farthest neighbours are dropped until some member is."""
    return _highest(np.logical_and.accumulate(right > 0).sum(axis=0))


def _knora_union(right: np.ndarray) -> np.ndarray:
    """A vote for each neighbour that a member is right about."""
    votes = summed(right)
    return votes + ~votes.any(axis=1, keepdims=True)


def _local_weights(errors: np.ndarray) -> np.ndarray:
    """In inverse proportion to the error on the neighbours."""
    local = summed(errors)
    return np.divide(local.min(axis=1, keepdims=True), local, out=np.ones_like(local), where=local > 0)


STATIC_RULES = {"greedy": greedy, "best": best}
DYNAMIC_RULES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "knora-eliminate": _knora_eliminate,
    "knora-union": _knora_union,
    "local-accuracy": lambda right: _highest(summed(right)),
    "local-error": lambda errors: _highest(-summed(errors)),
    "local-weights": _local_weights,
}
"""From competence shaped (neighbours, rows, members), nearest first, to votes shaped (rows, members).

Members that tie share the row, and so do all members where none is competent.
"""
