import mpmath
import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier

import tessr_codegen
from tessr_codegen.analysis.functions import STEP_FUNCTIONS, enclose_derivatives, enclose_values
from tessr_codegen.analysis.intervals import Interval
from tessr_codegen.errors import TessrError
from tessr_codegen.ir.math_functions import MATH_FUNCTIONS
from tests.support.precisions import (
    DISCONTINUOUS_TEMPLATES,
    ENGINE_RANGES,
    ITEA_TERM,
    MPMATH,
    SMOOTH_TEMPLATES,
    TURBO,
    compile_text,
    compute_mpmath_errors,
    generate_case,
    generate_rows_in_range,
    get_proven_bound,
    predict_rows,
)

PRECISIONS = ("exact", "float32", "fixed")
SEEDS = [*range(10), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(10, 50))]


@pytest.mark.parametrize("op", [*MATH_FUNCTIONS, "sqrt", "sigmoid", "abs"])
def test_intervals_enclose_function_values_and_derivatives(op):
    rng = np.random.default_rng(0)
    arity = MATH_FUNCTIONS[op].arity if op in MATH_FUNCTIONS else 1
    low = rng.choice([0.6, 4.0], (arity, 60)) * rng.uniform(-1, 1, (arity, 60))
    high = low + 10 ** rng.uniform(-3, 0.5, low.shape)
    first, second = (rng.uniform(low, high) for _ in "ab")
    with np.errstate(all="ignore"):
        spans = list(map(Interval, low, high, strict=False))
        values, slope = enclose_values(op, *spans), enclose_derivatives(op, *spans)[0]
    assert values.is_finite.sum() > 8
    with mpmath.workprec(120):
        for k in np.flatnonzero(values.is_finite):
            others = [mpmath.mpf(x) for x in first[1:, k]]
            a, b = mpmath.mpf(first[0, k]), mpmath.mpf(second[0, k])
            at_a, at_b = MPMATH[op](a, *others), MPMATH[op](b, *others)
            assert values.low[k] <= at_a <= values.high[k]
            min_slope, max_slope = (np.broadcast_to(end, 60)[k] for end in (slope.low, slope.high))
            tolerance = 0 if op in STEP_FUNCTIONS else 1e-25
            assert min_slope - tolerance <= (at_b - at_a) / (b - a) <= max_slope + tolerance


@pytest.mark.parametrize("seed", SEEDS)
def test_no_sampled_error_exceeds_a_proven_bound(seed):
    text, ranges = generate_case(seed, SMOOTH_TEMPLATES + DISCONTINUOUS_TEMPLATES * (seed % 2))
    for precision in PRECISIONS:
        program = compile_text(text, ranges, precision)
        rows = generate_rows_in_range(program, 150)
        assert compute_mpmath_errors(program, text, rows).max() <= get_proven_bound(program), (
            precision
        )
        if precision == "exact":
            output, actual = program.outputs[0], predict_rows(program, rows)
            assert output.low <= actual.min() <= actual.max() <= output.high


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_turbo_bound_and_range_are_close_to_sampled_values(precision):
    program = compile_text(TURBO, ENGINE_RANGES, precision)
    rows = generate_rows_in_range(program, 600)
    measured_error = compute_mpmath_errors(program, TURBO, rows).max()
    assert measured_error <= get_proven_bound(program) < 8 * measured_error
    assert program.outputs[0].high - program.outputs[0].low < 1.3 * np.ptp(
        predict_rows(program, rows)
    )


def test_subdivision_rules_out_a_pole_that_plain_intervals_suggest():
    program = compile_text("1/(a*a - 2*a*b + b*b + 1)", {"a": (0, 3), "b": (0, 3)}, "float32")
    assert get_proven_bound(program) < 1e-3
    assert not any("Warning" in note for note in program.notes)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("x0 + 3/(x4 - 7)", "3/(x4 - 7) has a pole"),
        ("x0 + x2*sqrt(x4)", "sqrt(x4) has a domain error"),
        ("tanh(x1/(x0 - 4*x5))", "x1/(x0 - 4*x5) has a pole"),
        ("log(x6 - 20)", "log(x6 - 20) has a domain error"),
    ],
)
def test_a_fault_inside_the_ranges_is_named_and_only_fixed_refuses_it(text, warning):
    for precision in ("exact", "float32"):
        program = compile_text(text, ENGINE_RANGES, precision)
        assert any(warning in note for note in program.notes)
        assert get_proven_bound(program) is None
    with pytest.raises(TessrError) as raised:
        compile_text(text, ENGINE_RANGES, "fixed")
    assert warning in str(raised.value)


@pytest.mark.parametrize(
    "text", ["protected_div(x0, x4)", "protected_log(x4)", "where(x4 > 1, log(x4), 0)"]
)
def test_a_guarded_pole_is_not_reported(text):
    program = compile_text(text, ENGINE_RANGES, "float32")
    assert get_proven_bound(program) is not None
    assert not any("Warning" in note for note in program.notes)


@pytest.mark.parametrize("precision", ["float32", "fixed"])
def test_an_ill_conditioned_equation_is_refused_with_its_term(precision):
    with pytest.raises(TessrError, match=r"meaningfully.*sin\(x0\*x0\*x1"):
        compile_text(f"x2 + 40*{ITEA_TERM}", ENGINE_RANGES, precision)


@pytest.mark.parametrize("precision", ["float32", "fixed"])
def test_a_small_ill_conditioned_term_is_refused_if_it_misses_the_accuracy_target(precision):
    with pytest.raises(TessrError, match=r"meaningfully.*sin\(x0\*x0\*x1"):
        compile_text(f"{TURBO} + 50*{ITEA_TERM}", ENGINE_RANGES, precision)


@pytest.mark.parametrize("precision", ["exact", "float32"])
def test_a_negligible_ill_conditioned_term_shows_in_the_bound_and_the_notes(precision):
    program = compile_text(f"{TURBO} + 5*{ITEA_TERM}", ENGINE_RANGES, precision)
    assert get_proven_bound(program) >= 10
    assert any("swamp sin(x0*x0*x1" in note for note in program.notes)


def test_float32_refuses_an_overflow_that_exact_computes():
    assert get_proven_bound(compile_text("exp(x0/10)", ENGINE_RANGES, "exact"))
    with pytest.raises(TessrError, match=r"exp\(x0/10\) has an overflow"):
        compile_text("exp(x0/10)", ENGINE_RANGES, "float32")


def test_a_large_offset_is_not_mistaken_for_lost_accuracy():
    assert get_proven_bound(compile_text("1e7 + a", {"a": (0, 1)}, "float32")) < 1.1


def test_the_header_states_the_absence_of_a_bound(tmp_path):
    (tmp_path / "m.eq").write_text(f"y = {ITEA_TERM}")
    exported = tessr_codegen.export(tmp_path / "m.eq", tmp_path, precision="float32")
    assert not exported.program.bounds
    assert "no proven error bound" in (tmp_path / "m.h").read_text()


def test_a_dense_layer_has_a_proven_bound_and_a_kernel_sum_a_measured_one(tmp_path):
    from sklearn.neural_network import MLPRegressor
    from sklearn.svm import SVR

    rows = np.random.default_rng(0).normal(size=(300, 4))
    target = rows[:, 0] * rows[:, 1]
    network = MLPRegressor(hidden_layer_sizes=(8, 4), activation="tanh", tol=1, random_state=0)
    for model, is_proven in ((network, True), (SVR(), False)):
        model.fit(rows, target)
        program = tessr_codegen.export(model, tmp_path, precision="float32", data=rows).program
        narrowed = rows.astype(np.float32).astype(float)
        error = np.abs(predict_rows(program, narrowed) - model.predict(narrowed)).max()
        assert program.bounds[0].proven == is_proven
        assert 0 < error <= program.bounds[0].error < 1e-3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_complement_of_a_sigmoid_has_no_proven_bound_where_its_operand_may_be_nan(tmp_path):
    rows = np.random.default_rng(0).normal(size=(40, 3))
    model = MLPClassifier((8, 8), max_iter=3, random_state=0).fit(rows, rows[:, 0] > 0)
    program = tessr_codegen.export(model, tmp_path, precision="float32").program
    assert [bound for bound in program.bounds if bound.proven] == []
