"""Exact comparisons of an input word with a constant."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from tessr_codegen.analysis.error_bounds import COMPARISONS, EXACT_COMPARISON
from tessr_codegen.analysis.graph import NodePool, rewrite_graph
from tessr_codegen.ir.interpreter import evaluate_nodes
from tessr_codegen.ir.node import Node
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.scaling import dequantise_decimal
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.fixed_point.legalization import create_boolean
from tessr_codegen.transforms.fixed_point.signals import FixedPointFormat

_MONOTONE_WITH_CONSTANT = frozenset({"add", "sub", "mul", "div", "neg", "cast", "min", "max"})

Formats = Mapping[tuple[str, int], FixedPointFormat]


def align_thresholds(graph: Program, program: Program, formats: Formats) -> Program:
    """Rewrite each comparison of a constant with a monotone function of one input.

    It becomes a comparison of the input with the midpoint of the two words between which the
    model's own arithmetic changes its result. No rounding can then change the branch.
    """
    return rewrite_graph(graph, _ThresholdAligner(program, formats).rewrite_node)


@dataclass(frozen=True)
class _ThresholdAligner:
    program: Program
    formats: Formats

    def rewrite_node(self, nodes: NodePool, node: Node) -> int:
        source = _find_monotone_input(nodes, node) if node.op in COMPARISONS else None
        if source is None or ("input", nodes.items[source].attr) not in self.formats:
            return nodes.add_node(node)
        if node.op in ("lt", "le"):
            return self._align_inequality(nodes, nodes.add_node(node), source)
        at_most, at_least = (
            self._align_inequality(nodes, nodes.add_operation("le", *operands), source)
            for operands in (node.args, node.args[::-1])
        )
        operands = nodes.items[at_most].args
        if operands and operands == nodes.items[at_least].args[::-1] and nodes.items[at_most].attr:
            return create_boolean(nodes, node.op == "ne")  # the constant lies between two words
        is_equal = nodes.add_operation("and", at_most, at_least)
        return is_equal if node.op == "eq" else nodes.add_operation("not", is_equal)

    def _align_inequality(self, nodes: NodePool, comparison: int, source: int) -> int:
        index = nodes.items[source].attr
        input_format, signal = self.formats["input", index], self.program.inputs[index]

        def evaluate_at(word: int) -> bool:
            column = dequantise_decimal(signal, np.array([word]))
            columns = {index: column.astype(self.program.input_type.dtype)}
            return bool(np.all(evaluate_nodes(nodes.items, [comparison], columns)[0]))

        words = range(input_format.low, input_format.high + 1)
        first_result = evaluate_at(words[0])
        if evaluate_at(words[-1]) == first_result:
            return create_boolean(nodes, first_result)
        changed = words[bisect_left(words, True, key=lambda w: evaluate_at(w) != first_result)]
        midpoint = (changed - Fraction(1, 2)) * input_format.scale + input_format.offset
        threshold = np.float64(float(midpoint))
        if 8 * abs(np.spacing(threshold)) > abs(input_format.scale):  # float64 cannot resolve it
            return comparison
        constant = nodes.add_node(Node("const", Type.F64, (), int(threshold.view(np.uint64))))
        is_true_below = first_result == (input_format.scale > 0)
        operands = (source, constant) if is_true_below else (constant, source)
        return nodes.add_operation("lt", *operands, attr=EXACT_COMPARISON)


def _find_monotone_input(nodes: NodePool, node: Node) -> int | None:
    """Return the input node that reaches `node` through operations with constants only."""
    while True:
        varying = [arg for arg in node.args if nodes.get_constant(arg) is None]
        if len(varying) != 1 or (node.op == "div" and varying[0] == node.args[1]):
            return None
        node = nodes.items[varying[0]]
        if node.op == "input":
            return varying[0]
        if node.op not in _MONOTONE_WITH_CONSTANT or not node.type.is_float:
            return None
