"""Levenberg-Marquardt fitting of a tree's constants, and block cross-validation."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from tessr_codegen.expressions.ast import Expression
from tessr_codegen.expressions.evaluator import Tape
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.monotonicity import MonotonicityConstraint

RIDGE = 1e-11
"""Regularises a Gram matrix with a unit diagonal, which redundant constants make singular."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Training rows, ordered so that each validation block is a slice."""

    columns: Array
    """Shape (inputs, rows)."""
    target: Array
    block_edges: tuple[int, ...]
    """The start index of each block, followed by the row count."""
    constraint: MonotonicityConstraint | None = None

    def satisfies_constraint(self, tree: Expression) -> bool:
        return self.constraint is None or self.constraint.is_proven(tree)

    @property
    def row_count(self) -> int:
        return len(self.target)

    @cached_property
    def columns_float32(self) -> Array:
        return self.columns.astype(np.float32)

    @cached_property
    def variance(self) -> float:
        return float(self.target.var())

    @cached_property
    def min_error(self) -> float:
        """The lower bound that float32 rounding sets on the mean squared error."""
        return 1e-13 * float(np.mean(self.target**2)) + 1e-300


@dataclass(eq=False)
class ConstantFit:
    """A tree linearised at its fitted constants."""

    tape: Tape
    constants: Array
    values: list[Any]
    residual: Array
    evaluation_count: int = 1
    """The number of times that the tree was evaluated."""

    @cached_property
    def tree(self) -> Expression:
        return self.tape.replace_constants(self.constants)

    @cached_property
    def error(self) -> float:
        """The mean squared error, or infinity where the tree is not defined on every row."""
        error = float(self.residual @ self.residual) / len(self.residual)
        return error if math.isfinite(error) else math.inf

    @cached_property
    def jacobian(self) -> Array:
        return self.tape.compute_jacobian(
            self.tape.compute_adjoints(self.values), len(self.residual)
        )

    @property
    def crosses_pole(self) -> bool:
        divisors = (
            self.values[operands[1]]
            for node, operands in zip(self.tape.nodes, self.tape.operands, strict=True)
            if node.op == "div"
        )
        return any(divisor.min() <= 0 <= divisor.max() for divisor in divisors)


def fit_constants(
    tree: Expression, sample: Sample, steps: int = 8, tolerance: float = 1e-3
) -> ConstantFit:
    """Run up to `steps` steps, until the predicted relative improvement is below `tolerance`.

    The caller must suppress NumPy warnings. SciPy's solver is not used because its set-up alone
    takes longer than this fit.
    """
    tape = Tape(tree)

    def evaluate_constants(constants: Array) -> ConstantFit:
        values = tape.compute_values(sample.columns, constants)
        return ConstantFit(tape, constants, values, sample.target - values[-1])

    best, damping, evaluation_count = evaluate_constants(tape.constants), RIDGE, 1
    while (
        evaluation_count <= steps
        and tape.constant_indices
        and sample.min_error * 1e-3 < best.error < math.inf
    ):
        gram, scale = compute_normalised_gram(best.jacobian)
        gradient = scale * (best.jacobian @ best.residual)
        if not math.isfinite(gram.sum()):
            break
        while evaluation_count <= steps:
            step = np.linalg.solve(gram + damping * np.eye(len(gram)), gradient)
            if step @ gradient <= tolerance * best.error * sample.row_count:
                steps = 0
                break
            evaluation_count += 1
            trial = evaluate_constants(best.constants + scale * step)
            if trial.error < best.error:
                best, damping = trial, max(damping / 30, RIDGE)
                break
            damping = max(damping * 100, 1e-7)
    best.evaluation_count = evaluation_count
    return best


def compute_normalised_gram(vectors: Array) -> tuple[Array, Array]:
    """Return the Gram matrix of `vectors` scaled to unit norm, and the scale factors."""
    gram = vectors @ vectors.T
    norms = np.sqrt(gram.diagonal())
    scale = 1 / np.where(norms > 0, norms, np.inf)
    return gram * scale * scale[:, None], scale


def compute_validation_error(fit: ConstantFit, sample: Sample) -> float:
    """Return the mean squared error over the blocks, each with the constants refitted on the
    others.

    The refit is one Gauss-Newton step, which is exact for constants that enter linearly.
    """
    if not fit.tape.constant_indices or fit.error == math.inf:
        return max(fit.error, sample.min_error)
    if len(fit.constants) > max(2, sample.row_count / 3):  # it could interpolate the rows
        return math.inf
    blocks = [slice(*bounds) for bounds in pairwise(sample.block_edges)]
    grams = np.array([fit.jacobian[:, rows] @ fit.jacobian[:, rows].T for rows in blocks])
    gradients = np.array([fit.jacobian[:, rows] @ fit.residual[rows] for rows in blocks])
    total_gram = grams.sum(axis=0)
    if not math.isfinite(total_gram.sum()):
        return math.inf
    scale = 1 / np.sqrt(np.where(total_gram.diagonal() > 0, total_gram.diagonal(), np.inf))
    grams *= scale * scale[:, None]
    gradients *= scale
    inverses = np.linalg.inv(grams.sum(axis=0) - grams + RIDGE * np.eye(len(total_gram)))
    steps = np.einsum("kij,kj->ki", inverses, gradients.sum(axis=0) - gradients)
    change = np.einsum("ki,kij,kj->", steps, grams, steps) - 2 * np.sum(steps * gradients)
    # The refit cannot test a constant that only one block determines; the leverage penalises it.
    leverage = np.einsum("kij,kji->k", inverses, grams)
    leverage_penalty = np.minimum(np.abs(leverage), np.diff(sample.block_edges)).sum() * fit.error
    return max(
        fit.error
        + max(float(change), 0.0) / sample.row_count
        + leverage_penalty / sample.row_count,
        sample.min_error,
    )


def estimate_effective_sample_size(residual: Array) -> float:
    """Return the length of `residual` divided by its autocorrelation time."""
    length = 2 << len(residual).bit_length()  # a large prime factor would slow the FFT
    power = np.abs(np.fft.rfft(residual - residual.mean(), length)) ** 2
    covariance = np.fft.irfft(power)[: len(residual)]
    if not covariance[0] > 0:
        return len(residual)
    correlated = covariance[1 : np.argmax(covariance < 0)]
    return len(residual) / (1 + 2 * float(correlated.sum() / covariance[0]))
