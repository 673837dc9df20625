"""A vector of 16 floats for numba, since LLVM does not vectorise the decoder's short loops by itself.

The operations are generic LLVM vector instructions, so they compile for any processor.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_SIGN_BITS = ir.Constant(_WORDS, [-(2**31)] * LANES)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="lanes")


_VECTOR = _VectorType()
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _row_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [row])


def _load(_: Any, rows: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, args), align=4, typ=_FLOATS)

    return _VECTOR(rows, row), emit


def _store(_: Any, rows: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _row_pointer(context, builder, signature, args), align=4)

    return types.none(rows, row, value), emit


def _splat(_: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(_FLOATS, None), args[0], cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, ir.Constant(_WORDS, None))

    return _VECTOR(types.float32), emit


def _binary(operation: Callable[[Any, Any, Any], Any]) -> Any:
    def define(_: Any, a: Any, b: Any) -> Any:
        return _VECTOR(a, b), lambda context, builder, signature, args: operation(builder, *args)

    return intrinsic(define)


def _flip(builder: Any, a: Any, b: Any) -> Any:
    signs = builder.and_(builder.bitcast(b, _WORDS), _SIGN_BITS)
    return builder.bitcast(builder.xor(builder.bitcast(a, _WORDS), signs), _FLOATS)


# load(rows, i) and store(rows, i, vector) take a C-contiguous float32 array [..., LANES] as a list of rows.
load, store, splat = intrinsic(_load), intrinsic(_store), intrinsic(_splat)
add = _binary(lambda builder, a, b: builder.fadd(a, b))
subtract = _binary(lambda builder, a, b: builder.fsub(a, b))
multiply = _binary(lambda builder, a, b: builder.fmul(a, b))
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
# flip(a, b) is a, negated where b's sign bit is set. So flip(a, a) is |a|.
flip = _binary(_flip)
