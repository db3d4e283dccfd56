"""Generates the C header: signal and class macros, error bounds and notes."""

import textwrap
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tessr_codegen.codegen.literals import create_macro_names, escape_comment, format_literal
from tessr_codegen.codegen.parameters import CalibrationMember
from tessr_codegen.codegen.signal_structs import list_struct_members
from tessr_codegen.codegen.translation_unit import LINE_WIDTH, TranslationUnit
from tessr_codegen.expressions.declarations import DECLARATION_PATTERN
from tessr_codegen.ir.program import ErrorBound, Program, Signal
from tessr_codegen.ir.types import Type


@dataclass(frozen=True)
class HeaderMacro:
    name: str
    value: str
    comment: str = ""


def emit_header(
    program: Program,
    unit: TranslationUnit,
    state: list[tuple[Type, str]],
    parameters: Sequence[CalibrationMember],
) -> tuple[str, str]:
    """Return the header text and an interface checksum, which the C file uses to check it."""
    groups = {
        "Inputs: their positions in x[]": list(
            _create_signal_macros("INPUT", program.inputs, program)
        ),
        "Outputs: their positions in y[]": list(_create_signal_macros("OUTPUT", program.outputs)),
        "Scores: their positions in y[]": list(_create_signal_macros("SCORE", program.scores)),
        "Classes: what classify gives": list(_create_class_macros(program)),
        "Categories: the number to pass for each": list(_create_category_macros(program)),
    }
    paragraphs = [
        program.description,
        *map(_abbreviate_table, program.equations),
        f"Precision: {unit.options.precision}.",
        *program.notes,
        *describe_errors(program),
        *_describe_timing(program),
    ]
    lines = [
        line for text in paragraphs for line in textwrap.wrap(escape_comment(text), LINE_WIDTH - 4)
    ]
    macros = [(macro.name, macro.value) for group in groups.values() for macro in group]
    formats = [
        (f"{m.parameter.type.c_name} {m.declarator}", m.parameter.scale, m.parameter.offset)
        for m in parameters
    ]
    structs = list_struct_members(program)
    ports = [member.port for members in structs.values() for member in members]
    members = [(type_.c_name, declarator) for type_, declarator in state]
    interface = repr((macros, members, program.input_type, program.output_type, *formats, *ports))
    revision = f"0x{zlib.crc32(interface.encode()):08X}U"
    text = unit.render_template(
        "header.h.j2",
        revision=revision,
        program=program,
        about=[escape_comment(line) for line in lines],
        groups={title: macros for title, macros in groups.items() if macros},
        state=state,
        structs=structs,
        parameters=parameters,
        is_fixed=not program.input_type.is_float,
    )
    return text, revision


def describe_bound(bound: ErrorBound) -> str:
    kind = "proven" if bound.proven else "measured"
    condition = f", {bound.condition}" if bound.condition else ""
    # The factor keeps the value from falling below the bound when rounded to three digits.
    error_text = f"{bound.error * 1.005:.3g}"
    return f"Error of {bound.entry} y[{bound.index}]: at most {error_text} ({kind}{condition})."


def describe_errors(program: Program) -> Iterator[str]:
    """Yield a sentence per bound, then per tolerance that replaces a loose or absent bound."""
    yield from map(describe_bound, program.bounds)
    rounding = ", plus each row's float32 rounding" * program.input_type.is_float
    for tolerance in program.tolerances or ():
        yield (
            f"Tolerance of {tolerance.entry} y[{tolerance.index}] in tessr verify: "
            f"{tolerance.error:g} (measured, {tolerance.condition}){rounding}, except at a jump."
        )


def _describe_timing(program: Program) -> Iterator[str]:
    if program.state:
        period = program.sample_period
        yield f"Call step every {period:g} s." if period else "Call step once a training row."
        yield f"The first step seeds the history; the warm-up is {program.warm_up} steps."


def _create_signal_macros(
    kind: str, signals: Sequence[Signal], program: Program | None = None
) -> Iterator[HeaderMacro]:
    used = set(program.used_inputs if program else range(len(signals)))
    identifiers = create_macro_names(signal.name for signal in signals)
    for index, (signal, identifier) in enumerate(zip(signals, identifiers, strict=True)):
        comments = [f"{signal.name} [{signal.unit}]" if signal.unit else signal.name]
        if signal.low is not None and signal.high is not None:
            comments.append(f"{signal.low:g} to {signal.high:g}")
        if signal.domain is not None:
            comments.append(f"trained on {signal.domain[0]:g} to {signal.domain[1]:g}")
        if index not in used:
            comments.append("unused")
        yield HeaderMacro(f"{kind}_{identifier}", str(index), ", ".join(comments))
    for signal, identifier in zip(signals, identifiers, strict=True):
        for attribute, value in (("SCALE", signal.scale), ("OFFSET", signal.offset)):
            if value is not None:
                yield HeaderMacro(
                    f"{attribute}_{kind}_{identifier}",
                    f"({format_literal(value, Type.F64)})",
                    repr(value),
                )


def _create_class_macros(program: Program) -> Iterator[HeaderMacro]:
    for output, labels in enumerate(program.classes):
        kind = "CLASS" if len(program.classes) == 1 else f"CLASS{output}"
        yield HeaderMacro(f"{kind}_COUNT", str(len(labels)))
        for index, (label, identifier) in enumerate(
            zip(labels, create_macro_names(labels), strict=True)
        ):
            yield HeaderMacro(f"{kind}_{identifier}", str(index), str(label))


def _create_category_macros(program: Program) -> Iterator[HeaderMacro]:
    pairs = [(f"{s.name} = {label}", code) for s in program.inputs for label, code in s.categories]
    for (text, code), identifier in zip(
        pairs, create_macro_names(text for text, _ in pairs), strict=True
    ):
        number = program.input_type.dtype.type(code)
        yield HeaderMacro(
            f"CATEGORY_{identifier}", f"({format_literal(number, program.input_type)})", text
        )


def _abbreviate_table(line: str) -> str:
    """Omit the values from the declaration of an axis, curve or map: the C file lists them."""
    match = DECLARATION_PATTERN.match(line)
    return line[: match.start("rest")].strip() if match and match["kind"] != "constant" else line
