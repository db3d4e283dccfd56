"""int32 values with tracked ranges. An operation that could overflow raises OverflowError."""

from __future__ import annotations

from dataclasses import dataclass

from tessr_codegen.ir.builder import Builder, Value, define_function
from tessr_codegen.ir.types import Type

INT32_MAX = 2**31 - 1
FULL_SCALE = INT32_MAX - 2**24
"""The largest magnitude that sums are scaled to. The remainder is headroom for rounding."""
HIGH_PRODUCT_ERROR = 3
"""`multiply_high` underestimates the true value by less than this."""


@dataclass(frozen=True)
class Word:
    value: Value
    low: int
    high: int

    def __post_init__(self) -> None:
        if not -INT32_MAX - 1 <= self.low <= self.high <= INT32_MAX:
            raise OverflowError(f"word range [{self.low}, {self.high}] is empty or exceeds int32")

    @staticmethod
    def from_constant(builder: Builder, number: int) -> Word:
        if abs(number) > INT32_MAX:
            raise OverflowError(f"constant {number} is outside the int32 range")
        return Word(builder.add_constant(number, Type.I32), number, number)

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def __add__(self, other: Word | int) -> Word:
        other = self._coerce_operand(other)
        if not other.magnitude or not self.magnitude:
            return self if self.magnitude else other
        return Word(self.value + other.value, self.low + other.low, self.high + other.high)

    def __sub__(self, other: Word) -> Word:
        return Word(self.value - other.value, self.low - other.high, self.high - other.low)

    def __mul__(self, other: Word | int) -> Word:
        other = self._coerce_operand(other)
        if other.low == other.high and other.low in (0, 1):
            return self if other.low else other
        endpoints = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        lower_bound = max(min(endpoints), 0) if other == self else min(endpoints)
        return Word(self.value * other.value, lower_bound, max(endpoints))

    def __rshift__(self, bits: int) -> Word:
        """Divide by a power of two, rounding down."""
        if bits > 30:  # the C for a signed shift by 31 would branch
            return self >> 30 >> 1
        if not bits:
            return self
        x = self.value if self.low < 0 else self.value.cast(Type.U32)
        return Word((x >> bits).cast(Type.I32), self.low >> bits, self.high >> bits)

    def multiply_high(self, other: Word | int) -> Word:
        """Return the product with `other`, divided by 2**32."""
        other = self._coerce_operand(other)
        endpoints = [a * b >> 32 for a in (self.low, self.high) for b in (other.low, other.high)]
        product = self.value.builder.add_call(HIGH_PRODUCT, self.value, other.value)
        return Word(product, min(endpoints) - HIGH_PRODUCT_ERROR, max(endpoints))

    def normalize_magnitude(self) -> tuple[Word, int]:
        """Return the word times the largest power of two that fits an int32, and that exponent."""
        bits = min(max(31 - self.magnitude.bit_length(), 0), 30)
        return self * 2**bits, bits

    def narrow_range(self, low: int, high: int) -> Word:
        """Return the same value with its range narrowed to the proven bounds `low` and `high`."""
        return Word(self.value, max(self.low, low), min(self.high, high))

    def clamp_to_range(self, low: int, high: int) -> Word:
        x = self.value
        if high <= self.low or low >= self.high or low == high:
            return Word.from_constant(x.builder, high if high <= self.low else low)
        if low == 0 > self.low and high < self.high:  # one unsigned comparison tests both bounds
            endpoints = (x < 0).select(0, x.builder.add_constant(high, Type.I32))
            x = (x.cast(Type.U32) > high).select(endpoints, x)
        else:
            x = (x > high).select(high, x) if high < self.high else x
            x = (x < low).select(low, x) if low > self.low else x
        return Word(x, max(self.low, low), min(self.high, high))

    def _coerce_operand(self, other: Word | int) -> Word:
        return other if isinstance(other, Word) else Word.from_constant(self.value.builder, other)


def extract_low_bits(value: Value, bits: int) -> Value:
    """Return the lowest `bits` bits of `value` as a uint32."""
    return value.cast(Type.U32) & (1 << bits) - 1


def _build_high_product(a: Value, b: Value) -> Value:
    a_low, b_low = (extract_low_bits(factor, 16).cast(Type.I32) for factor in (a, b))
    a_high, b_high = a >> 16, b >> 16
    return a_high * b_high + (a_high * b_low >> 16) + (a_low * b_high >> 16)


HIGH_PRODUCT = define_function(
    "high_product",
    (Type.I32, Type.I32),
    _build_high_product,
    "a * b / 2^32, less than 3 too low. It needs no long multiply.",
)
