"""Labels at ties and at decision boundaries, from models with edited leaf values."""

import json
import math
import re
from decimal import Decimal

import numpy as np
import pytest

import tessr_codegen
from tessr_codegen.errors import TessrError
from tessr_codegen.importers.registry import import_model
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.builder import Builder
from tessr_codegen.ir.node import find_reachable_nodes
from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.types import Type
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.transforms.expand_math.tie_breaking import compute_accurate_exp
from tests.support import tree_models as fit
from tests.support.builds import assert_same_bits, run_c
from tests.support.tree_models import X_WITH_MISSING, X, assert_c_matches, fit_variant

ROWS = np.random.default_rng(1).normal(size=(3000, 4)).round(1)


def list_adjacent_floats(centre, dtype, count=4):
    """Return `centre` and the `count` adjacent values of `dtype` on each side."""
    centre = dtype(centre)
    return (centre + np.spacing(centre) * np.arange(-count, count + 1)).astype(dtype)


def sample_values(values, count, seed):
    return np.random.default_rng(seed).choice(values, count).tolist()


def fit_lightgbm_with_leaves(values, y, **settings):
    """Return a one-round classifier whose leaves are sampled from `values`."""
    model = fit.fit_lightgbm(y, X, "Classifier", n_estimators=1, num_leaves=60, **settings)

    def replace_leaves(line):
        return "leaf_value=" + " ".join(
            map(repr, sample_values(values, len(line[1].split()), line.start()))
        )

    text = re.sub(r"leaf_value=(.*)", replace_leaves, model.booster_.model_to_string())
    model.booster_.model_from_string(re.sub(r"tree_sizes=.*\n", "", text))
    return model


def fit_xgboost_with_leaves(values, y, base_score):
    model = fit.fit_xgboost(y, X, "Classifier", n_estimators=1, max_depth=8, base_score=base_score)
    document = json.loads(model.get_booster().save_raw("json"))
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        leaf_values = sample_values(values, len(tree["left_children"]), tree["id"])
        is_leaf = np.array(tree["left_children"]) < 0
        tree["split_conditions"] = np.where(is_leaf, leaf_values, tree["split_conditions"]).tolist()
    model.get_booster().load_model(bytearray(json.dumps(document).encode()))
    return model


def classify_in_c(model, directory, **options):
    tessr_codegen.export(model, directory, name="m", **options)
    return run_c(directory, ROWS)["classify"][:, 0]


RANDOM_BINARY_LABELS, RANDOM_TERNARY_LABELS = (
    np.random.default_rng(2).integers(0, n, len(X)) for n in (2, 3)
)


def test_a_lightgbm_margin_too_small_to_move_the_probability_is_class_0(tmp_path):
    model = fit_lightgbm_with_leaves(
        [0, 1e-16, 1.6e-16, 1.7e-16, 2e-16, -1e-16], RANDOM_BINARY_LABELS
    )
    assert (model.predict(ROWS) != (model.predict(ROWS, raw_score=True) > 0)).any()
    assert_same_bits(classify_in_c(model, tmp_path), model.predict(ROWS))


def test_an_xgboost_margin_of_8e_8_is_class_0(tmp_path):
    model = fit_xgboost_with_leaves(
        [0, 8e-8, 1e-7, *list_adjacent_floats(3 * 2.0**-25, np.float32)], RANDOM_BINARY_LABELS, 0.5
    )
    assert (model.predict(ROWS) != (model.predict(ROWS, output_margin=True) > 0)).any()
    assert_same_bits(classify_in_c(model, tmp_path), model.predict(ROWS))


@pytest.mark.parametrize(("kind", "label"), [("Gradient", 1), ("HistGradient", 0)])
def test_a_margin_of_zero_in_scikit_learn(kind, label, tmp_path):
    model = fit.fit_sklearn(f"{kind}BoostingClassifier", np.arange(len(X)) % 2, 0 * X)
    assert set(model.predict(ROWS)) == {label}
    assert set(classify_in_c(model, tmp_path)) == {label}


@pytest.mark.parametrize(
    ("objective", "centre"),
    [
        ("multiclass", 0.01),
        ("multiclass", 0.3),
        ("multiclass", 0.6),
        ("multiclassova", 0.01),
        ("multiclassova", 0.3),
    ],
)
def test_lightgbm_probabilities_that_tie_where_scores_do_not(objective, centre, tmp_path):
    values = [*list_adjacent_floats(centre, np.float64, 2), -1.0, 40.0, 41.0]
    model = fit_lightgbm_with_leaves(values, RANDOM_TERNARY_LABELS, objective=objective)
    labels = model.predict(ROWS)
    assert centre > 0.5 or (labels != model.predict(ROWS, raw_score=True).argmax(axis=1)).any()
    assert_same_bits(classify_in_c(model, tmp_path), labels)


@pytest.mark.parametrize("objective", ["multiclass", "multiclassova"])
def test_labels_that_depend_on_the_last_bit_of_exp_are_lightgbms(objective, tmp_path):
    centres = (-0.9, -0.3, 0.3, 0.7)
    values = np.concatenate([list_adjacent_floats(centre, np.float64, 1) for centre in centres])
    model = fit_lightgbm_with_leaves(values, RANDOM_TERNARY_LABELS, objective=objective)
    assert (model.predict(ROWS) != model.predict(ROWS, raw_score=True).argmax(axis=1)).any()
    assert_same_bits(classify_in_c(model, tmp_path), model.predict(ROWS))


def test_the_exp_that_breaks_ties_is_within_0_505_ulp():
    builder = Builder()
    results = {"predict": [compute_accurate_exp(builder.add_input(0, Type.F64))]}
    signals = {"inputs": (Signal("x"),), "outputs": (Signal("y"),)}
    program = builder.build_program(results, description="exp", input_type=Type.F64, **signals)
    random = np.random.default_rng(0)
    arguments = np.concatenate([random.uniform(-limit, limit, 3000) for limit in (1e-9, 2, 700)])
    values = interpreter.evaluate_program(program, arguments[:, None])["predict"][:, 0]
    errors = [
        abs(Decimal(value) - Decimal(x).exp()) / Decimal(math.ulp(value))
        for x, value in zip(arguments.tolist(), values.tolist(), strict=True)
    ]
    assert max(errors) < 0.505


@pytest.mark.parametrize("centre", [0.01, 0.3, 0.6])
def test_xgboost_probabilities_that_tie_where_scores_do_not(centre, tmp_path):
    model = fit_xgboost_with_leaves(
        [*list_adjacent_floats(centre, np.float32, 2), -1, -0.4], RANDOM_TERNARY_LABELS, 0.0
    )
    labels = model.predict(ROWS)
    assert centre > 0.5 or (labels != model.predict(ROWS, output_margin=True).argmax(axis=1)).any()
    assert_same_bits(classify_in_c(model, tmp_path), labels)


def test_forest_means_that_tie_where_sums_do_not(tmp_path):
    model = fit.fit_sklearn(
        "RandomForestClassifier", RANDOM_BINARY_LABELS, X, n_estimators=3, max_leaf_nodes=40
    )
    for seed, member in enumerate(model.estimators_):
        member.tree_.value.flat = sample_values(
            list_adjacent_floats(0.55, np.float64), member.tree_.value.size, seed
        )
    sums = sum(member.predict_proba(ROWS) for member in model.estimators_)
    assert (model.predict(ROWS) != sums.argmax(axis=1)).any()
    assert_same_bits(classify_in_c(model, tmp_path), model.predict(ROWS))


@pytest.mark.parametrize("threshold", [0.03, 0.3, 0.77])
def test_catboost_probability_threshold_is_bit_exact(threshold, tmp_path):
    model = fit.fit_catboost(RANDOM_BINARY_LABELS, X, "Classifier", iterations=1, depth=6)
    model.set_probability_threshold(threshold)
    boundary_scores = list_adjacent_floats(np.log(threshold / (1 - threshold)), np.float64)
    model.set_leaf_values(np.resize(boundary_scores, len(model.get_leaf_values())))
    assert len(set(model.predict(ROWS))) == 2
    assert_same_bits(classify_in_c(model, tmp_path), model.predict(ROWS))


@pytest.mark.parametrize("threshold", [0.02, 0.3, 0.9])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_threshold_matches_the_probability_comparison_exactly(dtype, threshold, tmp_path):
    boundary_scores = list_adjacent_floats(np.log(threshold / (1 - threshold)), dtype, 8)
    if dtype is np.float32:
        model = fit_xgboost_with_leaves(boundary_scores, RANDOM_BINARY_LABELS, 0.5)
    else:
        model = fit_lightgbm_with_leaves(boundary_scores, RANDOM_BINARY_LABELS)
    expected = model.predict_proba(ROWS)[:, 1] >= threshold
    assert 0 < expected.mean() < 1
    assert_same_bits(classify_in_c(model, tmp_path, threshold=threshold), expected)


@pytest.mark.parametrize("threshold", [0, 0.4, 1])
@pytest.mark.parametrize("name", ["sklearn-RandomForest_binary", "lightgbm-rf_binary"])
def test_threshold_is_inclusive(name, threshold, tmp_path):
    expected = fit_variant(name).predict_proba(ROWS)[:, 1] >= threshold
    assert_same_bits(classify_in_c(fit_variant(name), tmp_path, threshold=threshold), expected)


@pytest.mark.parametrize("response", ["predict_proba", "decision_function"])
@pytest.mark.parametrize("positive", [0, 1])
def test_a_threshold_wrapper_is_honoured(positive, response, tmp_path):
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import FixedThresholdClassifier

    model = FixedThresholdClassifier(
        HistGradientBoostingClassifier(max_iter=8),
        threshold=0.4,
        pos_label=positive,
        response_method=response,
    ).fit(X_WITH_MISSING, fit.Y_BINARY)
    assert_same_bits(classify_in_c(model, tmp_path), model.predict(ROWS))
    assert_c_matches(model, tmp_path)


@pytest.mark.parametrize("threshold", [None, 0.2])
@pytest.mark.parametrize(
    "name", ["lightgbm-rf_binary", "xgboost-logistic", "sklearn-exponential", "catboost-Logloss"]
)
def test_a_binary_label_needs_no_exp(name, threshold):
    program = import_model(fit_variant(name), ImportOptions(threshold=threshold)).build_program()
    operations = {
        program.nodes[k].op
        for k in find_reachable_nodes(program.nodes, program.entries["classify"])
    }
    assert not operations & {"exp", "div", "mul"}


@pytest.mark.parametrize(
    ("name", "threshold", "cause"),
    [
        ("lightgbm-multiclass", 0.3, "two classes"),
        ("lightgbm-regression", 0.3, "two classes"),
        ("lightgbm-binary", 1.5, "from 0 to 1"),
        ("lightgbm-binary", float("nan"), "from 0 to 1"),
    ],
)
def test_a_threshold_that_cannot_apply_is_refused(name, threshold, cause, tmp_path):
    with pytest.raises(TessrError, match=cause):
        tessr_codegen.export(fit_variant(name), tmp_path, threshold=threshold)
