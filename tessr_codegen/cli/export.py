"""`tessr export`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from tessr_codegen.calibration.options import CalibrationOptions
from tessr_codegen.cli.options import add_options
from tessr_codegen.cli.output import Json, print_json
from tessr_codegen.codegen.options import CodeStyle
from tessr_codegen.compiler.options import ExportOptions
from tessr_codegen.data.options import ReaderOptions
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.transforms.options import CompileOptions


@add_options(
    ExportOptions, CompileOptions, CodeStyle, CalibrationOptions, ImportOptions, ReaderOptions
)
def handle_command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model or equation file.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR")],
    as_json: Json = False,
    *,
    keywords: dict[str, Any],
) -> None:
    """Write a model as two C99 files that need nothing else."""
    from tessr_codegen.api.export import export

    result = export(model, output, **keywords)
    if as_json:
        print_json(result)
    elif "check" in keywords:
        print(*(f"out of date: {path}" for path in result.outdated), sep="\n", end="")
        print("" if result.outdated else f"{output} matches the model")
    else:
        print(f"{result.description}, {result.precision}")
        print("inputs, in order: " + ", ".join(result.inputs))
        for note in result.notes:
            print(note)
        verify_command = shlex.join(["tessr", "verify", str(output), "--name", result.name])
        print(f"wrote {output / result.name}.h and .c; check them with: {verify_command}")
    if result.outdated:
        raise typer.Exit(1)
