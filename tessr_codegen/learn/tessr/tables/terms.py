"""The terms of a table model. Each is a product of up to two bases, and linear in its weights."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

import numpy as np
from scipy import sparse

from tessr_codegen.expressions.ast import Expression, find_used_columns, make_column
from tessr_codegen.ir.parameters import locate_points
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.complexity import estimate_operations

AXIS_SIZES = (3, 5, 9, 17, 33, 65, 129)
"""Each axis contains the breakpoints of all smaller ones, so a finer table absorbs a coarser."""
_EVEN_AXIS_SIZES = (33, 65, 129, 257, 513)
_EVEN_SPACING_WEIGHT = 0.25  # the rest of a breakpoint's position is set by the quantiles
_MIN_STEPS_PER_SPREAD = 500
_MIN_SPREAD = 1e-30
_MIN_EVEN_RELATIVE_RANGE = 0.01  # float32 must resolve the finest cells
_MAX_CORRELATION_LENGTH = 0.6  # as a fraction of the axis
_CORRELATION_CELLS = 6

# Estimated (cortex-m4f cycles, flash bytes). They only steer the growth: the front is compiled.
_FIXED_COST = (25, 100)
_OPERATION_COST = (2.5, 7)
INPUT_COST = np.array([8, 16])
_AXIS_COST, _EVEN_AXIS_COST = (46, 140), (32, 100)
_AXIS_POINT_BYTES = 10
_TERM_COSTS = {0: (4, 12), 1: (11, 30), 2: (21, 60)}
"""By the number of axes."""


@dataclass(frozen=True, eq=False)
class Factor:
    """A basis with one function: `(tree - mean) / std`."""

    tree: Expression
    mean: float
    std: float
    values: Array
    size = 1

    @classmethod
    def from_values(cls, tree: Expression, values: Array) -> Factor:
        mean, std = float(values.mean()), float(values.std()) or 1.0
        return cls(tree, mean, std, (values - mean) / std)

    @cached_property
    def entries(self) -> tuple[Array, Array]:
        """The indices and values of the nonzero functions, each of shape (rows, entries)."""
        return np.zeros((len(self.values), 1), np.int32), self.values[:, None]


@dataclass(frozen=True, eq=False)
class Axis:
    """A basis with one hat function for each breakpoint of an input column."""

    column: int
    points: Array
    argument: Array
    is_even: bool = False
    """An even axis needs no search, and its breakpoints take no flash."""

    @property
    def tree(self) -> Expression:
        return make_column(self.column)

    @property
    def size(self) -> int:
        return len(self.points)

    @cached_property
    def entries(self) -> tuple[Array, Array]:
        index, fraction = locate_points(self.points, self.argument)
        indices = np.column_stack([index, index + 1]).astype(np.int32)
        return indices, np.column_stack([1 - fraction, fraction])


type Basis = Factor | Axis


def compute_breakpoints(values: Array, count: int) -> Array:
    """Return up to `count` float32 breakpoints, spaced mostly by the quantiles of `values`."""
    distinct = np.unique(values.astype(np.float32)).astype(np.float64)
    if len(distinct) == 1:
        return distinct
    ranks = np.searchsorted(np.sort(values), distinct)
    by_rank, by_value = ((part - part[0]) / (np.ptp(part) or 1) for part in (ranks, distinct))
    positions = by_rank + _EVEN_SPACING_WEIGHT * (by_value - by_rank)
    points = distinct
    if len(distinct) > count:
        points = np.interp(np.linspace(0, 1, count), positions, distinct)
    # Round numbers suit a calibrator, and values that differ only by noise must not form a cell.
    spread = max(np.ptp(np.quantile(values, [0.05, 0.95])), 1e-3 * np.ptp(distinct), _MIN_SPREAD)
    step = 10.0 ** math.floor(math.log10(spread / _MIN_STEPS_PER_SPREAD))
    return np.unique((np.rint(points / step) * step + 0.0).astype(np.float32)).astype(np.float64)


def create_axes(column: int, values: Array, training_values: Array | None = None) -> list[Axis]:
    """Return the distinct axes of AXIS_SIZES for the input `column`.

    The breakpoints follow `training_values`, by default the `values` to be looked up.
    """
    known = values if training_values is None else training_values
    points = (compute_breakpoints(known, size) for size in AXIS_SIZES)
    by_size = {len(item): item for item in points if len(item) > 1}
    return [Axis(column, item, values) for item in by_size.values()]


def create_even_axes(column: int, values: Array, training_values: Array) -> list[Axis]:
    """Return evenly spaced axes for fine curves. Each holds the breakpoints of the coarser ones."""
    low, high = float(training_values.min()), float(training_values.max())
    cell_count = _EVEN_AXIS_SIZES[0] - 1
    if high - low <= _MIN_EVEN_RELATIVE_RANGE * max(abs(low), abs(high), _MIN_SPREAD):
        return []
    unit = 10.0 ** math.floor(math.log10((high - low) / cell_count / 10))
    low = math.floor(low / unit) * unit
    high = low + cell_count * math.ceil((high - low) / cell_count / unit) * unit
    distinct_count = len(np.unique(training_values))
    return [
        Axis(column, np.linspace(low, high, size, dtype=np.float32).astype(float), values, True)
        for size in _EVEN_AXIS_SIZES
        if size <= 2 * distinct_count
    ]


@lru_cache(maxsize=64)
def compute_smoothness_penalty(sizes: tuple[int, ...]) -> Array:
    """Return the inverse covariance of a Matérn 3/2 process on a grid of the given `sizes`.

    Unlike a penalty on second differences, it returns to zero in cells that no row covers.
    """

    def compute_axis_penalty(size: int) -> Array:
        positions = np.linspace(0, 1, size)
        length = min(_MAX_CORRELATION_LENGTH, _CORRELATION_CELLS / size)
        distances = math.sqrt(3) * np.abs(positions[:, None] - positions) / length
        return np.asarray(np.linalg.inv((1 + distances) * np.exp(-distances)))

    return reduce(np.kron, map(compute_axis_penalty, sizes), np.ones((1, 1)))


@dataclass(frozen=True)
class Term:
    """The offset (no basis), a weighted factor or product, a curve, a scaled curve or a map."""

    bases: tuple[Basis, ...] = ()

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(basis for basis in self.bases if isinstance(basis, Axis))

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        return tuple(basis for basis in self.bases if isinstance(basis, Factor))

    @cached_property
    def columns(self) -> frozenset[int]:
        return frozenset(k for basis in self.bases for k in find_used_columns(basis.tree))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def create_design(self, row_count: int) -> sparse.csr_array:
        """Return the design matrix. Each of its rows stores the same number of entries."""
        indices, values = np.zeros((row_count, 1), np.int32), np.ones((row_count, 1))
        for basis in self.bases:
            basis_indices, basis_values = basis.entries
            indices = np.hstack([indices * basis.size + k[:, None] for k in basis_indices.T])
            values = np.hstack([values * weight[:, None] for weight in basis_values.T])
        row_starts = np.arange(row_count + 1, dtype=np.int32) * indices.shape[1]
        parts = values.ravel(), indices.ravel().astype(np.int32), row_starts
        return sparse.csr_array(parts, shape=(row_count, self.size))

    def can_represent(self, other: Term) -> bool:
        """Return whether this table can also represent the table `other` exactly."""
        sizes = {(axis.column, axis.is_even): axis.size for axis in self.axes}
        return (
            bool(other.axes)
            and self.factors == other.factors
            and all(a.size <= sizes.get((a.column, a.is_even), 0) for a in other.axes)
        )


def assign_hosts(terms: Sequence[Term]) -> dict[Term, Term]:
    """Map each of `terms` to the term whose table stores it."""
    hosts: dict[Term, Term] = {}
    stored: list[Term] = []
    for term in sorted(terms, key=lambda term: (-len(term.axes), -term.size)):
        hosts[term] = next((host for host in stored if host.can_represent(term)), term)
        stored += [term] * (hosts[term] is term)
    return hosts


def estimate_cost(terms: Sequence[Term]) -> Array:
    """Estimate the cortex-m4f cycles and the flash bytes of the sum of `terms`."""
    stored = dict.fromkeys(assign_hosts(terms).values())
    costs: list[tuple[float, float]] = [_FIXED_COST]
    operation_count = 0
    for term in stored:
        costs += [_TERM_COSTS[len(term.axes)], (0, 4 * term.size)]
        operation_count += len(term.bases) == 2 and bool(term.factors)
    for basis in dict.fromkeys(basis for term in stored for basis in term.bases):
        if isinstance(basis, Axis) and basis.is_even:
            costs.append(_EVEN_AXIS_COST)
        elif isinstance(basis, Axis):
            costs += [_AXIS_COST, (0, _AXIS_POINT_BYTES * basis.size)]
        else:
            operation_count += 1 + estimate_operations(basis.tree)
    input_cost = INPUT_COST * len(find_term_columns(stored))
    return np.asarray(np.sum(costs, 0) + operation_count * np.array(_OPERATION_COST) + input_cost)


def find_term_columns(terms: Iterable[Term]) -> set[int]:
    return {column for term in terms for column in term.columns}
