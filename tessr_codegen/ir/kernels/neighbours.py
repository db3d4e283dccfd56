"""The nearest-neighbours kernel."""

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
class Neighbours(tables.PointKernel):
    """The weighted mean of the nearest points' targets, or each class's fraction of the weight.

    Distance ties go to the lower point index. Sums accumulate in order of increasing distance. With
    fewer than `count` points at a finite distance, every result is NaN.
    """

    targets: Array
    """Floats of shape (points, results), or each point's class as an int32."""
    count: int
    measure: str
    """`square` or `absolute`: the distance is the sum of such differences."""
    weight: Function | None = None
    """Maps (distance, nearest distance) to a weight. None means uniform weights."""

    def __post_init__(self) -> None:
        point_count = len(self.points)
        float_tables = [(self.points, (point_count, self.points.shape[-1]))]
        if not self.is_classifier:
            float_tables.append((self.targets, (point_count, self.result_count)))
        elif self.targets.shape != (point_count,) or self.targets.min() < 0:
            raise InvalidRecordError(f"targets must be {point_count} non-negative class indices")
        tables.validate_float_tables(*float_tables)
        if not 1 <= self.count <= point_count:
            raise InvalidRecordError(f"neighbour count {self.count} is outside [1, {point_count}]")
        if self.measure not in ("square", "absolute"):
            raise InvalidRecordError(f"unknown neighbour distance measure {self.measure!r}")

    @property
    def is_classifier(self) -> bool:
        return self.targets.dtype.kind == "i"

    @property
    def result_count(self) -> int:
        return int(self.targets.max() + 1 if self.is_classifier else self.targets.shape[-1])

    def compute_results(self, operands: Sequence[Array]) -> Array:
        neighbours = tables.evaluate_in_chunks(self._find_nearest, operands, len(self.points))
        distances = neighbours[: self.count].astype(self.points.dtype)
        weights = np.ones_like(distances)
        if self.weight is not None:
            weights[:] = evaluate_function(self.weight, distances, distances[0])
        sums = np.zeros((self.result_count, neighbours.shape[1]), self.points.dtype)
        for weight, point in zip(weights, neighbours[self.count :].astype(np.intp), strict=True):
            if self.is_classifier:
                sums[self.targets[point], np.arange(len(point))] += weight
            else:
                sums += weight * self.targets[point].T
        means = sums / np.cumsum(weights, axis=0)[-1]
        return np.asarray(np.where(np.isfinite(distances[-1]), means, np.nan))

    def _find_nearest(self, operands: Sequence[Array]) -> Array:
        """Return the neighbours' distances, then their indices, with shape (2 * count, rows)."""
        distances = tables.compute_pairwise_measure(self.measure, operands, self.points)
        rows = np.arange(len(distances))
        neighbours = np.empty((2, self.count, len(rows)))
        for rank in range(self.count):
            nearest = distances.argmin(axis=1)
            neighbours[:, rank] = distances[rows, nearest], nearest
            distances[rows, nearest] = np.inf
        return neighbours.reshape(2 * self.count, -1)

    def to_float32(self) -> Self:
        targets = self.targets if self.is_classifier else tables.narrow_to_float32(self.targets)
        return replace(self, points=tables.narrow_to_float32(self.points), targets=targets)

    def count_operations(self) -> Mapping[str, int]:
        sums = self.count * (1 if self.is_classifier else self.result_count)
        counts = Counter(compare=len(self.points), add=sums, div=self.result_count)
        if self.weight is not None:
            counts += Counter(add=self.count, mul=0 if self.is_classifier else sums)
        return (
            counts
            + tables.count_measure_operations(self.measure, self.points)
            + tables.count_function_operations(self.weight, self.count)
        )
