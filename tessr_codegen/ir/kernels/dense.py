"""The dense layer: activation(operands @ weights + bias)."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tessr_codegen.ir.interpreter import evaluate_function
from tessr_codegen.ir.kernels.tables import (
    count_function_operations,
    narrow_to_float32,
    validate_float_tables,
)
from tessr_codegen.ir.node import Function, Layer, Node
from tessr_codegen.ir.types import Array, Type

_CACHED_ELEMENTS = 1 << 15


@dataclass(frozen=True, eq=False)
class Dense(Layer):
    """Each result starts at its bias and adds weight * operand, in the operands' order.

    The operands are the elements of any number of arrays, concatenated. A bias of -0 counts as +0.
    No sum is then ever -0, so skipping a zero operand changes no bit.
    """

    weights: Array
    """Shape (operands, results)."""
    bias: Array
    activation: Function | None = None
    often_zero: bool = False
    """True if operands are often zero, as after a ReLU. It affects only the layout."""

    def __post_init__(self) -> None:
        shape = (len(self.weights), len(self.bias))
        validate_float_tables((self.weights, shape), (self.bias, shape[1:]))

    @property
    def operand_sizes(self) -> tuple[int, ...]:
        return (len(self.weights),)

    @property
    def result_type(self) -> Type:
        return Type.from_dtype(self.weights.dtype)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (len(self.bias),)

    @property
    def initial_sums(self) -> Array:
        return clear_zero_signs(self.bias)

    def accepts_operands(self, operands: Sequence[Node]) -> bool:
        # Format version 1 stores the operands as scalars, which have size 1.
        return sum(operand.size for operand in operands) == len(self.weights) and all(
            operand.type is self.result_type for operand in operands
        )

    def compute_results(self, operands: Sequence[Array]) -> Array:
        sums = accumulate_products(self.initial_sums, self.weights, np.vstack(operands))
        return apply_activation(self.activation, sums)

    def to_float32(self) -> Self:
        return replace(
            self, weights=narrow_to_float32(self.weights), bias=narrow_to_float32(self.bias)
        )

    def count_operations(self) -> Mapping[str, int]:
        products = Counter(mul=self.weights.size, add=self.weights.size)
        return products + count_function_operations(self.activation, self.result_count)


def clear_zero_signs(values: Array) -> Array:
    return np.where(values == 0, np.zeros_like(values), values)


def accumulate_products(initial_sums: Array, weights: Array, operands: Array) -> Array:
    """Return `initial_sums + weights.T @ operands`, rounding each product and sum in order."""
    row_count = operands.shape[1]
    sums = np.repeat(initial_sums[:, None], row_count, axis=1)
    block_size = max(1, _CACHED_ELEMENTS // max(1, row_count))
    for start in range(0, len(sums), block_size):
        block = sums[start : start + block_size]
        products = np.empty_like(block)
        block_weights = weights[:, start : start + block_size, None]
        for column, operand in zip(block_weights, operands, strict=True):
            block += np.multiply(column, operand, out=products)
    return sums


def apply_activation(activation: Function | None, sums: Array) -> Array:
    if activation is None:
        return sums
    return np.broadcast_to(evaluate_function(activation, sums), sums.shape)
