"""The static bound of one function of a linked binary."""

from dataclasses import dataclass

from tessr_codegen.profiling.static_bound.executor import Executor
from tessr_codegen.profiling.static_bound.memory import STACK_TOP
from tessr_codegen.profiling.static_bound.state import UnboundedError
from tessr_codegen.targets.build import Build


@dataclass(frozen=True)
class StaticBound:
    cycles: int | None = None
    """Under the core's timing model; on a chip, for any initial contents of the caches."""
    stack: int | None = None
    unbounded_reason: str | None = None
    """Set if `cycles` or `stack` is None."""


def compute_static_bound(build: Build, key: str) -> StaticBound:
    """Bound `build.calls[key]` for all inputs. Its arguments must point to distinct arrays."""
    core = build.toolchain.core
    if core.family not in ("arm", "riscv"):
        return StaticBound(unbounded_reason=f"{core.family} instructions are not analysed")
    binary = build.emulated_binary
    executor = Executor(binary, build.disassembler)
    try:
        state = executor.run_entry(binary.symbols[build.calls[key].symbol] & ~1)
    except UnboundedError as error:
        return StaticBound(unbounded_reason=executor.unbounded_loop or str(error))
    stack = STACK_TOP - state.context.lowest_stack_pointer
    if not core.has_cycle_counts:
        return StaticBound(None, stack, "the core has no cycle table")
    if executor.unbounded_loop:
        return StaticBound(None, stack, executor.unbounded_loop)
    total_stalls = executor.constants.bound_total_stalls()
    if total_stalls is None:
        return StaticBound(state.stalled_cycles, stack)
    return StaticBound(min(state.stalled_cycles, state.cycles + total_stalls), stack)
