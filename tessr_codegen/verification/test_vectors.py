"""The test vectors that an export or a model file stores."""

import numpy as np

from tessr_codegen.ir import interpreter
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.scaling import to_machine_inputs, to_physical_inputs
from tessr_codegen.ir.types import Array, have_same_bits
from tessr_codegen.ir.vectors import ExpectedOutput, Oracle, ValidationVectors
from tessr_codegen.modeling.model import Model
from tessr_codegen.transforms.expand_filters import expand_filters
from tessr_codegen.transforms.expand_math import expand_math
from tessr_codegen.verification.input_generation import generate_rows

# The limit on coverage rows times trees, which keeps export time linear in the forest size.
_STORED_TREE_WALKS = 3_000_000


def create_validation_vectors(program: Program, source: Program, model: Model) -> ValidationVectors:
    """Generate rows for `program`, compiled from `source`, with the expected outputs of `model`."""
    if model.oracle is not None:
        rows = generate_rows(program, _STORED_TREE_WALKS)
        expected_outputs = model.oracle(to_physical_inputs(program, rows))
        return ValidationVectors(
            rows, {entry: a for entry, a in expected_outputs.items() if entry in program.entries}
        )
    if model.recorded is None:
        return ValidationVectors(generate_rows(program, _STORED_TREE_WALKS), {})
    if program.state and program.input_type is not source.input_type:
        # The recorded sequence leaves the ranges at once, and no later step would be compared.
        rows = generate_rows(program, _STORED_TREE_WALKS)
        return ValidationVectors(
            rows, create_program_oracle(source)(to_physical_inputs(program, rows))
        )
    return _adapt_recorded_vectors(program, source, model.recorded)


def create_program_oracle(source: Program) -> Oracle:
    """Create an oracle from the uncompiled `source`. It tests the passes, but not the importer."""
    runnable = expand_math(expand_filters(source))

    def compute_expected(rows: Array) -> dict[str, ExpectedOutput]:
        results = interpreter.evaluate_program(runnable, rows)
        return {
            entry: ExpectedOutput(values, np.zeros(values.shape))
            for entry, values in results.items()
        }

    return compute_expected


def _adapt_recorded_vectors(
    program: Program, source: Program, recorded: ValidationVectors
) -> ValidationVectors:
    """Convert the `recorded` vectors to the input type of `program`.

    A recorded output is kept where rounding the row does not change the result of `source`.
    Elsewhere `source` supplies the expected output, which still tests the change of precision.
    """
    original = to_physical_inputs(source, recorded.rows)
    rows = program.restrict_rows(to_machine_inputs(program, original))
    if rows.dtype != recorded.rows.dtype and not program.state:
        # Add rows generated for the narrower type, to cover its thresholds.
        rows = np.concatenate([rows, generate_rows(program, _STORED_TREE_WALKS)])
    runnable = expand_math(expand_filters(source))
    before, after = (
        interpreter.evaluate_program(runnable, r)
        for r in (original, to_physical_inputs(program, rows))
    )
    expected_outputs = {}
    for entry, expected in recorded.expected_outputs.items():
        if entry in program.entries:
            finite = expected.tolerance[np.isfinite(expected.tolerance)]
            values = after[entry].astype(expected.values.dtype)
            tolerance = np.full(values.shape, np.median(finite) if finite.size else np.inf)
            unchanged_indices = np.nonzero(
                have_same_bits(before[entry], after[entry][: len(original)])
            )
            values[unchanged_indices], tolerance[unchanged_indices] = (
                expected.values[unchanged_indices],
                expected.tolerance[unchanged_indices],
            )
            expected_outputs[entry] = ExpectedOutput(values, tolerance)
    return ValidationVectors(rows, expected_outputs)
