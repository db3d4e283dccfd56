"""The ONNX operators Gemm and MatMul."""

import operator
from typing import Any

import numpy as np

from tessr_codegen.importers.onnx.elementwise import map_elements
from tessr_codegen.importers.onnx.graph import OnnxNode
from tessr_codegen.importers.onnx.reductions import reduce_axes
from tessr_codegen.importers.onnx.tensors import Operand, Tensor, TensorBuilder, split_positions
from tessr_codegen.ir.kernels.dense import Dense
from tessr_codegen.ir.kernels.windows import Convolution, Window
from tessr_codegen.ir.types import Array
from tessr_codegen.modeling import layers

_MAX_DENSE_OPERANDS = 4
"""A dense layer reads up to this many separate arrays, which saves concatenating them."""


def translate_matmul(tensors: TensorBuilder, node: OnnxNode) -> Tensor:
    first, second = node.operands
    assert first is not None and second is not None
    return _multiply_matrices(tensors, first, second)


def translate_gemm(tensors: TensorBuilder, node: OnnxNode) -> Tensor:
    """`fuse_layers` later folds the scaling and the bias into the weights."""
    first, second, bias = (node.get_operand(index) for index in range(3))
    assert first is not None and second is not None
    result = _multiply_matrices(
        tensors,
        _transpose_operand(first) if node.attributes.get("transA") else first,
        _transpose_operand(second) if node.attributes.get("transB") else second,
    )
    alpha, beta = node.attributes.get("alpha", 1.0), node.attributes.get("beta", 1.0)
    if alpha != 1:
        result = map_elements(tensors, "mul", operator.mul, result, np.array(alpha))
    if bias is None:
        return result
    return map_elements(
        tensors, "add", lambda x, c: x + (c if beta == 1 else c * beta), result, bias
    )


def _index_operand(operand: Operand, index: Any) -> Operand:
    def apply_index(values: Array) -> Array:
        return np.asarray(values[index])

    return (
        operand.rearrange_elements(apply_index)
        if isinstance(operand, Tensor)
        else apply_index(operand)
    )


def _transpose_operand(operand: Operand) -> Operand:
    if operand.ndim < 2:
        return operand
    return (
        operand.rearrange_elements(np.matrix_transpose)
        if isinstance(operand, Tensor)
        else operand.mT
    )


def _multiply_matrices(tensors: TensorBuilder, first: Operand, second: Operand) -> Tensor:
    if isinstance(first, Tensor) and not isinstance(second, Tensor) and second.ndim == 2:
        return _apply_weights(tensors, first, second)
    is_matrix_product = min(first.ndim, second.ndim) > 1
    if not isinstance(first, Tensor) and first.ndim == 2 and is_matrix_product:
        product = _multiply_matrices(tensors, _transpose_operand(second), first.T)
        return product.rearrange_elements(np.matrix_transpose)
    # Two input-dependent operands, a vector or a stack of weight matrices: multiply, then sum.
    rows, columns = first, _transpose_operand(second)
    if is_matrix_product:
        rows = _index_operand(rows, np.s_[..., :, None, :])
        columns = _index_operand(columns, np.s_[..., None, :, :])
    term_count = int(np.prod(np.broadcast_shapes(rows.shape, columns.shape)))
    layers.check_parameter_count("the table of products", term_count)
    terms = map_elements(tensors, "mul", operator.mul, rows, columns)
    return reduce_axes(tensors, terms, [-1], "sum").rearrange_elements(
        lambda values: values.squeeze(-1)
    )


def _apply_weights(tensors: TensorBuilder, tensor: Tensor, weights: Array) -> Tensor:
    layers.require_finite(weights)
    elements, positions = split_positions(tensor, [-1])
    rows = elements.reshape(-1, len(weights))
    bias = np.zeros(weights.shape[1], np.float32)
    if len(rows) > 1:
        results = tensors.apply_layer(Convolution(Window(len(rows), 1), weights[None], bias), rows)
    else:
        # Reordering the weights is free, so the operands are read in storage order.
        order = np.argsort(rows[0], kind="stable")
        runs = tensors.split_runs(rows[0][order])
        operands = runs if len(runs) <= _MAX_DENSE_OPERANDS else [rows[0][order]]
        results = tensors.apply_layer(Dense(weights[order], bias), *operands)
    return Tensor.from_broadcast(results.reshape(*elements.shape[:-1], -1), positions)
