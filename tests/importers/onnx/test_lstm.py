"""LSTMs from ONNX, against onnxruntime on the unchanged graph."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from tessr_codegen import TessrError, export, verify  # noqa: E402
from tessr_codegen.importers.registry import import_component  # noqa: E402
from tessr_codegen.ir.interpreter import evaluate_program  # noqa: E402
from tessr_codegen.modeling.import_options import ImportOptions  # noqa: E402
from tests.support.builds import assert_matches_interpreter  # noqa: E402
from tests.support.lstm import create_lstm_graph  # noqa: E402

ROWS = np.random.default_rng(1).standard_normal((40, 3)).astype(np.float32)


def run_onnxruntime(model, rows):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": rows[None]})[0][
        0
    ]


def evaluate_steps(model, rows):
    return evaluate_program(import_component(model, ImportOptions()).build_program(), rows)[
        "predict"
    ]


def test_steps_in_c_follow_onnxruntime_on_the_host_and_two_cores(tmp_path):
    model = create_lstm_graph(units=(6, 2))
    onnx.save(model, tmp_path / "net.onnx")
    export(tmp_path / "net.onnx", tmp_path)
    results = assert_matches_interpreter(tmp_path, ROWS, ("host", "cortex-m0plus", "cortex-m4f"))
    np.testing.assert_allclose(results["predict"], run_onnxruntime(model, ROWS), rtol=0, atol=1e-6)
    verified = verify(tmp_path, target=["host"])
    assert verified.passed
    assert any(c.against != "twin" and c.compared > 800 for c in verified.targets[0].comparisons)


def test_a_window_model_gives_its_result_at_the_windows_last_step():
    model = create_lstm_graph(steps=40, keep=39)
    np.testing.assert_allclose(
        evaluate_steps(model, ROWS)[-1], run_onnxruntime(model, ROWS), rtol=0, atol=1e-6
    )
    imported = import_component(model, ImportOptions())
    assert imported.build_program().warm_up == 39
    assert np.isfinite(imported.oracle(ROWS.astype(float))["predict"].tolerance[-1]).all()


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -3e38])
def test_an_invalid_row_writes_nan_and_preserves_the_state(invalid_value):
    model = create_lstm_graph()
    results = evaluate_steps(model, np.insert(ROWS, 10, [0, invalid_value, 0], axis=0))
    assert np.isnan(results[10]).all()
    np.testing.assert_array_equal(np.delete(results, 10, axis=0), evaluate_steps(model, ROWS))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"direction": "reverse"}, r"\(LSTM\): direction=reverse is not supported"),
        ({"input_forget": 1}, "input_forget=1 is not supported"),
        ({"steps": 9, "keep": 4}, "every step's result, or the last step's"),
    ],
)
def test_a_graph_that_cannot_run_stepwise_is_refused(settings, message):
    with pytest.raises(TessrError, match=message):
        import_component(create_lstm_graph(**settings), ImportOptions(sequence="step"))


def test_a_head_over_the_whole_window_needs_the_whole_window():
    model = create_lstm_graph(steps=5)
    next(node for node in model.graph.node if node.output == ["every"]).attribute[0].ints[:] = (
        1,
        2,
        0,
    )
    with pytest.raises(TessrError, match="mixes time steps"):
        import_component(model, ImportOptions(sequence="step"))
    expected = run_onnxruntime(model, ROWS[:5]).reshape(1, -1)
    np.testing.assert_allclose(evaluate_steps(model, ROWS[:5].reshape(1, -1)), expected, atol=1e-6)


def test_an_unknown_operator_is_named():
    model = create_lstm_graph()
    next(node for node in model.graph.node if node.op_type == "Identity").op_type = "Hardmax"
    with pytest.raises(TessrError, match=r'node "h" \(Hardmax\)'):
        import_component(model, ImportOptions())


def test_a_truncated_file_gives_a_one_line_error(tmp_path, tessr):
    (tmp_path / "cut.onnx").write_bytes(create_lstm_graph().SerializeToString()[:300])
    status, _, error = tessr("export", tmp_path / "cut.onnx", "-o", tmp_path)
    assert (status, error.count("\n")) == (2, 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("head_input", "dynamo"),
    [("all", False), ("last", False), ("hidden", False), ("state", False), ("last", True)],
)
def test_a_pytorch_export_matches_pytorch_when_run_stepwise(head_input, dynamo, tmp_path):
    torch = pytest.importorskip("torch")
    if dynamo:
        pytest.importorskip("onnxscript")

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = torch.nn.LSTM(3, 6, 2, batch_first=True)
            self.head = torch.nn.Sequential(
                torch.nn.Linear(6, 5), torch.nn.ReLU(), torch.nn.Linear(5, 2)
            )

        def forward(self, x, *state):
            hidden_sequence, (h, c) = self.cell((x - 1) / 3, state or None)
            y = self.head(
                {"last": hidden_sequence[:, -1], "hidden": h[-1]}.get(head_input, hidden_sequence)
            )
            return (y, h, c) if state else (y,)

    network, window = Network().eval(), torch.tensor(ROWS[None, :7])
    state = (torch.zeros(2, 1, 6), torch.zeros(2, 1, 6)) if head_input == "state" else ()
    torch.onnx.export(network, (window, *state), tmp_path / "net.onnx", dynamo=dynamo)
    program = export(tmp_path / "net.onnx", tmp_path).program
    expected = network(window)[0].detach().numpy().reshape(-1, 2)[-1]
    np.testing.assert_allclose(
        evaluate_program(program, ROWS[:7])["predict"][-1], expected, atol=1e-6
    )
