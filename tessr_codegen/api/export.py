"""`tessr export`."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from tessr_codegen.artifacts.export_directory import (
    SOURCE_PROGRAM_SUFFIX,
    build_export_files,
    find_outdated_files,
    write_export,
)
from tessr_codegen.calibration.data_set import format_data_sets
from tessr_codegen.calibration.options import CalibrationOptions
from tessr_codegen.codegen.header import describe_errors
from tessr_codegen.codegen.options import CodeStyle
from tessr_codegen.codegen.source import emit_sources
from tessr_codegen.compiler.export_checks import (
    describe_leaf_changes,
    require_agreement,
)
from tessr_codegen.compiler.export_files import build_fmu_files, build_manifest
from tessr_codegen.compiler.export_name import resolve_export_name
from tessr_codegen.compiler.options import ExportOptions
from tessr_codegen.compiler.pipeline import compile_model
from tessr_codegen.compiler.stored_budget import use_stored_budget
from tessr_codegen.data.options import ReaderOptions
from tessr_codegen.files import PathLike
from tessr_codegen.ir import interpreter, serialization
from tessr_codegen.ir.program import Program
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.options import expand_option_groups
from tessr_codegen.progress import show_progress
from tessr_codegen.transforms.options import CompileOptions
from tessr_codegen.verification.test_vectors import create_validation_vectors
from tessr_codegen.verification.tolerances import measure_tolerances


@dataclass(frozen=True)
class Export:
    name: str
    directory: Path
    description: str
    precision: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    files: tuple[Path, ...]
    notes: tuple[str, ...]
    outdated: tuple[Path, ...]
    """With `check`, the files that are missing or differ from the generated content."""
    program: Program = field(repr=False)
    """Evaluate it with `tessr_codegen.ir.interpreter.evaluate_program`."""


@use_stored_budget
@expand_option_groups
def export(
    model: object,
    output: PathLike,
    *,
    export_options: ExportOptions,
    options: CompileOptions,
    style: CodeStyle,
    calibration_options: CalibrationOptions,
    import_options: ImportOptions,
    reader_options: ReaderOptions,
) -> Export:
    """Export `model`, an object or a path, to the directory `output` as C with test vectors."""
    style = replace(style, name=resolve_export_name(export_options.name, model))
    precision, check = options.precision, export_options.check
    with show_progress("exporting"):
        compiled = compile_model(
            model,
            export_options,
            options,
            style,
            import_options,
            reader_options,
            calibration_options.calibration,
        )
        imported, source, program = compiled.model, compiled.source, compiled.program
        options, notes = compiled.options, list(compiled.notes)
        vectors = create_validation_vectors(program, source, imported)
        results = interpreter.evaluate_program(program, vectors.rows)
        tolerances = measure_tolerances(
            program, source, precision, vectors, results, options.rows, options.max_error
        )
        program = replace(program, tolerances=tolerances)
        vectors = require_agreement(program, source, precision, results, vectors)
        source_files = emit_sources(program, style, options, compiled.model_hash)
        notes += describe_leaf_changes(source, program, compiled.rows)
        extra_files = (
            build_fmu_files(program, style, options, compiled.model_hash)
            if export_options.fmu and not check
            else {}
        )
    if style.calibratable:
        source_files |= format_data_sets(source, program, style.name)
        source_record = json.dumps(serialization.encode_record(source))
        extra_files[f"{style.name}{SOURCE_PROGRAM_SUFFIX}"] = source_record.encode()
    if imported.fit is not None:
        extra_files[f"{style.name}.fit.json"] = json.dumps(imported.fit).encode()
    groups = (options, style, compiled.import_options, replace(export_options, name=style.name))
    metadata = build_manifest(imported, program, compiled.model_hash, groups)
    contents = {file: text.encode() for file, text in source_files.items()} | extra_files
    files = build_export_files(style.name, contents, program, vectors, metadata)
    directory = Path(output)
    outdated = find_outdated_files(directory, source_files) if check else []
    if not check:
        backup_paths = write_export(directory, style.name, files)
        notes += [
            f"An edited file of the earlier export is kept as {path}." for path in backup_paths
        ]
    return Export(
        name=style.name,
        directory=directory,
        description=program.description,
        precision=precision,
        inputs=tuple(signal.name for signal in program.inputs),
        outputs=tuple(signal.name for signal in program.outputs),
        files=tuple(directory / file for file in files),
        notes=(*program.notes, *describe_errors(program), *notes),
        outdated=tuple(outdated),
        program=program,
    )
