"""`tessr compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tessr_codegen.cli.options import Data, TargetColumn, add_options
from tessr_codegen.cli.output import Json, print_result, print_table
from tessr_codegen.data.options import ReaderOptions
from tessr_codegen.learn.options import CompareOptions, SplitOptions

if TYPE_CHECKING:
    from tessr_codegen.api.compare import MethodComparison
    from tessr_codegen.learn.baselines.ranking import MethodResult


@add_options(CompareOptions, SplitOptions, ReaderOptions)
def handle_command(
    data: Data,
    predict: TargetColumn,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The output directory.")
    ] = Path("comparison"),
    as_json: Json = False,
    *,
    keywords: dict[str, Any],
) -> None:
    """Tune several kinds of model on a table, and set their accuracy against their cost in C."""
    from tessr_codegen.api.compare import compare

    result = compare(data, predict, output, **keywords)
    print_result(result, _print_text, as_json=as_json)
    raise typer.Exit(0 if result.passed else 1)


def _print_text(result: MethodComparison) -> None:
    print(f"predicting {result.column} from: {', '.join(result.inputs)}")
    print(result.split, *result.notes, "", sep="\n")
    metrics = ["accuracy", "balanced accuracy"] if result.is_classification else ["R2", "RMSE"]
    print_table(
        ["method", *metrics, "operations", "cycles", "flash", "C", ""],
        map(_format_table_row, result.entrants),
    )
    print()
    for method_result in result.entrants:
        if method_result.reason:
            print(f"{method_result.method} {method_result.status}: {method_result.reason}")
        elif "equation" in method_result.facts:
            print(f"{method_result.method}: {method_result.facts['equation']}")
    print(f"Test rows; mean modelled cycles and bytes on {result.target}, in {result.precision}.")
    print(f"The models are {result.output / 'METHOD.json'}, their C in {result.output / 'METHOD'}.")


def _format_table_row(method_result: MethodResult) -> list[str]:
    is_classification = method_result.accuracy is not None
    metrics = (
        (method_result.accuracy, method_result.balanced_accuracy)
        if is_classification
        else (method_result.r2, method_result.rmse)
    )
    costs = (method_result.operations, method_result.cycles, method_result.flash)
    return [
        method_result.method,
        *("" if value is None else f"{value:.5g}" for value in metrics),
        *("" if value is None else f"{value:,.0f}" for value in costs),
        method_result.status,
        "Pareto, TOPSIS choice" if method_result.chosen else "Pareto" * method_result.pareto,
    ]
