"""Recognition of the constant limits in a graph: the ends of clamps, and knees."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tessr_codegen.ir.node import Node

_SINGULAR_OPERANDS = {"div": 1, **dict.fromkeys(("sqrt", "log", "log2", "log10", "pow"), 0)}
_MAX_LIMIT = 1e30


@dataclass(eq=False)
class ClampLimit:
    """The constant `value`, which bounds node `operand` from one side."""

    operand: int
    value: float
    is_upper: bool
    uses: list[tuple[int, int]] = field(default_factory=list)
    """The node index and operand position of each use of the constant."""
    results: list[int] = field(default_factory=list)
    """The `min`, `max` or `select` nodes that apply it."""
    opposite: ClampLimit | None = None
    """The other end of a clamp; None for a knee."""


def find_limits(nodes: Sequence[Node]) -> list[ClampLimit]:
    """Return the clamps and knees, except zero knees and the guards of divisors, logs and roots."""
    limits: dict[tuple[int, int, bool], ClampLimit] = {}
    for index, node in enumerate(nodes):
        if node.type.is_float and (matched_limit := _match_limit(nodes, index)):
            operand, constant, is_upper, uses = matched_limit
            if abs(value := float(nodes[constant].constant)) < _MAX_LIMIT:
                key = operand, constant, is_upper
                limit = limits.setdefault(key, ClampLimit(operand, value, is_upper))
                limit.uses += uses
                limit.results.append(index)
    _pair_limits(nodes, list(limits.values()))
    is_guard_only: dict[int, bool] = defaultdict(lambda: True)
    for node in nodes:
        for position, arg in enumerate(node.args):
            is_guard_only[arg] &= _SINGULAR_OPERANDS.get(node.op) == position
    return [
        limit
        for limit in limits.values()
        if limit.opposite or (limit.value and not all(is_guard_only.get(r) for r in limit.results))
    ]


def _match_limit(
    nodes: Sequence[Node], index: int
) -> tuple[int, int, bool, list[tuple[int, int]]] | None:
    """Match `min`, `max`, or a `select` that yields the constant with which its test compares."""
    node = nodes[index]
    test_index = node.args[0] if node.op == "select" else index
    test = nodes[test_index]
    if test.op not in (("lt", "le") if node.op == "select" else ("min", "max")):
        return None
    positions = [k for k, arg in enumerate(test.args) if nodes[arg].op == "const"]
    if len(positions) != 1:
        return None
    (position,) = positions
    constant, operand, uses = test.args[position], test.args[1 - position], [(test_index, position)]
    if node.op != "select":
        return operand, constant, node.op == "min", uses
    for arm in (1, 2):
        inner = nodes[node.args[arm]]
        # A fitted sensor's upper limit is in a second select, which passes a missing value on.
        is_nested = inner.op == "select" and inner.args[1:] == (operand, constant)
        other = nodes[node.args[3 - arm]]
        if (node.args[arm] == constant or is_nested) and operand in (
            node.args[3 - arm],
            *other.args,
        ):
            uses.append((node.args[arm], 2) if is_nested else (index, arm))
            return operand, constant, (arm == 1) == (position == 0), uses
    return None


def _pair_limits(nodes: Sequence[Node], limits: Sequence[ClampLimit]) -> None:
    """Pair each limit with an opposite one to whose result it is applied."""
    by_result = {result: limit for limit in limits for result in limit.results}
    for outer in limits:
        for arg in nodes[outer.results[0]].args:
            inner = by_result.get(arg)
            if (
                inner
                and inner.is_upper != outer.is_upper
                and not (inner.opposite or outer.opposite)
            ):
                lower, upper = (inner, outer) if outer.is_upper else (outer, inner)
                if lower.value < upper.value:
                    inner.opposite, outer.opposite = outer, inner
