"""Generates NAME.h and NAME.c from a `Program`."""

import re
from dataclasses import dataclass, replace

from tessr_codegen.codegen.a2l import emit_a2l
from tessr_codegen.codegen.c_printer import FunctionBody
from tessr_codegen.codegen.forest.early_exit import enable_early_exit
from tessr_codegen.codegen.header import emit_header
from tessr_codegen.codegen.kernels.writers import KERNEL_WRITERS
from tessr_codegen.codegen.options import CodeStyle
from tessr_codegen.codegen.parameters import format_calibration_values, list_calibration_members
from tessr_codegen.codegen.signal_structs import list_struct_members, remove_omitted_inputs
from tessr_codegen.codegen.software_component import emit_software_component
from tessr_codegen.codegen.state import StateCode
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.types import Type
from tessr_codegen.modeling.layers import NO_CLASS_NOTE
from tessr_codegen.transforms.options import CompileOptions


@dataclass(frozen=True)
class EntryFunction:
    """A public C function. `returns` is empty if it writes its results to y[]."""

    name: str
    returns: str
    result_type: str
    has_state: bool
    body: FunctionBody
    epilogue: list[str]
    """The statements that store or return the results, and update the state."""


def emit_sources(
    program: Program, style: CodeStyle, options: CompileOptions, model_hash: str = ""
) -> dict[str, str]:
    """Return the text of each generated file, keyed by file name."""
    stored_program, program = program, remove_omitted_inputs(program)
    unit = TranslationUnit(style, options, program.inputs, model_hash)
    state = StateCode(program, unit)
    parameters = list_calibration_members(program)
    entries = [_build_entry_function(program, unit, name, state) for name in program.entries]
    resets = state.emit_reset()
    types = {node.type for node in program.nodes} | {program.input_type}
    documented = replace(program, notes=_adapt_notes(program, style))
    header, revision = emit_header(documented, unit, state.declare_members(), parameters)
    source = unit.render_template(
        "source.c.j2",
        revision=revision,
        program=program,
        structs=list_struct_members(program),
        tables=unit.tables,
        definitions=unit.definitions,
        entries=entries,
        resets=resets,
        calibration_values=format_calibration_values(parameters),
        uses_float=any(type_.is_float for type_ in types),
        uses_double=Type.F64 in types,
    )
    texts = {f"{style.name}.h": header, f"{style.name}.c": source}
    if style.calibratable:
        texts[f"{style.name}.a2l"] = emit_a2l(stored_program, unit)
    if style.arxml:
        texts |= emit_software_component(program, unit)
    return texts


def _adapt_notes(program: Program, style: CodeStyle) -> tuple[str, ...]:
    """Importers describe missing inputs as NaN; an integer interface has NAME_MISSING instead."""
    if program.input_type.is_float:
        return program.notes
    macro = f"{style.name.upper()}_MISSING"
    notes = (note for note in program.notes if note != NO_CLASS_NOTE)
    return tuple(re.sub(r"\bNaN(?= (is|and|for) )", macro, note) for note in notes)


def _build_entry_function(
    program: Program,
    unit: TranslationUnit,
    name: str,
    state: StateCode,
) -> EntryFunction:
    results = program.entries[name]
    macros = {
        "predict": unit.create_signal_macros("OUTPUT", program.outputs),
        "score": unit.create_signal_macros("SCORE", program.scores),
    }
    stores = [f"y[{index}]" for index in macros.get(name, range(len(results)))]
    roots = list(results)
    reads, epilogue = list[str](), list[str]()
    if has_state := program.is_step_entry(name):
        reads, epilogue = state.format_reads(), state.emit_index_updates()
        for destination, node in state.format_writes():
            stores.append(destination)
            roots.append(node)
    inputs = [f"x[{macro}]" for macro in unit.input_macros]
    nodes = enable_early_exit(program.nodes) if name == "classify" else program.nodes
    body = FunctionBody(unit, nodes, roots, inputs, reads, KERNEL_WRITERS)
    result_type = f"{unit.style.name}_output_t"
    if name in ("classify", "in_range"):
        result_type = unit.dialect.format_type(program.get_entry_type(name))
    returns = result_type if name in ("classify", "in_range") and len(results) == 1 else ""
    statements = [
        line
        for store, root in list(zip(stores, roots, strict=True))[bool(returns) :]
        for line in body.emit_store(store, root)
    ]
    statements += [*epilogue, *[f"return {body.results[0]};"] * bool(returns)]
    function_name = program.get_function_name(name)
    return EntryFunction(function_name, returns, result_type, has_state, body, statements)
