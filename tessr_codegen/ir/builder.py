"""Building graphs with Python's operators. Equal nodes are shared and constants are folded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tessr_codegen.ir.interpreter import evaluate_node
from tessr_codegen.ir.math_functions import MATH_FUNCTIONS
from tessr_codegen.ir.node import (
    NO_ORIGIN,
    Function,
    Kernel,
    Layer,
    LookupTable,
    Node,
    Origin,
    find_reachable_nodes,
)
from tessr_codegen.ir.operations import OPERATIONS
from tessr_codegen.ir.program import Program, StateVariable
from tessr_codegen.ir.state.filters import Filter
from tessr_codegen.ir.types import Type
from tessr_codegen.ir.verifier import infer_shape, is_well_typed, verify_program

Number = float | np.number[Any] | np.bool_

# The right identity of each integer operation.
_IDENTITY_OPERANDS = dict.fromkeys(("add", "sub", "shl", "shr", "bit_or", "bit_xor"), 0) | {
    "mul": 1,
    "div": 1,
}
_UNFOLDABLE_OPERATIONS = ("kernel", "sigmoid", "softmax", "parameter", "interpolate")


def _create_operator(op: str, swap: bool = False) -> Callable[[Value, Value | Number], Value]:
    def apply_operator(self: Value, other: Value | Number) -> Value:
        name = op.removeprefix("bit_") if self.type is Type.BOOL else op
        return self.builder.apply(name, *((other, self) if swap else (self, other)))

    return apply_operator


@dataclass(frozen=True)
class Value:
    """A reference to a node in a Builder. A Python number as the other operand takes its type."""

    builder: Builder
    index: int

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the operators here

    @property
    def node(self) -> Node:
        return self.builder.nodes[self.index]

    @property
    def type(self) -> Type:
        return self.node.type

    @property
    def args(self) -> list[Value]:
        return [Value(self.builder, arg) for arg in self.node.args]

    @property
    def constant(self) -> Any:
        """The value of a `const` node, or None for any other node."""
        return self.node.constant if self.node.op == "const" else None

    __add__, __radd__ = _create_operator("add"), _create_operator("add", swap=True)
    __sub__, __rsub__ = _create_operator("sub"), _create_operator("sub", swap=True)
    __mul__, __rmul__ = _create_operator("mul"), _create_operator("mul", swap=True)
    __truediv__, __rtruediv__ = _create_operator("div"), _create_operator("div", swap=True)
    __lshift__, __rlshift__ = _create_operator("shl"), _create_operator("shl", swap=True)
    __rshift__, __rrshift__ = _create_operator("shr"), _create_operator("shr", swap=True)
    __and__, __or__, __xor__ = (
        _create_operator("bit_and"),
        _create_operator("bit_or"),
        _create_operator("bit_xor"),
    )
    __lt__, __gt__ = _create_operator("lt"), _create_operator("lt", swap=True)
    __le__, __ge__ = _create_operator("le"), _create_operator("le", swap=True)
    eq, ne = _create_operator("eq"), _create_operator("ne")

    def __neg__(self) -> Value:
        return self.apply("neg")

    def __abs__(self) -> Value:
        return self.apply("abs")

    def __invert__(self) -> Value:
        return self.apply("not" if self.type is Type.BOOL else "bit_not")

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until run time; use select")

    def add_origin(self, origin: Origin) -> Value:
        """Fill the empty fields of this node's origin. Inputs and constants take none."""
        node = self.node
        if (node.args or node.op == "state") and not origin.is_empty:
            self.builder.nodes[self.index] = node._replace(origin=node.origin.fill_from(origin))
        return self

    def apply(self, op: str, *others: Value | Number) -> Value:
        return self.builder.apply(op, self, *others)

    def cast(self, target_type: Type) -> Value:
        if self.node.op == "cast" and (self.args[0].type, self.type) == (Type.F32, Type.F64):
            return self.args[0].cast(target_type)  # float32 to float64 is exact
        return (
            self if target_type is self.type else self.builder.add_node("cast", target_type, [self])
        )

    def bitcast(self, target_type: Type) -> Value:
        if self.node.op == "bitcast":
            return self.args[0].bitcast(target_type)
        return (
            self
            if target_type is self.type
            else self.builder.add_node("bitcast", target_type, [self])
        )

    def get_element(self, position: int) -> Value:
        """Return the element of this array at the row-major index `position`."""
        if self.node.op == "pack":
            return Value(self.builder, self.node.args[position])
        if self.node.op == "slice":
            return self.args[0].get_element(self.node.attr[0] + position)
        return self.builder.add_node("item", self.type, [self], position)

    def get_slice(self, start: int, count: int) -> Value:
        """Return `count` consecutive elements of this array, as an array."""
        if (start, count) == (0, self.node.size):
            return self
        if self.node.op == "pack":
            return self.builder.pack([self.get_element(start + k) for k in range(count)])
        if self.node.op == "slice":
            return self.args[0].get_slice(self.node.attr[0] + start, count)
        return self.builder.add_node("slice", self.type, [self], (start, count))

    def unpack(self) -> list[Value]:
        return [self.get_element(position) for position in range(self.node.size)]

    def select(self, if_true: Value | Number, if_false: Value | Number) -> Value:
        """Return `if_true` where this condition holds, else `if_false`; one must be a Value."""
        first, second = self.builder.coerce_operands(if_true, if_false)
        if self.constant is not None or first == second:
            return first if self.constant else second
        return self.builder.add_node("select", first.type, [self, first, second])


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._node_indices: dict[Node, int] = {}
        self._state_variables: list[StateVariable] = []
        self._shared_state: dict[tuple[object, ...], Value] = {}
        self._updates: dict[int, Value] = {}
        self._origin = NO_ORIGIN

    @contextmanager
    def use_origin(self, origin: Origin) -> Iterator[None]:
        """Give the term and layer of `origin` to the nodes that are added in the block."""
        outer = self._origin
        self._origin = Origin(term=origin.term or outer.term, layer=origin.layer or outer.layer)
        try:
            yield
        finally:
            self._origin = outer

    def add_node(self, op: str, type_: Type, args: Sequence[Value] = (), attr: Any = None) -> Value:
        operands = [arg.node for arg in args]
        if op == "state":
            shape = self.nodes[self._state_variables[attr].initial].shape
        else:
            shape = infer_shape(op, operands, attr)
        origin = self._origin if args else NO_ORIGIN
        node = Node(op, type_, tuple(arg.index for arg in args), attr, origin, shape)
        if node in self._node_indices:
            return Value(self, self._node_indices[node])
        if any(arg.builder is not self for arg in args):
            raise TypeError(f"an operand of {op} belongs to another builder")
        if op not in ("input", "state") and not is_well_typed(node, operands):
            raise TypeError(f"{op} to {type_.value} cannot take {[a.type.value for a in args]}")
        if args and _is_foldable(node) and all(operand.op == "const" for operand in operands):
            with np.errstate(all="ignore"):
                return self.add_constant(evaluate_node(node, [arg.constant for arg in args]), type_)
        self._node_indices[node] = len(self.nodes)
        self.nodes.append(node)
        return Value(self, len(self.nodes) - 1)

    def add_constant(self, number: Number, type_: Type) -> Value:
        with np.errstate(all="ignore"):
            value = np.array(number, dtype=type_.dtype)
        if not type_.is_float and value != number:
            raise TypeError(f"{number} is not representable as {type_.value}")
        if type_.is_float and np.isnan(value):
            value = np.array(np.nan, dtype=type_.dtype)  # a NaN's sign varies by machine
        return self.add_node("const", type_, attr=int(value.view(type_.unsigned.dtype)))

    def add_input(self, index: int, type_: Type) -> Value:
        return self.add_node("input", type_, attr=index)

    def coerce_operands(self, *operands: Value | Number) -> list[Value]:
        type_ = next(operand.type for operand in operands if isinstance(operand, Value))
        return [v if isinstance(v, Value) else self.add_constant(v, type_) for v in operands]

    def apply(self, op: str, *operands: Value | Number) -> Value:
        """Add the operation `op`, a key of OPERATIONS, and simplify identities."""
        args = self.coerce_operands(*operands)
        if op == "div" and args[0].type.is_float and _has_exact_reciprocal(args[1].constant):
            # Compilers do this too, and could then fuse the product with an addition.
            return self.apply("mul", args[0], 1 / args[1].constant)
        if op in _IDENTITY_OPERANDS and not args[0].type.is_float and args[0].type is args[1].type:
            if args[1].constant == _IDENTITY_OPERANDS[op]:
                return args[0]
            if args[0].constant == _IDENTITY_OPERANDS[op] and op in (
                "add",
                "mul",
                "bit_or",
                "bit_xor",
            ):
                return args[1]
            if args[0].constant == 0 and op == "sub" and args[0].type.is_signed_integer:
                return -args[1]
        return self.add_node(op, OPERATIONS[op].result_type or args[0].type, args)

    def add_lookup(self, table: LookupTable, index: Value) -> Value:
        return self.add_node("lookup", Type.from_dtype(table.values.dtype), [index], table)

    def add_call(self, function: Function, *arguments: Value) -> Value:
        return self.add_node("call", function.result_type, arguments, function)

    def add_kernel(self, kernel: Kernel, operands: Sequence[Value]) -> list[Value]:
        """Add `kernel` and return its results as scalars."""
        if isinstance(kernel, Layer):
            return self.add_layer(kernel, operands).unpack()
        kernel_value = self.add_node("kernel", kernel.result_type, operands, kernel)
        return [
            self.add_node("item", kernel_value.type, [kernel_value], k)
            for k in range(kernel.result_count)
        ]

    def add_layer(self, layer: Layer, operands: Sequence[Value]) -> Value:
        """Add `layer` and return its array. Scalar `operands` are packed into one array."""
        arrays = operands if operands[0].node.shape else [self.pack(operands)]
        return self.add_node("kernel", layer.result_type, arrays, layer)

    def pack(self, elements: Sequence[Value]) -> Value:
        """Return the array of `elements`; consecutive elements of an array are not copied."""
        first = elements[0].node
        if first.op == "item" and self.nodes[first.args[0]].shape:
            run = (first._replace(attr=first.attr + k) for k in range(len(elements)))
            if all(element.node == node for element, node in zip(elements, run, strict=True)):
                return elements[0].args[0].get_slice(first.attr, len(elements))
        return self.add_node("pack", first.type, elements)

    def add_state_variable(self, name: str, initial: Value, delay: int = 1) -> Value:
        """Add a state variable with reset value `initial`; return its update `delay` steps ago."""
        return self._append_state(StateVariable(name, initial.index, initial.index, delay))

    def add_delay(self, name: str, value: Value, steps: int, initial: Value) -> Value:
        """Return `value` as it was `steps` steps ago, or `initial` before there is one."""
        variable = StateVariable(name, initial.index, value.index, steps)
        return self._share_state((value, initial, steps), variable, value)

    def add_hold(self, name: str, value: Value, is_missing: Value) -> Value:
        """Return the latest `value` for which `is_missing` was false, or NaN if there is none."""
        if (value, is_missing) not in self._shared_state:
            initial = self.add_constant(np.nan, value.type)
            previous = self.add_state_variable(name, initial)
            held = self._shared_state[value, is_missing] = is_missing.select(previous, value)
            self._shared_state[held, initial, 1] = previous
            self.update_state_variable(previous, held)
        return self._shared_state[value, is_missing]

    def add_filter(self, name: str, operand: Value, parameters: Filter) -> Value:
        """Return the result of a filter in the current step. Equal filters are shared."""
        initial = self.add_constant(0, operand.type)
        variable = StateVariable(name, initial.index, operand.index, filter=parameters)
        return self._share_state((operand, parameters), variable, operand)

    def _share_state(
        self, key: tuple[object, ...], variable: StateVariable, update: Value
    ) -> Value:
        if key not in self._shared_state:
            self._shared_state[key] = self._append_state(variable)
            self.update_state_variable(self._shared_state[key], update)
        return self._shared_state[key]

    def _append_state(self, variable: StateVariable) -> Value:
        self._state_variables.append(variable)
        type_ = self.nodes[variable.initial].type
        return self.add_node("state", type_, attr=len(self._state_variables) - 1)

    def update_state_variable(self, variable: Value, value: Value) -> None:
        """Set `value` as the value of the state variable `variable` after the step."""
        self._updates[variable.node.attr] = value

    def build_program(self, entries: Mapping[str, Sequence[Value]], **fields: Any) -> Program:
        """Return a verified Program without dead nodes. `fields` are its remaining fields."""
        variables = [
            (variable, Value(self, variable.initial), self._updates[k])
            for k, variable in enumerate(self._state_variables)
        ]
        roots = [value for values in entries.values() for value in values]
        nodes, get_new_index = self._remove_dead_nodes(
            roots + [value for _, *pair in variables for value in pair]
        )
        program = Program(
            nodes=nodes,
            entries={name: tuple(map(get_new_index, values)) for name, values in entries.items()},
            state=tuple(
                replace(variable, initial=get_new_index(initial), next=get_new_index(next_value))
                for variable, initial, next_value in variables
            ),
            **fields,
        )
        verify_program(program)
        return program

    def build_function(
        self, name: str, parameters: Sequence[Type], result: Value, comment: str = ""
    ) -> Function:
        nodes, get_new_index = self._remove_dead_nodes([result])
        return Function(name, tuple(parameters), nodes, get_new_index(result), comment)

    def _remove_dead_nodes(
        self, roots: Iterable[Value]
    ) -> tuple[tuple[Node, ...], Callable[[Value], int]]:
        live = find_reachable_nodes(self.nodes, (root.index for root in roots))
        new_indices = {old: new for new, old in enumerate(live)}
        nodes = (self.nodes[old] for old in live)
        renumbered = tuple(
            n._replace(args=tuple(new_indices[arg] for arg in n.args)) for n in nodes
        )
        return renumbered, lambda value: new_indices[value.index]


def define_function(
    name: str, parameters: Sequence[Type], body: Callable[..., Value], comment: str = ""
) -> Function:
    """Build a Function by calling `body` with one Value for each of `parameters`."""
    builder = Builder()
    result = body(*(builder.add_input(index, type_) for index, type_ in enumerate(parameters)))
    return builder.build_function(name, parameters, result, comment)


def _is_foldable(node: Node) -> bool:
    """Return whether `node` can be constant-folded.

    NumPy's math functions vary by machine, so they are folded only after expansion.
    """
    if node.shape:
        return False
    if node.op == "call":
        return all(_is_foldable(inner) for inner in node.attr.nodes)
    return node.op not in _UNFOLDABLE_OPERATIONS and node.op not in MATH_FUNCTIONS


def _has_exact_reciprocal(divisor: Any) -> bool:
    if divisor is None:
        return False
    fraction, exponent = np.frexp(divisor)
    return bool(abs(fraction) == 0.5 and abs(exponent) < np.finfo(divisor.dtype).maxexp - 2)
