"""Batch prediction on the host, one thread each, against tl2cgen, lleaves and the framework.

python -m pytest benchmarks/test_host_trees.py --benchmark-columns=min,median
"""

from functools import cache

import numpy as np
import pytest

from benchmarks.datasets import load_dataset
from benchmarks.tree_peers import to_treelite
from benchmarks.trees import fit_model
from tessr_codegen.compiler.pipeline import compile_program
from tessr_codegen.importers.registry import import_model
from tessr_codegen.ir import interpreter
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.targets.programs import build_program
from tessr_codegen.transforms.options import CompileOptions

ROWS = 10_000
CASES = {
    "diesel-lightgbm-100": "diesel",
    "diesel-xgboost-100": "diesel",
    "scania-lightgbm-100": "scania",
}


@cache
def load_case(name):
    """Return the model, rows and expected outputs. Shuffling defeats branch prediction."""
    model, _ = fit_model(name)
    table = np.asarray(
        load_dataset(CASES[name]).X, np.float64 if "lightgbm" in name else np.float32
    )
    rows = np.random.default_rng(0).choice(table, ROWS)
    return model, rows, create_framework_predictor(model, None)(rows)


def create_framework_predictor(model, _):
    model.set_params(n_jobs=1)
    return getattr(model, "predict_proba", model.predict)


def compile_for_target(model, target):
    options = CompileOptions(target=target)
    return compile_program(import_model(model, ImportOptions()).build_program(), options), options


def create_tessr_predictor(model, _, target="host"):
    return build_program(*compile_for_target(model, target), "host").load("predict")


def create_cortex_tuned_predictor(model, directory):
    return create_tessr_predictor(model, directory, "cortex-m4f")


def create_interpreter_predictor(model, _):
    program, _ = compile_for_target(model, "host")
    return lambda rows: interpreter.evaluate_program(program, rows, ["predict"])["predict"]


def create_tl2cgen_predictor(model, directory, quantize=0):
    import tl2cgen

    library = directory / "model.so"
    tl2cgen.export_lib(to_treelite(model), "gcc", library, params={"quantize": quantize})
    predictor = tl2cgen.Predictor(library, nthread=1)
    return lambda rows: predictor.predict(tl2cgen.DMatrix(rows, dtype=rows.dtype.name))


def create_quantized_tl2cgen_predictor(model, directory):
    return create_tl2cgen_predictor(model, directory, 1)


def create_lleaves_predictor(model, directory):
    package = pytest.importorskip("lleaves")
    if not hasattr(model, "booster_"):
        pytest.skip("lleaves takes LightGBM only")
    model.booster_.save_model(directory / "model.txt")
    loaded = package.Model(model_file=str(directory / "model.txt"))
    loaded.compile()
    return lambda rows: loaded.predict(rows, n_jobs=1)


@pytest.mark.parametrize(
    "create_predictor",
    [
        create_tessr_predictor,
        create_cortex_tuned_predictor,
        create_interpreter_predictor,
        create_tl2cgen_predictor,
        create_quantized_tl2cgen_predictor,
        create_lleaves_predictor,
        create_framework_predictor,
    ],
)
@pytest.mark.parametrize("name", CASES)
def test_batch(benchmark, name, create_predictor, tmp_path):
    model, rows, expected = load_case(name)
    benchmark.group = name
    results = benchmark.pedantic(
        create_predictor(model, tmp_path), (rows,), rounds=15, warmup_rounds=1
    )
    last_column = [output.reshape(ROWS, -1)[:, -1] for output in (results, expected)]
    np.testing.assert_allclose(*last_column, rtol=1e-4, atol=1e-6)
