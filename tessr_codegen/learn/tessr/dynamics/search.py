"""Rounds at increasing sizes on several folds, each validated on its held-out rows.

The structure and the constants of a fold's network never see that fold's targets, so its error
there includes the overfitting of the search itself.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.dynamics.network import Network
from tessr_codegen.learn.tessr.dynamics.optimizer import Optimizer
from tessr_codegen.learn.tessr.dynamics.rounds import (
    EXACT_ERROR,
    Limit,
    compute_geometric_mean,
    enforce_limits,
    run_round,
)
from tessr_codegen.learn.tessr.dynamics.sample import SequenceSample
from tessr_codegen.learn.tessr.dynamics.simulation import Simulation

LAST_ROUND, _LAST_FAST_ROUND = 0.58, 0.7
"""The fractions of the budget after which no round starts; the second, after a large gain."""
# Units, products and links are offered after these rounds, part of the limit or part of the budget.
_LINEAR_ROUNDS, _MAX_LINEAR_FRACTION, _MAX_LINEAR_PROGRESS = 3, 0.2, 0.12
_MAX_STALLED_ROUNDS = 3
_MIN_ROUND_GAIN, _FAST_ROUND_GAIN = 0.02, 0.2
_INITIAL_ITERATIONS = 8


@dataclass(frozen=True, eq=False)
class Round:
    networks: tuple[Network, ...]
    """One for each fold."""
    residuals: Array
    """Outputs by rows: the residual of the network that did not see the row, or NaN."""

    @property
    def errors(self) -> Array:
        """Each output's mean squared error on the held-out folds, relative to its variance."""
        return np.asarray(np.nanmean(np.square(self.residuals), axis=1, dtype=np.float64))


@dataclass(frozen=True, eq=False)
class Fold:
    optimizer: Optimizer
    held_out: Array
    """The mask of the targets that `optimizer` does not see."""
    rng: np.random.Generator


@dataclass(frozen=True, eq=False)
class Search:
    sample: SequenceSample
    folds: Sequence[Fold]
    limits: Sequence[Limit]
    """The first is the resource that the rounds increase; its weights must have a cost."""
    get_progress: Callable[[], float]
    """Returns the spent fraction of the budget."""

    def generate_rounds(self, initial: Network) -> Iterator[Round]:
        """Yield `initial` refitted, then each round until validation stalls or the budget ends."""
        limit, start = self.limits[0], self.get_progress()
        states = self.sample.run_tasks(
            partial(self._refit_initial, initial, fold.optimizer) for fold in self.folds
        )
        yield (result := self._validate_folds(states))
        best_error, size = compute_geometric_mean(result.errors), limit.costs.estimate_cost(initial)
        stalled_count, round_count, is_fast = 0, 0, False
        linear_count = 0 if initial.feature_count else _LINEAR_ROUNDS
        while stalled_count < _MAX_STALLED_ROUNDS and result.errors.max() > EXACT_ERROR:
            progress = self.get_progress()
            if round_count and progress >= (_LAST_FAST_ROUND if is_fast else LAST_ROUND):
                return
            is_nonlinear = (
                round_count >= linear_count
                or size > _MAX_LINEAR_FRACTION * limit.max_size
                or progress > start + _MAX_LINEAR_PROGRESS
            )
            size = limit.increase_size(size)
            states = self.sample.run_tasks(
                partial(
                    run_round,
                    state,
                    fold.optimizer,
                    self.limits,
                    size,
                    fold.rng,
                    is_nonlinear=is_nonlinear,
                )
                for state, fold in zip(states, self.folds, strict=True)
            )
            yield (result := self._validate_folds(states))
            error = compute_geometric_mean(result.errors)
            is_gain = error < (1 - _MIN_ROUND_GAIN) * best_error
            is_fast = error < (1 - _FAST_ROUND_GAIN) * best_error
            stalled_count = 0 if is_gain else stalled_count + is_nonlinear
            best_error, round_count = min(best_error, error), round_count + 1

    def _refit_initial(self, initial: Network, optimizer: Optimizer) -> Simulation:
        current = optimizer.fit_constants(initial, _INITIAL_ITERATIONS)
        return enforce_limits(current, optimizer, self.limits)

    def _validate_folds(self, states: Sequence[Simulation]) -> Round:
        residuals = np.full_like(self.sample.targets, np.nan)
        for state, fold in zip(states, self.folds, strict=True):
            outputs = state.sample.clamp_outputs(state.outputs)
            np.subtract(outputs, self.sample.targets, out=residuals, where=fold.held_out)
        return Round(tuple(state.network for state in states), residuals)
