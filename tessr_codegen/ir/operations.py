"""The operation table: for each operation, its types, NumPy implementation and C format.

Signed arithmetic must not overflow, a shift count must be under the width, an integer divisor
must not be zero, and a cast must fit. This holds in both branches of a `select`, since a branch
may be evaluated even when it is not selected.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tessr_codegen.ir.math_functions import MATH_FUNCTIONS
from tessr_codegen.ir.types import Array, Type

FLOATS = frozenset({Type.F32, Type.F64})
SIGNED = frozenset({Type.I32, Type.I64})
UNSIGNED = frozenset({Type.U32, Type.U64})
NUMBERS = FLOATS | SIGNED | UNSIGNED
BOOLEAN = frozenset({Type.BOOL})
_DOUBLE = frozenset({Type.F64})


@dataclass(frozen=True)
class Operation:
    """An operation whose operands all have the same type, which is one of `types`."""

    arity: int
    types: frozenset[Type]
    evaluate: Callable[..., Any]
    c_format: str | None = None
    """The C format string; None for a math function, which a pass must expand."""
    helper_types: frozenset[Type] = frozenset()
    """Types for which the C calls `templates/support/<operation>.c.j2` instead."""
    result_type: Type | None = None
    """The result type, or None if it is the operand type."""


def _compute_quotient(dividend: Array, divisor: Array) -> Any:
    if dividend.dtype.kind == "f":
        return dividend / divisor
    return (dividend - np.fmod(dividend, divisor)) // divisor  # C truncates, NumPy floors


def _count_leading_zeros(word: Array) -> Any:
    return (32 - np.frexp(word.astype(np.float64))[1]).astype(np.uint32)


def _saturate_to_15_bits(word: Array) -> Any:
    return np.clip(word, 0, 2**15 - 1).astype(np.int16)


def _compute_sigmoid(score: Array) -> Any:
    return 1 / (1 + np.exp(-score))


OPERATIONS: dict[str, Operation] = {
    "add": Operation(2, NUMBERS, np.add, "{0} + {1}", helper_types=_DOUBLE),
    "sub": Operation(2, NUMBERS, np.subtract, "{0} - {1}", helper_types=_DOUBLE),
    "mul": Operation(2, NUMBERS, np.multiply, "{0} * {1}", helper_types=FLOATS),
    "div": Operation(
        2, NUMBERS, _compute_quotient, "{0} / {1}", helper_types=frozenset({Type.F32})
    ),
    "neg": Operation(1, FLOATS | SIGNED, np.negative, "-{0}"),
    "abs": Operation(1, FLOATS | SIGNED, np.abs, "({0} < 0) ? -{0} : {0}", helper_types=FLOATS),
    "sqrt": Operation(1, FLOATS, np.sqrt, "", helper_types=FLOATS),
    "lt": Operation(2, NUMBERS, np.less, "{0} < {1}", result_type=Type.BOOL),
    "le": Operation(2, NUMBERS, np.less_equal, "{0} <= {1}", result_type=Type.BOOL),
    "eq": Operation(2, NUMBERS, np.equal, "{0} == {1}", result_type=Type.BOOL),
    "ne": Operation(2, NUMBERS, np.not_equal, "{0} != {1}", result_type=Type.BOOL),
    "isnan": Operation(1, FLOATS, np.isnan, "", helper_types=FLOATS, result_type=Type.BOOL),
    "and": Operation(2, BOOLEAN, np.logical_and, "{0} && {1}"),
    "or": Operation(2, BOOLEAN, np.logical_or, "{0} || {1}"),
    "not": Operation(1, BOOLEAN, np.logical_not, "!{0}"),
    "bit_and": Operation(2, UNSIGNED, np.bitwise_and, "{0} & {1}"),
    "bit_or": Operation(2, UNSIGNED, np.bitwise_or, "{0} | {1}"),
    "bit_xor": Operation(2, UNSIGNED, np.bitwise_xor, "{0} ^ {1}"),
    "bit_not": Operation(1, UNSIGNED, np.invert, "~{0}"),
    "shl": Operation(2, UNSIGNED, np.left_shift, "{0} << {1}"),
    "shr": Operation(2, UNSIGNED | SIGNED, np.right_shift, "{0} >> {1}", helper_types=SIGNED),
    "clz": Operation(1, frozenset({Type.U32}), _count_leading_zeros, "", helper_types=UNSIGNED),
    "saturate": Operation(
        1,
        frozenset({Type.I32}),
        _saturate_to_15_bits,
        "",
        helper_types=SIGNED,
        result_type=Type.I16,
    ),
    # An optimisation barrier: the compiler would otherwise convert masks back into branches.
    "opaque": Operation(1, frozenset({Type.U32}), np.positive, "", helper_types=UNSIGNED),
    "sigmoid": Operation(1, FLOATS, _compute_sigmoid),
    **{name: Operation(f.arity, FLOATS, f.evaluate) for name, f in MATH_FUNCTIONS.items()},
}
