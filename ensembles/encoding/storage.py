"""Arrow's arrays as NumPy reads them without a copy: cells, null bits and dictionaries."""

import numpy as np
import pyarrow as pa

from silvics.ensembles.encoding.kinds import DTYPES

_MANY_ROWS = 1024  # from here, it pays to look whether a column holds only small whole numbers


def cells_of(array: pa.Array, dtype: np.dtype, width: int = 1) -> np.ndarray:
    """A view of a fixed-width array's memory. What lies under a null is arbitrary."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) * width, array.offset * width * dtype.itemsize)


def bits_of(array: pa.Array, buffer: int) -> np.ndarray:
    if not len(array):
        return np.empty(0, bool)
    skipped, first = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=skipped)
    return np.unpackbits(packed, count=first + len(array), bitorder="little")[first:].view(bool)


def filled(values: np.ndarray, array: pa.Array, filler: float) -> np.ndarray:
    """`values`, with `filler` wherever `array` is null."""
    if not array.null_count:
        return values
    bits = np.dtype(f"i{values.itemsize}")  # masks, since `np.where` stumbles at every null that it did not expect
    spare, kept = np.array(filler, values.dtype).view(bits), np.negative(bits_of(array, 0).view(np.int8), dtype=bits)
    kept &= values.view(bits) ^ spare
    kept ^= spare
    return kept.view(values.dtype)


def expanded(by_entry: np.ndarray, array: pa.DictionaryArray, filler: float) -> np.ndarray:
    """A result for each entry of a dictionary, as a result for each row."""
    indices = cells_of(array.indices, DTYPES[array.indices.type.id])
    return filled(by_entry.take(indices, mode="clip"), array.indices, filler)


def repeats(array: pa.Array) -> bool:
    """Whether it is cheaper to work on the array's dictionary than on its rows."""
    return isinstance(array, pa.DictionaryArray) and 0 < len(array.dictionary) <= len(array)


def indexed(array: pa.Array) -> pa.Array:
    """Small whole numbers, such as classes, are their own indices into a dictionary, and so need no hashing."""
    if len(array) >= _MANY_ROWS and pa.types.is_integer(array.type):
        highest = int(cells_of(array, np.dtype(f"u{array.type.byte_width}")).max())
        if highest < min(len(array) // 4, 1 << (array.type.bit_width - 1)):
            return pa.DictionaryArray.from_arrays(array, pa.array(np.arange(highest + 1)), safe=False)
    return array
