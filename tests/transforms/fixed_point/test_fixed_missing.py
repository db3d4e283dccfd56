"""A not-available code of the bus is a missing value, never a saturated one."""

from dataclasses import replace

import numpy as np
import pytest

import tessr_codegen
from tessr_codegen.compiler.pipeline import compile_program
from tessr_codegen.expressions.parser import parse_equations
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.scaling import to_physical_results
from tessr_codegen.modeling.equation_model import create_equation_model
from tessr_codegen.transforms.options import CompileOptions
from tests.support.builds import assert_matches_interpreter

MISSING = -(2**31)
DBC = """VERSION ""
BU_: ECU
BO_ 100 Engine: 8 ECU
 SG_ a : 0|8@1+ (0.5,-40) [-40|85] "" Vector__XXX
 SG_ b : 8|8@1+ (1,0) [0|250] "" Vector__XXX
VAL_ 100 a 0 "Coldest" 254 "Error" 255 "NotAvailable" ;
"""


def export_with_dbc(model, directory, **options):
    (directory / "bus.dbc").write_text(DBC)
    return tessr_codegen.export(
        model, directory / "out", precision="fixed", dbc=directory / "bus.dbc", **options
    ).program


def predict_words(program, words):
    results = interpreter.evaluate_program(program, np.array(words, np.int32), ["predict"])[
        "predict"
    ]
    return to_physical_results(program, "predict", results)


def create_training_rows(row_count=600):
    words = np.random.default_rng(0).integers(251, size=(row_count, 2))
    return words, words * [0.5, 1] + [-40, 0]


def test_an_equation_returns_missing_for_the_outputs_that_use_the_input(tmp_path):
    (tmp_path / "m.eq").write_text("inputs: a, b\ny = 2*a + b\nz = 3*b")
    program = export_with_dbc(tmp_path / "m.eq", tmp_path)
    words = np.array([[0, 7], [254, 7], [255, 7], [MISSING, 7], [250, 7]], np.int32)
    expected = [[-73, 21], *[[np.nan, 21]] * 3, [177, 21]]
    np.testing.assert_allclose(predict_words(program, words), expected, atol=1e-3)
    in_range = interpreter.evaluate_program(program, words, ["in_range"])["in_range"]
    assert in_range.ravel().tolist() == [True, False, False, False, True]
    assert_matches_interpreter(program, words, ubsan=True)


def test_trees_take_their_missing_branch(tmp_path):
    from lightgbm import Dataset, train

    _, rows = create_training_rows()
    rows[::5, 0] = np.nan
    target = np.where(np.isnan(rows[:, 0]), -500, rows[:, 0]) + rows[:, 1]
    parameters = {"verbose": -1, "num_threads": 1}
    model = train(parameters, Dataset(rows, target, feature_name=["a", "b"]), 8)
    program = export_with_dbc(model, tmp_path)
    words = np.array([[255, 7], [254, 7], [250, 7], [0, 7]], np.int32)
    expected = model.predict([[np.nan, 7], [np.nan, 7], [85, 7], [-40, 7]])
    assert predict_words(program, words)[:, 0] == pytest.approx(expected, abs=1e-3)
    assert_matches_interpreter(program, words, ubsan=True)


@pytest.mark.slow
def test_a_fitted_filter_holds_its_last_valid_input(tmp_path):
    import pandas as pd

    from tests.support.tessr_fits import create_fast_regressor

    words, rows = create_training_rows()
    target = np.convolve(rows[:, 0], 0.8 ** np.arange(30))[: len(rows)] + 0.1 * rows[:, 1]
    model = create_fast_regressor(lags=8).fit(pd.DataFrame(rows, columns=["a", "b"]), target)
    program = export_with_dbc(model, tmp_path)
    assert program.state
    missing_rows = [0, 1, 40, 41, 42, 90]
    words[missing_rows, 0], rows[missing_rows, 0] = 255, np.nan
    expected = model.predict(pd.DataFrame(rows, columns=["a", "b"]))
    actual = predict_words(program, words)[:, 0]
    np.testing.assert_allclose(actual, expected, atol=5e-4 * np.ptp(target))
    assert_matches_interpreter(program, words.astype(np.int32), ubsan=True)


@pytest.mark.parametrize(
    ("max_valid_code", "codes"), [(0xFAFF, [0xFB00, 0xFE12, 0xFFFF]), (0xFAFFFFFF, [-1, -(2**25)])]
)
def test_every_j1939_error_code_is_missing(max_valid_code, codes):
    signal = Signal("a", low=0.0, high=8031.875, scale=0.125, max_valid_code=max_valid_code)
    source = create_equation_model(parse_equations("y = 2*a")).build_program()
    program = compile_program(replace(source, inputs=(signal,)), CompileOptions("fixed"))
    actual = predict_words(program, [[code] for code in (0xFAFF, *codes)])[:, 0]
    np.testing.assert_array_equal(actual, [16063.75] + [np.nan] * len(codes))
