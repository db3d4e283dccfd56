"""Evaluation of a tree on columns, with reverse-mode automatic differentiation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tessr_codegen.expressions.ast import Expression, make_constant, transform_tree
from tessr_codegen.expressions.operators import NUMPY_OPERATORS, OPERATORS
from tessr_codegen.ir.types import Array

_ADJOINTS = {op: operator.adjoints for op, operator in OPERATORS.items() if operator.adjoints}
_MAX_MULTIPLIED_EXPONENT = 64


class Tape:
    """A tree's nodes in post-order. The caller must suppress NumPy warnings."""

    def __init__(self, tree: Expression) -> None:
        self.tree = tree
        self.nodes: list[Expression] = []
        self.operands: list[list[int]] = []
        self._has_constant: list[bool] = []
        self._record_node(tree)
        self.constant_indices = [
            index for index, node in enumerate(self.nodes) if node.op == "const"
        ]
        self.constants = np.array([self.nodes[index].value for index in self.constant_indices])

    def _record_node(self, node: Expression) -> int:
        operands = [self._record_node(arg) for arg in node.args]
        self.nodes.append(node)
        self.operands.append(operands)
        self._has_constant.append(
            node.op == "const" or any(map(self._has_constant.__getitem__, operands))
        )
        return len(self.nodes) - 1

    def compute_values(self, columns: Any, constants: Array | None = None) -> list[Any]:
        """Return every node's value: an array, or a scalar if the node depends on no input."""
        constant_iterator = iter(self.constants if constants is None else constants)
        values: list[Any] = []
        for (op, _, value), operands in zip(self.nodes, self.operands, strict=True):
            if op == "const":
                values.append(next(constant_iterator))
            elif op == "input":
                values.append(columns[value])
            elif op == "power":
                values.append(_compute_integer_power(values[operands[0]], int(value)))
            elif op in _ADJOINTS:
                values.append(NUMPY_OPERATORS[op](*[values[index] for index in operands]))
            else:
                args = [values[index] for index in operands]
                values.append(_apply_generic_operator(op, value, args))
        return values

    def compute_adjoints(self, values: Sequence[Any], *, all_nodes: bool = False) -> list[Any]:
        """Return the root's derivative by each node that contains a constant, or by `all_nodes`."""
        adjoints: list[Any] = [1.0] * len(values)
        for index in range(len(values) - 1, 0, -1):
            node, operands = self.nodes[index], self.operands[index]
            for operand_index, operand in enumerate(operands):
                if all_nodes or self._has_constant[operand]:
                    args = [values[argument_index] for argument_index in operands]
                    adjoints[operand] = _compute_adjoint(
                        node, operand_index, adjoints[index], values[index], args
                    )
        return adjoints

    def compute_jacobian(self, adjoints: Sequence[Any], row_count: int) -> Array:
        """Return the Jacobian, of shape (constants, rows)."""
        jacobian = np.empty((len(self.constant_indices), row_count))
        for row, index in enumerate(self.constant_indices):
            jacobian[row] = adjoints[index]
        return jacobian

    def replace_constants(self, constants: Array) -> Expression:
        constant_iterator = iter(constants.tolist())
        return transform_tree(
            self.tree, lambda n: make_constant(next(constant_iterator)) if n.op == "const" else n
        )


def evaluate_tree(tree: Expression, columns: Array) -> Array:
    """Evaluate `tree` on `columns`, of shape (inputs, rows), in the dtype of `columns`."""
    tape = Tape(tree)
    with np.errstate(all="ignore"):
        result = tape.compute_values(columns, tape.constants.astype(columns.dtype))[-1]
    return np.broadcast_to(result, columns.shape[1:])


def _apply_generic_operator(op: str, value: Any, args: list[Any]) -> Any:
    """Apply an operator that has no adjoint rule. Boolean results are converted to floats."""
    if op == "parameter":
        return value.values[0]
    evaluate = value.interpolate if op == "interpolate" else NUMPY_OPERATORS[op]
    return np.asarray(evaluate(*args), dtype=np.result_type(*args))


def _compute_integer_power(base: Any, exponent: int) -> Any:
    if exponent > _MAX_MULTIPLIED_EXPONENT:  # nested powers simplify to exponents such as 3**20
        return np.power(base, float(exponent))
    result = base
    for _ in range(exponent - 1):
        result = result * base
    return result


def _compute_adjoint(
    node: Expression, operand_index: int, adjoint: Any, value: Any, args: list[Any]
) -> Any:
    if node.op in _ADJOINTS:
        return _ADJOINTS[node.op][operand_index](adjoint, value, *args)
    if node.op == "power":
        return adjoint * node.value * _compute_integer_power(args[0], int(node.value) - 1)
    step = 1e-7 * (np.abs(args[operand_index]) + 1e-7)
    args[operand_index] = args[operand_index] + step
    return adjoint * (_apply_generic_operator(node.op, node.value, args) - value) / step
