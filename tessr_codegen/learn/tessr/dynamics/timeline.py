"""Runs concatenated on one time axis, with delays and low-pass filters that reset at each run.

Each run is padded at its start to whole blocks by repeating its first row, which leaves every
filter unchanged. A filter is then one matrix product per block plus a recurrence over the blocks:
several times faster than `lfilter`, and accurate in float32 for any time constant.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.signal import lfilter

from tessr_codegen.ir.types import Array

BLOCK_ROWS = 64
_MIN_DECAY = 1e-12  # smaller factors are zeroed, since subnormal products are slow
_AGES = np.arange(BLOCK_ROWS) - np.arange(BLOCK_ROWS)[:, None]  # result row minus operand row


def compute_decay(time_constant: float, steps: Array | int = 1) -> Array:
    """Return the fraction of a filter's state that remains after `steps`; 0 without a filter."""
    decay = np.exp(-np.asarray(steps) / max(time_constant, 1e-9))
    return np.asarray(np.where(decay < _MIN_DECAY, 0.0, decay))


@dataclass(frozen=True, eq=False)
class BlockFilter:
    """The matrices of one low-pass filter whose output is sampled every `stride` rows."""

    response: Array
    """From a block's rows to its samples. The last sample is the block's last row."""
    state_response: Array
    """From the state before a block to its samples."""
    block_decay: float
    run_decay: Array
    """For each block, the decay from the start of its run to the start of the block."""


class Timeline:
    """Every `step`-th row of the runs `bounds`. Delays and time constants count original rows."""

    def __init__(self, bounds: Sequence[tuple[int, int]], step: int = 1) -> None:
        runs = [np.arange(start, stop, step) for start, stop in bounds]
        paddings = [-len(run) % BLOCK_ROWS for run in runs]
        lengths = np.array([len(run) for run in runs]) + paddings
        self.step = step
        self.rows = np.concatenate(
            [np.pad(run, (count, 0), "edge") for run, count in zip(runs, paddings, strict=True)]
        )
        self.edges: list[int] = [0, *np.cumsum(lengths).tolist()]
        self._run_starts = np.repeat(self.edges[:-1], lengths)
        self._offsets = np.arange(len(self.rows)) - self._run_starts
        self._rows_by_offset = np.argsort(self._offsets, kind="stable")
        self._sorted_offsets = self._offsets[self._rows_by_offset]
        self.is_padding = self._offsets < np.repeat(paddings, lengths)
        self._first_blocks = self._run_starts[::BLOCK_ROWS] // BLOCK_ROWS

    def delay_signal(self, values: Array, delay: float) -> Array:
        """Delay `values` by `delay` rows, interpolating linearly between whole rows."""
        whole, fraction = divmod(delay / self.step, 1.0)
        result = self._shift_signal(values, int(whole))
        if fraction:
            difference = self._shift_signal(values, int(whole) + 1) - result
            return np.asarray(result + np.float32(fraction) * difference)
        return result

    def _shift_signal(self, values: Array, count: int) -> Array:
        if not count:
            return values
        result = np.empty_like(values)
        result[count:] = values[:-count]
        head = self._rows_by_offset[: np.searchsorted(self._sorted_offsets, count)]
        result[head] = values[self._run_starts[head]]
        return result

    def create_filter(self, time_constant: float, stride: int = 1) -> BlockFilter:
        time_constant /= self.step
        powers = compute_decay(time_constant, np.arange(BLOCK_ROWS + 1))
        impulse = np.zeros(2 * BLOCK_ROWS, np.float32)  # a negative age indexes a zero
        impulse[:BLOCK_ROWS] = (1 - powers[1]) * powers[:-1]
        return BlockFilter(
            impulse.take(_AGES[:, stride - 1 :: stride]),
            powers[stride::stride].astype(np.float32),
            float(powers[-1]),
            compute_decay(time_constant, self._offsets[::BLOCK_ROWS]),
        )

    def filter_signal(self, values: Array, time_constant: float) -> Array:
        if not time_constant:
            return values
        filters = [self.create_filter(time_constant)]
        return np.asarray(self.apply_filters(values[None], filters, np.ones(1, np.float32))[0])

    def apply_filters(self, signals: Array, filters: Sequence[BlockFilter], gains: Array) -> Array:
        """Return, for each row of `signals`, the samples of the sum of `gains` times `filters`."""
        blocks = signals.reshape(-1, BLOCK_ROWS)
        response: Any = sum(gain * item.response for gain, item in zip(gains, filters, strict=True))
        stateful = [index for index, item in enumerate(filters) if item.state_response.any()]
        result = blocks @ response
        if stateful:
            ends = np.array([filters[index].response[:, -1] for index in stateful]) @ blocks.T
            ends = ends.reshape(len(stateful), len(signals), -1)
            first_values = signals[:, self._first_blocks * BLOCK_ROWS]
            for position, index in enumerate(stateful):
                item = filters[index]
                states = lfilter([0.0, 1.0], [1.0, -item.block_decay], ends[position])
                states += (first_values - states[:, self._first_blocks]) * item.run_decay
                ends[position] = states
            responses = np.array([gains[k] * filters[k].state_response for k in stateful])
            result += np.dot(ends.reshape(len(stateful), -1).T, responses)
        return np.asarray(result.reshape(len(signals), -1))

    def backpropagate_filter(self, gradient: Array, time_constant: float) -> Array:
        """Return the gradient of a filter's operand, given the `gradient` of its result."""
        if not time_constant:
            return gradient
        decay = float(compute_decay(time_constant / self.step))
        result = np.empty_like(gradient)
        for start, stop in zip(self.edges, self.edges[1:], strict=False):
            result[start:stop] = lfilter([1 - decay], [1, -decay], gradient[start:stop][::-1])[::-1]
            result[start] /= 1 - decay  # the first row is also the initial state
        return result

    def differentiate_filter(self, operand: Array, result: Array, time_constant: float) -> Array:
        """Return the derivative of a filter's `result` by the logarithm of `time_constant`."""
        steps = time_constant / self.step
        factor = np.float32(1 / (steps * -np.expm1(-1 / steps)))
        return np.asarray(factor * self.filter_signal(result - operand, time_constant))
