"""The rows of the front that hold curves, maps and units."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tessr_codegen.cores.operation_costs import estimate_operation_cycles
from tessr_codegen.expressions.ast import Expression, find_used_columns
from tessr_codegen.expressions.declarations import collect_parameters, require_known
from tessr_codegen.expressions.evaluator import evaluate_tree
from tessr_codegen.ir.types import Array
from tessr_codegen.learn import topsis
from tessr_codegen.learn.estimators import subsample_indices, take_until
from tessr_codegen.learn.tessr import overfitting
from tessr_codegen.learn.tessr.constant_fitting import Sample
from tessr_codegen.learn.tessr.front_entry import CostLimits, FrontEntry
from tessr_codegen.learn.tessr.guards import Envelope, round_constants
from tessr_codegen.learn.tessr.pareto_front import measure_entry_cycles
from tessr_codegen.learn.tessr.sensor import Sensor
from tessr_codegen.learn.tessr.tables.candidates import CandidateSearch
from tessr_codegen.learn.tessr.tables.conversion import convert_to_tree
from tessr_codegen.learn.tessr.tables.distillation import Distillation, distil_ensemble
from tessr_codegen.learn.tessr.tables.growth import GrowthLimits
from tessr_codegen.learn.tessr.tables.model import TableModel
from tessr_codegen.learn.tessr.training_data import TrainingData
from tessr_codegen.learn.tessr.workers.task import Budget

REFERENCE_CORE = "cortex-m4f"
_MIN_ROWS = 100
_MIN_ROW_LIMIT, _MAX_ROWS, _ROWS_PER_SECOND = 2000, 25_000, 1500
_ENSEMBLE_FRACTION = 0.35  # of this search's budget
_MAX_START_FRACTION = 0.5  # of the cycle limit, for the equation that the tables extend
_MAX_TABLE_VALUE = 1e35  # float32 interpolation must not overflow
_MIN_RMSE_GAIN = 0.02
_LIMIT_FRACTION = 0.97  # headroom for export options that add code, such as signal structs
_MIN_MODEL_COUNT = 12
_MAX_COMPILATIONS_NEAR_LIMIT = 8
_MIN_USEFUL_COST = (120, 500)  # a smaller budget holds hardly more than an equation
_BUDGETED_FRACTION, _DEFAULT_FRACTION = 0.55, 0.15


@dataclass(frozen=True, eq=False)
class TableSearch:
    training_data: TrainingData
    envelope: Envelope
    limits: CostLimits
    core: str | None
    """If None, no row is compiled."""

    @property
    def budget_fraction(self) -> float:
        """The fraction of the fit's seconds or evaluations that this search takes."""
        sample = self.training_data.final_sample
        if sample.row_count < _MIN_ROWS or not len(sample.columns) or not sample.variance:
            return 0.0
        return _BUDGETED_FRACTION if self.is_budgeted else _DEFAULT_FRACTION

    @property
    def is_budgeted(self) -> bool:
        """True if `limits` are set, and high enough for tables."""
        has_room = np.all(self._limit_costs / self._cost_scale >= _MIN_USEFUL_COST)
        return self.limits.is_set and bool(has_room)

    def extend_front(
        self,
        equations: Sequence[FrontEntry],
        budget: Budget,
        rng: np.random.Generator,
        deadline: float,
        is_interrupted: Callable[[], bool],
    ) -> list[FrontEntry]:
        """Return entries with tables that improve on the front `equations`."""
        max_rows = np.clip(_ROWS_PER_SECOND * budget.seconds_left, _MIN_ROW_LIMIT, _MAX_ROWS)
        sample, base = (
            _subsample_rows(self.training_data.final_sample, int(max_rows)),
            equations[-1],
        )
        max_start_cycles = _MAX_START_FRACTION * self._limit_costs[0]
        start = ([e for e in equations if (e.cycles or 0) <= max_start_cycles] or equations[:1])[-1]
        parts = _split_sum(start.tree)
        with budget.lend_fraction(_ENSEMBLE_FRACTION) as share:
            distillation = distil_ensemble(
                sample, base, [*parts, *_split_sum(base.tree)], share, rng, is_interrupted
            )
        # Only the whole equation is proven monotone, so its terms then share one weight.
        parts = [start.tree] if parts and sample.constraint else parts
        limits = GrowthLimits(*(self._limit_costs / self._cost_scale).tolist())
        search = CandidateSearch(distillation, sample.columns, limits, rng, is_interrupted)
        entries, estimates = [], []
        for model in take_until(search.find_models(parts, budget), deadline, _MIN_MODEL_COUNT):
            if entry := self._create_entry(model, distillation, base):
                entries.append(entry)
                estimates.append(model.cost * self._cost_scale)
        if not entries:
            return []
        return self._select_entries(entries, np.array(estimates), equations, deadline)

    @property
    def _limit_costs(self) -> Array:
        limits = [self.limits.cycles or math.inf, self.limits.flash or math.inf]
        return _LIMIT_FRACTION * np.array(limits)

    def _is_within_margin(self, entry: FrontEntry) -> bool:
        return bool(np.all(np.array([entry.cycles, entry.flash]) <= self._limit_costs))

    @property
    def _cost_scale(self) -> Array:
        """The factors from `estimate_cost` to the cycles and bytes of `core`."""
        own, reference = (
            sum(estimate_operation_cycles(core, op, "float32") for op in ("add", "mul", "load"))
            for core in (self.core or REFERENCE_CORE, REFERENCE_CORE)
        )
        return np.array([own / reference, 1])

    def _create_entry(
        self, model: TableModel, distillation: Distillation, base: FrontEntry
    ) -> FrontEntry | None:
        """Return an entry whose error is that of `base`, scaled by their estimates' ratio."""
        sample = distillation.sample
        tree = round_constants(convert_to_tree(model, self.training_data, sample))
        ratio = distillation.estimate_error(evaluate_tree(tree, sample.columns_float32))
        ratio /= distillation.equation_error
        tables = (require_known(table).values for table in collect_parameters([tree]))
        if not ratio < math.inf or any(np.abs(v).max() > _MAX_TABLE_VALUE for v in tables):
            return None
        return FrontEntry(
            tree,
            Sensor.from_tree(tree, self.training_data, self.envelope),
            1 - (1 - base.r2) * ratio,
            base.rmse * math.sqrt(ratio),
            base.effective_sample_size,
            base_size=base.size,
        )

    def _select_entries(
        self,
        entries: Sequence[FrontEntry],
        estimates: Array,
        equations: Sequence[FrontEntry],
        deadline: float,
    ) -> list[FrontEntry]:
        base = ([entry for entry in equations if self.limits.is_met_by(entry)] or equations[:1])[-1]
        base_error, *errors = overfitting.compute_penalized_rmse([base, *entries], equations)
        useful = [k for k, error in enumerate(errors) if error < (1 - _MIN_RMSE_GAIN) * base_error]
        spaced = [
            useful[index]
            for index in topsis.find_pareto_front(
                [errors[k] for k in useful], estimates[useful, 0], _MIN_RMSE_GAIN
            )
        ]
        if (core := self.core) is None:
            return [replace(entries[k], estimated_cycles=round(estimates[k, 0])) for k in spaced]

        # Compile the best model that the estimates allow, and correct the estimates by the result.
        measured: dict[int, FrontEntry] = {}
        correction = np.full(2, 0.9)
        for _ in range(_MAX_COMPILATIONS_NEAR_LIMIT if self.limits.is_set else 0):
            allowed = [
                k
                for k in useful
                if (
                    self._is_within_margin(measured[k])
                    if k in measured
                    else np.all(estimates[k] * correction <= self._limit_costs)
                )
            ]
            if (best := min(allowed, key=errors.__getitem__, default=None)) in (None, *measured):
                break
            assert best is not None
            entry = measured[best] = measure_entry_cycles(entries[best], self.training_data, core)
            correction = np.array([entry.cycles, entry.flash]) / estimates[best]
            if time.monotonic() > deadline and self._is_within_margin(entry):
                break
        for index in take_until(reversed(spaced), deadline, 0):
            if index not in measured:
                measured[index] = measure_entry_cycles(entries[index], self.training_data, core)
        return [
            e for e in measured.values() if self._is_within_margin(e) == self.limits.is_met_by(e)
        ]


def _split_sum(tree: Expression) -> list[Expression]:
    """Return the terms of the sum `tree` that are not constant, without their weights."""
    is_scaled = tree.op == "mul" and any(arg.op == "const" for arg in tree.args)
    if is_scaled or tree.op in ("add", "sub", "neg"):
        return [part for arg in tree.args for part in _split_sum(arg)]
    return [tree] if find_used_columns(tree) else []


def _subsample_rows(sample: Sample, max_rows: int) -> Sample:
    rows = np.union1d(subsample_indices(sample.row_count, max_rows), sample.block_edges[:-1])
    return replace(
        sample,
        columns=sample.columns[:, rows],
        target=sample.target[rows],
        block_edges=tuple(np.searchsorted(rows, sample.block_edges).tolist()),
    )
