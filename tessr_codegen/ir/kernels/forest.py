"""The forest kernel: every framework's trees in one normal form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tessr_codegen.errors import InvalidRecordError
from tessr_codegen.ir.kernels.decision_tree import DecisionTree as DecisionTree
from tessr_codegen.ir.kernels.leaf_search import LeafSearch
from tessr_codegen.ir.node import Kernel
from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.types import Array, Type


@dataclass(frozen=True)
class LabelRule:
    """Where a forest's sums fix the label.

    That is for `result` at most `low` or at least `high`. If `result` is None, it is where one
    sum, times its leaf scale, exceeds every other by `margin`.
    """

    result: int | None
    low: float = 0.0
    high: float = 0.0
    margin: float = 0.0


@dataclass(frozen=True)
class ForestLayout:
    """The form of a forest's C, which a pass selects. It does not affect the results."""

    name: str
    encodings: tuple[str, ...]
    """The `EncodingMode` value of each operand."""
    cycles: int
    flash: int
    """`cycles` and `flash` are the cost model's estimates: the mean of one call, and bytes."""
    emulates_sum: bool = False
    """True if a floating-point sum is computed in integers, with the same rounding."""
    min_hot_visits: float = 0.0
    """A subtree with fewer visits per call is a table in `hybrid`, otherwise its own function."""
    ram: int = 0
    """If the branching code runs from RAM, its estimated size in bytes."""
    label_rule: LabelRule | None = None
    stages: tuple[tuple[int, ...], ...] = ()
    """The tree groups of each stage, after which `classify` stops if `label_rule` holds."""
    uses_assembly: bool = False
    """True if the branching code also has a Thumb-2 form."""


@dataclass(frozen=True, eq=False)
class Forest(Kernel):
    """Each result starts at `base` and adds one leaf per tree, in order, rounding at each step."""

    has_scattered_operands = True

    features: tuple[Type, ...]
    """The operands' types: floats, or integers of up to 32 bits."""
    trees: tuple[DecisionTree, ...]
    base: Array
    """float32, float64 or int32: the type of the sum."""
    missing_code: int | None = None
    """The value of an integer operand that is routed like NaN."""
    leaf_scales: tuple[float, ...] = ()
    """If the leaves were rounded to integers, the value of one unit of each result."""
    signals: tuple[Signal, ...] = ()
    """The name, unit and scale of each operand, for the comments in the C."""
    layout: ForestLayout | None = None

    def __post_init__(self) -> None:
        if self.base.ndim != 1 or not np.isfinite(self.base).all():
            raise InvalidRecordError("a forest's base score is not finite")
        for tree in self.trees:
            if (
                tree.leaves.dtype != self.base.dtype
                or not 0 <= tree.output <= len(self.base) - tree.leaves.shape[1]
                or ((tree.feature < 0) | (tree.feature >= len(self.features))).any()
            ):
                raise InvalidRecordError(
                    f"a tree's leaf dtype, output index or feature indices do not match its forest "
                    f"({self.base.dtype}, {len(self.base)} outputs, {len(self.features)} features)"
                )

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return self.features

    @property
    def result_type(self) -> Type:
        return Type.from_dtype(self.base.dtype)

    @property
    def result_count(self) -> int:
        return len(self.base)

    @cached_property
    def cut_points(self) -> list[Array]:
        """For each operand, the sorted values v that a split separates from v's successor."""
        features = [np.zeros(0, int), *(tree.feature for tree in self.trees)]
        cuts = [np.zeros(0), *(tree.threshold + 0.0 for tree in self.trees)]
        for tree, tree_cuts in zip(self.trees, cuts[1:], strict=False):
            tree_cuts[list(tree.categories)] = np.nan
            for split, codes in tree.categories.items():
                features.append(np.full(2 * len(codes), tree.feature[split]))
                cuts.append(np.add.outer(codes, [-1.0, 0.0]).ravel())
        feature, cut = np.concatenate(features), np.concatenate(cuts)
        is_number = ~np.isnan(cut)
        return [
            np.unique(cut[is_number & (feature == operand)])
            for operand in range(len(self.features))
        ]

    def convert_to_float64(self, values: Array) -> Array:
        """Convert an operand's `values` to float64, with NaN for `missing_code`."""
        with np.errstate(invalid="ignore"):  # a signalling NaN
            numbers = values.astype(np.float64)
        if values.dtype.kind != "f" and self.missing_code is not None:
            numbers[values == self.missing_code] = np.nan
        return numbers

    def find_leaves(self, operands: Sequence[Array]) -> Array:
        """Return each row's leaf index in each tree, with shape (trees, rows)."""
        return self._search.find_leaves(
            [
                values if values.dtype.kind == "f" else self.convert_to_float64(values)
                for values in operands
            ]
        )

    @cached_property
    def _search(self) -> LeafSearch:
        return LeafSearch(self.trees, self.cut_points)

    def compute_results(self, operands: Sequence[Array]) -> Array:
        leaf_indices = self.find_leaves(operands)
        sums = np.repeat(self.base[:, None], leaf_indices.shape[1], axis=1)
        for tree, leaves in zip(self.trees, leaf_indices, strict=True):
            sums[tree.output : tree.output + tree.leaves.shape[1]] += tree.leaves.T.take(leaves, 1)
        return sums

    def to_float32(self) -> Self:
        """Narrow the operands to float32. An earlier pass has already made the sum an integer."""
        is_float64 = np.array([type_ is Type.F64 for type_ in self.features], dtype=bool)
        trees = tuple(
            replace(
                t,
                threshold=np.where(
                    is_float64[t.feature], round_down_to_float32(t.threshold), t.threshold
                ),
            )
            for t in self.trees
        )
        features = tuple(Type.F32 if type_ is Type.F64 else type_ for type_ in self.features)
        return replace(self, features=features, trees=trees)

    def count_operations(self) -> Mapping[str, int]:
        return {
            "compare": sum(int(tree.depths.max()) for tree in self.trees),
            "add": sum(tree.leaves.shape[1] for tree in self.trees),
        }


def round_down_to_float32(threshold: Array) -> Array:
    """Return the float32 t such that `x <= t` equals `x <= threshold` for every float32 x."""
    with np.errstate(over="ignore"):
        nearest = threshold.astype(np.float32)
        return np.where(nearest > threshold, np.nextafter(nearest, np.float32("-inf")), nearest)
