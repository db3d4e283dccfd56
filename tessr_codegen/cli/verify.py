"""`tessr verify`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import typer

from tessr_codegen.calibration.options import CalibrationOptions
from tessr_codegen.cli.options import Directory, add_options
from tessr_codegen.cli.output import Json, print_json
from tessr_codegen.data.options import ReaderOptions
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.verification.options import (
    BuildOptions,
    PrintedResultsOptions,
    VerifyOptions,
)

if TYPE_CHECKING:
    from tessr_codegen.api.verify import Verification

_MAX_ERROR_LINES = 12


@add_options(
    VerifyOptions,
    PrintedResultsOptions,
    CalibrationOptions,
    BuildOptions,
    ImportOptions,
    ReaderOptions,
)
def handle_command(
    directory: Directory, as_json: Json = False, *, keywords: dict[str, Any]
) -> None:
    """Compile an export, run it on the host and emulated cores, and compare the bits."""
    from tessr_codegen.api.verify import verify

    result = verify(directory, **keywords)
    if as_json:
        print_json(result)
    else:
        print(*format_verification_lines(result), sep="\n")
    if not result.passed:
        raise typer.Exit(1)


def format_verification_lines(result: Verification) -> Iterator[str]:
    from tessr_codegen.verification.comparison import summarize_comparisons

    row_counts = ", ".join(f"{count:,} {label} rows" for label, count in result.rows.items())
    yield f"{result.name}, {result.precision}: {row_counts}"
    if result.leaves_reachable:
        yield f"leaves covered: {result.leaves_covered:,} of {result.leaves_reachable:,} reachable"
    yield from result.notes
    for target in result.targets:
        yield f"{target.target} ({target.compiler}): {'passed' if target.passed else 'FAILED'}"
        yield from (f"  {line}" for line in (target.error or "").splitlines()[:_MAX_ERROR_LINES])
        for against in ("twin", "model"):
            comparisons = [
                comparison for comparison in target.comparisons if comparison.against == against
            ]
            for entry in dict.fromkeys(comparison.entry for comparison in comparisons):
                summary = summarize_comparisons(
                    [comparison for comparison in comparisons if comparison.entry == entry]
                )
                yield f"  {entry} against the {against}: {summary}"
        if failure := next(
            (comparison for comparison in target.comparisons if comparison.differing), None
        ):
            location = f"{failure.entry} against the {failure.against}, {failure.rows} rows"
            yield f"  first difference ({location}): {failure.first_difference}"
    yield "verified" if result.passed else "verification FAILED"
