"""The C of a program's state: the members of NAME_state_t, their reads, writes and reset."""

import numpy as np

from tessr_codegen.codegen.kernels.loops import format_counted_loop
from tessr_codegen.codegen.literals import create_macro_names
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.state.layout import StateField, get_ring_lengths, plan_state_fields
from tessr_codegen.ir.types import Type


class StateCode:
    """A ring buffer's write index points at its oldest element, which the step overwrites."""

    def __init__(self, program: Program, unit: TranslationUnit) -> None:
        self._program, self._unit = program, unit
        fields = plan_state_fields(program)
        names = create_macro_names(program.state[field.variables[0]].name for field in fields)
        self._fields = {f"s_{name.lower()}": f for name, f in zip(names, fields, strict=True)}
        self._ring_lengths = get_ring_lengths(fields)

    def declare_members(self) -> list[tuple[Type, str]]:
        """Return the type and declarator of each member."""
        return [(Type.U32, f"index{length}") for length in self._ring_lengths] + [
            (field.type, name + "".join(f"[{size}]" for size in _get_dimensions(field)))
            for name, field in self._fields.items()
        ]

    def emit_reset(self) -> list[str]:
        program = self._program
        lines = [f"state->index{length} = 0U;" for length in self._ring_lengths]
        for name, field in self._fields.items():
            initial = program.nodes[program.state[field.variables[0]].initial]
            elements = [program.nodes[arg] for arg in initial.args] or [initial]
            if len(set(elements)) == 1:
                value = self._unit.format_constant(elements[0].constant, initial.type)
            else:
                table = np.array([element.constant for element in elements])
                lines.insert(0, self._unit.declare_table(f"initial_{name}", table, "Initial state"))
                value = f"initial_{name}[{'j' if field.length > 1 else 'i'}]"
            loops = list(zip("ij", _get_dimensions(field), strict=False))
            statement = [f"state->{name}{''.join(f'[{v}]' for v, _ in loops)} = {value};"]
            for variable, count in reversed(loops):
                statement = format_counted_loop(self._unit.dialect, variable, count, statement)
            lines += statement
        return lines

    def format_reads(self) -> list[str]:
        """Return the expression that reads each state variable."""
        reads = {
            index: self._format_element(name, self._program.state[index].delay)
            for name, field in self._fields.items()
            for index in field.variables
        }
        return [reads[index] for index in range(len(reads))]

    def format_writes(self) -> list[tuple[str, int]]:
        """Return the destination and the node of each update."""
        return [
            (self._format_element(name, field.length), self._program.state[field.variables[0]].next)
            for name, field in self._fields.items()
        ]

    def emit_index_updates(self) -> list[str]:
        return [
            f"state->index{length} = {self._format_index(length, 1)};"
            for length in self._ring_lengths
        ]

    def _format_element(self, name: str, delay: int) -> str:
        length = self._fields[name].length
        subscript = "" if length == 1 else f"[{self._format_index(length, length - delay)}]"
        return f"state->{name}{subscript}"

    def _format_index(self, length: int, offset: int) -> str:
        """Return the write index plus `offset`, modulo `length`."""
        index = f"state->index{length}"
        if not offset:
            return index
        if length.bit_count() == 1:
            return f"({index} + {offset}U) & {length - 1}U"
        is_constant_time = self._unit.options.optimize == "time"
        barrier = self._unit.define_helper("opaque", Type.U32) if is_constant_time else ""
        wrap = self._unit.define_helper("wrap_index", Type.U32, barrier=barrier)
        return f"{wrap}({index} + {offset}U, {length}U)"


def _get_dimensions(field: StateField) -> list[int]:
    return [field.length] * (field.length > 1) + ([field.width] if field.width else [])
