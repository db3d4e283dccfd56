"""The ONNX operators Conv, MaxPool and AveragePool, along one axis."""

import operator
from dataclasses import dataclass, replace

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.importers.onnx.elementwise import map_elements
from tessr_codegen.importers.onnx.graph import OnnxNode, get_node_name
from tessr_codegen.importers.onnx.tensors import (
    ANY_POSITION,
    FUTURE_POSITION,
    MIXED_STEPS_MESSAGE,
    Tensor,
    TensorBuilder,
    collapse_axis,
    split_positions,
)
from tessr_codegen.ir.kernels.dense import Dense
from tessr_codegen.ir.kernels.windows import Convolution, Pooling, Window
from tessr_codegen.ir.node import Layer
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.modeling import layers

_MAX_STREAMED_TAPS = 100
"""Each tap is a parameter of a C function, and C guarantees 127."""


@dataclass(frozen=True)
class PaddedWindow:
    window: Window
    """Its input includes the padding."""
    start_padding: int
    declared_length: int
    """The padded length, without the positions that only `ceil_mode` adds."""


def translate_convolution(tensors: TensorBuilder, node: OnnxNode) -> Tensor:
    filters = node.get_constant(1)
    bias = node.get_constant(2, np.zeros(len(filters), np.float32))
    layers.require_finite(filters, bias)
    geometry = _read_window(node, filters.shape[2:])
    weights = np.ascontiguousarray(filters.reshape(*filters.shape[:2], -1).T)
    layer = Convolution(geometry.window, weights, bias, node.attributes.get("group", 1))
    padded = _pad_input(tensors, node, geometry, 0.0)
    steps = padded.positions[0, :, 0]
    if len(np.unique(steps[steps != ANY_POSITION])) > 1:
        result = _stream_convolution(tensors, layer, padded, get_node_name(node.proto))
    else:
        result = _apply_to_each_sequence(tensors, layer, padded)
    return _restore_axes(node, result)


def translate_pooling(tensors: TensorBuilder, node: OnnxNode) -> Tensor:
    if node.has_output(1):
        raise TessrError("the output Indices is not supported")
    geometry = _read_window(node, node.attributes["kernel_shape"])
    is_max = node.op == "MaxPool"
    padded = _pad_input(tensors, node, geometry, -np.inf if is_max else 0.0)
    layer = Pooling(geometry.window, padded.shape[2], "max" if is_max else "sum", Type.F32)
    result = _apply_to_each_sequence(tensors, layer, padded)
    if not is_max:
        first, end = 0, geometry.declared_length
        if not node.attributes.get("count_include_pad"):
            first = geometry.start_padding
            end = first + int(np.prod(node.get_tensor(0).shape[2:]))
        taps = geometry.window.tap_positions
        counts = ((first <= taps) & (taps < end)).sum(axis=0)
        result = map_elements(tensors, "div", operator.truediv, result, counts[:, None])
    return _restore_axes(node, result)


def _read_window(node: OnnxNode, kernel_shape: tuple[int, ...]) -> PaddedWindow:
    """Read the one spatial axis in use. Keras writes a 1-D layer with a second of size 1."""
    assert node.result_shape is not None
    lengths, output_lengths = node.get_tensor(0).shape[2:], node.result_shape[2:]
    rank = len(lengths)
    pads = node.attributes.get("pads", [0] * 2 * rank)
    axes = [
        axis
        for axis in range(rank)
        if max(lengths[axis], kernel_shape[axis], output_lengths[axis]) > 1 or pads[axis]
    ]
    if len(axes) > 1:
        raise TessrError(f"the input has spatial shape {lengths}; only 1-D windows are supported")
    axis = axes[0] if axes else 0
    length, width = lengths[axis], kernel_shape[axis]
    stride, dilation = (node.attributes.get(n, [1] * rank)[axis] for n in ("strides", "dilations"))
    covered_length = (output_lengths[axis] - 1) * stride + (width - 1) * dilation + 1
    start, end = pads[axis], pads[rank + axis]
    if (mode := node.attributes.get("auto_pad", "")).startswith("SAME"):
        total = max(0, covered_length - length)
        start = total // 2 if mode == "SAME_UPPER" else total - total // 2
        end = total - start
    window = Window(max(covered_length, start + length), width, stride, dilation)
    if window.output_length > output_lengths[axis]:
        window = replace(window, input_length=covered_length)
    return PaddedWindow(window, start, start + length + end)


def _pad_input(
    tensors: TensorBuilder, node: OnnxNode, geometry: PaddedWindow, fill_value: float
) -> Tensor:
    """Return the first input with shape (batch, padded length, channels)."""
    tensor = node.get_tensor(0).rearrange_elements(
        lambda values: values.reshape(*values.shape[:2], -1).mT
    )
    length, start = geometry.window.input_length, geometry.start_padding
    padding = ((0, 0), (start, max(0, length - start - tensor.shape[1])), (0, 0))
    fill_element = tensors.convert_constant(fill_value).elements
    return Tensor(
        np.pad(tensor.elements, padding, constant_values=fill_element)[:, :length],
        np.pad(tensor.positions, padding, constant_values=ANY_POSITION)[:, :length],
    )


def _restore_axes(node: OnnxNode, result: Tensor) -> Tensor:
    return result.rearrange_elements(lambda values: values.mT.reshape(node.result_shape or ()))


def _apply_to_each_sequence(tensors: TensorBuilder, layer: Layer, padded: Tensor) -> Tensor:
    elements, positions = split_positions(padded, [1, 2])
    results = [tensors.apply_layer(layer, sequence) for sequence in elements]
    return Tensor.from_broadcast(np.stack(results), positions)


def _stream_convolution(
    tensors: TensorBuilder, layer: Convolution, padded: Tensor, name: str
) -> Tensor:
    """Compute only the newest result, from delay lines that start at zero as the padding does."""
    window = layer.window
    if window.stride > 1 or window.width > _MAX_STREAMED_TAPS or tensors.batch_size > 1:
        raise TessrError(
            f"a convolution over time runs one step per call only with stride 1, at most "
            f"{_MAX_STREAMED_TAPS} taps and batch size 1"
        )
    elements = collapse_axis(padded.elements, 0)[0]
    steps = collapse_axis(collapse_axis(padded.positions, 0), 2).ravel()
    is_padding = steps == ANY_POSITION
    if (elements[is_padding] != tensors.convert_constant(0.0).elements).any():
        raise TessrError(MIXED_STEPS_MESSAGE)
    delays = np.arange(window.width)[::-1] * window.dilation
    result_steps = _find_result_steps(steps[window.tap_positions], delays)
    if (result_steps == FUTURE_POSITION).all():
        raise TessrError(MIXED_STEPS_MESSAGE)
    tensors.history_length += int(delays[0])
    tensors.warm_up = max(tensors.warm_up, int(result_steps[result_steps >= 0].min()))

    current = tensors.materialize_array(collapse_axis(elements[~is_padding], 0))
    zeros = tensors.pack_constants(np.zeros(layer.channel_count))
    taps = [tensors.builder.add_delay(name, current, d, zeros) for d in delays[:-1].tolist()]
    if layer.group_count == 1:
        dense = Dense(layer.weights.reshape(-1, len(layer.bias)), layer.bias)
        results = tensors.register_array(tensors.add_layer(dense, [*taps, current]))
    else:
        history = np.stack([tensors.register_array(tap).ravel() for tap in (*taps, current)])
        single_position = replace(layer, window=Window(window.width, window.width))
        results = tensors.apply_layer(single_position, history)
    return Tensor.from_broadcast(results.reshape(1, 1, -1), result_steps[None, :, None])


def _find_result_steps(tap_steps: Array, delays: Array) -> Array:
    """Return the step at which the delay lines hold the taps of each result, if there is one."""
    newest = tap_steps[-1]
    held_steps = newest - delays[:, None]
    is_held = tap_steps == np.where(held_steps < 0, ANY_POSITION, held_steps)
    return np.asarray(np.where((newest >= 0) & is_held.all(axis=0), newest, FUTURE_POSITION))
