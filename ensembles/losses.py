"""Boosting's losses: for each, its link and a kernel for its gradients.

A kernel fills rows `start` to `stop` of `pairs`, shaped (outputs, 2 * rows), with weighted gradients and hessians in
turn. `margins` is (outputs, rows). `parameter` is the quantile, Huber's delta or Tweedie's power.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import uint64

from silvics.ensembles.encoding.target import Target
from silvics.ensembles.exact import exp
from silvics.ensembles.kernels import kernel

_TILE_ROWS = 1024


class Truths(NamedTuple):
    margins: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    pairs: np.ndarray


class Loss(NamedTuple):
    """No leaf steps further than `max_step`. With `by_quantile`, a leaf takes that quantile of its residuals."""

    link: str
    gradients: Callable[[Truths, float, int, int], None]
    max_step: float = math.inf
    by_quantile: bool = False


@kernel(inline=True)
def _put(rows: Truths, output: int, row: int, gradient: float, hessian: float) -> None:
    weight, pairs = rows.weights[row], rows.pairs[output]
    pairs[row + row], pairs[row + row + uint64(1)] = gradient * weight, hessian * weight


@kernel
def _huber(rows: Truths, delta: float, start: int, stop: int) -> None:
    """With an infinite delta, this is squared error."""
    for row in range(uint64(start), uint64(stop)):
        _put(rows, 0, row, min(max(rows.margins[0, row] - rows.y[row], -delta), delta), 1.0)


@kernel
def _pinball(rows: Truths, quantile: float, start: int, stop: int) -> None:
    for row in range(uint64(start), uint64(stop)):
        margin, y = rows.margins[0, row], rows.y[row]
        _put(rows, 0, row, (1 - quantile) * (margin > y) - quantile * (margin < y), 1.0)


@kernel
def _tweedie(rows: Truths, power: float, start: int, stop: int) -> None:
    """Power 1 is the Poisson loss, and power 2 the gamma loss."""
    for row in range(uint64(start), uint64(stop)):
        margin = rows.margins[0, row]
        observed, expected = rows.y[row] * exp((1 - power) * margin), exp((2 - power) * margin)
        _put(rows, 0, row, expected - observed, (2 - power) * expected + (power - 1) * observed)


@kernel
def _logistic(rows: Truths, _: float, start: int, stop: int) -> None:
    for row in range(uint64(start), uint64(stop)):
        probability = 1 / (1 + exp(-rows.margins[0, row]))
        _put(rows, 0, row, probability - rows.y[row], probability * (1 - probability))


@kernel(allocates=True)
def _softmax(rows: Truths, _: float, start: int, stop: int) -> None:
    """The hessian is scaled so that two classes would step as the logistic loss does."""
    classes = len(rows.margins)
    room, scale = np.empty((classes + 2, _TILE_ROWS)), classes / (classes - 1)
    for tile in range(start, stop, _TILE_ROWS):
        first, size = uint64(tile), uint64(min(_TILE_ROWS, stop - tile))
        top, total = room[classes], room[classes + 1]
        for at in range(size):
            top[at], total[at] = -np.inf, 0.0
        for output in range(classes):
            for at in range(size):
                top[at] = max(top[at], rows.margins[output, first + at])
        for output in range(classes):
            for at in range(size):
                room[output, at] = power = exp(rows.margins[output, first + at] - top[at])
                total[at] += power
        for output in range(classes):
            for at in range(size):
                share = room[output, at] / total[at]
                _put(rows, output, first + at, share - (rows.y[first + at] == output), scale * share * (1 - share))


def loss_of(target: Target) -> tuple[Loss, float]:
    """The loss and its parameter."""
    if target.classes is not None:
        return (Loss("logistic", _logistic, 10.0) if len(target.classes) == 2 else Loss("softmax", _softmax, 10.0)), 0.0
    stated = target.loss_parameter
    return {
        "squared_error": (Loss("identity", _huber), math.inf),
        "huber": (Loss("identity", _huber), math.inf),
        "absolute_error": (Loss("identity", _pinball, by_quantile=True), 0.5),
        "quantile": (Loss("identity", _pinball, by_quantile=True), stated),
        "poisson": (Loss("exp", _tweedie, 3.0), 1.0),
        "gamma": (Loss("exp", _tweedie, 3.0), 2.0),
        "tweedie": (Loss("exp", _tweedie, 3.0), stated),
    }[target.loss]
