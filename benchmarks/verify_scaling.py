"""CPU time of `verify`, compilers included, for LightGBM models of 100 and of 1,000 trees.

python -m benchmarks.verify_scaling [--forest]
`--forest` measures a default random forest of 1.3 million nodes instead.
"""

import os
import sys
import tempfile

import lightgbm
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestRegressor

import tessr_codegen


def measure_verification(label: str, model: object) -> None:
    with tempfile.TemporaryDirectory() as directory:
        tessr_codegen.export(model, directory, name="model")
        before = os.times()
        result = tessr_codegen.verify(directory)
        after = os.times()
    own_seconds = sum(after[:2]) - sum(before[:2])
    child_seconds = sum(after[2:4]) - sum(before[2:4])
    print(
        f"{label}: {own_seconds + child_seconds:.1f} CPU seconds "
        f"({child_seconds:.1f} in subprocesses), passed {result.passed}, rows {result.rows}, "
        f"{result.leaves_covered} of {result.leaves_reachable} leaves",
        flush=True,
    )


def main() -> None:
    if "--forest" in sys.argv:
        inputs, target = make_friedman1(10_300, 12, noise=0.5, random_state=7)
        measure_verification("forest", RandomForestRegressor(random_state=0).fit(inputs, target))
        return
    inputs, target = make_friedman1(2000, 12, noise=0.5, random_state=7)
    parameters = {"verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(parameters, lightgbm.Dataset(inputs, target), 1000)
    for tree_count in (100, 1000):
        model = lightgbm.Booster(model_str=booster.model_to_string(tree_count))
        measure_verification(f"{tree_count} trees", model)


if __name__ == "__main__":
    main()
