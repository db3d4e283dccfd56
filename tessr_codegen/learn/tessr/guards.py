"""The envelope and the guards that keep an equation's output finite and bounded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tessr_codegen.expressions.ast import (
    Expression,
    iterate_subtrees,
    make_call,
    make_constant,
    transform_tree,
)
from tessr_codegen.expressions.evaluator import evaluate_tree
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.features import Feature
from tessr_codegen.learn.tessr.monotonicity import MonotonicityConstraint
from tessr_codegen.learn.tessr.training_data import TrainingData

Interval = tuple[float, float]

GUARDED_OPERAND = {"div": 1, "sqrt": 0, "pow": 0, "log": 0, "log2": 0, "log10": 0}
INPUT_MARGIN = 1.0
OUTPUT_MARGIN = 0.35
FILTER_MARGIN = 0.1
_MONOTONE_MARGIN = 0.1  # few equations are monotone on a much wider box
TREND_MARGIN = 2.0  # for a signal whose block means are monotonic
_NARROW_RANGE_FRACTION = 0.1  # the range's width relative to the value
_POLE_DISTANCE_FRACTION = 0.5  # of the operand's minimum magnitude in training


@dataclass(frozen=True)
class Envelope:
    """The training ranges, each widened on both sides by a margin times its width."""

    inputs: tuple[Interval, ...]
    output: Interval
    clamped_inputs: frozenset[int]
    """The indices of the clamped inputs. An input with a narrow relative range, such as ambient
    pressure, gets a large gain, so a small fault in it would dominate the output. Clamping all
    inputs would cost more cycles than the equation.
    """
    filters: Mapping[Feature, Interval]
    """Filter bounds. A filter has few independent training values, so fits extrapolate poorly."""

    @classmethod
    def from_training_data(
        cls, training_data: TrainingData, margin: float | None = None
    ) -> Envelope:
        """Compute the envelope. A `margin` that is not None overrides all default margins."""
        sample = training_data.final_sample

        def compute_interval(values: Array, bounds: Array, base_margin: float) -> Interval:
            is_trend = has_trend(np.split(values, sample.block_edges[1:-1]))
            default = TREND_MARGIN if is_trend else base_margin
            return widen_interval(bounds, default if margin is None else margin)

        ranges = training_data.ranges[:-1]
        inputs = tuple(
            widen_interval(r, INPUT_MARGIN if margin is None else margin) for r in ranges
        )
        clamped_inputs = frozenset(
            input_index
            for input_index, (low, high) in enumerate(ranges)
            if high - low < _NARROW_RANGE_FRACTION * abs(low)
            and inputs[input_index][0] * inputs[input_index][1] > 0
        )
        filters = {
            feature: compute_interval(values, np.array([values.min(), values.max()]), FILTER_MARGIN)
            for feature, values in zip(training_data.features, sample.columns, strict=True)
            if feature.time_constant
        }
        return cls(
            inputs,
            compute_interval(sample.target, training_data.ranges[-1], OUTPUT_MARGIN),
            clamped_inputs,
            filters,
        )

    def is_clamped(self, input_index: int) -> bool:
        return input_index in self.clamped_inputs


def has_trend(blocks: Sequence[Array]) -> bool:
    steps = np.diff([block.mean() for block in blocks])
    return bool(np.all(steps > 0) or np.all(steps < 0))


def widen_interval(bounds: Array, margin: float) -> Interval:
    limit = float(np.finfo(np.float32).max) / 4
    low, high = np.clip(bounds + margin * np.ptp(bounds) * np.array([-1, 1]), -limit, limit)
    return round_to_float32(low), round_to_float32(high)


def round_to_float32(number: float) -> float:
    """Round `number` to the nearest float32, and return its shortest decimal value."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(number)))


def round_constants(tree: Expression) -> Expression:
    return transform_tree(
        tree,
        lambda node: make_constant(round_to_float32(node.value)) if node.op == "const" else node,
    )


def apply_monotonicity(
    training_data: TrainingData,
    envelope: Envelope,
    input_directions: Mapping[int, int],
    margin: float | None,
) -> tuple[TrainingData, Envelope]:
    """Clamp every input, and require a proof of `input_directions` within the clamps."""
    if not input_directions:
        return training_data, envelope
    inputs = []
    for bounds in training_data.ranges[:-1]:
        low, high = widen_interval(bounds, _MONOTONE_MARGIN if margin is None else margin)
        # An input keeps its sign, so that it can still be a divisor.
        nearest_low, nearest_high = map(round_to_float32, _POLE_DISTANCE_FRACTION * bounds)
        inputs.append(
            (
                max(low, nearest_low) if bounds[0] > 0 else low,
                min(high, nearest_high) if bounds[1] < 0 else high,
            )
        )
    indices = [feature.input_index for feature in training_data.features]
    constraint = MonotonicityConstraint(
        {column: input_directions[k] for column, k in enumerate(indices) if k in input_directions},
        np.array(inputs, np.float32).astype(np.float64)[indices],
    )
    constrained = replace(
        training_data,
        search_sample=replace(training_data.search_sample, constraint=constraint),
        final_sample=replace(training_data.final_sample, constraint=constraint),
    )
    return constrained, replace(envelope, inputs=tuple(inputs), clamped_inputs=frozenset(indices))


def insert_guards(tree: Expression, training_data: TrainingData, envelope: Envelope) -> Expression:
    """Clamp divisors and the operands of roots and logarithms to their sign in training."""
    if training_data.final_sample.constraint is not None:
        return tree  # it is proven finite, and a guard would void the proof of its slopes
    args = [insert_guards(arg, training_data, envelope) for arg in tree.args]
    operand_index = GUARDED_OPERAND.get(tree.op)
    if operand_index is not None and not _is_bounded_away_from_zero(
        tree.args[operand_index], training_data, envelope
    ):
        values = evaluate_tree(tree.args[operand_index], training_data.final_sample.columns)
        args[operand_index] = _guard_operand(
            args[operand_index], values, 0.0 if tree.op == "sqrt" else _POLE_DISTANCE_FRACTION
        )
    return Expression(tree.op, tuple(args), tree.value)


def _guard_operand(operand: Expression, values: Array, fraction: float) -> Expression:
    if values.min() >= 0:
        return make_call("max", operand, round_to_float32(fraction * values.min()))
    if values.max() <= 0:
        return make_call("min", operand, round_to_float32(fraction * values.max()))
    # A user's equation with a pole in the data; the output is still clamped.
    return operand


def _is_bounded_away_from_zero(
    operand: Expression, training_data: TrainingData, envelope: Envelope
) -> bool:
    match operand:
        case ("add", (("const", _, offset), ("power", _, 2)), _) if offset >= 1:
            return True
    return all(
        envelope.is_clamped((feature := training_data.features[int(node.value)]).input_index)
        and feature not in envelope.filters
        if node.op == "input"
        else node.op in ("const", "mul", "div", "power")
        for node in iterate_subtrees(operand)
    )
