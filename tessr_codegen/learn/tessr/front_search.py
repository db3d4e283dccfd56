"""The search for a front of equations, curves and maps, or the fit of a given structure."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from tessr_codegen.errors import TessrError
from tessr_codegen.learn.monotone_inputs import resolve_directions
from tessr_codegen.learn.tessr import pareto_front
from tessr_codegen.learn.tessr.engines import find_engines
from tessr_codegen.learn.tessr.front_entry import FrontEntry
from tessr_codegen.learn.tessr.guards import Envelope, apply_monotonicity
from tessr_codegen.learn.tessr.search import strategies
from tessr_codegen.learn.tessr.search.stages import StageRunner
from tessr_codegen.learn.tessr.settings import MAX_OPS_LIMIT, FitSettings
from tessr_codegen.learn.tessr.structure.fitting import OrderedRows, fit_structure
from tessr_codegen.learn.tessr.tables.front import TableSearch
from tessr_codegen.learn.tessr.training_data import TrainingData, prepare_training_data
from tessr_codegen.learn.tessr.workers.runner import EngineResult, Interruption, catch_interrupt
from tessr_codegen.learn.tessr.workers.task import Budget
from tessr_codegen.progress import show_progress

DEFAULT_MAX_OPS = 30
_MIN_OVERRUN_SECONDS = 2.5
_MAX_FRONT_FRACTION = 0.3


@dataclass
class FrontSearch:
    """One fit's searches. They record the engines' results and any Ctrl-C here."""

    settings: FitSettings
    engine_results: tuple[EngineResult, ...] = ()
    is_interrupted: bool = False

    def search_equations(
        self,
        training_data: TrainingData,
        texts: Sequence[str],
        budget: Budget,
        rng: np.random.Generator,
    ) -> tuple[list[FrontEntry], list[FrontEntry]]:
        """Return the front, and its leading rows among which TOPSIS chooses."""
        settings = self.settings
        seconds, engines = budget.seconds, find_engines(settings.engines)
        deadline = time.monotonic() + budget.seconds_left + max(_MIN_OVERRUN_SECONDS, 0.1 * seconds)
        training_data, envelope = self._create_envelope(training_data)
        limits = settings.cost_limits
        core = settings.core
        table_search = TableSearch(training_data, envelope, limits, core)
        has_tables = settings.search == "pooled" and settings.max_ops is None and not settings.lags
        table_fraction = table_search.budget_fraction * has_tables
        max_operations = (
            DEFAULT_MAX_OPS if settings.max_ops is None else min(settings.max_ops, MAX_OPS_LIMIT)
        )
        complexity = pareto_front.create_complexity(training_data, envelope, max_operations, core)
        with enter_search("searching for equations") as (interruption, report_progress):
            user_trees = strategies.parse_user_equations(texts, training_data)
            budget.seconds -= min(
                pareto_front.estimate_seconds(training_data, core), _MAX_FRONT_FRACTION * seconds
            )
            table_budget = budget.split_off(table_fraction)
            worker_count = settings.worker_count
            stages = StageRunner(
                training_data.search_sample,
                complexity,
                budget,
                worker_count,
                rng,
                interruption,
                report_progress,
            )
            plan = strategies.SearchPlan(
                training_data,
                envelope,
                engines,
                user_trees,
                settings.max_ops,
                settings.accuracy_weight,
                settings.topsis_p,
                deadline,
            )
            entries = strategies.SEARCHES[settings.search](plan, stages)
            if core is not None:
                # Compiling every equation must not use up the time of a budget's tables.
                has_priority = table_fraction and table_search.is_budgeted
                share_end = time.monotonic() + _MAX_FRONT_FRACTION * table_budget.seconds_left
                entries = pareto_front.measure_front_cycles(
                    entries,
                    training_data,
                    complexity,
                    core,
                    share_end if has_priority else deadline,
                )
            equations, tables = pareto_front.select_pareto_entries(entries), []
            if table_fraction and not interruption.is_set:
                tables = table_search.extend_front(
                    equations, table_budget, rng, deadline, lambda: interruption.is_set
                )
        self.engine_results = tuple(stages.engine_results)
        self.is_interrupted = interruption.is_set
        return pareto_front.merge_fronts(equations, tables, limits), equations

    def fit_user_structure(
        self,
        texts: Sequence[str],
        training_data: TrainingData,
        ordered_rows: OrderedRows,
        budget: Budget,
    ) -> FrontEntry:
        settings = self.settings
        if (
            len(texts) > 1
            or settings.lags
            or settings.has_named_engines
            or settings.search == "paper"
        ):
            raise TessrError(
                "an equation with unknowns or filters is fitted as written, so it must be the only "
                "--equation, without --lags, --update, --engines or --search paper"
            )
        training_data, envelope = self._create_envelope(training_data)
        try:
            with np.errstate(all="ignore"):
                entry = fit_structure(texts[0], training_data, envelope, ordered_rows, budget)
        except TessrError as error:
            raise TessrError(
                f"the equation {texts[0].strip()[:60]!r} cannot be used: {error}"
            ) from None
        core = settings.core
        return pareto_front.measure_entry_cycles(entry, training_data, core) if core else entry

    def _create_envelope(self, training_data: TrainingData) -> tuple[TrainingData, Envelope]:
        envelope = Envelope.from_training_data(training_data, self.settings.margin)
        directions = resolve_directions(
            self.settings.increasing, self.settings.decreasing, training_data.inputs
        )
        return apply_monotonicity(training_data, envelope, directions, self.settings.margin)


def prepare_table_data(
    inputs: pd.DataFrame,
    targets: pd.DataFrame,
    groups: ArrayLike | None,
    max_lag: int = 0,
    run_starts: Sequence[int] = (0,),
) -> TrainingData:
    return prepare_training_data(
        inputs.to_numpy(),
        targets.to_numpy()[:, 0],
        list(inputs.columns),
        targets.columns[0],
        None if groups is None else np.asarray(groups),
        max_lag,
        run_starts,
    )


@contextmanager
def enter_search(title: str) -> Iterator[tuple[Interruption, Callable[[float], None]]]:
    with (
        catch_interrupt() as interruption,
        show_progress(title, 1) as report_progress,
        np.errstate(all="ignore"),
        # BLAS threading only adds overhead on these small matrices.
        threadpool_limits(1),
    ):
        yield interruption, report_progress
