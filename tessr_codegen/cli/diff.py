"""`tessr diff`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tessr_codegen.cli.options import add_options
from tessr_codegen.cli.output import Json, print_result, print_table
from tessr_codegen.data.options import ReaderOptions
from tessr_codegen.reporting.options import DiffOptions

if TYPE_CHECKING:
    from tessr_codegen.api.diff import ModelDiff

_HELP = "An export directory or a model."


@add_options(DiffOptions, ReaderOptions)
def handle_command(
    old: Annotated[Path, typer.Argument(metavar="OLD", help=_HELP)],
    new: Annotated[Path, typer.Argument(metavar="NEW", help=_HELP)],
    as_json: Json = False,
    *,
    keywords: dict[str, Any],
) -> None:
    """Show what a new model changes: interface, predictions, accuracy, cycles and flash."""
    from tessr_codegen.api.diff import diff

    result = diff(old, new, **keywords)
    print_result(result, _print_text, as_json=as_json)


def _print_text(result: ModelDiff) -> None:
    print(f"interface: {'CHANGED' if result.interface else 'unchanged'}")
    print(*(f"  {line}\n" for line in result.interface), sep="")
    print_table(
        [f"on {result.rows:,} rows", "rows changed", "largest difference", "RMS difference"],
        (
            [p.column, *map(_format_number, (p.changed_rows, p.max_difference, p.rms_difference))]
            for p in result.predictions
        ),
    )
    print()
    metrics = [(metric.name, metric) for metric in result.accuracy]
    metrics += [(cost.name.replace("_", " "), cost) for cost in result.costs]
    print_table(
        ["", "old", "new", "change"],
        (
            [name, *map(_format_number, (m.old, m.new)), _format_change(m.old, m.new)]
            for name, m in metrics
        ),
    )
    print(f"Cycles are modelled, on {result.target}.", *result.notes, sep="\n")


def _format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _format_change(old: float | None, new: float | None) -> str:
    return f"{new / old - 1:+.1%}" if old and new is not None else "-"
