"""Generates an FMI 2.0 co-simulation unit's model description and C wrapper."""

import hashlib
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from tessr_codegen import __version__
from tessr_codegen.codegen.literals import replace_control_characters
from tessr_codegen.codegen.options import CodeStyle
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.ir.program import Program, Signal
from tessr_codegen.transforms.options import CompileOptions


@dataclass(frozen=True)
class FmiVariable:
    """An FMI scalar variable. `reference` is its index within `type`; inputs come first."""

    signal: Signal
    type: str
    reference: int
    is_input: bool = False
    description: str = ""


def emit_fmu_files(program: Program, name: str, texts: Mapping[str, str]) -> dict[str, str]:
    """Return each text file, keyed by its archive path. `texts` contains NAME.h and NAME.c."""
    sources = {file: texts[file] for file in (f"{name}.h", f"{name}.c")}
    guid = str(uuid.UUID(bytes=hashlib.sha256("".join(sources.values()).encode()).digest()[:16]))
    signals = (*program.inputs, *program.outputs, *program.scores)
    sources[f"{name}_fmu.c"] = TranslationUnit(CodeStyle(name), CompileOptions()).render_template(
        "fmu.c.j2",
        program=program,
        guid=guid,
        starts=np.array([_get_start_value(signal) for signal in program.inputs]),
        scales=np.array([signal.scale or 1.0 for signal in signals]),
        offsets=np.array([signal.offset or 0.0 for signal in signals]),
        limits=_get_input_limits(program),
    )
    return {
        "modelDescription.xml": _emit_model_description(program, name, guid),
        **{f"sources/{file}": text for file, text in sources.items()},
    }


def _get_input_limits(program: Program) -> tuple[int, int] | None:
    """Return the range of a fixed-point input without its missing code, or None for floats."""
    if program.input_type.is_float:
        return None
    limits, missing = np.iinfo(program.input_type.dtype), program.missing_code
    return limits.min + (missing == limits.min), limits.max - (missing == limits.max)


def _get_start_value(signal: Signal) -> float:
    if signal.categories:
        return float(signal.categories[0][1])
    return 0.0 if signal.low is None or signal.high is None else signal.low / 2 + signal.high / 2


def _list_variables(program: Program) -> list[FmiVariable]:
    reals = (*program.inputs, *program.outputs, *program.scores)
    variables = [
        FmiVariable(
            signal,
            "Real",
            index,
            index < len(program.inputs),
            ", ".join(f"{code:g} = {label}" for label, code in signal.categories),
        )
        for index, signal in enumerate(reals)
    ]
    for index, labels in enumerate(program.classes):
        legend = ", ".join(f"{number} = {label}" for number, label in enumerate(labels))
        title = "class" if len(program.classes) == 1 else f"class {index}"
        variables.append(FmiVariable(Signal(title), "Integer", index, description=legend))
    if "in_range" in program.entries:
        variables.append(FmiVariable(Signal("in_range"), "Boolean", 0))
    return variables


def _emit_model_description(program: Program, name: str, guid: str) -> str:
    variables = _list_variables(program)
    root = Element(
        "fmiModelDescription",
        fmiVersion="2.0",
        modelName=name,
        guid=guid,
        description=replace_control_characters(program.description),
        generationTool=f"tessr-codegen {__version__}",
        variableNamingConvention="flat",
    )
    interface = SubElement(
        root, "CoSimulation", modelIdentifier=name, canHandleVariableCommunicationStepSize="true"
    )
    files = SubElement(interface, "SourceFiles")
    for file in (f"{name}.c", f"{name}_fmu.c"):
        SubElement(files, "File", name=file)
    if units := sorted(
        {replace_control_characters(variable.signal.unit) for variable in variables} - {""}
    ):
        definitions = SubElement(root, "UnitDefinitions")
        for unit in units:
            SubElement(definitions, "Unit", name=unit)
    if program.sample_period:
        SubElement(root, "DefaultExperiment", stepSize=repr(float(program.sample_period)))
    _add_variables(SubElement(root, "ModelVariables"), variables)
    structure = SubElement(root, "ModelStructure")
    for section in (SubElement(structure, tag) for tag in ("Outputs", "InitialUnknowns")):
        for index in range(len(program.inputs), len(variables)):
            SubElement(section, "Unknown", index=str(index + 1))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_variables(parent: Element, variables: list[FmiVariable]) -> None:
    used_names: set[str] = set()
    for index, variable in enumerate(variables):
        name = replace_control_characters(variable.signal.name) or "signal"
        while name in used_names:
            name = f"{name}_{index}"
        used_names.add(name)
        element = SubElement(
            parent,
            "ScalarVariable",
            name=name,
            valueReference=str(variable.reference),
            causality="input" if variable.is_input else "output",
            variability="discrete",
        )
        if variable.description:
            element.set("description", replace_control_characters(variable.description))
        type_element = SubElement(element, variable.type)
        if unit := replace_control_characters(variable.signal.unit):
            type_element.set("unit", unit)
        if variable.is_input:
            type_element.set("start", repr(_get_start_value(variable.signal)))
