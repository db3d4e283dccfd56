"""Reporting of analysis results: error bounds, output ranges, warnings and accuracy errors."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from tessr_codegen.analysis.diagnostics import find_live_boxes, format_term
from tessr_codegen.analysis.range_analysis import RangeErrorAnalysis
from tessr_codegen.analysis.samples import (
    UNIFORM_ROWS,
    MeasuredError,
    has_excessive_error,
    subsample_rows,
)
from tessr_codegen.errors import TessrError
from tessr_codegen.ir.program import ErrorBound, Program, Signal
from tessr_codegen.ir.types import Array

IN_RANGES = "for inputs within their ranges"
_MAX_NOTES = 4
_MIN_ROWS = 32
_CLAMP_NOTE_PREFIX = "The output stays within ["  # of a fitted equation, also in stored files
_CLAMP_NOTE = "The output is clamped, also for inputs outside their ranges."
_MAX_ILL_CONDITIONED_ERROR = 5e-4
"""The error that an ill-conditioned term may cause, as a fraction of the result's range."""


def round_up(number: float, digits: int = 3) -> float:
    """Round `number` up to `digits` significant digits, for short, machine-independent output."""
    return float(Context(digits, ROUND_CEILING).create_decimal(number * (1 + 1e-9)))


def create_proven_bounds(
    errors: Mapping[tuple[str, int], float], condition: str, needs_ranges: bool
) -> list[ErrorBound]:
    return [
        ErrorBound(entry, index, round_up(error), True, condition, needs_ranges)
        for (entry, index), error in errors.items()
        if math.isfinite(error)
    ]


def create_measured_bounds(
    measured: Mapping[tuple[str, int], MeasuredError],
    proven: Sequence[ErrorBound],
    rows_description: str,
) -> list[ErrorBound]:
    """Return measured bounds where the proven bound is absent or over 0.1% of the range."""
    limits = {(bound.entry, bound.index): bound.error for bound in proven}
    return [
        ErrorBound(
            *key, round_up(result.max_error), False, f"on {len(result.error)} {rows_description}"
        )
        for key, result in measured.items()
        if math.isfinite(result.max_error) and limits.get(key, math.inf) > 1e-3 * result.extent
    ]


def select_evaluation_rows(analysis: RangeErrorAnalysis, rows: Array | None) -> tuple[Array, str]:
    """Return the user's `rows` if there are enough, otherwise samples, and their description."""
    if rows is not None and len(rows) >= _MIN_ROWS:
        return subsample_rows(analysis.program, rows), "rows of the data"
    return analysis.samples[:UNIFORM_ROWS], "rows drawn from the ranges"


def add_output_ranges(
    program: Program,
    analysis: RangeErrorAnalysis,
    errors: Mapping[tuple[str, int], float] | None = None,
) -> Program:
    """Assign each output its proven range, widened by the `errors` that `analysis` excludes.

    A user-specified output range is checked against the proven range.
    """
    outputs, notes = [], []
    for index, signal in enumerate(program.outputs):
        low, high = analysis.node_bounds[analysis.graph.entries["predict"][index]].interval.extent
        if errors is not None:
            low, high = low - errors["predict", index], high + errors["predict", index]
        if math.isfinite(high - low):
            low = float(Context(6, ROUND_FLOOR).create_decimal(low)) + 0.0
            high = float(Context(6, ROUND_CEILING).create_decimal(high)) + 0.0
            if signal.low is not None or not program.kernels:
                notes.append(_format_range_note(signal, low, high))
            signal = replace(signal, low=low, high=high)
        elif signal.low is not None:
            notes.append(f"The given range of {signal.name} could not be checked.")
            signal = replace(signal, low=None, high=None)
        outputs.append(signal)
    existing_notes = program.notes
    if all(signal.low is not None for signal in outputs):  # the header states one output range
        existing_notes = tuple(
            _CLAMP_NOTE if n.startswith(_CLAMP_NOTE_PREFIX) else n for n in existing_notes
        )
    return replace(program, outputs=tuple(outputs), notes=(*existing_notes, *notes[:_MAX_NOTES]))


def _format_range_note(signal: Signal, low: float, high: float) -> str:
    note = f"Range of {signal.name}: within {low:g} to {high:g} (proven, {IN_RANGES})."
    if signal.low is None or signal.high is None or signal.low <= low <= high <= signal.high:
        return note
    return f"{note} It may leave its given range, {signal.low:g} to {signal.high:g}."


def generate_warnings(analysis: RangeErrorAnalysis, rows: Array, precision: str) -> Iterator[str]:
    for fault in analysis.faults[:_MAX_NOTES]:
        yield f"Warning: {fault}."
    yield from generate_conditioning_warnings(analysis, rows, precision)


def generate_conditioning_warnings(
    analysis: RangeErrorAnalysis, rows: Array, precision: str
) -> Iterator[str]:
    if (term := find_ill_conditioned_term(analysis, rows)) is not None:
        yield f"Warning: rounding to {precision} can swamp {term}."


def find_ill_conditioned_term(analysis: RangeErrorAnalysis, rows: Array) -> str | None:
    """Return the first sub-expression dominated by rounding error or overflow on `rows`, if any."""
    node_bounds = analysis.compute_row_bounds(rows)
    live = find_live_boxes(analysis.graph, node_bounds)
    for index, node in enumerate(analysis.graph.nodes):
        if (
            not node.args
            or not node.type.is_float
            or node.op in ("kernel", "item", "pack", "slice", "select")
        ):
            continue
        interval, error = (
            node_bounds[index].interval,
            np.where(live[index], node_bounds[index].error, 0.0),
        )
        # An interval is as wide as its error, so a large error makes the midpoint unreliable; but
        # then the error dominates for any midpoint.
        with np.errstate(invalid="ignore"):
            midpoint = np.where(interval.is_finite, interval.low / 2 + interval.high / 2, 0.0)
        has_operands = np.all([np.any(node_bounds[arg].interval.is_finite) for arg in node.args])
        if has_operands and has_excessive_error(midpoint, np.where(np.isfinite(error), error, 0.0)):
            return format_term(analysis.program, analysis.graph, index)
    return None


def check_accuracy(
    analysis: RangeErrorAnalysis,
    measured: Mapping[tuple[str, int], MeasuredError],
    rows: Array,
    precision: str,
) -> None:
    """Raise TessrError if the `measured` errors are excessive; proven bounds may be too loose."""
    inaccurate = [result for result in measured.values() if result.is_inaccurate]
    if not inaccurate:
        inaccurate = [
            result
            for result in measured.values()
            if result.exceeds_fraction(_MAX_ILL_CONDITIONED_ERROR)
        ]
        if not inaccurate or find_ill_conditioned_term(analysis, rows) is None:
            return
    if not np.isfinite(inaccurate[0].expected).any() or not math.isfinite(inaccurate[0].max_error):
        cause = analysis.faults[0] if analysis.faults else "its result is not a number"
    elif (term := find_ill_conditioned_term(analysis, rows)) is not None:
        cause = f"rounding swamps {term}"
    else:
        entry, position = next(key for key, result in measured.items() if result is inaccurate[0])
        term = format_term(
            analysis.program, analysis.graph, analysis.graph.entries[entry][position]
        )
        cause = (
            f"rounding of {term} gives an error of {inaccurate[0].max_error:.3g} "
            f"on a range of {inaccurate[0].extent:.3g}"
        )
    raise TessrError(
        f"--precision {precision} cannot compute this model meaningfully: {cause}; "
        "narrow the ranges, change that term, or use --precision exact"
    )
