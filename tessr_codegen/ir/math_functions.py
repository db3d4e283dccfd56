"""The math functions that importers can use, each declared by one row of MATH_FUNCTIONS.

`transforms.expand_math` replaces them with primitive operations; only then are the interpreter's
results bit-reproducible.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tessr_codegen.ir.types import Type


@dataclass(frozen=True)
class MathFunction:
    """A function, with the maximum error of its expansion in units in the last place (ULP).

    One ULP is the spacing of floats at the true value, and at least the smallest subnormal. The
    bounds are measured, not derived; docs/math.md lists the arguments used.
    """

    arity: int
    evaluate: Callable[..., Any]
    float32_ulps: float
    float64_ulps: float


def _wrap_scipy_special(name: str) -> Callable[[Any], Any]:
    def call_scipy_function(x: Any) -> Any:
        from scipy import special  # slow to import, and seldom needed

        return getattr(special, name)(x)

    return call_scipy_function


MATH_FUNCTIONS = {
    "exp": MathFunction(1, np.exp, 1.1, 1.1),
    "expm1": MathFunction(1, np.expm1, 2.0, 2.0),
    "log": MathFunction(1, np.log, 1.1, 2.0),
    "log2": MathFunction(1, np.log2, 1.2, 1.2),
    "log10": MathFunction(1, np.log10, 1.2, 1.2),
    "log1p": MathFunction(1, np.log1p, 1.5, 1.5),
    "cbrt": MathFunction(1, np.cbrt, 1.0, 1.0),
    "sin": MathFunction(1, np.sin, 2.0, 2.0),
    "cos": MathFunction(1, np.cos, 2.0, 2.0),
    "tan": MathFunction(1, np.tan, 3.5, 3.5),
    "sinh": MathFunction(1, np.sinh, 2.0, 2.0),
    "cosh": MathFunction(1, np.cosh, 2.0, 2.0),
    "tanh": MathFunction(1, np.tanh, 2.0, 2.0),
    "floor": MathFunction(1, np.floor, 0.0, 0.0),
    "ceil": MathFunction(1, np.ceil, 0.0, 0.0),
    "trunc": MathFunction(1, np.trunc, 0.0, 0.0),
    "sign": MathFunction(1, np.sign, 0.0, 0.0),
    "asin": MathFunction(1, np.arcsin, 2.5, 2.5),
    "acos": MathFunction(1, np.arccos, 1.5, 1.5),
    "atan": MathFunction(1, np.arctan, 2.0, 2.0),
    "asinh": MathFunction(1, np.arcsinh, 2.5, 2.5),
    "acosh": MathFunction(1, np.arccosh, 2.5, 2.5),
    "atanh": MathFunction(1, np.arctanh, 2.5, 2.5),
    "erf": MathFunction(1, _wrap_scipy_special("erf"), 2.0, 2.0),
    "erfc": MathFunction(1, _wrap_scipy_special("erfc"), 5.0, 5.0),
    "gamma": MathFunction(1, _wrap_scipy_special("gamma"), 7.0, 7.0),
    "round": MathFunction(1, np.rint, 0.0, 0.0),
    "pow": MathFunction(2, np.power, 1.5, 1.5),
    "mod": MathFunction(2, np.mod, 0.5, 0.5),
    "min": MathFunction(2, np.minimum, 0.0, 0.0),
    "max": MathFunction(2, np.maximum, 0.0, 0.0),
}

ULP_BOUNDS: dict[tuple[str, Type], float] = {
    (name, type_): bound
    for name, function in MATH_FUNCTIONS.items()
    for type_, bound in ((Type.F32, function.float32_ulps), (Type.F64, function.float64_ulps))
}
