"""Selection of the sub-expressions to tabulate, and construction of their tables."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from tessr_codegen.analysis.diagnostics import format_term
from tessr_codegen.analysis.error_bounds import EXACT_OPERATIONS
from tessr_codegen.analysis.intervals import Interval
from tessr_codegen.ir.math_functions import MATH_FUNCTIONS
from tessr_codegen.ir.node import Node
from tessr_codegen.transforms.fixed_point.arithmetic.affine_forms import AffineForm, ScaledWord
from tessr_codegen.transforms.fixed_point.arithmetic.discontinuities import TWO_PI
from tessr_codegen.transforms.fixed_point.curves import Curve
from tessr_codegen.transforms.fixed_point.plan import FixedPointPlan
from tessr_codegen.transforms.fixed_point.tables import ApproximationTask, design_table

_FUNCTIONS = frozenset({*MATH_FUNCTIONS, "sqrt", "sigmoid", "div"}) - EXACT_OPERATIONS
_ARITHMETIC = frozenset({"add", "sub", "mul", "neg"})
_MAX_CURVE_NODES = 24
_MARGIN = 1 / 64
"""A word may exceed the real argument's range by this fraction before it needs a clamp."""
_TRIM_THRESHOLD = 0.7
"""Flat tails are trimmed, at the cost of a clamp, if less than this domain fraction remains."""


class Tabulator:
    def __init__(self, plan: FixedPointPlan, max_segments: int) -> None:
        self._plan, self._nodes, self._max_segments = plan, plan.graph.nodes, max_segments
        self.roots = self._find_roots(self._nodes)
        """Maps each node that is a candidate for tabulation to the argument node of its curve."""

    def needs_angle_reduction(self, index: int) -> bool:
        node = self._nodes[index]
        if node.op not in ("sin", "cos"):
            return False
        low, high = self._plan.node_bounds[node.args[0]].interval.extent
        return high - low > 1.5 * TWO_PI

    def find_variable_operand(self, index: int) -> int | None:
        """Return the only variable operand of node `index`, or the first if all are constant."""
        args = self._nodes[index].args
        varying = {arg for arg in args if self._nodes[arg].op != "const"} or set(args[:1])
        return varying.pop() if len(varying) == 1 else None

    def _find_roots(self, nodes: Sequence[Node]) -> dict[int, int]:
        """Map each smooth node whose operands all derive from one node to that argument node."""
        sources: dict[int, int] = {}
        sizes: dict[int, int] = {}
        has_function: set[int] = set()
        roots = {}
        for index, node in enumerate(nodes):
            if not node.type.is_float or node.op not in _FUNCTIONS | _ARITHMETIC:
                continue
            varying = {arg for arg in node.args if nodes[arg].op != "const"}
            operand_sources = {sources.get(arg, arg) for arg in varying}
            size = 1 + sum(sizes.get(arg, 0) for arg in varying)
            if (
                len(operand_sources) != 1
                or size > _MAX_CURVE_NODES
                or self.needs_angle_reduction(index)
            ):
                continue
            sources[index], sizes[index] = operand_sources.pop(), size
            is_scaling = node.op in _ARITHMETIC or (node.op == "div" and node.args[0] in varying)
            if not is_scaling or varying & has_function:
                has_function.add(index)
                # Scaling a curve by a constant is free, and would only make a second table.
                if (
                    not is_scaling
                    or len(varying) == len(node.args) == 2
                    or node.args[:1] == node.args[1:]
                ):
                    roots[index] = sources[index]
        return roots

    def tabulate_node(
        self, index: int, root: int, argument: ScaledWord, tolerance: float
    ) -> AffineForm | None:
        """Tabulate node `index` as a function of `root`, or return None if no table is adequate.

        After None, a curve of several operations is lowered one operation at a time.
        """
        is_composite = (
            self.find_variable_operand(index) != root or self._nodes[index].op in _ARITHMETIC
        )
        is_defined = self._plan.node_bounds[index].interval.is_finite
        if not np.any(is_defined):  # no result depends on it
            return AffineForm({}, error=np.inf)
        low, high = argument.bounds
        curve = Curve.from_subgraph(self._nodes, root, index, _round_down(low), -_round_down(-high))
        if self.needs_angle_reduction(index):
            propagated_error = np.minimum(argument.error, 2.0)
        else:
            interval = self._plan.node_bounds[root].interval
            curve, argument = _restrict_to_domain(curve, argument, interval, is_defined)
            propagated_error = np.where(
                is_defined, curve.propagate_argument_error(interval, argument.error), np.inf
            )
        if not curve.is_finite:
            return None
        start, end = curve.find_flat_tails(tolerance / 2)
        word, tail_error = argument.word, 0.0
        if start >= end or word.low == word.high:
            return _approximate_as_constant(curve) + AffineForm({}, error=propagated_error)
        if end - start < _TRIM_THRESHOLD * (curve.high - curve.low):
            first, last = argument.get_word_range(Fraction(start), Fraction(end))
            word, tail_error = word.clamp_to_range(first - 1, last + 1), tolerance / 2
        task = ApproximationTask(curve, argument.scale, argument.offset, word.low, word.high)
        polynomial = design_table(task, tolerance - tail_error, self._max_segments)
        if is_composite and not (
            polynomial.expected_error <= tolerance and polynomial.proven_error <= 4 * tolerance
        ):
            return None
        table = polynomial.build_call(
            word, format_term(self._plan.program, self._plan.graph, index)
        )
        return table + AffineForm({}, error=tail_error + propagated_error)


def _restrict_to_domain(
    curve: Curve, argument: ScaledWord, interval: Interval, is_defined: Any
) -> tuple[Curve, ScaledWord]:
    """Return `curve` and `argument` on a domain that contains both the real value and its word."""
    is_defined, lows, highs = np.broadcast_arrays(is_defined, interval.low, interval.high)
    max_error = float(np.max(argument.error))
    low = max(float(lows[is_defined].min()), curve.low - max_error)
    high = min(float(highs[is_defined].max()), curve.high + max_error)
    curve = replace(curve, low=min(curve.low, low), high=max(curve.high, high))
    if max(low - curve.low, curve.high - high) <= _MARGIN * (high - low) and curve.is_finite:
        return curve, argument
    # Rounding could move the word onto a pole, so it saturates at the real argument's range.
    first, last = argument.get_word_range(Fraction(low), Fraction(high))
    clamped = replace(argument, word=argument.word.clamp_to_range(first, max(first, last)))
    min_value, max_value = sorted(argument.offset + argument.scale * word for word in (first, last))
    # A word saturates only if its error spans the distance from the domain to the next word out.
    saturation_error = max(
        float(distance) if max_error >= abs(argument.scale) - distance else 0.0
        for distance in (min_value - Fraction(low), Fraction(high) - max_value, Fraction(0))
    )
    return replace(curve, low=low, high=high), replace(
        clamped, error=argument.error + saturation_error
    )


def _round_down(number: Fraction) -> float:
    nearest = float(number)
    return nearest if nearest <= number else math.nextafter(nearest, -math.inf)


def _approximate_as_constant(curve: Curve) -> AffineForm:
    low, high = curve.extent
    return AffineForm({}, Fraction(low / 2 + high / 2), high - low)
