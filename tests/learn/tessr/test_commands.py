import json
import re

import numpy as np
import pandas as pd
import pytest

import tessr_codegen
from tessr_codegen import TessrError
from tessr_codegen.data.simulation import TARGET, simulate_turbo_diesel
from tests.support.tessr_fits import generate_uniform_rows

FAST_OPTIONS = {"engines": ["none"], "evaluations": 300}
USER_EQUATION = 'sin(2*"air flow")*load'


def create_log(gain=3.0):
    frame = pd.DataFrame(generate_uniform_rows(), columns=["air flow", "load", "spare"])
    return frame.assign(speed=gain * np.sin(2 * frame["air flow"]) * frame["load"] + 10)


@pytest.fixture(scope="module")
def fit_result(tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "model.json"
    return tessr_codegen.fit(create_log(), "speed", path, equation=[USER_EQUATION], **FAST_OPTIONS)


def test_a_users_equation_is_calibrated_and_joins_the_front(fit_result):
    assert 'sin(2*"air flow")' in fit_result.equation
    assert fit_result.test["rmse"] < 1e-5


def test_update_starts_from_the_earlier_equations(fit_result):
    # No engine or mutation generates a sine, so it can only come from the earlier model.
    updated = tessr_codegen.fit(
        create_log(gain=7), "speed", update=fit_result.output, **FAST_OPTIONS
    )
    assert updated.test["rmse"] < 1e-4
    assert tessr_codegen.fit(create_log(gain=7), "speed", **FAST_OPTIONS).test["rmse"] > 0.1


def test_update_refuses_data_without_the_earlier_inputs(fit_result):
    renamed = create_log().set_axis(["a", "b", "c", "speed"], axis=1)
    with pytest.raises(TessrError, match="absent or constant"):
        tessr_codegen.fit(renamed, "speed", update=fit_result.output, **FAST_OPTIONS)


def test_export_chooses_another_row_without_refitting(fit_result, tmp_path):
    for row in (0, 1):
        program = tessr_codegen.export(fit_result.output, tmp_path / str(row), row=row).program
        assert program.equations == (fit_result.front[row]["equation"],)
    assert fit_result.chosen > 1


@pytest.mark.slow
def test_a_flash_limit_selects_a_cheaper_row_that_verifies(fit_result, tmp_path):
    tessr_codegen.export(fit_result.output, tmp_path / "chosen", name="s")
    limit = tessr_codegen.bench(tmp_path / "chosen").cores[0].flash - 20
    for index, model in enumerate((fit_result.output, fit_result.estimator)):
        directory = tmp_path / str(index)
        result = tessr_codegen.export(model, directory, name="s", max_flash=limit)
        row = int(re.match(r"Row (\d+)", next(n for n in result.notes if "Row " in n))[1])
        assert row < fit_result.chosen
        assert tessr_codegen.bench(directory, max_flash=limit).passed
        assert tessr_codegen.verify(directory, model=model).passed
    with pytest.raises(TessrError, match="over --max-flash"):
        tessr_codegen.export(fit_result.output, tmp_path, row=row + 1, max_flash=limit)


def test_fit_and_export_produce_verified_c_from_a_log(tessr, tmp_path):
    create_log().to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "physics.eq").write_text(f"_wave = {USER_EQUATION}\nspeed = 2*_wave\n")
    model = tmp_path / "model.json"
    status, stdout, _ = tessr(
        *("fit", tmp_path / "log.csv", "--predict", "speed", "-o", model, "--json"),
        *("--engines", "itea", "--evaluations", 300, "--equation", tmp_path / "physics.eq"),
    )
    result = json.loads(stdout)
    assert (status, result["operations"]) == (0, 5)
    assert result["test"]["r2"] > 0.999999
    assert [level["snr_db"] for level in result["noise"]] == [30, 20, 10]
    assert tessr("export", model, "-o", tmp_path / "out")[0] == 0
    assert tessr("verify", tmp_path / "out")[0] == 0


def test_the_simulated_turbo_is_plausible_and_lags_the_load():
    frame = simulate_turbo_diesel(5000)
    assert frame[TARGET].between(0, 140_000).all()
    assert frame["boost_pressure"].between(85, 420).all()
    correlations = [frame[TARGET].corr(frame["throttle_position"].shift(k)) for k in range(-20, 21)]
    assert np.argmax(correlations) > 20
    assert frame.equals(simulate_turbo_diesel(5000))


def test_the_demo_does_not_overwrite_a_users_file(tessr, tmp_path):
    (tmp_path / "simulated_turbo.csv").write_text("mine")
    assert tessr("demo", "-o", tmp_path)[0] == 2
    assert (tmp_path / "simulated_turbo.csv").read_text() == "mine"


@pytest.mark.slow
def test_the_demo_fits_exports_verifies_and_measures(tessr, tmp_path):
    status, stdout, _ = tessr("demo", "-o", tmp_path, "--json")
    result = json.loads(stdout)
    assert (status, result["passed"], len(result["verified_on"])) == (0, True, 3)
    assert "simulated" in result["data"]
    equation, _, trees, _ = result["exports"]
    assert equation["rmse"] < 2000
    assert 10 * equation["costs"][0]["mean_cycles"] < trees["costs"][0]["mean_cycles"]
