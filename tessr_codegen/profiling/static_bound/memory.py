"""The address space that abstract execution sees, and the flash stalls of its accesses."""

from bisect import bisect_left

import numpy as np

from tessr_codegen.cores.description import Core
from tessr_codegen.profiling.static_bound import values
from tessr_codegen.profiling.static_bound.values import UNKNOWN, Value
from tessr_codegen.targets.binary import Binary

STACK_BOTTOM, STACK_TOP = 0x3000_0000, 0x3800_0000
ARGUMENT_ADDRESSES = (0x4000_0000, 0x5000_0000, 0x6000_0000)


class ConstantMemory:
    """The read-only sections of `binary`, except global variables, which calibration may change."""

    def __init__(self, core: Core, binary: Binary) -> None:
        self._sections = [section for section in binary.sections if not section.is_writable]
        self._byte_order = ">" if core.byte_order == "big" else "<"
        self._flash, self._flash_addresses = core.flash_memory, binary.flash_addresses
        self._variables = sorted(binary.global_variables, key=lambda addresses: addresses.stop)
        self._variable_ends = [addresses.stop for addresses in self._variables]
        self._cache: dict[tuple[Value, int, bool], Value] = {}

    def read_value(self, address: Value, size: int, is_signed: bool) -> Value:
        key = address, size, is_signed
        if key not in self._cache:
            self._cache[key] = self._read_uncached(address, size, is_signed)
        return self._cache[key]

    def _read_uncached(self, address: Value, size: int, is_signed: bool) -> Value:
        low, high, stride = values.get_bounds(address)
        following = self._variables[bisect_left(self._variable_ends, low + 1) :]
        is_variable = any(addresses.start < high + size for addresses in following)
        for section in () if is_variable else self._sections:
            if section.address <= low and high + size <= section.address + len(section.content):
                dtype = f"{self._byte_order}{'i' if is_signed else 'u'}{size}"
                shape = (values.count_members(address),)
                table = np.ndarray(shape, dtype, section.content, low - section.address, (stride,))
                minimum = int(table.min())
                step = int(np.gcd.reduce(table.astype(np.int64) - minimum))
                return values.create_range(minimum, int(table.max()), step)
        return values.extend_bits(UNKNOWN, 8 * size, is_signed)

    def bound_load_stalls(self, address: Value, size: int) -> int:
        """Return the stall cycles of a load if every line misses."""
        low, high, stride = values.get_bounds(address)
        addresses = self._flash_addresses
        if not self._flash or high < addresses.start or low >= addresses.stop:
            return 0
        line_bytes = self._flash.line_bytes
        alignment = np.gcd(stride, line_bytes).item()
        last_offset = line_bytes - alignment + low % alignment
        return ((last_offset + size - 1) // line_bytes + 1) * self._flash.wait_states

    def bound_fetch_stalls(self, start: int, end: int, previous_end: int | None) -> int:
        """Return the stall cycles of running from `start` to `end` if every line misses.

        The line of the previous instruction, which ended at `previous_end`, is still buffered.
        """
        if not self._flash or end <= self._flash_addresses.start:
            return 0
        line_bytes = self._flash.line_bytes
        is_buffered = (
            previous_end is not None
            and previous_end > self._flash_addresses.start
            and (previous_end - 1) // line_bytes == start // line_bytes
        )
        line_count = (end - 1) // line_bytes - start // line_bytes + 1 - is_buffered
        return line_count * self._flash.wait_states

    def bound_total_stalls(self) -> int | None:
        """If the whole image fits in a unified cache, return the cycles to load each line once."""
        if not self._flash or not self._flash.cache:
            return None
        line_bytes, addresses = self._flash.line_bytes, self._flash_addresses
        line_count = (addresses.stop - 1) // line_bytes - addresses.start // line_bytes + 1
        fits = line_count * line_bytes <= self._flash.cache.size_bytes
        return line_count * self._flash.wait_states if fits else None
