import re

import numpy as np
import pytest
import sympy

import tessr_codegen
from tessr_codegen import TessrError
from tessr_codegen.expressions import expression_parser
from tessr_codegen.expressions.complexity import count_operations
from tessr_codegen.expressions.operators import ARITY
from tessr_codegen.expressions.parser import parse_equations, parse_expression
from tessr_codegen.expressions.printer import format_equations, quote_name
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.types import have_same_bits
from tessr_codegen.modeling.equation_model import create_equation_model
from tessr_codegen.transforms.expand_math import expand_math
from tests.support.builds import ALL_TARGETS, assert_matches_interpreter, assert_same_bits, run_c
from tests.support.expressions import export_text, generate_edge_case_rows, generate_expression

TURBO = "5.75*x0 + 0.267*x5*(-x2 + x3 + x6) + 366*x6 + 7750*log(x1) + 940 - 47700*x6/x5"
ROWS = generate_edge_case_rows(np.random.default_rng(0), 3)


def export_and_run(tmp_path, text, rows, **options):
    return run_c(export_text(text, tmp_path, **options).directory, rows)["predict"]


def assert_matches_numpy(tmp_path, cases):
    text = "inputs: x, y, z\n" + "".join(f"r{k} = {case}\n" for k, case in enumerate(cases))
    with np.errstate(all="ignore"):
        for (case, reference), column in zip(
            cases.items(), export_and_run(tmp_path, text, ROWS).T, strict=True
        ):
            assert_same_bits(column, reference(*ROWS.T), case)


def test_unusual_names_are_inputs_and_each_affects_the_result(tmp_path):
    names = ["N", "E", "I", "S", "gamma", "lambda", "int", "y1", "x", "temp-1", "λ", "temp_1"]
    names += ["µ", "μ", "pi", "True"]  # Python's own parser would merge the first two
    total = " + ".join(f"{2**k}*{name}" for k, name in enumerate(names))
    result = export_and_run(
        tmp_path, f"inputs: {', '.join(names)}\ny = {total}", np.eye(len(names))
    )
    assert result[:, 0].tolist() == [2**k for k in range(len(names))]


def test_a_listed_name_needs_quotes_where_it_could_be_arithmetic(tmp_path):
    text = 'inputs: temp, temp-1\na = temp-1\nb = "temp-1"'
    assert export_and_run(tmp_path, text, [[10.0, 20.0]]).tolist() == [[9, 20]]


def test_special_characters_in_names_are_escaped_in_c(tmp_path):
    names = ["*/ int x; /*", "??/", "two\nlines", 'a "b" # c, d\\']
    text = f"inputs: {', '.join(map(quote_name, names))}\ny = {' - '.join(map(quote_name, names))}"
    export_result = export_text(text, tmp_path)
    assert export_result.inputs == tuple(names)
    assert run_c(export_result.directory, [[8.0, 4, 2, 1]])["predict"].tolist() == [[1]]


def test_literals_are_floats_with_every_digit(tmp_path):
    cases = {
        "x*(1/2)": lambda x, y, z: x * 0.5,
        "sign(x)/(sign(y)+2)": lambda x, y, z: np.sign(x) / (np.sign(y) + 2),
        "10**20*x": lambda x, y, z: 1e20 * x,
        "0.30000000000000004*x": lambda x, y, z: 0.30000000000000004 * x,
        "1.0f-5*x + -1.3": lambda x, y, z: 1e-5 * x - 1.3,
    }
    assert_matches_numpy(tmp_path, cases)


def test_operation_order_is_preserved(tmp_path):
    cases = {
        "z+(y+x)": lambda x, y, z: z + (y + x),
        "(z+y)+x": lambda x, y, z: (z + y) + x,
        "(x+1e16)-1e16": lambda x, y, z: (x + 1e16) - 1e16,
        "x/3": lambda x, y, z: x / 3,
        "x/y/z": lambda x, y, z: x / y / z,
        "x/x + 0*y": lambda x, y, z: x / x + 0 * y,
    }
    assert_matches_numpy(tmp_path, cases)


def test_operators_match_numpy_and_pysr_semantics(tmp_path):
    cases = {
        "-mod(x,y)": lambda x, y, z: -np.mod(x, y),
        "-x^2*y": lambda x, y, z: -(x**2) * y,
        "max(x, y + 5)": lambda x, y, z: np.maximum(x, y + 5),
        "min(1, x)": lambda x, y, z: np.minimum(1, x),
        "sign(x)": lambda x, y, z: np.sign(x),
        "cond(x, y)": lambda x, y, z: np.where(x > 0, y, 0),
        "relu(x)": lambda x, y, z: np.where(x < 0, 0, x),
        "greater(x, y)": lambda x, y, z: (x > y) * 1.0,
        "round(x)": lambda x, y, z: np.rint(x),
        "Piecewise((x, (x < y) & ~(z > 0)), (y, x > 1))": lambda x, y, z: np.select(
            [(x < y) & ~(z > 0), x > 1], [x, y], np.nan
        ),
    }
    assert_matches_numpy(tmp_path, cases)


def test_later_lines_use_earlier_ones_and_share_subexpressions(tmp_path):
    export_result = export_text("_t = log(x)  # a helper\na = _t + 1\nb = a*log(x)", tmp_path)
    assert export_result.outputs == ("a", "b")
    assert [node.op for node in export_result.program.nodes].count("call") == 1
    result = run_c(export_result.directory, [[2.0]])["predict"][0]
    assert result == pytest.approx([np.log(2) + 1, (np.log(2) + 1) * np.log(2)], rel=1e-15)


@pytest.mark.parametrize(
    ("text", "input_names", "inputs"),
    [
        (f"y = {TURBO}", None, "x0 x1 x2 x3 x4 x5 x6"),
        ("y = b + a*x1", None, "x0 x1 a b"),
        ("y = b + a", ["b", "c", "a"], "b c a"),
        ("y = x1", ["rpm", "load", "spare"], "rpm load spare"),
        ("inputs: b, a\ny = b + a", ["first", "second"], "first second"),
        ("y = 2*pi", None, "x0"),
    ],
)
def test_input_order(tmp_path, text, input_names, inputs):
    assert export_text(text, tmp_path, inputs=input_names).inputs == tuple(inputs.split())


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("x**2 + 3*x + 2", 4),
        ("2*x5*(-x2 + x3 + x6)", 4),
        ("6.62*x0 + 421*x6 + 8930*log(x1) + 1080 - 55000*x6/x5", 10),
        (TURBO, 15),
        ("sqrt(x)*exp(-y/2.5) + (x + y)**3/sin(x)", None),
    ],
)
def test_operations_are_counted_as_in_the_paper(text, count):
    assert count_operations(parse_expression(text)) == (count or sympy.count_ops(text))


EXPECTED_ERRORS = {
    'y = __import__("os").getpid()': "not a known function",
    "y = x.real": "not allowed",
    "y = [x]": "not allowed",
    "y = x if x else 1": "not an expression",
    "y = 2(x)": "only numbers",
    "y = 1 < x < 2": "only numbers",
    "y = sine(x)": "did you mean sin",
    "y = sin(x, x)": "takes 1",
    "y = 9**9**9**9": "too large",
    "y = 1e999*x": "too large",
    "y = x999999999": "implies over",
    "y = " + "(" * 200 + "x" + ")" * 200: "brackets nest",
    "y = " + "-" * 50_000 + "x": "nest over",
    "y = x" + "+x" * 2500: "nest over",
    "y = x" + "+x" * 150_000: "over the limit",
    "y = x" + " " * expression_parser.MAX_CHARACTERS: "over the limit",
    "y = x\ny = 2*x": "line 2: 'y' is defined twice",
    "y = y + 1": "neither an input nor an earlier line",
    "inputs: a, a\ny = a": "listed twice",
    "inputs: a\ny = b": "neither an input",
    "inputs: a\na = 1": "also defined",
    "x + 1": "name = expression",
    "y + 1 = x": "double quotes",
    'y = "x': "quote is not closed",
    "# nothing": "no equation",
}


@pytest.mark.parametrize("text", EXPECTED_ERRORS, ids=lambda text: text[:24] + str(len(text)))
def test_invalid_text_raises_a_one_line_error(tmp_path, text):
    with pytest.raises(TessrError, match=re.escape(EXPECTED_ERRORS[text])) as error:
        export_text(text, tmp_path)
    assert "\n" not in str(error.value)
    assert not (tmp_path / "out").exists()


def test_text_that_is_not_utf8_is_refused(tmp_path):
    (tmp_path / "a.eq").write_bytes("y = größe".encode("latin-1"))
    with pytest.raises(TessrError, match="UTF-8"):
        tessr_codegen.export(tmp_path / "a.eq", tmp_path)


def test_text_at_the_limits_is_read():
    long_sum = "x" + " + x" * (expression_parser.MAX_DEPTH - 1)
    nested = "(1 + x*" * expression_parser.MAX_BRACKETS + "x" + ")" * expression_parser.MAX_BRACKETS
    program = create_equation_model(
        parse_equations(f"a = {long_sum}\nb = {nested}")
    ).build_program()
    expected = [[expression_parser.MAX_DEPTH, expression_parser.MAX_BRACKETS + 1]]
    assert interpreter.evaluate_program(program, [[1.0]])["predict"].tolist() == expected


def test_mutated_text_parses_or_raises_tessr_error():
    rng = np.random.default_rng(0)
    pieces = [*'()*^,-+/%<=&|~"\\#:.\n\0 0e9λ²', "**", "()", "inputs:", "Piecewise(", "nan", "inf"]
    outcomes = []
    for _ in range(1500):
        text = f"y = {generate_expression(rng, ['a', 'b'], 2)}"
        for _ in range(rng.integers(1, 3)):
            index = rng.integers(len(text) + 1)
            text = (
                text[:index] + pieces[rng.integers(len(pieces))] + text[index + rng.integers(2) :]
            )
        try:
            create_equation_model(parse_equations(text)).build_program()
            outcomes.append(True)
        except TessrError as error:
            assert "\n" not in str(error), text
            outcomes.append(False)
    assert 0.05 < np.mean(outcomes) < 0.95


def generate_equations_text(seed, count, depth=3):
    rng = np.random.default_rng(seed)
    lines = [f"r{k} = {generate_expression(rng, ['x', 'y', 'z'], depth)}" for k in range(count)]
    return "\n".join(["inputs: x, y, z", *lines])


def test_printed_text_parses_to_the_same_graph():
    equations = parse_equations(
        generate_equations_text(0, 100) + "\nlast = (-2)**x - -x**-y/(x*y) - (x - y)"
    )
    reparsed = parse_equations(format_equations(equations))
    assert (
        create_equation_model(reparsed).build_program().nodes
        == create_equation_model(equations).build_program().nodes
    )


def assert_agrees_with_oracle(text):
    model = create_equation_model(parse_equations(text))
    actual = interpreter.evaluate_program(expand_math(model.build_program()), ROWS)["predict"]
    expected = model.oracle(ROWS)["predict"]
    with np.errstate(invalid="ignore"):
        close = (expected.tolerance > 0) & (np.abs(actual - expected.values) <= expected.tolerance)
    mismatches = np.argwhere(
        ~(have_same_bits(actual, expected.values) | close | np.isinf(expected.tolerance))
    )
    assert not len(mismatches), [
        (model.metadata["equations"][k], ROWS[row]) for row, k in mismatches[:3]
    ]
    return expected


def test_every_operator_agrees_with_the_numpy_oracle():
    lines = [f"r_{op} = {op}({', '.join('xyz'[:arity])})" for op, arity in ARITY.items()]
    assert np.isfinite(assert_agrees_with_oracle("\n".join(lines)).tolerance).all()


def test_random_expressions_agree_with_the_numpy_oracle():
    expected = assert_agrees_with_oracle(generate_equations_text(1, 400))
    assert np.mean(expected.tolerance <= 1e-12 * (1 + np.nan_to_num(np.abs(expected.values)))) > 0.9


def test_oracle_tolerance_is_zero_for_ieee_arithmetic_and_small_for_a_logarithm():
    model = create_equation_model(parse_equations("a = sqrt(x)/3 + x^2\nb = 10*log(x)"))
    exact, inexact = model.oracle(np.array([[2.0]]))["predict"].tolerance[0]
    assert exact == 0 < inexact < 2e-14


@pytest.mark.parametrize("precision", ["exact", "float32"])
@pytest.mark.parametrize("seed", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_random_expressions_match_the_interpreter_on_every_core(tmp_path, precision, seed):
    text = generate_equations_text(seed, 10 if seed == 2 else 60)
    export_result = export_text(text, tmp_path, precision=precision)
    with np.errstate(over="ignore"):
        rows = ROWS[::10].astype(export_result.program.input_type.dtype)
    assert_matches_interpreter(export_result.directory, rows, ALL_TARGETS)


def test_float32_reports_no_bound_for_an_ill_conditioned_term(tmp_path):
    text = "y = sin(x0**2*x1*x2**2*x3**2*x5**2*x6**2)"
    spans = [(600, 2000), (100, 400), (25, 60), (99, 102), (0, 1), (100, 330), (20, 100)]
    ranges = {f"x{index}": span for index, span in enumerate(spans)}
    with pytest.raises(TessrError, match=r"sin\("):
        export_text(text, tmp_path, precision="float32", ranges=ranges)
    assert not export_text(text, tmp_path, precision="float32").program.bounds
