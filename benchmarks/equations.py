"""Equations compared with SymPy's ccode with newlib: python -m benchmarks.equations

Both sides are built by arm-none-eabi-gcc -O2 and run in the emulator; cycles are modelled.
Errors are against NumPy in float64, as a fraction of the output's range on the rows.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import sympy
from sympy.codegen.ast import float32, float64, real

import tessr_codegen
from benchmarks.engine_equations import EquationCase, create_engine_cases, create_turbo_case
from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import Expression, fold_expression
from tessr_codegen.expressions.parser import parse_equations
from tessr_codegen.expressions.sympy_conversion import to_sympy
from tessr_codegen.ir import interpreter, scaling
from tessr_codegen.ir.math_functions import ULP_BOUNDS
from tessr_codegen.ir.types import Type, have_same_bits
from tessr_codegen.modeling.equation_model import create_equation_model
from tessr_codegen.modeling.oracles.equation import compute_expected_output
from tessr_codegen.targets.build import measure
from tessr_codegen.targets.calls import Call
from tessr_codegen.targets.programs import build_program
from tessr_codegen.transforms.options import CompileOptions

TIMED_ROWS = 100
COMPARISONS = {
    "float32": ("cortex-m4f", Type.F32, "2x fewer cycles, 2x less flash, no worse error"),
    "exact": ("cortex-m4f", Type.F64, "no slower"),
    "fixed": ("cortex-m0plus", Type.F32, "15x fewer cycles, error under 0.05%"),
}
"""By precision: the core, the peer's type and the target."""

# As Piecewise, gplearn's guards would make SymPy repeat their operands. Helpers serve it better.
HELPERS = {"protected_div": "guarded_div", "protected_log": "guarded_log"}
PEER_SOURCE = """#include <math.h>
static inline {c} guarded_div({c} a, {c} b) {{ return fabs{f}(b) > 0.001{f} ? a / b : 1; }}
static inline {c} guarded_log({c} a) {{ return fabs{f}(a) > 0.001{f} ? log{f}(fabs{f}(a)) : 0; }}
void f(const {c} x[], {c} y[]) {{ y[0] = {expression}; }}
"""


class EquationResult(NamedTuple):
    cycles: float
    flash: int
    worst_error: float
    rms_error: float


def score_outputs(case: EquationCase, measured, rows, outputs) -> EquationResult:
    expected = compute_expected_output(parse_equations(case.text), rows).values
    errors = np.abs(outputs - expected) / np.ptp(expected)
    return EquationResult(
        measured.mean_cycles, measured.flash, errors.max(), np.sqrt(np.mean(errors**2))
    )


def convert_to_helper_call(term: Expression, args: list[Expression]) -> Expression:
    return term._replace(op=HELPERS.get(term.op, term.op), args=tuple(args))


def measure_ccode(case: EquationCase, core: str, type_: Type) -> EquationResult:
    equations = parse_equations(case.text)
    x = sympy.IndexedBase("x", shape=(len(equations.inputs),), real=True)
    symbols = {name: x[index] for index, name in enumerate(equations.inputs)}
    expression = to_sympy(
        fold_expression(equations.lines["y"], convert_to_helper_call),
        lambda node, _: symbols[node.value] if node.op == "name" else None,
    )
    helpers = {name: name for name in HELPERS.values()}
    aliases = {real: float32 if type_ is Type.F32 else float64}
    text = sympy.ccode(expression, type_aliases=aliases, user_functions=helpers, contract=False)
    source = PEER_SOURCE.format(c=type_.c_name, f="f" * (type_ is Type.F32), expression=text)
    rows = case.rows[:TIMED_ROWS].astype(type_.dtype)
    libraries = ["-lm", "-lc", "-lnosys"]
    call = Call("f", type_, type_, outputs=1)
    measurement = measure(
        {"f.c": source}, call, rows, core, cc="gcc", flags=["-fhosted"], libs=libraries
    )
    return score_outputs(case, measurement, rows, measurement.outputs)


def measure_tessr(
    case: EquationCase, core: str, precision: str, with_ranges: bool
) -> EquationResult:
    inputs = parse_equations(case.text).inputs
    limits = zip(case.rows.min(axis=0).tolist(), case.rows.max(axis=0).tolist(), strict=True)
    ranges = dict(zip(inputs, limits, strict=True)) if with_ranges else None
    with tempfile.TemporaryDirectory() as export_directory:
        path = Path(export_directory, "case.eq")
        path.write_text(case.text)
        export_result = tessr_codegen.export(
            path, export_directory, precision=precision, target=core, ranges=ranges
        )
    program = export_result.program
    # Rounding the inputs to integers counts as error, so fixed point is scored on every row.
    is_fixed = precision == "fixed"
    rows = scaling.to_machine_inputs(program, case.rows if is_fixed else case.rows[:TIMED_ROWS])
    with build_program(program, CompileOptions(precision, target=core), core, cc="gcc") as built:
        measurement = built.measure("predict", rows[:TIMED_ROWS])
    outputs = interpreter.evaluate_program(program, rows, ["predict"])["predict"]
    if not have_same_bits(measurement.outputs, outputs[:TIMED_ROWS]).all():
        raise SystemExit(f"{case.name}: the C differs from the interpreter")
    physical = scaling.to_physical_results(program, "predict", outputs)
    return score_outputs(case, measurement, case.rows if is_fixed else rows, physical)


def calls_math(case: EquationCase) -> bool:
    """sqrt, abs, min and max do not count: the FPU has an instruction or two for each."""
    program = create_equation_model(parse_equations(case.text)).build_program()
    return any(ULP_BOUNDS.get((node.op, Type.F32)) for node in program.nodes)


def print_comparison(
    precision: str, title: str, cases: list[EquationCase], with_ranges: bool
) -> None:
    core, type_, _ = COMPARISONS[precision]
    print(
        f"\n{title}\n\n| Equation | ccode cycles | Ours | Ratio | ccode flash | Ours | Ratio ",
        end="",
    )
    print("| ccode error | Ours |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    pairs = []
    for case in cases:
        try:
            actual = measure_tessr(case, core, precision, with_ranges or precision == "fixed")
        except TessrError as error:
            print(f"| {case.name} | refused: {error} |")
            continue
        peer = measure_ccode(case, core, type_)
        pairs.append((peer, actual))
        print(
            f"| {case.name} | {peer.cycles:,.0f} | {actual.cycles:,.0f} "
            f"| {peer.cycles / actual.cycles:.2f} | {peer.flash:,} | {actual.flash:,} "
            f"| {peer.flash / actual.flash:.2f} "
            f"| {peer.worst_error:.1e} | {actual.worst_error:.1e} |",
            flush=True,
        )
    if pairs:
        cycles, flash, worst, rms = (
            geometric_mean(max(peer[k], 1e-17) / max(actual[k], 1e-17) for peer, actual in pairs)
            for k in range(len(EquationResult._fields))
        )
        print(
            f"\nccode over ours, geometric mean of {len(pairs)}: cycles {cycles:.2f}, flash "
            f"{flash:.2f}, worst error {worst:.2f}, RMS error {rms:.2f}. Lowest cycle ratio "
            f"{min(peer.cycles / actual.cycles for peer, actual in pairs):.2f}; our worst error "
            f"{max(actual.worst_error for _, actual in pairs):.1e}."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", action="append", choices=list(COMPARISONS))
    parser.add_argument("--only", default="", help="equations whose name holds this text")
    parser.add_argument("--seed", type=int, default=0, help="for Operon and gplearn")
    parser.add_argument("--ranges", action="store_true", help="give float32 the ranges too")
    arguments = parser.parse_args()
    engine_equations = [] if arguments.only == "turbo" else create_engine_cases(arguments.seed)
    groups = {
        "The turbo equation": [create_turbo_case()],
        "With a math function": [case for case in engine_equations if calls_math(case)],
        "Without a math function": [case for case in engine_equations if not calls_math(case)],
    }
    for precision in arguments.precision or COMPARISONS:
        core, _, target = COMPARISONS[precision]
        print(f"\n## {precision} on {core} (target: {target})")
        for title, cases in groups.items():
            if chosen := [case for case in cases if arguments.only in case.name]:
                print_comparison(precision, title, chosen, arguments.ranges)


if __name__ == "__main__":
    main()
