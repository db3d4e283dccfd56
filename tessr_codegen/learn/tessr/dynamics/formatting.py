"""A network as `.eq` lines in physical units, with its clamps written out."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from tessr_codegen.expressions.ast import (
    Expression,
    fold_expression,
    iterate_unique_nodes,
    make_call,
    make_constant,
    make_name,
)
from tessr_codegen.expressions.equations import Equations
from tessr_codegen.expressions.filters import FILTER_ARITIES
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.dynamics.simulation import Simulation
from tessr_codegen.learn.tessr.guards import (
    FILTER_MARGIN,
    INPUT_MARGIN,
    OUTPUT_MARGIN,
    TREND_MARGIN,
    has_trend,
    round_to_float32,
    widen_interval,
)
from tessr_codegen.learn.tessr.training_data import BLOCK_COUNT

_DIGITS = 6
_MAX_OFFSET_RATIO = 30  # a mean above this many standard deviations is subtracted first
_MIN_EXPONENTIAL_RATIO = 1e-5  # of its upper bound, below which an exponential is negligible
_TOTAL_OPS = {"const", "name", "add", "sub", "mul", "neg", "abs", "min", "max", *FILTER_ARITIES}


def _round_constant(number: float) -> float:
    return float(f"{number:.{_DIGITS}g}")


class EquationWriter:
    """Builds the lines of `simulation.network`. A `margin` overrides all default margins."""

    def __init__(self, simulation: Simulation, margin: float | None) -> None:
        self._simulation, self._margin = simulation, margin
        self._network, self._recording = simulation.network, simulation.sample.recording
        self._period = self._recording.period or 1.0
        self._lines: dict[str, Expression] = {}
        self._names: dict[Expression, Expression] = {}

    def write_equations(self) -> Equations:
        network, recording = self._network, self._recording
        for source in np.unique(network.sources).tolist():
            self._write_source(source)
        # Each signal is (name, mean, scale): its standardised value is (name - mean)/scale.
        signals = [self._write_feature(index) for index in range(network.feature_count)]
        for index, (weights, bias) in enumerate(zip(network.hidden, network.biases, strict=True)):
            terms, offset = _build_products(weights, signals[: network.feature_count])
            total = self._add_line(f"sum{index + 1}", _build_sum(terms, offset + bias))
            unit = make_call("div", total, make_call("add", 1.0, make_call("abs", total)))
            signals.append((self._add_line(f"unit{index + 1}", unit), 0.0, 1.0))
        for output, name in enumerate(recording.output_names):
            self._lines[name] = self._write_output(output, signals)
        return Equations(tuple(recording.input_names), self._lines, recording.period)

    def _add_line(self, hint: str, term: Expression) -> Expression:
        """Define an intermediate value, unless an equal one exists, and return its name."""
        if term.op == "name":
            return term
        if term not in self._names:
            name = "_" + re.sub(r"[^A-Za-z0-9]+", "_", hint).strip("_")[:40]
            reserved = {*self._lines, *self._recording.input_names, *self._recording.output_names}
            numbered = (f"{name}_{number}" for number in range(2, len(reserved) + 3))
            name = next(text for text in (name, *numbered) if text not in reserved)
            self._lines[name], self._names[term] = term, make_name(name)
        return self._names[term]

    def _compute_bounds(self, values: Array, margin: float) -> tuple[float, float]:
        if self._margin is not None:
            margin = self._margin
        elif len(values) >= BLOCK_COUNT and has_trend(np.array_split(values, BLOCK_COUNT)):
            margin = TREND_MARGIN
        return widen_interval(np.array([values.min(), values.max()], np.float64), margin)

    def _write_input(self, index: int) -> Expression:
        statistics, name = (
            self._recording.input_statistics[index],
            self._recording.input_names[index],
        )
        margin = INPUT_MARGIN if self._margin is None else self._margin
        bounds = widen_interval(np.array([statistics.low, statistics.high]), margin)
        return self._add_line(name, make_call("clamp", make_name(name), *bounds))

    def _write_source(self, index: int) -> Expression:
        recording = self._recording
        source, statistics = recording.sources[index], recording.get_statistics(index)
        hint = "_".join([*(recording.input_names[k] for k in source.inputs[:2]), source.kind])
        margin = OUTPUT_MARGIN if self._margin is None else self._margin
        low, high = widen_interval(np.array([statistics.low, statistics.high]), margin)
        if source.term is not None:
            return self._add_line("term", self._guard_term(source.term, source.inputs, low, high))
        inputs = [self._write_input(k) for k in source.inputs]
        match source.kind:
            case "product":
                factors = (
                    _build_sum([(1.0, name)], -recording.input_statistics[k].mean, is_exact=True)
                    for name, k in zip(inputs, source.inputs, strict=True)
                )
                term = make_call("clamp", make_call("mul", *factors), low, high)
            case "integral":
                term = make_call("integral", inputs[0], min(low, 0.0), max(high, 0.0))
            case "start":
                term = make_call("integral", 1.0, 0.0, statistics.high)
            case _:
                term = inputs[0]
        return self._add_line(hint, term)

    def _guard_term(
        self, term: Expression, inputs: Sequence[int], low: float, high: float
    ) -> Expression:
        """Clamp `term`, and its inputs to their training ranges, on which it was finite."""
        clamped = {}
        for index in inputs:
            name, item = self._recording.input_names[index], self._recording.input_statistics[index]
            bounds = map(round_to_float32, (item.low, item.high))
            clamped[name] = self._add_line(name, make_call("clamp", make_name(name), *bounds))

        def replace_name(node: Expression, args: list[Expression]) -> Expression:
            return clamped[node.value] if node.op == "name" else node._replace(args=tuple(args))

        guarded = fold_expression(term, replace_name)
        if all(node.op in _TOTAL_OPS for node in iterate_unique_nodes(term)):
            return make_call("clamp", guarded, low, high)
        # fmin maps a NaN of the term to `high`; the products keep that of a missing input.
        guarded = make_call("fmax", make_call("fmin", guarded, high), low)
        return _build_sum([(1.0, guarded), *((0.0, name) for name in clamped.values())], 0.0)

    def _write_feature(self, index: int) -> tuple[Expression, float, float]:
        network, source = self._network, int(self._network.sources[index])
        statistics = self._recording.get_statistics(source)
        term = self._write_source(source)
        hint, mean = str(term.value), statistics.mean
        if delay := int(network.delays[index]):
            term, hint = make_call("delay", term, delay), f"{hint}_lag{delay}"
        if tau := float(network.feature_taus[index]):
            term, hint = self._build_lowpass(term, tau), f"{hint}_lowpass"
            if network.readout[:, index].any():  # a unit bounds its other uses
                values = self._simulation.features[index].astype(np.float64)
                bounds = self._compute_bounds(values * statistics.scale + mean, FILTER_MARGIN)
                term = make_call("clamp", term, *bounds)
        if abs(mean) > _MAX_OFFSET_RATIO * statistics.scale:
            term = _build_sum([(1.0, term)], -mean, is_exact=True)
            mean -= round_to_float32(mean)
        return self._add_line(hint, term), mean, statistics.scale

    def _build_lowpass(self, operand: Expression, tau: float) -> Expression:
        return make_call("lowpass", operand, _round_constant(tau * self._period))

    def _write_exponential(
        self, output_name: str, channel: int, signals: Sequence[tuple[Expression, float, float]]
    ) -> Expression:
        curvature = float(self._network.curvatures[channel])
        exponent = _build_sum(*_build_products(self._network.readout[channel] * curvature, signals))
        if tau := float(self._network.channel_taus[channel]):
            exponent = self._build_lowpass(exponent, tau)
        # The margin widens the range of the result, since it would be far wider in the exponent.
        values = self._simulation.link_slopes[channel].astype(np.float64)
        low, high = self._compute_bounds(values, OUTPUT_MARGIN)
        bounds = np.log([max(low, _MIN_EXPONENTIAL_RATIO * high), high]).tolist()
        exponent = make_call("clamp", exponent, *map(_round_constant, bounds))
        return self._add_line(f"{output_name}_exp", make_call("exp", exponent))

    def _write_output(
        self, output: int, signals: Sequence[tuple[Expression, float, float]]
    ) -> Expression:
        network, recording = self._network, self._recording
        statistics, name = recording.target_statistics[output], recording.output_names[output]
        offset = statistics.mean + statistics.scale * float(network.offsets[output])
        parts: list[tuple[float, Expression]] = []
        channels = np.flatnonzero(network.channel_outputs == output)
        for channel in channels[np.argsort(network.channel_taus[channels])].tolist():
            if curvature := float(network.curvatures[channel]):
                amplitude = _round_constant(statistics.scale / curvature)
                parts.append((amplitude, self._write_exponential(name, channel, signals)))
                offset -= amplitude
                continue
            terms, shift = _build_products(network.readout[channel] * statistics.scale, signals)
            offset += shift
            if not (tau := float(network.channel_taus[channel])):
                parts += terms
                continue
            values = self._simulation.channels[channel].astype(np.float64) * statistics.scale
            lowpass = self._build_lowpass(_build_sum(terms, 0.0), tau)
            bounds = self._compute_bounds(values - shift, OUTPUT_MARGIN)
            line = self._add_line(f"{name}_lowpass", make_call("clamp", lowpass, *bounds))
            parts.append((1.0, line))
        if not parts:
            return make_constant(round_to_float32(offset))
        targets = recording.targets[output]
        bounds = self._compute_bounds(targets[~np.isnan(targets)], OUTPUT_MARGIN)
        return make_call("clamp", _build_sum(parts, offset, is_exact=True), *bounds)


def _build_products(
    weights: Array, signals: Sequence[tuple[Expression, float, float]]
) -> tuple[list[tuple[float, Expression]], float]:
    """Return the physical terms of standardised `weights`, and the offset that they leave."""
    terms, offset = [], 0.0
    for weight, (name, mean, scale) in zip(weights.tolist(), signals, strict=True):
        if weight:
            terms.append((_round_constant(weight / scale), name))
            offset -= terms[-1][0] * mean
    return terms, offset


def _build_sum(
    terms: Iterable[tuple[float, Expression]], offset: float, *, is_exact: bool = False
) -> Expression:
    """Sum `terms` and `offset`, which keeps all its float32 digits if `is_exact`."""

    def scale_term(factor: float, term: Expression) -> Expression:
        return term if factor == 1 else make_call("mul", factor, term)

    first, *others = terms
    total = scale_term(*first)
    for factor, term in others:
        total = make_call("sub" if factor < 0 else "add", total, scale_term(abs(factor), term))
    if magnitude := (round_to_float32 if is_exact else _round_constant)(abs(offset)):
        total = make_call("sub" if offset < 0 else "add", total, magnitude)
    return total
