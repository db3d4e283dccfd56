"""Bit-level float operations and other helpers shared by the math functions.

Magnitude tests read the top 32 bits, which takes one integer comparison with or without an FPU.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from tessr_codegen.ir.builder import Value, define_function
from tessr_codegen.ir.node import Function
from tessr_codegen.ir.types import Type

LOW_WORD = 0xFFFFFFFF


def define_subroutine(c_name: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Return a decorator that emits a function as one C function per type, named after `c_name`.

    The first line of the decorated function's docstring becomes the C comment.
    """

    def decorate_function(body: Callable[..., Value]) -> Callable[..., Value]:
        @cache
        def define_for_types(*parameters: Type) -> Function:
            comment = (body.__doc__ or "").partition("\n")[0]
            return define_function(c_name, parameters, body, comment)

        return lambda *args: args[0].builder.add_call(
            define_for_types(*(arg.type for arg in args)), *args
        )

    return decorate_function


def create_constant_like(x: Value, number: float) -> Value:
    return x.builder.add_constant(number, x.type)


def select_by_width(x: Value, single: float, double: float) -> float:
    return single if x.type is Type.F32 else double


def get_fraction_bits(x: Value) -> int:
    return int(np.finfo(x.type.dtype).nmant)


def get_exponent_bias(x: Value) -> int:
    return int(np.finfo(x.type.dtype).maxexp) - 1


def get_smallest_normal(x: Value) -> float:
    return float(np.finfo(x.type.dtype).smallest_normal)


def get_exponent_offset(x: Value) -> int:
    """Return the bit offset of the exponent field in the top 32 bits of `x`."""
    return get_fraction_bits(x) % 32


def to_bits(x: Value) -> Value:
    return x.bitcast(x.type.unsigned)


def get_high_word(word: Value) -> Value:
    return word if word.type is Type.U32 else (word >> 32).cast(Type.U32)


def get_low_word(word: Value) -> Value:
    return word if word.type is Type.U32 else (word & LOW_WORD).cast(Type.U32)


def get_top_word(x: Value) -> Value:
    return get_high_word(to_bits(x))


def get_constant_top_word(x: Value, number: float) -> int:
    return int(get_top_word(create_constant_like(x, number)).constant)


def widen_top_word(word: Value, x: Value) -> Value:
    """Return a bit pattern as wide as `x` whose top 32 bits are `word`."""
    return word if x.type is Type.F32 else word.cast(Type.U64) << 32


def get_magnitude_word(x: Value) -> Value:
    return get_top_word(x) & 0x7FFFFFFF


def is_below(x: Value, limit: float) -> Value:
    """Test |x| < limit, which is false for NaN. `limit` must be exact in the top 32 bits."""
    return get_magnitude_word(x) < get_constant_top_word(x, limit)


def is_between(word: Value, x: Value, low: float, high: float) -> Value:
    """Test low <= x < high if `word` is the top word of `x`; without its sign bit, test |x|."""
    return word - get_constant_top_word(x, low) < get_constant_top_word(
        x, high
    ) - get_constant_top_word(x, low)


def has_sign_bit(x: Value) -> Value:
    return get_top_word(x) >= 0x80000000


def apply_sign_of(x: Value, positive: Value) -> Value:
    return has_sign_bit(x).select(-positive, positive)


def truncate_significand(x: Value) -> Value:
    """Keep the leading half of the significand, so a product of two such numbers is exact."""
    dropped = get_fraction_bits(x) // 2 + 1
    return (to_bits(x) & (1 << x.type.bits) - (1 << dropped)).bitcast(x.type)


def round_to_integer(x: Value) -> tuple[Value, Value]:
    """Round `x`, with |x| < 2^21, to the nearest integer.

    Return it as a float, and as a word whose low 22 bits hold it in two's complement.
    """
    shifter = create_constant_like(x, 1.5 * 2 ** get_fraction_bits(x))
    shifted = x + shifter
    return shifted - shifter, get_low_word(to_bits(shifted))


def add_to_exponent(x: Value, k: Value) -> Value:
    """Return x 2^k. Both `x` and the result must be normal."""
    return (to_bits(x) + widen_top_word(k << get_exponent_offset(x), x)).bitcast(x.type)


def compute_power_of_two(k: Value, x: Value) -> Value:
    return add_to_exponent(create_constant_like(x, 1), k)


def scale_by_power_of_two(x: Value, k: Value) -> Value:
    """Return x 2^k with overflow and underflow, for |k| up to twice the largest exponent."""
    # A logical shift suffices: the sign-extension bits would be shifted out of the exponent.
    half = k >> 1
    return x * compute_power_of_two(half, x) * compute_power_of_two(k - half, x)


def split_significand(x: Value) -> tuple[Value, Value]:
    """Return m and e >= 1 such that |x| = m 2^(e - bias - fraction bits)."""
    field = get_magnitude_word(x) >> get_exponent_offset(x)
    exponent = field.eq(0).select(1, field)
    return to_bits(abs(x)) - widen_top_word((exponent - 1) << get_exponent_offset(x), x), exponent
