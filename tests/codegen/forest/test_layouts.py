from dataclasses import replace

import numpy as np
import pytest

from tessr_codegen.ir import interpreter
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.forest import prune_forests
from tessr_codegen.transforms.forest.layouts import LAYOUTS
from tessr_codegen.transforms.forest.selection import get_layouts, select_layouts
from tessr_codegen.transforms.options import CompileOptions
from tessr_codegen.verification.input_generation import generate_rows
from tests.support.builds import assert_same_bits, run_c
from tests.support.forests import build_forest_program, evaluate_reference_forest, generate_forest

GENERAL_LAYOUTS = [layout for layout in LAYOUTS if layout != "symmetric"]
FOREST_OPTIONS = {
    "double": {"type_": Type.F64},
    "float, three classes": {"sum_type": Type.F32, "groups": 3},
    "vector leaves": {"width": 3},
    "integer sum": {"sum_type": Type.I32, "trees": 40, "splits": 12},
    "integer vector leaves": {"sum_type": Type.I32, "width": 2, "groups": 2},
    "integer inputs": {"type_": Type.I32, "sum_type": Type.I32},
    "large trees": {"sum_type": Type.I32, "features": 40, "splits": 1200, "trees": 2},
    "over 255 cuts": {"type_": Type.F64, "features": 1, "splits": 300, "trees": 4},
}


def assert_matches_reference(forest, options, target="host", **build):
    program = prune_forests(build_forest_program(forest))
    rows = generate_rows(program)
    results = run_c(program, rows, target, options=options, **build)["predict"]
    assert_same_bits(results, evaluate_reference_forest(forest, rows))


@pytest.mark.parametrize("layout", GENERAL_LAYOUTS)
@pytest.mark.parametrize("kind", FOREST_OPTIONS)
def test_every_layout_is_bit_identical_to_reference_traversal(kind, layout):
    options = CompileOptions(target="cortex-m0plus", layout=layout)
    assert_matches_reference(generate_forest(1, **FOREST_OPTIONS[kind]), options, ubsan=True)


@pytest.mark.parametrize("target", ["host", "cortex-m4f", "cortex-m7", "rv32imac"])
@pytest.mark.parametrize("kind", ["double", "float, three classes", "integer sum"])
def test_the_layout_chosen_for_a_core_runs_on_it(kind, target):
    assert_matches_reference(
        generate_forest(2, **FOREST_OPTIONS[kind]), CompileOptions(target=target), target
    )


@pytest.mark.system
@pytest.mark.parametrize("layout", GENERAL_LAYOUTS)
@pytest.mark.parametrize("kind", FOREST_OPTIONS)
def test_every_layout_builds_cleanly_with_gcc(kind, layout, require_program):
    require_program("arm-none-eabi-gcc")
    options = CompileOptions(target="cortex-m0plus", layout=layout)
    assert_matches_reference(
        generate_forest(3, **FOREST_OPTIONS[kind]), options, "cortex-m0plus", cc="gcc"
    )


@pytest.mark.system
@pytest.mark.parametrize("layout", GENERAL_LAYOUTS)
def test_no_layout_needs_a_32_bit_int(layout, require_program):
    require_program("simavr")
    options = CompileOptions(target="avr", layout=layout)
    assert_matches_reference(generate_forest(4, sum_type=Type.F32, trees=3), options, "avr")


@pytest.mark.parametrize("layout", ["branches", "symmetric", "lockstep"])
@pytest.mark.parametrize("sum_type", [Type.F64, Type.I32])
def test_unreachable_splits_in_symmetric_trees_do_not_change_results(sum_type, layout):
    forest = generate_forest(5, sum_type=sum_type, trees=30, width=2, symmetric=True)
    assert_matches_reference(forest, CompileOptions(layout=layout), ubsan=True)


@pytest.mark.parametrize("rows", [3, 3000])
@pytest.mark.parametrize("splits", [0, 31, 63, 64])
def test_interpreter_is_bit_identical_to_reference_traversal(splits, rows):
    forest = generate_forest(6, Type.F64, splits=splits)
    program = build_forest_program(forest)
    table = np.random.default_rng(0).choice(generate_rows(program), rows)
    assert_same_bits(
        interpreter.evaluate_program(program, table)["predict"],
        evaluate_reference_forest(forest, table),
    )


def test_tree_exceeding_nesting_limit_uses_a_table_layout():
    (tree,) = generate_forest(7, trees=1, splits=200, features=1).trees
    chain = replace(
        tree,
        threshold=np.arange(200.0),
        nan_left=np.zeros(200, bool),
        left=~np.arange(200, dtype=np.int32),
        right=np.r_[np.arange(1, 200), ~200].astype(np.int32),
    )
    forest = replace(generate_forest(7, features=1), trees=(chain,))
    (layout,) = get_layouts(select_layouts(build_forest_program(forest), CompileOptions()))
    assert layout.name.endswith("table")
    assert_matches_reference(forest, CompileOptions())
