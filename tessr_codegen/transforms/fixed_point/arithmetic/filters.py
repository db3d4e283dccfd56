"""Filters on int32 words. Each carries its rounding remainder forward, so none stalls or cycles."""

import math
from fractions import Fraction

import numpy as np

from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.parameters import Parameter
from tessr_codegen.ir.state.filters import Filter
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.expand_filters import DelayLine
from tessr_codegen.transforms.fixed_point.arithmetic.affine_forms import (
    TWO,
    AffineForm,
    ScaledWord,
    compute_scale_exponent,
    round_to_format,
)
from tessr_codegen.transforms.fixed_point.arithmetic.words import (
    FULL_SCALE,
    INT32_MAX,
    Word,
    extract_low_bits,
)

_UNSET = -INT32_MAX - 1
"""The word in a state variable before the filter's first step."""
_STATE_BITS = 29
_SPLIT_BITS = 15
_GAIN_BITS = 16


class FilterLowering:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._delay_lines: dict[Value, DelayLine] = {}
        self._gains: dict[Parameter, Parameter] = {}

    def lower_filter(
        self, name: str, parameters: Filter, x: ScaledWord, is_waiting: Value
    ) -> AffineForm:
        """Filter `x`. The state keeps its reset values while the condition `is_waiting` holds."""
        x = ScaledWord(x.word, x.scale, x.offset, np.max(x.error))  # its history is in any box
        if parameters.kind == "integral":
            return self._lower_integral(name, parameters, x, is_waiting)
        if x.word.low == x.word.high:
            return x.form
        if parameters.kind == "lowpass":
            return self._lower_lowpass(name, parameters, x, is_waiting)
        if parameters.kind == "mean":
            return self._lower_mean(name, parameters.length, x, is_waiting)
        x = x if x.word.low > _UNSET else _rescale_span(x, _STATE_BITS)
        word = self._delay_word(name, x.word, parameters.length, is_waiting)
        return AffineForm.from_word(word, x.scale, x.offset, x.error)

    def _add_variable(self, name: str, initial: int, type_: Type = Type.I32) -> Value:
        return self._builder.add_state_variable(name, self._builder.add_constant(initial, type_))

    def _delay_word(self, name: str, word: Word, steps: int, is_waiting: Value) -> Word:
        stored = is_waiting.select(_UNSET, word.value)
        if stored not in self._delay_lines:
            unset = self._builder.add_constant(_UNSET, Type.I32)
            self._delay_lines[stored] = DelayLine(name, stored, unset, lambda tap: tap.eq(unset))
        tap = self._delay_lines[stored].read_tap(steps)
        return Word(is_waiting.select(word.value, tap), word.low, word.high)

    def _lower_lowpass(
        self, name: str, parameters: Filter, x: ScaledWord, is_waiting: Value
    ) -> AffineForm:
        """Add `factor*(x - level)` exactly to the number `level*2**shift + remainder`.

        `level` moves towards `x` and never past it, so it stays in the range of `x` and reaches a
        constant `x` exactly. It is within one step of the filter with gain `factor/2**shift`.
        """
        x = _rescale_span(x, _STATE_BITS)
        factor, shift, gain_error = self._lower_gain(parameters)
        stored = self._add_variable(name, _UNSET)
        remainder = self._add_variable(f"{name}_remainder", 0, Type.U32)
        level = stored.eq(_UNSET).select(x.word.value, stored)
        difference = x.word.value - level
        # The product takes 46 bits, so it is computed in two parts.
        low = extract_low_bits(difference, _SPLIT_BITS) * factor.cast(Type.U32) + remainder
        high = (difference >> _SPLIT_BITS) * factor
        level += high + (low >> _SPLIT_BITS).cast(Type.I32) >> shift - _SPLIT_BITS
        self._builder.update_state_variable(stored, is_waiting.select(_UNSET, level))
        self._builder.update_state_variable(
            remainder, extract_low_bits((high.cast(Type.U32) << _SPLIT_BITS) + low, shift)
        )
        gain_error += TWO**-50
        error = x.error + float(abs(x.scale) * (1 + gain_error * (x.word.high - x.word.low)))
        return AffineForm.from_word(Word(level, x.word.low, x.word.high), x.scale, x.offset, error)

    def _lower_gain(self, parameters: Filter) -> tuple[Value, int, Fraction]:
        """Return the gain as `factor/2**shift`, with its relative error for any calibration."""
        parameter = parameters.calibratable_gain
        max_gain = parameters.gain if parameter is None else parameter.stored_limits[1]
        shift = min(_GAIN_BITS - math.frexp(max_gain)[1], 31)
        if parameter is None:
            factor = max(round(max_gain * 2**shift), 1)
            error = abs(Fraction(max_gain) * 2**shift - factor) / factor
            return self._builder.add_constant(factor, Type.I32), shift, error
        if parameter not in self._gains:
            self._gains[parameter] = parameter.store_as(Type.I32, 2.0**-shift, 0.0)
        stored = self._gains[parameter]
        value = self._builder.add_node("parameter", Type.I32, attr=stored)
        return value, shift, Fraction(1, stored.stored_limits[0])

    def _lower_mean(self, name: str, length: int, x: ScaledWord, is_waiting: Value) -> AffineForm:
        """Keep the exact sum of the window."""
        if x.word.magnitude * length > FULL_SCALE:
            x = _rescale_span(x, 30 - length.bit_length(), from_zero=True)
        stored, seed = self._add_variable(name, _UNSET), x.word * length
        oldest = self._delay_word(name, x.word, length, is_waiting)
        total = stored.eq(_UNSET).select(seed.value, stored) - oldest.value + x.word.value
        self._builder.update_state_variable(stored, is_waiting.select(_UNSET, total))
        word = Word(total, seed.low, seed.high)
        return AffineForm.from_word(word, x.scale / length, x.offset, x.error)

    def _lower_integral(
        self, name: str, parameters: Filter, x: ScaledWord, is_waiting: Value
    ) -> AffineForm:
        """Add `x` exactly to the number `total*2**shift + remainder`, whose scale has the gain."""
        form, low = x.form, Fraction(parameters.low)
        span, gain = Fraction(parameters.high) - low, Fraction(parameters.gain)
        unit = abs(x.scale if form.terms else form.offset) or Fraction(1)
        span_exponent = compute_scale_exponent(span / gain / unit, 2**_STATE_BITS)
        size = (form.term_bound + abs(form.offset)) / unit
        exponent = max(compute_scale_exponent(size, 2**_STATE_BITS), span_exponent - 30)
        step = round_to_format(self._builder, form, unit * TWO**exponent, Fraction(0), 0.0)
        shift = max(span_exponent - exponent, 0)
        scale = step.scale * gain * 2**shift
        top = math.floor(span / scale)
        initial = min(round((Fraction(parameters.initial) - low) / scale), top)
        total = Word(self._add_variable(name, initial), 0, top)
        remainder = Word(self._add_variable(f"{name}_remainder", 0), 0, 2**shift - 1)
        increment = step.word + remainder
        updated = (total + (increment >> shift)).clamp_to_range(0, top)
        for variable, value in (
            (total.value, updated.value),
            (remainder.value, extract_low_bits(increment.value, shift).cast(Type.I32)),
        ):
            self._builder.update_state_variable(variable, is_waiting.select(variable, value))
        # The errors of `x` accumulate, so only the limits bound the result's error.
        return AffineForm.from_word(updated, scale, low, float(span))


def _rescale_span(x: ScaledWord, bits: int, *, from_zero: bool = False) -> ScaledWord:
    """Shift the word so that its range spans about, and at most, `2**bits` steps."""
    shift = (x.word.high - x.word.low).bit_length() - bits
    if shift > 0:
        error = x.error + float(abs(x.scale) * (2**shift - 1))
        x = ScaledWord(x.word >> shift, x.scale * 2**shift, x.offset, error)
        if not from_zero:
            return x
    word = x.word - Word.from_constant(x.word.value.builder, x.word.low)
    factor = 2 ** max(-shift, 0)
    return ScaledWord(word * factor, x.scale / factor, x.offset + x.scale * x.word.low, x.error)
