"""The effect of one more engine on a default fit: python -m benchmarks.default_engines str

Both fits get the same evaluations and at most 30 operations. The test rows take no part in the
decision: the fits use the first three quarters of the training rows, and are scored on the rest.
"""

import argparse
from statistics import geometric_mean

import numpy as np
from sklearn.metrics import root_mean_squared_error

from benchmarks.nine_engines import load_split, measure_cpu_seconds
from tessr_codegen import TessrRegressor
from tessr_codegen.learn.tessr.engines import DEFAULT_ENGINES, ENGINES

DATASETS = ("diesel", "tower", "gas_turbine", "power_plant", "turbo")


def score_engines(engines, name, seed, evaluations):
    """Return the validation RMSE and the CPU seconds of one fit."""
    X, _, y, _ = load_split(name)
    row_count = len(y) * 3 // 4
    model = TessrRegressor(
        engines=engines, max_ops=30, evaluations=evaluations, random_state=seed, n_jobs=1
    )
    _, seconds = measure_cpu_seconds(model.fit, X[:row_count], y[:row_count])
    return root_mean_squared_error(y[row_count:], model.predict(X[row_count:])), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument("--evaluations", type=int, default=20_000)
    parser.add_argument("--seeds", type=int, default=2)
    options, ratios = parser.parse_args(), []
    print(f"table | seed | RMSE without {options.engine} | with | CPU s without | with")
    for seed in range(options.seeds):
        for name in DATASETS:
            baseline, extended = (
                score_engines(
                    [key for key in DEFAULT_ENGINES if key != options.engine] + added,
                    name,
                    seed,
                    options.evaluations,
                )
                for added in ([], [options.engine])
            )
            ratios.append(np.divide(extended, baseline))
            values = np.column_stack([baseline, extended]).flat
            print(name, seed, *(f"{value:.4g}" for value in values), sep=" | ", flush=True)
    errors, seconds = np.transpose(ratios)
    print(f"RMSE: {geometric_mean(errors):.3f} times, lower in {sum(errors < 1)} of {len(errors)}")
    print(f"CPU time: {geometric_mean(seconds):.2f} times")


if __name__ == "__main__":
    main()
