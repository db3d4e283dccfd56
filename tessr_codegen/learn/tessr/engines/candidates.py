"""Scoring of the candidate trees of the built-in engines."""

import math

from tessr_codegen.expressions.ast import Expression, make_weighted_sum
from tessr_codegen.expressions.evaluator import evaluate_tree
from tessr_codegen.expressions.simplifier import simplify_tree
from tessr_codegen.learn.tessr.constant_fitting import fit_constants
from tessr_codegen.learn.tessr.workers.task import SearchTask


def fit_scale_and_offset(tree: Expression, task: SearchTask) -> tuple[Expression, float]:
    """Return `a * tree + b` with all constants fitted, and its mean squared error."""
    sample = task.sample
    values = evaluate_tree(tree, sample.columns)
    mean = values.mean()
    centred = values - mean
    sum_of_squares = centred @ centred
    if not 1e-12 * mean**2 * sample.row_count < sum_of_squares < math.inf:
        return tree, math.inf
    slope = centred @ sample.target / sum_of_squares
    scaled = make_weighted_sum([slope], [tree], sample.target.mean() - slope * mean)
    fit = fit_constants(simplify_tree(scaled), sample, steps=4)
    task.budget.spent += fit.evaluation_count
    return fit.tree, math.inf if fit.crosses_pole else max(fit.error, sample.min_error)
