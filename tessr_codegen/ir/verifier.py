"""IR type checking. The builder checks each new node, and the decoder whole programs."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from tessr_codegen.errors import InvalidRecordError
from tessr_codegen.ir.node import Function, Kernel, Layer, LookupTable, Node
from tessr_codegen.ir.operations import OPERATIONS
from tessr_codegen.ir.parameters import Parameter
from tessr_codegen.ir.program import ENTRIES, Program
from tessr_codegen.ir.state.filters import MAX_DELAY
from tessr_codegen.ir.types import Type


def infer_shape(op: str, args: Sequence[Node], attr: Any) -> tuple[int, ...]:
    """Return the shape of a node that is not `state`; it is empty for a scalar."""
    match op, attr:
        case "pack", _:
            return (len(args),)
        case "slice", (_, int(count)):
            return (count,)
        case "select", _ if args:
            return args[-1].shape
        case "kernel", Layer() if any(arg.shape for arg in args):
            return tuple(attr.result_shape)
    return ()


def is_well_typed(node: Node, args: Sequence[Node]) -> bool:
    """Return whether `node`, which is not `input` or `state`, is well typed for `args`."""
    types = tuple(arg.type for arg in args)
    attr = node.attr
    if node.shape != infer_shape(node.op, args, attr):
        return False
    if node.op == "item":
        return types == (node.type,) and attr in range(_count_items(args[0]))
    if any(arg.shape or arg.op == "kernel" for arg in args):
        return _accepts_arrays(node, args)
    match node.op, attr:
        case "const", int():
            return not args and 0 <= attr < (2 if node.type is Type.BOOL else 1 << node.type.bits)
        case "select", None:
            return types == (Type.BOOL, node.type, node.type)
        case "cast", None:
            return len(types) == 1 and node.type is not Type.BOOL
        case "bitcast", None:
            return len(types) == 1 and types[0].bits == node.type.bits >= 32
        case "lookup", LookupTable():
            return types == (Type.U32,) and node.type is Type.from_dtype(attr.values.dtype)
        case "parameter", Parameter():
            return types == (Type.U32,) * (attr.kind != "constant") and node.type is attr.type
        case "interpolate", Parameter(axes=(_, *_)):
            axis_types = tuple(axis.type for axis in attr.axes)
            return node.type.is_float and types == axis_types and {*types, attr.type} == {node.type}
        case "call", Function():
            return types == attr.parameters and node.type is attr.result_type
        case "softmax", (int(position), Type(is_float=True)):
            return node.type.is_float and set(types) == {node.type} and 0 <= position < len(args)
        case "kernel", Kernel():
            return attr.accepts_operands(args) and node.type is attr.result_type
        case "pack", None:
            return set(types) == {node.type}
    operation = OPERATIONS.get(node.op)
    return (
        operation is not None
        and len(types) == operation.arity
        and len(set(types)) == 1
        and types[0] in operation.types
        and node.type is (operation.result_type or types[0])
    )


def _count_items(node: Node) -> int:
    if node.op == "kernel":
        return int(node.attr.result_count)
    return node.size if node.shape else 0


def _accepts_arrays(node: Node, args: Sequence[Node]) -> bool:
    """Return whether `node` is well typed for `args`, some of which are not scalars."""
    operands = [(arg.type, arg.size if arg.shape else 0) for arg in args]
    match node.op, node.attr:
        case "kernel", Layer() as layer if all(arg.shape for arg in args):
            return layer.accepts_operands(args) and node.type is layer.result_type
        case "slice", (int(start), int(count)) if len(args) == 1:
            return args[0].type is node.type and 0 <= start < start + count <= operands[0][1]
        case "select", None:
            return operands == [(Type.BOOL, 0), *[(node.type, node.size)] * 2]
    return False


def _verify_nodes(nodes: Sequence[Node], inputs: Sequence[Type], state: Sequence[Node]) -> None:
    """Check `nodes`. `state` holds the initial value of each state variable."""
    declarations: dict[str, list[tuple[Type, tuple[int, ...]]]] = {
        "input": [(type_, ()) for type_ in inputs],
        "state": [(initial.type, initial.shape) for initial in state],
    }
    for index, node in enumerate(nodes):
        if node.op in ("input", "state"):
            declared = declarations[node.op]
            is_valid = node.attr in range(len(declared))
            is_valid = is_valid and declared[node.attr] == (node.type, node.shape)
        else:
            is_valid = all(0 <= arg < index for arg in node.args) and is_well_typed(
                node, [nodes[arg] for arg in node.args]
            )
        if not is_valid:
            raise InvalidRecordError(f"node {index} ({node.op}) has invalid operands {node.args}")
        attributes = [node.attr]
        if isinstance(node.attr, Kernel):
            attributes = [getattr(node.attr, field.name) for field in fields(node.attr)]
        for function in attributes:
            if isinstance(function, Function):
                _verify_nodes(function.nodes, function.parameters, ())


def verify_program(program: Program) -> None:
    """Raise InvalidRecordError unless the program is complete and well typed."""
    nodes, entries = program.nodes, program.entries
    if any(
        root not in range(len(nodes)) or (nodes[root].op == "kernel" and not nodes[root].shape)
        for root in program.roots
    ):
        raise InvalidRecordError("a result or state index refers to no value node")
    state = [nodes[variable.initial] for variable in program.state]
    _verify_nodes(nodes, [program.input_type] * len(program.inputs), state)
    if "predict" not in entries or not set(entries) <= set(ENTRIES) or not all(entries.values()):
        raise InvalidRecordError(
            f"entries {list(entries)} must include predict, be among {ENTRIES} and have results"
        )
    descriptors = {"predict": program.outputs, "score": program.scores, "classify": program.classes}
    if any(len(entries.get(entry, ())) != len(names) for entry, names in descriptors.items()):
        raise InvalidRecordError("the result counts do not match outputs, scores and classes")
    types = {"classify": Type.I32, "in_range": Type.BOOL}
    for entry, results in entries.items():
        if any(
            nodes[result].type is not types.get(entry, program.output_type) or nodes[result].shape
            for result in results
        ):
            raise InvalidRecordError(f"a result of {entry} has the wrong type")
    for variable, initial in zip(program.state, state, strict=True):
        update = nodes[variable.next]
        elements = [nodes[arg] for arg in initial.args] if initial.op == "pack" else [initial]
        if (
            any(element.op != "const" for element in elements)
            or (update.type, update.size) != (initial.type, initial.size)
            or bool(update.shape) != bool(initial.shape)
        ):
            raise InvalidRecordError(
                f"state variable {variable.name} needs a const initial value of its update's type"
            )
        if not 1 <= variable.delay <= (1 if variable.filter else MAX_DELAY):
            raise InvalidRecordError(f"state variable {variable.name} has delay {variable.delay}")
    for index, node in enumerate(nodes):
        is_filter = node.op == "state" and (variable := program.state[node.attr]).filter
        if is_filter and (variable.next >= index or not node.type.is_float):
            raise InvalidRecordError(
                f"filter {variable.name} needs a floating-point operand that precedes it"
            )
