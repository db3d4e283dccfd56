"""The input of a worker, and the interface of an engine."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tessr_codegen.expressions.ast import Expression
from tessr_codegen.learn.tessr.complexity import Complexity
from tessr_codegen.learn.tessr.constant_fitting import Sample


@dataclass
class Budget:
    """A limit in seconds or in evaluations. An evaluation is one pass of a tree over the sample."""

    seconds: float = math.inf
    evaluations: float = math.inf
    clock: Callable[[], float] = time.time
    start_time: float = 0.0
    spent: float = 0

    def start(self) -> Budget:
        self.start_time = self.clock()
        return self

    def take_fraction(self, fraction: float) -> Budget:
        return Budget(self.seconds * fraction, self.evaluations * fraction, self.clock)

    @contextmanager
    def lend_fraction(self, fraction: float) -> Iterator[Budget]:
        """Yield a started budget of `fraction` of what is left, and charge its spending to this.

        An overrun is not charged, so that it cannot starve the later stages.
        """
        share = Budget(
            fraction * self.seconds_left, fraction * self.evaluations_left, self.clock
        ).start()
        yield share
        self.spent += min(share.spent, share.evaluations)

    def split_off(self, fraction: float) -> Budget:
        """Remove `fraction` of this budget for a last stage, which also gets any unused seconds."""
        last = replace(self, evaluations=self.evaluations * fraction if fraction else 0)
        self.seconds *= 1 - fraction
        self.evaluations *= 1 - fraction
        return last

    @property
    def seconds_left(self) -> float:
        return self.seconds - (self.clock() - self.start_time)

    @property
    def evaluations_left(self) -> float:
        return max(self.evaluations - self.spent, 0)

    @property
    def is_over(self) -> bool:
        return self.spent >= self.evaluations or self.seconds_left <= 0


@dataclass(frozen=True)
class SearchTask:
    sample: Sample
    budget: Budget
    seed: int
    complexity: Complexity
    trees: tuple[Expression, ...] = ()
    """The trees from the earlier stages."""


SearchFunction = Callable[[SearchTask], Iterator[list[Expression]]]
"""Yields its front periodically, so that the latest one survives if the worker is killed."""
