"""Detection of poles, domain errors and overflows within the input ranges, by sub-expression."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tessr_codegen.analysis.error_bounds import ValueBounds
from tessr_codegen.analysis.functions import enclose_values
from tessr_codegen.analysis.intervals import Interval
from tessr_codegen.expressions.printer import format_node
from tessr_codegen.ir.node import Node
from tessr_codegen.ir.program import Program

_RESTRICTED_DOMAIN_OPERATIONS = frozenset(
    {"sqrt", "log", "log2", "log10", "log1p", "asin", "acos", "acosh", "atanh", "pow"}
)


@dataclass(frozen=True)
class NumericFault:
    term: str
    kind: str
    is_confirmed: bool
    """False if no sample point confirms the fault: the intervals may only be too wide."""

    def __str__(self) -> str:
        verb = "has" if self.is_confirmed else "may have"
        return f"{self.term} {verb} {self.kind} inside the ranges"


def find_faulty_boxes(graph: Program, node_bounds: Sequence[ValueBounds]) -> dict[int, Any]:
    """Map each node with finite operands and a non-finite result to a mask of those boxes."""
    faults = {}
    for index, node in enumerate(graph.nodes):
        finite = node_bounds[index].interval.is_finite
        if (
            node.args
            and node.op not in ("kernel", "item", "pack", "slice", "select")
            and not np.all(finite)
        ):
            faults[index] = reduce(
                np.logical_and, (node_bounds[a].interval.is_finite for a in node.args), ~finite
            )
    if faults:
        live = find_live_boxes(graph, node_bounds)
        faults = {index: faulty & live[index] for index, faulty in faults.items()}
    return {index: faulty for index, faulty in faults.items() if np.any(faulty)}


def find_live_boxes(graph: Program, node_bounds: Sequence[ValueBounds]) -> list[Any]:
    """Return, for each node, a mask of the boxes in which a result may depend on it."""
    live: list[Any] = [np.False_] * len(graph.nodes)
    for root in (*graph.state_updates, *(n for results in graph.entries.values() for n in results)):
        live[root] = np.True_
    for index, node in reversed(list(enumerate(graph.nodes))):
        operand_masks = [live[index]] * len(node.args)
        if node.op == "select":
            condition = node_bounds[node.args[0]].interval
            operand_masks[1:] = (
                live[index] & (condition.high > 0),
                live[index] & (condition.low == 0),
            )
        for arg, needed in zip(node.args, operand_masks, strict=True):
            live[arg] = live[arg] | needed
    return live


def find_faults(
    program: Program,
    graph: Program,
    box_bounds: Sequence[ValueBounds],
    compute_point_bounds: Callable[[], Sequence[ValueBounds]],
) -> list[NumericFault]:
    """Return the faults that sample points confirm, or else the first that boxes cannot exclude."""
    candidates = find_faulty_boxes(graph, box_bounds)
    if not candidates:
        return []
    point_bounds = compute_point_bounds()
    confirmed = find_faulty_boxes(graph, point_bounds)
    faults = []
    for index in candidates:
        node = graph.nodes[index]
        divisor = _find_divisor(graph.nodes, node)
        kind, is_confirmed = (
            "a domain error" if node.op in _RESTRICTED_DOMAIN_OPERATIONS else "an overflow",
            index in confirmed,
        )
        if node.op in ("tan", "gamma"):
            with np.errstate(all="ignore"):
                enclosure = enclose_values(
                    node.op, _enclose_intermediate_values(point_bounds[node.args[0]].interval)
                )
            kind, is_confirmed = (
                "a pole or an overflow" if node.op == "gamma" else "a pole",
                not enclosure.is_finite,
            )
        elif divisor is not None and np.any(
            box_bounds[divisor].interval.contains(0) & candidates[index]
        ):
            kind, is_confirmed = (
                "a pole",
                is_confirmed
                or bool(_enclose_intermediate_values(point_bounds[divisor].interval).contains(0)),
            )
        faults.append(NumericFault(format_term(program, graph, index), kind, is_confirmed))
    return [fault for fault in faults if fault.is_confirmed] or faults[:1]


def _enclose_intermediate_values(points: Interval) -> Interval:
    """Return the interval that a continuous function must cover between the sampled `points`."""
    return Interval(np.min(points.high), np.max(points.low))


def _find_divisor(nodes: Sequence[Node], node: Node) -> int | None:
    if node.op == "pow":
        power = nodes[node.args[1]]
        is_reciprocal = power.op == "const" and power.constant < 0 and power.constant % 1 == 0
        return node.args[0] if is_reciprocal else None
    return node.args[1] if node.op in ("div", "mod") else None


def format_term(program: Program, graph: Program, index: int) -> str:
    return format_node(graph.nodes, index, [signal.name for signal in program.inputs])
