"""Hand-built ONNX networks, against onnxruntime on the unchanged graph."""

import numpy as np
import pandas as pd
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from tessr_codegen import TessrError, export, predict, verify  # noqa: E402
from tessr_codegen.importers.onnx import operators  # noqa: E402
from tessr_codegen.importers.registry import import_component  # noqa: E402
from tessr_codegen.ir.interpreter import evaluate_program  # noqa: E402
from tessr_codegen.modeling.import_options import ImportOptions  # noqa: E402
from tests.support.onnx_graphs import GraphBuilder, create_mlp_graph  # noqa: E402


def import_graph(model, **options):
    return import_component(model, ImportOptions(**options))


def assert_matches_onnxruntime(model, shape, time_axis=None, **options):
    """Compare the program and its oracle with one run; return the program."""
    x = np.random.default_rng(1).standard_normal(shape, np.float32)
    (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    imported = import_graph(model, **options)
    program = imported.build_program()
    assert bool(program.state) == (time_axis is not None)
    rows = x.reshape(1, -1)
    if time_axis is not None:
        rows = np.moveaxis(x, time_axis, 0).reshape(shape[time_axis], -1)
    expected = (y.mT if time_axis == 2 and y.ndim == 3 else y).reshape(-1, len(program.outputs))
    for results in (
        evaluate_program(program, rows)["predict"],
        imported.oracle(rows)["predict"].values,
    ):
        np.testing.assert_allclose(results[-len(expected) :], expected, rtol=1e-5, atol=3e-6)
    return program


def list_layers(program):
    return [type(kernel).__name__ for kernel in program.kernels.values()]


def assert_verifies(model, directory, **options):
    export(model, directory, **options)
    verified = verify(directory, target=["host"])
    assert verified.passed
    assert any(c.against != "twin" and c.compared > 250 for c in verified.targets[0].comparisons)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"strides": [3], "pads": [1, 2]},
        {"dilations": [2], "pads": [4, 0], "group": 2},
        {"group": 4, "strides": [2], "auto_pad": "SAME_LOWER"},
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "VALID", "strides": [5]},
    ],
)
def test_a_convolution_follows_its_attributes(attributes):
    graph = GraphBuilder([2, 4, 17])
    graph.add_convolution("x", 4, 8, 4, **attributes)
    assert_matches_onnxruntime(graph.build_model(), graph.shape)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("MaxPool", {"strides": [2], "pads": [1, 1], "ceil_mode": 1}),
        ("MaxPool", {"dilations": [2], "pads": [2, 0]}),
        ("AveragePool", {"strides": [2], "pads": [1, 1], "ceil_mode": 1}),
        ("AveragePool", {"strides": [2], "pads": [1, 1], "ceil_mode": 1, "count_include_pad": 1}),
        ("AveragePool", {"strides": [3], "auto_pad": "SAME_UPPER"}),
    ],
)
def test_pooling_follows_its_attributes(op, attributes):
    graph = GraphBuilder([1, 3, 10])
    graph.add(op, "x", kernel_shape=[3], **attributes)
    assert_matches_onnxruntime(graph.build_model(), graph.shape)


def test_a_keras_style_network_needs_no_copy_and_fuses_its_elementwise_layers(tmp_path):
    graph = GraphBuilder(["batch", 16, 3])  # channels last, with a 2-D convolution of height 1
    x = graph.add("Transpose", graph.add("Unsqueeze", "x", [1]), perm=[0, 3, 1, 2])
    x = graph.add("Conv", x, graph.draw_weights(6, 3, 1, 5))
    x = graph.add("Squeeze", graph.add("Transpose", x, perm=[0, 2, 3, 1]), [1])
    x = graph.add("Add", graph.add("Mul", x, graph.draw_weights(6)), graph.draw_weights(1, 1, 6))
    x = graph.add("Transpose", graph.add("Unsqueeze", graph.add("Relu", x), [2]), perm=[0, 3, 1, 2])
    x = graph.add("MaxPool", x, kernel_shape=[2, 1], strides=[2, 1])
    x = graph.add("Reshape", graph.add("Transpose", x, perm=[0, 2, 3, 1]), [-1, 36])
    graph.add("Softmax", graph.add_dense(x, 36, 4))
    program = assert_matches_onnxruntime(graph.build_model(), (1, 16, 3))
    assert list_layers(program) == ["Convolution", "Pooling", "Dense"]
    assert_verifies(graph.build_model(), tmp_path)
    assert "/* conv2 (Conv) */" in (tmp_path / "model.c").read_text()


def test_a_value_with_two_readers_is_not_fused_away():
    graph = GraphBuilder([1, 8])
    sums = graph.add_dense("x", 8, 8)
    graph.add("Concat", graph.add("Relu", sums), sums, "x", np.ones((1, 2)), axis=1)
    assert_matches_onnxruntime(graph.build_model(), graph.shape)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"activations": ["Relu"], "clip": 1.0}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.8}),
        (
            "GRU",
            {
                "activations": ["HardSigmoid", "ScaledTanh"],
                "activation_alpha": [0.25, 0.9],
                "activation_beta": [0.5, 1.2],
            },
        ),
        ("LSTM", {"activations": ["HardSigmoid", "Softsign", "Tanh"], "clip": 0.7}),
    ],
)
def test_a_recurrent_layer_follows_its_attributes(op, attributes):
    graph = GraphBuilder(["time", 1, 3])
    graph.add_recurrent(op, "x", 3, 5, **attributes)
    assert_matches_onnxruntime(graph.build_model(), (30, 1, 3), 0)


def test_peepholes_and_a_learned_initial_state_verify(tmp_path):
    graph = GraphBuilder(["time", 1, 3])
    states = graph.draw_weights(2, 1, 1, 5)
    graph.add_recurrent("LSTM", "x", 3, 5, "", *states, graph.draw_weights(1, 15))
    assert_matches_onnxruntime(graph.build_model(), (30, 1, 3), 0)
    assert_verifies(graph.build_model(), tmp_path)


def test_a_bidirectional_layer_takes_its_whole_window(tmp_path):
    graph = GraphBuilder(["batch", 40, 2])
    x = graph.add("Transpose", "x", perm=[1, 0, 2])
    x = graph.add_recurrent("GRU", x, 2, 8, direction="bidirectional")
    graph.add("ReduceMean", x, [0])
    program = assert_matches_onnxruntime(graph.build_model(), (1, 40, 2))
    assert "direction=bidirectional" in program.notes[-1]
    assert_verifies(graph.build_model(), tmp_path)


def create_causal_network(length):
    graph = GraphBuilder([1, 4, length])
    x = graph.add("Relu", graph.add_convolution("x", 4, 6, 3, pads=[2, 0]))
    depthwise = graph.add_convolution(x, 6, 6, 2, pads=[5, 0], dilations=[5], group=6)
    return graph, graph.add("Add", x, depthwise)


@pytest.mark.parametrize("ending", ["every step", "last step", "unpadded", "recurrent"])
def test_causal_convolutions_stream_one_sample_a_call(ending, tmp_path):
    graph, x = create_causal_network("time")
    if ending == "unpadded":
        graph.add_convolution(x, 6, 2, 4)
    elif ending == "recurrent":
        x = graph.add_recurrent("GRU", graph.add("Transpose", x, perm=[2, 0, 1]), 6, 4)
        graph.add("Gather", graph.add("Squeeze", x, [1]), -1, axis=0)
    elif ending == "last step":
        graph.add("Gather", x, -1, axis=2)
    program = assert_matches_onnxruntime(graph.build_model(), (1, 4, 50), 2)
    assert program.warm_up == (3 if ending == "unpadded" else 0)
    assert_verifies(graph.build_model(), tmp_path)


def test_the_sequence_option_chooses_between_a_step_and_a_window():
    model = create_causal_network(12)[0].build_model()
    assert len(assert_matches_onnxruntime(model, (1, 4, 12)).inputs) == 48
    assert len(assert_matches_onnxruntime(model, (1, 4, 12), 2, sequence="step").inputs) == 4


@pytest.mark.parametrize("attributes", [{"pads": [1, 1]}, {"pads": [2, 0], "strides": [2]}])
def test_a_convolution_that_is_not_causal_does_not_stream(attributes):
    graph = GraphBuilder(["batch", 4, "time"])
    graph.add_convolution("x", 4, 2, 3, **attributes)
    with pytest.raises(TessrError, match="one step per call"):
        import_graph(graph.build_model())


def test_a_network_from_onnxruntimes_quantizer_matches_and_verifies(tmp_path):
    from onnxruntime import quantization

    rows = np.random.default_rng(0).standard_normal((200, 1, 19), np.float32)

    class CalibrationRows(quantization.CalibrationDataReader):
        feeds = ({"x": row} for row in rows)

        def get_next(self):
            return next(self.feeds, None)

    source, path = tmp_path / "float.onnx", tmp_path / "quantized.onnx"
    onnx.save(create_mlp_graph(19, 32, 16, 3), source)
    quantization.quantize_static(source, path, CalibrationRows(), per_channel=True)
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(path).graph.node}
    imported = import_graph(path)
    expected = imported.oracle(rows[:, 0])["predict"].values
    assert (
        evaluate_program(imported.build_program(), rows[:, 0])["predict"] == expected
    ).mean() > 0.99
    assert_verifies(path, tmp_path / "out")


def test_several_outputs_are_predicted_under_their_names(tmp_path):
    graph = GraphBuilder(["batch", 2])
    model = graph.build_model(graph.add_dense("x", 2, 1), graph.add("Relu", "x"))
    onnx.save(model, tmp_path / "net.onnx")
    predict(
        tmp_path / "net.onnx", pd.DataFrame({"x0": [1.0], "x1": [-2.0]}), output=tmp_path / "y.csv"
    )
    table = pd.read_csv(tmp_path / "y.csv")
    assert "prediction add1" in table
    assert table[["prediction relu2_0", "prediction relu2_1"]].to_numpy().tolist() == [[1, 0]]


def test_the_oracle_rejects_a_network_with_one_changed_weight(tmp_path):
    model = create_mlp_graph(19, 32, 1)
    export(model, tmp_path)
    weights = onnx.numpy_helper.to_array(model.graph.initializer[0]).copy()
    weights[3, 4] *= 1.02
    model.graph.initializer[0].raw_data = weights.tobytes()
    assert not verify(tmp_path, target=["host"], model=model).passed


def test_a_refusal_names_the_node_and_its_operator():
    graph = GraphBuilder([1, 2, 4, 4])
    graph.add_convolution("x", 2, 2, 3, 3)
    with pytest.raises(TessrError, match=r'node "conv0" \(Conv\): .* only 1-D'):
        import_graph(graph.build_model())


def test_a_model_over_the_size_limit_is_refused():
    with pytest.raises(TessrError, match="over the limit of 4,000,000"):
        import_graph(create_mlp_graph(2001, 2000))


def test_an_invalid_graph_is_bad_input_but_an_internal_error_is_not(monkeypatch):
    graph = GraphBuilder([1, 4])
    graph.add("Gather", "x", 9, axis=1)
    with pytest.raises(TessrError, match="onnxruntime cannot"):
        import_graph(graph.build_model())
    monkeypatch.setitem(operators.TRANSLATORS, "Relu", lambda *_: [][0])
    with pytest.raises(IndexError):
        import_graph(create_mlp_graph(2, 3, 1))
