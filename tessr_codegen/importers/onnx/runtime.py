"""onnxruntime sessions of a model, and of copies with exposed state or added noise."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tessr_codegen.errors import TessrError, import_extra
from tessr_codegen.importers.onnx.graph import RECURRENT_OPERATORS, get_graph_inputs
from tessr_codegen.ir.types import Array

NOISE = 1e-6
"""The relative noise of a perturbed run: 17 times the largest error of one float32 operation."""
_APPROXIMATION_NOISE = 1e-7
_APPROXIMATED_OPERATORS = frozenset(
    {"Sigmoid", "Tanh", "Erf", "Gelu", "Elu", "Selu", "Celu", "Softplus", "Mish", "Swish"}
    | {"LogSoftmax", "Sin", "Cos", "HardSigmoid", "HardSwish", *RECURRENT_OPERATORS}
)
"""onnxruntime computes these to within an absolute error, however small the result is."""


class Session:
    """Runs `model` as written, without the graph optimisations that would change its arithmetic."""

    def __init__(self, model: Any) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self._session = runtime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # its errors share no base class
            raise TessrError(
                f"onnxruntime cannot open the model: {_summarize_error(error)}"
            ) from error

    def run(self, output_names: list[str] | None, feeds: Mapping[str, Array]) -> list[Array]:
        try:
            return list(self._session.run(output_names, feeds))
        except Exception as error:
            raise TessrError(
                f"onnxruntime cannot run the model: {_summarize_error(error)}"
            ) from error


def _summarize_error(error: Exception) -> str:
    return " ".join(str(error).split())[:400]


def remove_declared_shapes(model: Any) -> Any:
    """Return a copy of `model` that takes any sequence length that its nodes allow."""
    result = copy.deepcopy(model)
    del result.graph.value_info[:]
    for entry in (*get_graph_inputs(result), *result.graph.output):
        entry.type.tensor_type.ClearField("shape")
    return result


def expose_recurrent_state(model: Any) -> tuple[Any, dict[str, str], list[int]]:
    """Return a copy of `model` whose h and c are inputs and outputs.

    Also return the output that continues each such input, and the batch axis of each.
    """
    result = copy.deepcopy(model)
    graph = result.graph
    state_names: dict[str, str] = {}
    batch_axes = []
    for node in (node for node in graph.node if node.op_type in RECURRENT_OPERATORS):
        state_count = 2 if node.op_type == "LSTM" else 1
        node.input.extend([""] * (5 + state_count - len(node.input)))
        node.output.extend([""] * (1 + state_count - len(node.output)))
        is_batch_first = any(a.name == "layout" and a.i for a in node.attribute)
        for offset in range(state_count):
            name = node.input[5 + offset] = f"tessr state {len(state_names)}"
            state_names[name] = node.output[1 + offset] = node.output[1 + offset] or f"next {name}"
            batch_axes.append(0 if is_batch_first else 1)
    new_outputs = sorted(set(state_names.values()) - {entry.name for entry in graph.output})
    for names, entries in ((state_names, graph.input), (new_outputs, graph.output)):
        entries.extend(helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in names)
    return result, state_names, batch_axes


def add_rounding_noise(model: Any, tensor_names: Collection[str]) -> Any:
    """Return a copy of `model` that adds seeded noise to each of `tensor_names` on every run."""
    result = copy.deepcopy(model)
    del result.graph.node[:]
    for seed, source in enumerate(model.graph.node, 1):
        result.graph.node.append(source)
        node = result.graph.node[-1]
        for index, name in enumerate(source.output):
            if name not in tensor_names:
                continue
            exact, factor, scaled, offset = (f"tessr {k} {name}" for k in range(4))
            node.output[index] = exact
            scale = _APPROXIMATION_NOISE if node.op_type in _APPROXIMATED_OPERATORS else 1e-37
            result.graph.node.extend(
                [
                    _create_noise_node(exact, factor, 1.0, NOISE, 2 * seed),
                    _create_noise_node(exact, offset, 0.0, scale, 2 * seed + 1),
                    helper.make_node("Mul", [exact, factor], [scaled]),
                    helper.make_node("Add", [scaled, offset], [name]),
                ]
            )
    return result


def _create_noise_node(like: str, name: str, mean: float, scale: float, seed: int) -> Any:
    return helper.make_node(
        "RandomNormalLike", [like], [name], mean=mean, scale=scale, seed=float(seed)
    )


def shift_quantizers(model: Any, shifts: Mapping[str, float]) -> Any:
    """Return a copy of `model` that adds `shifts[output]` to the input of each QuantizeLinear."""
    result = copy.deepcopy(model)
    graph = result.graph
    del graph.node[:]
    for source in model.graph.node:
        node = copy.deepcopy(source)
        if (name := node.output[0]) in shifts:
            shift, shifted = f"tessr shift {name}", f"tessr shifted {name}"
            graph.initializer.append(numpy_helper.from_array(np.array(shifts[name], "f4"), shift))
            graph.node.append(helper.make_node("Add", [node.input[0], shift], [shifted]))
            node.input[0] = shifted
        graph.node.append(node)
    return result
