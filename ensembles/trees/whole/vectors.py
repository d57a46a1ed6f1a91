"""What the whole-tree grower adds to `lanes`: conversions, its own shuffles, and picking a row's codes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from silvics.ensembles.across import shuffler
from silvics.ensembles.intrinsics import I8, I32, I64, _call, _emitter
from silvics.ensembles.lanes import Lanes, _bits, _load, _part, _picked, loader

NEAR = 32
"""Bytes that `pick_near` reads."""


load_8 = loader(8)

_WOVEN = [2 * (at // 4) + at % 2 + 8 * (at // 2 % 2) for at in range(16)]
woven, evens, odds = shuffler(_WOVEN), shuffler(2 * at for at in _WOVEN), shuffler(2 * at + 1 for at in _WOVEN)
"""Sixteen items or pairs, in the order that moves no pair's half out of its 16 bytes, and so takes one instruction."""
seconds_of_2, seconds_of_4 = shuffler(range(1, 16, 2)), shuffler(range(1, 32, 4))
zipped_low = shuffler(16 * side + at for at in range(16) if at % 4 < 2 for side in (0, 1))
zipped_high = shuffler(16 * side + at for at in range(16) if at % 4 > 1 for side in (0, 1))
last_of_8 = shuffler([7] * 8)


@intrinsic
def counting(_: Any) -> Any:
    """0 to 7."""
    return Lanes(types.int64)(), _emitter(lambda _: ir.VectorType(I64, 8)(list(range(8))))


@intrinsic
def converted(_: Any, vector: Any, dtype: Any) -> Any:
    """The same numbers in another type. Integers keep their low bits, or become floats, and floats widen."""
    source, lanes = vector.dtype, Lanes(dtype.instance_type, vector.count)
    if lanes.dtype in types.real_domain:
        name = "fpext" if source in types.real_domain else "sitofp"
    else:
        name = "zext" if source.bitwidth < lanes.dtype.bitwidth else "trunc"

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return getattr(builder, name)(values[0], context.get_value_type(lanes))

    return lanes(vector, dtype), lower


@intrinsic
def bits_of(_: Any, chosen: Any) -> Any:
    """The outcome of a comparison, a bit a lane."""
    return types.int64(chosen), _emitter(_bits)


def _one_by_one(builder: Any, data: Any, start: Any, indices: Any) -> Any:
    return _picked(builder, data, start, [builder.extract_element(indices, I32(k)) for k in range(8)])


@intrinsic
def pick_far(_: Any, array: Any, start: Any, indices: Any) -> Any:
    """The 8 bytes `array[start + indices[k]]`."""
    return Lanes(types.uint8, 8)(array, types.int64, indices), _emitter(_one_by_one)


@intrinsic
def pick_near(_: Any, array: Any, start: Any, indices: Any) -> Any:
    """The same for uint8 indices below NEAR."""

    def shuffle(builder: Any, data: Any, start: Any, indices: Any) -> Any:
        half = ir.VectorType(I8, 16)
        indices = _part(builder, indices, 0, 16)
        low, high = (
            _call(builder, "llvm.x86.ssse3.pshuf.b.128", half, _load(builder, data, at, half), indices)
            for at in (start, builder.add(start, I64(16)))
        )
        return _part(builder, builder.select(builder.icmp_signed(">", indices, half([15] * 16)), high, low), 0, 8)

    def lower(context: Any, *rest: Any) -> Any:  # LLVM has no portable shuffle by a variable order
        return _emitter(shuffle if "+avx2" in context.codegen().magic_tuple()[2] else _one_by_one)(context, *rest)

    return Lanes(types.uint8, 8)(array, types.int64, indices), lower


@intrinsic
def hidden(_: Any, value: Any) -> Any:
    """The same int64, but LLVM cannot tell."""
    kind = ir.FunctionType(I64, [I64])
    return types.int64(types.int64), _emitter(lambda builder, value: builder.asm(kind, "", "=r,0", [value], False))


@intrinsic
def keep_rolled(_: Any) -> Any:
    """Stop LLVM from unrolling the loop that holds this. Most nodes are small, and would pay for the extra branches."""
    nothing = ir.FunctionType(ir.VoidType(), [])
    return types.void(), _emitter(lambda builder: builder.asm(nothing, "", "", [], side_effect=True) and None)
