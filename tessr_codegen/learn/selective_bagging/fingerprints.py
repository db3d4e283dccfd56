"""Transforms that preserve a fault's pattern of deviations and normalise its severity."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.model import Model, Results, create_numbered_signals
from tessr_codegen.modeling.oracles import framework

FINGERPRINTS = ("ratio", "unit")
MAX_RATIO = 1e9


@dataclass(frozen=True)
class Fingerprint:
    """Divides the other inputs by input `reference`, or all by the row's L2 norm if that is None.

    A zero input stays zero for any divisor, and a quotient saturates at MAX_RATIO.
    """

    input_count: int
    reference: int | None

    def transform(self, rows: Array) -> Array:
        with np.errstate(all="ignore"):
            if self.reference is None:
                # Same order as the C.
                divisor = np.sqrt(np.cumsum(rows * rows, axis=1)[:, -1:])
            else:
                rows, divisor = np.delete(rows, self.reference, axis=1), rows[:, [self.reference]]
            return np.asarray(
                np.where(rows == 0, 0.0, np.clip(rows / divisor, -MAX_RATIO, MAX_RATIO))
            )

    def to_model(self, options: ImportOptions) -> Model:
        return Model(
            description="unit vector" if self.reference is None else "ratios",
            inputs=create_numbered_signals("x", self.input_count),
            input_type=Type.F64,
            build_results=self._build_outputs,
            oracle=framework.create_oracle(lambda rows: {"predict": self.transform(rows)}),
        )

    def _build_outputs(self, inputs: Sequence[Value]) -> Results:
        values = [value.cast(Type.F64) for value in inputs]
        if self.reference is None:
            divisor = reduce(add, (value * value for value in values)).apply("sqrt")
        else:
            divisor = values.pop(self.reference)
        return {"predict": [x.eq(0).select(0, _saturate_ratio(x / divisor)) for x in values]}


def _saturate_ratio(value: Value) -> Value:
    lower_clamped = (value < -MAX_RATIO).select(-MAX_RATIO, value)
    return (value > MAX_RATIO).select(MAX_RATIO, lower_clamped)


def create_noisy_copies(rows: Array, noise: float, copies: int, rng: np.random.Generator) -> Array:
    """Return `copies` copies of each row x, as x * (1 + noise * e) with e standard normal."""
    repeated = np.repeat(rows, copies, axis=0)
    return np.asarray(repeated * (1 + noise * rng.standard_normal(repeated.shape)))
