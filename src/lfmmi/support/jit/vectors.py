"""A short-vector type for numba, over LLVM's generic vectors, so that it compiles for any CPU.

A kernel is told its vector type by a tuple, whose length and dtype `zeros` turns into a value.
Vectors have `+ - * / < > &` with each other and with scalars. `vectors(array, like)` gives a
pointer that is indexed in whole vectors. Nothing checks bounds.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from lfmmi.support.jit import CACHE_LINE, intrinsic

INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


class VectorPointer(types.Type):
    def __init__(self, vector: Vector) -> None:
        self.vector = vector
        super().__init__(f"{vector}*")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


@register_model(VectorPointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pointer: VectorPointer) -> None:
        element = manager.lookup(pointer.vector.dtype).get_value_type()
        super().__init__(manager, pointer, element.as_pointer())


def shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(order))(order))


def common_type(*operands: Any) -> Any:
    """The first vector type among `operands`, or else the first of them."""
    return next((operand for operand in operands if isinstance(operand, Vector)), operands[0])


def promote(context: Any, builder: Any, values: Any, kinds: Any) -> list[Any]:
    """Convert `values` to their common type, repeating scalars in every lane."""
    target = common_type(*kinds)

    def convert(value: Any, kind: Any) -> Any:
        if isinstance(kind, Vector):
            return value
        if not isinstance(target, Vector):
            return context.cast(builder, value, kind, target)
        scalar = context.cast(builder, value, kind, target.dtype)
        first = builder.insert_element(context.get_value_type(target)(None), scalar, INT32(0))
        return shuffle(builder, first, first, [0] * target.width)

    return [convert(value, kind) for value, kind in zip(values, kinds, strict=True)]


def _define(operation: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    def result(left: Any, right: Any) -> Any:
        vector = common_type(left, right)
        if not isinstance(vector, Vector):
            return None
        if not all(
            operand == vector or isinstance(operand, types.Number) for operand in (left, right)
        ):
            return None
        return Vector(types.boolean, vector.width) if compares else vector

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *promote(context, builder, args, signature.args))

    type_callable(operation)(lambda context: result)
    for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(operation, *kinds)(lower)


for _operation, _emit in {
    operator.add: ir.IRBuilder.fadd,
    operator.iadd: ir.IRBuilder.fadd,
    operator.sub: ir.IRBuilder.fsub,
    operator.mul: ir.IRBuilder.fmul,
    operator.truediv: ir.IRBuilder.fdiv,
    operator.and_: ir.IRBuilder.and_,
}.items():
    _define(_operation, _emit)
_define(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), compares=True)


@type_callable(operator.getitem)
def _type_load(context: Any) -> Any:
    return lambda pointer, index: pointer.vector if isinstance(pointer, VectorPointer) else None


@type_callable(operator.setitem)
def _type_store(context: Any) -> Any:
    def result(pointer: Any, index: Any, value: Any) -> Any:
        fits = isinstance(pointer, VectorPointer) and value == pointer.vector
        return types.none if fits else None

    return result


def _address(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, int]:
    vector = signature.args[0].vector
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    element = builder.gep(args[0], [builder.mul(index, index.type(vector.width))], inbounds=True)
    pointer = builder.bitcast(element, context.get_value_type(vector).as_pointer())
    return pointer, vector.dtype.bitwidth // 8


@lower_builtin(operator.getitem, VectorPointer, types.Integer)
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer, alignment = _address(context, builder, signature, args)
    return builder.load(pointer, align=alignment)


@lower_builtin(operator.setitem, VectorPointer, types.Integer, Vector)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer, alignment = _address(context, builder, signature, args)
    builder.store(args[2], pointer, align=alignment)
    return context.get_dummy_value()


@intrinsic
def stream(typer: Any, target: Any, index: Any, value: Any) -> Any:
    """`target[index] = value`, without reading the target or leaving it cached. It is aligned."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, itemsize = _address(context, builder, signature, args)
        store = builder.store(args[2], pointer, align=min(itemsize * value.width, CACHE_LINE))
        store.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))
        return context.get_dummy_value()

    return types.none(target, index, value), emit


@intrinsic
def zeros(typer: Any, lanes: Any) -> Any:
    """The zero vector with the length and dtype of `lanes`, which is a tuple or a vector."""
    vector = lanes if isinstance(lanes, Vector) else Vector(lanes.dtype, lanes.count)
    return vector(lanes), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def width_of(typer: Any, vector: Any) -> Any:
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.width)


def _row_start(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    if isinstance(signature.args[0], types.CPointer):
        return builder.gep(args[0], [index])
    array = context.make_array(signature.args[0])(context, builder, args[0])
    for size in cgutils.unpack_tuple(builder, array.shape)[1:]:
        index = builder.mul(index, size)
    return builder.gep(array.data, [index])


def _contiguous(array: Any) -> bool:
    return isinstance(array, types.CPointer) or array.layout == "C"


@intrinsic
def vectors(typer: Any, array: Any, index: Any, like: Any) -> Any:
    """Point at `array[index]`, an element or a row, to read and write vectors such as `like`."""
    if _contiguous(array) and array.dtype == like.dtype:
        return VectorPointer(like)(array, index, like), _row_start
    return None


@intrinsic
def scalars(typer: Any, array: Any, index: Any) -> Any:
    """Point at `array[index]`. Indexing a pointer skips numba's test for a negative index."""
    return (types.CPointer(array.dtype)(array, index), _row_start) if _contiguous(array) else None


@intrinsic
def opaque(typer: Any, integer: Any) -> Any:
    """The same integer, hidden from the compiler. A loop that counts with it is not unrolled."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.asm(kind, "", "=r,0", args, side_effect=False)

    return integer(integer), emit


@intrinsic
def at_address(typer: Any, address: Any, like: Any) -> Any:
    """Point at scalars such as `like`, given the `ctypes.data` of an array that is kept alive."""
    pointer = types.CPointer(like)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(pointer))

    return pointer(types.intp, like), emit


@intrinsic
def lane(typer: Any, vector: Any, index: Any) -> Any:
    return vector.dtype(vector, index), lambda _, builder, __, args: builder.extract_element(*args)


@intrinsic
def gather(typer: Any, source: Any, indices: Any, first: Any, like: Any) -> Any:
    """The vector of `source[indices[first + lane]]`, from two `scalars` pointers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[3]
        for position in range(like.width):
            where = builder.gep(args[1], [builder.add(args[2], args[2].type(position))])
            index = context.cast(builder, builder.load(where), indices.dtype, types.intp)
            value = builder.load(builder.gep(args[0], [index]))
            value = context.cast(builder, value, source.dtype, like.dtype)
            result = builder.insert_element(result, value, INT32(position))
        return result

    return like(source, indices, types.intp, like), emit
