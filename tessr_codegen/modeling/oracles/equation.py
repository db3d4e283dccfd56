"""Reference evaluation of equations with NumPy, independent of the compiler.

Each value has a tolerance, which is zero after exact IEEE operations. A math function, whose last
bits vary by platform, adds several ULP, and later operations propagate that tolerance.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tessr_codegen.expressions.ast import Expression
from tessr_codegen.expressions.equations import Equations
from tessr_codegen.expressions.filters import FILTER_ARITIES
from tessr_codegen.expressions.operators import NUMPY_OPERATORS, OPERATORS
from tessr_codegen.ir.types import Array, have_same_bits
from tessr_codegen.ir.vectors import ExpectedOutput
from tessr_codegen.modeling.oracles.filters import evaluate_filter, fill_forward
from tessr_codegen.modeling.oracles.interpolation import interpolate_with_tolerance

TOLERANCE_ULP = 8
"""The error of the generated C plus that of NumPy, whose SIMD routines allow 4 ULP."""
_TOLERANCE_ULP_OVERRIDES = {"pow": 20, "gamma": 64}

# By operator, the index of the operand at whose zero the operator is not monotone.
_SINGULAR_OPERAND_INDEX = {"div": 1, "inv": 0, "pow": 0, "protected_div": 1, "protected_inv": 0}
_BRANCH_INDEX_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "mod": np.floor_divide,
    "atanh_clip": lambda a: np.floor((a + 1) / 2),
    "gamma": lambda a: np.ceil(np.minimum(a, 1)),
    "equal": np.less,
    "not_equal": np.less,
}
"""For operators with discontinuities or poles: a function whose value changes at each one."""


class ValueWithTolerance(NamedTuple):
    value: Array
    tolerance: Array


def compute_expected_output(
    equations: Equations,
    rows: Array,
    dtype: Any = np.float64,
    input_tolerances: Sequence[Array] = (),
) -> ExpectedOutput:
    """Evaluate every output of `equations` on `rows`, rounding each operation to `dtype`.

    With stateful functions, `rows` is one run. `input_tolerances` has one column per input.
    """

    def evaluate_node(term: Expression, args: list[ValueWithTolerance]) -> ValueWithTolerance:
        if term.op not in FILTER_ARITIES:
            return evaluate_term(dtype, term, args)
        operand, operand_tolerance = (np.broadcast_to(part, len(rows)) for part in args[0])
        constants, period = [arg.value.item() for arg in args[1:]], equations.period or 1.0
        return ValueWithTolerance(
            *evaluate_filter(term.op, operand, operand_tolerance, constants, period)
        )

    held_inputs = equations.find_held_inputs()
    with np.errstate(all="ignore"):
        columns = np.array(np.asarray(rows, dtype=dtype).T, order="C")
        is_missing = [np.isnan(columns[sorted(indices)]).any(axis=0) for indices in held_inputs]
        for index in set[int]().union(*held_inputs):
            columns[index] = fill_forward(columns[index])
        tolerances = input_tolerances or [np.zeros(())] * len(columns)
        inputs = list(map(ValueWithTolerance, columns, tolerances, strict=True))
        results = equations.fold_lines(inputs, evaluate_node)
    values, tolerance = (
        np.column_stack([np.broadcast_to(part, len(rows)) for part in parts])
        for parts in zip(*results, strict=True)
    )
    values[np.transpose(is_missing)], tolerance[np.transpose(is_missing)] = np.nan, 0
    return ExpectedOutput(values, tolerance)


def evaluate_term(
    dtype: Any, term: Expression, args: list[ValueWithTolerance]
) -> ValueWithTolerance:
    if term.op == "const":
        return ValueWithTolerance(np.array(term.value, dtype), np.zeros(()))
    if term.op == "parameter":  # as a vector, so that an exponent of 2 is not taken for a square
        return ValueWithTolerance(term.value.values.astype(dtype), np.zeros(()))
    if term.op == "interpolate":
        return ValueWithTolerance(*interpolate_with_tolerance(term.value, args, dtype))
    op, values = term.op, [arg.value for arg in args]
    if op == "pow" and values[1].ndim == 0 and float(values[1]) in (2, 0.5, -1):
        op = {2: "square", 0.5: "sqrt", -1: "inv"}[float(values[1])]  # as NumPy's ** does
        args, values = args[:1], values[:1]
    value = np.asarray(NUMPY_OPERATORS[op](*values), dtype=dtype)
    tolerance = _compute_local_tolerance(op, values, value)
    if any(arg.tolerance.any() for arg in args):
        tolerance = tolerance + _propagate_tolerance(op, args, value)
    return ValueWithTolerance(value, np.asarray(tolerance))


def _compute_local_tolerance(op: str, values: list[Array], value: Array) -> Any:
    if op in ("min", "max", "fmin", "fmax"):  # NumPy's choice of 0 or -0 varies by platform
        return np.where(
            (values[0] == values[1]) & ~have_same_bits(*values), _get_smallest_subnormal(value), 0.0
        )
    if OPERATORS[op].is_exact:
        return np.zeros(())
    ulp: float | Array = _TOLERANCE_ULP_OVERRIDES.get(op, TOLERANCE_ULP)
    if op == "erfc":
        ulp = ulp + 2 * np.clip(np.nan_to_num(values[0]), 0, 28) ** 2  # SciPy rounds x*x
    tolerance = ulp * np.spacing(np.abs(value))
    if op in ("pow", "erfc", "gamma", "sigmoid"):  # an intermediate result may leave the range
        floor = 1e-300 if value.dtype == np.float64 else 1e-36
        tolerance = np.maximum(tolerance, np.where(np.abs(value) < floor, floor, 0.0))
    return np.where(np.isfinite(value), tolerance, 0.0)


def _propagate_tolerance(op: str, args: list[ValueWithTolerance], value: Array) -> Any:
    """Bound the change in `value` as `args` vary within their tolerances."""
    if op in ("where", "cond"):
        condition = args[0]
        is_determined = (condition.tolerance == 0) | (np.abs(condition.value) > condition.tolerance)
        is_true = condition.value != 0 if op == "where" else condition.value > 0
        false_tolerance = args[2].tolerance if op == "where" else 0.0
        return np.where(
            is_determined, np.where(is_true, args[1].tolerance, false_tolerance), np.inf
        )
    max_deviation: Any = np.zeros(())
    values = [arg.value for arg in args]
    for corner in product(*map(_get_interval_endpoints, args)):
        corner_value = np.asarray(NUMPY_OPERATORS[op](*corner), dtype=value.dtype)
        distance = np.nan_to_num(np.abs(corner_value - value), nan=np.inf, posinf=np.inf)
        max_deviation = np.maximum(
            max_deviation,
            np.where(
                have_same_bits(corner_value, value), 0, distance + _get_smallest_subnormal(value)
            ),
        )
        if op in _BRANCH_INDEX_FUNCTIONS:
            is_discontinuous = ~have_same_bits(
                _BRANCH_INDEX_FUNCTIONS[op](*corner) + 0.0,
                _BRANCH_INDEX_FUNCTIONS[op](*values) + 0.0,
            )
            max_deviation = np.where(is_discontinuous, np.inf, max_deviation)
    max_tolerance = np.maximum.reduce(np.broadcast_arrays(*(arg.tolerance for arg in args)))
    if op in ("sin", "cos"):
        max_deviation = np.maximum(max_deviation, np.where(np.isfinite(value), max_tolerance, 0.0))
    if op == "tan":
        near_pole = (max_tolerance > 0) & (2 * max_tolerance >= np.abs(np.cos(values[0])))
        max_deviation = np.where(near_pole, np.inf, max_deviation)
    if op in _SINGULAR_OPERAND_INDEX:
        centre, tolerance = args[_SINGULAR_OPERAND_INDEX[op]]
        max_deviation = np.where(
            (tolerance > 0) & (np.abs(centre) <= tolerance), np.inf, max_deviation
        )
    if op == "pow":  # a negative base gives NaN unless the exponent is an exact integer
        max_deviation = np.where((values[0] < 0) & (args[1].tolerance > 0), np.inf, max_deviation)
    return np.where(np.isinf(max_tolerance), np.inf, max_deviation * (1 + 1e-9))


def _get_interval_endpoints(operand: ValueWithTolerance) -> list[Array]:
    value, tolerance = operand
    if not tolerance.any():
        return [value]
    endpoints = (np.where(tolerance > 0, value + sign * tolerance, value) for sign in (-1, 1))
    return [end.astype(value.dtype) for end in endpoints]


def _get_smallest_subnormal(value: Array) -> float:
    return float(np.finfo(value.dtype).smallest_subnormal)
