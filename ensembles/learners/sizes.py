"""How large a round's gradients and hessians are, which decides the units that they are summed in."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from numba import int32, uint64

from silvics.ensembles.kernels import kernel
from silvics.ensembles.learners.rounds import State
from silvics.ensembles.site import Group, gather
from silvics.ensembles.threads import Crew
from silvics.ensembles.trees.synced.grower import Sizes

_SAMPLED_ROWS = 512
_SIZE = 0x7FFFFFFF  # a float32 without its sign, which then compares as an integer does


@kernel
def _largest(bits: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    for output in range(len(bits)):
        pairs, gradient, hessian = bits[output], int32(0), int32(0)
        for row in range(uint64(start), uint64(stop)):
            gradient = max(gradient, int32(pairs[row + row] & _SIZE))
            hessian = max(hessian, int32(pairs[row + row + uint64(1)] & _SIZE))
        out[output, 0], out[output, 1] = gradient, hessian


def _measure(state: State, fill: Callable[[State, int, int], None] | None, start: int, stop: int) -> np.ndarray:
    if fill is not None:
        fill(state, start, stop)
    _largest(state.pairs.view(np.int32), start, stop, out := np.empty((len(state.pairs), 2), np.int32))
    return out


def sizes_of(
    group: Group,
    crew: Crew,
    states: Iterable[State],
    outputs: int,
    rows: int,
    fill: Callable[[State, int, int], None] | None = None,
) -> list[Sizes]:
    """For each output, the same on all participants. `fill` first writes the pairs of a run of a state's rows."""
    largest, sample, stride = np.zeros((outputs, 2), np.int32), [], max(1, rows // _SAMPLED_ROWS) | 1
    for state in states:
        for found in crew.over_rows(partial(_measure, state, fill), len(state.shard)):
            np.maximum(largest, found, out=largest)
        sample.append(np.abs(state.pairs.reshape(outputs, -1, 2)[:, -state.shard.start % stride :: stride]))
    parcels = gather(group, (largest, sample))
    tops = np.maximum.reduce([found for found, _ in parcels]).view(np.float32).astype(np.float64)
    # Whole shares of the largest add up to the same in any order.
    sampled = np.concatenate([part for _, parts in parcels for part in parts], axis=1)
    with np.errstate(all="ignore"):
        typical = np.floor(sampled * (2.0**20 / tops[:, None])).mean(axis=1) * tops / 2.0**20
    return [Sizes(*row) for row in np.hstack([tops, typical]).tolist()]
