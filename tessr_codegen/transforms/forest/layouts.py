"""The forest layouts, and the selection of one for a target and a goal."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tessr_codegen.cores.catalog import find_core
from tessr_codegen.errors import TessrError, require_choice
from tessr_codegen.ir.kernels.forest import ForestLayout, LabelRule
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.forest.costs import LayoutCostModel
from tessr_codegen.transforms.forest.early_exit import plan_stages
from tessr_codegen.transforms.forest.encoding import EncodingMode
from tessr_codegen.transforms.forest.prune import is_symmetric
from tessr_codegen.transforms.forest.splits import ForestSplits
from tessr_codegen.transforms.options import CompileOptions

BRANCHING_LAYOUTS = ("branches", "ranked-branches", "hybrid")
AUTOMATIC_LAYOUTS = (*BRANCHING_LAYOUTS, "symmetric", "rank-table", "key-table", "lockstep")
LAYOUTS = (*AUTOMATIC_LAYOUTS, "plain")
_HOST_MISPREDICTION_STEPS = 8  # A step is one split evaluation, in either layout.
_HOST_RANK_STEPS = 9
_MAX_BRANCH_DEPTH = 60  # each level nests two blocks, and C99 guarantees 127
_MAX_BRANCH_COUNT = 70_000  # about 2 MB of code: more than the cores' flash, and minutes to compile
# Candidates for `min_hot_visits`. A split that several trees share can have more than one visit.
_TABLE_THRESHOLDS = (0.1, 0.3, 0.9, 4.0)
_RAM_THRESHOLDS = (0.01, 0.03, 0.1, 0.3)
_DEFAULT_THRESHOLD = 0.1
_EARLY_EXIT_GAIN = 1.3
_MIN_ASSEMBLY_SPLITS = 200  # fewer save too little to justify a second form of the code
_MAX_ASSEMBLY_OPERANDS = 500  # a load reaches 4 KiB, and an operand can have two keys
_MAX_ASSEMBLY_BUNDLE_TESTS = 16_000  # a conditional branch reaches 1 MiB


def choose_layout(
    splits: ForestSplits,
    options: CompileOptions,
    is_single_array: bool,
    rule: LabelRule | None = None,
) -> ForestLayout:
    """Select the layout for `options`, with early exit by `rule` if the layout supports it.

    `is_single_array` is true if all operands share an array.
    """
    model = LayoutCostModel(splits, find_core(options.target))
    layout = _select_layout(model, options, is_single_array, rule is not None)
    if rule is None or layout.name not in BRANCHING_LAYOUTS:
        return layout
    stages = plan_stages(splits, model.plan, rule, layout.cycles, model.is_soft_sum)
    return replace(layout, label_rule=rule, stages=stages) if stages else layout


def _select_layout(
    model: LayoutCostModel, options: CompileOptions, is_single_array: bool, can_exit_early: bool
) -> ForestLayout:
    splits = model.splits
    layouts: dict[str, ForestLayout] = {}
    for layout in _enumerate_layouts(model, options, is_single_array, can_exit_early):
        if layout.name not in layouts or layout.cycles < layouts[layout.name].cycles:
            layouts[layout.name] = layout
    if options.optimize == "time":
        if splits.category_sets:
            raise TessrError("--optimize time cannot take categorical splits; use speed or size")
        if options.layout not in (None, "lockstep"):
            raise TessrError(f"--optimize time needs --layout lockstep, got {options.layout}")
        return layouts["lockstep"]
    if options.layout is not None:
        require_choice("--layout", options.layout, LAYOUTS)
        if options.layout not in layouts:
            raise TessrError(
                f"--layout {options.layout} does not suit this model; use {', '.join(layouts)}"
            )
        return layouts[options.layout]
    if options.optimize == "size":
        return min(layouts.values(), key=lambda layout: layout.flash)
    if model.core.family == "host":
        if "symmetric" in layouts:
            return layouts["symmetric"]
        branching = "branches" in layouts and _are_branches_faster_on_host(splits)
        return layouts["branches" if branching else "lockstep"]
    # Only branching code stops early, which saves the most with two classes.
    gain = _EARLY_EXIT_GAIN if can_exit_early and splits.forest.result_count <= 2 else 1
    return min(
        layouts.values(),
        key=lambda layout: layout.cycles / (gain if layout.name in BRANCHING_LAYOUTS else 1),
    )


def _are_branches_faster_on_host(splits: ForestSplits) -> bool:
    """Return whether branches, with mispredictions, take fewer steps than lockstep traversal."""
    mispredicted = sum(
        np.minimum(np.take(fractions, tree.left), np.take(fractions, tree.right)).sum()
        for tree, fractions in zip(splits.trees, splits.row_fractions, strict=True)
    )
    steps = sum(tree.depths.max() for tree in splits.trees)
    steps += sum(_HOST_RANK_STEPS if form.type is Type.F64 else 1 for form in splits.key_formats)
    return bool(splits.visits.sum() + _HOST_MISPREDICTION_STEPS * mispredicted < steps)


def _enumerate_layouts(
    model: LayoutCostModel, options: CompileOptions, is_single_array: bool, can_exit_early: bool
) -> Iterator[ForestLayout]:
    splits = model.splits
    symmetric = is_symmetric(splits.forest)
    depths = [int(tree.depths.max()) for tree in splits.trees]
    test_count = sum(depths) if symmetric else len(splits.operand)
    if max(depths) <= _MAX_BRANCH_DEPTH and options.layout == "plain":
        yield model.estimate_plain_layout()
    if max(depths) <= _MAX_BRANCH_DEPTH and test_count <= _MAX_BRANCH_COUNT:
        yield from _enumerate_branch_layouts(model, options)
        if options.optimize == "speed" and _supports_assembly(model, can_exit_early):
            yield from map(model.estimate_assembly_layout, ("branches", "ranked-branches"))
    if symmetric:
        yield model.estimate_table_layout(
            "symmetric", EncodingMode.RANK, 0.6 * len(depths) * max(depths), 2 * test_count
        )
    visits = float(splits.visits.sum())
    yield model.estimate_table_layout(
        "rank-table", EncodingMode.RANK, visits, 3 * len(splits.operand)
    )
    if is_single_array and not splits.category_sets:
        key_bytes = splits.key_formats[0].word_type.bits // 8
        steps = visits * (1.1 + 0.1 * key_bytes)
        yield model.estimate_table_layout(
            "key-table", EncodingMode.DIRECT, steps, (2 + key_bytes) * len(splits.operand)
        )
    yield model.estimate_table_layout(
        "lockstep", EncodingMode.KEY, 1.1 * sum(depths), 18 * len(splits.operand)
    )


def _supports_assembly(model: LayoutCostModel, can_exit_early: bool) -> bool:
    splits, plan = model.splits, model.plan
    is_word_sum = splits.width == 1 and model.sum_type.bits == 32 and not model.is_soft_sum
    # A sum of doubles would follow the traversal of all trees, which rules out an early exit.
    is_deferrable = model.sum_type is Type.F64 and not can_exit_early
    return (
        model.core.has_dsp
        and bool(plan.bundles)
        and (plan.records_leaves or is_word_sum or is_deferrable)
        and not splits.category_sets
        and len(splits.operand) >= _MIN_ASSEMBLY_SPLITS
        and len(splits.key_formats) <= _MAX_ASSEMBLY_OPERANDS
        and all(bundle.block.test_count <= _MAX_ASSEMBLY_BUNDLE_TESTS for bundle in plan.bundles)
    )


def _enumerate_branch_layouts(
    model: LayoutCostModel, options: CompileOptions
) -> Iterator[ForestLayout]:
    is_chip = model.core.flash_memory is not None
    is_speed_on_chip = is_chip and options.optimize == "speed"
    # Without wait states, tables are never faster than code, but they can fit --max-flash.
    has_tables = options.layout == "hybrid" or (
        is_speed_on_chip and options.layout is None and model.is_tabulable.any()
    )
    table_thresholds = _TABLE_THRESHOLDS if is_chip else (_DEFAULT_THRESHOLD,)
    tabulated = [("hybrid", threshold) for threshold in table_thresholds if has_tables]
    outlined = [("branches", _DEFAULT_THRESHOLD)] if is_speed_on_chip and model.plan.bundles else []
    for candidate in (("branches", 0.0), ("ranked-branches", 0.0), *outlined, *tabulated):
        yield model.estimate_branch_layout(*candidate)
    if options.code_ram and is_speed_on_chip:
        outlined = [("branches", threshold) for threshold in _RAM_THRESHOLDS if model.plan.bundles]
        for candidate in (("branches", 0.0), *outlined, *tabulated):
            layout = model.estimate_branch_layout(*candidate, in_ram=True)
            if layout.ram <= options.code_ram:
                yield layout
