"""ONNX operators that reduce whole axes: reductions, softmax and normalisation."""

import math
import operator
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.importers.onnx.elementwise import map_elements
from tessr_codegen.importers.onnx.graph import OnnxNode
from tessr_codegen.importers.onnx.tensors import (
    Operand,
    Tensor,
    TensorBuilder,
    is_contiguous,
    split_positions,
)
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.kernels.windows import Pooling, Window
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.modeling import links

_MAX_SCALAR_SOFTMAX = 32
"""Up to this many scores, a softmax is the IR's scalar operation, which the analyses can bound."""


def reduce_axes(
    tensors: TensorBuilder, tensor: Tensor, axes: Sequence[int], reduction: Literal["sum", "max"]
) -> Tensor:
    """Reduce `tensor` over `axes`, which remain with size 1."""
    axes = [axis % tensor.ndim for axis in axes]
    elements, positions = split_positions(tensor, axes)
    shape = [1 if axis in axes else size for axis, size in enumerate(elements.shape)]
    result_count = math.prod(shape)
    by_channel = np.moveaxis(elements, axes, range(len(axes))).reshape(-1, result_count)
    width = len(by_channel)
    if width == 1:
        return tensor
    if is_contiguous(by_channel):
        window, channel_count, operand = Window(width, width), result_count, by_channel
    else:
        window, channel_count, operand = Window(by_channel.size, width, width), 1, by_channel.T
    results = tensors.apply_layer(Pooling(window, channel_count, reduction, Type.F32), operand)
    return Tensor.from_broadcast(results.reshape(shape), positions)


def _compute_mean(tensors: TensorBuilder, tensor: Tensor, axes: Sequence[int]) -> Tensor:
    count = np.array(math.prod(tensor.shape[axis] for axis in axes))
    total = reduce_axes(tensors, tensor, axes, "sum")
    return map_elements(tensors, "div", operator.truediv, total, count)


def translate_reduction(tensors: TensorBuilder, node: OnnxNode) -> Tensor:
    """Translate ReduceMean, ReduceSum, ReduceMax, GlobalAveragePool and GlobalMaxPool."""
    tensor = node.get_tensor(0)
    axes = [int(axis) for axis in node.get_constant(1, node.attributes.get("axes", ()))]
    if node.op.startswith("Global"):
        axes = list(range(2, tensor.ndim))
    elif not axes and not node.attributes.get("noop_with_empty_axes"):
        axes = list(range(tensor.ndim))
    if node.op in ("ReduceMean", "GlobalAveragePool"):
        result = _compute_mean(tensors, tensor, axes)
    else:
        result = reduce_axes(tensors, tensor, axes, "sum" if node.op == "ReduceSum" else "max")
    if node.attributes.get("keepdims", 1):
        return result
    return result.rearrange_elements(lambda values: values.squeeze(tuple(axes)))


def translate_softmax(tensors: TensorBuilder, node: OnnxNode) -> Tensor:
    """Translate Softmax and LogSoftmax."""
    scores = node.get_tensor(0)
    axis = node.attributes.get("axis", -1 if node.opset >= 13 else 1) % scores.ndim
    axes = [axis] if node.opset >= 13 else list(range(axis, scores.ndim))
    elements, positions = split_positions(scores, axes)
    score_count = math.prod(elements.shape[axis] for axis in axes)
    if node.op == "Softmax" and elements.size == score_count <= _MAX_SCALAR_SOFTMAX:
        probabilities = tensors.builder.pack(links.softmax(tensors.get_scalars(elements)))
        results = tensors.register_array(probabilities).reshape(elements.shape)
        return Tensor.from_broadcast(results, positions)
    max_scores = reduce_axes(tensors, scores, axes, "max")
    differences = map_elements(tensors, "sub", operator.sub, scores, max_scores)
    terms = map_elements(tensors, "exp", lambda x: x.apply("exp"), differences)
    totals = reduce_axes(tensors, terms, axes, "sum")
    if node.op == "Softmax":
        return map_elements(tensors, "div", operator.truediv, terms, totals)
    logarithms = map_elements(tensors, "log", lambda x: x.apply("log"), totals)
    return map_elements(tensors, "sub", operator.sub, differences, logarithms)


def _align_with_channels(values: Array, rank: int) -> Array:
    return values.reshape(-1, *[1] * (rank - 2))


def translate_batch_normalization(tensors: TensorBuilder, node: OnnxNode) -> Tensor:
    if node.attributes.get("training_mode") or node.has_output(1):
        raise TessrError("training mode is not supported; export the model in evaluation mode")
    if not node.attributes.get("spatial", 1):
        raise TessrError("spatial=0 is not supported")
    tensor = node.get_tensor(0)
    scale, bias, mean, variance = (
        _align_with_channels(node.get_constant(index).astype(np.float64), tensor.ndim)
        for index in range(1, 5)
    )
    gain = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))

    def normalize_element(x: Value, mean: Value, gain: Value, bias: Value) -> Value:
        return (x - mean) * gain + bias

    return map_elements(tensors, "batch_norm", normalize_element, tensor, mean, gain, bias)


def translate_layer_normalization(tensors: TensorBuilder, node: OnnxNode) -> list[Tensor]:
    tensor = node.get_tensor(0)
    axes = range(node.attributes.get("axis", -1) % tensor.ndim, tensor.ndim)
    return _standardize_input(
        tensors, node, axes, node.get_constant(1), node.get_constant(2, np.zeros(()))
    )


def translate_instance_normalization(tensors: TensorBuilder, node: OnnxNode) -> Tensor:
    rank = node.get_tensor(0).ndim
    scale, bias = (_align_with_channels(node.get_constant(index), rank) for index in (1, 2))
    return _standardize_input(tensors, node, range(2, rank), scale, bias)[0]


def _standardize_input(
    tensors: TensorBuilder, node: OnnxNode, axes: Sequence[int], scale: Operand, bias: Operand
) -> list[Tensor]:
    """Return the normalised first input, its mean, and its inverse standard deviation."""
    tensor, epsilon = node.get_tensor(0), node.attributes.get("epsilon", 1e-5)
    mean = _compute_mean(tensors, tensor, axes)
    deviations = map_elements(tensors, "sub", operator.sub, tensor, mean)
    squares = map_elements(tensors, "square", lambda x: x * x, deviations)
    variance = _compute_mean(tensors, squares, axes)
    gain = map_elements(tensors, "inverse_std", lambda v: 1 / (v + epsilon).apply("sqrt"), variance)

    def normalize_element(deviation: Value, gain: Value, scale: Value, bias: Value) -> Value:
        return deviation * gain * scale + bias

    return [
        map_elements(tensors, "normalize", normalize_element, deviations, gain, scale, bias),
        mean,
        gain,
    ]
