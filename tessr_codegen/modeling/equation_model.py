"""Convert parsed equations to a Model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tessr_codegen.expressions.complexity import count_operations
from tessr_codegen.expressions.equations import Equations
from tessr_codegen.expressions.filters import TIMED_FILTERS
from tessr_codegen.expressions.lowering import build_equations
from tessr_codegen.expressions.printer import format_equation_lines
from tessr_codegen.ir.builder import Builder
from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.types import Type
from tessr_codegen.modeling.model import Model
from tessr_codegen.modeling.oracles.equation import compute_expected_output

NO_PERIOD_NOTE = 'The equation has no "period:" line, so its times count steps, not seconds.'


def create_equation_model(
    equations: Equations, description: str = "equation", notes: Sequence[str] = ()
) -> Model:
    """Return a Model that evaluates `equations` in float64, in source order."""
    # Build once to reject a constant such as 9**9**9 before any slower stage starts.
    builder = Builder()
    build_equations(equations, [builder.add_input(0, Type.F64)] * len(equations.inputs), Type.F64)

    def create_with_period(period: float) -> Model:
        return create_equation_model(replace(equations, period=period), description, notes)

    needs_period = equations.period is None and bool(equations.filter_names & TIMED_FILTERS)
    return Model(
        description=description,
        inputs=tuple(map(Signal, equations.inputs)),
        input_type=Type.F64,
        build_results=lambda inputs: {"predict": build_equations(equations, inputs, Type.F64)},
        oracle=lambda rows: {"predict": compute_expected_output(equations, rows)},
        outputs=tuple(map(Signal, equations.outputs)),
        metadata={
            "equations": format_equation_lines(equations),
            "operation_count": count_operations(equations),
            "may_reorder": True,
            "notes": (*notes, *[NO_PERIOD_NOTE] * needs_period),
            "sample_period": equations.period,
        },
        versions={"numpy": np.__version__},
        create_with_period=create_with_period if needs_period else None,
    )
