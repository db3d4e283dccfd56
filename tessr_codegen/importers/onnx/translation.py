"""Translation of a whole ONNX graph to a Program: over a fixed window, or one step per call."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.importers.onnx.fusion import fuse_layers
from tessr_codegen.importers.onnx.graph import SequenceLayout, get_graph_inputs, get_static_shape
from tessr_codegen.importers.onnx.operators import GraphEvaluator
from tessr_codegen.importers.onnx.tensors import (
    ANY_POSITION,
    EXTERNAL_STATE,
    Operand,
    Tensor,
    TensorBuilder,
)
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.kernels.windows import Pooling, Window
from tessr_codegen.ir.program import Program, Signal
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.modeling import layers
from tessr_codegen.modeling.composition import add_error_context
from tessr_codegen.modeling.model import create_numbered_signals

MAX_INPUT_MAGNITUDE = 1e18
"""A step with a larger input is skipped: its sums could overflow, depending on their order."""
MAX_SIGNAL_COUNT = 10_000


@dataclass(frozen=True)
class StepOutput:
    """A graph output whose row-major order is (`outer_size`, positions, `inner_size`)."""

    name: str
    outer_size: int
    inner_size: int
    rows: Array | slice
    """The positions that hold the first sequence of the batch, in time order."""
    step_count: int
    """The number of final steps that it covers."""

    def extract_steps(self, values: Array) -> Array:
        by_position = values.reshape(self.outer_size, -1, self.inner_size).swapaxes(0, 1)[self.rows]
        return by_position.reshape(len(by_position), -1)


class Translation:
    """The translation of `model` for one step of `layout` or, without one, for its whole inputs."""

    def __init__(self, model: Any, layout: SequenceLayout | None = None) -> None:
        self.model, self.layout = model, layout
        self.tensors = (
            TensorBuilder(layout.step_count, layout.batch_size) if layout else TensorBuilder()
        )
        self.evaluator = GraphEvaluator(model, self.tensors)
        self.step_outputs: list[StepOutput] = []

    def build_program(self) -> Program:
        """Translate the graph. This is called once, and fills the other attributes."""
        inputs = self._bind_inputs()
        outputs: dict[str, Array] = {}
        for name, operand in self.evaluator.evaluate_outputs().items():
            with add_error_context(f'ONNX output "{name}"'):
                if not (outputs and self._is_returned_state(operand)):
                    outputs[name] = self._select_result_elements(name, operand)
        elements = np.concatenate([values.ravel() for values in outputs.values()])
        layers.check_parameter_count("the output of one call", elements.size, MAX_SIGNAL_COUNT)
        results = self.tensors.get_scalars(elements)
        if self.tensors.recurrent_states:
            results = self._update_states(inputs, results)
        program = self.tensors.builder.build_program(
            {"predict": results},
            input_type=Type.F32,
            inputs=create_numbered_signals("x", len(inputs)),
            outputs=_name_outputs(outputs),
        )
        return fuse_layers(program)

    def _bind_inputs(self) -> list[Value]:
        entries, layout, builder = get_graph_inputs(self.model), self.layout, self.tensors.builder
        sizes = [math.prod(get_static_shape(entry)) for entry in entries]
        input_count = layout.feature_count if layout else sum(sizes)
        layers.check_parameter_count("the input of one call", input_count, MAX_SIGNAL_COUNT)
        inputs = [builder.add_input(index, Type.F32) for index in range(input_count)]
        elements = self.tensors.register_array(builder.pack(inputs))
        if layout is None:
            for entry, part in zip(entries, np.split(elements, np.cumsum(sizes)), strict=False):
                tensor = Tensor.from_broadcast(part.reshape(get_static_shape(entry)), 0)
                self.evaluator.bind_operand(entry.name, tensor)
            return inputs
        positions = np.arange(layout.step_count * layout.batch_size)
        sequence = Tensor.from_broadcast(elements, positions.reshape(-1, layout.batch_size, 1))
        self.evaluator.bind_operand(
            entries[0].name, sequence.rearrange_elements(layout.arrange_rows)
        )
        for entry in entries[1:]:
            state = np.full(get_static_shape(entry), EXTERNAL_STATE)
            self.evaluator.bind_operand(entry.name, Tensor.from_broadcast(state, ANY_POSITION))
        return inputs

    def _is_returned_state(self, operand: Operand) -> bool:
        states = [state.update_elements for state in self.tensors.recurrent_states]
        if not states or not isinstance(operand, Tensor):
            return False
        return bool(np.isin(operand.elements, np.concatenate(states)).all())

    def _select_result_elements(self, name: str, operand: Operand) -> Array:
        if not isinstance(operand, Tensor) or not operand.elements.size:
            raise TessrError("the tensor does not depend on the input")
        if self.layout is None:
            return operand.elements
        output = _locate_steps(name, operand.positions.ravel(), self.layout, self.tensors.warm_up)
        self.step_outputs.append(output)
        elements = output.extract_steps(operand.elements)
        if (elements != elements[0]).any() or (elements == EXTERNAL_STATE).any():
            raise TessrError("its computation differs between steps, so it needs a whole window")
        return np.asarray(elements[0])

    def _update_states(self, inputs: Sequence[Value], results: Sequence[Value]) -> list[Value]:
        """Advance the recurrent state on a valid step. Otherwise keep it, and return NaN."""
        builder, states = self.tensors.builder, self.tensors.recurrent_states
        is_valid = reduce(operator.and_, (abs(value) <= MAX_INPUT_MAGNITUDE for value in inputs))
        for update in (state.update for state in states if state.is_output):
            total = Pooling(Window(update.node.size, update.node.size), 1, "sum", Type.F32)
            is_valid &= ~builder.add_layer(total, [update]).get_element(0).apply("isnan")
        for state in states:
            next_value = is_valid.select(state.update, state.variable)
            builder.update_state_variable(state.variable, next_value)
        return [is_valid.select(result, np.nan) for result in results]


def _locate_steps(name: str, positions: Array, layout: SequenceLayout, warm_up: int) -> StepOutput:
    if (positions < 0).any():
        raise TessrError("it depends on later steps or on none, so it cannot run one step per call")
    inner_size = int(np.argmax(positions != positions[0])) or positions.size
    position_count = len(np.unique(positions))
    row_positions = positions[::inner_size][:position_count]
    outer_size = positions.size // (position_count * inner_size)
    steps, batches = np.divmod(row_positions, layout.batch_size)
    first_step = int(steps.min())
    is_regular = np.array_equal(positions, np.tile(row_positions.repeat(inner_size), outer_size))
    if not (
        is_regular
        and (first_step <= warm_up or first_step == layout.step_count - 1)
        and np.array_equal(steps[batches == 0], np.arange(first_step, layout.step_count))
    ):
        raise TessrError("the output must contain every step's result, or the last step's")
    rows = np.flatnonzero(batches == 0) if layout.batch_size > 1 else slice(None)
    return StepOutput(name, outer_size, inner_size, rows, layout.step_count - first_step)


def _name_outputs(outputs: Mapping[str, Array]) -> tuple[Signal, ...]:
    """Number the entries of each output after its name. A graph's only output is called y."""
    prefixes = ["y"] if len(outputs) == 1 else list(outputs)
    separator = "" if len(outputs) == 1 else "_"
    return tuple(
        Signal(f"{prefix}{separator}{index}" if values.size > 1 else prefix)
        for prefix, values in zip(prefixes, outputs.values(), strict=True)
        for index in range(values.size)
    )
