"""Check math functions on every float32: python -m scripts.sweep_float32 [NAME]... [--stride N]

The generated C is compiled with `cc` and compared with the C library's double functions.
Exits with 1 if a function exceeds its stated bound, or misses a NaN, an infinity or a zero's sign.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from tessr_codegen.codegen.options import CodeStyle
from tessr_codegen.codegen.source import emit_sources
from tessr_codegen.ir.math_functions import MATH_FUNCTIONS, ULP_BOUNDS
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.options import CompileOptions
from tests.support.math_functions import build_function_program

HARNESS = Path(__file__).with_suffix(".c")
C_NAMES = {"gamma": "tgamma", "round": "rint", "sign": "sign_of"}
ODD = ("sin", "tan", "sinh", "tanh", "asin", "atan", "asinh", "atanh", "erf", "cbrt")
EVEN = ("cos", "cosh")


def measure_max_ulp_error(
    name: str, stride: int = 1, soft_float: bool = False
) -> tuple[float, float]:
    """Return the maximum error in ULP and the argument at which it occurs."""
    files = emit_sources(
        build_function_program(name, Type.F32, soft_float), CodeStyle("tested"), CompileOptions()
    )
    macros = {
        "REFERENCE": C_NAMES.get(name, name),
        f"IS_{name}": 1,
        "PARITY": (name in EVEN) - (name in ODD),
        "STRIDE": stride,
    }
    with tempfile.TemporaryDirectory() as build_directory:
        for file, text in files.items():
            Path(build_directory, file).write_text(text)
        defined = [f"-D{macro}={value}" for macro, value in macros.items()]
        command = ["cc", "-O3", "-march=native", "-fno-trapping-math", *defined, HARNESS]
        subprocess.run([*command, "-I.", "-lm", "-o", "sweep"], cwd=build_directory, check=True)
        error, argument = subprocess.check_output(
            [Path(build_directory, "sweep")], text=True
        ).split()
    return float(error), float(argument)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--stride", type=int, default=1, help="check every Nth block only")
    parser.add_argument("--soft-float", action="store_true", help="as for cores without an FPU")
    arguments = parser.parse_args()
    failed = False
    for name in arguments.names or [name for name, f in MATH_FUNCTIONS.items() if f.arity == 1]:
        error, argument = measure_max_ulp_error(name, arguments.stride, arguments.soft_float)
        bound = ULP_BOUNDS[name, Type.F32]
        failed |= error > bound
        status = "OVER" if error > bound else "within"
        print(f"{name}: {error:.3f} ULP at {argument:.9g}, {status} {bound}", flush=True)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
