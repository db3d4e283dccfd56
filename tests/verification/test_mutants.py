"""`verify` rejects another model of each family, and accepts the same one on unseen rows."""

import os
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import lightgbm
import numpy as np
import pytest
import xgboost
from catboost import CatBoostRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from tessr_codegen import export, verify
from tessr_codegen.errors import TessrError
from tessr_codegen.importers.registry import import_model
from tessr_codegen.ir import interpreter
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.verification import checks
from tests.support.lstm import create_lstm_graph
from tests.support.mutants import MUTATION_KINDS, ImportedModel, create_mutant
from tests.support.tessr_fits import create_fast_regressor

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

MUTANTS_PER_KIND = int(os.environ.get("TESSR_MUTANTS", "1"))
LOW, HIGH = np.array([600.0, 10.0, -40.0]), np.array([2400.0, 300.0, 120.0])
ROWS = np.random.default_rng(0).uniform(LOW, HIGH, (300, 3))
TARGET = 0.02 * ROWS[:, 0] + 30 * np.log(ROWS[:, 1]) + 1e-3 * ROWS[:, 1] * ROWS[:, 2] - 150
LABELS = np.digitize(TARGET, np.percentile(TARGET, [33, 66]))
RANGES = {f"x{index}": (LOW[index], HIGH[index]) for index in range(3)}


def fit_scaled(*steps, target=TARGET):
    return make_pipeline(StandardScaler(), *steps).fit(ROWS, target)


def fit_sensor(equation, **options):
    target = TARGET + 0.2 * np.roll(ROWS[:, 1], 2) * bool(options)
    estimator = create_fast_regressor(equations=equation, evaluations=100, **options).fit(
        ROWS, target
    )
    return ImportedModel(estimator.front_[-1].sensor.build_model())


FAMILIES = {
    "equation": lambda: ["0.02*x0 + 30*log(x1) + 0.001*x1*x2 - 150"],
    "jumps": lambda: ["where(x1 > 80.1, 0.1*x0, 3.5) + 12*floor(x2*x1/3000)"],
    "sensor": lambda: fit_sensor("0.02*x0 + 30*log(x1) + 0.001*x1*x2"),
    "lags": lambda: fit_sensor("0.02*x0 + 30*log(x1) + 0.2*x1_lag2 + x2_lowpass4", lags=True),
    "lightgbm": lambda: lightgbm.LGBMRegressor(n_estimators=3, verbose=-1).fit(ROWS, TARGET),
    "linear_trees": lambda: lightgbm.LGBMRegressor(
        n_estimators=2, num_leaves=4, linear_tree=True, verbose=-1
    ).fit(ROWS, TARGET),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=2, max_depth=3).fit(ROWS, LABELS),
    "catboost": lambda: CatBoostRegressor(
        iterations=3, depth=3, verbose=0, allow_writing_files=False
    ).fit(ROWS, TARGET),
    "pca_forest": lambda: fit_scaled(PCA(), RandomForestRegressor(2, max_depth=3, random_state=0)),
    "ridge": lambda: fit_scaled(Ridge()),
    "logistic": lambda: fit_scaled(LogisticRegression(), target=LABELS),
    "svr": lambda: fit_scaled(SVR(C=1000, epsilon=2)),
    "svc": lambda: fit_scaled(SVC(), target=LABELS),
    "knn": lambda: fit_scaled(KNeighborsRegressor(3)),
    "mlp": lambda: fit_scaled(MLPRegressor(hidden_layer_sizes=(32,), max_iter=50, random_state=0)),
    "lstm": lambda: create_lstm_graph(units=(3,), outputs=1),
}
FIXED_FAMILIES = ("equation", "jumps", "sensor", "lags", "lightgbm", "xgboost", "catboost", "ridge")
CASES = [
    *((family, precision, False) for family in FAMILIES for precision in ("exact", "float32")),
    *((family, "float32", True) for family in ("equation", "jumps", "svr", "mlp")),
    *((family, "fixed", True) for family in FIXED_FAMILIES),
]


@cache
def get_model(family):
    return import_model(FAMILIES[family](), ImportOptions())


def create_unseen_rows(family, random):
    """Uniform, near the corners, whole numbers, beyond the ranges, and slowly changing."""
    fractions = np.vstack(
        [
            random.random((200, 3)),
            random.beta(0.2, 0.2, (200, 3)),
            np.repeat(random.random((5, 3)), 40, axis=0),
        ]
    )
    rows = LOW + fractions * (HIGH - LOW)
    rows = np.vstack([rows, rows[:200].round(), rows[:200] * random.lognormal(size=(200, 3))])
    return (rows - rows.mean(axis=0)) / rows.std(axis=0) if family == "lstm" else rows


def create_interpreter_build(export_directory, toolchain):
    """Replace the C build with the interpreter; other tests check that the two are identical."""
    program = export_directory.program
    run = lambda entry, rows: interpreter.evaluate_program(program, rows, [entry])[entry]  # noqa: E731
    return nullcontext(SimpleNamespace(calls=program.entries, run=run))


@pytest.mark.parametrize(("family", "precision", "is_ranged"), CASES)
def test_verify_accepts_the_model_and_rejects_its_mutants(
    family, precision, is_ranged, tmp_path, monkeypatch
):
    model, random = get_model(family), np.random.default_rng(1)
    options = {"precision": precision, "ranges": RANGES if is_ranged else None}
    verification = {"model": ImportedModel(model), "target": "host"}
    rows = create_unseen_rows(family, random)
    monkeypatch.setattr(checks, "build_export", create_interpreter_build)
    export(ImportedModel(model), tmp_path, **options)
    result = verify(tmp_path, data=rows, **verification)
    assert result.passed, result.targets
    comparisons = {(c.entry, c.rows, c.against): c for c in result.targets[0].comparisons}
    assert comparisons["predict", "data", "model"].compared >= 750

    rows = rows[: 40 if family == "lstm" else 800]  # its twin is slow for each step
    expected = interpreter.evaluate_program(model.build_program(), rows)["predict"]
    rejected_count = 0
    for kind in MUTATION_KINDS:
        remaining = MUTANTS_PER_KIND
        for _ in range(20 * MUTANTS_PER_KIND):
            if not remaining or (mutant := create_mutant(model, kind, random)) is None:
                break
            change = np.abs(
                interpreter.evaluate_program(mutant.build_program(), rows)["predict"] - expected
            )
            if not (change > 0.01 * np.ptp(expected, axis=0)).any():
                continue
            try:
                export(ImportedModel(mutant), tmp_path, **options)
            except TessrError:  # a mutant may have a pole inside the ranges
                continue
            assert not verify(tmp_path, **verification).passed, (kind, change.max())
            remaining -= 1
            rejected_count += 1
    assert rejected_count >= 2
