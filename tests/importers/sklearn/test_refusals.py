"""A model that cannot be exported exactly is rejected with an error that locates the cause."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import StackingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import Ridge, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, PowerTransformer, StandardScaler
from sklearn.svm import SVC, SVR

from tessr_codegen import TessrError, export
from tessr_codegen.ir.interpreter import evaluate_program
from tessr_codegen.modeling import layers
from tests.support.estimators import create_regression_data, fit_estimator


class ShiftedRidge(Ridge):
    def predict(self, X):
        return super().predict(X) + 1


POWER_TRANSFORMER = ColumnTransformer(
    [("skewed", make_pipeline(StandardScaler(), PowerTransformer()), [0])]
)
UNSUPPORTED_MODELS = {
    r'step 1 \("prepare"\): ColumnTransformer part "skewed": Pipeline step 2 .*PowerTransformer': (
        Pipeline([("prepare", POWER_TRANSFORMER), ("model", Ridge())])
    ),
    'StackingRegressor member "gp": GaussianProcessRegressor is not supported': (
        StackingRegressor([("gp", GaussianProcessRegressor())], cv=2)
    ),
    "transformer: the inverse of PowerTransformer": (
        TransformedTargetRegressor(Ridge(), transformer=PowerTransformer())
    ),
    "FunctionTransformer of <lambda>": make_pipeline(FunctionTransformer(lambda x: x), Ridge()),
    "ShiftedRidge is not supported: its predict": ShiftedRidge(),
    'metric "cosine"': KNeighborsRegressor(metric="cosine"),
    'metric "minkowski"': KNeighborsRegressor(metric_params={"w": np.arange(1.0, 6)}),
    "a function as weights": KNeighborsRegressor(weights=np.ones_like),
    'kernel "inner"': SVR(kernel=np.inner),
    "refit=True": GridSearchCV(Ridge(), {"alpha": [1]}, cv=2, refit=False),
}


@pytest.mark.parametrize("message", UNSUPPORTED_MODELS)
def test_an_unsupported_part_is_named_with_its_location(message, tmp_path):
    with pytest.raises(TessrError, match=message):
        export(fit_estimator(UNSUPPORTED_MODELS[message]), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("model", [SVC(probability=True), SGDClassifier("modified_huber")])
def test_probabilities_that_are_not_built_are_refused(model, tmp_path):
    with pytest.raises(TessrError, match="is not supported"):
        export(fit_estimator(model, classes=2), tmp_path)


@pytest.mark.parametrize("model", [Ridge(), make_pipeline(StandardScaler(), SVR())])
def test_an_unfitted_model_is_refused(model, tmp_path):
    with pytest.raises(TessrError, match="not fitted"):
        export(model, tmp_path)


def test_a_threshold_needs_probabilities(tmp_path):
    with pytest.raises(TessrError, match="needs probabilities"):
        export(fit_estimator(SVC(), classes=2), tmp_path, threshold=0.3)


def test_an_option_that_no_step_takes_is_refused(tmp_path):
    with pytest.raises(TessrError, match="--rounds does not apply"):
        export(fit_estimator(make_pipeline(StandardScaler(), Ridge())), tmp_path, rounds="all")


def test_a_diverged_model_is_refused(tmp_path):
    model = fit_estimator(Ridge())
    model.coef_[0] = np.nan
    with pytest.raises(TessrError, match="NaN or infinite"):
        export(model, tmp_path)


def test_a_table_past_the_limit_is_refused(tmp_path):
    X = np.zeros((layers.MAX_PARAMETER_COUNT // 100 + 1, 100), np.float32)
    with pytest.raises(TessrError, match="over the limit"):
        export(KNeighborsRegressor().fit(X, X[:, 0]), tmp_path)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_columns_chosen_by_name_keep_their_names_and_order(output, tmp_path):
    X, y = create_regression_data()
    frame = pd.DataFrame(X, columns=["speed", "load", "oil temp", "lambda", "int"])
    parts = [("scaled", StandardScaler(), ["lambda", "speed"]), ("kept", "passthrough", ["load"])]
    model = make_pipeline(ColumnTransformer(parts), SVR()).set_output(transform=output)
    result = export(model.fit(frame, y), tmp_path)
    assert result.inputs == tuple(frame.columns)
    predicted = evaluate_program(result.program, X)["predict"][:, 0]
    np.testing.assert_allclose(predicted, model.predict(frame), rtol=0, atol=1e-12)
