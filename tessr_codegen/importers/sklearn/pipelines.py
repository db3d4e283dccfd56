"""Import of pipelines and the other meta-estimators that pass rows to nested estimators."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from tessr_codegen.errors import TessrError
from tessr_codegen.importers.sklearn import sparse, transformers
from tessr_codegen.importers.sklearn.class_names import get_sklearn_class_name
from tessr_codegen.importers.sklearn.nested import NestedImporter
from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.vectors import ExpectedOutput
from tessr_codegen.modeling import layers
from tessr_codegen.modeling.composition import (
    add_error_context,
    chain_models,
    concatenate_outputs,
    postprocess_outputs,
    select_columns,
)
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.model import Model
from tessr_codegen.modeling.oracles.composable import (
    ExpectedOutputs,
    bound_rounding_error,
    create_expected_output,
    use_estimator_oracle,
)

_FINAL_STEP_OPTIONS = ("rounds", "missing")
_INVERSE_IMPORTERS = {
    "FunctionTransformer": transformers.import_function_transformer,
    **dict.fromkeys(
        ("MaxAbsScaler", "MinMaxScaler", "RobustScaler", "StandardScaler"),
        transformers.import_scaler,
    ),
}


def import_pipeline(nested: NestedImporter, model: Any, options: ImportOptions) -> Model:
    *leading_steps, (error_context, final_step) = _list_steps(model)
    with add_error_context(error_context):
        final_model = (
            _import_final_step(nested, final_step, options)
            if leading_steps
            else nested.import_component(final_step, options)
        )
    combined_model, has_sparse_step = _chain_steps(nested, model, final_model)
    if not has_sparse_step:
        return combined_model
    # The steps' own oracles pass dense rows, so only the whole pipeline can confirm the result.
    if not combined_model.classes:
        return use_estimator_oracle(combined_model, predict=model.predict)
    methods = (name for name in ("predict_proba", "decision_function") if hasattr(model, name))
    method = next(methods, None)
    return (
        use_estimator_oracle(combined_model, predict=getattr(model, method))
        if method
        else combined_model
    )


def import_transformer_pipeline(nested: NestedImporter, model: Any) -> Model:
    error_context, final_step = _list_steps(model)[-1]
    with add_error_context(error_context):
        final_model = nested.import_transformer(final_step)
    return _chain_steps(nested, model, final_model)[0]


def _chain_steps(nested: NestedImporter, model: Any, final_model: Model) -> tuple[Model, bool]:
    """Return the leading steps chained to `final_model`, and whether any has sparse input."""
    *leading_steps, (error_context, final_step) = _list_steps(model)
    is_sparse = list(
        accumulate(
            (step for _, step in leading_steps),
            lambda is_input_sparse, step: sparse.returns_sparse(step, is_input_sparse),
            initial=False,
        )
    )
    with add_error_context(error_context):
        combined_model = (
            sparse.adapt_to_sparse_input(final_step, final_model) if is_sparse[-1] else final_model
        )
    # Iterate in reverse, since a text imputer takes its category codes from the next step.
    for index, (error_context, step) in reversed(list(enumerate(leading_steps))):
        with add_error_context(error_context):
            part = nested.import_transformer(step, combined_model.inputs)
            if is_sparse[index]:
                part = sparse.adapt_to_sparse_input(step, part)
            combined_model = chain_models(part, combined_model)
    return combined_model, any(is_sparse)


def _list_steps(model: Any) -> list[tuple[str, Any]]:
    steps = [
        (f'Pipeline step {number} ("{name}")', step)
        for number, (name, step) in enumerate(model.steps, 1)
        if step not in (None, "passthrough")
    ]
    if not steps:
        raise TessrError("this Pipeline has no step")
    return steps


def _import_final_step(nested: NestedImporter, step: Any, options: ImportOptions) -> Model:
    """Import `step` with `_FINAL_STEP_OPTIONS`; other `options` apply to the whole pipeline."""
    step_options = ImportOptions(
        **{keyword: options.consume_option(keyword) for keyword in _FINAL_STEP_OPTIONS}
    )
    model = nested.import_component(step, step_options)
    step_options.reject_unused(model.description)
    return model


def import_column_transformer(nested: NestedImporter, step: Any) -> Model:
    inputs = layers.get_input_signals(step)
    parts = []
    for name, part, _ in step.transformers_:
        selected_indices = step._transformer_to_input_indices[name]
        if part != "drop" and len(selected_indices):
            with add_error_context(f'ColumnTransformer part "{name}"'):
                model = chain_models(
                    select_columns(inputs, selected_indices), nested.import_transformer(part)
                )
                parts.append(_apply_transformer_weight(model, step, name))
    return _concatenate_parts(step, parts)


def import_feature_union(nested: NestedImporter, step: Any) -> Model:
    parts = []
    for name, part in step.transformer_list:
        if part != "drop":
            with add_error_context(f'FeatureUnion part "{name}"'):
                parts.append(_apply_transformer_weight(nested.import_transformer(part), step, name))
    return _concatenate_parts(step, parts)


def _concatenate_parts(step: Any, parts: Sequence[Model]) -> Model:
    if not parts:
        raise TessrError(f"this {type(step).__name__} drops every column")
    part_list = "; ".join(part.description or "unchanged" for part in parts)
    union = concatenate_outputs(parts, f"{type(step).__name__} ({part_list})")
    tables = [signal.categories for signal in union.inputs]
    if any(tables) and any(tables[index] for part in parts for index in _find_uncoded_inputs(part)):
        return union  # its transform needs one column both as labels and as numbers
    return use_estimator_oracle(union, predict=step.transform)


def _find_uncoded_inputs(part: Model) -> list[int]:
    return [
        index for index in part.build_program().used_inputs if not part.inputs[index].categories
    ]


def _apply_transformer_weight(model: Model, meta_estimator: Any, name: str) -> Model:
    if (weight := (meta_estimator.transformer_weights or {}).get(name)) is None:
        return model

    def compute_expected(expected_outputs: ExpectedOutputs) -> ExpectedOutput:
        operand = expected_outputs["predict"]
        values = operand.values * weight
        error = operand.tolerance * abs(weight) + bound_rounding_error(
            np.abs(values), 2, values.dtype
        )
        return create_expected_output(values, np.where(operand.tolerance > 0, error, 0))

    return postprocess_outputs(
        model, lambda results: [value * weight for value in results["predict"]], compute_expected
    )


def import_wrapped_estimator(nested: NestedImporter, model: Any, options: ImportOptions) -> Model:
    """Import a meta-estimator that delegates all predictions to one fitted estimator."""
    class_name = get_sklearn_class_name(model)
    estimator_attributes = {"RANSACRegressor": "estimator_", "FrozenEstimator": "estimator"}
    if (
        wrapped_estimator := getattr(
            model, estimator_attributes.get(class_name, "best_estimator_"), None
        )
    ) is None:
        raise TessrError(f"this {class_name} holds no fitted estimator; fit it with refit=True")
    with add_error_context(class_name):
        imported = nested.import_component(wrapped_estimator, options)
    return (
        replace(imported, inputs=_rename_inputs(imported, model))
        if class_name in estimator_attributes
        else imported
    )


def _rename_inputs(imported: Model, meta_estimator: Any) -> tuple[Signal, ...]:
    pairs = zip(imported.inputs, layers.get_input_signals(meta_estimator), strict=True)
    return tuple(replace(signal, name=named_signal.name) for signal, named_signal in pairs)


def import_frozen_transformer(nested: NestedImporter, step: Any) -> Model:
    return nested.import_transformer(step.estimator)


def import_rfe(nested: NestedImporter, model: Any, options: ImportOptions) -> Model:
    with add_error_context(get_sklearn_class_name(model)):
        return chain_models(
            nested.import_transformer(model), _import_final_step(nested, model.estimator_, options)
        )


def import_transformed_target(nested: NestedImporter, model: Any, options: ImportOptions) -> Model:
    with add_error_context("TransformedTargetRegressor's regressor"):
        regressor = nested.import_component(model.regressor_, options)
    with add_error_context("TransformedTargetRegressor's transformer"):
        combined_model = reduce(
            chain_models, [regressor, *_import_inverse_transforms(model.transformer_)]
        )
    return replace(combined_model, description=f"{regressor.description}, on a transformed target")


def _import_inverse_transforms(step: Any) -> list[Model]:
    class_name = get_sklearn_class_name(step)
    if isinstance(step, Pipeline):
        return [
            model
            for _, part in _list_steps(step)[::-1]
            for model in _import_inverse_transforms(part)
        ]
    if class_name not in _INVERSE_IMPORTERS:
        raise TessrError(
            f"the inverse of {class_name} is not supported; use a scaler or a function"
        )
    return [_INVERSE_IMPORTERS[class_name](step, "inverse_transform")]
