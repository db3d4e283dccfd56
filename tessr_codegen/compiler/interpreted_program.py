"""The program that `tessr predict` interprets."""

from pathlib import Path

from tessr_codegen.artifacts.export_directory import open_export
from tessr_codegen.calibration.data_set import read_data_set
from tessr_codegen.compiler.calibration import apply_calibration
from tessr_codegen.compiler.export_name import resolve_export_name
from tessr_codegen.errors import TessrError
from tessr_codegen.files import PathLike
from tessr_codegen.importers.registry import import_model
from tessr_codegen.ir.program import Program
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.transforms.expand_filters import expand_filters
from tessr_codegen.transforms.expand_math import expand_math
from tessr_codegen.transforms.in_range import add_in_range


def load_interpreted_program(
    model: object,
    name: str | None,
    options: ImportOptions,
    calibration: PathLike | None = None,
    period: float | None = None,
) -> tuple[Program, tuple[str, ...]]:
    """Return the program, and notes on the file `calibration`.

    `period` is the data's, for an equation that states none.
    """
    if isinstance(model, str | Path) and Path(model).is_dir():
        options.reject_unused("an export")
        export = open_export(model, name)
        if calibration is None:
            return export.program, ()
        data_set = read_data_set(calibration, export.calibratable_source, export.name)
        return data_set.apply_to_program(export.program), data_set.notes
    if name is not None and calibration is None:
        raise TessrError(f"--name {name} selects an export, but MODEL is not an export directory")
    program = import_model(model, options).apply_period(period).build_program()
    notes: tuple[str, ...] = ()
    if calibration is not None:
        export_name = resolve_export_name(name, model)
        program, notes = apply_calibration(program, calibration, export_name, is_exposed=False)
    return add_in_range(expand_math(expand_filters(program)), program.used_inputs), notes
