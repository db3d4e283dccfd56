"""Import of linear models and multi-layer perceptrons."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.linear_model import SGDClassifier

from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.node import Origin
from tessr_codegen.ir.types import Array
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
    query_estimator,
)

# For each activation: its Value function, its NumPy function and its rounding count.
_ACTIVATIONS: dict[str, tuple[layers.Activation | None, Any, int]] = {
    "identity": (None, np.positive, 0),
    "relu": (layers.relu, lambda sums: np.maximum(sums, 0), 0),
    "tanh": (layers.tanh, np.tanh, FUNCTION_ROUNDINGS),
    "logistic": (links.sigmoid, expit, FUNCTION_ROUNDINGS),
}


def import_regressor(model: Any, options: ImportOptions) -> Model:
    weights, bias = _read_coefficients(model)
    link = type(model._base_loss.link).__name__ if hasattr(model, "_base_loss") else "IdentityLink"
    has_log_link = {"IdentityLink": False, "LogLink": True}[link]

    def build_results(values: Sequence[Value]) -> Results:
        return _build_regression_results(layers.apply_affine(values, weights, bias), has_log_link)

    def compute_expected(operand: ExpectedOutput) -> ExpectedOutputs:
        return _compute_regression_expected(
            model, operand, _compute_affine_bounds(operand, weights, bias), has_log_link
        )

    return layers.create_estimator_model(model, build_results, compute_expected)


def import_classifier(model: Any, options: ImportOptions) -> Model:
    _refuse_multilabel(model)
    weights, bias = _read_coefficients(model)
    has_probabilities = hasattr(model, "predict_proba")
    is_one_vs_rest = isinstance(model, SGDClassifier)
    if has_probabilities and is_one_vs_rest and model.loss != "log_loss":
        raise TessrError(f'SGDClassifier with loss "{model.loss}" is not supported; use "log_loss"')

    def build_results(values: Sequence[Value]) -> Results:
        scores = predicted = layers.apply_affine(values, weights, bias)
        if has_probabilities:
            predicted = layers.compute_probabilities(scores)
        if has_probabilities and is_one_vs_rest and len(scores) > 1:
            predicted = layers.normalize_probabilities([links.sigmoid(score) for score in scores])
        return {"predict": predicted, "score": scores, "classify": [layers.classify_scores(scores)]}

    def compute_expected(operand: ExpectedOutput) -> ExpectedOutputs:
        scores = _compute_affine_bounds(operand, weights, bias)
        methods = {"score": model.decision_function, "classify": model.predict}
        tolerance = {"score": scores.tolerance, "classify": compute_label_tolerance(scores)}
        methods["predict"], tolerance["predict"] = methods["score"], tolerance["score"]
        if has_probabilities:
            methods["predict"], tolerance["predict"] = (
                model.predict_proba,
                _compute_probability_error(scores),
            )
        if has_probabilities and is_one_vs_rest:
            # Normalising subnormal sigmoids by their sum amplifies their rounding error.
            underflows = scores.values.max(axis=1, keepdims=True) < _compute_underflow_score(scores)
            tolerance["predict"] = np.where(underflows, np.inf, 2 * tolerance["predict"])
        return query_estimator(model, methods, operand.values, tolerance)

    imported = layers.create_estimator_model(model, build_results, compute_expected)
    if has_probabilities:
        return imported
    return layers.use_scores_as_outputs(imported, imported.classes[0][-len(bias) :])


def _compute_underflow_score(scores: ExpectedOutput) -> float:
    return float(np.log(np.finfo(scores.values.dtype).smallest_normal)) + 1


def import_mlp(model: Any, options: ImportOptions) -> Model:
    _refuse_multilabel(model)
    *hidden_layers, output_layer = zip(model.coefs_, model.intercepts_, strict=True)
    activation, numpy_activation, rounding_count = _ACTIVATIONS[model.activation]
    is_classifier, has_log_link = hasattr(model, "classes_"), model.out_activation_ == "exp"
    if is_classifier and len(model.classes_) < 2:
        raise TessrError("this MLPClassifier was fitted on one class")

    def build_results(values: Sequence[Value]) -> Results:
        builder = values[0].builder
        for depth, layer in enumerate(hidden_layers):
            has_sparse_inputs = depth > 0 and model.activation == "relu"
            with builder.use_origin(Origin(layer=f"hidden layer {depth + 1}")):
                values = layers.apply_affine(values, *layer, activation, has_sparse_inputs)
        with builder.use_origin(Origin(layer="output layer")):
            sums = layers.apply_affine(
                values, *output_layer, often_zero=bool(hidden_layers) and model.activation == "relu"
            )
        if is_classifier:
            return {
                "predict": layers.compute_probabilities(sums),
                "classify": [layers.classify_scores(sums)],
            }
        return _build_regression_results(sums, has_log_link)

    def compute_expected(operand: ExpectedOutput) -> ExpectedOutputs:
        layer_input = operand
        for layer in hidden_layers:
            sums = _compute_affine_bounds(layer_input, *layer)
            activations = numpy_activation(sums.values)
            # Every activation is monotone, so the interval's ends bound it.
            endpoint_errors = [
                np.abs(numpy_activation(sums.values + s * sums.tolerance) - activations)
                for s in (1, -1)
            ]
            error = np.maximum(*endpoint_errors) + bound_rounding_error(
                np.abs(activations), rounding_count, activations.dtype
            )
            layer_input = ExpectedOutput(
                activations, np.where(np.isinf(sums.tolerance), np.inf, error)
            )
        sums = _compute_affine_bounds(layer_input, *output_layer)
        if not is_classifier:
            return _compute_regression_expected(model, operand, sums, has_log_link)
        # The label is the argmax of rounded probabilities, which can tie for nearly equal sums.
        rounding_error = bound_rounding_error(np.ones(1), FUNCTION_ROUNDINGS, sums.values.dtype)
        label_tolerance = compute_label_tolerance(
            replace(sums, tolerance=sums.tolerance + rounding_error)
        )
        methods = {"predict": model.predict_proba, "classify": model.predict}
        tolerance = {"predict": _compute_probability_error(sums), "classify": label_tolerance}
        return query_estimator(model, methods, operand.values, tolerance)

    sizes = [len(weights) for weights in model.coefs_] + [model.n_outputs_]
    return layers.create_estimator_model(
        model, build_results, compute_expected, "-".join(map(str, sizes))
    )


def _read_coefficients(model: Any) -> tuple[Array, Array]:
    """Return the weights, of shape (inputs, outputs), and the bias, of shape (outputs,)."""
    weights = layers.to_dense_array(model.coef_).reshape(-1, len(layers.get_input_signals(model))).T
    bias = np.broadcast_to(np.ravel(model.intercept_), weights.shape[1])
    layers.require_finite(weights, bias)
    return weights, bias


def _compute_affine_bounds(operand: ExpectedOutput, weights: Array, bias: Array) -> ExpectedOutput:
    sums = operand.values @ weights
    return ExpectedOutput(
        sums + bias.astype(sums.dtype), bound_affine_error(operand, weights, bias)
    )


def _build_regression_results(sums: Sequence[Value], has_log_link: bool) -> Results:
    return {"predict": [value.apply("exp") for value in sums] if has_log_link else sums}


def _compute_regression_expected(
    model: Any, operand: ExpectedOutput, sums: ExpectedOutput, has_log_link: bool
) -> ExpectedOutputs:
    tolerance = sums.tolerance
    if has_log_link:
        max_magnitude = np.exp(sums.values + tolerance)
        tolerance = max_magnitude * tolerance + bound_rounding_error(
            max_magnitude, FUNCTION_ROUNDINGS, sums.values.dtype
        )
    return query_estimator(
        model, {"predict": model.predict}, operand.values, {"predict": tolerance}
    )


def _compute_probability_error(scores: ExpectedOutput) -> Array:
    """Return an error bound for probabilities: half the error of `scores`, plus rounding."""
    rounding_error = bound_rounding_error(
        np.ones(1), FUNCTION_ROUNDINGS + scores.values.shape[1], scores.values.dtype
    )
    return np.asarray(scores.tolerance.max(axis=1, keepdims=True) / 2 + rounding_error)


def _refuse_multilabel(model: Any) -> None:
    if hasattr(model, "_label_binarizer") and "multilabel" in model._label_binarizer.y_type_:
        raise TessrError(
            f"a multilabel {type(model).__name__} is not supported; fit one model per label"
        )
