"""A fitted sum of terms, and the solution of its weights under monotonicity constraints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
from scipy import linalg, optimize, sparse

from tessr_codegen.expressions.ast import Expression
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.constant_fitting import Sample
from tessr_codegen.learn.tessr.tables.network import UnitNetwork, standardise_inputs
from tessr_codegen.learn.tessr.tables.regression import get_slices
from tessr_codegen.learn.tessr.tables.terms import (
    INPUT_COST,
    Axis,
    Term,
    estimate_cost,
    find_term_columns,
)


@dataclass(frozen=True, eq=False)
class TableModel:
    """A sum of `terms`, and optionally a network, that predicts the standardised target."""

    terms: tuple[Term, ...]
    weights: Array
    penalties: tuple[Array, ...]
    """The penalty matrix of each term's weights."""
    network: UnitNetwork | None = None
    network_columns: tuple[int, ...] = ()
    """The sample's columns that are the standardised inputs of `network`."""

    @cached_property
    def cost(self) -> Array:
        """The estimated cortex-m4f cycles and flash bytes."""
        cost = estimate_cost(self.terms)
        return cost if self.network is None else cost + self.network.cost + self.added_input_cost

    @property
    def added_input_cost(self) -> Array:
        """The cost of the inputs that only `network` uses."""
        is_used = self.network.is_active[:, 1:-1].any(axis=0).tolist() if self.network else []
        columns = set(compress(self.network_columns, is_used)) - find_term_columns(self.terms)
        return np.asarray(INPUT_COST * len(columns))

    def compute_error(self, sample: Sample) -> float:
        """Return the mean squared error on the standardised target of the fitted `sample`."""
        residual = (sample.target - sample.target.mean()) / sample.target.std()
        residual -= create_design(self.terms, sample.row_count) @ self.weights
        if self.network is not None:
            known = sample.columns[list(self.network_columns)]
            residual -= self.network.predict(standardise_inputs(known, known))
        return float(np.mean(residual**2))


def create_design(terms: Sequence[Term], row_count: int) -> sparse.csr_array:
    return sparse.hstack([term.create_design(row_count) for term in terms], format="csr")


def solve_weights(terms: Sequence[Term], lower: Array, moments: Array, sample: Sample) -> Array:
    """Solve the normal equations with the Cholesky factor `lower`, under `sample.constraint`."""
    whitened = linalg.solve_triangular(lower, moments, lower=True)
    directions = sample.constraint.directions if sample.constraint else {}
    if len(constraints := _create_constraints(terms, directions)):
        # The dual of least squares under `constraints @ weights >= 0` is non-negative.
        normals = linalg.solve_triangular(lower, constraints.T, lower=True)
        normals /= np.linalg.norm(normals, axis=0)
        whitened += normals @ optimize.nnls(normals, -whitened, maxiter=100_000)[0]
    return np.asarray(linalg.solve_triangular(lower.T, whitened))


def _create_constraints(terms: Sequence[Term], directions: Mapping[int, int]) -> Array:
    width = sum(term.size for term in terms)
    rows = [np.zeros((0, width))]
    for term, part in zip(terms, get_slices(terms), strict=True):
        if term.columns.isdisjoint(directions):
            continue
        selector = np.eye(term.size, width, part.start).reshape(*term.shape, width)
        for index, basis in enumerate(term.bases):
            if not isinstance(basis, Axis):
                rows.append(get_required_sign(basis.tree, directions) * selector[None])
            elif basis.column in directions:
                differences = np.diff(selector, axis=index).reshape(-1, width)
                rows.append(directions[basis.column] * differences)
    return np.vstack(rows)


def get_required_sign(tree: Expression, directions: Mapping[int, int]) -> int:
    """Return the sign of the weight of `tree`: a monotone input, or a monotone equation."""
    return directions[tree.value] if tree.op == "input" else 1
