"""What the search takes from `--equation` and `--update`: terms, or a network to start from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import Expression, iterate_unique_nodes, make_call, make_name
from tessr_codegen.expressions.columns import parse_trees
from tessr_codegen.expressions.declarations import PARAMETER_OPS
from tessr_codegen.expressions.parser import parse_equations
from tessr_codegen.learn.tessr.dynamics.network import MAX_EXPONENT, Network
from tessr_codegen.learn.tessr.dynamics.sources import Recording, Source
from tessr_codegen.learn.tessr.features import MAX_LAG, create_candidate_features

type AffineForm = dict[_Feature | _Unit | _Channel | None, float]
"""The coefficient of each signal; that of None is the offset."""


@dataclass(frozen=True)
class _Feature:
    source: Source
    delay: float = 0
    tau: float = 0


@dataclass(frozen=True, eq=False)
class _Unit:
    operand: AffineForm


@dataclass(frozen=True, eq=False)
class _Channel:
    operand: AffineForm
    tau: float
    is_exponential: bool = False


def is_network_text(text: str) -> bool:
    """True if `text` starts as `EquationWriter` does, with a clamped intermediate value."""
    try:
        name, term = next(iter(parse_equations(text).lines.items()))
    except TessrError:
        return False
    return name.startswith("_") and term.op in ("clamp", "integral")


def parse_terms(text: str, names: Sequence[str], period: float | None) -> list[Expression]:
    """Parse `text` over the input `names` and the names u_lagN and u_lowpassN."""
    symbols = {}
    for feature in create_candidate_features(names, range(len(names)), MAX_LAG):
        term = make_name(names[feature.input_index])
        if feature.delay:
            term = make_call("delay", term, feature.delay)
        elif feature.time_constant:
            tau = -(period or 1.0) / np.log1p(-1 / feature.time_constant)
            term = make_call("lowpass", term, tau)
        symbols[feature.name] = term
    try:
        terms = parse_trees(text, symbols)
    except TessrError as error:
        raise TessrError(f"the equation {text.strip()[:60]!r} cannot be used: {error}") from None
    return [
        term
        for term in terms
        if not any(node.op in PARAMETER_OPS for node in iterate_unique_nodes(term))
    ]


def parse_network(text: str, recording: Recording) -> Network:
    """Return the network that `text` prints, standardised for `recording`.

    A part whose source `recording` lacks, such as a user's term, is left out.
    """
    equations, period = parse_equations(text, recording.input_names), recording.period or 1.0

    def convert_term(term: Expression, args: list[AffineForm]) -> AffineForm:
        features = [key for arg in args for key in arg if isinstance(key, _Feature)]
        constant = args[1].get(None, 0.0) if len(args) > 1 else 0.0
        inputs = tuple(index for feature in features for index in feature.source.inputs)
        match term.op:
            case "const":
                return {None: term.value}
            case "clamp":
                return args[0]
            case "add" | "sub":
                total: AffineForm = defaultdict(float, args[0])
                for key, value in args[1].items():
                    total[key] += value if term.op == "add" else -value
                return total
            case "mul" if args[0].keys() == {None}:
                return {key: args[0][None] * value for key, value in args[1].items()}
            case "neg":
                return {key: -value for key, value in args[0].items()}
            case "mul":
                return {_Feature(Source("product", inputs)): 1.0}
            case "div":
                return {_Unit(args[0]): 1.0}
            case "exp":
                filtered = (key for key in args[0] if isinstance(key, _Channel))
                channel = next(filtered, _Channel(args[0], 0.0))
                return {replace(channel, is_exponential=True): 1.0}
            case "integral":
                return {_Feature(Source("integral" if inputs else "start", inputs)): 1.0}
            case "delay" if features:
                return {_Feature(features[0].source, constant): 1.0}
            case "lowpass" if term.args[0].op in ("name", "delay") and features:
                return {_Feature(features[0].source, features[0].delay, constant / period): 1.0}
            case "lowpass":
                return {_Channel(args[0], constant / period): 1.0}
        return {}

    inputs: list[AffineForm] = [
        {_Feature(Source("input", (recording.input_names.index(name),))): 1.0}
        if name in recording.input_names
        else {}
        for name in equations.inputs
    ]
    forms = dict(zip(equations.outputs, equations.fold_lines(inputs, convert_term), strict=True))
    if len(forms) == len(recording.output_names) == 1:
        return _assemble_network(list(forms.values()), recording)
    return _assemble_network([forms.get(name, {}) for name in recording.output_names], recording)


def _assemble_network(outputs: Sequence[AffineForm], recording: Recording) -> Network:
    channels = [(index, _Channel(form, 0.0)) for index, form in enumerate(outputs)]
    channels += [
        (index, key)
        for index, form in enumerate(outputs)
        for key in form
        if isinstance(key, _Channel)
    ]
    keys = dict.fromkeys(key for _, channel in channels for key in channel.operand)
    units = [key for key in keys if isinstance(key, _Unit)]
    keys |= dict.fromkeys(key for unit in units for key in unit.operand)
    features = [k for k in keys if isinstance(k, _Feature) and k.source in recording.sources]
    sources = np.array([recording.sources.index(feature.source) for feature in features], int)
    statistics = [recording.get_statistics(index) for index in sources.tolist()]
    means = np.array([item.mean for item in statistics] + [0.0] * len(units))
    scales = np.array([item.scale for item in statistics] + [1.0] * len(units))

    def standardize_forms(forms: Sequence[AffineForm]) -> tuple[np.ndarray, np.ndarray]:
        column_keys: list[_Feature | _Unit] = [*features, *units]
        rows = [[form.get(key, 0.0) for key in column_keys] for form in forms]
        weights = np.reshape(rows, (len(forms), len(means)))
        return weights * scales, weights @ means + [form.get(None, 0.0) for form in forms]

    hidden, biases = standardize_forms([unit.operand for unit in units])
    readout, shifts = standardize_forms([channel.operand for _, channel in channels])
    channel_outputs = np.array([index for index, _ in channels])
    targets = np.array([(item.mean, item.scale) for item in recording.target_statistics])
    curvatures = np.zeros(len(channels))
    for index, (output, channel) in enumerate(channels):
        if channel.is_exponential:  # factor*exp(shift + z) = amplitude*(1 + (exp(z) - 1))
            shift = np.clip(shifts[index], -MAX_EXPONENT, MAX_EXPONENT)
            shifts[index] = amplitude = outputs[output][channel] * np.exp(shift)
            readout[index] *= amplitude
            curvatures[index] = targets[output, 1] / amplitude if amplitude else 0
    return Network(
        sources,
        np.array([feature.delay for feature in features], float),
        np.array([feature.tau for feature in features], float),
        hidden[:, : len(features)],
        biases,
        channel_outputs,
        np.array([channel.tau for _, channel in channels]),
        readout / targets[channel_outputs, 1:],
        (np.bincount(channel_outputs, shifts) - targets[:, 0]) / targets[:, 1],
        curvatures,
    ).remove_unused()
