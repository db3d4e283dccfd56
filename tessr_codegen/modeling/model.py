"""The Model that importers return. Its graph is built on demand, so models compose."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.program import Label, Program, Signal
from tessr_codegen.ir.state.layout import compute_warm_up
from tessr_codegen.ir.types import Type
from tessr_codegen.ir.vectors import Oracle, ValidationVectors

Results = Mapping[str, Sequence[Value]]
"""Values by entry: `predict`, and where the model has them `score` and `classify` (int32)."""


@dataclass(frozen=True)
class Model:
    description: str
    inputs: tuple[Signal, ...]
    input_type: Type
    build_results: Callable[[Sequence[Value]], Results]
    """Builds the graph from float32 or float64 inputs, casting them as the framework does."""
    oracle: Oracle | None
    outputs: tuple[Signal, ...] = ()
    """If empty, the outputs are named after the classes, or numbered."""
    classes: tuple[tuple[Label, ...], ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Further fields of the Program, such as `notes` and `equations`."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """The versions of the packages that the oracle uses."""
    recorded: ValidationVectors | None = None
    """The validation vectors stored with a model that has no oracle."""
    fit: Mapping[str, Any] | None = None
    """The measurements of `tessr fit` as JSON values, for the report."""
    definition: Mapping[str, Any] | None = None
    """JSON values from which a model file rebuilds the oracle of a fitted equation."""
    fallback_rows: tuple[int, ...] = ()
    """The cheaper rows of its front, by accuracy, to try if it is over a flash limit."""

    create_with_period: Callable[[float], Model] | None = None
    """For a model whose results depend on a sample period that it does not state."""

    def apply_period(self, period: float | None) -> Model:
        """Return the model for data with a row every `period` seconds."""
        if period and self.create_with_period:
            return replace(self.create_with_period(period), inputs=self.inputs)
        return self

    def build_program(self) -> Program:
        builder = Builder()
        inputs = [builder.add_input(index, self.input_type) for index in range(len(self.inputs))]
        results = self.build_results(inputs)
        outputs = self.outputs or self._name_signals("y", "probability", len(results["predict"]))
        fields = {
            "description": self.description,
            "input_type": self.input_type,
            "inputs": self.inputs,
            "outputs": outputs,
            "scores": self._name_signals("score", "score", len(results.get("score", ()))),
            "classes": self.classes,
        }
        program = builder.build_program(results, **{**fields, **self.metadata})
        return replace(program, warm_up=program.warm_up or compute_warm_up(program))

    def _name_signals(self, prefix: str, class_prefix: str, count: int) -> tuple[Signal, ...]:
        if len(self.classes) == 1 and len(self.classes[0]) == count:
            return tuple(Signal(f"{class_prefix} {label}") for label in self.classes[0])
        return create_numbered_signals(prefix, count) if count != 1 else (Signal(prefix),)


def create_numbered_signals(prefix: str, count: int) -> tuple[Signal, ...]:
    return tuple(Signal(f"{prefix}{index}") for index in range(count))
