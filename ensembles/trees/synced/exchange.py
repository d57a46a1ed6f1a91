"""Histograms on their way between participants: a word a cell wherever that loses nothing."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from silvics.ensembles.kernels import kernel


class Parcel(NamedTuple):
    """Cells of several histograms, end to end. `widths` has each one's bits below the gradient, and for counts.

    The first is -1 for a histogram that needs two words a cell.
    """

    widths: np.ndarray  # (histograms, 2) int64
    words: np.ndarray  # int64


@kernel(inline=True)
def _bit_length(value: int) -> int:
    bits = 0
    while value >> bits:
        bits += 1
    return bits


@kernel
def _pack(histograms: np.ndarray, slots: np.ndarray, first: int, last: int, count_bits: int, parcel: Parcel) -> int:
    size, counted = 0, (1 << count_bits) - 1
    for index in range(slots.size):
        gradients = hessians = 0
        for plane in histograms[slots[index]]:
            for cell in range(uint64(first), uint64(last)):
                gradients, hessians = gradients | abs(plane[cell, 0]), hessians | plane[cell, 1]
        counts = _bit_length(hessians & counted)
        low = _bit_length(hessians >> count_bits) + counts
        fits = _bit_length(gradients) + low < 64
        parcel.widths[index, 0], parcel.widths[index, 1] = low if fits else -1, counts
        for plane in histograms[slots[index]]:
            cells, out = plane[first:last], parcel.words[size:]
            for at in range(uint64(len(cells))):
                if fits:
                    out[at] = (cells[at, 0] << low) + (cells[at, 1] >> count_bits << counts) + (cells[at, 1] & counted)
                else:
                    out[at + at], out[at + at + uint64(1)] = cells[at, 0], cells[at, 1]
            size += len(cells) * (1 if fits else 2)
    return size


@kernel
def add_parcel(
    histograms: np.ndarray, slots: np.ndarray, first: int, last: int, count_bits: int, parcel: Parcel
) -> None:
    size = 0
    for index in range(slots.size):
        low, counts = parcel.widths[index, 0], parcel.widths[index, 1]
        for plane in histograms[slots[index]]:
            cells, words = plane[first:last], parcel.words[size:]
            for at in range(uint64(len(cells))):
                if low >= 0:
                    rest = words[at] & ((1 << low) - 1)
                    cells[at, 0] += words[at] >> low
                    cells[at, 1] += (rest >> counts << count_bits) + (rest & ((1 << counts) - 1))
                else:
                    cells[at, 0] += words[at + at]
                    cells[at, 1] += words[at + at + uint64(1)]
            size += len(cells) * (1 if low >= 0 else 2)


def packed(
    histograms: np.ndarray, slots: np.ndarray, first: int, last: int, count_bits: int, room: np.ndarray
) -> Parcel:
    """Cells `first` to `last` of these histograms, laid out in `room`."""
    parcel = Parcel(np.empty((len(slots), 2), np.int64), room)
    return parcel._replace(words=room[: _pack(histograms, slots, first, last, count_bits, parcel)])
