"""Greedy growth of a table model, by validated gain per unit of cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from tessr_codegen.expressions.ast import Expression, make_column
from tessr_codegen.expressions.evaluator import evaluate_tree
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.constant_fitting import Sample
from tessr_codegen.learn.tessr.tables.model import TableModel, solve_weights
from tessr_codegen.learn.tessr.tables.regression import BlockRegression
from tessr_codegen.learn.tessr.tables.screening import CandidateScreen
from tessr_codegen.learn.tessr.tables.terms import (
    Factor,
    Term,
    create_axes,
    create_even_axes,
    estimate_cost,
)
from tessr_codegen.learn.tessr.workers.task import Budget

_MAX_INPUTS = 32
_MAX_WEIGHTS, _MAX_UNBUDGETED_WEIGHTS = 1600, 600
"""Time and memory grow with the square of the weight count."""
_MAX_WEIGHTS_PER_ROW = 2
MAX_CYCLES = 3000
_MIN_GAIN = 0.002
_SHORTLIST_SIZE = 40
_VALIDATED_PER_STEP = 6
_MAX_STALLED_STEPS = 4
_TUNING_INTERVAL = 4  # in added terms
_STEP_OVERHEAD_CYCLES = 15  # keeps tiny terms with tiny gains from taking every step
_EVALUATIONS_PER_VALIDATION = 30
_CALIBRATION_DECAY = 0.9


@dataclass(frozen=True)
class GrowthLimits:
    cycles: float = math.inf
    """In the unit of `estimate_cost`."""
    flash: float = math.inf

    @property
    def cost_weights(self) -> Array:
        """The weights of a cycle and of a byte. The scarcer resource weighs more."""
        is_bounded = math.isfinite(self.flash)
        return np.array([1, min(self.cycles, MAX_CYCLES) / self.flash if is_bounded else 0.04])


class TableGrower:
    """Grows one model. Under `sample.constraint`, each term is monotone by construction."""

    def __init__(
        self,
        sample: Sample,
        parts: Sequence[Expression],
        limits: GrowthLimits,
        training_columns: Array,
    ) -> None:
        """`parts` are the terms of an equation to start from, each within the constraint.

        `training_columns` set the breakpoints, which must not follow synthetic rows.
        """
        self._sample, self._limits, self._training_columns = sample, limits, training_columns
        self._directions = sample.constraint.directions if sample.constraint else {}
        self._regression = BlockRegression(sample)
        self._parts = [Factor.from_values(p, evaluate_tree(p, sample.columns)) for p in parts]
        for factor in self._parts:
            self._regression.add_term(self._regression.validate_term(Term((factor,))))
        self._inputs = [
            Factor.from_values(make_column(column), sample.columns[column])
            for column in rank_columns(sample, self._regression.compute_residual())
        ]

    def grow_models(self, budget: Budget) -> Iterator[TableModel]:
        """Yield the model after each added term, until `budget` is spent or no term gains."""
        regression = self._regression
        for factor in () if self._parts else self._inputs:
            extension = regression.validate_term(Term((factor,)))
            if extension.gain > _MIN_GAIN and self._is_within_limits(extension.term):
                regression.add_term(extension)
        yield self._create_model()
        if budget.is_over:
            return
        screen = self._create_screen()
        is_open = np.array(
            [t not in regression.terms and self._is_allowed(t) for t in screen.terms]
        )
        base_costs = self._estimate_base_costs(screen.terms)
        # The ratio of each candidate's validated gain to its score when it was last validated.
        calibration, stalled_count = np.ones(len(screen.terms)), 0
        max_weight_count = min(
            _MAX_UNBUDGETED_WEIGHTS if self._limits == GrowthLimits() else _MAX_WEIGHTS,
            _MAX_WEIGHTS_PER_ROW * self._training_columns.shape[1],
        )
        while not budget.is_over and regression.weight_count < max_weight_count:
            residual = regression.compute_residual()
            scores = screen.compute_scores(residual) + 1e-12
            indices = self._select_shortlist(
                screen.terms, scores * calibration * is_open, base_costs
            )
            extensions = [regression.validate_term(screen.terms[index]) for index in indices]
            gains = [extension.gain for extension in extensions]
            calibration **= _CALIBRATION_DECAY if not stalled_count else 1
            calibration[indices] = np.maximum(gains / scores[indices], 1e-3)
            budget.spent += _EVALUATIONS_PER_VALIDATION * max(len(extensions), 1)
            rates = [
                gain / self._estimate_added_cost(extension.term) * (gain > _MIN_GAIN)
                for gain, extension in zip(gains, extensions, strict=True)
            ]
            if max(rates, default=0) > 0:
                best, stalled_count = int(np.argmax(rates)), 0
                regression.add_term(extensions[best])
                is_open[indices[best : best + 1]] = False
                if len(regression.terms) % _TUNING_INTERVAL == 0:
                    regression.tune_penalties()
                yield self._create_model()
            elif (stalled_count := stalled_count + 1) >= _MAX_STALLED_STEPS:
                if self._limits == GrowthLimits():
                    return
                self._limits, stalled_count = GrowthLimits(), 0  # continue beyond the budget

    def _create_screen(self) -> CandidateScreen:
        columns = [int(factor.tree.value) for factor in self._inputs]
        axes = [
            axis
            for k in columns
            for create in (create_axes, create_even_axes)
            for axis in create(k, self._sample.columns[k], self._training_columns[k])
        ]
        parts = [factor for factor in self._parts if factor.tree.op != "input"]
        return CandidateScreen([*self._inputs, *parts], axes, self._sample.row_count)

    def _is_allowed(self, term: Term) -> bool:
        """A monotone input may enter a table or a linear term, whose weights can be constrained."""
        is_product = len(term.bases) == 2 and term.factors
        return not is_product or term.columns.isdisjoint(self._directions)

    def _is_within_limits(self, term: Term) -> bool:
        cycles, flash = estimate_cost([*self._regression.terms, term])
        return bool(cycles <= min(self._limits.cycles, MAX_CYCLES) and flash <= self._limits.flash)

    def _estimate_added_cost(self, term: Term) -> float:
        terms = self._regression.terms
        added = np.maximum(estimate_cost([*terms, term]) - estimate_cost(terms), 0)
        return float(added @ self._limits.cost_weights) + _STEP_OVERHEAD_CYCLES

    def _estimate_base_costs(self, terms: Sequence[Term]) -> Array:
        """Estimate each term's cost from its shape alone."""
        keys = [(t.shape, len(t.bases), any(axis.is_even for axis in t.axes)) for t in terms]
        examples = dict(zip(keys, terms, strict=True))
        costs = {key: self._estimate_added_cost(term) for key, term in examples.items()}
        return np.array([costs[key] for key in keys])

    def _select_shortlist(
        self, terms: Sequence[Term], gains: Array, base_costs: Array
    ) -> list[int]:
        """Return the indices of the most promising `terms`, each on a different set of inputs."""
        used_axes = {axis for term in self._regression.terms for axis in term.axes}
        shared = np.array([sum(axis in used_axes for axis in term.axes) for term in terms])
        order = np.argsort(-gains * 1.5**shared / base_costs, kind="stable")[:_SHORTLIST_SIZE]
        rates = {
            index: gains[index] / self._estimate_added_cost(terms[index])
            for index in order.tolist()
            if gains[index] > 0 and self._is_within_limits(terms[index])
        }
        ranked = sorted(rates, key=rates.__getitem__, reverse=True)
        distinct = {
            (terms[k].columns, *(axis.is_even for axis in terms[k].axes)): k
            for k in reversed(ranked)
        }
        return [index for index in ranked if index in distinct.values()][:_VALIDATED_PER_STEP]

    def _create_model(self) -> TableModel:
        regression = self._regression
        matrix, moments = regression.get_normal_equations()
        lower = linalg.cholesky(matrix, lower=True)
        weights = solve_weights(regression.terms, lower, moments, self._sample)
        return TableModel(tuple(regression.terms), weights, tuple(regression.penalties))


def rank_columns(sample: Sample, residual: Array) -> list[int]:
    """Return up to _MAX_INPUTS columns by orthogonal forward selection on values and squares."""
    rows = slice(None, None, -(-sample.columns.size // 2_000_000))
    columns = sample.columns[:, rows]
    columns = (columns - columns.mean(axis=1, keepdims=True)) / (
        columns.std(axis=1, keepdims=True) + 1e-300
    )
    vectors = np.vstack([columns, columns**2 - 1])
    chosen: dict[int, None] = {}
    is_open = np.ones(len(vectors), bool)
    while len(chosen) < min(len(columns), _MAX_INPUTS):
        norms = np.vecdot(vectors, vectors) + 1e-6
        best = int(np.argmax(np.where(is_open, (vectors @ residual[rows]) ** 2 / norms, -1)))
        chosen[best % len(columns)], is_open[best] = None, False
        vectors -= np.outer(vectors @ vectors[best] / norms[best], vectors[best])
    return list(chosen)
