"""Computes error bounds and header notes for the floating-point precisions."""

import math
from dataclasses import replace

import numpy as np

from tessr_codegen.analysis import report
from tessr_codegen.analysis.range_analysis import (
    EXACT_ARITHMETIC,
    FLOAT32_ARITHMETIC,
    FRAMEWORK_ARITHMETIC,
    RangeErrorAnalysis,
    get_input_ranges,
)
from tessr_codegen.analysis.samples import (
    evaluate_results,
    measure_errors,
    round_to_inputs,
    subsample_rows,
)
from tessr_codegen.ir.program import ErrorBound, Program
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.transforms.float32_constants import (
    create_range_error,
    find_out_of_range_constants,
    saturate_constants,
)
from tessr_codegen.transforms.forest import get_sum_bits
from tessr_codegen.transforms.options import CompileOptions

_MAX_ERROR_RATIO = 4.0
"""A rewrite is rejected if it multiplies the error bound by more than this ratio."""
_MAX_POINT_ESTIMATES = 4_000_000
"""Limit on rows times nodes in the search for absorbed terms, which stores every interval."""


def has_ranges(program: Program) -> bool:
    return len(get_input_ranges(program)) == len(program.used_inputs)


def is_float32_already(program: Program) -> bool:
    return not program.kernels and all(node.type is not Type.F64 for node in program.nodes)


def annotate_exact(program: Program, options: CompileOptions) -> Program:
    """Add output ranges, warnings and rounding error bounds to an equation with input ranges."""
    if program.kernels or program.state or not has_ranges(program):
        return program
    analysis = RangeErrorAnalysis(program, get_input_ranges(program), EXACT_ARITHMETIC)
    rows, _ = report.select_evaluation_rows(analysis, options.rows)
    condition = f"against real arithmetic, {report.IN_RANGES}"
    return replace(
        report.add_output_ranges(
            _append_notes(
                program,
                *report.generate_warnings(
                    analysis, _limit_rows(analysis, rows), program.output_type.value
                ),
            ),
            analysis,
        ),
        bounds=tuple(
            report.create_proven_bounds(analysis.compute_result_errors(), condition, True)
        ),
    )


class Float32Analysis:
    """Selects the source program or its rewrite, and computes the float32 error bounds."""

    def __init__(self, source: Program, rewritten: Program, options: CompileOptions) -> None:
        self._source, self._options, self._rows = source, options, options.rows
        self._arithmetic = replace(FLOAT32_ARITHMETIC, sum_bits=get_sum_bits(options))
        self._has_ranges = has_ranges(source) and not source.state
        self._source_analysis = self._analysis = RangeErrorAnalysis(
            source, get_input_ranges(source), self._arithmetic
        )
        if rewritten.nodes != source.nodes:
            arithmetic = replace(self._arithmetic, rounded_constants=True)
            rewritten_analysis = RangeErrorAnalysis(rewritten, get_input_ranges(source), arithmetic)
            if not self._has_ranges or _has_acceptable_error(
                rewritten_analysis, self._source_analysis
            ):
                self._analysis = rewritten_analysis
        self._refuse_out_of_range_constants()

    def _refuse_out_of_range_constants(self) -> None:
        constants = find_out_of_range_constants(self.selected_program)
        if constants and not self._are_negligible(constants):
            raise create_range_error(constants)

    def _are_negligible(self, constants: list[float]) -> bool:
        """Return whether the error is bounded within the input ranges, and no sampled result
        depends on whether `constants` are saturated to zero or infinity.
        """
        if not self._has_ranges or not all(
            map(math.isfinite, self._analysis.compute_result_errors().values())
        ):
            return False
        saturated = saturate_constants(self.selected_program, constants)
        expected, actual = (
            evaluate_results(p, self._analysis.samples) for p in (self.selected_program, saturated)
        )
        return all(
            result.max_error <= np.finfo(np.float32).eps * result.extent
            for result in measure_errors(expected, actual).values()
        )

    @property
    def selected_program(self) -> Program:
        return self._analysis.program

    def annotate_program(self, program: Program) -> Program:
        """Add error bounds and notes to `program`, which is `selected_program` in float32."""
        source = self._source
        if is_float32_already(source):
            return self._annotate_unchanged(program)
        bounds = self._prove_unconditional_bounds()
        if len(bounds) == len(source.outputs) + len(source.scores):
            return replace(program, bounds=tuple(bounds))
        if self._has_ranges:
            bounded_outputs = {(bound.entry, bound.index) for bound in bounds}
            errors = _compute_total_errors(self._analysis, self._source_analysis)
            remaining_errors = {
                key: error for key, error in errors.items() if key not in bounded_outputs
            }
            bounds += report.create_proven_bounds(remaining_errors, report.IN_RANGES, True)
            program = report.add_output_ranges(program, self._analysis)
        return self._add_measured_bounds(program, bounds)

    def _annotate_unchanged(self, program: Program) -> Program:
        """Add zero error bounds: a source model that is already float32 is bit-identical."""
        described = annotate_exact(self._source, self._options)
        errors = {
            (entry, index): 0.0
            for entry in ("predict", "score")
            for index in range(len(program.entries.get(entry, ())))
        }
        bounds = report.create_proven_bounds(errors, "the model is float32 itself", False)
        return replace(program, outputs=described.outputs, notes=described.notes, bounds=(*bounds,))

    def _prove_unconditional_bounds(self) -> list[ErrorBound]:
        if not self._source.kernels or self._source.state:
            return []
        analysis = RangeErrorAnalysis(self.selected_program, {}, self._analysis.arithmetic)
        source_analysis = (
            analysis
            if self.selected_program is self._source
            else RangeErrorAnalysis(self._source, {}, FRAMEWORK_ARITHMETIC)
        )
        return report.create_proven_bounds(
            _compute_total_errors(analysis, source_analysis), "for any float32 input", False
        )

    def _add_measured_bounds(self, program: Program, bounds: list[ErrorBound]) -> Program:
        source, notes = self._source, list[str]()
        if self._has_ranges or self._rows is not None:
            if self._has_ranges:
                rows, condition = report.select_evaluation_rows(self._analysis, self._rows)
            elif self._rows is not None:
                rows, condition = subsample_rows(source, self._rows), "rows of the data"
            rows = round_to_inputs(program, rows)
            measured = measure_errors(
                evaluate_results(source, rows), evaluate_results(program, rows)
            )
            if self._has_ranges and not source.kernels:
                rows = _limit_rows(self._source_analysis, rows)
                report.check_accuracy(self._source_analysis, measured, rows, "float32")
                notes += report.generate_warnings(self._source_analysis, rows, "float32")
            bounds = bounds + report.create_measured_bounds(measured, bounds, condition)
        proven = {bound.entry for bound in bounds if bound.proven}
        if "predict" not in proven:
            hint = "" if self._has_ranges or source.state else ": that needs --ranges or --data"
            notes.append(f"There is no proven error bound{' for predict' * bool(proven)}{hint}.")
        return _append_notes(replace(program, bounds=tuple(bounds)), *notes)


def _limit_rows(analysis: RangeErrorAnalysis, rows: Array) -> Array:
    return rows[:: 1 + len(rows) * len(analysis.graph.nodes) // _MAX_POINT_ESTIMATES]


def _compute_total_errors(
    analysis: RangeErrorAnalysis, source_analysis: RangeErrorAnalysis
) -> dict[tuple[str, int], float]:
    """Sum the errors of the export and of the trained model, both against real arithmetic."""
    trained_errors = source_analysis.compute_result_errors(FRAMEWORK_ARITHMETIC)
    return {
        key: error + trained_errors[key] for key, error in analysis.compute_result_errors().items()
    }


def _has_acceptable_error(
    rewritten: RangeErrorAnalysis, source_analysis: RangeErrorAnalysis
) -> bool:
    source_errors = source_analysis.compute_result_errors()
    return all(
        error <= _MAX_ERROR_RATIO * source_errors[key]
        for key, error in rewritten.compute_result_errors().items()
    )


def _append_notes(program: Program, *notes: str) -> Program:
    return replace(program, notes=(*program.notes, *notes))
