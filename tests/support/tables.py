"""Small tables and models for the tests of reading, fitting and reporting."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.types import Type
from tessr_codegen.modeling.model import Model

QUICK_TESSR = ("--engines", "operon", "--evaluations", "20000", "--jobs", "1")
QUICK_LIGHTGBM = ("--method", "lightgbm", "--evaluations", "2", "--jobs", "1")


def create_engine_log(row_count=240, seed=0):
    random = np.random.default_rng(seed)
    time = np.linspace(0, row_count / 12, row_count)
    speed = (1400 + 600 * np.sin(time) + random.normal(0, 20, row_count)).round(1)
    load = (50 + 40 * np.sin(0.37 * time + 1) + random.normal(0, 2, row_count)).round(2)
    air = random.uniform(-5, 30, row_count).round(1)
    boost = (100 + 0.001 * speed * load - 0.4 * air + random.normal(0, 1, row_count)).round(3)
    return pd.DataFrame({"speed": speed, "load": load, "air temp": air, "boost": boost})


def create_fault_log(row_count=400, labels=("ok", "leak"), seed=0):
    frame = create_engine_log(row_count, seed)
    is_fault = frame.pop("boost") + np.random.default_rng(seed).normal(0, 8, row_count) > 205
    return frame.assign(state=np.where(is_fault, labels[1], labels[0]))


@dataclass
class LowPassFilter:
    """A low-pass filter: the smallest stateful model."""

    period: float | None = None

    def to_model(self, options):
        def build_results(inputs):
            builder = inputs[0].builder
            level = builder.add_state_variable("level", builder.add_constant(0, Type.F32))
            next_level = level + (inputs[0] - level) * 0.25
            builder.update_state_variable(level, next_level)
            return {"predict": [next_level]}

        metadata = {"sample_period": self.period}
        return Model(
            "a filter", (Signal("speed"),), Type.F32, build_results, None, metadata=metadata
        )
