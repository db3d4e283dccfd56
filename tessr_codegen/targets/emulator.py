"""Running a linked binary on an emulated core. The loop over the rows is part of the binary."""

import sys
from functools import lru_cache, partial

import numpy as np
import unicorn
from unicorn.unicorn_py3.unicorn import Uc, UcError

from tessr_codegen.cores.catalog import Core
from tessr_codegen.ir.types import Array
from tessr_codegen.targets.binary import Binary
from tessr_codegen.targets.calls import Call, Profile, RunError
from tessr_codegen.targets.cycle_counter import BlockTable, CycleCounter, FlashState
from tessr_codegen.targets.disassembly import Disassembler
from tessr_codegen.targets.unicorn_setup import ARCHITECTURES, create_engine

_WARM_UP_ROWS = 32
_PAGE_SIZE = 4096
_CODE = unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC
_READ_WRITE = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE
# Where native/emulator.ld puts the row loop, the flash and the RAM.
_REGIONS = (
    (0x0700_0000, 0x0800_0000, _CODE),
    (0x0800_0000, 0x2000_0000, _CODE),
    (0x2000_0000, 0x3000_0000, _READ_WRITE),
)
_RETURN = 0x0600_0000
_STACK, _STACK_SIZE = 0x3000_0000, 0x40_0000
_STACK_TOP = _STACK + _STACK_SIZE - 16  # a PowerPC function saves its link register above its frame
_REMAINING_ROWS, _INPUTS, _RESULTS = 0x3800_0000, 0x4000_0000, 0xA000_0000


class Emulator:
    def __init__(self, binary: Binary, disassembler: Disassembler) -> None:
        self.core = disassembler.core
        self.binary = binary
        self._blocks = BlockTable(disassembler)
        # Translating code takes longer than a short run, so runs of one size share a machine. On a
        # chip, they alternate with the warm-up runs.
        self._get_machine = lru_cache(maxsize=2)(partial(_Machine, self.core, binary))

    def run_loop(self, loop: str, call: Call, rows: Array, *, timed: bool) -> Profile:
        """Run the row loop named `loop` on `rows`, from the initial registers and memory."""
        flash = None
        if timed and self.core.flash_memory:
            flash = FlashState(self.core.flash_memory, self.binary.flash_addresses)
            warm_up_rows = rows[:_WARM_UP_ROWS]
            machine = self._get_machine(loop, call, warm_up_rows.shape, self._blocks)
            machine.run_rows(warm_up_rows, flash)
        machine = self._get_machine(loop, call, rows.shape, self._blocks if timed else None)
        return machine.run_rows(rows, flash)


class _Machine:
    """An engine whose buffers fit rows of `shape` exactly. It counts cycles if `blocks` is set."""

    def __init__(
        self,
        core: Core,
        binary: Binary,
        loop: str,
        call: Call,
        shape: tuple[int, ...],
        blocks: BlockTable | None,
    ) -> None:
        architecture, (row_count, width) = ARCHITECTURES[core.family], shape
        self._core, self._binary, self._call = core, binary, call
        self._start = binary.symbols[loop] | architecture.code_address_bit
        self._results = call.create_result_buffer(row_count)
        self._engine = engine = create_engine(core)
        _map_binary(engine, binary)
        for address, size, access in (
            (_INPUTS, row_count * width * call.input_type.dtype.itemsize, unicorn.UC_PROT_READ),
            (_RESULTS, len(self._results), _READ_WRITE),
            (_REMAINING_ROWS, 4, _READ_WRITE),
        ):
            engine.mem_map(address, _round_up_to_pages(size), access)
        arguments = _INPUTS, _RESULTS, width, _REMAINING_ROWS
        for register, value in (
            (architecture.stack_register, _STACK_TOP),
            (architecture.return_register, _RETURN | architecture.code_address_bit),
            *zip(architecture.argument_registers, arguments, strict=True),
        ):
            engine.reg_write(architecture.get_register_id(register), value)
        self._initial_context = engine.context_save()
        entry = binary.symbols[call.symbol] & ~1
        stack_register = architecture.get_register_id(architecture.stack_register)
        self._counter = CycleCounter(engine, stack_register, binary.code, entry, row_count, blocks)

    def run_rows(self, rows: Array, flash: FlashState | None) -> Profile:
        engine, counter, byte_order = self._engine, self._counter, self._core.byte_order
        is_swapped = byte_order != sys.byteorder
        engine.context_restore(self._initial_context)
        for section in self._binary.sections:
            if section.is_writable:
                engine.mem_write(section.address, section.content or bytes(section.size))
        engine.mem_write(_INPUTS, (rows.byteswap() if is_swapped else rows).tobytes())
        engine.mem_write(_RESULTS, self._results)
        engine.mem_write(_REMAINING_ROWS, len(rows).to_bytes(4, byte_order))
        counter.reset_counts(flash)
        try:
            engine.emu_start(self._start, _RETURN)
        except UcError as error:
            raise RunError(f"crashed ({error})", counter.completed_calls) from error
        if counter.completed_calls < len(rows):
            raise RunError("did not return", counter.completed_calls)
        outputs = self._call.read_results(bytes(engine.mem_read(_RESULTS, len(self._results))))
        cycles, instructions, stack, warm_stalls, cold_stalls = counter.calls.astype(np.int64).T
        return Profile(
            outputs.byteswap() if is_swapped else outputs,
            cycles + warm_stalls,
            cycles + cold_stalls,
            instructions,
            int(stack.max(initial=0)),
        )


def _map_binary(engine: Uc, binary: Binary) -> None:
    engine.mem_map(_RETURN, _PAGE_SIZE)
    engine.mem_map(_STACK, _STACK_SIZE, _READ_WRITE)
    for start, end, access in _REGIONS:
        ends = [s.address + s.size for s in binary.sections if start <= s.address < end]
        engine.mem_map(start, _round_up_to_pages(max(ends, default=start) - start), access)
    for section in binary.sections:
        engine.mem_write(section.address, section.content)


def _round_up_to_pages(size: int) -> int:
    return (size // _PAGE_SIZE + 1) * _PAGE_SIZE
