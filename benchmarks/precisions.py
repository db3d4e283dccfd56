"""Proven bounds, observed errors, cycles and flash: python -m benchmarks.precisions

The C is built by arm-none-eabi-gcc -O2 and run in the emulator; cycles are modelled.
"""

import tempfile
from pathlib import Path

import numpy as np
from lightgbm import LGBMRegressor

import tessr_codegen
from benchmarks import datasets
from benchmarks.engine_equations import create_turbo_case
from tessr_codegen.expressions.parser import parse_equations
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.scaling import to_machine_inputs, to_physical_inputs, to_physical_results
from tessr_codegen.modeling.oracles.equation import compute_expected_output
from tessr_codegen.targets.programs import build_program
from tessr_codegen.transforms.options import CompileOptions

TIMED_ROWS = 60
HEADING = """
| Precision | Option | Core | Proven bound | Largest error seen | Cycles | Flash |
|---|---|---|--:|--:|--:|--:|"""


def print_result_row(model, predict, rows, precision, core, **options):
    with tempfile.TemporaryDirectory() as directory:
        export_result = tessr_codegen.export(
            model, directory, precision=precision, target=core, **options
        )
    program, optimize = export_result.program, options.get("optimize", "speed")
    input_rows = to_machine_inputs(program, rows)
    actual = to_physical_results(
        program, "predict", interpreter.evaluate_program(program, input_rows)["predict"]
    )
    error = np.abs(actual.ravel() - predict(to_physical_inputs(program, input_rows)).ravel()).max()
    with build_program(program, CompileOptions(precision, optimize, core), cc="gcc") as built:
        cost = built.measure("predict", input_rows[:: len(input_rows) // TIMED_ROWS])
    cycles = " to ".join(f"{count:,}" for count in sorted({cost.cycles.min(), cost.cycles.max()}))
    printed_options = {key: options[key] for key in ("max_error", "optimize") if key in options}
    option = " ".join(
        f"`--{key.replace('_', '-')} {value}`" for key, value in printed_options.items()
    )
    print(
        f"| `{precision}` | {option} | {core} | {program.bounds[0].error:.3g} | {error:.2g} "
        f"| {cycles} | {cost.flash:,} |",
        flush=True,
    )


def benchmark_equation():
    case = create_turbo_case()
    equations = parse_equations(case.text)
    ranges = np.column_stack([case.rows.min(axis=0), case.rows.max(axis=0)]).round()
    rows = np.clip(case.rows, *ranges.T)
    print(f"The turbo equation, in rpm, on {len(rows):,} rows\n{HEADING}")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "turbo.eq")
        path.write_text(case.text)
        arguments = (path, lambda rows: compute_expected_output(equations, rows).values, rows)
        print_result_row(*arguments, "float32", "cortex-m4f", ranges=ranges)
        for options in ({}, *({"max_error": e} for e in (1000, 1, 0.01)), {"optimize": "size"}):
            print_result_row(*arguments, "fixed", "cortex-m0plus", ranges=ranges, **options)


def benchmark_trees():
    x, _, y, _ = datasets.load_dataset("diesel").split_train_test()
    rows = np.asarray(x, np.float64)
    model = LGBMRegressor(verbose=-1, n_jobs=1).fit(rows, y)
    print(f"\nA default LightGBM on the diesel data, on its {len(rows):,} rows\n{HEADING}")
    for precision, core in (("float32", "cortex-m4f"), ("fixed", "cortex-m0plus")):
        for options in ({}, {"optimize": "time"}):
            print_result_row(model, model.predict, rows, precision, core, data=rows, **options)


if __name__ == "__main__":
    benchmark_equation()
    benchmark_trees()
