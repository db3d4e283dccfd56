"""The control-flow graph of a function, ordered as nested loops."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from tessr_codegen.cores.instructions import Instruction
from tessr_codegen.profiling.static_bound import riscv, thumb
from tessr_codegen.profiling.static_bound.state import Operation, UnboundedError
from tessr_codegen.targets.binary import Binary
from tessr_codegen.targets.disassembly import Disassembler

_TRAPS = ("udf", "trap", "bkpt", "unimp", "ebreak")


class TimedBlock(NamedTuple):
    """The instructions from a jump target through the next jump. Basic blocks subdivide it."""

    instructions: list[tuple[int, Instruction]]
    cycles: int
    taken_cycles: int
    end: int


@dataclass(frozen=True, eq=False)
class BasicBlock:
    instructions: Sequence[tuple[int, Instruction]]
    translate: Callable[[int, Instruction], Operation | None]
    exit_kind: Literal["fallthrough", "jump", "call", "trap"]
    end: int
    target: int | None
    """The target of a direct jump or call."""
    taken_cycles: int

    @cached_property
    def operations(self) -> list[tuple[str, Operation]]:
        """The conditions and effects of the instructions, except a final jump or trap."""
        body = self.instructions if self.exit_kind == "fallthrough" else self.instructions[:-1]
        return [
            (instruction.condition, operation)
            for address, instruction in body
            if (operation := self.translate(address, instruction))
        ]

    @cached_property
    def jump_operation(self) -> Operation | None:
        address, instruction = self.instructions[-1]
        if instruction.kind == "undecoded":
            raise UnboundedError(f"the instruction at {address:#x} cannot be decoded")
        return self.translate(address, instruction)


@dataclass(frozen=True, eq=False)
class Loop:
    """A strongly connected component. Each pass through `body` starts with the block `header`."""

    header: int
    body: list[int | Loop]
    members: frozenset[int]


@dataclass(frozen=True, eq=False)
class Graph:
    blocks: dict[int, BasicBlock]
    order: list[int | Loop]
    """Block addresses and loops in topological order."""


class GraphBuilder:
    def __init__(self, binary: Binary, disassembler: Disassembler) -> None:
        self._is_arm, self._binary = disassembler.core.family == "arm", binary
        self._disassembler = disassembler
        self._timed_blocks: dict[int, TimedBlock] = {}
        self._translate = (
            thumb.translate_instruction if self._is_arm else riscv.translate_instruction
        )

    def get_timed_block(self, start: int) -> TimedBlock:
        if start not in self._timed_blocks:
            instructions, cycles, address = [], 0, start
            for instruction, timing in self._disassembler.decode_timed_block(start):
                instructions.append((address, instruction))
                address, cycles = address + instruction.size, cycles + timing.cycles
            self._timed_blocks[start] = TimedBlock(instructions, cycles, timing.taken, address)
        return self._timed_blocks[start]

    def build_graph(self, entry: int, indirect_targets: Mapping[int, set[int]]) -> Graph:
        """`indirect_targets` holds the targets found for indirect jumps, by their end address."""
        leaders, worklist = {entry}, [entry]
        while worklist:
            block = self._create_block(worklist.pop(), set())
            successors = set(self._list_successors(block, indirect_targets)) - leaders
            leaders |= successors
            worklist += successors
        blocks = {start: self._create_block(start, leaders) for start in leaders}
        edges = {
            start: list(self._list_successors(block, indirect_targets))
            for start, block in blocks.items()
        }
        return Graph(blocks, _nest_loops(_sort_in_reverse_postorder(entry, edges), edges))

    def _create_block(self, start: int, leaders: set[int]) -> BasicBlock:
        instructions, _, taken_cycles, end = self.get_timed_block(start)
        for index, (address, instruction) in enumerate(instructions):
            if index and address in leaders:
                return BasicBlock(
                    instructions[:index], self._translate, "fallthrough", address, None, 0
                )
            if instruction.mnemonic in _TRAPS and not instruction.condition:
                return BasicBlock(
                    instructions[: index + 1], self._translate, "trap", address, None, 0
                )
        target = None if instruction.displacement is None else address + instruction.displacement
        is_linking = instruction.kind == "call" and (
            self._is_arm or riscv.get_link_register(instruction) == "ra"
        )
        # On Armv6-M, `bl` is also the long jump within a function.
        is_call = is_linking and (target is None or target in self._binary.function_names)
        return BasicBlock(
            instructions, self._translate, "call" if is_call else "jump", end, target, taken_cycles
        )

    def _list_successors(
        self, block: BasicBlock, indirect_targets: Mapping[int, set[int]]
    ) -> Iterator[int]:
        last = block.instructions[-1][1]
        is_conditional = bool(last.condition) if self._is_arm else last.kind == "branch"
        if block.exit_kind in ("fallthrough", "call") or is_conditional:
            yield block.end
        if block.exit_kind == "jump":
            yield from (
                sorted(indirect_targets.get(block.end, ()))
                if block.target is None
                else [block.target]
            )


def _sort_in_reverse_postorder(entry: int, edges: Mapping[int, list[int]]) -> list[int]:
    postorder, visited, stack = [], {entry}, [(entry, iter(edges[entry]))]
    while stack:
        successor = next((node for node in stack[-1][1] if node not in visited), None)
        if successor is None:
            postorder.append(stack.pop()[0])
        else:
            visited.add(successor)
            stack.append((successor, iter(edges[successor])))
    return postorder[::-1]


def _nest_loops(nodes: list[int], edges: Mapping[int, list[int]]) -> list[int | Loop]:
    """Group `nodes`, which are in reverse postorder, into loops. Irreducible loops are allowed."""
    return [
        Loop(header, [header, *_nest_loops(rest, edges)], frozenset((header, *rest)))
        if rest or header in edges[header]
        else header
        for header, *rest in _find_components(nodes, edges)
    ]


def _find_components(nodes: list[int], edges: Mapping[int, list[int]]) -> list[list[int]]:
    """Return the strongly connected components of `nodes`, which are in reverse postorder.

    This is the second pass of Kosaraju's algorithm. SciPy's import takes longer than most bounds.
    """
    predecessors: dict[int, list[int]] = {node: [] for node in nodes}
    for node in nodes:
        for successor in edges[node]:
            predecessors.get(successor, []).append(node)
    headers: dict[int, int] = {}
    components: dict[int, list[int]] = {}
    for node in nodes:
        pending = [node]
        while pending:
            if (member := pending.pop()) not in headers:
                headers[member] = node
                pending += predecessors[member]
        components.setdefault(headers[node], []).append(node)
    return list(components.values())
