"""Arithmetic on vectors and scalars, emitted as LLVM instructions.

A *wide* number is a pair (mantissa, exponent) of floats, worth mantissa * 2**exponent. The exponent
is a whole number, or `-inf` for zero. It has the range of a logarithm and the precision of a
probability, and adding two takes a few bit operations instead of `exp` and `log`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from lfmmi.support.jit import intrinsic
from lfmmi.support.jit.vectors import INT32, common_type, promote

_LN2_HIGH = 355 / 512  # So few bits that its product with an exponent is exact.
_FLUSH_TO_ZERO = 0x8040  # In x86's MXCSR: both results and operands.


class Emitter:
    """Instructions on one type of float, or of vector of floats."""

    def __init__(self, builder: Any, kind: Any) -> None:
        self.builder, self.kind = builder, kind
        self.width = kind.count if isinstance(kind, ir.VectorType) else 0
        self.single = (kind.element if self.width else kind) == ir.FloatType()
        self.bits, self.fraction, self.bias = (32, 23, 127) if self.single else (64, 52, 1023)
        integer = ir.IntType(self.bits)
        self.integers = ir.VectorType(integer, self.width) if self.width else integer

    def constant(self, value: float, kind: Any = None) -> Any:
        return (kind or self.kind)([value] * self.width if self.width else value)

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        # Unlike llvm.fma, this is a plain multiply and add where the CPU cannot fuse them.
        name = f"llvm.fmuladd.{f'v{self.width}' if self.width else ''}f{self.bits}"
        signature = ir.FunctionType(self.kind, [self.kind] * 3)
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, [a, b, c])

    def maximum(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(">", a, b), a, b)

    def minimum(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered("<", a, b), a, b)

    def power_of_two(self, exponent: Any) -> Any:
        builder = self.builder
        bounded = self.maximum(exponent, self.constant(-self.bias))
        # This sum leaves the biased exponent in the lowest bits.
        low = builder.fadd(bounded, self.constant(2.0**self.fraction + self.bias))
        shift = self.constant(self.fraction, self.integers)
        return builder.bitcast(builder.shl(builder.bitcast(low, self.integers), shift), self.kind)

    def wide_exp(self, x: Any) -> tuple[Any, Any]:
        rounder = self.constant(1.5 * 2.0**self.fraction)
        exponent = self.builder.fsub(self.fma(x, self.constant(1 / math.log(2)), rounder), rounder)
        rest = self.fma(exponent, self.constant(-_LN2_HIGH), x)
        rest = self.fma(exponent, self.constant(_LN2_HIGH - math.log(2)), rest)
        # Only an infinite or enormous x leaves a rest beyond +-log(2) / 2.
        rest = self.minimum(self.maximum(rest, self.constant(-0.5)), self.constant(0.5))
        degree = 7 if self.single else 11
        mantissa = self.constant(1 / math.factorial(degree))
        for power in reversed(range(degree)):
            mantissa = self.fma(mantissa, rest, self.constant(1 / math.factorial(power)))
        return mantissa, exponent

    def wide_add(self, m1: Any, e1: Any, m2: Any, e2: Any) -> tuple[Any, Any]:
        top = self.maximum(e1, e2)
        first, second = (
            self.power_of_two(self.builder.fsub(exponent, top)) for exponent in (e1, e2)
        )
        return self.fma(m1, first, self.builder.fmul(m2, second)), top

    def normalise(self, mantissa: Any, exponent: Any) -> tuple[Any, Any]:
        builder = self.builder

        def integer(value: int) -> Any:
            return self.constant(value, self.integers)

        bits = builder.bitcast(mantissa, self.integers)
        # The reverse of the sum in power_of_two.
        low = builder.lshr(bits, integer(self.fraction))
        low = builder.or_(low, integer(self.bias + self.fraction << self.fraction))
        offset = self.constant(2.0**self.fraction + self.bias)
        shift = builder.fsub(builder.bitcast(low, self.kind), offset)
        fraction = builder.and_(bits, integer((1 << self.fraction) - 1))
        one = builder.or_(fraction, integer(self.bias << self.fraction))
        return builder.bitcast(one, self.kind), builder.fadd(exponent, shift)


def _elementwise(method: Callable[..., Any], *kinds: Any, pair: bool = False) -> Any:
    kind = common_type(*kinds)
    result = types.UniTuple(kind, 2) if pair else kind

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = promote(context, builder, args, kinds)
        value = method(Emitter(builder, operands[0].type), *operands)
        return context.make_tuple(builder, result, value) if pair else value

    return result(*kinds), emit


@intrinsic
def fma(typer: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return _elementwise(Emitter.fma, a, b, c)


@intrinsic
def maximum(typer: Any, a: Any, b: Any) -> Any:
    """The larger, or `b` if either is NaN."""
    return _elementwise(Emitter.maximum, a, b)


@intrinsic
def minimum(typer: Any, a: Any, b: Any) -> Any:
    """The smaller, or `b` if either is NaN."""
    return _elementwise(Emitter.minimum, a, b)


@intrinsic
def power_of_two(typer: Any, exponent: Any) -> Any:
    """2**exponent for a whole exponent that does not overflow; 0 if it underflows or is NaN."""
    return _elementwise(Emitter.power_of_two, exponent)


@intrinsic
def wide_exp(typer: Any, x: Any) -> Any:
    """exp(x) as a wide number, with a mantissa between 0.6 and 1.7."""
    return _elementwise(Emitter.wide_exp, x, pair=True)


@intrinsic
def wide_add(typer: Any, m1: Any, e1: Any, m2: Any, e2: Any) -> Any:
    """The sum of two wide numbers, with the larger of their exponents."""
    return _elementwise(Emitter.wide_add, m1, e1, m2, e2, pair=True)


@intrinsic
def normalise(typer: Any, mantissa: Any, exponent: Any) -> Any:
    """The same wide number with its mantissa in [1, 2)."""
    return _elementwise(Emitter.normalise, mantissa, exponent, pair=True)


@intrinsic
def where(typer: Any, mask: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *promote(context, builder, args[1:], (a, b)))

    return common_type(a, b)(mask, a, b), emit


@intrinsic
def count(typer: Any, mask: Any) -> Any:
    """The number of true lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(mask.width))
        return builder.ctpop(builder.zext(bits, ir.IntType(64)))

    return types.int64(mask), emit


@intrinsic
def prefetch(typer: Any, pointer: Any) -> Any:
    """Hint that the cache line at `pointer` will soon be read. Any address is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(args[0], cgutils.voidptr_t)
        builder.call(function, [address, INT32(0), INT32(3), INT32(1)])
        return context.get_dummy_value()

    return types.none(pointer), emit


def _swap_mode(builder: Any, change: Callable[[Any], Any]) -> Any:
    # Denormals are many times slower on x86. Elsewhere the mode is left alone: no result needs it.
    if not builder.module.triple.startswith("x86_64"):
        return INT32(0)
    slot = cgutils.alloca_once(builder, INT32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])

    def call(name: str) -> None:
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.sse.{name}")
        builder.call(function, [builder.bitcast(slot, cgutils.voidptr_t)])

    call("stmxcsr")
    before = builder.load(slot)
    builder.store(change(before), slot)
    call("ldmxcsr")
    return before


@intrinsic
def flush_denormals(typer: Any) -> Any:
    """Treat denormals as zero in this thread. Return the mode to give `restore_denormals`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _swap_mode(builder, lambda mode: builder.or_(mode, INT32(_FLUSH_TO_ZERO)))

    return types.int32(), emit


@intrinsic
def restore_denormals(typer: Any, mode: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _swap_mode(builder, lambda _: args[0])

    return types.int32(types.int32), emit
