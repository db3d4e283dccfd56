import numpy as np
import pytest

import tessr_codegen
from tessr_codegen.errors import TessrError
from tessr_codegen.importers.registry import import_model
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.scaling import to_machine_inputs, to_physical_inputs, to_physical_results
from tessr_codegen.modeling.import_options import ImportOptions
from tests.support.builds import assert_matches_interpreter
from tests.support.precisions import get_proven_bound, predict_rows
from tests.support.tree_models import (
    VARIANTS,
    X_WITH_MISSING,
    Y_BINARY,
    Y_MULTICLASS,
    X,
    Y,
    fit_lightgbm,
    fit_sklearn,
    fit_variant,
    fit_xgboost,
)

MISSING = -(2**31)


def export_fixed(model, directory, rows=X_WITH_MISSING, **options):
    return tessr_codegen.export(model, directory, precision="fixed", data=rows, **options).program


def fit_scaled_tree_pipeline():
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.tree import DecisionTreeRegressor

    return make_pipeline(SimpleImputer(), StandardScaler(), DecisionTreeRegressor(max_depth=6)).fit(
        X_WITH_MISSING, Y
    )


@pytest.mark.parametrize(
    "fit_model",
    [
        fit_lightgbm,
        fit_xgboost,
        lambda: fit_lightgbm(zero_as_missing=True),
        lambda: fit_xgboost(missing=1.0),
        lambda: fit_lightgbm(fit={"categorical_feature": [3]}),
        lambda: fit_sklearn("HistGradientBoostingRegressor", categorical_features=[3], max_iter=5),
        fit_scaled_tree_pipeline,
    ],
)
def test_decimals_on_thresholds_and_missing_values_reach_the_frameworks_leaves(tmp_path, fit_model):
    model = fit_model()
    program = export_fixed(model, tmp_path)
    rows = to_machine_inputs(program, X_WITH_MISSING)
    assert np.array_equal(rows == MISSING, np.isnan(X_WITH_MISSING))
    assert (
        np.abs(predict_rows(program, X_WITH_MISSING) - model.predict(X_WITH_MISSING)).max()
        <= get_proven_bound(program)
        < 1e-5
    )
    assert assert_matches_interpreter(tmp_path, rows, ubsan=True)["in_range"].all()


@pytest.mark.parametrize(
    "fit_model",
    [
        lambda: fit_lightgbm(Y_BINARY, kind="Classifier"),
        lambda: fit_lightgbm(Y_MULTICLASS, kind="Classifier"),
        lambda: fit_xgboost(Y_MULTICLASS, kind="Classifier"),
        lambda: fit_sklearn("RandomForestClassifier", Y_MULTICLASS, n_estimators=6),
    ],
)
def test_probabilities_and_labels_come_from_integers(tmp_path, fit_model):
    model = fit_model()
    program = export_fixed(model, tmp_path)
    assert not any(node.type.is_float for node in program.nodes)
    actual = assert_matches_interpreter(
        tmp_path, to_machine_inputs(program, X_WITH_MISSING), ("host", "cortex-m0plus")
    )
    probabilities = to_physical_results(program, "predict", actual["predict"])
    limits = [get_proven_bound(program, index=k) for k in range(probabilities.shape[1])]
    assert (np.abs(probabilities - model.predict_proba(X_WITH_MISSING)) <= limits).all()
    assert max(limits) < 1e-4
    assert 0 <= probabilities.min() <= probabilities.max() <= 1
    assert np.array_equal(actual["classify"].ravel(), model.predict(X_WITH_MISSING))


def test_user_scales_and_saturation_move_into_the_thresholds(tmp_path):
    model = fit_lightgbm()
    signal = {"min": -1, "max": 1.25, "factor": 0.25, "offset": -3}
    program = export_fixed(
        model, tmp_path, ranges=[signal, signal | {"factor": -0.125}, (-1, 1), (0, 6)]
    )
    dequantized = to_physical_inputs(program, to_machine_inputs(program, X_WITH_MISSING))
    expected = model.predict(np.clip(dequantized, (-1, -1, -1, 0), (1.25, 1.25, 1, 6)))
    assert np.abs(predict_rows(program, X_WITH_MISSING) - expected).max() <= get_proven_bound(
        program
    )
    assert {node.op for node in program.nodes[: max(program.kernels)]} == {"input"}


def test_an_unknown_category_does_not_saturate_to_a_known_one(tmp_path):
    model = fit_lightgbm(fit={"categorical_feature": [3]})
    program = export_fixed(model, tmp_path)
    rows = np.column_stack([X[:60, :3], np.resize([-7, -1, 7, 900, np.nan, 5], 60)])
    assert np.abs(predict_rows(program, rows) - model.predict(rows)).max() <= get_proven_bound(
        program
    )


def test_a_model_that_is_neither_trees_nor_an_equation_is_refused_by_name(tmp_path):
    from sklearn.svm import SVR

    with pytest.raises(TessrError, match=r"not this model \(SVR"):
        export_fixed(SVR().fit(X, Y), tmp_path, X)
    with pytest.raises(TessrError, match=r"constant leaves, not this model \(LightGBM"):
        export_fixed(fit_lightgbm(linear_tree=True), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [n for n in VARIANTS if "linear" not in n and "fractions" not in n]
)
def test_every_variant_agrees_with_its_framework_within_a_proven_bound(tmp_path, name):
    """Export itself compares the interpreter with the framework, at and beside each threshold."""
    model = fit_variant(name)
    inputs = import_model(model, ImportOptions()).inputs
    ranges = {signal.name: (-4, 7) for signal in inputs if not signal.categories}
    program = export_fixed(model, tmp_path, None, ranges=ranges)
    results = len(program.outputs) + len(program.scores)
    assert sum(bound.proven for bound in program.bounds) == results
    assert (
        interpreter.evaluate_program(program, to_machine_inputs(program, X_WITH_MISSING))[
            "predict"
        ].dtype
        == np.int32
    )
