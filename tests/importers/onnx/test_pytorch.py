"""Networks from both of PyTorch's exporters, against onnxruntime on the unchanged graph."""

import numpy as np
import pytest

from tessr_codegen import export, verify
from tessr_codegen.ir.interpreter import evaluate_program

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def torch_networks():
    pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    from tests.support import torch_networks

    return torch_networks


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("name", ["mlp", "residual_mlp", "cnn", "tcn", "gru", "lstm"])
def test_a_network_matches_onnxruntime_and_verifies(name, dynamo, torch_networks, tmp_path):
    network, shape, time_axis = torch_networks.create_networks()[name]
    path = tmp_path / "net.onnx"
    torch_networks.export_network(network, shape, time_axis, path, dynamo)
    program = export(path, tmp_path / "out").program
    assert bool(program.state) == (time_axis is not None)

    window = np.random.default_rng(0).standard_normal(shape, np.float32)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": window})
    rows = window.reshape(1, -1) if time_axis is None else np.moveaxis(window, time_axis, 1)[0]
    expected = (expected[0].T if time_axis == 2 else expected).reshape(-1, len(program.outputs))
    actual = evaluate_program(program, rows)["predict"]
    np.testing.assert_allclose(actual[-len(expected) :], expected, rtol=0, atol=1e-6)

    # Both cores have an FPU: emulating soft float takes several times as long.
    verified = verify(tmp_path / "out", target=["host", "cortex-m4f", "cortex-m7"])
    assert verified.passed
    assert any(c.against != "twin" and c.compared > 40 for c in verified.targets[0].comparisons)
