"""Curves and maps in each precision, against NumPy's and SciPy's interpolation."""

import numpy as np
import pytest

import tessr_codegen
from tessr_codegen.compiler.pipeline import compile_program
from tessr_codegen.compiler.signal_ranges import apply_ranges
from tessr_codegen.expressions.parser import parse_equations
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.scaling import to_machine_inputs, to_physical_inputs, to_physical_results
from tessr_codegen.modeling.equation_model import create_equation_model
from tessr_codegen.transforms.options import CompileOptions
from tests.support.builds import assert_matches_interpreter, measure_c
from tests.support.expressions import export_text
from tests.support.lookup_tables import (
    ENGINE_RANGES,
    ENGINE_TEXT,
    compute_engine_torque,
    format_map_equation,
    generate_engine_rows,
    interpolate_map,
)

PRECISIONS = ("exact", "float32", "fixed")


def compile_text(text, ranges, precision, **options):
    source = create_equation_model(parse_equations(text)).build_program()
    source = apply_ranges(source, None, ranges, precision, None)
    return compile_program(source, CompileOptions(precision, **options))


def assert_within_proven_bound(program, rows, compute_expected, max_bound):
    machine_rows = to_machine_inputs(program, rows)
    results = interpreter.evaluate_program(program, machine_rows)["predict"]
    actual = to_physical_results(program, "predict", results)[:, 0]
    errors = abs(actual - compute_expected(to_physical_inputs(program, machine_rows)))
    (bound,) = [bound.error for bound in program.bounds if bound.proven]
    assert errors.max() <= bound <= max_bound


def draw_axis(rng):
    count = rng.choice([2, 3, 7, 16, 40])
    widths = [np.ones(count), rng.uniform(0.2, 1, count), 10 ** rng.uniform(-2, 0, count)]
    points = np.cumsum(widths[rng.integers(3)]) * rng.choice([1e-3, 1, 250])
    return points - rng.choice([0, 0.5, 2, -3]) * points[-1]


@pytest.mark.parametrize(
    ("precision", "relative_bound"), [("exact", 1e-14), ("float32", 1e-2), ("fixed", 5e-4)]
)
def test_random_maps_stay_within_their_proven_bounds(precision, relative_bound):
    rng = np.random.default_rng(0)
    for _ in range(8):
        axes = [draw_axis(rng), draw_axis(rng)]
        values = rng.normal(rng.choice([0, 5]), 1, [len(axis) for axis in axes])
        ranges = {
            n: [a[0] - np.ptp(a) / 3, a[-1] + np.ptp(a) / 3]
            for n, a in zip("uv", axes, strict=True)
        }
        program = compile_text(format_map_equation(axes, values), ranges, precision)
        rows = rng.uniform(*np.transpose(list(ranges.values())), (3000, 2))
        rows[:500, 0], rows[250:750, 1] = (rng.choice(axis, 500) for axis in axes)
        assert_within_proven_bound(
            program,
            rows,
            lambda rows, axes=axes, values=values: interpolate_map(axes, values, rows),
            relative_bound * 10 * abs(values).max(),
        )


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_curve_takes_any_expression_and_feeds_any_other(precision):
    points, values = [-3, -1, 0.5, 4], [2, 0.25, 1, 7]
    text = f"axis a = {points}\ncurve c(a) = {values}\ny = 1/c(2 - u*v) + sqrt(c(-c(u))) + c(1)"
    program = compile_text(text, {"u": [-4, 4], "v": [0, 2]}, precision)

    def compute_expected(rows):
        def interpolate_curve(x):
            return np.interp(x, points, values)

        return (
            1 / interpolate_curve(2 - rows.prod(axis=1))
            + np.sqrt(interpolate_curve(-interpolate_curve(rows[:, 0])))
            + interpolate_curve(1)
        )

    rows = np.random.default_rng(0).uniform([-4, 0], [4, 2], (5000, 2))
    assert_within_proven_bound(program, rows, compute_expected, 4e-3)


def test_a_small_max_error_widens_a_fixed_point_table():
    program = compile_text(ENGINE_TEXT, ENGINE_RANGES, "fixed", max_error=1e-4)
    assert_within_proven_bound(program, generate_engine_rows(5000), compute_engine_torque, 1e-4)


@pytest.mark.parametrize("precision", ["exact", "float32"])
def test_infinities_are_held_and_nan_is_passed_on(precision):
    rows = [[np.inf, np.inf], [-np.inf, 1e30], [np.nan, 50], [2000, np.nan], [2000, 50]]
    program = compile_text(ENGINE_TEXT, None, precision)
    results = assert_matches_interpreter(
        program, to_machine_inputs(program, np.array(rows)), ubsan=True
    )
    np.testing.assert_allclose(results["predict"][:, 0], [109, 91, np.nan, np.nan, 72.5], 1e-6)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_an_export_verifies_and_searches_a_shared_axis_once(tmp_path, precision):
    export = export_text(ENGINE_TEXT, tmp_path, precision=precision, ranges=ENGINE_RANGES)
    assert tessr_codegen.verify(export.directory, model=tmp_path / "case.eq").passed
    map_only = compile_text(ENGINE_TEXT.replace(" - friction(speed)", ""), ENGINE_RANGES, precision)
    shared_reads, single_reads = (
        sum(
            node.op == "parameter" and node.attr.name.startswith("speeds") for node in program.nodes
        )
        for program in (export.program, map_only)
    )
    assert shared_reads == single_reads > 0


def test_verify_rejects_a_model_with_one_other_cell(tmp_path):
    export = export_text(ENGINE_TEXT, tmp_path, precision="float32", ranges=ENGINE_RANGES)
    (tmp_path / "other.eq").write_text(ENGINE_TEXT.replace("70, 150", "70.1, 150"))
    assert not tessr_codegen.verify(
        export.directory, model=tmp_path / "other.eq", target="host"
    ).passed


@pytest.mark.parametrize(
    ("precision", "target"), [("float32", "cortex-m4f"), ("fixed", "cortex-m0plus")]
)
def test_optimize_time_takes_the_same_cycles_on_every_row(precision, target):
    program = compile_text(ENGINE_TEXT, ENGINE_RANGES, precision, optimize="time", target=target)
    rows = to_machine_inputs(program, generate_engine_rows(60))
    measured = measure_c(program, rows, target)
    assert len(set(measured.cycles)) == 1
    actual = to_physical_results(program, "predict", measured.outputs)[:, 0]
    np.testing.assert_allclose(actual, compute_engine_torque(generate_engine_rows(60)), atol=0.05)
