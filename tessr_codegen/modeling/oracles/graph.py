"""Reference evaluation of an uncompiled equation's graph with NumPy and SciPy.

A calibration changes numbers that only the graph names, so the equation's text cannot serve as its
oracle. No pass is involved, and each operation has the meaning and tolerance that it has in text.
"""

from functools import partial
from typing import Any

import numpy as np

from tessr_codegen.expressions.ast import Expression
from tessr_codegen.expressions.printer import get_operator_name
from tessr_codegen.ir.interpreter import trace_nodes
from tessr_codegen.ir.node import Node
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.state.filters import Filter
from tessr_codegen.ir.types import Array
from tessr_codegen.ir.vectors import ExpectedOutput, Oracle
from tessr_codegen.modeling.oracles.equation import ValueWithTolerance, evaluate_term
from tessr_codegen.modeling.oracles.filters import (
    evaluate_delay,
    evaluate_filter,
    evaluate_lowpass,
    evaluate_mean,
)


def create_graph_oracle(source: Program) -> Oracle:
    return partial(_compute_expected_outputs, source)


@np.errstate(all="ignore")
def _compute_expected_outputs(source: Program, rows: Array) -> dict[str, ExpectedOutput]:
    # The interpreter supplies the inputs, and the held values and recurrences of earlier steps.
    leaves = [
        index
        for index, node in enumerate(source.nodes)
        if node.op == "input" or (node.op == "state" and source.state[node.attr].filter is None)
    ]
    columns = dict(zip(leaves, trace_nodes(source, rows, leaves), strict=True))
    results: list[ValueWithTolerance] = []
    for index, node in enumerate(source.nodes):
        dtype = node.type.dtype if node.type.is_float else np.dtype(np.float64)
        if index in columns or node.op == "const":
            value = np.asarray(node.constant if node.op == "const" else columns[index], dtype)
            results.append(ValueWithTolerance(value, np.zeros(())))
        elif node.op == "state" and (parameters := source.state[node.attr].filter):
            operand = (
                np.broadcast_to(part, len(rows)) for part in results[source.state[node.attr].next]
            )
            results.append(ValueWithTolerance(*_evaluate_filter(parameters, *operand)))
        else:
            results.append(_evaluate_node(node, [results[arg] for arg in node.args], dtype))
    values, tolerance = (
        np.column_stack([np.broadcast_to(part, len(rows)) for part in parts])
        for parts in zip(*(results[index] for index in source.entries["predict"]), strict=True)
    )
    return {"predict": ExpectedOutput(values, tolerance.astype(np.float64))}


def _evaluate_node(node: Node, args: list[ValueWithTolerance], dtype: Any) -> ValueWithTolerance:
    if node.op == "cast":
        return ValueWithTolerance(args[0].value.astype(dtype), args[0].tolerance)
    if node.op == "isnan":
        value, tolerance = args[0]
        return ValueWithTolerance(
            np.isnan(value).astype(dtype), np.where(np.isinf(tolerance), np.inf, 0)
        )
    return evaluate_term(dtype, Expression(get_operator_name(node), value=node.attr), args)


def _evaluate_filter(parameters: Filter, values: Array, tolerance: Array) -> tuple[Array, Array]:
    match parameters.kind:
        case "lowpass":
            return evaluate_lowpass(values, tolerance, parameters.gain)
        case "delay":
            return evaluate_delay(values, tolerance, parameters.length)
        case "mean":
            return evaluate_mean(values, tolerance, parameters.length)
    constants = [parameters.low, parameters.high, parameters.initial]
    return evaluate_filter("integral", values, tolerance, constants, parameters.gain)
