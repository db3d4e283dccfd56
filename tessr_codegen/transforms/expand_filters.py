"""Expands floating-point filters into state variables and arithmetic.

NaN in a state variable means that the filter has not started, so no flag is stored.
"""

import math
from collections.abc import Callable

from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.rewrite import copy_program, get_program_metadata
from tessr_codegen.ir.state.filters import Filter
from tessr_codegen.ir.types import Type

_MIN_UNCOMPENSATED_GAIN = 1 / 32
"""A plain low-pass filter stalls up to 1/(2*gain) ULP from a constant operand."""


def expand_filters(program: Program) -> Program:
    if all(variable.filter is None for variable in program.state):
        return program
    builder = _ExpandingBuilder()
    entries = copy_program(builder, program, lambda *_: None)
    return builder.build_program(entries, **get_program_metadata(program))


class DelayLine:
    """The past values of `current`, padded with its first one. `unset` marks no value yet."""

    def __init__(
        self, name: str, current: Value, unset: Value, is_unset: Callable[[Value], Value]
    ) -> None:
        self.current = current
        self._name, self._unset, self._is_unset = name, unset, is_unset
        self._first: Value | None = None

    def read_tap(self, steps: int) -> Value:
        suffix = "previous" if steps == 1 else "history"
        tap = self.current.builder.add_delay(
            f"{self._name}_{suffix}", self.current, steps, self._unset
        )
        return self._is_unset(tap).select(self.current if steps == 1 else self._read_first(), tap)

    def _read_first(self) -> Value:
        if self._first is None:
            builder = self.current.builder
            stored = builder.add_state_variable(f"{self._name}_first", self._unset)
            self._first = self._is_unset(stored).select(self.current, stored)
            builder.update_state_variable(stored, self._first)
        return self._first


class _ExpandingBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self._delay_lines: dict[Value, DelayLine] = {}

    def add_filter(self, name: str, operand: Value, parameters: Filter) -> Value:
        if parameters.kind == "lowpass":
            return _build_lowpass(name, operand, parameters)
        if parameters.kind == "integral":
            return _build_integral(name, operand, parameters)
        if operand not in self._delay_lines:
            unset = self.add_constant(math.nan, operand.type)
            held = self.add_hold(f"{name}_previous", operand, _is_not_finite(operand))
            self._delay_lines[operand] = DelayLine(name, held, unset, _is_nan)
        line = self._delay_lines[operand]
        if parameters.kind == "delay":
            return line.read_tap(parameters.length)
        return _build_mean(name, line, parameters.length)


def _is_nan(value: Value) -> Value:
    return value.apply("isnan")


def _is_not_finite(value: Value) -> Value:
    return _is_nan(value - value)


def _add_variable(name: str, initial: float, like: Value) -> Value:
    return like.builder.add_state_variable(name, like.builder.add_constant(initial, like.type))


def _add_compensated(total: Value, residual: Value, increment: Value) -> tuple[Value, Value]:
    """Return the new total and residual of a Kahan sum, which loses no small `increment`."""
    increment += residual
    updated = total + increment
    return updated, increment - (updated - total)


def _build_lowpass(name: str, operand: Value, parameters: Filter) -> Value:
    builder, level = operand.builder, _add_variable(name, math.nan, operand)
    gain, min_gain = builder.add_constant(parameters.gain, operand.type), parameters.gain
    if (parameter := parameters.calibratable_gain) is not None:
        stored = parameter.as_float32 if operand.type is Type.F32 else parameter
        gain = builder.add_node("parameter", operand.type, attr=stored)
        min_gain = parameter.stored_limits[0]
    increment = (operand - level) * gain
    # One test on the common path covers both the first step and an operand that is not finite.
    if operand.type is Type.F32 and min_gain < _MIN_UNCOMPENSATED_GAIN:
        residual = _add_variable(f"{name}_residual", 0, operand)
        updated, next_residual = _add_compensated(level, residual, increment)
        is_invalid = _is_nan(next_residual)
        builder.update_state_variable(residual, is_invalid.select(0, next_residual))
    else:
        updated = level + increment
        is_invalid = _is_not_finite(updated)
    result = is_invalid.select(_is_not_finite(operand).select(level, operand), updated)
    builder.update_state_variable(level, result)
    return result


def _build_integral(name: str, operand: Value, parameters: Filter) -> Value:
    builder, total = operand.builder, _add_variable(name, parameters.initial, operand)
    residual = _add_variable(f"{name}_residual", 0, operand)
    increment = _is_not_finite(operand).select(0, operand * parameters.gain)
    updated, next_residual = _add_compensated(total, residual, increment)
    is_above, is_below = updated > parameters.high, updated < parameters.low
    result = is_above.select(parameters.high, is_below.select(parameters.low, updated))
    builder.update_state_variable(total, result)
    builder.update_state_variable(residual, (is_above | is_below).select(0, next_residual))
    return result


def _build_mean(name: str, line: DelayLine, length: int) -> Value:
    """Return the mean of the last complete block of `length` steps, plus the change since then.

    Each block is summed anew, so rounding errors last at most two blocks.
    """
    current, builder = line.current, line.current.builder
    base = _add_variable(f"{name}_base", math.nan, current)
    change, total, residual = (
        _add_variable(f"{name}_{suffix}", 0, current) for suffix in ("change", "sum", "residual")
    )
    count = builder.add_state_variable(f"{name}_count", builder.add_constant(0, Type.U32))
    next_total, next_residual = _add_compensated(total, residual, current * (1 / length))
    is_block_end = _is_nan(base) | count.eq(length - 1)
    next_base = is_block_end.select(_is_nan(base).select(current, next_total), base)
    difference = (current - line.read_tap(length)) * (1 / length)
    next_change = is_block_end.select(0, change + difference)
    builder.update_state_variable(base, next_base)
    builder.update_state_variable(change, next_change)
    for variable, value in ((total, next_total), (residual, next_residual), (count, count + 1)):
        builder.update_state_variable(variable, is_block_end.select(0, value))
    return next_base + next_change
