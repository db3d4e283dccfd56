"""The encoder's input: one feature vector for each data point. Changing it invalidates the weights.

The features include residuals and gradients of polynomial fits. They expose structure that is a
small part of the target's variance, which a network of this size cannot extract itself.
"""

from typing import Any

POINT_COUNT = 128
FEATURE_COUNT = 48
_RIDGE = 1e-4


def compute_point_features(inputs: Any, target: Any, xp: Any) -> Any:
    """Return an array of shape (tables, points, FEATURE_COUNT). `xp` is numpy or torch.

    `inputs` has shape (tables, 6, points), and each column a root mean square of about 1; an
    unused column is zero. `target` has shape (tables, 1, points), and any scale and offset.
    """
    x, spread = _standardize_values(inputs, xp)
    y, _ = _standardize_values(target, xp)
    ones = xp.ones_like(y)
    input_count = x.shape[1]
    pairs = [(i, j) for i in range(input_count) for j in range(i + 1)]
    products = [x[:, i : i + 1] * x[:, j : j + 1] for i, j in pairs]
    basis = xp.concat([ones, x, *products], axis=1)
    slopes, linear_residual = _fit_ridge(basis[:, : input_count + 1], y, xp)
    weights, quadratic_residual = _fit_ridge(basis, y, xp)

    gradient = weights[:, 1 : input_count + 1] * ones
    for index, (i, j) in enumerate(pairs, input_count + 1):
        gradient[:, i] += weights[:, index] * x[:, j]
        gradient[:, j] += weights[:, index] * x[:, i]

    features = [
        x,
        inputs,
        xp.log(xp.abs(inputs) + 0.02) * (spread > 0),
        2 * spread * ones,
        xp.asinh(4 * slopes[:, 1:]) * ones,
        xp.asinh(4 * gradient),
        ones,
        y,
        xp.asinh(4 * y),
        xp.log(y - xp.amin(y, axis=-1, keepdims=True) + 0.02),
        xp.log(xp.amax(y, axis=-1, keepdims=True) - y + 0.02),
        xp.asinh(4 * (y - linear_residual)),
    ]
    for residual in (linear_residual, quadratic_residual):
        standard, size = _standardize_values(residual, xp)
        features += [standard, xp.asinh(30 * residual), (xp.log(size + 1e-3) / 2 + 1) * ones]
    return xp.concat(features, axis=1).mT


def _standardize_values(values: Any, xp: Any) -> tuple[Any, Any]:
    centered = values - xp.mean(values, axis=-1, keepdims=True)
    deviation = xp.sqrt(xp.mean(centered**2, axis=-1, keepdims=True))
    return centered / (deviation + 1e-12), deviation


def _fit_ridge(basis: Any, target: Any, xp: Any) -> tuple[Any, Any]:
    """Return the weights, of shape (tables, terms, 1), and the residual."""
    identity = xp.eye(basis.shape[1], dtype=basis.dtype, device=basis.device)
    gram = basis @ basis.mT + _RIDGE * basis.shape[-1] * identity
    weights = xp.linalg.solve(gram, basis @ target.mT)
    return weights, target - weights.mT @ basis
