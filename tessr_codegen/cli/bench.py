"""`tessr bench`."""

from typing import TYPE_CHECKING, Any

import typer

from tessr_codegen.cli.options import Directory, add_options
from tessr_codegen.cli.output import Json, print_result, print_table
from tessr_codegen.data.options import ReaderOptions
from tessr_codegen.verification.options import (
    BenchOptions,
    BuildOptions,
)

if TYPE_CHECKING:
    from tessr_codegen.api.bench import Bench

_COLUMNS = {
    "instructions": ("mean_instructions", ",.0f"),
    "mean cycles": ("mean_cycles", ",.0f"),
    "cold mean": ("mean_cold_cycles", ",.0f"),
    "worst cycles": ("worst_cycles", ","),
    "bound": ("bound_cycles", ","),
    "MHz": ("clock_mhz", "g"),
    "mean us": ("mean_microseconds", ",.3f"),
    "worst us": ("worst_microseconds", ",.3f"),
    "flash": ("flash", ","),
    "RAM": ("ram", ","),
    "stack": ("stack", ","),
    "stack bound": ("bound_stack", ","),
}


@add_options(BenchOptions, BuildOptions, ReaderOptions)
def handle_command(
    directory: Directory, as_json: Json = False, *, keywords: dict[str, Any]
) -> None:
    """Measure an export on emulated cores: modelled cycles, flash, RAM and stack."""
    from tessr_codegen.api.bench import bench

    result = bench(directory, **keywords)
    print_result(result, print_bench_result, as_json=as_json)
    if not result.passed:
        raise typer.Exit(1)


def print_bench_result(result: Bench) -> None:
    print(f"{result.name}_{result.entry}, {result.precision}")
    counts = ", ".join(f"{count:,} {kind}" for kind, count in result.operations.items())
    print(f"operations: {counts or 'none'}")
    if result.paper_operations is not None:
        print(f"operations of the equation, as the TESSR paper counts: {result.paper_operations}")
    columns = dict(_COLUMNS)
    if all(core.mean_cold_cycles is None for core in result.cores):
        del columns["cold mean"]
    print_table(
        ["core", *columns, "rows", "compiler"],
        (
            [
                core.target,
                *(
                    _format_cell(getattr(core, attribute), format_spec)
                    for attribute, format_spec in columns.values()
                ),
                f"{core.rows_timed:,}",
                core.compiler,
            ]
            for core in result.cores
        ),
    )
    uses_data = result.mean_over == "data"
    print(f"Means are over {'the data' if uses_data else 'generated rows; --data gives your own'}.")
    for line in (*result.notes, *(f"over budget: {text}" for text in result.exceeded)):
        print(line)


def _format_cell(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)
