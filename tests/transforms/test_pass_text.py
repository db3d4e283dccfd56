"""Text-in, text-out tests of the passes."""

from tessr_codegen.ir.builder import Builder
from tessr_codegen.ir.printer import format_program
from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.state.filters import Filter
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.constant_time import remove_branches
from tessr_codegen.transforms.expand_math import expand_math
from tessr_codegen.transforms.float32 import convert_to_float32, narrow_inputs
from tessr_codegen.transforms.in_range import add_in_range
from tessr_codegen.transforms.options import CompileOptions
from tessr_codegen.transforms.simplify import rewrite_for_cost
from tests.support.ir_text import parse_program, split_lines

THRESHOLD = """
    %0 = input float64 0
    %1 = le bool %0 float64(0.1)
    %2 = select float64 %1 float64(0.1) %0
    predict: %2
"""


def assert_text(program, expected):
    assert format_program(program).splitlines() == split_lines(expected)


def test_printing_inverts_parsing():
    assert_text(parse_program(THRESHOLD), THRESHOLD)


def test_narrowed_inputs_are_widened_before_use():
    expected = """
        %0 = input float32 0
        %1 = cast float64 %0
        %2 = le bool %1 float64(0.1)
        %3 = select float64 %2 float64(0.1) %1
        predict: %3
    """
    assert_text(narrow_inputs(parse_program(THRESHOLD)), expected)


def test_float32_rounds_a_threshold_down_and_a_value_to_nearest():
    expected = """
        %0 = input float32 0
        %1 = le bool %0 float32(0.099999994)
        %2 = select float32 %1 float32(0.1) %0
        predict: %2
    """
    assert_text(convert_to_float32(parse_program(THRESHOLD)), expected)


def test_like_terms_are_collected_and_a_constant_divisor_becomes_a_factor():
    source = """
        %0 = input float64 0
        %1 = div float64 %0 float64(5.0)
        %2 = add float64 %1 %0
        predict: %2
    """
    expected = """
        %0 = input float64 0
        %1 = mul float64 float64(1.2) %0
        predict: %1
    """
    program = parse_program(source, may_reorder=True)
    assert_text(rewrite_for_cost(program, CompileOptions("float32")), expected)


def test_a_math_function_becomes_a_call():
    source = """
        %0 = input float32 0
        %1 = exp float32 %0
        predict: %1
    """
    expected = source.replace("exp float32 %0", "call float32 %0 @exp")
    assert_text(expand_math(parse_program(source)), expected)


def test_in_range_tests_both_limits():
    source = """
        %0 = input float32 0
        predict: %0
    """
    expected = """
        %0 = input float32 0
        %1 = le bool float32(1.0) %0
        %2 = le bool %0 float32(9.0)
        %3 = and bool %1 %2
        predict: %0
        in_range: %3
    """
    program = parse_program(source, inputs=(Signal("speed", low=1, high=9),))
    assert_text(add_in_range(program, [0]), expected)


def test_constant_time_abs_is_a_mask_and_a_subtraction():
    source = """
        %0 = input int32 0
        %1 = abs int32 %0
        predict: %1
    """
    expected = """
        %0 = input int32 0
        %1 = cast uint32 %0
        %2 = opaque uint32 %1
        %3 = shr uint32 %2 uint32(31)
        %4 = sub uint32 uint32(0) %3
        %5 = opaque uint32 %4
        %6 = bit_xor uint32 %1 %5
        %7 = sub uint32 %6 %5
        %8 = bitcast int32 %7
        predict: %8
    """
    assert_text(remove_branches(parse_program(source), "cortex-m4f"), expected)


def test_a_state_variable_prints_with_its_delay_or_filter():
    builder = Builder()
    x = builder.add_input(0, Type.F64)
    delayed = builder.add_state_variable("old", builder.add_constant(0, Type.F64), 3)
    builder.update_state_variable(
        delayed, builder.add_filter("smooth", x, Filter("lowpass", gain=0.25))
    )
    signals = {"inputs": (Signal("x"),), "outputs": (Signal("y"),)}
    program = builder.build_program({"predict": [delayed]}, input_type=Type.F64, **signals)
    old, smooth = (
        line for line in format_program(program).splitlines() if line.startswith("state")
    )
    assert old == "state 'old': float64(0.0) -> %2 delay=3"
    assert smooth.endswith(" -> %0 lowpass(gain=0.25)")
