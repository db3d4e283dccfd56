"""`tessr demo`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tessr_codegen.cli.output import Json, print_result, print_table

if TYPE_CHECKING:
    from tessr_codegen.api.demo import Demo


def handle_command(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The output directory.")
    ] = Path("demo"),
    as_json: Json = False,
) -> None:
    """Fit, export, verify and measure two soft sensors for a simulated diesel engine."""
    from tessr_codegen.api.demo import demo

    result = demo(output) if as_json else demo(output, on_progress=partial(print, flush=True))
    print_result(result, _print_text, as_json=as_json)
    if not result.passed:
        raise typer.Exit(1)


def _print_text(result: Demo) -> None:
    cores = [cost.core for cost in result.exports[0].costs]
    print()
    print_table(
        ["model", "test RMSE", *(title for core in cores for title in (f"{core} cycles", "flash"))],
        (
            [
                f"{export.model}, {export.precision}",
                f"{export.rmse:,.0f}",
                *(f"{n:,.0f}" for cost in export.costs for n in (cost.mean_cycles, cost.flash)),
            ]
            for export in result.exports
        ),
    )
    print("RMSE is in rpm, cycles are modelled means, and flash is in bytes.")
