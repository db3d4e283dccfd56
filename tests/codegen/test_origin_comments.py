"""The comments that trace each statement of the C to the model."""

import re
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tessr_codegen import export
from tessr_codegen.ir.interpreter import evaluate_program
from tessr_codegen.ir.program import Signal
from tests.golden.cases import CASES, EXPECTED, MODELS, RANGES, create_training_data


@pytest.mark.parametrize("name", ["equation_fixed", "filters_fixed", "tables_fixed", "mlp_fixed"])
def test_every_integer_statement_has_a_scale_or_is_an_index(name):
    source = (EXPECTED / name / "model.c").read_text()
    statements = re.findall(r"^ +const u?int\d+_t (?:t\d+|v_\w+) = .*", source, re.MULTILINE)
    pattern = r"/\* (scale \S+, in .+|in \w+ index.*) \*/$"
    assert len(statements) > 5
    assert [line for line in statements if not re.search(pattern, line)] == []


def test_a_stated_scale_converts_the_word_to_its_term(tmp_path):
    program = export(MODELS / "turbo.eq", tmp_path, **CASES["equation_fixed"][1]).program
    rows = np.random.default_rng(0).integers(*np.transpose([*RANGES.values()]), (200, 3))
    fuel, boost, speed = rows.T
    terms = {
        "speed": speed,
        "1/speed": 1 / speed,
        "366*fuel*ratio": 3.66 * fuel * boost,
        "47700*fuel*(1/speed)": 47700 * fuel / speed,
    }
    checked = [
        (index, node.origin)
        for index, node in enumerate(program.nodes)
        if node.origin.scale and node.origin.term in terms
    ]
    assert len(checked) > 2 * len(terms)
    for index, origin in checked:
        probe = replace(program, entries={"predict": (index,)}, outputs=(Signal("word"),))
        words = evaluate_program(probe, (rows * 8).astype(np.int32))["predict"][:, 0]
        slope, _ = np.polyfit(words * origin.scale, terms[origin.term], 1)
        assert slope == pytest.approx(1, abs=0.01), origin


def test_a_scaler_is_named_even_without_a_statement_of_its_own(tmp_path):
    pipeline = make_pipeline(StandardScaler(), LinearRegression()).fit(*create_training_data(8))
    export(pipeline, tmp_path, name="model")
    assert "    /* StandardScaler" in (tmp_path / "model.c").read_text().split("model_predict")[1]
