"""`--equation` with unknowns or filters: the structure is fitted as written, with no search."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import Expression, find_used_columns, iterate_unique_nodes
from tessr_codegen.expressions.columns import parse_trees
from tessr_codegen.expressions.declarations import UnknownParameter, replace_parameters
from tessr_codegen.expressions.parser import parse_equations
from tessr_codegen.ir.parameters import Parameter
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.equation_texts import has_filters
from tessr_codegen.learn.tessr.constant_fitting import estimate_effective_sample_size
from tessr_codegen.learn.tessr.front_entry import FrontEntry
from tessr_codegen.learn.tessr.guards import Envelope
from tessr_codegen.learn.tessr.sensor import Sensor
from tessr_codegen.learn.tessr.structure import unknowns
from tessr_codegen.learn.tessr.structure.sensitivity import RunEvaluator
from tessr_codegen.learn.tessr.structure.solver import INITIAL_STRENGTH, Parameters, StructureSolver
from tessr_codegen.learn.tessr.tables.conversion import enforce_monotonicity
from tessr_codegen.learn.tessr.training_data import BLOCK_COUNT, TrainingData
from tessr_codegen.learn.tessr.workers.task import Budget

MAX_VALUES = 1500
_MAX_JACOBIAN_CELLS = 60_000_000
_STARTS = ((1.0, 20), (0.01, 300), (-1.0, 3), (-0.001, 20))
"""The value of a constant, and the steps of a time constant, that has no starting value."""
_START_STEPS, _ROUND_STEPS, _ROUND_COUNT = 8, 40, 2
_PERIOD_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class OrderedRows:
    """The training rows in time order, for an equation with filters."""

    inputs: Array
    target: Array
    run_starts: Sequence[int]
    period: float | None


def fit_structure(
    text: str,
    training_data: TrainingData,
    envelope: Envelope,
    ordered_rows: OrderedRows,
    budget: Budget,
) -> FrontEntry:
    """Fit the unknowns of the equation `text`. Its plain numbers stay as written."""
    trees = parse_trees(text, training_data.symbols)
    if len(trees) != 1:
        raise TessrError(
            f"it has {len(trees)} outputs; start the name of an intermediate value with _"
        )
    (tree,), period = trees, None
    if has_filters(text):
        if training_data.final_sample.constraint:
            raise TessrError("--increasing and --decreasing do not apply with filters")
        period = _resolve_period(text, ordered_rows.period)
        solver = _create_run_solver(tree, training_data, ordered_rows, period or 1.0)
    else:
        sample = training_data.final_sample
        blocks = np.repeat(np.arange(len(sample.block_edges) - 1), np.diff(sample.block_edges))
        evaluator = RunEvaluator(sample.columns, (0, sample.row_count), 1.0)
        solver = StructureSolver(tree, evaluator, sample.target, blocks, {})
    parameters, strengths = _solve_unknowns(solver, training_data, budget)
    error = solver.linearise_residual(parameters).compute_validation_error(strengths)
    declared = unknowns.find_unknowns(tree)
    fitted = {
        name: unknowns.finalise_parameter(declared[name], p) for name, p in parameters.items()
    }
    tree, residual = replace_parameters(tree, fitted), solver.compute_residual(fitted)
    if not training_data.final_sample.satisfies_constraint(tree):
        raise TessrError("once fitted, it cannot be proven monotone in the inputs that you named")
    error = max(error, float(residual @ residual)) / len(residual)
    variance = training_data.final_sample.variance
    return FrontEntry(
        tree,
        replace(Sensor.from_tree(tree, training_data, envelope, guard=False), period=period),
        1 - error / variance if variance else 1.0,
        math.sqrt(error),
        estimate_effective_sample_size(residual),
    )


def _resolve_period(text: str, data_period: float | None) -> float | None:
    declared = parse_equations(text).period if re.search(r"(?m)^\s*period\s*:", text) else None
    if declared and data_period and abs(declared / data_period - 1) > _PERIOD_TOLERANCE:
        raise TessrError(
            f"its period is {declared:g} s, but the rows are {data_period:g} s apart; "
            f"give --rate {1 / declared:g}"
        )
    return data_period or declared


def _create_run_solver(
    tree: Expression, training_data: TrainingData, ordered_rows: OrderedRows, period: float
) -> StructureSolver:
    columns = ordered_rows.inputs[:, [feature.input_index for feature in training_data.features]].T
    is_missing = np.isnan(columns[sorted(find_used_columns(tree))]).any(axis=0)
    is_scored = ~is_missing & ~np.isnan(ordered_rows.target)
    edges = (*np.union1d(ordered_rows.run_starts, [0]).astype(int).tolist(), len(is_scored))
    runs = (pd.DataFrame(part.T) for part in np.split(columns, edges[1:-1], axis=1))
    held = np.vstack([run.ffill().bfill().fillna(0).to_numpy() for run in runs])
    blocks = np.where(is_scored, (np.cumsum(is_scored) - 1) * BLOCK_COUNT // is_scored.sum(), -1)
    return StructureSolver(
        tree, RunEvaluator(held.T.copy(), edges, period), ordered_rows.target, blocks, {}
    )


def _solve_unknowns(
    solver: StructureSolver, training_data: TrainingData, budget: Budget
) -> tuple[Parameters, dict[str, float]]:
    tree, strengths = solver.tree, dict.fromkeys(solver.bounds, INITIAL_STRENGTH)
    candidates: list[Parameters] = []
    for start in _generate_starts(solver):
        value_count = sum(parameter.values.size for parameter in start.values())
        if value_count > MAX_VALUES or value_count * len(solver.target) > _MAX_JACOBIAN_CELLS:
            raise TessrError(
                f"it has {value_count} unknown values for {len(solver.target)} rows; the limits "
                f"are {MAX_VALUES} values and {_MAX_JACOBIAN_CELLS:,} values times rows"
            )
        if not (candidates and budget.is_over) and solver.compute_squared_error(start) < math.inf:
            candidates.append(solver.minimise_loss(start, strengths, _START_STEPS, budget))
    if not candidates:
        raise TessrError("it is not finite on every training row; give starting values")
    parameters = min(candidates, key=solver.compute_squared_error)
    for _ in range(_ROUND_COUNT):
        parameters = unknowns.resample_unknown_tables(tree, parameters, solver.evaluator)
        if constraint := training_data.final_sample.constraint:
            directions = _find_table_directions(solver, parameters, dict(constraint.directions))
            solver = replace(solver, table_directions=directions)
            for name, signs in directions.items():
                values = enforce_monotonicity(parameters[name].values, signs)
                parameters[name] = replace(parameters[name], values=values)
        strengths = solver.linearise_residual(parameters).choose_strengths(strengths, budget)
        parameters = solver.minimise_loss(parameters, strengths, _ROUND_STEPS, budget)
    return parameters, strengths


def _generate_starts(solver: StructureSolver) -> Iterator[Parameters]:
    constants = [p for p in unknowns.find_unknowns(solver.tree).values() if not p.axes]
    is_open = any(constant.values is None for constant in constants)
    for value, steps in _STARTS[: None if is_open else 1]:
        start = {}
        for index, constant in enumerate(constants):
            if constant.values is not None:
                guess = constant.values[0]
            elif constant.name in solver.time_constants:
                guess = steps * solver.evaluator.period * 1.5**index  # equal filters stay equal
            else:
                guess = np.mean(constant.limits) if constant.limits and value == 1 else value
            values = np.clip([float(guess)], *solver.bounds[constant.name])
            start[constant.name] = Parameter(constant.name, "constant", values)
        yield unknowns.resample_unknown_tables(solver.tree, start, solver.evaluator)


def _find_table_directions(
    solver: StructureSolver, parameters: Parameters, directions: dict[int, int]
) -> dict[str, tuple[int, ...]]:
    """Orient each unknown table that reads a monotone input by the sign of its mean effect."""
    jacobians = solver.evaluator.evaluate_tree(solver.tree, parameters, solver.bounds)[1]
    return {
        node.value.name: tuple(
            int(np.sign(jacobians[node.value.name].sum())) * directions.get(arg.value, 0)
            if arg.op == "input"
            else 0
            for arg in node.args
        )
        for node in iterate_unique_nodes(solver.tree)
        if node.op == "interpolate" and isinstance(node.value, UnknownParameter)
    }
