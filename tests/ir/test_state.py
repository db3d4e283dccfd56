"""Delays and feedback in the interpreter and in C, against plain Python loops."""

import numpy as np
import pytest

from tessr_codegen.codegen.source import emit_sources
from tessr_codegen.codegen.translation_unit import CodeStyle
from tessr_codegen.compiler.pipeline import compile_program
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.builder import Builder
from tessr_codegen.ir.program import Program, Signal
from tessr_codegen.ir.serialization import decode_record, encode_record
from tessr_codegen.ir.state.filters import Filter
from tessr_codegen.ir.state.layout import compute_state_size
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.options import CompileOptions
from tests.support.builds import assert_matches_interpreter, assert_same_bits, measure_c
from tests.support.precisions import predict_rows

ROWS = np.random.default_rng(0).uniform(-1, 1, (700, 1)).astype(np.float32)


def create_program(build_outputs):
    builder = Builder()
    outputs = build_outputs(builder, builder.add_input(0, Type.F32))
    return builder.build_program(
        {"predict": outputs},
        input_type=Type.F32,
        inputs=(Signal("x", low=-1, high=1),),
        outputs=tuple(Signal(f"y{index}") for index in range(len(outputs))),
    )


def create_delays(*lengths):
    return create_program(
        lambda builder, x: [
            builder.add_delay("x", x, length, builder.add_constant(0.5, Type.F32))
            for length in lengths
        ]
    )


@pytest.mark.parametrize("optimize", ["speed", "time"])
@pytest.mark.parametrize("lengths", [(1, 2, 7, 256), (3, 99, 100)])
def test_taps_share_one_ring_buffer(lengths, optimize):
    options = CompileOptions("float32", optimize=optimize)
    source = decode_record(encode_record(create_delays(*lengths)), Program, "model")
    program = compile_program(source, options)
    actual = assert_matches_interpreter(program, ROWS, options=options, ubsan=True)["predict"]
    expected = [np.r_[np.full(length, 0.5), ROWS[:-length, 0]] for length in lengths]
    np.testing.assert_array_equal(actual.T, expected)
    assert compute_state_size(program) == 4 * (max(lengths) + 1 + (1 in lengths))


def test_a_ring_buffer_holds_fixed_point_words():
    program = compile_program(create_delays(30), CompileOptions("fixed"))
    expected = np.r_[np.full(30, 0.5), ROWS[:-30, 0]]
    np.testing.assert_allclose(predict_rows(program, ROWS), expected, atol=1e-6)


@pytest.mark.parametrize("lengths", [(16, 256, 4096), (15, 255)])
def test_the_cycles_and_lines_of_a_delay_do_not_grow_with_its_length(lengths):
    options, worst_cycles, line_counts = CompileOptions("float32"), [], set()
    for length in lengths:
        parameters = Filter("delay", length)
        source = create_program(lambda b, x, f=parameters: [b.add_filter("x", x, f)])
        program = compile_program(source, options)
        worst_cycles.append(measure_c(program, ROWS[:300]).cycles.max())  # with the first step
        line_counts.add(emit_sources(program, CodeStyle("m"), options)["m.c"].count("\n"))
    assert max(worst_cycles) <= worst_cycles[0] + 4 < 70  # a large offset takes one more addition
    assert len(line_counts) == 1


@pytest.mark.parametrize("run_starts", [[0], [0, 1, 300], list(range(0, 700, 50))])
@pytest.mark.parametrize(("delay", "repeat_count"), [(1, 1), (3, 1), (1, 40), (3, 40)])
def test_feedback_matches_a_python_loop_on_each_run(run_starts, delay, repeat_count):
    gains = np.float32([0.99, 0.5])

    def compute_next_value(value, x, gain):
        for _ in range(repeat_count):  # a long body is evaluated in blocks
            value = value * gain + x
        return value

    def build_outputs(builder, x):
        outputs = []
        for gain in gains:
            previous = builder.add_state_variable("s", builder.add_constant(2, Type.F32), delay)
            outputs.append(compute_next_value(previous, x, gain))
            builder.update_state_variable(previous, outputs[-1])
        return outputs

    expected = []
    for run in np.split(ROWS[:, 0], run_starts[1:]):
        history = [np.float32([2, 2])] * delay
        for x in run:
            history.append(compute_next_value(history[-delay], x, gains))
        expected += history[delay:]
    actual = interpreter.evaluate_program(
        create_program(build_outputs), ROWS, run_starts=run_starts
    )
    assert_same_bits(actual["predict"], np.array(expected))
