"""Expands math functions into primitive operations, so the interpreter and the C agree."""

from collections.abc import Callable
from functools import lru_cache, partial

from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.links import expand_links
from tessr_codegen.ir.math_functions import MATH_FUNCTIONS
from tessr_codegen.ir.node import Function, Node
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.rewrite import copy_node, rewrite_function, rewrite_program
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.expand_math import (
    exponential,
    logarithm,
    power,
    rounding,
    special,
    trigonometric,
)
from tessr_codegen.transforms.expand_math.integer_exp import compute_integer_exp
from tessr_codegen.transforms.parameters.float_interpolation import expand_interpolations
from tessr_codegen.transforms.parameters.inlining import inline_constants

EXPANSIONS: dict[str, Callable[..., Value]] = {
    "exp": exponential.exp,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "asinh": logarithm.asinh,
    "acosh": logarithm.acosh,
    "atanh": logarithm.atanh,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan": trigonometric.atan,
    "erf": special.erf,
    "erfc": special.erfc,
    "gamma": special.gamma,
    "floor": rounding.floor,
    "ceil": rounding.ceil,
    "trunc": rounding.trunc,
    "sign": rounding.sign,
    "mod": rounding.mod,
    "round": rounding.round_,
    "min": rounding.min_,
    "max": rounding.max_,
    "pow": power.pow_,
    "cbrt": power.cbrt,
}


def expand_math(program: Program, *, soft_float: bool = False) -> Program:
    """Expand every math function, curve and map in `program`, its functions and its kernels.

    `soft_float` selects implementations for a core without an FPU, whose last bit may differ.
    """
    program = expand_interpolations(inline_constants(program))
    return rewrite_program(expand_links(program), partial(_expand_node, soft_float))


@lru_cache(maxsize=4096)
def expand_function(function: Function, soft_float: bool = False) -> Function:
    """Expand `function`. If it has no math function, return it as is, so it is emitted once."""
    if not _has_math_function(function):
        return function
    return rewrite_function(function, partial(_expand_node, soft_float))


def _has_math_function(function: Function) -> bool:
    called = {node.attr for node in function.nodes if node.op == "call"}
    return any(node.op in MATH_FUNCTIONS for node in function.nodes) or any(
        map(_has_math_function, called)
    )


def _expand_node(
    soft_float: bool, builder: Builder, node: Node, args: list[Value]
) -> Value | list[Value] | None:
    if node.op == "call":
        return builder.add_call(expand_function(node.attr, soft_float), *args)
    if node.op == "kernel":
        expanded = node.attr.map_functions(lambda inner: expand_function(inner, soft_float))
        return copy_node(builder, node._replace(attr=expanded), args)
    if soft_float and (node.op, node.type) == ("exp", Type.F32):
        return compute_integer_exp(*args)
    return EXPANSIONS[node.op](*args) if node.op in EXPANSIONS else None
