"""The abstract machine state, which covers a set of execution paths."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from tessr_codegen.profiling.static_bound import values
from tessr_codegen.profiling.static_bound.memory import STACK_BOTTOM, STACK_TOP, ConstantMemory
from tessr_codegen.profiling.static_bound.values import UNKNOWN, ZERO, Value
from tessr_codegen.targets.disassembly import negate_condition

_RESULT_RELATIONS = {"eq": "eq", "ne": "ne", "mi": "lt", "pl": "ge"}
_NO_REGISTERS = ("", "", "")

type Operation = Callable[[State], None]
"""The effect of one instruction. An indirect jump writes its target to the register "pc"."""


type Shift = Callable[[Value, Value], Value]


@dataclass(frozen=True, eq=False)
class _Shifted:
    """The symbol of a value that is `source`, a symbol and an offset, shifted by a constant."""

    source: tuple[object, int]
    shift: Shift
    amount: Value


class UnboundedError(Exception):
    """The message names the construct that cannot be bounded."""


class Flags(NamedTuple):
    """What is known of Arm's condition flags."""

    conditions: frozenset[str] = frozenset()
    """The condition codes known to hold."""
    operands: tuple[Value, Value] | None = None
    """If set, all four flags are those of subtracting the second from the first."""
    result: Value | None = None
    """If set, N and Z describe this value."""


@dataclass(slots=True)
class Context:
    """What all states of one analysis share."""

    constants: ConstantMemory
    return_addresses: list[Value] = field(default_factory=list)
    lowest_stack_pointer: int = STACK_TOP
    has_external_store: bool = False
    """Whether a store may have reached memory outside the analysed function's own frames."""


@dataclass(slots=True)
class State:
    context: Context
    registers: dict[str, Value]
    """A register that is absent is unknown."""
    stack: dict[int, Value] = field(default_factory=dict)
    """The known words by address. States share it until one of them writes."""
    owns_stack: bool = False
    flags: Flags = field(default_factory=Flags)
    flag_registers: tuple[str, ...] = _NO_REGISTERS
    """The registers that still hold the two operands and the result of `flags`; "" for none."""
    offsets: dict[str, tuple[object, int]] = field(default_factory=dict)
    """Registers as a symbol plus a constant. Two with the same symbol have a known difference."""
    cycles: int = 0
    """The maximum over the paths, without wait states."""
    stalled_cycles: int = 0
    """The maximum over the paths if every flash access misses."""

    def copy(self) -> State:
        self.owns_stack = False
        return State(
            self.context,
            self.registers.copy(),
            self.stack,
            False,
            self.flags,
            self.flag_registers,
            self.offsets.copy(),
            self.cycles,
            self.stalled_cycles,
        )

    def read_register(self, register: str) -> Value:
        return self.registers.get(register, UNKNOWN)

    def write_register(self, register: str, value: Value) -> None:
        self.registers[register] = value
        self.offsets.pop(register, None)
        if register in self.flag_registers:
            self.flag_registers = tuple("" if r == register else r for r in self.flag_registers)
        if register == "sp":
            if value[2] or not STACK_BOTTOM <= value[0] <= STACK_TOP:
                raise UnboundedError("the stack pointer depends on the input")
            self.context.lowest_stack_pointer = min(self.context.lowest_stack_pointer, value[0])

    def write_offset(
        self, destination: str, value: Value, source: str, offset: int, is_negated: bool = False
    ) -> None:
        """Write `value`, which is the constant `offset` plus, or minus, the register `source`."""
        symbol, source_offset = self.offsets.setdefault(source, (object(), 0))
        if is_negated:
            symbol = symbol[1] if isinstance(symbol, tuple) else ("-", symbol)
            source_offset = -source_offset
        self.write_register(destination, value)
        self.offsets[destination] = symbol, (source_offset + offset) & values.MASK

    def write_shifted(self, destination: str, source: str, shift: Shift, amount: Value) -> None:
        """Write `shift(source, amount)`, so that narrowing `source` later narrows it too."""
        symbol = _Shifted(self.offsets.setdefault(source, (object(), 0)), shift, amount)
        self.write_register(destination, shift(self.read_register(source), amount))
        self.offsets[destination] = symbol, 0

    def decide_equality(self, left: str, right: str) -> str | None:
        """Return "eq" or "ne" if the difference of the two registers is known."""
        if (
            left in self.offsets
            and right in self.offsets
            and self.offsets[left][0] == self.offsets[right][0]
        ):
            return "eq" if self.offsets[left] == self.offsets[right] else "ne"
        return None

    def set_flags(self, flags: Flags, registers: tuple[str, ...] = _NO_REGISTERS) -> None:
        self.flags, self.flag_registers = flags, registers

    def add_load_stalls(self, address: Value, size: int) -> None:
        self.stalled_cycles += self.context.constants.bound_load_stalls(address, size)

    def load_memory(self, address: Value, size: int, is_signed: bool = False) -> Value:
        if size == 4 and not address[2] and address[0] >= STACK_BOTTOM:
            return self.stack.get(address[0], UNKNOWN)
        return self.context.constants.read_value(address, size, is_signed)

    def store_memory(self, address: Value, size: int, value: Value = UNKNOWN) -> None:
        low, high, stride = values.get_bounds(address)
        if low < STACK_BOTTOM or high + size > STACK_TOP:
            self.context.has_external_store = True
            if low >= STACK_TOP or high + size <= STACK_BOTTOM:
                return
        if not self.owns_stack:
            self.stack, self.owns_stack = self.stack.copy(), True
        if stride:
            # The C stays within its arrays, so an indexed store cannot hit a return address.
            for word, content in list(self.stack.items()):
                if low - 4 < word < high + size and content not in self.context.return_addresses:
                    del self.stack[word]
        elif size == 4 and not low % 4 and value != UNKNOWN:
            self.stack[low] = value
        else:
            for word in range(low & ~3, low + size, 4):
                self.stack.pop(word, None)

    def discard_dead_frames(self) -> None:
        stack_pointer = self.registers["sp"][0]
        self.stack = {word: value for word, value in self.stack.items() if word >= stack_pointer}
        self.owns_stack = True

    def merge_with(self, other: State, join: Callable[[Value, Value], Value] = values.join) -> None:
        """Extend this state to cover the paths of `other` too."""
        if self.registers != other.registers:
            self.registers = _join_values(self.registers, other.registers, join)
            self.write_register("sp", self.read_register("sp"))
        if self.stack is not other.stack and self.stack != other.stack:
            self.stack, self.owns_stack = _join_values(self.stack, other.stack, join), True
        if self.offsets != other.offsets:
            symbols: dict[object, object] = {}
            self.offsets = {
                name: (symbols.setdefault((symbol, pair[0], offset - pair[1]), object()), offset)
                for name, (symbol, offset) in self.offsets.items()
                if (pair := other.offsets.get(name))
            }
        conditions = self.flags.conditions & other.flags.conditions
        if self.flags[1:] != other.flags[1:] or self.flag_registers != other.flag_registers:
            self.set_flags(Flags(conditions))
        elif conditions != self.flags.conditions:
            self.flags = Flags(conditions, *self.flags[1:])
        self.cycles = max(self.cycles, other.cycles)
        self.stalled_cycles = max(self.stalled_cycles, other.stalled_cycles)

    def has_same_values(self, other: State) -> bool:
        return (self.registers, self.stack, self.flags, self.flag_registers) == (
            other.registers,
            other.stack,
            other.flags,
            other.flag_registers,
        )

    def split_on_flags(self, condition: str) -> tuple[State | None, State | None]:
        """Return the states in which `condition` holds and fails; None for an impossible one."""
        negation = negate_condition(condition)
        if condition in self.flags.conditions:
            return self, None
        if negation in self.flags.conditions:
            return None, self
        return self.copy()._assume_condition(condition), self._assume_condition(negation)

    def split_on_registers(
        self, relation: str, left: str, right: str
    ) -> tuple[State | None, State | None]:
        """Like `split_on_flags`, for a branch that compares two registers. "zero" reads as 0."""
        if relation in ("eq", "ne") and (equality := self.decide_equality(left, right)):
            return (self, None) if equality == relation else (None, self)
        first, second = (
            ZERO if name == "zero" else self.read_register(name) for name in (left, right)
        )
        return (
            self.copy()._assume_relation(relation, first, second, left, right),
            self._assume_relation(negate_condition(relation), first, second, left, right),
        )

    def _assume_condition(self, condition: str) -> State | None:
        conditions, operands, result = self.flags
        left, right, destination = self.flag_registers
        self.flags = Flags(conditions | {condition}, operands, result)
        if (
            operands
            and condition in values.RELATIONS
            and not self._assume_relation(condition, *operands, left, right)
        ):
            return None
        if result and condition in _RESULT_RELATIONS:
            return self._assume_relation(
                _RESULT_RELATIONS[condition], result, ZERO, destination, ""
            )
        return self

    def _assume_relation(
        self, relation: str, first: Value, second: Value, *names: str
    ) -> State | None:
        """`names` are the registers that hold `first` and `second`, possibly narrowed since."""
        operands = [
            self.registers.get(name, value)
            for name, value in zip(names, (first, second), strict=True)
        ]
        narrowed = values.assume_relation(relation, *operands)
        if narrowed is None:
            return None
        for name, value in zip(names, narrowed, strict=True):
            if name not in ("", "zero"):
                self.registers[name] = value
                self._narrow_shifted_copies(name)
        return self

    def _narrow_shifted_copies(self, source: str) -> None:
        origin = self.offsets.get(source)
        for name, (symbol, offset) in self.offsets.items() if origin else ():
            if isinstance(symbol, _Shifted) and symbol.source == origin:
                value = symbol.shift(self.read_register(source), symbol.amount)
                value = values.add(value, values.create_constant(offset))
                self.registers[name] = min(
                    self.read_register(name), value, key=values.count_members
                )


def _join_values[Key](
    left: dict[Key, Value], right: dict[Key, Value], join: Callable[[Value, Value], Value]
) -> dict[Key, Value]:
    return {
        key: value if value == other else join(value, other)
        for key, value in left.items()
        if (other := right.get(key)) is not None
    }
