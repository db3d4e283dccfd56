"""The structure of a forest's branching code, shared by the cost model and the emitter."""

from collections.abc import Sequence
from typing import NamedTuple

from tessr_codegen.transforms.forest.exact_sum import SumGrid, find_sum_grid
from tessr_codegen.transforms.forest.prune import is_symmetric
from tessr_codegen.transforms.forest.sharing import TreeBundle, bundle_trees
from tessr_codegen.transforms.forest.splits import ForestSplits


class BranchPlan(NamedTuple):
    grid: SumGrid | None
    """Set if the floating-point sum is emulated in integers."""
    records_leaves: bool
    """True if the branching code only records leaf indices, and the sum is computed afterwards."""
    bundles: Sequence[TreeBundle]
    """Empty for symmetric trees."""
    tree_groups: list[list[int]]
    """The trees of each bundle; for symmetric trees, each tree alone. They are sorted by output."""


def plan_branches(
    splits: ForestSplits, emulate_sum: bool, uses_assembly: bool = False
) -> BranchPlan:
    """Return the plan for `splits`. `emulate_sum` has no effect if the sum has no exact grid."""
    forest = splits.forest
    grid = find_sum_grid(forest) if emulate_sum else None
    records_leaves = grid is not None or (forest.result_type.is_float and splits.width > 1)
    # The assembly adds only integers and floats of one word.
    records_leaves |= uses_assembly and forest.result_type.bits == 64
    any_order = records_leaves or not forest.result_type.is_float
    bundles = () if is_symmetric(forest) else bundle_trees(splits, any_order)
    by_output = sorted(range(len(forest.trees)), key=lambda tree: forest.trees[tree].output)
    groups = [bundle.trees for bundle in bundles] or [[tree] for tree in by_output]
    return BranchPlan(grid, records_leaves, bundles, groups)
