"""Compile C with strict warnings, run it, and compare it with the reference interpreter.

`subject` is a compiled Program or the path of an export directory.
"""

import shutil

import numpy as np
import pytest

from tessr_codegen.artifacts.export_directory import open_export
from tessr_codegen.cores.catalog import find_core
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.types import have_same_bits
from tessr_codegen.targets.build import Build
from tessr_codegen.targets.calls import create_entry_calls
from tessr_codegen.targets.programs import build_program
from tessr_codegen.targets.toolchain import STRICT_FLAGS, find_toolchain
from tessr_codegen.transforms.forest.selection import select_layouts
from tessr_codegen.transforms.options import CompileOptions

CORES = ("cortex-m0plus", "cortex-m4f", "cortex-m7", "rv32imac")
"""One core for each kind of arithmetic. tests/cores runs the golden cases on all the others."""
ALL_TARGETS = ("host", *CORES)
UBSAN = ("-fsanitize=undefined,float-cast-overflow", "-fsanitize-trap=all", "-O1")


def build_c(subject, target="host", *, cc=None, flags=(), ubsan=False, options=None, name=None):
    """Return a Build keyed by entry. `cc="gcc"` skips the test if that GCC is absent."""
    core = find_core(target)
    if (cc == "gcc" or target == "avr") and not shutil.which(core.gcc):
        pytest.skip(f"{core.gcc} is not installed")
    flags = (*STRICT_FLAGS, *(UBSAN if ubsan else ()), *flags)
    if isinstance(subject, Program):
        options = options or CompileOptions(target="cortex-m4f" if target == "host" else target)
        return build_program(select_layouts(subject, options), options, target, cc=cc, flags=flags)
    export_directory = open_export(subject, name)
    calls = create_entry_calls(export_directory.program, export_directory.name)
    return Build([export_directory.source], calls, find_toolchain(target, cc, flags))


def run_c(subject, rows, target="host", **build_options):
    """Return each entry's results from the compiled C. `rows` are in the C input type."""
    with build_c(subject, target, **build_options) as c_build:
        return {entry: c_build.run(entry, np.asarray(rows)) for entry in c_build.calls}


def measure_c(subject, rows, target="cortex-m4f", entry="predict", **build_options):
    with build_c(subject, target, **build_options) as c_build:
        return c_build.measure(entry, np.asarray(rows))


def assert_same_bits(actual, expected, label=""):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.size == expected.size, f"{label}: shapes {actual.shape} and {expected.shape}"
    expected = expected.reshape(actual.shape)
    mismatches = np.argwhere(~have_same_bits(actual, expected))
    if len(mismatches):
        index = tuple(mismatches[0].tolist())
        pytest.fail(
            f"{label}: {len(mismatches)} of {actual.size} differ; "
            f"at {index}, {actual[index].item()!r} instead of {expected[index].item()!r}"
        )


def assert_matches_interpreter(subject, rows, targets=("host",), **build_options):
    """Assert that the C matches the interpreter bit for bit on `targets`; return the results."""
    is_program = isinstance(subject, Program)
    program = subject if is_program else open_export(subject, build_options.get("name")).program
    expected = interpreter.evaluate_program(program, rows)
    for target in [targets] if isinstance(targets, str) else targets:
        for entry, actual in run_c(subject, rows, target, **build_options).items():
            assert_same_bits(actual, expected[entry], f"{entry} on {target}")
    return expected
