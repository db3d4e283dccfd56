"""Import of support vector machines. libsvm computes in float64 for every input type."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Value, define_function
from tessr_codegen.ir.kernels.kernel_sum import KernelSum
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.ir.vectors import ExpectedOutput
from tessr_codegen.modeling import layers, links
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.model import Model, Results
from tessr_codegen.modeling.oracles.composable import (
    FUNCTION_ROUNDINGS,
    ExpectedOutputs,
    bound_affine_error,
    bound_rounding_error,
    compute_label_tolerance,
    evaluate_in_blocks,
    query_estimator,
)

_KERNELS = ("linear", "poly", "rbf", "sigmoid")
_MAX_CLASS_COUNT = 64


@dataclass(frozen=True)
class _SupportVectorMachine:
    """The decision sums `similarities @ weights + bias`, with one column per pair of classes."""

    model: Any
    points: Array
    weights: Array
    bias: Array
    groups: Sequence[slice]
    """Slices of `points`, one per class. A slice contributes only to its class's sums."""

    def build_sums(self, values: Sequence[Value]) -> list[Value]:
        values = [value.cast(Type.F64) for value in values]
        if self.model.kernel == "linear" or not self.weights.any():
            return layers.apply_affine(values, self.points.T @ self.weights, self.bias)
        builder = values[0].builder
        similarity = define_function(self.model.kernel, [Type.F64], self._build_similarity)
        measure = "square" if self.model.kernel == "rbf" else "product"
        sums = [builder.add_constant(intercept, Type.F64) for intercept in self.bias]
        for group in self.groups:
            if (output_indices := np.flatnonzero(self.weights[group].any(axis=0))).size:
                kernel = KernelSum(
                    self.points[group], self.weights[group, output_indices], measure, similarity
                )
                for index, part in zip(
                    output_indices, builder.add_kernel(kernel, values), strict=True
                ):
                    sums[index] = sums[index] + part
        return sums

    def _build_similarity(self, measure_value: Value) -> Value:
        model = self.model
        if model.kernel == "rbf":
            return (measure_value * -float(model._gamma)).apply("exp")
        base: Value = measure_value * model._gamma + model.coef0
        return base.apply("tanh") if model.kernel == "sigmoid" else _build_power(base, model.degree)

    def compute_sum_bounds(self, operand: ExpectedOutput) -> ExpectedOutput:
        return evaluate_in_blocks(self._compute_block_bounds, operand, len(self.points))

    def _compute_block_bounds(self, operand: ExpectedOutput) -> ExpectedOutput:
        rows = ExpectedOutput(operand.values.astype(np.float64), operand.tolerance)
        similarities = self._compute_similarities(rows)
        sums = similarities.values @ self.weights + self.bias
        error = bound_affine_error(similarities, self.weights, self.bias)
        return ExpectedOutput(
            sums, np.where(np.isfinite(rows.tolerance).all(axis=1, keepdims=True), error, np.inf)
        )

    def _compute_similarities(self, operand: ExpectedOutput) -> ExpectedOutput:
        model, points = self.model, self.points
        gamma, feature_count = model._gamma, points.shape[1]
        if model.kernel == "rbf":
            squares = cdist(operand.values, points, "sqeuclidean")
            input_error = np.linalg.norm(operand.tolerance, axis=1, keepdims=True)
            error = input_error * (2 * np.sqrt(squares) + input_error) + bound_rounding_error(
                squares, feature_count + 4, np.float64
            )
            max_similarity = np.exp(-gamma * np.maximum(squares - error, 0))
            rounding_error = bound_rounding_error(max_similarity, FUNCTION_ROUNDINGS, np.float64)
            return ExpectedOutput(
                np.exp(-gamma * squares), max_similarity * gamma * error + rounding_error
            )
        if model.kernel == "linear":
            return ExpectedOutput(
                operand.values @ points.T, bound_affine_error(operand, points.T, np.zeros(1))
            )
        base = gamma * (operand.values @ points.T) + model.coef0
        error = bound_affine_error(operand, gamma * points.T, np.full(1, model.coef0))
        if model.kernel == "sigmoid":
            rounding_error = bound_rounding_error(np.ones(1), FUNCTION_ROUNDINGS, np.float64)
            return ExpectedOutput(np.tanh(base), error + rounding_error)
        max_magnitude, degree = np.abs(base) + error, model.degree
        slope = degree * max_magnitude ** max(degree - 1, 0)
        return ExpectedOutput(
            base**degree,
            slope * error + bound_rounding_error(max_magnitude**degree, degree, np.float64),
        )


def _build_power(base: Value, exponent: int) -> Value:
    if exponent < 2:
        return base if exponent else base.builder.add_constant(1, base.type)
    even_power = _build_power(base * base, exponent // 2)
    return even_power * base if exponent % 2 else even_power


def _read_support_vectors(model: Any) -> tuple[Array, Array, str]:
    """Return the support vectors, their coefficients (one row each) and a header description."""
    if model.kernel not in _KERNELS:
        name = getattr(model.kernel, "__name__", model.kernel)
        raise TessrError(f'the kernel "{name}" is not supported; use {", ".join(_KERNELS)}')
    layers.check_parameter_count("the support vectors", int(np.prod(model.support_vectors_.shape)))
    points = layers.to_dense_array(model.support_vectors_).reshape(-1, model.n_features_in_)
    coefficients = layers.to_dense_array(model._dual_coef_).T
    layers.require_finite(points, coefficients, model._intercept_)
    return points, coefficients, f"({model.kernel}, {len(points)} support vectors)"


def import_regressor(model: Any, options: ImportOptions) -> Model:
    points, coefficients, detail = _read_support_vectors(model)
    machine = _SupportVectorMachine(model, points, coefficients, model._intercept_, [slice(None)])

    def compute_expected(operand: ExpectedOutput) -> ExpectedOutputs:
        tolerance = {"predict": machine.compute_sum_bounds(operand).tolerance}
        return query_estimator(model, {"predict": model.predict}, operand.values, tolerance)

    return layers.create_estimator_model(
        model, lambda x: {"predict": machine.build_sums(x)}, compute_expected, detail
    )


def import_classifier(model: Any, options: ImportOptions) -> Model:
    if hasattr(model, "predict_proba"):
        raise TessrError(
            f"{type(model).__name__}(probability=True) is not supported; "
            "fit CalibratedClassifierCV(SVC(), ensemble=False) for probabilities"
        )
    points, coefficients, detail = _read_support_vectors(model)
    class_count = len(model.classes_)
    if class_count > _MAX_CLASS_COUNT:
        raise TessrError(
            f"this SVC has {class_count} classes, over the limit of {_MAX_CLASS_COUNT}"
        )
    pairs = list(combinations(range(class_count), 2))
    ends = np.cumsum(model._n_support)
    groups = [slice(end - size, end) for end, size in zip(ends, model._n_support, strict=True)]
    weights = np.zeros((len(points), len(pairs)))
    for column, (first, second) in enumerate(pairs):
        weights[groups[first], column] = coefficients[groups[first], second - 1]
        weights[groups[second], column] = coefficients[groups[second], first]
    machine = _SupportVectorMachine(
        model, points, weights, model._intercept_, groups if class_count > 2 else [slice(None)]
    )
    is_one_vs_rest = class_count > 2 and model.decision_function_shape == "ovr"

    def build_results(values: Sequence[Value]) -> Results:
        sums = machine.build_sums(values)
        if class_count == 2:
            scores, label = [-sums[0]], (sums[0] <= 0).cast(Type.I32)
        else:
            scores = _build_class_scores(sums, pairs, class_count) if is_one_vs_rest else sums
            votes = _count_votes([value > 0 for value in sums], pairs, class_count)
            label = links.argmax(scores if is_one_vs_rest and model.break_ties else votes)
        return {
            "predict": scores,
            "score": scores,
            "classify": [layers.mask_label_if_nan(sums, label)],
        }

    def compute_expected(operand: ExpectedOutput) -> ExpectedOutputs:
        sums = machine.compute_sum_bounds(operand)
        is_unambiguous = (np.abs(sums.values) > sums.tolerance).all(axis=1, keepdims=True)
        label_tolerance, error = np.where(is_unambiguous, 0, np.inf), sums.tolerance
        if is_one_vs_rest:
            rounding_error = bound_rounding_error(
                np.abs(sums.values).sum(axis=1) + class_count, class_count + 4, np.float64
            )
            error = label_tolerance + (sums.tolerance.sum(axis=1) + rounding_error)[:, None]
        scores = query_estimator(
            model, {"score": model.decision_function}, operand.values, {"score": error}
        )["score"]
        if is_one_vs_rest and model.break_ties:
            label_tolerance = compute_label_tolerance(scores)
        labels = query_estimator(
            model, {"classify": model.predict}, operand.values, {"classify": label_tolerance}
        )
        return {"predict": scores, "score": scores, **labels}

    imported = layers.create_estimator_model(model, build_results, compute_expected, detail)
    (labels,) = imported.classes
    pair_names = [f"{labels[first]} against {labels[second]}" for first, second in pairs]
    return layers.use_scores_as_outputs(imported, labels if is_one_vs_rest else pair_names)


def _count_votes(
    first_wins: Sequence[Value], pairs: Sequence[tuple[int, int]], class_count: int
) -> list[Value]:
    votes_by_class: list[list[Value]] = [[] for _ in range(class_count)]
    for wins, (first, second) in zip(first_wins, pairs, strict=True):
        votes_by_class[first].append(wins.cast(Type.I32))
        votes_by_class[second].append(1 - wins.cast(Type.I32))
    return [layers.sum_values(class_votes) for class_votes in votes_by_class]


def _build_class_scores(
    sums: Sequence[Value], pairs: Sequence[tuple[int, int]], class_count: int
) -> list[Value]:
    """Return each class's vote count plus its summed margins, mapped into (-1/3, 1/3)."""
    scores = []
    for index, votes in enumerate(_count_votes([value >= 0 for value in sums], pairs, class_count)):
        sums_with_pairs = zip(sums, pairs, strict=True)
        margin = layers.sum_values(
            [v if pair[0] == index else -v for v, pair in sums_with_pairs if index in pair]
        )
        scores.append(votes.cast(Type.F64) + margin / ((abs(margin) + 1) * 3))
    return scores
