"""CalibratedClassifierCV with sigmoid, isotonic or temperature calibration."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit

from tessr_codegen.errors import TessrError
from tessr_codegen.importers.sklearn.nested import NestedImporter
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.node import LookupTable
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.ir.vectors import ExpectedOutput
from tessr_codegen.modeling import composition, layers, links
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.model import Model, Results
from tessr_codegen.modeling.oracles.composable import (
    FUNCTION_ROUNDINGS,
    ExpectedOutputs,
    bound_rounding_error,
    create_expected_output,
    use_estimator_oracle,
)


def import_calibrated_classifier(
    nested: NestedImporter, model: Any, options: ImportOptions
) -> Model:
    classes = layers.get_class_labels(model)
    with composition.add_error_context("CalibratedClassifierCV"):
        folds = [_import_fold(nested, fold, len(classes)) for fold in model.calibrated_classifiers_]
    mean = composition.average_models(folds, None, f"{folds[0].description}, calibrated")
    combined_model = composition.add_argmax_classifier(mean, classes)
    if any(signal.categories for signal in combined_model.inputs):
        return combined_model  # only the folds' oracles decode categories
    combined_model = replace(combined_model, inputs=layers.get_input_signals(model))
    return use_estimator_oracle(combined_model, predict=model.predict_proba, classify=model.predict)


def _import_fold(nested: NestedImporter, fold: Any, class_count: int) -> Model:
    if fold.method not in ("sigmoid", "isotonic", "temperature"):
        raise TessrError(f'calibration with method="{fold.method}" is not supported')
    base_model = nested.import_component(fold.estimator, ImportOptions())
    if len(base_model.classes[0]) != class_count:
        raise TessrError(
            f"a fold was fitted on {len(base_model.classes[0])} of {class_count} classes; "
            "calibrate on folds that each contain every class"
        )
    has_probabilities = hasattr(fold.estimator, "predict_proba")
    entry = "predict" if has_probabilities else "score"
    takes_logits = has_probabilities and fold.method != "isotonic"
    # Of two probabilities, only the second is calibrated.
    columns = slice(-1, None) if class_count == 2 else slice(class_count)
    is_softmax = fold.method == "temperature" and class_count > 2
    calibrator_count = 1 if class_count == 2 else class_count

    def build_probabilities(results: Results) -> list[Value]:
        responses = list(results[entry])
        if is_softmax and len(responses) != class_count:
            raise TessrError('temperature calibration needs decision_function_shape="ovr"')
        if takes_logits:
            responses = _build_logarithms(responses) if is_softmax else _build_logits(responses)
        responses = [response.cast(Type.F64) for response in responses[columns]]
        if is_softmax:
            return links.softmax([value * fold.calibrators[0].beta_ for value in responses])
        pairs = zip(responses, fold.calibrators, strict=True)
        if fold.method == "isotonic":
            probabilities = [_build_interpolation(value, calibrator) for value, calibrator in pairs]
        elif fold.method == "sigmoid":
            probabilities = [
                links.sigmoid(-(value * calibrator.a_ + calibrator.b_))
                for value, calibrator in pairs
            ]
        else:  # the softmax of a score and its negation, or of two logarithms
            factor = 1 if takes_logits else 2
            probabilities = [
                links.sigmoid(value * (factor * calibrator.beta_)) for value, calibrator in pairs
            ]
        return (
            links.expand_binary_probability(probabilities[0])
            if class_count == 2
            else layers.normalize_probabilities(probabilities)
        )

    def apply_calibrators(responses: Array) -> Array:
        """Return the fitted calibrators' outputs, each monotone in its column of `responses`."""
        if fold.method != "temperature":
            pairs = zip(responses.T, fold.calibrators, strict=True)
            return np.column_stack([calibrator.predict(column) for column, calibrator in pairs])
        if class_count == 2 and takes_logits:
            responses = responses / 2
        return np.asarray(fold.calibrators[0].predict(responses)[:, -calibrator_count:])

    def compute_expected(expected_outputs: ExpectedOutputs) -> ExpectedOutput:
        values, tolerance = (
            expected_outputs[entry].values[:, columns],
            expected_outputs[entry].tolerance[:, columns],
        )
        dtype, epsilon = values.dtype, np.finfo(values.dtype).eps
        is_unbounded = ~np.isfinite(values + tolerance).all(axis=1, keepdims=True)
        values, tolerance = np.where(is_unbounded, 0, values), np.where(is_unbounded, 0, tolerance)
        if takes_logits:
            tolerance = tolerance + bound_rounding_error(values, class_count, dtype)
        # The responses, and the bounds of the interval that contains the C code's responses.
        points = np.array([values, values - tolerance, values + tolerance], np.float64)
        if takes_logits:
            points = (np.log if is_softmax else logit)(np.clip(points, epsilon, 1 - epsilon))
        if fold.method != "isotonic":
            rounding_error = bound_rounding_error(np.abs(points[0]) + 1, FUNCTION_ROUNDINGS, dtype)
            points[1:] += [-rounding_error, rounding_error]
        is_unbounded |= ~(np.abs(points) < np.finfo(np.float32).max).all(axis=(0, 2))[:, None]
        points = np.where(is_unbounded, 0, points)
        probabilities = apply_calibrators(points[0])
        rounding_count = FUNCTION_ROUNDINGS + class_count
        if is_softmax:
            error = np.abs(points - points[0]).max(axis=0) * fold.calibrators[0].beta_
        else:
            error = np.maximum(
                *(np.abs(apply_calibrators(end) - probabilities) for end in points[1:])
            )
        error = (error + bound_rounding_error(probabilities, rounding_count, dtype)).sum(
            axis=1, keepdims=True
        )
        if class_count == 2:
            probabilities = np.hstack([1 - probabilities, probabilities])
        else:
            total = probabilities.sum(axis=1, keepdims=True)
            probabilities = probabilities / total
            error = np.where(total > 2 * error, 4 * error / total, np.inf)
        error = np.where(
            is_unbounded, np.inf, error + bound_rounding_error(np.ones(1), rounding_count, dtype)
        )
        return create_expected_output(probabilities, np.broadcast_to(error, probabilities.shape))

    return composition.postprocess_outputs(base_model, build_probabilities, compute_expected)


def _build_logarithms(probabilities: Sequence[Value]) -> list[Value]:
    min_logarithm = float(np.log(np.finfo(probabilities[0].type.dtype).eps))
    return [
        layers.clip(value.cast(Type.F64).apply("log"), min_logarithm, 0) for value in probabilities
    ]


def _build_logits(probabilities: Sequence[Value]) -> list[Value]:
    """Return `logit(clip(p, eps, 1 - eps))`, in a form that survives `--precision float32`.

    There `1 - eps` is 1 and `1 - p` cancels, so the logit itself is clipped, and the other
    classes' sum replaces `1 - p`.
    """
    type_ = probabilities[0].type
    limit = -float(logit(float(np.finfo(type_.dtype).eps)))
    if type_ is Type.F64 and len(probabilities) == 2 and probabilities[1].node.op == "sigmoid":
        (score,) = probabilities[1].args
        return [layers.clip(value, -limit, limit) for value in (-score, score)]
    logits = []
    for index, probability in enumerate(probabilities):
        other_probabilities = [*probabilities[:index], *probabilities[index + 1 :]]
        # scikit-learn's own rounding of float32 probabilities is large enough to reproduce.
        complement = (
            1 - probability if type_ is Type.F32 else layers.sum_values(other_probabilities)
        )
        odds = probability.cast(Type.F64) / complement.cast(Type.F64)
        logits.append(layers.clip(odds.apply("log"), -limit, limit))
    return logits


def _build_interpolation(value: Value, calibrator: Any) -> Value:
    """Return an IsotonicRegression's prediction: a binary search, then a line between two knots."""
    knots = calibrator.X_thresholds_.astype(np.float64)
    levels = calibrator.y_thresholds_.astype(np.float64)
    builder = value.builder
    if len(knots) == 1:
        return value.apply("isnan").select(value, levels[0])
    value = layers.clip(value, knots[0], knots[-1])
    knot_table = LookupTable("isotonic_knots", knots)
    index, remaining_count = builder.add_constant(0, Type.U32), len(knots) - 1
    while remaining_count > 1:
        middle = index + remaining_count // 2
        index = (builder.add_lookup(knot_table, middle) <= value).select(middle, index)
        remaining_count -= remaining_count // 2
    level_table = LookupTable("isotonic_levels", levels)
    slope = builder.add_lookup(
        LookupTable("isotonic_slopes", np.diff(levels) / np.diff(knots)), index
    )
    level = slope * (value - builder.add_lookup(knot_table, index)) + builder.add_lookup(
        level_table, index
    )
    # Knots that float32 rounds can be further apart than their slope assumes.
    next_level = builder.add_lookup(level_table, index + 1)
    return (level > next_level).select(next_level, level)
