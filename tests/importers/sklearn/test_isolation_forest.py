"""IsolationForest's score, decision and label."""

import numpy as np
import pytest
import skops.io
from sklearn.ensemble import IsolationForest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tessr_codegen
from tessr_codegen.ir.interpreter import evaluate_program
from tests.support.estimators import create_regression_data

MODELS = {
    "default": IsolationForest(n_estimators=8, random_state=0),
    # With 101 rows the offset is exactly one row's score.
    "contamination": IsolationForest(n_estimators=8, contamination=0.1, random_state=0),
    "subsets": IsolationForest(n_estimators=8, max_features=2, bootstrap=True, random_state=0),
    "one_row": IsolationForest(n_estimators=2, max_samples=1, random_state=0),
    "scaled": make_pipeline(StandardScaler(), IsolationForest(n_estimators=8, random_state=0)),
}


@pytest.mark.parametrize("name", MODELS)
def test_score_decision_and_label_match(name, tmp_path):
    rows = create_regression_data(row_count=101)[0]
    rows[::9, 1] = np.nan
    model = MODELS[name].fit(rows)
    program = tessr_codegen.export(model, tmp_path).program
    rows = np.vstack([rows, 2 * create_regression_data(seed=1)[0]])
    results = evaluate_program(program, rows.astype(program.input_type.dtype))
    for entry, method in (("score", model.score_samples), ("predict", model.decision_function)):
        np.testing.assert_allclose(results[entry][:, 0], method(rows), rtol=0, atol=1e-15)
    assert np.array_equal(
        np.take(program.classes[0], results["classify"][:, 0]), model.predict(rows)
    )


@pytest.mark.parametrize("precision", ["exact", "float32", "fixed"])
def test_a_skops_file_exports_predicts_and_verifies(precision, tmp_path):
    rows = np.round(create_regression_data()[0] * 64) / 64
    model = IsolationForest(n_estimators=8, random_state=0).fit(rows)
    path = tmp_path / "model.skops"
    skops.io.dump(model, path)
    tessr_codegen.export(path, tmp_path / "out", precision=precision, data=rows)
    labels, decisions = list(tessr_codegen.predict(tmp_path / "out", rows).values.values())[:2]
    assert labels.tolist() == model.predict(rows).tolist()
    tolerance = {"exact": 1e-15, "float32": 1e-6, "fixed": 1e-3}[precision]
    np.testing.assert_allclose(decisions, model.decision_function(rows), rtol=0, atol=tolerance)
    assert tessr_codegen.verify(tmp_path / "out", model=path).passed
