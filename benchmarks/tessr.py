"""TESSR against LightGBM and Operon: python -m benchmarks.tessr [--parts budget accuracy ...]

TESSR runs on a budget of evaluations, so that the machine's load does not matter. Operon then gets
all the CPU time that TESSR took, workers' start-up included. Its front goes through the same refit,
validation and guards. One front serves both caps. `time` and `memory` run only when named.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from lightgbm import LGBMRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.preprocessing import StandardScaler

from benchmarks import datasets
from benchmarks.engine_equations import EquationCase
from benchmarks.equations import measure_ccode
from benchmarks.method_tables import report_targets
from tessr_codegen import TessrRegressor
from tessr_codegen.data.simulation import TARGET, simulate_turbo_diesel
from tessr_codegen.expressions.columns import create_numbered_names, name_columns
from tessr_codegen.expressions.equations import Equations
from tessr_codegen.expressions.printer import format_equations
from tessr_codegen.ir.interpreter import evaluate_program
from tessr_codegen.ir.types import Type
from tessr_codegen.learn.tessr import pareto_front
from tessr_codegen.learn.tessr.complexity import Complexity
from tessr_codegen.learn.tessr.engines import operon
from tessr_codegen.learn.tessr.guards import Envelope
from tessr_codegen.learn.tessr.noise import run_noise_test
from tessr_codegen.learn.tessr.overfitting import add_extrapolation_error
from tessr_codegen.learn.tessr.search.stages import SampleScaler
from tessr_codegen.learn.tessr.search.strategies import SearchPlan, cross_fronts
from tessr_codegen.learn.tessr.training_data import prepare_training_data
from tessr_codegen.learn.tessr.workers.task import Budget, SearchTask
from tessr_codegen.targets.programs import build_program
from tessr_codegen.transforms.options import CompileOptions

DATA = ("diesel", "tower", "gas_turbine", "power_plant")
OPERATION_LIMITS = (15, 30)
CORE = "cortex-m4f"
BUDGET = {"max_cycles": 900, "max_flash": 6000}
MAIN_INPUTS = {
    "diesel": "APS_EngineSpeed_TS",
    "tower": "x6",
    "gas_turbine": "AT",
    "power_plant": "AT",
}


def get_cpu_seconds() -> float:
    return sum(os.times()[:4])


def predict_entry(row, X):
    return evaluate_program(row.sensor.compile_for_target(), X, ["predict"])["predict"][:, 0]


def select_best_within(rows, max_ops):
    return rows[pareto_front.choose_within_limits(rows, max_ops, None)]


def fit_baselines(X, y, seconds, seed, outcomes):
    """Return the front of Operon alone, and of the paper's crossover if there are `outcomes`."""
    training_data = prepare_training_data(X, y, create_numbered_names(X.shape[1]), "y")
    scaling, complexity = (
        SampleScaler(training_data.search_sample),
        Complexity(max(OPERATION_LIMITS)),
    )
    plan = SearchPlan(
        training_data, Envelope.from_training_data(training_data), (), (), max(OPERATION_LIMITS)
    )
    budget = Budget(seconds, clock=time.process_time).start()
    with np.errstate(all="ignore"):
        *_, scaled_trees = operon.search(
            SearchTask(scaling.scale_sample(), budget, seed, complexity)
        )
        operon_trees = scaling.unscale_trees(scaled_trees)
        others = [outcome.trees for outcome in outcomes if outcome.name != "operon"]
        evaluated = add_extrapolation_error(
            plan.create_mean_entry() + plan.validate_trees(operon_trees),
            training_data.search_sample,
        )
        fronts = {"operon": pareto_front.select_pareto_entries(evaluated)}
        if outcomes:
            crossed = cross_fronts(plan, [operon_trees, *others], complexity)
            fronts["paper"] = pareto_front.select_pareto_entries(crossed)
        return fronts


def measure_ccode_cycles(row, X):
    """Return the modelled cycles of SymPy's C for the equation, without guards."""
    inputs, names = row.sensor.inputs, [feature.name for feature in row.sensor.features]
    text = format_equations(Equations.from_term(name_columns(row.sensor.tree, names), inputs))
    return measure_ccode(EquationCase(name="operon", text=text, rows=X), CORE, Type.F32).cycles


def measure_tessr_cycles(row, X):
    options = CompileOptions(target=CORE)
    with build_program(row.sensor.compile_for_target(CORE), options, cc="gcc") as build:
        return build.measure("predict", X[:100].astype(np.float32)).mean_cycles


def split_by_time(name):
    return tuple(part.to_numpy() for part in datasets.load_dataset(name).split_train_test())


def split_by_region(name):
    """Train within the main input's 10th to 90th percentiles, and test on later rows outside."""
    X, X_test, y, y_test = datasets.load_dataset(name).split_train_test()
    limits = X[MAIN_INPUTS[name]].quantile([0.1, 0.9])
    train, test = X[MAIN_INPUTS[name]].between(*limits), ~X_test[MAIN_INPUTS[name]].between(*limits)
    return tuple(part.to_numpy() for part in (X[train], X_test[test], y[train], y_test[test]))


def fit_with_baselines(X, y, seed, options, has_crossover=False):
    """Return the fronts of TESSR and of its baselines, and the CPU seconds that each search got."""
    start = get_cpu_seconds()
    model = TessrRegressor(
        max_ops=max(OPERATION_LIMITS), evaluations=options.evaluations, random_state=seed, n_jobs=1
    ).fit(X, y)
    seconds = get_cpu_seconds() - start
    outcomes = model.engines_ if has_crossover else ()
    return {"tessr": model.front_} | fit_baselines(X, y, seconds, seed, outcomes), seconds


def run_comparison(name, seed, options, split):
    X, X_test, y, y_test = split(name)
    fronts, seconds = fit_with_baselines(X, y, seed, options, split is split_by_time)
    return {"CPU s": seconds} | {
        f"{key} {max_ops}": root_mean_squared_error(
            y_test, predict_entry(select_best_within(rows, max_ops), X_test)
        )
        for max_ops in OPERATION_LIMITS
        for key, rows in fronts.items()
    }


def compute_medians(options, run):
    """Call `run(name, seed)` for each table and seed; print and return the medians by table."""
    results = {name: [] for name in options.data}
    for seed in range(options.seeds):
        for name, runs in results.items():
            runs.append(run(name, seed))
            print(name, seed, {key: round(float(v), 3) for key, v in runs[-1].items()}, flush=True)
    medians = {
        name: {key: median(result[key] for result in runs) for key in runs[0]}
        for name, runs in results.items()
    }
    print("\nmedians | " + " | ".join(medians[options.data[0]]))
    for name, row in medians.items():
        print(name, *(f"{value:.4g}" for value in row.values()), sep=" | ", flush=True)
    return medians


def compute_ratios(medians, key, baseline):
    return [row[key] / row[baseline] for row in medians.values()]


def benchmark_accuracy(options):
    medians = compute_medians(
        options, partial(run_comparison, options=options, split=split_by_time)
    )
    targets = {}
    for max_ops in OPERATION_LIMITS:
        mean, paper = (
            geometric_mean(compute_ratios(medians, f"{key} {max_ops}", f"operon {max_ops}"))
            for key in ("tessr", "paper")
        )
        print(f"{max_ops} operations, the paper's crossover: {paper:.3f} of Operon's")
        targets[f"{max_ops} operations: RMSE {mean:.3f} of Operon's (0.95)"] = mean <= 0.95
    return targets


def benchmark_regions(options):
    medians = compute_medians(
        options, partial(run_comparison, options=options, split=split_by_region)
    )
    targets = {}
    for max_ops in OPERATION_LIMITS:
        worst = max(compute_ratios(medians, f"tessr {max_ops}", f"operon {max_ops}"))
        title = f"{max_ops} operations, outer regions: at worst {worst:.3f} of Operon's (1.15)"
        targets[title] = worst <= 1.15
    return targets


def benchmark_cycles(options):
    def compare_cycles(name, seed):
        X, X_test, y, y_test = split_by_time(name)

        def compute_rmse(row):
            return root_mean_squared_error(y_test, predict_entry(row, X_test))

        baseline = fit_with_baselines(X, y, seed, options)[0]["operon"][-1]
        model = TessrRegressor(target=CORE, evaluations=options.evaluations, random_state=seed)
        rows, baseline_rmse = model.fit(X, y).front_, compute_rmse(baseline)
        equal = next((row for row in rows if compute_rmse(row) <= baseline_rmse), None)
        return {
            "ccode": measure_ccode_cycles(baseline, X_test),
            "own": measure_tessr_cycles(equal, X_test) if equal else np.inf,
        }

    ratios = compute_ratios(compute_medians(options, compare_cycles), "own", "ccode")
    return {
        f"{name}, at equal RMSE: {ratio:.2f} of ccode's modelled cycles (0.5)": ratio <= 0.5
        for name, ratio in zip(options.data, ratios, strict=True)
    }


def benchmark_budget(options):
    def fit_within_budget(name, seed):
        X, X_test, y, y_test = split_by_time(name)
        start = get_cpu_seconds()
        model = TessrRegressor(
            **BUDGET, evaluations=options.evaluations, random_state=seed, n_jobs=1
        ).fit(X, y)
        seconds, chosen = get_cpu_seconds() - start, model.front_[model.chosen_]
        lightgbm = LGBMRegressor(verbosity=-1, n_jobs=1, random_state=seed).fit(X, y)
        return {
            "tessr": root_mean_squared_error(y_test, model.predict(X_test)),
            "lightgbm": root_mean_squared_error(y_test, lightgbm.predict(X_test)),
            "cycles": chosen.cycles,
            "flash": chosen.flash,
            "CPU s": seconds,
        }

    ratios = compute_ratios(compute_medians(options, fit_within_budget), "tessr", "lightgbm")
    mean = geometric_mean(ratios)
    return {f"900 cycles and 6 kB: RMSE {mean:.3f} of LightGBM's (0.82)": mean <= 0.82}


def benchmark_references(options):
    """Models without a budget, for scale."""
    from interpret.glassbox import ExplainableBoostingRegressor

    def fit_references(name, seed):
        X, X_test, y, y_test = split_by_time(name)
        boosting = ExplainableBoostingRegressor(outer_bags=1, n_jobs=1, random_state=seed)
        predictions = {
            "Gaussian process": predict_gaussian_process(X, y, X_test, seed),
            "boosting machine": boosting.fit(X, y).predict(X_test),
        }
        return {key: root_mean_squared_error(y_test, value) for key, value in predictions.items()}

    compute_medians(options, fit_references)
    return {}


def predict_gaussian_process(X, y, X_test, seed):
    """Fit a length scale for each input on 400 rows, and condition on 3,000."""
    scaler, order = StandardScaler().fit(X), np.random.default_rng(seed).permutation(len(y))
    X, X_test = scaler.transform(X), scaler.transform(X_test)
    kernel = 1.0 * Matern(np.full(X.shape[1], 3.0), (0.1, 1e3), nu=2.5) + WhiteKernel(0.05)
    process = GaussianProcessRegressor(kernel, normalize_y=True)
    with warnings.catch_warnings(action="ignore"):  # an unused input's scale reaches its bound
        process.set_params(kernel=process.fit(X[order[:400]], y[order[:400]]).kernel_)
    return process.set_params(optimizer=None).fit(X[order[:3000]], y[order[:3000]]).predict(X_test)


def fit_each_seed(options, X, y, **parameters):
    for seed in range(options.seeds):
        estimator = TessrRegressor(evaluations=options.evaluations, random_state=seed, **parameters)
        yield estimator.fit(X, y)


def benchmark_noise(options):
    X = simulate_turbo_diesel()
    y, half = X.pop(TARGET), len(X) // 2
    scores = [
        [r2_score(y[half:], model.predict(X[half:]))]
        + [level.r2 for level in run_noise_test(model.predict, X[half:], y[half:])]
        for model in fit_each_seed(options, X[:half], y[:half])
    ]
    print("simulated turbo, R² without noise and at 30, 20, 10 dB:", np.round(scores, 4), sep="\n")
    worst = median(row[-1] for row in scores)
    return {f"R² {worst:.3f} at 10 dB (above 0)": worst > 0}


def benchmark_extrapolation(options):
    X, X_test, y, y_test = datasets.load_dataset("diesel_urban").split_train_test()
    scores = [r2_score(y_test, model.predict(X_test)) for model in fit_each_seed(options, X, y)]
    return {f"diesel, WHTC to urban: R² {np.round(scores, 3)} (above 0)": min(scores) > 0}


def fit_from_the_command_line(copies, *arguments):
    """Run `tessr fit`; return the elapsed seconds and the peak memory of a process in GB."""
    with tempfile.TemporaryDirectory() as directory:
        log = Path(directory, "log.csv")
        header, body = simulate_turbo_diesel().to_csv(index=False).split("\n", 1)
        log.write_text(f"{header}\n{body * copies}")
        command = ["fit", log, "--predict", TARGET, "-o", Path(directory, "model.json"), *arguments]
        start = time.monotonic()
        subprocess.run([sys.executable, "-m", "tessr_codegen", *command], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return time.monotonic() - start, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def benchmark_time(_):
    seconds, _ = fit_from_the_command_line(1)
    return {f"defaults on 17,500 x 7: {seconds:.0f} s elapsed (60)": seconds <= 60}


def benchmark_memory(options):
    _, peak = fit_from_the_command_line(58, "--evaluations", str(options.evaluations))
    return {f"1,015,000 rows: {peak:.2f} GB in the largest process (2)": peak < 2}


PARTS = {
    "budget": benchmark_budget,
    "references": benchmark_references,
    "accuracy": benchmark_accuracy,
    "regions": benchmark_regions,
    "cycles": benchmark_cycles,
    "noise": benchmark_noise,
    "extrapolation": benchmark_extrapolation,
    "time": benchmark_time,
    "memory": benchmark_memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS)[:-2])
    parser.add_argument("--evaluations", type=int, default=150_000, help="about the default 40 s")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data", nargs="+", choices=DATA, default=DATA)
    options = parser.parse_args()
    report_targets(
        {k: is_met for part in options.parts for k, is_met in PARTS[part](options).items()}
    )


if __name__ == "__main__":
    main()
