"""Filters in fixed point, against the SciPy oracle."""

from dataclasses import replace

import numpy as np
import pytest

from tessr_codegen.compiler.pipeline import compile_program
from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.parser import parse_equations
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.scaling import to_machine_inputs, to_physical_inputs
from tessr_codegen.modeling.equation_model import create_equation_model
from tessr_codegen.transforms.options import CompileOptions
from tests.support.builds import assert_matches_interpreter, measure_c
from tests.support.precisions import (
    compile_text,
    generate_int32_rows,
    get_proven_bound,
    predict_rows,
)

RANGES = {"a": (-3, 5), "b": (100, 400)}


def generate_steps(count=1500, width=2):
    """Return fractions of the ranges that hold for random durations, often at a limit."""
    rng = np.random.default_rng(0)
    levels = np.clip(rng.uniform(-0.3, 1.3, (count, width)), 0, 1)
    return np.repeat(levels, rng.choice([1, 1, 5, 60], count), axis=0)[:count]


ROWS = [-3, 100] + generate_steps() * [8, 300]


def compute_expected(text, program, rows):
    names = ", ".join(signal.name for signal in program.inputs)
    model = create_equation_model(parse_equations(f"inputs: {names}\ny = {text}"))
    rounded_rows = to_physical_inputs(program, to_machine_inputs(program, rows))
    return model.oracle(rounded_rows)["predict"].values[:, 0]


@pytest.mark.parametrize(
    "text",
    [
        "lowpass(a, 0.01) + lowpass(a, 1.3) - lowpass(a, 77) + lowpass(a, 300000)",
        "sqrt(lowpass(delay(a*b, 3), 9) + 1300)",
        "lowpass(log(b), 20)*lowpass(a, 5)",
        "3*a/(abs(a) + 0.5) + b*a/(1 + abs(a))/100 + lowpass((a - 1)/(2 + abs(a - 1)), 4)",
        "exp(clamp(3*lowpass(a, 7) + b/100, -2, 1.5)) + clamp(a*b, -100, 300)/100",
        "where(a*b < -100, -100, where(a*b > 300, 300, a*b)) + lowpass(a, 3)",
        "rate(b) + delay(b, 100) - delay(b, 7) + lowpass(2, 3)",
        "moving_mean(a*b, 50) + moving_mean(b, 3) + moving_mean(b, 1000)",
    ],
)
def test_the_proven_bound_holds_and_is_tight(text):
    program = compile_text(text, RANGES, "fixed")
    expected, actual = compute_expected(text, program, ROWS), predict_rows(program, ROWS)
    assert abs(actual - expected).max() <= get_proven_bound(program) < 1e-3 * np.ptp(expected)
    assert program.outputs[0].low <= actual.min() <= actual.max() <= program.outputs[0].high


@pytest.mark.parametrize("text", ["abs(a*b - 11)", "abs(lowpass(a, 3)*b + 11)"])
def test_the_magnitude_of_a_signed_product_with_an_offset_does_not_overflow(text):
    program = compile_text(text, {"a": (-4, 4), "b": (-3.3, 3.3)}, "fixed")
    rows = (2 * generate_steps() - 1) * [4, 3.3]
    errors = predict_rows(program, rows) - compute_expected(text, program, rows)
    assert abs(errors).max() <= get_proven_bound(program) < 0.01


@pytest.mark.parametrize(("optimize", "target"), [("speed", "host"), ("time", "cortex-m0plus")])
def test_no_input_overflows_the_c(optimize, target):
    text = "lowpass(a*b, 1e5) + lowpass(b, 0.2) + moving_mean(a*b, 9) + integral(a, -50, 70)"
    program = compile_text(text, RANGES, "fixed", optimize=optimize)
    rows, options = generate_int32_rows(program, 300), CompileOptions("fixed", optimize=optimize)
    assert_matches_interpreter(program, rows, target, options=options, ubsan=target == "host")
    if optimize == "time":
        assert np.ptp(measure_c(program, rows, target, options=options).cycles) == 0


@pytest.mark.parametrize("direction", [1, -1])
def test_a_slow_filter_reaches_a_constant_input_and_stays(direction):
    program = compile_text("lowpass(b, 5000)", {"b": (100, 400)}, "fixed")
    words = np.full((40_000, 1), 1_000_000, np.int32)
    words[0] -= 3 * direction  # a plain filter would never leave its first value
    levels = interpreter.evaluate_program(program, words)["predict"][:, 0]
    steady = interpreter.evaluate_program(program, words[-1:])["predict"][0, 0]
    assert (np.diff(levels) * direction >= 0).all()
    assert levels[0] != steady
    assert (levels[-1000:] == steady).all()


def test_an_integral_keeps_small_steps_and_does_not_drift_at_zero():
    text = "integral(1e-7*a, 0, 100, 40)"
    program = compile_text(text, {"a": (-3, 5)}, "fixed")
    rows = np.r_[np.full(5000, 0.5), np.zeros(5000)][:, None]
    actual = predict_rows(program, rows)
    np.testing.assert_allclose(actual, compute_expected(text, program, rows), atol=1e-6, rtol=0)
    assert np.ptp(actual[5000:]) == 0


def test_missing_codes_follow_the_floating_point_rule():
    text = "lowpass(a, 9) + delay(a + b, 4) + moving_mean(b, 3) + integral(a, -50, 70)"
    source = create_equation_model(parse_equations(f"y = {text}")).build_program()
    inputs = (Signal("a", "", -3, 5, 0.125, -3, missing_codes=(255,)), Signal("b", "", 100, 400))
    program = compile_program(replace(source, inputs=inputs), CompileOptions("fixed"))
    rows = ROWS[:200].copy()
    rows[:5, 0] = rows[50:53, 0] = rows[:5, 1] = np.nan
    expected = compute_expected(text, program, rows)
    assert np.isnan(expected).sum() == 8
    np.testing.assert_allclose(predict_rows(program, rows), expected, atol=0.02)


def test_an_unbounded_operand_is_refused():
    with pytest.raises(TessrError, match=r"1/a has a pole"):
        compile_text("lowpass(1/a, 5)", RANGES, "fixed")


@pytest.mark.slow
def test_a_layer_of_filtered_soft_signs_is_cheap_and_accurate():
    rng, ranges = np.random.default_rng(1), dict.fromkeys("abcde", (-2, 2))
    units = []
    for time_constant in np.geomspace(2, 5000, 14):
        total = " + ".join(f"{rng.normal():.3f}*{name}" for name in ranges)
        units.append(f"{rng.normal():.3f}*lowpass(({total})/(1 + abs({total})), {time_constant})")
    text, rows = " + ".join(units), 4 * generate_steps(width=5) - 2
    floating = compile_text(text, ranges, "float32", rows)
    fixed = compile_text(text, ranges, "fixed", rows)
    expected = compute_expected(text, fixed, rows)
    assert abs(predict_rows(fixed, rows) - expected).max() <= get_proven_bound(fixed)
    assert get_proven_bound(fixed) < 0.01 * expected.std()
    assert measure_c(floating, rows[:50].astype(np.float32)).worst_cycles < 1250  # on cortex-m4f
