"""How large a round's gradients and hessians are, which decides the units that they are summed in."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from silvics.ensembles.learners.rounds import State
from silvics.ensembles.losses import raise_largest
from silvics.ensembles.site import Group, gather
from silvics.ensembles.threads import Crew
from silvics.ensembles.trees.synced.grower import Sizes

_SAMPLED_ROWS = 512


def largest_in(state: State, start: int, stop: int) -> np.ndarray:
    raise_largest(state.truths, largest := np.zeros((len(state.pairs), 2), np.int32), start, stop)
    return largest


def sizes_of(
    group: Group,
    crew: Crew,
    states: Iterable[State],
    outputs: int,
    rows: int,
    measure: Callable[[State, int, int], np.ndarray] = largest_in,
) -> list[Sizes]:
    """For each output, the same on all participants. `measure` may first write the pairs that it measures."""
    largest, sample, stride = np.zeros((outputs, 2), np.int32), [], max(1, rows // _SAMPLED_ROWS) | 1
    for state in states:
        for found in crew.over_rows(partial(measure, state), len(state.shard), outputs):
            np.maximum(largest, found, out=largest)
        sample.append(state.pairs.view(np.int64)[:, -state.shard.start % stride :: stride].copy())
    if group.size > 1:
        parcels = gather(group, (largest, sample))
        largest = np.maximum.reduce([found for found, _ in parcels])
        sample = [part for _, parts in parcels for part in parts]
    tops = largest.view(np.float32).astype(np.float64)
    sampled = np.concatenate(sample, axis=1).view(np.float32).reshape(outputs, -1, 2).transpose(0, 2, 1)
    with np.errstate(all="ignore"):  # whole shares of the largest add up to the same in any order
        shares = np.floor(np.abs(sampled, order="C") * (2.0**20 / tops)[..., None])
        typical = shares.sum(axis=2) * tops / (2.0**20 * shares.shape[2])
    return [Sizes(*top, *usual) for top, usual in zip(tops.tolist(), typical.tolist())]
