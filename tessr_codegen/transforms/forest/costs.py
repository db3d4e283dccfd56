"""The cycles and flash of each forest layout.

The constants are fitted to GCC's code at -O2; `benchmarks.trees` compares them with measurements.
"""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tessr_codegen.cores.catalog import Core
from tessr_codegen.ir.kernels.forest import ForestLayout
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.transforms.forest.branch_plan import BranchPlan, plan_branches
from tessr_codegen.transforms.forest.cold_subtrees import (
    MAX_BYTE_RANK,
    classify_branches,
    find_tabulable_splits,
    list_subtree_splits,
)
from tessr_codegen.transforms.forest.encoding import EncodingMode
from tessr_codegen.transforms.forest.flash_stalls import (
    FlashAccesses,
    StallModel,
    create_search_accesses,
)
from tessr_codegen.transforms.forest.splits import ForestSplits

_LEAF_CODE_BYTES = 7
_TABLE_CALL_BYTES = 16
_TABLE_SPLIT_BYTES = 8
_FIXED_CODE_BYTES = 400
_WIDE_KEY_BYTES = 50
_CHIP_TABLE_FACTOR = 1.35
"""Measured cycles of the table layouts on a chip, over their estimate."""
_ASSEMBLY_REGISTER_COUNT = 10
_ASSEMBLY_LOAD_CYCLES = 1.5
_ASSEMBLY_CALL_CYCLES = 30
_RECORDED_LEAF_CYCLES = 6
_FLASH_WEIGHTS = {"branches": 0.2, "ranked-branches": 100, "hybrid": 0.2}
"""Among encodings of similar speed, the weight with which each layout prefers less flash."""


@dataclass(frozen=True)
class _CycleCosts:
    rank_split: float
    key_split: float
    float_split: float
    inline_key_split: float
    inline_wide_split: float
    key: float
    rank: float
    wide_rank: float
    search_level: float
    leaf: float
    exact_add: float
    soft_add: dict[int, float]
    table_split: float
    cold_split: float = 12
    cold_call: float = 10


_THUMB2 = _CycleCosts(4.3, 5.6, 6.8, 8.6, 15, 7.5, 11, 22, 4, 3, 24, {32: 45, 64: 100}, 21)
_ASSEMBLY = replace(_THUMB2, rank_split=3.2, key_split=5.2)
_SMALL_CORE = _CycleCosts(5, 7.5, 7, 11, 21, 13, 17, 36, 5.5, 6, 40, {32: 85, 64: 170}, 27)


class _ModeCost(NamedTuple):
    """The cost of one encoding of one operand: once a call, and at each split."""

    setup_cycles: float
    setup_bytes: float
    split_cycles: float
    split_bytes: float


class _OperandCost(NamedTuple):
    cycles: float
    flash: float
    code: list[FlashAccesses]
    data: list[FlashAccesses]


@dataclass(frozen=True)
class _CodePlacement:
    """Code with under `min_inline_visits` is in separate functions; the rest may be `in_ram`."""

    fetch_factor: float
    """The bytes of cache that one byte of executed code takes."""
    min_inline_visits: float
    in_ram: bool

    def list_flash_accesses(self, costs: Sequence[_OperandCost]) -> list[FlashAccesses]:
        accesses = [piece for cost in costs for piece in cost.data]
        for visits, size in (piece for cost in costs for piece in cost.code):
            in_flash = visits[visits < self.min_inline_visits] if self.in_ram else visits
            accesses.append(FlashAccesses(in_flash, size * self.fetch_factor))
        return accesses

    def count_ram_bytes(self, costs: Sequence[_OperandCost]) -> int:
        pieces = [piece for cost in costs for piece in cost.code] if self.in_ram else []
        hot_bytes = sum(size * int((p >= self.min_inline_visits).sum()) for p, size in pieces)
        # The hot part also holds the calls of the cold functions.
        return round(hot_bytes * (1.3 if self.min_inline_visits else 1))


def _create_layout(
    name: str, modes: Sequence[EncodingMode], cycles: float, flash: float
) -> ForestLayout:
    return ForestLayout(name, tuple(mode.value for mode in modes), round(cycles), round(flash))


def _count_bytes(accesses: Sequence[FlashAccesses]) -> float:
    return sum(size * len(probabilities) for probabilities, size in accesses)


class LayoutCostModel:
    def __init__(self, splits: ForestSplits, core: Core) -> None:
        self.splits, self.core = splits, core
        self.cycles = _THUMB2 if core.float_bits else _SMALL_CORE
        self._uses_assembly = False
        self.sum_type = splits.forest.result_type
        self.is_soft_sum = self.sum_type.is_float and self.sum_type.bits > core.float_bits
        self.addition_count = len(splits.trees) * splits.width
        self.leaf_count = sum(tree.leaves.size for tree in splits.trees)
        self._line_bytes = core.flash_memory.line_bytes if core.flash_memory else 4

    @cached_property
    def plan(self) -> BranchPlan:
        return plan_branches(self.splits, self.is_soft_sum)

    @cached_property
    def is_tabulable(self) -> Array:
        """For each split, whether the hybrid layout can store its subtree in a table."""
        return find_tabulable_splits(self.splits, self.plan)

    def estimate_assembly_layout(self, name: str) -> ForestLayout:
        """Estimate branching code in Thumb-2 assembly, which tests only keys and ranks."""
        model = copy(self)
        model._uses_assembly = True
        is_sum_deferred = self.sum_type is Type.F64 and not self.plan.records_leaves
        if is_sum_deferred:
            model.plan = plan_branches(self.splits, emulate_sum=False, uses_assembly=True)
        if self.core.float_bits:
            model.cycles = _ASSEMBLY
        layout = model.estimate_branch_layout(name)
        visits = np.sort(np.bincount(self.splits.operand, self.splits.visits))
        overhead = _ASSEMBLY_LOAD_CYCLES * float(visits[:-_ASSEMBLY_REGISTER_COUNT].sum())
        overhead += _ASSEMBLY_CALL_CYCLES * self.splits.forest.result_count
        overhead += _RECORDED_LEAF_CYCLES * self.addition_count * is_sum_deferred
        return replace(layout, cycles=round(layout.cycles + overhead), uses_assembly=True)

    def estimate_branch_layout(
        self, name: str, min_hot_visits: float = 0.0, in_ram: bool = False
    ) -> ForestLayout:
        """Estimate branching code. Its hot part, from `min_hot_visits` up, may be `in_ram`."""
        splits, grid = self.splits, self.plan.grid
        visits, cold_roots = self._find_code_visits(min_hot_visits if name == "hybrid" else 0.0)
        is_cold = np.zeros(len(visits), bool)
        is_cold[[s for root in cold_roots for s in list_subtree_splits(splits, root)]] = True

        leaf_visits, leaf_parents = splits.leaf_visits
        hot_leaves = leaf_visits[~np.r_[is_cold, False][leaf_parents]]
        leaf_bytes = splits.width * (4 * grid.word_count if grid else self.sum_type.bits / 8)
        code = [
            FlashAccesses(np.ones(1), _FIXED_CODE_BYTES),
            FlashAccesses(splits.visits[cold_roots], _TABLE_CALL_BYTES),
        ]
        data = [FlashAccesses(splits.visits[is_cold], _TABLE_SPLIT_BYTES)]
        if self.plan.bundles:
            code.append(FlashAccesses(hot_leaves, splits.width * _LEAF_CODE_BYTES))
        if self.plan.records_leaves or not self.plan.bundles:
            data.append(FlashAccesses(leaf_visits, leaf_bytes))
        else:
            code.append(FlashAccesses(hot_leaves, leaf_bytes))
        cycles = self.addition_count * (
            self.cycles.exact_add * math.ceil(grid.rounded_bits / 32)
            if grid
            else self._estimate_addition_cycles()
        )
        cycles += self.cycles.cold_split * splits.visits[is_cold].sum()
        cycles += self.cycles.cold_call * splits.visits[cold_roots].sum()

        costs = [
            self._estimate_operand_costs(operand, visits[indices], bool(is_cold[indices].any()))
            for operand, indices in enumerate(splits.indices_by_operand)
        ]
        min_cycles = cycles + sum(min(c.cycles for c in choices.values()) for choices in costs)
        all_leaf_bytes = len(leaf_visits) * leaf_bytes
        all_leaf_bytes += self.leaf_count * _LEAF_CODE_BYTES * bool(self.plan.bundles)
        cycles_per_byte = _FLASH_WEIGHTS[name] * min_cycles / (2 * all_leaf_bytes)

        min_inline_visits = 0.0 if name == "hybrid" else min_hot_visits
        # A jump fetches parts of lines that it does not execute, and scattered lines conflict.
        fetch_factor = 1.1 if name == "hybrid" and min_hot_visits > 0.5 else 1.4
        fetch_factor += 0 if min_hot_visits else 0.2
        if self.core.flash_memory and self.core.flash_memory.prefetch:
            fetch_factor = 0.8
        placement = _CodePlacement(fetch_factor, min_inline_visits, in_ram)
        if min_inline_visits:
            is_outlined = splits.visits < min_inline_visits
            cycles += self.cycles.cold_call * splits.visits[is_outlined].sum() / 2
        trees = _OperandCost(cycles, _count_bytes(code + data) - _FIXED_CODE_BYTES, code, data)

        def select_encodings(stalls: StallModel) -> tuple[ForestLayout, StallModel]:
            """Return the layout whose encodings are best under `stalls`, and its own stalls."""

            def compute_price(choice: tuple[EncodingMode, _OperandCost]) -> float:
                cost = choice[1]
                accesses = placement.list_flash_accesses([cost]) if stalls.memory else []
                return float(
                    cost.cycles + cycles_per_byte * cost.flash + stalls.estimate_stalls(accesses)
                )

            modes, operands = zip(*(min(c.items(), key=compute_price) for c in costs), strict=True)
            chosen = [trees, *operands]
            accesses = placement.list_flash_accesses(chosen)
            own_stalls = StallModel.from_accesses(self.core.flash_memory, accesses)
            total = sum(cost.cycles for cost in chosen) + own_stalls.estimate_stalls(accesses)
            layout = replace(
                _create_layout(name, modes, total, sum(cost.flash for cost in chosen)),
                emulates_sum=grid is not None,
                min_hot_visits=min_hot_visits,
                ram=placement.count_ram_bytes(chosen),
            )
            return layout, own_stalls

        # The encodings and the cache's hit rate depend on each other.
        layout, stalls = select_encodings(StallModel(None))
        if self.core.flash_memory is None:
            return layout
        return min(layout, select_encodings(stalls)[0], key=lambda candidate: candidate.cycles)

    def estimate_plain_layout(self) -> ForestLayout:
        splits = self.splits
        bits = [type_.bits * type_.is_float for type_ in splits.forest.features]
        # A library comparison costs about half as much as a library addition.
        split_cycles = [
            self.cycles.soft_add[n] / 2 if n > self.core.float_bits else self.cycles.float_split
            for n in bits
        ]
        cycles = splits.visits @ np.take(split_cycles, splits.operand)
        cycles += self.addition_count * self._estimate_addition_cycles()
        accesses = [
            FlashAccesses(splits.visits, 22),
            FlashAccesses(splits.leaf_visits[0], splits.width * (self.sum_type.bits / 8 + 8)),
        ]
        modes = [EncodingMode.DIRECT] * len(bits)
        cycles += self._estimate_stalls(accesses)
        return _create_layout("plain", modes, cycles, _count_bytes(accesses))

    def estimate_table_layout(
        self, name: str, mode: EncodingMode, steps: float, split_bytes: int
    ) -> ForestLayout:
        splits = self.splits
        modes = tuple(
            EncodingMode.RANK
            if mode is EncodingMode.KEY and not self._has_short_key(operand)
            else mode
            for operand in range(len(splits.key_formats))
        )
        ranked = [operand for operand, m in enumerate(modes) if m is EncodingMode.RANK]
        cycles = steps * self.cycles.table_split + self.addition_count * (
            12 + self._estimate_addition_cycles()
        )
        cycles += sum(2 * self._estimate_rank_cycles(operand) for operand in ranked)
        leaf_bytes = self.sum_type.bits / 8 if self.sum_type.is_float else 2.5
        flash = split_bytes + self.leaf_count * leaf_bytes + (300 if ranked else 160)
        flash += sum(4 + self._count_cut_bytes(operand) for operand in ranked)
        # An entry shares its cache line with others that the call does not need.
        accesses = [
            FlashAccesses(splits.visits, (split_bytes / len(splits.visits) + self._line_bytes) / 2),
            FlashAccesses(
                splits.leaf_visits[0], (splits.width * leaf_bytes + self._line_bytes) / 2
            ),
            *(create_search_accesses(len(splits.cuts[o]), self._line_bytes) for o in ranked),
        ]
        if self.core.flash_memory:
            cycles = _CHIP_TABLE_FACTOR * (cycles + self._estimate_stalls(accesses))
        return _create_layout(name, modes, cycles, flash)

    def _estimate_stalls(self, accesses: Sequence[FlashAccesses]) -> float:
        return StallModel.from_accesses(self.core.flash_memory, accesses).estimate_stalls(accesses)

    def _find_code_visits(self, min_hot_visits: float) -> tuple[Array, list[int]]:
        """Return the visits of each split's code, NaN if it has none, and the cold subtrees."""
        splits = self.splits
        visits = np.full(len(splits.operand), np.nan)
        cold_roots: list[int] = []
        is_tabulable = self.is_tabulable if min_hot_visits else np.zeros(len(visits), bool)
        for branch, is_cold in classify_branches(self.plan.bundles, is_tabulable, min_hot_visits):
            if is_cold:
                cold_roots += branch.members
            else:
                visits[branch.members[0]] = branch.left.row_fraction + branch.right.row_fraction
        if not self.plan.bundles:
            for tree, start in zip(splits.trees, splits.starts, strict=False):
                visits[[start + split for split in tree.levels or ()]] = 1
        return visits, cold_roots

    def _estimate_operand_costs(
        self, operand: int, visits_by_split: Array, needs_rank: bool
    ) -> dict[EncodingMode, _OperandCost]:
        """Return each mode's cost to encode `operand` and test its splits in branching code."""
        visits = visits_by_split[visits_by_split >= 0]
        costs = {}
        for mode, cost in self._iterate_mode_costs(operand, needs_rank):
            code = [
                FlashAccesses(np.ones(1), cost.setup_bytes),
                FlashAccesses(visits, cost.split_bytes),
            ]
            flash, data = cost.setup_bytes + len(visits) * cost.split_bytes, []
            if mode is EncodingMode.RANK:
                flash += self._count_cut_bytes(operand)
                if self.splits.key_formats[operand].type is Type.F64:
                    code.append(FlashAccesses(np.ones(1), _WIDE_KEY_BYTES))
                data = [create_search_accesses(len(self.splits.cuts[operand]), self._line_bytes)]
            cycles = cost.setup_cycles + float(visits.sum()) * cost.split_cycles
            costs[mode] = _OperandCost(cycles, flash, code, data)
        return costs

    def _iterate_mode_costs(
        self, operand: int, needs_rank: bool
    ) -> Iterator[tuple[EncodingMode, _ModeCost]]:
        splits, cycles = self.splits, self.cycles
        split_indices, form = splits.indices_by_operand[operand], splits.key_formats[operand]
        extra_encodings = len(np.unique(splits.missing_left[split_indices])) - 1
        cut_count = len(splits.cuts[operand])
        rank_split = (
            (cycles.rank_split, 9) if cut_count <= MAX_BYTE_RANK else (cycles.key_split, 13)
        )
        search_cycles = self._estimate_rank_cycles(operand) + 3 * extra_encodings
        yield (
            EncodingMode.RANK,
            _ModeCost(search_cycles, 30 + 10 * cut_count.bit_length(), *rank_split),
        )
        if needs_rank or splits.is_categorical[split_indices].any():
            return
        if not form.type.is_float:
            direct = cycles.key_split + 1, 16.0
        elif form.type.bits <= self.core.float_bits:
            direct = cycles.float_split, 18 + form.type.bits / 8
        elif form.type is Type.F64:
            direct = cycles.inline_wide_split, 46
        else:
            direct = cycles.inline_key_split, 23
        if not self._uses_assembly:
            yield EncodingMode.DIRECT, _ModeCost(0, 0, *direct)
        if form.type is not Type.F64:
            key_cycles = cycles.key + 2.5 * extra_encodings
            yield EncodingMode.KEY, _ModeCost(key_cycles, 16, cycles.key_split, 16)

    def _has_short_key(self, operand: int) -> bool:
        splits = self.splits
        has_sets = splits.is_categorical[splits.indices_by_operand[operand]].any()
        return splits.key_formats[operand].word_type is Type.U32 and not has_sets

    def _estimate_rank_cycles(self, operand: int) -> float:
        is_wide = self.splits.key_formats[operand].type is Type.F64
        levels = len(self.splits.cuts[operand]).bit_length()
        start = self.cycles.wide_rank if is_wide else self.cycles.rank
        return start + levels * self.cycles.search_level

    def _count_cut_bytes(self, operand: int) -> float:
        return len(self.splits.cuts[operand]) * self.splits.key_formats[operand].word_type.bits / 8

    def _estimate_addition_cycles(self) -> float:
        return self.cycles.soft_add[self.sum_type.bits] if self.is_soft_sum else self.cycles.leaf
