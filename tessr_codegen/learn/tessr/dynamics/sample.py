"""The standardised rows on which a network is fitted, and their validation folds."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from copy import copy
from functools import lru_cache

import numpy as np

from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.dynamics.sources import Recording
from tessr_codegen.learn.tessr.dynamics.timeline import BLOCK_ROWS, Timeline
from tessr_codegen.learn.tessr.guards import OUTPUT_MARGIN

FOLD_COUNT = 4
_MIN_JACOBIAN_SAMPLES = 5000
_MIN_SELECTED_RUNS = 8
_MIN_THREADED_ROWS = 20_000
_CACHE_CELLS = 30_000_000


class SequenceSample:
    """About `max_rows` rows at most: evenly spaced whole runs, decimated if still too long."""

    def __init__(
        self, recording: Recording, max_rows: int, executor: Executor | None = None
    ) -> None:
        self.recording = recording
        has_target = ~np.isnan(recording.targets)
        bounds = [(a, b) for a, b in recording.bounds if has_target[:, a:b].any()]
        row_count = sum(max(stop - start, BLOCK_ROWS) for start, stop in bounds)
        run_count = min(max(len(bounds) * max_rows // row_count, _MIN_SELECTED_RUNS), len(bounds))
        selected = [bounds[k * len(bounds) // run_count] for k in range(run_count)]
        if not all(any(row[a:b].any() for a, b in selected) for row in has_target):
            selected = bounds
        step = max(round(sum(stop - start for start, stop in selected) / max_rows), 1)
        self.is_complete = step == 1 and len(selected) == len(bounds)
        self.timeline = timeline = Timeline(selected, step)
        self._executor = executor if len(timeline.rows) >= _MIN_THREADED_ROWS else None
        self.bounds = selected
        self.row_count = sum(stop - start for start, stop in selected)
        self.longest_run = max(stop - start for start, stop in selected)

        targets = np.array([self._select_targets(values) for values in recording.targets])
        statistics = np.array([(item.mean, item.scale) for item in recording.target_statistics])
        standardized = (targets - statistics[:, :1]) / statistics[:, 1:]
        self.targets = np.nan_to_num(standardized).astype(np.float32)

        ratio = max(len(timeline.rows) // _MIN_JACOBIAN_SAMPLES, 1)
        self.stride = min(1 << (ratio.bit_length() - 1), BLOCK_ROWS)
        """The rows per Jacobian sample."""
        self._set_measured(~np.isnan(targets) & ~timeline.is_padding)
        cache_size = max(_CACHE_CELLS // len(timeline.rows), 24)
        self.get_source = lru_cache(cache_size)(self._compute_source)

    def run_tasks[T](self, tasks: Iterable[Callable[[], T]]) -> list[T]:
        """Call independent `tasks`, on threads if the arrays are long enough to gain from it."""
        if self._executor is None:
            return [task() for task in tasks]
        return [future.result() for future in list(map(self._executor.submit, tasks))]

    def copy_without_threads(self) -> SequenceSample:
        """Return a copy for use within a task, which must not wait for its own executor."""
        result = copy(self)
        result._executor = None
        return result

    def replace_targets(self, targets: Array) -> SequenceSample:
        """Return a copy with the standardised `targets` on its measured rows."""
        result = copy(self)
        result.targets = targets
        return result

    def clamp_outputs(self, outputs: Array) -> Array:
        """Clamp `outputs` to the measured targets' ranges, widened as in the final equation."""
        is_measured = self.is_measured > 0
        low = self.targets.min(axis=1, where=is_measured, initial=np.inf, keepdims=True)
        high = self.targets.max(axis=1, where=is_measured, initial=-np.inf, keepdims=True)
        margin = OUTPUT_MARGIN * (high - low)
        return np.asarray(np.clip(outputs, low - margin, high + margin))

    def _select_targets(self, values: Array) -> Array:
        """Return `values` on the timeline. Where one is missing, take that of a skipped row."""
        rows, edges = self.timeline.rows, self.timeline.edges
        result, last_rows = values[rows], np.repeat(rows[np.array(edges[1:]) - 1], np.diff(edges))
        for offset in range(1, self.timeline.step):
            limits = np.minimum(rows + offset, last_rows)
            result = np.where(np.isnan(result), values[limits], result)
        return np.asarray(result)

    def _set_measured(self, mask: Array) -> None:
        self.is_measured = mask.astype(np.float32)
        self.counts = mask.sum(axis=1)
        self.sample_counts = mask.reshape(len(mask), -1, self.stride).sum(axis=2)
        """The measured rows that each Jacobian sample represents, by output."""

    def split_folds(self) -> list[tuple[SequenceSample, Array]]:
        """Return FOLD_COUNT pairs: this sample without a fold's targets, and the fold's mask.

        A fold is whole runs if there are enough, or else a contiguous block. The latest is first.
        """
        is_measured, edges = self.is_measured > 0, self.timeline.edges
        runs = np.repeat(np.arange(len(edges) - 1)[::-1], np.diff(edges))
        folds = np.broadcast_to(runs % FOLD_COUNT, is_measured.shape)
        if not all((is_measured & (folds == k)).any(axis=1).all() for k in range(FOLD_COUNT)):
            later_counts = self.counts[:, None] - np.cumsum(is_measured, axis=1)
            folds = later_counts * FOLD_COUNT // self.counts[:, None]
        pairs = []
        for index in range(FOLD_COUNT):
            if (held_out := is_measured & (folds == index)).any(axis=1).all():
                training = self.copy_without_threads()
                training._set_measured(is_measured & ~held_out)
                pairs.append((training, held_out))
        return pairs

    def _compute_source(self, index: int) -> Array:
        statistics = self.recording.get_statistics(index)
        values = self.recording.compute_source(index)[self.timeline.rows]
        # On perturbed inputs a source can leave its range, and the equation then clamps it.
        margin = OUTPUT_MARGIN * (statistics.high - statistics.low)
        values = np.fmax(np.fmin(values, statistics.high + margin), statistics.low - margin)
        return np.asarray((values - statistics.mean) / statistics.scale, np.float32)
