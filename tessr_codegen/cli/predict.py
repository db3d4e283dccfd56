"""`tessr predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tessr_codegen.calibration.options import CalibrationOptions
from tessr_codegen.cli.options import Data, add_options
from tessr_codegen.cli.output import Json, print_json
from tessr_codegen.data.options import ReaderOptions
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.reporting.options import PredictOptions


@add_options(PredictOptions, CalibrationOptions, ImportOptions, ReaderOptions)
def handle_command(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A model or equation file, or an export's DIR.")
    ],
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.csv")],
    as_json: Json = False,
    *,
    keywords: dict[str, Any],
) -> None:
    """Write a model's predictions for a table, bit-identical to those of its C."""
    from tessr_codegen.api.predict import predict

    result = predict(model, data, output, **keywords)
    if as_json:
        print_json(result)
    else:
        print(*result.notes, f"wrote {result.rows:,} rows to {output}", sep="\n")
