"""C sources built for one target, ready to be run and measured."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from tessr_codegen.cores.catalog import require_cycle_counts
from tessr_codegen.files import PathLike
from tessr_codegen.ir.types import Array
from tessr_codegen.targets import host_runner
from tessr_codegen.targets.autosar_stubs import create_stub_headers
from tessr_codegen.targets.binary import Binary, read_binary
from tessr_codegen.targets.calls import NATIVE_DIRECTORY, BuildError, Call, Profile, render_harness
from tessr_codegen.targets.disassembly import Disassembler
from tessr_codegen.targets.emulator import Emulator
from tessr_codegen.targets.simavr import run_on_avr
from tessr_codegen.targets.toolchain import Toolchain, find_toolchain

Sources = Sequence[PathLike] | Mapping[str, str]
"""Paths, or source texts by file name. Files without the suffix .c are only included."""


@dataclass(frozen=True, eq=False)
class FunctionMeasurement:
    """Cycles are modelled. Flash and RAM are in bytes, from a binary of only this function."""

    mean_cycles: float
    """On a chip, with warm caches."""
    mean_cold_cycles: float
    worst_cycles: int
    """On a chip, with cold caches."""
    mean_instructions: float | None
    flash: int
    ram: int
    stack: int
    outputs: Array = field(repr=False)
    cycles: Array = field(repr=False)
    cold_cycles: Array = field(repr=False)


class Build:
    """Compiles on construction or raises BuildError. Closing or collecting it deletes its files."""

    def __init__(
        self,
        sources: Sources,
        calls: Mapping[str, Call],
        toolchain: Toolchain,
        libs: Sequence[str] = (),
    ) -> None:
        self.calls = calls
        self.toolchain = toolchain
        self._libs = libs
        self._temporary_directory = tempfile.TemporaryDirectory(
            prefix="tessr-", ignore_cleanup_errors=True
        )
        self.directory = Path(self._temporary_directory.name)
        self._loops = {key: f"tessr_rows_{index}" for index, key in enumerate(calls)}
        if isinstance(sources, Mapping):
            for name, text in sources.items():
                (self.directory / name).write_text(text, encoding="utf-8")
            sources = [self.directory / name for name in sources]
        paths = [Path(source).absolute() for source in sources]
        self._includes = [argument for p in paths for argument in ("-iquote", str(p.parent))]
        self._includes += self._write_stub_headers(paths)
        self.objects = [
            toolchain.compile_source(path, self.directory / f"{index}.o", self._includes)
            for index, path in enumerate(paths)
            if path.suffix == ".c"
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._temporary_directory.cleanup()

    def run(self, key: str, rows: Array) -> Array:
        """Return the results of `calls[key]`, shape (rows, results), or raise RunError."""
        call = self.calls[key]
        if not len(rows):
            return call.read_results(call.create_result_buffer(0))
        if self.toolchain.core.family == "host":
            return host_runner.run_in_subprocess(
                self._library, self._loops[key], call, call.convert_rows(rows)
            )
        return self.profile(key, rows, timed=False).outputs

    def load(self, key: str) -> Callable[[Array], Array]:
        """Load `calls[key]` into this process as a batch function (host only)."""
        return host_runner.load_batch_function(self._library, self._loops[key], self.calls[key])

    def measure(self, key: str, rows: Array) -> FunctionMeasurement:
        """Measure the cycles and memory of `calls[key]` on `rows` (embedded targets only)."""
        require_cycle_counts(self.toolchain.core)
        profile = self.profile(key, rows)
        standalone = self.link_standalone(key)
        return FunctionMeasurement(
            float(profile.cycles.mean()),
            float(profile.cold_cycles.mean()),
            int(profile.cold_cycles.max()),
            None if profile.instructions is None else float(profile.instructions.mean()),
            standalone.flash,
            standalone.ram,
            profile.stack,
            profile.outputs,
            profile.cycles,
            profile.cold_cycles,
        )

    def link_standalone(self, *keys: str) -> Binary:
        """Link `keys` and their dependencies without the row loop (embedded targets only)."""
        calls = [self.calls[key] for key in keys]
        roots = [name for call in calls for name in (call.symbol, *call.also_linked)]
        return self._link_binary(self.objects, "alone.elf", roots)

    def profile(self, key: str, rows: Array, *, timed: bool = True) -> Profile:
        """Emulate `calls[key]` on `rows`, counting cycles if `timed` (embedded targets only)."""
        call = self.calls[key]
        if self.toolchain.core.family == "avr":
            return run_on_avr(
                self.toolchain, self.objects, self._includes, call, call.convert_rows(rows)
            )
        return self._emulator.run_loop(self._loops[key], call, call.convert_rows(rows), timed=timed)

    def _write_stub_headers(self, paths: Sequence[Path]) -> list[str]:
        """Write the AUTOSAR stubs; return flags that put them last on the include path."""
        stub_directory = self.directory / "autosar-stubs"
        stub_directory.mkdir()
        for path in paths:
            for name, content in create_stub_headers(path.stem).items():
                (stub_directory / name).write_bytes(content)
        return ["-idirafter", str(stub_directory)]

    def _link_binary(self, objects: Sequence[Path], name: str, roots: Sequence[str]) -> Binary:
        script = None if self.toolchain.core.family == "avr" else NATIVE_DIRECTORY / "emulator.ld"
        binary = read_binary(
            self.toolchain.link_executable(
                objects, self.directory / name, roots, script, self._libs
            )
        )
        if missing := [root for root in roots if root not in binary.symbols]:
            raise BuildError(f"symbol {missing[0]} is not defined")
        return binary

    def _compile_row_loops(self) -> list[Path]:
        source = self.directory / "tessr_rows.c"
        source.write_text(
            render_harness(NATIVE_DIRECTORY / "rows.c.j2", calls=list(self.calls.values())),
            encoding="utf-8",
        )
        loops = self.toolchain.compile_source(
            source, source.with_suffix(".o"), ["-w", *self._includes]
        )
        return [loops, *self.objects]

    @cached_property
    def _library(self) -> Path:
        return self.toolchain.link_library(
            self._compile_row_loops(), self.directory / "host.so", self._libs
        )

    @cached_property
    def emulated_binary(self) -> Binary:
        """All calls, linked with their row loops (the cores of `EMULATED_CORES` only)."""
        roots = [*self._loops.values(), *(call.symbol for call in self.calls.values())]
        return self._link_binary(self._compile_row_loops(), "rows.elf", roots)

    @cached_property
    def disassembler(self) -> Disassembler:
        return Disassembler(self.toolchain.core, self.emulated_binary.code)

    @cached_property
    def _emulator(self) -> Emulator:
        return Emulator(self.emulated_binary, self.disassembler)


def measure(
    sources: Sources,
    call: Call,
    rows: Array,
    target: str = "cortex-m4f",
    *,
    cc: PathLike | None = None,
    flags: str | Sequence[str] = (),
    libs: Sequence[str] = (),
) -> FunctionMeasurement:
    """Build, run and measure any C function on a core or chip."""
    with Build(sources, {call.symbol: call}, find_toolchain(target, cc, flags), libs) as build:
        return build.measure(call.symbol, rows)
