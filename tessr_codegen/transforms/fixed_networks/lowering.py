"""Lowers a prepared network to integers, for one choice of weight bits and headroom."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Builder, define_function
from tessr_codegen.ir.kernels.dense import Dense
from tessr_codegen.ir.kernels.elementwise import Elementwise, Gather
from tessr_codegen.ir.kernels.integer_products import MAX_ACTIVATION
from tessr_codegen.ir.kernels.windows import Convolution, Pooling
from tessr_codegen.ir.node import Node
from tessr_codegen.ir.program import Program, Signal
from tessr_codegen.ir.rewrite import get_program_metadata
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.transforms.fixed_networks import arrays
from tessr_codegen.transforms.fixed_networks.arrays import QuantizedArray
from tessr_codegen.transforms.fixed_networks.boundaries import ScalarLowering
from tessr_codegen.transforms.fixed_networks.preparation import find_function_coefficients
from tessr_codegen.transforms.fixed_networks.products import ProductFormat, quantize_products
from tessr_codegen.transforms.fixed_networks.scalars import quantize_function
from tessr_codegen.transforms.options import CompileOptions

MAX_STATE_HEADROOM = 4.0


class ArrayStatistics(NamedTuple):
    """Of each element of a floating-point array, on the calibration rows."""

    magnitude: Array
    mean: Array


@dataclass(frozen=True)
class Quantization:
    weight_bits: int
    headroom: float
    """A value may saturate at this multiple of its largest calibrated magnitude."""


class NetworkLowering:
    def __init__(
        self,
        source: Program,
        statistics: Mapping[int, ArrayStatistics],
        quantization: Quantization,
        options: CompileOptions,
    ) -> None:
        self._source, self._statistics, self._quantization = source, statistics, quantization
        self._options, self._builder = options, Builder()
        self._arrays: dict[int, QuantizedArray] = {}
        self._state: dict[int, QuantizedArray] = {}
        self._scalars = ScalarLowering(source, self._builder, self._arrays, options)
        self._consumers: dict[int, list[int]] = defaultdict(list)
        for index, node in enumerate(source.nodes):
            for arg in node.args:
                self._consumers[arg].append(index)
        self._state_scales = {
            variable.next: self._compute_state_scale(variable.next, variable.initial)
            for variable in source.state
            if source.nodes[variable.next].shape
        }
        self.may_saturate = False

    def lower_program(self) -> tuple[Program, dict[tuple[str, int], float]]:
        """Return the integer program, and the proven error bound of each result that has one."""
        source = self._source
        initial_values = {variable.initial for variable in source.state}
        for index, node in enumerate(source.nodes):
            if node.shape and (index not in initial_values or self._consumers[index]):
                with self._builder.use_origin(node.origin):
                    self._arrays[index] = array = self._lower_array(index, node)
                if node.op != "pack":  # each element of a pack has a statement of its own
                    array.value.add_origin(array.origin)
        for number, state in self._state.items():
            update = self._arrays[source.state[number].next]
            update = arrays.rescale_array(update, state.scale, state.offset)
            self._builder.update_state_variable(state.value, update.value)
        entries, signals, errors = self._scalars.lower_results()
        changes = {"input_type": Type.I32, "outputs": signals["predict"]}
        changes |= {"scores": signals["score"]}
        metadata = get_program_metadata(source) | changes
        return self._builder.build_program(entries, **metadata), errors

    def _compute_state_scale(self, *indices: int) -> float:
        magnitude = max(float(self._statistics[index].magnitude.max()) for index in indices)
        headroom = min(self._quantization.headroom, MAX_STATE_HEADROOM)
        return arrays.compute_binary_scale(magnitude * headroom)

    def _lower_array(self, index: int, node: Node) -> QuantizedArray:
        if node.op == "pack":
            return self._scalars.lower_pack(index)
        operands = [self._arrays[arg] for arg in node.args if arg in self._arrays]
        match node.op, node.attr:
            case "state", _:
                return self._lower_state(node)
            case "slice", (start, count):
                value = operands[0].value.get_slice(start, count)
                return operands[0].select_elements(value, slice(start, start + count))
            case _, Gather(indices=indices):
                return arrays.gather_elements(operands, indices.ravel())
            case _, Dense() | Convolution():
                return self._lower_products(index, node, operands)
            case _, Pooling():
                return self._lower_pooling(node.attr, operands[0])
            case _, Elementwise():
                return self._lower_elementwise(index, node.attr, operands)
        raise TessrError(
            f"--precision fixed does not support {node.op} of arrays; use --precision float32"
        )

    def _lower_state(self, node: Node) -> QuantizedArray:
        variable, builder = self._source.state[node.attr], self._builder
        scale = self._state_scales[variable.next]
        words = np.rint(self._statistics[variable.initial].mean / scale).astype(int).tolist()
        initial = builder.pack([builder.add_constant(word, Type.I16) for word in words])
        value = builder.add_state_variable(variable.name, initial, variable.delay)
        state = arrays.create_uniform_array(value, scale, -MAX_ACTIVATION - 1, MAX_ACTIVATION)
        self._state[node.attr], self.may_saturate = state, True
        return state

    def _find_consumers(self, index: int) -> list[Node]:
        """Return the nodes that compute with array `index`, directly or through copies."""
        consumers = []
        for consumer in self._consumers[index]:
            node = self._source.nodes[consumer]
            is_copy = node.op == "slice" or isinstance(node.attr, Gather)
            is_copy |= isinstance(node.attr, Elementwise) and bool(
                find_function_coefficients(node.attr)
            )
            consumers += self._find_consumers(consumer) if is_copy else [node]
        return consumers

    def _lower_products(
        self, index: int, node: Node, operands: Sequence[QuantizedArray]
    ) -> QuantizedArray:
        consumers = self._find_consumers(index)
        statistics = self._statistics[index]
        # A unit that calibration hardly activates keeps a share of the layer's range.
        magnitude = np.maximum(statistics.magnitude, np.median(statistics.magnitude) / 2)
        form = ProductFormat(
            weight_bits=self._quantization.weight_bits,
            keeps_sums=all(
                isinstance(user.attr, Elementwise) or user.op == "item" for user in consumers
            )
            and not self._scalars.is_packed_again(index),
            has_one_scale=any(isinstance(user.attr, Elementwise) for user in consumers),
            limits=np.where(magnitude > 0, magnitude * self._quantization.headroom, np.inf),
            operand_means=np.concatenate([self._statistics[arg].mean for arg in node.args]),
        )
        operand = arrays.gather_elements(operands, np.arange(len(form.operand_means)))
        result, is_saturating = quantize_products(node.attr, operand, form)
        self.may_saturate |= is_saturating
        return result

    def _lower_pooling(self, layer: Pooling, operand: QuantizedArray) -> QuantizedArray:
        operand = arrays.align_channels(operand, layer.channel_count)
        starts = layer.window.tap_positions * layer.channel_count
        taps = np.add.outer(starts, np.arange(layer.channel_count)).reshape(len(starts), -1)
        scale, offset, low, high, error = (column[taps] for column in operand.properties)
        if layer.reduction == "max":
            value = self._builder.add_layer(replace(layer, element_type=Type.I16), [operand.value])
            bounds = (column.max(axis=0) for column in (low, high, error))
            return QuantizedArray(value, scale[0], offset[0], *bounds)
        if layer.window.width * (MAX_ACTIVATION + 1) > arrays.MAX_SUM:
            raise OverflowError
        widen = define_function("widen", [Type.I16], lambda word: word.cast(Type.I32))
        value = self._builder.add_layer(
            Elementwise(widen, ((1, len(operand.scale)),)), [operand.value]
        )
        value = self._builder.add_layer(replace(layer, element_type=Type.I32), [value])
        return QuantizedArray(
            value,
            scale[0],
            *(column.sum(axis=0) for column in (offset, low, high, error + np.inf)),
        )

    def _lower_elementwise(
        self, index: int, layer: Elementwise, operands: Sequence[QuantizedArray]
    ) -> QuantizedArray:
        coefficients = find_function_coefficients(layer)
        if coefficients is not None and layer.operand_sizes == (layer.result_count,):
            (slope, intercept), (operand,) = coefficients, operands
            return replace(
                operand,
                scale=operand.scale * slope,
                offset=operand.offset * slope + intercept,
                error=operand.error + np.inf,
            )
        operands = [self._unify_format(operand) for operand in operands]
        parameters = [
            (
                operand.value.type,
                _create_signal(
                    operand.scale[0], operand.offset[0], operand.low.min(), operand.high.max()
                ),
            )
            for operand in operands
        ]
        constants = []
        for table in layer.constants:
            scale = arrays.compute_binary_scale(float(abs(table).max()), 2**24)
            constants.append(np.rint(table.astype(np.float64) / scale).astype(np.int32))
            limits = constants[-1].min(), constants[-1].max()
            parameters.append((Type.I32, _create_signal(scale, 0.0, *limits)))
        magnitude = float(self._statistics[index].magnitude.max())
        function, scale, word = quantize_function(
            layer.function,
            parameters,
            magnitude or 1.0,
            magnitude * self._quantization.headroom if magnitude else math.inf,
            self._state_scales.get(index),
            self._options.optimize,
        )
        self.may_saturate |= word.magnitude > MAX_ACTIVATION * (1 + 2.0**-9)
        value = self._builder.add_layer(
            Elementwise(function, layer.operand_shapes, tuple(constants)),
            [operand.value for operand in operands],
        )
        low, high = np.clip([word.low, word.high], -MAX_ACTIVATION - 1, MAX_ACTIVATION).tolist()
        return arrays.create_uniform_array(value, scale, low, high)

    @staticmethod
    def _unify_format(array: QuantizedArray) -> QuantizedArray:
        is_uniform = not np.ptp(array.scale) and not np.ptp(array.offset) and array.scale[0] > 0
        return array if is_uniform else arrays.align_channels(array, 1)


def _create_signal(scale: Any, offset: Any, low: Any, high: Any) -> Signal:
    scale, offset = float(scale), float(offset)
    first, last = int(low) * scale + offset, int(high) * scale + offset
    return Signal("a layer's operand", low=first, high=last, scale=scale, offset=offset)
