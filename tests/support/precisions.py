"""Helpers that compile equation text in any precision and compare it with mpmath."""

import operator

import mpmath
import numpy as np

from tessr_codegen.compiler.pipeline import compile_program
from tessr_codegen.compiler.signal_ranges import apply_ranges
from tessr_codegen.expressions.parser import parse_equations
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.scaling import to_machine_inputs, to_physical_inputs, to_physical_results
from tessr_codegen.modeling.equation_model import create_equation_model
from tessr_codegen.transforms.options import CompileOptions

TURBO = "5.75*x0 + 0.267*x5*(-x2 + x3 + x6) + 366*x6 + 7750*log(x1) + 940 - 47700*x6/x5"
ENGINE_RANGES = {
    "x0": (600, 2000),
    "x1": (100, 400),
    "x2": (25, 60),
    "x3": (99, 102),
    "x4": (-200, 2600),
    "x5": (100, 330),
    "x6": (20, 100),
}
ITEA_TERM = "sin(x0**2*x1*x2**2*x3**2*x5**2*x6**2)"

_SAME_NAME = (
    "exp expm1 log log10 log1p sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
    "erf erfc gamma floor ceil sign"
)
MPMATH = {name: getattr(mpmath, name) for name in _SAME_NAME.split()} | {
    "abs": abs,
    "min": min,
    "max": max,
    "mod": lambda a, b: a - b * mpmath.floor(a / mpmath.mpf(b)),
    "pow": operator.pow,
    "round": mpmath.nint,
    "trunc": lambda a: mpmath.mpf(int(a)),
    "log2": lambda a: mpmath.log(a, 2),
    "cbrt": lambda a: mpmath.sign(a) * mpmath.cbrt(abs(a)),
    "where": lambda condition, yes, no: yes if condition else no,
    "relu": lambda a: max(a, mpmath.mpf(0)),
    "sigmoid": lambda a: 1 / (1 + mpmath.exp(-a)),
    "protected_div": lambda a, b: a / b if abs(b) > 0.001 else mpmath.mpf(1),
    "protected_log": lambda a: mpmath.log(abs(a)) if abs(a) > 0.001 else mpmath.mpf(0),
}

# Each template is defined for all {a} and {b}, so fixed point accepts most generated cases.
SMOOTH_TEMPLATES = (
    *("{a} + {b}", "{a} - {b}", "{a}*{b}", "{c}*{a} + {b}", "{a}*{b} - {c}") * 2,
    *("{a}/(abs({b}) + {p})", "{a}/({b}**2 + {p})", "{a}**2", "{a}**3", "abs({a})", "relu({a})"),
    *("min({a}, {b})", "max({a}, {c})", "sqrt(abs({a}))", "cbrt({a})", "pow(abs({a}), {p})"),
    *("log(abs({a}) + {p})", "log2({a}**2 + {p})", "log10({a}**2 + {p})", "log1p(abs({a}))"),
    *("sin({a})", "cos({a})", "tanh({a})", "atan({a})", "asinh({a})", "erf({a})", "erfc({a})"),
    *("exp(-{a}**2)", "sigmoid({a})", "expm1(sin({a}))", "sinh(atan({a}))", "cosh(atan({a}))"),
    *("tan(sin({a}))", "asin(tanh({a}))", "acos(0.9*cos({a}))", "atanh(0.9*sin({a}))"),
    *("acosh(abs({a}) + 1)", "gamma(2 + sin({a}))", "pow(2 + sin({a}), cos({b}))"),
)
DISCONTINUOUS_TEMPLATES = (
    *("floor({a})", "ceil({a})", "round({a})", "trunc({a})", "sign({a})", "mod({a}, {c})"),
    *("mod({a}, abs({b}) + {p})", "where({a} < {b}, {a}*{c}, {b})", "where({a} >= {c}, {b}, {p})"),
    *("protected_div({a}, {b})", "protected_log({a})", "where({a} > 0, sqrt({a}), {b})"),
)


def generate_case(seed, forms=SMOOTH_TEMPLATES, depth=3):
    """Return a random expression in a, b and c, and their ranges."""
    rng = np.random.default_rng(seed)

    def draw_number():
        return float(f"{10 ** rng.uniform(-1.3, 0.7):.3g}")

    def draw_expression(depth):
        if depth == 0 or rng.random() < 0.1:
            return str(rng.choice(list("abc")))
        a, b = (f"({draw_expression(depth - 1)})" for _ in "ab")
        constant = f"({draw_number() * rng.choice([-1, 1])})"
        return forms[rng.integers(len(forms))].format(a=a, b=b, c=constant, p=draw_number())

    lows = [
        float(rng.choice([0, draw_number(), -draw_number(), 10 * draw_number()])) for _ in "abc"
    ]
    ranges = {name: (low, low + 2 * draw_number()) for name, low in zip("abc", lows, strict=True)}
    return f"({draw_expression(depth)}) + {draw_number()}*a", ranges


def compile_text(text, ranges, precision, rows=None, inputs=None, **options):
    names = inputs or [name for name in ranges if name != "y"]
    source = create_equation_model(
        parse_equations(f"inputs: {', '.join(names)}\ny = {text}")
    ).build_program()
    source = apply_ranges(source, rows, ranges, precision)
    return compile_program(source, CompileOptions(precision, rows=rows, **options))


def generate_rows_in_range(program, count, seed=1):
    """Return uniform physical rows, with 15% of the values at a range limit or at zero."""
    rng = np.random.default_rng(seed)
    low, high = np.array([(signal.low, signal.high) for signal in program.inputs], float).T
    rows = rng.uniform(low, high, (count, len(low)))
    special = np.choose(rng.integers(3, size=rows.shape), [low, high, np.clip(0, low, high)])
    return np.where(rng.random(rows.shape) < 0.15, special, rows)


def predict_rows(program, rows):
    """Return the interpreter's first output for physical `rows`, in physical units."""
    results = interpreter.evaluate_program(
        program, to_machine_inputs(program, np.asarray(rows, float)), ["predict"]
    )
    return to_physical_results(program, "predict", results["predict"])[:, 0]


def compute_mpmath_errors(program, text, rows):
    """Return the interpreter's absolute error on each row, after input rounding."""
    rounded_rows = to_physical_inputs(program, to_machine_inputs(program, rows))
    names, code = [signal.name for signal in program.inputs], compile(text, "equation", "eval")
    errors = []
    with mpmath.workprec(160):
        for row, actual in zip(
            rounded_rows.tolist(), predict_rows(program, rows).tolist(), strict=True
        ):
            expected = eval(code, MPMATH, dict(zip(names, map(mpmath.mpf, row), strict=True)))
            errors.append(float(abs(expected - actual)))
    return np.array(errors)


def get_proven_bound(program, entry="predict", index=0):
    """Return the proven error bound of result `index` of `entry`, or None."""
    matching_bounds = (
        b for b in program.bounds if b.proven and (b.entry, b.index) == (entry, index)
    )
    return next((bound.error for bound in matching_bounds), None)


def generate_int32_rows(program, count, seed=2):
    """Return int32 rows inside the input ranges, just outside them, and at the type's limits."""
    rng = np.random.default_rng(seed)
    rows = to_machine_inputs(program, generate_rows_in_range(program, count)).astype(np.int64)
    extreme_values = rng.choice([-(2**31), 1 - 2**31, -1, 0, 1, 2**31 - 1], rows.shape)
    candidates = [
        rows,
        rows + rng.integers(-2, 3, rows.shape),
        extreme_values,
        rng.integers(-(2**31), 2**31, rows.shape),
    ]
    chosen = np.choose(rng.choice(4, rows.shape, p=[0.7, 0.1, 0.1, 0.1]), candidates)
    return np.clip(chosen, -(2**31), 2**31 - 1).astype(np.int32)
