"""The operations on eight lanes that growing a tree needs, beyond those of `lanes`."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from silvics.ensembles.across import _shuffled
from silvics.ensembles.intrinsics import I8, I32, I64, _call, _emitter
from silvics.ensembles.lanes import Lanes, _load, _repeated

LANES = 8
_WORDS, _FLOATS = ir.VectorType(I64, LANES), ir.VectorType(ir.DoubleType(), LANES)
_CELLS = ir.VectorType(I64, 2 * LANES)


def _cells_at(builder: Any, data: Any, at: Any, size: Any) -> tuple[Any, Any, Any]:
    """The address of eight cells, whether all of them come before `size`, and a mask of the words that do."""
    left = builder.sub(size, at)
    inside = builder.icmp_signed(
        "<", _CELLS([word // 2 for word in range(2 * LANES)]), _repeated(builder, left, 2 * LANES)
    )
    address = builder.bitcast(builder.gep(data, [builder.add(at, at)]), _CELLS.as_pointer())
    return address, builder.icmp_signed(">=", left, I64(LANES)), inside


@intrinsic
def load_cells(_: Any, cells: Any, at: Any, size: Any) -> Any:
    """The gradients and the hessians of eight cells from `at` on. Those from `size` on count as 0, and are not read."""

    def emit(builder: Any, data: Any, at: Any, size: Any) -> Any:
        (address, whole, inside), loaded = _cells_at(builder, data, at, size), cgutils.alloca_once(builder, _CELLS)
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                builder.store(builder.load(address, align=8), loaded)
            with masked:
                builder.store(
                    _call(builder, "llvm.masked.load.v16i64.p0", _CELLS, address, I32(8), inside, _CELLS(None)), loaded
                )
        words = builder.load(loaded)
        return cgutils.pack_array(builder, [_shuffled(builder, words, words, range(k, 2 * LANES, 2)) for k in (0, 1)])

    return types.UniTuple(Lanes(types.int64), 2)(cells, types.int64, types.int64), _emitter(emit)


@intrinsic
def store_cells(_: Any, cells: Any, at: Any, size: Any, gradients: Any, hessians: Any) -> Any:
    """Write eight cells from `at` on, but none from `size` on."""

    def emit(builder: Any, data: Any, at: Any, size: Any, gradients: Any, hessians: Any) -> None:
        address, whole, inside = _cells_at(builder, data, at, size)
        words = _shuffled(builder, gradients, hessians, [word // 2 + word % 2 * LANES for word in range(2 * LANES)])
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                builder.store(words, address, align=8)
            with masked:
                _call(builder, "llvm.masked.store.v16i64.p0", ir.VoidType(), words, address, I32(8), inside)

    return types.void(cells, types.int64, types.int64, gradients, hessians), _emitter(emit)


@intrinsic
def signed_shift(_: Any, words: Any, bits: Any) -> Any:
    """Unlike `>>` on lanes, it keeps the sign."""
    return words(words, types.int64), _emitter(
        lambda builder, words, bits: builder.ashr(words, _repeated(builder, bits, LANES))
    )


@intrinsic
def floats(_: Any, words: Any) -> Any:
    """The nearest float64 to each int64."""

    def by_halves(builder: Any, words: Any) -> Any:
        """Each half is exact as the low bits of a large float, so only their sum rounds."""

        def splat(value: float, dtype: Any = np.int64) -> Any:
            return (_WORDS if dtype == np.int64 else _FLOATS)([np.float64(value).view(dtype).item()] * LANES)

        low = builder.or_(builder.and_(words, _WORDS([0xFFFFFFFF] * LANES)), splat(2**52))
        high = builder.xor(builder.lshr(words, _WORDS([32] * LANES)), splat(2**84 + 2**63))
        high = builder.fsub(builder.bitcast(high, _FLOATS), splat(2**84 + 2**63 + 2**52, np.float64))
        return builder.fadd(high, builder.bitcast(low, _FLOATS))

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:  # without AVX-512, LLVM takes a lane at a time
        direct = "+avx512dq" in context.codegen().magic_tuple()[2]
        return builder.sitofp(values[0], _FLOATS) if direct else by_halves(builder, values[0])

    return Lanes(types.float64)(words), lower


_BYTES = ir.VectorType(I8, 2 * LANES)
_SET_BITS = np.argsort(~np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little"), kind="stable")
_SELECTIONS = (2 * _SET_BITS[:, :, None] + [0, 1]).astype(np.uint8).tobytes()


@intrinsic
def copy_chosen(_: Any, source: Any, at: Any, chosen: Any, out: Any, to: Any) -> Any:
    """Copy to `out[to:]` those of eight uint16 from `source[at]` whose bit is set in `chosen`. Returns how many.

    All eight places in `out` are written.
    """

    def lower(context: Any, builder: Any, *rest: Any) -> Any:
        selections = builder.bitcast(context.insert_const_bytes(builder.module, _SELECTIONS, "bits"), I8.as_pointer())

        def emit(builder: Any, source: Any, at: Any, chosen: Any, out: Any, to: Any) -> Any:
            items = _load(builder, source, at, _BYTES)
            order = _load(builder, selections, builder.mul(chosen, I64(2 * LANES)), _BYTES)
            moved = _BYTES(None)
            for byte in map(I32, range(2 * LANES)):  # LLVM makes one shuffle of these where the CPU has it
                item = builder.extract_element(items, builder.extract_element(order, byte))
                moved = builder.insert_element(moved, item, byte)
            builder.store(moved, builder.bitcast(builder.gep(out, [to]), _BYTES.as_pointer()), align=1)
            return builder.ctpop(chosen)

        return _emitter(emit)(context, builder, *rest)

    return types.int64(source, types.int64, types.int64, out, types.int64), lower
