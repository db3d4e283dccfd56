"""The branching layouts: each split is an `if`, with the more probable branch first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tessr_codegen.codegen.forest.cold_tables import ColdTables
from tessr_codegen.codegen.forest.comments import ForestComments, format_described_table
from tessr_codegen.codegen.forest.conditions import SplitConditions
from tessr_codegen.codegen.forest.early_exit import ExitChecks, SumState
from tessr_codegen.codegen.forest.leaves import deduplicate_rows, rebase_leaves
from tessr_codegen.codegen.forest.operand_encoding import emit_unrolled_encoding
from tessr_codegen.codegen.forest.thumb_assembly import LeafEncoding
from tessr_codegen.codegen.forest.tree_functions import TreeFunction, create_assembly_routines
from tessr_codegen.codegen.kernels.registry import KernelSignature
from tessr_codegen.codegen.literals import format_literal
from tessr_codegen.codegen.translation_unit import TranslationUnit, narrow_unsigned
from tessr_codegen.ir.kernels.forest import ForestLayout
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.transforms.forest.branch_plan import BranchPlan, plan_branches
from tessr_codegen.transforms.forest.cold_subtrees import classify_branches, find_tabulable_splits
from tessr_codegen.transforms.forest.encoding import ForestEncoding
from tessr_codegen.transforms.forest.sharing import MAX_SPLITS_PER_FUNCTION, BranchBlock

_MAX_BLOCK_TESTS = 2 * MAX_SPLITS_PER_FUNCTION
_MIN_SUBTREE_TESTS = 16


@dataclass(frozen=True)
class ResultSum:
    """One result: `start` plus `column` of the `count` leaves recorded from `found[first]`."""

    result: int
    column: int
    first: int
    count: int
    start: list[int]


def emit_branches(
    encoding: ForestEncoding,
    layout: ForestLayout,
    signature: KernelSignature,
    unit: TranslationUnit,
) -> str:
    plan = plan_branches(encoding.splits, layout.emulates_sum, layout.uses_assembly)
    emitter = _BranchEmitter(encoding, plan, layout, signature, unit)
    stages = layout.stages or [range(len(plan.tree_groups))]
    parts = emitter.emit_functions(stages)
    if layout.stages and unit.core.has_dsp:
        _inline_small_parts(parts)
    grid, checks = plan.grid, None
    if layout.label_rule:
        trees = [[tree for group in stage for tree in plan.tree_groups[group]] for stage in stages]
        state = SumState(grid, emitter.tree_positions, emitter.offsets)
        checks = ExitChecks(unit, encoding.splits, layout.label_rule, trees, state)
    ram_attribute = f"{unit.define_macro('ram_code')} " if layout.ram else ""
    return unit.render_template(
        "forest/branches.c.j2",
        signature=signature,
        parts=parts,
        routines=emitter.emit_assembly_routines(parts) if layout.uses_assembly else [],
        checks=checks,
        stage_count=len(stages),
        ram_attribute=ram_attribute,
        traversals=emitter.emit_traversal_functions(ram_attribute),
        pieces=emitter.subtree_functions,
        sums=emitter.sums,
        width=encoding.splits.width,
        symmetric=not plan.bundles,
        leaf_index_type=emitter.leaf_index_type if plan.records_leaves else None,
        trees=len(encoding.splits.trees),
        code_arrays=emitter.conditions.arrays,
        preparation=emit_unrolled_encoding(encoding, signature, unit, emitter.conditions.locations),
        leaf_table=emitter.format_leaf_table() if plan.records_leaves else "",
        comments=emitter.comments,
        grid=grid,
        totals=list(emitter.iterate_result_sums()),
    )


def _inline_small_parts(parts: Sequence[TreeFunction]) -> None:
    """Save the calls of short stages, up to a total size that still compiles well."""
    test_count = 0
    for part in sorted(parts, key=lambda part: part.test_count):
        test_count += part.test_count
        part.is_inline = test_count <= _MAX_BLOCK_TESTS


def _has_code(lines: list[str]) -> bool:
    return any(not line.lstrip().startswith("/*") for line in lines)


class _BranchEmitter:
    """Generates branching code.

    Each leaf adds its value, or records its index in `found[]` for summation in tree order.
    """

    def __init__(
        self,
        encoding: ForestEncoding,
        plan: BranchPlan,
        layout: ForestLayout,
        signature: KernelSignature,
        unit: TranslationUnit,
    ) -> None:
        self.splits = splits = encoding.splits
        self.plan, self.conditions = plan, SplitConditions(encoding, signature, unit)
        self.comments = ForestComments(splits)
        self.subtree_functions: list[TreeFunction] = []
        self._name = signature.name
        self._unit = unit
        self._cold_roots: set[int] = set()
        self._min_inline_visits = 0.0 if layout.name == "hybrid" else layout.min_hot_visits
        if layout.name == "hybrid":
            branches = classify_branches(
                plan.bundles, find_tabulable_splits(splits, plan), layout.min_hot_visits
            )
            self._cold_roots = {
                s for branch, is_cold in branches if is_cold for s in branch.members
            }
        self._tables = ColdTables(encoding, self.conditions, sorted(self._cold_roots), self._name)
        # In an integer sum, the most probable leaf is rebased to zero and needs no addition.
        # A table needs leaves that are not negative.
        tabulated = set(map(splits.find_tree, self._cold_roots))
        self.offsets: list[Array] = [
            tree.leaves.min(axis=0)
            if index in tabulated
            else tree.leaves[np.argmax(splits.row_fractions[index][::-1][: len(tree.leaves)])]
            for index, tree in enumerate(splits.trees)
        ]
        self.sums, leaves = rebase_leaves(unit, splits.forest, splits.trees, self.offsets)
        if not plan.bundles:
            leaves = [
                tree_leaves[t.pre_order.leaves]
                for tree_leaves, t in zip(leaves, splits.trees, strict=True)
            ]
        self.rows: Array = np.concatenate(leaves)
        self._row_indices: Array = np.arange(len(self.rows))
        if plan.records_leaves and plan.bundles:
            # The most visited rows come first: they share cache lines, and have short indices.
            rows, indices = deduplicate_rows(self.rows)
            order = np.argsort(-np.bincount(indices, splits.leaf_visits[0]), kind="stable")
            self.rows, self._row_indices = rows[order], np.argsort(order)[indices]
        self._first_leaf = np.cumsum([0] + [len(tree_leaves) for tree_leaves in leaves]).tolist()
        self._stride = splits.width * (plan.grid.word_count if plan.grid else 1)
        self.leaf_index_type = Type.from_dtype(
            narrow_unsigned([len(self.rows) * self._stride]).dtype
        )
        self._outputs = np.array([tree.output for tree in splits.trees])
        self.tree_positions = np.argsort(np.argsort(self._outputs, kind="stable")).tolist()
        self._totals = (
            ["total"] if splits.width == 1 else [f"total[{k}]" for k in range(splits.width)]
        )

    def emit_functions(self, stages: Sequence[Sequence[int]]) -> list[TreeFunction]:
        parts: list[TreeFunction] = []
        for stage, group in ((s, group) for s, groups in enumerate(stages) for group in groups):
            trees = self.plan.tree_groups[group]
            output = self.splits.trees[trees[0]].output
            if (
                not parts
                or (parts[-1].output, parts[-1].stage) != (output, stage)
                or parts[-1].test_count >= MAX_SPLITS_PER_FUNCTION
            ):
                parts.append(TreeFunction(f"{self._name}_part{len(parts) + 1}", output, stage))
            part = parts[-1]
            part.lines.append(f"/* tree {', '.join(map(str, sorted(trees)))} */")
            if self.plan.bundles:
                part.blocks.append(self.plan.bundles[group].block)
                part.lines += self._emit_block(part.blocks[-1], "", part)
            else:
                part.lines += self._emit_symmetric_tree(trees[0], part)
        return parts

    def emit_assembly_routines(self, parts: Sequence[TreeFunction]) -> list[TreeFunction]:
        found_bytes = self.leaf_index_type.bits // 8 if self.plan.records_leaves else 0
        is_float = not found_bytes and self.sums.type.is_float
        leaves = LeafEncoding(self._encode_leaf, self.tree_positions, found_bytes, is_float)
        return create_assembly_routines(self._name, parts, self.conditions.get_test, leaves)

    def _encode_leaf(self, tree: int, leaf: int) -> int:
        """Return the index that the leaf records, or the bits of the value that it adds."""
        row = int(self._row_indices[self._first_leaf[tree] + leaf])
        if self.plan.records_leaves:
            return row * self._stride
        return int(self.rows[row].view(np.uint32)[0])

    def emit_traversal_functions(self, ram_attribute: str) -> list[str]:
        if not self._cold_roots:
            return []
        attributes = ram_attribute or f"{self._unit.define_macro('apart')} "
        return self._tables.emit_functions(self._unit, self.comments, self._encode_leaf, attributes)

    def format_leaf_table(self) -> str:
        grid, rows = self.plan.grid, self.rows
        description = "The leaf values, which found[] indexes."
        if grid:
            rows = grid.encode_words(rows)
            description += (
                f" Each is {grid.word_count} words, lowest first, in units of "
                + ", ".join(f"2^{grid.exponent + shift}" for shift in grid.word_shifts)
                + "."
            )
        # Branching code states each value at its leaf; symmetric trees have no such statement.
        comments = None if self.plan.bundles else self._describe_leaves(range(len(self._outputs)))
        table = format_described_table(self._unit, "leaves", rows, description, comments)
        unit = self._unit
        if unit.core.flash_memory and grid and grid.word_count % 2 == 0:
            # An unaligned row would span one more cache line.
            attribute = "" if unit.dialect.has_sections else f" {unit.define_macro('aligned')}"
            table = table.replace("static const ", f"static{attribute} const ", 1)
        return table

    def _describe_leaves(self, trees: Iterable[int]) -> Iterator[str]:
        for tree in trees:
            for leaf in self.splits.trees[tree].pre_order.leaves.tolist():
                yield self.comments.describe_leaf(tree, leaf)

    def iterate_result_sums(self) -> Iterator[ResultSum]:
        grid, base = self.plan.grid, self.splits.forest.base
        first = 0
        for output, count in zip(*np.unique(self._outputs, return_counts=True), strict=True):
            for column in range(self.splits.width):
                result = int(output) + column
                start = grid.encode_words(base[[result]])[0].tolist() if grid else []
                yield ResultSum(result, column, first, int(count), start)
            first += int(count)

    def _emit_condition(self, split: int, left: bool, part: TreeFunction) -> str:
        part.test_count += 1
        return self.conditions.format_condition(split, left, part.arrays)

    def _emit_block(self, block: BranchBlock, indent: str, part: TreeFunction) -> list[str]:
        """Return the lines of `block`. They are only comments if it adds nothing."""
        lines = [indent + line for line in self._emit_leaves(block.leaves)]
        is_large = block.test_count > _MAX_BLOCK_TESTS
        for members, left, right in block.branches:
            split = members[0]
            if split in self._cold_roots:
                lines += [indent + self._emit_traversal(root, part) for root in members]
                continue
            is_left_likelier = left.row_fraction >= right.row_fraction
            sides = [(True, left), (False, right)][:: 1 if is_left_likelier else -1]
            bodies = [
                (side, self._emit_subtree(inner, indent + "  ", part, is_large))
                for side, inner in sides
            ]
            (side, first), (_, second) = sorted(bodies, key=lambda body: not _has_code(body[1]))
            if not _has_code(first):
                continue
            hint = self._unit.define_macro("likely" if side == is_left_likelier else "unlikely")
            condition = f"{hint}({self._emit_condition(split, side, part)})"
            comment = self.comments.describe_split(split, side)
            lines += [f"{indent}if ({condition}) {{ /* {comment} */", *first]
            if _has_code(second):
                lines += [f"{indent}}} else {{", *second, f"{indent}}}"]
            else:
                otherwise = "".join(line.lstrip().replace("/*", " /* else", 1) for line in second)
                lines.append(f"{indent}}}{otherwise}")
        return lines

    def _emit_traversal(self, root: int, part: TreeFunction) -> str:
        part.test_count += 1
        part.arrays["rank"] = Type.U8
        tree, leaf = self.splits.find_tree(root), self._tables.format_traversal(root)
        comment = f"/* tree {tree}: {self.comments.describe_split(root)} */"
        if self.plan.records_leaves:
            index = self._unit.dialect.format_cast(self.leaf_index_type, str(leaf))
            return f"found[{self.tree_positions[tree]}] = {index}; {comment}"
        return f"total += {leaf}; {comment}"

    def _emit_subtree(
        self, block: BranchBlock, indent: str, caller: TreeFunction, is_parent_large: bool
    ) -> list[str]:
        """Emit `block` as a separate function if it is cold or its parent is large, else inline."""
        is_cold = block.row_fraction < self._min_inline_visits
        is_separate = is_cold and not caller.is_cold and bool(block.branches)
        is_separate |= is_parent_large and block.test_count >= _MIN_SUBTREE_TESTS
        if not is_separate or block.test_count > _MAX_BLOCK_TESTS:
            return self._emit_block(block, indent, caller)
        subtree_function = TreeFunction(
            f"{self._name}_piece{len(self.subtree_functions) + 1}", caller.output, is_cold=is_cold
        )
        subtree_function.lines = self._emit_block(block, "", subtree_function)
        if not _has_code(subtree_function.lines):
            return []
        self.subtree_functions.append(subtree_function)
        caller.arrays |= subtree_function.arrays
        caller.test_count += subtree_function.test_count
        if self.plan.records_leaves:
            return [f"{indent}{subtree_function.format_call('found')};"]
        assignment = "total = " if self.splits.width == 1 else ""
        return [f"{indent}{assignment}{subtree_function.format_call('total')};"]

    def _emit_leaves(self, leaves: list[tuple[int, int]]) -> list[str]:
        statements = self._emit_leaf_statements(leaves)
        values = [self.comments.describe_leaf(tree, leaf) for tree, leaf in leaves]
        if self.plan.records_leaves:
            return [f"{line} /* {value} */" for line, value in zip(statements, values, strict=True)]
        if not leaves:
            return []
        comment = f"/* {'; '.join(values)} */"
        return [f"{statements[0]} {comment}", *statements[1:]] if statements else [comment]

    def _emit_leaf_statements(self, leaves: list[tuple[int, int]]) -> list[str]:
        rows = [int(self._row_indices[self._first_leaf[tree] + leaf]) for tree, leaf in leaves]
        if self.plan.records_leaves or not rows:
            positions = (self.tree_positions[tree] for tree, _ in leaves)
            return [
                f"found[{p}] = {row * self._stride}U;"
                for p, row in zip(positions, rows, strict=True)
            ]
        type_ = self.sums.type
        if type_.is_float:
            return [
                self.sums.format_addition("total", format_literal(self.rows[rows[0], 0], type_))
            ]
        values = self.rows[rows].sum(axis=0, dtype=np.uint32).view(np.int32).tolist()
        return [
            f"{total} {'+=' if value > 0 else '-='} {format_literal(abs(value), type_)};"
            for total, value in zip(self._totals, values, strict=True)
            if value
        ]

    def _emit_symmetric_tree(self, tree: int, part: TreeFunction) -> list[str]:
        """Emit a symmetric tree without branches: each level gives one bit of the leaf index."""
        start, width = int(self.splits.starts[tree]), self.splits.width
        lines = ["leaf = 0U;"] + [
            f"leaf += leaf + (({self._emit_condition(start + split, False, part)}) ? 1U : 0U);"
            f" /* {self.comments.describe_split(start + split, False)} */"
            for split in self.splits.trees[tree].levels or ()
        ]
        first, end = self._first_leaf[tree : tree + 2]
        if self.plan.records_leaves:
            row = f"(leaf + {first}U) * {self._stride}U"
            index_type = self._unit.dialect.format_type(self.leaf_index_type)
            return [
                *lines,
                f"found[{self.tree_positions[tree]}] = ({index_type})({row});",
            ]
        rows, comments = self.rows[first:end], self._describe_leaves([tree])
        lines.append(
            format_described_table(self._unit, f"leaves{tree}", rows, "Its leaves.", comments)
        )
        indices = ["leaf"] if width == 1 else [f"(leaf * {width}U) + {k}U" for k in range(width)]
        return lines + [
            self.sums.format_addition(total, f"leaves{tree}[{index}]")
            for total, index in zip(self._totals, indices, strict=True)
        ]
