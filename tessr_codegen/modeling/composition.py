"""Model combinators. Each composes both the expression graph and the oracle."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.node import Origin
from tessr_codegen.ir.program import Label, Signal
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.ir.vectors import ExpectedOutput
from tessr_codegen.modeling import layers, links
from tessr_codegen.modeling.category_routing import route_chain_categories, unify_member_categories
from tessr_codegen.modeling.model import Model, Results
from tessr_codegen.modeling.oracles.composable import (
    ComposableOracle,
    ExpectedOutputs,
    bound_rounding_error,
    compute_label_tolerance,
    create_expected_output,
    query_oracle,
)


@contextmanager
def add_error_context(context: str) -> Iterator[None]:
    """Prefix the message of any TessrError with `context`, the submodel that raised it."""
    try:
        yield
    except TessrError as error:
        raise type(error)(f"{context}: {error}") from error


def chain_models(first: Model, second: Model) -> Model:
    """Return a model that applies `second` to the predictions of `first`."""

    def build_results(values: Sequence[Value]) -> Results:
        builder = values[0].builder
        with builder.use_origin(Origin(layer=first.description)):
            intermediates = first.build_results(values)["predict"]
        with builder.use_origin(Origin(layer=second.description)):
            return second.build_results(intermediates)

    merged_fields = _merge_metadata([first, second])
    if "scores" in second.metadata:
        merged_fields["metadata"]["scores"] = second.metadata["scores"]
    return replace(
        second,
        description=", then ".join(filter(None, (first.description, second.description))),
        inputs=route_chain_categories(first, second),
        input_type=first.input_type,
        build_results=build_results,
        oracle=ComposableOracle(
            lambda model_input: query_oracle(second, query_oracle(first, model_input)["predict"])
        ),
        fit=None,
        definition=None,  # it would rebuild the oracle of `second` alone
        **merged_fields,
    )


def select_columns(inputs: tuple[Signal, ...], column_indices: Sequence[int]) -> Model:
    """Return a model that outputs the `inputs` at `column_indices` unchanged."""
    indices = [int(index) for index in column_indices]

    def compute_expected(model_input: ExpectedOutput) -> ExpectedOutputs:
        return {
            "predict": ExpectedOutput(
                model_input.values[:, indices], model_input.tolerance[:, indices]
            )
        }

    return Model(
        "",
        inputs,
        Type.F64,
        lambda x: {"predict": [x[i] for i in indices]},
        ComposableOracle(compute_expected),
    )


def postprocess_outputs(
    model: Model,
    build_outputs: Callable[[Results], Sequence[Value]],
    compute_expected: Callable[[ExpectedOutputs], ExpectedOutput],
) -> Model:
    """Return a model that predicts `build_outputs` applied to the entries of `model`."""
    notes = (note for note in model.metadata.get("notes", ()) if note not in layers.DECISION_NOTES)
    return replace(
        model,
        build_results=lambda values: {"predict": build_outputs(model.build_results(values))},
        oracle=ComposableOracle(
            lambda model_input: {"predict": compute_expected(query_oracle(model, model_input))}
        ),
        outputs=(),
        classes=(),
        definition=None,
        metadata={**model.metadata, "notes": tuple(notes)},
    )


def select_entry(model: Model, entry: str, first: int = 0) -> Model:
    """Return a model that predicts the outputs of `entry` from index `first` onward."""
    return postprocess_outputs(
        model,
        lambda results: results[entry][first:],
        lambda expected: ExpectedOutput(
            expected[entry].values[:, first:], expected[entry].tolerance[:, first:]
        ),
    )


def map_class_to_row(model: Model, table: Array) -> Model:
    """Return a model that predicts the row of `table` for the class, or NaN for no class."""

    def build_row(results: Results) -> list[Value]:
        (label,) = results["classify"]
        zero = (label < 0).select(label.builder.add_constant(np.nan, Type.F64), 0)
        outputs = [zero] * table.shape[1]
        for index, column in zip(*np.nonzero(table), strict=True):
            outputs[column] = label.eq(index).select(table[index, column], outputs[column])
        return outputs

    def compute_expected(expected: ExpectedOutputs) -> ExpectedOutput:
        values = table[expected["classify"].values[:, 0]].astype(np.float64)
        return ExpectedOutput(values, np.broadcast_to(expected["classify"].tolerance, values.shape))

    return postprocess_outputs(model, build_row, compute_expected)


def concatenate_outputs(members: Sequence[Model], description: str) -> Model:
    """Return a model that concatenates the predictions of `members` for the same inputs."""
    members = unify_member_categories(members)

    def build_results(values: Sequence[Value]) -> Results:
        results = [value for member in members for value in member.build_results(values)["predict"]]
        return {"predict": layers.promote_types(results)}

    def compute_expected(model_input: ExpectedOutput) -> ExpectedOutputs:
        parts = [query_oracle(member, model_input)["predict"] for member in members]
        values = np.hstack([part.values for part in parts])
        return {"predict": ExpectedOutput(values, np.hstack([part.tolerance for part in parts]))}

    return _combine_members(members, description, build_results, compute_expected)


def average_models(members: Sequence[Model], weights: Any, description: str) -> Model:
    """Return the weighted mean of `members`. `weights` may be None; weight 0 omits a member."""
    members = unify_member_categories(members)
    member_weights = np.ones(len(members)) if weights is None else np.asarray(weights, np.float64)
    if not np.isfinite(member_weights).all() or member_weights.sum() == 0:
        raise TessrError(f"the weights of {description} must be finite and not add up to 0")
    weighted_members = [
        (member, float(weight))
        for member, weight in zip(members, member_weights, strict=True)
        if weight
    ]
    weight_sum = float(member_weights.sum())

    def build_results(values: Sequence[Value]) -> Results:
        means = []
        for results in zip(
            *(member.build_results(values)["predict"] for member, _ in weighted_members),
            strict=True,
        ):
            terms = zip(layers.promote_types(results), weighted_members, strict=True)
            summed = layers.sum_values([value if w == 1 else value * w for value, (_, w) in terms])
            means.append(summed if weight_sum == 1 else summed / weight_sum)
        return {"predict": means}

    def compute_expected(model_input: ExpectedOutput) -> ExpectedOutputs:
        parts = [
            (query_oracle(member, model_input)["predict"], weight)
            for member, weight in weighted_members
        ]
        mean = np.sum([part.values * weight for part, weight in parts], axis=0) / weight_sum
        magnitude = np.sum([np.abs(part.values * weight) for part, weight in parts], axis=0)
        propagated_error = np.sum([part.tolerance * abs(weight) for part, weight in parts], axis=0)
        error = propagated_error + bound_rounding_error(
            magnitude, len(weighted_members) + 2, mean.dtype
        )
        return {"predict": create_expected_output(mean, error / abs(weight_sum))}

    return _combine_members(members, description, build_results, compute_expected)


def add_argmax_classifier(model: Model, classes: Sequence[Label]) -> Model:
    """Add an argmax classifier to `model`, which predicts one probability per class.

    A tie selects the first class.
    """

    def build_results(values: Sequence[Value]) -> Results:
        probabilities = model.build_results(values)["predict"]
        return {"predict": probabilities, "classify": [layers.select_argmax_class(probabilities)]}

    def compute_expected(model_input: ExpectedOutput) -> ExpectedOutputs:
        probabilities = query_oracle(model, model_input)["predict"]
        label = probabilities.values.argmax(axis=1)[:, None].astype(np.int32)
        label_tolerance = (
            compute_label_tolerance(probabilities)
            if len(classes) > 1
            else np.where(probabilities.tolerance < 1, 0, np.inf)
        )
        return {"predict": probabilities, "classify": ExpectedOutput(label, label_tolerance)}

    notes = (note for note in model.metadata["notes"] if note not in layers.DECISION_NOTES)
    metadata = {
        "notes": (*notes, layers.NO_CLASS_NOTE),
        "sample_period": model.metadata.get("sample_period"),
    }
    oracle = ComposableOracle(compute_expected)
    return replace(
        model,
        build_results=build_results,
        oracle=oracle,
        classes=(tuple(classes),),
        metadata=metadata,
        definition=None,
    )


def build_hard_voting(
    members: Sequence[Model], classes: Sequence[Label], description: str, weights: Any = None
) -> Model:
    """Return a hard-voting classifier that predicts vote fractions. A tie selects the first."""
    members = unify_member_categories(members)
    votes = np.ones(len(members)) if weights is None else np.asarray(weights, np.float64)
    weight_sum = float(votes.sum())
    class_mappings = [
        build_class_mapping(member, classes).argmax(axis=1).tolist() for member in members
    ]
    # Integral weights are summed as integers, which is cheap on a core without an FPU.
    type_ = Type.I32 if (votes % 1 == 0).all() and np.abs(votes).sum() < 2**24 else Type.F64

    def build_results(values: Sequence[Value]) -> Results:
        builder = values[0].builder
        labels = [member.build_results(values)["classify"][0] for member in members]
        terms: list[list[Value]] = [[] for _ in classes]
        for label, class_mapping, vote in zip(labels, class_mappings, votes, strict=True):
            for index, class_index in enumerate(class_mapping):
                terms[class_index].append(
                    label.eq(index).select(builder.add_constant(vote, type_), 0)
                )
        vote_counts = [
            layers.sum_values(class_terms or [builder.add_constant(0, type_)])
            for class_terms in terms
        ]
        probabilities = [count.cast(Type.F64) / weight_sum for count in vote_counts]
        best_class = links.argmax(vote_counts)
        if (has_no_class := layers.detect_no_class(labels)) is not None:
            probabilities = [
                has_no_class.select(np.nan, probability) for probability in probabilities
            ]
            best_class = has_no_class.select(layers.NO_CLASS, best_class)
        return {"predict": probabilities, "classify": [best_class]}

    def compute_expected(model_input: ExpectedOutput) -> ExpectedOutputs:
        rows = np.arange(len(model_input.values))
        vote_counts, label_tolerance = np.zeros((len(rows), len(classes))), np.zeros((len(rows), 1))
        for member, class_mapping, vote in zip(members, class_mappings, votes, strict=True):
            label = query_oracle(member, model_input)["classify"]
            vote_counts[rows, np.take(class_mapping, label.values[:, 0])] += vote
            label_tolerance += label.tolerance
        return {
            "predict": ExpectedOutput(
                vote_counts / weight_sum, np.broadcast_to(label_tolerance, vote_counts.shape)
            ),
            "classify": ExpectedOutput(
                vote_counts.argmax(axis=1)[:, None].astype(np.int32), label_tolerance
            ),
        }

    combined = _combine_members(members, description, build_results, compute_expected)
    notes = [note for note in combined.metadata["notes"] if note != layers.SCORES_NOTE]
    return replace(
        combined,
        classes=(tuple(classes),),
        metadata={
            **combined.metadata,
            "notes": (*notes, "predict writes each class's share of the votes."),
        },
    )


def build_class_mapping(member: Model, classes: Sequence[Label]) -> Array:
    """Return a boolean matrix that is true where a class of `member` (row) equals `classes`."""
    if len(member.classes) != 1 or not set(member.classes[0]) <= set(classes):
        raise TessrError(f"{member.description} does not choose among the classes {list(classes)}")
    return np.array(
        [[member_label == label for label in classes] for member_label in member.classes[0]]
    )


def _combine_members(
    members: Sequence[Model],
    description: str,
    build_results: Callable[[Sequence[Value]], Results],
    compute_expected: Callable[[ExpectedOutput], ExpectedOutputs],
) -> Model:
    # If every member rounds its inputs to float32, the composite takes float32 inputs.
    is_float32 = all(member.input_type is Type.F32 for member in members)
    type_ = Type.F32 if is_float32 else Type.F64
    oracle = ComposableOracle(compute_expected)
    return Model(
        description, members[0].inputs, type_, build_results, oracle, **_merge_metadata(members)
    )


def _merge_metadata(parts: Sequence[Model]) -> dict[str, Any]:
    notes = dict.fromkeys(note for part in parts for note in part.metadata.get("notes", ()))
    versions = {name: version for part in parts for name, version in part.versions.items()}
    if any(part.metadata.get("warm_up") for part in parts):
        raise TessrError("a model with memory cannot be part of a composite; export it alone")
    periods = {period for part in parts if (period := part.metadata.get("sample_period"))}
    if len(periods) > 1:
        raise TessrError(f"the steps have different sample periods, {sorted(periods)} s")
    metadata = {"notes": tuple(notes), "sample_period": min(periods, default=None)}
    return {"metadata": metadata, "versions": versions}
