"""Sensitivity of the results to each node's error. It only guides the choice of word lengths."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tessr_codegen.analysis.error_bounds import COMPARISONS, ValueBounds
from tessr_codegen.analysis.functions import enclose_derivatives
from tessr_codegen.analysis.parameters import compute_max_slopes
from tessr_codegen.ir.program import Program

_DECISION_TOLERANCE = 2.0**-22
"""The error tolerance of an operand of a discontinuity, as a fraction of its range."""
_DECIDED_MARGIN, _DECIDED_TOLERANCE = 2.0**-10, 2.0**-15
"""In a box where a comparison's operands differ by the margin, the looser tolerance suffices."""
_STATE_TOLERANCE = 2.0**-22
"""The tolerance for a state variable, whose errors may accumulate."""


def compute_sensitivities(
    graph: Program, node_bounds: Sequence[ValueBounds], error_targets: Mapping[int, float]
) -> list[Any]:
    """Return weights, per node and box, that convert errors to fractions of `error_targets`."""

    def compute_range_weight(index: int, relative_tolerance: float) -> Any:
        interval = node_bounds[index].interval
        return 1 / (
            relative_tolerance
            * (
                np.max(interval.high, where=interval.is_finite, initial=-np.inf)
                - np.min(interval.low, where=interval.is_finite, initial=np.inf)
            )
        )

    weights: list[Any] = [np.float64(0)] * len(graph.nodes)
    for index, error_target in error_targets.items():
        weights[index] = 1 / np.float64(error_target)
    for variable in graph.state:
        if variable.filter is None or variable.filter.kind == "integral":
            state_weight = compute_range_weight(variable.next, _STATE_TOLERANCE)
            weights[variable.next] = np.fmax(weights[variable.next], state_weight)
    for index, node in reversed(list(enumerate(graph.nodes))):
        weight, intervals = weights[index], [node_bounds[arg].interval for arg in node.args]
        if node.op == "state" and (variable := graph.state[node.attr]).filter:
            weights[variable.next] = weights[variable.next] + np.max(weight)
        if node.op in COMPARISONS:
            inverse_range = min(abs(compute_range_weight(arg, 1.0)) for arg in node.args)
            distance = (intervals[0] - intervals[1]).widen_absolute(_DECIDED_MARGIN / inverse_range)
            is_decided = (distance.low > 0) | (distance.high < 0)
            tolerance = np.where(is_decided, _DECIDED_TOLERANCE, _DECISION_TOLERANCE)
            contributions = [inverse_range / tolerance] * 2
        elif not node.type.is_float or node.op in ("kernel", "item", "cast") or not node.args:
            continue
        elif node.op == "select":
            contributions = [0.0, weight * intervals[0].high, weight * (1 - intervals[0].low)]
        elif node.op == "interpolate":
            contributions = [weight * slope for slope in compute_max_slopes(node.attr)]
        elif node.op == "floor":
            contributions = [1 / _DECISION_TOLERANCE]
        else:
            contributions = [
                weight * slope.magnitude for slope in enclose_derivatives(node.op, *intervals)
            ]
            if (
                node.op == "sqrt"
            ):  # despite the unbounded slope, an error e grows to sqrt(e) at most
                contributions = [np.fmin(contributions[0], weight**2)]
        for arg, contribution in zip(node.args, contributions, strict=True):
            weights[arg] = weights[arg] + np.nan_to_num(contribution, nan=0.0, posinf=np.inf)
    return weights
