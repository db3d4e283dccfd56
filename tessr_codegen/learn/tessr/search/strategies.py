"""The two search strategies, which turn training data into validated equations."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import Expression, make_constant
from tessr_codegen.expressions.columns import parse_trees
from tessr_codegen.expressions.evaluator import evaluate_tree
from tessr_codegen.expressions.simplifier import simplify_tree
from tessr_codegen.learn.estimators import take_until
from tessr_codegen.learn.tessr import pareto_front
from tessr_codegen.learn.tessr.complexity import Complexity, estimate_operations
from tessr_codegen.learn.tessr.engines import Engine
from tessr_codegen.learn.tessr.front_entry import FrontEntry
from tessr_codegen.learn.tessr.guards import Envelope
from tessr_codegen.learn.tessr.overfitting import add_extrapolation_error
from tessr_codegen.learn.tessr.search import crossover
from tessr_codegen.learn.tessr.search.stages import StageRunner
from tessr_codegen.learn.tessr.search.term_pool import (
    build_term_pool,
    fit_weighted_sum,
    search_best_sums,
)
from tessr_codegen.learn.tessr.training_data import TrainingData

_POOLED_ENGINE_FRACTION = 0.25
_PAPER_ENGINE_FRACTION = 0.85
_MIN_REFITTED_TREES = 8


@dataclass(frozen=True, eq=False)
class SearchPlan:
    training_data: TrainingData
    envelope: Envelope
    engines: Sequence[Engine]
    user_trees: Sequence[Expression]
    """The user's equations."""
    max_ops: int | None = None
    accuracy_weight: float = 0.94
    topsis_p: float = 2
    deadline: float = math.inf
    """The `time.monotonic()` value after which only _MIN_REFITTED_TREES per call are refitted."""

    @property
    def is_trivial(self) -> bool:
        return not self.training_data.features or not np.ptp(
            self.training_data.search_sample.target
        )

    def validate_trees(
        self, trees: Iterable[Expression], *, refit: bool = True, trusted: bool = False
    ) -> list[FrontEntry]:
        """Return entries for the `trees` that pass validation and are within `max_ops`."""
        deadline = math.inf if trusted else self.deadline
        entries = (
            pareto_front.validate_tree(
                tree, self.training_data, self.envelope, refit=refit, trusted=trusted
            )
            for tree in take_until(dict.fromkeys(trees), deadline, _MIN_REFITTED_TREES)
        )
        max_operations = self.max_ops
        return [
            entry
            for entry in entries
            if entry and (max_operations is None or entry.operations <= max_operations)
        ]

    def create_mean_entry(self) -> list[FrontEntry]:
        return self.validate_trees([make_constant(self.training_data.final_sample.target.mean())])


def parse_user_equations(texts: Iterable[str], training_data: TrainingData) -> list[Expression]:
    trees = []
    for text in texts:
        try:
            parsed = [simplify_tree(tree) for tree in parse_trees(text, training_data.symbols)]
            if not all(
                np.isfinite(evaluate_tree(t, training_data.final_sample.columns)).all()
                for t in parsed
            ):
                raise TessrError("it is not finite on every training row")
        except TessrError as error:
            raise TessrError(
                f"the equation {text.strip()[:60]!r} cannot be used: {error}"
            ) from None
        trees += parsed
    return trees


def run_pooled_search(plan: SearchPlan, stages: StageRunner) -> list[FrontEntry]:
    if plan.is_trivial:
        return plan.create_mean_entry()
    sample, complexity = plan.training_data.search_sample, stages.complexity
    fraction = _POOLED_ENGINE_FRACTION if plan.engines else 0
    engine_trees = [
        tree for result in stages.run_engines(plan.engines, fraction) for tree in result.trees
    ]
    user_trees = [
        *plan.user_trees,
        *(simplify_tree(fit_weighted_sum([tree], sample)) for tree in plan.user_trees),
    ]
    refined = stages.run_pooled_searches([*user_trees, *engine_trees], 1 - fraction)
    if not refined:  # stopped early: pooling alone takes about a second
        terms = build_term_pool([*user_trees, *engine_trees], sample, complexity)
        refined = [
            *engine_trees,
            *map(simplify_tree, search_best_sums(terms, sample, complexity.max_operations)),
        ]
    candidates = pareto_front.select_candidates(refined, sample, complexity)
    entries = (
        plan.create_mean_entry()
        + plan.validate_trees(user_trees, trusted=True)
        + plan.validate_trees(candidates)
    )
    return add_extrapolation_error(entries, sample)


def run_paper_search(plan: SearchPlan, stages: StageRunner) -> list[FrontEntry]:
    if not 0 < len(plan.engines) + len(plan.user_trees) <= crossover.MAX_PARENTS:
        raise TessrError(
            f"--search paper crosses from 1 to {crossover.MAX_PARENTS} engines and equations, "
            f"not {len(plan.engines) + len(plan.user_trees)}; use --search pooled"
        )
    if plan.is_trivial:
        return plan.create_mean_entry()
    results = stages.run_engines(plan.engines, _PAPER_ENGINE_FRACTION)
    entries = cross_fronts(plan, [result.trees for result in results], stages.complexity)
    trees = [entry.tree for entry in pareto_front.select_pareto_entries(entries)]
    simplified = stages.run_sympy(trees, 1 - _PAPER_ENGINE_FRACTION)
    return entries + plan.validate_trees(simplified, refit=False)


def cross_fronts(
    plan: SearchPlan, fronts: Iterable[Sequence[Expression]], complexity: Complexity
) -> list[FrontEntry]:
    """Cross the user's equations and one parent per engine, chosen from its front by TOPSIS."""
    sample, parents, entries = (
        plan.training_data.final_sample,
        list(plan.user_trees),
        plan.create_mean_entry(),
    )
    for trees in fronts:
        fitted = (
            simplify_tree(fit_weighted_sum([t], sample))
            for t in _filter_finite_trees(trees, plan.training_data)
        )
        if engine_front := pareto_front.select_pareto_entries(
            plan.validate_trees(fitted, refit=False)
        ):
            choice = pareto_front.choose_by_topsis(
                engine_front, plan.accuracy_weight, plan.topsis_p
            )
            parents.append(engine_front[choice].tree)
            # Few children are within max_ops.
            entries += engine_front * (plan.max_ops is not None)
    children = take_until(
        crossover.generate_offspring(parents, sample), plan.deadline, len(parents)
    )
    # The estimate can exceed the exact count, and SymPy may still shorten a child.
    limit = np.inf if plan.max_ops is None else plan.max_ops + 4
    small_children = (child for child in children if estimate_operations(child) <= limit)
    candidates = pareto_front.select_candidates(
        small_children, plan.training_data.search_sample, complexity
    )
    return (
        entries
        + plan.validate_trees(plan.user_trees, refit=False, trusted=True)
        + plan.validate_trees(candidates, refit=False)
    )


def _filter_finite_trees(
    trees: Iterable[Expression], training_data: TrainingData
) -> list[Expression]:
    return [
        tree
        for tree in trees
        if np.isfinite(evaluate_tree(tree, training_data.final_sample.columns)).all()
    ]


SEARCHES = {"pooled": run_pooled_search, "paper": run_paper_search}
