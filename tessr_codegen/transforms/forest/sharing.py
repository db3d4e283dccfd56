"""Bundles trees that start with the same tests, so that each shared test is evaluated once."""

from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

from tessr_codegen.transforms.forest.splits import ForestSplits

# Very large functions take quadratic time to compile and produce worse code.
MAX_SPLITS_PER_FUNCTION = 300


class BranchBlock(NamedTuple):
    """The leaves and branches that execute once the enclosing tests have been evaluated."""

    leaves: list[tuple[int, int]]
    """(tree index, leaf index) pairs."""
    branches: list[Branch]
    row_fraction: float
    test_count: int


class Branch(NamedTuple):
    members: list[int]
    """The splits, one of each tree, that make this test."""
    left: BranchBlock
    right: BranchBlock


class TreeBundle(NamedTuple):
    trees: list[int]
    block: BranchBlock


def bundle_trees(splits: ForestSplits, any_order: bool) -> list[TreeBundle]:
    """Bundle the trees by output. Unless `any_order` is true, each bundle is one tree, in order."""
    columns = (splits.operand, splits.threshold.view("i8"), splits.missing_left)
    tests = [
        (*test, splits.category_sets.get(split, ()))
        for split, test in enumerate(zip(*(column.tolist() for column in columns), strict=True))
    ]
    starts = splits.starts.tolist()
    children = [(tree.left.tolist(), tree.right.tolist()) for tree in splits.trees]

    def build_unshared_block(tree: int, node: int) -> BranchBlock:
        row_fraction = splits.row_fractions[tree][node]
        if node < 0:
            return BranchBlock([(tree, ~node)], [], row_fraction, 0)
        left = build_unshared_block(tree, children[tree][0][node])
        right = build_unshared_block(tree, children[tree][1][node])
        branch = Branch([starts[tree] + node], left, right)
        return BranchBlock([], [branch], row_fraction, 1 + left.test_count + right.test_count)

    def build_block(members: list[tuple[int, int]]) -> BranchBlock:
        if len(members) == 1:  # most blocks, so they skip the grouping
            return build_unshared_block(*members[0])
        members_by_test = defaultdict(list)
        for tree, node in members:
            if node >= 0:
                members_by_test[tests[starts[tree] + node]].append((tree, node))
        branches = [
            Branch(
                [starts[t] + node for t, node in group],
                *(
                    build_block([(t, children[t][side][node]) for t, node in group])
                    for side in (0, 1)
                ),
            )
            for group in members_by_test.values()
        ]
        row_fraction = sum(splits.row_fractions[tree][node] for tree, node in members) / len(
            members
        )
        count = sum(1 + branch.left.test_count + branch.right.test_count for branch in branches)
        return BranchBlock(
            [(tree, ~node) for tree, node in members if node < 0], branches, row_fraction, count
        )

    def find_most_probable_path(tree: int) -> list[object]:
        path: list[object] = []
        node = splits.trees[tree].root
        while node >= 0:
            path.append(tests[starts[tree] + node])
            node = max(
                (side[node] for side in children[tree]), key=splits.row_fractions[tree].__getitem__
            )
        return path

    def compute_sort_key(tree: int) -> tuple[int, list[object]]:
        return splits.trees[tree].output, find_most_probable_path(tree) if any_order else [tree]

    sort_keys = [compute_sort_key(tree) for tree in range(len(splits.trees))]
    order = sorted(range(len(sort_keys)), key=sort_keys.__getitem__)
    groups: list[list[int]] = []
    for _, run in groupby(order, lambda tree: (sort_keys[tree][0], sort_keys[tree][1][:1])):
        size = MAX_SPLITS_PER_FUNCTION
        for tree in run:
            if size >= MAX_SPLITS_PER_FUNCTION:
                groups.append([])
                size = 0
            groups[-1].append(tree)
            size += len(children[tree][0])
    return [
        TreeBundle(trees, build_block([(t, splits.trees[t].root) for t in trees]))
        for trees in groups
    ]
