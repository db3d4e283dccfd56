"""Levenberg-Marquardt on the simulated outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.dynamics.jacobian import Linearization
from tessr_codegen.learn.tessr.dynamics.network import Network
from tessr_codegen.learn.tessr.dynamics.sample import SequenceSample
from tessr_codegen.learn.tessr.dynamics.simulation import Simulation

MIN_ERROR = 1e-12
"""The mean squared error, relative to the variance, that float32 rounding leaves."""
_HIDDEN_PRECISION = 0.5  # the inverse prior variances of the standardised weights
_READOUT_PRECISION = 2.0
_SLOW_TAU_DIVISOR = 64  # of the sample's rows
_BATCH_COUNT = 32
_MAX_RIDGE = 0.5
_RELATIVE_JITTER = 2e-6  # covers the rounding of a float32 Gram matrix
_MIN_DAMPING = 1e-6
_MAX_RETRIES = 6


@dataclass(frozen=True, eq=False)
class Prior:
    noise: Array
    """Each output's mean squared error per independent row."""
    error_floor: Array | float = 0.0
    """Added to each output's error, to which gains are relative."""


@dataclass(frozen=True, eq=False)
class Objective:
    """The sum of `weights` times the outputs' errors, plus a ridge penalty.

    `weights` make each error 1, so that a change of the loss is relative. The penalty is a Gaussian
    prior, given the number of independent rows: it is strong on a short log of a slow process.
    """

    weights: Array
    ridge: float
    slow_tau: float
    """The time constant that doubles the penalty of a filter's weights. A far slower filter has few
    independent values and retains each run's first row, so it would memorise the runs' offsets.
    """

    @classmethod
    def from_simulation(cls, simulation: Simulation, prior: Prior | None) -> Objective:
        """Without a `prior`, the noise is estimated on the fitted rows."""
        if prior is None:
            prior = Prior(_estimate_noise(simulation.residuals, simulation.sample.is_measured > 0))
        weights = 1 / np.maximum(simulation.errors + prior.error_floor, MIN_ERROR)
        ridge = float(np.mean(np.minimum(weights * prior.noise, _MAX_RIDGE)))
        return cls(weights, ridge, simulation.sample.row_count / _SLOW_TAU_DIVISOR)

    def compute_penalties(self, network: Network) -> Array:
        vector = np.zeros_like(network.flatten_parameters())
        penalties = network.split_vector(vector)
        features, channels = self._compute_slowness(network)
        signals = np.append(features, np.zeros(network.unit_count))
        penalties.hidden[:] = _HIDDEN_PRECISION * (1 + features)
        penalties.readout[:] = _READOUT_PRECISION * (1 + signals + channels[:, None])
        penalties.biases[:], penalties.curvatures[:] = _HIDDEN_PRECISION / 4, _HIDDEN_PRECISION
        return vector * self.ridge

    def differentiate_by_taus(self, network: Network) -> Array:
        """Return half of the penalty's derivative by each logarithmic time constant, flat."""
        vector = np.zeros_like(network.flatten_parameters())
        derivatives, readout = network.split_vector(vector), _READOUT_PRECISION * network.readout**2
        features, channels = self._compute_slowness(network)
        norms = _HIDDEN_PRECISION * np.square(network.hidden).sum(axis=0)
        derivatives.feature_taus[:] = features * (norms + readout.sum(axis=0)[: len(norms)])
        derivatives.channel_taus[:] = channels * readout.sum(axis=1)
        return vector * self.ridge

    def _compute_slowness(self, network: Network) -> tuple[Array, Array]:
        return (
            np.square(network.feature_taus / self.slow_tau),
            np.square(network.channel_taus / self.slow_tau),
        )

    def compute_loss(self, simulation: Simulation) -> float:
        network = simulation.network
        penalty = self.compute_penalties(network) @ network.flatten_parameters() ** 2
        return float(self.weights @ simulation.errors + penalty)


def _estimate_noise(residuals: Array, mask: Array) -> Array:
    """Return each output's mean squared residual per independent row of `mask`, by batch means."""
    noise = []
    for residual, is_valid in zip(residuals, mask, strict=True):
        values = residual[is_valid]
        batches = np.array_split(values, min(_BATCH_COUNT, len(values)))
        noise.append(np.mean([batch.mean() ** 2 for batch in batches]) / len(batches))
    return np.array(noise, np.float64)


class QuadraticModel:
    """The Gauss-Newton model of `objective` in the parameters that `mask` selects.

    A step changes the loss by 2*gradient@step + step@hessian@step.
    """

    def __init__(self, simulation: Simulation, objective: Objective, mask: Array) -> None:
        network = simulation.network
        self.mask = mask
        linearization = Linearization(simulation, mask, objective.weights)
        gradient, jacobian = linearization.gradient, linearization.jacobian
        penalties = objective.compute_penalties(network)[mask]
        tau_gradient = objective.differentiate_by_taus(network)[mask]
        self.gradient = gradient + penalties * network.flatten_parameters()[mask] + tau_gradient
        matrix = jacobian.reshape(len(jacobian), -1)
        halves = np.array_split(matrix, 2, axis=1)
        grams = simulation.sample.run_tasks(partial(np.matmul, half, half.T) for half in halves)
        self.hessian = np.add(*grams, dtype=np.float64)
        diagonal = np.diag_indices_from(self.hessian)
        self.hessian[diagonal] += _RELATIVE_JITTER * self.hessian[diagonal] + penalties
        self.hessian[diagonal] += 2 * tau_gradient
        vector = np.ones(len(mask))
        network.split_vector(vector).delays[:] = 1 / (2 + network.delays / 2) ** 2
        self._metric = np.diag(vector[mask])

    def damp_hessian(self, damping: float) -> Array:
        return np.asarray(self.hessian + damping * self._metric)

    def expand_step(self, step: Array) -> Array:
        vector = np.zeros(len(self.mask))
        vector[self.mask] = step
        return vector


def solve_system(matrix: Array, right_side: Array) -> Array:
    """Solve a symmetric system that rounding may have left slightly indefinite."""
    try:
        return np.asarray(cho_solve(cho_factor(matrix, check_finite=False), right_side))
    except np.linalg.LinAlgError:
        return np.asarray(np.linalg.lstsq(matrix, right_side, rcond=1e-6)[0])


class Optimizer:
    """`is_over` receives `iteration_count`, and returns True once the budget is spent."""

    def __init__(
        self,
        sample: SequenceSample,
        max_delay: int,
        prior: Prior | None,
        is_over: Callable[[int], bool],
    ) -> None:
        self.sample, self.max_delay, self.prior = sample, max_delay, prior
        self.damping = 1e-2
        self.iteration_count = 0
        self._is_over = is_over

    def create_objective(self, simulation: Simulation) -> Objective:
        return Objective.from_simulation(simulation, self.prior)

    def apply_step(self, network: Network, step: Array) -> Network:
        return network.apply_step(step, self.max_delay, min(10 * self.sample.longest_run, 1e6))

    def fit_constants(
        self,
        network: Network,
        iterations: int,
        *,
        with_delays: bool = False,
        tolerance: float = 1e-3,
    ) -> Simulation:
        """Stop after `iterations`, or two in a row that gain less than the fraction `tolerance`."""
        current, slow_count = Simulation(network, self.sample), 0
        self.damping = min(max(self.damping, 1e-3), 1e-1)
        for iteration in range(iterations):
            self.iteration_count += 1
            if self._is_over(self.iteration_count) and iteration:
                break
            objective = self.create_objective(current)
            loss = objective.compute_loss(current)
            trial = self._take_step(current, objective, with_delays)
            if trial is None:
                break
            is_slow = objective.compute_loss(trial) > (1 - tolerance) * loss
            current, slow_count = trial, (slow_count + 1) * is_slow
            if slow_count == 2:
                break
        return current

    def _take_step(
        self, current: Simulation, objective: Objective, with_delays: bool
    ) -> Simulation | None:
        network, loss = current.network, objective.compute_loss(current)
        model = QuadraticModel(current, objective, network.create_mask(with_delays=with_delays))
        # Hold each parameter that descent would push beyond its bound.
        probe = self.apply_step(network, model.expand_step(-1e-3 * np.sign(model.gradient)))
        free = np.flatnonzero(
            (probe.flatten_parameters() != network.flatten_parameters())[model.mask]
        )
        for retry in range(_MAX_RETRIES if len(free) else 0):
            step = np.zeros(len(model.gradient))
            hessian = model.damp_hessian(self.damping)[np.ix_(free, free)]
            step[free] = -solve_system(hessian, model.gradient[free])
            trial = Simulation(self.apply_step(network, model.expand_step(step)), self.sample)
            gain = loss - objective.compute_loss(trial)
            if gain > 0:
                ratio = gain / -(2 * model.gradient @ step + step @ model.hessian @ step)
                factor = max(0.2, 1 - (2 * min(ratio, 1) - 1) ** 3)
                self.damping = max(self.damping * factor, _MIN_DAMPING)
                return trial
            self.damping *= 4 << retry
        return None
