"""The block filters against SciPy, and the analytic derivatives against finite differences."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from tessr_codegen.expressions.printer import format_equations
from tessr_codegen.learn.tessr.dynamics.formatting import EquationWriter
from tessr_codegen.learn.tessr.dynamics.jacobian import Linearization
from tessr_codegen.learn.tessr.dynamics.network import Network
from tessr_codegen.learn.tessr.dynamics.optimizer import Objective
from tessr_codegen.learn.tessr.dynamics.sample import SequenceSample
from tessr_codegen.learn.tessr.dynamics.simulation import Simulation
from tessr_codegen.learn.tessr.dynamics.sources import Recording, Source
from tessr_codegen.learn.tessr.dynamics.timeline import Timeline
from tessr_codegen.learn.tessr.dynamics.user_equations import parse_network
from tessr_codegen.modeling.oracles.equation import compute_expected_output

RUN_STARTS = [0, 150, 157, 300]


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(0)
    inputs = pd.DataFrame(rng.normal([3, 101_325], [2, 90], (500, 2)), columns=["a", "p [Pa]"])
    targets = pd.DataFrame(rng.normal(40, 5, (500, 2)), columns=["y", "z"])
    targets.iloc[::3, 1] = np.nan
    return SequenceSample(Recording(inputs, targets, RUN_STARTS, 0.1), 10_000)


def create_network(sample, delays=(0, 3, 1, 0, 0)):
    rng = np.random.default_rng(0)
    sources = [Source("input", (0,)), Source("input", (1,)), Source("product", (0, 1))]
    sources += [Source("integral", (0,)), Source("start")]
    return Network(
        np.array(list(map(sample.recording.sources.index, sources))),
        np.array(delays, float),
        np.array([0, 4.0, 0, 0, 30]),
        rng.normal(size=(2, 5)),
        rng.normal(size=2),
        np.array([0, 0, 1]),
        np.array([0, 90.0, 2]),
        0.1 * rng.normal(size=(3, 7)),
        0.1 * rng.normal(size=2),
        np.array([0.6, 0, -0.9]),
    )


@pytest.mark.parametrize("tau", [0.3, 7, 1e5])
def test_a_block_filter_matches_scipy_in_each_run(tau):
    values = np.random.default_rng(0).normal(size=500)
    timeline = Timeline(list(zip(RUN_STARTS, [*RUN_STARTS[1:], 500], strict=True)))
    decay = np.exp(-1 / tau)
    expected = [
        lfilter([1 - decay], [1, -decay], run - run[0]) + run[0]
        for run in np.split(values, RUN_STARTS[1:])
    ]
    result = timeline.filter_signal(values[timeline.rows].astype(np.float32), tau)
    np.testing.assert_allclose(result[~timeline.is_padding], np.concatenate(expected), atol=2e-6)


def test_the_gradient_and_the_jacobian_match_finite_differences(sample):
    network, weights = create_network(sample, delays=(0.5, 3.5, 1.5, 0.5, 0.5)), np.array([1, 2.0])
    mask = network.create_mask()
    linearization = Linearization(Simulation(network, sample), mask, weights)
    scales = np.sqrt(sample.is_measured * (weights / sample.counts)[:, None])
    for row, step in enumerate(0.002 * np.eye(len(mask))[mask]):
        high, low = (Simulation(network.apply_step(s, 9, 1e6), sample) for s in (step, -step))
        expected_gradient = weights @ (high.errors - low.errors) / 0.008
        assert linearization.gradient[row] == pytest.approx(expected_gradient, abs=3e-4)
        expected = scales * (high.outputs - low.outputs) / 0.004
        np.testing.assert_allclose(linearization.jacobian[row], expected, atol=1e-4)


def test_removing_a_constant_unit_before_a_link_keeps_the_outputs(sample):
    network = create_network(sample)
    network.hidden[0] = 0
    reduced = network.remove_unused()
    assert reduced.unit_count == 1
    expected = Simulation(network, sample).outputs
    np.testing.assert_allclose(Simulation(reduced, sample).outputs, expected, atol=1e-5)


def test_the_penalty_gradient_of_time_constants_matches_finite_differences(sample):
    network, objective = create_network(sample), Objective(np.ones(2), 0.01, slow_tau=20)
    mask = np.zeros(len(network.flatten_parameters()), bool)
    fields = network.split_vector(mask)
    fields.feature_taus[:], fields.channel_taus[:] = network.feature_taus, network.channel_taus
    expected = []
    for step in 1e-4 * np.eye(len(mask))[mask]:
        high, low = (network.apply_step(change, 9, 1e6) for change in (step, -step))
        change = objective.compute_penalties(high) - objective.compute_penalties(low)
        expected.append(change @ network.flatten_parameters() ** 2 / 4e-4)
    np.testing.assert_allclose(objective.differentiate_by_taus(network)[mask], expected, rtol=1e-5)


def test_the_printed_equation_computes_the_network_and_parses_back_to_it(sample):
    simulation, recording = Simulation(create_network(sample), sample), sample.recording
    equations = EquationWriter(simulation, margin=5).write_equations()
    runs = np.split(recording.rows, RUN_STARTS[1:])
    result = np.concatenate([compute_expected_output(equations, run).values for run in runs])
    means, scales = np.transpose([(item.mean, item.scale) for item in recording.target_statistics])
    expected = simulation.outputs[:, ~sample.timeline.is_padding].T * scales + means
    np.testing.assert_allclose(result, expected, atol=1e-3)
    parsed = Simulation(parse_network(format_equations(equations), recording), sample)
    np.testing.assert_allclose(parsed.outputs, simulation.outputs, atol=1e-3)
