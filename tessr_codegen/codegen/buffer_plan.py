"""Assigns the arrays of one C function to offsets in a shared buffer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tessr_codegen.codegen.dialects import Dialect
from tessr_codegen.codegen.schedule import BlockPath, Schedule
from tessr_codegen.ir.node import Layer, Node
from tessr_codegen.ir.types import Type

_ALIGNMENT_BITS = 32


class ArrayLocation(NamedTuple):
    """An element of a C array."""

    name: str
    offset: int = 0

    def add_offset(self, count: int) -> ArrayLocation:
        return ArrayLocation(self.name, self.offset + count)

    @property
    def element(self) -> str:
        return f"{self.name}[{self.offset}]"

    @property
    def pointer(self) -> str:
        return f"&{self.element}" if self.offset else self.name


@dataclass(frozen=True)
class BufferPlan:
    offsets: dict[int, int]
    """The offset of each array node that needs storage, in the buffer of its element type."""
    sizes: dict[Type, int]

    def get_name(self, type_: Type) -> str:
        return "buffer" if len(self.sizes) == 1 else f"buffer_{type_.name.lower()}"

    def emit_declarations(self, dialect: Dialect) -> list[str]:
        return [
            f"{dialect.format_type(t)} {self.get_name(t)}[{size}];"
            for t, size in self.sizes.items()
        ]


def plan_buffers(nodes: Sequence[Node], schedule: Schedule, roots: Sequence[int]) -> BufferPlan:
    """Place the largest arrays first, each at the lowest offset that is free while it is live."""
    lifetimes = _compute_lifetimes(nodes, schedule, roots)
    offsets: dict[int, int] = {}
    sizes: dict[Type, int] = {}
    for index in sorted(lifetimes, key=lambda index: -nodes[index].size):
        node, (first, last) = nodes[index], lifetimes[index]
        alignment = max(1, _ALIGNMENT_BITS // node.type.bits)
        occupied = sorted(
            (start, start + nodes[other].size)
            for other, start in offsets.items()
            if nodes[other].type is node.type
            and lifetimes[other][0] <= last
            and first <= lifetimes[other][1]
        )
        offset = 0
        for start, end in occupied:
            if offset + node.size <= start:
                break
            offset = max(offset, end + -end % alignment)
        offsets[index] = offset
        sizes[node.type] = max(sizes.get(node.type, 0), offset + node.size)
    return BufferPlan(offsets, sizes)


def are_consecutive_elements(nodes: Sequence[Node], members: Sequence[int]) -> bool:
    """Return whether the scalars `members` are consecutive elements of one C array."""
    first = nodes[members[0]]
    return first.op in ("input", "item") and all(
        nodes[member] == first._replace(attr=first.attr + position)
        for position, member in enumerate(members)
    )


def _compute_lifetimes(
    nodes: Sequence[Node], schedule: Schedule, roots: Sequence[int]
) -> dict[int, tuple[float, float]]:
    """Return the first and last statement number of each array that needs storage."""
    lifetimes: dict[int, tuple[float, float]] = {}

    def extend_lifetime(index: int, end: float) -> None:
        while nodes[index].op == "slice":
            index = nodes[index].args[0]
        if index in lifetimes:
            lifetimes[index] = (lifetimes[index][0], max(lifetimes[index][1], end))

    for number, index in enumerate(_iterate_in_emission_order(nodes, schedule, ())):
        node = nodes[index]
        if isinstance(node.attr, Layer) or (
            node.op == "pack" and not are_consecutive_elements(nodes, node.args)
        ):
            lifetimes[index] = (number, number)
        for arg in node.args:
            # An `item` is inlined into later expressions, and a `select` holds a pointer.
            extend_lifetime(arg, math.inf if node.op in ("item", "select") else number)
    for root in roots:
        extend_lifetime(root, math.inf)
    return lifetimes


def _iterate_in_emission_order(
    nodes: Sequence[Node], schedule: Schedule, block: BlockPath
) -> Iterator[int]:
    for index in schedule.blocks.get(block, ()):
        if nodes[index].op == "select":
            for arm in (True, False):
                yield from _iterate_in_emission_order(nodes, schedule, (*block, (index, arm)))
        yield index
