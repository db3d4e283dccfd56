"""Layers that slide a window along an array of shape (length, channels), without padding."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal, Self

import numpy as np

from tessr_codegen.errors import InvalidRecordError
from tessr_codegen.ir.kernels.dense import accumulate_products, apply_activation, clear_zero_signs
from tessr_codegen.ir.kernels.tables import (
    count_function_operations,
    narrow_to_float32,
    validate_float_tables,
)
from tessr_codegen.ir.node import Function, Layer
from tessr_codegen.ir.types import Array, Type


@dataclass(frozen=True)
class Window:
    """Tap `k` of output position `p` is input position `p * stride + k * dilation`."""

    input_length: int
    width: int
    stride: int = 1
    dilation: int = 1

    def __post_init__(self) -> None:
        if min(self.width, self.stride, self.dilation) < 1 or self.output_length < 1:
            raise InvalidRecordError(f"{self} has no output position")

    @property
    def output_length(self) -> int:
        return (self.input_length - (self.width - 1) * self.dilation - 1) // self.stride + 1

    @property
    def tap_positions(self) -> Array:
        """The input position of each tap, with shape (width, output length)."""
        starts = np.arange(self.output_length) * self.stride
        return np.add.outer(np.arange(self.width) * self.dilation, starts)


@dataclass(frozen=True, eq=False)
class Convolution(Layer):
    """Each result starts at its filter's bias and adds weight * operand, by tap, then by channel.

    The channels and the filters are each split evenly into `group_count` groups, and a filter reads
    only the channels of its own group. A bias of -0 counts as +0.
    """

    window: Window
    weights: Array
    """Shape (window width, channels per group, filters)."""
    bias: Array
    group_count: int = 1
    activation: Function | None = None

    def __post_init__(self) -> None:
        shape = (self.window.width, *self.weights.shape[1:2], len(self.bias))
        validate_float_tables((self.weights, shape), (self.bias, shape[2:]))
        if self.group_count < 1 or len(self.bias) % self.group_count:
            raise InvalidRecordError(
                f"group_count={self.group_count} does not divide {len(self.bias)} filters"
            )

    @property
    def channel_count(self) -> int:
        return int(self.weights.shape[1]) * self.group_count

    @property
    def operand_sizes(self) -> tuple[int, ...]:
        return (self.window.input_length * self.channel_count,)

    @property
    def result_type(self) -> Type:
        return Type.from_dtype(self.weights.dtype)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (self.window.output_length, len(self.bias))

    @property
    def initial_sums(self) -> Array:
        return clear_zero_signs(self.bias)

    def compute_results(self, operands: Sequence[Array]) -> Array:
        window, row_count = self.window, operands[0].shape[1]
        inputs = operands[0].reshape(window.input_length, self.channel_count, row_count)
        term_count = window.width * self.weights.shape[1]
        group_sums = []
        for channels, weights, initial_sums in zip(
            np.split(inputs, self.group_count, axis=1),
            np.split(self.weights.reshape(term_count, -1), self.group_count, axis=1),
            np.split(self.initial_sums, self.group_count),
            strict=True,
        ):
            terms = channels[window.tap_positions].swapaxes(1, 2).reshape(term_count, -1)
            group_sums.append(accumulate_products(initial_sums, weights, terms))
        sums = np.vstack(group_sums).reshape(len(self.bias), window.output_length, row_count)
        by_position = sums.swapaxes(0, 1).reshape(self.result_count, row_count)
        return apply_activation(self.activation, by_position)

    def to_float32(self) -> Self:
        return replace(
            self, weights=narrow_to_float32(self.weights), bias=narrow_to_float32(self.bias)
        )

    def count_operations(self) -> Mapping[str, int]:
        product_count = self.weights.size * self.window.output_length
        products = Counter(mul=product_count, add=product_count)
        return products + count_function_operations(self.activation, self.result_count)


@dataclass(frozen=True, eq=False)
class Pooling(Layer):
    """The sum or the maximum of each channel over each window, in tap order. NaN propagates."""

    window: Window
    channel_count: int
    reduction: Literal["sum", "max"]
    element_type: Type

    @property
    def operand_sizes(self) -> tuple[int, ...]:
        return (self.window.input_length * self.channel_count,)

    @property
    def result_type(self) -> Type:
        return self.element_type

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (self.window.output_length, self.channel_count)

    def compute_results(self, operands: Sequence[Array]) -> Array:
        row_count = operands[0].shape[1]
        inputs = operands[0].reshape(self.window.input_length, self.channel_count, row_count)
        taps = (inputs[positions] for positions in self.window.tap_positions)
        combine = np.add if self.reduction == "sum" else _select_maximum
        return np.reshape(reduce(combine, taps), (self.result_count, row_count))

    def to_float32(self) -> Self:
        return replace(self, element_type=Type.F32) if self.element_type is Type.F64 else self

    def count_operations(self) -> Mapping[str, int]:
        operation = "add" if self.reduction == "sum" else "compare"
        return {operation: (self.window.width - 1) * self.result_count}


def _select_maximum(best: Array, value: Array) -> Array:
    return np.where((value > best) | np.isnan(value), value, best)
