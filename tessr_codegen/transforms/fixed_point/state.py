"""Range inference for state variables. Each saturates at its range, so its uses cannot overflow."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tessr_codegen.analysis.diagnostics import find_live_boxes
from tessr_codegen.analysis.error_bounds import ValueBounds, compute_bounds
from tessr_codegen.analysis.filter_bounds import add_filter_ranges
from tessr_codegen.analysis.intervals import Interval
from tessr_codegen.analysis.range_analysis import REAL_ARITHMETIC
from tessr_codegen.analysis.samples import sample_rows
from tessr_codegen.analysis.subdivision import Boxes, Ranges
from tessr_codegen.errors import TessrError
from tessr_codegen.ir.interpreter import evaluate_nodes
from tessr_codegen.ir.program import Program, Signal

_MAX_ITERATIONS = 64
_TOLERANCE = 2.0**-22
"""A range is invariant if one step widens it by less than this fraction (float32 rounding)."""


def infer_state_signals(program: Program, graph: Program, ranges: Ranges) -> dict[int, Signal]:
    """Return an invariant range for each floating-point state variable, for inputs in `ranges`.

    Start from the values that constant inputs reach, and widen until one step maps the range into
    itself. Filters have derived ranges, and are not included.
    """
    indices = {node.attr for node in graph.nodes if node.op == "state"}
    indices = {index for index in indices if graph.state[index].filter is None}
    if not indices:
        return {}
    state_ranges = {
        k: r for k, r in _simulate_ranges(program, graph, ranges).items() if k in indices
    }
    for _ in range(_MAX_ITERATIONS):
        known_ranges = {**ranges, **{("state", k): bounds for k, bounds in state_ranges.items()}}
        boxes = Boxes.from_ranges(add_filter_ranges(graph, known_ranges, REAL_ARITHMETIC))
        node_bounds = compute_bounds(graph.nodes, boxes.to_known_bounds({}), REAL_ARITHMETIC)
        widened = {}
        for index, (low, high) in state_ranges.items():
            first, last = _enclose_update(graph, node_bounds, graph.state_updates[index]).extent
            margin = _TOLERANCE * max(abs(low), abs(high))
            if first < low - margin or last > high + margin:
                widened[index] = (min(low, first), max(high, last))
        unbounded = [
            index for index, bounds in state_ranges.items() if not np.isfinite(bounds).all()
        ]
        if unbounded:
            break
        if not widened:
            return {
                k: Signal(program.state[k].name, low=a, high=b)
                for k, (a, b) in state_ranges.items()
            }
        state_ranges |= widened
    name = program.state[min(unbounded or widened)].name
    raise TessrError(
        f'--precision fixed finds no range for the state "{name}"; use --precision float32'
    )


def _enclose_update(graph: Program, node_bounds: Sequence[ValueBounds], root: int) -> Interval:
    """Collect like terms first, since plain intervals widen `s + (x - s)*k` at every step."""
    if graph.nodes[root].op == "select":
        if_true, if_false = (
            _enclose_update(graph, node_bounds, branch) for branch in graph.nodes[root].args[1:]
        )
        return if_true.compute_hull(if_false)
    coefficients, total = defaultdict(float, {root: 1.0}), Interval.from_point(0)
    while coefficients:
        index = max(coefficients)
        node, coefficient = graph.nodes[index], coefficients.pop(index)
        constants = [arg for arg in node.args if graph.nodes[arg].op == "const"]
        if node.op in ("add", "sub"):
            coefficients[node.args[0]] += coefficient
            coefficients[node.args[1]] += coefficient if node.op == "add" else -coefficient
        elif node.op == "mul" and len(constants) == 1:
            (other,) = set(node.args) - {*constants}
            coefficients[other] += coefficient * float(graph.nodes[constants[0]].constant)
        else:
            total += node_bounds[index].interval * coefficient
    return total


def _simulate_ranges(
    program: Program, graph: Program, ranges: Ranges
) -> dict[int, tuple[float, float]]:
    """Return each float state variable's range under constant inputs, including corners."""
    rows = sample_rows(len(program.inputs), ranges).T.astype(program.input_type.dtype)
    state = [program.nodes[variable.initial].constant for variable in program.state]
    first = {("state", k): ValueBounds(Interval.from_point(value)) for k, value in enumerate(state)}
    live = find_live_boxes(
        graph,
        compute_bounds(
            graph.nodes, Boxes.from_ranges(ranges).to_known_bounds(first), REAL_ARITHMETIC
        ),
    )
    is_read = {
        n.attr for n, used in zip(graph.nodes, live, strict=True) if n.op == "state" and used
    }
    is_read |= {k for k, variable in enumerate(program.state) if variable.delay > 1}
    observed = [[float(value)] if k in is_read else [] for k, value in enumerate(state)]
    updates = [variable.next for variable in program.state]
    for _ in range(_MAX_ITERATIONS):
        state = evaluate_nodes(program.nodes, updates, rows, state)
        for values, column in zip(observed, state, strict=True):
            values += [float(np.min(column)), float(np.max(column))]
    return {
        index: (min(values), max(values))
        for index, (variable, values) in enumerate(zip(program.state, observed, strict=True))
        if program.nodes[variable.initial].type.is_float
    }
