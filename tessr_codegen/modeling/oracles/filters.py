"""Reference evaluation of the stateful functions with NumPy and SciPy, without the compiler.

Each function takes one run of an operand with its tolerance, and returns the result with its
tolerance. The arithmetic is float64; the tolerance is for C that computes in the operand's type.
"""

from collections.abc import Sequence

import numpy as np

from tessr_codegen.ir.types import Array

_MAX_FLOAT32_ERROR_GAIN = 256
"""A float32 low-pass filter accumulates the rounding errors of at most this many steps."""


def fill_forward(values: Array) -> Array:
    """Replace each NaN with the latest number before it."""
    return np.asarray(values[find_latest(~np.isnan(values))])


def find_latest(is_valid: Array) -> Array:
    """Return the index of the latest valid element, or 0 before the first."""
    return np.maximum.accumulate(np.where(is_valid, np.arange(len(is_valid)), 0))


def evaluate_filter(
    op: str, values: Array, tolerance: Array, constants: Sequence[float], period: float
) -> tuple[Array, Array]:
    """Evaluate the `.eq` function `op`, whose further operands are `constants`."""
    match op:
        case "delay":
            return evaluate_delay(values, tolerance, int(constants[0]))
        case "lowpass":
            return evaluate_lowpass(values, tolerance, -np.expm1(-period / constants[0]))
        case "moving_mean":
            return evaluate_mean(values, tolerance, int(constants[0]))
        case "integral":
            return _evaluate_integral(values, tolerance, period, *constants)
    previous, previous_tolerance = evaluate_delay(values, tolerance, 1)
    rate = (values - previous) * values.dtype.type(1 / period)
    spread = (tolerance + previous_tolerance) / period
    return rate, spread + np.where(spread > 0, np.nan_to_num(4 * np.spacing(abs(rate))), 0)


def evaluate_delay(values: Array, tolerance: Array, steps: int) -> tuple[Array, Array]:
    if not steps:
        return values, tolerance
    is_finite, indices = np.isfinite(values), np.arange(len(values))
    first = is_finite.argmax() if is_finite.any() else len(values)
    sources = find_latest(is_finite)[np.clip(indices - steps, first, len(values) - 1)]
    return np.where(indices < first, np.nan, values[sources]), tolerance[sources]


def evaluate_lowpass(values: Array, tolerance: Array, gain: float) -> tuple[Array, Array]:
    from scipy.signal import lfilter  # slow to import

    is_finite, limits = np.isfinite(values), np.finfo(values.dtype)
    if not is_finite.any():
        return np.full_like(values, np.nan), tolerance

    def filter_series(series: Array, initial: float) -> Array:
        return np.asarray(lfilter([gain], [1, gain - 1], series, zi=[(1 - gain) * initial])[0])

    samples, sample_tolerance = values[is_finite].astype(np.float64), tolerance[is_finite]
    levels = filter_series(samples, samples[0])
    error_gain = 1 / gain if limits.bits == 64 else min(1 / gain, _MAX_FLOAT32_ERROR_GAIN)
    rounding = 4 * limits.eps * (abs(samples) + abs(levels)) + limits.smallest_normal
    rounding += 2 * limits.eps * error_gain * abs(levels)
    rounding[abs(samples) > limits.max / 4] = np.inf  # a difference may overflow
    errors = filter_series(sample_tolerance + rounding, sample_tolerance[0]) + 4 * limits.eps * abs(
        levels
    )
    sample_counts = np.cumsum(is_finite)
    return (
        np.r_[np.nan, levels][sample_counts].astype(values.dtype),
        np.r_[0.0, np.where(np.isnan(errors), np.inf, errors)][sample_counts],
    )


def evaluate_mean(values: Array, tolerance: Array, length: int) -> tuple[Array, Array]:
    from scipy.ndimage import maximum_filter1d

    limits, latest = np.finfo(values.dtype), find_latest(np.isfinite(values))
    result, errors = np.full_like(values, np.nan), np.zeros(len(values))
    if (is_started := np.isfinite(values[latest])).any():
        samples = values[latest][is_started].astype(np.float64)
        padded = np.r_[np.full(length - 1, samples[0]), samples]
        result[is_started] = np.convolve(padded, np.full(length, 1 / length), "valid")
        # The C keeps the rounding errors of a sample for up to two further windows.
        sample_errors = (length + 8) * limits.eps * abs(samples) + tolerance[latest][is_started]
        sample_errors[abs(samples) > limits.max / 4] = np.inf
        size = 3 * length
        errors[is_started] = limits.smallest_normal + maximum_filter1d(
            sample_errors, size, origin=(size - 1) // 2, mode="nearest"
        )
    return result, errors


def _evaluate_integral(
    values: Array, tolerance: Array, period: float, low: float, high: float, initial: float = 0.0
) -> tuple[Array, Array]:
    is_finite, limits = np.isfinite(values), np.finfo(values.dtype)
    steps = np.where(is_finite, values.astype(np.float64) * period, 0.0)
    # The C compensates its sum, but this loop rounds at each step.
    magnitude = max(abs(low), abs(high))
    step_errors = np.where(is_finite, tolerance * period, 0.0) + np.spacing(magnitude)
    step_errors += 4 * limits.eps * np.minimum(abs(steps), 2 * magnitude)
    total, error, results = min(max(initial, low), high), 0.0, []
    for step, step_error in zip(steps.tolist(), step_errors.tolist(), strict=True):
        total, error = total + step, error + step_error
        if not low - error <= total <= high + error:  # both saturate
            error = 0.0
        total = min(max(total, low), high)
        results.append((total, error))
    totals, errors = np.array(results).reshape(-1, 2).T
    return totals.astype(values.dtype), errors + 2 * limits.eps * magnitude
