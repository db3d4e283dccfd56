"""Penalised least squares, cross-validated on Gram matrices and extended one term at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse

from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.constant_fitting import Sample
from tessr_codegen.learn.tessr.tables.terms import Term, compute_smoothness_penalty

_STRENGTHS = 10.0 ** np.arange(-2, 3.1)
"""The multipliers of a table's penalty among which validation chooses."""
_SCALAR_STRENGTHS = np.array([1e-4, 1, 100])
_MAX_FINELY_TUNED_SIZE = 200  # each strength takes a solve of the term's size
_STRENGTH_STEP = 2.5
_STANDARD_ERRORS = 0.5  # subtracted from a gain, so that one block alone cannot justify a term


@dataclass(frozen=True, eq=False)
class Extension:
    """A validated candidate. The first dimension of each array is the validation block."""

    term: Term
    design: sparse.csr_array
    cross_grams: Array
    grams: Array
    moments: Array
    penalty: Array
    gain: float
    """The reduction of the validation error, as a fraction of that error."""


class BlockRegression:
    """For each validation block, the fit of `terms` to the standardised target of the others."""

    def __init__(self, sample: Sample) -> None:
        self.terms: list[Term] = []
        self.target = (sample.target - sample.target.mean()) / (sample.target.std() or 1.0)
        block_count = len(sample.block_edges) - 1
        self._blocks = np.repeat(np.arange(block_count), np.diff(sample.block_edges))
        self._squares = np.bincount(self._blocks, self.target**2)
        self._design = sparse.csr_array((0, sample.row_count))
        """Transposed: one row for each weight."""
        self._grams = np.zeros((block_count, 0, 0))
        self._whitening = np.zeros((block_count, 0, 0))
        """Each fold's inverse Cholesky factor. Updating a plain inverse would be unstable."""
        self._moments = self._weights = np.zeros((block_count, 0))
        self.penalties: list[Array] = []
        self._errors = self._squares
        self.add_term(self.validate_term(Term()))

    @property
    def weight_count(self) -> int:
        return int(self._weights.shape[1])

    @property
    def validation_error(self) -> float:
        return float(self._errors.sum()) / len(self.target)

    def compute_residual(self) -> Array:
        return np.asarray(self.target - self._design.T @ self._weights.mean(axis=0))

    def get_normal_equations(self) -> tuple[Array, Array]:
        """Return the matrix and the right side of the fit on all blocks."""
        return self._grams.sum(0) + linalg.block_diag(*self.penalties), self._moments.sum(0)

    def validate_term(self, term: Term) -> Extension:
        """Refit all weights together with `term`, at the best strength of its penalty."""
        design, cross_grams, grams, moments = self._accumulate_grams(term)
        projections = self._whitening @ _sum_other_blocks(cross_grams)
        schur = _sum_other_blocks(grams) - projections.mT @ projections
        gradients = _sum_other_blocks(moments)[..., None] - (
            _sum_other_blocks(cross_grams).mT @ self._weights[..., None]
        )
        strengths = _STRENGTHS if term.axes else _SCALAR_STRENGTHS[: 3 if term.bases else 1]
        strengths = strengths[::2] if term.size > _MAX_FINELY_TUNED_SIZE else strengths
        penalties = strengths[:, None, None] * compute_smoothness_penalty(term.shape)
        # The last dimension is the strength.
        added = np.concatenate([np.linalg.solve(schur + p, gradients) for p in penalties], axis=2)
        existing = self._weights[..., None] - self._whitening.mT @ (projections @ added)
        existing_part = self._grams @ existing + 2 * (cross_grams @ added)
        errors = (
            self._squares[:, None]
            + np.sum(existing * (existing_part - 2 * self._moments[..., None]), axis=1)
            + np.sum(added * (grams @ added - 2 * moments[..., None]), axis=1)
        )
        gains = self._compute_gains(errors)
        best = int(np.argmax(gains))
        return Extension(
            term, design, cross_grams, grams, moments, penalties[best], float(gains[best])
        )

    def add_term(self, extension: Extension) -> None:
        cross_grams = extension.cross_grams
        projections = self._whitening @ _sum_other_blocks(cross_grams)
        corner = _invert_cholesky_factors(
            _sum_other_blocks(extension.grams) + extension.penalty - projections.mT @ projections
        )
        edge = -corner @ projections.mT @ self._whitening
        self.terms.append(extension.term)
        self.penalties.append(extension.penalty)
        self._design = sparse.vstack([self._design, extension.design.T.tocsr()], format="csr")
        self._grams = np.block([[self._grams, cross_grams], [cross_grams.mT, extension.grams]])
        self._moments = np.hstack([self._moments, extension.moments])
        self._set_whitening(np.block([[self._whitening, np.zeros_like(edge.mT)], [edge, corner]]))

    def tune_penalties(self) -> None:
        """Move each term's penalty one step down the gradient of the validation error."""
        residuals = np.matvec(self._grams, self._weights) - self._moments
        adjoints = self._solve_folds(residuals)
        slopes = np.array(
            [
                -np.sum((adjoints[:, part] @ penalty) * self._weights[:, part])
                for part, penalty in zip(get_slices(self.terms), self.penalties, strict=True)
            ]
        )
        steps = _STRENGTH_STEP ** -np.clip(slopes / (np.abs(slopes).mean() or 1.0), -1, 1)
        penalties = [step * penalty for step, penalty in zip(steps, self.penalties, strict=True)]
        errors, whitening = self._errors, self._whitening
        self._set_whitening(
            _invert_cholesky_factors(_sum_other_blocks(self._grams) + linalg.block_diag(*penalties))
        )
        if self._errors.sum() < errors.sum():
            self.penalties = penalties
        else:
            self._set_whitening(whitening)

    def _compute_gains(self, errors: Array) -> Array:
        gains = (self._errors[:, None] - errors) / max(float(self._errors.sum()), 1e-12)
        uncertainty = _STANDARD_ERRORS * gains.std(axis=0, ddof=1) * np.sqrt(len(gains))
        return np.asarray(np.nan_to_num(gains.sum(axis=0) - uncertainty, nan=-1.0))

    def _solve_folds(self, right_sides: Array) -> Array:
        return np.asarray(np.vecmat(np.matvec(self._whitening, right_sides), self._whitening))

    def _set_whitening(self, whitening: Array) -> None:
        self._whitening = whitening
        self._weights = self._solve_folds(_sum_other_blocks(self._moments))
        quadratic = np.matvec(self._grams, self._weights) - 2 * self._moments
        self._errors = np.maximum(self._squares + np.vecdot(self._weights, quadratic), 0)

    def _accumulate_grams(self, term: Term) -> tuple[sparse.csr_array, Array, Array, Array]:
        row_count, block_count, size = len(self.target), len(self._squares), term.size
        design = term.create_design(row_count)
        # With separate columns for each block, one product gives the Gram matrices of all.
        shifts = np.repeat(size * self._blocks, design.nnz // row_count).astype(np.int32)
        by_block = sparse.csr_array(
            (design.data, design.indices + shifts, design.indptr),
            shape=(row_count, size * block_count),
        )
        cross_grams, grams = (
            (left @ by_block).toarray().reshape(-1, block_count, size).swapaxes(0, 1).copy()
            for left in (self._design, design.T.tocsr())
        )
        return design, cross_grams, grams, (by_block.T @ self.target).reshape(block_count, size)


def get_slices(terms: Sequence[Term]) -> list[slice]:
    """Return the slice of each of `terms` in the weight vector."""
    edges = np.cumsum([0, *(term.size for term in terms)]).tolist()
    return [slice(*bounds) for bounds in pairwise(edges)]


def _sum_other_blocks(by_block: Array) -> Array:
    return np.asarray(by_block.sum(axis=0) - by_block)


def _invert_cholesky_factors(matrices: Array) -> Array:
    return np.array([linalg.lapack.dtrtri(f, lower=True)[0] for f in np.linalg.cholesky(matrices)])
