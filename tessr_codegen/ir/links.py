"""The definitions of the operations `sigmoid` and `softmax` in terms of `exp`.

They stay single operations through the analyses, whose bounds are tighter for them than for their
expansions, and `expand_links` replaces them just before the math functions are expanded.
"""

from functools import cache, reduce
from operator import add

from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.node import Node
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.rewrite import rewrite_operations
from tessr_codegen.ir.types import Type


def expand_links(program: Program) -> Program:
    """Replace every `sigmoid` and `softmax` of `program` by its definition."""
    expand_softmax_once = cache(_expand_softmax)

    def expand_link(_: Builder, node: Node, args: list[Value]) -> Value:
        if node.op == "sigmoid":
            return expand_sigmoid(args[0])
        position, working_type = node.attr
        return expand_softmax_once(tuple(args), working_type)[int(position)]

    return rewrite_operations(program, {"sigmoid", "softmax"}, expand_link)


def expand_sigmoid(score: Value) -> Value:
    return 1 / (1 + _negate_value(score).apply("exp"))


def recognize_sigmoids(program: Program) -> Program:
    """Replace each `1/(1 + exp(x))` that an equation spells out by `sigmoid(-x)`."""

    def match_sigmoid(_: Builder, node: Node, args: list[Value]) -> Value | None:
        numerator, denominator = args
        if numerator.constant != 1 or denominator.node.op != "add":
            return None
        for one, term in (denominator.args, denominator.args[::-1]):
            if one.constant == 1 and term.node.op == "exp":
                return _negate_value(term.args[0]).apply("sigmoid")
        return None

    return rewrite_operations(program, {"div"}, match_sigmoid)


def _negate_value(value: Value) -> Value:
    return value.args[0] if value.node.op == "neg" else -value


def _expand_softmax(scores: tuple[Value, ...], working_type: Type) -> list[Value]:
    type_ = scores[0].type
    max_score = reduce(lambda best, score: (score > best).select(score, best), scores)
    terms = [(score - max_score).cast(working_type).apply("exp").cast(type_) for score in scores]
    total = reduce(add, (term.cast(working_type) for term in terms)).cast(type_)
    return [term / total for term in terms]
