"""Generates the checks with which `classify` skips the remaining trees of a forest.

A check compares levels: each partial sum as a uint32, in one unit for all results. Its constants
hold the range of the remaining trees and every rounding error, so an exit never changes the label.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from tessr_codegen.analysis.forest_sums import compute_partial_sum_range
from tessr_codegen.analysis.label_regions import compute_rounding_error
from tessr_codegen.codegen.literals import format_literal
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.ir.kernels.forest import Forest, LabelRule
from tessr_codegen.ir.node import Node
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.transforms.forest.early_exit import compute_leaf_ranges
from tessr_codegen.transforms.forest.exact_sum import SumGrid
from tessr_codegen.transforms.forest.splits import ForestSplits

_SIGN_BIT = 2**31
_LEVEL_BITS = 28


@dataclass(frozen=True, eq=False)
class LabelOnlyForest(Forest):
    """A forest whose C may return other sums, for which `classify` gives the same label."""


def enable_early_exit(nodes: Sequence[Node]) -> list[Node]:
    """Return the `nodes` from which `classify` is printed."""

    def convert_node(node: Node) -> Node:
        forest = node.attr
        if not isinstance(forest, Forest) or not (forest.layout and forest.layout.stages):
            return node
        values = {field.name: getattr(forest, field.name) for field in fields(forest)}
        return node._replace(attr=LabelOnlyForest(**values))

    return [convert_node(node) for node in nodes]


@dataclass(frozen=True)
class SumState:
    """How the C holds the sums while it evaluates the trees."""

    grid: SumGrid | None
    """If set, the trees record their leaves in `found[]`, at `positions`."""
    positions: Sequence[int]
    offsets: Sequence[Array]
    """The part of each tree's leaves that an integer sum holds from the start."""


class ExitChecks:
    """Generates checks that set `winner` to the class or the threshold's side, once it is known."""

    def __init__(
        self,
        unit: TranslationUnit,
        splits: ForestSplits,
        rule: LabelRule,
        stages: Sequence[Sequence[int]],
        state: SumState,
    ) -> None:
        """`stages` lists the trees of each stage."""
        self._unit, self._splits, self._rule = unit, splits, rule
        self._stages, self._state = stages, state
        forest = splits.forest
        self.results = list(range(forest.result_count)) if rule.result is None else [rule.result]
        self._scales = np.array(forest.leaf_scales or np.ones(forest.result_count))
        self._sum_range = compute_partial_sum_range(forest)
        self._ranges = compute_leaf_ranges(splits, stages)
        self._error = compute_rounding_error(forest)
        if state.grid:
            level_unit = 2.0 ** (state.grid.exponent + state.grid.word_shifts[-1])
        else:
            magnitude = (np.abs(self._sum_range) * self._scales).max()
            level_unit = 2.0 ** max(math.frexp(magnitude)[1] - _LEVEL_BITS, -100)
            if not forest.result_type.is_float:
                level_unit = max(level_unit, self._scales.max())
        self._level_units = level_unit / self._scales
        """The size of one level in the units of each sum: a power of two."""

    def emit_check(self, stage: int) -> list[str]:
        """Return the statements that follow stage number `stage`."""
        lower, upper = self._compute_offsets(stage)
        lines = self._emit_levels(stage)
        rule = self._rule
        if rule.result is None:
            margin = rule.margin / (self._level_units * self._scales)
            bounds = np.column_stack([np.floor(lower), np.ceil(upper + margin)]) + _SIGN_BIT
            table = self._unit.declare_table(
                f"bounds{stage}",
                bounds.astype(np.int64).astype(np.uint32).ravel(),
                "The offsets from each level to the lowest and the highest final level.",
            )
            find_winner = self._unit.add_definition(
                ("find_winner", len(self.results)),
                "find_winner",
                lambda name: self._unit.render_template(
                    "forest/find_winner.c.j2", name=name, count=len(self.results)
                ),
            )
            return [table, *lines, f"winner = {find_winner}(level, bounds{stage});"]
        level_unit = self._level_units[rule.result]
        below, above = (
            format_literal(constant % 2**32, Type.U32)
            for constant in (
                math.ceil(upper[rule.result] - rule.low / level_unit),
                math.ceil(rule.high / level_unit - lower[rule.result]),
            )
        )
        return [
            *lines,
            f"if ((level[0] + {below}) >= 0x80000000U) {{",
            "    winner = 0; /* the highest final sum is below the threshold */",
            f"}} else if (({above} - level[0]) >= 0x80000000U) {{",
            "    winner = 1; /* the lowest final sum is above the threshold */",
            "} else {",
            "    /* The remaining trees can still change the label. */",
            "}",
        ]

    def emit_substitute_results(self) -> list[str]:
        """Return statements that set out[] to extreme sums that have the winner's label."""
        type_, lines = self._splits.forest.result_type, []
        for result, ends in enumerate(zip(*(ends[-1] for ends in self._sum_range), strict=True)):
            low, high = (format_literal(type_.dtype.type(end), type_) for end in ends)
            if not type_.is_float:
                low, high = (self._unit.dialect.format_cast(type_, end) for end in (low, high))
            winner = result if self._rule.result is None else 1
            lines.append(f"out[{result}] = (winner == {winner}) ? {high} : {low};")
        return lines

    def _compute_offsets(self, stage: int) -> tuple[Array, Array]:
        """Return what to add to each level after `stage` to bound the final sum, in levels."""
        splits, forest = self._splits, self._splits.forest
        lower, upper = self._ranges[:, stage + 1 :].sum(axis=1)
        # The level is `(partial sum - origin) / unit`, less up to `truncation`.
        origin, truncation = np.zeros((2, forest.result_count))
        if self._state.grid:
            origin += forest.base
            truncation += sum(map(len, self._stages[: stage + 1]))
        elif forest.result_type.is_float:
            truncation += 1
            lower = lower - self._level_units  # a conversion rounds a negative sum up
        else:
            truncation += self._level_units > 1
            origin -= _SIGN_BIT
            for tree in (tree for trees in self._stages[stage + 1 :] for tree in trees):
                output = splits.trees[tree].output
                origin[output : output + splits.width] -= self._state.offsets[tree]
        return (
            (origin + lower - self._error) / self._level_units,
            (origin + upper + self._error) / self._level_units + truncation,
        )

    def _emit_levels(self, stage: int) -> list[str]:
        unsigned, signed = map(self._unit.dialect.format_type, (Type.U32, Type.I32))
        splits, grid, lines = self._splits, self._state.grid, []
        type_ = splits.forest.result_type
        for index, result in enumerate(self.results):
            level, level_unit = f"level[{index}]", self._level_units[result]
            if grid:
                lines += [] if stage else [f"{level} = 0U;"]
                for tree in self._stages[stage]:
                    if 0 <= (column := result - splits.trees[tree].output) < splits.width:
                        top_word = (column + 1) * grid.word_count - 1
                        row = f"({unsigned})found[{self._state.positions[tree]}]"
                        lines.append(f"{level} += leaves[{row} + {top_word}U];")
            elif type_.is_float:
                scaled, factor = f"scaled{index}", format_literal(1 / level_unit, type_)
                c_type = self._unit.dialect.format_type(type_)
                lines.append(f"const {c_type} {scaled} = sum[{result}] * {factor};")
                lines.append(f"{level} = ({unsigned})({signed}){scaled};")
            else:
                shift = round(math.log2(level_unit))
                lines.append(f"{level} = (sum[{result}] + 0x80000000U) >> {shift}U;")
        return lines
