"""Penalties on an equation's error for overfitting that block cross-validation cannot detect."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from tessr_codegen.expressions.ast import find_used_columns
from tessr_codegen.expressions.evaluator import evaluate_tree
from tessr_codegen.ir.types import Array
from tessr_codegen.learn import topsis
from tessr_codegen.learn.tessr.constant_fitting import (
    Sample,
    compute_normalised_gram,
    fit_constants,
)
from tessr_codegen.learn.tessr.front_entry import FrontEntry

MIN_RMSE_GAIN = 0.001  # the relative improvement that admits a costlier equation
MIN_EFFECTIVE_SAMPLE_SIZE = 20
_REGION_COUNT = 5
_REGION_QUANTILES = (0.1, 0.9)
_REGION_WEIGHT = 0.1
_REGION_RIDGE = 1e-9
_MAX_SHIFT = 0.3  # of an input's range
_SHIFT_WEIGHT = 0.05
_JITTER = 0.3  # of each input's standard deviation
_JITTER_WEIGHT = 0.05


def compute_penalized_rmse(
    entries: Sequence[FrontEntry], equations: Sequence[FrontEntry] | None = None
) -> list[float]:
    """Return each entry's RMSE with the AIC penalty for its size.

    The search optimises on the validation blocks, so it finds small spurious improvements, which
    grow as the effective sample size falls. For a slow process, that size may be only dozens. It
    is estimated from `equations`, by default the `entries` themselves.
    """
    sample_size = _estimate_sample_size(_find_contenders(equations or entries))
    return [entry.rmse * math.exp(entry.size / sample_size) for entry in entries]


def _find_contenders(entries: Sequence[FrontEntry]) -> list[FrontEntry]:
    errors, sizes = [entry.rmse for entry in entries], [entry.size for entry in entries]
    max_rmse = topsis.MAX_CANDIDATE_RMSE_RATIO * min(errors)
    return [
        entries[index]
        for index in topsis.find_pareto_front(errors, sizes, MIN_RMSE_GAIN)
        if errors[index] <= max_rmse
    ]


def _estimate_sample_size(contenders: Sequence[FrontEntry]) -> float:
    """Return the median effective sample size of `contenders`.

    An overfitted equation whitens its residual and overestimates the size, while an underfitted one
    leaves an autocorrelated residual and underestimates it.
    """
    return max(
        median(entry.effective_sample_size for entry in contenders), MIN_EFFECTIVE_SAMPLE_SIZE
    )


def add_extrapolation_error(entries: Sequence[FrontEntry], sample: Sample) -> list[FrontEntry]:
    """Add to each entry's error an estimate of its error in conditions that `sample` lacks."""
    contenders = _find_contenders(entries)
    risks = sum(
        weight * _compute_deviations(entries, contenders, columns)
        for weight, columns in _create_probes(sample, contenders)
    )
    return _add_risks(entries, risks + _compute_region_risks(entries, sample), sample)


def _create_probes(sample: Sample, contenders: Sequence[FrontEntry]) -> list[tuple[float, Array]]:
    """Return two copies of the rows that lie partly outside the data, each with its weight.

    The first is shifted outward: after n independent rows, the next is outside their range with a
    probability of about 2/n. The second weakens the correlations between inputs, on which
    cancelling terms rely.
    """
    rng, columns = np.random.default_rng(0), sample.columns
    shifted = shift_rows_outward(columns, np.arange(sample.row_count), rng)
    jitter = _JITTER * columns.std(axis=1, keepdims=True) * rng.normal(size=columns.shape)
    shift_weight = _SHIFT_WEIGHT + 2 / _estimate_sample_size(contenders)
    return [(shift_weight, shifted), (_JITTER_WEIGHT, columns + jitter)]


def shift_rows_outward(columns: Array, rows: Array, rng: np.random.Generator) -> Array:
    """Move one input of each of `rows` outward, and the others along their regression on it."""
    centred = columns - columns.mean(axis=1, keepdims=True)
    covariance = centred @ centred.T / columns.shape[1]
    variances = covariance.diagonal()
    leaders = rng.integers(len(columns), size=len(rows))
    shifts = rng.uniform(0, _MAX_SHIFT, len(rows)) * np.ptp(columns, axis=1)[leaders]
    shifts *= np.where(columns[leaders, rows] > np.median(columns, axis=1)[leaders], 1, -1)
    slopes = covariance / np.where(variances > 0, variances, np.inf)
    return np.asarray(columns[:, rows] + slopes[:, leaders] * shifts)


def _compute_deviations(
    entries: Sequence[FrontEntry], contenders: Sequence[FrontEntry], columns: Array
) -> Array:
    """Return each entry's mean squared distance from the median prediction of `contenders`."""
    consensus = np.median([predict_clamped(entry, columns) for entry in contenders], axis=0)
    return np.array([np.mean((predict_clamped(e, columns) - consensus) ** 2) for e in entries])


def _add_risks(entries: Sequence[FrontEntry], risks: Array, sample: Sample) -> list[FrontEntry]:
    return [
        replace(e, rmse=math.sqrt(e.rmse**2 + risk), r2=e.r2 - risk / sample.variance)
        for e, risk in zip(entries, risks.tolist(), strict=True)
    ]


def _compute_region_risks(entries: Sequence[FrontEntry], sample: Sample) -> Array:
    regions = _find_outer_regions(sample)
    return _REGION_WEIGHT * np.array([_compute_region_excess(e, sample, regions) for e in entries])


def _find_outer_regions(sample: Sample) -> list[Array]:
    """Return, for each of the main inputs, a mask of the rows where it is lowest or highest."""
    centred = sample.columns - sample.columns.mean(axis=1, keepdims=True)
    relevance = np.abs(centred @ sample.target) / (np.linalg.norm(centred, axis=1) + 1e-300)
    regions = []
    for values in sample.columns[np.argsort(-relevance)[:_REGION_COUNT]]:
        low, high = np.quantile(values, _REGION_QUANTILES)
        if (is_outer := (values <= low) | (values >= high)).mean() <= 0.5:
            regions.append(is_outer)
    return regions


def _compute_region_excess(entry: FrontEntry, sample: Sample, regions: Sequence[Array]) -> float:
    """Return by how much the squared error on held-out `regions` exceeds that of the fit.

    The constants are refitted on the other rows by one Gauss-Newton step.
    """
    fit, errors = fit_constants(entry.tree, sample, steps=0), []
    for is_outer in regions if fit.tape.constant_indices else ():
        inner = fit.jacobian[:, ~is_outer]
        gram, scale = compute_normalised_gram(inner)
        gradient = scale * (inner @ fit.residual[~is_outer])
        step = scale * np.linalg.solve(gram + _REGION_RIDGE * np.eye(len(gram)), gradient)
        errors.append(np.mean((fit.residual[is_outer] - step @ fit.jacobian[:, is_outer]) ** 2))
    excess = float(np.mean(errors)) - fit.error if errors else 0.0
    return max(excess, 0.0) if math.isfinite(excess) else 0.0


def predict_clamped(entry: FrontEntry, columns: Array) -> Array:
    sensor = entry.sensor
    used = columns[sorted(find_used_columns(entry.tree))]
    for values, feature in zip(used, sensor.features, strict=True):
        if not feature.warm_up and sensor.envelope.is_clamped(feature.input_index):
            np.clip(values, *sensor.envelope.inputs[feature.input_index], out=values)
    low, high = sensor.envelope.output
    return np.asarray(np.fmax(np.fmin(evaluate_tree(sensor.guarded_tree, used), high), low))
