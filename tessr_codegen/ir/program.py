"""Program: the intermediate representation of every model, before and after the passes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tessr_codegen.ir.node import Kernel, Node
from tessr_codegen.ir.parameters import Parameter, include_axes
from tessr_codegen.ir.state.filters import Filter
from tessr_codegen.ir.types import Array, Type

Label = str | int | float | bool

ENTRIES = ("predict", "score", "classify", "in_range")


@dataclass(frozen=True)
class Signal:
    """An input or output. In fixed point, value = integer * scale + offset."""

    name: str
    unit: str = ""
    low: float | None = None
    high: float | None = None
    scale: float | None = None
    offset: float | None = None
    categories: tuple[tuple[Label, float], ...] = ()
    """Each category label with its numeric input code."""
    domain: tuple[float, float] | None = None
    """The minimum and maximum of an input in the training data."""
    missing_codes: tuple[int, ...] = ()
    """In fixed point, the input integers that the bus sends for "not available"."""
    domain_has_missing: bool = True
    """False if the training data had no missing value of this input."""
    max_valid_code: int | None = None
    """In fixed point, every integer above it is "not available" or an error code (J1939)."""


@dataclass(frozen=True)
class StateVariable:
    """A value stored between steps. `initial` indexes a const node, `next` the updated value."""

    name: str
    initial: int
    next: int
    delay: int = 1
    """Its `state` node reads the value of `next` this many steps earlier, from a ring buffer."""
    filter: Filter | None = None
    """If set, its `state` node is this filter's result on `next` in the current step, and comes
    after `next` in the node order. Each precision expands it."""


@dataclass(frozen=True)
class ErrorBound:
    """The maximum error of one result of `entry` against the trained model, in physical units."""

    entry: str
    index: int
    error: float
    proven: bool
    condition: str = ""
    """Its precondition ("for inputs within their ranges"), or the data it was measured on."""
    needs_ranges: bool = False


@dataclass(frozen=True)
class Port:
    """One input or output of the C interface."""

    index: int
    """The index among the program's inputs or outputs."""
    type: Type
    missing_code: int | None = None
    """The value that replaces the program's missing code, which does not fit `type`."""


@dataclass(frozen=True)
class SignalInterface:
    """How the C takes its signals, where that is not one array of every input."""

    uses_structs: bool
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def restrict_rows(self, rows: Array, missing_code: int | None) -> Array:
        """Saturate `rows` at the types of the ports, so that a caller can pass each value."""
        restricted = rows.copy()
        for port in self.inputs:
            if port.type.dtype != rows.dtype:
                limits, column = np.iinfo(port.type.dtype), rows[:, port.index]
                is_reserved = port.missing_code is not None
                saturated = np.clip(column, limits.min, limits.max - is_reserved)
                is_missing = (column == missing_code) & is_reserved
                restricted[:, port.index] = np.where(is_missing, column, saturated)
        return restricted


@dataclass(frozen=True, eq=False)
class Program:
    nodes: tuple[Node, ...]
    input_type: Type
    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]
    """One for each result of `predict`."""
    entries: Mapping[str, tuple[int, ...]]
    """The result nodes of each entry point in ENTRIES. `predict` is required."""
    scores: tuple[Signal, ...] = ()
    """One for each result of `score`."""
    classes: tuple[tuple[Label, ...], ...] = ()
    """The labels of each result of `classify`: one list, unless the model is multi-output."""
    state: tuple[StateVariable, ...] = ()
    sample_period: float | None = None
    warm_up: int = 0
    missing_code: int | None = None
    """In fixed point, the input integer that encodes a missing value."""
    description: str = ""
    equations: tuple[str, ...] = ()
    """For an equation, its lines as `.eq` text."""
    operation_count: int | None = None
    """For an equation, its complexity as the TESSR paper counts it."""
    may_reorder: bool = False
    """True if `float32` and `fixed` may rewrite the arithmetic."""
    notes: tuple[str, ...] = ()
    """Notes that are written to the C header."""
    bounds: tuple[ErrorBound, ...] = ()
    tolerances: tuple[ErrorBound, ...] | None = None
    """The bounds that `verify` enforces if no proven bound is tight. None until measured."""
    interface: SignalInterface | None = None
    """None if the C takes one array of every input, and fills one of every output."""

    @property
    def roots(self) -> list[int]:
        results = [node for nodes in self.entries.values() for node in nodes]
        return results + [
            node for variable in self.state for node in (variable.initial, variable.next)
        ]

    @property
    def state_updates(self) -> list[int]:
        """The node that computes the next value of each state variable."""
        return [variable.next for variable in self.state]

    @property
    def numeric_results(self) -> list[int]:
        """The result nodes of `predict` and `score`, which excludes class labels."""
        return [node for entry in ("predict", "score") for node in self.entries.get(entry, ())]

    @property
    def output_type(self) -> Type:
        return self.get_entry_type("predict")

    def is_step_entry(self, entry: str) -> bool:
        """Return whether the C function of `entry` takes the state and advances it."""
        return bool(self.state) and entry != "in_range"

    def get_function_name(self, entry: str) -> str:
        """Return the name of the C function of `entry`, without the export's prefix."""
        return f"step_{entry}".removesuffix("_predict") if self.is_step_entry(entry) else entry

    def list_ports(self) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
        """Return the inputs and the outputs of the C interface."""
        if self.interface is not None:
            return self.interface.inputs, self.interface.outputs
        return (
            tuple(Port(index, self.input_type) for index in range(len(self.inputs))),
            tuple(Port(index, self.output_type) for index in range(len(self.outputs))),
        )

    def restrict_rows(self, rows: Array) -> Array:
        """Return `rows`, in the C input type, limited to what a caller of the C can pass."""
        return self.interface.restrict_rows(rows, self.missing_code) if self.interface else rows

    def get_entry_type(self, entry: str) -> Type:
        return self.nodes[self.entries[entry][0]].type

    @property
    def used_inputs(self) -> list[int]:
        return sorted({node.attr for node in self.nodes if node.op == "input"})

    @property
    def parameters(self) -> list[Parameter]:
        """The parameters that the nodes and filters use, each preceded by its axes."""
        gains = [variable.filter.gain_parameter for variable in self.state if variable.filter]
        attributes = (*(node.attr for node in self.nodes), *gains)
        return include_axes(item for item in attributes if isinstance(item, Parameter))

    @property
    def kernels(self) -> dict[int, Kernel]:
        return {index: node.attr for index, node in enumerate(self.nodes) if node.op == "kernel"}
