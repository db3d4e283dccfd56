"""The abstract semantics of RV32IMAFC instructions. Floating-point registers are not tracked."""

from collections.abc import Callable

from tessr_codegen.cores.instructions import Instruction, MemoryAccess
from tessr_codegen.profiling.static_bound import values
from tessr_codegen.profiling.static_bound.state import Operation, State, UnboundedError
from tessr_codegen.profiling.static_bound.values import (
    BOOLEAN,
    ONE,
    UNKNOWN,
    ZERO,
    Value,
    create_constant,
)
from tessr_codegen.targets.disassembly import negate_condition

REGISTERS = (
    "ra",
    "sp",
    "gp",
    "tp",
    *(
        f"{prefix}{index}"
        for prefix, count in (("a", 8), ("t", 7), ("s", 12))
        for index in range(count)
    ),
)
_SHIFT_MASK = create_constant(31)
_BRANCH_RELATIONS = {"ltu": "lo", "leu": "ls", "gtu": "hi", "geu": "hs"}


def _evaluate_relation(relation: str, left: Value, right: Value) -> Value:
    if values.assume_relation(relation, left, right) is None:
        return ZERO
    return BOOLEAN if values.assume_relation(negate_condition(relation), left, right) else ONE


_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    mnemonic: function
    for mnemonics, function in (
        (("add", "addi", "addi16sp", "addi4spn"), values.add),
        (("sub",), values.subtract),
        (("mul",), values.multiply),
        (("mulhu",), values.multiply_high),
        (("divu",), values.divide_unsigned),
        (("remu",), values.compute_remainder),
        (("and", "andi"), values.bitwise_and),
        (("or", "ori"), values.bitwise_or),
        (("xor", "xori"), values.bitwise_xor),
        (("sll", "slli"), lambda a, b: values.shift_left(a, values.bitwise_and(b, _SHIFT_MASK))),
        (("srl", "srli"), lambda a, b: values.shift_right(a, values.bitwise_and(b, _SHIFT_MASK))),
        (
            ("sra", "srai"),
            lambda a, b: values.shift_right_signed(a, values.bitwise_and(b, _SHIFT_MASK)),
        ),
        (("slt", "slti"), lambda a, b: _evaluate_relation("lt", a, b)),
        (("sltu", "sltiu"), lambda a, b: _evaluate_relation("lo", a, b)),
        # These take one source operand, so the first argument is the destination's old value.
        (("li",), lambda _, b: b),
        (("lui",), lambda _, b: create_constant(b[0] << 12)),
        (("neg",), lambda _, b: values.subtract(ZERO, b)),
        (("not",), lambda _, b: values.bitwise_not(b)),
        (("seqz",), lambda _, b: _evaluate_relation("eq", b, ZERO)),
        (("snez",), lambda _, b: _evaluate_relation("ne", b, ZERO)),
        (("sltz",), lambda _, b: _evaluate_relation("lt", b, ZERO)),
        (("sgtz",), lambda _, b: _evaluate_relation("gt", b, ZERO)),
    )
    for mnemonic in mnemonics
}


def parse_branch(instruction: Instruction) -> tuple[str, str, str]:
    """Return the relation and the two registers of a conditional branch."""
    relation, operands = instruction.mnemonic[1:], instruction.operands.split(", ")
    if relation.endswith("z"):
        return relation[:-1], operands[0], "zero"
    return _BRANCH_RELATIONS.get(relation, relation), operands[0], operands[1]


def get_link_register(instruction: Instruction) -> str:
    """Return the register in which a jump saves its return address; "zero" for none."""
    if instruction.mnemonic not in ("jal", "jalr"):
        return "zero"
    destination, separator, _ = instruction.operands.partition(", ")
    return destination if separator else "ra"


def translate_instruction(address: int, instruction: Instruction) -> Operation | None:
    """Return the effect of `instruction`, or None if it has none."""
    mnemonic, operands = instruction.mnemonic, instruction.operands.split(", ")
    destination = operands[0]
    if instruction.kind == "call":
        return _translate_jump(address, instruction, operands)
    if instruction.kind in ("load", "store") and instruction.access:
        return _translate_transfer(instruction, instruction.access, destination)
    if "(" in instruction.operands or instruction.kind in ("load", "store"):
        raise UnboundedError(f"{mnemonic} {instruction.operands} is not modelled")
    if instruction.kind == "branch" or destination not in REGISTERS:
        return None
    if mnemonic == "auipc":
        result = create_constant(address + (int(operands[1], 0) << 12))
        return lambda state: state.write_register(destination, result)
    if mnemonic == "mv" or _BINARY.get(mnemonic) in (values.add, values.subtract):
        first = "zero" if mnemonic == "mv" else operands[-2]
        return _translate_addition(destination, first, operands[-1], mnemonic == "sub")
    if mnemonic in ("slli", "srli", "srai") and operands[-2] in REGISTERS:
        shift, amount = _BINARY[mnemonic], create_constant(int(operands[-1], 0))
        return lambda state: state.write_shifted(destination, operands[-2], shift, amount)
    if function := _BINARY.get(mnemonic):
        read_first, read_second = map(_create_reader, operands[-2:])
        return lambda state: state.write_register(
            destination, function(read_first(state), read_second(state))
        )
    return lambda state: state.write_register(destination, UNKNOWN)


def _translate_addition(
    destination: str, first: str, second: str, is_subtraction: bool
) -> Operation:
    read_first, read_second = _create_reader(first), _create_reader(second)

    def execute_addition(state: State) -> None:
        left, right = read_first(state), read_second(state)
        result = (values.subtract if is_subtraction else values.add)(left, right)
        if left[2] and not right[2]:
            state.write_offset(
                destination, result, first, -right[0] if is_subtraction else right[0]
            )
        elif right[2] and not left[2]:
            state.write_offset(destination, result, second, left[0], is_subtraction)
        else:
            state.write_register(destination, result)

    return execute_addition


def _create_reader(operand: str) -> Callable[[State], Value]:
    if operand in REGISTERS:
        return lambda state: state.registers.get(operand, UNKNOWN)
    constant = ZERO if operand == "zero" else create_constant(int(operand, 0))
    return lambda _: constant


def _translate_jump(address: int, instruction: Instruction, operands: list[str]) -> Operation:
    link_register = get_link_register(instruction)
    base, offset = operands[1:] if len(operands) == 3 else (operands[-1] or "ra", "0")
    if instruction.displacement is None and base not in REGISTERS:
        raise UnboundedError(f"{instruction.mnemonic} {instruction.operands} is not modelled")

    def execute_jump(state: State) -> None:
        if instruction.displacement is None:
            state.write_register(
                "pc", values.add(state.read_register(base), create_constant(int(offset, 0)))
            )
        if link_register != "zero":
            state.write_register(link_register, create_constant(address + instruction.size))

    return execute_jump


def _translate_transfer(instruction: Instruction, access: MemoryAccess, register: str) -> Operation:
    read_base, offset = _create_reader(access.base), create_constant(access.offset)
    is_signed = instruction.mnemonic in ("lb", "lh")

    def execute_transfer(state: State) -> None:
        address = values.add(read_base(state), offset)
        if instruction.kind == "store":
            state.store_memory(
                address, access.size, ZERO if register == "zero" else state.read_register(register)
            )
            return
        state.add_load_stalls(address, access.size)
        if register in REGISTERS:
            state.write_register(register, state.load_memory(address, access.size, is_signed))

    return execute_transfer
