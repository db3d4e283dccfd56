"""The structure and the constants of a dynamic model, in standardised units and rows.

feature = lowpass(delay(source))
unit    = softsign(bias + hidden @ features)
channel = link(lowpass(readout @ (features, units)))
output  = offset + the sum of its channels

link(z) = (exp(curvature*z) - 1)/curvature, which is z for a curvature of 0.
"""

from dataclasses import dataclass, replace

import numpy as np

from tessr_codegen.ir.types import Array

PARAMETER_FIELDS = (
    "hidden",
    "biases",
    "readout",
    "offsets",
    "delays",
    "feature_taus",
    "channel_taus",
    "curvatures",
)
"""The order of the flat parameter vector."""
MIN_TIME_CONSTANT = 0.25
"""A filter this fast is within 2% of its operand after one row, and is removed."""
MAX_EXPONENT = 12.0
"""Bounds curvature*z, so that a rejected optimizer step cannot overflow float32."""


@dataclass(frozen=True, eq=False)
class Network:
    """A weight or curvature of 0 is absent, and so is a filter whose time constant is 0."""

    sources: Array
    """The source index of each feature."""
    delays: Array
    feature_taus: Array
    hidden: Array
    """Units by features."""
    biases: Array
    channel_outputs: Array
    """The output index of each channel."""
    channel_taus: Array
    readout: Array
    """Channels by features, then units."""
    offsets: Array
    curvatures: Array
    """One for each channel."""

    @classmethod
    def create_constant(cls, output_count: int) -> Network:
        indices, vector, matrix = np.zeros(0, int), np.zeros(0), np.zeros((0, 0))
        offsets = np.zeros(output_count)
        return cls(
            indices, vector, vector, matrix, vector, indices, vector, matrix, offsets, vector
        )

    @property
    def feature_count(self) -> int:
        return len(self.sources)

    @property
    def unit_count(self) -> int:
        return len(self.biases)

    def flatten_parameters(self) -> Array:
        return np.concatenate([getattr(self, name).ravel() for name in PARAMETER_FIELDS])

    def split_vector(self, vector: Array) -> Network:
        """Return this structure with views of the flat `vector` as its parameters."""
        fields, start = {}, 0
        for name in PARAMETER_FIELDS:
            template = getattr(self, name)
            fields[name] = vector[start : start + template.size].reshape(template.shape)
            start += template.size
        return replace(self, **fields)

    def create_mask(self, *, with_delays: bool = False) -> Array:
        """Return which elements of the flat vector are fitted."""
        vector = self.flatten_parameters() != 0
        mask = self.split_vector(vector)
        mask.biases[:], mask.offsets[:], mask.delays[:] = True, True, with_delays
        return np.asarray(vector)

    def apply_step(self, step: Array, max_delay: float, max_tau: float) -> Network:
        """Add the flat `step`, whose elements for time constants are logarithmic."""
        change, result = (
            self.split_vector(step),
            self.split_vector(self.flatten_parameters() + step),
        )

        def scale_taus(taus: Array, logarithms: Array) -> Array:
            scaled = taus * np.exp(np.clip(logarithms, -1.5, 1.5))
            return np.asarray(np.where(taus > 0, np.clip(scaled, MIN_TIME_CONSTANT, max_tau), 0.0))

        return replace(
            result,
            delays=np.clip(result.delays, 0, max_delay),
            feature_taus=scale_taus(self.feature_taus, change.feature_taus),
            channel_taus=scale_taus(self.channel_taus, change.channel_taus),
        )

    def add_features(self, sources: Array, delays: Array, taus: Array) -> Network:
        return replace(
            self,
            sources=np.append(self.sources, sources).astype(int),
            delays=np.append(self.delays, delays),
            feature_taus=np.append(self.feature_taus, taus),
            hidden=np.pad(self.hidden, ((0, 0), (0, len(sources)))),
            readout=np.insert(self.readout, [self.feature_count] * len(sources), 0.0, axis=1),
        )

    def add_units(self, hidden: Array, biases: Array) -> Network:
        return replace(
            self,
            hidden=np.vstack([self.hidden, hidden]),
            biases=np.append(self.biases, biases),
            readout=np.pad(self.readout, ((0, 0), (0, len(biases)))),
        )

    def add_channel(self, output: int, tau: float) -> Network:
        return replace(
            self,
            channel_outputs=np.append(self.channel_outputs, output),
            channel_taus=np.append(self.channel_taus, tau),
            curvatures=np.append(self.curvatures, 0.0),
            readout=np.pad(self.readout, ((0, 1), (0, 0))),
        )

    def remove_unused(self) -> Network:
        """Remove the features, units and channels that reach no output, and fold constant units."""
        count = self.feature_count
        is_read = self.readout.any(axis=0)
        units = is_read[count:] & self.hidden.any(axis=1)
        features = is_read[:count] | self.hidden[units].any(axis=0)
        readout = self.readout[:, np.append(features, units)]
        channels = readout.any(axis=1)
        constants = self.readout[:, count:] @ (~units * self.biases / (1 + np.abs(self.biases)))
        # link(z + constant) = link(constant) + slope*link(z), and the slope moves into z.
        slopes = np.exp(np.clip(self.curvatures * constants, -MAX_EXPONENT, MAX_EXPONENT))
        shifts = np.divide(slopes - 1, self.curvatures, out=constants, where=self.curvatures != 0)
        return Network(
            self.sources[features],
            self.delays[features],
            self.feature_taus[features],
            self.hidden[units][:, features],
            self.biases[units],
            self.channel_outputs[channels],
            self.channel_taus[channels],
            (readout * slopes[:, None])[channels],
            self.offsets + np.bincount(self.channel_outputs, shifts, len(self.offsets)),
            (self.curvatures / slopes)[channels],
        )

    def round_delays(self) -> Network:
        """Round the delays to whole rows, remove idle filters, and merge equal features."""
        taus = self.feature_taus * (self.feature_taus > MIN_TIME_CONSTANT)
        timings = np.column_stack([self.sources, np.rint(self.delays), taus])
        features, indices = np.unique(timings, axis=0, return_inverse=True)
        merge = np.eye(len(features))[indices]
        direct, units = np.hsplit(self.readout, [self.feature_count])
        return replace(
            self,
            sources=features[:, 0].astype(int),
            delays=features[:, 1],
            feature_taus=features[:, 2],
            hidden=self.hidden @ merge,
            readout=np.hstack([direct @ merge, units]),
            channel_taus=self.channel_taus * (self.channel_taus > MIN_TIME_CONSTANT),
        )
