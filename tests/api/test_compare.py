"""`tessr compare`."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import tessr_codegen
from tessr_codegen.api import compare as compare_module
from tessr_codegen.ir.interpreter import evaluate_program
from tessr_codegen.modeling.import_options import ImportOptions
from tests.support.estimators import create_labels, create_regression_data


def create_frame(classes=0, has_missing=False):
    X, y = create_regression_data(160, 3)
    if has_missing:
        X[::11, 1] = np.nan
    return pd.DataFrame(X, columns=["speed", "load", "temp"]).assign(
        y=create_labels(y, classes) if classes else y
    )


def test_the_metrics_are_those_of_the_saved_models(tmp_path, tessr, monkeypatch):
    monkeypatch.setitem(sys.modules, "catboost", None)
    data = create_frame()
    data.to_csv(tmp_path / "log.csv", index=False)
    options = ["--predict", "y", "-o", tmp_path / "out", "--trials", 2, "--json"]
    status, out, _ = tessr(
        "compare", tmp_path / "log.csv", *options, "--methods", "linear,catboost,svr"
    )
    linear, catboost, svr = json.loads(out)["entrants"]
    assert status == 0
    assert catboost["status"] == "skipped"
    assert 'pip install ".[catboost]"' in catboost["reason"]
    for method_result in (linear, svr):
        predicted = tessr_codegen.predict(method_result["model"], data[120:]).prediction
        assert method_result["r2"] == pytest.approx(r2_score(data.y[120:], predicted))
        assert (method_result["status"], method_result["pareto"]) == ("verified", True)
    assert linear["cycles"] < svr["cycles"]
    assert (linear["chosen"], svr["chosen"]) == (False, True)


def test_a_class_column_with_missing_values_compares_classifiers(tmp_path, tessr):
    create_frame(3, has_missing=True).to_csv(tmp_path / "log.csv", index=False)
    options = ["--predict", "y", "-o", tmp_path / "out", "--trials", 1, "--methods", "knn,svc"]
    status, out, _ = tessr("compare", tmp_path / "log.csv", *options)
    assert status == 0
    assert "balanced accuracy" in out
    assert (out.count("verified"), out.count("TOPSIS choice")) == (2, 1)


def test_c_that_fails_verification_fails_the_comparison_and_is_not_chosen(tmp_path, monkeypatch):
    def export_corrupted_source(*arguments, **options):
        exported = tessr_codegen.export(*arguments, **options)
        source = exported.directory / f"{exported.name}.c"
        source.write_text(source.read_text().replace("] = ", "] = 1 + "))

    monkeypatch.setattr(compare_module, "export", export_corrupted_source)
    result = tessr_codegen.compare(create_frame(), "y", tmp_path, methods="linear", trials=1)
    assert (result.passed, result.chosen, result.entrants[0].status) == (False, None, "failed")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "svc"}, "choose from linear"),
        ({"holdout": 0}, "no rows to compare on"),
        ({"seconds": 0}, "--seconds"),
        ({"target": "host"}, "no cycles"),
        ({"precision": "half"}, "--precision"),
    ],
)
def test_bad_options_are_rejected_before_any_fit(options, message, tmp_path):
    with pytest.raises(tessr_codegen.TessrError, match=message):
        tessr_codegen.compare(create_frame(), "y", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_fixed_point_compares_the_methods_that_it_supports(tmp_path):
    data = create_frame().assign(constant=7.0)
    result = tessr_codegen.compare(
        data, "y", tmp_path, methods="linear,mlp,svr", trials=1, precision="fixed"
    )
    statuses = {row.method: row.status for row in result.entrants}
    assert statuses == {"linear": "verified", "mlp": "verified", "svr": "skipped"}, result.entrants
    assert "float" not in (tmp_path / "mlp" / "mlp.c").read_text()


@pytest.mark.slow
def test_the_exported_gru_predicts_as_pytorch_does():
    pytest.importorskip("torch")
    from tessr_codegen.learn.baselines.recurrent import RecurrentRegressor

    X, y = create_regression_data(60, 3)
    model = RecurrentRegressor(4, 0.02, 5, cell_type="GRU").fit(X, y)
    program = model.to_model(ImportOptions()).build_program()
    np.testing.assert_allclose(
        evaluate_program(program, X)["predict"].ravel(), model.predict(X), atol=1e-4
    )


def test_a_file_that_is_not_a_model_is_not_overwritten(tmp_path):
    (tmp_path / "svr.json").write_text('{"mine": 1}')
    with pytest.raises(tessr_codegen.TessrError, match="was not written by"):
        tessr_codegen.compare(create_frame(), "y", tmp_path)


@pytest.mark.slow
def test_tessr_gets_an_imputer_where_inputs_have_missing_values(tmp_path):
    result = tessr_codegen.compare(
        create_frame(has_missing=True), "y", tmp_path, methods="tessr", seconds=1
    )
    assert result.entrants[0].status == "verified", result.entrants[0].reason


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "has_missing"), [(0, False), (2, True)])
def test_every_method_runs_and_verifies(classes, has_missing, tmp_path):
    result = tessr_codegen.compare(
        create_frame(classes, has_missing), "y", tmp_path, seconds=9, trials=1
    )
    for method_result in result.entrants:
        assert method_result.status == "verified" or "is not installed" in method_result.reason, (
            method_result
        )
    assert result.passed
