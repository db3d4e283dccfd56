from dataclasses import replace

import numpy as np
import pytest

from tessr_codegen.ir import interpreter
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.forest import fold_into_thresholds, prune_forests, quantise_forest
from tessr_codegen.verification.coverage import compute_leaf_coverage
from tessr_codegen.verification.input_generation import generate_rows
from tests.support.builds import assert_same_bits
from tests.support.forests import build_forest_program, evaluate_reference_forest, generate_forest


def impute_missing(x):
    return x.apply("isnan").select(0.25, x)


STEPS = {
    "scaler": (lambda x: (x - 3.7) / 0.3, lambda x: (x - 3.7) / 0.3),
    "falling": (lambda x: 1.5 - x * 7.1, lambda x: 1.5 - x * 7.1),
    "imputer": (
        lambda x: impute_missing(x) * -2.2,
        lambda x: np.where(np.isnan(x), 0.25, x) * -2.2,
    ),
    "clip": (lambda x: x.apply("max", -0.5) + 0.1, lambda x: np.maximum(x, -0.5) + 0.1),
}


@pytest.mark.parametrize("steps", STEPS)
def test_folding_removes_preprocessing_and_preserves_routing(steps):
    build, compute = STEPS[steps]
    forest = generate_forest(1, Type.F32, splits=40)
    source = build_forest_program(forest, lambda x: build(x).cast(Type.F32), Type.F64)
    folded = prune_forests(fold_into_thresholds(source))
    assert {node.op for node in folded.nodes} == {"input", "kernel", "item"}
    rows = generate_rows(folded)
    with np.errstate(all="ignore"):
        expected = evaluate_reference_forest(forest, compute(rows).astype(np.float32))
    assert_same_bits(interpreter.evaluate_program(folded, rows)["predict"], expected)


def test_non_monotone_step_is_not_folded():
    source = build_forest_program(generate_forest(2), lambda x: 1.0 / x)
    assert "div" in {node.op for node in fold_into_thresholds(source).nodes}


def test_pruning_leaves_only_leaves_that_generated_rows_reach():
    forest = generate_forest(3, Type.F64, splits=200, features=2)
    pruned = prune_forests(build_forest_program(forest))
    (pruned_forest,) = pruned.kernels.values()
    leaves = sum(len(tree.leaves) for tree in pruned_forest.trees)
    rows = generate_rows(pruned)
    assert leaves < 6 * 201
    assert compute_leaf_coverage(pruned, rows) == (leaves, leaves)
    assert_same_bits(
        evaluate_reference_forest(pruned_forest, rows), evaluate_reference_forest(forest, rows)
    )


def test_generated_rows_detect_a_threshold_changed_by_one_ulp():
    forest = generate_forest(4, trees=2, splits=25)
    # With NaN always routed right, no split remains only to separate NaN from the numbers.
    trees = tuple(replace(tree, nan_left=np.zeros(25, bool)) for tree in forest.trees)
    program = prune_forests(build_forest_program(replace(forest, trees=trees)))
    (forest,) = program.kernels.values()
    rows = generate_rows(program)
    tree, other = forest.trees
    expected = evaluate_reference_forest(forest, rows)
    for split in np.flatnonzero(np.isfinite(tree.threshold) & (tree.threshold != 0)):
        for direction in np.float32([-np.inf, np.inf]):
            moved = tree.threshold.copy()
            moved[split] = np.nextafter(np.float32(moved[split]), direction)
            changed = replace(forest, trees=(replace(tree, threshold=moved), other))
            assert (evaluate_reference_forest(changed, rows) != expected).any()


def test_a_forest_of_equal_leaves_becomes_a_constant():
    forest = generate_forest(5)
    flat = tuple(replace(tree, leaves=np.ones_like(tree.leaves)) for tree in forest.trees)
    assert not prune_forests(build_forest_program(replace(forest, trees=flat))).kernels


@pytest.mark.parametrize("bits", [12, 24, 30])
@pytest.mark.parametrize("sum_type", [Type.F32, Type.F64])
def test_an_integer_sum_stays_within_its_proven_error(sum_type, bits):
    forest = generate_forest(6, sum_type=sum_type, trees=30, width=2)
    quantised = quantise_forest(forest, bits)
    rows = generate_rows(build_forest_program(forest))
    error = np.abs(
        evaluate_reference_forest(quantised.forest, rows) * quantised.step
        - evaluate_reference_forest(forest, rows)
    ).max(axis=0)
    assert (error <= quantised.error).all()
    assert (error > quantised.error / 100).all()
