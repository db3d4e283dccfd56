"""Third-party model files, and models trained on real data."""

from functools import partial

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

import tessr_codegen
from benchmarks import datasets
from tessr_codegen.errors import TessrError
from tests.support import tree_models as fit
from tests.support.builds import ALL_TARGETS, assert_same_bits, run_c

pytestmark = pytest.mark.real_data

_POISSON = "leaves/genlin_fmtp_poisson_Frequency"


def read_rows(path, column_count):
    if path.suffix == ".tsv":
        return np.loadtxt(path)[:, -column_count:]  # one file starts with its labels
    return load_svmlight_file(path, n_features=column_count, zero_based=True)[0].toarray()


@pytest.mark.parametrize(
    ("model", "rows", "expected"),
    [
        (f"{_POISSON}.model", f"{_POISSON}_features.tsv", None),
        ("leaves/lg_dart_breast_cancer.model", "leaves/breast_cancer_test.tsv", None),
        ("leaves/lg_rf_iris.model", "leaves/iris_test.libsvm", None),
        ("leaves/lgmulticlass.model", "leaves/multiclass_test.tsv", None),
        (
            "treelite/toy_categorical_model.txt",
            "treelite/toy_categorical.test",
            "treelite/toy_categorical.test.pred",
        ),
    ],
)
def test_a_saved_model_gives_its_published_predictions(
    model, rows, expected, shared_directory, tmp_path
):
    directory = shared_directory / "models"
    published = np.loadtxt(
        directory / (expected or model.replace(".model", "_true_predictions.txt"))
    )
    program = tessr_codegen.export(directory / model, tmp_path, name="m").program
    table = read_rows(directory / rows, len(program.inputs))
    actual = run_c(tmp_path, table)["predict"]
    np.testing.assert_allclose(
        actual if published.ndim > 1 else actual[:, -1], published, rtol=1e-14
    )
    fit.assert_c_matches(directory / model, tmp_path, table)


def test_an_old_xgboost_file(shared_directory, tmp_path):
    rows = np.random.default_rng(0).choice([1, np.nan], (300, 127))
    fit.assert_c_matches(shared_directory / "models/leaves/xgagaricus.json", tmp_path, rows)


def test_lightgbms_json_dump_is_refused_with_a_save_model_hint(shared_directory, tmp_path):
    with pytest.raises(TessrError, match="save_model"):
        tessr_codegen.export(
            shared_directory / "models/leaves/lg_dart_breast_cancer.json", tmp_path
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "package", "kind", "raw"),
    [
        ("diesel", "lightgbm", "LGBMRegressor", "raw_score"),
        ("diesel", "xgboost", "XGBRegressor", "output_margin"),
        ("scania", "lightgbm", "LGBMClassifier", "raw_score"),
    ],
)
def test_a_default_model_has_the_frameworks_bits_on_every_core(
    data, package, kind, raw, shared_directory, tmp_path
):
    train, test, y, _ = (
        np.asarray(part) for part in datasets.load_dataset(data).split_train_test()
    )
    model = getattr(pytest.importorskip(package), kind)().fit(train, y)
    tessr_codegen.export(model, tmp_path)
    for target in ALL_TARGETS:
        rows = np.concatenate([train, test]) if target == "host" else test[:: len(test) // 300]
        actual = run_c(tmp_path, rows, target)["score"]
        assert_same_bits(actual, model.predict(rows, **{raw: True}), target)


@pytest.mark.slow
@pytest.mark.parametrize(
    "train",
    [
        partial(fit.fit_lightgbm, kind="Classifier", zero_as_missing=True, num_leaves=31),
        partial(fit.fit_lightgbm, kind="Classifier", linear_tree=True),
        partial(fit.fit_xgboost, kind="Classifier", booster="dart", missing=0.0, max_depth=6),
        partial(fit.fit_catboost, kind="Classifier", depth=6),
        partial(fit.fit_sklearn, "RandomForestClassifier", max_leaf_nodes=None),
        partial(fit.fit_sklearn, "HistGradientBoostingClassifier", max_leaf_nodes=31),
    ],
)
def test_each_framework_on_wide_real_rows_with_missing_values(train, shared_directory, tmp_path):
    x, test, y, _ = (
        np.asarray(part) for part in datasets.load_dataset("scania").split_train_test()
    )
    fit.assert_c_matches(
        train(1 * (y == "pos"), x), tmp_path, test[::4], targets=["host", "cortex-m0plus"]
    )
