"""Rewrites a program into an equivalent one with tighter interval bounds, for analysis only.

Calls are inlined, clamps become `min` and `max`, and a guard is propagated into the branch that it
protects.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tessr_codegen.ir.node import Function, Node, find_reachable_nodes
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.types import Type

_MAX_GUARDED_NODES = 64
"""A branch with more nodes is analyzed without its guard, which only loosens the bounds."""

_SINGULAR = frozenset(
    {"div", "sqrt", "log", "log2", "log10", "log1p", "pow", "asin", "acos", "acosh", "atanh"}
    | {"exp", "gamma", "mod"}
)


class NodePool:
    """A list of deduplicated nodes. Unlike Builder, it folds no constants, so it rounds nothing."""

    def __init__(self) -> None:
        self.items: list[Node] = []
        self._indices: dict[Node, int] = {}

    def add_node(self, node: Node) -> int:
        if node not in self._indices:
            self._indices[node] = len(self.items)
            self.items.append(node)
        return self._indices[node]

    def add_operation(self, op: str, *args: int, attr: Any = None) -> int:
        type_ = Type.BOOL if op in ("lt", "le", "eq", "ne") else self.items[args[-1]].type
        return self.add_node(Node(op, type_, args, attr))

    def add_constant(self, number: float, type_source: int) -> int:
        type_ = self.items[type_source].type
        bits = np.array(number, type_.dtype).view(type_.unsigned.dtype)
        return self.add_node(Node("const", type_, (), int(bits)))

    def get_constant(self, index: int) -> Any:
        return self.items[index].constant if self.items[index].op == "const" else None


RewriteRule = Callable[[NodePool, Node], int]
"""Adds a node or an equivalent to the pool, which already holds its operands; returns the index."""


def canonicalize_program(program: Program) -> Program:
    return rewrite_graph(program, _canonicalize_node)


def canonicalize_function(function: Function) -> Function:
    nodes, new_indices = _rewrite_nodes(function.nodes, [function.result], _canonicalize_node)
    return replace(function, nodes=nodes, result=new_indices[function.result])


def rewrite_graph(program: Program, rule: RewriteRule) -> Program:
    """Apply `rule` to each node. Unlike `rewrite_program`, fold no constant and check no type."""
    nodes, new_indices = _rewrite_nodes(program.nodes, program.roots, rule)
    return replace(
        program,
        nodes=nodes,
        entries={
            entry: tuple(new_indices[result] for result in results)
            for entry, results in program.entries.items()
        },
        state=tuple(
            replace(
                variable, initial=new_indices[variable.initial], next=new_indices[variable.next]
            )
            for variable in program.state
        ),
    )


def _rewrite_nodes(
    source: Sequence[Node], roots: Sequence[int], rule: RewriteRule
) -> tuple[tuple[Node, ...], dict[int, int]]:
    """Return the rewritten nodes that `roots` need, and the new index of each root."""
    pool = NodePool()
    pool_indices = _copy_nodes(pool, source, rule)
    live = find_reachable_nodes(pool.items, (pool_indices[root] for root in roots))
    new_indices = {old: new for new, old in enumerate(live)}
    nodes = tuple(
        node._replace(args=tuple(new_indices[arg] for arg in node.args))
        for node in map(pool.items.__getitem__, live)
    )
    return nodes, {root: new_indices[pool_indices[root]] for root in roots}


def _copy_nodes(
    nodes: NodePool, source: Sequence[Node], rule: RewriteRule, arguments: Sequence[int] = ()
) -> list[int]:
    new_indices: list[int] = []
    for node in source:
        if node.op == "input" and arguments:
            new_indices.append(arguments[node.attr])
        else:
            new_indices.append(
                rule(nodes, node._replace(args=tuple(new_indices[a] for a in node.args)))
            )
            copy = nodes.items[new_indices[-1]]
            if (copy.args or copy.op == "state") and not node.origin.is_empty:
                nodes.items[new_indices[-1]] = copy._replace(
                    origin=copy.origin.fill_from(node.origin)
                )
    return new_indices


def _canonicalize_node(nodes: NodePool, node: Node) -> int:
    if node.op == "call":
        function: Function = node.attr
        return _copy_nodes(nodes, function.nodes, _canonicalize_node, node.args)[function.result]
    if node.op == "select" and node.type.is_float:
        return _canonicalize_select(nodes, *node.args)
    return nodes.add_node(node)


def _canonicalize_select(nodes: NodePool, condition: int, if_true: int, if_false: int) -> int:
    test = nodes.items[condition]
    if test.op == "not":
        return _canonicalize_select(nodes, test.args[0], if_false, if_true)
    if test.op not in ("lt", "le"):
        return nodes.add_operation("select", condition, if_true, if_false)
    if set(test.args) == {if_true, if_false}:
        return nodes.add_operation("min" if test.args[0] == if_true else "max", if_false, if_true)
    small, large = test.args
    if nodes.get_constant(large) is not None:
        if_true, if_false = (
            _apply_guard(nodes, if_true, small, "min", large),
            _apply_guard(nodes, if_false, small, "max", large),
        )
    elif nodes.get_constant(small) is not None:
        if_true, if_false = (
            _apply_guard(nodes, if_true, large, "max", small),
            _apply_guard(nodes, if_false, large, "min", small),
        )
    return nodes.add_operation("select", condition, if_true, if_false)


def _apply_guard(nodes: NodePool, branch: int, tested: int, clamp: str, limit: int) -> int:
    """Rewrite `branch` with `tested` clamped to `limit`, a no-op wherever `branch` is selected."""
    test = nodes.items[tested]
    signed = test.args[0] if test.op == "abs" and clamp == "max" else None
    dependents = [
        n
        for n in find_reachable_nodes(nodes.items, [branch])
        if n > (tested if signed is None else signed)
    ]
    if len(dependents) > _MAX_GUARDED_NODES or not any(
        nodes.items[n].op in _SINGULAR for n in dependents
    ):
        return branch
    replacements = {tested: nodes.add_operation(clamp, tested, limit)}
    for index in dependents:
        node = nodes.items[index]
        args = tuple(replacements.get(arg, arg) for arg in node.args)
        if node.op == "div" and node.args[1] == signed:
            quotient = nodes.add_operation("div", args[0], replacements[tested])
            negative = nodes.add_operation("lt", node.args[1], nodes.add_constant(0, tested))
            replacements[index] = nodes.add_operation(
                "select", negative, nodes.add_operation("neg", quotient), quotient
            )
        elif args != node.args and node.op != "kernel":
            replacements[index] = nodes.add_node(node._replace(args=args))
    return replacements.get(branch, branch)
