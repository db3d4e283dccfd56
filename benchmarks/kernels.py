"""MLP, kNN and SVR on cortex-m4f, against emlearn and m2cgen: arm-none-eabi-gcc -O2."""

import argparse
import contextlib
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import tessr_codegen
from benchmarks.datasets import load_dataset
from benchmarks.method_tables import report_targets
from tessr_codegen.cli.output import print_table
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.learn.estimators import subsample_indices
from tessr_codegen.targets.build import Build, measure
from tessr_codegen.targets.calls import Call, create_entry_calls
from tessr_codegen.targets.toolchain import find_toolchain

CORE = "cortex-m4f"
ROWS = 20
TARGETS = {"MLP": 2.5, "kNN": 5, "SVR": 40}
# emlearn's kNN takes int16; standardised values times this keep its int32 sums from overflowing.
INT16_SCALE = 500


class StandardisedData(NamedTuple):
    X: Array
    y: Array
    rows: Array


def load_standardised_data(name: str) -> StandardisedData:
    """19 inputs: the diesel data's, or independent normal ones, which are the hardest for kNN."""
    if name == "normal":
        random = np.random.default_rng(0)
        X, rows = random.standard_normal((2000, 19)), random.standard_normal((ROWS, 19))
        y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3:].mean(axis=1)
    else:
        X, rows, y, _ = (part.to_numpy() for part in load_dataset(name).split_train_test())
        scaler, indices = StandardScaler().fit(X), subsample_indices(len(X), 2000)
        X, y, rows = (
            scaler.transform(X[indices]),
            y[indices],
            scaler.transform(rows[subsample_indices(len(rows), ROWS)]),
        )
    return StandardisedData(X, (y - y.mean()) / y.std(), rows.astype(np.float32).astype(np.float64))


def measure_peer(source: str, call: Call, rows: Array, *flags: str) -> Any:
    libraries = ["-lm", "-lc", "-lnosys"]
    sources = {"peer.c": source}
    return measure(sources, call, rows, CORE, cc="gcc", flags=["-fhosted", *flags], libs=libraries)


def measure_tessr(model: Any, rows: Array, entry: str, optimize: str, cc: str | None) -> Any:
    with tempfile.TemporaryDirectory() as directory:
        export_result = tessr_codegen.export(
            model, directory, precision="float32", optimize=optimize
        )
        calls = create_entry_calls(export_result.program, export_result.name)
        with Build(
            [export_result.directory / "model.c"], calls, find_toolchain(CORE, cc, ())
        ) as build:
            return build.measure(entry, rows)


def generate_comparisons(data: StandardisedData) -> Iterator[tuple[str, str, Any, str, str, Any]]:
    """Yield (kind, size, model, entry, peer name, peer measurement) for each model."""
    with np.errstate():  # importing emlearn changes NumPy's error mode
        import emlearn
        import m2cgen
    include = f"-I{emlearn.includedir}"

    def convert_with_peer(model: Any, **options: str) -> Any:
        with (
            tempfile.TemporaryDirectory() as directory,
            contextlib.chdir(directory),
        ):  # it writes ./tmp
            return emlearn.convert(model, **options)

    network = MLPRegressor(hidden_layer_sizes=(32, 16), max_iter=60, random_state=0)
    network.fit(data.X, data.y)
    source = convert_with_peer(network, method="loadable", return_type="regressor").save(name="net")
    source += "\nvoid run(const float *x, float *y) { y[0] = eml_net_regress1(&net, x, 19); }"
    measurement = measure_peer(source, Call("run", Type.F32, Type.F32), data.rows, include)
    yield "MLP", "19-32-16-1", network, "predict", "emlearn", measurement

    indices = subsample_indices(len(data.X), 500)
    classes = np.digitize(data.y[indices], np.quantile(data.y, [1 / 3, 2 / 3]))
    integer_rows = np.rint(data.X[indices] * INT16_SCALE).astype(np.int16)
    source = convert_with_peer(KNeighborsClassifier().fit(integer_rows, classes)).save(name="knn")
    source += """
        static EmlNeighborsDistanceItem distances[500];
        void run(const int16_t *x, int16_t *y)
        { eml_neighbors_predict(&knn, x, 19, distances, 500, y); }
    """
    measurement = measure_peer(
        source, Call("run", Type.I16, Type.I16), np.rint(data.rows * INT16_SCALE), include
    )
    model = KNeighborsClassifier().fit(data.X[indices], classes)
    yield "kNN", "5 of 500 x 19", model, "classify", "emlearn (int16)", measurement

    indices = subsample_indices(len(data.X), 176)
    svr = SVR(epsilon=0, C=1).fit(data.X[indices], data.y[indices])
    call = Call(
        "score", Type.F64, Type.F64, 1, "double score(double *);", "y[0] = score((double *)x);"
    )
    measurement = measure_peer(m2cgen.export_to_c(svr), call, data.rows)
    yield "SVR", f"RBF, {len(svr.support_)} x 19", svr, "predict", "m2cgen (double)", measurement


def format_row(name: str, measurement: Any, expected: Array, peer_cycles: float) -> list[str]:
    error = np.abs(measurement.outputs.ravel() - expected).max()
    counts = (measurement.mean_cycles, measurement.worst_cycles, measurement.flash)
    return [
        name,
        *(f"{n:,.0f}" for n in counts),
        f"{peer_cycles / measurement.mean_cycles:.1f}x",
        f"{error:.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", nargs="+", default=["diesel", "normal"], choices=["diesel", "normal"]
    )
    warnings.simplefilter("ignore")
    targets_met = {}
    for name in parser.parse_args().data:
        data = load_standardised_data(name)
        for kind, size, model, entry, peer_name, peer_measurement in generate_comparisons(data):
            expected = model.predict(data.rows)
            builds = {
                "ours, speed": measure_tessr(model, data.rows, entry, "speed", "gcc"),
                "ours, size": measure_tessr(model, data.rows, entry, "size", "gcc"),
                "ours, speed, Clang": measure_tessr(model, data.rows, entry, "speed", None),
            }
            lines = [
                format_row(n, m, expected, peer_measurement.mean_cycles)
                for n, m in {peer_name: peer_measurement, **builds}.items()
            ]
            print_table(
                [f"{kind} {size}, {name}", "cycles", "worst", "flash", "speed-up", "error"], lines
            )
            print(flush=True)
            is_fast_enough = (
                peer_measurement.mean_cycles / builds["ours, speed"].mean_cycles >= TARGETS[kind]
            )
            is_accurate = all(
                np.allclose(b.outputs.ravel(), expected, atol=1e-4) for b in builds.values()
            )
            targets_met[f"{kind} {TARGETS[kind]}x fewer cycles than {peer_name}, {name}"] = (
                is_fast_enough and is_accurate
            )
    report_targets(targets_met)


if __name__ == "__main__":
    main()
