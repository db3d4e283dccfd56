"""The weights of a search's rounds, the trimmed mean over the folds, and the final targets."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from tessr_codegen.learn.tessr.convex_weights import minimize_on_simplex
from tessr_codegen.learn.tessr.dynamics.distillation import winsorize_targets
from tessr_codegen.learn.tessr.dynamics.ensemble import Ensemble
from tessr_codegen.learn.tessr.dynamics.network import Network
from tessr_codegen.learn.tessr.dynamics.sample import SequenceSample
from tessr_codegen.learn.tessr.dynamics.search import Round
from tessr_codegen.learn.tessr.dynamics.simulation import Simulation
from tessr_codegen.learn.tessr.dynamics.sources import Recording

ROW_COUNT = 640


def create_round(offsets, residuals):
    networks = [Network.create_constant(1) for _ in offsets]
    for network, offset in zip(networks, offsets, strict=True):
        network.offsets[:] = offset
    return Round(tuple(networks), residuals[None])


def predict_constant(rounds):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)), columns=["u", "y"])
    sample = SequenceSample(Recording(table[["u"]], table[["y"]], [0], None), ROW_COUNT)
    return Ensemble.from_searches([rounds], rng).predict(sample, sample)[0, 0]


def test_convex_weights_match_a_constrained_optimizer():
    residuals = np.random.default_rng(0).normal(size=(5, 8)) * [[1], [2], [0.5], [9], [1]]
    gram = residuals @ residuals.T
    constraint = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    expected = minimize(
        lambda weights: weights @ gram @ weights,
        np.full(5, 0.2),
        bounds=[(0, 1)] * 5,
        constraints=constraint,
        tol=1e-12,
    )
    np.testing.assert_allclose(minimize_on_simplex(gram), expected.x, atol=1e-4)


def test_one_rare_event_does_not_outweigh_a_gain_on_all_other_rows():
    worse, better = np.random.default_rng(1).normal(size=(2, ROW_COUNT)) * [[1], [0.2]]
    worse[5], better[5] = 40, 55
    assert np.mean(better**2) > np.mean(worse**2)
    assert predict_constant([create_round([0], worse), create_round([1], better)]) > 0.7


def test_one_fold_that_is_far_off_is_left_out():
    residuals = np.random.default_rng(2).normal(size=ROW_COUNT)
    assert predict_constant([create_round([0.5, 0.5, -2.5, 0.5], residuals)]) == 0.5


def test_the_final_targets_keep_ordinary_residuals_and_clip_a_rare_event():
    table = pd.DataFrame(
        np.random.default_rng(3).uniform(-1, 1, (ROW_COUNT, 2)), columns=["u", "y"]
    )
    table.loc[7, "y"] = 20
    sample = SequenceSample(Recording(table[["u"]], table[["y"]], [0], None), ROW_COUNT)
    targets = winsorize_targets(Simulation(Network.create_constant(1), sample)).targets[0]
    assert np.flatnonzero(targets != sample.targets[0]).tolist() == [7]
    assert 0 < targets[7] < sample.targets[0, 7] / 5
