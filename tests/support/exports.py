"""Fixtures for small exports. Function-scoped fixtures return copies that tests may modify."""

import shutil

import numpy as np
import pytest

from tessr_codegen import export
from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.types import Type
from tessr_codegen.ir.vectors import ExpectedOutput
from tessr_codegen.modeling.model import Model

EQUATION = "inputs: a, b, c\ny = a * b + c / b - 1.25 * log(a)\n"


class RunningSum:
    """A stateful model: half of the previous output plus the input."""

    def to_model(self, options):
        def build_results(inputs):
            builder = inputs[0].builder
            previous = builder.add_state_variable("last", builder.add_constant(0, Type.F32))
            output = previous * 0.5 + inputs[0]
            builder.update_state_variable(previous, (abs(output) < 1e30).select(output, 0.0))
            return {"predict": [output]}

        def compute_expected(rows):
            previous, values = np.float32(0), []
            with np.errstate(all="ignore"):
                for x in rows[:, 0].astype(np.float32):
                    values.append([output := previous * np.float32(0.5) + x])
                    previous = output if abs(output) < np.float32(1e30) else np.float32(0)
            return {"predict": ExpectedOutput(np.array(values), np.zeros((len(rows), 1)))}

        return Model("running sum", (Signal("x"),), Type.F32, build_results, compute_expected)


@pytest.fixture(scope="session")
def table():
    random = np.random.default_rng(0)
    rows = random.normal(size=(600, 4)).round(1)
    labels = rows[:, 0] + rows[:, 1] * rows[:, 2] > 0.2
    rows[random.random(rows.shape) < 0.05] = np.nan
    return rows, labels


@pytest.fixture(scope="session")
def classifier(table):
    import lightgbm

    return lightgbm.LGBMClassifier(n_estimators=8, num_leaves=9, verbose=-1).fit(*table)


@pytest.fixture(scope="session")
def cached_export_factory(tmp_path_factory, classifier):
    """Return a function that exports the model `kind` on first use and returns its directory."""
    root_directory = tmp_path_factory.mktemp("exports")
    (root_directory / "model.eq").write_text(EQUATION)
    ranges = {f"x{index}": (-4, 4) for index in range(4)}
    export_cases = {
        "forest": (classifier, {}),
        "forest32": (classifier, {"precision": "float32"}),
        "forest_fixed": (classifier, {"precision": "fixed", "ranges": ranges}),
        "autosar": (classifier, {"precision": "float32", "autosar_types": True, "memmap": True}),
        "equation": (root_directory / "model.eq", {}),
        "equation32": (root_directory / "model.eq", {"precision": "float32"}),
        "stateful": (RunningSum(), {}),
    }

    def get_export(kind):
        if not (root_directory / kind).exists():
            model, options = export_cases[kind]
            export(model, root_directory / kind, name=kind, **options)
        return root_directory / kind

    return get_export


@pytest.fixture
def export_factory(cached_export_factory, tmp_path):
    return lambda kind: shutil.copytree(
        cached_export_factory(kind), tmp_path / "out", dirs_exist_ok=True
    )


@pytest.fixture
def faulty_export_factory(export_factory):
    """Return a function that exports the equation and prepends C `statements` to predict."""

    def inject_statements(statements):
        export_directory = export_factory("equation32")
        source = export_directory / "equation32.c"
        head, tail = source.read_text().split("void equation32_predict(")
        source.write_text(f"{head}void equation32_predict({tail.replace('{', '{' + statements, 1)}")
        return export_directory

    return inject_statements
