"""Cycle counting in the emulator: the native hook, its block table and its flash model."""

import ctypes
import threading
from functools import cache
from pathlib import Path
from typing import Any

import cffi
import numpy as np
import unicorn
from unicorn.unicorn_py3.unicorn import Uc, UcError, uclib

from tessr_codegen.cores.flash import Cache, FlashMemory
from tessr_codegen.cores.instructions import Instruction
from tessr_codegen.targets.binary import Section
from tessr_codegen.targets.calls import NATIVE_DIRECTORY
from tessr_codegen.targets.disassembly import Disassembler, get_program_counter
from tessr_codegen.targets.toolchain import find_toolchain
from tessr_codegen.targets.tools import get_cached_file
from tessr_codegen.targets.unicorn_setup import ARCHITECTURES

STEP_LIMIT = 100_000_000
"""The instructions (or, untimed, blocks) in one call after which it is considered hung."""

_HOOK_LOCK = threading.Lock()
_NO_LOAD = (0, 0, 0, 0, 0)


def _load_native_hook() -> tuple[Any, Any]:
    """Return the one FFI and library. Threads must share them, since each FFI has its own types."""
    with _HOOK_LOCK:
        return _build_native_hook()


@cache
def _build_native_hook() -> tuple[Any, Any]:
    texts = [
        (NATIVE_DIRECTORY / name).read_text() for name in ("counter.h", "counter.c", "flash.c")
    ]
    host = find_toolchain("host")

    def build_library(path: Path) -> None:
        host.link_library(
            [host.compile_source(NATIVE_DIRECTORY / "counter.c", path.with_suffix(".o"))], path
        )

    ffi = cffi.FFI()
    ffi.cdef(texts[0])
    library = get_cached_file("counter.so", (texts, host.command, host.version), build_library)
    return ffi, ffi.dlopen(str(library))


class BlockTable:
    """The timed blocks of one binary by start address, each decoded when it is first reached."""

    def __init__(self, disassembler: Disassembler) -> None:
        self.disassembler = disassembler
        self._ffi = _load_native_hook()[0]
        self.pointers = self._ffi.new("instruction_t *[]", disassembler.code.size // 2 + 1)
        self._arrays: list[Any] = []  # keeps the memory behind `pointers` alive

    def decode_block(self, start: int) -> None:
        records, address = [], start
        for instruction, timing in self.disassembler.decode_timed_block(start):
            flags = instruction.is_jump, instruction.writes_stack_pointer
            records.append(
                (instruction.size, *flags, *timing, *self._describe_load(instruction, address))
            )
            address += instruction.size
        self._arrays.append(self._ffi.new("instruction_t[]", records))
        self.pointers[(start - self.disassembler.code.address) // 2] = self._arrays[-1]

    def _describe_load(self, instruction: Instruction, address: int) -> tuple[int, ...]:
        """Return the load fields of `instruction_t`."""
        core, access = self.disassembler.core, instruction.access
        if not (core.flash_memory and access and instruction.is_load) or access.base == "sp":
            return _NO_LOAD
        get_register_id = ARCHITECTURES[core.family].get_register_id
        is_literal = access.base == "pc"
        offset = access.offset + (get_program_counter(address, instruction) if is_literal else 0)
        base = 0 if is_literal else get_register_id(access.base)
        index = get_register_id(access.index) if access.index else 0
        return access.size, access.shift, base, index, offset & 0xFFFF_FFFF


class FlashState:
    """The warm and the cold caches of `memory`, which covers `addresses`. Both start empty."""

    def __init__(self, memory: FlashMemory, addresses: range) -> None:
        self._ffi, self._memory = _load_native_hook()[0], memory
        self._arrays: list[Any] = []  # keeps the cache lines alive
        self.flashes = self._ffi.new("flash_t[2]")
        for flash in self.flashes:
            flash.start, flash.size = addresses.start, len(addresses)
            flash.wait_states, flash.has_prefetch = memory.wait_states, memory.prefetch
            flash.line_shift = memory.line_bytes.bit_length() - 1
            flash.is_unified = memory.cache is not None
            flash.code_cache = self._create_cache(memory.cache or memory.code_cache)
            flash.data_cache = (
                flash.code_cache if memory.cache else self._create_cache(memory.data_cache)
            )

    def _create_cache(self, description: Cache | None) -> tuple[int, int, Any]:
        if description is None:
            return 0, 0, self._ffi.NULL
        line_count = description.size_bytes // self._memory.line_bytes
        self._arrays.append(self._ffi.new("uint32_t[]", line_count))
        return line_count // description.ways, description.ways, self._arrays[-1]


class CycleCounter:
    """Monitors calls of the function at `entry`, and counts cycles if `blocks` is set."""

    def __init__(
        self,
        engine: Uc,
        stack_register: int,
        code: Section,
        entry: int,
        call_count: int,
        blocks: BlockTable | None,
    ) -> None:
        ffi, library = _load_native_hook()
        self.calls = np.zeros((call_count, 5), np.uint32)
        """For each call: cycles, instructions, stack bytes, and warm and cold stall cycles."""
        self._state = state = ffi.new("counter_t *")
        state.read_register = ffi.cast("void *", _get_function_address(uclib.uc_reg_read))
        state.stop = ffi.cast("void *", _get_function_address(uclib.uc_emu_stop))
        state.calls = ffi.cast("call_t *", self.calls.ctypes.data)
        state.stack_register, state.step_limit = stack_register, STEP_LIMIT
        state.code_start, state.code_size = code.address, code.size
        state.entry, state.call_count = entry, call_count
        if blocks:
            self._callback = ffi.callback("void(uint32_t)", blocks.decode_block)
            state.decode_block, state.blocks = self._callback, blocks.pointers
        # Unicorn's own hook_add takes only Python functions, which are a hundred times slower.
        hook, data = (
            ctypes.c_void_p(int(ffi.cast("uintptr_t", pointer)))
            for pointer in (library.count_instruction, state)
        )
        handle = ctypes.c_size_t()
        all_addresses = ctypes.c_uint64(1), ctypes.c_uint64(0)
        kind = unicorn.UC_HOOK_CODE if blocks else unicorn.UC_HOOK_BLOCK
        if status := uclib.uc_hook_add(
            engine._uch, ctypes.byref(handle), kind, hook, data, *all_addresses
        ):
            raise UcError(status)

    def reset_counts(self, flash: FlashState | None) -> None:
        """Prepare for a run, whose wait states follow from `flash`."""
        self.calls[:] = 0
        state = self._state
        state.completed_calls = state.steps = state.is_in_call = 0
        state.flashes = flash.flashes if flash else _load_native_hook()[0].NULL

    @property
    def completed_calls(self) -> int:
        return int(self._state.completed_calls)


def _get_function_address(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value
