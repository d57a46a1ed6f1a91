"""The few LLVM operations that Numba has no words for. LLVM lowers each to whatever the CPU has."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _emitter(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Call `emit(builder, *arguments)`, with each array as a pointer to its first item."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        plain = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments)
        ]
        return emit(builder, *plain)

    return lower


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def float_bits(_: Any, value: Any) -> Any:
    return types.int64(types.float64), _emitter(lambda builder, value: builder.bitcast(value, I64))


@intrinsic
def from_bits(_: Any, bits: Any) -> Any:
    return types.float64(types.int64), _emitter(lambda builder, bits: builder.bitcast(bits, ir.DoubleType()))


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line of `array.flat[index]`. An index past the end is harmless."""

    def emit(builder: Any, data: Any, at: Any) -> None:
        address = builder.bitcast(builder.gep(data, [at]), I8.as_pointer())
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.void(array, types.uint64), _emitter(emit)


@intrinsic
def as_float32(_: Any, bits: Any) -> Any:
    return types.float32(types.int32), _emitter(lambda builder, bits: builder.bitcast(bits, ir.FloatType()))


_CELL = ir.VectorType(I64, 2)


class _CellType(types.Type):
    """A histogram cell in a register: two int64 that one instruction adds."""


_cell = _CellType("silvics.cell")
register_model(_CellType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _CELL))


@intrinsic
def widened(_: Any, pair: Any, count_bits: Any) -> Any:
    """An int64 that holds two int32, as a cell. Its second half moves up by `count_bits`, and counts 1 there."""

    def emit(builder: Any, pair: Any, bits: Any) -> Any:
        pair = builder.bitcast(pair, ir.VectorType(I32, 2))
        one = builder.zext(builder.icmp_unsigned("!=", bits, I64(0)), I64)
        shifted = builder.shl(builder.sext(pair, _CELL), builder.insert_element(_CELL([0, 0]), bits, I32(1)))
        return builder.or_(shifted, builder.insert_element(_CELL([0, 0]), one, I32(1)))

    return _cell(types.int64, types.int64), _emitter(emit)


@intrinsic
def cell_of(_: Any, first: Any, second: Any) -> Any:
    def emit(builder: Any, first: Any, second: Any) -> Any:
        return builder.insert_element(builder.insert_element(_CELL(None), first, I32(0)), second, I32(1))

    return _cell(types.int64, types.int64), _emitter(emit)


@intrinsic
def add_cell(_: Any, cells: Any, first: Any, offset: Any, cell: Any) -> Any:
    """Add to cell number `first + offset` of an int64 array of cells."""

    def emit(builder: Any, data: Any, first: Any, offset: Any, cell: Any) -> None:
        address = builder.gep(builder.gep(builder.bitcast(data, _CELL.as_pointer()), [first]), [offset])
        builder.store(builder.add(builder.load(address, align=8), cell), address, align=8)

    return types.void(cells, types.uint64, types.uint64, _cell), _emitter(emit)


@intrinsic
def atomic_load(_: Any, words: Any, index: Any) -> Any:
    def emit(builder: Any, data: Any, at: Any) -> Any:
        return builder.load_atomic(builder.gep(data, [at]), "acquire", 8, typ=I64)

    return types.int64(words, types.int64), _emitter(emit)


@intrinsic
def atomic_add(_: Any, words: Any, index: Any, amount: Any) -> Any:
    def emit(builder: Any, data: Any, at: Any, amount: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(data, [at]), amount, "seq_cst")

    return types.int64(words, types.int64, types.int64), _emitter(emit)


@intrinsic
def atomic_swap_if(_: Any, words: Any, index: Any, expected: Any, value: Any) -> Any:
    """Store `value` if the word is still `expected`, and say whether it was."""

    def emit(builder: Any, data: Any, at: Any, expected: Any, value: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(builder.gep(data, [at]), expected, value, "seq_cst"), 1)

    return types.boolean(words, types.int64, types.int64, types.int64), _emitter(emit)


@intrinsic
def pause(_: Any) -> Any:
    """Say that this thread only waits, so that another on the same core runs at full speed."""

    def emit(builder: Any) -> None:
        if builder.module.triple.startswith("x86"):
            _call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), _emitter(emit)


@intrinsic
def yield_core(_: Any) -> Any:
    """Let another thread run on this core, if one is waiting."""
    return types.int32(), _emitter(lambda builder: _call(builder, "sched_yield", I32))


@intrinsic
def nap(_: Any) -> Any:
    """Sleep for a tenth of a millisecond."""
    return types.int32(), _emitter(lambda builder: _call(builder, "usleep", I32, I32(100)))


@intrinsic
def keep_apart(_: Any) -> Any:
    """Stop LLVM from inlining the kernel that holds this, whose loop needs every register."""
    return types.void(), _emitter(lambda builder: builder.function.attributes.add("noinline"))
