"""`verify` says "verified" only of the model that was exported."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from tessr_codegen import export, fit, verify
from tessr_codegen.compiler import pipeline
from tessr_codegen.errors import TessrError
from tessr_codegen.importers.registry import import_model
from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.rewrite import copy_node, rewrite_program
from tessr_codegen.learn.tessr import sensor
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.verification.input_generation import generate_rows
from tests.support.mutants import ImportedModel
from tests.support.tessr_fits import create_fast_regressor

TABLE = pd.DataFrame(np.random.default_rng(0).uniform(1, 5, (200, 2)), columns=["a", "b"])
TARGET = (3 * TABLE.a + 7 / TABLE.b).rename("y")
BUS_RANGES = {name: {"min": 0, "max": 655.35, "factor": 0.01} for name in "ab"}


@pytest.fixture
def write_equation(tmp_path):
    def write_file(text, name="model"):
        (tmp_path / f"{name}.eq").write_text(text)
        return tmp_path / f"{name}.eq"

    return write_file


@pytest.fixture(scope="module")
def fit_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fit")
    TABLE.assign(y=TARGET).to_csv(directory / "log.csv", index=False)
    search = {"equation": "3*a + 7/b", "engines": "none", "evaluations": 200, "jobs": 1}
    fit(directory / "log.csv", "y", directory / "fit.json", **search)
    return directory


def get_comparison(result, rows):
    [comparison] = [
        comparison
        for comparison in result.targets[0].comparisons
        if (comparison.entry, comparison.rows, comparison.against) == ("predict", rows, "model")
    ]
    return comparison


def test_float32_without_ranges_rejects_other_coefficients(write_equation, tmp_path, tessr):
    export(write_equation("y = 2*a + 3*b"), tmp_path / "out", precision="float32")
    assert re.search(r"Tolerance of .*\(measured", (tmp_path / "out" / "model.h").read_text())
    for text, status in [("2*a + 3*b", 0), ("200*a - 3*b + 7", 1), ("2*a + 3.001*b", 1)]:
        model = write_equation(f"y = {text}")
        assert tessr("verify", tmp_path / "out", "--model", model, "--target", "host")[0] == status


@pytest.mark.parametrize(
    ("text", "difference"),
    [
        ("inputs: b, a\ny = 2*b + 3*a", 'input 0 is "a" in the export, but "b" in --model'),
        ("inputs: a, c\ny = 2*a + 3*c", 'input 1 is "b" in the export, but "c" in --model'),
        ("inputs: a, b\nz = 2*a + 3*b", 'output 0 is "y" in the export, but "z" in --model'),
    ],
)
def test_other_names_fail_in_every_report(write_equation, tmp_path, tessr, text, difference):
    export(write_equation("inputs: a, b\ny = 2*a + 3*b"), tmp_path / "out")
    command = ["verify", tmp_path / "out", "--model", write_equation(text), "--target", "host"]
    status, out, _ = tessr(*command, "--json", "--junit", tmp_path / "junit.xml")
    assert (status, json.loads(out)["targets"][0]["error"]) == (1, difference)
    assert ElementTree.parse(tmp_path / "junit.xml").find(".//failure").text == difference


def test_names_given_at_export_verify_but_swapped_columns_do_not(tmp_path):
    unnamed = Ridge().fit(TABLE.to_numpy(), TARGET)
    swapped = Ridge().fit(TABLE.set_axis(["b", "a"], axis=1), TARGET)
    export(unnamed, tmp_path, inputs=["a", "b"])
    assert verify(tmp_path, model=unnamed, target="host").passed
    assert 'but "b"' in verify(tmp_path, model=swapped, target="host").targets[0].error


def test_other_class_labels_fail(tmp_path):
    first, second = (
        LogisticRegression().fit(TABLE, np.where(TARGET > 12, "high", label))
        for label in ("low", "ok")
    )
    export(first, tmp_path)
    error = verify(tmp_path, model=second, target="host").targets[0].error
    assert error == 'class 1 is "low" in the export, but "ok" in --model'


def test_a_booster_without_labels_verifies_its_classifier(tmp_path):
    model = lightgbm.LGBMClassifier(n_estimators=2, verbose=-1)
    export(model.fit(TABLE, np.where(TARGET > 12, "high", "low")), tmp_path)
    assert verify(tmp_path, model=model.booster_, target="host").passed


def test_a_jump_does_not_widen_the_tolerance_of_other_rows(write_equation, tmp_path):
    ranges = {"b": {"min": 10, "max": 655.35, "factor": 0.01}}
    model = write_equation("y = where(b > 80.1, 1000, 0)")
    export(model, tmp_path / "out", precision="fixed", ranges=ranges)
    assert verify(tmp_path / "out", model=model, data=np.c_[80:80.2:0.01], target="host").passed
    for text in ("where(b > 80.1, 0, 1000)", "where(b > 81, 1000, 0)"):
        other = write_equation(f"y = {text}", "other")
        assert not verify(tmp_path / "out", model=other, target="host").passed


def test_a_pole_within_the_ranges_does_not_widen_the_tolerance(write_equation, tmp_path):
    model = write_equation("y = a/b")
    export(model, tmp_path / "out", precision="float32", ranges=dict.fromkeys("ab", (-5, 5)))
    assert verify(tmp_path / "out", model=model, target="host").passed
    other = write_equation("y = a/b + 0.1", "other")
    assert not verify(tmp_path / "out", model=other, target="host").passed


def test_a_fitted_equation_with_bus_ranges_rejects_a_constant(fit_directory, tmp_path):
    model = fit_directory / "fit.json"
    export(model, tmp_path, precision="fixed", ranges=BUS_RANGES)
    result = verify(tmp_path, model=model, data=fit_directory / "log.csv", target="host")
    assert (result.passed, get_comparison(result, "data").compared) == (True, len(TABLE))
    assert not verify(tmp_path, model=model, row=0, target="host").passed


def test_a_fault_in_lowering_a_fitted_equation_is_detected(tmp_path, monkeypatch):
    estimator = create_fast_regressor(equations="3*a + 7/b", evaluations=100).fit(TABLE, TARGET)
    build = sensor.build_equations
    monkeypatch.setattr(sensor, "build_equations", lambda *args: [build(*args)[0] * 1.05])
    with pytest.raises(TessrError, match="faithfully"):
        export(estimator, tmp_path)
    monkeypatch.setattr("tessr_codegen.api.export.require_agreement", lambda *args: args[-1])
    export(estimator, tmp_path)
    assert not verify(tmp_path, target="host").passed


@pytest.mark.parametrize("precision", ["float32", "fixed"])
def test_a_measured_tolerance_does_not_absorb_a_compiler_fault(tmp_path, monkeypatch, precision):
    compile_program = pipeline.compile_program

    def scale_sums(builder, node, args):
        return copy_node(builder, node, args) * 1.02 if node.op == "add" else None

    def compile_with_fault(source, options):
        return replace(compile_program(rewrite_program(source, scale_sums), options), bounds=())

    monkeypatch.setattr(pipeline, "compile_program", compile_with_fault)
    with pytest.raises(TessrError, match="is off by"):
        export(["2*a + 3*b"], tmp_path, precision=precision, ranges=BUS_RANGES)


def test_max_error_holds_on_the_data_of_a_fitted_model(fit_directory, tmp_path, tessr):
    export(fit_directory / "fit.json", tmp_path, precision="fixed", data=fit_directory / "log.csv")
    options = {"model": fit_directory / "fit.json", "data": fit_directory / "log.csv"}
    result = verify(tmp_path, target="host", **options)
    assert not any("uncompiled" in note for note in result.notes)
    error = get_comparison(result, "data").largest_error
    assert verify(tmp_path, target="host", max_error=100 * error, **options).passed
    result = verify(tmp_path, target="host", max_error=0.9 * error, **options)
    assert get_comparison(result, "data").differing
    status, _, err = tessr("verify", tmp_path, "--data", options["data"], "--max-error", 1)
    assert (status, "needs --model" in err) == (2, True)


def test_max_error_replaces_the_tolerance(write_equation, tmp_path):
    export(write_equation("y = 2.1*a"), tmp_path / "out", precision="float32")
    other = write_equation("y = 2.1*a + 0.5", "other")
    assert verify(tmp_path / "out", model=other, max_error=0.6, target="host").passed
    assert not verify(tmp_path / "out", model=other, max_error=0.4, target="host").passed
    assert not verify(tmp_path / "out", max_error=1e-12, target="host").passed


def test_a_run_that_compares_no_row_with_the_model_fails(tmp_path, tessr):
    model = replace(import_model(["2*a"], ImportOptions()), oracle=None)
    export(ImportedModel(model), tmp_path / "out")
    status, out, _ = tessr("verify", tmp_path / "out", "--junit", tmp_path / "junit.xml")
    assert (status, "verified" in out, "no row" in out) == (1, False, True)
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("failures") == "2"


def test_files_of_format_1_are_compared_with_the_model(tmp_path):
    archive = Path(__file__).parents[1] / "formats" / "version-1.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    for name in ("kernels", "fixed"):
        result = verify(tmp_path / "exports", name=name, target="host")
        assert (result.passed, get_comparison(result, "stored").compared > 300) == (True, True)
    options = {"model": tmp_path / "lags.json", "data": tmp_path / "rows.csv"}
    export(options["model"], tmp_path / "out", precision="fixed", data=options["data"])
    result = verify(tmp_path / "out", target="host", **options)
    assert (result.passed, get_comparison(result, "data").compared) == (True, result.rows["data"])


def test_generated_rows_cover_every_category_and_the_training_domain():
    categories = tuple((f"c{code}", code) for code in range(500))
    inputs = (Signal("a", categories=categories), Signal("b", low=0, high=1e6, domain=(90, 110)))
    rows = generate_rows(
        replace(import_model(["a*b"], ImportOptions()).build_program(), inputs=inputs)
    )
    assert set(range(500)) <= set(rows[:, 0])
    assert np.histogram(rows[:400, 1], 10, (90, 110))[0].min() > 5


def test_data_outside_the_ranges_is_counted_and_rejected_if_most(tmp_path):
    options = {"precision": "float32", "data": TABLE}
    notes = export(["a*b"], tmp_path, ranges={"a": (0, 4)}, **options).notes
    assert any(f"{(TABLE.a > 4).sum()} of the data's 200 rows" in note for note in notes)
    with pytest.raises(TessrError, match=f"{(TABLE.a > 2).sum()} of the data's 200 rows"):
        export(["a*b"], tmp_path, ranges={"a": (0, 2)}, **options)
