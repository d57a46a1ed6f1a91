"""Exact weighted quantiles across participants, found a byte at a time from integer counts."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numba import uint64

from silvics.ensembles.kernels import kernel
from silvics.ensembles.site import Group, all_sum


class Values(NamedTuple):
    """One shard's part. `buckets` may be empty when there is one bucket, and `weights` when all are 1."""

    values: np.ndarray  # float32
    counted: np.ndarray  # bool
    weights: np.ndarray  # float32
    buckets: np.ndarray = np.empty(0)  # whole numbers, as float64


@kernel
def _count(part: Values, bits: np.ndarray, scale: float, shift: int, found: np.ndarray, counts: np.ndarray) -> None:
    """Count the next byte of each value whose higher bytes are those `found` for its bucket."""
    for row in range(uint64(bits.size)):
        bucket = uint64(part.buckets[row]) if part.buckets.size else uint64(0)
        key = ((np.int64(bits[row]) ^ ((np.int64(bits[row]) >> 31) | 0x80000000)) & 0xFFFFFFFF) >> shift
        weight = np.int64(np.ceil(part.weights[row] * scale)) if part.weights.size else 1
        counts[bucket, uint64(key & 255)] += weight * (part.counted[row] & (key >> 8 == found[bucket]))


def quantiles(
    group: Group, parts: Callable[[], Iterable[Values]], share: float, heaviest: float = 1.0, buckets: int = 1
) -> np.ndarray:
    """In each bucket, the least value with this share of the weight at or below it, or 0 if the bucket is empty.

    `parts` is called for each of four passes, and no weight is above `heaviest`.
    """
    scale, found = math.ldexp(1, 30 - math.frexp(heaviest)[1]), np.zeros(buckets, np.int64)
    for shift in (24, 16, 8, 0):
        counts = np.zeros((buckets, 256), np.int64)
        for part in parts():
            _count(part, part.values.view(np.int32), scale, shift, found, counts)
        running = np.cumsum(all_sum(group, counts), axis=1)
        if shift == 24:
            totals = running[:, -1]
            needed = np.clip(np.ceil(totals * share).astype(np.int64), 1, totals)
        byte = (running < needed[:, None]).sum(axis=1)
        needed = needed - np.where(byte > 0, running[np.arange(buckets), byte - 1], 0)
        found = found << 8 | byte
    bits = np.where(found >> 31, found ^ 0x80000000, ~found).astype(np.int32)
    return np.where(totals > 0, bits.view(np.float32), 0).astype(np.float64)
