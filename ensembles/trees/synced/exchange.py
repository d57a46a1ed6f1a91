"""What participants send each other while a tree grows: their histograms, and then their best splits.

Each participant searches a share of the features, and so receives only that share of the others' histograms.
A message of histograms is int64 words:

    its length | for each job: where its cells begin, the bits below the gradient, the bits for counts | cells

A cell is one word wherever that loses nothing. Otherwise it is two, and the bits below the gradient are given as -1.

A large step goes in two waves. Every job has as many bytes, but a few have most of the rows. So the small ones go
first, and travel while the large ones are built, which in turn travel while the small ones are searched.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from silvics.ensembles.intrinsics import atomic_add
from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.synced.state import SPLIT, Record, Records

_ENTRY = 3  # words that describe one job's cells
_LEAST_WAVED_CELLS = 1 << 16  # fewer are sent before a second message would pay


class Post(NamedTuple):
    rank: int
    shares: np.ndarray  # (participants + 1,) int64: the first cell that each searches, and then the end
    halves: np.ndarray  # (slots, planes, 2 * cells) int64: the histograms, seen so that loops over them vectorise
    outbox: np.ndarray  # (participants, words) int64: a message for each, and behind it that of the second wave
    inbox: np.ndarray  # likewise, from each
    offers: Records  # (participants, 2 * jobs) SPLIT: the best that each found for the children in each job


def post_of(rank: int, shares: np.ndarray, histograms: np.ndarray, jobs: int) -> Post:
    participants, planes = len(shares) - 1, histograms.shape[1]
    words = 2 + 2 * jobs * (_ENTRY + planes * int(np.diff(shares).max())) * (participants > 1)
    outbox, inbox = np.empty((participants, words), np.int64), np.empty((participants, words), np.int64)
    halves = histograms.reshape(len(histograms), planes, -1)
    return Post(rank, shares, halves, outbox, inbox, np.zeros((participants, 2 * jobs), SPLIT))


def envelopes(post: Post, wave: int) -> tuple[list[memoryview], list[memoryview]]:
    """A wave's messages for the others, and the room for theirs."""
    sent, rooms = ([row.data[row[0] * wave :] for row in box] for box in (post.outbox, post.inbox))
    return [message[: message[0]] for message in sent], rooms


@kernel(inline=True)
def form_waves(post: Post, jobs: Records) -> int:
    """Put each job in a wave, as all participants do, and return how many waves there are.

    Where both children are built, the smaller one's job partitions for both, and so is never the later.
    """
    total, late = 0.0, 0
    for job in jobs:
        total += job.size
    is_large = len(post.outbox) > 1 and len(jobs) * post.halves.shape[1] * post.shares[-1] >= _LEAST_WAVED_CELLS
    for job in jobs:
        job.wave = is_large and job.size * len(jobs) > total
        late |= job.wave
    return 1 + late


@kernel(inline=True)
def is_due(progress: Record, job: Record) -> bool:
    return not progress.skipped >> job.wave & 1


@kernel(inline=True)
def open_messages(outbox: np.ndarray, wave: int, jobs: int) -> None:
    for peer in range(len(outbox)):
        outbox[peer, outbox[peer, 0] * wave] = 1 + _ENTRY * jobs


@kernel(inner=True)
def _bit_length(value: int) -> int:
    bits = 0
    while value >> bits:
        bits += 1
    return bits


@kernel(inner=True)
def pack(post: Post, wave: int, job: int, slot: int, count_bits: int) -> None:
    """Put each share of a job's histogram in the message for its owner. Threads may do so for several jobs at once."""
    planes, counted, one = post.halves.shape[1], (1 << count_bits) - 1, uint64(1)
    for peer in range(len(post.outbox)):
        if peer == post.rank:
            continue
        message, first = post.outbox[peer, post.outbox[peer, 0] * wave :], 2 * post.shares[peer]
        size = post.shares[peer + 1] - post.shares[peer]
        gradients = hessians = 0
        for plane in range(planes):
            cells = post.halves[slot, plane, first:]
            for at in range(uint64(size)):
                gradients, hessians = gradients | abs(cells[at + at]), hessians | cells[at + at + one]
        counts = _bit_length(hessians & counted)
        low = _bit_length(hessians >> count_bits) + counts
        fits = _bit_length(gradients) + low < 64
        words = size if fits else 2 * size
        begin, entry = atomic_add(message, 0, planes * words), 1 + _ENTRY * job
        message[entry], message[entry + 1], message[entry + 2] = begin, low if fits else -1, counts
        for plane in range(planes):
            cells, out = post.halves[slot, plane, first:], message[begin + plane * words :]
            if fits:
                for at in range(uint64(size)):
                    hessian = cells[at + at + one]
                    out[at] = (cells[at + at] << low) + (hessian >> count_bits << counts) + (hessian & counted)
            else:
                for at in range(uint64(words)):
                    out[at] = cells[at]


@kernel(inner=True)
def add_received(post: Post, wave: int, job: int, slot: int, start: int, stop: int, count_bits: int) -> None:
    """Add the others' sums to cells `start` to `stop` of a job's histogram, which lie in this participant's share."""
    first, one = post.shares[post.rank], uint64(1)
    for peer in range(len(post.outbox)):
        if peer == post.rank:
            continue
        message, entry = post.inbox[peer, post.inbox[peer, 0] * wave :], 1 + _ENTRY * job
        begin, low, counts = message[entry], message[entry + 1], message[entry + 2]
        for plane in range(post.halves.shape[1]):
            skipped = plane * (post.shares[post.rank + 1] - first) + start - first
            cells = post.halves[slot, plane, 2 * start :]
            words = message[begin + (skipped if low >= 0 else 2 * skipped) :]
            if low >= 0:
                for at in range(uint64(stop - start)):
                    rest = words[at] & ((1 << low) - 1)
                    cells[at + at] += words[at] >> low
                    cells[at + at + one] += (rest >> counts << count_bits) + (rest & ((1 << counts) - 1))
            else:
                for at in range(uint64(2 * (stop - start))):
                    cells[at] += words[at]


@kernel(inline=True)
def best_offer(offers: Records, child: int) -> int:
    """The participant with the best split of a child. Ties go to the first, which has the first features."""
    best = 0
    for peer in range(len(offers)):
        best = peer if offers[peer, child].gain > offers[best, child].gain else best
    return best
