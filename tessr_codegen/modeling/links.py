"""Link functions, which convert raw scores to probabilities and labels."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.interpreter import evaluate_node
from tessr_codegen.ir.types import Type

LINK_ULPS = 8
"""The tolerance in ULP for a result computed with `exp`. A softmax adds one per class."""

_MONOTONE_OPS = frozenset(
    {"add", "sub", "mul", "div", "neg", "exp", "sigmoid", "cast", "lt", "le", "not"}
)


def format_tolerance_note(ulps: object) -> str:
    return (
        "Python's exp varies by machine, so in exact the link is held to within "
        f"{ulps} ULP of the framework's (for 1 - p, ULP of the larger of p and 1 - p)."
    )


def sigmoid(score: Value) -> Value:
    return score.apply("sigmoid")


def softmax(scores: Sequence[Value], working: Type | None = None) -> list[Value]:
    """Return the softmax of `scores`.

    `exp` and the sum are computed in the type `working`, then rounded to the type of `scores`.
    """
    builder, type_ = scores[0].builder, scores[0].type
    return [
        builder.add_node("softmax", type_, scores, (position, working or type_))
        for position in range(len(scores))
    ]


def apply_elementwise_link(link: str, score: Value) -> Value:
    """Apply `link` to `score`: none, sigmoid, exp, softplus, signed_square or step."""
    match link:
        case "sigmoid":
            return sigmoid(score)
        case "exp":
            return score.apply("exp")
        case "softplus":
            return score.apply("exp").apply("log1p")
        case "signed_square":
            return score * abs(score)
        case "step":
            return (score > 0).select(score.builder.add_constant(1, score.type), 0)
    return score


def apply_stable_softplus(score: Value) -> Value:
    """Return log(1 + exp(score)), without overflow for a large `score`."""
    return score.apply("max", 0) + (-abs(score)).apply("exp").apply("log1p")


def sort_values(values: Sequence[Value]) -> list[Value]:
    """Sort in ascending order with Batcher's odd-even merge network."""
    result, count = list(values), len(values)
    for level in range((count - 1).bit_length()):
        run_length = 1 << level
        for distance in (run_length >> shift for shift in range(level + 1)):
            for start in range(distance % run_length, count - distance, 2 * distance):
                for low in range(start, min(start + distance, count - distance)):
                    high = low + distance
                    if low // (2 * run_length) == high // (2 * run_length):
                        a, b = result[low], result[high]
                        result[low], result[high] = a.apply("min", b), a.apply("max", b)
    return result


def expand_binary_probability(probability: Value) -> list[Value]:
    return [1 - probability, probability]


def condition_to_label(condition: Value) -> Value:
    """Return class 1 if `condition` is true, else class 0."""
    return condition.select(condition.builder.add_constant(1, Type.I32), 0)


def argmax(values: Sequence[Value]) -> Value:
    """Return the int32 index of the first maximum of `values`."""
    return _find_maximum(values)[0]


def argmax_after_link(
    scores: Sequence[Value],
    link_outputs: Sequence[Value],
    margin: float,
    limit: float | None = None,
) -> Value:
    """Return `argmax(link_outputs)` for an increasing link whose rounding can create ties.

    The link is evaluated only if an earlier score is within `margin` of the maximum, or if the
    magnitude of the maximum exceeds `limit`.
    """
    index, best, previous_best = _find_maximum(scores)
    is_near_tie = best - previous_best <= margin
    if limit is not None:
        is_near_tie |= abs(best) > limit
    return (is_near_tie & index.ne(0)).select(argmax(link_outputs), index)


def select_softmax_class(scores: Sequence[Value]) -> Value:
    """Return the first class with the maximum softmax probability."""
    # A tie between close scores depends on the last bit of the sum, so sum in float64.
    margin = 4 * float(np.finfo(scores[0].type.dtype).eps)
    return argmax_after_link(scores, softmax(scores, Type.F64), margin)


def _find_maximum(values: Sequence[Value]) -> tuple[Value, Value, Value]:
    """Return the index of the first maximum, the maximum, and the maximum of the earlier values."""
    index = values[0].builder.add_constant(0, Type.I32)
    best = previous_best = values[0]
    for position, value in enumerate(values[1:], 1):
        is_greater = value > best
        index = is_greater.select(position, index)
        best, previous_best = is_greater.select(value, best), is_greater.select(best, previous_best)
    return index, best, previous_best


def invert_link_condition(condition: Value, score: Value) -> Value:
    """Rewrite `condition` on a probability as a comparison of `score` with a cutoff.

    The cutoff is found by bisection with the C library's `exp`, which the frameworks call.
    `condition` is returned unchanged unless it is a monotone link of `score` alone.
    """
    operations = _trace_operations(score, condition)
    if not any(operation.node.op in _LIBM_FUNCTIONS for operation in operations):
        return condition

    def rank_to_float(rank: int) -> Any:
        magnitude = score.type.unsigned.dtype.type(abs(rank)).view(score.type.dtype)
        return -magnitude if rank < 0 else magnitude

    def evaluate_condition(rank: int) -> bool:
        values = {score: rank_to_float(rank)}
        for operation in operations:
            args = [values.get(arg, arg.constant) for arg in operation.args]
            function = _LIBM_FUNCTIONS.get(operation.node.op)
            values[operation] = function(*args) if function else evaluate_node(operation.node, args)
        return bool(values[condition])

    high = int(score.type.dtype.type(np.inf).view(score.type.unsigned.dtype))
    with np.errstate(all="ignore"):
        is_increasing = evaluate_condition(high)
        if evaluate_condition(-high) == is_increasing:
            return condition
        # Search one sign only: the count of all float64 ranks overflows the length of a range.
        ranks = range(-high, 1) if evaluate_condition(0) == is_increasing else range(high + 1)
        first = ranks[
            bisect_left(ranks, True, key=lambda rank: evaluate_condition(rank) == is_increasing)
        ]
    cutoff = float(rank_to_float(first - 1 if is_increasing else first))
    return score > cutoff if is_increasing else score < cutoff


def _trace_operations(score: Value, result: Value) -> list[Value]:
    """Return the operations from `score` to `result`; empty if they have another variable input."""
    operations, pending = set(), [result]
    while pending:
        value = pending.pop()
        if value != score and value.constant is None and value not in operations:
            if value.node.op not in _MONOTONE_OPS:
                return []
            operations.add(value)
            pending += value.args
    return sorted(operations, key=lambda operation: operation.index)


def _compute_libm_exp(x: Any) -> Any:
    try:
        return type(x)(math.exp(x))
    except OverflowError:
        return type(x)(np.inf)


_LIBM_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "exp": _compute_libm_exp,
    "sigmoid": lambda x: 1 / (1 + _compute_libm_exp(-x)),
}
