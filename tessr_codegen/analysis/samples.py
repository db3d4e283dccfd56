"""Sampling of rows within the input ranges, and measurement of errors on rows."""

from dataclasses import dataclass

import numpy as np

from tessr_codegen.analysis.subdivision import Ranges
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.scaling import to_machine_inputs, to_physical_inputs, to_physical_results
from tessr_codegen.ir.types import Array

UNIFORM_ROWS = 2048
_CORNER_ROWS = 512
_MAX_ROWS = 4096

MAX_RELATIVE_ERROR = 0.01
"""A result is inaccurate if its error exceeds this fraction of the results' spread."""
MAX_INACCURATE_ROW_FRACTION = 0.05
"""A precision is rejected if more than this fraction of the rows is inaccurate."""
_NEGLIGIBLE_RELATIVE_ERROR = 1e-4
"""An error below this fraction of the value itself is always acceptable."""


def sample_rows(input_count: int, ranges: Ranges) -> Array:
    """Return UNIFORM_ROWS uniform samples of `ranges`, then corner rows, from a fixed seed."""
    generator = np.random.default_rng(0)
    rows = np.zeros((UNIFORM_ROWS + _CORNER_ROWS, input_count))
    for (kind, index), (low, high) in ranges.items():
        if kind == "input":
            fractions = np.append(
                generator.random(UNIFORM_ROWS), generator.integers(2, size=_CORNER_ROWS)
            )
            rows[:, index] = np.clip((1 - fractions) * low + fractions * high, low, high)
    return rows


def subsample_rows(program: Program, rows: Array) -> Array:
    """Return at most _MAX_ROWS of `rows`; for a stateful `program`, a contiguous prefix."""
    return rows[:_MAX_ROWS] if program.state else rows[:: -(-len(rows) // _MAX_ROWS) or 1]


@dataclass(frozen=True, eq=False)
class MeasuredError:
    """The expected values and absolute errors of one result on a set of rows."""

    expected: Array
    error: Array
    """Infinite where only the expected value is finite, and 0 where it is not finite."""

    @property
    def max_error(self) -> float:
        return float(self.error.max(initial=0.0))

    @property
    def extent(self) -> float:
        """The distance between the lowest and the highest expected value."""
        return compute_spread(self.expected, 0)

    def exceeds_fraction(self, fraction: float) -> bool:
        """Return whether any error exceeds `fraction` of the extent and is not negligible."""
        tolerance = np.maximum(
            fraction * self.extent, _NEGLIGIBLE_RELATIVE_ERROR * np.abs(self.expected)
        )
        return bool(np.any(self.error > tolerance))

    @property
    def is_inaccurate(self) -> bool:
        return not np.isfinite(self.expected).any() or has_excessive_error(
            self.expected, self.error
        )


def compute_spread(values: Array, tail: float = 1) -> float:
    """Return the range of the finite `values`, excluding `tail` percent at each end."""
    halves = values[np.isfinite(values)] / 2
    return 2 * float(np.ptp(np.percentile(halves, (tail, 100 - tail)))) if halves.size else 0.0


def has_excessive_error(values: Array, errors: Array) -> bool:
    """Return whether `errors` exceed the tolerance for `values` in too many rows."""
    values, errors = (np.ravel(array) for array in np.broadcast_arrays(values, errors))
    finite = np.isfinite(values)
    if not finite.any():
        return False
    tolerance = np.maximum(
        MAX_RELATIVE_ERROR * compute_spread(values),
        _NEGLIGIBLE_RELATIVE_ERROR * np.abs(values[finite]),
    )
    return bool(np.mean(errors[finite] > tolerance) > MAX_INACCURATE_ROW_FRACTION)


def evaluate_results(program: Program, rows: Array) -> dict[tuple[str, int], Array]:
    """Evaluate each numeric result on `rows`, all in physical units, by entry and position."""
    entries = [entry for entry in ("predict", "score") if entry in program.entries]
    results = interpreter.evaluate_program(program, to_machine_inputs(program, rows), entries)
    return {
        (entry, position): column
        for entry in entries
        for position, column in enumerate(to_physical_results(program, entry, results[entry]).T)
    }


def round_to_inputs(program: Program, rows: Array) -> Array:
    """Return the physical values of `rows` after conversion to the input type of `program`."""
    return to_physical_inputs(program, to_machine_inputs(program, rows))


def measure_errors(
    expected: dict[tuple[str, int], Array], actual: dict[tuple[str, int], Array]
) -> dict[tuple[str, int], MeasuredError]:
    measured = {}
    for key, values in expected.items():
        with np.errstate(invalid="ignore", over="ignore"):
            error = np.nan_to_num(np.abs(actual[key] - values), nan=np.inf, posinf=np.inf)
        measured[key] = MeasuredError(values, np.where(np.isfinite(values), error, 0.0))
    return measured
