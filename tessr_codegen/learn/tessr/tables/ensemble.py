"""An ensemble of model families whose errors differ. It is too large to export."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from lightgbm import LGBMRegressor

from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.constant_fitting import Sample
from tessr_codegen.learn.tessr.convex_weights import minimize_on_simplex
from tessr_codegen.learn.tessr.tables.growth import rank_columns
from tessr_codegen.learn.tessr.tables.network import NetworkProblem, UnitNetwork, standardise_inputs
from tessr_codegen.learn.tessr.workers.task import Budget

_BOOSTING_PARAMETERS: dict[str, Any] = {
    "subsample": 0.8,
    "subsample_freq": 1,
    "colsample_bytree": 0.75,
}
_BOOSTING_PARAMETERS |= {"min_child_samples": 10, "n_jobs": 1, "verbosity": -1}
_MAX_UNITS, _MAX_NETWORK_WEIGHTS, _MAX_NETWORK_ROWS, _NETWORK_STEPS = 24, 300, 6000, 25
_SHRINKAGE = 0.1  # moves the members' weights towards their inverse errors
_EVALUATIONS_PER_FOLD = 500


@dataclass(frozen=True, eq=False)
class BaseEquation:
    """The member that the symbolic search fitted, on all rows."""

    predictions: Array
    """For each query row, in the target's unit."""
    optimism: float
    """The ratio of its expected squared error on new rows to that on the training rows."""
    effective_sample_size: float


def predict_with_ensemble(
    sample: Sample,
    queries: Array,
    equation: BaseEquation,
    budget: Budget,
    rng: np.random.Generator,
    is_interrupted: Callable[[], bool],
) -> tuple[Array, float]:
    """Return the predictions for the columns `queries`, and the validated squared error.

    `queries` starts with the rows of `sample`. The members are `equation`, boosted trees on its
    residual, plain boosted trees and a network. Each is the mean of its cross-validation fits.
    """
    mean, std, row_count = sample.target.mean(), sample.target.std(), sample.row_count
    target, baseline = (sample.target - mean) / std, (equation.predictions - mean) / std
    columns = sorted(rank_columns(sample, target))
    inputs = standardise_inputs(queries[columns], sample.columns[columns])
    unit_count = min(_MAX_UNITS, _MAX_NETWORK_WEIGHTS // len(inputs))
    features = np.ascontiguousarray(inputs[1:].T)

    def predict_boosted(offsets: Array, rows: Array, tree_count: int) -> Array:
        trees = LGBMRegressor(
            n_estimators=tree_count, random_state=int(rng.integers(1 << 31)), **_BOOSTING_PARAMETERS
        ).fit(features[rows], target[rows] - offsets[rows])
        return np.asarray(offsets + trees.booster_.predict(features, num_threads=1))

    def predict_network(rows: Array) -> Array:
        rows = rng.permutation(rows)[:_MAX_NETWORK_ROWS]
        redundancy = max(1.0, len(rows) / equation.effective_sample_size)
        problem = NetworkProblem(inputs[:, rows], target[rows], redundancy)
        network = UnitNetwork.create_random(unit_count, len(inputs), rng)
        predictions = problem.fit_weights(network, _NETWORK_STEPS).predict(inputs)
        return np.asarray(np.clip(predictions, target.min() - 1, target.max() + 1))

    folds, errors = [], []
    for start, end in rng.permutation(list(pairwise(sample.block_edges))).tolist():
        rows = np.r_[:start, end:row_count]
        members = [
            baseline,
            predict_boosted(baseline, rows, 100),
            predict_boosted(np.zeros_like(baseline), rows, 150),
            predict_network(rows),
        ]
        folds.append(np.array(members))
        errors.append(folds[-1][:, start:end] - target[start:end])
        budget.spent += _EVALUATIONS_PER_FOLD
        if budget.is_over or is_interrupted():
            break
    residuals = np.hstack(errors)
    covariance = residuals @ residuals.T / residuals.shape[1]
    covariance[:2, :2] += max(equation.optimism - 1, 0) * covariance[0, 0]
    weights = minimize_on_simplex(covariance + np.diag(_SHRINKAGE * covariance.diagonal()))
    error = max(float(weights @ covariance @ weights) * sample.variance, sample.min_error)
    return mean + std * (weights @ np.mean(folds, axis=0)), error
