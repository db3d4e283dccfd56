"""The linear leaves of LightGBM's `linear_tree`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tessr_codegen.errors import InvalidRecordError
from tessr_codegen.ir.node import Kernel
from tessr_codegen.ir.types import Array, Type


@dataclass(frozen=True, eq=False)
class LinearLeaves(Kernel):
    """The operands are one int32 leaf index per tree, then the features.

    A leaf is its constant plus its terms in order, or its fallback if one of its features is NaN.
    Tree `t` adds its leaf to result `t % outputs`, from 0.
    """

    outputs: int
    feature_count: int
    first_leaf: Array
    """The index of each tree's first leaf, followed by the leaf count."""
    constants: Array
    fallbacks: Array
    first_term: Array
    """The index of each leaf's first term, followed by the term count."""
    features: Array
    coefficients: Array

    def __post_init__(self) -> None:
        floats = (self.constants, self.fallbacks, self.coefficients)
        if not (
            self.outputs >= 1
            and len(self.constants) == len(self.fallbacks) == len(self.first_term) - 1
            and _is_valid_partition(self.first_leaf, len(self.constants))
            and _is_valid_partition(self.first_term, len(self.features))
            and len(self.features) == len(self.coefficients) > 0
            and 0 <= self.features.min() <= self.features.max() < self.feature_count
            and all(a.dtype == self.constants.dtype and np.isfinite(a).all() for a in floats)
        ):
            raise InvalidRecordError("the linear leaves are inconsistent or not finite")

    @property
    def tree_count(self) -> int:
        return len(self.first_leaf) - 1

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (Type.I32,) * self.tree_count + (self.result_type,) * self.feature_count

    @property
    def result_type(self) -> Type:
        return Type.from_dtype(self.constants.dtype)

    @property
    def result_count(self) -> int:
        return self.outputs

    def compute_results(self, operands: Sequence[Array]) -> Array:
        columns = np.array(operands[self.tree_count :])
        sums = np.zeros((self.outputs, columns.shape[1]), self.constants.dtype)
        for tree, leaf in enumerate(operands[: self.tree_count]):
            value, missing = self.constants[leaf], np.zeros(len(leaf), bool)
            first, counts = self.first_term[leaf], self.first_term[leaf + 1] - self.first_term[leaf]
            for step in range(counts.max(initial=0)):
                rows = np.flatnonzero(counts > step)
                term = first[rows] + step
                x = columns[self.features[term], rows]
                missing[rows] |= np.isnan(x)
                value[rows] += self.coefficients[term] * x
            sums[tree % self.outputs] += np.where(missing, self.fallbacks[leaf], value)
        return sums

    def to_float32(self) -> Self:
        return replace(
            self,
            constants=self.constants.astype(np.float32),
            fallbacks=self.fallbacks.astype(np.float32),
            coefficients=self.coefficients.astype(np.float32),
        )

    def count_operations(self) -> Mapping[str, int]:
        terms = int(np.maximum.reduceat(np.diff(self.first_term), self.first_leaf[:-1]).sum())
        return {"mul": terms, "add": terms + self.tree_count}


def _is_valid_partition(starts: Array, total: int) -> bool:
    return bool(starts[0] == 0 and starts[-1] == total and (np.diff(starts) >= 0).all())
