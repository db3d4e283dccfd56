"""Formatting of terms and IR nodes as `.eq` text that parses to the same operations."""

import json
import math
import re
from collections.abc import Sequence

from tessr_codegen.expressions.ast import Expression, fold_expression, make_constant, make_name
from tessr_codegen.expressions.declarations import PARAMETER_OPS, format_declarations
from tessr_codegen.expressions.equations import Equations
from tessr_codegen.expressions.expression_parser import (
    CONSTANTS,
    IDENTIFIER_PATTERN,
    has_numeric_symbol,
)
from tessr_codegen.ir.node import Node, find_reachable_nodes

_COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(6)
_INFIX = {
    "less": (" < ", _COMPARISON),
    "less_equal": (" <= ", _COMPARISON),
    "greater": (" > ", _COMPARISON),
    "greater_equal": (" >= ", _COMPARISON),
    "equal": (" == ", _COMPARISON),
    "not_equal": (" != ", _COMPARISON),
    "add": (" + ", _SUM),
    "sub": (" - ", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
    "pow": ("**", _POWER),
}
_FROM_GRAPH = {
    **{"lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal", "select": "where"},
    **{op: f"logical_{op}" for op in ("and", "or", "not")},
}


def quote_name(text: str) -> str:
    """Return the name `text`, in double quotes unless it parses as an identifier."""
    if (
        re.fullmatch(IDENTIFIER_PATTERN, text)
        and text not in CONSTANTS
        and not has_numeric_symbol(text)
    ):
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())


def format_expression(root: Expression, max_length: int | None = None) -> str:
    """Format `root`, eliding the middle of any text longer than `max_length`."""

    def format_term(term: Expression, args: list[tuple[str, int]]) -> tuple[str, int]:
        text, precedence = _format_with_precedence(term, args)
        if max_length is not None and len(text) > max_length:
            text = f"{text[: max_length // 2 - 3]} ... {text[3 - max_length // 2 :]}"
        return text, precedence

    return fold_expression(root, format_term)[0]


def format_equation_lines(equations: Equations) -> tuple[str, ...]:
    """Format each declaration and definition of `equations`, without the `inputs:` line."""
    return format_declarations(equations.lines.values()) + tuple(
        f"{quote_name(key)} = {format_expression(term)}" for key, term in equations.lines.items()
    )


def format_equations(equations: Equations) -> str:
    inputs_line = "inputs: " + ", ".join(map(quote_name, equations.inputs))
    period_lines = [f"period: {equations.period!r} s"] if equations.period else []
    return "\n".join([inputs_line, *period_lines, *format_equation_lines(equations), ""])


def format_node(
    nodes: Sequence[Node], index: int, inputs: Sequence[str], max_length: int = 120
) -> str:
    """Format the subexpression that `nodes[index]` computes, for an error message."""
    terms: dict[int, Expression] = {}
    for position in find_reachable_nodes(nodes, [index]):
        node = nodes[position]
        args = tuple(terms[arg] for arg in node.args)
        if node.op == "const":
            terms[position] = make_constant(
                float(str(node.constant + 0))
            )  # a float32's shortest digits
        elif node.op in ("input", "state"):
            terms[position] = make_name(
                inputs[node.attr] if node.op == "input" else f"state{node.attr}"
            )
        elif node.op in PARAMETER_OPS:
            terms[position] = Expression(node.op, args, node.attr)
        elif node.op == "cast":
            terms[position] = args[0]
        else:
            terms[position] = Expression(get_operator_name(node), args)
    return format_expression(terms[index], max_length)


def get_operator_name(node: Node) -> str:
    """Return the name that `.eq` text has for the operation of `node`."""
    return str(node.attr.name) if node.op == "call" else _FROM_GRAPH.get(node.op, node.op)


def _format_with_precedence(term: Expression, args: list[tuple[str, int]]) -> tuple[str, int]:
    """Return the text of `term` and its operator precedence."""

    def format_operand(position: int, min_precedence: int) -> str:
        text, precedence = args[position]
        return text if precedence >= min_precedence else f"({text})"

    if term.op == "const":
        is_negative = math.copysign(1, term.value) < 0
        return repr(term.value).removesuffix(".0"), _SIGN if is_negative else _ATOM
    if term.op == "name":
        return quote_name(term.value), _ATOM
    if term.op == "parameter" and not args:
        return term.value.name, _ATOM
    if term.op == "neg":
        return f"-{format_operand(0, _POWER)}", _SIGN
    if term.op in _INFIX:
        symbol, precedence = _INFIX[term.op]
        left = format_operand(0, precedence if precedence in (_SUM, _PRODUCT) else precedence + 1)
        return f"{left}{symbol}{format_operand(1, precedence + 1)}", precedence
    function = term.value.name if term.op in PARAMETER_OPS else term.op
    return f"{function}({', '.join(text for text, _ in args)})", _ATOM
