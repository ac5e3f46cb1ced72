"""Moving data between rows, with an utterance in each lane, and vectors of one or more rows."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from lfmmi.support.jit import intrinsic
from lfmmi.support.jit.vector_math import Emitter
from lfmmi.support.jit.vectors import INT32, Vector, promote, shuffle


def _concatenate(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        order = list(range(2 * parts[0].type.count))
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(builder, *pair, order) for pair in pairs]
    return parts[0]


def _rows_of(builder: Any, vector: Any, width: int) -> list[Any]:
    starts = range(0, vector.type.count, width)
    return [shuffle(builder, vector, vector, list(range(at, at + width))) for at in starts]


def _as_pointer_to(builder: Any, pointer: Any, width: int) -> Any:
    return builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, width).as_pointer())


@intrinsic
def join(typer: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four vectors end to end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _concatenate(builder, list(args))

    return Vector(a.dtype, 4 * a.width)(a, b, c, d), emit


@intrinsic
def split(typer: Any, vector: Any, row: Any) -> Any:
    """The tuple of a vector's rows, which are as long as `row`."""
    result = types.UniTuple(row, vector.width // row.width)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, result, _rows_of(builder, args[0], row.width))

    return result(vector, row), emit


@intrinsic
def repeat(typer: Any, row: Any, like: Any) -> Any:
    """A vector such as `like`, with `row` in each of its rows."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffle(builder, args[0], args[0], [k % row.width for k in range(like.width)])

    return like(row, like), emit


@intrinsic
def take_rows(typer: Any, rows: Any, eighths: Any, like: Any) -> Any:
    """Pointers to as many of `rows` as fill `like`, given a pointer to where they are.

    Places are counted in eighths of `like`, which an x86 address scales for free up to 64 bytes.
    """
    result = types.UniTuple(rows, like.width // rows.vector.width)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        long, base = ir.IntType(64), builder.bitcast(args[0], cgutils.voidptr_t)
        bytes_per_eighth = long(like.width * like.dtype.bitwidth // 64)
        pointers = []
        for k in range(result.count):
            place = builder.zext(builder.load(builder.gep(args[1], [INT32(k)])), long)
            byte = builder.gep(base, [builder.mul(place, bytes_per_eighth)])
            pointers.append(builder.bitcast(byte, args[0].type))
        return context.make_tuple(builder, result, pointers)

    return result(rows, eighths, like), emit


@intrinsic
def read_rows(typer: Any, pointers: Any) -> Any:
    """The rows at `pointers`, end to end."""
    row = pointers.dtype.vector

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [
            builder.load(_as_pointer_to(builder, pointer, row.width), align=4)
            for pointer in cgutils.unpack_tuple(builder, args[0])
        ]
        return _concatenate(builder, rows)

    return Vector(row.dtype, pointers.count * row.width)(pointers), emit


@intrinsic
def write_rows(typer: Any, pointers: Any, vector: Any) -> Any:
    """The reverse of `read_rows`."""
    width = pointers.dtype.vector.width

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = _rows_of(builder, args[1], width)
        for pointer, row in zip(cgutils.unpack_tuple(builder, args[0]), rows, strict=True):
            builder.store(row, _as_pointer_to(builder, pointer, width), align=4)
        return context.get_dummy_value()

    return types.none(pointers, vector), emit


@intrinsic
def read_pairs(typer: Any, pointers: Any) -> Any:
    """Two vectors: the rows at `pointers`, and the rows that follow those."""
    row = pointers.dtype.vector
    result = types.UniTuple(Vector(row.dtype, pointers.count * row.width), 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = [
            builder.load(_as_pointer_to(builder, pointer, 2 * row.width), align=4)
            for pointer in cgutils.unpack_tuple(builder, args[0])
        ]
        both = _concatenate(builder, pairs)
        places = range(both.type.count)
        orders = ([k for k in places if k // row.width % 2 == side] for side in range(2))
        return context.make_tuple(
            builder, result, [shuffle(builder, both, both, order) for order in orders]
        )

    return result(pointers), emit


@intrinsic
def add_to_pairs(typer: Any, pointers: Any, firsts: Any, seconds: Any, factors: Any) -> Any:
    """Add two vectors, each times the one at `factors`, to what `read_pairs` would read.

    Pointers may repeat.
    """
    width = pointers.dtype.vector.width

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for row, pointer in enumerate(cgutils.unpack_tuple(builder, args[0])):
            own = list(range(row * width, (row + 1) * width))
            pair = shuffle(builder, args[1], args[2], own + [firsts.width + k for k in own])
            # A load can repeat a row for free, whereas a shuffle across registers' halves is slow.
            source = builder.gep(args[3], [INT32(row * width)])
            factor = builder.load(_as_pointer_to(builder, source, width), align=4)
            factor = _concatenate(builder, [factor, factor])
            address = _as_pointer_to(builder, pointer, 2 * width)
            total = Emitter(builder, pair.type).fma(pair, factor, builder.load(address, align=4))
            builder.store(total, address, align=4)
        return context.get_dummy_value()

    return types.none(pointers, firsts, seconds, factors), emit


@intrinsic
def spread_columns(typer: Any, table: Any, row: Any, like: Any) -> Any:
    """The columns of the (rows of `like`, 4) scalars at `table`, each scalar filling a row."""
    result, size = types.UniTuple(like, 4), 4 * like.width // row.width

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if like == row:  # Then each column is one load, which repeats its scalar for free.
            scalars = [builder.load(builder.gep(args[0], [INT32(k)])) for k in range(4)]
            *columns, _ = promote(context, builder, [*scalars, args[2]], [table.dtype] * 4 + [like])
            return context.make_tuple(builder, result, columns)
        whole = builder.load(_as_pointer_to(builder, args[0], size), align=4)
        orders = ([at for at in range(k, size, 4) for _ in range(row.width)] for k in range(4))
        columns = [shuffle(builder, whole, whole, order) for order in orders]
        return context.make_tuple(builder, result, columns)

    return result(table, row, like), emit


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
    # No kernel writes to its offsets, so a loop may keep them in registers.
    offset.set_metadata("invariant.load", builder.module.add_metadata([]))
    return _as_pointer_to(builder, builder.gep(base, [offset]), 4)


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
