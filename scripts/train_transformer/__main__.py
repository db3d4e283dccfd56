"""Train the `str` engine's transformer: python -m scripts.train_transformer OUTPUT_DIRECTORY

Uses a GPU where there is one. The learning rate reaches zero after --steps or --seconds, whichever
comes first. Writes checkpoint.pt, which --resume continues from, and weights.npz, which replaces
the file of that name in the engine's package.
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from benchmarks.physics_formulas import BENCHMARK, VALIDATION
from scripts.train_transformer.examples import generate_examples
from scripts.train_transformer.holdout import find_equivalent_skeletons
from scripts.train_transformer.model import Transformer, save_quantized_weights
from scripts.train_transformer.optimizer import Optimizer
from scripts.train_transformer.skeletons import generate_skeletons
from tessr_codegen.learn.tessr.engines.transformer import tokens
from tessr_codegen.learn.tessr.engines.transformer.point_features import POINT_COUNT

_WARMUP_STEPS = 200
_DECAY_FRACTION = 0.6
_CONSTANT_LOSS_WEIGHT = 0.3
_POOL_SHARDS = 64
_BATCHES_PER_CHUNK = {"cuda": 256, "cpu": 24}
_LOG_INTERVAL = 2000


def generate_pool(seed: int, size: int) -> NDArray[np.uint8]:
    jobs = [(f"{seed} {shard}", size // _POOL_SHARDS) for shard in range(_POOL_SHARDS)]
    with multiprocessing.get_context("fork").Pool() as workers:
        return np.concatenate(workers.starmap(generate_skeletons, jobs))


def iterate_batches(
    pool: Tensor, batch_size: int, point_count: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield new examples without end: no point set or constant is used twice."""
    dtype = torch.bfloat16 if pool.is_cuda else torch.float32
    chunk_size = _BATCHES_PER_CHUNK[pool.device.type] * batch_size
    while True:
        with pool.device:
            features, sequences = generate_examples(pool, chunk_size)
        features = features[:, :point_count].to(dtype, memory_format=torch.contiguous_format)
        batches = torch.arange(len(sequences) // batch_size * batch_size, device=pool.device)
        if not pool.is_cuda:  # batches of similar lengths have little padding
            batches = sequences[batches].count_nonzero(1).argsort(stable=True)
        batches = batches.view(-1, batch_size)
        for index in torch.randperm(len(batches)).tolist():
            yield features[batches[index]], sequences[batches[index]]


def create_training_step(
    model: Transformer, optimizer: Optimizer, features: Tensor, sequences: Tensor
) -> Callable[[], Tensor]:
    """Return a function that trains on the tensors' current contents and returns two losses."""

    def run_step() -> Tensor:
        model.zero_grad()
        # A CUDA graph needs fixed shapes; a CPU skips the padding that all sequences share.
        targets = sequences if sequences.is_cuda else sequences[:, : sequences.any(0).sum()]
        with torch.autocast("cuda", torch.bfloat16, features.is_cuda, cache_enabled=False):
            logits = model(features, targets)
        losses = functional.cross_entropy(
            logits.float().flatten(0, 1), targets.flatten(), ignore_index=0, reduction="none"
        )
        is_constant = targets.flatten() >= len(tokens.SYMBOLS)
        skeleton_loss = (losses * ~is_constant).sum() / len(sequences)
        constant_loss = (losses * is_constant).sum() / len(sequences)
        (skeleton_loss + _CONSTANT_LOSS_WEIGHT * constant_loss).backward()
        optimizer.update_parameters()
        return torch.stack([skeleton_loss, constant_loss]).detach()

    if not features.is_cuda:
        return run_step
    # The kernels are so short that launching them would dominate, so replay a CUDA graph.
    for module in (model.point_embedding, *model.encoder, *model.decoder):
        module.compile(dynamic=False)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            run_step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        losses = run_step()

    def replay_step() -> Tensor:
        graph.replay()
        return losses

    return replay_step


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--steps", type=int, default=100_000, help="of the whole schedule")
    parser.add_argument("--seconds", type=float, default=np.inf, help="of the whole schedule")
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--skeletons", type=int, default=2_000_000, help="generated in each run")
    parser.add_argument("--width", type=int, default=192, help="a multiple of 32")
    parser.add_argument("--layers", type=int, nargs=2, default=[4, 3], help="encoder, decoder")
    parser.add_argument("--points", type=int, default=POINT_COUNT, help="that the encoder sees")
    parser.add_argument("--learning-rate", type=float, default=2e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", type=float, default=np.inf, help="seconds until a checkpoint")
    parser.add_argument("--resume", type=Path, help="a checkpoint.pt")
    return parser.parse_args()


def main() -> None:
    options, start_time = parse_arguments(), time.monotonic()

    def log_progress(message: str) -> None:
        print(f"{time.monotonic() - start_time:6.1f} s  {message}", flush=True)

    torch.manual_seed(options.seed)
    model, first_step, trained_seconds = Transformer(options.width, *options.layers), 0, 0.0
    if options.resume:
        checkpoint = torch.load(options.resume, map_location="cpu")
        model.load_state_dict(checkpoint["model"])
        first_step, trained_seconds = checkpoint["step"], checkpoint["seconds"]
    torch.manual_seed(options.seed << 32 | first_step)
    skeletons = generate_pool(torch.initial_seed(), options.skeletons)  # forks, so before CUDA
    log_progress(f"generated {len(skeletons)} skeletons")

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with device:
        pool = torch.tensor(skeletons)
        is_held_out = find_equivalent_skeletons(pool[:, 1:], BENCHMARK + VALIDATION)
    pool = pool[~is_held_out]
    log_progress(f"kept {len(pool)} skeletons, {len(pool[:, 1:].unique(dim=0))} distinct")

    batches = iterate_batches(pool, options.batch_size, options.points)
    features, sequences = (tensor.clone() for tensor in next(batches))
    optimizer = Optimizer(model.to(device))
    run_step = create_training_step(model, optimizer, features, sequences)
    log_progress(f"training {sum(p.numel() for p in model.parameters())} parameters on {device}")

    step, loss_sum = first_step, torch.zeros(2, device=device)
    schedule_start = time.monotonic() - trained_seconds
    while time.monotonic() - start_time < options.timeout:
        trained_seconds = time.monotonic() - schedule_start
        progress = max(step / options.steps, trained_seconds / options.seconds)
        if progress >= 1:
            break
        warmup = (step - first_step + 1) / _WARMUP_STEPS
        decay = (1 - progress) / _DECAY_FRACTION
        optimizer.learning_rate.fill_(options.learning_rate * min(1, warmup, decay))
        for buffer, tensor in zip((features, sequences), next(batches), strict=True):
            buffer.copy_(tensor)
        loss_sum += run_step()
        step += 1
        if (step - first_step) % _LOG_INTERVAL == 0:
            skeleton_loss, constant_loss = (loss_sum / _LOG_INTERVAL).tolist()
            log_progress(
                f"step {step}: skeleton {skeleton_loss:.3f}, constants {constant_loss:.3f}"
            )
            if not loss_sum.isfinite().all():
                raise SystemExit(f"the loss is not finite at step {step}; lower --learning-rate")
            loss_sum.zero_()

    options.output_directory.mkdir(parents=True, exist_ok=True)
    checkpoint = {"model": model.state_dict(), "step": step, "seconds": trained_seconds}
    torch.save(checkpoint, options.output_directory / "checkpoint.pt")
    save_quantized_weights(model, options.output_directory / "weights.npz")
    log_progress(f"saved step {step}, after {trained_seconds:.0f} s of training")


if __name__ == "__main__":
    main()
