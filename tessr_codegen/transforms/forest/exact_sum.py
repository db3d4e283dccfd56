"""Emulates a floating-point sum in integers, with identical rounding after every addition.

All leaves are multiples of one small unit, so a wide integer holds every partial sum exactly, even
with cancellation. Rounding to the float's precision only clears the lowest bits.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tessr_codegen.analysis.forest_sums import compute_partial_sum_range
from tessr_codegen.ir.kernels.forest import Forest
from tessr_codegen.ir.types import Array, Type

_ROUNDED_BITS = {Type.F32: (31,), Type.F64: (31, 62)}
_MIDDLE_BITS = 25


@dataclass(frozen=True)
class SumGrid:
    type: Type
    exponent: int
    """The unit is 2**exponent."""
    rounded_bits: int
    """The bits that rounding clears in the largest sum. They take one word, or two."""

    @property
    def precision(self) -> int:
        return int(np.finfo(self.type.dtype).nmant) + 1

    @property
    def word_shifts(self) -> tuple[int, ...]:
        """The first bit of each word. The lower words have spare bits for carries."""
        middle = (self.rounded_bits + _MIDDLE_BITS,) if self.type is Type.F64 else ()
        return (*range(0, self.rounded_bits, 32), self.rounded_bits, *middle)

    @property
    def word_count(self) -> int:
        return len(self.word_shifts)

    def encode_words(self, values: Array) -> Array:
        """Convert `values` to words on a new axis, lowest first. The top word is signed."""
        units = np.ldexp(values.astype(np.float64), -self.exponent)
        integers = np.array([int(unit) for unit in units.ravel().tolist()], dtype=object)
        bounds = pairwise((*self.word_shifts, self.word_shifts[-1] + 32))
        words = [integers % (1 << end) >> start for start, end in bounds]
        return np.stack(words, axis=-1).astype(np.uint32).reshape(*values.shape, -1)


def find_sum_grid(forest: Forest) -> SumGrid | None:
    """Return the grid for the sum of `forest`, or None if there is no exact one.

    There is none if the leaves span too many magnitudes, or if a sum could be -0 or subnormal.
    """
    type_ = forest.result_type
    if not type_.is_float:
        return None
    limits = np.finfo(type_.dtype)
    low, high = compute_partial_sum_range(forest)
    largest = float(np.maximum(-low, high).max()) * (1 + (len(low) + 1) * float(limits.eps))
    max_exponent = int(np.frexp(largest)[1])
    if not np.isfinite(largest) or max_exponent >= limits.maxexp or _can_be_negative_zero(forest):
        return None
    values = np.concatenate([forest.base, *(tree.leaves.ravel() for tree in forest.trees)])
    for rounded_bits in _ROUNDED_BITS[type_]:
        exponent = max_exponent - (limits.nmant + 1) - rounded_bits
        if exponent < limits.minexp:
            break
        units = np.ldexp(values.astype(np.float64), -exponent)
        if ((units == np.rint(units)) & ((units != 0) | (values == 0))).all():
            return SumGrid(type_, exponent, rounded_bits)
    return None


def _can_be_negative_zero(forest: Forest) -> bool:
    """Return whether a sum can be -0, which requires every addend to be -0."""
    possible = (forest.base == 0) & np.signbit(forest.base)
    for tree in forest.trees:
        results = slice(tree.output, tree.output + tree.leaves.shape[1])
        possible[results] &= ((tree.leaves == 0) & np.signbit(tree.leaves)).any(axis=0)
    return bool(possible.any())
