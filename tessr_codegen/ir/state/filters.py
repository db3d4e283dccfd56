"""Filters: stable stateful functions of one signal, kept whole until a precision is chosen.

A filter starts at its first finite operand. Until then its result is NaN, or the initial value of
an integral. A later operand that is not finite leaves `lowpass` and `integral` unchanged, and
`delay` and `mean` repeat the last finite one.
"""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np

from tessr_codegen.errors import InvalidRecordError
from tessr_codegen.ir.parameters import Parameter
from tessr_codegen.ir.types import Array

MAX_DELAY = 1 << 16


@dataclass(frozen=True)
class Filter:
    """The recurrence of each `kind`, for an operand x and a result y:

    | kind     | y[t]                                          | before the first step |
    |----------|-----------------------------------------------|-----------------------|
    | delay    | x[t - length]                                 | x is x[0]             |
    | mean     | the mean of x[t - length + 1] to x[t]         | x is x[0]             |
    | lowpass  | y[t-1] + gain*(x[t] - y[t-1])                 | y is x[0]             |
    | integral | y[t-1] + gain*x[t], clamped to [low, high]    | y is `initial`        |
    """

    kind: Literal["delay", "mean", "lowpass", "integral"]
    length: int = 1
    gain: float = 1.0
    low: float = 0.0
    high: float = 0.0
    initial: float = 0.0
    gain_parameter: Parameter | None = None
    """For a low-pass filter, `gain` with a name. If it is calibratable, the C reads it."""

    def __post_init__(self) -> None:
        max_gain = 1.0 if self.kind == "lowpass" else math.inf
        if not (
            1 <= self.length <= MAX_DELAY
            and 0 < self.gain <= max_gain
            and self.low <= self.initial <= self.high
            and math.isfinite(self.high - self.low + self.gain)
        ):
            raise InvalidRecordError(f"a parameter of {self} is out of range")

    @property
    def warm_up(self) -> int:
        """The steps after which the first operand contributes under 1%; 0 for an integral."""
        if self.kind == "lowpass":
            return round(5 / self.gain)
        return 0 if self.kind == "integral" else self.length

    @property
    def calibratable_gain(self) -> Parameter | None:
        gain = self.gain_parameter
        return gain if gain is not None and gain.is_calibratable else None

    def compute_results(self, operand: Array) -> Array:
        """Return the result over one run in float64, within rounding error of the generated C."""
        values = operand.astype(np.float64)
        is_finite = np.isfinite(values)
        result = np.full(len(values), self.initial if self.kind == "integral" else np.nan)
        if is_finite.any():
            start = int(is_finite.argmax())
            latest = np.cumsum(is_finite[start:]) - 1  # indexes the finite operands
            if self.kind in ("delay", "mean"):
                result[start:] = self._evaluate_finite(values[is_finite][latest])
            else:
                result[start:] = self._evaluate_finite(values[is_finite])[latest]
        return result

    def _evaluate_finite(self, values: Array) -> Array:
        match self.kind:
            case "delay":
                return values[np.maximum(np.arange(len(values)) - self.length, 0)]
            case "mean":
                return _sum_windows(values, self.length) / self.length
            case "lowpass":
                from scipy.signal import lfilter

                deviation = lfilter([self.gain], [1, self.gain - 1], values - values[0])
                return np.asarray(deviation + values[0])
        totals = accumulate(
            (self.gain * values).tolist(),
            lambda total, step: min(max(total + step, self.low), self.high),
            initial=self.initial,
        )
        return np.fromiter(totals, np.float64)[1:]


def _sum_windows(values: Array, length: int) -> Array:
    """Sum each window as one block's suffix plus the next one's prefix, so no error accumulates."""
    blocks = np.pad(values, (length, -len(values) % length), mode="edge").reshape(-1, length)
    sums = np.cumsum(blocks[1:], axis=1)
    sums[:, :-1] += np.cumsum(blocks[:-1, :0:-1], axis=1)[:, ::-1]
    return sums.reshape(-1)[: len(values)]
