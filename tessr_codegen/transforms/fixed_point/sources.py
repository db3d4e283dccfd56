"""Lowering of source nodes: constants, inputs, state variables and forest results."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from tessr_codegen.analysis.error_bounds import ValueBounds
from tessr_codegen.analysis.intervals import Interval
from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.node import Node
from tessr_codegen.ir.scaling import to_decimal_fraction
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.fixed_point.arithmetic.affine_forms import AffineForm
from tessr_codegen.transforms.fixed_point.arithmetic.words import INT32_MAX, Word
from tessr_codegen.transforms.fixed_point.missing import MissingInputs
from tessr_codegen.transforms.fixed_point.plan import FixedPointPlan

SOURCE_OPERATIONS = frozenset({"const", "input", "state", "kernel", "item"})
BOOLEAN_INTERVAL = Interval(np.float64(0), np.float64(1))


@dataclass(frozen=True)
class UnscaledValue:
    """A Boolean or integer value, which keeps its type and has no scale."""

    value: Value
    bounds: ValueBounds


class SourceLowering:
    def __init__(self, plan: FixedPointPlan, builder: Builder) -> None:
        self._plan, self._builder = plan, builder
        self.missing = MissingInputs(plan.program, builder, plan.missing_code is not None)
        self.state_values: dict[int, Value] = {}
        """The state variables read so far, by their index in the floating-point program."""

    def lower_node(self, node: Node, bounds: ValueBounds, args: list[Any]) -> Any:
        match node.op:
            case "const" if node.type.is_float:
                exact = Fraction(float(node.constant))
                decimal = to_decimal_fraction(float(exact))
                return AffineForm({}, decimal, abs(float(decimal - exact)))
            case "const":
                return UnscaledValue(self._builder.add_constant(node.constant, node.type), bounds)
            case "input":
                value_format = self._plan.formats["input", node.attr]
                word = Word(self.missing.read_input(node.attr), -INT32_MAX - 1, INT32_MAX)
                return AffineForm.from_word(
                    word.clamp_to_range(value_format.low, value_format.high),
                    value_format.scale,
                    value_format.offset,
                )
            case "state":
                return self._lower_state(node, bounds)
            case "kernel":
                return self._plan.forests[node.attr].build_sums(self._builder)
        if not node.type.is_float:
            return UnscaledValue(args[0][node.attr], bounds)
        forest = self._plan.forests[self._plan.graph.nodes[node.args[0]].attr]
        word = Word(args[0][node.attr], *map(int, forest.word_ranges[node.attr]))
        return AffineForm.from_word(word, Fraction(forest.steps[node.attr]), error=bounds.error)

    def _lower_state(self, node: Node, bounds: ValueBounds) -> AffineForm | UnscaledValue:
        builder, variable = self._builder, self._plan.program.state[node.attr]
        initial_value = self._plan.program.nodes[variable.initial].constant
        if not node.type.is_float:
            value = self.state_values[node.attr] = builder.add_state_variable(
                variable.name, builder.add_constant(initial_value, node.type), variable.delay
            )
            return UnscaledValue(
                value, ValueBounds(BOOLEAN_INTERVAL) if node.type is Type.BOOL else bounds
            )
        value_format = self._plan.formats["state", node.attr]
        steps = np.nan_to_num((float(initial_value) - value_format.offset) / value_format.scale)
        initial = builder.add_constant(
            round(np.clip(steps, value_format.low, value_format.high)), Type.I32
        )
        value = self.state_values[node.attr] = builder.add_state_variable(
            variable.name, initial, variable.delay
        )
        return AffineForm.from_word(
            Word(value, value_format.low, value_format.high),
            value_format.scale,
            value_format.offset,
        )
