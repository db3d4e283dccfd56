"""The search of `--lags`: fitted dynamics, and equations over a grid of lags."""

from typing import Any

import numpy as np
import pandas as pd

from tessr_codegen.errors import TessrError
from tessr_codegen.ir.state.layout import compute_state_size
from tessr_codegen.learn import topsis
from tessr_codegen.learn.tessr.dynamics.fitting import DynamicProblem
from tessr_codegen.learn.tessr.dynamics.front import DynamicFit
from tessr_codegen.learn.tessr.features import MAX_LAG
from tessr_codegen.learn.tessr.front_search import FrontSearch, enter_search, prepare_table_data
from tessr_codegen.learn.tessr.overfitting import MIN_RMSE_GAIN
from tessr_codegen.learn.tessr.workers.task import Budget

_SYMBOLIC_MAX_LAG = 32
_SYMBOLIC_FRACTION = 0.5  # of the budget, when both searches run


def search_with_lags(
    search: FrontSearch,
    problem: DynamicProblem,
    inputs: pd.DataFrame,
    targets: pd.DataFrame,
    budget: Budget,
    rng: np.random.Generator,
) -> list[Any]:
    """Fit the dynamics. Named engines and equations also search over a grid of lags."""
    settings = search.settings
    has_named_engines = settings.has_named_engines
    is_paper, entries = settings.search == "paper", list[Any]()
    if len(targets.columns) > 1 and (is_paper or has_named_engines):
        raise TessrError("--search paper and --engines fit one column; give --predict only one")
    if len(targets.columns) == 1 and (is_paper or has_named_engines or problem.stateless_texts):
        max_lag = min(settings.max_lag or _SYMBOLIC_MAX_LAG, MAX_LAG)
        starts = [start for start, _ in problem.recording.bounds]
        training_data = prepare_table_data(inputs, targets, None, max_lag, starts)
        share = budget.take_fraction(1 if is_paper else _SYMBOLIC_FRACTION).start()
        entries = [
            entry
            for entry in search.search_equations(
                training_data, problem.stateless_texts, share, rng
            )[0]
            if settings.max_ram is None
            or compute_state_size(entry.sensor.compile_for_target()) <= settings.max_ram
        ]
        if is_paper:
            return entries
        budget = Budget(budget.seconds_left, share.evaluations).start()
    with enter_search("fitting the dynamics") as (interruption, report_progress):
        entries += DynamicFit(
            problem.recording,
            settings.maxima,
            settings.core,
            settings.max_lag,
            settings.margin,
            budget,
            settings.worker_count,
            lambda: interruption.is_set or search.is_interrupted,
            report_progress,
        ).build_front(problem.initial, rng)
    search.is_interrupted |= interruption.is_set
    errors, costs = [entry.rmse for entry in entries], [entry.cost for entry in entries]
    return [entries[index] for index in topsis.find_pareto_front(errors, costs, MIN_RMSE_GAIN)]
