"""Four numbers as one, for compiled loops too short for the compiler to vectorise by itself.

LLVM turns these into the processor's vector instructions, whichever it has. Arrays are
C-contiguous float64, and a position counts entries from the array's start.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

LANES = 4
intrinsic: Any = extending.intrinsic  # its callers do not pass the first argument
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    pass


_lanes = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


def _repeat(builder: Any, number: Any) -> Any:
    vector = ir.Constant(_VECTOR, None)
    for k in range(LANES):
        vector = builder.insert_element(vector, number, ir.IntType(32)(k))
    return vector


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _lanes(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, position: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.void(array, types.intp, _lanes), emit


@intrinsic
def repeated(_: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeat(builder, arguments[0])

    return _lanes(types.float64), emit


@intrinsic
def each(_: Any, array: Any, position: Any) -> Any:
    """One entry in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return _repeat(
            builder, builder.load(builder.bitcast(address, ir.DoubleType().as_pointer()))
        )

    return _lanes(array, types.intp), emit


@intrinsic
def summed(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, c, d = (
            builder.extract_element(arguments[0], ir.IntType(32)(k)) for k in range(LANES)
        )
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(_lanes), emit


@intrinsic
def where_above(_: Any, lanes: Any, limit: Any, values: Any) -> Any:
    """``values`` where ``lanes`` exceeds the limit, and else 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        above = builder.fcmp_ordered(">", arguments[0], _repeat(builder, arguments[1]))
        return builder.select(above, arguments[2], ir.Constant(_VECTOR, None))

    return _lanes(_lanes, types.float64, _lanes), emit


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return _lanes(_lanes, _lanes), emit

    @overload(operation)
    def for_lanes(left, right):  # type: ignore[no-untyped-def]  # Numba compares the signatures
        return (lambda left, right: apply(left, right)) if left == right == _lanes else None


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
