"""Networks of every size, fitted to an ensemble's outputs instead of the noisy targets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.dynamics.ensemble import Ensemble
from tessr_codegen.learn.tessr.dynamics.network import Network
from tessr_codegen.learn.tessr.dynamics.optimizer import Optimizer, Prior
from tessr_codegen.learn.tessr.dynamics.rounds import (
    Limit,
    compute_geometric_mean,
    run_round,
    shrink_network,
)
from tessr_codegen.learn.tessr.dynamics.sample import SequenceSample
from tessr_codegen.learn.tessr.dynamics.simulation import Simulation

_ERROR_FLOOR = 0.25  # of the ensemble's error; a smaller deviation from it is worth few weights
_RELATIVE_NOISE = 1e-4  # a ridge that only removes ambiguity, since the targets have no noise
_INITIAL_ITERATIONS = 8
_MIN_ROUND_GAIN = 0.005
_MAX_STALLED_ROUNDS = 2
_SHRINK_FACTOR = 0.75
_MAX_RESIDUAL_RATIO = 4.5  # to the median magnitude: three standard deviations of Gaussian noise


@dataclass(frozen=True, eq=False)
class Student:
    network: Network
    errors: Array
    """Each output's estimated mean squared error on new rows, relative to its variance."""

    @property
    def error(self) -> float:
        return compute_geometric_mean(self.errors)


@dataclass(frozen=True, eq=False)
class NetworkDistillation:
    ensemble: Ensemble
    sample: SequenceSample
    """The training inputs, with the ensemble's outputs as targets."""
    limits: Sequence[Limit]

    @property
    def prior(self) -> Prior:
        errors = self.ensemble.errors
        return Prior(_RELATIVE_NOISE * errors, error_floor=_ERROR_FLOOR * errors)

    def score_network(self, network: Network) -> Student:
        return Student(network, self.ensemble.errors + Simulation(network, self.sample).errors)

    def grow_student(
        self,
        start: Student,
        optimizer: Optimizer,
        rng: np.random.Generator,
        is_over: Callable[[], bool],
    ) -> Student:
        """Run rounds from `start` until it follows the targets of `optimizer`, or stalls."""
        limit, stalled_count = self.limits[0], 0
        current = optimizer.fit_constants(start.network, _INITIAL_ITERATIONS)
        size = limit.costs.estimate_cost(start.network)
        while stalled_count < _MAX_STALLED_ROUNDS and not is_over():
            error = compute_geometric_mean(self.ensemble.errors + current.errors)
            if (1 - _MIN_ROUND_GAIN) * error < compute_geometric_mean(self.ensemble.errors):
                break
            current = run_round(
                current, optimizer, self.limits, size := limit.increase_size(size), rng
            )
            gain = 1 - compute_geometric_mean(self.ensemble.errors + current.errors) / error
            stalled_count = 0 if gain > _MIN_ROUND_GAIN else stalled_count + 1
        return self.score_network(current.network)

    def generate_smaller_students(
        self, network: Network, optimizer: Optimizer, is_over: Callable[[], bool]
    ) -> Iterator[Student]:
        costs, current = self.limits[0].costs, Simulation(network, self.sample)
        while current.network.feature_count and not is_over():
            size = _SHRINK_FACTOR * costs.estimate_cost(current.network)
            current = shrink_network(current, optimizer, costs, size)
            yield Student(current.network, self.ensemble.errors + current.errors)
            if costs.estimate_cost(current.network) > size:
                return


def winsorize_targets(simulation: Simulation) -> SequenceSample:
    """Return the sample of `simulation` with each target clipped to near its simulated output.

    A refit to these targets corrects small, systematic errors without memorising rare events.
    """
    residuals, sample = simulation.residuals, simulation.sample
    pairs = zip(residuals, sample.is_measured > 0, strict=True)
    medians = np.array([np.median(np.abs(residual[mask])) for residual, mask in pairs])
    limits = _MAX_RESIDUAL_RATIO * medians[:, None]
    return sample.replace_targets(simulation.outputs - np.clip(residuals, -limits, limits))
