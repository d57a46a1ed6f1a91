"""Short vectors as values inside kernels, with the usual operators. A number beside a vector stands in every lane.

Each lane does plain scalar arithmetic, and LLVM splits a vector into whatever registers the CPU has, so results are
the same everywhere. Arrays must be contiguous, and are indexed as if flat.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

from silvics.ensembles.intrinsics import I32, I64, _call, _emitter

VECTOR_BYTES = 64

_ARITHMETIC = {  # LLVM's names for integers and for floats
    (operator.add, operator.iadd): ("add", "fadd"),
    (operator.sub, operator.isub): ("sub", "fsub"),
    (operator.mul, operator.imul): ("mul", "fmul"),
    (operator.truediv,): ("udiv", "fdiv"),
    (operator.and_, operator.iand): ("and_", ""),
    (operator.or_, operator.ior): ("or_", ""),
    (operator.xor, operator.ixor): ("xor", ""),
    (operator.lshift,): ("shl", ""),
    (operator.rshift,): ("lshr", ""),
}
_COMPARISONS = {operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="}
_CHOSEN_FIRST = np.argsort(~np.arange(16)[:, None] >> np.arange(8) // 2 & 1, kind="stable").astype(np.int32)


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int | None = None) -> None:
        self.dtype, self.count = dtype, count or 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Lanes({dtype}, {self.count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


def aligned(size: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size_bytes = math.prod(size if isinstance(size, tuple) else (size,)) * np.dtype(dtype).itemsize
    room = np.zeros(size_bytes + VECTOR_BYTES, np.uint8)
    return np.ndarray(size, dtype, room, -room.ctypes.data % VECTOR_BYTES)


def _repeated(builder: Any, value: Any, count: int) -> Any:
    blank = ir.VectorType(value.type, count)(None)
    return builder.shuffle_vector(builder.insert_element(blank, value, I32(0)), blank, ir.VectorType(I32, count)(None))


def _load(builder: Any, data: Any, at: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(data, [at]), kind.as_pointer()), align=1)


def _store(builder: Any, data: Any, at: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(builder.gep(data, [at]), vector.type.as_pointer()), align=1)


def _bits(builder: Any, chosen: Any) -> Any:
    return builder.zext(builder.bitcast(chosen, ir.IntType(chosen.type.count)), I64)


def _part(builder: Any, vector: Any, first: int, count: int) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, count)(list(range(first, first + count))))


def _picked(builder: Any, data: Any, start: Any, indices: list[Any]) -> Any:
    data, vector = builder.gep(data, [start]), ir.VectorType(data.type.pointee, len(indices))(None)
    for k, index in enumerate(indices):
        vector = builder.insert_element(vector, builder.load(builder.gep(data, [builder.zext(index, I64)])), I32(k))
    return vector


def _vectors(context: Any, builder: Any, lanes: Lanes, kinds: Any, values: Any) -> list[Any]:
    return [
        value if kind == lanes else _repeated(builder, context.cast(builder, value, kind, lanes.dtype), lanes.count)
        for kind, value in zip(kinds, values)
    ]


def _lanes_among(*kinds: Any) -> Any:
    found = {kind for kind in kinds if isinstance(kind, Lanes)}
    return found.pop() if len(found) == 1 else None


def _define(function: Any, emit: Callable[..., Any], result: Callable[[Lanes], Lanes] = lambda lanes: lanes) -> None:
    """Give an operator the meaning `emit(builder, dtype, left, right)` on vectors."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _lanes_among(*signature.args)
        return emit(builder, lanes.dtype, *_vectors(context, builder, lanes, signature.args, values))

    type_callable(function)(lambda _: lambda left, right: (lanes := _lanes_among(left, right)) and result(lanes))
    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *kinds)(lower)


def _arithmetic(names: tuple[str, str]) -> Callable[..., Any]:
    return lambda builder, dtype, *operands: getattr(builder, names[dtype in types.real_domain])(*operands)


def _comparison(sign: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, *operands: Any) -> Any:
        if dtype in types.real_domain:
            return builder.fcmp_ordered(sign, *operands)
        return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(sign, *operands)

    return emit


def _keeping(sign: str) -> Callable[..., Any]:
    return lambda builder, dtype, *both: builder.select(_comparison(sign)(builder, dtype, *both), *both)


_define(min, _keeping("<"))
_define(max, _keeping(">"))
for _functions, _names in _ARITHMETIC.items():
    for _function in _functions:
        _define(_function, _arithmetic(_names))
for _function, _sign in _COMPARISONS.items():
    _define(_function, _comparison(_sign), lambda lanes: Lanes(types.boolean, lanes.count))


@intrinsic
def where(_: Any, chosen: Any, yes: Any, no: Any) -> Any:
    """One of `yes` and `no` must be a vector."""
    lanes = _lanes_among(yes, no)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_vectors(context, builder, lanes, signature.args[1:], values[1:]))

    return lanes(chosen, yes, no), lower


@intrinsic
def repeated(_: Any, value: Any) -> Any:
    """64 bytes of one number."""
    lanes = Lanes(value)
    return lanes(value), _emitter(lambda builder, value: _repeated(builder, value, lanes.count))


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    return vector.dtype(vector, types.int64), _emitter(lambda builder, *operands: builder.extract_element(*operands))


@intrinsic
def viewed(_: Any, vector: Any, dtype: Any) -> Any:
    """The same 64 bytes, read as another type."""
    lanes = Lanes(dtype.instance_type)
    return lanes(vector, dtype), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(lanes)
    )


def loader(count: int | None) -> Any:
    """A function for so many items, or else the 64 bytes, from `array[at]` on."""

    def load(_: Any, array: Any, at: Any) -> Any:
        lanes = Lanes(array.dtype, count)

        def emit(builder: Any, data: Any, at: Any) -> Any:
            return _load(builder, data, at, ir.VectorType(data.type.pointee, lanes.count))

        return lanes(array, types.int64), _emitter(emit)

    return intrinsic(load)


load, load_16, load_64 = loader(None), loader(16), loader(64)


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    return types.void(array, types.int64, vector), _emitter(_store)


@intrinsic
def count_of(_: Any, chosen: Any) -> Any:
    """In how many lanes a comparison holds."""
    return types.int64(chosen), _emitter(lambda builder, chosen: builder.ctpop(_bits(builder, chosen)))


@intrinsic
def store_where(_: Any, array: Any, at: Any, vector: Any, chosen: Any) -> Any:
    """Of 8 lanes of 8 bytes, store the chosen ones side by side. All 8 places may be overwritten."""

    def compress(builder: Any, data: Any, at: Any, vector: Any, chosen: Any) -> None:
        name = "llvm.experimental.vector.compress.v8i64"
        _store(builder, data, at, _call(builder, name, vector.type, vector, chosen, vector.type(ir.Undefined)))

    def by_halves(orders: Any, builder: Any, data: Any, at: Any, vector: Any, chosen: Any) -> None:
        kind = ir.VectorType(I32, 8)
        for first in (0, 4):
            bits = builder.and_(builder.lshr(_bits(builder, chosen), I64(first)), I64(15))
            order = _load(builder, builder.bitcast(orders, kind.as_pointer()), bits, kind)
            half = builder.bitcast(_part(builder, vector, first, 4), kind)
            _store(builder, data, at, _call(builder, "llvm.x86.avx2.permd", kind, half, order))
            at = builder.add(at, builder.ctpop(bits))

    def lower(context: Any, builder: Any, *rest: Any) -> Any:  # without AVX-512, LLVM takes a lane at a time
        features = context.codegen().magic_tuple()[2]
        if "+avx512f" in features or "+avx2" not in features:
            return _emitter(compress)(context, builder, *rest)
        orders = context.insert_const_bytes(builder.module, _CHOSEN_FIRST.tobytes(), "orders")
        return _emitter(partial(by_halves, orders))(context, builder, *rest)

    return types.void(array, types.int64, vector, chosen), lower


@intrinsic
def gather(_: Any, array: Any, start: Any, indices: Any, at: Any) -> Any:
    """The 16 lanes `array[start + indices[at + k]]`, by plain loads: most CPUs' gather instructions are slower."""
    kind = ir.IntType(indices.dtype.bitwidth)

    def emit(builder: Any, data: Any, start: Any, indices: Any, at: Any) -> Any:
        indices, shifts = builder.gep(indices, [at]), range(0, 64, kind.width)
        words = [_load(builder, indices, I64(k), I64) for k in range(0, 16, len(shifts))]  # shifts cost less than loads
        places = [builder.trunc(builder.lshr(word, I64(shift)), kind) for word in words for shift in shifts]
        return _picked(builder, data, start, places)

    return Lanes(array.dtype, 16)(array, types.int64, indices, types.int64), _emitter(emit)


@intrinsic
def count_below(_: Any, array: Any, at: Any, value: Any) -> Any:
    """How many of the 16 floats from `array[at]` on are less than `value`."""

    def emit(builder: Any, data: Any, at: Any, value: Any) -> Any:
        floats = _load(builder, data, at, ir.VectorType(value.type, 16))
        return builder.ctpop(_bits(builder, builder.fcmp_ordered("<", floats, _repeated(builder, value, 16))))

    return types.int64(array, types.int64, array.dtype), _emitter(emit)
