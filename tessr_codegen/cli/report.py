"""`tessr report`."""

from typing import Any

import typer

from tessr_codegen.cli.options import Directory, add_options
from tessr_codegen.cli.output import Json, print_json
from tessr_codegen.data.options import ReaderOptions
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.verification.options import (
    BuildOptions,
    ReportOptions,
)


@add_options(ReportOptions, BuildOptions, ImportOptions, ReaderOptions)
def handle_command(
    directory: Directory, as_json: Json = False, *, keywords: dict[str, Any]
) -> None:
    """Verify and measure an export, and write the evidence as one HTML page in DIR."""
    from tessr_codegen.api.report import report

    result = report(directory, **keywords)
    if as_json:
        print_json(result)
    else:
        print(*result.verification.notes, f"wrote {result.path}", sep="\n")
        print("verified" if result.passed else "verification FAILED")
    if not result.passed:
        raise typer.Exit(1)
