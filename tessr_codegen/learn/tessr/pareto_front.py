"""Construction of the Pareto front of validated equations, and selection from it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tessr_codegen.cores.operation_costs import estimate_operation_cycles
from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import Expression
from tessr_codegen.expressions.evaluator import evaluate_tree
from tessr_codegen.expressions.simplifier import simplify_tree
from tessr_codegen.learn import topsis
from tessr_codegen.learn.estimators import create_even_permutation, take_until
from tessr_codegen.learn.tessr.complexity import Complexity
from tessr_codegen.learn.tessr.constant_fitting import (
    Sample,
    compute_validation_error,
    estimate_effective_sample_size,
    fit_constants,
)
from tessr_codegen.learn.tessr.front_entry import CostLimits, FrontEntry
from tessr_codegen.learn.tessr.guards import Envelope, round_constants
from tessr_codegen.learn.tessr.overfitting import MIN_RMSE_GAIN, compute_penalized_rmse
from tessr_codegen.learn.tessr.search.archive import Archive
from tessr_codegen.learn.tessr.sensor import Sensor
from tessr_codegen.learn.tessr.training_data import TrainingData

_CANDIDATES_PER_LEVEL = 3  # per complexity level


def create_complexity(
    training_data: TrainingData, envelope: Envelope, max_operations: int, core: str | None
) -> Complexity:
    if core is None:
        return Complexity(max_operations)
    add, mul, div, sqrt, compare, load, select = (
        estimate_operation_cycles(core, op, "float32")
        for op in ("add", "mul", "div", "sqrt", "lt", "load", "select")
    )
    guard, series = compare + select + load, 8 * (add + mul + load)
    cycles = {"add": add, "sub": add, "mul": mul, "neg": 1, "abs": 1, "const": load}
    cycles |= {"min": compare + select, "max": compare + select, "call": series + guard}
    cycles |= {"div": div + guard, "sqrt": sqrt + guard}
    input_cycles = (
        load
        + 2 * guard * (envelope.is_clamped(feature.input_index) or feature.warm_up > 0)
        + feature.delay * (2 * load + select)
        + bool(feature.time_constant) * (2 * add + mul + 3 * load + 2 * guard)
        for feature in training_data.features
    )
    return Complexity(max_operations, cycles, tuple(input_cycles))


def estimate_seconds(training_data: TrainingData, core: str | None) -> float:
    """Estimate the time to refit the candidates and, with a `core`, to compile the front."""
    return 0.5 + training_data.final_sample.row_count / 15_000 + (0 if core is None else 6)


def select_candidates(
    trees: Iterable[Expression], sample: Sample, complexity: Complexity
) -> list[Expression]:
    """Return the best trees of each level, the Pareto front first, by decreasing accuracy."""
    archive = Archive(complexity, _CANDIDATES_PER_LEVEL, sample.satisfies_constraint)
    for tree in trees:
        archive.add_tree(
            tree, compute_validation_error(fit_constants(tree, sample, steps=0), sample)
        )
    return list(
        dict.fromkeys([*reversed(archive.get_front()), *archive.get_trees(_CANDIDATES_PER_LEVEL)])
    )


def validate_tree(
    tree: Expression,
    training_data: TrainingData,
    envelope: Envelope,
    *,
    refit: bool = True,
    trusted: bool = False,
) -> FrontEntry | None:
    """Round the constants to float32 and validate `tree`. Only a `trusted` one may cross a pole."""
    sample = training_data.final_sample
    fit = fit_constants(tree, sample, steps=10 if refit else 0, tolerance=1e-4)
    error = compute_validation_error(fit, sample)
    if not error < math.inf or (fit.crosses_pole and not trusted):
        return None
    tree = round_constants(simplify_tree(fit.tree) if refit else fit.tree)
    if not sample.satisfies_constraint(tree):
        return None
    # Constants that cancel in float64 may not in float32.
    rounding = evaluate_tree(tree, sample.columns_float32) - (sample.target - fit.residual)
    error += max(float(np.mean(rounding**2)) - sample.min_error, 0.0)
    if not error < math.inf:
        return None
    r2 = 1 - error / sample.variance if sample.variance else 1.0
    return FrontEntry(
        tree,
        Sensor.from_tree(tree, training_data, envelope),
        r2,
        math.sqrt(error),
        estimate_effective_sample_size(fit.residual),
    )


def select_pareto_entries(entries: Sequence[FrontEntry]) -> list[FrontEntry]:
    if not entries:
        return []
    front_indices = topsis.find_pareto_front(
        compute_penalized_rmse(entries), [entry.cost for entry in entries], MIN_RMSE_GAIN
    )
    return [entries[index] for index in front_indices]


def merge_fronts(
    equations: Sequence[FrontEntry], tables: Sequence[FrontEntry], limits: CostLimits
) -> list[FrontEntry]:
    """Join the entries with `tables` to the front `equations`, by increasing cost.

    Without `limits` the choice is among `equations`, so all of them stay, ahead of `tables`.
    """
    entries = [*equations, *tables]
    errors = np.array(compute_penalized_rmse(entries, equations))
    costs = [entry.cost for entry in entries]
    kept = set(range(0 if limits.is_set else len(equations)))
    # An entry that is over the flash limit must not displace one within it.
    for candidate_errors in (
        errors,
        np.where(list(map(limits.is_met_by, entries)), errors, np.inf),
    ):
        kept.update(topsis.find_pareto_front(candidate_errors, costs, MIN_RMSE_GAIN))
    order = sorted(kept, key=lambda k: (not limits.is_set and k >= len(equations), costs[k], k))
    return [entries[index] for index in order]


def measure_front_cycles(
    entries: Sequence[FrontEntry],
    training_data: TrainingData,
    complexity: Complexity,
    core: str,
    deadline: float,
) -> list[FrontEntry]:
    """Select the Pareto front by estimated cycles, and set each entry's modelled cycles."""
    estimates = [complexity.estimate_cost(entry.tree) for entry in entries]
    front_indices = topsis.find_pareto_front(
        compute_penalized_rmse(entries), estimates, MIN_RMSE_GAIN
    )
    # In this order, a timeout leaves both ends and an evenly spaced subset of the rest.
    order = dict.fromkeys(
        [
            front_indices[0],
            front_indices[-1],
            *(front_indices[k] for k in create_even_permutation(len(front_indices))),
        ]
    )
    return [
        measure_entry_cycles(entries[index], training_data, core)
        for index in take_until(order, deadline, 3)
    ]


def measure_entry_cycles(entry: FrontEntry, training_data: TrainingData, core: str) -> FrontEntry:
    """Compile `entry` with its guards, and return it with the cycles and flash that `bench` checks.

    The cycles are the static bound or, if there is none, the worst case seen.
    """
    from tessr_codegen.profiling.static_bound.bound import compute_static_bound
    from tessr_codegen.targets.programs import build_program
    from tessr_codegen.transforms.options import CompileOptions
    from tessr_codegen.verification.input_generation import generate_rows

    program = entry.sensor.compile_for_target(core)
    with build_program(program, CompileOptions(target=core)) as build:
        cycles = compute_static_bound(build, "predict").cycles
        if cycles is None:
            rows = np.vstack([training_data.example_rows, generate_rows(program)])
            cycles = int(build.profile("predict", rows.astype(np.float32)).cold_cycles.max())
        return replace(entry, cycles=cycles, flash=build.link_standalone("predict").flash)


def choose_within_limits(
    front: Sequence[FrontEntry],
    max_ops: int | None,
    max_cycles: int | None,
    max_flash: int | None = None,
) -> int:
    """Return the index of the entry with the lowest RMSE within all the given limits."""
    allowed = [
        index
        for index, entry in enumerate(front)
        if (max_ops is None or entry.operations <= max_ops)
        and CostLimits(max_cycles, max_flash).is_met_by(entry)
    ]
    if not allowed:
        flash = f" cycles and {front[0].flash} bytes" * (max_flash is not None)
        raise TessrError(
            f"no equation is within the cap; the cheapest costs {front[0].cost}{flash}"
        )
    return min(allowed, key=lambda index: front[index].rmse)


def choose_by_topsis(front: Sequence[FrontEntry], accuracy_weight: float, p: float) -> int:
    r2, rmse, cost = zip(*((entry.r2, entry.rmse, entry.cost) for entry in front), strict=True)
    return topsis.choose_on_front(r2, rmse, cost, accuracy_weight, p)
