"""cppcheck's MISRA C:2012 addon, over every layout, kernel and precision."""

import re
import subprocess
from pathlib import Path

import lightgbm
import numpy as np
import pytest
from catboost import CatBoostClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from xgboost import XGBClassifier

import tessr_codegen
from tessr_codegen.ir.math_functions import MATH_FUNCTIONS
from tessr_codegen.transforms.forest.layouts import LAYOUTS
from tests.golden.cases import EXPECTED
from tests.support.lstm import create_lstm_graph
from tests.support.onnx_graphs import create_mixed_network

pytestmark = [pytest.mark.system, pytest.mark.filterwarnings("ignore")]

X = np.random.default_rng(0).uniform(1, 40, (400, 3))
X[:, 2] = X[:, 2].round()
Y = X[:, 0] * X[:, 1] + 300 * (X[:, 2] % 3)
X_WITH_MISSING = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
CLASSES = np.digitize(Y, [400, 900])
SMALL_MODEL_PARAMETERS = {
    "n_estimators": 3,
    "num_leaves": 5,
    "verbose": -1,
    "min_data_per_group": 5,
}
EVERY_FUNCTION = "\n".join(
    f"y_{name} = {name}({', '.join(['x0 / 50', 'x1 / 9'][: function.arity])})"
    for name, function in MATH_FUNCTIONS.items()
    if name != "acosh"
)
MODELS = {
    "lightgbm": lambda: lightgbm.LGBMClassifier(**SMALL_MODEL_PARAMETERS).fit(
        X_WITH_MISSING, Y > 600
    ),
    "early exit": lambda: lightgbm.LGBMClassifier(n_estimators=12, num_leaves=6, verbose=-1).fit(
        X_WITH_MISSING, Y > 600
    ),
    "regressor": lambda: lightgbm.LGBMRegressor(**SMALL_MODEL_PARAMETERS).fit(X_WITH_MISSING, Y),
    "categories": lambda: lightgbm.LGBMRegressor(**SMALL_MODEL_PARAMETERS).fit(
        X, Y, categorical_feature=[2]
    ),
    "linear leaves": lambda: lightgbm.LGBMRegressor(linear_tree=True, **SMALL_MODEL_PARAMETERS).fit(
        X, Y
    ),
    "xgboost": lambda: XGBClassifier(n_estimators=2, max_depth=2).fit(X_WITH_MISSING, CLASSES),
    "splits at zero": lambda: XGBClassifier(n_estimators=2, max_depth=2).fit(
        np.sign(X_WITH_MISSING - 20) - 1, CLASSES
    ),
    "zero is missing": lambda: XGBClassifier(n_estimators=2, max_depth=2, missing=0).fit(
        X, CLASSES
    ),
    "forest": lambda: RandomForestClassifier(3, max_depth=2, random_state=0).fit(
        X_WITH_MISSING, CLASSES
    ),
    "catboost": lambda: CatBoostClassifier(3, depth=2, verbose=0, allow_writing_files=False).fit(
        X, Y > 600
    ),
    "mlp": lambda: make_pipeline(
        StandardScaler(), MLPRegressor(hidden_layer_sizes=(5,), max_iter=5)
    ).fit(X, Y),
    "network": create_mixed_network,
    "recurrent": lambda: create_lstm_graph(units=(9,)),
    "svr": lambda: SVR().fit(X[:20], Y[:20]),
    "knn": lambda: KNeighborsClassifier(3).fit(X[:20], CLASSES[:20]),
    "functions": lambda: f"inputs: x0, x1, x2\n{EVERY_FUNCTION}",
    "filters": lambda: "y = delay(lowpass(x0, 99), 5) + moving_mean(x1, 8) + integral(x2, 0, 500)",
    "turbo": lambda: "y = 5.75*x0 + 7750*log(x1) - 47700*x2/x0 + sqrt(x1)*exp(-x2/9)*sin(x0/7)",
}
DEVIATIONS = ("19.2", "18.4")
FLOATS = ("exact", "float32")
CASES = [
    *(
        ("lightgbm", p, {"layout": n})
        for p in (*FLOATS, "fixed")
        for n in LAYOUTS
        if n != "symmetric"
    ),
    *(
        (model, p, {})
        for model in MODELS
        if model not in ("lightgbm", "network", "recurrent")
        for p in FLOATS
    ),
    *((model, "float32", {}) for model in ("network", "recurrent")),
    *(
        (model, "float32", {"optimize": "size"})
        for model in ("categories", "forest", "catboost", "mlp")
    ),
    *((model, "exact", {"target": "cortex-m0plus"}) for model in ("xgboost", "forest")),
    ("categories", "exact", {"target": "host"}),
    ("early exit", "exact", {"target": "rp2040", "max_ram": 1500}),
    ("forest", "float32", {"target": "cortex-m0plus"}),
    ("xgboost", "fixed", {}),
    ("filters", "fixed", {}),
    ("regressor", "fixed", {"optimize": "time"}),
    ("regressor", "float32", {"optimize": "time"}),
    ("turbo", "fixed", {"target": "cortex-m0plus"}),
    ("turbo", "float32", {"calibratable": True}),
    ("regressor", "float32", {"memmap": True}),
]


def find_misra_violations(cppcheck, source):
    """Return one violating line per rule, for the portable code and for GCC on a Cortex-M4F."""
    violations = {}
    for macros in (["-U__GNUC__", "-D__arm__"], ["-D__GNUC__=12", "-D__arm__", "-D__ARM_FP=4"]):
        options = [
            "--addon=misra",
            "--enable=style",
            "--std=c99",
            "--platform=arm32-wchar_t4",
            "-q",
        ]
        options += ["--template={id} {file}:{line} {message}", "-DDBL_MANT_DIG=53", *macros]
        run = subprocess.run([cppcheck, *options, source], capture_output=True, text=True)
        assert run.returncode == 0 and "Bailing out" not in run.stdout, run.stdout
        for rule, location in re.findall(
            r"^(misra-\S+|\w*Error\w*) (\S+)", run.stderr, re.MULTILINE
        ):
            file, line = location.rsplit(":", 1)
            text = Path(file).read_text().splitlines()[int(line) - 1].strip()
            is_public_macro = file.endswith(".h") or "_SEC_" in text
            if not (rule.endswith("-2.5") and is_public_macro):
                violations.setdefault(rule.removeprefix("misra-c2012-"), text)
    return violations


@pytest.mark.parametrize(("model", "precision", "options"), CASES, ids=str)
def test_only_the_documented_deviations_are_found(
    model, precision, options, tmp_path, require_program
):
    fitted = MODELS[model]()
    if isinstance(fitted, str):
        (tmp_path / "model.eq").write_text(fitted)
        fitted = tmp_path / "model.eq"
    data = X if precision == "fixed" else None
    tessr_codegen.export(fitted, tmp_path, precision=precision, data=data, **options)
    violations = find_misra_violations(require_program("cppcheck"), tmp_path / "model.c")
    allowed = {*DEVIATIONS, *(["8.9", "20.1"] if "memmap" in options else [])}
    assert {rule: text for rule, text in violations.items() if rule not in allowed} == {}


@pytest.mark.parametrize("name", ["tables_float32", "tables_fixed", "mlp_fixed"])
def test_golden_tables_and_integer_networks_have_only_the_documented_deviations(
    name, require_program
):
    violations = find_misra_violations(require_program("cppcheck"), EXPECTED / name / "model.c")
    assert {rule: text for rule, text in violations.items() if rule not in DEVIATIONS} == {}


def test_cppcheck_detects_a_violation(tmp_path, require_program):
    (tmp_path / "bad.c").write_text(
        "int f(int a);\nint f(int a)\n{\n  if (a) return 1;\n  return 0;\n}\n"
    )
    assert "14.4" in find_misra_violations(require_program("cppcheck"), tmp_path / "bad.c")
