"""Interval enclosures of the values and derivatives of each real-valued operation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tessr_codegen.analysis.intervals import EPSILON, UNBOUNDED, Interval
from tessr_codegen.ir.operations import OPERATIONS

_LIBRARY_ERROR = 2.0**-40
"""The relative error assumed for NumPy and SciPy float64 functions, far above their claims."""

STEP_FUNCTIONS = frozenset({"floor", "ceil", "trunc", "round", "sign"})

FUNCTION_RANGES = {
    **dict.fromkeys(("sin", "cos", "tanh", "erf"), (-1.0, 1.0)),
    "erfc": (0.0, 2.0),
    "cosh": (1.0, np.inf),
    "expm1": (-1.0, np.inf),
}
"""The range of each bounded function, which also holds after rounding."""


def enclose_values(op: str, *operands: Interval) -> Interval:
    """Enclose the values of `op` on `operands`; unbounded at a pole or domain error."""
    if op in _ARITHMETIC:
        return _ARITHMETIC[op](*operands)
    result = (
        _SPECIAL_ENCLOSURES[op](*operands)
        if op in _SPECIAL_ENCLOSURES
        else _enclose_monotone(op, *operands)
    )
    if op not in STEP_FUNCTIONS:
        result = result.widen_relative(_LIBRARY_ERROR).clip_to(
            *FUNCTION_RANGES.get(op, (-np.inf, np.inf))
        )
    return result.where(operands[0].is_finite & operands[-1].is_finite, UNBOUNDED)


def enclose_derivatives(op: str, *operands: Interval) -> tuple[Interval, ...]:
    """Enclose the partial derivatives of `op` on `operands`; unbounded across a discontinuity."""
    if op in STEP_FUNCTIONS:
        return (_ZERO.where(enclose_values(op, *operands).width == 0, UNBOUNDED),)
    result = _DERIVATIVES[op](*operands)
    return result if isinstance(result, tuple) else (result,)


def compute_continuity_modulus(op: str, error: Any, *operands: Interval) -> Any:
    """Bound the change of `op` when its first operand changes by `error`, at any slope."""
    match op:
        case "floor" | "ceil" | "trunc" | "round":
            return error + 1
        case "sqrt":
            return np.sqrt(error)
        case "cbrt":
            return 2 * np.cbrt(error)
        case "asin" | "acos" | "acosh":
            return np.pi * np.sqrt(error)
        case "pow":
            power = operands[1]
            displacement = np.maximum(error**power.low, error**power.high)
            return np.where((power.low > 0) & (power.high < 1), displacement, np.inf)
    return np.inf


def _enclose_monotone(op: str, x: Interval) -> Interval:
    evaluate = OPERATIONS[op].evaluate
    return Interval.from_values(evaluate(x.low), evaluate(x.high))


def _contains_phase(x: Interval, phase: float, period: float) -> Any:
    """Return whether `x` may contain a point `phase + k * period` for an integer k."""
    quotient = ((x - phase) / period).widen_relative(8 * EPSILON).widen_absolute(8 * EPSILON)
    return np.ceil(quotient.low) <= quotient.high


def _create_sinusoid_enclosure(op: str, peak_phase: float) -> Callable[[Interval], Interval]:
    def enclose_sinusoid(x: Interval) -> Interval:
        endpoint_hull = _enclose_monotone(op, x)
        return Interval(
            np.where(_contains_phase(x, peak_phase - np.pi, 2 * np.pi), -1.0, endpoint_hull.low),
            np.where(_contains_phase(x, peak_phase, 2 * np.pi), 1.0, endpoint_hull.high),
        )

    return enclose_sinusoid


def _enclose_digamma(x: Interval) -> Interval:
    from scipy.special import digamma

    return Interval.from_values(digamma(x.low), digamma(x.high)).widen_absolute(_LIBRARY_ERROR)


def _enclose_gamma(x: Interval) -> Interval:
    """Enclose gamma: between poles, log |gamma| is convex and lies above its tangent at `x.low`."""
    endpoint_hull, slope = _enclose_monotone("gamma", x), _enclose_digamma(x)
    start = OPERATIONS["gamma"].evaluate(x.low)
    tangent_bound = np.where(slope.contains(0), start * np.exp(slope.low * x.width), start)
    has_pole = np.ceil(x.low) <= np.minimum(x.high, 0)
    return UNBOUNDED.where(
        has_pole, Interval.from_values(endpoint_hull.low, endpoint_hull.high, tangent_bound)
    )


def _enclose_power(base: Interval, power: Interval) -> Interval:
    is_integer = (power.low == power.high) & (power.low == np.rint(power.low))
    corners = [np.power(a, b) for a in (base.low, base.high) for b in (power.low, power.high)]
    at_zero = np.where(base.contains(0), np.power(0.0, power.low), corners[0])
    return Interval.from_values(*corners, at_zero).where(is_integer | (base.low >= 0), UNBOUNDED)


def _enclose_power_derivatives(base: Interval, power: Interval) -> tuple[Interval, Interval]:
    value = enclose_values("pow", base, power)
    by_power = value * enclose_values("log", abs(base))
    # For |a| < 1, |a**b * log(a)| is at most 1 / (e * b).
    size = np.maximum(0.37 / power.low, value.magnitude * np.log(base.magnitude + 1))
    near_zero = Interval.from_bounds(-size, size).where(power.low > 0, UNBOUNDED)
    return power * enclose_values("pow", base, power - 1), by_power.where(
        by_power.is_finite, near_zero
    )


def _enclose_remainder(x: Interval, divisor: Interval) -> Interval:
    quotient = enclose_values("floor", x / divisor)
    limits = divisor.compute_hull(_ZERO)
    result = (
        (x - quotient * divisor).where(quotient.width == 0, limits).clip_to(limits.low, limits.high)
    )
    return result.where(quotient.is_finite, UNBOUNDED)


def _enclose_remainder_derivatives(x: Interval, divisor: Interval) -> tuple[Interval, Interval]:
    quotient = enclose_values("floor", x / divisor)
    return _ONE.where(quotient.width == 0, UNBOUNDED), (-quotient).where(
        quotient.width == 0, UNBOUNDED
    )


def _enclose_min_derivatives(first: Interval, second: Interval) -> tuple[Interval, Interval]:
    derivative = Interval(1.0 * (first.high < second.low), 1.0 * (first.low <= second.high))
    return derivative, 1 - derivative


def _enclose_min(first: Interval, second: Interval) -> Interval:
    return Interval.from_bounds(
        np.minimum(first.low, second.low), np.minimum(first.high, second.high)
    )


def _enclose_constant(number: float) -> Interval:
    return Interval.from_point(number).widen_relative(4 * EPSILON)


def _enclose_erf_derivative(x: Interval) -> Interval:
    return _enclose_constant(2 / np.sqrt(np.pi)) * enclose_values("exp", -x.square())


def _enclose_sigmoid(x: Interval) -> Interval:
    return Interval.from_values(1 / (1 + np.exp(-x.low)), 1 / (1 + np.exp(-x.high)))


def _enclose_sigmoid_derivative(x: Interval) -> Interval:
    tail = enclose_values("exp", -abs(x))
    return (tail / (1 + tail).square()).clip_to(0, 0.25)


_ZERO, _ONE = Interval.from_point(0), Interval.from_point(1)
FUNCTION_RANGES["sigmoid"] = (0.0, 1.0)

_ARITHMETIC: dict[str, Callable[..., Interval]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a.square() if a is b else a * b,
    "div": lambda a, b: a / b,
    "neg": lambda a: -a,
    "abs": abs,
    "min": _enclose_min,
    "max": lambda a, b: -_enclose_min(-a, -b),
}

_SPECIAL_ENCLOSURES: dict[str, Callable[..., Interval]] = {
    "sin": _create_sinusoid_enclosure("sin", np.pi / 2),
    "cos": _create_sinusoid_enclosure("cos", 0.0),
    "tan": lambda x: UNBOUNDED.where(
        _contains_phase(x, np.pi / 2, np.pi), _enclose_monotone("tan", x)
    ),
    "cosh": lambda x: _enclose_monotone("cosh", abs(x)),
    "gamma": _enclose_gamma,
    "pow": _enclose_power,
    "mod": _enclose_remainder,
    "sigmoid": _enclose_sigmoid,
}
"""Enclosures of individual functions. Any function not listed is monotone."""

_DERIVATIVES: dict[str, Callable[..., Interval | tuple[Interval, ...]]] = {
    "add": lambda a, b: (_ONE, _ONE),
    "sub": lambda a, b: (_ONE, -_ONE),
    "mul": lambda a, b: (b, a),
    "div": lambda a, b: (1 / b, -(a / b) / b),
    "neg": lambda x: -_ONE,
    "abs": lambda x: Interval(np.where(x.low >= 0, 1.0, -1.0), np.where(x.high < 0, -1.0, 1.0)),
    "min": _enclose_min_derivatives,
    "max": lambda a, b: _enclose_min_derivatives(-a, -b),
    "sqrt": lambda x: 0.5 / enclose_values("sqrt", x),
    "cbrt": lambda x: 1 / (3 * enclose_values("cbrt", x).square()),
    "exp": lambda x: enclose_values("exp", x),
    "expm1": lambda x: enclose_values("exp", x),
    "log": lambda x: 1 / x,
    "log2": lambda x: _enclose_constant(1 / np.log(2)) / x,
    "log10": lambda x: _enclose_constant(1 / np.log(10)) / x,
    "log1p": lambda x: 1 / (1 + x),
    "sin": lambda x: enclose_values("cos", x),
    "cos": lambda x: -enclose_values("sin", x),
    "tan": lambda x: 1 + enclose_values("tan", x).square(),
    "sinh": lambda x: enclose_values("cosh", x),
    "cosh": lambda x: enclose_values("sinh", x),
    "tanh": lambda x: 1 - enclose_values("tanh", x).square(),
    "asin": lambda x: 1 / enclose_values("sqrt", 1 - x.square()),
    "acos": lambda x: -1 / enclose_values("sqrt", 1 - x.square()),
    "atan": lambda x: 1 / (1 + x.square()),
    "asinh": lambda x: 1 / enclose_values("sqrt", x.square() + 1),
    "acosh": lambda x: 1 / enclose_values("sqrt", x.square() - 1),
    "atanh": lambda x: 1 / (1 - x.square()),
    "erf": _enclose_erf_derivative,
    "erfc": lambda x: -_enclose_erf_derivative(x),
    "gamma": lambda x: enclose_values("gamma", x) * _enclose_digamma(x),
    "pow": _enclose_power_derivatives,
    "mod": _enclose_remainder_derivatives,
    "sigmoid": _enclose_sigmoid_derivative,
}
