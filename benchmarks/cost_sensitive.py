"""Cost-sensitive LightGBM on the Scania subsets. Nothing is tuned on the test file."""

import time

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier

from benchmarks import datasets
from benchmarks.method_tables import measure_on_target, parse_arguments, report_targets
from tessr_codegen import CostSensitiveLGBMClassifier


def main():
    options = parse_arguments(__doc__, ["scania"], 5)
    X, X_test, y, y_test = datasets.load_dataset("scania").split_train_test()
    faults = (y_test == "pos").to_numpy()

    def evaluate_model(model):
        start_time = time.process_time()
        alarms = model.fit(X, y).predict(X_test) == "pos"
        false_alarms, misses = np.sum(alarms & ~faults), np.sum(~alarms & faults)
        return {
            "cost": 10 * false_alarms + 500 * misses,
            "recall": alarms[faults].mean(),
            "false alarms": false_alarms,
            "misses": misses,
            "CPU s": time.process_time() - start_time,
        }

    models = {
        f"seed {seed}": CostSensitiveLGBMClassifier(10, 500, random_state=seed)
        for seed in range(options.runs)
    }
    table = pd.DataFrame({name: evaluate_model(model) for name, model in models.items()}).T
    median = table.loc["median"] = table.median()
    # The first trial of the paper's preset is the paper's result: weight 57, L1 0.001.
    paper = CostSensitiveLGBMClassifier(10, 500, preset="paper", n_trials=1)
    table.loc["the paper's settings"] = evaluate_model(paper)
    table.loc["plain LightGBM"] = evaluate_model(LGBMClassifier(verbosity=-1, n_jobs=1))
    print(table.round(3).to_string(), flush=True)
    rows = X_test[:300]
    target_costs = {
        name: measure_on_target(m, rows, "predict", optimize="size") for name, m in models.items()
    }
    for name, target_cost in target_costs.items():
        print(f"{name}, exact, size: {target_cost}; {models[name].best_params_}")
    for precision in ("exact", "float32"):
        target_cost = measure_on_target(models["seed 0"], rows, "predict", precision=precision)
        print(f"seed 0, {precision}, speed: {target_cost}")
    report_targets(
        {
            "median cost at most 5,500": median["cost"] <= 5500,
            "median recall at least 0.95": median["recall"] >= 0.95,
            "a fit within two minutes": table["CPU s"].max() <= 120,
            "at most 32 kB of flash when optimised for size": max(
                target_cost.flash for target_cost in target_costs.values()
            )
            <= 32_000,
        }
    )


if __name__ == "__main__":
    main()
