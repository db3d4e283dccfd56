"""The stages of a fit: the engines, then the pooled search or the paper's crossover."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tessr_codegen.expressions.ast import (
    Expression,
    make_call,
    make_column,
    make_weighted_sum,
    replace_columns,
)
from tessr_codegen.expressions.simplifier import simplify_tree
from tessr_codegen.learn.tessr.complexity import Complexity
from tessr_codegen.learn.tessr.constant_fitting import Sample
from tessr_codegen.learn.tessr.engines import Engine
from tessr_codegen.learn.tessr.search import crossover, local_search
from tessr_codegen.learn.tessr.workers.runner import EngineResult, Interruption, run_jobs
from tessr_codegen.learn.tessr.workers.task import Budget, SearchTask

_POOLED_ENGINE = Engine("pooled search", local_search.__name__)
_SYMPY_ENGINE = Engine("SymPy", crossover.__name__)
_ROUND_COUNT = 2
_MAX_ENGINE_OVERRUN = 0.3  # of the budget
_START_SECONDS = 1.5  # for a worker process
_REPEATABLE_ISLANDS = 2


@dataclass(frozen=True)
class SampleScaler:
    """Scales inputs and target to about unit magnitude. Centring inputs would add operations."""

    sample: Sample

    @property
    def _column_rms(self) -> list[float]:
        rms = np.sqrt(np.mean(self.sample.columns**2, axis=1))
        return [float(size) or 1.0 for size in rms]

    def scale_sample(self) -> Sample:
        columns, target = self.sample.columns, self.sample.target
        standardised = (target - target.mean()) / (target.std() or 1.0)
        return Sample(
            columns / np.array(self._column_rms)[:, None], standardised, self.sample.block_edges
        )

    def unscale_trees(self, trees: Sequence[Expression]) -> tuple[Expression, ...]:
        rms, target = self._column_rms, self.sample.target
        raw = (
            replace_columns(t, lambda k: make_call("div", make_column(k), rms[k])) for t in trees
        )
        return tuple(
            simplify_tree(make_weighted_sum([target.std()], [t], target.mean())) for t in raw
        )


@dataclass
class StageRunner:
    """Runs the stages, each with a fraction of the budget's seconds or evaluations."""

    sample: Sample
    complexity: Complexity
    budget: Budget
    worker_count: int
    rng: np.random.Generator
    interruption: Interruption
    report_progress: Callable[[float], None]
    """Called with the completed fraction."""
    engine_results: list[EngineResult] = field(default_factory=list)
    _completed_fraction: float = 0.0

    def run_engines(self, engines: Sequence[Engine], fraction: float) -> list[EngineResult]:
        scaler = SampleScaler(self.sample)
        sample, total_weight = (
            scaler.scale_sample(),
            sum(engine.budget_weight for engine in engines),
        )
        jobs = []
        for engine in sorted(engines, key=lambda engine: -engine.budget_weight):
            engine_fraction = engine.budget_weight / total_weight
            seconds = self.budget.seconds * fraction * min(1, engine_fraction * self.worker_count)
            budget = Budget(seconds, self.budget.evaluations * fraction * engine_fraction)
            jobs.append((engine, SearchTask(sample, budget, self._draw_seed(), self.complexity)))
        # An engine that is slow to start may take some of the later stages' time, but not all.
        timeout = self.budget.seconds * min(fraction + _MAX_ENGINE_OVERRUN, 1) + _START_SECONDS
        results = self._run_stage(jobs, fraction, timeout)
        unscaled_results = [
            replace(result, trees=scaler.unscale_trees(result.trees)) for result in results
        ]
        self.engine_results += unscaled_results
        return unscaled_results

    def run_pooled_searches(self, trees: Sequence[Expression], fraction: float) -> list[Expression]:
        """Run parallel local searches, and merge their results between rounds."""
        is_timed = math.isfinite(self.budget.seconds)
        island_count = self.worker_count if is_timed else _REPEATABLE_ISLANDS
        result_trees: list[Expression] = []
        for remaining_rounds in range(_ROUND_COUNT, 0, -1):
            if self.budget.seconds_left <= 0:
                break
            seconds = self.budget.seconds_left / remaining_rounds
            budget = Budget(
                seconds, self.budget.evaluations * fraction / _ROUND_COUNT / island_count
            )
            initial_trees = (*result_trees, *trees)
            tasks = (
                SearchTask(
                    self.sample, replace(budget), self._draw_seed(), self.complexity, initial_trees
                )
                for _ in range(island_count)
            )
            results = self._run_stage(
                [(_POOLED_ENGINE, task) for task in tasks], fraction / _ROUND_COUNT
            )
            self.engine_results += [result for result in results if result.status != "finished"]
            result_trees += [tree for result in results for tree in result.trees]
        return result_trees

    def run_sympy(self, trees: Sequence[Expression], fraction: float) -> list[Expression]:
        task = SearchTask(
            self.sample, self.budget.take_fraction(fraction), 0, self.complexity, tuple(trees)
        )
        (result,) = self._run_stage([(_SYMPY_ENGINE, task)], fraction)
        if result.status != "finished":
            self.engine_results.append(result)
        return list(result.trees)

    def _draw_seed(self) -> int:
        return int(self.rng.integers(1 << 31))

    def _run_stage(
        self, jobs: Sequence[tuple[Engine, SearchTask]], fraction: float, timeout: float = math.inf
    ) -> list[EngineResult]:
        def advance_progress() -> None:
            self._completed_fraction += fraction / len(jobs)
            self.report_progress(self._completed_fraction)

        timeout = min(timeout, self.budget.seconds_left + _START_SECONDS)
        return run_jobs(
            jobs, self.worker_count, self.interruption, advance_progress, time.time() + timeout
        )
