"""The FMU, with FMPy as the simulator and the validator."""

import subprocess
import zipfile
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fmpy import extract, read_model_description, simulate_fmu
from fmpy.fmi1 import FMICallException
from fmpy.fmi2 import FMU2Slave
from fmpy.validation import validate_fmu
from lightgbm import LGBMClassifier
from sklearn.pipeline import make_pipeline

from tessr_codegen import HistoryFeatures, export
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.scaling import to_machine_inputs, to_physical_results
from tessr_codegen.targets.fmu import build_fmu
from tessr_codegen.targets.toolchain import STRICT_FLAGS
from tests.support.builds import assert_same_bits
from tests.support.tables import LowPassFilter

EQUATION = "inputs: speed, load\ntorque = 3.5 * speed + log(load) / speed\n"


def export_fmu(model, directory, **options):
    if isinstance(model, str):
        (directory / "m.eq").write_text(model)
        model = directory / "m.eq"
    program = export(model, directory / "out", name="m", fmu=True, **options).program
    assert validate_fmu(str(directory / "out/m.fmu")) == []
    return program, directory / "out/m.fmu"


@contextmanager
def start_fmu(path):
    description = read_model_description(path)
    slave = FMU2Slave(
        guid=description.guid,
        unzipDirectory=extract(path, path.parent / "unzipped"),
        modelIdentifier="m",
    )
    slave.instantiate()
    slave.setupExperiment(startTime=0.0)
    slave.enterInitializationMode()
    slave.exitInitializationMode()
    yield slave
    slave.terminate()
    slave.freeInstance()


def run_steps(slave, program, rows, step_size=0.1):
    count = len(program.inputs)
    results = []
    for step, row in enumerate(rows):
        slave.setReal(list(range(count)), row.tolist())
        slave.doStep(step * step_size, step_size)
        results.append(slave.getReal(list(range(count, count + len(program.outputs)))))
    return np.array(results)


def evaluate_reference(program, rows):
    results = interpreter.evaluate_program(program, to_machine_inputs(program, rows))
    return to_physical_results(program, "predict", results["predict"])


@pytest.mark.parametrize("precision", ["exact", "float32", "fixed"])
def test_an_equation_matches_the_interpreter_bit_for_bit(tmp_path, precision):
    rows = np.random.default_rng(0).uniform(1, 90, (300, 2))
    program, path = export_fmu(EQUATION, tmp_path, precision=precision, data=rows)
    rows = np.vstack([rows, [[1e30, -1e30], [np.inf, 0]]])
    with start_fmu(path) as slave:
        assert_same_bits(run_steps(slave, program, rows), evaluate_reference(program, rows))
        with pytest.raises(FMICallException) if precision == "fixed" else nullcontext():
            assert np.isnan(run_steps(slave, program, np.array([[np.nan, 2]]))).all()


def test_a_classifier_with_history_advances_once_a_step(tmp_path):
    rows = np.random.default_rng(0).normal(size=(200, 2))
    model = make_pipeline(HistoryFeatures([3], []), LGBMClassifier(n_estimators=3, verbose=-1))
    model.fit(rows, np.roll(rows[:, 0], 3) > 0)
    with start_fmu(export_fmu(model, tmp_path)[1]) as slave:
        for step, (row, label) in enumerate(zip(rows, model.predict(rows), strict=True)):
            slave.setReal([0, 1], row.tolist())
            slave.doStep(step, 1)
            assert slave.getInteger([0]) == [label]


def test_a_classifier_gives_probabilities_and_its_class(tmp_path):
    rows = np.random.default_rng(0).normal(size=(200, 2))
    model = LGBMClassifier(n_estimators=5, verbose=-1).fit(rows, rows[:, 0] > rows[:, 1])
    program, path = export_fmu(model, tmp_path)
    with start_fmu(path) as slave:
        assert_same_bits(run_steps(slave, program, rows), evaluate_reference(program, rows))
        for row, label in zip(rows, model.predict(rows), strict=True):
            slave.setReal([0, 1], row.tolist())
            slave.doStep(0, 1)
            assert slave.getInteger([0]) == [label]
        with pytest.raises(FMICallException):
            slave.setReal([2], [0.5])


@pytest.mark.parametrize(
    ("period", "step_size", "steps"), [(None, 7, 1), (0.1, 0.1, 1), (0.1, 0.3, 3)]
)
def test_a_stateful_model_steps_at_its_sample_period(tmp_path, period, step_size, steps):
    rows = np.random.default_rng(0).normal(size=(400, 1))
    program, path = export_fmu(LowPassFilter(period), tmp_path)
    expected = evaluate_reference(program, np.repeat(rows, steps, axis=0))[steps - 1 :: steps]
    with start_fmu(path) as slave:
        slave.setReal([0], [8.0])
        assert slave.getReal([1]) == [2.0], "reading an output must not advance the state"
        assert_same_bits(run_steps(slave, program, rows, step_size), expected)
        slave.reset()
        assert_same_bits(run_steps(slave, program, rows, step_size), expected)


def test_the_fmu_simulates_in_fmpy_and_is_reproducible(tmp_path):
    program, path = export_fmu(EQUATION, tmp_path)
    result = simulate_fmu(str(path), stop_time=1, start_values={"speed": 4.0, "load": 9.0})
    assert set(result["torque"]) == {evaluate_reference(program, np.array([[4.0, 9.0]]))[0, 0]}
    (tmp_path / "again").mkdir()
    assert export_fmu(EQUATION, tmp_path / "again")[1].read_bytes() == path.read_bytes()


@pytest.mark.system
def test_the_fmu_sources_build_standalone_under_gcc(tmp_path, require_program):
    sources = Path(extract(export_fmu(EQUATION, tmp_path)[1], tmp_path / "unzipped"), "sources")
    command = [
        require_program("gcc"),
        *STRICT_FLAGS,
        "-shared",
        "-fPIC",
        *sources.glob("*.c"),
        "-o",
        tmp_path / "a",
    ]
    assert subprocess.run(command, capture_output=True, text=True).stderr == ""


def test_names_and_units_are_escaped(tmp_path):
    program, path = export_fmu(EQUATION, tmp_path)
    special_name = '"/><x a="&\x01\n温度'
    inputs = tuple(replace(signal, name=special_name, unit="<°C>") for signal in program.inputs)
    with zipfile.ZipFile(path) as archive:
        texts = {file: archive.read(f"sources/{file}").decode() for file in ("m.h", "m.c")}
    path.write_bytes(build_fmu(replace(program, inputs=inputs), "m", texts))
    assert validate_fmu(str(path)) == []
    first, second, *_ = read_model_description(path).modelVariables
    assert (first.name, first.unit) == ('"/><x a="&  温度', "<°C>")
    assert second.name != first.name
