"""Elementwise ONNX operators: arithmetic, activations, QuantizeLinear and DequantizeLinear."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.lowering_rules import build_power
from tessr_codegen.importers.onnx.graph import OnnxNode
from tessr_codegen.importers.onnx.tensors import (
    MIXED_STEPS_MESSAGE,
    Operand,
    Tensor,
    TensorBuilder,
    collapse_axis,
    split_positions,
)
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.kernels.elementwise import Elementwise
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.modeling import layers, links


def _apply_elu(x: Value, alpha: float = 1.0) -> Value:
    return (x < 0).select(alpha * x.apply("expm1"), x)


def _apply_selu(x: Value, alpha: float = 1.6732632, gamma: float = 1.0507010) -> Value:
    return gamma * _apply_elu(x, alpha)


def _apply_celu(x: Value, alpha: float = 1.0) -> Value:
    return (x < 0).select(alpha * (x / alpha).apply("expm1"), x)


def _apply_leaky_relu(x: Value, alpha: float = 0.01) -> Value:
    return (x < 0).select(alpha * x, x)


def _apply_thresholded_relu(x: Value, alpha: float = 1.0) -> Value:
    return (x <= alpha).select(0, x)


def _apply_swish(x: Value, alpha: float = 1.0) -> Value:
    return x * links.sigmoid(alpha * x)


def _apply_hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return layers.clip(alpha * x + beta, 0, 1)


def _apply_gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return 0.5 * x * (1 + layers.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).apply("erf"))


def _create_math_function(op: str) -> Callable[..., Value]:
    return lambda x, *others: x.apply(op, *others)


ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "Relu": layers.relu,
    "Sigmoid": links.sigmoid,
    "Tanh": layers.tanh,
    "LeakyRelu": _apply_leaky_relu,
    "ThresholdedRelu": _apply_thresholded_relu,
    "Elu": _apply_elu,
    "Selu": _apply_selu,
    "Celu": _apply_celu,
    "Gelu": _apply_gelu,
    "HardSigmoid": _apply_hard_sigmoid,
    "HardSwish": lambda x: x * _apply_hard_sigmoid(x, 1 / 6, 0.5),
    "Swish": _apply_swish,
    "Mish": lambda x: x * layers.tanh(links.apply_stable_softplus(x)),
    "Softplus": links.apply_stable_softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
}
"""Each takes the operator's attributes as keywords."""

FUNCTIONS: dict[str, Callable[..., Value]] = {
    **ACTIVATIONS,
    **{op: _create_math_function(op.lower()) for op in ("Add", "Sub", "Mul", "Div", "Neg", "Abs")},
    **{op: _create_math_function(op.lower()) for op in ("Sqrt", "Exp", "Log", "Erf", "Sin", "Cos")},
    "Reciprocal": lambda x: 1 / x,
    "Pow": build_power,
    "PRelu": lambda x, slope: (x < 0).select(slope * x, x),
}

_QUANTIZED_RANGES = {
    "int4": (-8, 7),
    "uint4": (0, 15),
    "int8": (-128, 127),
    "uint8": (0, 255),
    "int16": (-32768, 32767),
    "uint16": (0, 65535),
}
_ROUNDING_OFFSET = 1.5 * 2**23
"""Adding and subtracting it rounds a float32 below 2^22 to an integer, with ties to even."""


def map_elements(
    tensors: TensorBuilder, name: str, function: Callable[..., Value], *operands: Operand
) -> Tensor:
    """Apply the scalar `function` to `operands`, which broadcast and include a Tensor."""
    rank = max(operand.ndim for operand in operands)

    def expand_rank(values: Array) -> Array:
        return values.reshape((1,) * (rank - values.ndim) + values.shape)

    steps = {
        index: split_positions(operand.rearrange_elements(expand_rank))
        for index, operand in enumerate(operands)
        if isinstance(operand, Tensor)
    }
    positions, *other_positions = np.broadcast_arrays(*(s.positions for s in steps.values()))
    if any((other != positions).any() for other in other_positions):
        raise TessrError(MIXED_STEPS_MESSAGE)
    constants = {
        index: expand_rank(operand.astype(np.float32))
        for index, operand in enumerate(operands)
        if not isinstance(operand, Tensor)
    }
    scalars = {k: values.flat[0] for k, values in constants.items() if len(np.unique(values)) == 1}
    arrays = {index: step.elements for index, step in steps.items()}
    arrays |= {index: values for index, values in constants.items() if index not in scalars}
    for axis in np.flatnonzero(np.array(positions.shape) > 1):
        arrays = {index: collapse_axis(values, int(axis)) for index, values in arrays.items()}

    def apply_function(*parameters: Value) -> Value:
        arguments = dict(zip(arrays, parameters, strict=True))
        arguments |= {
            k: parameters[0].builder.add_constant(v, Type.F32) for k, v in scalars.items()
        }
        return function(*(arguments[index] for index in range(len(operands))))

    shape = np.broadcast_shapes(*(values.shape for values in arrays.values()))
    order = _order_axes_by_stride(max((arrays[index] for index in steps), key=np.size))
    matrices = _arrange_as_matrices([values.transpose(order) for values in arrays.values()])
    elements, tables = matrices[: len(steps)], matrices[len(steps) :]
    layers.require_finite(*tables)
    layer = Elementwise(
        tensors.define_function(name, len(arrays), apply_function),
        tuple((matrix.shape[0], matrix.shape[1]) for matrix in elements),
        tuple(tables),
    )
    results = tensors.apply_layer(layer, *elements).reshape([shape[axis] for axis in order])
    full_shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    return Tensor.from_broadcast(
        np.broadcast_to(results.transpose(np.argsort(order).tolist()), full_shape), positions
    )


def _order_axes_by_stride(elements: Array) -> list[int]:
    """Return the axes in storage order, so that a transposed view is not copied."""

    def get_stride(axis: int) -> int:
        return abs(int(elements.take(1, axis, mode="clip").flat[0] - elements.flat[0]))

    return sorted(range(elements.ndim), key=get_stride, reverse=True)


def _arrange_as_matrices(arrays: Sequence[Array]) -> list[Array]:
    """Merge the axes of `arrays` into rows and columns, expanding as few entries as possible."""
    shape = np.broadcast_shapes(*(values.shape for values in arrays))

    def expand_at(split: int) -> list[tuple[tuple[int, ...], ...]]:
        parts = (slice(split), slice(split, None))
        return [
            tuple(shape[part] if math.prod(v.shape[part]) > 1 else v.shape[part] for part in parts)
            for v in arrays
        ]

    expanded_shapes = min(
        map(expand_at, range(len(shape) + 1)),
        key=lambda shapes: sum(math.prod(rows + columns) for rows, columns in shapes),
    )
    return [
        np.broadcast_to(values, rows + columns).reshape(math.prod(rows), -1)
        for values, (rows, columns) in zip(arrays, expanded_shapes, strict=True)
    ]


def _get_operands(node: OnnxNode) -> list[Operand]:
    return [operand for operand in node.operands if operand is not None]


def translate_function(tensors: TensorBuilder, node: OnnxNode) -> Tensor:
    function = partial(FUNCTIONS[node.op], **node.attributes)
    return map_elements(tensors, node.op.lower(), function, *_get_operands(node))


def translate_variadic(tensors: TensorBuilder, node: OnnxNode) -> Tensor:
    """Translate Sum, Mean, Min and Max."""
    op = "add" if node.op in ("Sum", "Mean") else node.op.lower()
    operands = _get_operands(node)
    first = next(operand for operand in operands if isinstance(operand, Tensor))
    del operands[next(index for index, operand in enumerate(operands) if operand is first)]
    combine = partial(map_elements, tensors, op, _create_math_function(op))
    result = reduce(combine, operands, first)
    if node.op == "Mean":
        return map_elements(tensors, "div", operator.truediv, result, np.array(len(operands) + 1))
    return result


def translate_clip(tensors: TensorBuilder, node: OnnxNode) -> Tensor:
    low = np.array(node.get_constant(1, node.attributes.get("min", -np.inf))).item()
    high = np.array(node.get_constant(2, node.attributes.get("max", np.inf))).item()

    def clip_element(x: Value) -> Value:
        raised = (x < low).select(low, x) if low > -np.inf else x
        return (raised > high).select(high, raised) if high < np.inf else raised

    return map_elements(tensors, "clip", clip_element, node.get_tensor(0))


def read_quantization(node: OnnxNode, rank: int) -> tuple[Array, Array]:
    """Return the scale and the zero point, shaped to broadcast against an input of `rank` axes."""
    if node.attributes.get("block_size", 0):
        raise TessrError("block_size is not supported; quantise per tensor or per axis")
    scale = node.get_constant(1)
    if scale.dtype != np.float32:
        raise TessrError(f"the scale is {scale.dtype}; only float32 is supported")
    shape = [1] * rank
    if scale.size > 1:
        shape[node.attributes.get("axis", 1)] = scale.size
    zero_point = node.get_constant(2, np.zeros(scale.shape))
    return scale.reshape(shape), zero_point.astype(np.float32).reshape(shape)


def translate_quantize(tensors: TensorBuilder, node: OnnxNode) -> Operand:
    """The integers are held as float32, which represents all of them."""
    if str(node.result_dtype) not in _QUANTIZED_RANGES:
        raise TessrError(f"quantisation to {node.result_dtype} is not supported")
    low, high = _QUANTIZED_RANGES[str(node.result_dtype)]
    operand = _get_operands(node)[0]
    scale, zero_point = read_quantization(node, operand.ndim)
    if not isinstance(operand, Tensor):
        integers = np.clip(np.rint(operand / scale) + zero_point, low, high)
        return np.asarray(integers).astype(node.result_dtype)

    def quantize_element(x: Value, step: Value, zero: Value) -> Value:
        rounded = (x / step + _ROUNDING_OFFSET) - _ROUNDING_OFFSET
        return layers.clip(rounded + zero, low, high)

    return map_elements(tensors, "quantize", quantize_element, operand, scale, zero_point)


def translate_dequantize(tensors: TensorBuilder, node: OnnxNode) -> Operand:
    def dequantize_element(x: Any, step: Any, zero: Any) -> Any:
        return (x - zero) * step

    operand = _get_operands(node)[0]
    parameters = read_quantization(node, operand.ndim)
    if not isinstance(operand, Tensor):
        return np.asarray(dequantize_element(operand.astype(np.float32), *parameters))
    return map_elements(tensors, "dequantize", dequantize_element, operand, *parameters)
