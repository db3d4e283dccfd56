"""The exact gradient of a simulation's squared error, and its sampled Jacobian."""

from collections import defaultdict
from functools import partial

import numpy as np

from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.dynamics.simulation import Simulation

_BATCH_CELLS = 1 << 18  # of the products filtered at once, so that they stay in the cache


class Linearization:
    """The derivatives by the parameters in the flat `mask`, of half of `weights` @ errors.

    `gradient` is over all rows. `jacobian` is parameters by outputs by samples, scaled so that its
    Gram matrix estimates the Gauss-Newton Hessian. Time constants are logarithmic.
    """

    def __init__(self, simulation: Simulation, mask: Array, weights: Array) -> None:
        network, sample = simulation.network, simulation.sample
        self._simulation, self._network, self._timeline = simulation, network, sample.timeline
        self._stride = sample.stride
        self._mask = network.split_vector(mask)
        self._positions = network.split_vector(np.cumsum(mask) - 1)
        self._hidden = network.hidden.astype(np.float32)
        self._readout = network.readout.astype(np.float32)
        self._unit_gains = np.eye(len(self._readout), dtype=np.float32)
        self._slopes = np.abs(simulation.signals[network.feature_count :])
        np.square(np.subtract(1, self._slopes, out=self._slopes), out=self._slopes)
        self._filters = [
            sample.timeline.create_filter(tau, sample.stride) for tau in network.channel_taus
        ]
        self._sampled_slopes = {
            channel: np.sqrt(np.square(slope).reshape(-1, sample.stride).mean(axis=1))
            for channel, slope in simulation.link_slopes.items()
        }
        scales = (weights / sample.counts)[:, None]
        self._output_gradients = simulation.residuals * scales.astype(np.float32)
        self._channel_gradients = np.empty_like(simulation.channel_operands)
        self.gradient = np.zeros(np.count_nonzero(mask))
        self.jacobian = np.zeros((len(self.gradient), *sample.sample_counts.shape), np.float32)
        for output, row in enumerate(self._positions.offsets):
            self.gradient[row] = self._output_gradients[output].sum()
            self.jacobian[row, output] = 1
        # Each task fills its own rows. The later ones read the channels' gradients.
        sample.run_tasks(partial(self._fill_channel, k) for k in range(len(self._filters)))
        timed = np.flatnonzero(self._mask.delays | self._mask.feature_taus)
        units = np.flatnonzero(self._mask.biases)
        sample.run_tasks(
            [
                *(partial(self._fill_timings, part) for part in self._split_batches(timed, 4)),
                *(partial(self._fill_unit, int(unit)) for unit in units),
            ]
        )
        self.jacobian *= np.sqrt(sample.sample_counts * scales).astype(np.float32)

    def _split_batches(self, indices: Array, min_size: int = 2) -> list[Array]:
        size = max(_BATCH_CELLS // len(self._timeline.rows), min_size)
        return [indices[start : start + size] for start in range(0, len(indices), size)]

    def _add_samples(self, rows: Array, signals: Array, gains: Array) -> None:
        """Add to `rows` the response of the outputs to `signals`, times `gains` by channel."""
        groups = defaultdict[tuple[int, int | None], list[int]](list)
        for channel in np.flatnonzero(gains).tolist():
            link = channel if channel in self._sampled_slopes else None
            groups[self._network.channel_outputs[channel], link].append(channel)
        for (output, link), channels in groups.items():
            filters = [self._filters[channel] for channel in channels]
            samples = self._timeline.apply_filters(signals, filters, gains[channels])
            if link is not None:
                samples *= self._sampled_slopes[link]
            self.jacobian[rows, output] += samples

    def _fill_channel(self, channel: int) -> None:
        simulation, timeline = self._simulation, self._timeline
        output = self._network.channel_outputs[channel]
        tau = float(self._network.channel_taus[channel])
        slope = simulation.link_slopes.get(channel, 1)
        gradient = timeline.backpropagate_filter(self._output_gradients[output] * slope, tau)
        self._channel_gradients[channel] = gradient
        for batch in self._split_batches(np.flatnonzero(self._mask.readout[channel])):
            rows, signals = self._positions.readout[channel, batch], simulation.signals[batch]
            self.gradient[rows] = signals @ gradient
            self._add_samples(rows, signals, self._unit_gains[channel])
        if self._mask.channel_taus[channel]:
            derivative = timeline.differentiate_filter(
                simulation.channel_operands[channel], simulation.channels[channel], tau
            )
            self._fill_row(self._positions.channel_taus[channel], output, derivative * slope)
        if self._mask.curvatures[channel]:
            derivative = simulation.differentiate_link(channel)
            self._fill_row(self._positions.curvatures[channel], output, derivative)

    def _fill_row(self, row: int, output: int, derivative: Array) -> None:
        self.gradient[row] = self._output_gradients[output] @ derivative
        self.jacobian[row, output] = derivative[self._stride - 1 :: self._stride]

    def _fill_unit(self, unit: int) -> None:
        """Fill the rows of the bias and the weights of `unit`."""
        gains, slope = self._readout[:, self._network.feature_count + unit], self._slopes[unit]
        gradient = gains @ self._channel_gradients

        def fill_rows(rows: Array, derivatives: Array) -> None:
            self.gradient[rows] = derivatives @ gradient
            self._add_samples(rows, derivatives, gains)

        fill_rows(self._positions.biases[[unit]], slope[None])
        for batch in self._split_batches(np.flatnonzero(self._mask.hidden[unit])):
            derivatives = self._simulation.features[batch]
            derivatives *= slope
            fill_rows(self._positions.hidden[unit, batch], derivatives)

    def _fill_timings(self, features: Array) -> None:
        """Fill the rows of the delays and time constants of `features`."""
        simulation, timeline, count = self._simulation, self._timeline, self._network.feature_count
        rows, owners, derivatives = [], [], []
        for index in features.tolist():
            values = simulation.features[index]
            if self._mask.delays[index]:
                rows.append(self._positions.delays[index])
                owners.append(index)
                earlier = timeline.delay_signal(values, timeline.step)
                derivatives.append((earlier - values) / timeline.step)
            if self._mask.feature_taus[index]:
                rows.append(self._positions.feature_taus[index])
                owners.append(index)
                operand, tau = simulation.delay_source(index), self._network.feature_taus[index]
                derivatives.append(timeline.differentiate_filter(operand, values, float(tau)))
        for channel, readout in enumerate(self._readout):
            if not readout.any():
                continue
            products = (self._hidden.T[owners] * readout[count:]) @ self._slopes
            products += readout[owners, None]
            for product, derivative in zip(products, derivatives, strict=True):
                product *= derivative
            self.gradient[rows] += products @ self._channel_gradients[channel]
            self._add_samples(np.array(rows), products, self._unit_gains[channel])
