"""One time step of RNN, GRU and LSTM, composed of dense and elementwise layers."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.importers.onnx.elementwise import ACTIVATIONS
from tessr_codegen.importers.onnx.graph import OnnxNode
from tessr_codegen.importers.onnx.tensors import TensorBuilder
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.kernels.dense import Dense
from tessr_codegen.ir.kernels.elementwise import Elementwise
from tessr_codegen.ir.types import Array
from tessr_codegen.modeling import layers

Cell = Callable[[Value, Sequence[Value]], list[Value]]
"""Maps the input array and the state (h, and c in an LSTM) to the next state."""

_DEFAULT_ACTIVATIONS = {
    "RNN": ["Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
}
_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    **{name.lower(): function for name, function in ACTIVATIONS.items()},
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "scaledtanh": lambda x, alpha, beta: alpha * layers.tanh(beta * x),
}


@dataclass(frozen=True)
class Activation:
    name: str
    function: Callable[[Value], Value]
    limit: float | None = None
    """The `clip` attribute, which bounds the argument."""

    def __call__(self, x: Value) -> Value:
        return self.function(x if self.limit is None else layers.clip(x, -self.limit, self.limit))


def read_activations(node: OnnxNode, direction_count: int) -> list[list[Activation]]:
    """Return each direction's activations. Each takes its alpha and beta from the lists in turn."""
    defaults = _DEFAULT_ACTIVATIONS[node.op]
    names = [n.lower() for n in node.attributes.get("activations", defaults * direction_count)]
    if len(names) < len(defaults) * direction_count:
        raise TessrError(
            f"activations has {len(names)} names; expected {len(defaults)} a direction"
        )
    unused = {key: list(node.attributes.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    activations = []
    for name in names:
        if name not in _ACTIVATIONS:
            raise TessrError(f"the activation {name} is not supported")
        parameters = inspect.signature(_ACTIVATIONS[name]).parameters
        keywords = {key: unused[key].pop(0) for key in unused if key in parameters and unused[key]}
        if name in ("affine", "scaledtanh") and len(keywords) < 2:
            raise TessrError(f"the activation {name} needs activation_alpha and activation_beta")
        function = partial(_ACTIVATIONS[name], **keywords)
        activations.append(Activation(name, function, node.attributes.get("clip")))
    return [
        activations[k * len(defaults) : (k + 1) * len(defaults)] for k in range(direction_count)
    ]


class CellFactory:
    """Creates the layers of one direction once, so that every step calls the same C functions."""

    def __init__(
        self, tensors: TensorBuilder, node: OnnxNode, direction: int, activations: list[Activation]
    ) -> None:
        self._tensors, self._node, self._activations = tensors, node, activations
        self._input_weights, self._state_weights = (
            node.get_constant(k)[direction].T for k in (1, 2)
        )
        self._size, sum_count = self._state_weights.shape
        biases = node.get_constant(3, np.zeros((direction + 1, 2 * sum_count), np.float32))
        self._input_bias, self._state_bias = np.split(biases[direction], 2)
        peepholes = node.get_constant(7)
        self._peepholes = None if peepholes is None else peepholes[direction].reshape(3, 1, -1)
        layers.require_finite(self._input_weights, self._state_weights, biases)

    def create_cell(self) -> Cell:
        if self._node.op == "RNN":
            dense = self._create_dense(0, 1, self._activations[0])
            return lambda x, state: [self._tensors.add_layer(dense, [x, *state])]
        return self._create_gru() if self._node.op == "GRU" else self._create_lstm()

    def _create_dense(self, first_gate: int, count: int, activation: Activation | None) -> Dense:
        """Return the layer of `count` gates, whose operands are the input and h."""
        part = slice(first_gate * self._size, (first_gate + count) * self._size)
        weights = np.vstack([self._input_weights[:, part], self._state_weights[:, part]])
        function = (
            None
            if activation is None
            else self._tensors.define_function(activation.name, 1, activation)
        )
        return Dense(weights, (self._input_bias + self._state_bias)[part], function)

    def _create_elementwise(
        self, name: str, operand_count: int, body: Callable[..., Value], *constants: Array
    ) -> Elementwise:
        function = self._tensors.define_function(name, operand_count + len(constants), body)
        return Elementwise(function, ((1, self._size),) * operand_count, constants)

    def _split_gates(self, gates: Value) -> list[Value]:
        return [gates.get_slice(k, self._size) for k in range(0, gates.node.size, self._size)]

    def _create_gru(self) -> Cell:
        add_layer, (gate_activation, activation) = self._tensors.add_layer, self._activations
        gates, part = self._create_dense(0, 2, gate_activation), slice(2 * self._size, None)

        def interpolate_state(update: Value, hidden: Value, candidate: Value) -> Value:
            return (1 - update) * candidate + update * hidden

        if self._node.attributes.get("linear_before_reset"):
            input_sums = Dense(self._input_weights[:, part], self._input_bias[part])
            state_sums = Dense(self._state_weights[:, part], self._state_bias[part])
            output = self._create_elementwise(
                "gru_output",
                5,
                lambda z, h, r, a, b: interpolate_state(z, h, activation(a + r * b)),
            )

            def compute_terms(x: Value, hidden: Value, reset: Value) -> list[Value]:
                return [reset, add_layer(input_sums, [x]), add_layer(state_sums, [hidden])]

        else:
            product = self._create_elementwise("mul", 2, lambda r, h: r * h)
            candidates = self._create_dense(2, 1, activation)
            output = self._create_elementwise("gru_output", 3, interpolate_state)

            def compute_terms(x: Value, hidden: Value, reset: Value) -> list[Value]:
                return [add_layer(candidates, [x, add_layer(product, [reset, hidden])])]

        def compute_state(x: Value, state: Sequence[Value]) -> list[Value]:
            update, reset = self._split_gates(add_layer(gates, [x, *state]))
            return [add_layer(output, [update, *state, *compute_terms(x, state[0], reset)])]

        return compute_state

    def _create_lstm(self) -> Cell:
        if self._node.attributes.get("input_forget"):
            raise TessrError("input_forget=1 is not supported")
        add_layer, (gate, candidate_activation, last) = self._tensors.add_layer, self._activations
        activate_cell = last.function  # `clip` does not apply to c
        # ONNX orders the gates as input, output, forget, cell.
        gates = self._create_dense(0, 3, gate if self._peepholes is None else None)
        candidates = self._create_dense(3, 1, candidate_activation)
        if self._peepholes is None:
            cell = self._create_elementwise("lstm_cell", 4, lambda i, f, g, c: f * c + i * g)
            output = self._create_elementwise("lstm_output", 2, lambda o, c: o * activate_cell(c))
        else:
            layers.require_finite(self._peepholes)
            cell = self._create_elementwise(
                "lstm_cell",
                4,
                lambda i, f, g, c, p_i, p_f: gate(f + p_f * c) * c + gate(i + p_i * c) * g,
                *self._peepholes[::2],
            )
            output = self._create_elementwise(
                "lstm_output",
                2,
                lambda o, c, p_o: gate(o + p_o * c) * activate_cell(c),
                self._peepholes[1],
            )

        def compute_state(x: Value, state: Sequence[Value]) -> list[Value]:
            hidden, memory = state
            i, o, f = self._split_gates(add_layer(gates, [x, hidden]))
            new_memory = add_layer(cell, [i, f, add_layer(candidates, [x, hidden]), memory])
            return [add_layer(output, [o, new_memory]), new_memory]

        return compute_state
