"""The kernel sum of a support vector machine."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tessr_codegen.errors import InvalidRecordError
from tessr_codegen.ir.interpreter import evaluate_function
from tessr_codegen.ir.kernels import tables
from tessr_codegen.ir.node import Function
from tessr_codegen.ir.types import Array


@dataclass(frozen=True, eq=False)
class KernelSum(tables.PointKernel):
    """Each result starts at 0 and adds weight * similarity(measure(operands, point)), in order."""

    weights: Array
    """Shape (points, results)."""
    measure: str
    """One of `tables.MEASURES`."""
    similarity: Function

    def __post_init__(self) -> None:
        point_count = len(self.points)
        tables.validate_float_tables(
            (self.points, (point_count, self.points.shape[-1])),
            (self.weights, (point_count, self.result_count)),
        )
        if self.measure not in tables.MEASURES:
            raise InvalidRecordError(f"unknown kernel sum measure {self.measure!r}")

    @property
    def result_count(self) -> int:
        return int(self.weights.shape[-1])

    def compute_results(self, operands: Sequence[Array]) -> Array:
        return tables.evaluate_in_chunks(self._compute_sums, operands, len(self.points))

    def _compute_sums(self, operands: Sequence[Array]) -> Array:
        measured = tables.compute_pairwise_measure(self.measure, operands, self.points)
        similarities = np.broadcast_to(evaluate_function(self.similarity, measured), measured.shape)
        # cumsum adds sequentially, unlike sum; + 0 matches the C accumulator's initial value.
        return np.stack([np.cumsum(similarities * w, axis=1)[:, -1] + 0 for w in self.weights.T])

    def to_float32(self) -> Self:
        points, weights = map(tables.narrow_to_float32, (self.points, self.weights))
        return replace(self, points=points, weights=weights)

    def count_operations(self) -> Mapping[str, int]:
        return (
            tables.count_measure_operations(self.measure, self.points)
            + tables.count_function_operations(self.similarity, len(self.points))
            + Counter(mul=self.weights.size, add=self.weights.size)
        )
