"""Removes unreachable splits, splits with identical subtrees, and unused operands."""

from dataclasses import replace

import numpy as np

from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.kernels.forest import DecisionTree, Forest
from tessr_codegen.ir.node import Node
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.rewrite import rewrite_program
from tessr_codegen.transforms.forest.paths import (
    PathConstraint,
    create_root_constraints,
    visit_live_splits,
)


def prune_forests(program: Program) -> Program:
    def rewrite_node(builder: Builder, node: Node, operands: list[Value]) -> list[Value] | None:
        if not isinstance(node.attr, Forest):
            return None
        forest, operands = _deduplicate_operands(node.attr, operands)
        return apply_forest(builder, prune_forest(forest), operands)

    return rewrite_program(program, rewrite_node)


def apply_forest(builder: Builder, forest: Forest, operands: list[Value]) -> list[Value]:
    """Build the results of `forest` from the operands that it reads; constants if it reads none."""
    forest, operands = _deduplicate_operands(forest, operands)
    if operands:
        return builder.add_kernel(forest, operands)
    return [
        builder.add_constant(value, forest.result_type)
        for value in forest.compute_results([])[:, 0]
    ]


def prune_forest(forest: Forest) -> Forest:
    """Prune each tree. A symmetric forest is unchanged, since its layout relies on the symmetry."""
    if is_symmetric(forest):
        return forest
    root_constraints = create_root_constraints(forest)
    return replace(
        forest, trees=tuple(_prune_tree(tree, root_constraints) for tree in forest.trees)
    )


def is_symmetric(forest: Forest) -> bool:
    return all(tree.levels is not None for tree in forest.trees) and any(
        len(tree.feature) > 1 for tree in forest.trees
    )


def _deduplicate_operands(forest: Forest, operands: list[Value]) -> tuple[Forest, list[Value]]:
    used_indices = {int(operand) for tree in forest.trees for operand in np.unique(tree.feature)}
    used_operands = list(dict.fromkeys(operands[operand] for operand in sorted(used_indices)))
    if used_operands == operands:
        return forest, operands
    position = {operand: index for index, operand in enumerate(used_operands)}
    renumber = np.array([position.get(operand, 0) for operand in operands], np.int32)
    trees = tuple(replace(tree, feature=renumber[tree.feature]) for tree in forest.trees)
    return replace(
        forest, features=tuple(value.type for value in used_operands), trees=trees
    ), used_operands


def _prune_tree(tree: DecisionTree, root_constraints: list[PathConstraint]) -> DecisionTree:
    count = len(tree.feature)
    left, right = tree.left.tolist(), tree.right.tolist()
    tests = list(
        zip(
            tree.feature.tolist(),
            tree.threshold.view(np.int64).tolist(),
            tree.nan_left.tolist(),
            strict=True,
        )
    )
    # These lists are indexed by node; a leaf's negative code indexes from the end.
    replacement = [*range(count), *range(-count - 1, 0)]
    subtree_ids_by_key: dict[object, int] = {}
    subtree_ids = [0] * count + [
        subtree_ids_by_key.setdefault(row.tobytes(), len(subtree_ids_by_key))
        for row in tree.leaves[::-1]
    ]
    for split, _, left_is_live, right_is_live in reversed(
        list(visit_live_splits(tree, root_constraints))
    ):
        first, second = replacement[left[split]], replacement[right[split]]
        if left_is_live and right_is_live and subtree_ids[first] != subtree_ids[second]:
            left[split], right[split] = first, second
            key = (
                tests[split],
                tree.categories.get(split),
                subtree_ids[first],
                subtree_ids[second],
            )
            subtree_ids[split] = subtree_ids_by_key.setdefault(key, len(subtree_ids_by_key))
        else:
            replacement[split] = first if left_is_live else second
    if replacement[:count] == list(range(count)):
        return tree
    return _extract_subtree(tree, replacement[0], left, right)


def _extract_subtree(
    tree: DecisionTree, root: int, left: list[int], right: list[int]
) -> DecisionTree:
    nodes = [root]
    for node in nodes:
        if node >= 0:
            nodes += (left[node], right[node])
    splits = [node for node in nodes if node >= 0]
    leaves = [~node for node in nodes if node < 0]
    code = {old: new for new, old in enumerate(splits)} | {
        ~old: ~new for new, old in enumerate(leaves)
    }
    return DecisionTree(
        feature=tree.feature[splits],
        threshold=tree.threshold[splits],
        nan_left=tree.nan_left[splits],
        left=np.array([code[left[split]] for split in splits], np.int32),
        right=np.array([code[right[split]] for split in splits], np.int32),
        leaves=tree.leaves[leaves],
        output=tree.output,
        categories={code[s]: codes for s, codes in tree.categories.items() if s in code},
        weights=None if tree.weights is None else tree.weights[leaves],
    )
