"""Generates the ASAP2 (A2L) description of the calibration parameters and signals."""

import math
import re
from dataclasses import dataclass

import numpy as np

from tessr_codegen.calibration.records import create_label
from tessr_codegen.codegen.literals import create_macro_names
from tessr_codegen.codegen.parameters import list_calibration_members
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.ir.parameters import Parameter
from tessr_codegen.ir.program import Port, Program, Signal
from tessr_codegen.ir.types import Type

_BYTE_ORDER_MARK = "\ufeff"  # without it, ASAP2 readers decode the file as Latin-1
_DATA_TYPES = {
    Type.F32: "FLOAT32_IEEE",
    Type.F64: "FLOAT64_IEEE",
    Type.I32: "SLONG",
    Type.U16: "UWORD",
    Type.I16: "SWORD",
    Type.U8: "UBYTE",
    Type.I8: "SBYTE",
}
_MAX_FLOAT32 = float(np.finfo(np.float32).max)
_MAX_STRING_LENGTH = 255


@dataclass(frozen=True)
class _Entry:
    """A MEASUREMENT, CHARACTERISTIC or AXIS_PTS. Its strings are quoted."""

    label: str
    kind: str
    description: str
    unit: str
    data_type: str
    offset: int
    """From its symbol, in bytes."""
    limits: tuple[float, float]
    coefficients: tuple[float, float] | None
    period: float | None = None
    """If set, the scaled value is a filter's gain, and the physical value its time constant."""
    point_count: int = 1
    input_label: str = "NO_INPUT_QUANTITY"
    axes: tuple[str, ...] = ()

    @property
    def display_format(self) -> str:
        """A format with at least six significant digits at the larger limit."""
        decimals = max(3, 6 - math.ceil(math.log10(max(map(abs, self.limits)) or 1)))
        return f'"%{decimals + 6}.{decimals}"'

    @property
    def conversion(self) -> str:
        is_identity = self.coefficients is None and self.period is None
        return "NO_COMPU_METHOD" if is_identity else f"{self.label}.conversion"


def emit_a2l(program: Program, unit: TranslationUnit) -> str:
    """Return the A2L text.

    Addresses are offsets from a symbol until a tool updates them from the linked image.
    """
    name = unit.style.name
    input_ports, output_ports = program.list_ports()
    inputs = _describe_signals(name, "input", program.inputs, input_ports)
    outputs = _describe_signals(name, "output", program.outputs, output_ports)
    parameters = [
        _describe_parameter(name, member.parameter, member.offset, inputs)
        for member in list_calibration_members(program)
    ]
    return _BYTE_ORDER_MARK + unit.render_template(
        "calibration.a2l.j2",
        description=_quote_string(program.description),
        parameters={entry.label: entry for entry in parameters},
        measurements=[*inputs.values(), *outputs.values()],
    )


def _describe_parameter(
    name: str, parameter: Parameter, offset: int, inputs: dict[int, _Entry]
) -> _Entry:
    magnitude = max(_MAX_FLOAT32, *map(abs, parameter.value_range))
    index = parameter.input_index
    return _Entry(
        create_label(name, parameter),
        parameter.kind,
        _quote_string(parameter.description),
        _quote_string(parameter.unit),
        _DATA_TYPES[parameter.type],
        offset,
        parameter.limits or (-magnitude, magnitude),
        None if parameter.type.is_float else (parameter.scale, parameter.offset),
        parameter.period,
        parameter.values.size,
        _Entry.input_label if index is None else inputs[index].label,
        tuple(create_label(name, axis) for axis in parameter.axes),
    )


def _describe_signals(
    name: str, kind: str, signals: tuple[Signal, ...], ports: tuple[Port, ...]
) -> dict[int, _Entry]:
    """Return an entry for each of `ports`, by its index in `signals`."""
    entries = []
    macro_names = create_macro_names(signals[port.index].name for port in ports)
    for index, (port, macro_name) in enumerate(zip(ports, macro_names, strict=True)):
        signal, type_ = signals[port.index], port.type
        scale, offset = signal.scale or 1.0, signal.offset or 0.0
        max_magnitude = _MAX_FLOAT32 if type_.is_float else abs(scale) * (2**31 - 1)
        limits = (
            offset - max_magnitude if signal.low is None else signal.low,
            offset + max_magnitude if signal.high is None else signal.high,
        )
        entries.append(
            _Entry(
                f"{name}_{kind}_{macro_name.lower()}",
                kind,
                _quote_string(signal.name),
                _quote_string(signal.unit),
                _DATA_TYPES[type_],
                index * type_.dtype.itemsize,
                limits,
                None if type_.is_float else (scale, offset),
            )
        )
    return {port.index: entry for port, entry in zip(ports, entries, strict=True)}


def _quote_string(text: str) -> str:
    printable = "".join(c if c.isprintable() else " " for c in text[:_MAX_STRING_LENGTH])
    return '"' + re.sub(r'["\\]', r"\\\g<0>", printable) + '"'
