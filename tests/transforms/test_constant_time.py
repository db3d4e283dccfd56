import numpy as np
import pytest

import tessr_codegen
from tessr_codegen.artifacts.export_directory import open_export
from tessr_codegen.errors import TessrError
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.types import have_same_bits
from tessr_codegen.transforms.options import CompileOptions
from tests.support.builds import assert_matches_interpreter, build_c
from tests.support.precisions import ENGINE_RANGES, TURBO, compile_text, generate_int32_rows
from tests.support.tree_models import (
    X_WITH_MISSING,
    Y_BINARY,
    Y_MULTICLASS,
    X,
    Y,
    fit_lightgbm,
    fit_xgboost,
)

MODELS = {
    "binary": lambda: fit_lightgbm(Y_BINARY, kind="Classifier", zero_as_missing=True),
    "three classes": lambda: fit_xgboost(Y_MULTICLASS, kind="Classifier"),
    "regression": fit_lightgbm,
}
SETTINGS = [("float32", "cortex-m4f"), ("fixed", "cortex-m0plus")]
SLOW_SETTINGS = [("float32", "cortex-m7"), ("fixed", "cortex-m4f"), ("fixed", "rv32imac")]


def measure_cycle_counts(subject, rows, target, **build_options):
    """Return each entry's distinct cycle counts.

    The first row runs twice: on the Cortex-M7 model, the first call can differ from later ones.
    """
    rows = np.concatenate([rows[:1], rows])
    with build_c(subject, target, **build_options) as built:
        return {entry: set(built.measure(entry, rows).cycles[1:].tolist()) for entry in built.calls}


@pytest.mark.parametrize("cc", [None, pytest.param("gcc", marks=pytest.mark.system)])
@pytest.mark.parametrize(
    ("precision", "target"),
    [*SETTINGS, *(pytest.param(*setting, marks=pytest.mark.slow) for setting in SLOW_SETTINGS)],
)
@pytest.mark.parametrize("kind", MODELS)
def test_every_entry_takes_the_same_cycles_for_any_input(tmp_path, kind, precision, target, cc):
    model, options = (
        MODELS[kind](),
        {"precision": precision, "target": target, "data": X_WITH_MISSING},
    )
    program = tessr_codegen.export(model, tmp_path, optimize="time", **options).program
    rows = open_export(tmp_path).vectors.rows
    counts = measure_cycle_counts(tmp_path, rows[:: len(rows) // 60], target, cc=cc)
    assert {entry: len(cycles) for entry, cycles in counts.items()} == dict.fromkeys(
        program.entries, 1
    )
    actual = (
        assert_matches_interpreter(tmp_path, rows, ubsan=True)
        if cc is None
        else interpreter.evaluate_program(program, rows)
    )
    expected = interpreter.evaluate_program(
        tessr_codegen.export(model, tmp_path / "usual", **options).program, rows
    )
    assert all(have_same_bits(actual[entry], expected[entry]).all() for entry in expected)


def test_default_export_has_input_dependent_cycles(tmp_path):
    tessr_codegen.export(fit_lightgbm(), tmp_path, precision="float32")
    assert (
        len(
            measure_cycle_counts(tmp_path, X_WITH_MISSING[:40].astype(np.float32), "cortex-m4f")[
                "predict"
            ]
        )
        > 1
    )


def test_an_equation_in_fixed_point_can_be_constant_time_too():
    text, options = f"{TURBO} + 90*sqrt(abs(x4))", {"optimize": "time", "target": "cortex-m0plus"}
    program = compile_text(text, ENGINE_RANGES, "fixed", **options)
    build_options = {"options": CompileOptions("fixed", **options)}
    assert (
        len(
            measure_cycle_counts(
                program, generate_int32_rows(program, 60), "cortex-m0plus", **build_options
            )["predict"]
        )
        == 1
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"precision": "exact"}, "needs --precision float32 or fixed"),
        ({"precision": "float32", "target": "cortex-m0plus"}, "no FPU.*--precision fixed"),
        ({"precision": "float32", "target": "rv32imac"}, "no FPU"),
        ({"precision": "fixed", "target": "avr"}, "avr"),
    ],
)
def test_a_helper_of_varying_duration_is_refused(tmp_path, options, cause):
    with pytest.raises(TessrError, match=cause):
        tessr_codegen.export(
            fit_lightgbm(), tmp_path, optimize="time", data=X_WITH_MISSING, **options
        )


def test_a_kernel_without_a_branch_free_form_is_refused(tmp_path):
    from sklearn.neighbors import KNeighborsRegressor

    with pytest.raises(TessrError, match="no branch-free form"):
        tessr_codegen.export(
            KNeighborsRegressor().fit(X, Y), tmp_path, precision="float32", optimize="time"
        )
