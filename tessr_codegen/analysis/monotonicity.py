"""Monotone chains: invertible sequences of operations on a single value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tessr_codegen.ir.interpreter import evaluate_node
from tessr_codegen.ir.kernels.forest import round_down_to_float32
from tessr_codegen.ir.node import Node, find_reachable_nodes
from tessr_codegen.ir.ordering import decode_order_keys, encode_order_keys, get_type_limits
from tessr_codegen.ir.types import Array, Type


@dataclass(frozen=True)
class MonotoneChain:
    """Node `result` as a monotone function of node `root`, for non-missing values of `root`."""

    nodes: Sequence[Node]
    root: int
    result: int
    is_increasing: bool
    missing_code: int | None

    @property
    def root_type(self) -> Type:
        return self.nodes[self.root].type

    def evaluate_at(self, roots: Array) -> Array:
        values = {self.root: roots}

        def evaluate_index(index: int) -> Array:
            if index not in values:
                node = self.nodes[index]
                values[index] = evaluate_node(node, [evaluate_index(arg) for arg in node.args])
            return values[index]

        with np.errstate(all="ignore"):
            return evaluate_index(self.result).astype(np.float64)

    def invert_thresholds(self, limits: Array) -> Array:
        """Return, for each of `limits`, the largest root value for which `result <= limit`.

        For a decreasing chain the condition is negated. The result is NaN if no such value exists.
        """
        type_ = self.root_type
        lowest, highest = encode_order_keys(get_type_limits(type_, self.missing_code), type_)
        if self.root == self.result and type_ is Type.F64:
            return limits
        if self.root == self.result and type_ is Type.F32:
            return round_down_to_float32(limits) + 0.0  # +0 is the higher of the two zeros
        low, high = np.full(limits.shape, lowest - 1), np.full(limits.shape, highest)
        for _ in range(type_.bits + 1):
            middle = (low >> 1) + (high >> 1) + ((low | high) & 1)
            is_below_boundary = (
                self.evaluate_at(decode_order_keys(middle, type_)) <= limits
            ) == self.is_increasing
            low, high = (
                np.where(is_below_boundary, middle, low),
                np.where(is_below_boundary, high, middle - (middle > low)),
            )
        return np.where(low < lowest, np.nan, decode_order_keys(np.maximum(low, lowest), type_))


def find_monotone_chain(
    nodes: Sequence[Node], result: int, missing_code: int | None = None
) -> MonotoneChain:
    """Return the longest monotone chain that ends at node `result`; it may have no operations."""
    root, is_increasing = result, True
    chain = MonotoneChain(nodes, result, result, True, missing_code)
    path = {result}
    tested: set[int] = set()
    while (step := _find_monotone_operand(nodes, nodes[root], missing_code)) is not None:
        root, keeps_order, conditions = step
        is_increasing = is_increasing == keeps_order
        path.add(root)
        tested.update(conditions)
        # A condition on any other value would make `result` depend on more than `root`.
        if all(_is_derived_from(nodes, value, path) for value in tested):
            chain = MonotoneChain(nodes, root, result, is_increasing, missing_code)
    return chain


def find_input_dependencies(nodes: Sequence[Node], index: int) -> set[int | None]:
    """Return the input indices that node `index` depends on, plus None if it reads state."""
    leaves = (nodes[i] for i in find_reachable_nodes(nodes, [index]))
    return {n.attr if n.op == "input" else None for n in leaves if n.op in ("input", "state")}


def _is_derived_from(nodes: Sequence[Node], index: int, path: set[int]) -> bool:
    while index not in path and _is_lossless_cast(nodes, nodes[index]):
        index = nodes[index].args[0]
    return index in path


def _is_lossless_cast(nodes: Sequence[Node], node: Node) -> bool:
    return node.op == "cast" and np.can_cast(nodes[node.args[0]].type.dtype, node.type.dtype)


def _find_monotone_operand(
    nodes: Sequence[Node], node: Node, missing_code: int | None
) -> tuple[int, bool, tuple[int, ...]] | None:
    """Return the variable operand, whether `node` increases with it, and the tested nodes."""
    if node.op == "select":
        return _find_select_operand(nodes, node, missing_code)
    varying = [arg for arg in node.args if nodes[arg].op != "const"]
    if len(varying) != 1:
        return None
    (operand,) = varying
    if node.op == "cast":
        source = nodes[operand].type
        is_operand_type = source.is_float or (source.bits <= 32 and source is not Type.BOOL)
        keeps_order = node.type.is_float or _is_lossless_cast(nodes, node)
        return (operand, True, ()) if is_operand_type and keeps_order else None
    if not node.type.is_float or node.op not in ("neg", "add", "sub", "mul", "div", "min", "max"):
        return None
    if node.op == "neg":
        return operand, False, ()
    is_first = node.args[0] == operand
    constant = nodes[node.args[is_first]].constant
    if not np.isfinite(constant):
        return None
    if node.op in ("mul", "div"):
        is_scaling = constant != 0 and (is_first or node.op == "mul")
        return (operand, bool(constant > 0), ()) if is_scaling else None
    return operand, is_first or node.op != "sub", ()


def _find_select_operand(
    nodes: Sequence[Node], node: Node, missing_code: int | None
) -> tuple[int, bool, tuple[int, ...]] | None:
    """Match a select `node` that imputes a missing value or clamps its operand."""
    condition, if_true, if_false = (nodes[arg] for arg in node.args)
    if if_true.op != "const" or if_false.op == "const":
        return None
    operand = node.args[2]
    if condition.op == "isnan":
        return operand, True, condition.args
    if condition.op in ("lt", "le") and set(condition.args) == set(node.args[1:]):
        return (operand, True, ()) if not np.isnan(if_true.constant) else None
    if condition.op == "eq" and missing_code is not None:
        tested, code = condition.args
        source = nodes[tested]
        if _is_lossless_cast(nodes, source):
            source = nodes[source.args[0]]
        is_code = nodes[code].op == "const" and nodes[code].constant == missing_code
        if source.op == "input" and is_code and not source.type.is_float:
            return operand, True, (tested,)
    return None
