"""The training script against the engine. These need PyTorch."""
# ruff: noqa: E402

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from benchmarks.physics_formulas import BENCHMARK, VALIDATION, parse_formulas
from scripts.train_transformer.examples import evaluate_skeletons, generate_examples
from scripts.train_transformer.holdout import find_equivalent_skeletons
from scripts.train_transformer.model import Transformer
from scripts.train_transformer.skeletons import TOKEN_OF, generate_skeletons
from tessr_codegen.expressions.ast import make_column
from tessr_codegen.expressions.evaluator import evaluate_tree
from tessr_codegen.learn.tessr.engines.transformer import tokens
from tessr_codegen.learn.tessr.engines.transformer.decoding import build_tree
from tessr_codegen.learn.tessr.engines.transformer.network import TransformerNetwork, load_weights
from tessr_codegen.learn.tessr.engines.transformer.point_features import compute_point_features


def parse_skeleton(text):
    sequence = [TOKEN_OF[symbol] for symbol in text.split()]
    return torch.tensor([sequence + [0] * (tokens.MAX_SKELETON_LENGTH - len(sequence))])


def test_numpy_inference_equals_pytorch_on_the_shipped_weights():
    weights = load_weights()
    layer_counts = map(TransformerNetwork(weights).count_layers, ("encoder", "decoder"))
    model = Transformer(weights["head"].shape[1], *layer_counts)
    model.load_state_dict({f"{name}.weight": torch.tensor(w) for name, w in weights.items()})
    torch.manual_seed(0)
    features, sequences = generate_examples(torch.tensor(generate_skeletons(0, 20)), 20)
    features, sequences, network = features[:1], sequences[:4], TransformerNetwork(weights)
    expected = model(features.expand(4, -1, -1), sequences).detach().numpy()

    state = network.encode_points(features.numpy()).select_sequences(np.zeros(4, int))
    previous = np.pad(sequences.numpy()[:, :-1], ((0, 0), (1, 0)))
    actual = np.stack([network.decode_next(state, step) for step in previous.T], axis=1)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_point_features_are_equal_in_numpy_and_pytorch():
    inputs = np.random.default_rng(0).uniform(0.3, 1.6, (2, 6, 128))
    inputs[1, 3:] = 0
    target = inputs[:, :1] / inputs[:, 1:2]
    expected = compute_point_features(
        torch.tensor(inputs).float(), torch.tensor(target).float(), torch
    )
    np.testing.assert_allclose(compute_point_features(inputs, target, np), expected, atol=5e-3)


def test_training_and_engine_give_a_sequence_the_same_values():
    rng = np.random.default_rng(0)
    skeletons, inputs = generate_skeletons(0, 400)[:, 1:], rng.uniform(0.5, 1.5, (6, 10))
    assert set(skeletons.flat) == set(range(len(tokens.SYMBOLS)))
    indices = rng.choice(np.flatnonzero(abs(tokens.CONSTANT_VALUES) < 2), skeletons.shape)
    expected, _, _ = evaluate_skeletons(
        torch.tensor(skeletons).long(),
        torch.tensor(inputs).expand(len(skeletons), -1, -1),
        torch.tensor(tokens.CONSTANT_VALUES[indices]),
    )
    for skeleton, row, values in zip(skeletons, indices, expected.numpy(), strict=True):
        constants = len(tokens.SYMBOLS) + row[tokens.HAS_CONSTANT[skeleton]]
        sequence = [*skeleton[skeleton > 0].tolist(), *constants.tolist()]
        tree = build_tree(sequence, [make_column(index) for index in range(6)])
        np.testing.assert_allclose(evaluate_tree(tree, inputs), values, rtol=1e-6)


@pytest.mark.parametrize(
    ("skeleton", "expected"),
    [
        ("inv add inv x0 inv x1", True),
        ("div mul x2 x5 add x2 x5", True),
        ("div x1 shift div x1 x0", True),
        ("mul x3 inv sqrt shift square div x0 x1", True),
        ("div mul x0 x1 add x0 x2", False),
        ("div x0 shift square div x1 x2", False),
    ],
)
def test_holdout_matches_a_formula_however_it_is_written(skeleton, expected):
    formulas = parse_formulas("lens | 1/(1/u+2/v) | u v\nmass | 3*m/sqrt(1-v**2/c**2) | m v c")
    assert find_equivalent_skeletons(parse_skeleton(skeleton), formulas).item() == expected


@pytest.mark.parametrize(
    "skeleton",
    [
        "div mul x0 x2 square x1",
        "mul x0 square shift exp x1",
        "div cube x0 shift exp x0",
        "inv shift exp div add x0 x1 x2",
        "sqrt add square add x0 x2 square add x1 x3",
        "mul x0 mul x1 log div x2 x3",
        "mul x0 mul x1 shift log div x2 x3",
    ],
)
def test_holdout_matches_the_skeletons_of_benchmark_formulas(skeleton):
    assert find_equivalent_skeletons(parse_skeleton(skeleton), BENCHMARK).item()
    assert not find_equivalent_skeletons(parse_skeleton(skeleton), VALIDATION).item()


@pytest.mark.slow
def test_training_on_a_cpu_repeats_for_a_seed(tmp_path):
    arguments = ["--steps", "2", "--batch-size", "2", "--skeletons", "128"]
    for name in ("first", "second"):
        command = [sys.executable, "-m", "scripts.train_transformer", tmp_path / name, *arguments]
        subprocess.run(
            ["env", "CUDA_VISIBLE_DEVICES=", *command], check=True, cwd=Path(__file__).parents[3]
        )
    first, second = (load_weights(tmp_path / name / "weights.npz") for name in ("first", "second"))
    assert first.keys() == second.keys() >= load_weights().keys()
    assert all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.slow
def test_a_resumed_run_counts_the_checkpoints_seconds_towards_the_schedule(tmp_path):
    checkpoint = {"model": Transformer(32, 1, 1).state_dict(), "step": 5, "seconds": 100.0}
    torch.save(checkpoint, tmp_path / "old.pt")
    arguments = ["--width", "32", "--layers", "1", "1", "--batch-size", "2", "--skeletons", "128"]
    arguments += ["--steps", "7", "--seconds", "100", "--resume", tmp_path / "old.pt"]
    command = [sys.executable, "-m", "scripts.train_transformer", tmp_path, *arguments]
    subprocess.run(
        ["env", "CUDA_VISIBLE_DEVICES=", *command], check=True, cwd=Path(__file__).parents[3]
    )
    assert torch.load(tmp_path / "checkpoint.pt")["step"] == 5
