"""The export's name must not change the statements, and so the size or the cycles, of the C."""

import re

import pytest

import tessr_codegen


@pytest.mark.parametrize("precision", ["exact", "float32"])
def test_the_name_changes_only_identifiers(precision, tmp_path):
    equation = tmp_path / "sensor.eq"
    equation.write_text("y = exp(a*b + 3*c) / (1 + tanh(a - b*c))\n")
    token_lists = []
    for name in ("zq", "sensor_with_a_much_longer_name"):
        tessr_codegen.export(equation, tmp_path / name, name=name, precision=precision)
        source = re.sub(r"(?s)/\*.*?\*/", "", (tmp_path / name / f"{name}.c").read_text())
        token_lists.append(re.sub(f"(?i){name}", "model", source).split())
    assert token_lists[0] == token_lists[1]
