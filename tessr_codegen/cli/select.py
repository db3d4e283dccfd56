"""`tessr select`."""

import shlex
from typing import TYPE_CHECKING, Any

from tessr_codegen.cli.options import Data, TargetColumn, add_options
from tessr_codegen.cli.output import Json, print_result, print_table
from tessr_codegen.data.options import ReaderOptions
from tessr_codegen.learn.options import SelectOptions, SplitOptions

if TYPE_CHECKING:
    from tessr_codegen.api.select import Selection

_MAX_PRINTED_ROWS = 12


@add_options(SelectOptions, SplitOptions, ReaderOptions)
def handle_command(
    data: Data, predict: TargetColumn, as_json: Json = False, *, keywords: dict[str, Any]
) -> None:
    """Choose the input columns that predict a column best."""
    from tessr_codegen.api.select import select

    result = select(data, predict, **keywords)
    print_result(result, _print_text, as_json=as_json)


def _print_text(result: Selection) -> None:
    print(result.split, *result.notes, "", sep="\n")
    # The front is sorted by size, so print only subsets that outscore all earlier ones.
    scores = [subset.score for subset in result.front]
    improving_indices = [
        k for k in range(result.chosen + 1) if scores[k] > max(scores[:k], default=-1e300)
    ]
    print_table(
        ["inputs", "relevance", "redundancy", "interaction", f"inner {result.metric}"],
        (
            [
                len(subset.inputs),
                *(f"{x:.3f}" for x in (subset.relevance, subset.redundancy, subset.interaction)),
                _format_score(subset.score),
            ]
            for subset in (result.front[k] for k in improving_indices[-_MAX_PRINTED_ROWS:])
        ),
    )
    print(f"(the best of {len(result.front)} subsets, scored by an SVM; --json lists them all)\n")
    print_table(
        ["search", "inputs", f"inner {result.metric}", f"test {result.metric}"],
        (
            [
                row.search,
                len(row.inputs),
                _format_score(row.inner_score),
                _format_score(row.test_score),
            ]
            for row in result.outcomes
        ),
    )
    print(f"\nto predict {result.target}, use: --inputs {shlex.quote(','.join(result.selected))}")


def _format_score(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"
