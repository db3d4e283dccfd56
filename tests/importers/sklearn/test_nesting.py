"""Other frameworks' models, and ill-conditioned data, inside scikit-learn's meta-estimators."""

import warnings

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.base import clone, is_classifier
from sklearn.ensemble import StackingRegressor, VotingClassifier, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import all_estimators

from tessr_codegen import TessrError, export
from tessr_codegen.importers.registry import import_component
from tessr_codegen.ir.interpreter import evaluate_program
from tessr_codegen.modeling.import_options import ImportOptions
from tests.importers.sklearn.test_every_type import CASES
from tests.support.estimators import (
    assert_close,
    assert_interpreter_agrees,
    compute_sklearn_results,
    create_labels,
    create_regression_data,
    fit_estimator,
)

ROWS = create_regression_data(50, seed=1)[0]


def test_every_model_of_the_linear_module_is_read():
    for name, estimator_class in all_estimators(["regressor", "classifier"]):
        if estimator_class.__module__.startswith("sklearn.linear_model"):
            with warnings.catch_warnings(action="ignore"):
                X, y = create_regression_data(40, 3)
                y = create_labels(y, 3) if is_classifier(estimator_class()) else np.exp(y / 4)
                model = estimator_class().fit(
                    X, np.column_stack([y, -y]) if "MultiTask" in name else y
                )
            results = evaluate_program(import_component(model, ImportOptions()).build_program(), X)
            assert_close(results, compute_sklearn_results(model, X), 1e-11)


def test_a_stack_of_float32_members_keeps_float32(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    members = [(str(d), xgboost.XGBRegressor(n_estimators=3, max_depth=d)) for d in (2, 3)]
    model = fit_estimator(StackingRegressor(members, LinearRegression(), cv=2))
    assert_interpreter_agrees(model, ROWS.astype(np.float32), tmp_path, relative_tolerance=1e-6)


def test_soft_voting_combines_float32_and_float64_members(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    members = [("xgboost", xgboost.XGBClassifier(n_estimators=3)), ("linear", LogisticRegression())]
    assert_interpreter_agrees(
        fit_estimator(VotingClassifier(members, voting="soft"), 3), ROWS, tmp_path, 1e-6
    )


def test_frozen_steps_are_read(tmp_path):
    steps = fit_estimator(make_pipeline(StandardScaler(), Ridge()))
    assert_interpreter_agrees(make_pipeline(*map(FrozenEstimator, steps)), ROWS, tmp_path)


def create_categorical_frame():
    X, y = create_regression_data()
    gear = pd.Categorical(np.where(y > 0, "high", "low"))
    return pd.DataFrame({"speed": X[:, 0], "gear": gear}), y


def test_members_that_share_named_categories_vote(tmp_path):
    frame, y = create_categorical_frame()
    members = [(str(n), LGBMRegressor(n_estimators=n, verbose=-1)) for n in (2, 3)]
    model = VotingRegressor(members).fit(frame, y)
    rows = np.column_stack([frame.speed, frame.gear.cat.codes])
    predicted = evaluate_program(export(model, tmp_path).program, rows)["predict"][:, 0]
    np.testing.assert_allclose(predicted, model.predict(frame), rtol=0, atol=1e-14)


def test_named_categories_pass_through_a_step_that_leaves_them_unchanged(tmp_path):
    frame, y = create_categorical_frame()
    model = make_pipeline(FunctionTransformer(), LGBMRegressor(n_estimators=2, verbose=-1))
    rows = np.column_stack([frame.speed, frame.gear.cat.codes])
    predicted = evaluate_program(export(model.fit(frame, y), tmp_path).program, rows)["predict"][
        :, 0
    ]
    assert np.array_equal(predicted, model.predict(frame))


def test_named_categories_behind_a_step_that_computes_are_refused(tmp_path):
    frame, y = create_categorical_frame()
    function = FunctionTransformer(np.abs).fit(frame.assign(gear=0))
    model = make_pipeline(function, LGBMRegressor(n_estimators=2, verbose=-1).fit(frame, y))
    with pytest.raises(TessrError, match='"gear" holds named categories'):
        export(model, tmp_path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["whitened", "knn_classes", "mlp_tanh", "voting", "stacking_tree"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_bound_holds_with_offsets_duplicates_and_a_constant_column(name, dtype):
    estimator, data = CASES[name]
    X, y = create_regression_data(70, data.get("columns", 5))
    X = (X * 30 + 2000).astype(dtype)
    X[:, 3], X[10:20] = 101.3, X[:10]
    model = clone(estimator).fit(X, create_labels(y, data["classes"]) if "classes" in data else y)
    imported = import_component(model, ImportOptions())
    rows = np.vstack([X, X[::-1] + 1]).astype(np.float64)
    results = evaluate_program(imported.build_program(), rows)
    for entry, expected_output in imported.oracle(rows).items():
        assert (np.abs(results[entry] - expected_output.values) <= expected_output.tolerance).all()
