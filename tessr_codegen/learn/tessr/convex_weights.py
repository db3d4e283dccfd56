"""The weights of a mean of models, from the Gram matrix of their residuals."""

import numpy as np
from scipy.optimize import nnls

from tessr_codegen.ir.types import Array

_MIN_DIAGONAL = 1e-24  # an exact model would otherwise divide by zero


def minimize_on_simplex(gram: Array) -> Array:
    """Return the weights, nonnegative and of sum 1, that minimise weights @ gram @ weights."""
    scales = np.sqrt(np.diag(gram) + _MIN_DIAGONAL)
    factor = np.linalg.cholesky(gram / np.outer(scales, scales) + 1e-6 * np.eye(len(gram))).T
    ratios = scales.min() / scales
    weights = ratios * nnls(np.vstack([factor, ratios]), np.eye(len(gram) + 1)[-1])[0]
    return np.asarray(weights / weights.sum())
