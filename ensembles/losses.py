"""Boosting's losses: for each, its link and a kernel for its gradients.

A kernel fills rows `start` to `stop` of `pairs`, shaped (outputs, 2 * rows), with weighted gradients and hessians in
turn. `margins` is (outputs, rows). `parameter` is the quantile, Huber's delta or Tweedie's power.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32, uint64

from silvics.ensembles.encoding.target import Target
from silvics.ensembles.exact import exp
from silvics.ensembles.intrinsics import as_float32
from silvics.ensembles.kernels import kernel

_TILE_ROWS = 512
_SIZE = 0x7FFFFFFF  # a float32 without its sign, which then compares as an integer does
_ONE, _LN2_HIGH, _LN2_LOW = map(
    np.float32, (1, 0.693359375, -2.12194440e-4)
)  # the high part times an exponent is exact
_TERMS = tuple(np.float32(1 / math.factorial(power)) for power in range(7))


class Truths(NamedTuple):
    margins: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    pairs: np.ndarray


Sweep = Callable[[Truths, float, bool, np.ndarray, int, int], None]


class Loss(NamedTuple):
    """No leaf steps further than `max_step`. With `by_quantile`, a leaf takes that quantile of its residuals."""

    link: str
    gradients: Sweep
    max_step: float = math.inf
    by_quantile: bool = False


@kernel
def add_steps(rows: Truths, start: int, stop: int) -> None:
    """Add to the margins the leaf values that a tree has left in place of the pairs."""
    for output in range(len(rows.margins)):
        margins, steps = rows.margins[output], rows.pairs[output].view(np.float64)
        for row in range(uint64(start), uint64(stop)):
            margins[row] += steps[row]


@kernel
def raise_largest(rows: Truths, largest: np.ndarray, start: int, stop: int) -> None:
    """`largest` is (outputs, 2) int32: the bits of the largest size of a gradient, and of a hessian."""
    for output in range(len(largest)):
        bits, gradient, hessian = rows.pairs[output].view(np.int32), largest[output, 0], largest[output, 1]
        for row in range(uint64(start), uint64(stop)):
            gradient = max(gradient, int32(bits[row + row] & _SIZE))
            hessian = max(hessian, int32(bits[row + row + uint64(1)] & _SIZE))
        largest[output, 0], largest[output, 1] = gradient, hessian


def _swept(fill: Any) -> Sweep:
    """All that a round asks of each row, a tile at a time, so that the rows come from memory only once."""

    def sweep(rows: Truths, parameter: float, stepping: bool, largest: np.ndarray, start: int, stop: int) -> None:
        for first in range(start, stop, _TILE_ROWS):
            last = min(first + _TILE_ROWS, stop)
            if stepping:
                add_steps(rows, first, last)
            fill(rows, parameter, first, last)
            raise_largest(rows, largest, first, last)

    sweep.__qualname__ = f"{fill.__qualname__}.sweep"  # which names it in the cache
    return kernel(sweep)


@kernel(inline=True)
def _odds(gap: float) -> float:
    """e**-gap for a gap from 0 to 60, to the precision of the float32 that a gradient is kept in."""
    x = -min(float32(gap), float32(60))
    whole = np.rint(x * float32(1.4426950408889634))
    rest = x - whole * _LN2_HIGH - whole * _LN2_LOW
    square = rest * rest
    high = (_TERMS[4] + _TERMS[5] * rest) + _TERMS[6] * square
    power = _ONE + (rest + square * ((_TERMS[2] + _TERMS[3] * rest) + square * high))
    return power * as_float32((int32(whole) + 127) << 23)


@kernel(inline=True)
def _put(rows: Truths, output: int, row: int, gradient: float, hessian: float) -> None:
    weight, pairs = rows.weights[row], rows.pairs[output]
    pairs[row + row], pairs[row + row + uint64(1)] = gradient * weight, hessian * weight


@_swept
@kernel(inner=True)
def _huber(rows: Truths, delta: float, start: int, stop: int) -> None:
    """With an infinite delta, this is squared error."""
    for row in range(uint64(start), uint64(stop)):
        _put(rows, 0, row, min(max(rows.margins[0, row] - rows.y[row], -delta), delta), 1.0)


@_swept
@kernel(inner=True)
def _pinball(rows: Truths, quantile: float, start: int, stop: int) -> None:
    for row in range(uint64(start), uint64(stop)):
        margin, y = rows.margins[0, row], rows.y[row]
        _put(rows, 0, row, (1 - quantile) * (margin > y) - quantile * (margin < y), 1.0)


@_swept
@kernel(inner=True)
def _tweedie(rows: Truths, power: float, start: int, stop: int) -> None:
    """Power 1 is the Poisson loss, and power 2 the gamma loss."""
    for row in range(uint64(start), uint64(stop)):
        margin = rows.margins[0, row]
        observed, expected = rows.y[row] * exp((1 - power) * margin), exp((2 - power) * margin)
        _put(rows, 0, row, expected - observed, (2 - power) * expected + (power - 1) * observed)


@_swept
@kernel(inner=True)
def _logistic(rows: Truths, _: float, start: int, stop: int) -> None:
    for row in range(uint64(start), uint64(stop)):
        margin, y = rows.margins[0, row], float32(rows.y[row])
        odds = _odds(abs(margin))
        likelier = _ONE / (_ONE + odds)
        rarer = odds * likelier
        _put(rows, 0, row, (_ONE - y) - rarer if margin > 0 else rarer - y, likelier * rarer)


@_swept
@kernel(inner=True, allocates=True)
def _softmax(rows: Truths, _: float, start: int, stop: int) -> None:
    """The hessian is scaled so that two classes would step as the logistic loss does."""
    classes, first, size = len(rows.margins), uint64(start), uint64(stop - start)
    top, room = np.empty(_TILE_ROWS), np.empty((classes + 1, _TILE_ROWS), np.float32)
    total, scale = room[classes], float32(classes / (classes - 1))
    for at in range(size):
        top[at], total[at] = -np.inf, 0
    for output in range(classes):
        for at in range(size):
            top[at] = max(top[at], rows.margins[output, first + at])
    for output in range(classes):
        for at in range(size):
            room[output, at] = odds = _odds(top[at] - rows.margins[output, first + at])
            total[at] += odds
    for output in range(classes):
        for at in range(size):
            share = room[output, at] / total[at]
            gradient = share - _ONE if rows.y[first + at] == output else share
            _put(rows, output, first + at, gradient, scale * share * (_ONE - share))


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
