"""Expected outputs from onnxruntime, with tolerances from runs that add noise at every layer."""

import math
from abc import ABC, abstractmethod

import numpy as np

from tessr_codegen.importers.onnx import runtime
from tessr_codegen.importers.onnx.graph import get_graph_inputs, get_static_shape
from tessr_codegen.importers.onnx.translation import MAX_INPUT_MAGNITUDE, Translation
from tessr_codegen.ir.types import Array
from tessr_codegen.modeling.oracles.composable import ExpectedOutputs, create_expected_output

_PERTURBED_RUN_COUNT = 4
_SAFETY_FACTOR = 16
_SPREAD_TOLERANCE = 1e-5
_MAX_CHECKED_MAGNITUDE = 1e12
"""Beyond this, whether a square or a sum overflows depends on the order of the operations."""
_QUANTIZER_SHIFT = 2e-3
"""In quantisation steps. A value this near to a tie may round either way."""
_PREFIX_COUNT = 256
_PREFIX_STRIDE = 16


class RuntimeOracle(ABC):
    _spread_tolerance = 0.0

    def __init__(self, translation: Translation, output_count: int) -> None:
        self._translation, self._output_count = translation, output_count
        self._model = runtime.remove_declared_shapes(translation.model)

    def __call__(self, rows: Array) -> ExpectedOutputs:
        evaluator = self._translation.evaluator
        with np.errstate(all="ignore"):
            inputs = rows.astype(np.float32)
            values = self._run_rows(runtime.Session(self._model), inputs, None)
            is_checked = np.isfinite(values)
            tolerance = np.full(values.shape, np.inf)
            if is_checked.any():
                noisy_model = runtime.add_rounding_noise(self._model, set(evaluator.rounded_names))
                session, random = runtime.Session(noisy_model), np.random.default_rng(0)
                runs = [
                    self._run_rows(session, _perturb_values(inputs, random), random)
                    for _ in range(_PERTURBED_RUN_COUNT)
                ]
                tolerance = self._estimate_tolerance(values, runs)
            if is_checked.any() and evaluator.quantization_steps:
                tolerance += self._estimate_tie_tolerance(inputs, values)
        tolerance = np.where(is_checked & ~np.isnan(tolerance), tolerance, np.inf)
        return {"predict": create_expected_output(values, tolerance)}

    @abstractmethod
    def _run_rows(
        self, session: runtime.Session, rows: Array, random: np.random.Generator | None
    ) -> Array:
        """Return the outputs for `rows`, with NaN where there is none. `random` perturbs state."""

    def _allocate_results(self, row_count: int) -> Array:
        return np.full((row_count, self._output_count), np.nan, np.float32)

    def _estimate_tolerance(self, values: Array, runs: list[Array]) -> Array:
        deviation = np.abs(np.subtract(runs, values, dtype=np.float64)).max(axis=0)
        low, high = _compute_percentile(values, 10), _compute_percentile(values, 90)
        # By chance, every run may deviate little on one row; the median covers that row.
        floor = _compute_percentile(deviation, 50) / 2
        return np.asarray(
            _SAFETY_FACTOR * (deviation + floor)
            + self._spread_tolerance * (high - low)
            + 4 * np.spacing(np.abs(values))
        )

    def _estimate_tie_tolerance(self, rows: Array, values: Array) -> Array:
        steps = self._translation.evaluator.quantization_steps
        runs = []
        for shift in (_QUANTIZER_SHIFT, -_QUANTIZER_SHIFT):
            shifts = {name: shift * step for name, step in steps.items()}
            session = runtime.Session(runtime.shift_quantizers(self._model, shifts))
            runs.append(self._run_rows(session, rows, None))
        deviation = np.abs(np.subtract(runs, values)).max(axis=0)
        # In a large network most rows have several near ties, whose effects may cancel.
        return np.asarray(2 * (deviation + _compute_percentile(deviation, 90)))


def _compute_percentile(values: Array, percent: float) -> Array:
    """Return the percentile of the finite values in each column, or 0 if there is none."""
    columns = (column[np.isfinite(column)] for column in values.T)
    return np.array([np.percentile(column, percent) if column.size else 0 for column in columns])


def _perturb_values(values: Array, random: np.random.Generator) -> Array:
    factors = 1 + np.float32(runtime.NOISE) * random.standard_normal(values.shape, np.float32)
    # A value at the limit of validity must stay valid.
    return np.where(np.abs(values) < _MAX_CHECKED_MAGNITUDE / 2, values * factors, values)


def _find_rows_within(rows: Array, max_magnitude: float) -> Array:
    return np.asarray((np.abs(rows) <= np.float32(max_magnitude)).all(axis=1))


class WindowOracle(RuntimeOracle):
    """Each row holds the graph's inputs, flattened."""

    def _run_rows(
        self, session: runtime.Session, rows: Array, random: np.random.Generator | None
    ) -> Array:
        shapes = {e.name: get_static_shape(e) for e in get_graph_inputs(self._translation.model)}
        columns = np.split(rows, np.cumsum(list(map(math.prod, shapes.values()))), axis=1)
        inputs = [
            (name, np.ascontiguousarray(part).reshape(len(rows), *shape))
            for (name, shape), part in zip(shapes.items(), columns, strict=False)
        ]
        results = self._allocate_results(len(rows))
        for row in np.flatnonzero(_find_rows_within(rows, _MAX_CHECKED_MAGNITUDE)):
            outputs = session.run(None, {name: values[row, ...] for name, values in inputs})
            results[row] = np.concatenate(outputs, axis=None, dtype=np.float32)
        return results


class SequenceOracle(RuntimeOracle):
    _spread_tolerance = _SPREAD_TOLERANCE

    def __init__(self, translation: Translation, output_count: int) -> None:
        super().__init__(translation, output_count)
        assert translation.layout is not None
        self._layout = translation.layout
        sequence, *state_inputs = get_graph_inputs(translation.model)
        self._input_name = sequence.name
        self._zero_states = {
            e.name: np.zeros(get_static_shape(e), np.float32) for e in state_inputs
        }

    def _run_window(
        self, session: runtime.Session, rows: Array, state: dict[str, Array], extra: list[str]
    ) -> tuple[Array, list[Array]]:
        """Return the results of the final steps of `rows`, and the outputs named in `extra`."""
        outputs = self._translation.step_outputs
        feeds = {self._input_name: self._layout.arrange_rows(rows[:, None]), **self._zero_states}
        values = session.run([*(output.name for output in outputs), *extra], feeds | state)
        steps = [output.extract_steps(v) for output, v in zip(outputs, values, strict=False)]
        step_count = min(map(len, steps))
        return np.hstack([part[-step_count:] for part in steps]), values[len(outputs) :]


class RecurrentOracle(SequenceOracle):
    """Runs the valid rows in consecutive windows, and carries the state between them."""

    def __init__(self, translation: Translation, output_count: int) -> None:
        super().__init__(translation, output_count)
        self._model, self._state_names, batch_axes = runtime.expose_recurrent_state(self._model)
        self._initial_states = [
            np.repeat(state.initial[None, None], self._layout.batch_size, axis)
            for state, axis in zip(translation.tensors.recurrent_states, batch_axes, strict=True)
        ]

    def _run_rows(
        self, session: runtime.Session, rows: Array, random: np.random.Generator | None
    ) -> Array:
        is_valid, length = _find_rows_within(rows, MAX_INPUT_MAGNITUDE), self._layout.step_count
        padded = np.pad(rows[is_valid], ((0, -is_valid.sum() % length), (0, 0)))
        steps, states = self._allocate_results(len(padded)), self._initial_states
        for end in range(length, len(padded) + 1, length):
            if random is not None:  # a recurrence can amplify rounding errors
                noise = np.float32(runtime.NOISE)
                states = [s + noise * random.standard_normal(s.shape, np.float32) for s in states]
            feeds = dict(zip(self._state_names, states, strict=True))
            window, extra = padded[end - length : end], list(self._state_names.values())
            values, states = self._run_window(session, window, feeds, extra)
            steps[end - len(values) : end] = values
        results = self._allocate_results(len(rows))
        results[is_valid] = steps[: is_valid.sum()]
        return results


class StreamOracle(SequenceOracle):
    """Runs a graph with convolutions over time on windows that hold all the history it reads."""

    def __init__(self, translation: Translation, output_count: int, takes_any_length: bool) -> None:
        super().__init__(translation, output_count)
        self._takes_any_length = takes_any_length

    def _run_rows(
        self, session: runtime.Session, rows: Array, random: np.random.Generator | None
    ) -> Array:
        tensors, length = self._translation.tensors, self._layout.step_count
        is_valid = _find_rows_within(rows, _MAX_CHECKED_MAGNITUDE)
        padded = np.pad(np.where(is_valid[:, None], rows, 0), ((0, length), (0, 0)))
        row_count, results = max(length, len(rows)), self._allocate_results(len(padded))
        has_every_step = min(output.step_count for output in self._translation.step_outputs) > 1
        ends = list(range(length, row_count + 1))
        if has_every_step and self._takes_any_length:
            ends = [row_count]
        elif tensors.recurrent_states:  # each run starts at the reset, so long ones are sampled
            ends = ends[:_PREFIX_COUNT] + ends[_PREFIX_COUNT::_PREFIX_STRIDE]
        for end in ends:
            start = 0 if tensors.recurrent_states or len(ends) == 1 else end - length
            if start and length <= tensors.history_length:
                break  # a later window lacks history that the delay lines hold
            values, _ = self._run_window(session, padded[start:end], {}, [])
            values = values[-1:] if start else values
            results[end - len(values) : end] = values
        receptive_field = len(rows) if tensors.recurrent_states else tensors.history_length + 1
        for row in np.flatnonzero(~is_valid):
            results[row : row + receptive_field] = np.nan
        return results[: len(rows)]
