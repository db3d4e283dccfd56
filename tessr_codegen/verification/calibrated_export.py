"""The export that `verify --calibration` runs: the same code, with other parameter values."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from tessr_codegen.analysis.parameters import MIN_SPACING_RATIO
from tessr_codegen.artifacts.export_directory import (
    ExportDirectory,
    build_export_files,
    open_export,
)
from tessr_codegen.calibration.data_set import DataSet, read_data_set
from tessr_codegen.codegen.parameters import replace_calibration_values
from tessr_codegen.errors import TessrError
from tessr_codegen.files import PathLike, read_file
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.rewrite import inline_program
from tessr_codegen.ir.scaling import to_physical_inputs
from tessr_codegen.ir.serialization import encode_record
from tessr_codegen.ir.vectors import ValidationVectors
from tessr_codegen.modeling.model import Model
from tessr_codegen.modeling.oracles.graph import create_graph_oracle
from tessr_codegen.verification.tolerances import measure_tolerances


@contextmanager
def create_calibrated_export(
    export: ExportDirectory, calibration: PathLike, notes: list[str]
) -> Iterator[tuple[ExportDirectory, Model]]:
    """Yield a temporary copy of `export` with the values of `calibration`, and its reference."""
    data_set = read_data_set(calibration, export.calibratable_source, export.name)
    source, program = map(data_set.apply_to_program, (export.calibratable_source, export.program))
    notes += data_set.notes
    if name := _find_uncovered_parameter(export.calibratable_source, data_set):
        program = replace(program, bounds=())
        notes.append(f"The export's error bounds do not cover these values of {name}.")
    oracle, rows = create_graph_oracle(source), export.vectors.rows
    vectors = ValidationVectors(rows, oracle(to_physical_inputs(program, rows)))
    precision, results = export.options["precision"], interpreter.evaluate_program(program, rows)
    tolerances = measure_tolerances(
        program, source, precision, vectors, results, None, export.options.get("max_error")
    )
    text = replace_calibration_values(
        read_file(export.source).decode("latin-1"), export.name, program
    )
    if text is None:
        raise TessrError(f"{export.source} no longer defines {export.name}_calibration")
    files = build_export_files(
        export.name,
        {export.source.name: text.encode("latin-1")},
        replace(program, tolerances=tolerances),
        vectors,
        {"options": export.options},
    )
    model = Model(
        source.description,
        source.inputs,
        source.input_type,
        lambda inputs: inline_program(source, inputs),
        oracle,
        source.outputs,
    )
    with tempfile.TemporaryDirectory(prefix="tessr-") as directory:
        for header in export.directory.glob("*.h"):
            shutil.copyfile(header, Path(directory, header.name))
        for file_name, content in files.items():
            Path(directory, file_name).write_bytes(content)
        yield open_export(directory), model


def describe_hash_mismatch(export: ExportDirectory, model: Model | None) -> str | None:
    """The outputs of `model` do not apply to a calibration, so only its hash can be checked."""
    if model is None or encode_record(model.build_program())["sha256"] == export.manifest.get(
        "model_hash"
    ):
        return None
    return "--model is not the model that was exported"


def _find_uncovered_parameter(source: Program, data_set: DataSet) -> str | None:
    """Return a changed parameter that has no limits, or an axis with much closer points."""
    for parameter in source.parameters:
        if (values := data_set.values.get(parameter.name)) is not None:
            is_finer = (
                parameter.kind == "axis"
                and np.diff(values).min() < MIN_SPACING_RATIO * np.diff(parameter.values).min()
            )
            if parameter.limits is None or is_finer:
                return parameter.name
    return None
