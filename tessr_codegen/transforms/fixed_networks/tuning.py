"""Selects the cheapest integer network that meets the accuracy target, and states its error."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tessr_codegen.analysis import report
from tessr_codegen.analysis.range_analysis import get_input_ranges
from tessr_codegen.analysis.samples import (
    UNIFORM_ROWS,
    MeasuredError,
    evaluate_results,
    measure_errors,
    round_to_inputs,
    sample_rows,
    subsample_rows,
)
from tessr_codegen.errors import TessrError
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.node import Layer
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.scaling import find_missing_runs
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.fixed_networks.boundaries import assign_input_scales
from tessr_codegen.transforms.fixed_networks.lowering import (
    MAX_STATE_HEADROOM,
    ArrayStatistics,
    NetworkLowering,
    Quantization,
)
from tessr_codegen.transforms.fixed_networks.preparation import prepare_network
from tessr_codegen.transforms.fixed_point.scale_inference import add_scales
from tessr_codegen.transforms.fixed_point.tuning import convert_to_fixed_point
from tessr_codegen.transforms.options import CompileOptions

RELATIVE_ERROR_TARGET = 1e-3
"""The error tolerance without --max-error, as a fraction of the result's range on the rows."""
_MAX_ERROR_MARGIN = 2
"""Without a proven bound, the measured error times this must be within --max-error."""
_HEADROOMS = (math.inf, 4.0, 2.0)
_MIN_DATA_ROWS = 32
_HOLD_STEPS = 256
_HELD_ROW_COUNT = 8

ResultKey = tuple[str, int]


def convert_network(source: Program, options: CompileOptions) -> Program:
    """Convert `source` to fixed point: as a network if it has a layer, else as scalars or trees."""
    layer_count = sum(isinstance(kernel, Layer) for kernel in source.kernels.values())
    if not layer_count:
        return convert_to_fixed_point(source, options)
    if layer_count < len(source.kernels):
        raise TessrError(
            "--precision fixed takes layers alone or trees alone, not this model "
            f"({source.description}); use --precision float32"
        )
    for signal in (source.inputs[index] for index in source.used_inputs):
        if find_missing_runs(signal):
            raise TessrError(
                f'a network in --precision fixed has no missing value, and "{signal.name}" has '
                "not-available codes; give its factor and offset in --ranges instead of --dbc"
            )
    try:
        with np.errstate(all="ignore"):
            return _NetworkTuner(
                assign_input_scales(prepare_network(source)), options
            ).select_program()
    except OverflowError:
        raise TessrError(
            "--precision fixed overflows int32 on this network's values; narrow the ranges, or "
            "use --precision float32"
        ) from None


class _NetworkTuner:
    def __init__(self, source: Program, options: CompileOptions) -> None:
        self._source = source
        samples = sample_rows(len(source.inputs), get_input_ranges(source))
        if source.state:  # state reaches its extremes under steady inputs
            held = samples[np.linspace(0, len(samples) - 1, _HELD_ROW_COUNT).astype(int)]
            samples = np.vstack([samples[: UNIFORM_ROWS // 4], np.repeat(held, _HOLD_STEPS, 0)])
        self._row_sets = {"rows drawn from the ranges": samples}
        rows = options.rows
        if rows is not None:
            rows = rows[~np.isnan(rows[:, source.used_inputs]).any(axis=1)]
            rows = subsample_rows(source, rows) if len(rows) >= _MIN_DATA_ROWS else None
        if rows is not None:
            self._row_sets = {"rows of the data": rows} | self._row_sets
        self._options = replace(options, rows=rows)
        interface = replace(source, input_type=Type.I32)
        self._rounded = [round_to_inputs(interface, rows) for rows in self._row_sets.values()]
        self._expected = [evaluate_results(source, rows) for rows in self._rounded]

    def _compute_statistics(self) -> dict[int, ArrayStatistics]:
        indices = [index for index, node in enumerate(self._source.nodes) if node.shape]
        summaries = [
            [
                ArrayStatistics(abs(values).max(axis=1).astype(float), values.mean(1, dtype=float))
                for values in interpreter.trace_nodes(self._source, rows, indices)
            ]
            for rows in self._rounded
        ]
        return {
            index: ArrayStatistics(np.maximum(first.magnitude, last.magnitude), first.mean)
            for index, first, last in zip(indices, summaries[0], summaries[-1], strict=True)
        }

    def _generate_quantizations(self) -> Iterator[Quantization]:
        # 8-bit weights save flash and no cycles.
        for bits in (8, 16) if self._options.optimize == "size" else (16,):
            yield from (Quantization(bits, headroom) for headroom in _HEADROOMS)

    def select_program(self) -> Program:
        statistics = self._compute_statistics()
        failures: list[tuple[float, float, float]] = []
        for quantization in self._generate_quantizations():
            lowering = NetworkLowering(self._source, statistics, quantization, self._options)
            try:
                program, proven = lowering.lower_program()
            except TessrError, OverflowError:
                # Narrower ranges may still suit the scalar functions.
                if quantization == Quantization(16, _HEADROOMS[-1]) and not failures:
                    raise
                continue
            measured = [
                measure_errors(expected, evaluate_results(program, rows))
                for rows, expected in zip(self._rounded, self._expected, strict=True)
            ]
            failures.append(max(self._compare_errors(measured, proven)))
            if failures[-1][0] <= 1:
                notes = self._describe_formats(quantization, lowering.may_saturate)
                return self._annotate_program(program, measured, proven, notes)
        _, error, limit = min(failures)
        if self._options.max_error is not None:
            raise TessrError(
                f"--max-error {self._options.max_error:g} is out of reach: with 16-bit activations "
                f"the measured error is {error:.3g}, and at most {limit:.3g} is accepted without a "
                "proof; increase --max-error, narrow the ranges, or use --precision float32"
            )
        raise TessrError(
            "--precision fixed cannot compute this network accurately: 16-bit activations give an "
            f"error of {error:.3g}, and the accuracy target is {limit:.3g}; narrow the ranges, "
            "accept a larger error with --max-error, or use --precision float32"
        )

    def _compare_errors(
        self, measured: list[dict[ResultKey, MeasuredError]], proven: dict[ResultKey, float]
    ) -> Iterator[tuple[float, float, float]]:
        """Yield (error / limit, error, limit) for each result on each set of rows."""
        source, max_error = self._source, self._options.max_error
        extents: dict[ResultKey, float] = {}
        for results in measured:
            for key, result in results.items():
                extents[key] = max(extents.get(key, 0.0), result.extent)
            for (entry, index), result in results.items():
                if max_error is not None:
                    is_proven = proven.get((entry, index), math.inf) <= max_error
                    limit = max_error if is_proven else max_error / _MAX_ERROR_MARGIN
                else:
                    extent = extents[entry, index] or float(abs(result.expected).max()) or 1.0
                    if source.classes:  # the results of a classifier are compared with each other
                        extent = max(extent, *(e for k, e in extents.items() if k[0] == entry))
                    signal = (source.outputs if entry == "predict" else source.scores)[index]
                    limit = RELATIVE_ERROR_TARGET * extent + abs(signal.scale or 0) / 2
                yield result.max_error / limit, result.max_error, limit

    @staticmethod
    def _describe_formats(quantization: Quantization, may_saturate: bool) -> list[str]:
        notes = [
            "Inputs beyond their ranges saturate.",
            f"Layers have {quantization.weight_bits}-bit weights and 16-bit activations; "
            "no sum overflows for any input.",
        ]
        if may_saturate:
            headroom = min(quantization.headroom, MAX_STATE_HEADROOM)
            notes.append(
                f"An activation or state saturates beyond {headroom:g} or more times its largest "
                "magnitude on the measured rows."
            )
        return notes

    def _annotate_program(
        self,
        program: Program,
        measured: list[dict[ResultKey, MeasuredError]],
        proven: dict[ResultKey, float],
        notes: list[str],
    ) -> Program:
        description, rows = next(iter(self._row_sets.items()))
        condition = "for de-quantised inputs within their ranges"
        bounds = report.create_proven_bounds(proven, condition, True)
        if len(bounds) < len(measured[0]):
            notes.append("There is no proven error bound.")
        bounds += report.create_measured_bounds(measured[0], bounds, description)
        rounding = measure_errors(evaluate_results(self._source, rows), self._expected[0])
        input_error = max(r.max_error for (entry, _), r in rounding.items() if entry == "predict")
        notes.append(
            "Apart from the stated error, quantising the inputs moves predict by at most "
            f"{report.round_up(input_error):.3g} (measured, on {len(rows)} {description})."
        )
        # The ranges that follow from intervals are too wide to be of use.
        outputs = tuple(replace(signal, low=None, high=None) for signal in program.outputs)
        notes += [
            f"The given range of {signal.name} could not be checked."
            for signal in self._source.outputs
            if signal.low is not None
        ]
        return replace(
            add_scales(program),
            outputs=outputs,
            bounds=tuple(bounds),
            notes=(*program.notes, *notes),
        )
