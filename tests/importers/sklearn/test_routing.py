"""Steps before trees: every row reaches the same leaf as in Python, with no added operations."""

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from tessr_codegen import TessrError, export
from tessr_codegen.artifacts.export_directory import open_export
from tessr_codegen.ir.interpreter import evaluate_program
from tessr_codegen.ir.types import Type
from tests.support.builds import assert_same_bits, run_c
from tests.support.estimators import create_regression_data, fit_estimator


def create_xgboost():
    return pytest.importorskip("xgboost").XGBRegressor(n_estimators=4, max_depth=4)


def create_catboost():
    library = pytest.importorskip("catboost")
    return library.CatBoostRegressor(4, depth=3, verbose=0, allow_writing_files=False)


TREES = {
    "forest": lambda: RandomForestRegressor(3, max_depth=5, random_state=0),
    "hist": lambda: HistGradientBoostingRegressor(max_iter=4, min_samples_leaf=3),
    "lightgbm": lambda: LGBMRegressor(n_estimators=4, min_child_samples=3, verbose=-1),
    "xgboost": create_xgboost,
    "catboost": create_catboost,
}
STEPS = {
    "standard": lambda: [StandardScaler()],
    "clipped": lambda: [MinMaxScaler(clip=True)],
    "imputed": lambda: [SimpleImputer(), RobustScaler(), MaxAbsScaler()],
    "columns": lambda: [
        ColumnTransformer([("s", StandardScaler(), [4, 1])], remainder="passthrough")
    ],
}


def fit_on_round_numbers(steps, trees, dtype=np.float64):
    """Fit a pipeline on rows rounded to one decimal, so that some lie on thresholds."""
    X, y = create_regression_data()
    X = X.round(1).astype(dtype)
    X[::9, 1] = np.nan
    return make_pipeline(*STEPS[steps](), TREES[trees]()).fit(X, y), X


def load_boundary_rows(directory, X):
    """Return the training rows `X` and the generated rows at and adjacent to each threshold."""
    rows = open_export(directory).vectors.rows
    return np.vstack([X, rows[~(np.abs(rows) > 1e30).any(axis=1)]])


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("trees", TREES)
def test_steps_before_trees_give_the_same_bits_and_leave_no_operation(steps, trees, tmp_path):
    model, X = fit_on_round_numbers(steps, trees)
    program = export(model, tmp_path).program
    assert program.input_type is Type.F64
    for kernel in program.kernels:
        assert {program.nodes[arg].op for arg in program.nodes[kernel].args} == {"input"}
    rows = load_boundary_rows(tmp_path, X)
    assert_same_bits(evaluate_program(program, rows)["predict"], model.predict(rows))


@pytest.mark.parametrize("steps", ["standard", "clipped", "imputed"])
def test_float32_inputs_are_scaled_in_float32_as_scikit_learn_does(steps, tmp_path):
    model, X = fit_on_round_numbers(steps, "xgboost", np.float32)
    export(model, tmp_path, input_type="float32")
    rows = load_boundary_rows(tmp_path, X)
    assert rows.dtype == np.float32
    assert_same_bits(run_c(tmp_path, rows)["predict"], model.predict(rows))


@pytest.mark.parametrize("trees", ["zero_as_missing", "categories", "missing"])
def test_float32_refuses_a_test_for_equality_after_a_scaler(trees, tmp_path):
    X = np.random.default_rng(0).integers(0, 9, (400, 2)) * 0.1
    final_step = {
        "zero_as_missing": lambda: TREES["lightgbm"]().set_params(zero_as_missing=True),
        "categories": lambda: TREES["hist"]().set_params(categorical_features=[0]),
        "missing": lambda: create_xgboost().set_params(missing=0.0),
    }[trees]()
    model = make_pipeline(MinMaxScaler((0, 8)), final_step).fit(X, np.sin(30 * X[:, 0]))
    with pytest.raises(TessrError, match="scaled and then tested"):
        export(model, tmp_path, precision="float32")
    assert_same_bits(
        evaluate_program(export(model, tmp_path).program, X)["predict"], model.predict(X)
    )


def test_inputs_that_a_selector_drops_are_not_read(tmp_path):
    model = fit_estimator(make_pipeline(StandardScaler(), SelectKBest(f_regression, k=2), Ridge()))
    assert export(model, tmp_path).program.used_inputs == list(model[1].get_support(indices=True))


def test_a_scaler_before_a_linear_model_leaves_no_division(tmp_path):
    program = export(fit_estimator(make_pipeline(StandardScaler(), Ridge())), tmp_path).program
    assert "div" not in {node.op for node in program.nodes}
