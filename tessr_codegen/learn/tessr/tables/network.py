"""A sparse hidden layer of bell-shaped units `1/(1 + a^2)`, where `a` is a weighted sum."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tessr_codegen.ir.types import Array

WEIGHT_COST, UNIT_COST = np.array([4, 16]), np.array([23, 44])
"""Estimated cortex-m4f cycles and flash bytes. A unit's cost excludes its input weights."""
_INITIAL_PENALTY, _MIN_PENALTY = 5.0, 1e-3
_INITIAL_DAMPING = 30.0
_MAX_DAMPING_TRIALS = 8
_PENALTY_INTERVAL = 3  # in steps
_PRUNED_FRACTION = 0.12  # of the cycles, between refits
_STEPS_PER_PRUNING = 3


def standardise_inputs(columns: Array, training_columns: Array) -> Array:
    """Return a row of ones, then `columns` standardised like `training_columns`, in float32."""
    mean, std = (f(training_columns, axis=1, keepdims=True) for f in (np.mean, np.std))
    standardised = (columns - mean) / np.where(std > 0, std, 1)
    return np.vstack([np.ones(columns.shape[1]), standardised], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class UnitNetwork:
    """A weighted sum of the units and the inputs. Input 0 is the constant 1."""

    weights: Array
    """One row for each unit, with its output weight last, then a row of linear weights."""
    is_active: Array
    """False for a pruned weight."""
    penalty: float = _INITIAL_PENALTY
    """The multiplier of the squared weights in the loss."""
    damping: float = _INITIAL_DAMPING

    @classmethod
    def create_random(
        cls, unit_count: int, input_count: int, rng: np.random.Generator
    ) -> UnitNetwork:
        weights = rng.normal(0, 0.7 / np.sqrt(input_count), (unit_count + 1, input_count + 1))
        weights[:, 0], weights[:, -1] = rng.normal(0, [[0.5], [0.1]], (2, unit_count + 1))
        weights[-1] = 0
        is_active = np.ones(weights.shape, bool)
        is_active[-1, -1] = False
        return cls(weights.astype(np.float32), is_active)

    @cached_property
    def cost(self) -> Array:
        weight_count, unit_count = self.is_active[:, 1:-1].sum(), len(self.weights) - 1
        return np.asarray(weight_count * WEIGHT_COST + unit_count * UNIT_COST)

    def predict(self, inputs: Array) -> Array:
        sums = self.weights[:, :-1] @ inputs
        return np.asarray(self.weights[:-1, -1] @ (1 / (1 + sums[:-1] ** 2)) + sums[-1])

    def compute_jacobian(self, inputs: Array) -> Array:
        """Return the derivatives by the active weights, of shape (weights, rows)."""
        sums = self.weights[:, :-1] @ inputs
        units = 1 / (1 + sums**2)
        slopes = -2 * self.weights[:, -1:] * sums * units**2
        slopes[-1] = 1
        jacobian, start = np.empty((self.is_active.sum(), inputs.shape[1]), np.float32), 0
        for unit, slope, is_active in zip(units, slopes, self.is_active, strict=True):
            end = start + is_active[:-1].sum()
            np.multiply(inputs[is_active[:-1]], slope, out=jacobian[start:end])
            start = end + is_active[-1]
            jacobian[end:start] = unit
        return jacobian


@dataclass(frozen=True, eq=False)
class NetworkProblem:
    """Penalised least squares for a network, optionally together with other linear terms."""

    inputs: Array
    target: Array
    redundancy: float = 1.0
    """The number of rows per independent row."""
    project: Callable[[Array], Array] = lambda vectors: vectors[:, :0]
    """Maps vectors over the rows to their whitened coordinates in the span of the other terms.
    Subtracting those from each inner product eliminates the other terms' weights."""

    def fit_weights(self, network: UnitNetwork, step_count: int) -> UnitNetwork:
        """Run Levenberg-Marquardt steps, and set the penalty by MacKay's evidence rule."""
        for step in range(1, step_count + 1):
            gram, moments, squared_error = self._linearise_network(network)
            weights, identity = network.weights[network.is_active], np.eye(len(gram))
            penalty, damping = network.penalty, network.damping
            if step % _PENALTY_INTERVAL == 0 and step > _PENALTY_INTERVAL:
                freedom = len(gram) - penalty * np.trace(np.linalg.inv(gram + penalty * identity))
                noise = self.redundancy * squared_error / max(len(self.target) - freedom, 1)
                penalty = max(float(freedom * noise / (weights @ weights + 1e-12)), _MIN_PENALTY)
            loss = squared_error + penalty * (weights @ weights)
            for _ in range(_MAX_DAMPING_TRIALS):
                moved = network.weights.copy()
                moved[network.is_active] += np.linalg.solve(
                    gram + (penalty + damping) * identity, moments - penalty * weights
                )
                trial = replace(network, weights=moved, penalty=penalty, damping=damping / 3)
                residual = (self.target - trial.predict(self.inputs))[None]
                if self._compute_gram(residual).item() + penalty * np.sum(moved**2) < loss:
                    network = trial
                    break
                damping *= 5
            else:
                break
        return network

    def prune_network(self, network: UnitNetwork, max_cost: Array) -> UnitNetwork:
        """Alternate pruning and refitting until the cost is within `max_cost`."""
        while np.any(network.cost > max_cost):
            goal = np.maximum(max_cost, (1 - _PRUNED_FRACTION) * network.cost)
            network = _remove_weights(network, self._linearise_network(network)[0], goal)
            network = self.fit_weights(self._fit_linear_weights(network), _STEPS_PER_PRUNING)
        return network

    def _fit_linear_weights(self, network: UnitNetwork) -> UnitNetwork:
        is_linear = np.zeros_like(network.is_active)
        is_linear[:-1, -1], is_linear[-1] = True, network.is_active[-1]
        gram, moments, _ = self._linearise_network(replace(network, is_active=is_linear))
        weights = network.weights.copy()
        weights[is_linear] += np.linalg.solve(
            gram + (network.penalty + network.damping) * np.eye(len(gram)),
            moments - network.penalty * weights[is_linear],
        )
        return replace(network, weights=weights)

    def _linearise_network(self, network: UnitNetwork) -> tuple[Array, Array, float]:
        """Return the Jacobian's Gram matrix, its product with the residual, and the squared sum."""
        residual = self.target - network.predict(self.inputs)
        vectors = np.vstack([network.compute_jacobian(self.inputs), residual], dtype=np.float32)
        gram = self._compute_gram(vectors)
        return gram[:-1, :-1], gram[-1, :-1], float(gram[-1, -1])

    def _compute_gram(self, vectors: Array) -> Array:
        coordinates = self.project(vectors)
        return np.asarray(vectors @ vectors.T - coordinates @ coordinates.T, np.float64)


def _remove_weights(network: UnitNetwork, gram: Array, max_cost: Array) -> UnitNetwork:
    """Remove the weights and units with the least loss per cycle, as in Optimal Brain Surgeon."""
    ridge = network.penalty + network.damping + 1e-5 * gram.diagonal().max()
    gram = gram + ridge * np.eye(len(gram))
    inverse, weights = np.linalg.inv(gram), network.weights[network.is_active].astype(np.float64)
    rows, columns = np.nonzero(network.is_active)
    is_output = columns == network.weights.shape[1] - 1
    is_input, is_kept = (columns > 0) & ~is_output, np.ones(len(weights), bool)
    is_linear = is_output | (rows == len(network.weights) - 1)
    # A removed unit's inner weights cannot compensate for it, so only linear weights count.
    unit_variances = np.ones(len(weights))
    unit_variances[is_linear] = np.linalg.inv(gram[np.ix_(is_linear, is_linear)]).diagonal()
    cost = network.cost
    while np.any(cost > max_cost):
        fan_in = np.bincount(rows, is_input & is_kept)[rows, None]
        savings = np.where(is_output[:, None], UNIT_COST + WEIGHT_COST * fan_in, WEIGHT_COST)
        losses = weights**2 / np.where(is_output | ~is_kept, unit_variances, inverse.diagonal())
        losses[is_output & (fan_in[:, 0] == 0)] = -np.inf
        best = int(np.argmin(np.where(is_kept & (columns > 0), losses / savings[:, 0], np.inf)))
        for index in np.flatnonzero(is_kept & (rows == rows[best])) if is_output[best] else [best]:
            column = inverse[:, index] / inverse[index, index]
            if not is_output[best]:
                weights -= column * weights[index]
            inverse -= np.outer(column, inverse[index])
            is_kept[index] = False
        cost = cost - savings[best]
        if is_output[best]:
            break  # the other units' losses are now underestimated
    pruned, is_active = np.zeros_like(network.weights), np.zeros_like(network.is_active)
    pruned[rows, columns], is_active[rows, columns] = weights * is_kept, is_kept
    is_used = is_active.any(axis=1)
    return replace(network, weights=pruned[is_used], is_active=is_active[is_used])
