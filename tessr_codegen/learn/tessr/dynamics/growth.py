"""Forward selection of weights, among random candidate features, units and channels."""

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

MIN_GAIN_PER_WEIGHT = 2e-4
"""The relative decrease of the squared error that pays for one weight."""
_INITIAL_WEIGHT = 1e-6
_CANDIDATE_CELLS = 6_000_000  # the candidate features times the rows
_MIN_FEATURE_CANDIDATES, _MAX_FEATURE_CANDIDATES = 24, 300
_UNIT_CANDIDATES, _ALIGNED_CANDIDATES = 24, 8
_UNIT_FAN_IN = 8
_UNIT_BONUS = 6.0  # a random unit gains several times more once its weights are fitted
_MAX_HIDDEN_CANDIDATES = 400
_MAX_CHANNELS = 4  # per output
_OVERHEAD_SHARE = 0.6  # of a new feature, unit or channel, which later weights share
_SOURCE_SHARES = {"input": 0.7, "term": 0.3, "product": 0.15, "integral": 0.1, "start": 0.05}


def grow_network(
    current: Simulation,
    optimizer: Optimizer,
    costs: CostModel,
    allowance: float,
    rng: np.random.Generator,
    *,
    is_nonlinear: bool,
) -> Network:
    """Add the weights with the most gain per cost, for about `allowance` in all."""
    base, sample = current.network, current.sample
    network = _add_candidate_channels(base, sample.longest_run, rng)
    if is_nonlinear and base.feature_count:
        network = _add_candidate_units(network, current.features, rng)
    network = _add_candidate_features(network, current, optimizer.max_delay, is_nonlinear, rng)
    active, candidates = _create_masks(network, base, is_nonlinear, rng)
    mask = active | candidates
    model = QuadraticModel(Simulation(network, sample), optimizer.create_objective(current), mask)
    overheads, owners = _list_overheads(network, base, costs)
    bonuses = np.ones(len(mask))
    network.split_vector(bonuses).readout[:, network.feature_count + base.unit_count :] = (
        _UNIT_BONUS
    )
    chosen = _select_weights(
        model.damp_hessian(min(optimizer.damping, 1e-3)),
        model.gradient,
        active[mask],
        (overheads, owners[:, candidates], costs.weight, bonuses[candidates]),
        allowance,
    )
    vector = network.flatten_parameters()
    vector[np.flatnonzero(candidates)[chosen]] = _INITIAL_WEIGHT
    return network.split_vector(vector).remove_unused()


def _add_candidate_channels(
    network: Network, longest_run: int, rng: np.random.Generator
) -> Network:
    for output in range(len(network.offsets)):
        taus = network.channel_taus[network.channel_outputs == output]
        if (taus + np.abs(network.curvatures[network.channel_outputs == output])).all():
            network = network.add_channel(output, 0.0)
        if np.count_nonzero(taus) < _MAX_CHANNELS:
            # One time constant from each third of the logarithmic range.
            for tau in max(longest_run / 4, 2) ** ((np.arange(3) + rng.random(3)) / 3):
                if not np.any((taus < 2 * tau) & (tau < 2 * taus)):
                    network = network.add_channel(output, tau)
    return network


def _add_candidate_units(network: Network, features: Array, rng: np.random.Generator) -> Network:
    """Add units with random directions and gains, each centred on a random training row."""
    count, rows = network.feature_count, features[:, :: max(features.shape[1] // 2000, 1)]
    hidden = np.zeros((_UNIT_CANDIDATES, count))
    for weights in hidden:
        indices = rng.permutation(count)[:_UNIT_FAN_IN]
        weights[indices] = rng.normal(size=len(indices)) * 0.6 ** np.arange(len(indices))
    # Some take a fitted direction, which a random draw rarely comes near.
    fitted = np.vstack([network.hidden, network.readout[:, :count]])
    fitted = fitted[fitted.any(axis=1)]
    variants = fitted[rng.integers(len(fitted), size=_ALIGNED_CANDIDATES)]
    variants /= np.maximum((variants @ rows).std(axis=1), 1e-9)[:, None]
    hidden[:_ALIGNED_CANDIDATES] = variants
    sums = hidden @ rows
    gains = rng.uniform(0.7, 2.0, len(hidden)) / np.maximum(sums.std(axis=1), 0.2)
    centres = sums[np.arange(len(hidden)), rng.integers(rows.shape[1], size=len(hidden))]
    return network.add_units(hidden * gains[:, None], -gains * centres)


def _add_candidate_features(
    network: Network,
    current: Simulation,
    max_delay: int,
    is_nonlinear: bool,
    rng: np.random.Generator,
) -> Network:
    sample = current.sample
    kinds = [source.kind for source in sample.recording.sources]
    shares = np.array([_SOURCE_SHARES[kind] / kinds.count(kind) for kind in kinds])
    shares *= [is_nonlinear or kind != "product" for kind in kinds]
    count = _CANDIDATE_CELLS // len(sample.timeline.rows) // (1 + is_nonlinear)
    count = min(max(count, _MIN_FEATURE_CANDIDATES), _MAX_FEATURE_CANDIDATES)
    plain = [index for index, kind in enumerate(kinds) if kind in ("input", "term", "integral")]
    plain = rng.permutation(plain)[: count // 2].tolist()
    candidates = [(index, 0.0, 0.0) for index in plain]
    candidates += [
        (index, _find_dead_time(current, index, max_delay), 0.0)
        for index in plain
        if kinds[index] != "integral"
    ]
    for index in rng.choice(len(kinds), count, p=shares / shares.sum()).tolist():
        delay = np.rint(max_delay ** rng.random()) * (rng.random() < 0.5) * (max_delay > 0)
        tau = max(sample.longest_run / 4, 2) ** rng.random() ** 1.5
        if kinds[index] == "start":
            candidates.append((index, 0.0, tau))
        elif kinds[index] != "integral":
            candidates.append((index, delay, tau * (rng.random() < 0.7)))
    existing = set(zip(network.sources, network.delays, network.feature_taus, strict=True))
    new = [candidate for candidate in dict.fromkeys(candidates) if candidate not in existing]
    return network.add_features(*np.transpose(new)) if new else network


def _find_dead_time(current: Simulation, source: int, max_delay: int) -> float:
    """Return the delay at which the changes of `source` best explain those of a residual."""
    sample = current.sample
    changes, step = np.diff(sample.get_source(source)), sample.timeline.step
    residuals = np.diff(current.residuals, axis=1)
    scores = [
        np.abs(residuals[:, delay:] @ changes[: len(changes) - delay]).max()
        for delay in range(min(max_delay // step, len(changes) - 1) + 1)
    ]
    return float(np.argmax(scores) * step)


def _create_masks(
    network: Network, base: Network, is_nonlinear: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the flat masks of the parameters of `base`, and of the candidate weights."""
    active_vector = network.create_mask()
    active = network.split_vector(active_vector)
    active.hidden[base.unit_count :] = active.biases[base.unit_count :] = False
    active.feature_taus[base.feature_count :] = False
    active.channel_taus[len(base.channel_taus) :] = False
    candidate_vector = np.zeros_like(active_vector)
    candidates = network.split_vector(candidate_vector)
    hidden = candidates.hidden[: base.unit_count]
    for part in np.split(hidden, [base.feature_count], axis=1):
        part[:] = rng.random(part.shape) * part.size < _MAX_HIDDEN_CANDIDATES / 2
    candidates.readout[:] = True
    candidates.curvatures[: len(base.channel_taus)] = is_nonlinear
    # A new filter in series with a new channel is mostly redundant with either alone.
    is_new = np.arange(network.feature_count) >= base.feature_count
    is_new_channel = np.arange(len(network.channel_taus)) >= len(base.channel_taus)
    pairs = np.outer(is_new_channel * network.channel_taus, is_new * network.feature_taus)
    candidates.readout[:, : network.feature_count] = pairs == 0
    return active_vector, candidate_vector & ~active_vector


def _list_overheads(network: Network, base: Network, costs: CostModel) -> tuple[Array, Array]:
    """Return the cost of each new signal and channel, and the two that each weight needs."""
    features = costs.estimate_feature_costs(network)
    units = costs.unit + costs.weight * np.count_nonzero(network.hidden, axis=1)
    channels = (costs.lowpass + costs.clamp) * (network.channel_taus > 0)
    features[: base.feature_count] = units[: base.unit_count] = 0
    channels[: len(base.channel_taus)] = 0
    links = np.full(len(channels), costs.link - costs.weight)
    overheads = np.concatenate([features, units, channels, links, [0.0]])
    owners = np.full((2, len(network.flatten_parameters())), -1)
    signal_owners, channel_owners = map(network.split_vector, owners)
    signal_count = network.readout.shape[1]
    signal_owners.hidden[:] = np.arange(network.feature_count)
    signal_owners.readout[:] = np.arange(signal_count)
    channel_owners.readout[:] = signal_count + np.arange(len(channels))[:, None]
    channel_owners.curvatures[:] = signal_count + len(channels) + np.arange(len(channels))
    return overheads, owners


def _select_weights(
    hessian: Array,
    gradient: Array,
    is_active: Array,
    prices: tuple[Array, Array, float, Array],
    allowance: float,
) -> list[int]:
    """Choose candidates greedily, each with all earlier parameters refitted."""
    overheads, owners, weight_cost, bonuses = prices
    cross = hessian[np.ix_(is_active, ~is_active)]
    projection = solve_system(hessian[np.ix_(is_active, is_active)], cross)
    schur = hessian[np.ix_(~is_active, ~is_active)] - cross.T @ projection
    gradient = gradient[~is_active] - gradient[is_active] @ projection
    curvatures, floors = np.diag(schur).copy(), 1e-6 * np.diag(hessian)[~is_active]
    factors = np.zeros((0, len(gradient)))
    chosen: list[int] = []
    while allowance > 0 and len(chosen) < len(gradient):
        gains = np.where(curvatures > floors, gradient**2 / np.maximum(curvatures, floors), 0)
        extra_costs = overheads[owners].sum(axis=0)
        index = int(np.argmax(bonuses * gains / (weight_cost + _OVERHEAD_SHARE * extra_costs)))
        if gains[index] < MIN_GAIN_PER_WEIGHT:
            break
        chosen.append(index)
        allowance -= weight_cost + extra_costs[index]
        overheads[owners[:, index]] = 0
        pivot = np.sqrt(curvatures[index])
        factor = (schur[index] - factors[:, index] @ factors) / pivot
        factors = np.vstack([factors, factor])
        gradient = gradient - factor * gradient[index] / pivot
        curvatures -= factor**2
    return chosen
