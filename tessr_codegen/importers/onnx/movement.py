"""ONNX operators that only rearrange entries, and the evaluation of constant nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tessr_codegen.errors import TessrError
from tessr_codegen.importers.onnx.graph import OnnxNode
from tessr_codegen.importers.onnx.tensors import Tensor, TensorBuilder
from tessr_codegen.ir.types import Array

REARRANGING_OPERATORS = (
    *("Concat", "Expand", "Flatten", "Gather", "Reshape", "Slice"),
    *("Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)


def evaluate_reference(node: OnnxNode, operands: Sequence[Any]) -> list[Array]:
    """Evaluate `node` on the arrays `operands`, with the onnx package's NumPy implementation."""
    proto = node.proto
    value_infos = (
        [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names) if name]
        for names in (proto.input, proto.output)
    )
    graph = helper.make_graph([proto], "node", *value_infos)
    feeds = dict(zip(proto.input, operands, strict=True))
    with np.errstate(all="ignore"):
        return list(map(np.asarray, ReferenceEvaluator(graph, {"": node.opset}).run(None, feeds)))


def translate_rearrangement(tensors: TensorBuilder, node: OnnxNode) -> list[Tensor]:
    data_count = len(node.operands) if node.op == "Concat" else 1
    parameters = [node.get_constant(index) for index in range(data_count, len(node.operands))]
    data = [
        operand if isinstance(operand, Tensor) else tensors.convert_constant(operand)
        for operand in node.operands[:data_count]
    ]
    elements = evaluate_reference(node, [*(tensor.elements for tensor in data), *parameters])
    positions = evaluate_reference(node, [*(tensor.positions for tensor in data), *parameters])
    return list(map(Tensor, elements, positions, strict=True))


def translate_identity(_: TensorBuilder, node: OnnxNode) -> Tensor:
    """Translate Identity, Dropout outside training, and a Cast to float32."""
    if node.op == "Dropout" and node.get_constant(2, np.False_):
        raise TessrError("training mode is not supported; export the model in evaluation mode")
    if node.op == "Cast" and node.result_dtype != np.float32:
        raise TessrError(f"a cast to {node.result_dtype} is not supported; only float32 is")
    return node.get_tensor(0)


def translate_pad(tensors: TensorBuilder, node: OnnxNode) -> Tensor:
    tensor, mode = node.get_tensor(0), node.attributes.get("mode", "constant")
    pads = np.zeros((tensor.ndim, 2), np.int64)
    axes = node.get_constant(3, np.arange(tensor.ndim))
    pads[axes] = np.reshape(node.get_constant(1, node.attributes.get("pads")), (2, -1)).T
    cropping = tuple(
        slice(max(0, -before), size + min(0, after))
        for size, (before, after) in zip(tensor.shape, pads.tolist(), strict=True)
    )
    tensor, pads = tensor.rearrange_elements(lambda values: values[cropping]), np.maximum(pads, 0)
    if mode != "constant":
        return tensor.rearrange_elements(lambda values: np.pad(values, pads, mode))
    fill_value = np.array(node.get_constant(2, node.attributes.get("value", 0.0))).item()
    fill = tensors.convert_constant(fill_value)
    return Tensor(
        np.pad(tensor.elements, pads, constant_values=fill.elements),
        np.pad(tensor.positions, pads, constant_values=fill.positions),
    )
