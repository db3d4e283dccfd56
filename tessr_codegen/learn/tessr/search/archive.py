"""The best few trees at each level of complexity."""

import math
from collections.abc import Callable

import numpy as np

from tessr_codegen.expressions.ast import Expression
from tessr_codegen.learn.tessr.complexity import Complexity
from tessr_codegen.learn.topsis import find_pareto_front

_ERROR_TOLERANCE = 1e-3


class Archive:
    def __init__(
        self,
        complexity: Complexity,
        depth: int = 1,
        satisfies_constraint: Callable[[Expression], bool] | None = None,
    ) -> None:
        self._satisfies_constraint = satisfies_constraint
        self._complexity = complexity
        self._depth = depth
        self._levels: dict[int, list[tuple[float, Expression]]] = {}

    def add_tree(self, tree: Expression, error: float) -> bool:
        """Store `tree` if it is among its level's best. Return True if it improves the front."""
        if not error < math.inf:
            return False
        level = self._complexity.compute_level(tree)
        entries = self._levels.get(level, [])
        if len(entries) == self._depth and error >= entries[-1][0]:
            return False
        if self._satisfies_constraint is not None and not self._satisfies_constraint(tree):
            return False
        best_error = min((e[0][0] for k, e in self._levels.items() if k <= level), default=math.inf)
        # Equal errors nearly always indicate algebraically equivalent trees.
        duplicates = [
            entry for entry in entries if abs(entry[0] - error) <= _ERROR_TOLERANCE * error
        ]
        others = [entry for entry in entries if entry not in duplicates]
        self._levels[level] = sorted([*others, min([*duplicates, (error, tree)])])[: self._depth]
        return error < best_error * (1 - 5 * _ERROR_TOLERANCE)

    def draw_tree(self, rng: np.random.Generator) -> Expression:
        levels = list(self._levels.values())
        entries = levels[rng.integers(len(levels))]
        return entries[min(rng.geometric(0.4), len(entries)) - 1][1]

    def get_trees(self, depth: int = 1) -> list[Expression]:
        return [tree for k in sorted(self._levels) for _, tree in self._levels[k][:depth]]

    def get_front(self) -> list[Expression]:
        errors, trees = [e[0][0] for e in self._levels.values()], list(self._levels.values())
        return [trees[index][0][1] for index in find_pareto_front(errors, list(self._levels))]
