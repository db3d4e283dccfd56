"""Makes the numbers of an equation calibratable parameters, each with a name, unit and limits."""

import math
import re
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from itertools import count

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.printer import format_node
from tessr_codegen.ir.node import Node, find_reachable_nodes
from tessr_codegen.ir.parameters import Parameter
from tessr_codegen.ir.program import Program, Signal, StateVariable
from tessr_codegen.ir.rewrite import rewrite_program
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.parameters.clamps import ClampLimit, find_limits
from tessr_codegen.transforms.parameters.replacement import map_parameters

DEFAULT_MARGIN = 0.5
"""Limits that are not declared extend this fraction of a value, or of a table's range, each way."""
_MAX_CLAMP_MARGIN = 0.45
_MAX_GAIN = 0.999
"""A low-pass filter with a larger gain has no time constant to speak of."""
_MAX_LITERALS = {Type.F32: 1e35, Type.F64: 1e299}
_ARITHMETIC = ("add", "sub", "mul", "div")
_FLOAT_ONLY_OPERATIONS = ("pow", "mod")
_MAX_DESCRIPTION_LENGTH = 70


def expose_parameters(
    program: Program, *, is_fixed: bool, margin: float = DEFAULT_MARGIN
) -> Program:
    """Return the imported `program` with calibratable parameters. No result changes."""
    if not program.equations:
        raise TessrError(
            f"only an equation can be calibrated, not this model ({program.description})"
        )
    exposed = _Exposure(program, is_fixed, margin).build_program()
    if not any(parameter.is_calibratable for parameter in exposed.parameters):
        raise TessrError("this equation has no constant, curve or map to calibrate")
    return exposed


class _Exposure:
    def __init__(self, program: Program, is_fixed: bool, margin: float) -> None:
        self._program, self._nodes = program, program.nodes
        self._is_fixed, self._margin = is_fixed, margin
        self._declared = set(program.parameters)
        self._names = {parameter.name.lower() for parameter in self._declared}
        self._limits = find_limits(self._nodes)
        self._limited = {
            result: limit.operand for limit in self._limits for result in limit.results
        }
        self._leaf_names = [signal.name for signal in program.inputs]
        self._leaf_names += [variable.name for variable in program.state]
        self._named_nodes = [
            Node("input", node.type, attr=len(program.inputs) + node.attr)
            if node.op == "state"
            else node
            for node in self._nodes
        ]
        self._replacements: dict[tuple[int, int], Parameter] = {}

    def build_program(self) -> Program:
        self._expose_literals()
        for limit in self._limits:
            self._replacements |= dict.fromkeys(limit.uses, self._create_limit_parameter(limit))
        program = replace(self._program, state=tuple(map(self._expose_gain, self._program.state)))
        program = _insert_parameters(program, self._replacements)
        originals = {parameter.name: parameter for parameter in self._declared}
        return map_parameters(
            program,
            lambda p: self._expose_declared(p, originals[p.name]) if p.name in originals else p,
        )

    def _expose_literals(self) -> None:
        """Number each use of a constant in arithmetic, alike in every precision."""
        nodes, program = self._nodes, self._program
        updates = [variable.next for variable in program.state if variable.filter is None]
        # Fixed point derives the range of a state variable from the constants of its update.
        in_recurrence = set(find_reachable_nodes(nodes, updates))
        for index, node in enumerate(nodes):
            if node.op not in (*_ARITHMETIC, *_FLOAT_ONLY_OPERATIONS) or self._is_rate(node):
                continue
            for position, operand in enumerate(nodes[arg] for arg in node.args):
                if operand.op == "const" and abs(operand.constant) < _MAX_LITERALS.get(
                    operand.type, 0
                ):
                    name = self._allocate_name("k", is_numbered=True)
                    if self._is_fixed and (node.op not in _ARITHMETIC or index in in_recurrence):
                        continue
                    value = float(operand.constant)
                    limits = self._widen_range(value, value) if self._is_fixed else None
                    self._replacements[index, position] = _create_constant(
                        name, value, operand.type, limits, "", self._describe_node(index)
                    )

    def _is_rate(self, node: Node) -> bool:
        """Match `(x - delay(x, 1)) * (1/period)`, whose factor belongs to the sample period."""
        difference, factor = self._nodes[node.args[0]], self._nodes[node.args[1]]
        if node.op != "mul" or difference.op != "sub" or factor.op != "const":
            return False
        is_delayed = self._nodes[difference.args[1]].op == "state"
        delay = (
            self._program.state[self._nodes[difference.args[1]].attr].filter if is_delayed else None
        )
        is_rate_factor = math.isclose(
            factor.constant, 1 / (self._program.sample_period or 1), rel_tol=1e-6
        )
        return delay is not None and delay.kind == "delay" and is_rate_factor

    def _create_limit_parameter(self, limit: ClampLimit) -> Parameter:
        last = max((limit.opposite or limit).results[0], limit.results[0])
        signal, value = self._find_signal(limit.operand, last), limit.value
        if limit.opposite is None:
            suffix, role = "knee", "knee"
            padding = (
                self._margin * (signal.domain[1] - signal.domain[0]) / 2 if signal.domain else 0
            )
            limits = (
                _round_outward(value - padding, value + padding)
                if padding
                else self._widen_range(value, value)
            )
        else:
            suffix, role = ("max", "upper limit") if limit.is_upper else ("min", "lower limit")
            low, high = sorted((value, limit.opposite.value))
            outer = self._widen_range(low, high)[limit.is_upper]
            inner = value + min(self._margin, _MAX_CLAMP_MARGIN) * (limit.opposite.value - value)
            limits = min(inner, outer), max(inner, outer)
        subject = self._name_filtered_signal(limit.operand, signal)
        name = self._allocate_name(f"{subject}_{suffix}")
        description = f"{role} of {subject or self._describe_node(limit.operand)}"
        type_ = self._nodes[limit.operand].type
        return _create_constant(name, value, type_, limits, signal.unit, description)

    def _expose_gain(self, variable: StateVariable) -> StateVariable:
        lowpass, period = variable.filter, self._program.sample_period
        if (
            lowpass is None
            or lowpass.kind != "lowpass"
            or lowpass.gain_parameter
            or lowpass.gain > _MAX_GAIN
        ):
            return variable
        signal = self._find_signal(variable.next)
        subject = signal.name or self._describe_node(variable.next)
        # A fitted sensor names each filter after its feature, as in speed_lowpass8.
        is_feature = variable.name.startswith(signal.name) and variable.name[-1:].isdigit()
        gain = Parameter(
            self._allocate_name(f"{variable.name if is_feature else signal.name}_tau"),
            "constant",
            np.array([lowpass.gain]),
            unit="s" if period else "steps",
            description=f"time constant of the filter on {subject}",
            period=period or 1.0,
        )
        gain = replace(gain, limits=self._widen_range(*gain.value_range), is_calibratable=True)
        return replace(variable, filter=replace(lowpass, gain_parameter=gain))

    def _expose_declared(self, parameter: Parameter, original: Parameter) -> Parameter:
        if parameter.is_pinned:
            return parameter
        signal, input_index = Signal(""), None
        for index, node in enumerate(self._nodes):
            if node.op == "interpolate" and original in node.attr.axes:
                argument = node.args[node.attr.axes.index(original)]
                signal, input_index = self._find_signal(argument), self._find_input(argument)
                break
            if node.op == "interpolate" and node.attr is original:
                signal = self._find_signal(index)
        return replace(
            parameter,
            is_calibratable=True,
            limits=parameter.limits or self._widen_range(*parameter.value_range),
            unit=parameter.unit or signal.unit,
            input_index=input_index,
        )

    def _find_input(self, index: int) -> int | None:
        """Return the input of which node `index` is a clamped, held or filtered copy, if any."""
        while (node := self._nodes[index]).op != "input":
            variable = self._program.state[node.attr] if node.op == "state" else None
            if index in self._limited:
                index = self._limited[index]
            elif variable and variable.filter and variable.filter.kind != "integral":
                index = variable.next
            elif node.op == "cast":
                index = node.args[0]
            elif node.op == "select" and self._nodes[node.args[0]].op == "isnan":
                index = node.args[2]
            else:
                return None
        return int(node.attr)

    def _find_signal(self, operand: int, result: int | None = None) -> Signal:
        """Return the signal or line of node `operand`, or else of its clamped `result`."""
        if (input_index := self._find_input(operand)) is not None:
            return self._program.inputs[input_index]
        result = operand if result is None else result
        for output, index in zip(
            self._program.outputs, self._program.entries["predict"], strict=True
        ):
            while index != result and self._nodes[index].op == "select":  # tests of missing inputs
                index = self._nodes[index].args[2]
            if index == result:
                return output
        return Signal(self._nodes[operand].origin.name or self._nodes[result].origin.name)

    def _name_filtered_signal(self, index: int, signal: Signal) -> str:
        """Return the name of `signal`, or of its filter if node `index` is that filter's result."""
        while index in self._limited:
            index = self._limited[index]
        variable = (
            self._program.state[self._nodes[index].attr]
            if self._nodes[index].op == "state"
            else None
        )
        if variable is None or variable.filter is None or self._find_input(index) is None:
            return signal.name
        is_feature = variable.name.startswith(f"{signal.name}_{variable.filter.kind}")
        return variable.name if is_feature else f"{signal.name}_{variable.filter.kind}"

    def _describe_node(self, index: int) -> str:
        return format_node(self._named_nodes, index, self._leaf_names, _MAX_DESCRIPTION_LENGTH)

    def _allocate_name(self, text: str, *, is_numbered: bool = False) -> str:
        words = "_".join(re.findall("[a-z0-9]+", text.lower()))
        stem = words[-40:].lstrip("_0123456789")
        numbers = map(str, count(1)) if is_numbered else (f"_{n}" * (n > 1) for n in count(1))
        name = next(stem + number for number in numbers if stem + number not in self._names)
        self._names.add(name)
        return name

    def _widen_range(self, low: float, high: float) -> tuple[float, float]:
        """Widen a range by the margin, without giving it a sign that it lacks."""
        padding, shrink = self._margin * (high - low or abs(high) or 2), 1 - self._margin
        is_zero = low == high == 0
        return _round_outward(
            low - padding if low < 0 or is_zero else max(low - padding, low * shrink),
            high + padding if high > 0 or is_zero else min(high + padding, high * shrink),
        )


def _round_outward(low: float, high: float) -> tuple[float, float]:
    """Round the ends to about three digits of their distance."""
    digits = 3 + max(0, math.ceil(math.log10(max(-low, high) / (high - low or 1) or 1)))
    return (
        float(Context(digits, ROUND_FLOOR).create_decimal(f"{low:.13g}")),
        float(Context(digits, ROUND_CEILING).create_decimal(f"{high:.13g}")),
    )


def _create_constant(
    name: str,
    value: float,
    type_: Type,
    limits: tuple[float, float] | None,
    unit: str,
    description: str,
) -> Parameter:
    values = np.array([value], type_.dtype)
    return Parameter(name, "constant", values, (), unit, limits, description, is_calibratable=True)


def _insert_parameters(program: Program, replacements: dict[tuple[int, int], Parameter]) -> Program:
    """Make each (node index, operand position) of `replacements` read its parameter."""
    indices = {p: index for index, p in enumerate(dict.fromkeys(replacements.values()))}
    shift = len(indices)
    nodes = [Node("parameter", parameter.type, attr=parameter) for parameter in indices]
    for index, node in enumerate(program.nodes):
        args = (
            indices[replacements[index, k]] if (index, k) in replacements else arg + shift
            for k, arg in enumerate(node.args)
        )
        nodes.append(node._replace(args=tuple(args)))
    shifted = replace(
        program,
        nodes=tuple(nodes),
        entries={
            e: tuple(index + shift for index in roots) for e, roots in program.entries.items()
        },
        state=tuple(
            replace(v, initial=v.initial + shift, next=v.next + shift) for v in program.state
        ),
    )
    return rewrite_program(shifted, lambda *_: None)  # removes the unused constants
