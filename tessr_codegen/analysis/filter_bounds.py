"""Ranges and errors of filters, which the analysis treats as further inputs.

A delay, mean or low-pass filter is a weighted mean of its operand's history, with weights that are
not negative. It stays within the operand's range, and does not amplify the operand's error.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tessr_codegen.analysis.error_bounds import (
    ArithmeticModel,
    KnownBounds,
    ValueBounds,
    compute_bounds,
)
from tessr_codegen.analysis.intervals import EPSILON, UNBOUNDED
from tessr_codegen.analysis.subdivision import Boxes, Ranges, subdivide_ranges
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.state.filters import Filter


def add_filter_ranges(graph: Program, ranges: Ranges, arithmetic: ArithmeticModel) -> Ranges:
    """Return `ranges` with the range of each filter, which is infinite if none is found."""
    ranges = dict(ranges)
    for stage in _order_filters(graph):
        operands = tuple(graph.state[index].next for index in stage)
        boxes = Boxes.from_ranges(ranges)
        bounds = compute_bounds(graph.nodes, boxes.to_known_bounds({}), arithmetic)
        if not all(np.all(bounds[operand].interval.is_finite) for operand in operands):
            boxes = subdivide_ranges(
                replace(graph, entries={"predict": operands}), ranges, {}, arithmetic
            )
            bounds = compute_bounds(graph.nodes, boxes.to_known_bounds({}), arithmetic)
        for (index, parameters), operand in zip(stage.items(), operands, strict=True):
            is_integral = parameters.kind == "integral"
            limits = (parameters.low, parameters.high)
            ranges["state", index] = limits if is_integral else bounds[operand].interval.extent
    return ranges


def add_filter_errors(
    graph: Program,
    errors: KnownBounds,
    compute_node_bounds: Callable[[KnownBounds], Sequence[ValueBounds]],
) -> KnownBounds:
    """Return the input `errors` with each filter's error in the model as Python evaluates it."""
    errors = dict(errors)
    for stage in _order_filters(graph):
        node_bounds = compute_node_bounds(errors)
        for index, parameters in stage.items():
            node = graph.state[index].next
            steps = parameters.length if parameters.kind == "mean" else 1 / parameters.gain
            relative = 8 * float(np.finfo(graph.nodes[node].type.dtype).eps) + 8 * steps * EPSILON
            bounds = node_bounds[node]
            error = np.max(bounds.error) + relative * np.max(bounds.interval.magnitude)
            if parameters.kind == "integral":  # its errors accumulate
                error = parameters.high - parameters.low
            errors["state", index] = ValueBounds(UNBOUNDED, error)
    return errors


def _order_filters(graph: Program) -> Iterator[dict[int, Filter]]:
    """Yield filters by state index, in stages whose operands read only earlier stages."""
    depths: list[int] = []
    stages: dict[int, dict[int, Filter]] = {}
    for node in graph.nodes:
        depths.append(max((depths[arg] for arg in node.args), default=0))
        if node.op == "state" and (variable := graph.state[node.attr]).filter is not None:
            depths[-1] = depths[variable.next] + 1
            stages.setdefault(depths[-1], {})[node.attr] = variable.filter
    return (stages[depth] for depth in sorted(stages))
