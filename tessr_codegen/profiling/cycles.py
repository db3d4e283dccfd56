"""The cost of one entry of a built program on one target."""

import time
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from tessr_codegen.ir.program import Program
from tessr_codegen.ir.state.layout import compute_state_size
from tessr_codegen.ir.types import Array
from tessr_codegen.profiling.static_bound.bound import StaticBound, compute_static_bound
from tessr_codegen.profiling.workload import (
    search_slowest_rows,
    select_deepest_rows,
    subsample_rows,
)
from tessr_codegen.targets.build import Build
from tessr_codegen.targets.calls import Profile

# Budgets of modelled cycles to emulate, which limit a measurement to a few seconds.
_MEAN_BUDGET = 600_000_000
_WORST_BUDGET = 60_000_000
_PROBE_ROWS = 8
_HOST_SECONDS = 0.3


@dataclass(frozen=True)
class CoreCost:
    """Cycles are modelled, and sizes are in bytes. The host has only a measured time."""

    target: str
    compiler: str
    rows_timed: int
    """The number of rows that the means are computed over."""
    mean_microseconds: float | None = None
    worst_microseconds: float | None = None
    clock_mhz: float | None = None
    mean_instructions: float | None = None
    mean_cycles: float | None = None
    """On a chip, with warm caches. A core without a cycle table has only instruction counts."""
    worst_cycles: int | None = None
    """On a chip, with cold caches."""
    worst_instructions: int | None = None
    mean_cold_cycles: float | None = None
    """Only on a chip."""
    bound_cycles: int | None = None
    """The static bound for all inputs, under the same timing model."""
    bound_stack: int | None = None
    unbounded_reason: str | None = None
    """Why `bound_cycles` or `bound_stack` is None."""
    flash: int | None = None
    ram: int | None = None
    stack: int | None = None
    worst_inputs: tuple[float, ...] = ()
    """The input row with the highest observed cycle count."""


def measure_core_cost(
    build: Build,
    program: Program,
    entry: str,
    typical_rows: Array,
    stress_rows: Array,
    clock: float | None,
) -> CoreCost:
    """Measure means on `typical_rows`, and the worst case also on `stress_rows` and mutations."""
    core = build.toolchain.core
    profiles: list[tuple[Array, Profile]] = []

    def measure_cycles(rows: Array) -> Array:
        profiles.append((rows, build.profile(entry, rows)))
        return profiles[-1][1].cold_cycles

    is_sequence = bool(program.state)
    cost_per_row = int(measure_cycles(typical_rows[:_PROBE_ROWS]).max()) * core.emulation_cost
    timed_rows = subsample_rows(typical_rows, _MEAN_BUDGET // cost_per_row, is_sequence=is_sequence)
    measure_cycles(timed_rows)
    typical = profiles[-1][1]
    count = _WORST_BUDGET // cost_per_row
    measure_cycles(
        subsample_rows(stress_rows, count * (10 if is_sequence else 1), is_sequence=is_sequence)
    )
    if not is_sequence:
        if len(stress_rows) > count and len(
            deepest_rows := select_deepest_rows(program, stress_rows, count // 2)
        ):
            measure_cycles(deepest_rows)
        search_slowest_rows(measure_cycles, *_concatenate_profiles(profiles), stress_rows, count)
    rows, cycles = _concatenate_profiles(profiles)
    standalone = build.link_standalone(entry)
    instruction_counts = [p.instructions for _, p in profiles if p.instructions is not None]
    stack = max(profile.stack for _, profile in profiles)
    bound = compute_static_bound(build, entry)
    if (bound.cycles or inf) < cycles.max() or (bound.stack is not None and bound.stack < stack):
        bound = StaticBound(unbounded_reason="a run exceeded the computed bound; please report it")
    cost = CoreCost(
        core.name,
        build.toolchain.description,
        rows_timed=len(timed_rows),
        mean_instructions=None
        if typical.instructions is None
        else float(typical.instructions.mean()),
        worst_instructions=max((int(counts.max()) for counts in instruction_counts), default=None),
        flash=standalone.flash,
        ram=standalone.ram + compute_state_size(program),
        stack=stack,
        bound_cycles=bound.cycles,
        bound_stack=bound.stack,
        unbounded_reason=bound.unbounded_reason,
        worst_inputs=tuple(rows[cycles.argmax()].tolist()),
    )
    if not core.has_cycle_counts:
        return cost
    clock = clock or core.clock_mhz
    mean, worst = float(typical.cycles.mean()), int(cycles.max())
    return replace(
        cost,
        mean_microseconds=mean / clock,
        worst_microseconds=worst / clock,
        clock_mhz=clock,
        mean_cycles=mean,
        worst_cycles=worst,
        mean_cold_cycles=float(typical.cold_cycles.mean()) if core.flash_memory else None,
    )


def measure_host_cost(build: Build, entry: str, typical_rows: Array) -> CoreCost:
    """Measure the host time of `entry` as the fastest of several passes over `typical_rows`."""
    build.run(entry, typical_rows)  # in a subprocess first, in case the C crashes
    predict = build.load(entry)
    rows = np.tile(typical_rows, (-(-10_000 // len(typical_rows)), 1))
    seconds: list[float] = []
    while len(seconds) < 2 or sum(seconds) < _HOST_SECONDS:
        start = time.perf_counter()
        predict(rows)
        seconds.append(time.perf_counter() - start)
    return CoreCost(
        "host", build.toolchain.description, len(typical_rows), min(seconds) / len(rows) * 1e6
    )


def _concatenate_profiles(profiles: list[tuple[Array, Profile]]) -> tuple[Array, Array]:
    rows = np.concatenate([rows for rows, _ in profiles])
    return rows, np.concatenate([profile.cold_cycles for _, profile in profiles])
