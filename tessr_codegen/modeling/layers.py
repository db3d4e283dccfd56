"""Model factories and graph operations shared by the importers of arithmetic models."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Value, define_function
from tessr_codegen.ir.kernels.dense import Dense
from tessr_codegen.ir.node import Function
from tessr_codegen.ir.program import Label, Signal
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.ir.vectors import ExpectedOutput
from tessr_codegen.modeling import links
from tessr_codegen.modeling.model import Model, Results, create_numbered_signals
from tessr_codegen.modeling.oracles import framework
from tessr_codegen.modeling.oracles.composable import (
    ComposableOracle,
    ExpectedOutputs,
    query_estimator,
)

NO_CLASS = -1
NO_CLASS_NOTE = f"Where a NaN reaches the result, classify returns {NO_CLASS}: no class."
SCORES_NOTE = "The model has no probabilities: predict writes its decision_function."
DECISION_NOTES = (NO_CLASS_NOTE, SCORES_NOTE)
MAX_PARAMETER_COUNT = 4_000_000
# A divisor within this factor of 1 cannot move a weight out of the float32 range.
_MAX_FOLDED_DIVISOR = 1e12

Activation = Callable[[Value], Value]


def relu(value: Value) -> Value:
    return (value < 0).select(0, value)  # propagates NaN


def tanh(value: Value) -> Value:
    return value.apply("tanh")


def create_estimator_model(
    estimator: Any,
    build_results: Callable[[Sequence[Value]], Results],
    compute_expected: Callable[[ExpectedOutput], ExpectedOutputs],
    detail: str = "",
) -> Model:
    """Wrap the fitted scikit-learn `estimator` as a Model."""
    is_classifier = hasattr(estimator, "classes_")
    return Model(
        description=f"{type(estimator).__name__} {detail}".strip(),
        inputs=get_input_signals(estimator),
        input_type=Type.F64,
        build_results=build_results,
        oracle=ComposableOracle(compute_expected),
        classes=(get_class_labels(estimator),) if is_classifier else (),
        metadata={"notes": (NO_CLASS_NOTE,)} if is_classifier else {},
    )


def use_scores_as_outputs(model: Model, score_labels: Sequence[object]) -> Model:
    """Return `model` with its `predict` outputs named as scores, one per `score_labels` item."""
    names = [f"score {subject}" for subject in score_labels] if len(score_labels) > 1 else ["score"]
    scores = tuple(map(Signal, names))
    metadata = {"notes": (*model.metadata["notes"], SCORES_NOTE), "scores": scores}
    return replace(model, outputs=scores, metadata=metadata)


def create_transformer_model(
    step: Any,
    transform: Callable[[Sequence[Value]], Sequence[Value]],
    error: Callable[[ExpectedOutput], Array],
    method: str = "transform",
) -> Model:
    """Wrap the transformer `step` as a Model whose `predict` entry is `method`."""

    def compute_expected(model_input: ExpectedOutput) -> ExpectedOutputs:
        methods = {"predict": getattr(step, method)}
        return query_estimator(step, methods, model_input.values, {"predict": error(model_input)})

    return Model(
        type(step).__name__,
        get_input_signals(step),
        Type.F64,
        lambda values: {"predict": transform(promote_types(values))},
        ComposableOracle(compute_expected),
    )


def get_input_signals(estimator: Any) -> tuple[Signal, ...]:
    if (names := getattr(estimator, "feature_names_in_", None)) is not None:
        return tuple(Signal(str(name)) for name in names)
    if not hasattr(estimator, "n_features_in_"):
        raise TessrError(f"this {type(estimator).__name__} is not fitted; call fit first")
    return create_numbered_signals("x", estimator.n_features_in_)


def get_class_labels(classifier: Any) -> tuple[Label, ...]:
    if isinstance(classifier.classes_, list):
        raise TessrError(
            f"a multi-output {type(classifier).__name__} is not supported; fit one per output"
        )
    return framework.convert_class_labels(classifier.classes_)


def check_parameter_count(
    description: str, parameter_count: int, max_count: int = MAX_PARAMETER_COUNT
) -> None:
    if parameter_count > max_count:
        raise TessrError(
            f"{description} holds {parameter_count:,} numbers, over the limit of {max_count:,}"
        )


def require_finite(*tables: Array) -> None:
    if not all(np.isfinite(table).all() for table in tables):
        raise TessrError("a fitted parameter is NaN or infinite; fit the model again")


def to_dense_array(table: Any) -> Array:
    return np.asarray(table.toarray() if hasattr(table, "toarray") else table)


def promote_types(values: Sequence[Value], *tables: Array) -> list[Value]:
    """Cast `values` to the NumPy result type of `values` and `tables`."""
    dtypes = {value.type.dtype for value in values} | {table.dtype for table in tables}
    return [value.cast(Type.from_dtype(np.result_type(*dtypes))) for value in values]


def sum_values(values: Sequence[Value]) -> Value:
    return reduce(operator.add, values)


def define_unary_function(function: Activation, type_: Type) -> Function:
    return define_function(function.__name__, [type_], function)


def apply_affine(
    values: Sequence[Value],
    weights: Array,
    bias: Array,
    activation: Activation | None = None,
    often_zero: bool = False,
) -> list[Value]:
    """Return activation(values @ weights + bias), skipping values whose weights are all zero."""
    check_parameter_count("a weight matrix", weights.size)
    require_finite(weights, bias)
    values = promote_types(values, weights)
    builder, type_ = values[0].builder, values[0].type
    used = np.flatnonzero(weights.any(axis=1))
    quotients = [_split_constant_divisor(values[index]) for index in used]
    operands = [dividend for dividend, _ in quotients]
    divisors = np.array([divisor for _, divisor in quotients])
    weights, bias = (
        (weights[used] / divisors[:, None]).astype(type_.dtype),
        bias.astype(type_.dtype),
    )
    if not operands:
        sums = [builder.add_constant(intercept, type_) for intercept in bias]
        return list(map(activation, sums)) if activation else sums
    function = define_unary_function(activation, type_) if activation else None
    return builder.add_kernel(Dense(weights, bias, function, often_zero), operands)


def _split_constant_divisor(value: Value) -> tuple[Value, float]:
    """Return `value` as (dividend, constant divisor), to fold a slow division into the weights."""
    divisor = value.args[1].constant if value.node.op == "div" else None
    if divisor is not None and 1 / _MAX_FOLDED_DIVISOR < abs(divisor) < _MAX_FOLDED_DIVISOR:
        return value.args[0], float(divisor)
    return value, 1.0


def mask_label_if_nan(scores: Sequence[Value], label: Value) -> Value:
    """Return `label`, or NO_CLASS if any of `scores` is NaN."""
    has_nan = reduce(operator.or_, (score.apply("isnan") for score in scores))
    return has_nan.select(NO_CLASS, label)


def classify_scores(scores: Sequence[Value]) -> Value:
    """Return the argmax class of `scores`. A single score selects one of two classes by sign."""
    label = links.condition_to_label(scores[0] > 0) if len(scores) == 1 else links.argmax(scores)
    return mask_label_if_nan(scores, label)


def select_argmax_class(values: Sequence[Value]) -> Value:
    """Return the argmax class of the probabilities `values`, which are either all NaN or none."""
    return mask_label_if_nan(values[:1], links.argmax(values))


def detect_no_class(labels: Sequence[Value]) -> Value | None:
    """Return whether any of `labels` is NO_CLASS; None if that is impossible, as for trees."""
    conditions = [
        label < 0
        for label in labels
        if label.node.op == "select" and label.args[1].constant == NO_CLASS
    ]
    return reduce(operator.or_, conditions) if conditions else None


def compute_probabilities(scores: Sequence[Value]) -> list[Value]:
    """Return the softmax of `scores`, or both class probabilities for a single score."""
    return (
        links.softmax(scores)
        if len(scores) > 1
        else links.expand_binary_probability(links.sigmoid(scores[0]))
    )


def normalize_probabilities(values: Sequence[Value]) -> list[Value]:
    """Divide `values` by their sum. A zero sum gives a uniform distribution."""
    value_sum = sum_values(values)
    return [value_sum.eq(0).select(1 / len(values), value / value_sum) for value in values]


def clip(value: Value, low: float, high: float) -> Value:
    capped = (value > high).select(high, value)
    return (capped < low).select(low, capped)
