"""Model files match the in-memory models, and invalid files give a one-line error."""

import json
import random
import re
import subprocess
import sys

import numpy as np
import pytest

import tessr_codegen
from tessr_codegen.errors import TessrError
from tessr_codegen.importers.registry import import_model
from tessr_codegen.ir import interpreter
from tessr_codegen.modeling import tree_builder
from tessr_codegen.modeling.import_options import ImportOptions
from tests.support import tree_models as fit
from tests.support.builds import assert_same_bits, run_c
from tests.support.tree_models import VARIANTS, X_WITH_MISSING, X, Y, assert_c_matches, fit_variant

SUFFIXES = {
    "lightgbm": ["txt"],
    "xgboost": ["json", "ubj"],
    "catboost": ["json"],
    "treelite": ["tl"],
}


def save_model(model, path):
    if path.suffix == ".txt":
        model.booster_.save_model(path)
    elif path.suffix == ".tl":
        model.serialize(path)
    elif path.suffix == ".skops":
        pytest.importorskip("skops.io").dump(model, path)
    elif "CatBoost" in type(model).__name__:
        model.save_model(str(path), format=path.suffix[1:])
    else:
        model.save_model(path)
    return path


def save_variant(spec, directory):
    return save_model(fit_variant(spec.partition(".")[0]), directory / spec)


def import_with_options(model, **options):
    return import_model(model, ImportOptions(**options))


def save_edited_json(spec, directory, edit_part):
    path = save_variant(spec, directory)
    document = json.loads(path.read_text())
    edit_part(document)
    path.write_text(json.dumps(document))
    return path


def save_edited_text(name, directory, old, new):
    path = save_variant(f"{name}.txt", directory)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    return path


@pytest.mark.parametrize(
    "spec", [f"{n}.{s}" for n in VARIANTS for s in SUFFIXES.get(n.partition("-")[0], ())]
)
def test_a_file_gives_the_scores_of_the_live_model(spec, tmp_path):
    live_model = fit_variant(spec.partition(".")[0])
    missing = getattr(live_model, "missing", None)
    model = import_with_options(save_variant(spec, tmp_path), missing=missing)
    if hasattr(live_model, "get_booster"):  # a file follows Booster.predict
        live_model = live_model.get_booster()
    rows = X_WITH_MISSING.astype(np.float32).astype(np.float64)
    expected = import_with_options(live_model, missing=missing).oracle(rows)
    actual, oracle_outputs = (
        interpreter.evaluate_program(model.build_program(), rows),
        model.oracle(rows),
    )
    assert actual.keys() == oracle_outputs.keys() == expected.keys()
    for entry, expected_output in expected.items():
        assert_same_bits(oracle_outputs[entry].values, expected_output.values, entry)
        assert (np.abs(actual[entry] - expected_output.values) <= expected_output.tolerance).all()


@pytest.mark.parametrize(
    "spec",
    [
        "catboost-moved.cbm",
        "catboost-Lossguide_multiclass.cbm",
        "sklearn-RandomForest_labels.skops",
        "sklearn-BaggingClassifier.skops",
        "sklearn-exponential.skops",
        "sklearn-categories.skops",
    ],
)
def test_the_c_of_a_file_matches_the_live_model(spec, tmp_path):
    assert_c_matches(
        save_variant(spec, tmp_path), tmp_path, reference=fit_variant(spec.partition(".")[0])
    )


def test_importing_the_lightgbm_importer_does_not_import_lightgbm():
    script = (
        "import sys, tessr_codegen.importers.lightgbm.importer; print('lightgbm' in sys.modules)"
    )
    command = [sys.executable, "-c", script]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "False\n"


def test_a_lightgbm_file_with_windows_line_ends(tmp_path):
    path = save_variant("lightgbm-pandas.txt", tmp_path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_c_matches(path, tmp_path, reference=fit_variant("lightgbm-pandas"))


def test_an_early_lightgbm_forest_averages_the_probabilities_in_its_leaves(tmp_path):
    import lightgbm

    def convert_to_probabilities(line):
        margins = np.array(line[1].split(), float)
        return "leaf_value=" + " ".join(map(str, 1 / (1 + np.exp(-margins))))

    path = save_edited_text("lightgbm-rf_binary", tmp_path, "version=v4", "version=v2")
    assert_c_matches(path, tmp_path, reference=fit_variant("lightgbm-rf_binary"))
    text = re.sub(
        r"leaf_value=(.*)", convert_to_probabilities, re.sub(r"tree_sizes.*", "", path.read_text())
    )
    path.write_text(text)
    tessr_codegen.export(path, tmp_path, name="m")
    mean = lightgbm.Booster(model_str=text).predict(X_WITH_MISSING, raw_score=True) / 5
    assert_same_bits(run_c(tmp_path, X_WITH_MISSING)["predict"][:, 1], mean)


def test_an_xgboost_forest_in_the_form_of_version_1_4(tmp_path):
    live_model = fit.fit_xgboost(fit.Y_BINARY, kind="RFClassifier", base_score=0.5)
    document = json.loads(live_model.get_booster().save_raw("json")) | {"version": [1, 4, 2]}
    learner = document["learner"]
    learner["attributes"] = {"best_iteration": "0", "best_ntree_limit": "5"}
    learner["learner_model_param"] = {"base_score": "5E-1", "num_class": "0", "num_feature": "4"}
    model = learner["gradient_booster"]["model"]
    del model["cats"], model["iteration_indptr"]
    model["gbtree_model_param"] = {"num_trees": "5", "size_leaf_vector": "0"}
    for tree in model["trees"]:
        tree["default_left"] = list(map(bool, tree["default_left"]))
        tree["tree_param"]["size_leaf_vector"] = "0"
    (tmp_path / "old.json").write_text(json.dumps(document))
    assert_c_matches(tmp_path / "old.json", tmp_path, reference=live_model)


def test_a_file_that_stopped_early_needs_rounds(tmp_path, tessr):
    model = fit.fit_xgboost(fit={"eval_set": [(X, -Y)]}, n_estimators=20, early_stopping_rounds=3)
    path = save_model(model, tmp_path / "m.json")
    status, _, error = tessr("export", path, "-o", tmp_path)
    assert status == 2 and "--rounds best" in error
    for rounds, round_count in (("best", 1), ("all", 4)):
        assert tessr("export", path, "-o", tmp_path, "--rounds", rounds, "--missing", 0)[0] == 0
        expected = model.predict(np.where(X == 0, np.nan, X), iteration_range=(0, round_count))
        assert_same_bits(run_c(tmp_path, X)["predict"], expected)
        header = " ".join((tmp_path / "m.h").read_text().replace("*", "").split())
        assert (
            f"{round_count} of 4 boosting rounds" in header and "NaN and 0.0 are missing" in header
        )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("objective=regression", "objective=beta", "objective 'beta'"),
        ("objective=regression", "objective=regression cubed", "field 'cubed'"),
        ("version=v4", "version=v5", "format 'v5'"),
        ("label_index=0", "label_index=0\noutput_clip=1", "field 'output_clip'"),
        ("is_linear=0", "is_linear=0\nleaf_scale=2", "field 'leaf_scale'"),
        ("[boosting: ", "[output_clip: 1]\n[boosting: ", "parameter 'output_clip'"),
        ("num_leaves=6", "num_leaves=600000000", "over the limit"),
    ],
)
def test_unsupported_lightgbm_content_is_named_in_the_error(old, new, cause, tmp_path):
    with pytest.raises(TessrError, match=cause):
        import_with_options(save_edited_text("lightgbm-regression", tmp_path, old, new))


@pytest.mark.parametrize(
    ("spec", "keys", "value", "cause"),
    [
        ("xgboost-gamma.json", "learner objective name", "reg:beta", "objective 'reg:beta'"),
        ("xgboost-gamma.json", "learner gradient_booster model weights", [1], "field 'weights'"),
        ("catboost-MAE.json", "model_info params loss_function type", "Beta", "function 'Beta'"),
        ("xgboost-logistic.json", "learner objective reg_loss_param clip", "1", "field 'clip'"),
        ("xgboost-logistic.json", "learner objective clip_param", {}, "field 'clip_param'"),
        ("xgboost-gamma.json", "learner gradient_booster model trees", 7, "damaged: Expected"),
        ("catboost-MAE.json", "model_info params flat_params clip", 1, "parameter 'clip'"),
        ("catboost-MAE.json", "features_info scaled_features", [], "field 'scaled_features'"),
        ("catboost-Logloss.json", "model_info class_params class_to_label", 1e30, "damaged"),
        ("catboost-MAE.json", "clip", [0, 1], "field 'clip'"),
    ],
)
def test_unsupported_json_content_is_named_in_the_error(spec, keys, value, cause, tmp_path):
    def edit_part(part):
        *parents, last = keys.split()
        for key in parents:
            part = part[key]
        part[last] = value

    with pytest.raises(TessrError, match=cause):
        import_with_options(save_edited_json(spec, tmp_path, edit_part))


def _fit_categorical_catboost():
    return fit.fit_catboost(x=fit.create_categorical_frame(list("abcdefg")), cat_features=["gear"])


def _fit_boosting_with_init_estimator():
    from sklearn.linear_model import LinearRegression

    return fit.fit_sklearn("GradientBoostingRegressor", x=X, init=LinearRegression())


@pytest.mark.parametrize(
    ("create_model", "cause"),
    [
        (_fit_categorical_catboost, "categorical features"),
        (_fit_boosting_with_init_estimator, "init=LinearRegression"),
        (lambda: fit.fit_xgboost(booster="gblinear", max_depth=None), "gblinear"),
        (
            lambda: fit.fit_lightgbm(fit.Y_BINARY, kind="Classifier", pred_early_stop=True),
            "pred_early_stop",
        ),
        (
            lambda: fit.fit_catboost(2 * fit.Y_MULTICLASS, kind="Classifier", classes_count=5),
            "classes_count",
        ),
        (lambda: fit_variant("lightgbm-binary").__class__(), "not fitted"),
        (lambda: fit_variant("xgboost-logistic").__class__(), "not fitted"),
        (lambda: fit_variant("catboost-MAE").__class__(), "not a fitted"),
        (lambda: fit_variant("sklearn-BaggingRegressor").__class__(), "not fitted"),
    ],
)
def test_an_unsupported_live_model_is_refused_by_name(create_model, cause):
    with pytest.raises(TessrError, match=cause):
        import_with_options(create_model())


def test_a_catboost_file_with_categorical_features_is_refused(tmp_path):
    with pytest.raises(TessrError, match="categorical features"):
        import_with_options(save_model(_fit_categorical_catboost(), tmp_path / "m.cbm"))


def test_a_subclass_that_overrides_predict_is_refused(tmp_path):
    from sklearn.tree import DecisionTreeRegressor

    class Clipped(DecisionTreeRegressor):
        def predict(self, rows):
            return super().predict(rows).clip(0)

    with pytest.raises(TessrError):
        tessr_codegen.export(Clipped(max_depth=3).fit(X, Y), tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        *("lightgbm-dart", "xgboost-dart", "catboost-MAE", "catboost-Lossguide"),
        *("treelite-isolation", "sklearn-huber", "sklearn-poisson", "sklearn-ExtraTreeRegressor"),
    ],
)
def test_a_model_over_the_size_limit_is_refused(name, monkeypatch):
    monkeypatch.setattr(tree_builder, "MAX_NODES", 10)
    with pytest.raises(TessrError, match="over the limit of 10"):
        import_with_options(fit_variant(name))


CORRUPTIBLE_FILES = [
    "lightgbm-linear_multiclass.txt",
    "lightgbm-pandas.txt",
    "xgboost-pandas.json",
    "xgboost-vector_multiclass.ubj",
    "catboost-Lossguide_multiclass.json",
    "treelite-xgboost-categorical.tl",
]


@pytest.mark.parametrize("spec", [*CORRUPTIBLE_FILES, "catboost-MAE.cbm"])
def test_a_truncated_file_gives_a_one_line_error(spec, tmp_path, tessr):
    path = save_variant(spec, tmp_path)
    path.write_bytes(path.read_bytes()[:1500])
    status, output, error = tessr("export", path, "-o", tmp_path / "out")
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert "truncated" in error


@pytest.mark.parametrize("error_type", [TypeError, ValueError, KeyError])
@pytest.mark.parametrize("spec", CORRUPTIBLE_FILES)
def test_an_internal_error_is_not_reported_as_damage(spec, error_type, tmp_path, monkeypatch):
    def raise_internal_error(trees):
        raise error_type("injected")

    monkeypatch.setattr(tree_builder, "format_tree_count", raise_internal_error)
    with pytest.raises(error_type) as raised:
        import_with_options(save_variant(spec, tmp_path))
    assert raised.type is error_type


@pytest.mark.parametrize("spec", CORRUPTIBLE_FILES)
def test_a_damaged_file_is_read_or_refused_without_console_output(spec, tmp_path, capfd):
    path = save_variant(spec, tmp_path)
    original_content, generator, rejection_count = path.read_bytes(), random.Random(0), 0
    numbers = [match.span() for match in re.finditer(rb"-?\d[\d.eE+-]*", original_content)]
    for _ in range(60):
        content = bytearray(original_content)
        if path.suffix in (".txt", ".json"):
            content[slice(*generator.choice(numbers))] = generator.choice(
                [b"-7", b"99", b"1e999", b""]
            )
        else:
            content[generator.randrange(len(original_content))] = generator.choice([0, 127, 255])
        path.write_bytes(content)
        try:
            model = import_with_options(path)
            model.oracle(np.zeros((2, len(model.build_program().inputs))))
        except TessrError as error:
            rejection_count += 1
            assert "\n" not in str(error)
    assert rejection_count
    assert capfd.readouterr() == ("", "")
