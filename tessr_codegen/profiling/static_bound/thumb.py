"""The abstract semantics of Thumb instructions. Floating-point registers are not tracked."""

import re
from collections.abc import Callable
from functools import cache

from tessr_codegen.cores.instructions import Instruction, MemoryAccess
from tessr_codegen.profiling.static_bound import values
from tessr_codegen.profiling.static_bound.state import Flags, Operation, State, UnboundedError
from tessr_codegen.profiling.static_bound.values import (
    BOOLEAN,
    MASK,
    ONE,
    SIGN_BIT,
    UNKNOWN,
    ZERO,
    Value,
    create_constant,
    fold_constants,
)
from tessr_codegen.targets.disassembly import get_program_counter, negate_condition

REGISTERS = (*(f"r{index}" for index in range(9)), "sb", "sl", "fp", "ip", "sp", "lr", "pc")
_TOKEN = re.compile(r"\w+")
_BYTE = create_constant(0xFF)
_SHIFTS: dict[str, Callable[[Value, Value], Value]] = {
    "lsl": values.shift_left,
    "lsr": values.shift_right,
    "asr": values.shift_right_signed,
    "ror": fold_constants(lambda a, bits: (a | a << 32) >> bits % 32),
}
_LOGIC: dict[str, Callable[[Value, Value], Value]] = {
    "mov": lambda _, b: b,
    "mvn": lambda _, b: values.bitwise_not(b),
    "and": values.bitwise_and,
    "tst": values.bitwise_and,
    "orr": values.bitwise_or,
    "eor": values.bitwise_xor,
    "teq": values.bitwise_xor,
    "bic": lambda a, b: values.bitwise_and(a, values.bitwise_not(b)),
    "orn": lambda a, b: values.bitwise_or(a, values.bitwise_not(b)),
    "mul": values.multiply,
}
_ARITHMETIC = ("add", "adc", "cmn", "sub", "sbc", "cmp", "rsb")
_DATA_PROCESSING = re.compile(f"({'|'.join([*_LOGIC, *_ARITHMETIC, *_SHIFTS, 'rrx'])})([sw]?)")
# Operations that set no flags, by mnemonic and operand count. They get the destination first.
_OTHER: dict[tuple[str, int], Callable[..., Value]] = {
    ("movt", 2): fold_constants(lambda d, a: d & 0xFFFF | a << 16),
    ("uxtb", 2): lambda _, a: values.extend_bits(a, 8, is_signed=False),
    ("uxth", 2): lambda _, a: values.extend_bits(a, 16, is_signed=False),
    ("sxtb", 2): lambda _, a: values.extend_bits(a, 8, is_signed=True),
    ("sxth", 2): lambda _, a: values.extend_bits(a, 16, is_signed=True),
    ("uxtab", 3): lambda _, a, b: values.add(a, values.extend_bits(b, 8, is_signed=False)),
    ("uxtah", 3): lambda _, a, b: values.add(a, values.extend_bits(b, 16, is_signed=False)),
    ("ubfx", 4): lambda _, a, low, bits: values.extend_bits(
        values.shift_right(a, low), bits[0], False
    ),
    ("sbfx", 4): lambda _, a, low, bits: values.extend_bits(
        values.shift_right(a, low), bits[0], True
    ),
    ("bfc", 3): lambda d, low, bits: values.bitwise_and(
        d, create_constant(~((1 << bits[0]) - 1 << low[0]))
    ),
    ("bfi", 4): fold_constants(lambda d, a, low, bits: d ^ (d ^ a << low) & (1 << bits) - 1 << low),
    ("mla", 4): lambda _, a, b, c: values.add(c, values.multiply(a, b)),
    ("mls", 4): lambda _, a, b, c: values.subtract(c, values.multiply(a, b)),
    ("clz", 2): lambda _, a: (0, 32, 1) if a[2] else create_constant(32 - a[0].bit_length()),
    ("udiv", 3): lambda _, a, b: values.divide_unsigned(a, b),
    ("usat", 3): lambda _, bits, _a: values.create_range(0, (1 << bits[0]) - 1),
}
# Their `writes` are complete, and they set no flags.
_UNMODELLED = re.compile(
    r"v(?!mrs)|[su]m(ull|lal|aal|ul[bt]|la[bt]|mul|mla)|[su](div|sat|xt)|rev|rbit|pkh"
)

type _Reader = Callable[[State], Value]


def translate_instruction(address: int, instruction: Instruction) -> Operation | None:
    """Return the effect of `instruction` when its condition holds; None if it has none."""
    mnemonic, operands = instruction.mnemonic, instruction.operands.split(", ")
    if instruction.kind in ("call", "branch"):
        return _translate_jump(address, instruction)
    if instruction.kind == "it" or mnemonic == "nop":
        return None
    if instruction.is_load or "store" in instruction.kind:
        if instruction.access is None or "ex" in mnemonic:
            raise UnboundedError(f"{mnemonic} {instruction.operands} is not modelled")
        return _translate_transfer(address, instruction, instruction.access)
    if mnemonic == "adr":
        mnemonic, operands = "addw", [operands[0], "pc", operands[1]]
    if match := _DATA_PROCESSING.fullmatch(mnemonic):
        return _translate_data_processing(
            address, instruction.size, match[1], match[2] == "s", operands
        )
    if function := _OTHER.get((mnemonic, len(operands))):
        readers = [_create_reader(operand) for operand in operands]
        return lambda state: state.write_register(
            operands[0], function(*[read(state) for read in readers])
        )
    if mnemonic == "umull":
        return lambda state: _multiply_long(state, *operands)
    is_known = bool(_UNMODELLED.match(mnemonic))
    mentioned = instruction.writes if is_known else _TOKEN.findall(instruction.operands)
    clobbered = [name for name in mentioned if name in REGISTERS]

    def clobber_registers(state: State) -> None:
        for name in clobbered:
            state.write_register(name, UNKNOWN)
        if not is_known:
            state.set_flags(Flags())

    return clobber_registers if clobbered or not is_known else None


def _multiply_long(state: State, low: str, high: str, *factors: str) -> None:
    left, right = map(state.read_register, factors)
    state.write_register(low, values.multiply(left, right))
    state.write_register(high, values.multiply_high(left, right))


def _translate_jump(address: int, instruction: Instruction) -> Operation | None:
    def execute_jump(state: State) -> None:
        if instruction.displacement is None:
            state.write_register("pc", state.read_register(instruction.operands))
        if instruction.kind == "call":
            state.write_register("lr", create_constant(address + instruction.size + 1))

    return execute_jump


def _create_reader(operand: str, program_counter: int | None = None) -> _Reader:
    if operand.startswith("#"):
        constant = create_constant(int(operand[1:], 0))
    elif operand == "pc" and program_counter is not None:
        constant = create_constant(program_counter)
    elif operand in REGISTERS[:-1]:
        return lambda state: state.registers.get(operand, UNKNOWN)
    else:
        raise UnboundedError(f"the operand {operand} is not modelled")
    return lambda _: constant


@cache
def _list_conditions(
    negative: bool | None, zero: bool | None, carry: bool | None, overflow: bool | None
) -> frozenset[str]:
    """Return the condition codes that hold for these flags. None stands for an unknown flag."""
    truths = {"mi": negative, "eq": zero, "hs": carry, "vs": overflow}
    if None not in truths.values():
        truths |= {
            "hi": carry and not zero,
            "ge": negative == overflow,
            "gt": not zero and negative == overflow,
        }
    return frozenset(
        code if holds else negate_condition(code)
        for code, holds in truths.items()
        if holds is not None
    )


def _get_carry(state: State) -> Value:
    conditions = state.flags.conditions
    return ONE if "hs" in conditions else ZERO if "lo" in conditions else BOOLEAN


def _rotate_with_carry(state: State, value: Value) -> Value:
    return values.add(
        values.shift_right(value, ONE),
        values.multiply(_get_carry(state), create_constant(SIGN_BIT)),
    )


def _translate_data_processing(
    address: int, size: int, name: str, sets_flags: bool, operands: list[str]
) -> Operation:
    shift, _, amount = (operands.pop() if operands[-1][:3] in (*_SHIFTS, "rrx") else "").partition(
        " "
    )
    is_test = name in ("cmp", "cmn", "tst", "teq")
    destination, first, second = "" if is_test else operands[0], operands[-2], operands[-1]
    program_counter = (address + 4) & ~3 if second.startswith("#") else address + 4
    read_first = _create_reader(first, program_counter)
    read_second = read_unshifted = _create_reader(second, program_counter)
    if shift == "rrx":
        read_second = lambda state: _rotate_with_carry(state, read_unshifted(state))  # noqa: E731
    elif shift:
        apply_shift, bits = _SHIFTS[shift], create_constant(int(amount[1:], 0))
        read_second = lambda state: apply_shift(read_unshifted(state), bits)  # noqa: E731
    sets_flags |= is_test
    sources = tuple(
        "" if source not in REGISTERS[:-1] or source == destination else source
        for source in (first, "" if shift else second)
    )

    def execute_operation(state: State) -> None:
        left, right = read_first(state), read_second(state)
        if name in _ARITHMETIC:
            result, flags = _compute_sum(state, name, left, right, sets_flags)
        else:
            result, carry = _compute_logic(state, name, left, right, size)
            flags = _describe_result(result, carry) if sets_flags else None
        if (
            flags
            and name in ("sub", "cmp")
            and not shift
            and (equality := state.decide_equality(first, second))
        ):
            flags = flags._replace(conditions=flags.conditions | {equality})
        if not destination:
            pass
        elif not result[2] or shift or "pc" in (first, second):
            state.write_register(destination, result)
        elif name in ("add", "sub") and not right[2]:
            state.write_offset(destination, result, first, right[0] if name == "add" else -right[0])
        elif name in _SHIFTS and second.startswith("#"):
            state.write_shifted(destination, first, _SHIFTS[name], right)
        elif name == "rsb" and not right[2]:
            state.write_offset(destination, result, first, right[0], is_negated=True)
        elif name == "sub" and not left[2]:
            state.write_offset(destination, result, second, left[0], is_negated=True)
        elif name == "mov" or (name == "add" and not left[2]):
            state.write_offset(destination, result, second, left[0] * (name == "add"))
        else:
            state.write_register(destination, result)
        if flags:
            compared = sources if name in ("sub", "cmp") else (sources[0] * (name != "rsb"), "")
            state.set_flags(flags, (*compared, destination))

    return execute_operation


def _compute_logic(
    state: State, name: str, left: Value, right: Value, size: int
) -> tuple[Value, Value]:
    """Return the result and the carry flag of a logical operation, multiplication or shift."""
    if name == "rrx":
        return _rotate_with_carry(state, right), values.bitwise_and(right, ONE)
    if name in _LOGIC:
        # Only the 32-bit encodings can take a carry from their shifted or immediate operand.
        return _LOGIC[name](left, right), _get_carry(state) if size == 2 else BOOLEAN
    amount, carry = values.bitwise_and(right, _BYTE), BOOLEAN
    if not left[2] and not amount[2] and 0 < amount[0] < 32:
        carry = create_constant(left[0] >> (32 - amount[0] if name == "lsl" else amount[0] - 1) & 1)
    return _SHIFTS[name](left, amount), carry


def _describe_result(result: Value, carry: Value, overflow: bool | None = None) -> Flags:
    carry_flag = None if carry[2] else bool(carry[0])
    if result[2]:
        return Flags(_list_conditions(None, None, carry_flag, None), None, result)
    return Flags(_list_conditions(result[0] >= SIGN_BIT, not result[0], carry_flag, overflow))


def _compute_sum(
    state: State, name: str, left: Value, right: Value, sets_flags: bool
) -> tuple[Value, Flags | None]:
    is_addition, has_carry = name in ("add", "adc", "cmn"), name in ("adc", "sbc")
    if name == "rsb":
        left, right = right, left
    if not sets_flags and not has_carry:
        return (values.add if is_addition else values.subtract)(left, right), None
    addend = right if is_addition else values.bitwise_not(right)
    carry = _get_carry(state) if has_carry else ZERO if is_addition else ONE
    result = values.add(values.add(left, addend), carry)
    if not sets_flags:
        return result, None
    if not result[2]:
        has_overflow = bool((left[0] ^ result[0]) & (addend[0] ^ result[0]) & SIGN_BIT)
        carry_out = ONE if left[0] + addend[0] + carry[0] > MASK else ZERO
        return result, _describe_result(result, carry_out, has_overflow)
    operands = None
    if not has_carry and not is_addition:
        operands = left, right
    elif not has_carry and not right[2] and right[0] not in (0, SIGN_BIT):
        operands = left, create_constant(-right[0])
    return result, Flags(frozenset(), operands, result)


def _translate_transfer(address: int, instruction: Instruction, access: MemoryAccess) -> Operation:
    text, mnemonic = instruction.operands, instruction.mnemonic
    listed = text.partition("{")[2] if "{" in text else text.partition("[")[0]
    registers = [] if mnemonic.startswith("v") else _TOKEN.findall(listed)
    size, is_signed = min(access.size, 4), mnemonic in ("ldrsb", "ldrsh")
    read_base = _create_reader(access.base, get_program_counter(address, instruction))
    offset, scale = create_constant(access.offset), create_constant(1 << access.shift)
    increment = None
    if "], #" in text:
        increment = create_constant(int(text.rpartition("#")[2], 0))
    elif "!" in text or mnemonic.endswith(("push", "pop")):
        increment = create_constant(access.offset or access.size * ("{" in text))

    def execute_transfer(state: State) -> None:
        base = read_base(state)
        start = values.add(base, offset)
        if access.index:
            start = values.add(start, values.multiply(state.read_register(access.index), scale))
        if instruction.is_load:
            state.add_load_stalls(start, access.size)
        elif not registers:
            state.store_memory(start, access.size)
        if instruction.kind == "table_branch":
            entry = state.load_memory(start, size)
            state.write_register(
                "pc", values.add(create_constant(address + 4), values.add(entry, entry))
            )
        for index, register in enumerate(registers):
            element = values.add(start, create_constant(4 * index)) if index else start
            if instruction.is_load:
                state.write_register(register, state.load_memory(element, size, is_signed))
            else:
                state.store_memory(element, size, state.read_register(register))
        if increment:
            state.write_register(access.base, values.add(base, increment))

    return execute_transfer
