"""C access to parameters: constant tables, and members of the calibration struct."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from tessr_codegen.codegen.literals import format_literal
from tessr_codegen.codegen.translation_unit import TranslationUnit, format_initializer
from tessr_codegen.ir.parameters import Parameter, format_shape
from tessr_codegen.ir.program import Program


@dataclass(frozen=True)
class CalibrationMember:
    parameter: Parameter
    offset: int
    """From the start of the struct, in bytes."""

    @property
    def name(self) -> str:
        return _get_member_name(self.parameter)

    @property
    def declarator(self) -> str:
        parameter = self.parameter
        size = f"[{parameter.values.size}]" * (parameter.kind != "constant")
        return f"{self.name}{size}"

    @property
    def description(self) -> str:
        return describe_parameter(self.parameter)


def list_calibration_members(program: Program) -> list[CalibrationMember]:
    """Lay out the struct. Wider types come first, so no ABI inserts padding between members."""

    def get_sort_key(parameter: Parameter) -> tuple[int, str]:
        return -parameter.type.bits, re.sub("[0-9]+", lambda m: m[0].zfill(9), parameter.name)

    parameters = sorted((p for p in program.parameters if p.is_calibratable), key=get_sort_key)
    offsets = accumulate((parameter.values.nbytes for parameter in parameters), initial=0)
    return list(map(CalibrationMember, parameters, offsets, strict=False))


def _get_member_name(parameter: Parameter) -> str:
    """The prefix separates a user's name from keywords and macros."""
    return parameter.name if re.fullmatch("k[0-9]+", parameter.name) else f"p_{parameter.name}"


def format_calibration_values(members: Sequence[CalibrationMember]) -> str:
    """Return the lines of the struct's initializer."""
    return ",\n".join(_format_member_values(member.parameter) for member in members)


def _format_member_values(parameter: Parameter) -> str:
    if parameter.kind == "constant":
        literal = format_literal(parameter.values[0].item(), parameter.type)
        return f"    {literal} /* {parameter.name} = {parameter.physical_values[0]:.7g} */"
    table = format_initializer(parameter.values.ravel(), create_row_comments(parameter))
    return f"    /* {parameter.name} */\n    {table}"


def replace_calibration_values(source: str, export_name: str, program: Program) -> str | None:
    """Return the C `source` with the values of `program`, or None if it has no such struct."""
    values = format_calibration_values(list_calibration_members(program))
    pattern = rf"(\b{export_name}_calibration\s*=\s*\{{)[^;]*\}};"
    text, count = re.subn(pattern, lambda match: f"{match[1]}\n{values}\n}};", source)
    return text if count == 1 else None


def format_parameter_read(unit: TranslationUnit, parameter: Parameter, index: str) -> str:
    """Return the C expression of element `index` of `parameter`."""
    if parameter.is_calibratable:
        member = f"{unit.style.name}_calibration.{_get_member_name(parameter)}"
        return f"{member}[{index}]" if index else member
    function = unit.add_definition(
        parameter,
        f"read_{parameter.name}",
        lambda name: unit.render_template(
            "support/parameter.c.j2",
            name=name,
            parameter=parameter,
            description=describe_parameter(parameter),
            comments=create_row_comments(parameter),
        ),
    )
    return f"{function}({index})"


def describe_parameter(parameter: Parameter) -> str:
    text = f"{parameter.kind} {parameter.name}"
    if parameter.axes:
        text += f"({', '.join(axis.name for axis in parameter.axes)})"
    if parameter.kind == "map":
        text += f", {format_shape(parameter.values.shape)}"
    if parameter.unit:
        text += f", in {parameter.unit}"
    if parameter.is_calibratable and parameter.limits is not None:
        text += f", from {parameter.limits[0]:g} to {parameter.limits[1]:g}"
    stored = "stored" + f" * {parameter.scale!r}" * (parameter.scale != 1)
    if parameter.period is not None:
        text += f", value = -{parameter.period!r} / log(1 - {stored})"
    elif parameter.offset or parameter.scale != 1:
        text += f", value = {stored}" + f" {parameter.offset:+}" * bool(parameter.offset)
    return text + f": {parameter.description}" * bool(parameter.description)


def create_row_comments(parameter: Parameter) -> list[str] | None:
    """Return a comment for each element of an axis or curve, or for each row of a map."""
    if parameter.kind == "table":
        return None
    values = [f"{value:.7g}" for value in parameter.physical_values.flat]
    if not parameter.axes:
        return values
    axis = parameter.axes[0]
    points = [f"{axis.name} = {point:.7g}" for point in axis.physical_values]
    if parameter.kind == "map":
        return points
    return [f"{value} at {point}" for value, point in zip(values, points, strict=True)]
