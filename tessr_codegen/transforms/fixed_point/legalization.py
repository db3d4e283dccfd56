"""Legalization: rewriting a graph into the operations that fixed point lowers directly."""

import math
from collections.abc import Callable

from tessr_codegen.analysis.graph import NodePool, rewrite_graph
from tessr_codegen.ir.node import Node
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.types import Type


def legalize_graph(graph: Program) -> Program:
    """Return a graph of supported operations that equals `graph` on real, non-NaN values."""
    return rewrite_graph(graph, _legalize_node)


def fold_conditions(graph: Program) -> Program:
    """Remove NaN tests, constant conditions and their dead branches, without changing rounding."""
    return rewrite_graph(graph, _fold_condition)


def create_boolean(nodes: NodePool, value: bool) -> int:
    return nodes.add_node(Node("const", Type.BOOL, (), int(value)))


def _fold_condition(nodes: NodePool, node: Node) -> int:
    op, args = node.op, node.args
    constants = [nodes.get_constant(arg) for arg in args]
    if op == "isnan" or (op in ("eq", "ne") and args[0] == args[1]):
        return create_boolean(nodes, op == "eq")
    if op == "not" and constants[0] is not None:
        return create_boolean(nodes, not constants[0])
    if op in ("and", "or"):
        for side, constant in enumerate(constants):
            if constant is not None:
                return args[1 - side] if bool(constant) == (op == "and") else args[side]
    if op == "select":
        if constants[0] is not None:
            return args[1] if constants[0] else args[2]
        return _rewrite_select(nodes, node)
    return nodes.add_node(node)


def _legalize_node(nodes: NodePool, node: Node) -> int:
    op, args = node.op, node.args
    if op == "cast" and node.type.is_float and nodes.items[args[0]].type.is_float:
        return args[0]
    if op == "softmax":
        return _expand_softmax(nodes, node)
    if node.type.is_float and op in _RULES:
        return _RULES[op](nodes, *args)
    return _fold_condition(nodes, node)


def _rewrite_select(nodes: NodePool, node: Node) -> int:
    """Rewrite a clamp such as `select(high < y, high, max(y, low))` as a continuous `min` or `max`.

    The analysis would otherwise take the selection for a jump, and lose the limit.
    """
    test, (if_true, if_false) = nodes.items[node.args[0]], node.args[1:]
    if test.op not in ("lt", "le"):
        return nodes.add_node(node)
    # In both cases `inside` is selected where `small` is below `large`.
    for inside, limit, (small, large) in (
        (if_true, if_false, test.args),
        (if_false, if_true, test.args[::-1]),
    ):
        inner, is_upper = nodes.items[inside], large == limit
        value = small if is_upper else large
        if (
            limit in test.args
            and inner.op == ("max" if is_upper else "min")
            and value in inner.args
        ):
            opposite = inner.args[inner.args[0] == value]
            low, high = (opposite, limit) if is_upper else (limit, opposite)
            if _get_limit_range(nodes.items[low])[1] <= _get_limit_range(nodes.items[high])[0]:
                return nodes.add_operation("min" if is_upper else "max", inside, limit)
    return nodes.add_node(node)


def _get_limit_range(node: Node) -> tuple[float, float]:
    if node.op == "const":
        return node.constant, node.constant
    return node.attr.value_range if node.op == "parameter" else (math.nan, math.nan)


def _expand_divide(nodes: NodePool, numerator: int, denominator: int) -> int:
    if nodes.get_constant(denominator) is not None or nodes.get_constant(numerator) == 1:
        return nodes.add_operation("div", numerator, denominator)
    if (soft_sign := _expand_soft_sign(nodes, numerator, denominator)) is not None:
        return soft_sign
    return nodes.add_operation(
        "mul",
        numerator,
        nodes.add_operation("div", nodes.add_constant(1, denominator), denominator),
    )


def _expand_soft_sign(nodes: NodePool, numerator: int, denominator: int) -> int | None:
    """Match `x/(c + abs(x))`, and expand it to `x/c` clamped to the result's magnitude.

    That needs no product, and its interval is within [-1, 1] however wide that of `x` is.
    """
    total, product = nodes.items[denominator], nodes.items[numerator]
    if total.op != "add":
        return None
    constant, magnitude = sorted(total.args, key=lambda arg: nodes.get_constant(arg) is None)
    if nodes.items[magnitude].op != "abs" or not (nodes.get_constant(constant) or 0) > 0:
        return None
    (x,) = nodes.items[magnitude].args
    if numerator != x:
        if product.op != "mul" or x not in product.args:
            return None
        factor = product.args[product.args[0] == x]
        return nodes.add_operation("mul", factor, _expand_divide(nodes, x, denominator))
    one = nodes.add_constant(1, x)
    fraction = nodes.add_operation("mul", constant, nodes.add_operation("div", one, denominator))
    limit = nodes.add_operation("sub", one, fraction)
    scaled = nodes.add_operation("div", x, constant)
    raised = nodes.add_operation("max", scaled, nodes.add_operation("neg", limit))
    return nodes.add_operation("min", raised, limit)


def _expand_power(nodes: NodePool, base: int, power: int) -> int:
    if nodes.get_constant(base) is not None or nodes.get_constant(power) is not None:
        return nodes.add_operation("pow", base, power)
    return nodes.add_operation(
        "exp", nodes.add_operation("mul", power, nodes.add_operation("log", base))
    )


def _expand_remainder(nodes: NodePool, x: int, divisor: int) -> int:
    """Expand `x mod divisor`. The clamps change no value but bound the result's range."""
    multiple = nodes.add_operation(
        "mul", nodes.add_operation("floor", _expand_divide(nodes, x, divisor)), divisor
    )
    low, high = (
        nodes.add_operation(op, divisor, nodes.add_constant(0, x)) for op in ("min", "max")
    )
    return nodes.add_operation(
        "min", nodes.add_operation("max", nodes.add_operation("sub", x, multiple), low), high
    )


def _expand_ceil(nodes: NodePool, x: int) -> int:
    return nodes.add_operation("neg", nodes.add_operation("floor", nodes.add_operation("neg", x)))


def _expand_trunc(nodes: NodePool, x: int) -> int:
    negative = nodes.add_operation("lt", x, nodes.add_constant(0, x))
    return nodes.add_operation(
        "select", negative, _expand_ceil(nodes, x), nodes.add_operation("floor", x)
    )


def _expand_round(nodes: NodePool, x: int) -> int:
    """Expand rounding of `x` to the nearest integer, with ties to even."""
    raised, two = (
        nodes.add_operation("add", x, nodes.add_constant(0.5, x)),
        nodes.add_constant(2, x),
    )
    up = nodes.add_operation("floor", raised)
    even = nodes.add_operation(
        "mul", nodes.add_operation("floor", nodes.add_operation("div", up, two)), two
    )
    down = _expand_ceil(nodes, nodes.add_operation("sub", x, nodes.add_constant(0.5, x)))
    return nodes.add_operation("max", down, even)


def _expand_sign(nodes: NodePool, x: int) -> int:
    zero, one, minus_one = (nodes.add_constant(number, x) for number in (0, 1, -1))
    non_positive_sign = nodes.add_operation(
        "select", nodes.add_operation("lt", x, zero), minus_one, zero
    )
    return nodes.add_operation("select", nodes.add_operation("lt", zero, x), one, non_positive_sign)


def _expand_softmax(nodes: NodePool, node: Node) -> int:
    """Expand softmax. The clamps change no value but prove that the denominator is nonzero."""
    max_score, *others = node.args
    for score in others:
        max_score = nodes.add_operation("max", max_score, score)
    differences = [
        nodes.add_operation(
            "min", nodes.add_operation("sub", s, max_score), nodes.add_constant(0, max_score)
        )
        for s in node.args
    ]
    terms = [nodes.add_operation("exp", difference) for difference in differences]
    total = terms[0]
    for term in terms[1:]:
        total = nodes.add_operation("add", total, term)
    return _expand_divide(
        nodes,
        terms[node.attr[0]],
        nodes.add_operation("max", total, nodes.add_constant(1, max_score)),
    )


_RULES: dict[str, Callable[..., int]] = {
    "div": _expand_divide,
    "pow": _expand_power,
    "mod": _expand_remainder,
    "ceil": _expand_ceil,
    "trunc": _expand_trunc,
    "round": _expand_round,
    "sign": _expand_sign,
}
