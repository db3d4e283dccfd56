"""A fast estimate of every candidate term's gain, so that only a few need validating."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from tessr_codegen.ir.types import Array
from tessr_codegen.learn.estimators import subsample_indices
from tessr_codegen.learn.tessr.tables.terms import Axis, Basis, Factor, Term

_MAX_ROWS = 6000
_MAX_PAIRED_FUNCTIONS = 450
_MAX_MAP_SIZE = 300
_PRIOR_ROWS = 3.0  # damps the estimate in cells with few rows


class _SingleScreen:
    """Scores each of `bases` alone. Fine axes have too many functions for a dense matrix."""

    def __init__(self, bases: Sequence[Basis], rows: Array, row_count: int) -> None:
        designs = [Term((basis,)).create_design(row_count)[rows] for basis in bases]
        self._functions = sparse.hstack(designs, format="csr").T
        sizes = [basis.size for basis in bases]
        self._starts = np.cumsum([0, *sizes[:-1]])
        squares = self._functions.power(2).sum(axis=1)
        is_factor = np.repeat([isinstance(basis, Factor) for basis in bases], sizes)
        mass = np.where(is_factor, squares, self._functions.sum(axis=1))
        self._inverse_mass = 1 / (mass + _PRIOR_ROWS)
        self._noise = np.add.reduceat(squares * self._inverse_mass, self._starts)

    def compute_scores(self, unit_residual: Array) -> Array:
        cells = (self._functions @ unit_residual) ** 2 * self._inverse_mass
        return _subtract_noise(
            np.add.reduceat(cells, self._starts), self._noise / len(unit_residual)
        )


class _ProductScreen:
    """Scores the product of each pair of `bases`."""

    def __init__(self, bases: Sequence[Basis], rows: Array) -> None:
        self._functions, self._starts, mass = _stack_bases(bases, rows)
        # Row sums in place of the Gram matrix make each cell an independent weighted mean.
        self._inverse_mass = 1 / (mass @ mass.T + _PRIOR_ROWS)
        squares = self._functions**2
        self._noise = self._sum_cells((squares @ squares.T) * self._inverse_mass)

    def compute_scores(self, unit_residual: Array) -> Array:
        products = (self._functions * unit_residual) @ self._functions.T
        explained = self._sum_cells(products**2 * self._inverse_mass)
        return _subtract_noise(explained, self._noise / len(unit_residual))

    def _sum_cells(self, cells: Array) -> Array:
        by_left = np.add.reduceat(cells, self._starts, axis=0)
        return np.asarray(np.add.reduceat(by_left, self._starts, axis=1))


def _subtract_noise(explained: Array, noise: Array) -> Array:
    return np.asarray(np.maximum(explained - noise, 0.05 * explained))


def _stack_bases(bases: Sequence[Basis], rows: Array) -> tuple[Array, Array, Array]:
    """Return the functions of `bases` on `rows`, each basis's first index, and their weights."""
    starts = np.cumsum([0, *(basis.size for basis in bases)])
    functions = np.zeros((starts[-1], len(rows)), np.float32)
    is_factor = np.zeros((starts[-1], 1), bool)
    for start, basis in zip(starts, bases, strict=False):
        indices, values = basis.entries
        functions[start + indices[rows].T, np.arange(len(rows))] = values[rows].T
        is_factor[start] = isinstance(basis, Factor)
    return functions, starts[:-1], np.where(is_factor, functions**2, functions)


class CandidateScreen:
    """`terms` holds each basis alone, and the products of the factors and the coarser axes."""

    def __init__(self, factors: Sequence[Factor], axes: Sequence[Axis], row_count: int) -> None:
        self._rows = subsample_indices(row_count, _MAX_ROWS)
        singles: list[Basis] = [*factors, *axes]
        uneven = [axis for axis in axes if not axis.is_even]
        max_size = max(
            size
            for size in (5, 9, 17, 33)
            if size == 5 or sum(a.size for a in uneven if a.size <= size) <= _MAX_PAIRED_FUNCTIONS
        )
        paired: list[Basis] = [*factors, *(axis for axis in uneven if axis.size <= max_size)]
        pairs = [
            (i, j)
            for j, second in enumerate(paired)
            for i, first in enumerate(paired[: j + 1])
            if first.size * second.size <= _MAX_MAP_SIZE
            and (isinstance(first, Factor) or first.tree != second.tree)
        ]
        self._pair_indices = tuple(np.array(pairs, int).reshape(-1, 2).T)
        self._singles = _SingleScreen(singles, self._rows, row_count)
        self._pairs = _ProductScreen(paired, self._rows)
        self.terms = [Term((basis,)) for basis in singles]
        self.terms += [Term((paired[i], paired[j])) for i, j in pairs]

    def compute_scores(self, residual: Array) -> Array:
        """Return the fraction of the squared `residual` that each of `terms` would remove."""
        residual = residual[self._rows]
        residual = (residual / (np.linalg.norm(residual) or 1.0)).astype(np.float32)
        pair_scores = self._pairs.compute_scores(residual)[self._pair_indices]
        return np.concatenate([self._singles.compute_scores(residual), pair_scores])
