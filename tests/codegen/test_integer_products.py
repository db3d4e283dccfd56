"""The assembly and the portable form of IntegerProducts equal int64 arithmetic in NumPy."""

import shutil

import numpy as np
import pytest

from tessr_codegen.codegen.options import CodeStyle
from tessr_codegen.codegen.source import emit_sources
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.builder import Builder
from tessr_codegen.ir.kernels.integer_products import IntegerProducts
from tessr_codegen.ir.types import Type
from tessr_codegen.modeling.model import create_numbered_signals
from tessr_codegen.targets.programs import build_program
from tessr_codegen.transforms.options import CompileOptions

INPUT_COUNT = 100
# Terms, units, positions, stride, shift, is_rectified. They reach each loop and each remainder.
SHAPES = [
    (19, 17, 1, 0, 16, True),
    (99, 11, 1, 0, 13, False),
    (33, 1, 1, 0, None, False),
    (1, 6, 2, 3, 12, True),
    (15, 5, 8, 3, 12, False),
    (70, 4, 7, 5, None, False),
]


@pytest.fixture(scope="module")
def example():
    """Return a program with a layer of each shape, its rows and the expected results."""
    random, builder = np.random.default_rng(0), Builder()
    rows = random.integers(-(2**15), 2**15, (40, INPUT_COUNT))
    rows[:10] = random.choice([-(2**15), 2**15 - 1], (10, INPUT_COUNT))
    operands = [builder.add_input(k, Type.I32).cast(Type.I16) for k in range(INPUT_COUNT)]
    results, expected = [], []
    for terms, units, positions, stride, shift, is_rectified in SHAPES:
        limit = min(60_000 // terms, 2**15)
        weights = random.integers(-limit, limit, (terms, units), np.int16)
        bias = random.integers(-(2**26), 2**26, units, np.int32)
        layer = IntegerProducts(
            weights, bias, INPUT_COUNT, positions, stride, shift, is_rectified, shift != 16
        )
        results += [value.cast(Type.I32) for value in builder.add_kernel(layer, operands)]
        for start in np.arange(positions) * stride:
            sums = rows[:, start : start + terms] @ weights + bias
            low = 0 if is_rectified else -(2**15)
            expected.append(sums if shift is None else np.clip(sums >> shift, low, 2**15 - 1))
    program = builder.build_program(
        {"predict": results},
        input_type=Type.I32,
        inputs=create_numbered_signals("x", INPUT_COUNT),
        outputs=create_numbered_signals("y", len(results)),
    )
    return program, rows.astype(np.int32), np.hstack(expected)


def test_the_interpreter_matches_int64_arithmetic(example):
    program, rows, expected = example
    np.testing.assert_array_equal(interpreter.evaluate_program(program, rows)["predict"], expected)


@pytest.mark.parametrize(
    ("core", "instruction"), [("cortex-m4f", "smlad"), ("cortex-m0plus", "muls")]
)
@pytest.mark.parametrize(
    ("cc", "flags"),
    [
        (None, ""),
        (None, "-DMODEL_PORTABLE"),
        pytest.param(None, "-O0", marks=pytest.mark.slow),
        pytest.param("gcc", "-O0", marks=pytest.mark.slow),
        pytest.param("gcc", "-O3", marks=pytest.mark.slow),
    ],
)
def test_both_forms_match_int64_arithmetic(example, core, instruction, cc, flags):
    if cc and not shutil.which("arm-none-eabi-gcc"):
        pytest.skip("needs arm-none-eabi-gcc")
    program, rows, expected = example
    options = CompileOptions(precision="fixed", target=core)
    assert instruction in emit_sources(program, CodeStyle("model"), options)["model.c"]
    with build_program(program, options, cc=cc, flags=flags) as build:
        np.testing.assert_array_equal(build.run("predict", rows), expected)
