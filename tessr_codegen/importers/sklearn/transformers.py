"""Import of scikit-learn's transformers, preserving their operations, order and types."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from sklearn import preprocessing

from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.types import Array, Type, have_same_bits
from tessr_codegen.ir.vectors import ExpectedOutput
from tessr_codegen.modeling import composition, layers
from tessr_codegen.modeling.model import Model
from tessr_codegen.modeling.oracles.composable import (
    FUNCTION_ROUNDINGS,
    bound_affine_error,
    bound_rounding_error,
    call_estimator,
)

_MAX_TERM_COUNT = 20_000
_INVERSE_OPERATIONS = {"sub": "add", "add": "sub", "div": "mul", "mul": "div"}
_NUMPY_NAMES = "abs cbrt exp expm1 log log10 log1p log2 sqrt square tanh"
_FUNCTIONS = {getattr(np, name): name for name in _NUMPY_NAMES.split()}


def import_scaler(step: Any, method: str = "transform") -> Model:
    operations, limits = _read_scaling(step)
    if method == "inverse_transform":
        operations, limits = (
            [(_INVERSE_OPERATIONS[op], constants) for op, constants in operations[::-1]],
            None,
        )
    # Only StandardScaler rounds its constants to the input type; the others round each result.
    rounds_constants = isinstance(step, preprocessing.StandardScaler)

    def scale_column(column: int, value: Value) -> Value:
        type_ = value.type
        for op, constants in operations:
            operand = value if rounds_constants else layers.promote_types([value], constants)[0]
            value = operand.apply(op, constants[column]).cast(type_)
        return layers.clip(value, *limits) if limits else value

    def build_outputs(values: Sequence[Value]) -> list[Value]:
        return [scale_column(column, value) for column, value in enumerate(values)]

    return layers.create_transformer_model(
        step, build_outputs, _create_error_propagator(step, method), method
    )


def _read_scaling(step: Any) -> tuple[list[tuple[str, Array]], tuple[float, float] | None]:
    """Return the operations of `step` with their per-column constants, and the clip limits."""
    match step:
        case preprocessing.StandardScaler():
            candidate_operations = [
                ("sub", "mean_", step.with_mean),
                ("div", "scale_", step.with_std),
            ]
        case preprocessing.RobustScaler():
            candidate_operations = [
                ("sub", "center_", step.with_centering),
                ("div", "scale_", step.with_scaling),
            ]
        case preprocessing.MinMaxScaler():
            candidate_operations = [("mul", "scale_", True), ("add", "min_", True)]
        case _:
            candidate_operations = [("div", "scale_", True)]
    limits = getattr(step, "feature_range", (-1, 1)) if getattr(step, "clip", False) else None
    return [
        (op, getattr(step, name)) for op, name, is_enabled in candidate_operations if is_enabled
    ], limits


def import_function_transformer(step: Any, method: str = "transform") -> Model:
    inverse = method == "inverse_transform"
    ufunc, keywords = (
        (step.inverse_func, step.inv_kw_args) if inverse else (step.func, step.kw_args)
    )
    inputs = layers.get_input_signals(step)
    if ufunc is None:
        return composition.select_columns(inputs, range(len(inputs)))
    if keywords or not isinstance(ufunc, np.ufunc) or ufunc not in _FUNCTIONS:
        raise TessrError(
            f"FunctionTransformer of {getattr(ufunc, '__name__', ufunc)} is not supported; "
            f"it may hold NumPy's {', '.join(_FUNCTIONS.values())}, without keywords"
        )
    op = _FUNCTIONS[ufunc]

    def build_outputs(values: Sequence[Value]) -> list[Value]:
        return [value * value if op == "square" else value.apply(op) for value in values]

    def compute_error(operand: ExpectedOutput) -> Array:
        propagated_error = _create_error_propagator(step, method)(operand)
        if op in ("abs", "square", "sqrt"):
            return propagated_error
        magnitude = np.abs(ufunc(operand.values)) + propagated_error
        return propagated_error + bound_rounding_error(
            magnitude, FUNCTION_ROUNDINGS, operand.values.dtype
        )

    return replace(
        layers.create_transformer_model(step, build_outputs, compute_error, method), description=op
    )


def import_selector(step: Any) -> Model:
    selected_indices = step.get_support(indices=True)
    if not len(selected_indices):
        raise TessrError(f"{type(step).__name__} keeps no input")
    return layers.create_transformer_model(
        step,
        lambda values: [values[i] for i in selected_indices],
        lambda operand: operand.tolerance[:, selected_indices],
    )


def import_imputer(step: Any) -> Model:
    marker = step.missing_values
    retained_columns = np.flatnonzero(
        ~pd.isna(step.statistics_) | step.keep_empty_features
    ).tolist()
    fill_values = step.statistics_[retained_columns].astype(step._fill_dtype)
    indicator_columns = step.indicator_.features_ if step.add_indicator else []

    def build_outputs(values: Sequence[Value]) -> list[Value]:
        missing = [x.apply("isnan") if pd.isna(marker) else x.eq(marker) for x in values]
        filled = [
            missing[i].select(fill, values[i])
            for i, fill in zip(retained_columns, fill_values, strict=True)
        ]
        return filled + [missing[i].cast(values[i].type) for i in indicator_columns]

    def compute_error(operand: ExpectedOutput) -> Array:
        distance = np.inf if pd.isna(marker) else np.abs(operand.values - marker)
        may_be_missing = (operand.tolerance > 0) & (distance <= operand.tolerance)
        indicator_error = np.where(may_be_missing, np.inf, 0)
        return np.hstack(
            [
                (operand.tolerance + indicator_error)[:, retained_columns],
                indicator_error[:, indicator_columns],
            ]
        )

    return layers.create_transformer_model(step, build_outputs, compute_error)


def import_normalizer(step: Any) -> Model:
    order = {"l1": 1, "l2": 2, "max": np.inf}[step.norm]

    def build_outputs(values: Sequence[Value]) -> list[Value]:
        if step.norm == "l2":
            norm = layers.sum_values([value * value for value in values]).apply("sqrt")
        elif step.norm == "l1":
            norm = layers.sum_values([abs(value) for value in values])
        else:
            norm = reduce(lambda a, b: a.apply("max", b), map(abs, values))
        divisor = (norm < _get_min_norm(norm.type)).select(1, norm)
        return [value / divisor for value in values]

    def compute_error(operand: ExpectedOutput) -> Array:
        rows, min_norm = (
            operand.values.astype(np.float64),
            _get_min_norm(Type.from_dtype(operand.values.dtype)),
        )
        norm = np.linalg.norm(rows, order, axis=1, keepdims=True)
        norm_error = operand.tolerance.sum(axis=1, keepdims=True)
        if step.norm != "max":
            overflows = np.isinf(bound_rounding_error(norm**order, 1, operand.values.dtype))
            rounding_error = bound_rounding_error(norm, rows.shape[1] + 4, operand.values.dtype)
            norm_error = norm_error + np.where(overflows, np.inf, rounding_error)
        scaled = (operand.tolerance + 2 * np.abs(rows) / norm * norm_error) / (norm - norm_error)
        scaled = scaled + np.where(
            norm_error > 0, bound_rounding_error(0 * norm, 1, operand.values.dtype), 0
        )
        unscaled_error = np.where(norm + norm_error < min_norm, operand.tolerance, np.inf)
        return np.where(norm - norm_error >= min_norm, scaled, unscaled_error)

    return layers.create_transformer_model(step, build_outputs, compute_error)


def _get_min_norm(type_: Type) -> float:
    """Return the norm below which Normalizer leaves a row of `type_` unchanged."""
    return 10 * float(np.finfo(type_.dtype).eps)


def import_polynomial_features(step: Any) -> Model:
    layers.check_parameter_count(
        "PolynomialFeatures' output", step.n_output_features_, _MAX_TERM_COUNT
    )
    powers = step.powers_
    terms = [np.repeat(np.arange(len(row)), row) for row in powers]

    def build_outputs(values: Sequence[Value]) -> list[Value]:
        constant_one = values[0].builder.add_constant(1, values[0].type)
        # The last factors are multiplied first, as scikit-learn reuses terms of the lower degree.
        factors = (
            [values[index] for index in term[::-1].tolist()] or [constant_one] for term in terms
        )
        return [
            reduce(lambda product, value: product * value, term_factors) for term_factors in factors
        ]

    def compute_error(operand: ExpectedOutput) -> Array:
        if not operand.tolerance.any():
            return np.zeros((len(operand.values), len(terms)))
        magnitudes = np.abs(operand.values).astype(np.float64)
        products, max_products = (
            np.column_stack([table[:, term].prod(axis=1) for term in terms])
            for table in (magnitudes, magnitudes + operand.tolerance)
        )
        degrees = powers.sum(axis=1)
        return np.asarray(
            max_products
            - products
            + bound_rounding_error(max_products, 2 * degrees, operand.values.dtype)
        )

    return layers.create_transformer_model(step, build_outputs, compute_error)


def import_pca(step: Any) -> Model:
    weights = step.components_.T
    if step.whiten:
        standard_deviations = np.sqrt(step.explained_variance_)
        weights = weights / np.maximum(standard_deviations, np.finfo(standard_deviations.dtype).eps)
    zeros = np.zeros(weights.shape[1], weights.dtype)

    def build_outputs(values: Sequence[Value]) -> list[Value]:
        # Centring first keeps float32 accurate where the inputs are far from zero.
        centred = [
            x - m for x, m in zip(layers.promote_types(values, weights), step.mean_, strict=True)
        ]
        return layers.apply_affine(centred, weights, zeros)

    def compute_error(operand: ExpectedOutput) -> Array:
        offset = np.abs(step.mean_) @ np.abs(weights)
        # A model fitted on float32 rounds its offset and standard deviations in float32.
        magnitude = (np.abs(operand.values) @ np.abs(weights) if step.whiten else 0) + offset * len(
            weights
        )
        return bound_affine_error(operand, weights, offset) + bound_rounding_error(
            magnitude, 2, weights.dtype
        )

    return layers.create_transformer_model(step, build_outputs, compute_error)


def _create_error_propagator(step: Any, method: str) -> Callable[[ExpectedOutput], Array]:
    """Return the error bound function of a columnwise `step` that is monotone or convex."""

    def compute_error(operand: ExpectedOutput) -> Array:
        if not operand.tolerance.any():
            return operand.tolerance
        input_error = np.where(np.isinf(operand.tolerance), 0, operand.tolerance)
        tables = (operand.values + sign * input_error for sign in (0, 1, -1))
        (nominal, _), *endpoints = (
            call_estimator(step, getattr(step, method), table.astype(operand.values.dtype))
            for table in tables
        )
        deviations = [
            np.where(have_same_bits(end, nominal), 0, np.abs(end - nominal)) + r
            for end, r in endpoints
        ]
        return np.asarray(np.where(np.isinf(operand.tolerance), np.inf, np.maximum(*deviations)))

    return compute_error
