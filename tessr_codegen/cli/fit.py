"""`tessr fit`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tessr_codegen.cli.options import Data, TargetColumn, add_options
from tessr_codegen.cli.output import Json, print_result, print_table
from tessr_codegen.data.options import ReaderOptions
from tessr_codegen.learn.options import SplitOptions
from tessr_codegen.learn.registry import METHODS, FitOptions

if TYPE_CHECKING:
    from tessr_codegen.api.fit import Fit


_KEYS_REPORTED_IN_NOTES = ("engines", "interrupted")
_MAX_LISTED_ITEMS = 8


@add_options(
    FitOptions,
    SplitOptions,
    ReaderOptions,
    alternatives={name: method.options_type for name, method in METHODS.items()},
)
def handle_command(
    data: Data,
    predict: TargetColumn,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL")],
    as_json: Json = False,
    *,
    keywords: dict[str, Any],
) -> None:
    """Fit a model to a table, and write the file that predict and export take."""
    from tessr_codegen.api.fit import fit

    result = fit(data, predict, output, **keywords)
    print_result(result, _print_text, as_json=as_json)


def _print_text(result: Fit) -> None:
    from tessr_codegen.learn.metrics import METRIC_TITLES

    print(f"predicting {result.target} from: {', '.join(result.inputs)}")
    print(result.split, *result.notes, "", sep="\n")
    if result.front:
        _print_front(result)
    print(result.equation or result.description)
    if result.operations is not None:
        print(f"{result.operations} operations")
    for name, value in result.facts.items():
        if name not in _KEYS_REPORTED_IN_NOTES:
            print(f"{name.replace('_', ' ')}: {_format_summary(value)}")
    print()
    metrics_by_split: dict[str, Mapping[str, Any]] = {"train": result.train}
    if result.test is not None:
        metrics_by_split["test"] = result.test
        metrics_by_split |= {f"test, {run['name']}": run for run in result.test.get("runs", ())}
    for part, metrics in (("train", result.train), ("test", result.test or {})):
        metrics_by_split |= {f"{part}, {item['name']}": item for item in metrics.get("outputs", ())}
    metrics_by_split |= {f"test, noise at {level['snr_db']:g} dB": level for level in result.noise}
    if "outputs" in result.train:
        print(f"The rows that name no output are for {result.train['outputs'][0]['name']}.")
    metric_keys = [key for key in METRIC_TITLES if key in result.train]
    print_table(
        ["", *(METRIC_TITLES[key] for key in metric_keys)],
        (
            [split_name, *(_format_value(metrics.get(key)) for key in metric_keys)]
            for split_name, metrics in metrics_by_split.items()
        ),
    )
    print(f"\nwrote {result.output}; make it C with: tessr export {result.output} -o DIR")


def _print_front(result: Fit) -> None:
    costs = [key for key in ("operations", "cycles", "flash") if result.front[0][key] is not None]
    print_table(
        ["row", *costs, "validation R²", "validation RMSE", "test RMSE"],
        (
            [
                f"{row['row']}{' (chosen)' * (row['row'] == result.chosen)}",
                *(_format_value(row[key]) for key in (*costs, "r2", "rmse")),
                _format_value((row["test"] or {}).get("rmse")),
            ]
            for row in result.front
        ),
    )
    print()


def _format_value(value: object) -> str:
    return "" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)


def _format_summary(value: object) -> str:
    if isinstance(value, Mapping):
        value = [f"{key} {_format_summary(item)}" for key, item in value.items()]
    if not isinstance(value, list):
        return _format_value(value)
    return ", ".join(map(_format_summary, value[:_MAX_LISTED_ITEMS])) + ", ..." * (
        len(value) > _MAX_LISTED_ITEMS
    )
