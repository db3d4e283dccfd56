"""A network's simulated signals and errors on a sample."""

from functools import partial

import numpy as np

from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.dynamics.network import MAX_EXPONENT, Network
from tessr_codegen.learn.tessr.dynamics.sample import SequenceSample

_SERIES_CURVATURE = 1e-3  # below it, the exact derivative cancels in float32


class Simulation:
    """All signals are float32 matrices with one row per signal and one column per time step."""

    def __init__(self, network: Network, sample: SequenceSample) -> None:
        self.network, self.sample = network, sample
        timeline, count = sample.timeline, network.feature_count
        self.signals = np.empty((count + network.unit_count, len(timeline.rows)), np.float32)
        self.features, units = self.signals[:count], self.signals[count:]
        sample.run_tasks(partial(self._fill_feature, index) for index in range(count))
        np.matmul(network.hidden.astype(np.float32), self.features, out=units)
        for unit, bias in zip(units, network.biases.tolist(), strict=True):
            unit += bias
            unit /= np.abs(unit) + 1
        self.channel_operands = network.readout.astype(np.float32) @ self.signals
        taus = network.channel_taus.tolist()
        self.channels = list(map(timeline.filter_signal, self.channel_operands, taus, strict=True))
        self.outputs = np.repeat(network.offsets[:, None].astype(np.float32), units.shape[1], 1)
        self.link_slopes: dict[int, Array] = {}
        """exp(curvature*z) of each channel that has a curvature; `channels` holds z."""
        for index, output in enumerate(network.channel_outputs):
            self.outputs[output] += self._apply_link(index)
        self.residuals = (self.outputs - sample.targets) * sample.is_measured
        self.errors = np.square(self.residuals).sum(axis=1, dtype=np.float64) / sample.counts
        """The mean squared error of each output."""

    def delay_source(self, index: int) -> Array:
        """Return the operand of the filter of feature `index`."""
        source = self.sample.get_source(int(self.network.sources[index]))
        return self.sample.timeline.delay_signal(source, float(self.network.delays[index]))

    def differentiate_link(self, channel: int) -> Array:
        """Return the derivative of the result of `channel` by its curvature."""
        values, curvature = self.channels[channel], float(self.network.curvatures[channel])
        if abs(curvature) < _SERIES_CURVATURE:
            return np.asarray(values * values / 2)
        slope = self.link_slopes[channel]
        return np.asarray((values * slope - np.expm1(curvature * values) / curvature) / curvature)

    def _apply_link(self, channel: int) -> Array:
        if not (curvature := float(self.network.curvatures[channel])):
            return self.channels[channel]
        growth = np.expm1(np.minimum(curvature * self.channels[channel], MAX_EXPONENT))
        self.link_slopes[channel] = growth + 1
        return np.asarray(growth / curvature)

    def _fill_feature(self, index: int) -> None:
        tau = float(self.network.feature_taus[index])
        self.features[index] = self.sample.timeline.filter_signal(self.delay_source(index), tau)
