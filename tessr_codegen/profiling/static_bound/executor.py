"""Abstract execution: loops are unrolled, and states are merged where paths join.

Inputs are unknown, while counters and constant tables are known, so the generated loops end without
annotations. A merged state keeps the larger cycle count, so the final one has the longest path's.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tessr_codegen.profiling.static_bound import riscv, thumb, values
from tessr_codegen.profiling.static_bound.control_flow import BasicBlock, Graph, GraphBuilder, Loop
from tessr_codegen.profiling.static_bound.helper_loops import find_iteration_limit
from tessr_codegen.profiling.static_bound.memory import (
    ARGUMENT_ADDRESSES,
    STACK_TOP,
    ConstantMemory,
)
from tessr_codegen.profiling.static_bound.state import Context, Flags, State, UnboundedError
from tessr_codegen.profiling.static_bound.values import MASK, UNKNOWN, Value, create_constant
from tessr_codegen.targets.binary import Binary
from tessr_codegen.targets.disassembly import Disassembler

MAX_STEPS = 3_000_000
"""The abstractly executed instructions after which the cycles are reported as not bounded."""

_MAX_UNDECIDED_PASSES = 4096
_MAX_PATHS = 4096
_MAX_JUMP_TABLE_ENTRIES = 1024
_MAX_CALL_DEPTH = 32
_CALLS_BEFORE_SUMMARY = 8
_ROOT_RETURN_ADDRESS = create_constant(0x0600_0001)

type _Pending = dict[int, dict[object, State]]
"""The states that wait at each block. Those with the same key are merged."""


@dataclass(frozen=True)
class _Summary:
    """A function's cost for any arguments. It stores only to its own frames."""

    cycles: int
    stalled_cycles: int
    stack_bytes: int
    preserved_registers: frozenset[str]


@dataclass
class _Invocation:
    graph: Graph
    names: list[str]
    return_address: Value
    indirect_targets: dict[int, set[int]]
    exit_state: State | None = None
    has_new_targets: bool = False


@dataclass
class _Region:
    """A function's top level, or one entry of a loop."""

    loop: Loop | None = None
    keeps_paths_apart: bool = False
    pending: _Pending = field(default_factory=dict)
    exits: list[tuple[int, State]] = field(default_factory=list)


class Executor:
    def __init__(self, binary: Binary, disassembler: Disassembler) -> None:
        core = disassembler.core
        self.unbounded_loop: str | None = None
        """Why the cycles are not bounded. Execution continues, to bound the stack."""
        self.constants = ConstantMemory(core, binary)
        self._binary, self._builder = binary, GraphBuilder(binary, disassembler)
        self._is_arm = core.family == "arm"
        self._registers = thumb.REGISTERS[:-1] if self._is_arm else riscv.REGISTERS
        self._link_register = "lr" if self._is_arm else "ra"
        self._argument_registers = ("r0", "r1", "r2") if self._is_arm else ("a0", "a1", "a2")
        self._graphs: dict[tuple[int, int], Graph] = {}  # by entry and count of indirect targets
        self._indirect_targets: dict[int, dict[int, set[int]]] = defaultdict(dict)
        self._summaries: dict[int, _Summary | None] = {}
        self._call_counts: Counter[int] = Counter()
        self._loop_modes: dict[Loop, Literal["separate", "merged"]] = {}
        self._step_count = 0

    def run_entry(self, entry: int) -> State:
        """Return the exit state of the function at `entry`, whose arguments are pointers."""
        pointers = map(create_constant, ARGUMENT_ADDRESSES)
        return self._run_root(entry, dict(zip(self._argument_registers, pointers, strict=True)))

    def _run_root(self, entry: int, registers: dict[str, Value]) -> State:
        initial = {"sp": create_constant(STACK_TOP), self._link_register: _ROOT_RETURN_ADDRESS}
        state = self._run_function(entry, State(Context(self.constants), registers | initial))
        if state is None:
            raise UnboundedError("the function never returns")
        return state

    def _run_function(self, entry: int, state: State) -> State | None:
        names, return_addresses = self._binary.function_names[entry], state.context.return_addresses
        if len(return_addresses) > _MAX_CALL_DEPTH:
            raise UnboundedError(f"{names[0]} is recursive")
        return_addresses.append(state.read_register(self._link_register))
        self._add_block_cycles(state, entry, None)
        while True:
            key = entry, sum(map(len, self._indirect_targets[entry].values()))
            if key not in self._graphs:
                self._graphs[key] = self._builder.build_graph(entry, self._indirect_targets[entry])
            graph = self._graphs[key]
            invocation = _Invocation(
                graph, names, return_addresses[-1], self._indirect_targets[entry]
            )
            region = _Region(pending={entry: {None: state.copy()}})
            self._run_sequence(invocation, region, graph.order)
            assert not region.pending, "the blocks are not in topological order"
            if not invocation.has_new_targets:
                return_addresses.pop()
                return invocation.exit_state

    def _run_sequence(
        self, invocation: _Invocation, region: _Region, order: Sequence[int | Loop]
    ) -> None:
        for item in order:
            if isinstance(item, Loop):
                entries = [
                    (a, s)
                    for a in item.members & region.pending.keys()
                    for s in region.pending.pop(a).values()
                ]
                for address, state in self._run_loop(invocation, item, entries) if entries else ():
                    self._enqueue_state(region, address, state)
            elif item in region.pending:
                for state in region.pending.pop(item).values():
                    self._run_block(invocation, region, invocation.graph.blocks[item], state)

    def _enqueue_state(self, region: _Region, address: int, state: State) -> None:
        if region.loop and address not in region.loop.members:
            region.exits.append((address, state))
        else:
            _add_state(region.pending.setdefault(address, {}), state, region.keeps_paths_apart)

    def _run_loop(
        self, invocation: _Invocation, loop: Loop, entries: list[tuple[int, State]]
    ) -> list[tuple[int, State]]:
        """Return the states that leave `loop`, with their target addresses.

        If the input decides the exit, as in a tree walk, paths with different constants are kept
        apart, so that each follows its own table entries. If there are too many, they are merged.
        """
        limit, mode = find_iteration_limit(invocation.names), self._loop_modes.get(loop)
        region = _Region(loop, keeps_paths_apart=mode == "separate" and not self.unbounded_loop)
        for address, state in entries:
            self._enqueue_state(region, address, state.copy())
        pass_count = undecided_count = 0
        while region.pending and pass_count != limit and not invocation.has_new_targets:
            if self._step_count > MAX_STEPS:
                self.unbounded_loop = (
                    self.unbounded_loop or f"the analysis exceeds {MAX_STEPS:,} steps"
                )
            elif undecided_count > _MAX_UNDECIDED_PASSES:
                self.unbounded_loop = (
                    self.unbounded_loop
                    or f"the loop at {self._describe_address(loop.header)} has no derivable limit"
                )
            if self.unbounded_loop:
                self._run_to_fixpoint(invocation, region, loop)
                break
            exit_count, exit_state = len(region.exits), invocation.exit_state
            invocation.exit_state = None
            self._run_sequence(invocation, region, loop.body)
            has_exited = len(region.exits) > exit_count or invocation.exit_state is not None
            invocation.exit_state = _merge_states(filter(None, (exit_state, invocation.exit_state)))
            pass_count += 1
            if region.pending and (has_exited or undecided_count):
                undecided_count += 1
                if mode is None and limit is None:
                    self._loop_modes[loop] = "separate"
                    return self._run_loop(invocation, loop, entries)
            if len(region.pending.get(loop.header, ())) > _MAX_PATHS:
                self._loop_modes[loop] = "merged"
                return self._run_loop(invocation, loop, entries)
        return region.exits

    def _run_to_fixpoint(self, invocation: _Invocation, region: _Region, loop: Loop) -> None:
        """Cover any number of passes, by making unknown each value that changes at the header."""
        region.keeps_paths_apart, invariant = False, None
        while True:
            self._run_sequence(invocation, region, loop.body)
            state = _merge_states(region.pending.pop(loop.header, {}).values())
            if state is None:
                return
            state.offsets = {}
            if invariant:
                state.merge_with(invariant, lambda _left, _right: UNKNOWN)
                if state.has_same_values(invariant):
                    return
            invariant = state.copy()
            region.pending[loop.header] = {None: state}

    def _run_block(
        self, invocation: _Invocation, region: _Region, block: BasicBlock, state: State
    ) -> None:
        if block.exit_kind == "trap":
            return
        is_indirect = block.exit_kind != "fallthrough" and block.target is None
        initial = state.copy() if is_indirect else state
        outcomes = self._execute_instructions(block, state, region.keeps_paths_apart)
        if is_indirect and any(target is None for target, _, _ in outcomes):
            outcomes = self._enumerate_jump_table(block, initial)
        for target, is_taken, successor in outcomes:
            assert target is not None
            if block.exit_kind == "fallthrough":
                self._enqueue_state(region, target, successor)
            else:
                self._follow_jump(invocation, region, block, target, is_taken, successor)

    def _execute_instructions(
        self, block: BasicBlock, state: State, keeps_paths_apart: bool
    ) -> list[tuple[int | None, bool, State]]:
        """Return each outcome: its next address if known, whether it jumps, and its state."""
        states = [state]
        for condition, operation in block.operations:
            if len(states) > 1 and (not condition or len(states) > 16):
                merged: dict[object, State] = {}
                for variant in states:
                    _add_state(merged, variant, keeps_paths_apart and len(states) <= _MAX_PATHS)
                states = list(merged.values())
            if condition:
                pairs = [variant.split_on_flags(condition) for variant in states]
                for executed, _ in pairs:
                    if executed:
                        operation(executed)
                states = [variant for pair in pairs for variant in pair if variant]
            else:
                for variant in states:
                    operation(variant)
        self._step_count += len(block.instructions) * len(states)
        if block.exit_kind == "fallthrough":
            return [(block.end, False, variant) for variant in states]
        outcomes: list[tuple[int | None, bool, State]] = []
        for variant in states:
            taken, not_taken = self._split_on_jump(block, variant)
            if not_taken:
                outcomes.append((block.end, False, not_taken))
            if taken:
                if block.jump_operation:
                    block.jump_operation(taken)
                low, _, stride = taken.registers.pop("pc", UNKNOWN)
                outcomes.append((block.target or (None if stride else low & ~1), True, taken))
        return outcomes

    def _split_on_jump(self, block: BasicBlock, state: State) -> tuple[State | None, State | None]:
        jump = block.instructions[-1][1]
        if not self._is_arm and jump.kind == "branch":
            return state.split_on_registers(*riscv.parse_branch(jump))
        if jump.mnemonic in ("cbz", "cbnz"):
            return state.split_on_registers(jump.condition, jump.operands.partition(",")[0], "zero")
        return state.split_on_flags(jump.condition) if jump.condition else (state, None)

    def _enumerate_jump_table(
        self, block: BasicBlock, state: State
    ) -> list[tuple[int | None, bool, State]]:
        """Execute `block` once for each value of the register that determines its target."""
        for register, value in state.registers.items():
            if 1 < values.count_members(value) <= _MAX_JUMP_TABLE_ENTRIES:
                outcomes = []
                for number in range(value[0], value[1] + 1, value[2]):
                    variant = state.copy()
                    variant.registers[register] = create_constant(number)
                    outcomes += self._execute_instructions(block, variant, False)
                if all(target is not None for target, _, _ in outcomes):
                    return outcomes
        raise UnboundedError(
            f"the jump at {self._describe_address(block.instructions[-1][0])} has an unknown target"
        )

    def _follow_jump(
        self,
        invocation: _Invocation,
        region: _Region,
        block: BasicBlock,
        target: int,
        is_taken: bool,
        state: State,
    ) -> None:
        if target != block.end:
            state.cycles += block.taken_cycles
            state.stalled_cycles += block.taken_cycles
        if is_taken and block.exit_kind == "call":
            if returned := self._call_function(target, state):
                self._add_block_cycles(returned, block.end, None)
                self._enqueue_state(region, block.end, returned)
            return
        if is_taken and block.target is None:
            if target == invocation.return_address[0] & ~1:
                invocation.exit_state = _merge_states(filter(None, (invocation.exit_state, state)))
                return
            targets = invocation.indirect_targets.setdefault(block.end, set())
            invocation.has_new_targets |= target not in targets
            targets.add(target)
            if invocation.has_new_targets:
                return  # the function is analysed again, with these edges in its graph
        self._add_block_cycles(state, target, block.end)
        self._enqueue_state(region, target, state)

    def _add_block_cycles(self, state: State, start: int, previous_end: int | None) -> None:
        """Charge the instructions from `start` through the next jump, as the emulator does."""
        block = self._builder.get_timed_block(start)
        state.cycles += block.cycles
        state.stalled_cycles += block.cycles + self.constants.bound_fetch_stalls(
            start, block.end, previous_end
        )

    def _call_function(self, entry: int, state: State) -> State | None:
        if entry not in self._binary.function_names:
            raise UnboundedError(f"{entry:#x} is called, but is not a function")
        self._call_counts[entry] += 1
        is_helper = self._binary.function_names[entry][0].startswith("__")
        has_constant_arguments = not any(
            state.read_register(name)[2] for name in self._argument_registers[:2]
        )
        is_frequent = is_helper or self._call_counts[entry] > _CALLS_BEFORE_SUMMARY
        if is_frequent and not has_constant_arguments and (summary := self._get_summary(entry)):
            stack_pointer = state.registers["sp"]
            state.write_register("sp", create_constant(stack_pointer[0] - summary.stack_bytes))
            state.registers = {
                name: value
                for name, value in state.registers.items()
                if name in summary.preserved_registers
            } | {"sp": stack_pointer}
            state.offsets = {
                name: pair
                for name, pair in state.offsets.items()
                if name in summary.preserved_registers
            }
            state.set_flags(Flags())
            state.cycles += summary.cycles
            state.stalled_cycles += summary.stalled_cycles
            returned: State | None = state
        else:
            returned = self._run_function(entry, state)
        if returned:
            returned.discard_dead_frames()
        return returned

    def _get_summary(self, entry: int) -> _Summary | None:
        if entry not in self._summaries:
            self._summaries[entry] = None
            # These all mean "unknown", but differ, and so show which registers are restored.
            markers = {
                name: (index, index + MASK, 1) for index, name in enumerate(self._registers, 1)
            }
            unbounded_loop, self.unbounded_loop = self.unbounded_loop, None
            try:
                state = self._run_root(entry, markers)
            except UnboundedError:
                pass  # its callers analyse it with their arguments instead
            else:
                context = state.context
                if (
                    not (self.unbounded_loop or context.has_external_store)
                    and state.read_register("sp")[0] == STACK_TOP
                ):
                    preserved = frozenset(
                        name
                        for name, marker in markers.items()
                        if state.read_register(name) == marker
                    )
                    stack_bytes = STACK_TOP - context.lowest_stack_pointer
                    self._summaries[entry] = _Summary(
                        state.cycles, state.stalled_cycles, stack_bytes, preserved
                    )
            self.unbounded_loop = unbounded_loop
        return self._summaries[entry]

    def _describe_address(self, address: int) -> str:
        functions = self._binary.function_names
        start = max((start for start in functions if start <= address), default=None)
        return f"{address:#x}" if start is None else f"{functions[start][0]}+{address - start:#x}"


def _add_state(states: dict[object, State], state: State, keeps_paths_apart: bool) -> None:
    key = None
    if keeps_paths_apart:
        constants = (
            item for item in (*state.registers.items(), *state.stack.items()) if not item[1][2]
        )
        key = frozenset(constants), state.flags.conditions
    if key in states:
        states[key].merge_with(state)
    else:
        states[key] = state


def _merge_states(states: Iterable[State]) -> State | None:
    merged: dict[object, State] = {}
    for state in states:
        _add_state(merged, state, keeps_paths_apart=False)
    return merged.get(None)
