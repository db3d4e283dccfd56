"""Products of two words: one multiply instruction if that is accurate enough, otherwise three."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from tessr_codegen.transforms.fixed_point.arithmetic.affine_forms import (
    TWO,
    AffineForm,
    ScaledWord,
    compute_scale_exponent,
)
from tessr_codegen.transforms.fixed_point.arithmetic.words import (
    FULL_SCALE,
    HIGH_PRODUCT_ERROR,
    INT32_MAX,
)

_MAX_FRACTION_BITS = 20


def multiply_words(
    first: ScaledWord, second: ScaledWord, magnitudes: tuple[Any, Any], tolerance: Any
) -> AffineForm:
    """Multiply `first` by `second`; `magnitudes` bounds the real operands in each box."""

    def is_accurate(a: ScaledWord, b: ScaledWord) -> bool:
        added = magnitudes[0] * (b.error - second.error) + magnitudes[1] * (a.error - first.error)
        return not np.any(added > tolerance)

    candidates = list(_generate_product_candidates(first, second))
    a, b, product = next(
        (candidate for candidate in candidates if is_accurate(*candidate[:2])), candidates[-1]
    )
    error = magnitudes[0] * b.error + magnitudes[1] * a.error + a.error * b.error + product.error
    return AffineForm(
        product.terms, product.offset, np.nan_to_num(error, nan=np.inf, posinf=np.inf)
    )


def _generate_product_candidates(
    first: ScaledWord, second: ScaledWord
) -> Iterator[tuple[ScaledWord, ScaledWord, AffineForm]]:
    """Yield the rescaled operands and their product, whose error excludes the operands' errors."""
    if (exact := _find_exact_operands(first, second)) is not None:
        a, b = exact
        yield a, b, AffineForm.from_word(a.word * b.word, a.scale * b.scale)
    for should_round, may_refine in ((False, False), (True, False), (True, True)):
        if (shifts := _select_shifts(first, second, may_refine)) is not None:
            a, b = (
                _fold_offset(first, shifts[0], should_round),
                _fold_offset(second, shifts[1], should_round),
            )
            if a.word.magnitude * b.word.magnitude <= INT32_MAX:
                yield a, b, AffineForm.from_word(a.word * b.word, a.scale * b.scale)
    a, b = (
        _fold_offset(x, max(compute_scale_exponent(_compute_magnitude(x) + 1), -30), True)
        for x in (first, second)
    )
    step = a.scale * b.scale * 2**32
    half = step * HIGH_PRODUCT_ERROR / 2
    # Correcting the bias would add an offset, which costs the next product an addition.
    yield a, b, AffineForm.from_word(a.word.multiply_high(b.word), step, error=abs(float(2 * half)))


def _find_exact_operands(
    first: ScaledWord, second: ScaledWord
) -> tuple[ScaledWord, ScaledWord] | None:
    """Fold both offsets exactly into the words (w - 125.4 becomes 5*w - 627), if that fits."""
    operands = []
    for x in (first, second):
        steps = x.offset / x.scale
        if x.word.magnitude * steps.denominator + abs(steps.numerator) > INT32_MAX:
            return None
        operands.append((x, steps))
    if math.prod(_compute_magnitude(x) * steps.denominator for x, steps in operands) > INT32_MAX:
        return None
    a, b = (
        ScaledWord(
            x.word * s.denominator + s.numerator, x.scale / s.denominator, Fraction(0), x.error
        )
        for x, s in operands
    )
    return a, b


def _compute_magnitude(x: ScaledWord) -> Fraction:
    """Return the largest magnitude of `x.word` after its offset is added."""
    return max(abs(end + x.offset / x.scale) for end in (x.word.low, x.word.high))


def _select_shifts(
    first: ScaledWord, second: ScaledWord, may_refine: bool
) -> tuple[int, int] | None:
    """Return the operand shifts that minimize the error while the product fits an int32.

    With `may_refine`, a shift can be negative: it adds fraction bits for an offset between steps.
    """
    magnitudes = [float(_compute_magnitude(x)) for x in (first, second)]
    min_shifts = [
        -_MAX_FRACTION_BITS if may_refine and not _has_integer_offset(x) else 0
        for x in (first, second)
    ]
    options = []
    for shift in range(min_shifts[0], math.ceil(math.log2(magnitudes[0] + 1)) + 1):
        max_other_magnitude = INT32_MAX / (magnitudes[0] / 2**shift + 2) - 2
        if max_other_magnitude >= 1:
            other_shift = (
                max(math.ceil(math.log2(magnitudes[1] / max_other_magnitude)), min_shifts[1])
                if magnitudes[1]
                else 0
            )
            if first is second:  # a square needs only one shift
                shift = other_shift = max(shift, other_shift)
            rounding_error = (
                _compute_shift_error(first, shift) * magnitudes[1]
                + _compute_shift_error(second, other_shift) * magnitudes[0]
            )
            options.append((rounding_error, shift, other_shift))
    return min(options)[1:] if options else None


def _has_integer_offset(x: ScaledWord) -> bool:
    return (x.offset / x.scale).denominator == 1


def _compute_shift_error(x: ScaledWord, shift: int) -> float:
    return 2.0**shift - _has_integer_offset(x)


def _fold_offset(x: ScaledWord, shift: int, should_round: bool) -> ScaledWord:
    """Fold the offset of `x` into its word, at `2**shift` times the scale.

    If `should_round` is false, a small offset is dropped to save the addition.
    """
    if shift < 0:
        # The word and the offset can be large where their sum is small.
        if max(x.word.magnitude, abs(x.offset / x.scale)) * 2**-shift > FULL_SCALE:
            # Only integer steps move into the word, so the offset's fraction is not rounded yet.
            x = x.change_offset(x.offset - round(x.offset / x.scale) * x.scale)
        return _fold_offset(_add_fraction_bits(x, shift), 0, True)
    steps, divisor = x.offset / x.scale, 2**shift
    if not should_round and abs(steps) < divisor / 4:
        added, word = 0, x.word >> shift
    elif _compute_magnitude(x) + divisor <= INT32_MAX and abs(steps) + divisor <= INT32_MAX:
        added = round(steps + Fraction(divisor - 1, 2))
        word = x.word + added >> shift
    else:
        added = round(steps / divisor + Fraction(divisor - 1, 2 * divisor)) * divisor
        word = (x.word >> shift) + added // divisor
    # A shift by more than 31 bits equals a shift by 31: only the sign remains.
    rounding_error = max(abs(steps - added), abs(steps - added + divisor - 1))
    return ScaledWord(
        word, x.scale * divisor, Fraction(0), x.error + abs(float(rounding_error * x.scale))
    )


def _add_fraction_bits(x: ScaledWord, shift: int) -> ScaledWord:
    return ScaledWord(x.word * 2**-shift, x.scale * TWO**shift, x.offset, x.error)
