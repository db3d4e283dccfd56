"""Bounds on the range and rounding error of every node, vectorized over boxes of inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from tessr_codegen.analysis.functions import (
    FUNCTION_RANGES,
    STEP_FUNCTIONS,
    compute_continuity_modulus,
    enclose_derivatives,
    enclose_values,
)
from tessr_codegen.analysis.intervals import EPSILON, UNBOUNDED, Interval
from tessr_codegen.analysis.parameters import bound_constant, bound_interpolation
from tessr_codegen.ir.node import Kernel, Node
from tessr_codegen.ir.types import Type

COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
EXACT_COMPARISON = "exact"
"""The `attr` of a comparison whose result is known not to depend on rounding."""
EXACT_OPERATIONS = STEP_FUNCTIONS | {"neg", "abs", "min", "max"}
_CORRECTLY_ROUNDED = frozenset({"add", "sub", "mul", "div", "sqrt", "cast"})
_SAFETY_FACTOR = 1 + 8 * EPSILON
"""Covers the rounding of the few sums and products that compute one node's bound."""


@dataclass(frozen=True)
class ValueBounds:
    interval: Interval
    """Encloses both the real value and the computed value. A condition is 0 or 1."""
    error: Any = 0.0
    """An upper bound on their distance. For a condition, 1 where they may differ."""


UNKNOWN = ValueBounds(UNBOUNDED, np.inf)

KnownBounds = Mapping[tuple[str, int], ValueBounds]
"""Bounds by key: ("input", index), ("state", index) or ("node", index)."""


@dataclass(frozen=True)
class ArithmeticModel:
    """The rounding model of a graph's evaluation. The default is exact real arithmetic."""

    float64: Type | None = None
    """The type in which float64 nodes are computed."""
    ulps: Mapping[tuple[str, Type], float] = field(default_factory=dict)
    """The error bound of each math function, in ULPs."""
    rounded_constants: bool = False
    """True if a rewrite has created float64 constants by rounding real numbers to nearest."""

    sum_bits: int | None = None
    """The bit width of a forest's integer sum; None for the framework's floating-point sum."""
    kernels: Callable[[Kernel, list[ValueBounds], ArithmeticModel], ValueBounds] | None = None
    """Returns the bounds of all results of a kernel along the first axis, or UNKNOWN."""

    def get_node_type(self, node: Node) -> Type:
        return self.resolve_type(node.type)

    def resolve_type(self, type_: Type) -> Type:
        return self.float64 or type_ if type_ is Type.F64 else type_


def compute_bounds(
    nodes: Sequence[Node], known: KnownBounds, arithmetic: ArithmeticModel
) -> list[ValueBounds]:
    node_bounds: list[ValueBounds] = []
    with np.errstate(all="ignore"):
        for index, node in enumerate(nodes):
            args = [node_bounds[arg] for arg in node.args]
            if ("node", index) in known:
                node_bounds.append(known["node", index])
            elif node.op == "state" and node.shape:
                node_bounds.append(UNKNOWN)
            elif node.op in ("input", "state"):
                node_bounds.append(known.get((node.op, node.attr), ValueBounds(UNBOUNDED)))
            elif node.op in COMPARISONS:
                node_bounds.append(_bound_comparison(node, [nodes[arg] for arg in node.args], args))
            else:
                node_bounds.append(_bound_node(nodes, node, args, arithmetic))
    return node_bounds


def _bound_node(
    nodes: Sequence[Node], node: Node, args: list[ValueBounds], arithmetic: ArithmeticModel
) -> ValueBounds:
    match node.op:
        case "const":
            return _bound_constant(node, arithmetic)
        case "kernel":
            return (
                arithmetic.kernels(node.attr, args, arithmetic) if arithmetic.kernels else UNKNOWN
            )
        case "item" if args[0] is not UNKNOWN:
            return ValueBounds(args[0].interval[node.attr], args[0].error[node.attr])
        case "pack":
            return concatenate_bounds(args)
        case "slice" if args[0] is not UNKNOWN:
            part = slice(node.attr[0], sum(node.attr))
            return ValueBounds(args[0].interval[part], args[0].error[part])
        case "item" | "slice" | "bitcast":
            return UNKNOWN
        case "select" if node.shape:
            return UNKNOWN
        case "select":
            return bound_select(*args)
        case "isnan":
            may_be_nan = 1.0 * ~args[0].interval.is_finite
            return ValueBounds(
                Interval(0 * may_be_nan, may_be_nan), may_be_nan * (args[0].error > 0)
            )
        case "not":
            return ValueBounds(1 - args[0].interval, args[0].error)
        case "and" | "or":
            interval = enclose_values(
                "min" if node.op == "and" else "max", args[0].interval, args[1].interval
            )
            return ValueBounds(
                interval, np.maximum(args[0].error, args[1].error) * (interval.width > 0)
            )
        case "parameter":
            return ValueBounds(*bound_constant(node.attr, arithmetic.get_node_type(node)))
        case "interpolate":
            intervals, errors = [arg.interval for arg in args], [arg.error for arg in args]
            rounded_type = arithmetic.float64 and arithmetic.get_node_type(node)
            return ValueBounds(*bound_interpolation(node.attr, intervals, errors, rounded_type))
        case "lookup":
            interval = Interval.from_values(
                float(node.attr.values.min()), float(node.attr.values.max())
            )
            result = ValueBounds(interval, np.where(args[0].error > 0, interval.width, 0.0))
            return (
                add_rounding_error(result, arithmetic.get_node_type(node), 0.5)
                if node.type.is_float
                else result
            )
    if not node.type.is_float:
        limits = np.iinfo(node.type.dtype)
        interval = Interval.from_values(float(limits.min), float(limits.max))
        return ValueBounds(
            interval, np.where(sum(arg.error for arg in args) > 0, interval.width, 0.0)
        )
    result = args[0] if node.op == "cast" else propagate_error(node.op, args)
    type_ = arithmetic.get_node_type(node)
    if arithmetic.float64 is None or node.op in EXACT_OPERATIONS:
        return result
    if node.op == "cast" and np.can_cast(
        arithmetic.get_node_type(nodes[node.args[0]]).dtype, type_.dtype
    ):
        return result
    if node.op in _CORRECTLY_ROUNDED:
        return add_rounding_error(result, type_, 0.5)
    if node.op in ("sigmoid", "softmax"):
        # Relative errors of exp, the sum and the quotient, on a result of at most 1. In a softmax
        # the rounded differences add less than log(count) + 1 more, and casts one each.
        count = 2 * len(args) + 4 * arithmetic.ulps["exp", type_] + 6
        rounding_error = count * float(np.finfo(type_.dtype).eps) / 2
        interval = result.interval.widen_absolute(rounding_error).clip_to(0, 1)
        return ValueBounds(
            interval.where(result.interval.is_finite, UNBOUNDED),  # a NaN operand gives NaN
            result.error + rounding_error,
        )
    result = add_rounding_error(result, type_, arithmetic.ulps[node.op, type_])
    interval = result.interval.clip_to(*FUNCTION_RANGES.get(node.op, (-np.inf, np.inf)))
    return ValueBounds(interval.where(result.interval.is_finite, UNBOUNDED), result.error)


def concatenate_bounds(parts: Sequence[ValueBounds]) -> ValueBounds:
    """Return the bounds of the array of the scalars or arrays `parts`, as (elements, boxes)."""
    tables = [
        np.atleast_2d(*np.broadcast_arrays(part.interval.low, part.interval.high, part.error))
        for part in parts
    ]
    box_count = max(table[0].shape[1] for table in tables)
    low, high, error = (
        np.vstack(
            [np.broadcast_to(table, (len(table), box_count)) for table in column], dtype=float
        )
        for column in zip(*tables, strict=True)
    )
    return ValueBounds(Interval(low, high), error)


def propagate_error(op: str, args: Sequence[ValueBounds]) -> ValueBounds:
    """Propagate the errors of `args` through `op`, excluding the rounding of `op` itself."""
    intervals, errors = [arg.interval for arg in args], [arg.error for arg in args]
    if op == "softmax":  # each result's partial derivatives sum to at most 1/2 in magnitude
        finite = reduce(np.logical_and, (interval.is_finite for interval in intervals))
        interval, error = (
            Interval.from_values(0.0, 1.0).where(finite, UNBOUNDED),
            reduce(np.maximum, errors) / 2,
        )
    else:
        interval = enclose_values(op, *intervals)
        error = _bound_propagated_error(op, intervals, errors)
    if op in EXACT_OPERATIONS:
        error = np.where(interval.is_finite | (sum(errors) == 0), error, np.inf)
    else:
        error = np.where(interval.is_finite, error, np.inf)
    return ValueBounds(interval, np.fmin(error * _SAFETY_FACTOR, interval.width))


def _bound_propagated_error(op: str, intervals: list[Interval], errors: list[Any]) -> Any:
    """Apply the mean value theorem; `intervals` enclose both the real and the computed operands."""
    if op in ("add", "sub", "neg", "abs") or not any(np.any(error) for error in errors):
        return sum(errors)
    if op == "mul":
        slope_bounds = [intervals[1].magnitude, intervals[0].magnitude]
    else:
        slope_bounds = [slope.magnitude for slope in enclose_derivatives(op, *intervals)]
    parts = [np.where(e > 0, size * e, 0.0) for size, e in zip(slope_bounds, errors, strict=True)]
    parts[0] = np.fmin(parts[0], compute_continuity_modulus(op, errors[0], *intervals))
    return sum(parts)


def bound_select(
    condition: ValueBounds, if_true: ValueBounds, if_false: ValueBounds
) -> ValueBounds:
    is_always_true, is_always_false = condition.interval.low > 0, condition.interval.high == 0
    interval = if_true.interval.where(
        is_always_true,
        if_false.interval.where(is_always_false, if_true.interval.compute_hull(if_false.interval)),
    )
    branch_error = np.maximum(if_true.error, if_false.error)
    jump = np.where(condition.error > 0, (if_true.interval - if_false.interval).magnitude, 0.0)
    error = np.where(
        is_always_true,
        if_true.error,
        np.where(is_always_false, if_false.error, np.maximum(branch_error, jump)),
    )
    return ValueBounds(interval, error)


def _bound_comparison(node: Node, operands: list[Node], args: list[ValueBounds]) -> ValueBounds:
    first, second = args[0].interval, args[1].interval
    before, after = first.high < second.low, first.low > second.high
    at_most, at_least = first.high <= second.low, first.low >= second.high
    true, false = {
        "lt": (before, at_least),
        "le": (at_most, after),
        "eq": (at_most & at_least, before | after),
        "ne": (before | after, at_most & at_least),
    }[node.op]
    # A compared constant is rounded in the direction that preserves the result, so it adds no
    # error.
    operand_error = sum(
        a.error for a, operand in zip(args, operands, strict=True) if operand.op != "const"
    )
    may_differ = ~true & ~false & (operand_error > 0) & (node.attr != EXACT_COMPARISON)
    return ValueBounds(Interval(1.0 * true, 1.0 * ~false), 1.0 * may_differ)


def _bound_constant(node: Node, arithmetic: ArithmeticModel) -> ValueBounds:
    value = np.float64(node.constant)
    if not np.isfinite(value):
        return ValueBounds(UNBOUNDED)
    stored = np.float64(arithmetic.get_node_type(node).dtype.type(node.constant))
    error = abs(stored - value)
    if arithmetic.rounded_constants and np.float32(value) != value:
        error += np.spacing(abs(value))
    return ValueBounds(Interval.from_values(value, stored), error)


def add_rounding_error(exact: ValueBounds, type_: Type, ulps: float) -> ValueBounds:
    number = type_.dtype.type
    interval = exact.interval
    if ulps > 0.5:
        min_error = float(np.finfo(number).smallest_subnormal) * ulps
        interval = interval.widen_relative(ulps * float(np.finfo(number).eps)).widen_absolute(
            min_error
        )
        # Every math function preserves the sign of the exact result.
        interval = interval.clip_to(
            np.where(exact.interval.low >= 0, 0, -np.inf),
            np.where(exact.interval.high <= 0, 0, np.inf),
        )
    # Rounding is monotone, so the rounded endpoints enclose every rounded value.
    interval = interval.compute_hull(
        Interval.from_bounds(np.float64(number(interval.low)), np.float64(number(interval.high)))
    )
    step = np.float64(np.spacing(number(interval.magnitude)))
    rounding_error = np.maximum(ulps * step, np.finfo(np.float64).smallest_subnormal)
    return ValueBounds(
        interval,
        np.where(np.isfinite(step), (exact.error + rounding_error) * _SAFETY_FACTOR, np.inf),
    )
