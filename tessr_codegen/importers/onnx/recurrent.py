"""The ONNX operators RNN, GRU and LSTM: one step per call, or unrolled over a fixed window."""

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.importers.onnx.cells import Cell, CellFactory, read_activations
from tessr_codegen.importers.onnx.graph import OnnxNode
from tessr_codegen.importers.onnx.tensors import (
    EXTERNAL_STATE,
    Operand,
    RecurrentState,
    Tensor,
    TensorBuilder,
    split_positions,
)
from tessr_codegen.ir.types import Array

_MAX_UNROLLED_STEPS = 512


def translate_recurrent(tensors: TensorBuilder, node: OnnxNode) -> list[Tensor]:
    is_batch_first = bool(node.attributes.get("layout"))

    def swap_batch_axis(values: Array) -> Array:
        return values.swapaxes(0, 1) if is_batch_first else values

    sequence = node.get_tensor(0).rearrange_elements(swap_batch_axis)
    step_count, batch_size, _ = sequence.shape
    if (node.get_constant(4, np.array(step_count)) != step_count).any():
        raise TessrError("sequence_lens differs from the sequence length; do not pack sequences")
    direction = node.attributes.get("direction", "forward")
    direction_count = 2 if direction == "bidirectional" else 1
    cells = [
        CellFactory(tensors, node, index, activations).create_cell()
        for index, activations in enumerate(read_activations(node, direction_count))
    ]
    zeros = np.zeros((direction_count, batch_size, node.get_constant(2).shape[-1]), np.float32)
    initial_states: list[Operand] = []
    for state in map(node.get_operand, (5, 6) if node.op == "LSTM" else (5,)):
        if isinstance(state, Tensor):
            initial_states.append(state.rearrange_elements(swap_batch_axis))
        else:
            initial_states.append(zeros if state is None else swap_batch_axis(state))
    if tensors.step_count is None:
        reversals = {"forward": [False], "reverse": [True]}.get(direction, [False, True])
        outputs, *states = _unroll_cells(tensors, cells, reversals, sequence, initial_states)
    elif direction == "forward":
        outputs, *states = _step_cell(tensors, cells[0], sequence, initial_states)
    else:
        raise TessrError(f"direction={direction} is not supported in one step per call")
    if is_batch_first:
        outputs = outputs.rearrange_elements(lambda values: np.moveaxis(values, 2, 0))
    return [outputs, *(state.rearrange_elements(swap_batch_axis) for state in states)]


def _step_cell(
    tensors: TensorBuilder, cell: Cell, sequence: Tensor, initial_states: list[Operand]
) -> list[Tensor]:
    elements, positions = split_positions(sequence, [2])
    position_count = (tensors.step_count or 1) * tensors.batch_size
    expected_positions = np.arange(position_count).reshape(-1, tensors.batch_size, 1)
    if not np.array_equal(positions, expected_positions) or elements.shape[:2] != (1, 1):
        raise TessrError("the layer does not read the whole sequence in time order")
    layer_number = sum(state.is_output for state in tensors.recurrent_states)
    initial_values = list(map(_read_initial_state, initial_states))
    variables = [
        tensors.builder.add_state_variable(f"{name}{layer_number}", tensors.pack_constants(values))
        for name, values in zip("hc", initial_values, strict=False)
    ]
    updates = cell(tensors.materialize_array(elements), variables)
    states = [
        RecurrentState(variable, initial, update, tensors.register_array(update).ravel(), not index)
        for index, (variable, initial, update) in enumerate(
            zip(variables, initial_values, updates, strict=True)
        )
    ]
    tensors.recurrent_states += states
    return [
        Tensor.from_broadcast(states[0].update_elements, positions[:, None]),
        *(Tensor.from_broadcast(state.update_elements, positions[-1:]) for state in states),
    ]


def _read_initial_state(state: Operand) -> Array:
    if isinstance(state, Tensor) and (state.elements == EXTERNAL_STATE).all():
        return np.zeros(state.shape[-1], np.float32)
    if isinstance(state, Tensor) or (state != state[0, 0]).any() or not np.isfinite(state).all():
        raise TessrError("an initial state must be one finite vector, or an input of the graph")
    return np.asarray(state[0, 0])


def _unroll_cells(
    tensors: TensorBuilder,
    cells: list[Cell],
    reversals: list[bool],
    sequence: Tensor,
    initial_states: list[Operand],
) -> list[Tensor]:
    step_count, batch_size, feature_count = sequence.shape
    if (count := step_count * batch_size) > _MAX_UNROLLED_STEPS:
        raise TessrError(f"a window of {count} steps is over the limit of {_MAX_UNROLLED_STEPS}")
    tensors.unrolled_step_count = max(tensors.unrolled_step_count, step_count)
    inputs = tensors.materialize_array(sequence.elements)
    final_states = np.zeros((len(initial_states), *initial_states[0].shape), np.int64)
    outputs = np.zeros((step_count, *initial_states[0].shape), np.int64)
    for direction, batch in np.ndindex(len(cells), batch_size):
        state = [
            tensors.materialize_array(initial.elements[direction, batch])
            if isinstance(initial, Tensor)
            else tensors.pack_constants(initial[direction, batch])
            for initial in initial_states
        ]
        for step in range(step_count)[:: -1 if reversals[direction] else 1]:
            x = inputs.get_slice((step * batch_size + batch) * feature_count, feature_count)
            state = cells[direction](x, state)
            final_states[:, direction, batch] = [tensors.register_array(a).ravel() for a in state]
            outputs[step, direction, batch] = final_states[0, direction, batch]
    return [Tensor.from_broadcast(elements, 0) for elements in (outputs, *final_states)]
