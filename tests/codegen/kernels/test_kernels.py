"""The layouts of the dense, kernel-sum and neighbours kernels, and their edge cases."""

import re
import subprocess
import warnings

import numpy as np
import pytest
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier

from tessr_codegen import export
from tessr_codegen.ir.interpreter import evaluate_program
from tests.support.builds import run_c
from tests.support.estimators import assert_c_agrees, create_regression_data, fit_estimator


def create_classifiers():
    return [
        ("linear", LogisticRegression()),
        ("mlp", MLPClassifier((53, 9), max_iter=5, random_state=0)),
        ("svc", SVC()),
        ("knn", KNeighborsClassifier(3, weights="distance")),
    ]


def fit_voting_classifier(columns):
    members = [*create_classifiers(), ("manhattan", KNeighborsClassifier(1, p=1))]
    return fit_estimator(VotingClassifier(members), classes=3, columns=columns)


def fit_voting_regressor(columns):
    members = [
        ("mlp", MLPRegressor(hidden_layer_sizes=(53, 9), max_iter=5, random_state=0)),
        ("rbf", SVR(epsilon=0.5)),
        ("poly", SVR(kernel="poly", epsilon=0.5)),
        ("knn", KNeighborsRegressor(3, weights="distance")),
        ("manhattan", KNeighborsRegressor(1, p=1)),
    ]
    return fit_estimator(VotingRegressor(members), columns=columns)


@pytest.mark.parametrize("optimize", ["speed", "size"])
@pytest.mark.parametrize(("columns", "precision"), [(11, "exact"), (35, "float32")])
def test_every_layout_uses_the_interpreter_summation_order(optimize, columns, precision, tmp_path):
    export(fit_voting_regressor(columns), tmp_path, optimize=optimize, precision=precision)
    assert_c_agrees(tmp_path, "host", ubsan=True)


@pytest.mark.system
@pytest.mark.parametrize("precision", ["exact", "float32"])
def test_gcc_with_fused_multiply_add_changes_no_bit(precision, tmp_path):
    export(fit_voting_regressor(11), tmp_path, precision=precision)
    assert_c_agrees(tmp_path, ("cortex-m4f", "cortex-m7", "rv32imac"), max_rows=30, cc="gcc")


@pytest.mark.system
def test_kernels_run_where_int_has_sixteen_bits(tmp_path):
    export(fit_voting_classifier(5), tmp_path, precision="float32")
    assert_c_agrees(tmp_path, "avr", max_rows=10)


@pytest.mark.system
@pytest.mark.parametrize("optimize", ["speed", "size"])
def test_kernels_break_no_misra_rule_but_the_two_stated(require_program, optimize, tmp_path):
    X, y = create_regression_data(8, 9)
    members = [
        ("mlp", MLPClassifier((9, 6), max_iter=1)),
        ("svc", SVC()),
        ("knn", KNeighborsClassifier(3, weights="distance")),
    ]
    with warnings.catch_warnings(action="ignore"):
        export(
            VotingClassifier(members).fit(X, y > 0),
            tmp_path,
            optimize=optimize,
            precision="float32",
        )
    command = [require_program("cppcheck"), "--addon=misra", "--enable=style", "-q", "-U__clang__"]
    command += ["-D__GNUC__", "--template={id}:{line}", "model.c"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    kernels_end = (tmp_path / "model.c").read_text().partition("void model_predict")[0].count("\n")
    findings = re.findall(r"misra-c2012-([\d.]+):(\d+)", process.stderr)
    rules = {rule for rule, line in findings if int(line) < kernels_end}
    assert rules - {"2.5", "18.4"} == {"19.2"}  # 2.5: the header's macros are for the caller


@pytest.mark.parametrize("precision", ["exact", "float32"])
@pytest.mark.parametrize("kind", ["linear", "mlp", "svc", "knn", "vote"])
def test_a_nan_input_gives_nan_and_no_class(kind, precision, tmp_path):
    vote = VotingClassifier([("tree", DecisionTreeClassifier()), *create_classifiers()[:1]])
    model = fit_estimator(dict(create_classifiers(), vote=vote)[kind], classes=3)
    rows = create_regression_data(5)[0]
    np.fill_diagonal(rows, np.nan)
    results = evaluate_program(export(model, tmp_path, precision=precision).program, rows)
    assert np.isnan(results["predict"]).all()
    assert (results["classify"] == -1).all()


def test_nan_input_gives_no_class_with_a_custom_threshold(tmp_path):
    model = fit_estimator(LogisticRegression(), classes=2)
    program = export(model, tmp_path, threshold=0.2).program
    assert evaluate_program(program, np.full((1, 5), np.nan))["classify"] == -1


def test_distance_ties_select_the_earlier_row(tmp_path):
    X, y = np.array([[9.0], [1], [-1], [1], [-1]]), np.array([100.0, 1, 2, 4, 8])
    export(KNeighborsRegressor(3).fit(X, y), tmp_path)
    assert run_c(tmp_path, [[0.0]])["predict"] == (1 + 2 + 4) / 3


@pytest.mark.parametrize("columns", [3, 19])
def test_a_training_row_gets_its_own_target_under_distance_weights(columns, tmp_path):
    X, y = create_regression_data(column_count=columns)
    program = export(KNeighborsRegressor(weights="distance").fit(X, y), tmp_path).program
    np.testing.assert_array_equal(evaluate_program(program, X)["predict"][:, 0], y)


def test_rows_on_a_grid_full_of_ties_export(tmp_path):
    X = np.random.default_rng(0).integers(0, 3, (60, 3)).astype(float)
    model = KNeighborsClassifier(4).fit(X, X.sum(axis=1) > 3)
    results = evaluate_program(export(model, tmp_path).program, X)
    order = np.argsort(np.square(X[:, None] - X).sum(axis=2), axis=1, kind="stable")[:, :4]
    np.testing.assert_array_equal(results["predict"][:, 1], model._y[order].mean(axis=1))


def test_svm_without_support_vectors_is_constant(tmp_path):
    model = fit_estimator(SVR(epsilon=100))
    assert len(model.support_) == 0
    assert (
        evaluate_program(export(model, tmp_path).program, create_regression_data(1)[0])["predict"]
        == model.intercept_
    )
