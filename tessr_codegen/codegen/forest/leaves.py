"""Generates leaf value tables and the statements that accumulate them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tessr_codegen.codegen.forest.comments import ForestComments, format_described_table
from tessr_codegen.codegen.forest.operand_encoding import IndexTable, count_common_trailing_zeros
from tessr_codegen.codegen.literals import format_literal
from tessr_codegen.codegen.translation_unit import TranslationUnit, narrow_unsigned
from tessr_codegen.ir.kernels.forest import DecisionTree, Forest
from tessr_codegen.ir.types import Array, Type

_MIN_SHIFT_SAVING_BYTES = 32


@dataclass(frozen=True)
class Accumulators:
    """The C array `sum[]`. Integer sums are unsigned and may wrap before the last addition."""

    unit: TranslationUnit
    result_type: Type
    start: Array

    @property
    def type(self) -> Type:
        return Type.from_dtype(self.start.dtype)

    def format_addition(self, total: str, value: str) -> str:
        if self.type is Type.F64:
            return f"{total} = {self.unit.define_helper('add', self.type)}({total}, {value});"
        return f"{total} += {value};"

    @property
    def prologue(self) -> list[str]:
        starts = (format_literal(value, self.type, explain=True) for value in self.start)
        return [
            f"{self.unit.dialect.format_type(self.type)} sum[{len(self.start)}];",
            *(f"sum[{result}] = {start};" for result, start in enumerate(starts)),
        ]

    @property
    def epilogue(self) -> list[str]:
        totals = [f"sum[{result}]" for result in range(len(self.start))]
        if self.type is not self.result_type:
            totals = [
                self.unit.format_bitcast(total, self.type, self.result_type) for total in totals
            ]
        return [f"out[{result}] = {total};" for result, total in enumerate(totals)]


def rebase_leaves(
    unit: TranslationUnit, forest: Forest, trees: Sequence[DecisionTree], offsets: Sequence[Array]
) -> tuple[Accumulators, list[Array]]:
    """Return the accumulators and each tree's leaves.

    For integer sums, `offsets[t]` is subtracted from the leaves of tree t and added to the initial
    value.
    """
    if forest.result_type.is_float:
        return Accumulators(unit, forest.result_type, forest.base), [tree.leaves for tree in trees]
    start = forest.base.astype(np.uint32)
    for tree, offset in zip(trees, offsets, strict=True):
        start[tree.output : tree.output + len(offset)] += offset.astype(np.uint32)
    leaves = [
        (tree.leaves - offset).astype(np.uint32)
        for tree, offset in zip(trees, offsets, strict=True)
    ]
    return Accumulators(unit, forest.result_type, start), leaves


def deduplicate_rows(leaves: Array) -> tuple[Array, Array]:
    """Return the bitwise distinct rows of `leaves`, and each leaf's index into them."""
    row_bytes = np.ascontiguousarray(leaves).view(f"V{leaves[0].nbytes}").ravel()
    _, first, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
    return leaves[first], inverse


class LeafTable:
    """The leaf values of the trees `tree_indices`, concatenated, each in its order in `orders`."""

    def __init__(
        self,
        unit: TranslationUnit,
        forest: Forest,
        comments: ForestComments,
        tree_indices: Sequence[int],
        orders: Sequence[Array],
    ) -> None:
        trees = [forest.trees[index] for index in tree_indices]
        self._leaf_comments = (
            comments.describe_leaf(tree, leaf)
            for tree, order in zip(tree_indices, orders, strict=True)
            for leaf in order.tolist()
        )
        self.sums, leaves = rebase_leaves(
            unit, forest, trees, [t.leaves.min(axis=0) for t in trees]
        )
        rows = np.concatenate(
            [tree_leaves[order] for tree_leaves, order in zip(leaves, orders, strict=True)]
        )
        self._unit, self._width = unit, rows.shape[1]
        self._output = IndexTable(
            unit,
            "outputs",
            [tree.output for tree in trees],
            "The index of the sum to which each tree adds.",
        )
        self._allows_branches = unit.options.optimize != "time"
        self._planes = self._split_into_planes(rows.ravel())
        self._unit_shift = count_common_trailing_zeros(rows)
        if self._unit_shift:
            shifted = self._split_into_planes(rows.ravel() >> self._unit_shift)
            if _count_bytes(shifted) + _MIN_SHIFT_SAVING_BYTES <= _count_bytes(self._planes):
                self._planes = shifted
            else:
                self._unit_shift = 0
        self._shared: IndexTable | None = None
        shared, inverse = deduplicate_rows(rows)
        if shared.nbytes + narrow_unsigned(inverse).nbytes < _count_bytes(self._planes):
            self._shared = IndexTable(
                unit, "shared", inverse, "The row in leaves[] of each leaf.", self._leaf_comments
            )
            self._planes, self._unit_shift = {0: shared.ravel()}, 0

    @cached_property
    def definitions(self) -> list[str]:
        description = "The distinct leaf values" if self._shared else "The value of each leaf"
        if not self.sums.type.is_float:
            description += ", less its tree's lowest, which is in the initial sum"
        if self._unit_shift:
            description += f", in units of {2**self._unit_shift}"
        rows = self._planes[0].reshape(-1, self._width)
        comments = None if self._shared else self._leaf_comments
        tables = [
            format_described_table(self._unit, "leaves", rows, f"{description}.", comments)
        ] + [
            format_described_table(
                self._unit,
                _get_plane_name(shift),
                values,
                f"The bits from {shift} up of the first leaves.",
            )
            for shift, values in self._planes.items()
            if shift
        ]
        columns = (column.definition for column in (self._output, self._shared) if column)
        return tables + [definition for definition in columns if definition]

    def emit_accumulation(self, leaf: str, tree: str) -> list[str]:
        """Return statements that accumulate the leaf with index `leaf` in tree `tree`."""
        row = self._shared.format_element(leaf) if self._shared else leaf
        result = self._output.format_element(tree)
        if self._width > 1:
            row = f"({row} * {self._width}U) + k"
            result = "k" if result == "0U" else f"{result} + k"
        word = self._unit.dialect.format_type(Type.U32)
        cast = "" if self.sums.type.is_float else f"({word})"
        lines = []
        for shift, values in self._planes.items():
            part = f"{cast}{_get_plane_name(shift)}[{row}]"
            if total_shift := shift + self._unit_shift:
                part = f"{part} << {total_shift}U"
            if not shift:
                lines.append(self.sums.format_addition(f"sum[{result}]", part))
            else:
                addition = f"    sum[{result}] += {part};"
                lines += [f"if (({row}) < {len(values)}U) {{", addition, "}"]
        if self._width == 1:
            return lines
        loop = f"for ({word} k = 0U; k < {self._width}U; k++) {{"
        return [loop, *(f"    {line}" for line in lines), "}"]

    def _split_into_planes(self, values: Array) -> dict[int, Array]:
        """Return tables keyed by bit shift. Trailing zeros of the high-bits table are omitted."""
        if values.dtype.kind == "f":
            return {0: values}
        choices = [{0: narrow_unsigned(values)}]
        for low_type in (Type.U8, Type.U16) if self._allows_branches else ():
            high = np.trim_zeros(values >> low_type.bits, "b")
            if high.size:
                choices.append(
                    {0: values.astype(low_type.dtype), low_type.bits: narrow_unsigned(high)}
                )
        # The second table costs about 32 bytes of code.
        return min(choices, key=lambda planes: sum(p.nbytes + 32 for p in planes.values()))


def sort_trees_by_leaf_range(forest: Forest) -> list[int]:
    """Return the tree indices by decreasing leaf range, which keeps the high bits contiguous.

    A floating-point sum depends on the order, so its trees keep their original order.
    """
    indices = range(len(forest.trees))
    if forest.result_type.is_float:
        return list(indices)
    return sorted(indices, key=lambda t: -np.ptp(forest.trees[t].leaves.astype(np.int64), 0).max())


def _count_bytes(planes: dict[int, Array]) -> int:
    return sum(plane.nbytes for plane in planes.values())


def _get_plane_name(shift: int) -> str:
    return "high_bits" if shift else "leaves"
