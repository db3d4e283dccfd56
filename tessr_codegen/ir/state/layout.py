"""The storage of a program's state: scalars, and ring buffers for delays of several steps."""

from dataclasses import dataclass

import numpy as np

from tessr_codegen.ir.program import Program
from tessr_codegen.ir.types import Type


@dataclass(frozen=True)
class StateField:
    """A scalar if `length` is 1, otherwise a ring buffer of `length` elements."""

    type: Type
    length: int
    variables: tuple[int, ...]
    """The indices of the state variables that read it. They have the same update."""
    width: int | None = None
    """The element count, if each of the `length` values is an array."""

    @property
    def element_count(self) -> int:
        return self.length * (self.width or 1)


def plan_state_fields(program: Program) -> list[StateField]:
    """Return the fields of the state. Delays of the same value share the longest one's buffer."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for index, variable in enumerate(program.state):
        key = (index,) if variable.delay == 1 else (variable.initial, variable.next)
        groups.setdefault(key, []).append(index)
    return [
        StateField(
            initial.type,
            max(program.state[index].delay for index in indices),
            tuple(indices),
            initial.size if initial.shape else None,
        )
        for indices in groups.values()
        for initial in [program.nodes[program.state[indices[0]].initial]]
    ]


def get_ring_lengths(fields: list[StateField]) -> list[int]:
    """Return the distinct buffer lengths. Buffers of one length share a uint32 write index."""
    return sorted({field.length for field in fields} - {1})


def compute_warm_up(program: Program) -> int:
    """Return the largest sum of the filters' warm-ups along a path through `program`."""
    steps: list[int] = []
    for node in program.nodes:
        steps.append(max((steps[arg] for arg in node.args), default=0))
        if node.op == "state" and (variable := program.state[node.attr]).filter is not None:
            steps[-1] = steps[variable.next] + variable.filter.warm_up
    return max(steps)


def compute_state_size(program: Program) -> int:
    """Return the size in bytes of NAME_state_t for a compiled `program`."""
    fields = plan_state_fields(program)
    members = [("", Type.U32.dtype, (1,)) for _ in get_ring_lengths(fields)]
    members += [("", field.type.dtype, (field.element_count,)) for field in fields]
    return np.dtype(members, align=True).itemsize
