"""From the margins that trees add up to, to predictions."""

import numpy as np

from silvics.ensembles.exact import exp, exps
from silvics.ensembles.kernels import kernel

FOR_NUMBERS = ("identity", "exp", "mean", "median")
FOR_CLASSES = ("logistic", "softmax", "shares")
AVERAGED = ("mean", "shares")


@kernel
def _softmax(margins: np.ndarray) -> None:
    """In place, on (rows, classes)."""
    rows, classes = margins.shape
    for row in range(rows):
        top, total = margins[row, 0], 0.0
        for k in range(classes):
            top = max(top, margins[row, k])
        for k in range(classes):
            margins[row, k] = exp(margins[row, k] - top)
        for k in range(classes):
            total += margins[row, k]
        for k in range(classes):
            margins[row, k] /= total


@kernel
def _logistic(margins: np.ndarray, out: np.ndarray) -> None:
    for row in range(margins.size):
        odds = exp(margins[row])
        out[2 * row], out[2 * row + 1] = 1 / (1 + odds), odds / (1 + odds)


def linked(link: str, margins: np.ndarray, members: int = 1) -> np.ndarray:
    """Probabilities shaped (rows, classes) or values shaped (rows,), from margins shaped (rows, outputs).

    `mean` and `shares` divide by the `members` that were added. With one output, `logistic` and `shares` give the
    last of two classes. The margin of `median` is already the prediction.
    """
    if link == "softmax":
        probabilities = np.array(margins, np.float64, order="C")
        _softmax(probabilities)
        return probabilities
    if link == "logistic":
        probabilities = np.empty((len(margins), 2))
        _logistic(np.require(margins[:, 0], np.float64, ["C", "W"]), probabilities.reshape(-1))
        return probabilities
    if link == "shares":
        shares = margins / members
        return shares if shares.shape[1] > 1 else np.concatenate([1 - shares, shares], axis=1)
    return exps(margins[:, 0]) if link == "exp" else margins[:, 0] / (members if link == "mean" else 1)


def weighted_median(values: np.ndarray, says: np.ndarray) -> np.ndarray:
    """Of each column of (trees, rows) values, the least that has half of all say at or below it."""
    order = np.argsort(values, axis=0, kind="stable")
    said = np.cumsum(says[order], axis=0)
    rows = np.arange(values.shape[1])
    return values[order[(said >= said[-1] / 2).argmax(axis=0), rows], rows]
