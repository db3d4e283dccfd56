"""The C of each layer equals the interpreter, which is checked against plain NumPy."""

import numpy as np
import pytest

from tessr_codegen.compiler.pipeline import compile_program
from tessr_codegen.ir import interpreter, serialization
from tessr_codegen.ir.builder import Builder, define_function
from tessr_codegen.ir.kernels.dense import Dense
from tessr_codegen.ir.kernels.elementwise import Elementwise, Gather
from tessr_codegen.ir.kernels.windows import Convolution, Pooling, Window
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.types import Type
from tessr_codegen.modeling import layers
from tessr_codegen.modeling.model import create_numbered_signals
from tessr_codegen.targets.programs import build_program
from tessr_codegen.transforms.options import CompileOptions

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.standard_normal((300, 120)).astype(np.float32)
RELU = define_function("relu", [Type.F32], layers.relu)


def draw_weights(*shape):
    return (RANDOM.standard_normal(shape) / 4).astype(np.float32)


def compile_arrays(compute_arrays, options):
    builder = Builder()
    inputs = builder.pack([builder.add_input(index, Type.F32) for index in range(ROWS.shape[1])])
    results = [element for array in compute_arrays(builder, inputs) for element in array.unpack()]
    program = builder.build_program(
        {"predict": results},
        input_type=Type.F32,
        inputs=create_numbered_signals("x", ROWS.shape[1]),
        outputs=create_numbered_signals("y", len(results)),
    )
    stored = serialization.encode_record(compile_program(program, options))
    return serialization.decode_record(stored, Program, "the stored program")


def assert_c_matches(compute_arrays, expected, optimize="speed"):
    options = CompileOptions(optimize=optimize, target="host")
    program = compile_arrays(compute_arrays, options)
    interpreted = interpreter.evaluate_program(program, ROWS)["predict"]
    np.testing.assert_allclose(interpreted, expected, atol=2e-5)
    with build_program(program, options) as build:
        np.testing.assert_array_equal(build.run("predict", ROWS), interpreted)


def compute_convolution(layer):
    window, (_, channel_count, filter_count) = layer.window, layer.weights.shape
    inputs = ROWS.reshape(len(ROWS), window.input_length, -1)
    results = np.zeros((len(ROWS), window.output_length, filter_count)) + layer.bias
    for position, k, tap in np.ndindex(window.output_length, filter_count, window.width):
        first = k // (filter_count // layer.group_count) * channel_count
        operands = inputs[:, position * window.stride + tap * window.dilation]
        results[:, position, k] += operands[:, first:][:, :channel_count] @ layer.weights[tap, :, k]
    return np.maximum(results, 0).reshape(len(ROWS), -1)


@pytest.mark.parametrize("optimize", ["speed", "size"])
def test_convolutions_and_pooling_follow_their_definitions(optimize):
    convolutions = [
        Convolution(Window(30, 5), draw_weights(5, 4, 7), draw_weights(7), 1, RELU),
        Convolution(Window(6, 2, 1, 3), draw_weights(2, 20, 9), draw_weights(9), 1, RELU),
        Convolution(Window(20, 3, 2, 2), draw_weights(3, 3, 10), draw_weights(10), 2, RELU),
        Convolution(Window(30, 3), draw_weights(3, 1, 4), draw_weights(4), 4, RELU),
    ]
    poolings = [
        Pooling(Window(30, 2, 2), 4, "max", Type.F32),
        Pooling(Window(30, 30), 4, "sum", Type.F32),
    ]
    expected = [
        *map(compute_convolution, convolutions),
        ROWS.reshape(-1, 15, 2, 4).max(axis=2).reshape(len(ROWS), -1),
        ROWS.reshape(-1, 30, 4).sum(axis=1),
    ]
    assert_c_matches(
        lambda builder, x: [builder.add_layer(layer, [x]) for layer in convolutions + poolings],
        np.hstack(expected),
        optimize,
    )


def test_a_chain_of_layers_shares_one_buffer_without_overlap():
    weights, bias, scales = draw_weights(150, 30), draw_weights(30), draw_weights(1, 6)
    transposition, shuffle = np.arange(120).reshape(4, 30).T, RANDOM.permutation(150)[:30]
    function = define_function("scale", [Type.F32] * 3, lambda a, b, c: a * c + b)

    def compute_arrays(builder, x):
        transposed = builder.add_layer(Gather(transposition, (120,), Type.F32), [x])
        shuffled = builder.add_layer(Gather(shuffle, (120, 30), Type.F32), [x, x.get_slice(5, 30)])
        hidden = builder.add_layer(Dense(weights, bias, RELU), [transposed, shuffled])
        residual = Elementwise(function, ((5, 6), (5, 1)), (scales,))
        return [builder.add_layer(residual, [hidden, shuffled.get_slice(2, 5)])]

    shuffled = np.hstack([ROWS, ROWS[:, 5:35]])[:, shuffle]
    hidden = np.maximum(np.hstack([ROWS[:, transposition.ravel()], shuffled]) @ weights + bias, 0)
    expected = hidden.reshape(-1, 5, 6) * scales + shuffled[:, 2:7, None]
    assert_c_matches(compute_arrays, expected.reshape(len(ROWS), -1))


def test_array_state_feeds_back_and_delays():
    weights, initial = draw_weights(16, 8), draw_weights(8)

    def compute_arrays(builder, x):
        start = builder.pack([builder.add_constant(value, Type.F32) for value in initial])
        previous = builder.add_state_variable("h", start)
        hidden = builder.add_layer(Dense(weights, initial, RELU), [x.get_slice(0, 8), previous])
        builder.update_state_variable(previous, (x.get_element(9) < 1).select(hidden, previous))
        return [hidden, *(builder.add_delay("line", hidden, steps, start) for steps in (2, 5))]

    state, history = initial, [initial] * 5
    for row in ROWS:
        history.append(np.maximum(np.concatenate([row[:8], state]) @ weights + initial, 0))
        state = history[-1] if row[9] < 1 else state
    assert_c_matches(compute_arrays, np.hstack([history[5:], history[3:-2], history[:-5]]))
