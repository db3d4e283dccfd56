"""Import of voting, stacking and bagging ensembles of any importable models."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.importers.sklearn.nested import NestedImporter
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.vectors import ExpectedOutput
from tessr_codegen.modeling import composition, layers
from tessr_codegen.modeling.composition import (
    add_error_context,
    average_models,
    chain_models,
    select_columns,
    select_entry,
)
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.model import Model, Results
from tessr_codegen.modeling.oracles.composable import ExpectedOutputs, use_estimator_oracle


def import_voting(nested: NestedImporter, model: Any, options: ImportOptions) -> Model:
    members = _import_named_members(nested, model)
    description, weights = _format_description(model, members), model._weights_not_none
    if not hasattr(model, "classes_"):
        return _finalize_ensemble(model, average_models(members, weights, description))
    class_codes = range(len(model.classes_))  # the members were fitted on these
    if model.voting == "hard":
        return _finalize_ensemble(
            model, composition.build_hard_voting(members, class_codes, description, weights)
        )
    return _finalize_ensemble(
        model,
        composition.add_argmax_classifier(
            average_models(members, weights, description), class_codes
        ),
    )


def import_stacking(nested: NestedImporter, model: Any, options: ImportOptions) -> Model:
    members = _import_named_members(nested, model)
    classes = layers.get_class_labels(model) if hasattr(model, "classes_") else ()
    if isinstance(getattr(model, "_label_encoder", None), list):
        raise TessrError(
            "a multilabel StackingClassifier is not supported; fit one model per label"
        )
    features = []
    for member, method in zip(members, model.stack_method_, strict=True):
        if method == "predict" and member.classes:
            features.append(composition.map_class_to_row(member, np.array(member.classes, float).T))
        elif method == "decision_function":
            features.append(select_entry(member, "score"))
        else:
            # Two classes' probabilities add up to one, so scikit-learn drops the first.
            is_binary = method == "predict_proba" and len(classes) == 2
            features.append(select_entry(member, "predict", int(is_binary)))
    if model.passthrough:
        inputs = members[0].inputs
        features.append(select_columns(inputs, range(len(inputs))))
    final_model = _import_member(
        nested, model.final_estimator_, f"{type(model).__name__}'s final estimator"
    )
    return _finalize_ensemble(
        model,
        chain_models(
            composition.concatenate_outputs(features, _format_description(model, members)),
            final_model,
        ),
    )


def import_bagging(nested: NestedImporter, model: Any, options: ImportOptions) -> Model:
    inputs, class_name = layers.get_input_signals(model), type(model).__name__
    base_models = [
        _import_member(nested, member, f"{class_name}'s member") for member in model.estimators_
    ]
    members = [
        chain_models(select_columns(inputs, selected_indices), member)
        for member, selected_indices in zip(base_models, model.estimators_features_, strict=True)
    ]
    description = f"{class_name} of {len(members)} {type(model.estimators_[0]).__name__}"
    if not hasattr(model, "classes_"):
        return _finalize_ensemble(model, average_models(members, None, description))
    class_codes = range(model.n_classes_)
    if not hasattr(model.estimators_[0], "predict_proba"):
        return _finalize_ensemble(
            model, composition.build_hard_voting(members, class_codes, description)
        )
    mean = average_models(
        [_pad_missing_classes(member, class_codes) for member in members], None, description
    )
    return _finalize_ensemble(model, composition.add_argmax_classifier(mean, class_codes))


def import_multi_output(nested: NestedImporter, model: Any, options: ImportOptions) -> Model:
    members = [
        _import_member(nested, member, f"MultiOutputRegressor's output {number}")
        for number, member in enumerate(model.estimators_, 1)
    ]
    return _finalize_ensemble(
        model, composition.concatenate_outputs(members, _format_description(model, members))
    )


def _pad_missing_classes(member: Model, class_codes: Sequence[int]) -> Model:
    """Return `member` with probability 0 for each of `class_codes` that its sample lacked."""
    matches = composition.build_class_mapping(member, class_codes)
    class_indices = [int(column.argmax()) if column.any() else -1 for column in matches.T]

    def build_probabilities(results: Results) -> list[Value]:
        first_probability = results["predict"][0]
        zero = first_probability.apply("isnan").select(first_probability, 0)
        return [[*results["predict"], zero][index] for index in class_indices]

    def compute_expected(expected_outputs: ExpectedOutputs) -> ExpectedOutput:
        probabilities = expected_outputs["predict"]
        return ExpectedOutput(
            *(
                np.pad(a, ((0, 0), (0, 1)))[:, class_indices]
                for a in (probabilities.values, probabilities.tolerance)
            )
        )

    return composition.postprocess_outputs(member, build_probabilities, compute_expected)


def _import_member(nested: NestedImporter, estimator: Any, error_context: str) -> Model:
    with add_error_context(error_context):
        return nested.import_component(estimator, ImportOptions())


def _import_named_members(nested: NestedImporter, model: Any) -> list[Model]:
    names = [name for name, member in model.estimators if member != "drop"]
    return [
        _import_member(nested, member, f'{type(model).__name__} member "{name}"')
        for name, member in zip(names, model.estimators_, strict=True)
    ]


def _format_description(model: Any, members: Sequence[Model]) -> str:
    counts = Counter(member.description for member in members)
    member_list = "; ".join(name if n == 1 else f"{n} of {name}" for name, n in counts.items())
    return f"{type(model).__name__} ({member_list})"


def _finalize_ensemble(model: Any, composed: Model) -> Model:
    """Return `composed` with the input names, class labels and oracle of the ensemble `model`."""
    if names := list(map(str, getattr(model, "feature_names_in_", ()))):
        signals = zip(composed.inputs, names, strict=True)
        composed = replace(composed, inputs=tuple(replace(s, name=name) for s, name in signals))
    if composed.classes:
        composed = replace(composed, classes=(layers.get_class_labels(model),))
    if any(signal.categories for signal in composed.inputs):
        return composed  # only the members' oracles decode categories
    if not composed.classes:
        return use_estimator_oracle(composed, predict=model.predict)
    if hasattr(model, "predict_proba"):
        return use_estimator_oracle(composed, predict=model.predict_proba, classify=model.predict)
    return use_estimator_oracle(composed, classify=model.predict)
