"""Operations across the lanes of a vector, which both growers use."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from silvics.ensembles.intrinsics import I32, _emitter
from silvics.ensembles.lanes import Lanes, _arithmetic, _keeping, _part


def _shuffled(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(order))(list(order)))


def shuffler(places: Iterable[int]) -> Any:
    """A function of two vectors that takes these places of the two laid end to end."""
    order = list(places)

    def shuffle(_: Any, first: Any, second: Any) -> Any:
        emit = _emitter(lambda builder, first, second: _shuffled(builder, first, second, order))
        return Lanes(first.dtype, len(order))(first, second), emit

    return intrinsic(shuffle)


@intrinsic
def running(_: Any, earlier: Any, terms: Any) -> Any:
    """The running sums of eight integers, going on from the last of the `earlier` sums."""

    def emit(builder: Any, earlier: Any, sums: Any) -> Any:
        for step in (1, 2, 4):
            sums = builder.add(sums, _shuffled(builder, sums.type(None), sums, range(8 - step, 16 - step)))
        return builder.add(sums, _shuffled(builder, earlier, earlier, [7] * 8))

    return terms(earlier, terms), _emitter(emit)


def _reducer(combine: Callable[..., Any]) -> Any:
    """A function that combines eight lanes by halves, so in the same order on any CPU."""

    def reduce(_: Any, values: Any) -> Any:
        def emit(builder: Any, vector: Any) -> Any:
            for half in (4, 2, 1):
                vector = combine(
                    builder, values.dtype, _part(builder, vector, 0, half), _part(builder, vector, half, half)
                )
            return builder.extract_element(vector, I32(0))

        return values.dtype(values), _emitter(emit)

    return intrinsic(reduce)


highest, summed = _reducer(_keeping(">")), _reducer(_arithmetic(("add", "fadd")))
