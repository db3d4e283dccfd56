"""Extension of a table model by a network, with both fitted together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.constant_fitting import Sample
from tessr_codegen.learn.tessr.tables.model import TableModel, create_design, solve_weights
from tessr_codegen.learn.tessr.tables.network import (
    UNIT_COST,
    WEIGHT_COST,
    NetworkProblem,
    UnitNetwork,
    standardise_inputs,
)
from tessr_codegen.learn.tessr.workers.task import Budget

_INITIAL_SIZE_RATIO = 1.8  # to the size after pruning
_MAX_INITIAL_WEIGHTS = 600
_INITIAL_STEPS, _FINAL_STEPS = 25, 10
_COST_PER_INPUT = np.array([24, 80])  # limits the inputs of a small network
_EVALUATIONS_PER_START, _EVALUATIONS_PER_SIZE = 600, 150


def extend_with_network(
    model: TableModel,
    sample: Sample,
    ranked_columns: Sequence[int],
    max_costs: Sequence[Array],
    budget: Budget,
    rng: np.random.Generator,
) -> Iterator[TableModel]:
    """Yield `model` with a network, pruned to each of the decreasing `max_costs`."""
    free_cost = max_costs[0] - model.cost
    columns = sorted(ranked_columns[: max(0, int(np.min(free_cost / _COST_PER_INPUT)))])
    if len(columns) < min(2, len(ranked_columns)) or not columns:
        return
    design = create_design(model.terms, sample.row_count).T.tocsr()
    lower = linalg.cholesky(
        (design @ design.T).toarray() + linalg.block_diag(*model.penalties), lower=True
    )
    whitening = linalg.lapack.dtrtri(lower, lower=True)[0]
    target = (sample.target - sample.target.mean()) / sample.target.std()
    known = sample.columns[columns]
    inputs = standardise_inputs(known, known)
    problem = NetworkProblem(
        inputs, target, project=lambda vectors: (whitening @ (design @ vectors.T)).T
    )
    dense_count = np.min(free_cost / (UNIT_COST + WEIGHT_COST * len(columns)))
    unit_count = min(_INITIAL_SIZE_RATIO * dense_count + 1, _MAX_INITIAL_WEIGHTS / len(inputs))
    network = problem.fit_weights(
        UnitNetwork.create_random(int(unit_count), len(inputs), rng), _INITIAL_STEPS
    )
    extended = replace(model, network=network, network_columns=tuple(columns))
    budget.spent += _EVALUATIONS_PER_START
    for index, max_cost in enumerate(max_costs):
        available = max_cost - model.cost - extended.added_input_cost
        if np.any(available < UNIT_COST + 2 * WEIGHT_COST):
            return
        if index and np.all(network.cost <= available):
            continue
        network = problem.fit_weights(problem.prune_network(network, available), _FINAL_STEPS)
        moments = design @ (target - network.predict(inputs))
        weights = solve_weights(model.terms, lower, moments, sample)
        budget.spent += _EVALUATIONS_PER_SIZE
        yield (extended := replace(extended, network=network, weights=weights))
