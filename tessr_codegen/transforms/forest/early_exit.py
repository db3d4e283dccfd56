"""Orders a forest's trees into stages, after each of which `classify` may stop.

It stops if the label is the same for every combination of the remaining trees' leaves.
"""

from collections.abc import Sequence

import numpy as np

from tessr_codegen.analysis.label_regions import compute_rounding_error
from tessr_codegen.ir.kernels.forest import LabelRule
from tessr_codegen.ir.types import Array
from tessr_codegen.transforms.forest.branch_plan import BranchPlan
from tessr_codegen.transforms.forest.splits import ForestSplits

_MAX_STAGE_COUNT = 16
_OVERHEAD_FRACTION = 0.06
"""The share of a call's estimated cycles that all checks together may take."""
_THRESHOLD_CHECK_CYCLES = 14
_CLASS_CHECK_CYCLES = 26
_SOFT_CONVERSION_CYCLES = 250
_TOP_WORD_CYCLES = 5


def compute_leaf_ranges(splits: ForestSplits, groups: Sequence[Sequence[int]]) -> Array:
    """Return the least and the most that each group of trees adds: shape (2, groups, results)."""
    ranges = np.zeros((2, len(groups), splits.forest.result_count))
    for index, group in enumerate(groups):
        for tree in (splits.trees[tree] for tree in group):
            results = slice(tree.output, tree.output + splits.width)
            ranges[:, index, results] += tree.leaves.min(axis=0), tree.leaves.max(axis=0)
    return ranges


def plan_stages(
    splits: ForestSplits, plan: BranchPlan, rule: LabelRule, cycles: float, is_soft_sum: bool
) -> tuple[tuple[int, ...], ...]:
    """Return each stage's indices into `plan.tree_groups`; empty if no check can save time.

    `cycles` is the estimate for evaluating the whole forest.
    """
    forest, groups = splits.forest, plan.tree_groups
    scales = np.array(forest.leaf_scales or np.ones(forest.result_count))
    if (plan.records_leaves and not plan.grid) or scales.max() > 2**20 * scales.min():
        return ()
    low, high = compute_leaf_ranges(splits, groups) * scales
    tree_steps = np.add.reduceat(np.r_[splits.visits, 0], splits.starts[:-1]) + 1
    steps = np.array([tree_steps[group].sum() for group in groups])
    if plan.grid or not forest.result_type.is_float:
        order = np.argsort(-(high - low).sum(axis=1) / steps, kind="stable")
    else:
        # A floating-point sum needs its trees in order, but the sums can be interleaved.
        order = np.argsort([group[0] for group in groups])
    low, high = low[order].cumsum(axis=0), high[order].cumsum(axis=0)
    step_fractions = steps[order].cumsum() / steps.sum()

    # The highest that a sum's lower bound can be after each group, and the lowest upper bound.
    best_lower, best_upper = (
        forest.base * scales + done + rest[-1] - rest for done, rest in ((high, low), (low, high))
    )
    if rule.result is None:
        can_exit = best_lower.max(axis=1) > np.sort(best_upper, axis=1)[:, -2]
        result_count, check_cycles = len(scales), _CLASS_CHECK_CYCLES * len(scales)
    else:
        scale, error = scales[rule.result], compute_rounding_error(forest)[rule.result]
        can_exit = best_upper[:, rule.result] / scale < rule.low - error
        can_exit |= best_lower[:, rule.result] / scale > rule.high + error
        result_count, check_cycles = 1, _THRESHOLD_CHECK_CYCLES
    budget = _OVERHEAD_FRACTION * cycles
    if is_soft_sum and not plan.grid:
        check_cycles += _SOFT_CONVERSION_CYCLES * result_count
    if plan.grid:
        # The checks read each leaf's top word. The exact sum that an exit skips is far slower.
        additions = len(splits.trees) * min(splits.width, result_count)
        budget = max(budget / 2, 1.5 * budget - _TOP_WORD_CYCLES * additions)
    candidates = np.flatnonzero(can_exit[:-1])
    count = min(int(budget / check_cycles), _MAX_STAGE_COUNT - 1)
    if not candidates.size or not count:
        return ()
    # One of many classes is seldom certain as early as that is possible.
    start = (
        step_fractions[candidates[0]]
        if result_count <= 2
        else (2 * step_fractions[candidates[0]] + 1) / 3
    )
    targets = np.linspace(start, 1, count + 2)[1:-1]
    ends = (
        np.unique(candidates[np.abs(step_fractions[candidates] - targets[:, None]).argmin(axis=1)])
        + 1
    )
    return tuple(tuple(sorted(stage.tolist())) for stage in np.split(order, ends))
