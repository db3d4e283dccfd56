"""Constants beyond float32, the limit on inputs, and PySR's less common output."""

import subprocess
import sys

import numpy as np
import pytest

from tessr_codegen import TessrError, export
from tessr_codegen.expressions.parser import parse_equations
from tessr_codegen.expressions.printer import format_equations
from tessr_codegen.ir import interpreter

EXPORT_AND_PRINT_PEAK_MEMORY = """
import resource, sys, tessr_codegen
ranges = {f"x{index}": [0, 1 + index % 7] for index in range(10_000)}
tessr_codegen.export(sys.argv[1], sys.argv[2], precision="float32", ranges=ranges)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""


@pytest.fixture
def evaluate(tmp_path):
    def export_and_evaluate(text, rows, file_name="m.eq", **options):
        (tmp_path / file_name).write_text(text, encoding="utf-8")
        program = export(tmp_path / file_name, tmp_path / "out", **options).program
        return interpreter.evaluate_program(program, rows)["predict"][:, 0]

    return export_and_evaluate


@pytest.mark.parametrize("ranges", [None, {"a": [0, 80], "b": [0, 2]}])
@pytest.mark.parametrize(
    ("expression", "constant"),
    [
        ("1e50*exp(-a)*b", r"1e\+50"),
        ("1e30*1e30*exp(-a)*b", r"1e\+60"),
        ("exp(a)*b/1e50", r"1e[-+]50"),
        ("1e-50*exp(a)*b", "1e-50"),
        ("1e-42*exp(a)*b", "1e-42"),
        ("log(a + 1e-300) + b", "1e-300"),
        ("where(a > 1, b, -1e300)", r"-1e\+300"),
        ("max(a, 1e50) + b", r"1e\+50"),
    ],
)
def test_a_constant_outside_float32_is_named_in_the_error(evaluate, expression, constant, ranges):
    with pytest.raises(TessrError, match=f"constant {constant} is outside float32"):
        evaluate(f"y = {expression}", [[80, 1]], precision="float32", ranges=ranges)


def test_exact_accepts_a_constant_outside_float32(evaluate):
    assert evaluate("y = 1e50*exp(-a)*b", [[100, 1]]) == pytest.approx(3720076, abs=0.5)


@pytest.mark.parametrize(
    ("expression", "ranges"),
    [
        ("min(a, 1e300) + max(b, -1e300)", None),
        ("clamp(a, -1e300, 1e300) + b", None),
        ("where(a < 1e50, a, 0) + b", None),
        ("a + b + 1e-50*a*b", {"a": [0, 10], "b": [0, 10]}),
    ],
)
def test_a_constant_that_cannot_change_the_result_is_accepted(evaluate, expression, ranges):
    assert evaluate(f"y = {expression}", [[3, 4]], precision="float32", ranges=ranges) == 7


@pytest.mark.parametrize("word", ["a²", "a³b", "aⁿ", "½a"])
def test_a_superscript_or_fraction_is_not_read_as_a_name(word):
    with pytest.raises(TessrError, match=f"{word}.*write a power as a\\^2"):
        parse_equations(f"y = {word}")


@pytest.mark.parametrize("text", ['y = "m²" * x₁', "inputs: m², x₁\ny = m² * x₁"])
def test_a_quoted_or_listed_name_may_have_a_superscript(text):
    assert parse_equations(format_equations(parse_equations(text))).inputs == ("m²", "x₁")


@pytest.mark.parametrize(
    "file_name", ["hall_of_fame.csv", "hall_of_fame.csv.bak", "hall_of_fame.csv.bkup"]
)
def test_pysrs_absolute_value_operators_in_each_of_its_files(evaluate, file_name):
    text = 'Complexity,Loss,Equation\n5,0.1,"log1p_abs(x0) + 10.0 * acosh_abs(x0)"\n'
    x = np.array([-3.0, -0.5, 0.0, 2.0])
    expected = np.log(np.abs(x) + 1) + 10 * np.arccosh(np.abs(x) + 1)
    np.testing.assert_allclose(evaluate(text, x[:, None], file_name), expected, rtol=1e-14)


@pytest.mark.parametrize("equation", ["f = #1 * 2.0; g = #2", "f = 0.5; C = [0.3, 0.1]"])
def test_a_template_expression_is_refused_by_name(evaluate, equation):
    with pytest.raises(TessrError, match="template expressions"):
        evaluate(f'Complexity,Loss,Equation\n2,0.1,"{equation}"\n', [[1]], "hall_of_fame.csv")


def test_pow_takes_the_absolute_base_in_pysrs_older_format(evaluate):
    text = "Complexity|MSE|Equation\n3|0.1|pow(x0, 3.0)\n"
    assert evaluate(text, [[-2.0]], "hall_of_fame.csv") == 8


@pytest.mark.parametrize("expression", ["a > 0 & b", "b | a > 0", "(a) > 0 & (b)"])
def test_a_comparison_adjacent_to_a_logical_operator_needs_brackets(expression):
    with pytest.raises(TessrError, match="needs brackets"):
        parse_equations(f"y = {expression}")


def test_brackets_may_put_a_logical_operator_inside_a_comparison(evaluate):
    assert evaluate("y = (a & b) < (a | b)", [[1, 0], [1, 1]]).tolist() == [1, 0]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB only on Linux")
def test_the_largest_input_count_exports_in_float32_within_2_gb(tmp_path):
    lines = [
        f"_sum{start} = " + " + ".join(f"{1 + i / 1e4}*x{i}" for i in range(start, start + 500))
        for start in range(0, 10_000, 500)
    ]
    lines.append("y = " + " + ".join(line.split()[0] for line in lines))
    (tmp_path / "m.eq").write_text("\n".join(lines))
    command = [sys.executable, "-c", EXPORT_AND_PRINT_PEAK_MEMORY, tmp_path / "m.eq", tmp_path]
    assert int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout) < 2 * 2**30
