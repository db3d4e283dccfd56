"""Dynamic soft sensors against LightGBM and a GRU: python -m benchmarks.dynamic [--parts ...]

Each fit is the `tessr fit` command in its own process, limited by elapsed time, so the load and the
CPU time that it received are printed. With --directory, each finished measurement is kept there
and not repeated; use an empty directory for new figures.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from scipy.signal import lfilter

import tessr_codegen
from benchmarks import datasets
from benchmarks.method_tables import report_targets

ENGINE_INPUTS = ["speed", "load", "lambda", "ignition", "fuel_cutoff"]
ENGINE_OUTPUTS = ["nox", "t_manifold", "t_catalyst", "hc"]
MIN_PROCESS_R2 = {"debutanizer": 0.5, "sru": 0.8}
MAX_CYCLES, SECONDS = 1500, 60
BASELINE_LAGS = (1, 2, 4, 8, 16, 32)
BASELINE_TIME_CONSTANTS = (4, 16, 64, 256, 1024)
GRU_UPDATES, GRU_STREAMS, GRU_WINDOW = 1200, 64, 100


@dataclass(frozen=True)
class Case:
    name: str
    target: str
    inputs: list[str]
    files: list[Path]
    test_files: list[Path]
    """If empty, the last 30% of the one file are the test rows."""

    @classmethod
    def from_name(cls, name):
        if name in ENGINE_OUTPUTS:
            directory = datasets.get_data_path("gasoline_engine")
            train, test = (
                sorted((directory / part).glob("*.csv.xz")) for part in ("train", "test")
            )
            return cls(name, name, ENGINE_INPUTS, train, test)
        source = datasets.SOURCES[name]
        inputs = list(datasets.load_dataset(name).X.columns)
        return cls(name, source.target, inputs, [datasets.get_data_path(source.file)], [])

    def read_runs(self):
        """Return the training and test runs. A test run may have NaN targets as history."""
        runs = [pd.read_csv(path) for path in self.files]
        if self.test_files:
            return runs, [pd.read_csv(path) for path in self.test_files]
        (log,) = runs
        train_count = len(datasets.load_dataset(self.name).train)
        masked = log.assign(**{self.target: log[self.target].where(log.index >= train_count)})
        return [log[:train_count]], [masked]

    def compute_test_rmse(self, predictions):
        measured = pd.concat(self.read_runs()[1])[self.target].to_numpy()
        return float(np.sqrt(np.nanmean((predictions - measured) ** 2)))


def measure_once(options, key, measure):
    path = options.directory / f"{key}.result.json"
    if not path.exists():
        path.write_text(json.dumps(measure()))
    result = json.loads(path.read_text())
    print(key, *(f"{name}={value:.4g}" for name, value in result.items()), flush=True)
    return result


def run_fit(case, seed, model_path, evaluations=None):
    budget = f"--evaluations={evaluations}" if evaluations else f"--seconds={SECONDS}"
    split = [f"--test={path}" for path in case.test_files] or ["--holdout=0.3"]
    command = [sys.executable, "-m", "tessr_codegen", "fit", *case.files, *split]
    command += ["--predict", case.target, "--inputs", ",".join(case.inputs), "--lags"]
    command += [f"--max-cycles={MAX_CYCLES}", budget, f"--seed={seed}"]
    start_time = time.monotonic()
    with subprocess.Popen(
        [*command, "-o", model_path, "--json"], stdout=subprocess.PIPE
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"the fit of {case.name} failed")
    result = json.loads(output)
    return {
        "rmse": result["test"]["rmse"],
        "r2": result["test"]["r2"],
        "cycles": result["front"][result["chosen"]]["cycles"],
        "seconds": time.monotonic() - start_time,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "load": os.getloadavg()[0],
        "peak_gb": usage.ru_maxrss * 1024 / 1e9,
    }


def measure_fits(options, case):
    return [
        measure_once(
            options,
            f"{case.name}-{seed}",
            lambda seed=seed: run_fit(
                case, seed, options.directory / f"{case.name}-{seed}.json", options.evaluations
            ),
        )
        for seed in options.seeds
    ]


def fit_baseline(case):
    """Default LightGBM on the inputs, their lags and their low-pass filters."""

    def compute_features(run):
        rows, indices = run[case.inputs].to_numpy(), np.arange(len(run))
        lags = [rows[np.maximum(indices - lag, 0)] for lag in BASELINE_LAGS]
        filters = [
            lfilter([1 / tau], [1, 1 / tau - 1], rows - rows[0], axis=0) + rows[0]
            for tau in BASELINE_TIME_CONSTANTS
        ]
        return np.hstack([rows, *lags, *filters])

    train, test = case.read_runs()
    model = LGBMRegressor(verbosity=-1, n_jobs=1)
    model.fit(np.vstack(list(map(compute_features, train))), pd.concat(train)[case.target])
    predictions = model.booster_.predict(np.vstack(list(map(compute_features, test))))
    return {"rmse": case.compute_test_rmse(predictions)}


def select_gru_size(directory):
    """Return the widest GRU on the engine's inputs that is within MAX_CYCLES in float32."""
    from tests.support.onnx_graphs import GraphBuilder

    for unit_count in range(8, 1, -1):
        graph, input_count = GraphBuilder(["time", 1, len(ENGINE_INPUTS)]), len(ENGINE_INPUTS)
        cell = graph.add_recurrent("GRU", "x", input_count, unit_count, linear_before_reset=1)
        graph.add_dense(cell, unit_count, 1)
        path = directory / f"gru-{unit_count}"
        tessr_codegen.export(graph.build_model(), path, precision="float32", target="cortex-m4f")
        if (cycles := tessr_codegen.bench(path).cores[0].worst_cycles) <= MAX_CYCLES:
            return {"units": unit_count, "cycles": cycles}
    raise SystemExit(f"no GRU is within {MAX_CYCLES} cycles")


def fit_gru(case, unit_count):
    """Adam with truncated backpropagation, on parallel streams that each keep their state."""
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)
    train, test = case.read_runs()
    columns = [*case.inputs, case.target]
    runs = [
        run[columns].to_numpy(np.float32)[: len(run) // GRU_WINDOW * GRU_WINDOW] for run in train
    ]
    windows = torch.from_numpy(np.concatenate(runs)).reshape(-1, GRU_WINDOW, len(columns))
    continues_run = torch.from_numpy(
        np.concatenate([np.arange(len(run) // GRU_WINDOW) > 0 for run in runs])
    )
    cell, head = (
        torch.nn.GRU(len(case.inputs), unit_count, batch_first=True),
        torch.nn.Linear(unit_count, 1),
    )
    with torch.no_grad():  # time constants from 2 to 400 rows
        cell.bias_hh_l0[unit_count : 2 * unit_count] = torch.linspace(0, 6, unit_count)
    parameters = [*cell.parameters(), *head.parameters()]
    optimizer = torch.optim.Adam(parameters)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.03, total_steps=GRU_UPDATES)
    positions = torch.arange(GRU_STREAMS) * len(windows) // GRU_STREAMS
    state, start_time = torch.zeros(1, GRU_STREAMS, unit_count), time.process_time()
    for update in range(GRU_UPDATES):
        indices = (positions + update) % len(windows)
        batch = windows[indices]
        hidden, state = cell(batch[..., :-1], state.detach() * continues_run[indices][:, None])
        optimizer.zero_grad()
        (head(hidden)[..., 0] - batch[..., -1]).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        inputs = (torch.tensor(run[case.inputs].to_numpy(np.float32)) for run in test)
        predictions = torch.cat([head(cell(rows)[0])[:, 0] for rows in inputs]).numpy()
    return {
        "rmse": case.compute_test_rmse(predictions),
        "cpu_seconds": time.process_time() - start_time,
    }


def benchmark_accuracy(options):
    ratios, targets = {}, {}
    for case in map(Case.from_name, options.data):
        fits = measure_fits(options, case)
        baseline = measure_once(options, f"{case.name}-baseline", lambda c=case: fit_baseline(c))
        if case.name in MIN_PROCESS_R2:
            r2, minimum = median(fit["r2"] for fit in fits), MIN_PROCESS_R2[case.name]
            targets[f"{case.name}: R² {r2:.3f} ({minimum})"] = r2 >= minimum
        else:
            ratio = ratios[case.name] = median(fit["rmse"] for fit in fits) / baseline["rmse"]
            targets[f"{case.name}: RMSE {ratio:.3f} of the baseline's (1.0)"] = ratio <= 1
    if len(ratios) == len(ENGINE_OUTPUTS):
        mean = geometric_mean(ratios.values())
        targets[f"geometric mean: {mean:.3f} of the baseline's (0.65)"] = mean <= 0.65
    return targets


def benchmark_gru(options):
    unit_count = measure_once(options, "gru", lambda: select_gru_size(options.directory))["units"]
    for case in (Case.from_name(name) for name in options.data if name in ENGINE_OUTPUTS):
        measure_once(options, f"{case.name}-gru", lambda case=case: fit_gru(case, unit_count))
    return {}


def verify_export(case, model_path, precision, core):
    directory, files = model_path.with_suffix(f".{precision}"), case.test_files or case.files
    ranges = {"data": case.files} if precision == "fixed" else {}
    tessr_codegen.export(
        model_path, directory, name="sensor", precision=precision, target=core, **ranges
    )
    return {
        "passed": tessr_codegen.verify(directory, target=[core], data=files).passed,
        "rmse": case.compute_test_rmse(tessr_codegen.predict(directory, files).prediction),
        "cycles": tessr_codegen.bench(directory).cores[0].worst_cycles,
    }


def benchmark_exports(options):
    targets = {}
    for case in map(Case.from_name, options.data):
        measure_fits(options, case)
        for key in (f"{case.name}-{seed}" for seed in options.seeds):
            single, fixed = (
                measure_once(
                    options,
                    f"{key}-{precision}",
                    partial(
                        verify_export, case, options.directory / f"{key}.json", precision, core
                    ),
                )
                for precision, core in (("float32", "cortex-m4f"), ("fixed", "cortex-m0plus"))
            )
            change = fixed["rmse"] / single["rmse"] - 1
            targets[f"{key} verifies, and fixed point changes its RMSE by {change:+.3%} (1%)"] = (
                single["passed"] and fixed["passed"] and abs(change) <= 0.01
            )
    return targets


def benchmark_scale(options):
    """A million rows in 100 files: windows of the engine's training runs, with added noise."""

    def fit_million_rows():
        engine, rng = Case.from_name("t_manifold"), np.random.default_rng(0)
        runs, paths = engine.read_runs()[0], []
        for index in range(100):
            run = runs[index % len(runs)][:10_000][["time", *engine.inputs, engine.target]].copy()
            run.iloc[:, 1:] += rng.normal(0, 0.01, (len(run), len(run.columns) - 1))
            paths.append(options.directory / f"run_{index:03}.csv")
            run.round(3).to_csv(paths[-1], index=False)
        return run_fit(replace(engine, files=paths), 0, options.directory / "million.json")

    result = measure_once(options, "million", fit_million_rows)
    seconds, gigabytes = result["seconds"], result["peak_gb"]
    return {
        f"a million rows: {seconds:.0f} s ({SECONDS} s, within 25%)": seconds <= 1.25 * SECONDS,
        f"a million rows: {gigabytes:.2f} GB (2)": gigabytes <= 2,
    }


PARTS = {
    "accuracy": benchmark_accuracy,
    "gru": benchmark_gru,
    "exports": benchmark_exports,
    "scale": benchmark_scale,
}


def main():
    names = [*ENGINE_OUTPUTS, *MIN_PROCESS_R2]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    parser.add_argument("--data", nargs="+", default=names, choices=names)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--evaluations", type=int, help="a budget that ignores the load")
    parser.add_argument("--directory", type=Path)
    options, targets = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        options.directory = options.directory or Path(temporary_directory)
        options.directory.mkdir(parents=True, exist_ok=True)
        for part in options.parts:
            targets |= PARTS[part](options)
    report_targets(targets)


if __name__ == "__main__":
    main()
