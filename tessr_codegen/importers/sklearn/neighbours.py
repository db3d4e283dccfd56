"""Import of k-nearest-neighbour models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Value, define_function
from tessr_codegen.ir.kernels.neighbours import Neighbours
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.ir.vectors import ExpectedOutput
from tessr_codegen.modeling import layers
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.model import Model, Results
from tessr_codegen.modeling.oracles.composable import (
    ExpectedOutputs,
    bound_rounding_error,
    compute_label_tolerance,
    evaluate_in_blocks,
    query_estimator,
)

_MEASURE_BY_METRIC = {
    **dict.fromkeys(("euclidean", "l2"), "square"),
    **dict.fromkeys(("manhattan", "cityblock", "l1"), "absolute"),
}
_TIE_NOTE = "Of two training rows at the same distance, the earlier one counts as the nearer."


def import_neighbours(model: Any, options: ImportOptions) -> Model:
    measure, neighbour_count = _select_measure(model), model.n_neighbors
    layers.check_parameter_count("the training set", int(np.prod(model._fit_X.shape)))
    points = layers.to_dense_array(model._fit_X).astype(np.float64)
    if neighbour_count > len(points):
        raise TessrError(
            f"n_neighbors is {neighbour_count}, but the model has {len(points)} training rows"
        )
    is_classifier = hasattr(model, "classes_")
    if is_classifier:
        layers.get_class_labels(model)
    targets = np.asarray(model._y, np.int32 if is_classifier else np.float64).reshape(
        len(points), -1
    )
    layers.require_finite(points, targets)
    # Columns are sorted by decreasing variance, so the distance loop exits early for far points.
    order = np.argsort(-points.var(axis=0), kind="stable")

    def build_inverse_distance_weight(distance: Value, nearest: Value) -> Value:
        """Return `nearest / distance`, which cannot overflow. Exact matches get all the weight."""
        ratio = distance.eq(nearest).select(1, nearest / distance)
        return ratio.apply("sqrt") if measure == "square" else ratio

    weighted = model.weights == "distance"
    weight = (
        define_function("closeness", [Type.F64] * 2, build_inverse_distance_weight)
        if weighted
        else None
    )
    kernel = Neighbours(
        points[:, order],
        targets[:, 0] if is_classifier else targets,
        neighbour_count,
        measure,
        weight,
    )

    def build_results(values: Sequence[Value]) -> Results:
        means = values[0].builder.add_kernel(kernel, [values[i].cast(Type.F64) for i in order])
        return {"predict": means} | (
            {"classify": [layers.select_argmax_class(means)]} if is_classifier else {}
        )

    def compute_expected(operand: ExpectedOutput) -> ExpectedOutputs:
        def compute_block_bound(block: ExpectedOutput) -> ExpectedOutput:
            low, high = _compute_distance_bounds(block, points, measure, model)
            error = _compute_prediction_error(
                low, high, targets, kernel, np.asarray(model._y).dtype
            )
            return ExpectedOutput(error, error)

        tolerance = {
            "predict": evaluate_in_blocks(compute_block_bound, operand, len(points)).tolerance
        }
        method = model.predict_proba if is_classifier else model.predict
        expected_outputs = query_estimator(model, {"predict": method}, operand.values, tolerance)
        if is_classifier:
            label_tolerance = {
                "classify": compute_label_tolerance(expected_outputs["predict"])
                if len(model.classes_) > 1
                else tolerance["predict"]
            }
            expected_outputs |= query_estimator(
                model, {"classify": model.predict}, operand.values, label_tolerance
            )
        return expected_outputs

    imported = layers.create_estimator_model(
        model, build_results, compute_expected, f"({neighbour_count} of {len(points)} rows)"
    )
    return replace(imported, metadata={"notes": (*imported.metadata.get("notes", ()), _TIE_NOTE)})


def _select_measure(model: Any) -> str:
    if model.weights not in (None, "uniform", "distance"):
        raise TessrError('a function as weights is not supported; use "uniform" or "distance"')
    metric = model.effective_metric_
    metric_parameters = {
        key for key, value in model.effective_metric_params_.items() if value is not None
    }
    if metric not in _MEASURE_BY_METRIC or metric_parameters - {"p"}:
        raise TessrError(
            f'the metric "{getattr(metric, "__name__", metric)}" with these settings is not '
            "supported; use plain Euclidean (p=2) or Manhattan (p=1) distances"
        )
    return _MEASURE_BY_METRIC[metric]


def _compute_distance_bounds(
    operand: ExpectedOutput, points: Array, measure: str, model: Any
) -> tuple[Array, Array]:
    """Return lower and upper bounds on each distance, valid for the C and for scikit-learn."""
    rows, rounding_count = operand.values.astype(np.float64), points.shape[1] + 4
    dtype = np.result_type(operand.values, model._fit_X.dtype, np.float32)
    if measure == "absolute":
        distances = cdist(rows, points, "cityblock")
        error = bound_rounding_error(distances, rounding_count, dtype) + operand.tolerance.sum(
            axis=1, keepdims=True
        )
        return np.maximum(distances - error, 0), distances + error
    magnitude = squares = cdist(rows, points, "sqeuclidean")
    if model._fit_method == "brute":  # it expands the square, which cancels
        magnitude = 2 * (np.square(rows).sum(axis=1)[:, None] + np.square(points).sum(axis=1))
    error = bound_rounding_error(magnitude, rounding_count, dtype)
    input_error = np.linalg.norm(operand.tolerance, axis=1, keepdims=True)
    low = np.sqrt(np.maximum(squares - error, 0)) - input_error
    return np.maximum(low, 0), np.sqrt(squares + error) + input_error


def _compute_prediction_error(
    low: Array, high: Array, targets: Array, kernel: Neighbours, dtype: Any
) -> Array:
    """Return one column of error bounds, infinite where a tie for the kth neighbour matters."""
    neighbour_count = kernel.count
    selected_indices = np.argpartition(high, neighbour_count - 1, axis=1)[:, :neighbour_count]
    near_low, near_high = (np.take_along_axis(limit, selected_indices, 1) for limit in (low, high))
    max_distance = near_high.max(axis=1, keepdims=True)
    is_tie_candidate = low <= max_distance
    np.put_along_axis(is_tie_candidate, selected_indices, False, 1)
    is_unambiguous = np.isfinite(max_distance[:, 0])
    for row in np.flatnonzero(is_unambiguous & is_tie_candidate.any(axis=1)):
        replaceable_indices = selected_indices[row][
            near_high[row] >= low[row, is_tie_candidate[row]].min()
        ]
        tied = targets[np.concatenate([replaceable_indices, np.flatnonzero(is_tie_candidate[row])])]
        is_unambiguous[row] = kernel.weight is None and (tied == tied[0]).all()
    if kernel.is_classifier and kernel.weight is None:
        return np.where(is_unambiguous, 0, np.inf)[:, None]
    magnitude = (
        np.ones(len(low))
        if kernel.is_classifier
        else np.abs(targets[selected_indices]).max(axis=(1, 2))
    )
    error = bound_rounding_error(
        magnitude, 2 * neighbour_count + 8, dtype if dtype == np.float32 else np.float64
    )
    if kernel.weight is not None:
        error = error + magnitude * _compute_weight_error(near_low, near_high)
    return np.where(is_unambiguous, error, np.inf)[:, None]


def _compute_weight_error(low: Array, high: Array) -> Array:
    """Return the summed error of the normalised 1 / distance weights, for `low` to `high`."""
    max_weights, min_weights = 1 / np.maximum(low, 1e-300), 1 / high
    off_diagonal = 1 - np.eye(low.shape[1])
    max_fractions = max_weights / (max_weights + min_weights @ off_diagonal)
    min_fractions = min_weights / (min_weights + max_weights @ off_diagonal)
    return np.asarray(np.abs(max_fractions - min_fractions).sum(axis=1))
