"""`--lags` on simulated runs whose dynamics are known."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import tessr_codegen
from tessr_codegen import TessrRegressor
from tessr_codegen.errors import TessrError
from tessr_codegen.ir.state.layout import compute_state_size

INPUTS = ["current", "pressure"]
RUN_ROWS = 500


def apply_lowpass(values, tau):
    decay = np.exp(-1 / tau)
    return lfilter([1 - decay], [1, -decay], values - values[0]) + values[0]


def simulate_run(seed):
    """A battery at 2 Hz: charge integrates the current, and heat is its filtered square."""
    rng = np.random.default_rng(seed)
    current = np.repeat(rng.uniform(-40, 60, RUN_ROWS // 10), 10)
    current[0] = 0  # each run starts at rest
    pressure = 101_325 + np.repeat(rng.normal(0, 80, RUN_ROWS // 25), 25)
    delayed = pressure[np.maximum(np.arange(RUN_ROWS) - 7, 0)]
    return pd.DataFrame(
        {
            "time [s]": np.arange(RUN_ROWS) / 2,
            "current": current,
            "pressure": pressure,
            "charge": 90 - np.cumsum(current) / 150 + rng.normal(0, 0.1, RUN_ROWS),
            "heat": apply_lowpass(current**2 / 50, 60) + (delayed - 101_325) / 20,
        }
    )


RUNS = [simulate_run(seed) for seed in range(6)]
TRAIN, TEST = pd.concat(RUNS[:4], ignore_index=True), pd.concat(RUNS[4:], ignore_index=True)
TRAIN_STARTS, TEST_STARTS = np.arange(4) * RUN_ROWS, [0, RUN_ROWS]


def fit_regressor(target, **parameters):
    model = TessrRegressor(**{"lags": True, "evaluations": 1500} | parameters)
    return model.fit(TRAIN[INPUTS], TRAIN[target], run_starts=TRAIN_STARTS, sample_period=0.5)


def compute_relative_error(model, target):
    errors = model.predict(TEST[INPUTS], TEST_STARTS) - TEST[target]
    return np.sqrt(np.mean(errors**2)) / TEST[target].std()


@pytest.fixture(scope="module")
def heat_model():
    return fit_regressor("heat", evaluations=2000)


def test_a_filtered_square_and_a_dead_time_are_fitted(heat_model):
    assert compute_relative_error(heat_model, "heat") < 0.02
    assert "delay(_pressure, 7)" in heat_model.equation_


def test_an_integral_that_restarts_with_each_run_is_fitted():
    assert compute_relative_error(fit_regressor("charge", evaluations=800), "charge") < 0.03


def test_an_exponential_of_filtered_inputs_is_fitted_and_has_a_fixed_point_bound(tmp_path):
    def compute_emission(run):
        delayed = run.pressure.to_numpy()[np.maximum(np.arange(RUN_ROWS) - 3, 0)]
        return np.exp(apply_lowpass(run.current.to_numpy(), 8) / 20 + (delayed - 101_325) / 200)

    train, test = (np.concatenate(list(map(compute_emission, r))) for r in (RUNS[:4], RUNS[4:]))
    model = TessrRegressor(lags=True, evaluations=4000)
    model.fit(TRAIN[INPUTS], train, run_starts=TRAIN_STARTS)
    assert "exp(" in model.equation_
    assert np.std(model.predict(TEST[INPUTS], TEST_STARTS) - test) < 0.1 * test.std()
    tessr_codegen.export(model, tmp_path, name="sensor", precision="fixed", data=TRAIN[INPUTS])
    header = (tmp_path / "sensor.h").read_text()
    assert float(re.search(r"at most (\S+) \(proven", header)[1]) < 0.01 * np.ptp(train)


def test_each_run_is_predicted_from_a_reset(heat_model):
    expected = np.concatenate([heat_model.predict(run[INPUTS]) for run in RUNS[4:]])
    np.testing.assert_array_equal(heat_model.predict(TEST[INPUTS], TEST_STARTS), expected)
    assert heat_model.predict(TEST[INPUTS])[RUN_ROWS] != expected[RUN_ROWS]


def test_the_equation_is_a_file_that_predicts_the_same(heat_model, tmp_path):
    (tmp_path / "heat.eq").write_text(heat_model.equation_)
    result = tessr_codegen.predict(tmp_path / "heat.eq", RUNS[4]).prediction
    np.testing.assert_allclose(result, heat_model.predict(RUNS[4][INPUTS]), atol=0.01)


def test_an_earlier_equation_is_the_start_of_a_short_fit(heat_model):
    updated = fit_regressor("heat", evaluations=10, equations=heat_model.equation_)
    assert compute_relative_error(updated, "heat") < 0.02
    assert compute_relative_error(fit_regressor("heat", evaluations=10), "heat") > 0.1


def test_a_stateful_term_of_the_user_is_used_and_guarded():
    term = "lowpass(current**2, 30)/50 + 5000*log(delay(pressure, 7))"
    model = fit_regressor("heat", evaluations=1500, equations=term)
    assert "log(" in model.equation_
    assert compute_relative_error(model, "heat") < 0.05
    rows = pd.DataFrame([[3e38, -1.0], [np.nan, 1e5], [0, 1e5]], columns=INPUTS)
    assert np.isfinite(model.predict(rows)).tolist() == [True, False, True]


def test_a_seed_repeats_and_groups_equal_run_starts():
    model = TessrRegressor(lags=True, evaluations=300, n_jobs=1)
    model.fit(TRAIN[INPUTS], TRAIN["heat"], np.repeat(list("dcba"), RUN_ROWS), sample_period=0.5)
    assert model.equation_ == fit_regressor("heat", evaluations=300, n_jobs=2).equation_


def test_the_state_and_the_operations_stay_within_their_limits():
    model = fit_regressor("heat", evaluations=1500, max_ram=24, max_ops=9)
    assert 0 < compute_state_size(model.program_) <= 24
    assert 0 < model.operations_ <= 9


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"run_starts": [0, 2000]}, "from 0 to 1999"),
        ({"groups": np.arange(2000) % 2}, "consecutive rows"),
        ({"sample_period": 0}, "sample_period"),
    ],
)
def test_invalid_runs_are_refused(keywords, message):
    with pytest.raises(TessrError, match=message):
        TessrRegressor(lags=True).fit(TRAIN[INPUTS], TRAIN["heat"], **keywords)


def test_several_outputs_need_lags():
    with pytest.raises(TessrError, match="several need fit --method tessr --lags"):
        tessr_codegen.fit(TRAIN, "heat,charge")


@pytest.mark.slow
def test_two_outputs_share_one_export_within_the_cycle_limit(tmp_path):
    model, export = tmp_path / "model.json", tmp_path / "out"
    options = {"lags": True, "max_cycles": 500, "evaluations": 2000, "test": TEST}
    result = tessr_codegen.fit(TRAIN, "heat,charge", model, **options)
    assert result.inputs == tuple(INPUTS)
    tessr_codegen.export(model, export, name="sensor")
    assert tessr_codegen.verify(export, target=["cortex-m4f"], data=TEST).passed
    assert tessr_codegen.bench(export, target=["cortex-m4f"], max_cycles=500).passed
    predictions = tessr_codegen.predict(export, TEST).values
    for metrics, name in zip(result.test["outputs"], ["heat", "charge"], strict=True):
        rmse = np.sqrt(np.mean((predictions[f"prediction {name}"] - TEST[name]) ** 2))
        assert metrics["rmse"] == pytest.approx(rmse, rel=1e-3)
        assert rmse < 0.2 * TEST[name].std()

    steps = json.loads((export / "sensor.fit.json").read_text())["figures"]["steps"]
    pressure = steps["inputs"][1]
    response = dict(zip(steps["rows"], pressure["responses"][0], strict=True))
    assert response[20] - response[3] == pytest.approx(pressure["step"] / 20, rel=0.2)
    tessr_codegen.report(export, target=["host"])
    page = (export / "sensor.report.html").read_text()
    assert "Step responses of charge" in page
    assert page.count("One of 2 test runs") == 4
