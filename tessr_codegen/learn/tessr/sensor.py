"""A fitted equation with its envelope, guards and state, as an exportable model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_

import msgspec

from tessr_codegen import __version__
from tessr_codegen.compiler.pipeline import compile_program
from tessr_codegen.expressions.ast import (
    Expression,
    find_used_columns,
    iterate_subtrees,
    make_column,
    replace_columns,
)
from tessr_codegen.expressions.columns import create_numbered_names, name_columns
from tessr_codegen.expressions.complexity import count_operations
from tessr_codegen.expressions.declarations import format_declarations
from tessr_codegen.expressions.equations import Equations
from tessr_codegen.expressions.filters import hold_missing
from tessr_codegen.expressions.lowering import build_equations
from tessr_codegen.expressions.printer import format_expression, quote_name
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.program import Program, Signal
from tessr_codegen.ir.types import Type
from tessr_codegen.learn.tessr.features import Feature
from tessr_codegen.learn.tessr.guards import Envelope, insert_guards
from tessr_codegen.learn.tessr.training_data import TrainingData
from tessr_codegen.modeling.model import Model, Results
from tessr_codegen.modeling.oracles.fitted_equation import FeatureDefinition, SensorDefinition
from tessr_codegen.transforms.options import CompileOptions

_NAN_PROPAGATING_OPS = {
    "const",
    "input",
    "power",
    "add",
    "sub",
    "mul",
    "div",
    "neg",
    "abs",
    "min",
    "max",
}
_NAN_PROPAGATING_OPS |= {"sqrt", "log", "exp", "parameter", "interpolate"}
_AXIS_OPERATIONS = 3  # for the fraction within a cell
_BLEND_OPERATIONS = {1: 3, 2: 9}  # by the number of axes


@dataclass(frozen=True, eq=False)
class Sensor:
    inputs: tuple[str, ...]
    output: str
    features: tuple[Feature, ...]
    """The features in use. The column indices of both trees refer to this tuple."""
    tree: Expression
    guarded_tree: Expression
    envelope: Envelope
    period: float | None = None
    """The seconds between steps, for filters in `tree`. If None, their times count steps."""

    @classmethod
    def from_tree(
        cls,
        tree: Expression,
        training_data: TrainingData,
        envelope: Envelope,
        *,
        guard: bool = True,
    ) -> Sensor:
        used = sorted(find_used_columns(tree))
        unguarded, guarded = (
            replace_columns(item, lambda index: make_column(used.index(index)))
            for item in (tree, insert_guards(tree, training_data, envelope) if guard else tree)
        )
        features = tuple(training_data.features[index] for index in used)
        return cls(
            training_data.inputs, training_data.output, features, unguarded, guarded, envelope
        )

    @property
    def equation(self) -> str:
        return format_expression(
            name_columns(self.tree, [feature.name for feature in self.features])
        )

    @cached_property
    def declarations(self) -> tuple[str, ...]:
        """The `.eq` lines with the period, constants, axes, curves and maps of `equation`."""
        period_lines = [f"period: {self.period!r} s"] if self.period else []
        return (*period_lines, *format_declarations([self.tree]))

    @cached_property
    def operations(self) -> int:
        """The paper's count. A curve or map counts the arithmetic of its interpolation."""
        lookups = [node for node in iterate_subtrees(self.tree) if node.op == "interpolate"]
        positions = {pair for n in lookups for pair in zip(n.value.axes, n.args, strict=True)}
        blends = sum(_BLEND_OPERATIONS[len(node.args)] - 1 for node in lookups)
        return count_operations(self.tree) + blends + _AXIS_OPERATIONS * len(positions)

    def compile_for_target(self, target: str = "cortex-m4f") -> Program:
        return compile_program(self.build_model().build_program(), CompileOptions(target=target))

    def build_model(self) -> Model:
        definition = self._create_definition()
        return Model(
            description="TESSR equation",
            inputs=tuple(map(Signal, self.inputs)),
            input_type=Type.F32,
            build_results=self._build_outputs,
            oracle=definition.compute_expected_outputs,
            definition=msgspec.to_builtins(definition),
            outputs=(Signal(self.output),),
            metadata={
                "equations": (*self.declarations, f"{quote_name(self.output)} = {self.equation}"),
                "sample_period": self.period,
                "operation_count": self.operations,
                "warm_up": max((feature.warm_up for feature in self.features), default=0),
                "notes": self.notes,
            },
            versions={"tessr-codegen": __version__},
        )

    @property
    def notes(self) -> tuple[str, ...]:
        low, high = self.envelope.output
        notes = [f"The output stays within [{low:g}, {high:g}], or is NaN if a used input is NaN."]
        clamped_inputs, filters = (
            filter(self.envelope.is_clamped, self._input_indices),
            self.envelope.filters,
        )
        clamps = {
            self.inputs[input_index]: self.envelope.inputs[input_index]
            for input_index in clamped_inputs
        }
        clamps |= {item.name: filters[item] for item in self.features if item in filters}
        notes += [f"{name} is clamped to [{a:g}, {b:g}]." for name, (a, b) in clamps.items()]
        if self.guarded_tree != self.tree:
            notes.append("Divisors and operands of log and sqrt are kept on their side of zero.")
        if any(feature.warm_up for feature in self.features):
            notes.append(
                "x_lagN is x as it was N steps ago; x_lowpassN moves 1/N of the way to x each step."
            )
        return tuple(notes)

    @property
    def _input_indices(self) -> list[int]:
        return sorted({feature.input_index for feature in self.features})

    def _create_definition(self) -> SensorDefinition:
        envelope = self.envelope
        features = tuple(
            FeatureDefinition(
                name=feature.name,
                input_index=feature.input_index,
                delay=feature.delay,
                time_constant=feature.time_constant,
                input_clamp=envelope.inputs[feature.input_index]
                if feature.warm_up or envelope.is_clamped(feature.input_index)
                else None,
                filter_clamp=envelope.filters.get(feature),
            )
            for feature in self.features
        )
        text = format_expression(
            name_columns(self.guarded_tree, [feature.name for feature in self.features])
        )
        return SensorDefinition(text, features, envelope.output, self.declarations)

    def _build_outputs(self, input_values: Sequence[Value]) -> Results:
        inputs = [value.cast(Type.F32) for value in input_values]
        values: dict[Feature, Value] = {}
        for input_index in self._input_indices:
            values |= self._build_features(input_index, inputs[input_index])
        # The extra name is for a constant equation.
        names = create_numbered_names(len(self.features) + 1)
        equations = Equations.from_term(name_columns(self.guarded_tree, names), names)
        operands = [*(values[feature] for feature in self.features), inputs[0]]
        (raw,) = build_equations(replace(equations, period=self.period), operands, Type.F32)
        if not self.features:
            return {"predict": [raw]}

        # Usually two comparisons. Finite inputs can overflow to NaN, which is mapped to `high`.
        low, high = self.envelope.output
        has_missing = reduce(
            or_, (inputs[input_index].apply("isnan") for input_index in self._input_indices)
        )
        result = (raw <= high).select(raw.apply("max", low), has_missing.select(raw, high))
        loses_nan = any(node.op not in _NAN_PROPAGATING_OPS for node in iterate_subtrees(self.tree))
        for input_index in sorted({f.input_index for f in self.features if f.warm_up or loses_nan}):
            result = inputs[input_index].apply("isnan").select(inputs[input_index], result)
        return {"predict": [result]}

    def _build_features(self, input_index: int, value: Value) -> dict[Feature, Value]:
        low, high = self.envelope.inputs[input_index]
        input_features = [
            feature for feature in self.features if feature.input_index == input_index
        ]
        name = self.inputs[input_index]
        if any(feature.filter for feature in input_features):
            value = hold_missing(name, value)
        clamped = value.apply("max", low).apply("min", high)
        values = dict.fromkeys(
            input_features, clamped if self.envelope.is_clamped(input_index) else value
        )
        for feature in input_features:
            # Always clamp a filter's operand, or one outlier would persist in its state.
            if feature.filter is not None:
                state_name = name if feature.delay else feature.name
                values[feature] = value.builder.add_filter(state_name, clamped, feature.filter)
        for feature in filter(self.envelope.filters.__contains__, input_features):
            low, high = self.envelope.filters[feature]
            values[feature] = values[feature].apply("max", low).apply("min", high)
        return values
