"""Decoding of code into blocks: the instructions from an address through the next jump."""

import re
from collections.abc import Iterator

import capstone

from tessr_codegen.cores.description import Core, InstructionTiming
from tessr_codegen.cores.instructions import (
    Instruction,
    classify_arm_instruction,
    classify_riscv_instruction,
)
from tessr_codegen.targets.binary import Section

_DECODERS = {
    "arm": (
        capstone.CS_ARCH_ARM,
        capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS | capstone.CS_MODE_V8,
    ),
    "riscv": (capstone.CS_ARCH_RISCV, capstone.CS_MODE_RISCV32 | capstone.CS_MODE_RISCVC),
}
_WINDOW_BYTES = 32
_CONDITION_PAIRS = (
    "eq",
    "ne",
    "hs",
    "lo",
    "mi",
    "pl",
    "vs",
    "vc",
    "hi",
    "ls",
    "ge",
    "lt",
    "gt",
    "le",
)
_CONDITIONAL_BRANCH = re.compile(f"b({'|'.join(_CONDITION_PAIRS)})")
_COMPARE_AND_BRANCH = {"cbz": "eq", "cbnz": "ne"}
# The emulator reports undecodable bytes. PowerPC is not decoded: each of its instructions is a
# block of its own, which suffices to count them.
_UNDECODED = Instruction("undecoded", 4, is_jump=True, writes_stack_pointer=True)


def negate_condition(condition: str) -> str:
    return _CONDITION_PAIRS[_CONDITION_PAIRS.index(condition) ^ 1]


def get_program_counter(address: int, instruction: Instruction) -> int:
    """Return the value of `pc` in a memory operand of the Thumb `instruction` at `address`."""
    return address + 4 if instruction.kind == "table_branch" else (address + 4) & ~3


class Disassembler:
    """The cycle counter and the static bound share this, and therefore one timing model."""

    def __init__(self, core: Core, code: Section) -> None:
        self.core = core
        self.code = code
        mode = _DECODERS.get(core.family)
        self._decoder = capstone.Cs(*mode) if mode else None
        self._blocks: dict[int, list[tuple[Instruction, InstructionTiming]]] = {}

    def decode_timed_block(self, address: int) -> list[tuple[Instruction, InstructionTiming]]:
        """Without a timing model, each instruction counts as one cycle."""
        if address not in self._blocks:
            self._blocks[address] = self._decode_uncached(address)
        return self._blocks[address]

    def _decode_uncached(self, address: int) -> list[tuple[Instruction, InstructionTiming]]:
        block = []
        for instruction in self._decode_from(address):
            block.append(instruction)
            if instruction.is_jump:
                break
        if self.core.timing_model is None:
            return [(instruction, InstructionTiming(1)) for instruction in block]
        return list(zip(block, self.core.timing_model(block), strict=True))

    def _decode_from(self, address: int) -> Iterator[Instruction]:
        conditions: list[str] = []
        while self._decoder and (offset := address - self.code.address) >= 0:
            window_start = address
            window = self.code.content[offset : offset + _WINDOW_BYTES]
            for _, size, mnemonic, operands in self._decoder.disasm_lite(window, address):
                if self.core.family == "riscv":
                    yield classify_riscv_instruction(mnemonic, operands, size)
                elif mnemonic.startswith("it") and address > window_start:
                    break  # Capstone needs a whole IT block in one window
                else:
                    yield _classify_thumb(address, size, mnemonic, operands, conditions)
                address += size
            if address == window_start:
                break
        yield _UNDECODED


def _classify_thumb(
    address: int, size: int, mnemonic: str, operands: str, conditions: list[str]
) -> Instruction:
    """`conditions` holds those of the current IT block's remaining instructions, and is updated."""
    stem, dot, data_type = mnemonic.removesuffix(".w").partition(".")
    condition = _COMPARE_AND_BRANCH.get(stem, "")
    if conditions:
        condition = conditions.pop(0)
        stem = stem.removesuffix(condition)
    elif _CONDITIONAL_BRANCH.fullmatch(stem):
        stem, condition = "b", stem[1:]
    elif stem.startswith("it") and operands in _CONDITION_PAIRS:
        conditions += [operands if mark == "t" else negate_condition(operands) for mark in stem[1:]]
    displacement = None
    if stem in ("b", "bl", *_COMPARE_AND_BRANCH):
        operands, _, target = operands.partition("#")
        displacement = int(target, 0) - address
    return classify_arm_instruction(stem + dot + data_type, operands, size, condition, displacement)
