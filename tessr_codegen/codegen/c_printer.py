"""Prints an IR graph as C statements. Operands are opaque, so no operation is reordered."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tessr_codegen.codegen.bit_comparisons import rewrite_comparison
from tessr_codegen.codegen.buffer_plan import ArrayLocation, are_consecutive_elements, plan_buffers
from tessr_codegen.codegen.kernels.loops import format_unrolled_loop, get_unroll_factor
from tessr_codegen.codegen.kernels.registry import KernelWriter, define_kernel, group_operands
from tessr_codegen.codegen.literals import sanitize_identifier
from tessr_codegen.codegen.origins import LayerHeadings, create_variable_name, format_origin_comment
from tessr_codegen.codegen.parameters import format_parameter_read
from tessr_codegen.codegen.schedule import BlockPath, schedule_nodes
from tessr_codegen.codegen.soft_float import define_constant_operation
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.ir.kernels.forest import Forest
from tessr_codegen.ir.node import Function, Node, find_reachable_nodes
from tessr_codegen.ir.operations import OPERATIONS
from tessr_codegen.ir.types import Type

_MAX_INLINE_LENGTH = 44
_SOURCE_NAME = re.compile(r"(?<=\bx\[)\w+|\b[uv]_\w+")
"""An input's macro, or a variable from `create_variable_name`."""


class CExpression(NamedTuple):
    text: str
    is_atom: bool = True

    @property
    def operand(self) -> str:
        return self.text if self.is_atom else f"({self.text})"


class FunctionBody:
    """The C statements that compute the nodes in `roots`, and the expression of each root."""

    def __init__(
        self,
        unit: TranslationUnit,
        nodes: Sequence[Node],
        roots: Sequence[int],
        inputs: Sequence[str],
        state: Sequence[str] = (),
        kernel_writers: Sequence[KernelWriter[Any]] = (),
    ) -> None:
        self._kernel_writers = kernel_writers
        self._unit, self._dialect = unit, unit.dialect
        self._nodes = nodes
        self._names = {"input": inputs, "state": state}
        self._schedule = schedule_nodes(nodes, roots)
        self._roots = set(roots)
        self._expressions: dict[int, CExpression] = {}
        self._variable_count = 0
        self._source_names: set[str] = set()
        self._headings = LayerHeadings(nodes)
        # Casting a composite expression violates MISRA rule 10.8.
        self._cast_operands = {
            nodes[i].args[0] for i in self._schedule.node_blocks if nodes[i].op == "cast"
        }
        forests = [index for index, node in enumerate(nodes) if isinstance(node.attr, Forest)]
        self._forest_dependencies = set(find_reachable_nodes(nodes, forests))
        self.reads = {nodes[i].attr for i in self._schedule.node_blocks if nodes[i].op == "input"}
        self._buffers = plan_buffers(nodes, self._schedule, roots)
        self._arrays: dict[int, ArrayLocation] = {}
        self.lines = [*self._buffers.emit_declarations(unit.dialect), *self._emit_block(())]
        self.results = [self._expressions[root].text for root in roots]

    def emit_store(self, destination: str, root: int) -> list[str]:
        """Return the statements that assign the scalar or array `root` to `destination`."""
        if not self._nodes[root].shape:
            return [f"{destination} = {self._expressions[root].text};"]
        name, offset = self._arrays[root]

        def copy_elements(indices: list[str]) -> list[str]:
            sources = [f"({index}) + {offset}U" if offset else index for index in indices]
            pairs = zip(indices, sources, strict=True)
            return [f"{destination}[{index}] = {name}[{source}];" for index, source in pairs]

        size = self._nodes[root].size
        return format_unrolled_loop(
            self._dialect, size, get_unroll_factor(self._unit), copy_elements
        )

    def _emit_block(self, block: BlockPath) -> list[str]:
        lines: list[str] = []
        for index in self._schedule.blocks.get(block, ()):
            node = self._nodes[index]
            if node.op == "select":
                lines += self._add_origin_comments(index, self._emit_select(index, block))
            elif node.shape:
                statements = self._emit_array(index)
                lines += self._add_origin_comments(index, statements) if statements else []
            elif node.op == "kernel":
                lines += self._add_origin_comments(index, self._emit_kernel_call(index))
            elif (leaf := self._format_leaf(node)) is not None and not self._is_stored_state(index):
                self._expressions[index] = CExpression(leaf, not leaf.startswith("-"))
            else:
                expression = self._format_operation(index) if leaf is None else CExpression(leaf)
                lines += self._declare_or_inline(index, expression)
        return lines

    def _is_stored_state(self, index: int) -> bool:
        """Return whether a state variable is a root, which must be read before any is written."""
        return self._nodes[index].op == "state" and index in self._roots

    def _is_int16_result(self, node: Node) -> bool:
        is_int16_item = node.op == "item" and node.type is Type.I16
        return is_int16_item and self._nodes[node.args[0]].op == "kernel"

    def _format_leaf(self, node: Node) -> str | None:
        match node.op:
            case "const":
                return self._unit.format_constant(node.constant, node.type)
            case "input" | "state":
                return self._names[node.op][int(node.attr)]
            case "item":
                return self._arrays[node.args[0]].add_offset(node.attr).element
            case "cast" if node.type is Type.I32 and self._is_int16_result(
                self._nodes[node.args[0]]
            ):
                # As variables, all of a layer's results would be loaded before any is stored.
                widen = self._unit.define_helper("widen", Type.I16)
                return f"{widen}({self._expressions[node.args[0]].text})"
        return None

    def _format_operation(self, index: int) -> CExpression:
        unit, node = self._unit, self._nodes[index]
        args = [self._expressions[arg] for arg in node.args]
        argument_list = ", ".join(arg.text for arg in args)
        if node.op == "parameter":
            return CExpression(format_parameter_read(unit, node.attr, argument_list))
        first = self._nodes[node.args[0]]
        match node.op:
            case "cast" if first.type is Type.BOOL:
                one, zero = (
                    self._cast_literal(unit.format_constant(n, node.type), node.type)
                    for n in (1, 0)
                )
                return CExpression(f"{args[0].operand} ? {one} : {zero}", False)
            case "cast":
                return CExpression(self._dialect.format_cast(node.type, args[0].operand))
            case "bitcast":
                return CExpression(unit.format_bitcast(argument_list, first.type, node.type))
            case "lookup":
                return CExpression(
                    f"{unit.define_helper('lookup', node.type, source=node.attr)}({argument_list})"
                )
            case "call":
                return CExpression(f"{define_function(unit, node.attr)}({argument_list})")
        if index in self._forest_dependencies:
            operand_nodes = [self._nodes[arg] for arg in node.args]
            if test := rewrite_comparison(unit, node.op, operand_nodes, [a.operand for a in args]):
                return CExpression(test, False)
        if node.op in ("mul", "div"):
            is_integer = first.op == "cast" and self._nodes[first.args[0]].type is Type.I32
            if function := define_constant_operation(
                unit, node, self._nodes[node.args[1]], is_integer
            ):
                return CExpression(f"{function}({args[0].text})")
        if node.op == "shr" and first.type.is_signed_integer:
            count = self._nodes[node.args[1]]
            shift_count = int(count.constant) if count.op == "const" else None
            shift = unit.define_helper("shr", first.type, count=shift_count)
            return CExpression(f"{shift}({argument_list if shift_count is None else args[0].text})")
        operation = OPERATIONS[node.op]
        if first.type in operation.helper_types:
            return CExpression(f"{unit.define_helper(node.op, first.type)}({argument_list})")
        if operation.c_format is None:
            raise TypeError(f"{node.op} must be expanded before it is emitted")
        operands = [arg.operand for arg in args]
        if node.op in ("shl", "shr") and first.op == "const":
            operands[0] = self._cast_literal(operands[0], first.type)
        return CExpression(operation.c_format.format(*operands), False)

    def _cast_literal(self, constant: str, type_: Type) -> str:
        """Cast an integer literal to `type_`: an `int` may have 16 bits, and MISRA assumes 8."""
        is_integer = not type_.is_float and type_ is not Type.BOOL
        return self._dialect.format_cast(type_, constant) if is_integer else constant

    def _measure_length(self, text: str) -> int:
        """Return the length of `text` with fixed names for the export and the user's signals."""
        text = re.sub(rf"\b{self._unit.style.name}_(?=\w+[(\[.])", "model_", text)
        return len(_SOURCE_NAME.sub(_shorten_name, text))

    def _declare_or_inline(self, index: int, expression: CExpression) -> list[str]:
        node = self._nodes[index]
        if (
            self._schedule.use_counts[index] == 1
            # The length of a user's name must not change the order of evaluation.
            and self._measure_length(expression.text) <= _MAX_INLINE_LENGTH
            and not node.origin.name
            # MISRA allows one volatile read in an expression.
            and not (node.op == "parameter" and node.attr.is_calibratable)
            and index not in self._roots
            and index not in self._cast_operands
            and (expression.is_atom or node.type.is_float or node.type is Type.BOOL)
        ):
            self._expressions[index] = expression
            self._headings.mark_inlined(index)
            return []
        name, c_type = self._allocate_variable(index), self._dialect.format_type(node.type)
        return self._add_origin_comments(index, [f"const {c_type} {name} = {expression.text};"])

    def _add_origin_comments(self, index: int, lines: list[str]) -> list[str]:
        """Add the term of node `index` to its first line, and a heading if it starts a layer."""
        comment = format_origin_comment(self._nodes[index].origin)
        return [*self._headings.emit_heading(index), lines[0] + comment, *lines[1:]]

    def _allocate_variable(self, index: int) -> str:
        self._variable_count += 1
        origin = self._nodes[index].origin
        name = create_variable_name(origin, self._unit.style.name, self._source_names)
        self._source_names.add(name)
        self._expressions[index] = CExpression(name or f"t{self._variable_count}")
        return self._expressions[index].text

    def _emit_select(self, index: int, block: BlockPath) -> list[str]:
        node = self._nodes[index]
        first, second = (self._emit_block((*block, (index, arm))) for arm in (True, False))
        condition, if_true, if_false = (self._expressions[arg] for arg in node.args)
        name, c_type = self._allocate_variable(index), self._dialect.format_type(node.type)
        declaration = f"{c_type} {name}"
        if node.shape:  # a select of arrays copies only a pointer
            declaration, self._arrays[index] = (
                f"const {c_type} *{name}",
                ArrayLocation(name),
            )
        elif not first and not second and if_true.is_atom and if_false.is_atom:
            true_text, false_text = (
                self._cast_literal(arm.operand, node.type)
                if self._nodes[arg].op == "const"
                else arm.operand
                for arm, arg in zip((if_true, if_false), node.args[1:], strict=True)
            )
            choice = f"{condition.operand} ? {true_text} : {false_text}"
            return [f"const {c_type} {name} = {choice};"]
        return [
            f"{declaration};",
            f"if ({condition.text}) {{",
            *(f"    {line}" for line in (*first, f"{name} = {if_true.text};")),
            "} else {",
            *(f"    {line}" for line in (*second, f"{name} = {if_false.text};")),
            "}",
        ]

    def _emit_array(self, index: int) -> list[str]:
        """Locate the array `index`, and return the statements that fill it, if it has storage."""
        node = self._nodes[index]
        if node.op == "state":
            location = ArrayLocation(self._names["state"][node.attr])
        elif node.op == "slice":
            location = self._arrays[node.args[0]].add_offset(node.attr[0])
        elif index in self._buffers.offsets:
            location = ArrayLocation(
                self._buffers.get_name(node.type), self._buffers.offsets[index]
            )
        else:
            location = self._locate_element(node.args[0])
        self._arrays[index], self._expressions[index] = location, CExpression(location.pointer)
        if node.op == "kernel":
            arrays, sizes = group_operands(node.attr, [self._nodes[arg] for arg in node.args])
            function = define_kernel(self._unit, self._kernel_writers, node.attr, arrays, sizes)
            pointers = (self._expressions[array].text for array in (*node.args, index))
            return [f"{function}({', '.join(pointers)});"]
        return self._emit_elements(location, node.args) if index in self._buffers.offsets else []

    def _emit_elements(self, location: ArrayLocation, members: Sequence[int]) -> list[str]:
        # Elements are assigned individually: an initialiser can compile to a memcpy call.
        return [
            f"{location.add_offset(position).element} = {self._expressions[member].text};"
            + (
                format_origin_comment(origin)
                if (origin := self._nodes[member].origin).scale
                else ""
            )
            for position, member in enumerate(members)
        ]

    def _locate_element(self, index: int) -> ArrayLocation:
        node = self._nodes[index]
        array = ArrayLocation("x") if node.op == "input" else self._arrays[node.args[0]]
        return array.add_offset(node.attr)

    def _emit_kernel_call(self, index: int) -> list[str]:
        node = self._nodes[index]
        arrays, locations = group_operands(node.attr, [self._nodes[arg] for arg in node.args])
        function = define_kernel(self._unit, self._kernel_writers, node.attr, arrays, locations)
        name = self._allocate_variable(index)
        self._arrays[index] = ArrayLocation(name)
        lines, arguments = [], []
        for array, type_ in arrays.items():
            members = [arg for arg, (a, _) in zip(node.args, locations, strict=True) if a == array]
            if array == "x":
                arguments.append(array)
            elif are_consecutive_elements(self._nodes, members):
                arguments.append(f"&{self._expressions[members[0]].text}")
            else:
                arguments.append(f"{name}_{array}")
                lines.append(f"{self._dialect.format_type(type_)} {arguments[-1]}[{len(members)}];")
                lines += self._emit_elements(ArrayLocation(arguments[-1]), members)
        lines.append(f"{self._dialect.format_type(node.type)} {name}[{node.attr.result_count}];")
        return [*lines, f"{function}({', '.join([*arguments, name])});"]


def _shorten_name(name: re.Match[str]) -> str:
    return "0" if name[0].isupper() else "t0"


def define_function(unit: TranslationUnit, function: Function) -> str:
    """Add `function` to the translation unit if it is absent, and return its C name."""

    def emit_definition(name: str) -> str:
        names = "abcdefgh"[: len(function.parameters)]
        body = FunctionBody(unit, function.nodes, [function.result], names)
        declarations = [
            f"{unit.dialect.format_type(t)} {n}"
            for t, n in zip(function.parameters, names, strict=True)
        ]
        unused = [name for index, name in enumerate(names) if index not in body.reads]
        context = {"function": function, "parameters": declarations, "unused": unused, "body": body}
        return unit.render_template("function.c.j2", name=name, **context)

    hint = f"{sanitize_identifier(function.name)}_{function.result_type.name.lower()}"
    return unit.add_definition(function, hint, emit_definition)
