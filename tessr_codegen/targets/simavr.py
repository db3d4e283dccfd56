"""Execution on an ATmega1284P in the cycle-counting simavr. Input rows are stored in flash."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tessr_codegen.cores.avr import AVR_BOARD
from tessr_codegen.errors import TessrError
from tessr_codegen.ir.types import Array
from tessr_codegen.targets.binary import read_binary
from tessr_codegen.targets.calls import (
    NATIVE_DIRECTORY,
    BuildError,
    Call,
    Profile,
    RunError,
    render_harness,
)
from tessr_codegen.targets.toolchain import Toolchain
from tessr_codegen.targets.tools import run_with_watchdog

_CALL_OVERHEAD_CYCLES = 12  # cycles to read the timer, pass two pointers and call
_LINE = re.compile(rb"^(?:\x1b\[\d+m)*((?:[0-9a-f]{2})+)\.*$", re.MULTILINE)
_BATCH = r"""__asm__(".section .text.batch\n.global tessr_batch\ntessr_batch:\n"
        ".incbin \"batch.bin\"\n.balign 2\n");
"""


def run_on_avr(
    toolchain: Toolchain, objects: Sequence[Path], includes: Sequence[str], call: Call, rows: Array
) -> Profile:
    if not shutil.which(AVR_BOARD.emulator_command[0]):
        raise TessrError("the target avr needs simavr; install it (Debian: apt install simavr)")
    build_directory = objects[0].parent
    source = build_directory / "tessr_rows.c"
    source.write_text(
        render_harness(NATIVE_DIRECTORY / "avr_rows.c.j2", call=call, inputs=rows.shape[1]), "utf-8"
    )
    flags = ["-w", "-std=gnu99", "-O2", *includes]
    objects = [toolchain.compile_source(source, source.with_suffix(".o"), flags), *objects]
    empty = read_binary(_link_with_batch(toolchain, objects, b""))
    record = np.dtype([("y", call.output_type.dtype, (call.outputs,)), ("timers", "<u2", 2)])
    batch_size = min((AVR_BOARD.flash - empty.flash - empty.ram - 16) // rows[0].nbytes, 0xFFFF)
    if batch_size < 1 or empty.ram + rows[0].nbytes + record.itemsize + 256 > AVR_BOARD.ram:
        raise BuildError(
            f"{empty.flash:,} bytes of flash and {empty.ram:,} of RAM do not fit an ATmega1284P"
        )
    records, variables, stack = b"", b"", 0
    for start in range(0, len(rows), batch_size):
        batch_rows = rows[start : start + batch_size]
        header = np.array([len(batch_rows), len(variables)], "<u2").tobytes()
        output = _run_simulator(
            _link_with_batch(toolchain, objects, header + variables + batch_rows.tobytes())
        )
        end = len(batch_rows) * record.itemsize
        if len(output) < end + 2:
            raise RunError("crashed or hung", start + len(output) // record.itemsize)
        records, variables = records + output[:end], output[end + 2 :]
        stack = max(stack, int.from_bytes(output[end : end + 2], "little"))
        if stack > AVR_BOARD.ram:
            raise RunError("ran out of stack", start)
    results = np.frombuffer(records, record)
    timers = results["timers"].astype(np.int64)
    fine, coarse = timers[:, 0], timers[:, 1]
    # One timer counts every cycle and wraps; the other counts every 1024th and gives the wrap
    # count.
    cycles = np.asarray(fine + 65536 * np.rint((1024 * coarse - fine) / 65536).astype(np.int64))
    cycles -= _CALL_OVERHEAD_CYCLES
    return Profile(results["y"], cycles, cycles, None, stack)


def _link_with_batch(toolchain: Toolchain, objects: Sequence[Path], batch: bytes) -> Path:
    build_directory = objects[0].parent
    (build_directory / "batch.bin").write_bytes(batch)
    (build_directory / "batch.c").write_text(_BATCH)
    flags = ["-w", "-Xassembler", f"-I{build_directory}"]
    batch_object = toolchain.compile_source(
        build_directory / "batch.c", build_directory / "batch.o", flags
    )
    return toolchain.link_executable(
        [*objects, batch_object], build_directory / "rows.elf", [], None
    )


def _run_simulator(elf: Path) -> bytes:
    log = elf.with_suffix(".log")
    run_with_watchdog([*AVR_BOARD.emulator_command, elf], log, lambda: log.stat().st_size)
    return bytes.fromhex(b"".join(_LINE.findall(log.read_bytes())).decode())
