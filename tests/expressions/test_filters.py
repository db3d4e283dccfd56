"""The stateful functions of `.eq` files in floating point, against pandas."""

import numpy as np
import pandas as pd
import pytest

from tessr_codegen.compiler.pipeline import compile_program
from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.parser import parse_equations
from tessr_codegen.expressions.printer import format_equations
from tessr_codegen.ir import interpreter
from tessr_codegen.modeling.equation_model import create_equation_model
from tessr_codegen.transforms.options import CompileOptions
from tests.support.builds import assert_matches_interpreter

TEXT = """inputs: a, b
period: 500 ms
delayed = delay(a*b, 7)
fast = lowpass(a, 1)
slow = lowpass(lowpass(a + b, 20), 10)
slope = rate(b)
mean = moving_mean(a, 12)
total = integral(a, -1, 2, 0.5)
"""


def create_model(text):
    return create_equation_model(parse_equations(text))


def generate_rows(count=400):
    rng = np.random.default_rng(0)
    return np.repeat(rng.uniform(-1, 1, (count // 20, 2)), 20, 0) + rng.normal(0, 0.1, (count, 2))


def compute_with_pandas(rows):
    a, b = (pd.Series(column) for column in rows.T)

    def apply_lowpass(series, seconds):
        return series.ewm(alpha=1 - np.exp(-0.5 / seconds), adjust=False).mean()

    totals = [0.5]
    for value in a:
        totals.append(min(max(totals[-1] + 0.5 * value, -1), 2))
    return np.column_stack(
        [
            (a * b).shift(7).bfill(),
            apply_lowpass(a, 1),
            apply_lowpass(apply_lowpass(a + b, 20), 10),
            b.diff().fillna(0) / 0.5,
            sum(a.shift(steps).bfill() for steps in range(12)) / 12,
            totals[1:],
        ]
    )


@pytest.mark.parametrize(
    ("precision", "optimize", "tolerance"),
    [("exact", "speed", 1e-13), ("float32", "speed", 2e-6), ("float32", "time", 2e-6)],
)
def test_the_c_follows_the_recurrences(precision, optimize, tolerance):
    rows, options = generate_rows(), CompileOptions(precision, optimize=optimize)
    program = compile_program(create_model(TEXT).build_program(), options)
    typed_rows = rows.astype(program.input_type.dtype)
    actual = assert_matches_interpreter(program, typed_rows, options=options)["predict"]
    np.testing.assert_allclose(actual, compute_with_pandas(rows), atol=tolerance, rtol=0)


def test_a_missing_input_repeats_its_last_value_and_gives_nan_once():
    rows = generate_rows()
    rows[:3] = rows[50:60] = rows[200] = np.nan
    expected = np.full((len(rows), 6), np.nan)
    expected[3:] = compute_with_pandas(pd.DataFrame(rows[3:]).ffill().to_numpy())
    expected[np.isnan(rows[:, 0])] = np.nan
    model = create_model(TEXT)
    source = model.build_program()
    for program in (source, compile_program(source, CompileOptions("exact"))):
        actual = interpreter.evaluate_program(program, rows)["predict"]
        np.testing.assert_allclose(actual, expected, atol=1e-13)
    np.testing.assert_allclose(model.oracle(rows)["predict"].values, expected, atol=1e-13)


@pytest.mark.parametrize("precision", ["exact", "float32"])
def test_an_operand_that_is_not_finite_does_not_stay_in_the_state(precision):
    model = create_model(TEXT.replace("(a", "(sqrt(a)"))
    rows = generate_rows()
    rows[0, 0], rows[100, 0], rows[-20:, 0] = -1, np.inf, 0.25
    program = compile_program(model.build_program(), CompileOptions(precision))
    actual, expected = (
        interpreter.evaluate_program(program, rows)["predict"],
        model.oracle(rows)["predict"],
    )
    assert np.isfinite(actual[-1]).all()
    np.testing.assert_allclose(actual, expected.values, atol=1e-5)
    assert expected.tolerance.max() < 1e-12
    if precision == "exact":
        assert not (abs(actual - expected.values) > expected.tolerance).any()


def test_a_slow_float32_filter_and_integral_do_not_stall():
    model = create_model("y = lowpass(a, 3000)\nz = integral(1e-8*a, 0, 500, 400)")
    rows = np.r_[999.9, np.full(30_000, 1000.0)][:, None]
    program = compile_program(model.build_program(), CompileOptions("float32"))
    # Without compensation, neither output would move further than 0.01.
    final = interpreter.evaluate_program(program, rows)["predict"][-1]
    np.testing.assert_allclose(final, [1000, 400.3], rtol=2e-7)


def test_equal_filters_are_shared_and_the_period_is_printed():
    equations = parse_equations("period: 0.1\ny = lowpass(a, 2)\nz = delay(lowpass(a, 2), 3)")
    program = create_equation_model(equations).build_program()
    assert [v.filter.kind for v in program.state if v.filter] == ["lowpass", "delay"]
    assert (program.sample_period, program.warm_up) == (0.1, 106)
    assert parse_equations(format_equations(equations)).period == 0.1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y = delay(a, 1.5)", "whole number of steps"),
        ("y = delay(a, -1)", "whole number of steps"),
        ("y = moving_mean(a, 1e9)", "from 1 to 65,536"),
        ("y = lowpass(a, b)", "finite constant"),
        ("y = lowpass(a, 0)", "tau above 0"),
        ("y = integral(a, 1, 0)", "low < high"),
        ("y = integral(a)", "takes 3 or 4 operand"),
        ("period: 0\ny = rate(a)", "line 1: expected a time above zero"),
        ("y = rate(a)\nperiod: 1", "only once, before the equations"),
    ],
)
def test_invalid_parameters_are_refused(text, message):
    with pytest.raises(TessrError, match=message):
        create_model(text)
