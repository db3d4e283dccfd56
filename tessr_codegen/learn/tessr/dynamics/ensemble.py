"""A robust mean of the folds' networks: more accurate than each of them, but too costly."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.convex_weights import minimize_on_simplex
from tessr_codegen.learn.tessr.dynamics.network import Network
from tessr_codegen.learn.tessr.dynamics.optimizer import MIN_ERROR
from tessr_codegen.learn.tessr.dynamics.sample import SequenceSample
from tessr_codegen.learn.tessr.dynamics.search import Round
from tessr_codegen.learn.tessr.dynamics.simulation import Simulation

_SEGMENT_COUNT = 16
_RESAMPLE_COUNT = 100
_MIN_WEIGHT = 0.04  # of a round within its search
_TRIMMED_FRACTION = 0.25  # of the members, at each end


@dataclass(frozen=True, eq=False)
class Member:
    """A weighted mean of the networks of one fold's rounds."""

    networks: Sequence[Network]
    weights: Array
    """Networks by outputs. Each column sums to 1."""

    def predict(self, sample: SequenceSample, reference: SequenceSample) -> Array:
        outputs = np.zeros_like(sample.targets)
        for network, weights in zip(self.networks, self.weights, strict=True):
            outputs += weights[:, None] * reference.clamp_outputs(
                Simulation(network, sample).outputs
            )
        return np.asarray(outputs)


@dataclass(frozen=True, eq=False)
class Ensemble:
    members: Sequence[Member]
    errors: Array
    """Each output's held-out mean squared error, without the gain from averaging the members."""

    @classmethod
    def from_searches(
        cls, searches: Sequence[Sequence[Round]], rng: np.random.Generator
    ) -> Ensemble:
        """Weight the rounds of each search by their held-out residuals."""
        members, errors = list[Member](), []
        for rounds in searches:
            residuals = np.stack([result.residuals for result in rounds], axis=1)
            held_out = [matrix[:, ~np.isnan(matrix[0])] for matrix in residuals]
            weights = np.array([_stack_rounds(matrix, rng) for matrix in held_out])
            pairs = zip(weights, held_out, strict=True)
            errors.append([np.square(row @ matrix).mean() for row, matrix in pairs])
            is_used = weights.any(axis=0)
            folds = zip(*(result.networks for result in compress(rounds, is_used)), strict=True)
            members += [Member(networks, weights.T[is_used]) for networks in folds]
        return cls(members, np.mean(errors, axis=0))

    def predict(self, sample: SequenceSample, reference: SequenceSample) -> Array:
        """Return the outputs on `sample`, each network clamped by the targets of `reference`.

        The mean is trimmed, since a member can be far off where only its held-out rows have data.
        """
        serial = sample.copy_without_threads()
        tasks = (partial(member.predict, serial, reference) for member in self.members)
        outputs = np.sort(sample.run_tasks(tasks), axis=0)
        trimmed_count = int(_TRIMMED_FRACTION * len(outputs))
        return np.asarray(outputs[trimmed_count : len(outputs) - trimmed_count].mean(axis=0))


def _stack_rounds(residuals: Array, rng: np.random.Generator) -> Array:
    """Return convex weights of the rows of `residuals`, averaged over a bootstrap of segments."""
    segments = np.array_split(
        residuals.astype(np.float64), min(_SEGMENT_COUNT, residuals.shape[1]), axis=1
    )
    grams = np.array([segment @ segment.T for segment in segments])
    # A segment counts by its RMSE, so that one rare event cannot outweigh all other rows.
    grams /= np.sqrt(np.einsum("sii->si", grams).min(axis=1) + MIN_ERROR)[:, None, None]
    resamples = np.tensordot(rng.dirichlet(np.ones(len(grams)), _RESAMPLE_COUNT), grams, 1)
    weights = np.mean(list(map(minimize_on_simplex, resamples)), axis=0)
    weights[weights < min(_MIN_WEIGHT, weights.max())] = 0
    return np.asarray(weights / weights.sum())
