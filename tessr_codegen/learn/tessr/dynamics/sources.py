"""The signals that a network may delay and filter: the inputs, and terms derived from them."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations_with_replacement, pairwise
from typing import Literal

import numpy as np
import pandas as pd

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import Expression, collect_names
from tessr_codegen.expressions.equations import Equations
from tessr_codegen.ir.types import Array
from tessr_codegen.modeling.oracles.equation import compute_expected_output

_MAX_MAGNITUDE = 1e36  # leaves float32 headroom for the envelope
_MAX_PRODUCT_MAGNITUDE = 1e15
_MAX_PRODUCT_INPUTS = 24
_MIN_RESET_RUNS = 3  # with fewer runs, the time since the reset only identifies the row
_MAX_TREND_CORRELATION = 0.7
_PERTURBATION = 0.3
_MAX_DISCRETE_VALUES = 8  # an input with no more values is a flag or a gear, and is not perturbed


@dataclass(frozen=True)
class Source:
    kind: Literal["input", "product", "integral", "start", "term"]
    """A product is of centred inputs. `start` is 1 in a run's first row and 2 afterwards."""
    inputs: tuple[int, ...] = ()
    term: Expression | None = None
    """The user's expression over the input names."""


@dataclass(frozen=True)
class Statistics:
    mean: float
    scale: float
    low: float
    high: float

    @classmethod
    def from_values(cls, values: Array) -> Statistics:
        values = values[~np.isnan(values)]
        low, high = float(values.min()), float(values.max())
        return cls(float(values.mean()), float(values.std()) if low < high else 1.0, low, high)


class Recording:
    """The training runs. Missing inputs are forward-filled, as in the exported C."""

    def __init__(
        self,
        inputs: pd.DataFrame,
        targets: pd.DataFrame,
        run_starts: Sequence[int],
        period: float | None,
        terms: Sequence[Expression] = (),
    ) -> None:
        self.input_names: list[str] = list(inputs.columns)
        self.output_names: list[str] = list(targets.columns)
        self.period = period
        self.bounds = list(zip(run_starts, [*run_starts[1:], len(inputs)], strict=True))
        self.rows = inputs.to_numpy(np.float64)
        is_missing = np.isnan(self.rows)
        self.targets = np.where(is_missing.any(axis=1), np.nan, targets.to_numpy(np.float64).T)
        self._require_usable(inputs, targets)
        self.input_statistics = [Statistics.from_values(column) for column in self.rows.T]
        self.target_statistics = [Statistics.from_values(column) for column in self.targets]
        if is_missing.any():
            runs = (inputs.iloc[start:stop].ffill().bfill() for start, stop in self.bounds)
            self.rows = pd.concat(runs).fillna(inputs.mean()).to_numpy(np.float64)
        self._terms = terms
        self._original = self  # a perturbed copy takes its statistics from it
        self._statistics: dict[int, Statistics] = {}

    def _require_usable(self, inputs: pd.DataFrame, targets: pd.DataFrame) -> None:
        columns = [*inputs.items(), *targets.items()]
        if (~np.isnan(self.targets)).sum(axis=1).min() < 2:
            name, _ = max(columns, key=lambda item: item[1].isna().sum())
            raise TessrError(
                f'fewer than two rows are complete; "{name}" has the most missing values'
            )
        for name, column in columns:
            if column.abs().max() > _MAX_MAGNITUDE:
                raise TessrError(
                    f'"{name}" exceeds {_MAX_MAGNITUDE:g}, the limit for float32; rescale it'
                )

    @cached_property
    def sources(self) -> list[Source]:
        """The candidates. Constant inputs are excluded, since nothing shows their effect."""
        varying = [
            index
            for index, item in enumerate(self.input_statistics)
            if np.float32(item.low) < np.float32(item.high)
        ]
        moderate = [
            index
            for index in varying
            if 1 / _MAX_PRODUCT_MAGNITUDE
            < self.input_statistics[index].scale
            < _MAX_PRODUCT_MAGNITUDE
        ]
        has_resets = len(self.bounds) >= _MIN_RESET_RUNS
        pairs = combinations_with_replacement(moderate[:_MAX_PRODUCT_INPUTS], 2)
        return [
            *(Source("input", (index,)) for index in varying),
            *(
                Source("term", tuple(map(self.input_names.index, collect_names(term))), term)
                for term in self._terms
            ),
            *(Source("product", pair) for pair in pairs),
            *(Source("integral", (k,)) for k in moderate if has_resets or self._is_balanced(k)),
            *[Source("start")] * (has_resets and bool(varying)),
        ]

    def _is_balanced(self, index: int) -> bool:
        """True if the input's integral rises and falls, as a battery's charge does."""
        total = np.cumsum(self.rows[:, index])
        if not np.ptp(total):
            return False
        return bool(abs(np.corrcoef(total, np.arange(len(total)))[0, 1]) < _MAX_TREND_CORRELATION)

    def compute_source(self, index: int) -> Array:
        """Return the values of `sources[index]` in physical units."""
        source, period = self.sources[index], self.period or 1.0
        if source.kind == "input":
            return np.asarray(self.rows[:, source.inputs[0]])
        if source.kind == "product":
            left, right = (self.rows[:, k] - self.input_statistics[k].mean for k in source.inputs)
            return np.asarray(left * right)
        runs = [self.rows[start:stop] for start, stop in self.bounds]
        if source.term is not None:
            equations = Equations.from_term(source.term, self.input_names)
            equations = Equations(equations.inputs, equations.lines, self.period)
            return np.concatenate(
                [compute_expected_output(equations, r).values[:, 0] for r in runs]
            )
        if source.kind == "start":
            return np.concatenate([np.minimum(np.arange(len(run)) + 1, 2) for run in runs]) * period
        return np.concatenate([np.cumsum(run[:, source.inputs[0]]) for run in runs]) * period

    def create_perturbed_copy(
        self, bounds: Sequence[tuple[int, int]], rng: np.random.Generator
    ) -> Recording:
        """Return a recording of the runs `bounds` twice, the second time with perturbed inputs.

        A perturbation is a fraction of the same input at another time, so it has a realistic
        spectrum but breaks the correlations between inputs. Targets are repeated, and so only mark
        the measured rows. The sources and their statistics stay those of this recording.
        """
        result, runs = copy(self), [np.arange(start, stop) for start, stop in bounds] * 2
        indices = np.concatenate(runs)
        result.rows, result.targets = self.rows[indices], self.targets[:, indices]
        result.bounds = list(pairwise([0, *accumulate(map(len, runs))]))
        result.sources = self.sources
        perturbed = result.rows[len(indices) // 2 :]
        for column, statistics in zip(perturbed.T, self.input_statistics, strict=True):
            if len(pd.unique(column)) > _MAX_DISCRETE_VALUES:
                shifted = np.roll(column, rng.integers(len(column)))
                column += _PERTURBATION * (shifted - statistics.mean)
                np.clip(column, statistics.low, statistics.high, out=column)
        return result

    def get_statistics(self, index: int) -> Statistics:
        if index not in self._statistics:
            statistics = Statistics.from_values(self._original.compute_source(index))
            if self.sources[index].kind == "start":  # its variance is in one row of each run
                statistics = Statistics(
                    statistics.high, statistics.low, statistics.low, statistics.high
                )
            self._statistics[index] = statistics
        return self._statistics[index]
