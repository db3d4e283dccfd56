"""Lowering of discontinuous operations: comparisons, floor and angle reduction."""

import math
import operator
from fractions import Fraction
from typing import Any

import numpy as np

from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.node import Origin
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.fixed_point.arithmetic.affine_forms import (
    TWO,
    AffineForm,
    ScaledWord,
    compute_scale_exponent,
    materialize_at_scale,
    materialize_exactly,
    materialize_word,
    select_shift_and_factor,
)
from tessr_codegen.transforms.fixed_point.arithmetic.words import Word, extract_low_bits

TWO_PI = Fraction("6.283185307179586476925286766559005768394338798750211641949889")
_ANGLE_BITS = 30
_MAX_RELATIVE_TIE_WIDTH = 2.0**-10


def compare_with_zero(
    builder: Builder, op: str, form: AffineForm, tolerance: float, is_smooth: bool
) -> tuple[Value, Any]:
    """Return the condition `form op 0`, and the distance from zero within which it may be wrong."""
    if not form.terms:
        return builder.add_constant(getattr(operator, op)(form.offset, 0), Type.BOOL), form.error
    scaled = materialize_exactly(builder, form) if len(form.terms) > 1 else None
    scaled = scaled or materialize_word(builder, form, tolerance)
    band = _compute_tie_band(scaled, form.magnitude) if is_smooth else Fraction(0)
    first, last = scaled.get_word_range(-band, band)
    word = scaled.word
    if op in ("eq", "ne"):
        if max(first, word.low) > min(last, word.high):
            is_zero = builder.add_constant(False, Type.BOOL)
        elif first == last:
            is_zero = word.value.eq(first)
        else:
            is_zero = _build_at_most(word, last) & ~_build_at_most(word, first - 1)
        condition = is_zero if op == "eq" else ~is_zero
    elif scaled.scale > 0:
        condition = _build_at_most(word, last if op == "le" else first - 1)
    else:
        condition = ~_build_at_most(word, first - 1 if op == "le" else last)
    uncertainty = scaled.error + float(band)
    if np.all(np.isfinite(uncertainty)):  # exact if no word lies that close to zero
        first, last = scaled.get_word_range(
            -Fraction(np.max(uncertainty)), Fraction(np.max(uncertainty))
        )
        uncertainty = uncertainty if first <= last else 0.0
    return condition, uncertainty


def _build_at_most(word: Word, limit: int) -> Value:
    if word.low <= limit < word.high:
        return word.value <= limit
    return word.value.builder.add_constant(limit >= word.high, Type.BOOL)


def _compute_tie_band(scaled: ScaledWord, size: float) -> Fraction:
    """Return the distance from a discontinuity within which a value is treated as lying on it.

    Inputs such as zero often lie exactly on a discontinuity and seldom just beside it, so the band
    is the error bound of `scaled`, provided that is small relative to `size`.
    """
    error = float(np.max(scaled.error))
    return Fraction(error) if error <= _MAX_RELATIVE_TIE_WIDTH * size else Fraction(0)


def lower_floor(
    builder: Builder, form: AffineForm, tolerance: float, is_smooth: bool
) -> tuple[AffineForm, Any]:
    """Return the floor of `form`, and the error bound of the operand."""
    if not form.terms:
        return AffineForm({}, Fraction(math.floor(form.offset))), form.error
    scaled = materialize_exactly(builder, form, Fraction(1))
    if scaled is None:
        exponent = max(compute_scale_exponent(form.term_bound + 2), -29)
        scaled = materialize_at_scale(builder, form, TWO**exponent, tolerance)
    band = _compute_tie_band(scaled, 1) if is_smooth else Fraction(0)
    offset, error = scaled.offset + band, scaled.error + float(band)
    if scaled.scale >= 1:
        return AffineForm.from_word(scaled.word, scaled.scale, Fraction(math.floor(offset))), error
    divisor = int(1 / scaled.scale)
    quotient, remainder = divmod(math.floor(offset * divisor), divisor)
    word = scaled.word + remainder
    if divisor.bit_count() == 1:
        word >>= divisor.bit_length() - 1
    else:
        x = word.value
        if word.low < 0:  # C rounds a quotient towards zero
            x = (x < 0).select(x - (divisor - 1), x)
        word = Word(x / divisor, word.low // divisor, word.high // divisor)
    return AffineForm.from_word(word, Fraction(1), Fraction(quotient)), error


def reduce_angle(builder: Builder, form: AffineForm, tolerance: float) -> ScaledWord:
    """Reduce `form` modulo 2*pi to a 32-bit binary angle, using unsigned wraparound."""
    step = TWO_PI / 2**32
    total, offset, error = builder.add_constant(0, Type.U32), form.offset, Fraction(4)
    for word, coefficient in form.terms.items():
        ratio = coefficient / step % 2**32
        term_tolerance = tolerance / float(step) / len(form.terms)
        bits, factor, bias, rounding_error = select_shift_and_factor(word, ratio)
        parts = [((word >> bits).value.cast(Type.U32), factor)]
        for width in (16, 8):
            if rounding_error > term_tolerance:
                parts, bias, rounding_error = (
                    _split_into_bit_fields(word, ratio, width),
                    Fraction(0),
                    Fraction(2**width * 16, width),
                )
        for bit_field, factor in parts:
            term = bit_field * (factor % 2**32)
            total = term if total.constant == 0 else total + term
        offset, error = offset + bias * step, error + rounding_error
    word = Word((total >> 32 - _ANGLE_BITS).cast(Type.I32), 0, 2**_ANGLE_BITS - 1)
    word.value.add_origin(Origin(scale=math.tau / 2**_ANGLE_BITS))
    return ScaledWord(
        word,
        TWO_PI / 2**_ANGLE_BITS,
        offset % TWO_PI,
        form.error + float(error * step) + form.magnitude * 1e-58,
    )


def _split_into_bit_fields(word: Word, ratio: Fraction, width: int) -> list[tuple[Value, int]]:
    """Split `word` into `width`-bit fields, each with its own factor to limit rounding error."""
    bit_fields = []
    for start in range(0, max(word.magnitude.bit_length(), 1), width):
        shifted = word >> start
        is_last = start + width >= word.magnitude.bit_length()
        bit_field = (
            shifted.value.cast(Type.U32) if is_last else extract_low_bits(shifted.value, width)
        )
        bit_fields.append((bit_field, round(ratio * 2**start)))
    return bit_fields
