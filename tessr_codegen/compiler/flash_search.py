"""`tessr export --max-flash`: the fastest code that fits."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from tessr_codegen.errors import FlashLimitError, TessrError
from tessr_codegen.ir.program import Program
from tessr_codegen.targets.programs import build_program
from tessr_codegen.transforms.forest.layouts import AUTOMATIC_LAYOUTS
from tessr_codegen.transforms.forest.selection import get_layouts, select_layouts
from tessr_codegen.transforms.options import CompileOptions

# The flash estimate is never off by this factor, so larger candidates need not be built.
_MAX_FLASH_ESTIMATE_RATIO = 1.6


def find_fastest_within_flash(
    compile_source: Callable[[CompileOptions], Program], options: CompileOptions, max_flash: int
) -> tuple[Program, CompileOptions, int]:
    """Return the fastest program within `max_flash` bytes, its options and its flash size.

    Flash is measured as `tessr bench` does by default.
    """
    if options.target == "host":
        raise TessrError("--max-flash needs a microcontroller as --target, not the host")
    if max_flash <= 0:
        raise TessrError(f"--max-flash must be a number of bytes above zero, not {max_flash}")
    candidates = list(_generate_candidates(compile_source, options))
    min_estimate = min(estimated_flash for _, _, estimated_flash in candidates)
    sizes = []
    for program, candidate_options, estimated_flash in candidates:
        if estimated_flash <= _MAX_FLASH_ESTIMATE_RATIO * max(max_flash, min_estimate):
            with build_program(program, candidate_options) as build:
                sizes.append(build.link_standalone("predict").flash)
            if sizes[-1] <= max_flash:
                return program, candidate_options, sizes[-1]
    hint = "try --precision float32, or " if options.precision == "exact" else ""
    raise FlashLimitError(
        f"the smallest code for this model takes {min(sizes)} bytes on {options.target}, over "
        f"--max-flash {max_flash}; {hint}use a smaller model"
    )


def _generate_candidates(
    compile_source: Callable[[CompileOptions], Program], options: CompileOptions
) -> Iterator[tuple[Program, CompileOptions, float]]:
    """Yield programs and options, fastest first, with the estimated flash size of their forests."""
    is_layout_automatic = options.layout is None and options.optimize != "time"
    for objective in ("speed", "size") if options.optimize == "speed" else (options.optimize,):
        objective_options = replace(options, optimize=objective)
        program = compile_source(objective_options)
        plans: dict[tuple[str, ...], tuple[float, float, Program, CompileOptions]] = {}
        for layout in (None, *AUTOMATIC_LAYOUTS) if is_layout_automatic else (options.layout,):
            candidate_options = replace(objective_options, layout=layout)
            try:
                candidate = select_layouts(program, candidate_options)
            except TessrError:
                if is_layout_automatic:
                    continue
                raise
            layouts = get_layouts(candidate)
            cost = sum(plan.cycles for plan in layouts), sum(plan.flash for plan in layouts)
            plans.setdefault(
                tuple(plan.name for plan in layouts), (*cost, candidate, candidate_options)
            )
        for _, flash, candidate, candidate_options in sorted(
            plans.values(), key=lambda plan: plan[0]
        ):
            yield candidate, candidate_options, flash
