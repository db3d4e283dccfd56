"""The flash and cycles of a fitted model's export, as `tessr bench` checks them."""

from dataclasses import dataclass, replace

import pandas as pd

from tessr_codegen.compiler.flash_search import find_fastest_within_flash
from tessr_codegen.compiler.pipeline import compile_program
from tessr_codegen.compiler.stored_budget import ExportBudget
from tessr_codegen.importers.registry import import_model
from tessr_codegen.ir.program import Program
from tessr_codegen.learn.estimators import compute_domains
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.profiling.cycles import measure_core_cost
from tessr_codegen.profiling.static_bound.bound import compute_static_bound
from tessr_codegen.targets.programs import build_program
from tessr_codegen.transforms.forest.selection import get_layouts, select_layouts
from tessr_codegen.transforms.options import CompileOptions
from tessr_codegen.verification.input_generation import TYPICAL_ROW_COUNT, generate_rows

# Without a static bound, the worst case seen varies with the rows.
_CYCLE_MARGIN = 1.02


@dataclass(frozen=True)
class ExportCost:
    flash: int | None = None
    """The bytes of the smallest layout. None without a flash budget."""
    cycles: int | None = None
    """None without a cycle budget, or if `flash` exceeds its budget."""

    def compute_utilization(self, budget: ExportBudget) -> float:
        """Return the largest fraction of a limit of `budget` that is used."""
        cycles = None if self.cycles is None else _CYCLE_MARGIN * self.cycles
        pairs = ((self.flash, budget.max_flash), (cycles, budget.max_cycles))
        return max(used / limit for used, limit in pairs if used is not None and limit)


def measure_export_cost(
    estimator: object, inputs: pd.DataFrame, budget: ExportBudget
) -> ExportCost:
    """Compile and link `estimator`, trained on `inputs`, as a plain export of its model file."""
    source = import_model(estimator, ImportOptions()).build_program()
    signals = zip(
        source.inputs, compute_domains(inputs.to_numpy()), inputs.isna().any().tolist(), strict=True
    )
    source = replace(
        source,
        inputs=tuple(
            replace(signal, domain=domain, domain_has_missing=has_missing)
            for signal, domain, has_missing in signals
        ),
    )
    options = CompileOptions(budget.precision, target=budget.target)
    if budget.max_flash is None:
        return ExportCost(cycles=_measure_cycles(compile_program(source, options), options))
    flash = _measure_minimum_flash(source, options)
    if budget.max_cycles is None or flash > budget.max_flash:
        return ExportCost(flash)
    program, options, _ = find_fastest_within_flash(
        lambda candidate: compile_program(source, candidate), options, budget.max_flash
    )
    return ExportCost(flash, _measure_cycles(program, options))


def _measure_minimum_flash(source: Program, options: CompileOptions) -> int:
    options = replace(options, optimize="size")
    programs = [compile_program(source, options)]
    if any(layout.name != "rank-table" for layout in get_layouts(programs[0])):
        # The cost model overestimates tables whose fields are narrow.
        programs.append(select_layouts(programs[0], replace(options, layout="rank-table")))
    sizes = []
    for program in programs:
        with build_program(program, options) as build:
            sizes.append(build.link_standalone("predict").flash)
    return min(sizes)


def _measure_cycles(program: Program, options: CompileOptions) -> int:
    """Return the static bound, or the worst case seen if there is no bound."""
    with build_program(program, options) as build:
        cycles = compute_static_bound(build, "predict").cycles
        if cycles is None:
            rows = generate_rows(program)
            cost = measure_core_cost(
                build, program, "predict", rows[:TYPICAL_ROW_COUNT], rows, None
            )
            cycles = cost.worst_cycles
    assert cycles is not None, "create_budget requires a core with a cycle model"
    return cycles
