"""Selection and annotation of the cheapest fixed-point program that meets the accuracy target."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tessr_codegen.analysis import report
from tessr_codegen.analysis.range_analysis import (
    EXACT_ARITHMETIC,
    FLOAT32_ARITHMETIC,
    RangeErrorAnalysis,
    get_input_ranges,
)
from tessr_codegen.analysis.samples import (
    MAX_RELATIVE_ERROR,
    MeasuredError,
    compute_spread,
    evaluate_results,
    measure_errors,
    round_to_inputs,
)
from tessr_codegen.errors import TessrError
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.transforms.fixed_point.accuracy import RELATIVE_ERROR_TARGET, AccuracyCheck
from tessr_codegen.transforms.fixed_point.lowering import Lowering
from tessr_codegen.transforms.fixed_point.missing import describe_missing_codes
from tessr_codegen.transforms.fixed_point.plan import FixedPointPlan, create_plan
from tessr_codegen.transforms.fixed_point.results import assemble_program
from tessr_codegen.transforms.fixed_point.scale_inference import add_scales
from tessr_codegen.transforms.fixed_point.sensitivity import compute_sensitivities
from tessr_codegen.transforms.fixed_point.tabulation import Tabulator
from tessr_codegen.transforms.forest import get_sum_bits
from tessr_codegen.transforms.options import CompileOptions

LINK_ERROR_TARGET = 2e-5
"""The relative error target for forests, where a more accurate link function costs little."""
_ERROR_BUDGET_FRACTIONS = tuple(2.0**-n for n in (1, 2, 3, 4, 5, 7, 10, 14))
"""The fractions of the error target that each operation may use, in the order tried."""
_MAX_SEGMENTS = {"speed": 64, "time": 64, "size": 8}

ResultKey = tuple[str, int]


@dataclass(frozen=True, eq=False)
class _Candidate:
    program: Program
    errors: dict[ResultKey, float]
    """Proven error bounds against real arithmetic."""
    lowering: Lowering


def convert_to_fixed_point(source: Program, options: CompileOptions) -> Program:
    try:
        with np.errstate(all="ignore"):
            return _Tuner(create_plan(source, get_sum_bits(options)), options).select_program()
    except OverflowError:
        raise TessrError(
            "--precision fixed overflows int32 on this model's values; narrow the ranges, or use "
            "--precision exact"
        ) from None


class _Tuner:
    def __init__(self, plan: FixedPointPlan, options: CompileOptions) -> None:
        self.plan, self.options = plan, options
        source = plan.program
        rows = None if options.rows is None else _saturate_rows(source, options.rows)
        sampling_analysis = RangeErrorAnalysis(
            source, get_input_ranges(source), EXACT_ARITHMETIC, plan.graph
        )
        self.unrounded_rows, self.rows_description = report.select_evaluation_rows(
            sampling_analysis, rows
        )
        scaled = replace(source, input_type=Type.I32, missing_code=plan.missing_code)
        self.rows = round_to_inputs(scaled, self.unrounded_rows)
        self.expected = evaluate_results(plan.program, self.rows)
        # Independent samples hardly move a slow filter, so they do not show the results' ranges.
        self.has_typical_rows = rows is not None or not any(v.filter for v in source.state)
        self.accuracy = AccuracyCheck(
            plan, scaled, self.rows, sampling_analysis.samples, self.has_typical_rows
        )

    @cached_property
    def error_targets(self) -> dict[ResultKey, float]:
        if self.options.max_error is not None:
            return dict.fromkeys(self.expected, self.options.max_error)
        signals = {"predict": self.plan.program.outputs, "score": self.plan.program.scores}
        targets = {}
        for (entry, position), values in self.expected.items():
            low, high = self.plan.node_bounds[
                self.plan.graph.entries[entry][position]
            ].interval.extent
            spread = compute_spread(values, 0) if self.has_typical_rows else 0
            result_range = spread or high - low or abs(high) or 1
            error_target = (
                LINK_ERROR_TARGET if self.plan.forests else RELATIVE_ERROR_TARGET
            ) * result_range
            if not self.plan.forests:  # outliers must not mask the error on the other rows
                error_target = min(
                    error_target, MAX_RELATIVE_ERROR / 2 * compute_spread(values) or error_target
                )
            targets[entry, position] = error_target + abs(signals[entry][position].scale or 0) / 2
        return targets

    def generate_candidates(self) -> Iterator[_Candidate]:
        """Yield candidate programs, from the cheapest to the most accurate."""
        plan = self.plan
        by_node = {
            plan.graph.entries[entry][k]: error_target
            for (entry, k), error_target in self.error_targets.items()
        }
        weights = compute_sensitivities(plan.graph, plan.node_bounds, by_node)
        tabulator = Tabulator(plan, _MAX_SEGMENTS[self.options.optimize])
        for fraction in _ERROR_BUDGET_FRACTIONS:
            lowering = Lowering(plan, [fraction / weight for weight in weights], tabulator)
            program, errors = assemble_program(plan, lowering)
            errors = {key: math.inf if math.isnan(e) else e for key, e in errors.items()}
            yield _Candidate(program, errors, lowering)

    def compute_error_ratio(self, errors: dict[ResultKey, float]) -> float:
        return max(
            report.round_up(errors[key]) / error_target
            for key, error_target in self.error_targets.items()
        )

    def add_model_errors(self, candidate: _Candidate) -> dict[ResultKey, float]:
        return {key: error + self.plan.model_errors[key] for key, error in candidate.errors.items()}

    def select_program(self) -> Program:
        return self.annotate_program(
            self.select_for_default_target()
            if self.options.max_error is None
            else self.select_for_max_error()
        )

    def select_for_default_target(self) -> _Candidate:
        """Select by proven bound, or by measurement if more bits no longer tighten the bound."""
        accepted, accepted_excess, previous_proven = None, math.inf, math.inf
        for candidate in self.generate_candidates():
            proven = (
                self.compute_error_ratio(candidate.errors) if self.plan.is_provable else math.inf
            )
            if proven <= 1:
                return candidate
            if accepted_excess > 1 and self.accuracy.find_violation(candidate.program) is None:
                excess = self.accuracy.compute_excess(candidate.program, self.error_targets)
                if accepted is None or excess < max(accepted_excess / 1.5, 1):
                    accepted, accepted_excess = candidate, excess
            if accepted_excess <= 1 and proven >= 0.9 * previous_proven:
                break
            previous_proven = proven
        if accepted is None:
            raise self.create_accuracy_error(candidate)
        return accepted

    def create_accuracy_error(self, candidate: _Candidate) -> TessrError:
        plan, violation = self.plan, self.accuracy.find_violation(candidate.program)
        assert violation is not None
        entry, position = violation.key
        node = candidate.lowering.find_dominant_term(plan.graph.entries[entry][position])
        term = (
            None
            if plan.program.state
            else report.find_ill_conditioned_term(self.float32_analysis, self.rows)
        )
        return TessrError(
            "--precision fixed cannot compute this model meaningfully: 32-bit rounding of "
            f"{term or candidate.lowering.describe_term(node)} gives an error of "
            f"{violation.error:.3g}, and the accuracy target is {violation.limit:.3g}; narrow the "
            "ranges, change that term, accept a larger bound with --max-error, or use "
            "--precision exact"
        )

    def select_for_max_error(self) -> _Candidate:
        best_bound = math.inf
        for candidate in self.generate_candidates() if self.plan.is_provable else ():
            errors = self.add_model_errors(candidate)
            if self.compute_error_ratio(errors) <= 1:
                return candidate
            best_bound = min(best_bound, max(errors.values()))
        if best_bound == math.inf:
            raise TessrError(
                "--max-error needs a proven bound, and this model has none; omit --max-error"
            )
        raise TessrError(
            f"--max-error {self.options.max_error:g} is out of reach: the best bound proven with "
            f"32-bit words is {report.round_up(best_bound):.3g}; increase --max-error, or "
            "narrow the ranges"
        )

    def measure_errors(self, program: Program) -> dict[ResultKey, MeasuredError]:
        return measure_errors(self.expected, evaluate_results(program, self.rows))

    def annotate_program(self, candidate: _Candidate) -> Program:
        plan, program = self.plan, candidate.program
        measured = self.measure_errors(program)
        notes = ["Inputs beyond their ranges saturate."]
        if plan.missing_code is not None:
            notes += describe_missing_codes(plan.program)
        bounds = []
        if plan.is_provable:
            condition = "for de-quantised inputs within their ranges"
            bounds = report.create_proven_bounds(self.add_model_errors(candidate), condition, True)
        if not plan.forests and self.options.max_error is None:
            self.check_accuracy(measured)
        if len(bounds) < len(measured):
            notes.append("There is no proven error bound.")
        bounds += report.create_measured_bounds(measured, bounds, self.rows_description)
        unrounded = evaluate_results(plan.program, self.unrounded_rows)
        quantization_error = max(
            r.max_error
            for (entry, _), r in measure_errors(unrounded, self.expected).items()
            if entry == "predict"
        )
        notes.append(
            f"Apart from the stated error, quantising the inputs moves predict by at most "
            f"{report.round_up(quantization_error):.3g} "
            f"(measured, on {len(self.rows)} {self.rows_description})."
        )
        program = replace(add_scales(program), bounds=tuple(bounds), notes=(*program.notes, *notes))
        return report.add_output_ranges(program, plan.source_analysis, candidate.errors)

    def check_accuracy(self, measured: dict[ResultKey, MeasuredError]) -> None:
        """Raise TessrError on excessive `measured` errors, less a user-defined output step."""
        steps = [abs(signal.scale or 0) for signal in self.plan.program.outputs]
        adjusted = {
            key: replace(m, error=m.error - steps[key[1]] * (key[0] == "predict"))
            for key, m in measured.items()
        }
        report.check_accuracy(self.float32_analysis, adjusted, self.rows, "fixed")

    @cached_property
    def float32_analysis(self) -> RangeErrorAnalysis:
        """A float32 analysis, to name terms that are ill-conditioned in 32-bit words too."""
        return RangeErrorAnalysis(
            self.plan.program,
            self.plan.source_analysis.ranges,
            FLOAT32_ARITHMETIC,
            self.plan.source_analysis.graph,
        )


def _saturate_rows(program: Program, rows: Array) -> Array:
    """Clip `rows` to the input ranges, except categories, where other codes mean unknown."""
    limits = [
        (-np.inf, np.inf) if s.low is None or s.categories else (s.low, s.high)
        for s in program.inputs
    ]
    if not program.kernels:  # an equation has no integer for a missing value
        rows = rows[~np.isnan(rows[:, program.used_inputs]).any(axis=1)]
    return np.asarray(np.clip(rows, *np.array(limits).T))
