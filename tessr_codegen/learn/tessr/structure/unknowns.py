"""The unknowns of a user's equation: their starting values, axes, limits and smoothness."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import Expression, iterate_unique_nodes
from tessr_codegen.expressions.declarations import Declaration, UnknownParameter, collect_parameters
from tessr_codegen.expressions.filters import FILTER_ARITIES, MAX_TIME_CONSTANT_STEPS
from tessr_codegen.ir.parameters import Parameter
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.structure.sensitivity import RunEvaluator
from tessr_codegen.learn.tessr.tables.conversion import round_table
from tessr_codegen.learn.tessr.tables.terms import compute_breakpoints

_DEFAULT_POINT_COUNTS = {"curve": 12, "map": 8}
_MIN_TIME_CONSTANT_STEPS = 0.05
_SLOPE_PENALTY = 0.1  # relative to that of the curvature; it settles cells that no row covers


def find_unknowns(tree: Expression) -> dict[str, UnknownParameter]:
    """Return the unknown constants, curves and maps of `tree` by name."""
    declarations = collect_parameters([tree])
    return {p.name: p for p in declarations if isinstance(p, UnknownParameter) and p.kind != "axis"}


def find_time_constants(tree: Expression) -> set[str]:
    """Return the names of the unknown time constants. Refuse any other unknown in a filter."""
    names = set()
    for node in iterate_unique_nodes(tree):
        for operand in node.args[1:] if node.op in FILTER_ARITIES else ():
            if unknowns := find_unknowns(operand):
                if node.op != "lowpass" or operand.op != "parameter":
                    raise TessrError(
                        f'"{next(iter(unknowns))}" cannot be fitted in an operand of {node.op}; '
                        "of a filter's constants only tau in lowpass(x, tau) can be unknown"
                    )
                names.add(operand.value.name)
    return names


def get_bounds(unknown: UnknownParameter, time_step: float | None) -> tuple[float, float]:
    """Return the range of the values. `time_step` is the period if `unknown` is a time constant."""
    low, high = unknown.limits or (-1e30, 1e30)
    if time_step is None:
        return low, high
    high = min(high, 0.1 * MAX_TIME_CONSTANT_STEPS * time_step)
    return min(max(low, _MIN_TIME_CONSTANT_STEPS * time_step), high), high


def resample_unknown_tables(
    tree: Expression, parameters: Mapping[str, Parameter], evaluator: RunEvaluator
) -> dict[str, Parameter]:
    """Return `parameters` with every unknown table, on axes that cover its current arguments.

    `parameters` holds the unknown constants, and any tables from an earlier call.
    """
    placed, arguments = dict(parameters), dict[str, list[Array]]()
    axes: dict[str, Parameter] = {}
    lookups = [n for n in iterate_unique_nodes(tree) if n.op == "interpolate"]
    for node in lookups:  # in post-order, so a table in an argument is already placed
        if not isinstance(node.value, UnknownParameter):
            continue
        for axis, argument in zip(node.value.axes, node.args, strict=True):
            values = evaluator.evaluate_tree(argument, placed)[0]
            arguments.setdefault(axis.name, []).append(values[np.isfinite(values)])
            axes[axis.name] = _resolve_axis(axis, np.concatenate(arguments[axis.name]), node.value)
        placed[node.value.name] = _resample_table(node.value, axes, parameters)
    tables = (unknown for unknown in find_unknowns(tree).values() if unknown.axes)
    return placed | {table.name: _resample_table(table, axes, parameters) for table in tables}


def _resolve_axis(axis: Declaration, values: Array, table: UnknownParameter) -> Parameter:
    if isinstance(axis, Parameter):
        return axis
    points = axis.values
    if points is None:
        count = axis.point_count or _DEFAULT_POINT_COUNTS[table.kind]
        values = np.clip(values, *axis.limits or (None, None)) if len(values) else np.zeros(1)
        points = round_table(compute_breakpoints(values, count))
        if len(points) < (axis.point_count or 2):  # few distinct values, or not yet fitted
            low, high = (
                (points[0], points[-1])
                if len(points) > 1
                else _create_range_around(points[0], axis)
            )
            points = round_table(np.linspace(low, high, count))
        points = np.clip(points, *axis.limits or (None, None))
    return Parameter(axis.name, "axis", points, (), axis.unit, axis.limits, axis.description)


def _create_range_around(value: float, axis: UnknownParameter) -> tuple[float, float]:
    return axis.limits or (value - abs(value) - 1, value + abs(value) + 1)


def _resample_table(
    unknown: UnknownParameter, axes: Mapping[str, Parameter], earlier: Mapping[str, Parameter]
) -> Parameter:
    table_axes = tuple(axes[axis.name] for axis in unknown.axes)
    grids = np.meshgrid(*(axis.values for axis in table_axes), indexing="ij")
    if unknown.name in earlier:
        values = earlier[unknown.name].interpolate(*grids)
    else:
        values = np.ones(grids[0].shape) if unknown.values is None else unknown.values
    values = np.clip(values, *get_bounds(unknown, None))
    return Parameter(unknown.name, unknown.kind, values, table_axes)


def compute_roughness_matrix(table: Parameter) -> Array:
    """Return the matrix whose product with the flattened values gives their slope changes."""
    selector = np.eye(table.values.size).reshape(*table.values.shape, -1)
    rows = [np.zeros((0, table.values.size))]
    for index, axis in enumerate(table.axes):
        widths = np.diff(axis.values) / np.diff(axis.values).mean()
        slopes = np.diff(np.moveaxis(selector, index, -1)) / widths
        for differences in (np.diff(slopes), _SLOPE_PENALTY * slopes / len(widths)):
            rows.append(np.moveaxis(differences, -2, -1).reshape(-1, table.values.size))
    return np.vstack(rows)


def finalise_parameter(unknown: UnknownParameter, fitted: Parameter) -> Parameter:
    """Round `fitted` to float32, and give it the attributes that the user declared."""
    values = np.clip(round_table(fitted.values), *get_bounds(unknown, None))
    return replace(
        fitted,
        values=values,
        limits=unknown.limits,
        unit=unknown.unit,
        description=unknown.description,
    )
