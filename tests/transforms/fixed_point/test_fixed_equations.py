import numpy as np
import pytest

import tessr_codegen
from tessr_codegen.errors import TessrError
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.scaling import to_machine_inputs
from tessr_codegen.ir.types import Type
from tessr_codegen.targets.build import Build
from tessr_codegen.targets.calls import Call
from tessr_codegen.targets.toolchain import STRICT_FLAGS, find_toolchain
from tests.support.builds import CORES, assert_matches_interpreter
from tests.support.precisions import (
    DISCONTINUOUS_TEMPLATES,
    ENGINE_RANGES,
    SMOOTH_TEMPLATES,
    TURBO,
    compile_text,
    compute_mpmath_errors,
    generate_case,
    generate_int32_rows,
    generate_rows_in_range,
    get_proven_bound,
    predict_rows,
)

SMALL_RANGES = {"a": (-2, 3), "b": (0.5, 4)}


def combine_random_expressions(seed, count=4):
    """Sum `count` random expressions, so that one build tests them all."""
    cases = [
        generate_case(1000 + count * seed + k, SMOOTH_TEMPLATES + DISCONTINUOUS_TEMPLATES)
        for k in range(count)
    ]
    return " + ".join(
        f"tanh({text})" if k % 2 else text for k, (text, _) in enumerate(cases)
    ), cases[0][1]


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(s, marks=pytest.mark.slow) for s in range(2, 7))]
)
def test_random_expressions_match_the_interpreter_on_every_core_and_for_any_integer(seed):
    program = compile_text(*combine_random_expressions(seed), "fixed")
    rows = generate_int32_rows(program, 150)
    assert_matches_interpreter(program, generate_int32_rows(program, 5000), ubsan=True)
    assert_matches_interpreter(program, rows, CORES)


@pytest.mark.system
def test_int_may_have_16_bits():
    program = compile_text(*combine_random_expressions(0), "fixed")
    assert_matches_interpreter(program, generate_int32_rows(program, 60), "avr")


@pytest.mark.parametrize("form", dict.fromkeys(SMOOTH_TEMPLATES))
def test_each_smooth_operator_is_proven_within_the_relative_error_limit(form):
    text = form.format(a="(a*b - 1)", b="b", c="(-0.7)", p="0.3")
    program = compile_text(text, SMALL_RANGES, "fixed")
    rows = generate_rows_in_range(program, 120)
    assert not any(node.type.is_float for node in program.nodes)
    error = compute_mpmath_errors(program, text, rows).max()
    assert error <= get_proven_bound(program)
    assert (
        error if "pow(abs" in text or "cbrt" in text else get_proven_bound(program)
    ) < 5e-4 * np.ptp(predict_rows(program, rows))


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("floor(a/3)", lambda a: np.floor(a / 3)),
        ("ceil(0.1*a)", lambda a: np.ceil(a / 10)),
        ("round(a)", np.rint),
        ("trunc(a)", np.trunc),
        ("sign(a)", np.sign),
        ("mod(a, 3)", lambda a: np.mod(a, 3)),
        ("mod(a, -2.5)", lambda a: np.mod(a, -2.5)),
        (
            "where(a == 3, 1, 0) + where(a <= -1, 4, 0) + where(2 < a, 8, 0)",
            lambda a: (a == 3) + 4 * (a <= -1) + 8 * (a > 2),
        ),
        ("where(a >= b, 1, 0)", lambda a: a >= 2),
    ],
)
def test_an_input_on_a_discontinuity_takes_the_correct_branch(text, function):
    program = compile_text(text, {"a": (-21, 33), "b": (0, 5)}, "fixed")
    a = np.arange(-21, 33.5, 0.5)
    actual = predict_rows(program, np.column_stack([a, np.full(len(a), 2)]))
    np.testing.assert_allclose(actual, function(a), atol=2e-3)


@pytest.mark.parametrize(
    ("text", "low", "high"),
    [
        ("log(a)", 1e-3, 1e3),
        ("1/a", 0.01, 100),
        ("sqrt(a)", 0, 1e6),
        ("sin(a)", -3000, 9000),
        ("exp(a)", -60, 9),
        ("acos(a/0.7)", -0.6999, 0.6999),
        ("sqrt(a - 0.1)", 0.1, 5),
    ],
)
def test_steep_and_wide_functions_keep_their_accuracy(text, low, high):
    program = compile_text(text, {"a": (low, high)}, "fixed")
    rows = low + (high - low) * np.geomspace(1e-6, 1, 200)[:, None]
    error = compute_mpmath_errors(program, text, rows).max()
    assert (
        error
        <= get_proven_bound(program)
        < 5e-4 * (program.outputs[0].high - program.outputs[0].low)
    )


def test_inputs_beyond_their_ranges_saturate():
    program = compile_text(TURBO, ENGINE_RANGES, "fixed")
    low, high = np.array(list(ENGINE_RANGES.values())).T
    rows = np.random.default_rng(0).uniform(
        low - 3 * (high - low), high + 3 * (high - low), (300, 7)
    )
    assert np.array_equal(
        predict_rows(program, rows), predict_rows(program, np.clip(rows, low, high))
    )


def test_max_error_trades_accuracy_for_operations():
    def count_nodes(program):
        calls = (len(node.attr.nodes) for node in program.nodes if node.op == "call")
        return len(program.nodes) + sum(calls)

    programs = {
        e: compile_text(TURBO, ENGINE_RANGES, "fixed", max_error=e) for e in (0.01, 5, 2000)
    }
    for limit, program in programs.items():
        rows = generate_rows_in_range(program, 200)
        assert (
            compute_mpmath_errors(program, TURBO, rows).max() <= get_proven_bound(program) <= limit
        )
    assert count_nodes(programs[0.01]) > count_nodes(programs[5]) > count_nodes(programs[2000])


@pytest.mark.parametrize(
    ("precision", "options", "cause"),
    [
        ("fixed", {"max_error": 1e-9}, "out of reach: the best bound"),
        ("fixed", {"max_error": 0}, "above zero"),
        ("fixed", {"max_error": float("nan")}, "above zero"),
        ("float32", {"max_error": 1}, "only to --precision fixed"),
        ("fixed", {"input_type": "float32"}, "--input-type does not apply"),
    ],
)
def test_an_unsatisfiable_option_is_rejected(precision, options, cause):
    with pytest.raises(TessrError, match=cause):
        compile_text(TURBO, ENGINE_RANGES, precision, **options)


def test_user_scales_are_kept_and_count_in_the_bound():
    ranges = {
        "a": {"min": -40, "max": 120, "factor": 0.1, "offset": -273},
        "b": {"min": 1, "max": 9, "factor": -0.03, "offset": 10},
        "y": {"factor": 0.5, "offset": -1000},
    }
    program = compile_text("a*b + log(b)", ranges, "fixed")
    assert [(s.scale, s.offset) for s in (*program.inputs, *program.outputs)] == [
        (0.1, -273),
        (-0.03, 10),
        (0.5, -1000),
    ]
    rows = np.random.default_rng(0).uniform((-40, 1.05), (120, 8.95), (300, 2))
    assert (
        0.24
        < compute_mpmath_errors(program, "a*b + log(b)", rows).max()
        <= get_proven_bound(program)
        < 0.7
    )
    assert_matches_interpreter(program, generate_int32_rows(program, 2000), ubsan=True)


@pytest.mark.parametrize("name", ["a", "y"])
def test_a_scale_too_fine_for_int32_is_refused(name):
    ranges = {"a": (0, 100)} | {name: {"min": 0, "max": 100, "scale": 1e-9}}
    with pytest.raises(TessrError, match=f'"{name}" does not fit an int32'):
        compile_text("2*a", ranges, "fixed")


def test_the_effect_of_quantising_the_inputs_is_reported_separately():
    program = compile_text("10*a", {"a": {"min": 0, "max": 50, "scale": 1}}, "fixed")
    assert get_proven_bound(program) < 1e-6
    assert any("inputs moves predict by at most 5" in note for note in program.notes)


def test_the_callers_macros_round_and_saturate_like_the_interpreter(tmp_path):
    (tmp_path / "m.eq").write_text("y = 3*a")
    ranges = {"a": {"min": -50, "max": 50, "scale": 0.01, "offset": 7}}
    program = tessr_codegen.export(
        tmp_path / "m.eq", tmp_path, precision="fixed", ranges=ranges
    ).program
    (tmp_path / "caller.c").write_text("""#include "m.h"
void f(const double x[], double y[]) {
    const m_input_t a = M_TO_INTEGER(x[0], M_SCALE_INPUT_A, M_OFFSET_INPUT_A);
    m_output_t result;
    m_predict(&a, &result);
    y[0] = (double)a;
    y[1] = M_TO_VALUE(result, M_SCALE_OUTPUT_Y, M_OFFSET_OUTPUT_Y);
}
""")
    rows = np.array([[-49.994], [6.996], [7.006], [31.4159], [1e30], [np.inf], [np.nan], [-1e30]])
    call = {"f": Call("f", Type.F64, Type.F64, outputs=2)}
    with Build(
        [tmp_path / "caller.c", tmp_path / "m.c"], call, find_toolchain("host", None, STRICT_FLAGS)
    ) as built:
        actual = built.run("f", rows)
    assert (
        actual[:, 0].tolist()
        == np.maximum(to_machine_inputs(program, rows), 1 - 2**31).ravel().tolist()
    )
    assert actual[:, 1].tolist() == predict_rows(program, rows).tolist()


@pytest.mark.system
def test_no_helper_is_linked_on_a_core_without_fpu_or_divide(tmp_path, require_program):
    import subprocess

    (tmp_path / "m.eq").write_text(f"y = {TURBO} + 900*sin(x0) + sqrt(x4 + 200)*exp(x2/20)")
    tessr_codegen.export(tmp_path / "m.eq", tmp_path, precision="fixed", ranges=ENGINE_RANGES)
    command = [
        require_program("arm-none-eabi-gcc"),
        "-mcpu=cortex-m0plus",
        "-mthumb",
        "-O2",
        *STRICT_FLAGS,
        "-c",
        "m.c",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (
        subprocess.check_output([require_program("arm-none-eabi-nm"), "-u", "m.o"], cwd=tmp_path)
        == b""
    )


@pytest.mark.parametrize("lags", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_fitted_equation_keeps_its_clamps_guards_and_state(tmp_path, lags):
    from tests.support.tessr_fits import create_fast_regressor, generate_uniform_rows

    rows = generate_uniform_rows(600)
    target = (
        rows[:, 0] / rows[:, 1]
        + np.log(rows[:, 2])
        + lags * np.convolve(rows[:, 0], 0.8 ** np.arange(30))[:600]
    )
    model = create_fast_regressor(lags=8 if lags else None).fit(rows, target)
    program = tessr_codegen.export(model, tmp_path, precision="fixed", data=rows).program
    assert bool(program.state) == lags
    assert np.abs(predict_rows(program, rows) - model.predict(rows)).max() < 5e-4 * np.ptp(target)
    assert program.bounds[0].proven
    assert_matches_interpreter(program, generate_int32_rows(program, 3000), ubsan=True)
    assert_matches_interpreter(program, generate_int32_rows(program, 100), "cortex-m0plus")


def test_several_outputs_each_get_a_scale_and_a_bound(tmp_path):
    (tmp_path / "m.eq").write_text(
        "inputs: a, b\nsmall = 1e-6*a/b\nlarge = 1e12*small*small\nflat = 2.5"
    )
    program = tessr_codegen.export(
        tmp_path / "m.eq", tmp_path, precision="fixed", ranges=SMALL_RANGES
    ).program
    (words,) = interpreter.evaluate_program(
        program, to_machine_inputs(program, np.array([[3, 0.75]]))
    )["predict"]
    for index, (signal, expected) in enumerate(zip(program.outputs, (4e-6, 16, 2.5), strict=True)):
        assert (
            abs(words[index] * signal.scale + signal.offset - expected)
            <= get_proven_bound(program, index=index)
            < 1e-3 * expected
        )


@pytest.mark.parametrize(
    ("text", "expected"),
    [("mod(a, b)", 0), ("where(a*b == 18, 1, 0)", 1), ("sign(log(a/6))", 0), ("floor(a/b)", 2)],
)
def test_a_computed_value_on_a_discontinuity_is_treated_as_a_tie(text, expected):
    program = compile_text(text, {"a": (1, 10), "b": (1, 7)}, "fixed")
    assert predict_rows(program, [[6, 3]]) == pytest.approx(expected, abs=1e-3)
