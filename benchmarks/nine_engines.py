"""The TESSR paper's table, nine engines and their crossover: python -m benchmarks.nine_engines

Each engine gets the same number of evaluations, and its CPU time includes its worker's start-up.
A row is the equation that TOPSIS chooses from a front, as with `--search paper`. All nine engines
must be installed; docs/tessr.md says how.
"""

import argparse
import os

import numpy as np
from sklearn.metrics import r2_score, root_mean_squared_error

from benchmarks import datasets
from benchmarks.method_tables import report_targets
from tessr_codegen.data.simulation import TARGET, simulate_turbo_diesel
from tessr_codegen.expressions.columns import create_numbered_names
from tessr_codegen.expressions.simplifier import simplify_tree
from tessr_codegen.ir.interpreter import evaluate_program
from tessr_codegen.learn.tessr import pareto_front
from tessr_codegen.learn.tessr.complexity import Complexity
from tessr_codegen.learn.tessr.engines import ENGINES
from tessr_codegen.learn.tessr.front_search import DEFAULT_MAX_OPS
from tessr_codegen.learn.tessr.guards import Envelope
from tessr_codegen.learn.tessr.search.stages import SampleScaler
from tessr_codegen.learn.tessr.search.strategies import SearchPlan, cross_fronts
from tessr_codegen.learn.tessr.search.term_pool import fit_weighted_sum
from tessr_codegen.learn.tessr.training_data import prepare_training_data
from tessr_codegen.learn.tessr.workers.runner import Interruption, run_engine
from tessr_codegen.learn.tessr.workers.task import Budget, SearchTask

DATASETS = ("diesel", "turbo")
COMPLEXITY = Complexity(DEFAULT_MAX_OPS)


def load_split(name):
    """Return the training inputs, test inputs, training target and test target."""
    if name != "turbo":
        return [part.to_numpy() for part in datasets.load_dataset(name).split()]
    table = simulate_turbo_diesel()
    target, half = table.pop(TARGET).to_numpy(), len(table) // 2
    return [*np.split(table.to_numpy(), [half]), *np.split(target, [half])]


def measure_cpu_seconds(function, *arguments):
    """Return the function's result, and its CPU time with that of its child processes."""
    start = sum(os.times()[:4])
    return function(*arguments), sum(os.times()[:4]) - start


def search_with_engine(engine, sample, options):
    """Return the engine's status, its trees and its CPU seconds."""
    scaler, budget = SampleScaler(sample), Budget(evaluations=options.evaluations)
    task = SearchTask(scaler.scale_sample(), budget, options.seed, COMPLEXITY)
    result, seconds = measure_cpu_seconds(run_engine, engine, task, Interruption())
    return f"{result.status} {result.detail}".strip(), scaler.unscale_trees(result.trees), seconds


def print_table(name, options):
    """Return the names of the engines that did not finish with a valid equation."""
    X, X_test, y, y_test = load_split(name)
    training_data = prepare_training_data(X, y, create_numbered_names(X.shape[1]), "y")
    plan = SearchPlan(training_data, Envelope.from_training_data(training_data), (), ())

    def print_row(label, entries, seconds):
        front = pareto_front.select_pareto_entries(entries)
        entry = front[pareto_front.choose_by_topsis(front, plan.accuracy_weight, plan.topsis_p)]
        program = entry.sensor.compile_for_target()
        predicted = evaluate_program(program, X_test, ["predict"])["predict"]
        r2, rmse = r2_score(y_test, predicted), root_mean_squared_error(y_test, predicted)
        print(f"{label} | {r2:.4f} | {rmse:.4g} | {entry.operations} | {seconds:.1f}", flush=True)

    print(f"\n{name} | test R² | test RMSE | operations | CPU s")
    fronts, failed = [], []
    for engine in ENGINES.values():
        status, trees, seconds = search_with_engine(engine, training_data.search_sample, options)
        fitted = (simplify_tree(fit_weighted_sum([t], training_data.final_sample)) for t in trees)
        entries = plan.validate_trees(fitted, refit=False)
        if status == "finished" and entries:
            fronts.append(trees)
            print_row(engine.name, entries, seconds)
        else:
            failed.append(engine.name)
            print(f"{engine.name}: {status}; {len(entries)} valid equations", flush=True)
    print_row("crossover", *measure_cpu_seconds(cross_fronts, plan, fronts, COMPLEXITY))
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=DATASETS, default=DATASETS)
    parser.add_argument("--evaluations", type=int, default=5000, help="of each engine")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with np.errstate(all="ignore"):
        failures = {name: print_table(name, options) for name in options.data}
    report_targets(
        {f"{name}: failed engines {failed} (none)": not failed for name, failed in failures.items()}
    )


if __name__ == "__main__":
    main()
