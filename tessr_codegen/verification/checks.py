"""Build an export for one target, run it on row sets, and compare the results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tessr_codegen.artifacts.export_directory import ExportDirectory
from tessr_codegen.ir.types import Array
from tessr_codegen.ir.vectors import ExpectedOutput
from tessr_codegen.targets.autosar_stubs import create_stub_headers
from tessr_codegen.targets.build import Build
from tessr_codegen.targets.calls import BuildError, RunError, create_entry_calls
from tessr_codegen.targets.symbols import find_external_symbols
from tessr_codegen.targets.toolchain import Toolchain
from tessr_codegen.verification.comparison import (
    OutputComparison,
    compare_with_interpreter,
    compare_with_model,
)
from tessr_codegen.verification.margins import Margin


@dataclass(frozen=True, eq=False)
class RowSet:
    """Input rows in the C input type. For a stateful model, one sequence after a reset."""

    label: str
    rows: Array
    interpreter_results: Mapping[str, Array]
    expected_outputs: Mapping[str, ExpectedOutput]
    margins: Mapping[str, Margin]


@dataclass(frozen=True)
class TargetResult:
    target: str
    compiler: str
    passed: bool
    error: str | None
    """A failure other than an output mismatch: a build error, undefined symbol, crash or timeout, a
    mismatch of names or labels, or no row compared with the model.
    """
    comparisons: tuple[OutputComparison, ...]


def create_export_stubs(export_directory: ExportDirectory) -> dict[str, bytes]:
    """Return stubs for the AUTOSAR headers that the export includes, by file name."""
    types, memmap = (bool(export_directory.options.get(key)) for key in ("autosar_types", "memmap"))
    return create_stub_headers(export_directory.name, types=types, memmap=memmap)


def build_export(export_directory: ExportDirectory, toolchain: Toolchain) -> Build:
    """Compile the export's current C source.

    Raise BuildError if it references external symbols other than arithmetic helpers.
    """
    build = Build(
        [export_directory.source],
        create_entry_calls(export_directory.program, export_directory.name),
        toolchain,
    )
    if undefined_symbols := find_external_symbols(build.objects):
        build.close()
        raise BuildError(f"it needs {', '.join(undefined_symbols)}, which it does not define")
    return build


def check_target(
    export_directory: ExportDirectory,
    toolchain: Toolchain,
    row_sets: Sequence[RowSet],
    mismatch: str | None,
) -> TargetResult:
    """Verify one target on `row_sets`. `mismatch` describes an interface mismatch, if any."""
    comparisons: list[OutputComparison] = []
    error = mismatch
    try:
        with build_export(export_directory, toolchain) as build:
            for row_set in row_sets:
                results = {}
                for entry in _select_entries(export_directory, row_set, list(build.calls)):
                    results[entry] = build.run(entry, row_set.rows)
                comparisons += compare_results(export_directory, row_set, results)
    except BuildError as failure:
        error = f"{export_directory.source.name} does not build: {failure}"
    except RunError as failure:
        inputs = row_set.rows[min(failure.row, len(row_set.rows) - 1)].tolist()
        error = f"{entry} {failure} of the {row_set.label} rows, for the inputs {inputs}"
    return create_target_result(toolchain.core.name, toolchain.description, error, comparisons)


def _select_entries(
    export_directory: ExportDirectory, row_set: RowSet, entries: Sequence[str]
) -> Sequence[str]:
    """Return the `entries` to run on `row_set`.

    Generated rows cover the leaves of large forests. An entry with the same result nodes as
    `predict` calls the same tree code, so the other row sets suffice for it.
    """
    nodes = export_directory.program.entries
    if row_set.label != "generated":
        return entries
    return [entry for entry in entries if entry == "predict" or nodes[entry] != nodes["predict"]]


def compare_results(
    export_directory: ExportDirectory, row_set: RowSet, results: Mapping[str, Array]
) -> list[OutputComparison]:
    """Compare the C's `results` on `row_set` with the interpreter's and the model's."""
    label, rows = row_set.label, row_set.rows
    program, precision = export_directory.program, export_directory.options["precision"]
    return [
        *compare_with_interpreter(label, rows, results, row_set.interpreter_results),
        *compare_with_model(
            program, precision, label, rows, results, row_set.expected_outputs, row_set.margins
        ),
    ]


def create_target_result(
    target: str, compiler: str, error: str | None, comparisons: Sequence[OutputComparison]
) -> TargetResult:
    if error is None and not any(
        (comparison.entry, comparison.against) == ("predict", "model")
        and comparison.compared > comparison.sensitive
        for comparison in comparisons
    ):
        error = "no row of predict could be compared with the model"
    passed = error is None and not any(comparison.differing for comparison in comparisons)
    return TargetResult(target, compiler, passed, error, tuple(comparisons))
