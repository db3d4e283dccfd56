"""Shared handling of --target, --cc, --cflags and --data for commands that build an export."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from tessr_codegen.artifacts.export_directory import ExportDirectory
from tessr_codegen.cores.catalog import HOST, Core, find_core, parse_chip
from tessr_codegen.data.options import ReaderOptions
from tessr_codegen.errors import TessrError
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.scaling import to_machine_inputs
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.progress import show_progress
from tessr_codegen.targets.toolchain import Toolchain, find_toolchain, supports_core
from tessr_codegen.verification.checks import create_export_stubs
from tessr_codegen.verification.options import BuildOptions, Names

_MAX_OPTIMIZED_HOST_BYTES = 2_000_000  # about three seconds of Clang at -O2


def choose_toolchains(
    export_directory: ExportDirectory,
    target: Names,
    default: Sequence[str],
    build_options: BuildOptions,
) -> list[Toolchain]:
    """Return one toolchain per name in `target`, or in `default` if `target` is empty.

    With several targets, the host uses the bundled Clang if `cc` is a cross compiler. A large
    source is not optimized for the host, if that is a default in addition to the export's target.
    """
    cc, cflags = build_options.cc, build_options.cflags
    names = list(dict.fromkeys([target] if isinstance(target, str) else target or default))
    cores = [find_export_core(export_directory, name, is_explicit=bool(target)) for name in names]
    program = export_directory.program
    if "avr" in names and Type.F64 in {program.input_type, *(node.type for node in program.nodes)}:
        raise TessrError(
            f"{export_directory.name} computes in double, which has 32 bits on avr; "
            "export it with --precision float32 or fixed"
        )
    is_cross = cc is not None and len(names) > 1 and not supports_core(cc, HOST)
    host_flags: tuple[str, ...] = ()
    is_default_host = not (target or cc or cflags) and len(names) > 1
    source = export_directory.source  # the build reports a missing file
    if is_default_host and source.is_file() and source.stat().st_size > _MAX_OPTIMIZED_HOST_BYTES:
        host_flags = ("-O0",)
    return [
        find_toolchain(core, flags=host_flags)
        if core is HOST and (is_cross or host_flags)
        else find_toolchain(core, cc, cflags or ())
        for core in cores
    ]


def find_export_core(export_directory: ExportDirectory, target: str, *, is_explicit: bool) -> Core:
    """Find `target`. An export for a chip file records the chip, and so does not need the file."""
    chip = export_directory.manifest.get("chip")
    is_recorded = chip is not None and target == export_directory.options["target"]
    if is_recorded and not (is_explicit and Path(target).exists()):
        return parse_chip(chip, f"the manifest of {export_directory.name}")
    return find_core(target)


def map_toolchains[Result](
    description: str, function: Callable[[Toolchain], Result], toolchains: Sequence[Toolchain]
) -> tuple[Result, ...]:
    """Apply `function` to each of `toolchains` concurrently.

    Threads suffice, because compilers are subprocesses and the emulator releases the GIL.
    """
    names = ", ".join(toolchain.core.name for toolchain in toolchains)
    with (
        show_progress(f"{description} on {names}", len(toolchains)) as update_progress,
        ThreadPoolExecutor(4) as pool,
    ):
        results = []
        for result in pool.map(function, toolchains):
            results.append(result)
            update_progress(len(results))
    return tuple(results)


def describe_source_changes(
    export_directory: ExportDirectory, stub_hint: str = "override it with --cflags -IDIR"
) -> list[str]:
    """List edited files and stub headers. `stub_hint` explains how to replace the stubs."""
    notes = [
        f"{path.name} has been edited since the export."
        for path in export_directory.find_edited_files()
    ]
    if headers := create_export_stubs(export_directory):
        notes.append(f"A stub replaces {' and '.join(headers)}; {stub_hint}.")
    return notes


def load_machine_runs(
    program: Program, data: Any, reader_options: ReaderOptions, notes: list[str]
) -> list[Array]:
    """Load `data` in the C input type: one array for each run, or just one without state.

    The reader's notes are appended to `notes`.
    """
    if data is None:
        reader_options.reject_options("says how to read data, but there is no --data")
        return []
    from tessr_codegen.modeling.input_rows import load_rows  # pandas is slow to import

    rows = load_rows(program, data, **reader_options.get_values())
    notes += rows.notes
    values = program.restrict_rows(to_machine_inputs(program, rows.values))
    return np.split(values, rows.run_starts[1:]) if program.state else [values]


def create_build_error(
    export_directory: ExportDirectory, toolchain: Toolchain, error: Exception
) -> TessrError:
    """Convert a build or run `error` to a TessrError, for commands that require working C."""
    lines = str(error).splitlines()
    cause = next((line for line in lines if "error" in line or "ld:" in line), lines[0])
    return TessrError(
        f"{export_directory.source} fails on {toolchain.core.name}: {cause}; "
        "run tessr verify for details"
    )
