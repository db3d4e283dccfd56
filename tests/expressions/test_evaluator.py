import numpy as np
import pytest

from tessr_codegen.expressions.ast import make_column, make_power
from tessr_codegen.expressions.evaluator import evaluate_tree


@pytest.mark.parametrize("exponent", [2, 64, 65, 3**20])
def test_an_integer_power_of_any_size_equals_pythons(exponent):
    bases = [-1 - 1e-10, -0.5, 0.0, 1 + 1e-10]
    actual = evaluate_tree(make_power(make_column(0), exponent), np.array([bases]))
    np.testing.assert_allclose(actual, [base**exponent for base in bases], rtol=1e-12)
