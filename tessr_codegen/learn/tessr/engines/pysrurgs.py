"""Uniform random global search, after pySRURGS (Towfighi, 2019).

Every binary tree shape up to a size limit is equally probable, as is every assignment of
operations, inputs and constants to its nodes. No equation is fitted twice.
"""

import math
from collections.abc import Iterator

import numpy as np

from tessr_codegen.expressions.ast import (
    Expression,
    get_structure,
    make_call,
    make_column,
    make_constant,
)
from tessr_codegen.expressions.simplifier import strip_scale_and_offset
from tessr_codegen.learn.tessr.engines.candidates import fit_scale_and_offset
from tessr_codegen.learn.tessr.search.archive import Archive
from tessr_codegen.learn.tessr.workers.task import SearchTask

_OPERATIONS = ("add", "sub", "mul", "div")
_MAX_OPERATIONS = 5
_CONSTANT_COUNT = 2


def search(task: SearchTask) -> Iterator[list[Expression]]:
    rng, archive = np.random.default_rng(task.seed), Archive(task.complexity)
    shape_counts = np.array([_compute_catalan_number(size) for size in range(_MAX_OPERATIONS + 1)])
    seen = set()
    while not task.budget.is_over:
        size = rng.choice(len(shape_counts), p=shape_counts / shape_counts.sum())
        tree = strip_scale_and_offset(draw_random_tree(int(size), len(task.sample.columns), rng))
        task.budget.spent += 1
        if (structure_hash := hash(get_structure(tree))) not in seen:
            seen.add(structure_hash)
            if archive.add_tree(*fit_scale_and_offset(tree, task)):
                yield archive.get_front()
    yield archive.get_front()


def draw_random_tree(
    operation_count: int, input_count: int, rng: np.random.Generator
) -> Expression:
    """Draw uniformly from the trees that have `operation_count` operations."""
    if not operation_count:
        leaf = int(rng.integers(input_count + _CONSTANT_COUNT))
        return make_column(leaf) if leaf < input_count else make_constant(rng.uniform(0.5, 2))
    draw, left = int(rng.integers(_compute_catalan_number(operation_count))), 0
    while (
        draw := draw
        - _compute_catalan_number(left) * _compute_catalan_number(operation_count - 1 - left)
    ) >= 0:
        left += 1
    operands = (
        draw_random_tree(size, input_count, rng) for size in (left, operation_count - 1 - left)
    )
    return make_call(_OPERATIONS[rng.integers(len(_OPERATIONS))], *operands)


def _compute_catalan_number(size: int) -> int:
    return math.comb(2 * size, size) // (size + 1)
