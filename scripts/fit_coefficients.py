"""Write tessr_codegen/transforms/expand_math/coefficients.json: python scripts/fit_coefficients.py

Each polynomial is the shortest minimax fit (Remez) whose error, relative to the finished function,
is under its budget. Leading coefficients are rounded one by one and the rest refitted,
as far as that helps.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import count, groupby
from pathlib import Path

import mpmath as mp

OUTPUT = Path(__file__).parents[1] / "tessr_codegen/transforms/expand_math/coefficients.json"
PRECISIONS = {"float32": 24, "float64": 53}
GRID_POINTS = 240


@dataclass(frozen=True)
class MinimaxProblem:
    function: Callable
    low: float
    high: float
    weight: Callable
    """Converts an error of the polynomial to a relative error of the complete function."""
    budget: float = 0.25
    """In units of 2^-precision."""


def define_odd_problem(function, limit, budget=0.25):
    """function(x) = x + x z P(z), with z = x^2."""
    ratio = cache(lambda z: function(mp.sqrt(z)) / mp.sqrt(z))
    return MinimaxProblem(lambda z: (ratio(z) - 1) / z, 0, limit**2, lambda z: z / ratio(z), budget)


def compute_exp_tail(r):
    return (mp.expm1(r) - r) / r**2


def compute_log_tail(z):
    """log((1 + s) / (1 - s)) = 2s + s z P(z), with z = s^2."""
    return 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def compute_scaled_erfc(u):
    x = 2 * (1 + u) / (1 - u)
    return mp.erfc(x) * mp.exp(x * x) * (x + 0.5)


def compute_stirling_remainder(z):
    x = 1 / mp.sqrt(z)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def define_problems(precision):
    last_erfc = 11 if precision == 24 else 28
    return {
        "exp": MinimaxProblem(compute_exp_tail, -0.347, 0.3471, lambda r: r * r / mp.exp(r)),
        "expm1": MinimaxProblem(compute_exp_tail, -0.347, 0.3471, abs),
        "log": MinimaxProblem(compute_log_tail, 0, 0.04, lambda z: z / 2),
        "log_fine": MinimaxProblem(compute_log_tail, 0, 1 / 47**2, lambda z: z / 2, 2**-12),
        "cbrt": MinimaxProblem(
            lambda u: (1 / mp.cbrt(1 + u) - 1) / u, -0.1, 0.11, abs, 2 ** (precision * 0.55)
        ),
        "sin": define_odd_problem(mp.sin, 0.7862),
        "cos": MinimaxProblem(lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, 0, 0.7862**2, lambda z: z),
        "tan": define_odd_problem(mp.tan, 0.7862, 0.4),
        "asin": define_odd_problem(mp.asin, 0.5),
        "atan": define_odd_problem(mp.atan, 1, 0.4),
        "sinh": define_odd_problem(mp.sinh, 1, 0.5),
        "tanh": define_odd_problem(mp.tanh, 0.625),
        "erf": MinimaxProblem(lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, 0, 1, lambda z: 1),
        "erfc": MinimaxProblem(
            compute_scaled_erfc, -0.6, (last_erfc - 2) / (last_erfc + 2), lambda u: 1.7, 0.5
        ),
        "gamma": MinimaxProblem(
            lambda t: (mp.rgamma(1 + t) - 1) / t, -0.5, 0.5001, lambda t: 2 * abs(t)
        ),
        "stirling": MinimaxProblem(compute_stirling_remainder, 0, 1 / 64, mp.sqrt),
    }


def round_to_precision(value, precision):
    with mp.workprec(precision):
        return float(+value)


def run_remez(points, fixed, terms):
    """Return the `terms` minimax coefficients that follow `fixed`, and the maximum error."""
    powers = range(len(fixed), len(fixed) + terms)
    reference_points = [
        points[(2 * k + 1) * len(points) // (2 * terms + 2)] for k in range(terms + 1)
    ]
    for _ in range(8):
        # The sign of x^len(fixed) is divided out, so that the errors alternate.
        rows = [
            [x**p for p in powers] + [(-1) ** k * mp.sign(x ** len(fixed)) / w]
            for k, (x, _, w) in enumerate(reference_points)
        ]
        right_hand_side = [y - mp.polyval(fixed[::-1], x) for x, y, _ in reference_points]
        *free, level = mp.lu_solve(mp.matrix(rows), mp.matrix(right_hand_side))
        highest_first = (fixed + free)[::-1]
        errors = [
            (w * (y - mp.polyval(highest_first, x)) * mp.sign(x ** len(fixed)), (x, y, w))
            for x, y, w in points
        ]
        runs = groupby(errors, key=lambda pair: pair[0] > 0)
        peaks = [max(run, key=lambda pair: abs(pair[0])) for _, run in runs]
        max_error = max(abs(error) for error, _ in peaks)
        while len(peaks) > terms + 1:
            peaks.pop(0 if abs(peaks[0][0]) < abs(peaks[-1][0]) else -1)
        if max_error < 1.02 * abs(level) or len(peaks) <= terms:
            break
        reference_points = [point for _, point in peaks]
    return free, max_error


def fit_polynomial(problem, precision):
    angles = (mp.pi * (k + 0.5) / GRID_POINTS for k in range(GRID_POINTS))
    grid = [
        problem.low + (problem.high - problem.low) * (1 - mp.cos(angle)) / 2 for angle in angles
    ]
    points = [(x, problem.function(x), problem.weight(x)) for x in grid]
    terms = next(n for n in count(1) if run_remez(points, [], n)[1] < problem.budget / 2**precision)
    candidates, fixed = [], []
    while len(fixed) < min(4, terms):
        free = run_remez(points, fixed, terms - len(fixed))[0]
        candidates.append(
            fixed + [round_to_precision(coefficient, precision) for coefficient in free]
        )
        fixed = candidates[-1][: len(fixed) + 1]

    def compute_max_error(coefficients):
        return max(abs(w * (y - mp.polyval(coefficients[::-1], x))) for x, y, w in points)

    return min(candidates, key=compute_max_error)


def split_constant(value, bit_positions, precision):
    """Split `value` into a multiple of 2^-p for each p in `bit_positions`, and a remainder."""
    pieces = []
    for bit_position in bit_positions:
        pieces.append(mp.nint((value - sum(pieces)) * 2**bit_position) / 2**bit_position)
    return [round_to_precision(piece, precision) for piece in (*pieces, value - sum(pieces))]


def compute_constants(precision):
    single = precision == 24
    log_bit_position, half = (15, 11) if single else (41, 25)
    logs = [
        split_constant(mp.log(mp.mpf(j) / 16), [log_bit_position], precision) for j in range(12, 25)
    ]
    return {
        "ln2": split_constant(mp.ln2, [log_bit_position], precision),
        "log_high": [high for high, _ in logs],
        "log_low": [low for _, low in logs],
        "log2_scale": split_constant(1 / mp.ln2, [half], precision),
        "log10_scale": split_constant(1 / mp.ln10, [half + 2], precision),
        "log10_of_2": split_constant(mp.log10(2), [log_bit_position], precision),
        "half_pi": split_constant(mp.pi / 2, [precision - 1], precision),
        "half_pi_steps": split_constant(mp.pi / 2, [16, 34] if single else [42, 85], precision),
    }


def split_into_words(fraction, length):
    return [int(mp.floor(fraction * 2 ** (32 * k))) % 2**32 for k in range(1, length + 1)]


def generate_coefficients_json():
    with mp.workprec(1400):
        table = {
            "words": {
                "two_over_pi": split_into_words(2 / mp.pi, 38),
                "quarter_pi": split_into_words(mp.pi / 4, 2),
            }
        }
    with mp.workprec(240):
        for name, precision in PRECISIONS.items():
            fitted = {
                key: fit_polynomial(problem, precision)
                for key, problem in define_problems(precision).items()
            }
            table[name] = fitted | compute_constants(precision)
    return json.dumps(table, indent=1) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(generate_coefficients_json())
