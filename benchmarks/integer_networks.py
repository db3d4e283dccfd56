"""Networks in `fixed`: modelled cycles, flash and error, beside recorded figures for CMSIS-NN."""

import argparse
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tessr_codegen
from benchmarks.datasets import load_dataset
from benchmarks.method_tables import report_targets
from tessr_codegen.cli.output import print_table
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.scaling import to_machine_inputs, to_physical_results
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.estimators import subsample_indices
from tessr_codegen.targets.programs import build_program
from tessr_codegen.transforms.options import CompileOptions
from tests.support.onnx_graphs import GraphBuilder, create_mlp_graph

CORES = ("cortex-m4f", "stm32f407", "cortex-m0plus")
MEASURED_ROWS = 8
MAX_RELATIVE_ERROR = 1e-3
MAX_MLP_FLASH = 8000
# CMSIS-NN's s8 kernels with their fastest flags (GCC 12, -O3 -flto), and the target cycles.
BASELINES = {
    ("mlp", "cortex-m4f"): (6548, 2150),
    ("mlp", "cortex-m0plus"): (14667, 4850),
    ("convolution", "cortex-m4f"): (22199, 7000),
    ("convolution", "cortex-m0plus"): (93158, None),
}


class Case(NamedTuple):
    model: Any
    export_options: dict[str, Any]
    rows: Array
    """Rows that the export does not see."""
    expected: Array


def create_diesel_case() -> Case:
    X, test_inputs, y, _ = load_dataset("diesel").split_train_test()
    indices = subsample_indices(len(X), 2000)
    model = make_pipeline(
        StandardScaler(), MLPRegressor(hidden_layer_sizes=(32, 16), max_iter=60, random_state=0)
    ).fit(X.iloc[indices], ((y - y.mean()) / y.std()).iloc[indices])
    constant = {name: [X[name].min() - 1, X[name].max() + 1] for name in X if X[name].nunique() < 2}
    options = {"data": X, "ranges": constant}
    return Case(model, options, test_inputs.to_numpy(), model.predict(test_inputs))


def create_graph_case(model: Any, shape: list[int], is_recurrent: bool = False) -> Case:
    rows = np.random.default_rng(1).uniform(-2, 2, (1000, np.prod(shape))).astype(np.float32)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    batches = [rows[:, None]] if is_recurrent else [row.reshape(shape) for row in rows]
    expected = np.array([session.run(None, {"x": batch})[0] for batch in batches])
    ranges = {f"x{index}": [-2, 2] for index in range(rows.shape[1])}
    return Case(model, {"ranges": ranges}, rows, expected)


def create_convolution_case(length: int, channels: int, filters: int, width: int) -> Case:
    graph = GraphBuilder([1, channels, length])
    graph.add("Relu", graph.add_convolution("x", channels, filters, width))
    return create_graph_case(graph.build_model(), graph.shape)


def create_mlp_case(*sizes: int, activation: str = "Relu") -> Case:
    return create_graph_case(create_mlp_graph(*sizes, activation=activation), [1, sizes[0]])


def create_recurrent_case(op: str, **attributes: int) -> Case:
    graph = GraphBuilder(["time", 1, 19])
    graph.add_dense(graph.add_recurrent(op, "x", 19, 16, **attributes), 16, 1)
    return create_graph_case(graph.build_model(), [19], is_recurrent=True)


CASES: dict[str, tuple[str, Callable[[], Case]]] = {
    "mlp": ("Scaled MLP 19-32-16-1", create_diesel_case),
    "convolution": (
        "Convolution 32 x 4, 8 of width 5",
        partial(create_convolution_case, 32, 4, 8, 5),
    ),
    "wide": ("MLP 64-100-50-4", partial(create_mlp_case, 64, 100, 50, 4)),
    "tanh": ("MLP 7-13-9-2, tanh", partial(create_mlp_case, 7, 13, 9, 2, activation="Tanh")),
    "odd": ("Convolution 25 x 3, 11 of width 7", partial(create_convolution_case, 25, 3, 11, 7)),
    "gru": ("GRU 19-16-1", partial(create_recurrent_case, "GRU", linear_before_reset=1)),
}


def measure_case(name: str, targets_met: dict[str, bool]) -> Iterator[list[str]]:
    title, create_case = CASES[name]
    case = create_case()
    for core in CORES:
        if core != "stm32f407":  # it runs the program of cortex-m4f, which precedes it
            with tempfile.TemporaryDirectory() as directory:
                program = tessr_codegen.export(
                    case.model, directory, precision="fixed", target=core, **case.export_options
                ).program
        words = to_machine_inputs(program, case.rows)
        results = interpreter.evaluate_program(program, words)
        in_range = results["in_range"].ravel()
        actual = to_physical_results(program, "predict", results["predict"])[in_range]
        expected = case.expected.reshape(len(words), -1)[in_range]
        error = float((abs(actual - expected).max(axis=0) / np.ptp(expected, axis=0)).max())
        options, measurements = CompileOptions(precision="fixed", target=core), []
        for cc in ("gcc", None):
            with build_program(program, options, cc=cc) as build:
                measurements.append(build.measure("predict", words[:MEASURED_ROWS]))
        gcc, clang = measurements
        targets_met[f"{title} on {core}: the C equals the twin"] = all(
            np.array_equal(m.outputs, results["predict"][:MEASURED_ROWS]) for m in measurements
        )
        baseline, target = BASELINES.get((name, core), (None, None))
        if target:
            targets_met[f"{title} on {core}: at most {target:,} cycles"] = (
                gcc.worst_cycles <= target
            )
        if target and name == "mlp":
            targets_met[f"{title} on {core}: flash and error"] = (
                gcc.flash <= MAX_MLP_FLASH and error < MAX_RELATIVE_ERROR
            )
        counts = (gcc.worst_cycles, clang.worst_cycles, gcc.flash)
        speed_up = f"{baseline / gcc.worst_cycles:.2f}x" if baseline else ""
        yield [title, core, *(f"{count:,}" for count in counts), f"{error:.3%}", speed_up]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    warnings.simplefilter("ignore")
    targets_met: dict[str, bool] = {}
    lines = [line for name in parser.parse_args().cases for line in measure_case(name, targets_met)]
    print_table(["Network", "core", "GCC", "Clang", "flash", "error", "over CMSIS-NN"], lines)
    print()
    report_targets(targets_met)


if __name__ == "__main__":
    main()
