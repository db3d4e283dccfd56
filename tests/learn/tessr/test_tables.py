import json
import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import linalg
from scipy.interpolate import RegularGridInterpolator
from sklearn.metrics import root_mean_squared_error

import tessr_codegen
from tessr_codegen.expressions.ast import make_column
from tessr_codegen.learn.tessr.tables import terms
from tessr_codegen.learn.tessr.tables.distillation import distil_ensemble
from tessr_codegen.learn.tessr.tables.network import (
    UNIT_COST,
    WEIGHT_COST,
    NetworkProblem,
    UnitNetwork,
    standardise_inputs,
)
from tessr_codegen.learn.tessr.tables.regression import BlockRegression
from tessr_codegen.learn.tessr.tables.screening import CandidateScreen
from tessr_codegen.learn.tessr.workers.task import Budget
from tessr_codegen.transforms.parameters import float_interpolation
from tests.support.tessr_fits import create_fast_regressor, create_sample, generate_uniform_rows

ROWS, TEST_ROWS = (generate_uniform_rows(1000, 3, seed=seed) for seed in (0, 1))
SURFACE = RegularGridInterpolator(
    (np.linspace(1, 5, 5),) * 2, np.random.default_rng(2).normal(size=(5, 5))
)


def compute_truth(rows):
    return SURFACE(rows[:, :2]) + np.sin(4 * rows[:, 2])


def create_frame():
    frame = pd.DataFrame(ROWS, columns=["speed [rpm]", "load [%]", "Öl/Temp"])
    noise = np.random.default_rng(3).normal(0, 0.05, len(ROWS))
    return frame.assign(**{"torque [Nm]": compute_truth(ROWS) + noise})


def compute_rmse(predictions):
    return np.sqrt(np.mean((predictions - compute_truth(TEST_ROWS)) ** 2))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")
    create_frame().to_csv(directory / "log.csv", index=False)
    options = {"engines": "none", "evaluations": 5000, "jobs": 1, "holdout": 0}
    return tessr_codegen.fit(directory / "log.csv", "torque", directory / "model.json", **options)


def test_without_a_budget_the_choice_is_short_and_a_larger_row_is_offered(fitted):
    assert fitted.operations <= 30
    assert "_axis" not in fitted.front[fitted.chosen]["equation"]
    assert any(f"--row {len(fitted.front) - 1}" in note for note in fitted.notes)


def test_a_row_with_tables_is_accurate_and_verifies(fitted, tmp_path):
    tessr_codegen.export(fitted.output, tmp_path, row=len(fitted.front) - 1)
    assert tessr_codegen.verify(tmp_path).passed
    rows = pd.DataFrame(TEST_ROWS, columns=fitted.inputs)
    short = compute_rmse(fitted.estimator.predict(rows))
    oracle = fitted.estimator.front_[-1].sensor.build_model().oracle
    assert compute_rmse(oracle(TEST_ROWS)["predict"].values[:, 0]) < min(0.25, short / 2)


def test_parameters_take_their_names_and_units_from_the_columns(fitted):
    text = fitted.front[-1]["equation"]
    assert re.search(r'^axis speed\w*_axis\d* = .*unit="rpm"', text, re.MULTILINE)
    assert re.search(r'^curve Ol_Temp_curve\d*\(.*unit="Nm"', text, re.MULTILINE)


def test_the_report_draws_each_table_with_all_training_rows(fitted, tmp_path):
    tessr_codegen.export(fitted.output, tmp_path / "out", row=len(fitted.front) - 1, name="sensor")
    tables = json.loads((tmp_path / "out/sensor.fit.json").read_text())["figures"]["tables"]
    declared = re.findall(r"^(?:curve|map) (\w+)", fitted.front[-1]["equation"], re.MULTILINE)
    assert sorted(table["name"] for table in tables) == sorted(declared)
    assert {np.sum(table["row_counts"]) for table in tables} == {len(ROWS)}
    tessr_codegen.report(tmp_path / "out", target="host")
    page = (tmp_path / "out/sensor.report.html").read_text()
    assert all(re.search(f"(Curve|Map) {name}<", page) for name in declared)


@pytest.mark.slow
def test_a_budget_is_used_and_holds_in_bench(tmp_path):
    limits = {"max_cycles": 300, "max_flash": 1500}
    model = create_fast_regressor(evaluations=3000, **limits).fit(ROWS, compute_truth(ROWS))
    tessr_codegen.export(model, tmp_path, name="s")
    assert tessr_codegen.bench(tmp_path, **limits).passed
    assert compute_rmse(model.predict(TEST_ROWS)) < 0.35
    assert model.front_[model.chosen_].flash > limits["max_flash"] / 2


@pytest.mark.slow
def test_a_seed_and_a_number_of_evaluations_repeat_the_tables():
    first, second = (
        create_fast_regressor(evaluations=2000).fit(ROWS, compute_truth(ROWS)).front_[-1].sensor
        for _ in range(2)
    )
    assert first.declarations
    assert (first.equation, first.declarations) == (second.equation, second.declarations)


@pytest.mark.slow
def test_a_network_fits_a_ridge_function_that_tables_cannot(tmp_path):
    rows, test_rows = (generate_uniform_rows(1500, 6, -1, 1, seed) for seed in (0, 1))
    weights = np.array([1.5, -1, 1, 0.8, -1.2, 1])
    target = np.sin(rows @ weights) + np.random.default_rng(2).normal(0, 0.1, len(rows))
    model = create_fast_regressor(evaluations=6000, max_cycles=400).fit(rows, target)
    assert root_mean_squared_error(np.sin(test_rows @ weights), model.predict(test_rows)) < 0.1
    tessr_codegen.export(model, tmp_path / "float", name="s")
    assert tessr_codegen.bench(tmp_path / "float", max_cycles=400).passed
    assert np.isfinite(model.predict(np.random.default_rng(3).choice([-3e38, 3e38], (50, 6)))).all()
    tessr_codegen.export(model, tmp_path / "fixed", name="s", precision="fixed", data=rows)
    assert tessr_codegen.verify(tmp_path / "fixed").passed


@pytest.mark.slow
def test_a_fitted_row_with_tables_is_calibratable_in_fixed_point(fitted, tmp_path):
    options = {"precision": "fixed", "calibratable": True, "target": "cortex-m0plus"}
    options |= {"data": create_frame().set_axis([*fitted.inputs, "torque"], axis=1)}
    result = tessr_codegen.export(fitted.output, tmp_path, row=len(fitted.front) - 1, **options)
    maps = [parameter for parameter in result.program.parameters if parameter.kind == "map"]
    assert maps
    assert all(table.is_calibratable and table.limits for table in maps)
    assert tessr_codegen.verify(tmp_path, target="cortex-m0plus").passed


@pytest.mark.slow
def test_a_model_with_units_stays_monotone():
    rows = generate_uniform_rows(1000, 5, -1, 1)
    target = np.sin(rows[:, 1:] @ [1.5, -1, 1, 1.2]) + rows[:, 0] + 0.3 * np.sin(6 * rows[:, 0])
    model = create_fast_regressor(evaluations=5000, max_cycles=500, increasing=["x0"])
    assert "/(1 + (" in model.fit(rows, target).equation_
    grid = np.repeat(generate_uniform_rows(20, 5, -2, 2, seed=1), 100, axis=0)
    grid[:, 0] = np.tile(np.linspace(-3, 3, 100), 20)
    assert np.diff(model.predict(grid).reshape(20, 100)).min() > -1e-5
    assert model.score(rows, target) > 0.9


def test_labels_beyond_the_training_range_follow_the_equation():
    target = 3 * ROWS[:, 0] + np.sin(4 * ROWS[:, 2])
    base = create_fast_regressor(max_ops=2, evaluations=300).fit(ROWS, target).front_[-1]
    budget, rng = Budget(evaluations=1).start(), np.random.default_rng(0)
    labelled = distil_ensemble(
        create_sample(ROWS, target), base, [], budget, rng, lambda: False
    ).sample
    speed, _, temperature = labelled.columns
    is_outer = (speed > 5.5) & (temperature > 1) & (temperature < 5)
    expected = 3 * speed + np.sin(4 * temperature)
    assert is_outer.sum() >= 5
    assert np.abs(labelled.target - expected)[is_outer].mean() < 0.3  # holding would give over 1.5


def test_the_network_jacobian_matches_differences():
    inputs = standardise_inputs(ROWS.T, ROWS.T).astype(float)
    network = UnitNetwork.create_random(3, len(inputs), np.random.default_rng(0))
    network.is_active[0, 2] = network.is_active[-1, 1] = False
    differences = []
    for index in zip(*np.nonzero(network.is_active), strict=True):
        step = np.zeros(network.weights.shape)
        step[index] = 1e-6
        high, low = (replace(network, weights=network.weights + s) for s in (step, -step))
        differences.append((high.predict(inputs) - low.predict(inputs)) / 2e-6)
    np.testing.assert_allclose(network.compute_jacobian(inputs), differences, atol=1e-5)


def test_pruning_keeps_the_inputs_that_matter():
    rows = generate_uniform_rows(500, 6)
    inputs = standardise_inputs(rows.T, rows.T)
    problem = NetworkProblem(inputs, 1 / (1 + (inputs[2] - inputs[5]) ** 2))
    network = UnitNetwork.create_random(4, len(inputs), np.random.default_rng(0))
    network = problem.prune_network(problem.fit_weights(network, 30), UNIT_COST + 2 * WEIGHT_COST)
    assert np.flatnonzero(network.is_active[0, 1:-1]).tolist() == [1, 4]
    assert root_mean_squared_error(problem.target, network.predict(inputs)) < 0.01


def test_an_even_axis_is_compiled_without_its_breakpoints():
    values = np.random.default_rng(0).uniform(993.3, 1033.7, 400)
    axes = terms.create_even_axes(0, values, values)
    assert [axis.size for axis in axes] == [33, 65, 129, 257, 513]
    for axis in axes:
        assert axis.points[0] <= values.min() < values.max() <= axis.points[-1]
        assert float_interpolation._is_even(axis.points.astype(np.float32))


def test_screening_fine_axes_takes_little_memory_and_finds_the_input():
    columns = generate_uniform_rows(3000, 8).T
    axes = [a for k, x in enumerate(columns) for a in terms.create_even_axes(k, x, x)]
    factors = [terms.Factor.from_values(make_column(0), columns[0])]
    tracemalloc.start()
    screen = CandidateScreen(factors, axes, 3000)
    scores = screen.compute_scores(np.sin(20 * columns[5]))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert screen.terms[scores.argmax()].columns == {5}
    assert peak_bytes < 40e6  # one dense matrix of these functions takes 96 MB


def test_the_incremental_validation_equals_separate_ridge_fits():
    sample = create_sample(ROWS, compute_truth(ROWS))
    first, second = (terms.create_axes(k, ROWS[:, k])[1] for k in (0, 1))
    factor = terms.Factor.from_values(make_column(2), ROWS[:, 2])
    regression, penalties = BlockRegression(sample), [np.zeros((1, 1))]
    for bases in ((factor,), (first, second), (factor, first)):
        extension = regression.validate_term(terms.Term(bases))
        regression.add_term(extension)
        penalties.append(extension.penalty)
    x, y = (
        np.column_stack([np.interp(a.argument, a.points, hat) for hat in np.eye(a.size)])
        for a in (first, second)
    )
    z = factor.values[:, None]
    design = np.hstack([z**0, z, (x[:, :, None] * y[:, None]).reshape(len(z), -1), z * x])
    target, errors = regression.target, []
    for test in np.split(np.arange(len(z)), 5):
        train = np.delete(design, test, axis=0)
        matrix = train.T @ train + linalg.block_diag(*penalties)
        weights = np.linalg.solve(matrix, train.T @ np.delete(target, test))
        errors += list(target[test] - design[test] @ weights)
    assert regression.validation_error == pytest.approx(np.mean(np.square(errors)), rel=1e-4)


def test_values_that_differ_only_by_subnormal_noise_share_a_breakpoint():
    values = np.r_[np.linspace(0, 1e-38, 500), np.linspace(1, 80, 500)]
    for axis in terms.create_axes(0, values):
        assert (axis.points[0], axis.points[-1]) == (0, 80)
        assert np.diff(axis.points).min() >= 0.01
