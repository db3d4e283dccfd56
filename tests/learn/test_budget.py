"""Fits within --max-flash and --max-cycles, checked by `bench` on a plain export."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.preprocessing import OneHotEncoder

import tessr_codegen
from tessr_codegen.errors import TessrError
from tessr_codegen.learn.budget.compact_trees import refit_leaves, round_thresholds

INPUTS = pd.DataFrame(np.random.default_rng(0).uniform(-2, 2, (600, 3)), columns=list("abc"))
ROWS = INPUTS.to_numpy()
SIGNAL = np.sin(2 * INPUTS.a) + INPUTS.b * INPUTS.c
LIGHTGBM = {"method": "lightgbm", "evaluations": 2, "jobs": 1}
TARGETS = {
    "numeric": SIGNAL + 100,
    "binary": np.where(SIGNAL > 1, "worn", "ok"),
    "multiclass": np.array(["low", "middle", "high"])[np.digitize(SIGNAL, [-0.7, 0.7])],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target_kind", "options", "limits"),
    [
        ("numeric", LIGHTGBM | {"target": "cortex-m0plus"}, {"max_flash": 2000}),
        ("binary", LIGHTGBM, {"max_flash": 2000, "max_cycles": 900}),
        ("multiclass", {"method": "selbagging", "members": 3, "pool": 6}, {"max_flash": 1000}),
    ],
    ids=["numeric", "binary", "selbagging"],
)
def test_a_plain_export_is_within_the_budget(target_kind, options, limits, tmp_path):
    path, directory = tmp_path / "m.json", tmp_path / "c"
    result = tessr_codegen.fit(INPUTS.assign(y=TARGETS[target_kind]), "y", path, **options | limits)
    assert result.test.get("r2", result.test.get("accuracy")) > 0.7
    tessr_codegen.export(path, directory)
    cost = tessr_codegen.bench(directory, **limits)
    (core,) = cost.cores
    assert cost.passed, cost.exceeded
    assert (cost.precision, core.target) == ("float32", options.get("target", "cortex-m4f"))
    assert core.flash > 0.6 * limits["max_flash"]
    if "max_cycles" in limits:
        assert result.facts["cycles"] == pytest.approx(core.bound_cycles, rel=0.02)
    assert tessr_codegen.verify(directory, target="host").passed
    exact = tessr_codegen.export(path, tmp_path / "exact", precision="exact")
    assert "With this --precision, the model file's budget is not applied." in exact.notes


@pytest.mark.slow
def test_compare_does_not_choose_a_method_over_the_budget(tmp_path):
    data = INPUTS.assign(y=TARGETS["numeric"])
    result = tessr_codegen.compare(
        data, "y", tmp_path, methods="knn,lightgbm", trials=1, max_flash=1500
    )
    assert [entry.status for entry in result.entrants] == ["over budget", "verified"]
    assert result.chosen == "lightgbm"


@pytest.mark.slow
def test_an_infeasible_budget_is_rejected_with_the_minimum_size():
    with pytest.raises(TessrError, match=r"takes \d+ bytes on cortex-m4f, over --max-flash 8"):
        tessr_codegen.fit(INPUTS.assign(y=SIGNAL), "y", max_flash=8, **LIGHTGBM)


def train_booster(target, **parameters):
    parameters |= {"num_leaves": 6, "verbosity": -1, "num_threads": 1}
    return lightgbm.train(parameters, lightgbm.Dataset(ROWS, target), 10)


def test_refitted_leaves_approach_the_exact_ridge_solution():
    target = SIGNAL.to_numpy()
    booster = train_booster(target)
    residuals = target - booster.predict(ROWS)
    indicators = OneHotEncoder().fit_transform(booster.predict(ROWS, pred_leaf=True)).toarray()
    ridge = Ridge(30.0, fit_intercept=False).fit(indicators, residuals)
    expected_error = np.mean((residuals - ridge.predict(indicators)) ** 2)
    refit_leaves(booster, ROWS, target, 30.0, 1)
    error = np.mean((target - booster.predict(ROWS)) ** 2)
    assert abs(error - expected_error) < 0.2 * (np.mean(residuals**2) - expected_error)


def test_refitting_lowers_the_multiclass_log_loss():
    target = np.digitize(SIGNAL, [-0.7, 0.7])
    booster = train_booster(target, objective="multiclass", num_class=3)
    initial_loss = log_loss(target, booster.predict(ROWS))
    refit_leaves(booster, ROWS, target, 3.0, 1)
    assert log_loss(target, booster.predict(ROWS)) < 0.7 * initial_loss


def test_rounded_thresholds_take_two_bytes_and_verify(tmp_path):
    inputs = ROWS * [1, 10, 0.01] + [0, 1000, 0]
    inputs[::7, 0] = np.nan
    parameters = {"verbosity": -1, "num_threads": 1, "min_data_in_leaf": 5}
    booster = lightgbm.train(parameters, lightgbm.Dataset(inputs, SIGNAL), 15)
    rounded = round_thresholds(booster, inputs)
    assert np.std(rounded.predict(inputs) - booster.predict(inputs)) < 0.02 * SIGNAL.std()
    tessr_codegen.export(rounded, tmp_path, name="m", precision="float32", layout="rank-table")
    assert "uint16_t cuts[" in (tmp_path / "m.c").read_text()
    assert tessr_codegen.verify(tmp_path).passed


def test_thresholds_stay_unrounded_if_the_grid_is_too_coarse():
    # A threshold at 0 widens the range of keys, which leaves steps of about 1 near 1000.
    column = np.where(ROWS[:, 0] < -1.5, 0, 1000 + 0.1 * ROWS[:, 1])[:, None]
    target = np.where(column[:, 0] == 0, 5, ROWS[:, 1])
    booster = lightgbm.train({"verbosity": -1}, lightgbm.Dataset(column, target), 10)
    assert round_thresholds(booster, column) is booster
