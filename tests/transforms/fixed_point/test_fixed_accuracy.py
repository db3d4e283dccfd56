"""A bus scale describes the interface only: it never costs accuracy inside the equation."""

import numpy as np
import pytest

import tessr_codegen
from tessr_codegen.compiler.pipeline import compile_program
from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Builder
from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.scaling import to_machine_inputs, to_physical_inputs
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.options import CompileOptions
from tests.support.bus_equations import measure_bus_equation
from tests.support.precisions import (
    compile_text,
    generate_rows_in_range,
    get_proven_bound,
    predict_rows,
)
from tests.support.tessr_fits import create_fast_regressor

RPM = {"min": 0, "max": 8031.875, "factor": 0.125}
COOLANT = {"min": -40, "max": 215, "factor": 1, "offset": -40}
PERCENT = {"min": 10, "max": 655.35, "factor": 0.01}


@pytest.mark.parametrize(
    "seeds",
    [range(5000, 5012), pytest.param(range(5000, 5300), marks=pytest.mark.slow)],
    ids=["12", "300"],
)
def test_random_bus_equations_meet_the_accuracy_target_or_are_refused(seeds):
    refusals, inaccurate = {}, {}
    for seed in seeds:
        try:
            program, error, limit = measure_bus_equation(seed)
        except TessrError as refusal:
            refusals[seed] = str(refusal)
        else:
            if not error <= min(limit, get_proven_bound(program) or np.inf):
                inaccurate[seed] = (error, limit, get_proven_bound(program))
    assert not inaccurate
    assert len(refusals) <= np.ceil(0.05 * len(seeds))
    for message in refusals.values():
        assert any(part in message for part in ("rounding of", "swamps", "inside the ranges"))


@pytest.mark.parametrize("output", [{}, {"y": {"factor": 0.5}}])
def test_a_constant_is_not_rounded_to_the_bus_step(output):
    ranges = {"rpm": RPM, "coolant": COOLANT} | output
    program = compile_text("rpm*(coolant - 85.4)", ranges, "fixed")
    step = program.outputs[0].scale
    assert step <= 0.5
    assert predict_rows(program, [[3000, 85]])[0] == pytest.approx(-1200, abs=step)


@pytest.mark.parametrize("operator", ["<", "<=", ">", ">=", "==", "!="])
@pytest.mark.parametrize("factor", [0.01, -0.01])
def test_a_comparison_of_an_input_with_a_constant_is_exact(operator, factor):
    ranges = {"b": PERCENT | {"factor": factor}}
    program = compile_text(f"where(b {operator} 80.1, 1000, 0)", ranges, "fixed")
    words = np.arange(1000, 65536)
    expected = 1000 * eval(f"words {operator} 8010")
    assert np.array_equal(predict_rows(program, words[:, None] / 100), expected)
    assert get_proven_bound(program) < 1e-6


def test_a_branch_that_no_input_word_reaches_is_dropped():
    program = compile_text("where(2*b == 160.01, exp(b/100), b)", {"b": PERCENT}, "fixed")
    assert not any(node.op == "call" and node.attr.name == "curve" for node in program.nodes)
    assert predict_rows(program, [[80], [80.01]]) == pytest.approx([80, 80.01], abs=5e-4 * 645)


def test_a_missed_accuracy_target_is_refused_with_its_term_unless_max_error_allows_it():
    text, ranges = "a/9000 + log(abs(a*b - 85.4) + 0.001)", {"a": RPM, "b": RPM}
    with pytest.raises(TessrError, match=r"rounding of log\(abs\(a\*b - 85.4\).*accuracy target"):
        compile_text(text, ranges, "fixed")
    assert get_proven_bound(compile_text(text, ranges, "fixed", max_error=100)) <= 100


def compile_filter(feedback):
    """Compile s = feedback*s + x for x from -1 to 1."""
    builder = Builder()
    state = builder.add_state_variable("s", builder.add_constant(0, Type.F64))
    updated = state * feedback + builder.add_input(0, Type.F64)
    builder.update_state_variable(state, updated)
    program = builder.build_program(
        {"predict": [updated]},
        input_type=Type.F64,
        inputs=(Signal("x", low=-1.0, high=1.0),),
        outputs=(Signal("y"),),
    )
    return compile_program(program, CompileOptions("fixed"))


def test_state_does_not_saturate_at_resonance():
    from scipy.signal import lfilter

    inputs = np.resize([1.0, -1.0], 60)
    expected = lfilter([1], [1, 0.7], inputs)
    assert predict_rows(compile_filter(-0.7), inputs[:, None]) == pytest.approx(expected, abs=1e-3)


def test_an_integrator_is_refused():
    with pytest.raises(TessrError, match='no range for the state "s"'):
        compile_filter(1.0)


@pytest.mark.parametrize("ranges", ["bus", "data"])
def test_the_bound_of_a_fitted_equation_is_within_20_times_its_measured_error(tmp_path, ranges):
    rng = np.random.default_rng(0)
    rows = np.rint(rng.uniform((600, 20, 100), (2000, 95, 300), (600, 3)))
    target = rows[:, 2] * (rows[:, 1] - 15.4) / rows[:, 0] + 0.01 * rows[:, 0]
    model = create_fast_regressor().fit(rows, target)
    pressure = {"min": 0, "max": 500, "factor": 0.5}
    options = {"ranges": [RPM, COOLANT, pressure]} if ranges == "bus" else {"data": rows}
    program = tessr_codegen.export(model, tmp_path, precision="fixed", **options).program
    rows = to_physical_inputs(
        program, to_machine_inputs(program, generate_rows_in_range(program, 20_000))
    )
    error = np.abs(predict_rows(program, rows) - model.predict(rows)).max()
    assert error <= get_proven_bound(program) <= 20 * error


def test_a_guard_that_the_ranges_decide_does_not_refine_its_operand():
    def count_coefficients(threshold):
        text = f"where(sin(a) + b > {threshold}, sin(a) + b, 0)"
        program = compile_text(text, {"a": [1, 2], "b": [1, 2]}, "fixed")
        functions = [node.attr for node in program.nodes if node.op == "call"]
        return sum(n.attr.values.size for f in functions for n in f.nodes if n.op == "lookup")

    assert 0 < count_coefficients(0.001) < count_coefficients(2.4)
