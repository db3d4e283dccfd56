"""The golden exports. `make golden` writes their C again, after an intended change."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import tessr_codegen

MODELS = Path(__file__).with_name("models")
EXPECTED = Path(__file__).with_name("expected")
RANGES = {"fuel": [1, 100], "boost": [90, 300], "speed": [600, 2400]}
BUS_RANGES = {
    name: {"min": low, "max": high, "scale": 0.125} for name, (low, high) in RANGES.items()
}


def create_training_data(row_count):
    random = np.random.default_rng(0)
    inputs = pd.DataFrame(
        {name: random.integers(*ends, row_count) for name, ends in RANGES.items()}
    )
    return inputs.astype(float), inputs["fuel"] * inputs["boost"] // 100 + inputs["speed"] // 50


def create_mlp():
    """Its weights are drawn, not trained, so that they are the same on every machine."""
    from sklearn.neural_network import MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MinMaxScaler

    network = MLPRegressor(hidden_layer_sizes=(32,), tol=1e9, n_iter_no_change=1, random_state=0)
    pipeline = make_pipeline(MinMaxScaler(), network).fit(*create_training_data(8))
    random = np.random.default_rng(0)
    for values in (*network.coefs_, *network.intercepts_):
        values[...] = random.integers(-16, 17, values.shape) / 16
    return pipeline


def create_svr():
    from sklearn.svm import SVR

    model = SVR(gamma=1e-5).fit(*create_training_data(6))
    for values in (model.dual_coef_, model._dual_coef_, model.intercept_, model._intercept_):
        values[...] = values.round(2)
    return model


def create_knn():
    from sklearn.neighbors import KNeighborsRegressor

    return KNeighborsRegressor(2).fit(*create_training_data(6))


def create_random_forest():
    from sklearn.ensemble import RandomForestClassifier

    inputs, target = create_training_data(40)
    return RandomForestClassifier(2, max_depth=2, random_state=0).fit(inputs, target > 120)


FLOAT32 = {"precision": "float32"}
FIXED = {"precision": "fixed", "target": "cortex-m0plus"}

CASES = {
    "equation_exact": ("turbo.eq", {}),
    "equation_float32": ("turbo.eq", FLOAT32 | {"ranges": RANGES}),
    "equation_fixed": ("turbo.eq", FIXED | {"ranges": BUS_RANGES}),
    "filters_float32": ("exhaust.eq", FLOAT32),
    "filters_fixed": ("exhaust.eq", FIXED | {"ranges": BUS_RANGES}),
    "tables_float32": ("engine.eq", FLOAT32),
    "tables_fixed": ("engine.eq", FIXED | {"ranges": BUS_RANGES}),
    "equation_constant_time": ("switch.eq", FLOAT32 | {"optimize": "time"}),
    "equation_autosar": (
        "switch.eq",
        FLOAT32 | {"autosar_types": True, "memmap": True, "calibratable": True},
    ),
    "lightgbm_exact": ("lightgbm.txt", {}),
    "lightgbm_plain": ("lightgbm.txt", {"layout": "plain"}),
    "lightgbm_branches": ("lightgbm.txt", FLOAT32 | {"layout": "branches"}),
    "lightgbm_ranked_branches": ("lightgbm.txt", FLOAT32 | {"layout": "ranked-branches"}),
    "lightgbm_rank_table": ("lightgbm.txt", FLOAT32 | {"layout": "rank-table"}),
    "lightgbm_fixed": ("lightgbm.txt", FIXED | {"ranges": BUS_RANGES, "layout": "key-table"}),
    "xgboost_lockstep": ("xgboost.json", {"layout": "lockstep", "target": "host"}),
    "catboost_symmetric": ("catboost.json", FLOAT32 | {"layout": "symmetric"}),
    "random_forest_exact": (create_random_forest, {}),
    "mlp_float32": (create_mlp, FLOAT32),
    "mlp_fixed": (create_mlp, FIXED | {"ranges": BUS_RANGES}),
    "svr_float32": (create_svr, FLOAT32),
    "knn_float32": (create_knn, FLOAT32),
    "lstm_float32": ("lstm.onnx", FLOAT32),
}


def export_case(name, directory):
    """Export one case, and return the text of its C and A2L files by their names."""
    source, options = CASES[name]
    model = source() if callable(source) else MODELS / source
    files = tessr_codegen.export(model, directory, name="model", **options).files
    return {path.name: path.read_bytes() for path in files if path.suffix in (".c", ".h", ".a2l")}


def refresh_expected_files():
    with TemporaryDirectory() as directory:
        exports = {name: export_case(name, Path(directory, name)) for name in CASES}
    shutil.rmtree(EXPECTED, ignore_errors=True)
    for name, files in exports.items():
        (EXPECTED / name).mkdir(parents=True)
        for file_name, content in files.items():
            (EXPECTED / name / file_name).write_bytes(content)


if __name__ == "__main__":
    refresh_expected_files()
