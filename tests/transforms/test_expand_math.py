import itertools

import mpmath
import numpy as np
import pytest

from tessr_codegen.ir import interpreter
from tessr_codegen.ir.math_functions import MATH_FUNCTIONS, ULP_BOUNDS
from tessr_codegen.ir.types import Type, have_same_bits
from tests.support.builds import ALL_TARGETS, assert_matches_interpreter, assert_same_bits
from tests.support.expressions import SPECIAL_VALUES
from tests.support.math_functions import build_function_program

WIDTHS = pytest.mark.parametrize("type_", [Type.F32, Type.F64], ids=lambda type_: type_.value)
EXACT = ("floor", "ceil", "trunc", "round", "sign", "min", "max", "mod")
INEXACT = [name for name in MATH_FUNCTIONS if name not in EXACT]
MPMATH_FUNCTIONS = {
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "pow": mpmath.power,
}


def evaluate_function(name, type_, rows, soft_float=False):
    rows = np.asarray(rows).reshape(len(rows), -1)
    return interpreter.evaluate_program(build_function_program(name, type_, soft_float), rows)[
        "predict"
    ][:, 0]


def sample_arguments(type_, count, columns=1):
    rng = np.random.default_rng(1)
    shape = (count, columns)
    patterns = rng.integers(0, 2**type_.bits, shape, type_.unsigned.dtype).view(type_.dtype)
    near_one = 1 + rng.normal(size=shape) * 10 ** rng.uniform(-7, -1, shape)
    scaled = rng.normal(size=shape) * 10 ** rng.uniform(-3, 3.5, shape)
    parts = [rng.uniform(-1.5, 1.5, shape), rng.uniform(-12, 12, shape), near_one, scaled]
    return np.vstack([patterns, *(part.astype(type_.dtype) for part in parts)])


def create_special_arguments(type_, columns):
    limits = np.finfo(type_.dtype)
    extremes = [limits.max, limits.smallest_subnormal, limits.smallest_normal]
    values = [*SPECIAL_VALUES, *extremes, *np.negative(extremes)]
    return np.array(list(itertools.product(values, repeat=columns)), type_.dtype)


def measure_max_ulp_error(name, type_, rows, soft_float=False):
    """Return the maximum ULP error over the rows where NumPy's result is finite and nonzero."""
    with np.errstate(all="ignore"):
        numpy_result = MATH_FUNCTIONS[name].evaluate(*rows.T.astype(float)).astype(type_.dtype)
    rows = rows[np.isfinite(numpy_result) & (numpy_result != 0) & np.isfinite(rows).all(axis=1)]
    assert len(rows) > 20
    reference = MPMATH_FUNCTIONS.get(name) or getattr(mpmath, name)
    limits = np.finfo(type_.dtype)
    errors = []
    with mpmath.workprec(100):
        for row, actual in zip(
            rows.tolist(), evaluate_function(name, type_, rows, soft_float).tolist(), strict=True
        ):
            expected = reference(*map(mpmath.mpf, row))
            binade = max(mpmath.frexp(expected)[1] - 1, limits.minexp)
            errors.append(float(mpmath.ldexp(abs(actual - expected), int(limits.nmant - binade))))
    return np.max(errors)


def create_arguments(name, type_, count):
    rows = sample_arguments(type_, count, MATH_FUNCTIONS[name].arity)
    # Cover the whole result range, where the error of the logarithm matters most.
    if name == "pow":
        bases = np.abs(rows[count:, 0])
        log_results = np.linspace(-1, 1, len(bases)) * np.log(np.finfo(type_.dtype).max)
        with np.errstate(all="ignore"):
            rows = np.vstack([rows, np.c_[bases, log_results / np.log(bases)].astype(type_.dtype)])
    return rows[~(np.abs(rows[:, 0]) > 1e6)] if name in ("erf", "erfc") else rows


@WIDTHS
@pytest.mark.parametrize("name", INEXACT)
def test_error_is_within_the_stated_bound(name, type_):
    assert (
        measure_max_ulp_error(name, type_, create_arguments(name, type_, 150))
        <= ULP_BOUNDS[name, type_]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "type_"), [*((name, Type.F64) for name in INEXACT), ("pow", Type.F32)]
)
def test_error_is_within_the_stated_bound_on_many_arguments(name, type_):
    max_error = measure_max_ulp_error(name, type_, create_arguments(name, type_, 4000))
    print(f"{name} {type_.value}: {max_error:.2f} ULP")
    assert max_error <= ULP_BOUNDS[name, type_]


@WIDTHS
@pytest.mark.parametrize("name", INEXACT)
def test_nan_infinity_and_zero_results_are_numpys(name, type_):
    arity, function = MATH_FUNCTIONS[name].arity, MATH_FUNCTIONS[name].evaluate
    rows = np.vstack([create_special_arguments(type_, arity), sample_arguments(type_, 500, arity)])
    with np.errstate(all="ignore"):
        expected = function(*rows.T.astype(float)).astype(type_.dtype)
    actual = evaluate_function(name, type_, rows)
    if name in ("erfc", "gamma"):  # SciPy underflows early, and loses the zero's sign
        actual, expected = (np.where(np.abs(v) < 1e-300, 0, v) for v in (actual, expected))
    special = ~np.isfinite(expected) | (expected == 0) | ~np.isfinite(actual) | (actual == 0)
    special |= ~np.isfinite(rows).all(axis=1)
    assert_same_bits(actual[special], expected[special], name)


@WIDTHS
@pytest.mark.parametrize("name", EXACT)
def test_exact_functions_have_numpys_bits(name, type_):
    arity, function = MATH_FUNCTIONS[name].arity, MATH_FUNCTIONS[name].evaluate
    halves = np.arange(-20, 20).reshape(-1, arity).astype(type_.dtype) / 2
    rows = np.vstack(
        [create_special_arguments(type_, arity), sample_arguments(type_, 1000, arity), halves]
    )
    if name in ("min", "max"):
        rows = rows[(rows != 0).any(axis=1)]  # of 0 and -0, NumPy's choice varies by machine
    with np.errstate(all="ignore"):
        assert_same_bits(evaluate_function(name, type_, rows), function(*rows.T), name)


@WIDTHS
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_beside_multiples_of_half_pi_keep_their_accuracy(name, type_):
    worst_case = {Type.F32: 16367173 * 2.0**72, Type.F64: 6381956970095103 * 2.0**797}[type_]
    twice_rounded = 116.301468  # its reduced angle lies just above a power of two
    with mpmath.workprec(100):
        multiples = [float(k * mpmath.pi / 2) for k in (*range(1, 700), 10**6, 10**9, 10**15)]
    rows = np.array([*multiples, worst_case, -worst_case, twice_rounded], type_.dtype)[:, None]
    assert measure_max_ulp_error(name, type_, rows) <= ULP_BOUNDS[name, type_]


@WIDTHS
def test_integer_results_are_exact(type_):
    integers = np.arange(1, 11.0)
    assert_same_bits(evaluate_function("log10", type_, 10**integers), integers)
    assert_same_bits(evaluate_function("log2", type_, 2**integers), integers)
    assert_same_bits(evaluate_function("cbrt", type_, integers**3), integers)
    assert_same_bits(evaluate_function("gamma", type_, integers[:7]), [1.0, 1, 2, 6, 24, 120, 720])


def test_the_integer_exp_has_the_same_bound_and_special_results():
    rows = np.vstack(
        [sample_arguments(Type.F32, 200), np.linspace(-104, 89, 500, dtype="f")[:, None]]
    )
    assert (
        measure_max_ulp_error("exp", Type.F32, rows, soft_float=True) <= ULP_BOUNDS["exp", Type.F32]
    )
    edges = [0, -0.0, np.inf, -np.inf, np.nan, 89, 200, -105, -200, 1e-40]
    expected = [1, 1, np.inf, 0, np.nan, np.inf, np.inf, 0, 0, 1]
    assert have_same_bits(
        evaluate_function("exp", Type.F32, edges, soft_float=True), np.array(expected)
    ).all()
    program = build_function_program("exp", Type.F32, soft_float=True)
    assert_matches_interpreter(program, rows, ("cortex-m0plus", "rv32imac"))
    assert_matches_interpreter(program, rows, ubsan=True)


@WIDTHS
def test_c_matches_interpreter_without_undefined_behaviour(type_):
    rows = np.vstack([create_special_arguments(type_, 2), sample_arguments(type_, 300, 2)])
    assert_matches_interpreter(
        build_function_program(list(MATH_FUNCTIONS), type_), rows, ubsan=True
    )


@pytest.mark.slow
@WIDTHS
@pytest.mark.parametrize("cc", [None, pytest.param("gcc", marks=pytest.mark.system)])
def test_every_core_is_bit_identical_to_interpreter(type_, cc):
    rows = np.vstack([create_special_arguments(type_, 2)[::7], sample_arguments(type_, 15, 2)])
    assert_matches_interpreter(
        build_function_program(list(MATH_FUNCTIONS), type_), rows, ALL_TARGETS, cc=cc
    )


@pytest.mark.slow
def test_the_coefficients_are_those_that_the_script_writes():
    from scripts import fit_coefficients

    assert fit_coefficients.generate_coefficients_json() == fit_coefficients.OUTPUT.read_text()
