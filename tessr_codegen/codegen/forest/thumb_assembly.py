"""Generates the branching code of a forest in Thumb-2 assembly.

Compilers reload an operand for most splits, and take about 0.5 ms to compile each. A routine here
keeps the most visited operands in registers, and assembles many times faster.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from tessr_codegen.transforms.forest.sharing import Branch, BranchBlock

_REGISTERS = (*(f"r{number}" for number in range(13)), "lr")
_CALLER_SAVED = ("r0", "r1", "r2", "r3", "r12")
_MIN_REGISTER_VISITS = 2.0
_MAX_OFFSET = 4095
_MAX_SECTION_TESTS = 4000
"""The cold code follows after this many tests, because a conditional branch reaches only 1 MiB."""
_STORES = {1: "strb", 2: "strh", 4: "str"}
_NEGATIONS = {"ls": "hi", "lo": "hs"}


class SplitTest(NamedTuple):
    """The split routes left if element `array_index` of `array` is at most `limit`."""

    array: str
    array_index: int
    limit: int


@dataclass(frozen=True)
class LeafEncoding:
    """A leaf stores its word in `found[]` if `found_bytes` is not 0, and otherwise adds it."""

    get_word: Callable[[int, int], int]
    """Maps a tree and its leaf to a row index, an integer, or the bits of a float."""
    tree_positions: Sequence[int]
    found_bytes: int
    is_float: bool

    @property
    def is_integer_sum(self) -> bool:
        return not (self.found_bytes or self.is_float)

    def sum_words(self, block: BranchBlock, addend: int = 0) -> int:
        return (addend + sum(self.get_word(*leaf) for leaf in block.leaves)) % 2**32

    def is_empty(self, block: BranchBlock, addend: int = 0) -> bool:
        return self.is_integer_sum and not block.branches and not self.sum_words(block, addend)


def generate_routine(
    blocks: Sequence[BranchBlock],
    arrays: Sequence[str],
    get_test: Callable[[int], SplitTest],
    leaves: LeafEncoding,
) -> list[str]:
    """Return the instructions of a function of `arrays`, and then of `found[]` or the sum."""
    if leaves.is_integer_sum:
        blocks = [_remove_empty_branches(block, leaves) for block in blocks]
    return _RoutineGenerator(blocks, arrays, get_test, leaves).generate_instructions()


def _remove_empty_branches(block: BranchBlock, leaves: LeafEncoding) -> BranchBlock:
    """Remove the branches that add 0 on every path, whose operands the C does not pass."""
    branches = []
    for branch in block.branches:
        left, right = (_remove_empty_branches(side, leaves) for side in (branch.left, branch.right))
        if not (leaves.is_empty(left) and leaves.is_empty(right)):
            branches.append(branch._replace(left=left, right=right))
    return block._replace(branches=branches)


def _is_immediate(value: int) -> bool:
    """Return whether `value` is one byte shifted left, which arithmetic instructions encode."""
    return value < 2**32 and value < 256 * max(value & -value, 1)


def _format_constant(register: str, value: int) -> list[str]:
    """Return instructions that load `value`. They do not change the flags."""
    if value < 2**16:
        return [f"movw {register},#{value}"]
    if _is_immediate(value):
        return [f"mov {register},#{value}"]
    return [f"movw {register},#{value & 0xFFFF}", f"movt {register},#{value >> 16}"]


def _iterate_branches(blocks: Sequence[BranchBlock]) -> Iterator[Branch]:
    branches = [branch for block in blocks for branch in block.branches]
    for branch in branches:
        branches += branch.left.branches + branch.right.branches
        yield branch


class _Continuation(NamedTuple):
    """The code that follows a block."""

    label: int
    is_adjacent: bool
    """True if the block's most probable path falls through to `label`."""
    takes_word: bool = False
    """True if that code stores or adds the leaf word in the scratch register."""


class _RoutineGenerator:
    """The most probable path through all trees is contiguous. The other paths follow it."""

    def __init__(
        self,
        blocks: Sequence[BranchBlock],
        arrays: Sequence[str],
        get_test: Callable[[int], SplitTest],
        leaves: LeafEncoding,
    ) -> None:
        self._blocks, self._get_test, self._leaves = blocks, get_test, leaves
        self._labels = count(1)
        self._defined_labels: set[int] = set()
        self._pending: list[tuple[int, BranchBlock, _Continuation, int, SplitTest | None]] = []
        self._lines: list[str] = []
        free = list(_REGISTERS)
        self._pointers = {array: free.pop(0) for array in arrays}
        self._result = "s0" if leaves.is_float else free.pop(0)
        self._scratch = free.pop(0)
        needs_base = len(leaves.tree_positions) * leaves.found_bytes > _MAX_OFFSET
        self._second_scratch = free.pop(free.index("r12")) if "key" in arrays or needs_base else ""
        visits = Counter[tuple[str, int]]()
        for branch in _iterate_branches(blocks):
            fraction = branch.left.row_fraction + branch.right.row_fraction
            visits[get_test(branch.members[0])[:2]] += round(1000 * fraction)
        operands = [o for o, n in visits.most_common() if n >= 1000 * _MIN_REGISTER_VISITS]
        self._registers = dict(zip(operands, free, strict=False))

    def generate_instructions(self) -> list[str]:
        lines = self._lines
        saved = [name for name in self._registers.values() if name not in _CALLER_SAVED]
        saved_list = ",".join(name for name in saved if name != "lr")
        lines += [f"push {{{saved_list},lr}}"] if saved else []
        lines += [self._format_load(name, *operand) for operand, name in self._registers.items()]
        test_count = 0
        for block in self._blocks:
            if test_count > _MAX_SECTION_TESTS:
                label, test_count = next(self._labels), 0
                lines.append(f"b {label}f")
                self._emit_pending_blocks()
                self._define_label(label)
            test_count += block.test_count
            self._emit_block(block, continuation := _Continuation(next(self._labels), True))
            self._define_label(continuation.label)
        if self._leaves.is_integer_sum:
            lines.append(f"mov r0,{self._result}")
        lines.append(f"pop {{{saved_list},pc}}" if saved else "bx lr")
        self._emit_pending_blocks()
        return lines

    def _emit_pending_blocks(self) -> None:
        while self._pending:
            label, block, continuation, addend, loaded = self._pending.pop()
            self._define_label(label)
            self._emit_block(block, continuation._replace(is_adjacent=False), addend, loaded)

    def _define_label(self, label: int) -> None:
        self._defined_labels.add(label)
        self._lines.append(f"{label}:")

    def _emit_jump(self, condition: str, label: int) -> None:
        self._lines.append(f"b{condition} {label}{'b' if label in self._defined_labels else 'f'}")

    def _format_load(self, register: str, array: str, index: int) -> str:
        mnemonic, offset = ("ldrb", index) if array == "rank" else ("ldr", 4 * index)
        return f"{mnemonic} {register},[{self._pointers[array]},#{offset}]"

    def _emit_block(
        self,
        block: BranchBlock,
        continuation: _Continuation,
        addend: int = 0,
        loaded: SplitTest | None = None,
    ) -> None:
        """Emit `block` and add `addend`. The scratch register holds the operand of `loaded`."""
        if not self._leaves.is_integer_sum:
            for tree, leaf in block.leaves:
                self._lines += _format_constant(self._scratch, self._leaves.get_word(tree, leaf))
                self._lines += [] if continuation.takes_word else self._format_word_use(tree)
                loaded = None
        else:
            # Passing the addend down to the first branch's leaves saves an addition.
            addend = self._leaves.sum_words(block, addend)
            self._lines += [] if block.branches else self._format_addition(addend)
        if not block.branches:
            self._emit_exit(continuation)
            return
        for branch in block.branches[:-1]:
            self._emit_branch(
                branch, join := _Continuation(next(self._labels), True), addend, loaded
            )
            self._define_label(join.label)
            addend, loaded = 0, None
        self._emit_branch(block.branches[-1], continuation, addend, loaded)

    def _emit_exit(self, continuation: _Continuation) -> None:
        if not continuation.is_adjacent:
            self._emit_jump("", continuation.label)

    def _emit_branch(
        self, branch: Branch, continuation: _Continuation, addend: int, loaded: SplitTest | None
    ) -> None:
        is_one_tree = not self._leaves.is_integer_sum and len(branch.members) == 1
        is_leaf_pair = is_one_tree and not (branch.left.branches or branch.right.branches)
        is_conditional_move = is_leaf_pair and not self._leaves.is_float
        can_share_use = is_conditional_move or (is_one_tree and continuation.is_adjacent)
        if can_share_use and not continuation.takes_word:
            # The leaves of one tree share the instructions that store or add their word.
            join = _Continuation(next(self._labels), is_adjacent=True, takes_word=True)
            self._emit_branch(branch, join, addend, loaded)
            self._define_label(join.label)
            self._lines += self._format_word_use(_find_tree(branch))
            self._emit_exit(continuation)
            return
        test = self._get_test(branch.members[0])
        left_condition = self._emit_comparison(test, loaded)
        loaded = loaded if test[:2] in self._registers and test.array == "rank" else test
        sides = [(left_condition, branch.left), (_NEGATIONS[left_condition], branch.right)]
        if is_conditional_move:
            self._emit_conditional_moves(sides)
            self._emit_exit(continuation)
            return
        if branch.left.row_fraction < branch.right.row_fraction:
            sides.reverse()
        if not continuation.is_adjacent and self._leaves.is_empty(sides[0][1], addend):
            sides.reverse()
        (_, inline_block), (condition, other_block) = sides
        if self._leaves.is_empty(other_block, addend):
            self._emit_jump(condition, continuation.label)
        else:
            self._emit_jump(condition, label := next(self._labels))
            self._pending.append((label, other_block, continuation, addend, loaded))
        self._emit_block(inline_block, continuation, addend, loaded)

    def _emit_comparison(self, test: SplitTest, loaded: SplitTest | None) -> str:
        """Compare the operand of `test`, and return the condition code of its left branch."""
        operand = self._registers.get(test[:2], self._scratch)
        if operand == self._scratch and (loaded is None or loaded[:2] != test[:2]):
            self._lines.append(self._format_load(operand, test.array, test.array_index))
        for limit, condition in ((test.limit, "ls"), (test.limit + 1, "lo")):
            if _is_immediate(limit):
                self._lines.append(f"cmp {operand},#{limit}")
                return condition
        constant = self._second_scratch if operand == self._scratch else self._scratch
        self._lines += [*_format_constant(constant, test.limit), f"cmp {operand},{constant}"]
        return "ls"

    def _emit_conditional_moves(self, sides: Sequence[tuple[str, BranchBlock]]) -> None:
        first, second = (
            [
                move.replace(" ", f"{condition} ")
                for move in _format_constant(self._scratch, self._leaves.get_word(*block.leaves[0]))
            ]
            for condition, block in sides
        )
        # Clang needs an IT block within one `__asm__` statement, so it is one item.
        header = f"i{'t' * len(first)}{'e' * len(second)} {sides[0][0]}"
        self._lines.append("; ".join([header, *first, *second]))

    def _format_word_use(self, tree: int) -> list[str]:
        """Return instructions that store or add the leaf word of `tree` in the scratch register."""
        if self._leaves.is_float:
            return [f"vmov s1,{self._scratch}", "vadd.f32 s0,s0,s1"]
        size, base, lines = self._leaves.found_bytes, self._result, []
        page, offset = divmod(size * self._leaves.tree_positions[tree], _MAX_OFFSET + 1)
        if page:
            base = self._second_scratch
            lines.append(f"add {base},{self._result},#{page * (_MAX_OFFSET + 1)}")
        return [*lines, f"{_STORES[size]} {self._scratch},[{base},#{offset}]"]

    def _format_addition(self, value: int) -> list[str]:
        total = self._result
        mnemonic, magnitude = ("add", value) if value < 2**31 else ("sub", 2**32 - value)
        low, high = magnitude & 0xFFF, magnitude & ~0xFFF
        if not _is_immediate(high):
            return [*_format_constant(self._scratch, value), f"add {total},{self._scratch}"]
        lines = [f"{mnemonic}w {total},{total},#{low}"] if low else []
        return [*lines, f"{mnemonic} {total},{total},#{high}"] if high else lines


def _find_tree(branch: Branch) -> int:
    """Return the tree of a `branch` that has one member."""
    while branch.left.branches:
        (branch,) = branch.left.branches
    return branch.left.leaves[0][0]
