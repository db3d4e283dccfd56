from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tessr_codegen.expressions.parser import parse_equations
from tessr_codegen.ir import interpreter
from tessr_codegen.modeling.equation_model import create_equation_model
from tessr_codegen.transforms.options import CompileOptions
from tessr_codegen.transforms.simplify import rewrite_for_cost
from tests.support.expressions import ARITHMETIC, generate_expression

ROWS = np.random.default_rng(0).uniform(0.5, 3, (50, 3))
FLOAT32 = CompileOptions("float32")


def parse_model(expression):
    return create_equation_model(parse_equations(f"inputs: x, y, z\nr = {expression}"))


def rewrite_model(model, with_ranges=False):
    program = model.build_program()
    if with_ranges:
        program = replace(program, inputs=tuple(replace(s, low=0.5, high=3) for s in model.inputs))
    return rewrite_for_cost(program, FLOAT32)


@pytest.mark.parametrize(
    ("expression", "with_ranges", "most"),
    [
        ("2*x**4 + 3*x**3 + 5*x**2 + 7*x + 1", False, {"mul": 4}),
        ("x*y + x*z", False, {"mul": 1}),
        ("x/3 + y/7", False, {"div": 0}),
        ("x/z + y/z", False, {"div": 1}),
        ("x/y + y/z", True, {"div": 1}),
        ("x/y/z", True, {"div": 1}),
        ("1.5*(2.5*x*(3.5*y) + 4.5) + 5.5", False, {"mul": 2, "const": 2}),
        ("x**1.5 + y**-0.5", False, {"pow": 0}),
        ("3*sqrt(5*x)", False, {"mul": 1}),
    ],
)
def test_rewrite_reduces_operation_count_and_preserves_value(expression, with_ranges, most):
    model = parse_model(expression)
    program = rewrite_model(model, with_ranges)
    counts = Counter(node.op for node in program.nodes)
    assert all(counts[op] <= limit for op, limit in most.items()), counts
    expected = model.oracle(ROWS)["predict"].values
    np.testing.assert_allclose(
        interpreter.evaluate_program(program, ROWS)["predict"], expected, rtol=1e-14
    )


@pytest.mark.parametrize(
    "expression", ["x/x", "x - x", "x*y/x", "0*x", "(x + 1e16) - 1e16", "x/y/z", "(1e-10*x)**4*2"]
)
def test_nothing_is_cancelled_and_no_overflow_risked_without_ranges(expression):
    model = parse_model(expression)
    rows = [[0, 1, 1], [np.inf, 1, 1], [1, 1, 1], [1e200, 1e200, 1e200], [1e80, 1, 1]]
    actual = interpreter.evaluate_program(rewrite_model(model), rows)["predict"]
    np.testing.assert_allclose(actual, model.oracle(np.array(rows))["predict"].values, rtol=1e-14)


def test_exact_and_programs_that_forbid_it_keep_their_order():
    program = parse_model("x*y + x*z").build_program()
    assert rewrite_for_cost(program, CompileOptions("exact")) is program
    fixed_order = replace(program, may_reorder=False)
    assert rewrite_for_cost(fixed_order, FLOAT32) is fixed_order


@pytest.mark.parametrize("with_ranges", [False, True])
def test_random_expressions_keep_their_value(with_ranges):
    rng = np.random.default_rng(0)
    changed = 0
    for _ in range(150):
        text = generate_expression(rng, ["x", "y", "z"], 5, (*ARITHMETIC * 2, "sqrt", "sin", "abs"))
        model = parse_model(text)
        program = rewrite_model(model, with_ranges)
        changed += program.nodes != model.build_program().nodes
        actual, expected = (
            interpreter.evaluate_program(program, ROWS),
            model.oracle(ROWS)["predict"].values,
        )
        close = np.isclose(actual["predict"], expected, 1e-8, 1e-10, equal_nan=True)
        assert close.mean() > 0.95, text  # a few rows lie beside a pole
    assert changed > 50


def test_repeated_squaring_has_bounded_constant_size():
    lines = ["a0 = 1.0000001*x", *(f"a{k + 1} = a{k}*a{k}" for k in range(60))]
    program = create_equation_model(parse_equations("\n".join(lines))).build_program()
    assert rewrite_for_cost(program, FLOAT32) is program
