"""Tables with categorical columns, and a comparison of an export with scikit-learn on them."""

import warnings

import numpy as np
import pandas as pd
from joblib import parallel_config

import tessr_codegen
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.scaling import to_machine_inputs
from tessr_codegen.modeling.input_rows import load_rows
from tests.support.estimators import assert_close, compute_sklearn_results

CATEGORICAL_COLUMNS = ["fuel", "gear"]


def create_frame(row_count=160, seed=0, has_missing=True, has_unknown=False):
    """Return a frame with a text and a numeric category, both weak inputs, and its target."""
    random = np.random.default_rng(seed)
    fuel = random.choice(
        ["diesel", "petrol", "gas", "éthanol", "hydrogen"],
        row_count,
        p=[0.4, 0.3, 0.2, 0.06, 0.04],
    ).astype(object)
    gear = random.choice([-1.0, 2.0, 3.0, 5.0, 300.0], row_count, p=[0.05, 0.3, 0.3, 0.3, 0.05])
    speed = random.integers(-256, 256, row_count) / 64
    target = speed + 0.4 * (fuel == "gas") - 0.3 * (gear == 3) + random.normal(0, 0.5, row_count)
    if has_missing:
        fuel[::11], gear[::13] = np.nan, np.nan
    if has_unknown:
        fuel[1::7], gear[2::9] = "coal", 4
    return pd.DataFrame({"speed": speed, "fuel": fuel, "gear": gear}), target


def assert_export_matches(model, frame, directory, tolerance=0.0, saved_model=None, **options):
    """Export, read `frame` back from a CSV file, and compare with scikit-learn's own methods."""
    export_result = tessr_codegen.export(saved_model or model, directory / "out", **options)
    frame.to_csv(directory / "rows.csv", index=False)
    program = export_result.program
    rows = load_rows(program, directory / "rows.csv").values
    with warnings.catch_warnings(action="ignore"), parallel_config(backend="sequential"):
        expected = compute_sklearn_results(model, frame)
    assert_close(
        interpreter.evaluate_program(program, to_machine_inputs(program, rows)), expected, tolerance
    )
    return export_result
