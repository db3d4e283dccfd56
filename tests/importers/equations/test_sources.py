import numpy as np
import pandas as pd
import pytest
import sympy

import tessr_codegen
from tessr_codegen import TessrError
from tessr_codegen.expressions.ast import iterate_unique_nodes
from tessr_codegen.expressions.equations import Equations
from tessr_codegen.importers.equations.engines import convert_operon_tree
from tessr_codegen.importers.registry import import_model
from tessr_codegen.ir import interpreter
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.oracles.equation import compute_expected_output
from tessr_codegen.transforms.expand_math import expand_math
from tests.support.builds import assert_same_bits, run_c

x, y = sympy.symbols("x y")
ROWS = np.random.default_rng(0).uniform(-3, 3, (200, 2))
HALL_OF_FAME_CSV = """Complexity,Loss,Equation
1,9.0,"x0"
3,1.4,"(x0 * 2.0)"
5,1.2,"((x0 * 2.0) + x2)"
7,1.0,"((-2.0 ^ x1) + 1.0f-5)"
"""


def compute_predictions(model, rows, **options):
    program = expand_math(import_model(model, ImportOptions(**options)).build_program())
    return interpreter.evaluate_program(program, rows)["predict"]


@pytest.mark.parametrize(
    "expression",
    [
        sympy.Piecewise((x, x < y), (y**2, (x > 1) & (y > 0) | (x > 2)), (0, True)),
        sympy.Min(x, y, 1) - sympy.Max(x, y / 3),
        -sympy.Mod(x, y),
        sympy.sign(x) / (sympy.sign(y) + 2),
        x ** sympy.Rational(1, 3) + 10**20 * y,
        -2 * x / (3 * y**2) + 1 / sympy.sqrt(abs(x)) - sympy.pi * sympy.E * sympy.sqrt(2),
        sympy.log(abs(x), 10) * sympy.exp(-y) + sympy.sec(x) + sympy.ceiling(y) + 2**-x,
        sympy.Heaviside(x) * sympy.erf(y) + sympy.gamma(x),
    ],
    ids=str,
)
def test_sympy_expressions_match_lambdify(expression):
    with np.errstate(invalid="ignore"):
        expected = sympy.lambdify([x, y], expression, ["scipy", "numpy"])(*ROWS.T)
    np.testing.assert_allclose(compute_predictions(expression, ROWS)[:, 0], expected, rtol=1e-12)


def test_sympy_floats_keep_every_digit_and_unevaluated_sums_their_order():
    ordered = sympy.Add(x, 1e16, -1e16, y, evaluate=False)
    result = compute_predictions([0.30000000000000004 * x, ordered], ROWS)
    assert_same_bits(result[:, 0], 0.30000000000000004 * ROWS[:, 0])
    assert_same_bits(result[:, 1], ROWS[:, 0] + 1e16 - 1e16 + ROWS[:, 1])


def test_sympy_outputs_and_inputs_can_be_named(tmp_path):
    power = sympy.Symbol("power")
    exported = tessr_codegen.export(
        [sympy.Eq(power, x * y), sympy.Eq(sympy.Symbol("half"), power / 2)], tmp_path
    )
    assert exported.outputs == ("power", "half")
    assert run_c(tmp_path, [[3.0, 4.0]])["predict"].tolist() == [[12, 6]]
    assert compute_predictions(sympy.Lambda((y, x), x - y), [[1, 5]]).tolist() == [[4]]


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        (sympy.sqrt(-1.0) * x, "not a real number"),
        (2 * sympy.Function("sin")(x), "not supported"),
        (sympy.besselj(0, x), "not supported"),
        (sympy.Integral(x, x), "not supported"),
        (x + sympy.Symbol("x", positive=True), "two different symbols"),
        (10**400 * x, "too large"),
        ([], "no equation"),
        ([object()], "not a SymPy expression"),
    ],
)
def test_sympy_objects_without_an_exact_equivalent_are_refused(expression, cause):
    with pytest.raises(TessrError, match=cause):
        import_model(expression, ImportOptions())


@pytest.fixture
def hall_of_fame_path(tmp_path):
    path = tmp_path / "hall_of_fame.csv"
    path.write_text(HALL_OF_FAME_CSV)
    return path


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 6), ({"row": 0}, 3), ({"row": 2}, 16), ({"max_ops": 1}, 6), ({"row": 3}, 4.00001)],
)
def test_a_hall_of_fame_row_is_chosen_and_all_rows_share_their_inputs(
    hall_of_fame_path, options, expected
):
    assert compute_predictions(hall_of_fame_path, [[3, 2, 10]], **options)[0, 0] == pytest.approx(
        expected, rel=1e-14
    )


def test_the_old_hall_of_fame_format_is_read(hall_of_fame_path):
    hall_of_fame_path.write_text("Complexity|MSE|Equation\n1|2.0|x0\n4|0.0|pow_abs(x0, 2.0)\n")
    assert compute_predictions(hall_of_fame_path, [[-3]]).tolist() == [[9]]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (HALL_OF_FAME_CSV, {"row": 4}, "rows are 0 to 3"),
        (HALL_OF_FAME_CSV, {"row": 1, "max_ops": 3}, "not both"),
        (HALL_OF_FAME_CSV, {"max_ops": -1}, "leaves no equation"),
        (HALL_OF_FAME_CSV[:-9], {}, "truncated or not valid CSV"),
        (HALL_OF_FAME_CSV + "9,oops,x0\n", {}, "row 4"),
        ("a,b\n1,2\n", {}, "not a PySR hall of fame"),
    ],
)
def test_a_bad_hall_of_fame_or_choice_is_refused(hall_of_fame_path, text, options, cause):
    hall_of_fame_path.write_text(text)
    with pytest.raises(TessrError, match=cause):
        import_model(hall_of_fame_path, ImportOptions(**options))


@pytest.mark.real_data
@pytest.mark.parametrize("kind", ["piecewise", "scaled", "synthetic"])
def test_real_halls_of_fame_match_python(shared_directory, kind):
    path = shared_directory / f"models/pysr/pysr-0.16.8_{kind}_hall_of_fame.csv"
    functions = {name: getattr(np, name) for name in ("log", "sqrt", "square", "abs")} | {
        "max": np.maximum,
        "cube": lambda a: a**3,
        "relu": lambda a: (a > 0) * a,
        "cond": lambda a, b: (a > 0) * b,
        "greater": lambda a, b: (a > b) * 1.0,
    }
    inputs = [signal.name for signal in import_model(path, ImportOptions()).inputs]
    rows = np.random.default_rng(0).uniform(-1, 4, (100, len(inputs)))
    for row, text in enumerate(pd.read_csv(path)["Equation"]):
        names = functions | dict(zip(inputs, rows.T, strict=True))
        with np.errstate(invalid="ignore"):
            expected = eval(text.replace("^", "**"), names)
        np.testing.assert_allclose(
            compute_predictions(path, rows, row=row)[:, 0], expected, 1e-12, 1e-13
        )


def create_training_data():
    frame = pd.DataFrame(np.abs(ROWS) + 0.5, columns=["speed [rpm]", "load"])
    return frame, np.sin(ROWS[:, 0]) + np.log(frame["load"].to_numpy())


@pytest.fixture(scope="module")
def operon_regressor():
    from pyoperon.sklearn import SymbolicRegressor

    symbols = "add,sub,mul,div,aq,fmin,fmax,pow,powabs,abs,cbrt,exp,log,logabs,log1p,sqrt,sqrtabs,"
    return SymbolicRegressor(
        allowed_symbols=symbols + "square,sin,cos,tanh,atan,constant,variable",
        objectives=["r2", "length"],
        population_size=300,
        max_length=9,
        generations=1,
        random_state=0,
    ).fit(*create_training_data())


def test_an_operon_export_matches_its_predict(operon_regressor, tmp_path):
    rows = np.array(create_training_data()[0], order="C")  # Operon cannot take read-only arrays
    assert tessr_codegen.export(operon_regressor, tmp_path).inputs == ("speed [rpm]", "load")
    actual = run_c(tmp_path, rows)["predict"][:, 0]
    np.testing.assert_allclose(actual, operon_regressor.predict(rows), atol=1e-4)
    first = operon_regressor.evaluate_model(operon_regressor.pareto_front_[0]["tree"], rows)
    np.testing.assert_allclose(
        compute_predictions(operon_regressor, rows, row=0)[:, 0], first, atol=1e-4
    )


def test_operons_operators_are_read_as_operon_computes_them(operon_regressor):
    rows, seen_operators = np.array(create_training_data()[0], order="C"), set()
    for individual in operon_regressor.individuals_:
        term = convert_operon_tree(operon_regressor, individual.Genotype, ["a", "b"])
        actual = compute_expected_output(Equations.from_term(term, ["a", "b"]), rows).values[:, 0]
        expected = operon_regressor.evaluate_model(individual.Genotype, rows)
        if np.isfinite(expected).all():
            assert np.median(np.abs(actual - expected) / (1 + np.abs(expected))) < 1e-4
            seen_operators |= {part.op for part in iterate_unique_nodes(term)}
    assert {"sub", "div", "pow", "fmin", "cbrt", "log1p"} <= seen_operators


def test_gplearn_programs_match_gplearn_at_protected_operator_limits():
    genetic = pytest.importorskip("gplearn.genetic")
    functions = ("add", "sub", "mul", "div", "sqrt", "log", "abs", "neg", "inv", "max", "sin")
    settings = {"function_set": functions, "generations": 1, "random_state": 0}
    rows = np.vstack([ROWS, [[0, 0], [0.001, -0.001], [-0.0011, 0.0005]]])
    fitted = genetic.SymbolicRegressor(population_size=60, **settings).fit(ROWS, ROWS[:, 0])
    for program in fitted._programs[-1]:
        fitted._program = program
        np.testing.assert_allclose(
            compute_predictions(fitted, rows)[:, 0], fitted.predict(rows), 1e-9
        )
    sizes = {"population_size": 40, "hall_of_fame": 10, "n_components": 3}
    fitted = genetic.SymbolicTransformer(**sizes, **settings).fit(*create_training_data())
    np.testing.assert_allclose(
        compute_predictions(fitted, ROWS),
        fitted.transform(pd.DataFrame(ROWS, columns=["speed [rpm]", "load"])),
        1e-9,
    )


def test_unfitted_and_custom_gplearn_models_are_refused():
    genetic = pytest.importorskip("gplearn.genetic")
    from gplearn.functions import make_function

    custom_function = make_function(function=lambda a, b: a - b, name="add", arity=2)
    model = genetic.SymbolicRegressor(
        population_size=20, generations=1, function_set=[custom_function]
    )
    with pytest.raises(TessrError, match="not fitted"):
        import_model(model, ImportOptions())
    with pytest.raises(TessrError, match="custom gplearn function"):
        import_model(model.fit(ROWS, ROWS[:, 0]), ImportOptions())


def test_a_pysr_estimator_gives_its_best_row_with_the_users_operators():
    """Use a stub with PySR's fitted attributes, since PySR itself needs Julia."""
    table = pd.DataFrame(
        {
            "complexity": [1, 4],
            "loss": [2.0, 1.0],
            "equation": ["y", "(twice(x) + y)"],
            "sympy_format": [y, 2 * x + y],
        }
    )
    attributes = {
        "__module__": "pysr.sr",
        "equations_": table,
        "feature_names_in_": np.array(["y", "x"]),
        "extra_sympy_mappings": {"twice": lambda a: 2 * a},
        "get_best": lambda self: table.iloc[1],
    }
    estimator = type("PySRRegressor", (), attributes)()
    assert compute_predictions(estimator, [[1, 10]]).tolist() == [[21]]
    assert compute_predictions(estimator, [[1, 10]], row=0).tolist() == [[1]]
