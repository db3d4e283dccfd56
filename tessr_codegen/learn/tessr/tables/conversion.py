"""Conversion of a table model to an expression with named axes, curves and maps."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np

from tessr_codegen.expressions.ast import (
    Expression,
    make_call,
    make_column,
    make_constant,
    make_power,
)
from tessr_codegen.expressions.declarations import collect_parameters, create_reference
from tessr_codegen.ir.parameters import Parameter
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.constant_fitting import Sample
from tessr_codegen.learn.tessr.guards import round_to_float32
from tessr_codegen.learn.tessr.tables.model import TableModel, get_required_sign
from tessr_codegen.learn.tessr.tables.network import UnitNetwork
from tessr_codegen.learn.tessr.tables.regression import get_slices
from tessr_codegen.learn.tessr.tables.terms import Axis, Term, assign_hosts
from tessr_codegen.learn.tessr.training_data import TrainingData

_MAX_STEM_LENGTH = 18


def round_table(values: Array) -> Array:
    """Round `values` to float32, as the shortest decimals that identify them."""
    return np.reshape([round_to_float32(value) for value in values.flat], values.shape)


def enforce_monotonicity(values: Array, directions: Iterable[int]) -> Array:
    """Remove a solver's tolerance from `values`. `directions` has 1, -1 or 0 for each axis."""
    for index, direction in enumerate(directions):
        if direction:
            values = direction * np.maximum.accumulate(direction * values, axis=index)
    return values


class _ParameterFactory:
    """Creates parameters that are named after their inputs. Tables share their axes."""

    def __init__(self, training_data: TrainingData, reserved_names: Iterable[str]) -> None:
        self._input_names = training_data.feature_names
        names = (*training_data.inputs, training_data.output, *reserved_names)
        self._used_names = {name.lower() for name in names}
        self._units, self._output = training_data.units, training_data.output
        self._axes: dict[Axis, Parameter] = {}

    def create_table(self, term: Term, values: Array) -> Expression:
        for axis in term.axes:
            if axis not in self._axes:
                name = self._create_name([axis], "axis")
                unit = self._units.get(self._input_names[axis.column], "")
                self._axes[axis] = Parameter(name, "axis", round_table(axis.points), unit=unit)
        is_map = len(term.axes) == 2
        table = Parameter(
            self._create_name(term.axes, "map" if is_map else "gain" if term.factors else "curve"),
            "map" if is_map else "curve",
            round_table(values),
            tuple(self._axes[axis] for axis in term.axes),
            "" if term.factors else self._units.get(self._output, ""),
        )
        return create_reference(table, [axis.tree for axis in term.axes])

    def _create_name(self, axes: Iterable[Axis], suffix: str) -> str:
        stem = "_".join([*(self._create_stem(axis.column) for axis in axes), suffix])
        names = (f"{stem}{index if index > 1 else ''}" for index in count(1))
        name = next(name for name in names if name.lower() not in self._used_names)
        self._used_names.add(name.lower())
        return name

    def _create_stem(self, column: int) -> str:
        text = unicodedata.normalize("NFKD", self._input_names[column])
        stem = "_".join(re.findall("[A-Za-z0-9]+", text.encode("ascii", "ignore").decode()))
        stem = stem if stem[:1].isalpha() else f"x{stem or column}"
        return stem[:_MAX_STEM_LENGTH].rstrip("_")


def convert_to_tree(model: TableModel, training_data: TrainingData, sample: Sample) -> Expression:
    """Return `model`, which was fitted to `sample`, in the target's unit."""
    target, directions = sample.target, sample.constraint.directions if sample.constraint else {}
    user_tables = collect_parameters(f.tree for term in model.terms for f in term.factors)
    factory = _ParameterFactory(training_data, [table.name for table in user_tables])
    offset, summands = float(target.mean()), []
    for term, weights in _merge_tables(model).items():
        values = weights * target.std() / np.prod([factor.std for factor in term.factors])
        operands = [_subtract_constant(factor.tree, factor.mean) for factor in term.factors]
        if term.axes:
            signs = (directions.get(axis.column, 0) for axis in term.axes)
            table = factory.create_table(term, enforce_monotonicity(values, signs))
            summands.append((1.0, make_call("mul", operands[0], table) if operands else table))
        elif len(operands) == 2:
            summands.append((float(values), make_call("mul", *operands)))
        elif not operands:
            offset += float(values)
        else:
            (factor,), weight = term.factors, float(values)
            is_monotone = not term.columns.isdisjoint(directions)
            if not is_monotone or weight * get_required_sign(factor.tree, directions) > 1e-30:
                offset -= weight * factor.mean
                summands.append((weight, factor.tree))
    if model.network is not None:
        network_offset, network_summands = _convert_network(
            model.network, model.network_columns, sample
        )
        offset, summands = offset + network_offset, summands + network_summands
    return _create_sum(offset, summands)


def _convert_network(
    network: UnitNetwork, columns: Sequence[int], sample: Sample
) -> tuple[float, list[tuple[float, Expression]]]:
    """Return the offset and the weighted summands of `network`, over the raw inputs."""
    known, scale = sample.columns[list(columns)], float(sample.target.std())
    slopes = network.weights[:, 1:-1] / np.where(known.std(axis=1) > 0, known.std(axis=1), np.inf)
    offsets = (network.weights[:, 0] - slopes @ known.mean(axis=1)).tolist()

    def weight_columns(weights: Array) -> list[tuple[float, Expression]]:
        return [(w, make_column(k)) for w, k in zip(weights.tolist(), columns, strict=True) if w]

    summands = weight_columns(scale * slopes[-1])
    for index, weight in enumerate(network.weights[:-1, -1].tolist()):
        total = _create_sum(offsets[index], weight_columns(slopes[index]))
        unit = make_call("div", abs(scale * weight), make_call("add", 1, make_power(total, 2)))
        summands.append((math.copysign(1, weight), unit))
    return scale * offsets[-1], summands


def _create_sum(offset: float, summands: Iterable[tuple[float, Expression]]) -> Expression:
    tree = make_constant(offset)
    for weight, summand in summands:
        product = summand if abs(weight) == 1 else make_call("mul", abs(weight), summand)
        tree = make_call("sub" if weight < 0 else "add", tree, product)
    return tree


def _subtract_constant(tree: Expression, number: float) -> Expression:
    return make_call("sub" if number >= 0 else "add", tree, abs(number))


def _merge_tables(model: TableModel) -> dict[Term, Array]:
    """Add each table to the finer one that absorbs it, if any."""
    hosts = assign_hosts(model.terms)
    merged = {term: np.zeros(term.shape) for term in model.terms if hosts[term] is term}
    for term, part in zip(model.terms, get_slices(model.terms), strict=True):
        host, values = hosts[term], model.weights[part].reshape(term.shape)
        if host is not term:
            grids = np.meshgrid(*(axis.points for axis in host.axes), indexing="ij")
            arguments = {axis.column: grid for axis, grid in zip(host.axes, grids, strict=True)}
            axes = tuple(Parameter("axis", "axis", axis.points) for axis in term.axes)
            table = Parameter("table", "map" if len(axes) == 2 else "curve", values, axes)
            values = table.interpolate(*(arguments[axis.column] for axis in term.axes))
        merged[host] += values
    return merged
