"""Rewrites a floating-point network into the form that the integer lowering takes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.kernels.dense import Dense
from tessr_codegen.ir.kernels.elementwise import Elementwise, Gather
from tessr_codegen.ir.kernels.windows import Convolution
from tessr_codegen.ir.node import Function, Node
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.rewrite import inline_function, rewrite_program
from tessr_codegen.ir.types import Array, Type

_MIN_GUARD_MAGNITUDE = 1e17
"""A comparison of a magnitude with a larger constant only guards against infinite inputs."""


class AffineValue(NamedTuple):
    """slope * (node `source`) + intercept. A constant has no `source`."""

    source: int | None
    slope: float | Array
    intercept: float | Array


def prepare_network(program: Program) -> Program:
    """Drop the NaN guards, split off activations other than ReLU, and fold copies of scalars."""
    return rewrite_program(program, _prepare_node)


def _prepare_node(builder: Builder, node: Node, args: list[Value]) -> Value | list[Value] | None:
    layer = node.attr
    if node.op == "isnan":
        return builder.add_constant(False, Type.BOOL)
    if node.op == "le" and args[0].node.op == "abs":
        is_guard = (args[1].constant or 0) > _MIN_GUARD_MAGNITUDE
        return builder.add_constant(True, Type.BOOL) if is_guard else None
    if isinstance(layer, Gather) and all(arg.node.op == "pack" for arg in args):
        elements = [element for arg in args for element in arg.unpack()]
        return [elements[index] for index in layer.indices.ravel().tolist()]
    if isinstance(layer, Elementwise) and len(args) == 1 and args[0].node.op == "pack":
        return None if find_function_coefficients(layer) is None else _unroll_layer(layer, args[0])
    if isinstance(layer, Dense | Convolution):
        if layer.activation is None or _is_relu(layer.activation):
            return builder.add_layer(layer, args)
        sums = builder.add_layer(replace(layer, activation=None), args)
        return builder.add_layer(Elementwise(layer.activation, ((1, layer.result_count),)), [sums])
    return None


def _unroll_layer(layer: Elementwise, operand: Value) -> list[Value]:
    builder, types = operand.builder, layer.function.parameters[1:]
    positions = np.arange(operand.node.size).reshape(layer.operand_shapes[0])
    return [
        inline_function(
            layer.function,
            [
                operand.get_element(int(position)),
                *map(builder.add_constant, constants, types, strict=True),
            ],
        )
        for position, *constants in zip(
            *(table.ravel() for table in np.broadcast_arrays(positions, *layer.constants)),
            strict=True,
        )
    ]


def _is_relu(function: Function) -> bool:
    nodes = function.nodes

    def format_node(index: int) -> str:
        node = nodes[index]
        if node.op == "const":
            return f"{abs(node.constant):g}"
        return f"{node.op}({','.join(map(format_node, node.args))})" if node.args else "x"

    forms = ("select(lt(x,0),0,x)", "select(lt(0,x),x,0)", "max(x,0)", "max(0,x)")
    return len(nodes) <= 4 and format_node(function.result) in forms


def find_function_coefficients(layer: Elementwise) -> tuple[Array, Array] | None:
    """Return the slope and intercept of each result, if `layer` is affine in its one operand."""
    if len(layer.operand_shapes) > 1:
        return None
    nodes = layer.function.nodes
    constants = {
        index: layer.constants[node.attr - 1].astype(np.float64)
        for index, node in enumerate(nodes)
        if node.op == "input" and node.attr > 0
    }
    form = find_affine_values(nodes, constants)[layer.function.result]
    if form.source is not None and nodes[form.source].op != "input":
        return None
    slope, intercept = (np.broadcast_to(part, layer.result_shape).ravel() for part in form[1:])
    return (slope, intercept) if np.isfinite(np.array([slope, intercept])).all() else None


def find_affine_values(
    nodes: tuple[Node, ...], constants: dict[int, Array] | None = None
) -> list[AffineValue]:
    """Express each node as an affine function of one node, which may be the node itself."""
    forms: list[AffineValue] = []
    for index, node in enumerate(nodes):
        form = AffineValue(index, 1.0, 0.0)
        operands = [forms[arg] for arg in node.args] if node.type.is_float else []
        if node.op == "const":
            form = AffineValue(None, 0.0, float(node.constant))
        elif node.op == "input" and constants and index in constants:
            form = AffineValue(None, 0.0, constants[index])
        elif len(operands) == 1:
            a = operands[0]
            if node.op == "cast" and nodes[node.args[0]].type.is_float:
                form = a
            elif node.op == "neg":
                form = AffineValue(a.source, -a.slope, -a.intercept)
        elif len(operands) == 2:
            a, b = operands
            if node.op in ("add", "sub") and None in (a.source, b.source):
                sign = 1 if node.op == "add" else -1
                source = b.source if a.source is None else a.source
                form = AffineValue(
                    source, a.slope + sign * b.slope, a.intercept + sign * b.intercept
                )
            elif node.op == "mul" and None in (a.source, b.source):
                a, b = (b, a) if a.source is None else (a, b)
                form = AffineValue(a.source, a.slope * b.intercept, a.intercept * b.intercept)
            elif node.op == "div" and b.source is None and np.all(b.intercept):
                form = AffineValue(a.source, a.slope / b.intercept, a.intercept / b.intercept)
        forms.append(form)
    return forms
