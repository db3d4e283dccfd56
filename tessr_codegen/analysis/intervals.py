"""Vectorized interval arithmetic with outward rounding. Callers suppress NumPy's warnings."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tessr_codegen.ir.types import Array

EPSILON = 2.0**-52
"""A relative increment that reaches at least the adjacent float64."""


@dataclass(frozen=True)
class Interval:
    """Either both endpoints are finite, or the interval is unbounded and may also contain NaN."""

    low: Any
    high: Any

    __array_ufunc__ = None

    @staticmethod
    def from_bounds(low: Any, high: Any) -> Interval:
        finite = np.isfinite(high - low)
        if np.all(finite):
            return Interval(low, high)
        return Interval(np.where(finite, low, -np.inf), np.where(finite, high, np.inf))

    @staticmethod
    def from_point(value: Any) -> Interval:
        number = np.asarray(value, dtype=np.float64)
        return Interval.from_bounds(number, number)

    @staticmethod
    def from_values(*values: Any) -> Interval:
        return Interval.from_bounds(reduce(np.minimum, values), reduce(np.maximum, values))

    @property
    def is_finite(self) -> Any:
        return np.isfinite(self.low)

    @property
    def width(self) -> Any:
        return (self.high - self.low) * (1 + EPSILON)

    @property
    def magnitude(self) -> Any:
        return np.maximum(-self.low, self.high)

    @property
    def extent(self) -> tuple[float, float]:
        """The minimum of `low` and the maximum of `high` over all elements."""
        return float(np.min(self.low)), float(np.max(self.high))

    def contains(self, value: Any) -> Any:
        return (self.low <= value) & (value <= self.high)

    def widen_relative(self, relative: float) -> Interval:
        """Move each endpoint outward by `relative` times its magnitude, so zero stays zero."""
        return Interval.from_bounds(
            self.low - relative * np.abs(self.low), self.high + relative * np.abs(self.high)
        )

    def widen_absolute(self, distance: Any) -> Interval:
        return self + Interval(-distance, distance)

    def compute_hull(self, other: Interval) -> Interval:
        return Interval(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def clip_to(self, low: Any, high: Any) -> Interval:
        """Clip the endpoints to the proven limits `low` and `high`."""
        return Interval.from_bounds(np.clip(self.low, low, high), np.clip(self.high, low, high))

    def where(self, condition: Any, other: Interval) -> Interval:
        """Return this interval where `condition` is true and `other` elsewhere, like `np.where`."""
        return Interval(
            np.where(condition, self.low, other.low), np.where(condition, self.high, other.high)
        )

    def square(self) -> Interval:
        size = abs(self)
        return size * size

    def __getitem__(self, index: Any) -> Interval:
        return Interval(self.low[index], self.high[index])

    def __neg__(self) -> Interval:
        return Interval(-self.high, -self.low)

    def __abs__(self) -> Interval:
        return Interval.from_bounds(
            np.maximum(np.maximum(self.low, -self.high), 0.0), self.magnitude
        )

    def __add__(self, other: Interval | float) -> Interval:
        other = _to_interval(other)
        return Interval.from_bounds(
            -_add_rounding_up(-self.low, -other.low), _add_rounding_up(self.high, other.high)
        )

    def __sub__(self, other: Interval | float) -> Interval:
        return self + -_to_interval(other)

    def __rsub__(self, other: float) -> Interval:
        return -self + other

    def __mul__(self, other: Interval | float) -> Interval:
        other = _to_interval(other)
        endpoints = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        product = Interval.from_values(*endpoints)
        return product.where(
            self._is_float32() & other._is_float32(), product.widen_relative(EPSILON)
        )

    def __truediv__(self, other: Interval | float) -> Interval:
        other = _to_interval(other)
        endpoints = [a / b for a in (self.low, self.high) for b in (other.low, other.high)]
        return UNBOUNDED.where(
            other.contains(0), Interval.from_values(*endpoints).widen_relative(EPSILON)
        )

    def __rtruediv__(self, other: float) -> Interval:
        return Interval.from_point(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def _is_float32(self) -> Any:
        """Test for float32 endpoints, whose products are exact, so 1 - x * x stays non-negative."""
        return (np.float32(self.low) == self.low) & (np.float32(self.high) == self.high)


UNBOUNDED = Interval(np.float64("-inf"), np.float64("inf"))


def _to_interval(value: Interval | float) -> Interval:
    return value if isinstance(value, Interval) else Interval.from_point(value)


def _add_rounding_up(first: Array, second: Array) -> Any:
    """Return `first + second` rounded up, using Knuth's two-sum to detect downward rounding."""
    total = first + second
    part = total - first
    residual = (first - (total - part)) + (second - part)
    return total + (residual > 0) * (np.abs(total) * EPSILON)
