"""CalibratedClassifierCV with each method, on scores and on probabilities."""

import numpy as np
import pytest
import skops.io
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

import tessr_codegen
from tessr_codegen.ir.interpreter import evaluate_program
from tests.support.estimators import create_regression_data, fit_estimator

METHODS = ["sigmoid", "isotonic", "temperature"]
MEMBERS = {
    "scores": LinearSVC(),
    "logistic": LogisticRegression(),
    "forest": RandomForestClassifier(3, max_depth=4, random_state=0),
    "xgboost": XGBClassifier(n_estimators=3, max_depth=2, n_jobs=1),
}


def fit_calibrated(member, method, class_count):
    rows, target = create_regression_data()
    classes = np.digitize(target, np.quantile(target, np.arange(1, class_count) / class_count))
    return CalibratedClassifierCV(member, method=method, cv=2).fit(rows, classes)


def assert_probabilities_match(model, program, rows, tolerance):
    results, expected = (
        evaluate_program(program, rows.astype(program.input_type.dtype)),
        model.predict_proba(rows),
    )
    np.testing.assert_allclose(results["predict"], expected, rtol=0, atol=tolerance)
    is_clear = np.diff(np.sort(expected))[:, -1] > 2 * tolerance
    labels = model.classes_[results["classify"][:, 0]]
    assert np.array_equal(labels[is_clear], model.predict(rows)[is_clear])


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", MEMBERS)
def test_calibrated_probabilities_match(name, method, class_count, tmp_path):
    model = fit_calibrated(MEMBERS[name], method, class_count)
    program = tessr_codegen.export(model, tmp_path).program
    # XGBoost's probabilities are float32.
    tolerance = 1e-5 if name == "xgboost" else 1e-12
    assert_probabilities_match(model, program, create_regression_data(seed=1)[0], tolerance)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["logistic", "forest"])
def test_float32_holds_where_probabilities_saturate(name, method, class_count, tmp_path):
    model = fit_calibrated(MEMBERS[name], method, class_count)
    program = tessr_codegen.export(model, tmp_path, precision="float32").program
    rows = np.vstack([create_regression_data(seed=1)[0] * scale for scale in (1, 8)]).astype(
        np.float32
    )
    assert_probabilities_match(model, program, rows.astype(np.float64), 1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_a_skops_file_exports_and_verifies(method, tmp_path):
    path = tmp_path / "model.skops"
    model = CalibratedClassifierCV(LogisticRegression(), method=method, ensemble=False)
    skops.io.dump(fit_estimator(model, classes=2), path)
    tessr_codegen.export(path, tmp_path / "out")
    assert tessr_codegen.verify(tmp_path / "out", model=path).passed
