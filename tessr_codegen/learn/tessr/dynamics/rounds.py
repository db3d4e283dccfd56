"""One round of a search: grow a network, fit it, and prune it to a size within the limits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.dynamics.costs import CostModel
from tessr_codegen.learn.tessr.dynamics.growth import MIN_GAIN_PER_WEIGHT, grow_network
from tessr_codegen.learn.tessr.dynamics.network import Network
from tessr_codegen.learn.tessr.dynamics.optimizer import MIN_ERROR, Optimizer
from tessr_codegen.learn.tessr.dynamics.pruning import prune_network
from tessr_codegen.learn.tessr.dynamics.simulation import Simulation

EXACT_ERROR = 100 * MIN_ERROR
_MIN_GROWTH_WEIGHTS = 12  # per round, besides one filtered input
_SIZE_FACTOR = 1.5
_SURPLUS = 0.25  # the fraction of the size that a round adds and prunes again
_MAX_WEIGHTS = 1500  # bounds the Hessian
_GROWTH_ITERATIONS, _PRUNED_ITERATIONS = 6, 4


def compute_geometric_mean(errors: Array) -> float:
    return float(np.exp(np.log(np.maximum(errors, EXACT_ERROR)).mean()))


@dataclass(eq=False)
class Limit:
    costs: CostModel
    maximum: float
    """In the units of `costs`. It is corrected once a compiled cost has been measured."""

    def is_exceeded(self, network: Network) -> bool:
        return self.costs.estimate_cost(network) > self.maximum

    @property
    def max_size(self) -> float:
        return min(self.maximum, _MAX_WEIGHTS * self.costs.weight)

    def increase_size(self, size: float) -> float:
        """Return the size of the round that follows one of `size`."""
        costs = self.costs
        term_costs = costs.source_costs[[source.kind == "term" for source in costs.sources]]
        min_growth = _MIN_GROWTH_WEIGHTS * costs.weight + costs.input + costs.lowpass + costs.clamp
        min_growth += term_costs.max(initial=0)
        return min(max(size * _SIZE_FACTOR, size + min_growth), self.max_size)


def run_round(
    previous: Simulation,
    optimizer: Optimizer,
    limits: Sequence[Limit],
    size: float,
    rng: np.random.Generator,
    *,
    is_nonlinear: bool = True,
) -> Simulation:
    """Return a network of `size`, in the first limit's units, or `previous` if it is better."""
    costs = limits[0].costs
    allowance = (1 + _SURPLUS) * size - costs.estimate_cost(previous.network)
    network = grow_network(previous, optimizer, costs, allowance, rng, is_nonlinear=is_nonlinear)
    current = optimizer.fit_constants(network, _GROWTH_ITERATIONS, with_delays=True)
    current = shrink_network(current, optimizer, costs, size)
    if compute_geometric_mean(current.errors) > compute_geometric_mean(previous.errors):
        current = optimizer.fit_constants(current.network, _PRUNED_ITERATIONS)
        current = min(current, previous, key=lambda item: compute_geometric_mean(item.errors))
    return enforce_limits(current, optimizer, limits)


def shrink_network(
    current: Simulation, optimizer: Optimizer, costs: CostModel, size: float
) -> Simulation:
    """Prune `current` to `size` in two steps, since the linearisation fails for a large change."""
    min_gain = MIN_GAIN_PER_WEIGHT / costs.weight
    excess = max(costs.estimate_cost(current.network) - size, 0)
    network = prune_network(current, optimizer, costs, size + excess / 3, min_gain)
    current = optimizer.fit_constants(network, 2, with_delays=True)
    network = prune_network(current, optimizer, costs, size, min_gain)
    return optimizer.fit_constants(network.round_delays(), _PRUNED_ITERATIONS)


def enforce_limits(
    current: Simulation, optimizer: Optimizer, limits: Sequence[Limit]
) -> Simulation:
    """Prune and refit `current` until it is within `limits`, or constant."""
    for limit in limits:
        while limit.is_exceeded(current.network) and current.network.feature_count:
            cost = limit.costs.estimate_cost(current.network)
            maximum = max(limit.maximum, 0.8 * cost)
            network = prune_network(current, optimizer, limit.costs, maximum).round_delays()
            if limit.costs.estimate_cost(network) >= cost:
                network = Network.create_constant(len(network.offsets))
            current = optimizer.fit_constants(network, _PRUNED_ITERATIONS)
    return current
