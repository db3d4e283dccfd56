"""The search over ways to divide a budget between tables and a network."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np

from tessr_codegen.expressions.ast import Expression
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.tables.distillation import Distillation
from tessr_codegen.learn.tessr.tables.growth import (
    MAX_CYCLES,
    GrowthLimits,
    TableGrower,
    rank_columns,
)
from tessr_codegen.learn.tessr.tables.model import TableModel
from tessr_codegen.learn.tessr.tables.network_extension import extend_with_network
from tessr_codegen.learn.tessr.tables.terms import Term
from tessr_codegen.learn.tessr.workers.task import Budget

_GROWTH_FRACTION = 0.45  # of the search's budget
_MIN_SECONDS, _MIN_EVALUATIONS = 1.5, 1200  # a shorter search only grows tables
_TABLE_FRACTIONS = (0.55, 0.0, 0.8, 0.25)
"""The fractions of the cost limits that are tried for the tables, in this order."""
_SIZE_FRACTIONS = (1.08, 1.01, 0.95, 0.89, 0.82, 0.72, 0.55, 0.4, 0.28, 0.2)
"""The sizes of a model with a network, relative to the limits. Its cost is only estimated."""
_MIN_SIZE_COUNT = 6
_DEFAULT_CYCLES = 900
_COST_SPACING = 1.4  # between neighbouring rows of the front
_OFFSETS_FROM_LIMIT = (1, 2, 0, 4, 7)


@dataclass(frozen=True, eq=False)
class CandidateSearch:
    distillation: Distillation
    training_columns: Array
    limits: GrowthLimits
    rng: np.random.Generator
    is_interrupted: Callable[[], bool]

    def find_models(self, parts: Sequence[Expression], budget: Budget) -> list[TableModel]:
        """Return models of all sizes, those near the limits first. `parts` start the tables."""
        grower = TableGrower(self.distillation.sample, parts, self.limits, self.training_columns)
        grown: list[TableModel] = []
        extended: list[TableModel] = []
        has_networks = (
            budget.seconds_left >= _MIN_SECONDS and budget.evaluations_left >= _MIN_EVALUATIONS
        )
        fraction = _GROWTH_FRACTION if has_networks else 1
        # A degenerate term ends a stage, and its earlier models stand.
        with budget.lend_fraction(fraction) as share, suppress(np.linalg.LinAlgError):
            for model in grower.grow_models(share):
                grown.append(model)
                if self.is_interrupted():
                    break
        with suppress(np.linalg.LinAlgError):
            extended.extend(self._add_networks(grown, budget) if has_networks else ())
        near_limit, spaced = self._thin_models(grown)
        models = [*extended[:_MIN_SIZE_COUNT], *near_limit, *spaced, *extended[_MIN_SIZE_COUNT:]]
        return list(dict.fromkeys(models))

    def _add_networks(self, grown: Sequence[TableModel], budget: Budget) -> Iterator[TableModel]:
        """Try a network after each fraction of `grown`, and yield the best one at each size."""
        sample, limits = self.distillation.sample, self.limits
        cycles = _DEFAULT_CYCLES if limits == GrowthLimits() else min(limits.cycles, MAX_CYCLES)
        max_cost = np.array([cycles, limits.flash])
        directions = sample.constraint.directions if sample.constraint else {}
        ranked = rank_columns(sample, sample.target - sample.target.mean())
        columns = [column for column in ranked if column not in directions]
        # A network cannot hold the monotone inputs, so their terms must stay.
        first = (
            grown[0]
            if directions and grown
            else TableModel((Term(),), np.zeros(1), (np.zeros((1, 1)),))
        )
        starts = (
            [first, *(m for m in grown if fraction and np.all(m.cost <= fraction * max_cost))][-1]
            for fraction in _TABLE_FRACTIONS
        )
        sizes = [fraction * max_cost for fraction in _SIZE_FRACTIONS]
        best: tuple[float, Iterator[TableModel]] = (math.inf, iter(()))
        for start in dict.fromkeys(starts):
            if budget.is_over or self.is_interrupted():
                break
            models = extend_with_network(start, sample, columns, sizes, budget, self.rng)
            if (model := next(models, None)) and (error := model.compute_error(sample)) < best[0]:
                best = error, chain([model], models)
        min_count = 1 if limits == GrowthLimits() else _MIN_SIZE_COUNT
        for count, model in enumerate(best[1], 1):
            yield model
            if (budget.is_over and count >= min_count) or self.is_interrupted():
                return

    def _thin_models(
        self, models: Sequence[TableModel]
    ) -> tuple[list[TableModel], list[TableModel]]:
        """Return the models nearest to the limits, and others at geometric steps of cost."""
        max_cost = np.array([self.limits.cycles, self.limits.flash])
        within_count = sum(bool(np.all(model.cost <= max_cost)) for model in models)
        indices = [within_count - offset for offset in _OFFSETS_FROM_LIMIT]
        spaced, max_cycles = [], math.inf
        for model in reversed(models):
            if model.cost[0] <= max_cycles:
                spaced.append(model)
                max_cycles = model.cost[0] / _COST_SPACING
        return [models[index] for index in indices if 0 <= index < len(models)], spaced
