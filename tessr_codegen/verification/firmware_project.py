"""The self-test firmware project of an export: its sources and its linked image."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tessr_codegen.artifacts.export_directory import (
    FIRMWARE_NAME,
    FORMAT_VERSION,
    ExportDirectory,
    compute_digest,
    write_export,
)
from tessr_codegen.errors import TessrError
from tessr_codegen.files import read_file
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.kernels.forest import Forest
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.targets.binary import convert_to_intel_hex, read_binary
from tessr_codegen.targets.calls import create_entry_calls, render_harness
from tessr_codegen.targets.toolchain import DEFAULT_FLAGS, Toolchain
from tessr_codegen.verification.checks import create_export_stubs

ELF_FILENAME, HEX_FILENAME = "self-test.elf", "self-test.hex"
_BOARD_FILES = Path(str(files("tessr_codegen.board_files")))
_AVR_MAX_ARRAY_BYTES = 32767
MAX_FLASH_BYTES = 1 << 24
PORTABLE_TARGET = "portable"
PORTABLE_FLASH_BYTES = 256 * 1024
_FLOAT_ARITHMETIC = ("add", "sub", "mul", "div", "sqrt", "call", "kernel")


@dataclass(frozen=True, eq=False)
class FirmwareProject:
    files: dict[str, bytes]
    """Contents by file name. A hyphen or suffix keeps each distinct from NAME.c and NAME.h."""
    vectors: int
    flash: int


def build_project(
    export_directory: ExportDirectory, toolchain: Toolchain, flash: int
) -> FirmwareProject:
    """Link with one test vector to measure the free flash, then with as many as fit in `flash`."""
    program, rows = export_directory.program, export_directory.vectors.rows
    with TemporaryDirectory(prefix="tessr-") as temporary_directory:
        linker = _Linker(Path(temporary_directory), toolchain)
        code_bytes = read_binary(
            linker.link_sources(
                _render_sources(export_directory, toolchain, rows[:1], MAX_FLASH_BYTES)
            )
        ).flash
        row_bytes = rows[0].nbytes + sum(
            len(results) * program.get_entry_type(entry).dtype.itemsize
            for entry, results in program.entries.items()
        )
        free_bytes = flash - code_bytes
        if free_bytes < 0:
            raise TessrError(
                f"the self-test needs {code_bytes:,} bytes of flash, and the board has {flash:,}; "
                "export with --optimize size, or give a larger --flash"
            )
        free_bytes -= min(
            code_bytes // 2 + 64, free_bytes // 2
        )  # another compiler's code may be larger
        if toolchain.core.family == "avr":
            free_bytes = min(free_bytes, _AVR_MAX_ARRAY_BYTES - row_bytes)
        row_count = min(len(rows), 1 + free_bytes // row_bytes)
        selected_rows = rows[select_row_indices(program, len(rows), row_count)]
        sources = _render_sources(export_directory, toolchain, selected_rows, flash)
        elf = linker.link_sources(sources)
        image = {ELF_FILENAME: elf.read_bytes(), HEX_FILENAME: convert_to_intel_hex(elf)}
        return FirmwareProject(sources | image, row_count, read_binary(elf).flash)


def create_portable_project(export_directory: ExportDirectory, flash: int) -> FirmwareProject:
    """Return the sources of the portable self-test. Its vectors take at most half of `flash`."""
    program, stored_rows = export_directory.program, export_directory.vectors.rows
    row_count = min(len(stored_rows), flash // 2 // stored_rows[0].nbytes)
    if not row_count:
        raise TessrError(
            f"--flash {flash} is too small for a test vector of {stored_rows[0].nbytes} bytes"
        )
    rows = stored_rows[select_row_indices(program, len(stored_rows), row_count)]
    paths = [
        *(_BOARD_FILES / PORTABLE_TARGET).iterdir(),
        _BOARD_FILES / "common" / "test-vectors.h.j2",
    ]
    context = {
        "core": None,
        "digest": compute_self_test_digest(export_directory),
        "arrays": {"test_inputs": _format_hex_rows(rows)},
    }
    return FirmwareProject(
        _render_files(export_directory, paths, rows, context), row_count, rows.nbytes
    )


def compute_self_test_digest(export_directory: ExportDirectory) -> str:
    """Return a hash of the current C and the stored rows, which ties a printed log to them."""
    sources = b"".join(map(read_file, (export_directory.source, export_directory.header)))
    # Version control may convert line endings between writing the self-test and judging it.
    return compute_digest(
        sources.replace(b"\r\n", b"\n") + export_directory.vectors.rows.tobytes()
    )[-16:]


def select_row_indices(program: Program, stored_count: int, row_count: int) -> Array:
    """Return `row_count` indices: evenly spaced, or the first ones for a program with state."""
    return np.arange(row_count) * (row_count if program.state else stored_count) // row_count


def write_project(
    directory: Path, project: FirmwareProject, options: Mapping[str, object]
) -> list[Path]:
    """Write `project` to `directory`, and return the backup paths of user-edited files."""
    hashes = {name: compute_digest(content) for name, content in project.files.items()}
    manifest = {"format_version": FORMAT_VERSION, "options": options, "files": hashes}
    manifest_file = {f"{FIRMWARE_NAME}.manifest.json": json.dumps(manifest, indent=2).encode()}
    return write_export(directory, FIRMWARE_NAME, manifest_file | project.files)


def _render_sources(
    export_directory: ExportDirectory, toolchain: Toolchain, rows: Array, flash: int
) -> dict[str, bytes]:
    core, program = toolchain.core, export_directory.program
    assert core.board is not None
    paths = [
        *(_BOARD_FILES / "common").iterdir(),
        *(_BOARD_FILES / core.board.startup_directory).iterdir(),
    ]
    if core.family == "avr":
        paths = [path for path in paths if not path.name.startswith(("debug-io", "memory"))]
    results = {
        f"test_{e}_results": r for e, r in interpreter.evaluate_program(program, rows).items()
    }
    types = {program.input_type, *(node.type for node in program.nodes)}
    context = {
        "core": core,
        "board": core.board,
        "flash": flash,
        "arrays": {
            name: _format_hex_rows(a) for name, a in ({"test_inputs": rows} | results).items()
        },
        "floats": [type_ for type_ in (Type.F32, Type.F64) if type_ in types],
        "needs_subnormals": _computes_on_inputs(program),
        "flags": map(_escape_cmake_argument, (*core.flags, *DEFAULT_FLAGS, *toolchain.flags)),
    }
    return _render_files(export_directory, paths, rows, context)


def _computes_on_inputs(program: Program) -> bool:
    """Return False if the inputs only reach tree splits, whose thresholds the vectors all probe."""
    is_derived: list[bool] = []
    for node in program.nodes:
        has_derived_operand = any(is_derived[index] for index in node.args)
        is_forest = node.op == "kernel" and isinstance(node.attr, Forest)
        if has_derived_operand and not is_forest and node.op in _FLOAT_ARITHMETIC:
            return True
        is_derived.append(node.op in ("input", "state") or (has_derived_operand and not is_forest))
    return not any(isinstance(kernel, Forest) for kernel in program.kernels.values())


def _render_files(
    export_directory: ExportDirectory,
    paths: Iterable[Path],
    rows: Array,
    variables: Mapping[str, object],
) -> dict[str, bytes]:
    """Return the files at `paths`, with templates rendered, and those of the export."""
    paths_by_name = {path.name.removesuffix(".j2"): path for path in sorted(paths)}
    paths_by_name |= {
        path.name: path for path in (export_directory.source, export_directory.header)
    }
    context = {
        "name": export_directory.name,
        "calls": create_entry_calls(export_directory.program, export_directory.name),
        "inputs": rows,
        "sources": [name for name in paths_by_name if name.endswith(".c")],
        **variables,
    }
    return create_export_stubs(export_directory) | {
        name: render_harness(path, **context).encode() if path.suffix == ".j2" else read_file(path)
        for name, path in paths_by_name.items()
    }


def _format_hex_rows(table: Array) -> tuple[Type, int, list[str]]:
    type_ = Type.from_dtype(table.dtype).unsigned
    words = np.ascontiguousarray(table).view(type_.dtype).tolist()
    return type_, table.shape[1], [", ".join(f"0x{word:X}U" for word in row) for row in words]


def _escape_cmake_argument(flag: str) -> str:
    return re.sub(r"[^\w=+,./:-]", lambda match: "\\" + match[0], flag)


class _Linker:
    """An incremental build that recompiles only self-test.c, which includes the test vectors."""

    def __init__(self, directory: Path, toolchain: Toolchain) -> None:
        self.directory, self.toolchain = directory, toolchain

    def link_sources(self, sources: Mapping[str, bytes]) -> Path:
        is_avr = self.toolchain.core.family == "avr"
        for name, content in sources.items():
            (self.directory / name).write_bytes(content)
        objects = []
        for path in (self.directory / name for name in sources if name.endswith(".c")):
            objects.append(object_path := path.with_suffix(".o"))
            is_main = path.name == "self-test.c"
            if is_main or not object_path.exists():
                self.toolchain.compile_source(
                    path, object_path, ["-std=gnu99"] * (is_avr and is_main)
                )
        script = None if is_avr else self.directory / "memory.ld"
        return self.toolchain.link_executable(objects, self.directory / ELF_FILENAME, [], script)
