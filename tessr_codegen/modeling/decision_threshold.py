"""Decision thresholds of binary classifiers: `--threshold` and scikit-learn's wrappers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.ir.vectors import ExpectedOutput
from tessr_codegen.modeling import layers, links
from tessr_codegen.modeling.model import Model, Results

_NOTE_PREFIX = "The decision is class"


def apply_probability_threshold(model: Model, threshold: Any) -> Model:
    """Apply `--threshold`: select class 1 where its probability is at least `threshold`."""
    if [len(labels) for labels in model.classes] != [2]:
        raise TessrError(f"--threshold needs a classifier of two classes ({model.description})")
    if not isinstance(threshold, int | float | np.floating) or not 0 <= threshold <= 1:
        raise TessrError(f"--threshold is a probability from 0 to 1, not {threshold!r}")
    return apply_threshold(model, float(threshold))


def apply_threshold(
    model: Model, threshold: float | np.floating[Any], positive: int = 1, entry: str = "predict"
) -> Model:
    """Choose the class of index `positive` where its response is at least the threshold.

    The response is its probability, or with `entry="score"` the score, negated for class 0.
    As in NumPy, a Python float is rounded to the response's type and a `np.float64` is not.
    The oracle applies the same rule to the framework's responses.
    """

    def select_response(columns: Any) -> Any:
        if len(columns) != (2 if entry == "predict" else 1):
            raise TessrError(f"a threshold needs probabilities, and {model.description} has none")
        return columns[positive] if entry == "predict" else columns[0] if positive else -columns[0]

    def build_results(inputs: Sequence[Value]) -> Results:
        results = model.build_results(inputs)
        value = select_response(results[entry])
        is_positive = (
            value.cast(Type.from_dtype(np.result_type(value.type.dtype, threshold))) >= threshold
        )
        if len(results.get("score", ())) == 1:
            is_positive = links.invert_link_condition(is_positive, results["score"][0])
        label = links.condition_to_label(is_positive if positive else ~is_positive)
        if (has_no_class := layers.detect_no_class(results["classify"])) is not None:
            label = has_no_class.select(layers.NO_CLASS, label)
        return {**results, "classify": [label]}

    def add_expected_labels(expected: Mapping[str, ExpectedOutput]) -> dict[str, ExpectedOutput]:
        values = select_response(expected[entry].values.T)
        tolerance = np.abs(select_response(expected[entry].tolerance.T))
        labels = np.where(values >= threshold, positive, 1 - positive).astype(np.int32)
        # An exact score determines the label, even if the probability has a tolerance.
        is_exact = expected.get("score", expected[entry]).tolerance.max(axis=1) == 0
        with np.errstate(invalid="ignore"):
            is_ambiguous: Array = ~is_exact & ~(np.abs(values - threshold) > tolerance)
        label_tolerance = np.where(is_ambiguous, np.inf, 0.0)
        return {**expected, "classify": ExpectedOutput(labels[:, None], label_tolerance[:, None])}

    oracle, recorded = model.oracle, model.recorded
    quantity = (
        "its probability" if entry == "predict" else f"{'' if positive else 'minus '}the score"
    )
    note = (
        f"{_NOTE_PREFIX} {model.classes[0][positive]} "
        f"where {quantity} is at least {float(threshold)!r}."
    )
    notes = [text for text in model.metadata.get("notes", ()) if not text.startswith(_NOTE_PREFIX)]
    return replace(
        model,
        build_results=build_results,
        oracle=(lambda rows: add_expected_labels(oracle(rows))) if oracle else None,
        recorded=replace(recorded, expected_outputs=add_expected_labels(recorded.expected_outputs))
        if recorded
        else None,
        metadata={**model.metadata, "notes": (*notes, note)},
    )
