"""Measured tolerances, for the results that have no proven bound or only a loose one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tessr_codegen.analysis.range_analysis import get_input_ranges
from tessr_codegen.analysis.report import round_up
from tessr_codegen.analysis.samples import compute_spread, sample_rows, subsample_rows
from tessr_codegen.errors import TessrError
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.program import ErrorBound, Program
from tessr_codegen.ir.scaling import to_machine_inputs, to_physical_inputs, to_physical_results
from tessr_codegen.ir.types import Array
from tessr_codegen.ir.vectors import ExpectedOutput, Oracle, ValidationVectors
from tessr_codegen.transforms.float_bounds import has_ranges
from tessr_codegen.verification.input_generation import TYPICAL_ROW_COUNT
from tessr_codegen.verification.margins import (
    compute_margins,
    find_bound_errors,
    find_rows_in_range,
)
from tessr_codegen.verification.sensitivity import compute_error
from tessr_codegen.verification.test_vectors import create_program_oracle

# Fractions of a result's range. The maximum leaves a 1% difference from the model detectable.
_MAX_RELATIVE_BOUND = 1e-3
_MIN_TOLERANCE = {"float32": 1e-5, "fixed": 1e-4}
_MAX_TOLERANCE = 5e-3
_SAFETY_FACTOR = 8  # over the largest measured error, to allow for unseen rows
_MAX_STORED_ROWS = 1024
_HOLD_STEPS = 64

ResultKey = tuple[str, int]
"""An entry and the index of one of its results."""


@np.errstate(all="ignore")
def measure_tolerances(
    program: Program,
    source: Program,
    precision: str,
    vectors: ValidationVectors,
    results: Mapping[str, Array],
    data_rows: Array | None,
    max_error: float | None,
) -> tuple[ErrorBound, ...]:
    """Measure `program` against `source`, so that a misread model cannot widen a tolerance.

    `results` are the interpreter's outputs on the rows of `vectors`.
    Raises TessrError where the error is too large to be the rounding of `precision`.
    """
    limits = _compute_limits(program, precision, vectors, max_error)
    if not limits:
        return ()
    if precision == "float32":
        errors, row_count = _measure_errors(program, precision, [(vectors, results)], limits, None)
        if not any(values.size for values in errors.values()):  # the minimum suffices
            return _create_tolerances(program, errors, limits, row_count)
    oracle = create_program_oracle(source)
    samples = [
        ValidationVectors(rows, oracle(to_physical_inputs(program, rows)))
        for rows in _select_rows(program, precision, vectors.rows, data_rows)
    ]
    # The samples may show a wider range than the stored rows did.
    for sample in samples[1:]:
        for key, sample_limits in _compute_limits(program, precision, sample, max_error).items():
            if key in limits:
                limits[key] = max(limits[key], sample_limits)
    runs = [(sample, interpreter.evaluate_program(program, sample.rows)) for sample in samples]
    errors, row_count = _measure_errors(program, precision, runs, limits, oracle)
    for (entry, index), (_, maximum) in limits.items():
        if (error := errors[entry, index].max(initial=0.0)) > maximum / 2:
            raise TessrError(
                f"cannot export this model faithfully ({program.description}): in {precision}, "
                f"{entry} y[{index}] is off by {error:.3g} away from any jump, and at most "
                f"{maximum / 2:.3g} is accepted; narrow the ranges or use --precision exact"
            )
    return _create_tolerances(program, errors, limits, row_count)


@np.errstate(all="ignore")
def recover_tolerances(
    program: Program, precision: str, vectors: ValidationVectors, max_error: float | None
) -> tuple[ErrorBound, ...]:
    """Measure tolerances against the stored outputs, for format 1 exports, which record none."""
    limits = _compute_limits(program, precision, vectors, max_error)
    if not limits:
        return ()
    runs = [(vectors, interpreter.evaluate_program(program, vectors.rows))]
    errors, row_count = _measure_errors(program, precision, runs, limits, None)
    small_errors = {key: values[values <= limits[key][1]] for key, values in errors.items()}
    return _create_tolerances(program, small_errors, limits, row_count)


def _compute_limits(
    program: Program, precision: str, vectors: ValidationVectors, max_error: float | None
) -> dict[ResultKey, tuple[float, float]]:
    """Return the minimum and maximum tolerance of each result that needs one."""
    if precision == "exact":
        return {}
    is_ranged = has_ranges(program)
    selected = find_rows_in_range(program, vectors.rows)
    if not is_ranged:
        selected[TYPICAL_ROW_COUNT:] = False
    # Without ranges the rows are arbitrary, and an equation's extremes say nothing of its scale.
    tail_percent = 1 if is_ranged else 5 if program.kernels else 40
    # Beside a pole, the edge rows would make a float32 tolerance larger than any typical result.
    is_float_equation = precision == "float32" and not program.kernels
    typical_count = int(selected[:TYPICAL_ROW_COUNT].sum()) if is_float_equation else None
    proven = [bound for bound in program.bounds if bound.proven]
    limits = {}
    for entry, signals in (("predict", program.outputs), ("score", program.scores)):
        if entry not in vectors.expected_outputs:
            continue
        expected = vectors.expected_outputs[entry]
        values = np.where(np.isfinite(expected.tolerance), expected.values, np.nan)[selected]
        bounds = find_bound_errors(proven, entry, len(signals))
        for index, signal in enumerate(signals):
            column = values if program.classes else values[:, index]
            typical = compute_spread(column[:typical_count], tail_percent)
            step = abs(signal.scale or 0.0)
            if bounds[index] > _MAX_RELATIVE_BOUND * typical + step:
                extent = compute_spread(column, 0) if is_ranged else typical
                maximum = max(_MAX_TOLERANCE * extent + 2 * step, 2 * (max_error or 0.0))
                limits[entry, index] = (_MIN_TOLERANCE[precision] * typical + step, maximum)
    return limits


def _select_rows(
    program: Program, precision: str, stored_rows: Array, data_rows: Array | None
) -> Iterator[Array]:
    """Yield the rows to measure on. Float32 needs few, as sensitivity covers most of its error."""
    yield stored_rows if program.state else stored_rows[:_MAX_STORED_ROWS]
    if precision == "fixed":
        samples = sample_rows(len(program.inputs), get_input_ranges(program))
        if program.state:  # filters reach their extremes only under steady inputs
            samples = np.repeat(samples[::_HOLD_STEPS], _HOLD_STEPS, axis=0)
        yield to_machine_inputs(program, samples)
        if data_rows is not None:
            yield to_machine_inputs(program, subsample_rows(program, data_rows))


def _measure_errors(
    program: Program,
    precision: str,
    runs: Sequence[tuple[ValidationVectors, Mapping[str, Array]]],
    limits: Mapping[ResultKey, tuple[float, float]],
    oracle: Oracle | None,
) -> tuple[dict[ResultKey, Array], int]:
    """Return the errors that exceed the per-row tolerances, and the number of rows measured."""
    thresholds = {
        k: low if precision == "float32" else high / 2 for k, (low, high) in limits.items()
    }
    trial = replace(
        program, tolerances=tuple(ErrorBound(*k, e, False) for k, e in thresholds.items())
    )
    errors = {key: np.zeros(0) for key in limits}
    row_count = 0
    for sample, all_results in runs:
        results = {entry: all_results[entry] for entry, _ in limits}
        margins = compute_margins(trial, precision, sample, results, oracle)
        is_measured = np.zeros(len(sample.rows), bool)
        for entry, index in limits:
            expected, margin = sample.expected_outputs[entry], margins[entry]
            actual = to_physical_results(program, entry, results[entry])
            error = _compute_unexplained_error(actual, expected, precision)[:, index]
            base = margin.base[:, index]
            is_compared = np.isfinite(base + expected.tolerance[:, index])
            is_explained = error <= base + margin.sensitivity[:, index]
            if precision == "fixed":
                is_explained &= error > base
            errors[entry, index] = np.r_[errors[entry, index], error[is_compared & ~is_explained]]
            is_measured |= is_compared
        row_count += int(is_measured.sum())
    return errors, row_count


def _compute_unexplained_error(actual: Array, expected: ExpectedOutput, precision: str) -> Array:
    error = compute_error(actual, expected.values) - expected.tolerance
    if precision == "float32":  # a value beyond the range of float32 is infinite
        error[actual == expected.values.astype(np.float32)] = 0
    return error


def _create_tolerances(
    program: Program,
    errors: Mapping[ResultKey, Array],
    limits: Mapping[ResultKey, tuple[float, float]],
    row_count: int,
) -> tuple[ErrorBound, ...]:
    proven = {(bound.entry, bound.index): bound.error for bound in program.bounds if bound.proven}
    tolerances = []
    for key, (minimum, maximum) in limits.items():
        tolerance = min(max(_SAFETY_FACTOR * errors[key].max(initial=0.0), minimum), maximum)
        if tolerance < proven.get(key, np.inf):
            tolerances.append(
                ErrorBound(*key, round_up(tolerance, 2), False, f"on {row_count} rows")
            )
    return tuple(tolerances)
