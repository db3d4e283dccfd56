"""Which numbers become parameters, and that the proofs hold for every value within the limits."""

import numpy as np
import pytest

from tessr_codegen import TessrError
from tessr_codegen.expressions.parser import parse_equations
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.scaling import to_machine_inputs, to_physical_inputs, to_physical_results
from tessr_codegen.modeling.equation_model import create_equation_model
from tessr_codegen.transforms.parameters.exposure import expose_parameters
from tessr_codegen.transforms.parameters.replacement import map_parameters
from tests.support.builds import assert_matches_interpreter
from tests.support.expressions import export_text
from tests.support.lookup_tables import (
    ENGINE_RANGES,
    ENGINE_TEXT,
    compute_engine_torque,
    generate_engine_rows,
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y = clamp(a, 0, 10)*2", {"k1": None, "a_min": (0, 4.5), "a_max": (5.5, 15)}),
        ("y = min(max(a*b, -4), 4)", {"y_min": (-8, -0.4), "y_max": (0.4, 8)}),
        ("y = max(a, 30) + relu(b) + b/max(a*b, 1e-3)", {"a_knee": (15, 45)}),
        ("period: 0.5 s\ny = lowpass(a, 4) + rate(b)", {"a_tau": (2, 6)}),
        ("constant t = 3, limits=[1, 9]\ny = lowpass(a, t)*lowpass(b, t)", {"t": (1, 9)}),
        ("y = max(lowpass(a, 4), 8)", {"a_tau": (2, 6), "a_lowpass_knee": (4, 12)}),
        ("constant n = 3\nconstant c = 2\ny = c*delay(a, n)", {"c": (1, 3)}),
    ],
)
def test_parameters_get_names_and_limits(text, expected):
    source = create_equation_model(parse_equations(text)).build_program()
    exposed = expose_parameters(source, is_fixed=False)
    assert {
        p.name: p.limits and tuple(np.round(p.limits, 9)) for p in exposed.parameters
    } == expected
    rows = np.random.default_rng(0).normal(0, 20, (50, len(source.inputs)))
    np.testing.assert_array_equal(
        *(interpreter.evaluate_program(p, rows)["predict"] for p in (source, exposed))
    )


@pytest.mark.parametrize("output", [{}, {"y": {"scale": 0.05}}, {"y": {"scale": 2}}])
def test_the_fixed_point_bound_holds_for_values_at_the_limits(tmp_path, output):
    options = {"precision": "fixed", "calibratable": True}
    program = export_text(ENGINE_TEXT, tmp_path, ranges=ENGINE_RANGES | output, **options).program
    (bound,) = [bound.error for bound in program.bounds if bound.proven]
    rng, words = np.random.default_rng(0), to_machine_inputs(program, generate_engine_rows(2000))
    for _ in range(20):
        values = {p.name: rng.choice(p.limits, p.values.shape) for p in program.parameters}
        values["speeds"] = np.sort(rng.choice(np.arange(0, 8001, 200.0), 5, replace=False))
        values["loads"] = np.sort(rng.choice(np.arange(0, 151, 25.0), 3, replace=False))
        calibrated = map_parameters(
            program, lambda p, values=values: p.calibrate_values(values[p.name])
        )
        actual = to_physical_results(
            program, "predict", interpreter.evaluate_program(calibrated, words)["predict"]
        )
        expected = compute_engine_torque(to_physical_inputs(program, words), **values)
        assert abs(actual[:, 0] - expected).max() <= bound
    assert_matches_interpreter(calibrated, words, ubsan=True)


def test_an_unsorted_axis_in_memory_causes_no_overflow(tmp_path):
    export = export_text(
        ENGINE_TEXT, tmp_path, precision="fixed", ranges=ENGINE_RANGES, calibratable=True
    )
    program = export.program
    speeds = next(parameter for parameter in program.parameters if parameter.name == "speeds")
    speeds.values[:] = speeds.values[[4, 0, 0, 3, 1]]
    words = to_machine_inputs(program, generate_engine_rows())
    results = assert_matches_interpreter(program, words, ubsan=True)["predict"]
    actual, (output,) = to_physical_results(program, "predict", results), program.outputs
    assert output.low <= actual.min() <= actual.max() <= output.high


def test_default_limits_shrink_to_avoid_a_pole_and_declared_ones_are_refused(tmp_path):
    options = {"precision": "fixed", "ranges": {"a": [0, 8]}, "calibratable": True}
    program = export_text("constant c = 10\ny = a/(c - a)", tmp_path, **options).program
    assert [parameter.limits for parameter in program.parameters] == [(8.75, 11.25)]
    with pytest.raises(TessrError, match=r"within the limits of the parameters.*a/\(c - a\)"):
        export_text("constant c = 10, limits=[5, 20]\ny = a/(c - a)", tmp_path, **options)
