"""Makes a program's instruction sequence input-independent by replacing conditions with masks."""

from tessr_codegen.cores.catalog import find_core
from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.kernels.forest import Forest
from tessr_codegen.ir.node import Node
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.rewrite import copy_node, copy_program, get_program_metadata
from tessr_codegen.ir.types import Type

_SIGN_BIT = 0x80000000
_ALL_ONES = 0xFFFFFFFF
_INFINITY = 0x7F800000
_LOGIC = {"and": "bit_and", "or": "bit_or", "not": "bit_not"}


def remove_branches(program: Program, target: str) -> Program:
    """Return `program` without branches; its math functions must already be expanded.

    Forests are unchanged, because the lockstep layout is branch-free.
    """
    builder = Builder()
    entries = copy_program(builder, program, _rewrite_with_masks)
    if "in_range" in entries:
        entries["in_range"] = [(mask.apply("opaque") & 1).ne(0) for mask in entries["in_range"]]
    result = builder.build_program(entries, **get_program_metadata(program))
    for node in result.nodes:
        _require_constant_time(node, [result.nodes[arg] for arg in node.args], target)
    return result


def _create_timing_error(cause: str, hint: str = "use --optimize speed") -> TessrError:
    return TessrError(f"--optimize time cannot guarantee constant time: {cause}; {hint}")


def _require_constant_time(node: Node, args: list[Node], target: str) -> None:
    if target == "avr":
        raise _create_timing_error("on avr, 32-bit shifts and comparisons take a varying time")
    if node.op == "kernel":
        if not isinstance(node.attr, Forest):
            raise _create_timing_error(f"a {type(node.attr).__name__} has no branch-free form")
        return
    is_arithmetic = node.op not in (
        "const",
        "input",
        "state",
        "item",
        "bitcast",
        "lookup",
        "parameter",
        "neg",
        "abs",
    )
    if is_arithmetic and any(operand.type.is_float for operand in (node, *args)):
        if not find_core(target).float_bits:
            raise _create_timing_error(
                f"{target} has no FPU, and its floating-point helpers take a varying time",
                "use --precision fixed",
            )
    elif node.op in ("div", "clz") or (is_arithmetic and node.type.bits == 64):
        raise _create_timing_error(
            f"the model needs an {node.type.value} {node.op}, which takes a varying time"
        )


def _rewrite_with_masks(
    builder: Builder, node: Node, args: list[Value]
) -> Value | list[Value] | None:
    """Rewrite `node` so that each condition is a uint32 mask of all ones or all zeros."""
    match node.op:
        case "const" if node.type is Type.BOOL:
            return builder.add_constant(_ALL_ONES * node.attr, Type.U32)
        case "call":
            return _inline_call(builder, node, args)
        case "and" | "or" | "not":
            return builder.apply(_LOGIC[node.op], *args)
        case "lt" | "le" | "eq" | "ne":
            return _build_comparison_mask(node.op, *args)
        case "isnan":
            return _is_nan(args[0])
        case "select":
            if_true, if_false = _to_bits(args[1]), _to_bits(args[2])
            selected = if_false ^ ((if_true ^ if_false) & args[0])
            return (
                selected.bitcast(args[1].type)
                if args[1].type.bits == 32
                else selected.bitcast(Type.I32).cast(node.type)
            )
        case "abs" if not node.type.is_float:
            negative = _broadcast_sign_bit(_to_bits(args[0]))
            return ((_to_bits(args[0]) ^ negative) - negative).bitcast(node.type)
    return None


def _inline_call(builder: Builder, node: Node, arguments: list[Value]) -> Value:
    values: list[Value] = []
    for inner in node.attr.nodes:
        args = [values[arg] for arg in inner.args]
        value = (
            arguments[inner.attr]
            if inner.op == "input"
            else _rewrite_with_masks(builder, inner, args)
        )
        value = copy_node(builder, inner, args) if value is None else value
        assert isinstance(value, Value)
        values.append(value)
    return values[int(node.attr.result)]


def _to_bits(value: Value) -> Value:
    if value.type.bits == 64:
        raise _create_timing_error(f"the model chooses between {value.type.value} values")
    return value.bitcast(Type.U32) if value.type.is_float else value.cast(Type.U32)


def _broadcast_sign_bit(word: Value) -> Value:
    """Return all ones if the top bit of `word` is set, otherwise zero.

    The `opaque` barriers keep the compiler from recognising a comparison.
    """
    return (0 - (word.apply("opaque") >> 31)).apply("opaque")


def _is_nan(value: Value) -> Value:
    return _broadcast_sign_bit(_INFINITY - (_to_bits(value) & _ALL_ONES - _SIGN_BIT))


def _compute_order_key(value: Value) -> Value:
    """Return a uint32 with the same ordering as `value`. +0 and -0 have the same key."""
    if not value.type.is_float:
        return _to_bits(value) ^ _SIGN_BIT if value.type.is_signed_integer else _to_bits(value)
    negative = _broadcast_sign_bit(_to_bits(value))
    return ((_to_bits(value) & _ALL_ONES - _SIGN_BIT) ^ negative) - negative ^ _SIGN_BIT


def _build_comparison_mask(op: str, first: Value, second: Value) -> Value:
    a, b = _compute_order_key(first), _compute_order_key(second)
    if op in ("eq", "ne"):
        differing = (a ^ b).apply("opaque")
        result_mask = ~_broadcast_sign_bit(differing | (0 - differing).apply("opaque"))
    else:
        a, b = (a, b) if op == "lt" else (b, a)
        borrows = _broadcast_sign_bit((~a & b) | (~(a ^ b) & (a - b).apply("opaque")))
        result_mask = borrows if op == "lt" else ~borrows
    if first.type.is_float:
        result_mask &= ~(_is_nan(first) | _is_nan(second))
    return ~result_mask if op == "ne" else result_mask
