"""Selection of delays and filters by recursive elimination, within a cycle and RAM budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import lightgbm
import numpy as np
import pandas as pd

from tessr_codegen.cores.operation_costs import estimate_operation_cycles
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.state.layout import compute_state_size
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.estimators import create_inner_folds, subsample_indices
from tessr_codegen.learn.history.transformer import (
    PARAMETER_BY_FUNCTION,
    HistoryFeature,
    HistoryFeatures,
)
from tessr_codegen.learn.training import TrainingTask
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.transforms.expand_filters import expand_filters
from tessr_codegen.transforms.float32 import convert_to_float32

DEFAULT_MAX_LAG = 64
_TIME_CONSTANTS = (4, 16, 64, 256, 1024, 4096)
_MAX_FEATURES = 48
_FOLD_COUNT = 3
_LOSS_TOLERANCE = 1.02
"""The smallest set is chosen whose validation loss is within this factor of the lowest."""
_MAX_CELLS = 600_000
_CELLS_PER_SECOND = 20_000
_MIN_ROWS = 500
_BOOSTER_PARAMETERS = {
    "num_iterations": 60,
    "learning_rate": 0.15,
    "num_leaves": 15,
    "min_data_in_leaf": 10,
    "max_bin": 63,
    "feature_fraction": 0.7,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}


@dataclass(frozen=True)
class HistoryBudget:
    """Limits on the delays and filters alone, in float32."""

    max_lag: int = DEFAULT_MAX_LAG
    max_ram: float = math.inf
    max_cycles: float = math.inf
    core: str = "cortex-m4f"

    def is_met_by(self, history: HistoryFeatures) -> bool:
        program = _compile_history(history)
        cycles = _estimate_cycles(program, self.core)
        return compute_state_size(program) <= self.max_ram and cycles <= self.max_cycles


def get_run_labels(task: TrainingTask) -> Array:
    return np.searchsorted([run.start for run in task.runs], np.arange(len(task.target)), "right")


def select_history(
    task: TrainingTask, budget: HistoryBudget, seconds: float | None
) -> HistoryFeatures:
    """Return a fitted transformer with the features that lower the cross-validated loss.

    A small LightGBM model ranks and scores them. `seconds` sets the number of rows that it sees.
    """
    run_length = max((run.stop - run.start for run in task.runs), default=len(task.target))
    delays = {budget.max_lag, *(2**n for n in range(budget.max_lag.bit_length()))}
    candidates = HistoryFeatures(
        sorted(delay for delay in delays if delay < run_length),
        [steps for steps in _TIME_CONSTANTS if steps < run_length],
    ).fit(task.inputs)
    cell_count = min(_MAX_CELLS, _CELLS_PER_SECOND * (seconds or math.inf))
    scorer = _FeatureScorer(task, candidates, int(cell_count))
    ranked, results = scorer.rank_features(candidates.features_)[1], []
    size = min(_MAX_FEATURES, len(ranked))
    while True:
        features = _take_within_budget(task, ranked, size, budget)
        loss, ranked = scorer.rank_features(features)
        results.append((loss, features))
        if not features:
            break
        size = len(features) * 2 // 3 if len(features) > 8 else len(features) // 2
    max_loss = _LOSS_TOLERANCE * min(loss for loss, _ in results)
    return _create_history(task, [f for loss, f in results if loss <= max_loss][-1])


def estimate_history_cycles(history: HistoryFeatures, core: str) -> int:
    return _estimate_cycles(_compile_history(history), core)


class _FeatureScorer:
    def __init__(self, task: TrainingTask, candidates: HistoryFeatures, cell_count: int) -> None:
        self._input_count = task.inputs.shape[1]
        self._columns = {f: k for k, f in enumerate(candidates.features_, self._input_count)}
        rows = np.flatnonzero(task.target.notna())
        row_count = max(cell_count // (self._input_count + len(self._columns)), _MIN_ROWS)
        rows = rows[subsample_indices(len(rows), row_count)]
        columns = candidates.iterate_columns(task.inputs.to_numpy(), get_run_labels(task))
        self._inputs = np.column_stack([column[rows] for column in columns])
        self._parameters = _BOOSTER_PARAMETERS | {"seed": task.seed, "objective": "regression"}
        target, classes = task.target.to_numpy()[rows], None
        if task.is_classification:
            self._target = classes = pd.factorize(target)[0]
            self._parameters |= {"objective": "multiclass", "num_class": max(classes.max() + 1, 2)}
        else:
            self._target = target - target.mean()  # LightGBM keeps its target in float32
        groups = None if task.groups is None else task.groups[rows]
        self._splits = create_inner_folds(len(rows), _FOLD_COUNT, classes, groups)

    def rank_features(
        self, features: Sequence[HistoryFeature]
    ) -> tuple[float, list[HistoryFeature]]:
        """Return the validation loss with `features`, and the features by descending gain."""
        columns = [*range(self._input_count), *(self._columns[feature] for feature in features)]
        inputs, gains, loss = self._inputs[:, columns], np.zeros(len(columns)), 0.0
        for train, test in self._splits:
            dataset = lightgbm.Dataset(inputs[train], self._target[train])
            booster = lightgbm.train(self._parameters, dataset)
            gains += booster.feature_importance("gain")
            predicted = np.asarray(booster.predict(inputs[test], num_threads=1))
            if predicted.ndim == 2:  # the Brier score
                predicted[np.arange(len(test)), self._target[test]] -= 1
            else:
                predicted -= self._target[test]
            loss += float(np.square(predicted).sum())
        order = np.argsort(-gains[self._input_count :], kind="stable")
        return loss, [features[index] for index in order]


def _take_within_budget(
    task: TrainingTask, ranked: Sequence[HistoryFeature], size: int, budget: HistoryBudget
) -> list[HistoryFeature]:
    """Return up to `size` of the `ranked` features, skipping any that would exceed `budget`."""
    if budget.is_met_by(_create_history(task, ranked[:size])):
        return list(ranked[:size])
    features: list[HistoryFeature] = []
    for feature in ranked[: 2 * _MAX_FEATURES]:
        if len(features) < size and budget.is_met_by(_create_history(task, [*features, feature])):
            features.append(feature)
    return features


def _create_history(task: TrainingTask, features: Sequence[HistoryFeature]) -> HistoryFeatures:
    parameters: dict[str, dict[str, list[float]]] = {"delays": {}, "time_constants": {}}
    for index, function, constant in sorted(features):
        by_name = parameters[PARAMETER_BY_FUNCTION[function]]
        by_name.setdefault(task.inputs.columns[index], []).append(int(constant))
    history = HistoryFeatures(parameters["delays"], parameters["time_constants"])
    return history.fit(task.inputs[:1])


def _compile_history(history: HistoryFeatures) -> Program:
    return expand_filters(convert_to_float32(history.to_model(ImportOptions()).build_program()))


def _estimate_cycles(program: Program, core: str) -> int:
    operations = [
        (node.op, program.nodes[node.args[0]].type.value) for node in program.nodes if node.args
    ]
    operations += [("load", "int32"), ("store", "int32")] * len(program.state)
    return sum(estimate_operation_cycles(core, op, dtype) for op, dtype in operations)
