"""The rows that the exported models are fitted to, labelled by the ensemble.

Its labels have less noise than the target, so a model can use its whole budget without overfitting,
and they cover synthetic rows between and beyond the training rows.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tessr_codegen.expressions.ast import Expression
from tessr_codegen.expressions.evaluator import evaluate_tree
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.estimators import subsample_indices
from tessr_codegen.learn.tessr.constant_fitting import Sample
from tessr_codegen.learn.tessr.front_entry import FrontEntry
from tessr_codegen.learn.tessr.overfitting import (
    MIN_EFFECTIVE_SAMPLE_SIZE,
    predict_clamped,
    shift_rows_outward,
)
from tessr_codegen.learn.tessr.tables.ensemble import BaseEquation, predict_with_ensemble
from tessr_codegen.learn.tessr.workers.task import Budget

_MAX_TRAINING_ROWS = 10_000
_MIN_ROWS = 3000  # interpolated rows make up the difference
_MIN_INTERPOLATED_FRACTION = 0.1
_OUTER_FRACTION = 0.1
_NEIGHBOUR_CANDIDATES = 30
_INTERPOLATION_RANGE = (-0.25, 0.5)  # of the way to the neighbour
_MAX_DISCRETE_VALUES = 12
_MAX_RESIDUAL_FRACTION, _HALF_FRACTION_SAMPLE_SIZE = 0.5, 400


@dataclass(frozen=True, eq=False)
class Distillation:
    sample: Sample
    ensemble_predictions: Array
    ensemble_error: float
    """The ensemble's validated mean squared error."""
    equation_predictions: Array

    @cached_property
    def equation_error(self) -> float:
        return self.estimate_error(self.equation_predictions)

    def estimate_error(self, predictions: Array) -> float:
        """Estimate the squared error of a model with these `predictions` for `sample`."""
        return self.ensemble_error + float(np.mean((predictions - self.ensemble_predictions) ** 2))


def distil_ensemble(
    sample: Sample,
    base: FrontEntry,
    parts: Sequence[Expression],
    budget: Budget,
    rng: np.random.Generator,
    is_interrupted: Callable[[], bool],
) -> Distillation:
    """Label rows of `sample` and synthetic ones. `parts` are the terms of the equation `base`."""
    kept = np.union1d(
        subsample_indices(sample.row_count, _MAX_TRAINING_ROWS), sample.block_edges[:-1]
    )
    sources, synthetic = _create_synthetic_rows(sample.columns, len(kept), rng)
    # Trees and networks extrapolate poorly, so they see each input held within its training range,
    # and the equation supplies the change beyond it.
    held = np.clip(
        synthetic, sample.columns.min(axis=1)[:, None], sample.columns.max(axis=1)[:, None]
    )
    is_usable = np.ones(len(sources), bool)
    for part in parts:  # a row near a pole would dominate the fit
        known = evaluate_tree(part, sample.columns)
        for rows in (synthetic, held):
            is_usable &= np.abs(evaluate_tree(part, rows) - known.mean()) <= 2 * np.ptp(known)
    columns, queries = (np.hstack([sample.columns, c[:, is_usable]]) for c in (synthetic, held))
    predictions, held_predictions = (predict_clamped(base, c) for c in (columns, queries))
    training_error = np.mean((predictions[: sample.row_count] - sample.target) ** 2)
    sample_size = max(base.effective_sample_size, MIN_EFFECTIVE_SAMPLE_SIZE)
    expected_error = base.rmse**2 * math.exp(2 * base.size / sample_size)
    optimism = expected_error / max(float(training_error), sample.min_error)
    smoothed, error = predict_with_ensemble(
        sample,
        queries,
        BaseEquation(held_predictions, optimism, sample_size),
        budget,
        rng,
        is_interrupted,
    )
    smoothed += predictions - held_predictions
    # The ensemble also smooths away real detail, so a part of its residual is restored.
    labels, row_count = smoothed.copy(), sample.row_count
    fraction = _MAX_RESIDUAL_FRACTION * sample_size / (sample_size + _HALF_FRACTION_SAMPLE_SIZE)
    labels[:row_count] += fraction * (sample.target - smoothed[:row_count])
    # A synthetic row joins the validation block of the row that it was made from.
    sources = np.concatenate([kept, sources[is_usable]])
    rows = np.r_[kept, sample.row_count : len(labels)][np.argsort(sources, kind="stable")]
    edges = tuple(np.searchsorted(np.sort(sources), sample.block_edges).tolist())
    columns = np.ascontiguousarray(columns[:, rows])
    labelled = replace(sample, columns=columns, target=labels[rows], block_edges=edges)
    return Distillation(labelled, smoothed[rows], error, predictions[rows])


def _create_synthetic_rows(
    columns: Array, kept_count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the index of each new row's source in `columns`, and the new rows as columns."""
    inner_count = max(_MIN_ROWS - kept_count, round(_MIN_INTERPOLATED_FRACTION * kept_count))
    outer_count = round(_OUTER_FRACTION * (kept_count + inner_count))
    inner, outer = (rng.integers(columns.shape[1], size=n) for n in (inner_count, outer_count))
    candidates = rng.integers(columns.shape[1], size=(inner_count, _NEIGHBOUR_CANDIDATES))
    distances = sum(
        ((values[candidates] - values[inner, None]) / (values.std() or 1.0)) ** 2
        for values in columns
    )
    neighbours = candidates[np.arange(inner_count), np.argmin(distances, axis=1)]
    fractions = rng.uniform(*_INTERPOLATION_RANGE, inner_count)
    interpolated = columns[:, inner] + fractions * (columns[:, neighbours] - columns[:, inner])
    synthetic = np.hstack([interpolated, shift_rows_outward(columns, outer, rng)])
    sources = np.concatenate([inner, outer])
    for values, known in zip(synthetic, columns, strict=True):
        if len(np.unique(known)) <= _MAX_DISCRETE_VALUES:
            values[:] = known[sources]
        elif known.min() >= 0:
            np.maximum(values, known.min() / 2, out=values)
    return sources, synthetic
