"""Levenberg-Marquardt over the unknowns, with each table's smoothness chosen by validation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from tessr_codegen.expressions.ast import Expression
from tessr_codegen.ir.parameters import Parameter
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.structure import unknowns
from tessr_codegen.learn.tessr.structure.sensitivity import RunEvaluator
from tessr_codegen.learn.tessr.tables.conversion import enforce_monotonicity
from tessr_codegen.learn.tessr.workers.task import Budget

INITIAL_STRENGTH = 1e-2
_STRENGTHS = 10.0 ** np.arange(-6, 3)
_RIDGE = 1e-10
_MAX_DAMPING = 1e8
_TOLERANCE = 1e-6
_MAX_LOG_STEP = 1.5

type Parameters = dict[str, Parameter]


@dataclass(frozen=True, eq=False)
class Linearisation:
    """The normal equations at some parameters. The first dimension is the validation block."""

    grams: Array
    gradients: Array
    squares: Array
    penalties: dict[str, Array]
    """For each table, its penalty over all values at a strength of 1."""
    deviations: Array
    """The penalised quantity: the tables' values less any starting values."""

    def combine_penalties(self, strengths: Mapping[str, float]) -> Array:
        total = np.zeros(self.grams.shape[1:])
        for name, penalty in self.penalties.items():
            total += strengths[name] * penalty
        return total

    def compute_validation_error(self, strengths: Mapping[str, float]) -> float:
        """Return the sum of squared errors of each block after one step on the other blocks."""
        penalty = self.combine_penalties(strengths)
        matrices = self.grams.sum(axis=0) - self.grams + penalty
        scale = _compute_scale(self.grams.sum(axis=0) + penalty)
        gradients = self.gradients.sum(axis=0) - self.gradients - penalty @ self.deviations
        normalised = matrices * scale * scale[:, None] + _RIDGE * np.eye(len(scale))
        steps = scale * np.linalg.solve(normalised, (scale * gradients)[..., None])[..., 0]
        change = np.vecdot(steps, np.matvec(self.grams, steps) - 2 * self.gradients)
        return max(float(np.sum(self.squares + change)), 0.0)

    def choose_strengths(self, strengths: Mapping[str, float], budget: Budget) -> dict[str, float]:
        chosen = dict(strengths)
        for name in self.penalties:
            if not budget.seconds_left <= 0:
                errors = [self.compute_validation_error(chosen | {name: s}) for s in _STRENGTHS]
                chosen[name] = float(_STRENGTHS[np.argmin(errors)])
        return chosen


def _compute_scale(matrix: Array) -> Array:
    return np.asarray(1 / np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.inf)))


@dataclass(frozen=True, eq=False)
class StructureSolver:
    tree: Expression
    evaluator: RunEvaluator
    target: Array
    blocks: Array
    """Each row's validation block, or -1 if the row only feeds the filters."""
    table_directions: Mapping[str, tuple[int, ...]]
    """For a table that must be monotone, 1, -1 or 0 for each of its axes."""

    @cached_property
    def time_constants(self) -> set[str]:
        """These are fitted by their logarithms."""
        return unknowns.find_time_constants(self.tree)

    @cached_property
    def bounds(self) -> dict[str, tuple[float, float]]:
        period = self.evaluator.period
        return {
            name: unknowns.get_bounds(unknown, period if name in self.time_constants else None)
            for name, unknown in unknowns.find_unknowns(self.tree).items()
        }

    def compute_residual(self, parameters: Parameters) -> Array:
        values = self.evaluator.evaluate_tree(self.tree, parameters)[0]
        return np.asarray((self.target - values)[self.blocks >= 0])

    def compute_squared_error(self, parameters: Parameters) -> float:
        error = float(np.sum(self.compute_residual(parameters) ** 2))
        return error if math.isfinite(error) else math.inf

    def linearise_residual(self, parameters: Parameters) -> Linearisation:
        values, jacobians = self.evaluator.evaluate_tree(self.tree, parameters, self.bounds)
        parts, penalties = [np.zeros((len(values), 0))], {}
        for name in self.bounds:
            parameter = parameters[name]
            part = np.nan_to_num(jacobians[name], posinf=0, neginf=0)
            parts.append(part * parameter.values if name in self.time_constants else part)
            roughness = unknowns.compute_roughness_matrix(parameter)
            # Scaled by the data's weight on a cell, so that a strength has no unit.
            weight = np.sum(part[self.blocks >= 0] ** 2) / parameter.values.size
            penalties[name] = weight * roughness.T @ roughness
        jacobian, residual = np.hstack(parts), self.target - values
        masks = [self.blocks == block for block in range(self.blocks.max() + 1)]
        return Linearisation(
            np.array([jacobian[mask].T @ jacobian[mask] for mask in masks]),
            np.array([residual[mask] @ jacobian[mask] for mask in masks]),
            np.array([residual[mask] @ residual[mask] for mask in masks]),
            {
                name: linalg.block_diag(*(p * (key == name) for key, p in penalties.items()))
                for name in self.bounds
                if parameters[name].axes
            },
            self._compute_deviations(parameters),
        )

    def minimise_loss(
        self, parameters: Parameters, strengths: Mapping[str, float], steps: int, budget: Budget
    ) -> Parameters:
        """Take up to `steps` steps, and at least one whatever the `budget`."""
        damping = 1e-4
        for _ in range(steps if self.bounds else 0):
            budget.spent += 1
            linear = self.linearise_residual(parameters)
            penalty = linear.combine_penalties(strengths)
            gradient = linear.gradients.sum(axis=0) - penalty @ linear.deviations
            matrix = linear.grams.sum(axis=0) + penalty
            scale = _compute_scale(matrix) * self._find_movable_values(parameters, gradient)
            matrix = matrix * scale * scale[:, None]
            loss = linear.squares.sum() + linear.deviations @ penalty @ linear.deviations
            while damping < _MAX_DAMPING and np.isfinite(matrix).all():
                step = np.linalg.solve(matrix + damping * np.eye(len(scale)), scale * gradient)
                trial = self._apply_step(parameters, np.nan_to_num(scale * step))
                deviations = self._compute_deviations(trial)
                trial_loss = self.compute_squared_error(trial) + deviations @ penalty @ deviations
                if trial_loss < loss:
                    break
                damping *= 10
            else:
                break
            parameters, damping = trial, max(damping / 20, _RIDGE)
            if budget.is_over or trial_loss > (1 - _TOLERANCE) * loss:
                break
        return parameters

    def _compute_deviations(self, parameters: Parameters) -> Array:
        parts = [
            parameters[name].values - (0 if unknown.values is None else unknown.values)
            for name, unknown in unknowns.find_unknowns(self.tree).items()
        ]
        return np.concatenate([np.zeros(0), *(part.ravel() for part in parts)])

    def _find_movable_values(self, parameters: Parameters, gradient: Array) -> Array:
        """Return a mask of the values that `gradient` does not push against a limit."""
        values = [
            (parameters[name].values.ravel(), *limits) for name, limits in self.bounds.items()
        ]
        can_fall = np.concatenate([part > low for part, low, _ in values])
        can_rise = np.concatenate([part < high for part, _, high in values])
        return np.asarray(np.where(gradient > 0, can_rise, can_fall))

    def _apply_step(self, parameters: Parameters, step: Array) -> Parameters:
        moved, start = {}, 0
        for name, limits in self.bounds.items():
            values = parameters[name].values
            change = step[start : (start := start + values.size)].reshape(values.shape)
            if name in self.time_constants:
                values = values * np.exp(np.clip(change, -_MAX_LOG_STEP, _MAX_LOG_STEP))
            else:
                values = values + change
            if signs := self.table_directions.get(name):
                # The mean of the least monotone table above and the greatest one below.
                below = -np.flip(enforce_monotonicity(-np.flip(values), signs))
                values = (enforce_monotonicity(values, signs) + below) / 2
            moved[name] = replace(parameters[name], values=np.clip(values, *limits))
        return moved
