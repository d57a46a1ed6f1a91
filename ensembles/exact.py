"""Arithmetic that gives the same bits on every CPU and in any order: exp, log, keyed draws and sums."""

import hashlib
import math

import numpy as np
from numba import uint64

from silvics.ensembles.intrinsics import float_bits, from_bits
from silvics.ensembles.kernels import kernel

_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094173e-06  # the high part times an exponent is exact
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_EXP_TERMS = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_LOG_TERMS = tuple(2 / power for power in range(21, 0, -2))
_MANTISSA = (1 << 52) - 1
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD

SUM_CELLS = 68
"""An exact sum is this many int64: the value in units of 2**-1074, 32 bits a cell, then a count of non-finite terms."""


@kernel(inner=True)
def exp(x: float) -> float:
    """e**x, with x held within ±700. Plain additions and products, since libm's last bit varies by machine."""
    x = min(max(x, -700.0), 700.0)
    shifted = x * 1.4426950408889634 + _ROUNDER
    whole = shifted - _ROUNDER
    rest, power = x - whole * _LN2_HIGH - whole * _LN2_LOW, 0.0
    for term in _EXP_TERMS:
        power = power * rest + term
    return power * from_bits((float_bits(shifted) + 1023) << 52)


@kernel(inner=True)
def log(x: float) -> float:
    """The natural logarithm, with x held above 1e-300."""
    bits = float_bits(max(x, 1e-300)) - _SQRT_HALF_BITS
    mantissa = from_bits((bits & _MANTISSA) + _SQRT_HALF_BITS)
    ratio, series = (mantissa - 1) / (mantissa + 1), 0.0
    for term in _LOG_TERMS:
        series = series * (ratio * ratio) + term
    return (bits >> 52) * _LN2_HIGH + ((bits >> 52) * _LN2_LOW + series * ratio)


@kernel
def _fill_exp(values: np.ndarray, out: np.ndarray) -> None:
    for at in range(values.size):
        out[at] = exp(values[at])


@kernel
def _fill_log(values: np.ndarray, out: np.ndarray) -> None:
    for at in range(values.size):
        out[at] = log(values[at])


def exps(values: np.ndarray | float) -> np.ndarray:
    out = np.array(values, np.float64, order="C")
    _fill_exp(out.reshape(-1), out.reshape(-1))
    return out


def logs(values: np.ndarray | float) -> np.ndarray:
    out = np.array(values, np.float64, order="C")
    _fill_log(out.reshape(-1), out.reshape(-1))
    return out


@kernel(inner=True)
def mix(key: int, index: int) -> int:
    """Draw number `index` of the stream `key`, as 64 random bits (SplitMix64). A draw can key another stream."""
    bits = uint64(key) + (uint64(index) + uint64(1)) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))


@kernel(inner=True)
def uniform(key: int, index: int) -> float:
    """That draw as a number from 0 up to 1."""
    return from_bits(np.int64(mix(key, index) >> uint64(12)) | (1023 << 52)) - 1.0


@kernel
def _fill_uniform(key: int, indices: np.ndarray, out: np.ndarray) -> None:
    for at in range(indices.size):
        out[at] = uniform(key, indices[at])


def uniforms(key: int, indices: np.ndarray) -> np.ndarray:
    """The draws of a stream at these row positions or key hashes."""
    out = np.empty(len(indices))
    _fill_uniform(key, np.ascontiguousarray(indices).astype(np.int64, copy=False), out)
    return out


def stream(seed: int, *labels: str | int) -> int:
    """The key of an independent stream of draws, such as `stream(seed, "rows", round)`."""
    digest = hashlib.blake2b(":".join(map(str, (seed, *labels))).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


@kernel
def _add_exactly(values: np.ndarray, cells: np.ndarray) -> None:
    for value in values:
        bits = float_bits(value)
        exponent, sign = (bits >> 52) & 2047, (bits >> 63) | 1
        mantissa, place = (bits & _MANTISSA) | (np.int64(exponent > 0) << 52), max(exponent - 1, 0)
        cell, shift = uint64(place >> 5), place & 31
        upper = mantissa >> (32 - shift)
        cells[cell] += sign * ((mantissa << shift) & 0xFFFFFFFF)
        cells[cell + uint64(1)] += sign * (upper & 0xFFFFFFFF)
        cells[cell + uint64(2)] += sign * (upper >> 32)
        cells[SUM_CELLS - 1] += exponent == 2047
    for at in range(SUM_CELLS - 2):
        cells[at + 1] += cells[at] >> 32
        cells[at] &= 0xFFFFFFFF


def exact_sum(values: np.ndarray) -> np.ndarray:
    """The sum of up to 2**31 floats with no rounding, as cells that add to those of other sums."""
    cells = np.zeros(SUM_CELLS, np.int64)
    _add_exactly(np.ascontiguousarray(values, np.float64).reshape(-1), cells)
    return cells


def rounded(cells: np.ndarray) -> float:
    """The float nearest to an exact sum, or NaN if a term or the sum was not finite."""
    units = sum(cell << (32 * at) for at, cell in enumerate(cells[:-1].tolist()) if cell)
    return math.nan if cells[-1] or abs(units) >> (1074 + 1023) else units / (1 << 1074)


def total(values: np.ndarray) -> float:
    """The sum with one rounding, which no CPU's lanes can change."""
    return rounded(exact_sum(values))
