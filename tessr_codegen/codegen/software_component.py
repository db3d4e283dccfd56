"""An AUTOSAR software component around the model: its ARXML and its RTE wrapper."""

from dataclasses import dataclass

import numpy as np

from tessr_codegen.codegen.dialects import PLATFORM_TYPES
from tessr_codegen.codegen.literals import create_macro_names
from tessr_codegen.codegen.parameters import list_calibration_members
from tessr_codegen.codegen.signal_structs import list_struct_members
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.errors import TessrError
from tessr_codegen.ir.program import Program, Signal
from tessr_codegen.ir.types import Type

DEFAULT_PERIOD = 0.01


@dataclass(frozen=True)
class ComponentPort:
    """A sender-receiver port with one data element, `Value`."""

    name: str
    variable: str
    """The C expression that holds the port's value in the runnable."""
    signal: Signal
    type: Type
    is_input: bool = False


def emit_software_component(program: Program, unit: TranslationUnit) -> dict[str, str]:
    structs, name = list_struct_members(program), unit.style.name
    if len(program.classes) > 1:
        raise TessrError("--arxml supports a classifier with one output, and this one has several")
    ports = [
        ComponentPort(
            f"{prefix}_{m.macro}", f"{kind}s.{m.name}", m.signal, m.port.type, kind == "input"
        )
        for prefix, kind in (("In", "input"), ("Out", "output"))
        for m in structs[kind]
    ]
    if program.classes:
        ports.append(ComponentPort("Class", "label", Signal("index of the class"), Type.I32))
    ports.append(ComponentPort("Valid", "is_valid", Signal("inputs read and in range"), Type.BOOL))
    parameters = list_calibration_members(program)
    types = {port.type for port in ports} | {member.parameter.type for member in parameters}
    units = sorted({port.signal.unit for port in ports})
    context = {
        "program": program,
        "ports": ports,
        "parameters": parameters,
        "platform_names": {t: PLATFORM_TYPES[t.c_name] for t in Type if t in types},
        "unit_names": {
            u: f"Unit_{n}" for u, n in zip(units, create_macro_names(units), strict=True)
        },
        "period": np.format_float_positional(_select_period(program, unit.style.period), trim="0"),
    }
    return {
        f"{name}.arxml": unit.render_template("autosar/component.arxml.j2", **context),
        f"{name}_swc.c": unit.render_template("autosar/runnable.c.j2", **context),
    }


def _select_period(program: Program, requested: float | None) -> float:
    known = program.sample_period if program.state else None
    if known and requested and not np.isclose(known, requested, rtol=1e-3, atol=0):
        raise TessrError(f"--period is {requested:g} s, but the model steps every {known:g} s")
    if program.state and not (known or requested):
        raise TessrError(
            "--arxml needs --period: the model has state, and its sample period is not known"
        )
    return known or requested or DEFAULT_PERIOD
