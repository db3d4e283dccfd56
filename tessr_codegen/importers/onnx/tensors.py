"""Input-dependent ONNX tensors, as views of the IR's arrays.

A tensor records which array element each of its entries is, so reshaping, transposing and slicing
emit no code. Elements are copied only where a layer needs an order that no array has.

In a graph that runs one step per call, each entry also has a position: one time step of one
sequence in the batch. A layer must compute the same at every position and must not combine
positions, which proves that stepwise evaluation is equivalent.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Builder, Value, define_function
from tessr_codegen.ir.kernels.elementwise import Gather
from tessr_codegen.ir.node import Function, Layer
from tessr_codegen.ir.types import Array, Type

ANY_POSITION = -2
"""The position of a constant."""
FUTURE_POSITION = -1
"""The position of a convolution's result that no step can compute."""
EXTERNAL_STATE = -1
"""The element index of a graph input that supplies a recurrent layer's initial state."""
MIXED_STEPS_MESSAGE = "the operator mixes time steps, so it cannot run one step per call"

_MAX_MULTIPLICATIONS = 10_000_000
_MAX_GATHER_SOURCES = 32
_MAX_PACKED_ELEMENTS = 16


@dataclass(frozen=True)
class Tensor:
    elements: Array
    """The index of each entry among the elements of all arrays."""
    positions: Array

    @classmethod
    def from_broadcast(cls, elements: Array, positions: Array | int) -> Tensor:
        return cls(*np.broadcast_arrays(elements, positions))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.elements.shape

    @property
    def ndim(self) -> int:
        return self.elements.ndim

    def rearrange_elements(self, function: Callable[[Array], Array]) -> Tensor:
        return Tensor(function(self.elements), function(self.positions))


Operand = Tensor | Array
"""An array is a constant."""


class Step(NamedTuple):
    """A tensor whose `elements` have size 1 on the axes along which its `positions` vary."""

    elements: Array
    positions: Array


def split_positions(tensor: Tensor, combined_axes: Iterable[int] = ()) -> Step:
    """Return the elements of one step, for an operator that combines entries on `combined_axes`."""
    elements, positions = tensor.elements, tensor.positions
    if (elements == EXTERNAL_STATE).any():
        raise TessrError("an input after the first may only be a recurrent layer's initial state")
    for axis in range(tensor.ndim):
        latest = positions.max(axis, keepdims=True)
        if ((positions == latest) | (positions == ANY_POSITION)).all():
            positions = latest
        else:
            elements = collapse_axis(elements, axis)
    if any(positions.shape[axis] > 1 for axis in combined_axes):
        raise TessrError(MIXED_STEPS_MESSAGE)
    return Step(elements, positions)


def collapse_axis(values: Array, axis: int) -> Array:
    """Return `values` with size 1 on the time or batch `axis`, along which it must not vary."""
    first = values.take([0], axis)
    if (values != first).any():
        raise TessrError(MIXED_STEPS_MESSAGE)
    return first


def is_contiguous(elements: Array) -> bool:
    return bool((np.diff(elements.ravel()) == 1).all())


class TensorBuilder:
    """Adds layers to a Builder, and numbers the elements of their arrays consecutively."""

    def __init__(self, step_count: int | None = None, batch_size: int = 1) -> None:
        self.builder = Builder()
        self.step_count = step_count
        """The length of the traced sequence, or None if a call computes the whole graph."""
        self.batch_size = batch_size
        self.recurrent_states: list[RecurrentState] = []
        self.history_length = 0
        """The total delay of the streaming convolutions, in steps."""
        self.warm_up = 0
        """The first step for which every streaming convolution has a result."""
        self.unrolled_step_count = 0
        """The longest sequence of a recurrent layer that is unrolled over a window."""
        self._arrays: list[Value] = []
        self._starts = [0]
        self._constants: dict[bytes, Array] = {}
        self._copies: dict[bytes, Value] = {}
        self._functions: dict[object, Function] = {}
        self._multiplication_count = 0

    def register_array(self, array: Value) -> Array:
        """Return the indices of the elements of `array`, in its shape."""
        self._arrays.append(array)
        self._starts.append(self._starts[-1] + array.node.size)
        return np.arange(*self._starts[-2:]).reshape(array.node.shape)

    def add_layer(self, layer: Layer, operands: Sequence[Value]) -> Value:
        self._multiplication_count += layer.count_operations().get("mul", 0)
        if self._multiplication_count > _MAX_MULTIPLICATIONS:
            raise TessrError(
                f"one call needs more than the limit of {_MAX_MULTIPLICATIONS:,} multiplications"
            )
        return self.builder.add_layer(layer, operands)

    def apply_layer(self, layer: Layer, *operands: Array) -> Array:
        """Apply `layer` to the elements `operands`, and return the elements of its result."""
        return self.register_array(
            self.add_layer(layer, list(map(self.materialize_array, operands)))
        )

    def define_function(self, name: str, arity: int, body: Callable[..., Value]) -> Function:
        """Define a float32 function. Equal definitions share one Function, and so their C."""
        function = define_function(name, [Type.F32] * arity, body)
        return self._functions.setdefault((name, arity, function.nodes, function.result), function)

    def pack_constants(self, values: Array) -> Value:
        return self.builder.pack([self.builder.add_constant(v, Type.F32) for v in values.flat])

    def convert_constant(self, values: Any) -> Tensor:
        """Return the constant `values` as a Tensor, to be combined with input-dependent entries."""
        distinct, inverse = np.unique(np.asarray(values, np.float32), return_inverse=True)
        key = distinct.tobytes()
        if key not in self._constants and distinct.size:
            self._constants[key] = self.register_array(self.pack_constants(distinct))
        elements = self._constants[key][inverse] if distinct.size else inverse
        return Tensor.from_broadcast(np.reshape(elements, np.shape(values)), ANY_POSITION)

    def get_scalars(self, elements: Array) -> list[Value]:
        flat = elements.ravel()
        return [
            self._arrays[owner].get_element(element - self._starts[owner])
            for element, owner in zip(flat.tolist(), self._find_owners(flat).tolist(), strict=True)
        ]

    def split_runs(self, elements: Array) -> list[Array]:
        """Split the vector `elements` into runs that are each contiguous in one array."""
        is_break = (np.diff(elements) != 1) | (np.diff(self._find_owners(elements)) != 0)
        return np.split(elements, np.flatnonzero(is_break) + 1)

    def materialize_array(self, elements: Array) -> Value:
        """Return an array that holds `elements` in row-major order."""
        flat = elements.ravel()
        owners = self._find_owners(flat)
        if owners[0] == owners[-1] and is_contiguous(flat):
            start = int(flat[0]) - self._starts[owners[0]]
            return self._arrays[int(owners[0])].get_slice(start, flat.size)
        key = flat.tobytes()
        if key not in self._copies:
            self._copies[key] = self._copy_elements(elements, owners)
        return self._copies[key]

    def _find_owners(self, elements: Array) -> Array:
        return np.searchsorted(self._starts, elements, side="right") - 1

    def _copy_elements(self, elements: Array, owners: Array) -> Value:
        used, source_numbers = np.unique(owners, return_inverse=True)
        sources = [self._arrays[owner] for owner in used]
        if elements.size <= _MAX_PACKED_ELEMENTS and all(s.node.op == "pack" for s in sources):
            return self.builder.pack(self.get_scalars(elements))
        offsets = np.cumsum([0, *(source.node.size for source in sources)])
        indices = elements.ravel() - np.take(self._starts, owners) + offsets[source_numbers]
        if len(sources) > _MAX_GATHER_SOURCES:  # C limits the number of a function's parameters
            sources = [
                self._add_gather(np.arange(sum(array.node.size for array in group)), group)
                for group in batched(sources, _MAX_GATHER_SOURCES, strict=False)
            ]
        return self._add_gather(indices.reshape(-1, elements.shape[-1]), sources)

    def _add_gather(self, indices: Array, sources: Sequence[Value]) -> Value:
        sizes = tuple(source.node.size for source in sources)
        return self.add_layer(Gather(indices.astype(np.int32), sizes, Type.F32), sources)


@dataclass(frozen=True)
class RecurrentState:
    """The h or c of a recurrent layer that runs one step per call."""

    variable: Value
    initial: Array
    update: Value
    update_elements: Array
    is_output: bool
    """True for h, in which a NaN of c also appears."""
