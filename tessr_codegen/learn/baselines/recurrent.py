"""The LSTM and GRU baselines: trained with PyTorch, and exported through ONNX."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import onnx
import torch

from tessr_codegen.importers.registry import import_component
from tessr_codegen.ir.types import Array
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.model import Model

_WINDOW_LENGTH = 32
_BATCH_SIZE = 32
# For each gate in ONNX's order, its index in PyTorch's.
_GATE_ORDERS = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}


@dataclass
class RecurrentRegressor:
    """One recurrent layer and a linear output layer. The rows of `X` form one sequence."""

    units: int
    learning_rate: float
    updates: int
    seed: int = 0
    cell_type: Literal["LSTM", "GRU"] = "LSTM"

    def fit(self, X: Array, y: Array) -> Self:
        self._input_mean, self._input_scale = X.mean(axis=0), _compute_inverse_std(X)
        self._target_mean, self._target_std = y.mean(), y.std()
        inputs = self._standardise_inputs(X)
        targets = torch.tensor((y - y.mean()) * _compute_inverse_std(y), dtype=torch.float32)
        window = min(_WINDOW_LENGTH, len(X))
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)  # threading overhead exceeds the gain at this size
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.seed)
            self._cell = getattr(torch.nn, self.cell_type)(X.shape[1], self.units)
            self._head = torch.nn.Linear(self.units, 1)
            parameters = [*self._cell.parameters(), *self._head.parameters()]
            optimiser = torch.optim.Adam(parameters, self.learning_rate)
            schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self.updates)
            for _ in range(self.updates):
                rows = torch.arange(window)[:, None] + torch.randint(
                    len(X) - window + 1, (_BATCH_SIZE,)
                )
                optimiser.zero_grad()
                (self._run_network(inputs[rows]) - targets[rows]).square().mean().backward()
                optimiser.step()
                schedule.step()
        torch.set_num_threads(thread_count)
        return self

    def predict(self, X: Array) -> Array:
        with torch.no_grad():
            standardised = self._run_network(self._standardise_inputs(X)).numpy()
        return np.asarray(standardised * self._target_std + self._target_mean)

    def to_model(self, options: ImportOptions) -> Model:
        def reorder_gates(name: str) -> Array:
            order = _GATE_ORDERS[self.cell_type]
            gates = np.split(self._get_weights(self._cell, name), len(order))
            return np.concatenate([gates[index] for index in order])[None]

        initializers = {
            "mean": self._input_mean,
            "scale": self._input_scale,
            "W": reorder_gates("weight_ih_l0"),
            "R": reorder_gates("weight_hh_l0"),
            "B": np.hstack([reorder_gates("bias_ih_l0"), reorder_gates("bias_hh_l0")]),
            "head": self._get_weights(self._head, "weight").T * self._target_std,
            "offset": self._get_weights(self._head, "bias") * self._target_std + self._target_mean,
        }
        helper, float32 = onnx.helper, onnx.TensorProto.FLOAT
        attributes: dict[str, Any] = {"hidden_size": self.units}
        if self.cell_type == "GRU":
            attributes["linear_before_reset"] = 1
        nodes = [
            helper.make_node("Sub", ["x", "mean"], ["centred"]),
            helper.make_node("Mul", ["centred", "scale"], ["standard"]),
            helper.make_node(self.cell_type, ["standard", "W", "R", "B"], ["h"], **attributes),
            helper.make_node("MatMul", ["h", "head"], ["product"]),
            helper.make_node("Add", ["product", "offset"], ["y"]),
        ]
        graph = helper.make_graph(
            nodes,
            self.cell_type.lower(),
            [helper.make_tensor_value_info("x", float32, ["time", 1, len(self._input_mean)])],
            [helper.make_tensor_value_info("y", float32, ["time", 1, 1, 1])],
            [
                onnx.numpy_helper.from_array(a.astype(np.float32), n)
                for n, a in initializers.items()
            ],
        )
        opsets = [helper.make_opsetid("", 17)]
        return import_component(
            helper.make_model(graph, opset_imports=opsets, ir_version=8), options
        )

    def _standardise_inputs(self, X: Array) -> Any:
        return torch.tensor((X - self._input_mean) * self._input_scale, dtype=torch.float32)

    def _run_network(self, inputs: Any) -> Any:
        return self._head(self._cell(inputs)[0])[..., 0]

    @staticmethod
    def _get_weights(layer: Any, name: str) -> Array:
        return np.asarray(getattr(layer, name).detach().numpy())


def _compute_inverse_std(values: Array) -> Array:
    """Return 1 / std of each column, or 0 for a constant one, whose weights cannot be learnt."""
    is_varying = np.ptp(values, axis=0) > 0
    return np.asarray(is_varying / np.where(is_varying, values.std(axis=0), 1))
