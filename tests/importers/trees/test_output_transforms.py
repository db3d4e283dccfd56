"""Outputs that a framework transforms after summing its trees, against its own `predict`."""

import json
from itertools import product

import numpy as np
import pytest

import tessr_codegen
from tessr_codegen.errors import TessrError
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.types import Type
from tessr_codegen.modeling import links
from tessr_codegen.modeling.model import Model, create_numbered_signals
from tests.support import tree_models as fit
from tests.support.builds import assert_same_bits, run_c
from tests.support.tree_models import X_WITH_MISSING, X, assert_c_matches, fit_variant


def test_crossing_xgboost_quantiles_are_sorted(tmp_path):
    alphas = [0.45, 0.5, 0.55]
    model = fit.fit_xgboost(objective="reg:quantileerror", quantile_alpha=alphas, n_estimators=20)
    margins = model.predict(X_WITH_MISSING, output_margin=True)
    assert (np.diff(margins) < 0).any()
    tessr_codegen.export(model, tmp_path, name="m")
    results = run_c(tmp_path, X_WITH_MISSING)
    assert_same_bits(results["predict"], model.predict(X_WITH_MISSING))
    assert_same_bits(results["score"], margins)


@pytest.mark.parametrize("count", range(1, 12))
def test_the_sorting_network_sorts_every_binary_input(count):
    """By the zero-one principle it then sorts any input."""
    model = Model(
        "sort",
        create_numbered_signals("x", count),
        Type.F32,
        lambda x: {"predict": links.sort_values(x)},
        None,
    )
    rows = np.array(list(product((0, 1), repeat=count)), np.float32)
    assert_same_bits(
        interpreter.evaluate_program(model.build_program(), rows)["predict"], np.sort(rows)
    )


@pytest.mark.parametrize("scale", [1e-3, 30, 1000])
@pytest.mark.parametrize("name", ["expectiles", "normal", "squaredlog1perror"])
def test_xgboost_links_hold_for_small_and_large_margins(name, scale, tmp_path):
    document = json.loads(fit_variant(f"xgboost-{name}").get_booster().save_raw("json"))
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        factors = np.where(np.array(tree["left_children"]) < 0, scale, 1)
        tree["split_conditions"] = (factors * tree["split_conditions"]).tolist()
    (tmp_path / "scaled.json").write_text(json.dumps(document))
    assert_c_matches(tmp_path / "scaled.json", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("xgboost-five_quantiles", "xgboost-expectiles", "xgboost-squaredlog1perror"),
        *("xgboost-normal", "xgboost-dart", "xgboost-logitraw", "catboost-RMSPE"),
    ],
)
def test_fixed_point_verifies_against_the_framework(name, tmp_path):
    tessr_codegen.export(fit_variant(name), tmp_path, precision="fixed", data=X)
    assert tessr_codegen.verify(tmp_path, model=fit_variant(name), data=X, target=["host"]).passed


def test_a_catboost_subclass_that_overrides_predict_is_refused(tmp_path):
    class ClippedRegressor(pytest.importorskip("catboost").CatBoostRegressor):
        def predict(self, rows):
            return super().predict(rows).clip(1)

    model = ClippedRegressor(iterations=4, depth=3, thread_count=1, allow_writing_files=False)
    with pytest.raises(TessrError, match="predict"):
        tessr_codegen.export(model.fit(X, fit.Y, verbose=False), tmp_path)


def test_treelite_category_names_reach_the_program(tmp_path):
    program = tessr_codegen.export(
        fit.convert_to_treelite(fit_variant("xgboost-pandas")), tmp_path
    ).program
    assert dict(program.inputs[1].categories) == {label: k for k, label in enumerate("abcdefg")}
