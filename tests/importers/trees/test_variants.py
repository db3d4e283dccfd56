"""Every supported kind of tree model matches its framework's predictions."""

from itertools import product

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor

import tessr_codegen
from tessr_codegen.errors import TessrError
from tessr_codegen.importers.registry import import_model
from tessr_codegen.ir import interpreter
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.transforms.forest.layouts import LAYOUTS
from tessr_codegen.verification.input_generation import generate_rows
from tests.support.builds import assert_matches_interpreter
from tests.support.tree_models import (
    VARIANTS,
    X_WITH_MISSING,
    assert_c_matches,
    assert_exact,
    fit_variant,
)

# One variant for each forest structure and its surrounding operations.
REPRESENTATIVE_VARIANTS = [
    "lightgbm-zero_as_missing",
    "lightgbm-categorical",
    "lightgbm-linear_multiclass",
    "xgboost-one_hot",
    "xgboost-vector_multiclass",
    "sklearn-RandomForest_labels",
    "sklearn-categories",
    "catboost-SymmetricTree_multiclass",
]
CATEGORICAL = ["lightgbm-categorical", "xgboost-one_hot", "sklearn-categories"]
UNSUPPORTED_LAYOUTS = [(name, "key-table") for name in CATEGORICAL]
UNSUPPORTED_LAYOUTS += [
    (name, "symmetric") for name in REPRESENTATIVE_VARIANTS if "Symmetric" not in name
]


def create_float32_options(name):
    """Return float32 export options. A linear leaf's error bound needs bounded inputs."""
    return {"precision": "float32"} | ({"data": X_WITH_MISSING} if "-linear" in name else {})


@pytest.mark.parametrize("name", VARIANTS)
def test_the_imported_program_has_the_frameworks_bits(name):
    model = import_model(fit_variant(name), ImportOptions())
    program = model.build_program()
    rows = np.concatenate([generate_rows(program), X_WITH_MISSING.astype(program.input_type.dtype)])
    with np.errstate(invalid="ignore"):
        assert_exact(
            interpreter.evaluate_program(program, rows), model.oracle(rows.astype(np.float64))
        )


@pytest.mark.parametrize("name", REPRESENTATIVE_VARIANTS)
def test_verify_passes_on_the_host_and_cortex_m0plus(name, tmp_path):
    tessr_codegen.export(fit_variant(name), tmp_path)
    targets = ["host", "cortex-m0plus"]
    assert tessr_codegen.verify(
        tmp_path, model=fit_variant(name), data=X_WITH_MISSING, target=targets
    ).passed


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_exact_has_the_frameworks_bits_on_the_host_and_cortex_m0plus(name, tmp_path):
    assert_c_matches(fit_variant(name), tmp_path, targets=["host", "cortex-m0plus"])


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_float32_stays_within_its_bound(name, tmp_path):
    assert_c_matches(fit_variant(name), tmp_path, **create_float32_options(name))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "layout"),
    [case for case in product(REPRESENTATIVE_VARIANTS, LAYOUTS) if case not in UNSUPPORTED_LAYOUTS],
)
def test_every_layout_gives_the_same_predictions(name, layout, tmp_path):
    assert_c_matches(fit_variant(name), tmp_path, layout=layout)
    assert_c_matches(fit_variant(name), tmp_path, layout=layout, **create_float32_options(name))


@pytest.mark.parametrize(("name", "layout"), UNSUPPORTED_LAYOUTS)
def test_a_layout_that_does_not_support_a_model_is_refused(name, layout, tmp_path):
    with pytest.raises(TessrError, match="does not suit"):
        tessr_codegen.export(fit_variant(name), tmp_path, layout=layout)


@pytest.mark.system
@pytest.mark.parametrize("name", ["lightgbm-linear_multiclass", "xgboost-one_hot"])
def test_gcc_builds_the_same_bits_without_a_warning(name, tmp_path):
    tessr_codegen.export(fit_variant(name), tmp_path)
    assert_matches_interpreter(tmp_path, X_WITH_MISSING, ["cortex-m4f", "cortex-m7"], cc="gcc")


@pytest.mark.parametrize("row_count", [1, 1025, 17_001])
@pytest.mark.parametrize("leaf_count", [2, 64, 65, 300])
def test_the_interpreter_matches_scikit_learn_for_any_leaf_count_and_row_count(
    leaf_count, row_count
):
    random = np.random.default_rng(leaf_count)
    rows = random.normal(size=(17_001, 3)).astype(np.float32)
    rows[random.random(rows.shape) < 0.1] = np.nan
    model = ExtraTreesRegressor(130, max_leaf_nodes=leaf_count, random_state=0)
    model.fit(rows[:400], random.normal(size=400))
    program = import_model(model, ImportOptions()).build_program()
    actual = interpreter.evaluate_program(program, rows[:row_count])["predict"][:, 0]
    assert actual.tolist() == model.predict(rows[:row_count]).tolist()
