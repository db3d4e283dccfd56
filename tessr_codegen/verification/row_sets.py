"""The rows that `verify` runs, with their expected outputs and margins."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tessr_codegen.artifacts.export_directory import ExportDirectory
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.scaling import to_physical_inputs
from tessr_codegen.ir.types import Array
from tessr_codegen.ir.vectors import Oracle, ValidationVectors
from tessr_codegen.modeling.model import Model
from tessr_codegen.transforms.float_bounds import has_ranges
from tessr_codegen.verification.checks import RowSet
from tessr_codegen.verification.input_generation import TYPICAL_ROW_COUNT, generate_rows
from tessr_codegen.verification.margins import (
    compute_margins,
    compute_user_margins,
    find_rows_in_range,
)
from tessr_codegen.verification.test_vectors import create_program_oracle, create_validation_vectors
from tessr_codegen.verification.tolerances import recover_tolerances


def create_row_sets(
    export_directory: ExportDirectory,
    model: Model | None,
    user_runs: Sequence[Array],
    max_error: float | None,
    notes: list[str],
) -> list[RowSet]:
    program, options = export_directory.program, export_directory.options
    precision, oracle = options["precision"], _get_oracle(model, notes)
    if program.tolerances is None:
        tolerances = recover_tolerances(
            program, precision, export_directory.vectors, options.get("max_error")
        )
        if precision == "fixed" and oracle is None:
            # Nothing locates the jumps, and the proven bounds include them.
            proven = {(bound.entry, bound.index) for bound in program.bounds if bound.proven}
            tolerances = tuple(t for t in tolerances if (t.entry, t.index) not in proven)
        program = replace(program, tolerances=tolerances)
    row_sets = []
    for label, vectors in _collect_vectors(export_directory, model, oracle, user_runs, notes):
        results, is_data = interpreter.evaluate_program(program, vectors.rows), label == "data"
        arguments = (program, precision, vectors, results, oracle)
        if max_error is None:
            margins = compute_margins(*arguments, is_user_data=is_data)
        else:
            selected = _select_max_error_rows(program, label, vectors.rows, bool(user_runs))
            margins = compute_user_margins(
                *arguments, max_error, selected_rows=selected, allows_jumps=not is_data
            )
        row_sets.append(RowSet(label, vectors.rows, results, vectors.expected_outputs, margins))
    return row_sets


def _select_max_error_rows(program: Program, label: str, rows: Array, has_data: bool) -> Array:
    """Return a mask of the rows to which `max_error` applies.

    These are the user's rows and the rows in range; without data or ranges, the typical rows.
    """
    if label == "data":
        return np.ones(len(rows), bool)
    if has_ranges(program):
        return find_rows_in_range(program, rows)
    return np.arange(len(rows)) < (TYPICAL_ROW_COUNT if label == "stored" and not has_data else 0)


def _get_oracle(model: Model | None, notes: list[str]) -> Oracle | None:
    if model is None or model.oracle is not None:
        return model.oracle if model else None
    notes.append(
        "The model file holds the trained model's outputs for its own rows. On other rows the "
        "model is the file's uncompiled program, as tessr predict runs it."
    )
    return create_program_oracle(model.build_program())


def _collect_vectors(
    export_directory: ExportDirectory,
    model: Model | None,
    oracle: Oracle | None,
    user_runs: Sequence[Array],
    notes: list[str],
) -> Iterator[tuple[str, ValidationVectors]]:
    program, stored = export_directory.program, export_directory.vectors

    def create_vectors(rows: Array) -> ValidationVectors:
        return ValidationVectors(rows, oracle(to_physical_inputs(program, rows)) if oracle else {})

    if not stored.expected_outputs and not oracle:
        notes.append("The export holds no expected outputs of the trained model.")
    yield "stored", create_vectors(stored.rows) if oracle else stored
    if len(new_rows := _select_new_rows(generate_rows(program), stored.rows, bool(program.state))):
        yield "generated", create_vectors(new_rows)
    if model is not None and model.oracle is None:
        yield "model file's", create_validation_vectors(program, model.build_program(), model)
    if user_runs and not oracle:
        notes.append("The data is compared with the twin, not with the model: that takes --model.")
    for rows in user_runs:
        yield "data", create_vectors(rows)


def _select_new_rows(rows: Array, stored_rows: Array, is_sequence: bool) -> Array:
    """Return the `rows` that are not in `stored_rows`; a large forest's export omits some."""
    seen = {row.tobytes() for row in stored_rows}
    is_new = np.array([row.tobytes() not in seen for row in rows])
    return rows if is_sequence and is_new.any() else rows[is_new]
