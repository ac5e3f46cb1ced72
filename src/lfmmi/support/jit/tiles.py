"""Moving data between rows, with an utterance in each lane, and tiles: four rows end to end."""

from __future__ import annotations

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from lfmmi.support.jit import intrinsic
from lfmmi.support.jit.vectors import INT32, Vector, shuffle


def _concatenate(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        order = list(range(2 * parts[0].type.count))
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(builder, *pair, order) for pair in pairs]
    return parts[0]


@intrinsic
def join(typer: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four vectors end to end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _concatenate(builder, list(args))

    return Vector(a.dtype, 4 * a.width)(a, b, c, d), emit


@intrinsic
def split(typer: Any, whole: Any) -> Any:
    """The reverse of `join`."""
    width = whole.width // 4
    result = types.UniTuple(Vector(whole.dtype, width), 4)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        orders = (list(range(k * width, (k + 1) * width)) for k in range(4))
        parts = [shuffle(builder, args[0], args[0], order) for order in orders]
        return context.make_tuple(builder, result, parts)

    return result(whole), emit


@intrinsic
def take_four(typer: Any, values: Any, indices: Any) -> Any:
    """Pointers to four of the `vectors`, given a pointer to twice their numbers."""
    result, bits = types.UniTuple(values, 4), indices.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Loads are scarcer than shifts, so the indices are read in pairs.
        pair, long = ir.IntType(2 * bits), ir.IntType(64)
        pairs, base = builder.bitcast(args[1], pair.as_pointer()), args[0]
        half = long(values.vector.width * values.vector.dtype.bitwidth // 16)
        pointers = []
        for k in range(2):
            both = builder.load(builder.gep(pairs, [INT32(k)]), align=bits // 8)
            two = [builder.and_(both, pair((1 << bits) - 1)), builder.lshr(both, pair(bits))]
            for index in two if sys.byteorder == "little" else two[::-1]:
                offset = builder.mul(builder.zext(index, long), half)
                byte = builder.gep(builder.bitcast(base, cgutils.voidptr_t), [offset])
                pointers.append(builder.bitcast(byte, base.type))
        return context.make_tuple(builder, result, pointers)

    return result(values, indices), emit


def _pair_address(context: Any, builder: Any, kind: Any, pointer: Any) -> Any:
    pair = Vector(kind.vector.dtype, 2 * kind.vector.width)
    return builder.bitcast(pointer, context.get_value_type(pair).as_pointer())


@intrinsic
def read_pairs(typer: Any, four: Any) -> Any:
    """Given four pointers, `join` the vectors at `[0]`, and then those at `[1]`."""
    width = four.dtype.vector.width
    result = types.UniTuple(Vector(four.dtype.vector.dtype, 4 * width), 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = [
            builder.load(_pair_address(context, builder, four.dtype, pointer), align=4)
            for pointer in cgutils.unpack_tuple(builder, args[0])
        ]
        halves = _concatenate(builder, pairs[:2]), _concatenate(builder, pairs[2:])
        orders = ([k for k in range(8 * width) if k // width % 2 == side] for side in range(2))
        return context.make_tuple(builder, result, [shuffle(builder, *halves, o) for o in orders])

    return result(four), emit


@intrinsic
def add_pairs(typer: Any, four: Any, firsts: Any, seconds: Any) -> Any:
    """Add two vectors, such as `read_pairs` returns, to their places. Pointers may repeat."""
    width = four.dtype.vector.width

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for row, pointer in enumerate(cgutils.unpack_tuple(builder, args[0])):
            order = [(4 * side + row) * width + k for side in range(2) for k in range(width)]
            address = _pair_address(context, builder, four.dtype, pointer)
            pair = shuffle(builder, args[1], args[2], order)
            builder.store(builder.fadd(builder.load(address, align=4), pair), address, align=4)
        return context.get_dummy_value()

    return types.none(four, firsts, seconds), emit


@intrinsic
def spread_columns(typer: Any, table: Any, like: Any) -> Any:
    """The columns of the 4 x 4 scalars at `table`, with each repeated to the length of `like`."""
    result = types.UniTuple(Vector(like.dtype, 4 * like.width), 4)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(args[0].type.pointee, 16)
        whole = builder.load(builder.bitcast(args[0], kind.as_pointer()), align=4)
        orders = ([at for at in range(k, 16, 4) for _ in range(like.width)] for k in range(4))
        columns = [shuffle(builder, whole, whole, order) for order in orders]
        return context.make_tuple(builder, result, columns)

    return result(table, like), emit


def _transpose_fours(builder: Any, four: list[Any]) -> list[Any]:
    """Transpose each 4 x 4 tile of four vectors. No element leaves its 128 bits, which is cheap."""
    width = four[0].type.count

    def mix(first: Any, second: Any, pattern: tuple[int, ...]) -> Any:
        picks = [pick if pick < 4 else pick - 4 + width for pick in pattern]
        order = [tile + pick for tile in range(0, width, 4) for pick in picks]
        return shuffle(builder, first, second, order)

    a, b, c, d = four
    pairs = [(mix(a, b, half), mix(c, d, half)) for half in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mix(*pair, half) for pair in pairs for half in ((0, 1, 4, 5), (2, 3, 6, 7))]


def _four_in_row(builder: Any, base: Any, offsets: Any, position: int) -> Any:
    offset = builder.load(builder.gep(offsets, [INT32(position)]))
    four = ir.VectorType(base.type.pointee, 4)
    return builder.bitcast(builder.gep(base, [offset]), four.as_pointer())


@intrinsic
def read_columns(typer: Any, source: Any, offsets: Any, like: Any) -> Any:
    """Four vectors, of which the k-th holds `source[offsets[lane] + k]`."""
    result = types.UniTuple(like, 4)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width, four = max(like.width, 4), []
        for first in range(4):
            parts = [
                builder.load(_four_in_row(builder, args[0], args[1], k % like.width), align=4)
                for k in range(first, width, 4)
            ]
            four.append(_resize(builder, _concatenate(builder, parts), source.dtype, like.dtype))
        used = list(range(like.width))
        columns = [
            shuffle(builder, column, column, used) for column in _transpose_fours(builder, four)
        ]
        return context.make_tuple(builder, result, columns)

    return result(source, offsets, like), emit


@intrinsic
def write_columns(typer: Any, target: Any, offsets: Any, four: Any) -> Any:
    """The reverse of `read_columns`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        columns = cgutils.unpack_tuple(builder, args[2])
        columns = [_resize(builder, column, four.dtype.dtype, target.dtype) for column in columns]
        width = four.dtype.width
        padded = [k % width for k in range(max(width, 4))]
        columns = [shuffle(builder, column, column, padded) for column in columns]
        for first, tiles in enumerate(_transpose_fours(builder, columns)[:width]):
            for tile in range(0, width, 4):
                part = shuffle(builder, tiles, tiles, list(range(tile, tile + 4)))
                builder.store(part, _four_in_row(builder, args[0], args[1], tile + first), align=4)
        return context.get_dummy_value()

    return types.none(target, offsets, four), emit


def _resize(builder: Any, value: Any, old: Any, new: Any) -> Any:
    if old == new:
        return value
    if new == types.float64:
        return builder.fpext(value, ir.VectorType(ir.DoubleType(), value.type.count))
    return builder.fptrunc(value, ir.VectorType(ir.FloatType(), value.type.count))
