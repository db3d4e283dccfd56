"""Import of skops files and pickles."""

import pickle

import joblib
import numpy as np
import pytest
import skops.io
from sklearn import ensemble
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

from tessr_codegen import TessrError, export
from tessr_codegen.importers.registry import import_model
from tessr_codegen.ir.interpreter import evaluate_program
from tessr_codegen.modeling.import_options import ImportOptions
from tests.importers.sklearn.test_every_type import fit_case
from tests.support.estimators import (
    assert_close,
    compute_sklearn_results,
    create_regression_data,
    fit_estimator,
)


def round_trip_skops(model, directory):
    skops.io.dump(model, directory / "model.skops")
    return import_model(directory / "model.skops", ImportOptions())


@pytest.mark.parametrize(
    "name", ["imputer", "selector", "search", "log_link", "calibrated", "mlp_tanh", "stacking"]
)
def test_a_skops_file_of_a_supported_model_needs_no_trust(name, tmp_path):
    model, rows = fit_case(name)
    imported = round_trip_skops(model, tmp_path)
    assert_close(
        evaluate_program(imported.build_program(), rows),
        compute_sklearn_results(model, rows),
        1e-12,
    )
    assert np.isfinite(imported.oracle(rows)["predict"].tolerance).all()


@pytest.mark.parametrize(
    "model",
    [
        ensemble.GradientBoostingRegressor(n_estimators=2),
        ensemble.HistGradientBoostingRegressor(max_iter=2, categorical_features=[0]),
    ],
)
def test_tree_ensembles_keep_their_bits_through_skops(model, tmp_path):
    X, y = create_regression_data()
    X[:, 0] = np.arange(len(X)) % 3
    program = round_trip_skops(model.fit(X, y), tmp_path).build_program()
    np.testing.assert_array_equal(evaluate_program(program, X)["predict"][:, 0], model.predict(X))


def test_an_unlisted_type_is_named_and_not_loaded(tmp_path):
    with pytest.raises(TessrError, match=r"holds .*create_regression_data, .*--trust-pickle"):
        round_trip_skops(
            make_pipeline(FunctionTransformer(create_regression_data), Ridge()), tmp_path
        )


def test_a_tree_with_an_out_of_range_feature_index_is_refused(tmp_path):
    model = fit_estimator(DecisionTreeRegressor(max_depth=2))
    model.tree_.feature[0] = 99
    with pytest.raises(TessrError, match="feature index outside"):
        round_trip_skops(model, tmp_path)


def test_a_pickle_is_opened_only_when_trusted(tmp_path, tessr):
    model, path = fit_estimator(Ridge()), tmp_path / "ridge.joblib"
    joblib.dump(model, path, compress=3)
    status, _, error = tessr("export", path, "-o", tmp_path / "c")
    assert status == 2
    assert "--trust-pickle" in error
    rows = create_regression_data(5)[0]
    program = export(path, tmp_path / "c", trust_pickle=True).program
    assert_close(evaluate_program(program, rows), compute_sklearn_results(model, rows), 1e-12)


def test_a_model_from_another_scikit_learn_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sklearn.base.__version__", "1.2.0")
        (tmp_path / "old.pkl").write_bytes(pickle.dumps(fit_estimator(Ridge())))
    with pytest.raises(TessrError, match=r"saved by scikit-learn 1\.2\.0"):
        export(tmp_path / "old.pkl", tmp_path, trust_pickle=True)


@pytest.mark.parametrize("name", ["cut.skops", "cut.pkl"])
def test_a_truncated_file_gives_a_one_line_error(name, tmp_path, tessr):
    dumps = skops.io.dumps if name.endswith("skops") else pickle.dumps
    (tmp_path / name).write_bytes(dumps(fit_estimator(Ridge()))[:100])
    status, _, error = tessr("export", tmp_path / name, "-o", tmp_path, "--trust-pickle")
    assert (status, error.count("\n")) == (2, 1)
    assert "cannot open" in error
