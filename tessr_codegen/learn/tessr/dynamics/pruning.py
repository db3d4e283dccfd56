"""Backward elimination of weights, delays, features, units and channels (optimal brain surgeon)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.dynamics.costs import CostModel
from tessr_codegen.learn.tessr.dynamics.network import Network
from tessr_codegen.learn.tessr.dynamics.optimizer import (
    Optimizer,
    QuadraticModel,
    solve_system,
)
from tessr_codegen.learn.tessr.dynamics.simulation import Simulation

_MIN_DAMPING = 3e-3  # keeps the compensating step where the linearisation holds


@dataclass(frozen=True, eq=False)
class _Group:
    """Parameters that are removed together. The indices are positions in the Hessian."""

    zeroed: Array
    frozen: Array
    """The parameters that lose their effect, and so cannot compensate."""
    overhead: float


def prune_network(
    current: Simulation, optimizer: Optimizer, costs: CostModel, limit: float, min_gain: float = 0.0
) -> Network:
    """Remove the parts with the least gain per cost, until within `limit` and above `min_gain`."""
    network = current.network
    mask = network.create_mask()
    network.split_vector(mask).delays[:] = np.rint(network.delays) > 0
    model = QuadraticModel(current, optimizer.create_objective(current), mask)
    hessian = model.damp_hessian(_MIN_DAMPING)
    inverse = solve_system(hessian, np.eye(len(hessian)))
    values, step = network.flatten_parameters()[mask], np.zeros(len(hessian))
    saving_vector = np.zeros(len(mask))
    parts = network.split_vector(saving_vector)
    parts.hidden[:] = parts.readout[:] = costs.weight
    parts.curvatures[:] = costs.link
    parts.delays[:] = costs.estimate_delay_costs(network)
    savings, groups = saving_vector[mask], list(_list_groups(network, mask, costs))
    is_present, zeroed = np.ones(len(hessian), bool), np.zeros(len(hessian), bool)

    def build_network() -> Network:
        vector = optimizer.apply_step(network, model.expand_step(step)).flatten_parameters()
        vector[np.flatnonzero(mask)[zeroed]] = 0
        return network.split_vector(vector).remove_unused()

    def score_group(group: _Group) -> tuple[float, Array, Array]:
        """Return the loss per cost of removing `group`, its indices and their changes."""
        removed, frozen = (part[is_present[part]] for part in (group.zeroed, group.frozen))
        indices = np.append(removed, frozen)
        change = np.append(-(values + step)[removed], np.zeros(len(frozen)))
        saving = group.overhead + savings[indices].sum()
        if not len(removed) or not saving:
            return np.inf, indices, change
        loss = change @ np.linalg.solve(inverse[indices][:, indices], change)
        return float(abs(loss) / saving), indices, change

    group_ratios = np.zeros(len(groups))
    members = np.zeros((len(groups), len(hessian)), bool)
    for row, group in zip(members, groups, strict=True):
        row[group.zeroed] = row[group.frozen] = True

    while True:
        losses = (values + step) ** 2 / np.maximum(np.diag(inverse), 1e-30)
        ratios = np.where(is_present & (savings > 0), losses / np.maximum(savings, 1e-9), np.inf)
        single = np.argmin(ratios, keepdims=True)
        best = (float(ratios[single[0]]), single, -(values + step)[single])
        # A group's ratio mostly rises as others are removed, so its last value is a lower bound.
        for index in np.argsort(group_ratios).tolist():
            if group_ratios[index] >= best[0]:
                break
            option = score_group(groups[index])
            group_ratios[index] = option[0]
            best = min(best, option, key=lambda item: item[0])
        ratio, indices, change = best
        if ratio == np.inf or (ratio >= min_gain and costs.estimate_cost(build_network()) <= limit):
            return build_network()
        coupling = np.linalg.solve(inverse[indices][:, indices], inverse[indices])
        step += change @ coupling
        inverse -= inverse[:, indices] @ coupling
        is_present[indices], zeroed[indices[change != 0]] = False, True
        group_ratios[members[:, indices].any(axis=1)] = 0


def _list_groups(network: Network, mask: Array, costs: CostModel) -> Iterator[_Group]:
    positions = network.split_vector(np.where(mask, np.cumsum(mask) - 1, -1))

    def create_group(zeroed: list[Array], frozen: list[Array], overhead: float) -> _Group:
        removed, fixed = np.hstack(zeroed), np.hstack(frozen)
        return _Group(removed[removed >= 0], fixed[fixed >= 0], overhead)

    overheads = costs.estimate_feature_costs(network) - costs.estimate_delay_costs(network)
    for index, overhead in enumerate(overheads.tolist()):
        weights = [positions.hidden[:, index], positions.readout[:, index]]
        yield create_group(
            weights, [positions.feature_taus[index], positions.delays[index]], overhead
        )
    for index in range(network.unit_count):
        weights = [positions.readout[:, network.feature_count + index]]
        yield create_group(weights, [positions.hidden[index], positions.biases[index]], costs.unit)
    for index, tau in enumerate(network.channel_taus):
        frozen = [positions.channel_taus[index], positions.curvatures[index]]
        overhead = (costs.lowpass + costs.clamp) * (tau > 0)
        yield create_group([positions.readout[index]], frozen, overhead)
