import json

import numpy as np
import pytest

import tessr_codegen
from tessr_codegen.errors import TessrError
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.scaling import to_machine_inputs
from tests.support.builds import assert_matches_interpreter
from tests.support.precisions import compile_text

DBC = """VERSION ""
BU_: ECU
BO_ 100 Engine: 8 ECU
 SG_ speed : 0|16@1+ (0.125,0) [0|8000] "rpm" ECU
 SG_ coolant : 16|8@1+ (1,-40) [-40|210] "degC" ECU
 SG_ y : 24|16@1+ (0.05,-100) [-100|3000] "Nm" ECU
"""


@pytest.fixture
def export(tmp_path):
    def export_equation(text="y = speed/10 + coolant", **options):
        (tmp_path / "m.eq").write_text(f"inputs: speed, coolant\n{text}\n")
        return tessr_codegen.export(tmp_path / "m.eq", tmp_path / "out", **options)

    return export_equation


def get_input_ranges(exported):
    return [(signal.low, signal.high) for signal in exported.program.inputs]


@pytest.mark.parametrize(
    "content",
    [
        {"speed": [600, 2000], "coolant": [-40, 120]},
        {"coolant": {"min": -40, "max": 120}, "speed": {"low": 600, "high": 2000}},
        {"inputs": {"speed": [600, 2000], "coolant": [-40, 120]}},
        [{"name": "coolant", "min": -40, "max": 120}, {"name": "speed", "min": 600, "max": 2000}],
        [[600, 2000], [-40, 120]],
    ],
)
def test_ranges_come_as_json_or_as_the_same_object(export, tmp_path, content):
    (tmp_path / "r.json").write_text(json.dumps(content))
    for ranges in (content, tmp_path / "r.json"):
        assert get_input_ranges(export(ranges=ranges)) == [(600, 2000), (-40, 120)]


def test_a_table_gives_ranges_scales_and_units(export, tmp_path):
    table = "name,min,max,factor,offset,unit\nspeed,600,2000,0.125,,rpm\ncoolant,-40,120,1,-40,\n"
    (tmp_path / "r.csv").write_text(table)
    export(precision="fixed", ranges=tmp_path / "r.csv")
    inputs = json.loads((tmp_path / "out/m.manifest.json").read_text())["inputs"]
    actual = [
        [signal[key] for key in ("low", "high", "scale", "offset", "unit")] for signal in inputs
    ]
    assert actual == [[600, 2000, 0.125, 0, "rpm"], [-40, 120, 1, -40, ""]]


def test_a_dbc_gives_ranges_and_scales(export, tmp_path):
    pytest.importorskip("canmatrix")
    (tmp_path / "bus.dbc").write_text(DBC)
    program = export(precision="fixed", dbc=tmp_path / "bus.dbc").program
    assert [(s.scale, s.offset, s.high) for s in program.inputs] == [
        (0.125, 0, 8000),
        (1, -40, 210),
    ]
    # 1000 rpm and 50 degrees give 150 Nm, which the bus carries as (150 + 100) / 0.05.
    assert interpreter.evaluate_program(program, [[8000, 90]])["predict"].tolist() == [[5000]]


def test_a_dbcs_range_overrides_an_idling_log_and_given_ranges_over_both(export, tmp_path):
    pytest.importorskip("canmatrix")
    (tmp_path / "bus.dbc").write_text(DBC)
    options = {"data": np.array([[646.0, 80.0], [654.0, 81.0]]), "ranges": {"coolant": (0, 120)}}
    exported = export(precision="fixed", dbc=tmp_path / "bus.dbc", **options)
    assert get_input_ranges(exported) == [(0, 8000), (0, 120)]
    assert exported.program.inputs[1].offset == -40


def test_data_is_widened_by_a_stated_margin_that_never_crosses_zero(export):
    exported = export(data=np.array([[10.0, -20.0], [2010.0, 80.0], [np.nan, np.inf]]))
    assert get_input_ranges(exported) == [(5, 2210), (-30, 90)]
    assert any("10%" in note for note in exported.notes)


def test_given_ranges_override_the_data(export):
    data = np.array([[1000.0, 0.0], [2000.0, 100.0]])
    assert get_input_ranges(export(data=data, ranges={"coolant": (0, 50)})) == [
        (900, 2100),
        (0, 50),
    ]


def test_fixed_needs_a_range_for_a_used_input_that_is_constant_in_the_data(export):
    data = np.array([[1000.0, 90.0], [2000.0, 90.0]])
    with pytest.raises(TessrError, match=r'"coolant".*constant.*--ranges'):
        export(precision="fixed", data=data)
    assert export("y = speed", precision="fixed", data=data).program.bounds
    assert export(precision="float32", data=data).program.bounds


def test_fixed_without_ranges_is_rejected(export):
    with pytest.raises(TessrError, match="--ranges or --data"):
        export(precision="fixed")


@pytest.mark.parametrize(
    ("ranges", "cause"),
    [
        ({"sped": [0, 1]}, 'did you mean "speed"'),
        ({"speed": [1, 0]}, "min above its max"),
        ({"speed": [0, float("inf")]}, "finite number"),
        ({"speed": [0, "fast"]}, "finite number"),
        ({"speed": [0, 1, 2]}, "not understood"),
        ({"speed": {"min": 0}}, "both min and max"),
        ({"speed": {"min": 0, "max": 1, "step": 1}}, '"step"'),
        ({"speed": {"min": 0, "max": 1, "scale": 0}}, "must not be zero"),
        ([[0, 1]], "each of the 2 inputs"),
        ({}, "no signal"),
        ("absent.json", "cannot read"),
    ],
)
def test_bad_ranges_are_rejected_with_the_cause(export, ranges, cause):
    with pytest.raises(TessrError, match=cause):
        export(ranges=ranges)


def test_a_scale_is_not_silently_ignored_in_floating_point(export):
    exported = export(ranges={"speed": {"min": 0, "max": 1, "scale": 0.5}})
    assert exported.program.inputs[0].scale is None
    assert any("only to --precision fixed" in note for note in exported.notes)


def test_a_given_output_range_is_checked(export):
    ranges = {"speed": (0, 1000), "coolant": (0, 100)}
    assert "may leave" in " ".join(export(ranges=ranges | {"y": (0, 150)}).notes)
    assert "may leave" not in " ".join(export(ranges=ranges | {"y": (-1, 201)}).notes)


@pytest.mark.parametrize("precision", ["exact", "float32", "fixed"])
def test_in_range_tests_the_used_inputs_with_their_ends_included(precision):
    program = compile_text("a + b", {"a": (0.1, 0.7), "b": (-3, 5), "c": (0, 1)}, precision)
    rows = np.array([[0.1, -3, 9], [0.7, 5, 0], [0.09, 0, 0], [0.3, 5.01, 0], [0.3, -1e9, 0]])
    actual = assert_matches_interpreter(program, to_machine_inputs(program, rows))
    assert actual["in_range"].ravel().tolist() == [True, True, False, False, False]


def test_in_range_keeps_an_input_whose_term_is_too_small_to_compute():
    program = compile_text("a + 1e-12*sqrt(b)", {"a": (0, 1), "b": (1, 2)}, "fixed")
    assert not interpreter.evaluate_program(
        program, to_machine_inputs(program, np.array([[0.5, -1]]))
    )["in_range"]
