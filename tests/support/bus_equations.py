"""Random equations on CAN-scaled inputs, with a NumPy oracle that reads the same text."""

from decimal import Decimal

import numpy as np
from scipy import special

from tests.support.precisions import (
    DISCONTINUOUS_TEMPLATES,
    SMOOTH_TEMPLATES,
    compile_text,
    predict_rows,
)

FACTORS = ("1", "2", "4", "0.5", "0.4", "0.125", "0.1", "0.05", "0.03125", "0.01", "0.0025")
OFFSETS = ("0", "0", "0", "-40", "-125", "-273", "-7.5", "0.5", "10")
# Sums, products, quotients and differences from a constant dominate in calibrated sensors.
SENSOR_FORMS = (
    *("{a}*({b} - {k})", "({a} - {k})*({b} + {c})", "{c}*{a} + {b}", "{a}*{b}", "{a} - {b}") * 3,
    *("{a}/(abs({b}) + {k})", "max({a}, {k})", "min({a}, {k})*{b}", "abs({a} - {k})*{b}"),
    *("sqrt(abs({a} - {k}))", "log(abs({a}) + {p})", "where({a} > {k}, {b}, {c})"),
)
_SAME_NAME = (
    "exp expm1 log log2 log10 log1p sqrt cbrt sin cos tan asin acos atan sinh cosh tanh asinh "
    "acosh atanh floor ceil trunc round sign abs mod pow where"
)
NUMPY = {name: getattr(np, name) for name in _SAME_NAME.split()} | {
    "min": np.minimum,
    "max": np.maximum,
    "erf": special.erf,
    "erfc": special.erfc,
    "gamma": special.gamma,
    "sigmoid": special.expit,
    "relu": lambda a: np.maximum(a, 0),
    "protected_div": lambda a, b: np.where(abs(b) > 0.001, a / b, 1),
    "protected_log": lambda a: np.where(abs(a) > 0.001, np.log(abs(a)), 0),
}


def create_bus_signal(rng):
    factor, offset = Decimal(rng.choice(FACTORS)), Decimal(rng.choice(OFFSETS))
    last_word = int(rng.choice([250, 255, 1023, 4095, 64255]))
    fields = {"min": offset, "max": offset + factor * last_word, "factor": factor, "offset": offset}
    return {key: float(value) for key, value in fields.items()}


def create_bus_equation(seed):
    """Return an expression in a, b and c, and the ranges and scales of its inputs and output."""
    rng = np.random.default_rng(seed)
    ranges = {name: create_bus_signal(rng) for name in "abc"}

    def draw_number(low, high):
        return float(f"{10 ** rng.uniform(low, high):.5g}")

    def draw_expression(depth, forms, is_normalised):
        if depth == 0 or rng.random() < 0.1:
            name = str(rng.choice(list("abc")))
            magnitude = max(-ranges[name]["min"], ranges[name]["max"])
            return f"{draw_number(0, 0.7) / magnitude:.5g}*{name}" if is_normalised else name
        a, b = (f"({draw_expression(depth - 1, forms, is_normalised)})" for _ in "ab")
        c = f"({draw_number(-1.3, 0.7) * rng.choice([-1, 1])})"
        form = forms[rng.integers(len(forms))]
        return form.format(a=a, b=b, c=c, p=draw_number(-1.3, 0.7), k=draw_number(0, 2.3))

    if seed % 2:
        text = draw_expression(int(rng.integers(1, 4)), SENSOR_FORMS, False)
    else:
        text = draw_expression(
            int(rng.integers(2, 4)), SMOOTH_TEMPLATES + DISCONTINUOUS_TEMPLATES, True
        )
    if rng.random() < 0.5:
        values = evaluate_text(text, draw_bus_rows(ranges, rng))
        if np.ptp(values) > 0:
            step = float(f"{np.ptp(values) / 60000:.1g}")
            ranges["y"] = {"factor": step, "offset": float(f"{values.min():.3g}")}
    return text, ranges


def draw_bus_rows(ranges, rng, row_count=2000):
    """Return de-quantised rows. A tenth of the values are at an end of their range."""
    columns = []
    for name in "abc":
        signal = ranges[name]
        last_word = round((signal["max"] - signal["min"]) / signal["factor"])
        words = rng.integers(last_word + 1, size=row_count)
        ends = rng.choice([0, last_word], row_count)
        words = np.where(rng.random(row_count) < 0.1, ends, words)
        columns.append(np.round(words * signal["factor"] + signal["offset"], 8))
    return np.column_stack(columns)


def evaluate_text(text, rows):
    with np.errstate(all="ignore"):
        values = eval(text, NUMPY, dict(zip("abc", rows.T, strict=True)))
    return np.broadcast_to(values, len(rows))


def measure_bus_equation(seed):
    """Return the program, its largest error, and 0.05% of the range plus the output's step."""
    text, ranges = create_bus_equation(seed)
    program = compile_text(text, ranges, "fixed")
    rows = draw_bus_rows(ranges, np.random.default_rng([seed, 1]))
    expected = evaluate_text(text, rows)
    error = np.abs(predict_rows(program, rows) - expected).max()
    return program, error, 5e-4 * np.ptp(expected) + abs(program.outputs[0].scale)
