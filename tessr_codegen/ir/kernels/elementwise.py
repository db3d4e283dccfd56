"""Layers that compute each result from one element of each operand, or copy it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tessr_codegen.errors import InvalidRecordError
from tessr_codegen.ir.interpreter import evaluate_function
from tessr_codegen.ir.kernels.tables import count_function_operations, narrow_to_float32
from tessr_codegen.ir.node import Function, Layer
from tessr_codegen.ir.types import Array, Type


@dataclass(frozen=True, eq=False)
class Elementwise(Layer):
    """`function(*operands, *constants)` over matrices, with NumPy's broadcasting."""

    function: Function
    operand_shapes: tuple[tuple[int, int], ...]
    constants: tuple[Array, ...] = ()
    """Matrices of finite values: the arguments that follow the operands."""

    def __post_init__(self) -> None:
        shapes = self.argument_shapes
        if (
            not self.operand_shapes
            or len(shapes) != len(self.function.parameters)
            or any(len(shape) != 2 or min(shape) < 1 for shape in shapes)
            or any(set(sizes) - {1, max(sizes)} for sizes in zip(*shapes, strict=True))
        ):
            raise InvalidRecordError(f"the shapes {shapes} do not suit {self.function.name}")
        if not all(np.isfinite(constant).all() for constant in self.constants):
            raise InvalidRecordError("a fitted number is not finite")

    @property
    def argument_shapes(self) -> tuple[tuple[int, ...], ...]:
        return (*self.operand_shapes, *(constant.shape for constant in self.constants))

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return self.function.parameters[: len(self.operand_shapes)]

    @property
    def operand_sizes(self) -> tuple[int, ...]:
        return tuple(rows * columns for rows, columns in self.operand_shapes)

    @property
    def result_type(self) -> Type:
        return self.function.result_type

    @property
    def result_shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*self.argument_shapes)

    def compute_results(self, operands: Sequence[Array]) -> Array:
        row_count = operands[0].shape[1]
        arguments = [
            operand.reshape(*shape, row_count)
            for operand, shape in zip(operands, self.operand_shapes, strict=True)
        ]
        arguments += [constant[..., None] for constant in self.constants]
        results = evaluate_function(self.function, *arguments)
        full_results = np.broadcast_to(results, (*self.result_shape, row_count))
        return full_results.reshape(self.result_count, row_count)

    def to_float32(self) -> Self:
        constants = (narrow_to_float32(c) if c.dtype == np.float64 else c for c in self.constants)
        return replace(self, constants=tuple(constants))

    def count_operations(self) -> Mapping[str, int]:
        return count_function_operations(self.function, self.result_count)


@dataclass(frozen=True, eq=False)
class Gather(Layer):
    """Copies elements: every transposition, concatenation, strided slice and padding."""

    indices: Array
    """For each result, its index in the concatenation of the operands."""
    source_sizes: tuple[int, ...]
    element_type: Type

    def __post_init__(self) -> None:
        indices, count = self.indices, sum(self.source_sizes)
        if indices.dtype.kind != "i" or not indices.size or indices.min() < 0:
            raise InvalidRecordError("gather indices must be non-negative integers")
        if indices.max() >= count:
            raise InvalidRecordError(f"gather index {indices.max()} is outside [0, {count})")

    @property
    def operand_sizes(self) -> tuple[int, ...]:
        return self.source_sizes

    @property
    def result_type(self) -> Type:
        return self.element_type

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self.indices.shape

    def compute_results(self, operands: Sequence[Array]) -> Array:
        return np.vstack(operands)[self.indices.ravel()]

    def to_float32(self) -> Self:
        return replace(self, element_type=Type.F32) if self.element_type is Type.F64 else self

    def count_operations(self) -> Mapping[str, int]:
        return {}
