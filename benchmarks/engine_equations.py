"""Equations that real engines produced, each with rows of the data that it was fitted to.

The PySR equations are read from the shared halls of fame. Operon and gplearn run here, seeded.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np

from benchmarks import datasets
from tessr_codegen.expressions.equations import Equations
from tessr_codegen.expressions.printer import format_equations
from tessr_codegen.importers.equations.engines import convert_gplearn_program, convert_operon_tree
from tessr_codegen.importers.equations.hall_of_fame import read_hall_of_fame, select_pysr_best_row
from tessr_codegen.ir.types import Array

TURBO = "y = 5.75*x0 + 0.267*x5*(-x2 + x3 + x6) + 366*x6 + 7750*log(x1) + 940 - 47700*x6/x5\n"
TURBO_RANGES = np.array(
    [(600, 2000), (100, 400), (25, 60), (99, 102), (-200, 2600), (100, 330), (20, 100)], float
)
ROWS = 2000

_DATA = ("diesel", "tower", "gas_turbine", "power_plant")
_ARITHMETIC = "add,sub,mul,div,constant,variable"
_OPERON_FUNCTIONS = ("", ",log,sqrt", ",exp,log", ",sin,cos", ",tanh,square", ",exp,log,sin,tanh")
_GPLEARN_FUNCTIONS = (("log", "sqrt"), ("sin", "cos"), ("log", "sin", "cos"))

_cached = joblib.Memory(Path(tempfile.gettempdir()) / "tessr-benchmarks", verbose=0).cache


@dataclass(frozen=True, eq=False)
class EquationCase:
    name: str
    text: str
    rows: Array


def _generate_uniform_rows(ranges: Array) -> Array:
    return np.random.default_rng(0).uniform(*ranges.T, (ROWS, len(ranges)))


def create_turbo_case() -> EquationCase:
    return EquationCase("turbo", TURBO, _generate_uniform_rows(TURBO_RANGES))


def load_pysr_cases() -> list[EquationCase]:
    """PySR's own choice, the middle row and the last row of each hall. Their data is not shared,
    so the rows are drawn from ranges that suit the equations."""
    numbered = [f"x{index}" for index in range(7)]
    engine = TURBO_RANGES.copy()
    engine[1, 0] = 110  # several rows take the root of x1 - x6
    halls = {
        "scaled": (numbered, np.tile([0.5, 1.7], (7, 1))),
        "synthetic": (numbered, engine),
        "piecewise": (["speed", "load", "temp"], np.tile([-3.0, 3.0], (3, 1))),
    }
    cases = []
    for hall, (inputs, ranges) in halls.items():
        path = datasets.get_shared_directory() / f"models/pysr/pysr-0.16.8_{hall}_hall_of_fame.csv"
        front = read_hall_of_fame(path.read_text())
        for index in sorted({select_pysr_best_row(front), len(front) // 2, len(front) - 1}):
            text = format_equations(Equations.from_term(front[index].term, inputs))
            cases.append(
                EquationCase(f"PySR {hall} row {index}", text, _generate_uniform_rows(ranges))
            )
    return cases


def _load_training_rows(data: str) -> tuple[Array, Array, list[str]]:
    """Inputs are mapped to 1..2 and the target is standardised: the engines do badly without."""
    X, _, y, _ = datasets.load_dataset(data).split_train_test()
    chosen = np.random.default_rng(0).choice(len(X), ROWS, replace=False)
    X, y = X.to_numpy()[chosen], y.to_numpy()[chosen]
    X = X[:, np.ptp(X, axis=0) > 0]
    scaled = 1 + (X - X.min(axis=0)) / np.ptp(X, axis=0)
    return scaled, (y - y.mean()) / y.std(), [f"x{index}" for index in range(X.shape[1])]


@_cached
def _fit_operon(data: str, functions: str, seed: int) -> tuple[str, Array]:
    from pyoperon.sklearn import SymbolicRegressor

    X, y, inputs = _load_training_rows(data)
    fitted = SymbolicRegressor(
        allowed_symbols=_ARITHMETIC + functions,
        optimizer_iterations=5,
        max_length=20,
        population_size=200,
        max_evaluations=30_000,
        random_state=seed,
    ).fit(X, y)
    return format_equations(
        Equations.from_term(convert_operon_tree(fitted, fitted.model_, inputs), inputs)
    ), X


@_cached
def _fit_gplearn(data: str, functions: tuple[str, ...], seed: int) -> tuple[str, Array]:
    from gplearn.genetic import SymbolicRegressor

    X, y, inputs = _load_training_rows(data)
    fitted = SymbolicRegressor(
        population_size=400,
        generations=12,
        function_set=("add", "sub", "mul", "div", *functions),
        random_state=seed,
    ).fit(X, y)
    return format_equations(
        Equations.from_term(convert_gplearn_program(fitted._program, inputs), inputs)
    ), X


def create_engine_cases(seed: int = 0) -> list[EquationCase]:
    cases = load_pysr_cases()
    for data in _DATA:
        for functions in _OPERON_FUNCTIONS:
            label = f"Operon {data} {functions[1:] or 'arithmetic'}"
            cases.append(EquationCase(label, *_fit_operon(data, functions, seed)))
        for names in _GPLEARN_FUNCTIONS:
            cases.append(
                EquationCase(f"gplearn {data} {','.join(names)}", *_fit_gplearn(data, names, seed))
            )
    return cases
