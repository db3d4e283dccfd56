"""The operators of `.eq` text. One entry of OPERATORS declares an operator.

`evaluate` is the operator's meaning, for the oracle and the search. It shares no code with `lower`
or with the IR's interpreter, so that verification compares two independent definitions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tessr_codegen.expressions.lowering_rules import (
    build_power,
    build_where,
    convert_to_number,
    create_nan_ignoring_rule,
    is_positive,
)
from tessr_codegen.ir.builder import Value

_PROTECTION_THRESHOLD = 0.001  # as in gplearn's protected operators


@dataclass(frozen=True)
class Operator:
    arity: int
    evaluate: Callable[..., Any]
    """The NumPy implementation."""
    lower: Callable[..., Value] | None = None
    """Builds the IR nodes. None means the IR operation or math function of the same name."""
    is_exact: bool = True
    """False if the last bits of the result depend on the math library."""
    adjoints: tuple[Callable[..., Any], ...] = ()
    """For each operand, its adjoint from the node's adjoint g, its value y and its operands.
    Without them, the search uses finite differences."""


def _declare_numpy_function(name: str) -> Operator:
    return Operator(1, getattr(np, name), is_exact=False)


def _declare_scipy_function(name: str) -> Operator:
    def call_scipy_function(x: Any) -> Any:
        from scipy import special  # slow to import

        return getattr(special, name)(x)

    return Operator(1, call_scipy_function, is_exact=False)


def _declare_comparison(evaluate: Callable[..., Any], compare: Callable[..., Value]) -> Operator:
    return Operator(2, evaluate, lambda a, b: convert_to_number(compare(a, b), a))


_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")

OPERATORS: dict[str, Operator] = {
    "exp": Operator(1, np.exp, is_exact=False, adjoints=(lambda g, y, a: g * y,)),
    "expm1": _declare_numpy_function("expm1"),
    "log": Operator(1, np.log, is_exact=False, adjoints=(lambda g, y, a: g / a,)),
    **{op: _declare_numpy_function(op) for op in ("log2", "log10", "log1p", "cbrt")},
    **{op: _declare_numpy_function(op) for op in _TRIGONOMETRIC},
    **{op: Operator(1, getattr(np, op)) for op in ("floor", "ceil", "trunc", "sign")},
    **{f"a{op}": _declare_numpy_function(f"arc{op}") for op in _TRIGONOMETRIC},
    **{op: _declare_scipy_function(op) for op in ("erf", "erfc", "gamma")},
    "round": Operator(1, np.round),
    "pow": Operator(2, np.power, build_power, is_exact=False),
    "mod": Operator(2, np.mod),
    "min": Operator(
        2, np.minimum, adjoints=(lambda g, y, a, b: g * (a <= b), lambda g, y, a, b: g * (a > b))
    ),
    "max": Operator(
        2, np.maximum, adjoints=(lambda g, y, a, b: g * (a >= b), lambda g, y, a, b: g * (a < b))
    ),
    "neg": Operator(1, np.negative, adjoints=(lambda g, y, a: -g,)),
    "abs": Operator(1, np.abs, adjoints=(lambda g, y, a: g * np.sign(a),)),
    "sqrt": Operator(1, np.sqrt, adjoints=(lambda g, y, a: g / np.where(y == 0, np.inf, 2 * y),)),
    "square": Operator(1, np.square, lambda a: a * a),
    "cube": Operator(1, lambda a: a * a * a, lambda a: a * a * a),
    "inv": Operator(1, lambda a: 1 / a, lambda a: 1 / a),
    "relu": Operator(1, lambda a: np.where(a < 0, 0.0, a), lambda a: (a < 0).select(0, a)),
    "logical_not": Operator(1, lambda a: ~(a > 0), lambda a: convert_to_number(~is_positive(a), a)),
    "protected_log": Operator(
        1,
        lambda a: np.where(np.abs(a) > 0.001, np.log(np.abs(a)), 0.0),
        lambda a: (abs(a) > _PROTECTION_THRESHOLD).select(abs(a).apply("log"), 0),
        is_exact=False,
    ),
    "protected_sqrt": Operator(1, lambda a: np.sqrt(np.abs(a)), lambda a: abs(a).apply("sqrt")),
    "protected_inv": Operator(
        1,
        lambda a: np.where(np.abs(a) > 0.001, 1 / a, 0.0),
        lambda a: (abs(a) > _PROTECTION_THRESHOLD).select(1 / a, 0),
    ),
    "sigmoid": Operator(
        1, lambda a: 1 / (1 + np.exp(-a)), lambda a: 1 / (1 + (-a).apply("exp")), is_exact=False
    ),
    "add": Operator(2, np.add, adjoints=(lambda g, y, a, b: g, lambda g, y, a, b: g)),
    "sub": Operator(2, np.subtract, adjoints=(lambda g, y, a, b: g, lambda g, y, a, b: -g)),
    "mul": Operator(2, np.multiply, adjoints=(lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)),
    "div": Operator(
        2, np.divide, adjoints=(lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b)
    ),
    "cond": Operator(
        2, lambda a, b: np.where(a > 0, b, 0.0), lambda a, b: is_positive(a).select(b, 0)
    ),
    "protected_div": Operator(
        2,
        lambda a, b: np.where(np.abs(b) > 0.001, a / b, 1.0),
        lambda a, b: (abs(b) > _PROTECTION_THRESHOLD).select(a / b, 1),
    ),
    "less": _declare_comparison(np.less, lambda a, b: a < b),
    "less_equal": _declare_comparison(np.less_equal, lambda a, b: a <= b),
    "greater": _declare_comparison(np.greater, lambda a, b: a > b),
    "greater_equal": _declare_comparison(np.greater_equal, lambda a, b: a >= b),
    "equal": _declare_comparison(np.equal, lambda a, b: a.eq(b)),
    "not_equal": _declare_comparison(np.not_equal, lambda a, b: a.ne(b)),
    "logical_and": _declare_comparison(
        lambda a, b: (a > 0) & (b > 0), lambda a, b: is_positive(a) & is_positive(b)
    ),
    "logical_or": _declare_comparison(
        lambda a, b: (a > 0) | (b > 0), lambda a, b: is_positive(a) | is_positive(b)
    ),
    "fmin": Operator(2, np.fmin, create_nan_ignoring_rule("min")),
    "fmax": Operator(2, np.fmax, create_nan_ignoring_rule("max")),
    "where": Operator(3, np.where, build_where),
    "clamp": Operator(
        3,
        lambda a, low, high: np.where(a > high, high, np.where(a < low, low, a)),
        lambda a, low, high: (a > high).select(high, (a < low).select(low, a)),
    ),
    "muladd": Operator(3, lambda a, b, c: a * b + c, lambda a, b, c: a * b + c),
    "atanh_clip": Operator(
        1,
        lambda a: np.arctanh(np.mod(a + 1, 2) - 1),
        lambda a: ((a + 1).apply("mod", 2) - 1).apply("atanh"),
        is_exact=False,
    ),
}

ARITY = {op: operator.arity for op, operator in OPERATORS.items()}
NUMPY_OPERATORS = {op: operator.evaluate for op, operator in OPERATORS.items()}
