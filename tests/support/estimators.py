"""Small fitted estimators of every supported scikit-learn kind, and checks of their C."""

import warnings

import numpy as np

from tessr_codegen import export
from tessr_codegen.artifacts.export_directory import open_export
from tessr_codegen.ir.interpreter import evaluate_program
from tests.support.builds import assert_matches_interpreter


def create_regression_data(row_count=120, column_count=5, seed=0):
    """Return columns with different scales and offsets, and a smooth target with noise."""
    random = np.random.default_rng(seed)
    base = random.standard_normal((row_count, column_count))
    y = np.sin(base[:, 0]) + base[:, 1] * base[:, -1] + 0.5 * base[:, 2]
    scale = np.resize([1.0, 3.0, 0.2, 2.0, 0.5], column_count)
    return base * scale + np.resize([0, 5, -1, 2], column_count), y + 0.1 * random.standard_normal(
        row_count
    )


def create_labels(y, count):
    names = np.array(["cold", "hot", "idle", "warm"])
    return names[np.digitize(y, np.quantile(y, np.arange(1, count) / count))]


def fit_estimator(estimator, classes=0, columns=5, outputs=1):
    X, y = create_regression_data(column_count=columns)
    if outputs > 1:
        y = np.column_stack([y * k + X[:, k] for k in range(1, outputs + 1)])
    with warnings.catch_warnings(action="ignore"):
        return estimator.fit(X, create_labels(y, classes) if classes else y)


def compute_sklearn_results(model, rows):
    """Return each entry's expected results, using only scikit-learn's public methods."""
    if not hasattr(model, "classes_"):
        method = model.predict if hasattr(model, "predict") else model.transform
        return {"predict": np.reshape(method(rows), (len(rows), -1))}
    results = {"classify": np.searchsorted(model.classes_, model.predict(rows))[:, None]}
    for entry, method in (("score", "decision_function"), ("predict", "predict_proba")):
        if hasattr(model, method):
            results[entry] = np.reshape(getattr(model, method)(rows), (len(rows), -1))
    return results


def assert_close(results, expected, relative_tolerance):
    """Assert equal labels, and errors within `relative_tolerance` of each entry's range."""
    for entry, values in expected.items():
        if entry == "classify":
            assert np.array_equal(results[entry], values)
        elif entry in results:
            tolerance = relative_tolerance * (np.nanmax(values) - np.nanmin(values))
            np.testing.assert_allclose(results[entry], values, rtol=0, atol=tolerance)


def assert_interpreter_agrees(model, rows, export_directory, relative_tolerance=1e-12, **options):
    """Export, which validates on generated rows; then compare with `model` on `rows`."""
    export_result = export(model, export_directory, **options)
    assert_close(
        evaluate_program(export_result.program, rows),
        compute_sklearn_results(model, rows),
        relative_tolerance,
    )
    return export_result


def assert_c_agrees(export_directory, targets, max_rows=None, **build_options):
    rows = open_export(export_directory).vectors.rows
    step = 1 + len(rows) // max_rows if max_rows else 1
    return assert_matches_interpreter(
        export_directory, rows[::step], targets=targets, **build_options
    )
