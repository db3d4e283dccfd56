"""The C functions of the branching layouts, and the assembly routines that replace them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from tessr_codegen.codegen.forest.thumb_assembly import LeafEncoding, SplitTest, generate_routine
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.forest.sharing import BranchBlock

_LINE_CHARACTERS = 90
_STATEMENT_LINES = 40
"""C99 guarantees string literals of only 4,095 characters."""


@dataclass
class TreeFunction:
    """A C function that evaluates several trees of one sum, or a subtree of a large tree."""

    name: str
    output: int
    stage: int = 0
    lines: list[str] = field(default_factory=list)
    arrays: dict[str, Type] = field(default_factory=dict)
    """The arrays that the function reads."""
    test_count: int = 0
    is_cold: bool = False
    """True for a rarely visited subtree, which is separate so that the hot code is contiguous."""
    is_inline: bool = False
    """True if the compiler may merge it into its caller."""
    blocks: list[BranchBlock] = field(default_factory=list)
    parts: list[TreeFunction] = field(default_factory=list)
    """For an assembly routine, the functions that its portable form calls."""

    def format_call(self, last_argument: str) -> str:
        return f"{self.name}({', '.join([*self.arrays, last_argument])})"


def create_assembly_routines(
    name: str,
    parts: Sequence[TreeFunction],
    get_test: Callable[[int], SplitTest],
    leaves: LeafEncoding,
) -> list[TreeFunction]:
    """Return one routine for the `parts` of each stage and, without `found[]`, each sum."""
    routines: list[TreeFunction] = []
    for _, group in groupby(parts, lambda p: (p.stage, 0 if leaves.found_bytes else p.output)):
        members = list(group)
        routine = TreeFunction(
            f"{name}_trees{len(routines) + 1}",
            members[0].output,
            members[0].stage,
            arrays={array: type_ for part in members for array, type_ in part.arrays.items()},
            parts=members,
        )
        blocks = [block for part in members for block in part.blocks]
        instructions = generate_routine(blocks, list(routine.arrays), get_test, leaves)
        routine.lines = _format_statements(instructions)
        routines.append(routine)
    return routines


def _format_statements(instructions: Sequence[str]) -> list[str]:
    """Return the lines of few `__asm__` statements, since Clang starts a parser for each."""
    texts = [""]
    for instruction in instructions:
        if len(texts[-1]) + len(instruction) > _LINE_CHARACTERS:
            texts.append("")
        texts[-1] += f"{instruction} " if instruction.endswith(":") else f"{instruction}; "
    lines = []
    for start in range(0, len(texts), _STATEMENT_LINES):
        lines += ["__asm__(", *(f'"{t}"' for t in texts[start : start + _STATEMENT_LINES]), ");"]
    return lines
