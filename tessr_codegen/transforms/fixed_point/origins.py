"""Source terms of the real-valued graph, for the comments of fixed-point statements."""

from dataclasses import replace
from functools import lru_cache

from tessr_codegen.expressions.printer import format_node
from tessr_codegen.ir.node import Node, Origin
from tessr_codegen.ir.state.filters import Filter
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.fixed_point.plan import FixedPointPlan

_MAX_TERM_DEPTH = 4
_MAX_TERM_LENGTH = 72
_ELIDED_OPERAND = "_"


@lru_cache(maxsize=1)  # tuning lowers one plan many times
def compute_origins(plan: FixedPointPlan) -> list[Origin]:
    """Return the origin of each node of `plan.graph`, with its term."""
    return [
        replace(node.origin, term=node.origin.term or _format_term(plan, index))
        for index, node in enumerate(plan.graph.nodes)
    ]


def _format_term(plan: FixedPointPlan, root: int) -> str:
    """Format the top levels of node `root`, so that the cost does not grow with the graph."""
    nodes = plan.graph.nodes
    if nodes[root].op == "kernel":
        return "the sum of the trees"
    excerpt: list[Node] = []
    names: list[str] = []

    def copy_filter(parameters: Filter, operand: int) -> int:
        args = [operand]
        if parameters.kind in ("delay", "mean"):
            args.append(len(excerpt))
            excerpt.append(Node("const", Type.U32, attr=parameters.length))
        function = "moving_mean" if parameters.kind == "mean" else parameters.kind
        excerpt.append(Node(function, Type.F64, tuple(args)))
        return len(excerpt) - 1

    def copy_operand(index: int, depth: int) -> int:
        node = nodes[index]
        name = node.origin.name if depth else ""
        if node.op == "input":
            name = plan.program.inputs[node.attr].name
        elif node.op == "state":
            variable = plan.graph.state[node.attr]
            if variable.filter is None or depth > _MAX_TERM_DEPTH:
                name = name or variable.name
            elif not name:
                return copy_filter(variable.filter, copy_operand(variable.next, depth + 1))
        elif node.op == "item":
            name = name or f"{node.origin.layer or 'result'}_{node.attr}"
        elif node.args and (depth > _MAX_TERM_DEPTH or len(node.args) > 3):
            name = name or (_ELIDED_OPERAND if depth else node.op)
        if name:
            names.append(name)
            excerpt.append(Node("input", node.type, attr=len(names) - 1))
        else:
            args = tuple(copy_operand(arg, depth + 1) for arg in node.args)
            excerpt.append(node._replace(args=args))
        return len(excerpt) - 1

    return format_node(excerpt, copy_operand(root, 0), names, _MAX_TERM_LENGTH)
