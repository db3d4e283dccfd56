"""Evaluation of an equation on runs of rows, with its derivatives by the unknown parameters."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.signal import lfilter

from tessr_codegen.expressions.ast import Expression, fold_expression
from tessr_codegen.expressions.filters import FILTER_ARITIES
from tessr_codegen.expressions.operators import OPERATORS
from tessr_codegen.ir.parameters import Parameter, locate_points
from tessr_codegen.ir.types import Array
from tessr_codegen.modeling.oracles.filters import evaluate_filter

_RELATIVE_STEP = 1e-6

type Jacobians = dict[str, Array]
"""By parameter name, the derivatives of shape (rows, values)."""
type _Result = tuple[Any, Jacobians]


@dataclass(frozen=True, eq=False)
class RunEvaluator:
    columns: Array
    """Shape (inputs, rows), without missing values."""
    run_edges: tuple[int, ...]
    """The first row of each run, where the filters are reset, followed by the row count."""
    period: float

    def evaluate_tree(
        self,
        tree: Expression,
        parameters: Mapping[str, Parameter],
        differentiated: Collection[str] = (),
    ) -> tuple[Array, Jacobians]:
        """Evaluate `tree` with `parameters` in place of its declarations of the same names."""
        row_count = self.run_edges[-1]

        def evaluate_node(node: Expression, args: list[_Result]) -> _Result:
            if node.op in ("const", "input"):
                return np.float64(node.value) if node.op == "const" else self.columns[
                    node.value
                ], {}
            if node.op in FILTER_ARITIES:
                return self._evaluate_filter(node.op, args)
            values, own = [value for value, _ in args], {}
            if node.op in ("parameter", "interpolate"):
                table = parameters.get(node.value.name, node.value)
                function = table.interpolate if args else lambda: table.values[0]
                if table.name in differentiated:
                    own[table.name] = _compute_design(table, values, row_count)
            else:
                function = OPERATORS[node.op].evaluate
            result = np.asarray(function(*values), np.float64)
            adjoints = OPERATORS[node.op].adjoints if node.op in OPERATORS else ()
            for index, (_, jacobians) in enumerate(args):
                if jacobians:
                    slope = (
                        adjoints[index](1.0, result, *values)
                        if adjoints
                        else _compute_partial_derivative(function, values, index)
                    )
                    for name, jacobian in jacobians.items():
                        own[name] = own.get(name, 0) + np.reshape(slope, (-1, 1)) * jacobian
            return result, own

        result, jacobians = fold_expression(tree, evaluate_node)
        return np.broadcast_to(result, row_count), jacobians

    def _evaluate_filter(self, op: str, args: list[_Result]) -> _Result:
        operand = np.broadcast_to(args[0][0], self.run_edges[-1])
        constants, runs = [float(value) for value, _ in args[1:]], list(pairwise(self.run_edges))
        if op == "integral":
            parts = (operand[start:stop] for start, stop in runs)
            result = np.concatenate(
                [evaluate_filter(op, p, np.zeros(len(p)), constants, self.period)[0] for p in parts]
            )
            is_reset = (result <= constants[0]) | (result >= constants[1])
            return result, {
                name: np.vstack([_accumulate_since_reset(j[a:b], is_reset[a:b]) for a, b in runs])
                * self.period
                for name, j in args[0][1].items()
            }

        def filter_runs(series: Array, *numbers: float) -> Array:
            return np.concatenate(
                [_apply_linear_filter(op, series[a:b], self.period, *numbers) for a, b in runs]
            )

        jacobians = {name: filter_runs(j, *constants) for name, j in args[0][1].items()}
        for name in args[1][1] if op == "lowpass" else ():
            slope = _compute_partial_derivative(filter_runs, [operand, *constants], 1)
            jacobians[name] = jacobians.get(name, 0) + slope[:, None]
        return filter_runs(operand, *constants), jacobians


def _compute_partial_derivative(function: Any, values: list[Any], index: int) -> Array:
    step = _RELATIVE_STEP * (float(np.mean(np.abs(values[index]))) or 1.0)
    lower, upper = (
        np.asarray(function(*values[:index], values[index] + delta, *values[index + 1 :]), float)
        for delta in (-step, step)
    )
    return np.asarray(np.nan_to_num((upper - lower) / (2 * step)))


def _compute_design(table: Parameter, arguments: list[Any], row_count: int) -> Array:
    """Return the weight of each of the table's values in each row."""
    design, rows = np.ones((row_count, 1)), np.arange(row_count)
    for axis, argument in zip(table.axes, arguments, strict=True):
        index, fraction = locate_points(axis.values, argument)
        hats = np.zeros((row_count, axis.values.size))
        hats[rows, index], hats[rows, index + 1] = 1 - fraction, fraction
        design = (design[:, :, None] * hats[:, None, :]).reshape(row_count, -1)
    return design


def _apply_linear_filter(op: str, series: Array, period: float, constant: float = 1) -> Array:
    """Filter one run along its first dimension. The first row seeds the history."""
    first, steps = series[:1], np.arange(len(series))
    if op == "lowpass":
        gain = -np.expm1(-period / constant)
        return np.asarray(first + lfilter([gain], [1, gain - 1], series - first, axis=0))
    earlier = np.maximum(steps - int(constant), 0)
    if op == "moving_mean":
        sums = np.cumsum(series - first, axis=0)
        return np.asarray(first + (sums - sums[earlier]) / constant)
    return np.asarray(series[earlier] if op == "delay" else (series - series[earlier]) / period)


def _accumulate_since_reset(series: Array, is_reset: Array) -> Array:
    """Return the running sums of `series` since the latest row where `is_reset`."""
    sums = np.cumsum(np.vstack([np.zeros_like(series[:1]), series]), axis=0)
    latest = np.maximum.accumulate(np.where(is_reset, np.arange(1, len(sums)), 0))
    return np.asarray(sums[1:] - sums[latest])
