"""The whole fit: validated searches, their ensemble, and a measured front distilled from it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import batched, cycle, islice

import numpy as np

from tessr_codegen.expressions.printer import format_equations
from tessr_codegen.ir.types import Array
from tessr_codegen.learn import topsis
from tessr_codegen.learn.tessr.dynamics.costs import (
    create_cycle_model,
    create_operation_model,
    create_ram_model,
)
from tessr_codegen.learn.tessr.dynamics.distillation import (
    NetworkDistillation,
    Student,
    winsorize_targets,
)
from tessr_codegen.learn.tessr.dynamics.ensemble import Ensemble
from tessr_codegen.learn.tessr.dynamics.formatting import EquationWriter
from tessr_codegen.learn.tessr.dynamics.network import Network
from tessr_codegen.learn.tessr.dynamics.optimizer import Optimizer, Prior
from tessr_codegen.learn.tessr.dynamics.rounds import (
    EXACT_ERROR,
    Limit,
    compute_geometric_mean,
    enforce_limits,
)
from tessr_codegen.learn.tessr.dynamics.sample import SequenceSample
from tessr_codegen.learn.tessr.dynamics.search import LAST_ROUND, Fold, Round, Search
from tessr_codegen.learn.tessr.dynamics.sensor import DynamicEntry, DynamicSensor
from tessr_codegen.learn.tessr.dynamics.simulation import Simulation
from tessr_codegen.learn.tessr.dynamics.sources import Recording
from tessr_codegen.learn.tessr.workers.task import Budget

DEFAULT_CORE = "cortex-m4f"
EVALUATIONS_PER_ITERATION = 10
MIN_ERROR_GAIN = 0.01
"""The relative decrease of the squared error that admits a costlier row."""
_DEFAULT_MAX_DELAY = 128
_MIN_RUN_DELAY_RATIO = 20  # by default, a run is this many times longer than any delay
_DEFAULT_CYCLES = 1500  # on DEFAULT_CORE; the size at which a search without a limit stops
_FLASH_BYTES_PER_CYCLE = 3  # on DEFAULT_CORE, until measured
_SEARCH_ROWS, _FINAL_ROWS = 160_000, 600_000
_MAX_SHORT_LOG_ROWS = 20_000  # a search of more rows takes two folds, and leaves two to the next
_MAX_SEARCHES = 4
_MIN_SEARCH_FRACTION = 0.5  # of a search's duration, after which its networks have their full size
_MAX_FRONT_ROWS, _MIN_FRONT_ROWS = 8, 3
_FINAL_ITERATIONS, _OTHER_ITERATIONS = 6, 3
_LIMIT_HEADROOM = 0.99
# The fractions of the budget after which a stage is cut short, or starts no further round.
_SEARCH_END, _LAST_STUDENT_ROUND, _LAST_SHRINK, _REFIT_END = 0.78, 0.8, 0.88, 0.92


@dataclass(frozen=True, eq=False)
class DynamicFit:
    recording: Recording
    maxima: Mapping[str, int]
    """The limits, by attribute of DynamicEntry: cycles, operations, flash and ram."""
    core: str | None
    """If set, each row's cycles are measured."""
    max_delay: int | None
    margin: float | None
    budget: Budget
    thread_count: int
    is_interrupted: Callable[[], bool]
    report_progress: Callable[[float], None]
    _corrected: set[str] = field(default_factory=set)
    _optimizers: list[Optimizer] = field(default_factory=list)

    def build_front(self, initial: Network, rng: np.random.Generator) -> list[DynamicEntry]:
        """Return rows within `maxima`, or a constant if there are none."""
        with ThreadPoolExecutor(self.thread_count) as executor:
            return self._build_entries(initial, rng, executor if self.thread_count > 1 else None)

    def _build_entries(
        self, initial: Network, rng: np.random.Generator, executor: Executor | None
    ) -> list[DynamicEntry]:
        sample = SequenceSample(self.recording, _SEARCH_ROWS, executor)
        if not self.recording.sources or min(sample.counts) < 2:
            constant = Network.create_constant(len(initial.offsets))
            return [self._create_entry(Simulation(constant, sample), np.ones(len(initial.offsets)))]
        searches = list(self._generate_searches(sample, initial, rng))
        ensemble = Ensemble.from_searches(searches, rng)
        teacher_sample = sample.replace_targets(ensemble.predict(sample, sample))
        distillation = NetworkDistillation(ensemble, teacher_sample, list(self._limits.values()))
        networks = [network for member in ensemble.members for network in member.networks]
        networks += [result.networks[0] for result in searches[0]]
        students = list(map(distillation.score_network, dict.fromkeys(networks)))
        nearest = min(students, key=lambda student: student.error)
        largest = self._grow_student(nearest, distillation, sample, rng, executor)

        optimizer = self._create_optimizer(teacher_sample, _REFIT_END, distillation.prior)
        if len(sample.timeline.rows) <= _MAX_SHORT_LOG_ROWS:
            entries = [self._finish_student(largest, optimizer, 0)]
        else:  # so many rows determine the constants better than networks that each missed a fold
            final = (
                sample
                if sample.is_complete
                else SequenceSample(self.recording, _FINAL_ROWS, executor)
            )
            final = winsorize_targets(Simulation(largest.network, final))
            final_optimizer = self._create_optimizer(final, _REFIT_END, None)
            entries = [self._finish_student(largest, final_optimizer, _FINAL_ITERATIONS)]
        is_over = partial(self._is_past, _LAST_SHRINK)
        students += distillation.generate_smaller_students(largest.network, optimizer, is_over)
        for student in self._select_smaller(largest, students):
            if len(entries) >= _MIN_FRONT_ROWS and self.budget.seconds_left <= 0:
                break
            entries.append(self._finish_student(student, optimizer, _OTHER_ITERATIONS))
        return entries

    def _grow_student(
        self,
        start: Student,
        distillation: NetworkDistillation,
        sample: SequenceSample,
        rng: np.random.Generator,
        executor: Executor | None,
    ) -> Student:
        """Fit on perturbed inputs too, which show how the ensemble extrapolates."""
        recording = self.recording.create_perturbed_copy(sample.bounds, rng)
        perturbed = SequenceSample(recording, 2 * _SEARCH_ROWS, executor)
        perturbed = perturbed.replace_targets(distillation.ensemble.predict(perturbed, sample))
        optimizer = self._create_optimizer(perturbed, _LAST_SHRINK, distillation.prior)
        is_over = partial(self._is_past, _LAST_STUDENT_ROUND)
        return distillation.grow_student(start, optimizer, rng, is_over)

    @cached_property
    def _limits(self) -> dict[str, Limit]:
        sources, maxima = self.recording.sources, self.maxima
        reference = create_cycle_model(sources, DEFAULT_CORE)
        models = {
            "cycles": create_cycle_model(sources, self.core or DEFAULT_CORE),
            "operations": create_operation_model(sources),
            "flash": reference,
            "ram": create_ram_model(sources),
        }
        limits = {
            name: Limit(model, maxima[name] / (_FLASH_BYTES_PER_CYCLE if name == "flash" else 1))
            for name, model in models.items()
            if name in maxima
        }
        return (
            limits
            if limits.keys() - {"ram"}
            else {"size": Limit(reference, _DEFAULT_CYCLES)} | limits
        )

    def _compute_progress(self, iteration_count: int | None = None) -> float:
        """Return the spent fraction of the budget, by default after all optimizers' iterations."""
        budget = self.budget
        if self.is_interrupted():
            return 1
        if budget.seconds < math.inf:
            return 1 - budget.seconds_left / max(budget.seconds, 1e-3)
        if iteration_count is None:
            iteration_count = self._count_iterations()
        return iteration_count * EVALUATIONS_PER_ITERATION / budget.evaluations

    def _count_iterations(self) -> int:
        return sum(optimizer.iteration_count for optimizer in self._optimizers)

    def _is_past(self, fraction: float, iteration_count: int | None = None) -> bool:
        progress = self._compute_progress(iteration_count)
        self.report_progress(min(progress, 1))
        return progress >= fraction

    def _create_optimizer(
        self, sample: SequenceSample, end_fraction: float, prior: Prior | None, fold_count: int = 1
    ) -> Optimizer:
        # Each fold counts only its own iterations, so that thread timing cannot change a result.
        start = self._count_iterations()
        default = min(max(sample.longest_run // _MIN_RUN_DELAY_RATIO, 4), _DEFAULT_MAX_DELAY)
        max_delay = min(self.max_delay or default, sample.longest_run - 1)
        optimizer = Optimizer(
            sample,
            max_delay,
            prior,
            lambda count: self._is_past(end_fraction, start + count * fold_count),
        )
        self._optimizers.append(optimizer)
        return optimizer

    def _generate_searches(
        self, sample: SequenceSample, initial: Network, rng: np.random.Generator
    ) -> Iterator[list[Round]]:
        """Yield independent searches, for as long as another is expected to finish in time."""
        pairs = sample.split_folds()
        groups = batched(
            pairs,
            2 if len(sample.timeline.rows) > _MAX_SHORT_LOG_ROWS else len(pairs),
            strict=False,
        )
        for group in islice(cycle(groups), _MAX_SEARCHES):
            start = self._compute_progress()
            folds = [
                Fold(
                    self._create_optimizer(training, _SEARCH_END, None, len(group)), mask, fold_rng
                )
                for (training, mask), fold_rng in zip(group, rng.spawn(len(group)), strict=True)
            ]
            yield (rounds := self._run_search(sample, folds, initial))
            duration = self._compute_progress() - start
            if (
                self._is_past(LAST_ROUND - _MIN_SEARCH_FRACTION * duration)
                or rounds[-1].errors.max() <= EXACT_ERROR
            ):
                return

    def _run_search(
        self, sample: SequenceSample, folds: Sequence[Fold], initial: Network
    ) -> list[Round]:
        limits, rounds = list(self._limits.values()), []
        for result in Search(sample, folds, limits, self._compute_progress).generate_rounds(
            initial
        ):
            rounds.append(result)
            # Measure once before the limit binds, so that the last rounds run at the true size.
            network = result.networks[0]
            is_large = limits[0].costs.estimate_cost(network) > 0.45 * limits[0].maximum
            if is_large and self.maxima and not self._corrected and not self._is_past(LAST_ROUND):
                entry = self._create_entry(Simulation(network, sample), result.errors)
                self._correct_limits(network, entry)
        return rounds

    def _correct_limits(self, network: Network, entry: DynamicEntry) -> None:
        """Scale each limit by the ratio of the estimated cost to that measured in `entry`."""
        for name, maximum in self.maxima.items():
            limit, measured = self._limits[name], getattr(entry, name)
            if measured and (estimate := limit.costs.estimate_cost(network)):
                limit.maximum = _LIMIT_HEADROOM * maximum * estimate / measured
            self._corrected.add(name)

    def _select_smaller(self, largest: Student, students: Sequence[Student]) -> list[Student]:
        """Return the Pareto front below `largest`: the best, the cheapest, then the rest."""
        estimate_cost = next(iter(self._limits.values())).costs.estimate_cost
        size = estimate_cost(largest.network)
        students = [item for item in students if estimate_cost(item.network) < size]
        if not students:
            return []
        errors = [student.error for student in students]
        sizes = [estimate_cost(student.network) for student in students]
        front = topsis.find_pareto_front(errors, sizes, MIN_ERROR_GAIN)
        positions = np.linspace(0, len(front) - 1, _MAX_FRONT_ROWS - 1).round().astype(int).tolist()
        order = dict.fromkeys([positions[-1], 0, *positions[-3::-2], *positions])
        return [students[front[position]] for position in order]

    def _finish_student(
        self, student: Student, optimizer: Optimizer, iterations: int
    ) -> DynamicEntry:
        """Refit `student`, and prune it until its compiled costs are within `maxima`."""
        current, errors = optimizer.fit_constants(student.network, iterations), student.errors
        while True:
            entry = self._create_entry(current, errors)
            is_within = all(getattr(entry, name) <= value for name, value in self.maxima.items())
            if is_within or not current.network.feature_count:
                return entry
            self._correct_limits(current.network, entry)
            pruned = enforce_limits(current, optimizer, list(self._limits.values()))
            if pruned is current:  # the estimate misses this cost altogether
                pruned = Simulation(Network.create_constant(len(errors)), current.sample)
            current, errors = pruned, errors + np.maximum(pruned.errors - current.errors, 0)

    def _create_entry(self, simulation: Simulation, errors: Array) -> DynamicEntry:
        recording = self.recording
        text = format_equations(EquationWriter(simulation, self.margin).write_equations())
        scales = np.array([item.scale for item in recording.target_statistics])
        rmse = math.sqrt(compute_geometric_mean(errors)) * float(np.exp(np.log(scales).mean()))
        entry = DynamicEntry(DynamicSensor(text.rstrip()), 1 - float(errors.mean()), rmse)
        if self.core is None:
            return entry.measure_costs(DEFAULT_CORE, None) if "ram" in self.maxima else entry
        return entry.measure_costs(self.core, recording.rows[:: len(recording.rows) // 64 + 1])
