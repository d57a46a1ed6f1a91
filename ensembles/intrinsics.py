"""The few LLVM operations that Numba has no words for. LLVM lowers each to whatever the CPU has."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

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
