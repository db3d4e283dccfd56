"""Detects and rejects float64 constants that overflow or underflow float32."""

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.node import Node
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.rewrite import rewrite_program
from tessr_codegen.ir.types import Type

_LIMITS = np.finfo(np.float32)
_MAX_LISTED_CONSTANTS = 5
_COMPARISONS = ("lt", "le", "eq", "ne")


def find_out_of_range_constants(program: Program) -> list[float]:
    """Return the constants outside float32's normal range whose rounding can change a result.

    A comparison threshold is rounded exactly, and an overflowing clamp limit is never reached.
    Outside an equation, an underflowing weight or offset is negligible: training leaves such
    weights on inactive units.
    """
    nodes = program.nodes
    results = [node for entry in program.entries.values() for node in entry]
    uses = [(nodes[index], None) for index in results] + [
        (nodes[operand], (node, position))
        for node in nodes
        for position, operand in enumerate(node.args)
    ]
    constants = []
    for operand, use in uses:
        if operand.op != "const" or operand.type is not Type.F64:
            continue
        constant = float(operand.constant)
        if _is_out_of_range(constant) and not (use and _can_saturate(program, constant, *use)):
            constants.append(constant)
    return list(dict.fromkeys(constants))


def saturate_constants(program: Program, constants: list[float]) -> Program:
    """Replace each of `constants` by infinity or, as flush-to-zero does, by zero."""

    def rewrite_node(builder: Builder, node: Node, _: list[Value]) -> Value | None:
        if node.op != "const" or node.type is not Type.F64 or node.constant not in constants:
            return None
        return builder.add_constant(
            node.constant * (np.inf if abs(node.constant) > 1 else 0), Type.F64
        )

    return rewrite_program(program, rewrite_node)


def create_range_error(constants: list[float]) -> TessrError:
    constant_list = ", ".join(f"{constant:g}" for constant in constants[:_MAX_LISTED_CONSTANTS])
    subject = (
        f"constant {constant_list} is" if len(constants) == 1 else f"constants {constant_list} are"
    )
    return TessrError(
        f"the {subject} outside float32's normal range, {_LIMITS.smallest_normal:.3g} to "
        f"{_LIMITS.max:.3g} in magnitude; rescale the term, or use --precision exact"
    )


def _is_out_of_range(constant: float) -> bool:
    if constant == 0 or not np.isfinite(constant):
        return False
    with np.errstate(all="ignore"):
        return not _LIMITS.smallest_normal <= abs(np.float32(constant)) <= _LIMITS.max


def _can_saturate(program: Program, constant: float, consumer: Node, position: int) -> bool:
    if consumer.op in _COMPARISONS:
        return True
    if abs(constant) < 1:
        return not program.equations and (consumer.op, position) != ("div", 1)
    if consumer.op == "select":
        condition = program.nodes[consumer.args[0]]
        return condition.op in _COMPARISONS and consumer.args[position] in condition.args
    return consumer.op == ("min" if constant > 0 else "max")
