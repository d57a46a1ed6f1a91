"""Hashes of a key column, by which rows fall into the same groups on every participant."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import uint64

from silvics.ensembles.encoding.kinds import Kind, usable_kind
from silvics.ensembles.encoding.storage import expanded, filled, repeats
from silvics.ensembles.encoding.values import numbers, plain
from silvics.ensembles.exact import mix
from silvics.ensembles.kernels import kernel


@kernel
def _hash_texts(offsets: np.ndarray, content: np.ndarray, out: np.ndarray) -> None:
    for row in range(out.size):
        state = uint64(1)
        for at in range(offsets[row], offsets[row + 1]):
            state = mix(state, content[at])
        out[row] = state


def key_hashes(array: pa.Array) -> np.ndarray:
    """An int64 hash of each value's text, so that the key 12 stays in its group as 12.0 or '12'. Null is 0."""
    if repeats(array):
        return expanded(key_hashes(array.dictionary), array, 0)
    out = np.zeros(len(array), np.int64)
    if array.null_count < len(array):
        texts = _spelled(plain(array)).cast(pa.large_binary())
        _, offsets, content = texts.buffers()
        _hash_texts(_frozen(offsets, np.int64)[texts.offset :], _frozen(content, np.uint8), out)
        return filled(out, texts, 0)
    return out


def _frozen(buffer: pa.Buffer | None, dtype: type) -> np.ndarray:
    """Always read-only, or the kernel would compile once for each kind of buffer."""
    return np.frombuffer(memoryview(buffer or b"").toreadonly(), np.uint8).view(dtype)


def _spelled(array: pa.Array) -> pa.Array:
    """Each value as text, whatever the other values are."""
    if usable_kind(array.type) is Kind.CATEGORY:
        return array
    if pa.types.is_integer(array.type):
        return array.cast(pa.string())
    values = numbers(array).astype(np.float64)
    whole = values == np.floor(values)
    if pa.types.is_decimal(array.type):
        integers = array.cast(pa.decimal256(76, 0), safe=False)
    else:
        whole &= np.abs(values) < 2.0**63
        integers = pa.array(np.where(whole, values, 0).astype(np.int64))
    return pc.if_else(whole, integers.cast(pa.string()), pa.array(values, mask=np.isnan(values)).cast(pa.string()))
