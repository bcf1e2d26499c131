"""Several numbers as one, for compiled loops that the compiler cannot vectorise by itself.

LLVM turns these into the processor's vector instructions, whichever it has. Arrays are
C-contiguous float64, and a position counts entries from the array's start.
"""

import operator
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 4
WIDE = 8 if binding.get_host_cpu_features().get("avx512f") else 4  # what fills one register
intrinsic: Any = extending.intrinsic  # its callers do not pass the first argument


class _Lanes(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"Lanes{width}")
        self.vector = ir.VectorType(ir.DoubleType(), width)


_lanes = _Lanes(LANES)
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _address(context: Any, builder: Any, target: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), target.as_pointer())


def _repeat(builder: Any, number: Any, kind: _Lanes = _lanes) -> Any:
    vector = ir.Constant(kind.vector, None)
    for k in range(kind.vector.count):
        vector = builder.insert_element(vector, number, ir.IntType(32)(k))
    return vector


def _makers(kind: _Lanes) -> tuple[Any, Any, Any]:
    """Lanes from the entries at a position, from a number, and from one entry."""

    @intrinsic
    def load(_: Any, array: Any, position: Any) -> Any:
        def emit(context: Any, builder: Any, *call: Any) -> Any:
            return builder.load(_address(context, builder, kind.vector, *call), align=8)

        return kind(array, types.intp), emit

    @intrinsic
    def repeated(_: Any, number: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _repeat(builder, arguments[0], kind)

        return kind(types.float64), emit

    @intrinsic
    def each(_: Any, array: Any, position: Any) -> Any:
        def emit(context: Any, builder: Any, *call: Any) -> Any:
            entry = builder.load(_address(context, builder, ir.DoubleType(), *call))
            return _repeat(builder, entry, kind)

        return kind(array, types.intp), emit

    return load, repeated, each


load, repeated, each = _makers(_lanes)
load_wide, repeated_wide, each_wide = _makers(_Lanes(WIDE))


@intrinsic
def store(_: Any, array: Any, position: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, lanes.vector, signature, arguments)
        builder.store(arguments[2], address, align=8)

    return types.void(array, types.intp, lanes), emit


@intrinsic
def least(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments), *arguments)

    return left(left, left), emit


@intrinsic
def root(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, name = (
            ir.FunctionType(lanes.vector, [lanes.vector]),
            f"llvm.sqrt.v{lanes.vector.count}f64",
        )
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return lanes(lanes), emit


@intrinsic
def summed(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, c, d = (
            builder.extract_element(arguments[0], ir.IntType(32)(k)) for k in range(LANES)
        )
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(_lanes), emit


@intrinsic
def entry(_: Any, lanes: Any, lane: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.float64(lanes, types.intp), emit


@intrinsic
def where_above(_: Any, lanes: Any, limit: Any, values: Any) -> Any:
    """``values`` where ``lanes`` exceeds the limit, and else 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        above = builder.fcmp_ordered(">", arguments[0], _repeat(builder, arguments[1]))
        return builder.select(above, arguments[2], ir.Constant(_lanes.vector, None))

    return _lanes(_lanes, types.float64, _lanes), emit


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return left(left, left), emit

    @overload(operation)
    def for_lanes(left, right):  # type: ignore[no-untyped-def]  # Numba compares the signatures
        alike = isinstance(left, _Lanes) and left == right
        return (lambda left, right: apply(left, right)) if alike else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
