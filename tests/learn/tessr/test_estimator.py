import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from sklearn.utils.estimator_checks import check_estimator

import tessr_codegen
from tessr_codegen import TessrError
from tessr_codegen.data import simulation
from tessr_codegen.learn.tessr.training_data import prepare_training_data
from tessr_codegen.modeling.import_options import ImportOptions
from tests.support.builds import CORES, assert_matches_interpreter, assert_same_bits, run_c
from tests.support.tessr_fits import (
    create_fast_regressor,
    evaluate_with_numpy,
    generate_uniform_rows,
)

ROWS = generate_uniform_rows(400, 4, [1, 1, 1, 99], [5, 5, 5, 102])
FORMULA = "20*x0/x1 + 9*log(x2) + 4*x3"
TARGET = evaluate_with_numpy(FORMULA, ROWS) + np.random.default_rng(1).normal(0, 0.3, len(ROWS))


def create_extreme_rows(input_count=4):
    magnitudes = np.array([0, 1e-45, 1e-20, 1, 100, 1e20, 3.4e38])
    values = np.concatenate([magnitudes, -magnitudes])
    return np.random.default_rng(0).choice(values, (3000, input_count)).astype(np.float32)


@pytest.fixture(scope="module")
def model():
    return create_fast_regressor(evaluations=8000, n_jobs=2).fit(ROWS, TARGET)


def test_the_default_search_recovers_a_formula_from_noisy_data(model):
    test_rows = generate_uniform_rows(400, 4, [1, 1, 1, 98], [5.5, 7, 8, 103], seed=5)
    assert np.abs(model.predict(test_rows) - evaluate_with_numpy(FORMULA, test_rows)).max() < 1
    assert model.operations_ <= 9


def test_the_printed_equation_is_what_predict_computes(model):
    np.testing.assert_allclose(
        model.predict(ROWS), evaluate_with_numpy(model.equation_, ROWS), rtol=1e-5
    )


def test_the_front_counts_as_sympy_does_and_improves_with_each_row(model):
    equations = [row for row in model.front_ if row.base_size is None]
    counts = [sympy.count_ops(sympy.sympify(row.equation)) for row in equations]
    assert counts == [row.operations for row in equations] == sorted(set(counts))
    assert np.all(np.diff([row.rmse for row in equations]) < 0)


def test_every_row_is_finite_and_bounded_for_every_finite_input(model):
    width = np.ptp(TARGET) * 0.3501
    for row in range(len(model.front_)):
        oracle = model.to_model(ImportOptions(row=row)).oracle
        predictions = oracle(create_extreme_rows())["predict"].values
        assert np.all((predictions >= TARGET.min() - width) & (predictions <= TARGET.max() + width))
    assert np.isfinite(model.predict(np.full((1, 4), 1e300))).all()


def test_a_divisor_near_zero_is_clamped_by_its_guard(model):
    rows = np.array([[2, x1, 2, 100] for x1 in (1e-9, 0, -3, ROWS[:, 1].min() / 2)])
    np.testing.assert_allclose(
        model.predict(rows), evaluate_with_numpy(FORMULA, rows[3:])[0], rtol=0.01
    )


def test_an_input_with_a_narrow_range_is_clamped(model):
    low = 2 * ROWS[:, 3].min() - ROWS[:, 3].max()
    outside, at_bound = model.predict(np.array([[2, 2, 2, 75], [2, 2, 2, low]]))
    assert outside == at_bound


def test_nan_in_any_used_input_gives_nan(model):
    rows = np.where(np.eye(4), np.nan, ROWS[:4])
    assert np.isnan(model.predict(rows)).all()


def test_nan_propagates_through_a_user_condition():
    formula = "where(x0 > 3, x1, x2**2)"
    target = np.where(ROWS[:, 0] > 3, ROWS[:, 1], ROWS[:, 2] ** 2)
    model = create_fast_regressor(equations=formula, evaluations=100).fit(ROWS, target)
    np.testing.assert_allclose(model.predict(ROWS), target, rtol=1e-5)
    assert np.isnan(model.predict(np.where(np.eye(4), np.nan, ROWS[:4]))[:3]).all()


def test_the_c_is_bit_identical_to_predict(model, tmp_path):
    rows = np.vstack([ROWS, create_extreme_rows()[:300], np.where(np.eye(4), np.nan, ROWS[:4])])
    tessr_codegen.export(model, tmp_path, name="sensor")
    for target in ("host", "cortex-m4f"):
        results = run_c(tmp_path, rows.astype(np.float32), target)["predict"][:, 0]
        assert_same_bits(results, model.predict(rows))


@pytest.mark.slow
def test_the_c_matches_the_interpreter_on_every_core(model):
    assert_matches_interpreter(model.program_, create_extreme_rows()[:300], targets=CORES)


def test_a_pickled_model_predicts_the_same(model):
    assert_same_bits(pickle.loads(pickle.dumps(model)).predict(ROWS), model.predict(ROWS))


def test_max_ops_selects_the_best_equation_within_the_limit():
    model = create_fast_regressor(max_ops=4).fit(ROWS, TARGET)
    assert sympy.count_ops(sympy.sympify(model.equation_)) <= 4
    assert model.chosen_ == len(model.front_) - 1 > 0


@pytest.mark.slow
def test_max_cycles_is_satisfied_in_bench(tmp_path):
    model = create_fast_regressor(max_cycles=55, max_ops=10).fit(ROWS, TARGET)
    tessr_codegen.export(model, tmp_path, name="sensor")
    assert tessr_codegen.bench(tmp_path, max_cycles=55).passed
    assert model.front_[model.chosen_].cycles == tessr_codegen.bench(tmp_path).cores[0].bound_cycles
    assert model.front_[-1].cycles > 55
    assert model.score(ROWS, TARGET) > 0.5


def test_an_input_that_was_constant_is_never_used():
    rows = np.column_stack([ROWS[:, 0], np.full(len(ROWS), 100.0)])
    model = create_fast_regressor(equations="x0**2/x1", evaluations=300).fit(
        rows, rows[:, 0] ** 2 + 100
    )
    assert not any("x1" in row.equation for row in model.front_)
    assert model.predict([[2, 75]]) == pytest.approx(104)


def test_a_trend_is_extrapolated_beyond_the_training_range():
    time = np.linspace(1, 10, 300)[:, None]
    model = create_fast_regressor(evaluations=200).fit(time[:180], time[:180, 0] ** 2)
    np.testing.assert_allclose(model.predict(time), time[:, 0] ** 2, rtol=1e-4)


def test_spurious_improvements_on_autocorrelated_data_are_excluded_from_the_front():
    random_walks = np.random.default_rng(0).normal(size=(2000, 7)).cumsum(axis=0)
    model = create_fast_regressor(max_ops=30).fit(
        random_walks[:, :6], random_walks[:, 0] + 0.1 * random_walks[:, 6]
    )
    assert model.operations_ <= 15


@pytest.mark.parametrize("seed", [0, 2])
def test_an_equation_that_fits_the_drift_of_a_short_log_is_not_chosen(seed):
    log = simulation.simulate_turbo_diesel(4000, seed=5)
    speed, rows = log.pop(simulation.TARGET).to_numpy(), log.to_numpy()
    model = create_fast_regressor(max_ops=30, evaluations=8000, random_state=seed).fit(
        rows[:480], speed[:480]
    )
    assert model.score(rows[480:1000], speed[480:1000]) > 0.95


def test_a_low_frequency_effect_does_not_truncate_the_front():
    rng = np.random.default_rng(0)
    season = 2 + np.sin(np.linspace(0, 12, 3000))
    rows = np.column_stack([rng.normal(size=(3000, 6)), season])
    fast = rows[:, :6] @ [3, 1.1, 0.3, 0.27, 0.24, 0.22]
    model = create_fast_regressor(max_ops=30).fit(rows, fast + season + rng.normal(size=3000))
    assert all(f"x{index}" in model.equation_ for index in range(7))


def test_a_constant_target_gives_that_constant():
    model = create_fast_regressor().fit(ROWS, np.full(len(ROWS), 2.5))
    assert (model.equation_, model.predict(ROWS[:1])) == ("2.5", 2.5)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_fit_is_scale_invariant(scale):
    target = evaluate_with_numpy("x0*x1 + 3*x2", ROWS) / scale
    assert create_fast_regressor().fit(ROWS * scale, target).score(ROWS * scale, target) > 0.99999


def test_validation_blocks_hold_whole_groups():
    groups = np.arange(len(ROWS)) % 10
    sample = prepare_training_data(
        ROWS, groups.astype(float), list("abcd"), "y", groups
    ).final_sample
    blocks = [set(block) for block in np.split(sample.target, sample.block_edges[1:-1])]
    assert sum(map(len, blocks)) == 10
    assert len(blocks) == 5


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"seconds": 1}, "not both"),
        ({"evaluations": 0}, "--evaluations"),
        ({"engines": ["operan"]}, "choose from operon"),
        ({"search": "best"}, "--search"),
        ({"target": "z80"}, "z80"),
        ({"target": "host"}, "no cycle model"),
        ({"max_lag": 8}, "only with --lags"),
        ({"max_ops": 5, "accuracy_weight": 0.5}, "do not apply"),
        ({"accuracy_weight": 2}, "from 0 to 1"),
        ({"n_jobs": 0}, "--jobs"),
        ({"search": "paper"}, "from 1 to 12"),
        ({"equations": "2*spead"}, 'did you mean "speed"'),
        ({"equations": "log(speed - 3)"}, "not finite"),
        ({"equations": "__import__('os')"}, "cannot be used"),
        ({"equations": "a = speed*speed\n" + "b = " + "+".join(["a"] * 99)}, "over 200"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, message):
    frame = pd.DataFrame(ROWS, columns=["speed", "b0", "c", "d"])
    with pytest.raises(TessrError, match=message):
        create_fast_regressor(**parameters).fit(frame, TARGET)


@pytest.mark.slow
def test_the_estimator_passes_scikit_learn_checks():
    results = check_estimator(
        create_fast_regressor(evaluations=20, max_ops=6), on_skip=None, on_fail=None
    )
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert len(results) > 40
