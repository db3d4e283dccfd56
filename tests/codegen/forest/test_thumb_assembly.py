"""The Thumb-2 form of branching code, against an independent traversal."""

from dataclasses import replace

import numpy as np
import pytest
from lightgbm import LGBMClassifier

import tessr_codegen
from tessr_codegen.codegen.forest import thumb_assembly
from tessr_codegen.ir.types import Type
from tessr_codegen.profiling.static_bound.bound import compute_static_bound
from tessr_codegen.transforms.forest import costs, prune_forests
from tessr_codegen.transforms.forest.selection import get_layouts, select_layouts
from tessr_codegen.transforms.options import CompileOptions
from tessr_codegen.verification.input_generation import generate_rows
from tests.support.builds import assert_same_bits, build_c, run_c
from tests.support.forests import build_forest_program, evaluate_reference_forest, generate_forest

FOREST_OPTIONS = {
    "integer sums": {"sum_type": Type.I32, "groups": 2},
    "float sum": {"sum_type": Type.F32},
    "double sum": {"type_": Type.F64},
    "vector leaves": {"width": 3},
    "more operands than registers": {"sum_type": Type.I32, "features": 20, "trees": 60},
    "over 255 cuts": {"type_": Type.F64, "features": 1, "splits": 300, "trees": 4},
    "shared tests": {"sum_type": Type.I32, "features": 1, "splits": 3, "trees": 200},
}


@pytest.fixture
def force_assembly(monkeypatch):
    monkeypatch.setattr(costs, "_ASSEMBLY_CALL_CYCLES", -(10**6))


def assert_assembly_matches_reference(forest, layout, target="cortex-m4f", **build):
    options = CompileOptions(target=target, layout=layout)
    program = build_forest_program(forest)
    assert get_layouts(select_layouts(program, options))[0].uses_assembly
    rows = generate_rows(prune_forests(program), 200_000)
    results = run_c(program, rows, target, options=options, **build)["predict"]
    assert_same_bits(results, evaluate_reference_forest(forest, rows))


def generate_case(kind):
    return generate_forest(1, **{"trees": 20} | FOREST_OPTIONS[kind])


@pytest.mark.usefixtures("force_assembly")
@pytest.mark.parametrize("layout", ["branches", "ranked-branches"])
@pytest.mark.parametrize("kind", FOREST_OPTIONS)
def test_assembly_is_bit_identical_to_reference_traversal(kind, layout, monkeypatch):
    monkeypatch.setattr(thumb_assembly, "_MAX_SECTION_TESTS", 100)
    assert_assembly_matches_reference(generate_case(kind), layout)


@pytest.mark.usefixtures("force_assembly")
@pytest.mark.parametrize("kind", ["integer sums", "float sum", "double sum"])
def test_the_portable_form_gives_the_same_bits(kind):
    assert_assembly_matches_reference(generate_case(kind), "branches", flags=["-DMODEL_PORTABLE"])


@pytest.mark.system
@pytest.mark.usefixtures("force_assembly")
@pytest.mark.parametrize("target", ["cortex-m4f", "cortex-m7", "cortex-m33"])
@pytest.mark.parametrize("kind", ["integer sums", "float sum", "double sum"])
def test_gcc_assembles_it(kind, target, require_program):
    require_program("arm-none-eabi-gcc")
    assert_assembly_matches_reference(generate_case(kind), "branches", target, cc="gcc")


@pytest.mark.usefixtures("force_assembly")
def test_leaves_are_recorded_beyond_the_range_of_an_offset():
    forest = generate_forest(2, trees=4200, splits=1, features=2)
    trees = [
        replace(tree, threshold=np.array([n % 3 - 1.0])) for n, tree in enumerate(forest.trees)
    ]
    forest = replace(forest, trees=tuple(trees))
    rows = np.random.default_rng(0).normal(size=(20, 2)).astype(np.float32)
    options = CompileOptions(target="cortex-m4f", layout="branches")
    with build_c(build_forest_program(forest), "cortex-m4f", options=options) as build:
        assert ",#8192;" in (build.directory / "model.c").read_text()
        assert_same_bits(build.run("predict", rows), evaluate_reference_forest(forest, rows))


@pytest.mark.usefixtures("force_assembly")
def test_assembly_has_a_static_cycle_bound():
    program = build_forest_program(generate_case("double sum"))
    with build_c(program, "cortex-m4f", options=CompileOptions(target="cortex-m4f")) as build:
        assert "naked" in (build.directory / "model.c").read_text()
        worst_cycles = build.measure("predict", generate_rows(program)[:400]).worst_cycles
        assert compute_static_bound(build, "predict").cycles >= worst_cycles


@pytest.mark.parametrize("precision", ["exact", "float32"])
def test_a_classifier_with_early_exit_gets_assembly_and_verifies(precision, tmp_path):
    inputs = np.random.default_rng(0).normal(size=(600, 4))
    model = LGBMClassifier(n_estimators=60, num_leaves=8, max_bin=15, verbose=-1, n_jobs=1)
    model.fit(inputs, inputs[:, 0] > inputs[:, 1] * inputs[:, 2])
    tessr_codegen.export(model, tmp_path, name="model", precision=precision)
    source = (tmp_path / "model.c").read_text()
    assert "naked" in source
    assert "stop_early" in source
    assert tessr_codegen.verify(tmp_path).passed
