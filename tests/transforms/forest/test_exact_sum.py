"""The integer form of a float sum, against the host's own IEEE additions."""

import numpy as np
import pytest

from tessr_codegen.ir.kernels.forest import DecisionTree, Forest
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.forest.selection import get_layouts, select_layouts
from tessr_codegen.transforms.options import CompileOptions
from tests.support.builds import assert_same_bits, run_c
from tests.support.forests import build_forest_program

SMALL_CORE = CompileOptions(target="cortex-m0plus", layout="branches")
TREE_COUNT = 12


def create_lookup_tree(operand, values):
    """Return a tree that outputs `values[k]` when the feature `operand` equals k."""
    splits = np.arange(len(values) - 1, dtype=np.int32)
    right = np.r_[splits[1:], ~len(splits)].astype(np.int32)
    feature = np.full_like(splits, operand)
    return DecisionTree(feature, splits + 0.5, splits < 0, ~splits, right, values[:, None])


def assert_sum_is_bit_identical(leaves, base, is_integer_sum=True, row_count=200_000):
    trees = tuple(create_lookup_tree(index, values) for index, values in enumerate(leaves))
    program = build_forest_program(
        Forest((Type.F32,) * len(trees), trees, np.array([base], leaves.dtype))
    )
    assert get_layouts(select_layouts(program, SMALL_CORE))[0].emulates_sum == is_integer_sum
    rows = np.random.default_rng(0).integers(leaves.shape[1], size=(row_count, len(trees)))
    expected = np.full(len(rows), base, leaves.dtype)
    for values, leaf_indices in zip(leaves, rows.T, strict=True):
        expected += values[leaf_indices]
    results = run_c(program, rows, options=SMALL_CORE, ubsan=True)["predict"]
    assert_same_bits(results[:, 0], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("base", [0.0, -0.0, -8.0, 1000.5])
def test_sums_that_cancel_tie_and_cross_binades_keep_every_bit(dtype, base):
    epsilon = np.finfo(dtype).eps
    edge_values = [0, 1, 2, 4, 1 + epsilon, 1 - epsilon / 2, epsilon, epsilon / 2, 1.5 * epsilon]
    edge_values += [epsilon / 4, epsilon * 2.0**-15, 0.1, 1 / 3, 0.001]
    values = np.array(edge_values + [-value for value in edge_values[1:]], dtype)
    assert_sum_is_bit_identical(np.tile(values, (TREE_COUNT, 1)), base)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e20])
def test_random_leaves_of_many_magnitudes_keep_every_bit(dtype, scale):
    random = np.random.default_rng(1)
    magnitudes = scale * 2.0 ** random.uniform(-22, 0, (TREE_COUNT, 30))
    assert_sum_is_bit_identical(
        (magnitudes * random.choice([-1, 1], magnitudes.shape)).astype(dtype), 0.0
    )


@pytest.mark.parametrize("base", [0.0, -8.0])
def test_doubles_that_span_more_than_31_binades_keep_every_bit(base):
    epsilon = np.finfo(np.float64).eps
    edge_values = [1, 2, 8, 1 + epsilon, epsilon / 2, 1.5 * epsilon, 0.1, 1e-9, 1e-13, 3e-16]
    values = np.array([0, *edge_values, *(-value for value in edge_values)])
    assert_sum_is_bit_identical(np.tile(values, (TREE_COUNT, 1)), base)


@pytest.mark.parametrize("tree_count", [126, 127, 300])
def test_carries_of_many_trees_do_not_overflow(tree_count):
    # A small negative leaf has all bits of its middle word set, so it always carries.
    leaves = -np.random.default_rng(2).uniform(1e-6, 2e-6, (tree_count, 3))
    assert_sum_is_bit_identical(leaves, 1000.0, row_count=500)


@pytest.mark.parametrize("values", [[1.0, 1e-30, -1.0], [-0.0, 1.0, 2.0], [5e-324, 1e-310, 0.0]])
def test_a_sum_that_no_grid_holds_stays_in_floating_point(values):
    assert_sum_is_bit_identical(np.tile(values, (3, 1)), -0.0, is_integer_sum=False)
