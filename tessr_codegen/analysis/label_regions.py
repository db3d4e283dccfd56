"""Proves for which sums of a forest the `classify` entry returns one label.

The proof is an abstract interpretation of the lowered program, so it covers the rounding of every
precision. A value is a set of linear forms in the sums, one of which holds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tessr_codegen.analysis.forest_sums import compute_partial_sum_range
from tessr_codegen.ir.interpreter import evaluate_node
from tessr_codegen.ir.kernels.forest import Forest, LabelRule
from tessr_codegen.ir.node import Node, find_reachable_nodes
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.types import Array, Type

_MAX_CLASS_COUNT = 32
_MAX_FORM_COUNT = 128
_RELATIVE_MARGIN = 2.0**-16
_BISECTION_STEPS = 24
_ANALYSIS_EPSILON = 2.0**-40  # covers this module's own float64 rounding


class _LinearForm(NamedTuple):
    """`constant` plus the sum of `coefficient * sums[result]`, within `error`."""

    terms: tuple[tuple[int, float], ...]
    constant: float
    error: float = 0.0

    @property
    def is_constant(self) -> bool:
        return not self.terms and not self.error

    def multiply_by(self, factor: float) -> _LinearForm:
        terms = tuple((result, coefficient * factor) for result, coefficient in self.terms)
        return _LinearForm(terms, self.constant * factor, self.error * abs(factor))

    def add_form(self, other: _LinearForm) -> _LinearForm:
        coefficients = dict(self.terms)
        for result, coefficient in other.terms:
            coefficients[result] = coefficients.get(result, 0.0) + coefficient
        terms = tuple(sorted(term for term in coefficients.items() if term[1]))
        return _LinearForm(terms, self.constant + other.constant, self.error + other.error)


type _AbstractValue = frozenset[_LinearForm] | None
"""None if nothing is known. A condition is a set of the constants 0 and 1."""

_FALSE, _TRUE = _LinearForm((), 0.0), _LinearForm((), 1.0)


@dataclass(frozen=True)
class _LabelRegion:
    """Sums within [low, high], of which `leader`, if set, exceeds each other by `margin`."""

    low: Sequence[float]
    high: Sequence[float]
    scales: Sequence[float]
    leader: int | None = None
    margin: float = 0.0

    def compute_minimum(self, form: _LinearForm) -> float:
        minimum = sum(min(c * self.low[r], c * self.high[r]) for r, c in form.terms)
        scaled = {result: coefficient / self.scales[result] for result, coefficient in form.terms}
        if len(scaled) == 2 and self.leader in scaled:
            factor = scaled.pop(self.leader)
            if factor > 0 and [*scaled.values()] == [-factor]:
                minimum = max(minimum, factor * self.margin)
        return minimum + form.constant - form.error

    def compute_magnitude(self, form: _LinearForm) -> float:
        """Return a bound on the sum of the magnitudes of the terms of `form`."""
        terms = (abs(c) * max(-self.low[r], self.high[r]) for r, c in form.terms)
        return sum(terms) + abs(form.constant) + form.error


def compute_rounding_error(forest: Forest) -> Array:
    """Return a bound on the distance of each rounded sum, final or partial, from the exact one."""
    if not forest.result_type.is_float:
        return np.zeros(forest.result_count)
    low, high = compute_partial_sum_range(forest)
    epsilon = max(float(np.finfo(forest.base.dtype).eps), _ANALYSIS_EPSILON)
    return np.asarray(2 * epsilon * np.maximum(-low, high).sum(axis=0))


def find_label_rule(program: Program, kernel: int) -> LabelRule | None:
    """Return the rule by which the sums of the forest at node `kernel` fix the label, if any."""
    forest, labels = program.nodes[kernel].attr, program.entries.get("classify", ())
    if len(labels) != 1 or forest.result_count > _MAX_CLASS_COUNT:
        return None
    reachable = find_reachable_nodes(program.nodes, labels)
    error = compute_rounding_error(forest)
    low, high = (ends[-1] for ends in compute_partial_sum_range(forest))
    low, high = low - error, high + error
    scales = forest.leaf_scales or (1.0,) * forest.result_count
    limit = 2.0**100 if forest.result_type.is_float else 2.0**31
    if kernel not in reachable or not (np.maximum(-low, high) < limit).all():
        return None

    def has_one_label(region: _LabelRegion) -> bool:
        values: dict[int, _AbstractValue] = {}
        for index in reachable:
            node = program.nodes[index]
            if node.op == "item" and node.args == (kernel,):
                values[index] = frozenset({_LinearForm(((node.attr, 1.0),), 0.0)})
            else:
                values[index] = _evaluate_abstractly(program.nodes, node, values, region)
        forms = values[labels[0]]
        return forms is not None and len(forms) == 1 and all(f.is_constant for f in forms)

    def find_boundary(result: int, start: float, end: float) -> float | None:
        """Return how far from `start` towards `end` the label is that of `start`."""
        inside, outside, boundary = start, end, None
        for _ in range(_BISECTION_STEPS):
            middle = (inside + outside) / 2
            lows, highs = low.tolist(), high.tolist()
            lows[result], highs[result] = sorted((start, middle))
            if has_one_label(_LabelRegion(lows, highs, scales)):
                inside = boundary = middle
            else:
                outside = middle
        return boundary

    box = low.tolist(), high.tolist(), scales
    if has_one_label(_LabelRegion(*box)):
        return None
    margin = _RELATIVE_MARGIN * float((np.maximum(-low, high) * scales).max())
    results = range(forest.result_count)
    if len(results) > 1 and all(has_one_label(_LabelRegion(*box, r, margin)) for r in results):
        return LabelRule(None, margin=margin)
    for result in results if len(results) <= 2 else ():
        lowest, highest = float(low[result]), float(high[result])
        below = find_boundary(result, lowest, highest)
        above = find_boundary(result, highest, lowest)
        if below is not None and above is not None:
            return LabelRule(result, below, above)
    return None


def _evaluate_abstractly(
    nodes: Sequence[Node], node: Node, values: dict[int, _AbstractValue], region: _LabelRegion
) -> _AbstractValue:
    args = [values[arg] for arg in node.args]
    forms: list[_LinearForm | None] = []
    if node.op == "const":
        forms = [_create_constant(node.constant)]
    elif node.op == "select":
        conditions = args[0] or {_TRUE, _FALSE}
        arms = [args[1 if condition.constant else 2] for condition in conditions]
        forms = [form for arm in arms for form in arm or [None]]
    elif args and all(args) and node.op not in ("kernel", "item", "call", "bitcast"):
        types = [nodes[arg].type for arg in node.args]
        for operands in product(*filter(None, args)):
            forms += _apply_operation(node, types, operands, region)
    if not forms or None in forms or len(set(forms)) > _MAX_FORM_COUNT:
        return frozenset({_TRUE, _FALSE}) if node.type is Type.BOOL else None
    return frozenset(filter(None, forms))


def _create_constant(value: Any) -> _LinearForm | None:
    number = value.item()
    return (
        _LinearForm((), float(number)) if np.isfinite(value) and float(number) == number else None
    )


def _apply_operation(
    node: Node, types: Sequence[Type], operands: Sequence[_LinearForm], region: _LabelRegion
) -> list[_LinearForm | None]:
    """Return the forms that the result of `node` can have; None stands for an unknown one."""
    if all(form.is_constant for form in operands):
        constants = [t.dtype.type(f.constant) for t, f in zip(types, operands, strict=True)]
        with np.errstate(all="ignore"):
            return [_create_constant(np.asarray(evaluate_node(node, constants))[()])]
    first, second = operands[0], operands[-1]
    if node.op in ("lt", "le", "min", "max"):
        difference = second.add_form(first.multiply_by(-1))
        slack = _ANALYSIS_EPSILON * region.compute_magnitude(difference)
        can_be_less = region.compute_minimum(difference.multiply_by(-1)) <= slack
        can_be_greater = region.compute_minimum(difference) <= slack
        if_less, if_greater = {"min": (first, second), "max": (second, first)}.get(
            node.op, (_TRUE, _FALSE)
        )
        return [*[if_less] * can_be_less, *[if_greater] * can_be_greater]
    if node.op == "abs":
        return [_round_form(form, node.type, region) for form in (first, first.multiply_by(-1))]
    exact = _compute_linear_result(node, types[0], first, second)
    return [None if exact is None else _round_form(exact, node.type, region)]


def _compute_linear_result(
    node: Node, operand_type: Type, first: _LinearForm, second: _LinearForm
) -> _LinearForm | None:
    match node.op:
        case "add":
            return first.add_form(second)
        case "sub":
            return first.add_form(second.multiply_by(-1))
        case "neg":
            return first.multiply_by(-1)
        case "mul" if first.is_constant or second.is_constant:
            return (
                second.multiply_by(first.constant)
                if first.is_constant
                else first.multiply_by(second.constant)
            )
        case "div" if node.type.is_float and second.is_constant and second.constant:
            return first.multiply_by(1 / second.constant)
        case "shr" if second.is_constant:
            return first.multiply_by(2.0**-second.constant).add_form(_LinearForm((), -0.5, 0.5))
        case "cast" if node.type.is_float or not (operand_type.is_float or node.type is Type.BOOL):
            return first
    return None


def _round_form(form: _LinearForm, type_: Type, region: _LabelRegion) -> _LinearForm | None:
    """Return `form` with the rounding error of `type_`, or None if it may not fit that type."""
    magnitude = region.compute_magnitude(form)
    error = _ANALYSIS_EPSILON * magnitude
    if type_.is_float:
        limits = np.finfo(type_.dtype)
        # The last term allows for flush-to-zero.
        error += float(limits.eps) * magnitude + float(limits.smallest_normal)
        fits = magnitude < float(limits.max) / 2
    else:
        lowest, highest = (
            region.compute_minimum(form),
            -region.compute_minimum(form.multiply_by(-1)),
        )
        fits = np.iinfo(type_.dtype).min <= lowest and highest <= np.iinfo(type_.dtype).max
    return form._replace(error=form.error + error) if fits else None
