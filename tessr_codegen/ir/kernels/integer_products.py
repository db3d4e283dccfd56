"""The integer form of dense layers and convolutions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tessr_codegen.errors import InvalidRecordError
from tessr_codegen.ir.node import Layer
from tessr_codegen.ir.types import Array, Type

MAX_ACTIVATION = 2**15 - 1


@dataclass(frozen=True, eq=False)
class IntegerProducts(Layer):
    """`(bias + window @ weights) >> shift` for each window of consecutive int16 operands.

    The pass that creates it guarantees that no partial sum leaves int32, in any order of terms.
    """

    weights: Array
    """int8 or int16, with shape (terms, units)."""
    bias: Array
    operand_size: int
    position_count: int = 1
    position_stride: int = 0
    """The distance between the first operands of successive windows."""
    shift: int | None = None
    """None for int32 results, which are the sums. Otherwise the results are int16."""
    is_rectified: bool = False
    """True if negative int16 results become 0."""
    is_saturating: bool = False
    """False if every shifted sum is known to fit the result."""
    has_signed_operands: bool = True

    def __post_init__(self) -> None:
        if (
            self.weights.dtype not in (np.int8, np.int16)
            or self.bias.dtype != np.int32
            or self.bias.ndim != 1
            or self.weights.shape[1:] != self.bias.shape
            or not self.weights.size
        ):
            raise InvalidRecordError("weights must be an int8 or int16 matrix, and bias int32")
        last_start = (self.position_count - 1) * self.position_stride
        if min(self.position_count - 1, self.position_stride) < 0 or (
            last_start + len(self.weights) > self.operand_size
        ):
            raise InvalidRecordError(f"a window exceeds operand_size={self.operand_size}")
        if self.shift is not None and self.shift not in range(1, 17):
            raise InvalidRecordError(f"shift={self.shift} is outside [1, 16]")

    @property
    def operand_sizes(self) -> tuple[int, ...]:
        return (self.operand_size,)

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (Type.I16,)

    @property
    def result_type(self) -> Type:
        return Type.I32 if self.shift is None else Type.I16

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (self.position_count, len(self.bias))

    @property
    def min_result(self) -> int:
        return 0 if self.is_rectified else -MAX_ACTIVATION - 1

    def compute_results(self, operands: Sequence[Array]) -> Array:
        # Every partial sum is an integer below 2**53, so float64 is exact in any order.
        weights, values = self.weights.T.astype(np.float64), operands[0].astype(np.float64)
        starts = np.arange(self.position_count) * self.position_stride
        sums = np.vstack(
            [weights @ values[k : k + len(self.weights)] + self.bias[:, None] for k in starts]
        ).astype(np.int32)
        if self.shift is None:
            return sums
        results: Array = np.clip(sums >> self.shift, self.min_result, MAX_ACTIVATION)
        return results.astype(np.int16)

    def to_float32(self) -> Self:
        return self

    def count_operations(self) -> Mapping[str, int]:
        product_count = self.weights.size * self.position_count
        return {"mul": product_count, "add": product_count}
