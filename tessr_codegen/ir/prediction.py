"""Evaluation of a program in physical units."""

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.scaling import to_machine_inputs, to_physical_results
from tessr_codegen.ir.types import Array


def predict_physical_values(
    program: Program, rows: Array, run_starts: Array | None = None
) -> dict[str, Array]:
    """Evaluate `program` with inputs and outputs in physical units.

    `expand_math` must already have been applied to `program`.
    """
    entries = [entry for entry in program.entries if entry != "score"]
    results = interpreter.evaluate_program(
        program, to_machine_inputs(program, rows), entries, run_starts
    )
    if not program.input_type.is_float and program.missing_code is None:
        # Integers have no NaN, and the output for a placeholder value would look valid.
        has_missing_input = np.isnan(rows[:, program.used_inputs]).any(axis=1)
        if has_missing_input.any():
            raise TessrError(
                f"row {has_missing_input.argmax() + 1} has a missing value, "
                "which this fixed-point export does not support"
            )
    return {entry: to_physical_results(program, entry, values) for entry, values in results.items()}
