from itertools import permutations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.synced.exchange import add_received, envelopes, open_messages, pack, post_of


@kernel
def _send(post, wave, jobs, slots, count_bits):
    open_messages(post.outbox, wave, len(slots))
    for job in jobs:
        pack(post, wave, job, slots[job], count_bits)


@kernel
def _receive(post, waves, slots, start, stop, count_bits):
    for job in range(len(slots)):
        add_received(post, waves[job], job, slots[job], start, stop, count_bits)


@given(st.integers(0, 2**32), st.integers(0, 20), st.integers(1, 60))
def test_each_participant_ends_with_everybodys_sums_for_its_share(seed, count_bits, bits):
    rng, shares, slots = np.random.default_rng(seed), np.array([0, 7, 7, 50]), np.array([3, 1, 0])
    waves = rng.integers(0, 2, len(slots))
    own = rng.integers(-(2**bits), 2**bits, (3, 4, 2, 51, 2)) >> rng.integers(0, bits, (3, 4, 1, 1, 2))
    own[..., 1] = abs(own[..., 1])
    summed = own.copy()
    posts = [post_of(rank, shares, summed[rank], len(slots)) for rank in range(3)]
    for wave in range(2):
        for post in posts:
            _send(post, wave, rng.permutation(np.flatnonzero(waves == wave)), slots, count_bits)
        for (sender, one), (receiver, other) in permutations(enumerate(posts), 2):
            message = envelopes(one, wave)[0][receiver]
            envelopes(other, wave)[1][sender][: len(message)] = message
    for rank, post in enumerate(posts):
        first, last = shares[rank : rank + 2]
        for start, stop in ((first, (first + last) // 2), ((first + last) // 2, last)):
            _receive(post, waves, slots, start, stop, count_bits)
        expected = own[rank].copy()
        expected[slots, :, first:last] = own.sum(axis=0)[slots, :, first:last]
        np.testing.assert_array_equal(summed[rank], expected)
