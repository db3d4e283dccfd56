"""Piecewise polynomial approximation of a curve over a word's range, with a proven error bound."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from tessr_codegen.analysis.intervals import Interval
from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.node import NO_ORIGIN, LookupTable, Origin
from tessr_codegen.ir.types import Array, Type, find_narrowest_integer_type
from tessr_codegen.transforms.fixed_point.arithmetic.affine_forms import (
    TWO,
    AffineForm,
    compute_scale_exponent,
)
from tessr_codegen.transforms.fixed_point.arithmetic.words import (
    HIGH_PRODUCT_ERROR,
    INT32_MAX,
    Word,
)
from tessr_codegen.transforms.fixed_point.curves import Curve, enclose_fraction
from tessr_codegen.transforms.fixed_point.scale_inference import infer_scales

_WIDE_POSITION_BITS = 31
"""The bits of the segment position t in wide mode, where a product takes three multiplies."""
_MAX_SEARCHED_SEGMENTS = 128
_PROOF_CELLS = 4096
_MIN_RELATIVE_TOLERANCE = 2.0**-27
"""The smallest tolerance that 32-bit words can meet, as a fraction of the curve's range."""


@dataclass(frozen=True, eq=False)
class ApproximationTask:
    """The function `curve(word * scale + offset)` to approximate, for words in [`low`, `high`]."""

    curve: Curve
    scale: Fraction
    offset: Fraction
    low: int
    high: int

    def evaluate_words(self, words: Array) -> Array:
        return self.curve.evaluate_at(words * float(self.scale) + float(self.offset))


@dataclass(frozen=True, eq=False)
class PiecewisePolynomial:
    """Segment i covers `2**bits[i]` words from `starts[i]`; t runs from 0 to 1 across it."""

    task: ApproximationTask
    starts: Array
    bits: Array
    degree: int
    is_uniform: bool
    """True if a shift locates the segment, False if a binary search does."""
    is_wide: bool = False

    def sample_words(self, fractions: Array) -> Array:
        """Return the words at `fractions` of the reachable part of each segment."""
        first = np.maximum(self.starts, self.task.low)[:, None]
        last = np.minimum(self.starts + 2**self.bits - 1, self.task.high)[:, None]
        return np.asarray(np.rint(first + (last - first) * fractions))

    def compute_position(self, words: Array) -> Array:
        return np.asarray((words - self.starts[:, None]) / 2.0 ** self.bits[:, None])

    def fit_coefficients(self, shift: Array | float = 0.0) -> Array:
        """Return each segment's coefficients in `t - shift`, interpolating at Chebyshev nodes."""
        count = self.degree + 1
        words = self.sample_words((1 - np.cos((np.arange(count) + 0.5) * np.pi / count)) / 2)
        powers = (self.compute_position(words) - shift)[..., None] ** np.arange(count)
        values = np.nan_to_num(self.task.evaluate_words(words))
        middle = values[:, :1]  # subtracted, so that a one-word segment gets a constant
        coefficients = (np.linalg.pinv(powers, 1e-10) @ (values - middle)[..., None])[..., 0]
        coefficients[:, :1] += middle
        return np.asarray(coefficients)

    @cached_property
    def unshifted_coefficients(self) -> Array:
        return self.fit_coefficients()

    @cached_property
    def approximation_error(self) -> Array:
        """The sampled error of each segment's unquantized polynomial."""
        words = self.sample_words((1 - np.cos(np.linspace(0, np.pi, 4 * self.degree + 5))) / 2)
        actual = _evaluate_polynomial(self.unshifted_coefficients, self.compute_position(words))
        return np.asarray(
            np.nan_to_num(np.abs(actual - self.task.evaluate_words(words)), nan=np.inf).max(1)
        )

    @cached_property
    def result_format(self) -> tuple[Fraction, Fraction]:
        """The scale and offset of the result. A nonzero offset costs a product one addition."""
        constant_terms = self.unshifted_coefficients[:, 0]
        max_variation = np.abs(self.unshifted_coefficients[:, 1:]).max(axis=0).sum()
        needs_offset = np.abs(constant_terms).min() > 16 * (np.ptp(constant_terms) + max_variation)
        offset = (
            float(np.float32(constant_terms[0]))
            if needs_offset and abs(constant_terms[0]) < 1e38
            else 0.0
        )
        magnitude = 1.05 * (np.abs(constant_terms - offset).max() + max_variation)
        return TWO ** compute_scale_exponent(Fraction(magnitude)), Fraction(offset)

    @cached_property
    def max_slope(self) -> float:
        """The approximate maximum derivative with respect to t, in steps of the result."""
        slopes = np.abs(self.unshifted_coefficients) @ np.arange(self.degree + 1)
        return float(slopes.max() / float(self.result_format[0]))

    @cached_property
    def t_bits(self) -> int:
        """The bit width of t that balances its truncation error against coefficient rounding."""
        if self.is_wide:
            return _WIDE_POSITION_BITS
        balance = round(math.log2(self.max_slope / (3 * self.degree - 2) + 4) / 2)
        return min(balance, int(self.bits.max()))

    @property
    def shift(self) -> Array:
        """Half the maximum error of truncating t to `t_bits`, per segment."""
        return np.asarray(np.maximum(2.0**-self.t_bits - 2.0 ** -self.bits[:, None], 0) / 2)

    @property
    def truncation_error(self) -> float:
        """The maximum error of the shifts in Horner's scheme, in steps of the result."""
        if self.is_wide:
            return 2 * HIGH_PRODUCT_ERROR * self.degree
        return float((self.degree - 1) * 2**self.t_bits)

    @property
    def expected_error(self) -> float:
        rounding = self.degree * (1 if self.is_wide else 2**self.t_bits) / 2
        steps = self.truncation_error + rounding + self.max_slope * float(self.shift.max())
        return float(self.approximation_error.max() + steps * float(self.result_format[0]))

    @cached_property
    def units(self) -> Array:
        """The scale of each coefficient, in steps of the result."""
        return np.array([1] + [1 if self.is_wide else 2**self.t_bits] * self.degree)

    @cached_property
    def coefficients(self) -> Array:
        scale, offset = self.result_format
        real = self.fit_coefficients(self.shift)
        real[:, 0] -= float(offset)
        return np.asarray(np.rint(real / float(scale) / self.units), np.int64)

    @cached_property
    def proven_error(self) -> float:
        """An error bound from the mean value theorem, applied to many cells of each segment."""
        task, (scale, offset) = self.task, self.result_format
        edges = self.sample_words(np.linspace(0, 1, max(_PROOF_CELLS // len(self.starts), 64) + 1))
        first, last = edges[:, :-1], np.maximum(edges[:, 1:] - 1, edges[:, :-1])
        last[:, -1] = edges[:, -1]
        middle = np.floor(first / 2 + last / 2)
        polynomial = self.coefficients * self.units * float(scale)
        derivative = polynomial[:, 1:] * np.arange(1, self.degree + 1)

        def enclose_arguments(low: Array, high: Array) -> tuple[Interval, Interval]:
            t = Interval(
                self.compute_position(low), self.compute_position(high)
            ) - Interval.from_point(self.shift)
            return Interval(low, high) * enclose_fraction(task.scale) + enclose_fraction(
                task.offset
            ), t

        x, t = enclose_arguments(middle, middle)
        approximation = _enclose_polynomial(polynomial, t) + float(offset)
        at_middle = (task.curve.compute_enclosure(x, with_slope=False)[0] - approximation).magnitude
        x, t = enclose_arguments(first, last)
        values, slope = task.curve.compute_enclosure(x)
        slope_difference = slope * enclose_fraction(task.scale) - _enclose_polynomial(
            derivative, t
        ) * Interval.from_point(2.0 ** -self.bits[:, None])
        by_slope = at_middle + np.where(
            last > first, slope_difference.magnitude * (last - middle), 0
        )
        by_value = (values - (_enclose_polynomial(polynomial, t) + float(offset))).magnitude
        position_error = (
            _enclose_polynomial(derivative, t.widen_absolute(self.shift)).magnitude * self.shift
        )
        return float(
            (np.fmin(by_slope, by_value) + position_error).max()
            + self.truncation_error * float(scale)
        )

    def build_call(self, word: Word, name: str) -> AffineForm:
        """Emit the approximation at `word`, in the task's range, with only the table's error."""
        function_builder = Builder()
        result = self._build_value(
            Word(function_builder.add_input(0, Type.I32), self.task.low, self.task.high)
        )
        description = (
            f"degree {self.degree} on {len(self.starts)} segment{'s' * (len(self.starts) > 1)}"
        )
        function = function_builder.build_function(
            "curve", (Type.I32,), result.value, f"{name}: {description}"
        )
        function = replace(function, nodes=infer_scales(function.nodes, [NO_ORIGIN]))
        called = replace(result, value=word.value.builder.add_call(function, word.value))
        return AffineForm.from_word(called, *self.result_format, self.proven_error)

    def _build_value(self, word: Word) -> Word:
        builder = word.value.builder
        with builder.use_origin(Origin(term="segment index")):
            segment = self._find_segment(word.value)
        with builder.use_origin(Origin(term="t, the fraction of the segment")):
            fraction = self._build_fraction(word.value, segment) >> 32 - self.t_bits
        fraction.add_origin(Origin(scale=2.0**-self.t_bits))
        t = Word(fraction.cast(Type.I32), 0, 2**self.t_bits - 1)
        *rest, total = (
            _build_lookup(f"coefficients of t^{power}", column, segment)
            for power, column in enumerate(self.coefficients.T)
        )
        for power, coefficient in reversed(list(enumerate(rest))):
            with builder.use_origin(Origin(term=f"the terms from t^{power}")):
                if self.is_wide:
                    total = coefficient + total.multiply_high(t) * 2
                else:
                    total = coefficient + (total * t >> (self.t_bits if power else 0))
            scale = float(self.result_format[0] * int(self.units[power]))
            total.value.add_origin(Origin(scale=scale))
        return total

    @cached_property
    def _start_table(self) -> LookupTable:
        """The segment starts, padded to a power of two for the bisection."""
        padding = 2 ** (len(self.starts) - 1).bit_length() - len(self.starts)
        padded = np.pad(self.starts, (0, padding), constant_values=INT32_MAX)
        return LookupTable("where each segment starts", padded.astype(np.int32))

    def _find_segment(self, word: Value) -> Value:
        builder, bits = word.builder, int(self.bits[0])
        segment = builder.add_constant(0, Type.U32)
        if self.is_uniform:
            if len(self.starts) > 1:
                first = int(self.starts[0]) >> bits
                segment = ((word >> bits) - first if first else word >> bits).cast(Type.U32)
            return segment
        for level in reversed(range((len(self.starts) - 1).bit_length())):
            next_segment = segment + 2**level
            segment = (word >= builder.add_lookup(self._start_table, next_segment)).select(
                next_segment, segment
            )
        return segment

    def _build_fraction(self, word: Value, segment: Value) -> Value:
        """Return the position of `word` in `segment`, as a 32-bit fraction."""
        if self.is_uniform:
            return word.cast(Type.U32) << 32 - int(self.bits[0])
        builder, starts = word.builder, self._start_table
        shifts = LookupTable("32 less the bits of each segment", (32 - self.bits).astype(np.uint8))
        segment_offset = word.cast(Type.U32) - builder.add_lookup(starts, segment).cast(Type.U32)
        return segment_offset << builder.add_lookup(shifts, segment).cast(Type.U32)


def design_table(
    task: ApproximationTask, tolerance: float, max_segments: int
) -> PiecewisePolynomial:
    """Return the cheapest table expected to meet `tolerance`, or else the most accurate one."""
    extent = float(np.ptp(task.evaluate_words(np.linspace(task.low, task.high, 257))))
    tolerance = max(tolerance, _MIN_RELATIVE_TOLERANCE * extent)
    rejected = []
    for table in _generate_candidates(task, tolerance, max_segments):
        if table.expected_error <= tolerance:
            return table
        rejected.append(table)
    return min(rejected, key=lambda table: table.expected_error)


def _generate_candidates(
    task: ApproximationTask, tolerance: float, max_segments: int
) -> Iterator[PiecewisePolynomial]:
    """Yield candidate tables for `task` in order of increasing cycle count."""
    coarsest = min(max((task.high - task.low).bit_length(), 1), 30)
    for degree, is_wide in ((1, False), (2, False), (3, False), (2, True), (3, True)):
        bits = coarsest
        while bits >= 1 and (task.high >> bits) - (task.low >> bits) < max_segments:
            starts = np.arange(task.low >> bits, (task.high >> bits) + 1) << bits
            table = PiecewisePolynomial(
                task, starts, np.full(len(starts), bits), degree, True, is_wide
            )
            yield table
            # Halving the segments divides the error by at most about 2**(degree + 1).
            excess = min(
                max(float(table.approximation_error.max()) / max(tolerance, 1e-300), 1), 1e30
            )
            bits -= max(int(math.log2(excess) / (degree + 1)) - (len(starts) < 4), 1)
    for degree, is_wide in ((2, False), (3, True)):
        yield replace(_segment_adaptively(task, degree, 0.7 * tolerance), is_wide=is_wide)


def _segment_adaptively(
    task: ApproximationTask, degree: int, tolerance: float
) -> PiecewisePolynomial:
    starts = np.arange(task.low, task.high + 1, 2**30)
    bits = np.full(len(starts), 30)
    while True:
        bits[-1] = min(bits[-1], max((task.high - int(starts[-1])).bit_length(), 1))
        table = PiecewisePolynomial(task, starts, bits, degree, False)
        errors = np.where(bits > 1, table.approximation_error, 0)
        # Split the largest errors first, in case the segment limit is reached.
        inaccurate = np.flatnonzero(errors > max(tolerance, errors.max() / 8))
        inaccurate = inaccurate[np.argsort(-errors[inaccurate], kind="stable")][
            : _MAX_SEARCHED_SEGMENTS - len(starts)
        ]
        if not inaccurate.size:
            return table
        bits = bits - np.isin(np.arange(len(bits)), inaccurate)
        starts, bits = (
            np.append(starts, starts[inaccurate] + 2 ** bits[inaccurate]),
            np.append(bits, bits[inaccurate]),
        )
        order = np.argsort(starts)
        starts, bits = starts[order], bits[order]


def _build_lookup(name: str, column: Array, segment: Value) -> Word:
    low, high = int(column.min()), int(column.max())
    if low == high:
        return Word.from_constant(segment.builder, low)
    type_ = find_narrowest_integer_type(low, high)
    table = LookupTable(name, column.astype(np.int32 if type_.bits == 32 else type_.dtype))
    return Word(segment.builder.add_lookup(table, segment).cast(Type.I32), low, high)


def _evaluate_polynomial(coefficients: Array, t: Array) -> Array:
    return np.asarray(np.polynomial.polynomial.polyval(t.T, coefficients.T, tensor=False).T)


def _enclose_polynomial(coefficients: Array, t: Interval) -> Interval:
    total = Interval.from_point(coefficients[:, -1:])
    for power in reversed(range(coefficients.shape[1] - 1)):
        total = total * t + Interval.from_point(coefficients[:, power, None])
    return total
