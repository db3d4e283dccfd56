import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import tessr_codegen
from tessr_codegen import TessrError
from tessr_codegen.expressions.declarations import collect_parameters
from tessr_codegen.ir.parameters import Parameter
from tessr_codegen.learn.tessr.structure.sensitivity import RunEvaluator
from tests.support.tessr_fits import create_fast_regressor, generate_uniform_rows, parse_tree

ROWS = generate_uniform_rows(800, 3)
NOISE = np.random.default_rng(1).normal(0, 0.02, len(ROWS))


def get_parameters(model):
    return {p.name: p for p in collect_parameters([model.front_[model.chosen_].tree])}


def test_constants_and_a_curve_are_recovered_inside_a_product():
    text = """unknown constant k, unit="1/s"
    unknown axis a, points=15
    unknown curve f(a)
    y = 2*x0*f(x1)*exp(-k*x2)"""
    target = 2 * ROWS[:, 0] * (2 + np.sin(ROWS[:, 1])) * np.exp(-0.3 * ROWS[:, 2])
    model = create_fast_regressor(equations=text).fit(ROWS, target + NOISE)
    k, a, f = (get_parameters(model)[name] for name in "kaf")
    assert model.equation_ == "2*x0*f(x1)*exp(-k*x2)"
    assert (k.values[0], k.unit) == (pytest.approx(0.3, abs=0.003), "1/s")
    assert a.values.size == 15
    np.testing.assert_allclose(f.values, 2 + np.sin(a.values), atol=0.04)


def test_a_map_on_known_axes_keeps_them_and_its_limits():
    text = "axis a = [1, 2, 5]\nunknown map m(a, a), limits=[0, 20]\ny = m(x0, x1)"
    model = create_fast_regressor(equations=text).fit(ROWS, ROWS[:, 0] * ROWS[:, 1])
    table = get_parameters(model)["m"]
    assert [axis.values.tolist() for axis in table.axes] == [[1, 2, 5]] * 2
    assert table.values.max() == 20
    assert table.values[1, 1] == pytest.approx(4, abs=1)


def test_a_curve_of_a_fitted_argument_covers_that_argument():
    text = "unknown constant k\nunknown curve f\ny = f(x0 + k*x1)"
    target = np.tanh((ROWS[:, 0] + 3 * ROWS[:, 1] - 12) / 4)
    model = create_fast_regressor(equations=text).fit(ROWS, target + NOISE)
    assert get_parameters(model)["k"].values[0] == pytest.approx(3, rel=0.03)
    assert model.score(ROWS, target) > 0.999


def test_a_time_constant_is_fitted_in_seconds_over_separate_runs(tmp_path):
    rng, gain, runs = np.random.default_rng(0), 1 - np.exp(-0.1 / 2.5), []
    for index in range(2):
        load = np.repeat(rng.uniform(0, 3, 30), 20)
        heat = 20 + 5 * load**2
        measured = heat[0] + lfilter([gain], [1, gain - 1], heat - heat[0])
        measured[5::7] = np.nan
        runs.append(tmp_path / f"run{index}.csv")
        columns = {"time [s]": 0.1 * np.arange(600), "load": load, "temperature": measured}
        pd.DataFrame(columns).to_csv(runs[-1], index=False)
    text = "unknown constant tau\nunknown curve heat\ntemperature = lowpass(heat(load), tau)"
    result = tessr_codegen.fit(runs, "temperature", tmp_path / "m.json", equation=text, holdout=0)
    assert get_parameters(result.estimator)["tau"].values[0] == pytest.approx(2.5, rel=0.01)
    assert result.train["rmse"] < 0.1
    tessr_codegen.export(tmp_path / "m.json", tmp_path / "out")
    assert tessr_codegen.verify(tmp_path / "out").passed


@pytest.mark.parametrize(
    "call",
    ["delay({}, 3)", "rate({})", "moving_mean({}, 4)", "lowpass({}, k)", "integral({}, -2, 2)"],
)
def test_the_derivatives_through_each_filter_match_differences(call):
    tree = parse_tree("unknown constant k\ny = " + call.format("sin(k*x0)"))
    evaluator = RunEvaluator(ROWS.T, (0, 300, len(ROWS)), 0.5)

    def evaluate_at(value):
        return evaluator.evaluate_tree(
            tree, {"k": Parameter("k", "constant", np.array([value]))}, "k"
        )

    differences = (evaluate_at(2 + 1e-7)[0] - evaluate_at(2 - 1e-7)[0]) / 2e-7
    np.testing.assert_allclose(evaluate_at(2.0)[1]["k"][:, 0], differences, atol=1e-4)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"equations": "unknown constant n\ny = delay(x0, n)"}, "only tau"),
        ({"equations": "unknown constant k\na = k*x0\nb = a*x1"}, "2 outputs"),
        ({"equations": "unknown constant k\ny = k*log(x0 - 3)"}, "not finite"),
        ({"equations": ["unknown constant k\ny = k*x0", "x1"]}, "only --equation"),
        ({"equations": "unknown constant k\ny = k*x0", "lags": True}, "--lags"),
        ({"equations": "unknown constant k\ny = k*x0", "max_ops": 0}, "within the cap"),
        ({"equations": "unknown constant k\ny = k*x0", "decreasing": "x0"}, "proven monotone"),
        ({"equations": "unknown axis a, points=99\nunknown map m(a, a)\ny = m(x0, x1)"}, "limits"),
    ],
)
def test_a_structure_that_cannot_be_fitted_is_refused(parameters, message):
    with pytest.raises(TessrError, match=message):
        create_fast_regressor(**parameters).fit(ROWS, ROWS[:, 0])
