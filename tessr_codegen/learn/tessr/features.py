"""The columns that an equation may use: inputs, their delayed values and low-pass filters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tessr_codegen.ir.state.filters import Filter
from tessr_codegen.ir.types import Array

MAX_LAG = 256
_DELAYS = (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256)
_TIME_CONSTANTS = (2, 4, 8, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Feature:
    name: str
    input_index: int
    """The index of the input that the feature is computed from."""
    delay: int = 0
    time_constant: int = 0
    """In rows. Each step updates the filter by (input - filter) / time_constant."""

    @property
    def filter(self) -> Filter | None:
        if self.time_constant:
            return Filter("lowpass", gain=1 / self.time_constant)
        return Filter("delay", self.delay) if self.delay else None

    @property
    def warm_up(self) -> int:
        return self.filter.warm_up if self.filter else 0

    def compute_values(self, inputs: Array, rows: Array, run_starts: Sequence[int] = (0,)) -> Array:
        """Return the feature at the `rows` of `inputs`. Missing values are forward-filled."""
        if self.filter is None:
            return np.asarray(inputs[rows, self.input_index])
        runs = np.split(inputs[:, self.input_index], list(run_starts[1:]))
        filled = (pd.Series(run).ffill().bfill().to_numpy() for run in runs)
        return np.asarray(np.concatenate(list(map(self.filter.compute_results, filled)))[rows])


def create_candidate_features(
    names: Sequence[str], input_indices: Sequence[int], max_lag: int
) -> list[Feature]:
    """Return the inputs at `input_indices`, then their delays and filters up to `max_lag`."""
    stateful_features = [
        feature
        for input_index in input_indices
        for feature in (
            *(Feature(f"{names[input_index]}_lag{k}", input_index, delay=k) for k in _DELAYS),
            *(
                Feature(f"{names[input_index]}_lowpass{k}", input_index, 0, k)
                for k in _TIME_CONSTANTS
            ),
        )
        if feature.delay + feature.time_constant <= max_lag and feature.name not in names
    ]
    return [
        Feature(names[input_index], input_index) for input_index in input_indices
    ] + stateful_features
