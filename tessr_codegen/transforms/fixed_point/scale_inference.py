"""Infers the scale of each intermediate word, for the comments of the C.

Lowering records the scale of the words that represent a source term. The scales of the steps
between them follow from their operations: an addition keeps a scale, and a shift multiplies it.
"""

from collections.abc import Sequence
from dataclasses import replace

from tessr_codegen.ir.node import Node, Origin
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.fixed_point.arithmetic.words import HIGH_PRODUCT

_SCALE_PRESERVING = frozenset({"add", "sub", "neg", "abs", "cast", "select", "bit_and", "saturate"})
_RESCALING = frozenset({"add", "sub", "mul", "shr", "cast", "call"})
"""With one variable operand, these only change the representation of that operand's term."""


def add_scales(program: Program) -> Program:
    """Return `program` with a scale in the origin of each word for which one follows."""
    leaves = [Origin(term=signal.name, scale=signal.scale) for signal in program.inputs]
    return replace(program, nodes=infer_scales(program.nodes, leaves))


def infer_scales(nodes: Sequence[Node], input_origins: Sequence[Origin]) -> tuple[Node, ...]:
    """Return `nodes` with inferred scales. `input_origins` has each input's term and scale."""
    origins = [input_origins[n.attr] if n.op == "input" else n.origin for n in nodes]
    for index, node in enumerate(nodes):
        if node.op == "parameter" and node.attr.kind != "table":
            origins[index] = node.origin.fill_from(Origin(scale=node.attr.scale))
    for _ in range(2):  # a forward step can enable a backward one
        for index in reversed(range(len(nodes))):
            _infer_operand_scales(nodes, origins, index)
        for index, node in enumerate(nodes):
            if not origins[index].scale and node.type is not Type.BOOL:
                origins[index] = _infer_result_origin(nodes, origins, index)
    return tuple(
        node._replace(origin=origin) if node.args else node
        for node, origin in zip(nodes, origins, strict=True)
    )


def _list_variable_operands(nodes: Sequence[Node], node: Node) -> list[int]:
    return [a for a in node.args if nodes[a].op != "const" and nodes[a].type is not Type.BOOL]


def _get_scale_ratio(nodes: Sequence[Node], node: Node) -> float | None:
    """Return the scale of `node` over that of its operands, if its operation determines it."""
    if node.op in ("shl", "shr") and nodes[node.args[1]].op == "const":
        count = int(nodes[node.args[1]].constant)
        return 2.0 ** (count if node.op == "shr" else -count)
    return 1.0 if node.op in _SCALE_PRESERVING else None


def _infer_operand_scales(nodes: Sequence[Node], origins: list[Origin], index: int) -> None:
    origin, ratio = origins[index], _get_scale_ratio(nodes, nodes[index])
    if origin.scale and ratio:
        for arg in _list_variable_operands(nodes, nodes[index]):
            if origins[arg].term == origin.term:
                origins[arg] = origins[arg].fill_from(Origin(scale=origin.scale / ratio))


def _infer_result_origin(nodes: Sequence[Node], origins: list[Origin], index: int) -> Origin:
    node, origin = nodes[index], origins[index]
    operands = [origins[arg] for arg in _list_variable_operands(nodes, node)]
    scales = [operand.scale for operand in operands if operand.scale]
    if not scales:
        return origin
    if ratio := _get_scale_ratio(nodes, node):
        scale = scales[0] * ratio
    elif (node.op == "mul" or node.attr is HIGH_PRODUCT) and len(scales) == len(operands):
        scale = 1.0 if node.op == "mul" else 2.0**32
        for arg in node.args:
            scale *= origins[arg].scale or 1 / (int(nodes[arg].constant) or 1)
    else:
        return origin
    is_same_term = len(operands) == 1 and node.op in _RESCALING
    terms = (operands[0].term, origin.term) if is_same_term else (origin.term, operands[0].term)
    return replace(origin, term=terms[0] or terms[1], scale=scale)
