"""The default search: sums of pooled terms, then mutations, all scored by cross-validation."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tessr_codegen.expressions.ast import Expression, get_structure, make_constant
from tessr_codegen.expressions.simplifier import simplify_tree
from tessr_codegen.learn.tessr.complexity import estimate_operations
from tessr_codegen.learn.tessr.constant_fitting import (
    ConstantFit,
    compute_validation_error,
    fit_constants,
)
from tessr_codegen.learn.tessr.search.archive import Archive
from tessr_codegen.learn.tessr.search.mutation import TreeMutator, draw_simple_terms
from tessr_codegen.learn.tessr.search.term_pool import (
    build_term_pool,
    filter_usable_terms,
    search_best_sums,
)
from tessr_codegen.learn.tessr.workers.task import SearchTask

_ARCHIVE_DEPTH = 6
_EXTRA_OPERATIONS = 4  # above the limit, since eliminating a constant can remove them again
_MAX_FITS_PER_STRUCTURE = 2
_MAX_STALLED_ITERATIONS = 1500  # iterations without an improvement
_INSERTION_EVALUATIONS = 4  # the budget charged for ranking the insertions
_MAX_INSERTED_OPERATIONS = 6


class _CandidateEvaluator:
    """Simplifies, fits and validates trees, and stores the best in `archive`."""

    def __init__(self, task: SearchTask) -> None:
        self._task = task
        self._fit_counts: Counter[int] = Counter()
        self.archive = Archive(task.complexity, _ARCHIVE_DEPTH, task.sample.satisfies_constraint)
        self.improvement_count = 0

    def __call__(self, tree: Expression | None) -> ConstantFit | None:
        task = self._task
        if tree is None:
            return None
        tree = simplify_tree(tree)
        structure_hash = hash(get_structure(tree))
        self._fit_counts[structure_hash] += 1
        task.budget.spent += 1
        too_large = estimate_operations(tree) > task.complexity.max_operations + _EXTRA_OPERATIONS
        if too_large or self._fit_counts[structure_hash] > _MAX_FITS_PER_STRUCTURE:
            return None
        fit = fit_constants(tree, task.sample)
        task.budget.spent += fit.evaluation_count
        error = compute_validation_error(fit, task.sample)
        if not error < math.inf or fit.crosses_pole:
            return None
        # After a constant changes sign, simplification may remove a negation.
        sign_changed = np.any(fit.constants * fit.tape.constants < 0)
        tree = simplify_tree(fit.tree) if sign_changed else fit.tree
        if estimate_operations(tree) <= task.complexity.max_operations:
            self.improvement_count += self.archive.add_tree(tree, error)
        return fit


def search(task: SearchTask) -> Iterator[list[Expression]]:
    sample, complexity, evaluator = task.sample, task.complexity, _CandidateEvaluator(task)
    rng = np.random.default_rng(task.seed)
    pool = build_term_pool(task.trees, sample, complexity)
    sums = search_best_sums(pool, sample, complexity.max_operations + _EXTRA_OPERATIONS)
    for tree in (make_constant(sample.target.mean()), *sums, *task.trees):
        evaluator(tree)
    yield evaluator.archive.get_trees(2)

    small_terms = [
        term for term in pool.trees if estimate_operations(term) <= _MAX_INSERTED_OPERATIONS
    ]
    terms = filter_usable_terms([*small_terms, *draw_simple_terms(sample, rng)], sample, complexity)
    mutator = TreeMutator(sample, terms, complexity, rng)
    iteration_count = stalled_count = 0
    while not task.budget.is_over and stalled_count < _MAX_STALLED_ITERATIONS:
        improvement_count = evaluator.improvement_count
        task.budget.spent += _INSERTION_EVALUATIONS
        with suppress(np.linalg.LinAlgError):  # one degenerate tree must not end the search
            _apply_mutations(
                fit_constants(evaluator.archive.draw_tree(rng), sample, steps=0),
                mutator,
                evaluator,
                rng,
            )
        iteration_count, stalled_count = (
            iteration_count + 1,
            0 if evaluator.improvement_count > improvement_count else stalled_count + 1,
        )
        if iteration_count % 50 == 0:
            yield evaluator.archive.get_trees(2)
    yield evaluator.archive.get_trees(2)


def _apply_mutations(
    fit: ConstantFit, mutator: TreeMutator, evaluator: _CandidateEvaluator, rng: np.random.Generator
) -> None:
    """Apply a sequence of mutations. Intermediate trees may be worse, so terms can be exchanged."""
    if (draw := rng.random()) < 0.65:
        fit = (
            evaluator(mutator.replace_node(fit) if draw < 0.45 else mutator.eliminate_constant(fit))
            or fit
        )
    extended = evaluator(mutator.insert_term(fit))
    for _ in range(2):
        extended = extended and evaluator(mutator.eliminate_constant(extended))
