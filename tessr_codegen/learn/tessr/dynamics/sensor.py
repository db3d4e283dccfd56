"""A fitted `.eq` text as an exportable model, and as an entry of the front."""

from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np

from tessr_codegen import __version__
from tessr_codegen.compiler.pipeline import compile_program
from tessr_codegen.expressions.ast import Expression, iterate_unique_nodes
from tessr_codegen.expressions.lowering import build_equations
from tessr_codegen.expressions.parser import parse_equations
from tessr_codegen.expressions.printer import format_equation_lines, format_expression
from tessr_codegen.ir.program import Program, Signal
from tessr_codegen.ir.state.layout import compute_state_size
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.modeling.model import Model
from tessr_codegen.modeling.oracles.fitted_equation import TextDefinition
from tessr_codegen.transforms.options import CompileOptions

_UNCOUNTED_OPS = {"clamp", "fmin", "fmax", "delay", "lowpass", "integral", "rate", "moving_mean"}


@dataclass(frozen=True, eq=False)
class DynamicSensor:
    equation: str
    """A whole `.eq` file, with its clamps."""

    @cached_property
    def operations(self) -> int:
        """The arithmetic operators of the text. Filters and guards count in cycles only."""
        return sum(
            bool(node.args) and node.op not in _UNCOUNTED_OPS and not _is_signed_number(node)
            for term in parse_equations(self.equation).lines.values()
            for node in iterate_unique_nodes(term)
        )

    @cached_property
    def notes(self) -> tuple[str, ...]:
        equations = parse_equations(self.equation)
        notes = []
        for name in equations.outputs:
            if (term := equations.lines[name]).op == "clamp":
                low, high = map(format_expression, term.args[1:])
                notes.append(f"{name} stays within [{low}, {high}], or is NaN if a used input is.")
        if equations.period is None and equations.filter_names:
            notes.append("The data states no sample period, so time constants count steps.")
        return tuple(notes)

    def build_model(self) -> Model:
        equations, definition = parse_equations(self.equation), TextDefinition(self.equation)
        return Model(
            description="TESSR equation",
            inputs=tuple(map(Signal, equations.inputs)),
            input_type=Type.F32,
            build_results=lambda inputs: {"predict": build_equations(equations, inputs, Type.F32)},
            oracle=definition.compute_expected_outputs,
            definition=msgspec.to_builtins(definition),
            outputs=tuple(map(Signal, equations.outputs)),
            metadata={
                "equations": format_equation_lines(equations),
                "operation_count": self.operations,
                "notes": self.notes,
                "sample_period": equations.period,
            },
            versions={"tessr-codegen": __version__},
        )

    def compile_for_target(self, target: str = "cortex-m4f") -> Program:
        return compile_program(self.build_model().build_program(), CompileOptions(target=target))


def _is_signed_number(node: Expression) -> bool:
    return node.op == "neg" and node.args[0].op == "const"


@dataclass(frozen=True, eq=False)
class DynamicEntry:
    """A row of the front. With several outputs, `rmse` is their geometric mean."""

    sensor: DynamicSensor
    r2: float
    rmse: float
    cycles: int | None = None
    flash: int | None = None
    ram: int | None = None
    """The bytes of the state struct."""

    @property
    def equation(self) -> str:
        return self.sensor.equation

    @property
    def operations(self) -> int:
        return self.sensor.operations

    @property
    def cost(self) -> int:
        return self.operations if self.cycles is None else self.cycles

    def measure_costs(self, core: str, example_rows: Array | None) -> DynamicEntry:
        """Compile for `core` and set `ram`; with `example_rows`, also `cycles` and `flash`."""
        from tessr_codegen.profiling.static_bound.bound import compute_static_bound
        from tessr_codegen.targets.programs import build_program
        from tessr_codegen.verification.input_generation import generate_rows

        program = self.sensor.compile_for_target(core)
        entry = replace(self, ram=compute_state_size(program) if program.state else 0)
        if example_rows is None:
            return entry
        with build_program(program, CompileOptions(target=core)) as build:
            # The figure that `tessr bench --max-cycles` checks: the bound, if there is one.
            cycles = compute_static_bound(build, "predict").cycles
            if cycles is None:
                rows = np.vstack([example_rows, generate_rows(program)]).astype(np.float32)
                cycles = int(build.profile("predict", rows).cold_cycles.max())
            return replace(entry, cycles=cycles, flash=build.link_standalone("predict").flash)
