"""The text form of the IR, for debugging and for tests of passes.

Each line is `%index = op type operands attribute`, followed by its origin. Constants are written
in place, with the shortest digits that identify them in their type.
"""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

from tessr_codegen.ir.node import Function, Kernel, LookupTable, Node
from tessr_codegen.ir.parameters import Parameter
from tessr_codegen.ir.program import Program, StateVariable
from tessr_codegen.ir.state.filters import Filter
from tessr_codegen.ir.types import Type


def format_program(program: Program) -> str:
    """Return the nodes, state updates and entries of `program`, without its metadata."""
    lines, names = _format_nodes(program.nodes)
    lines += [_format_state_variable(variable, names) for variable in program.state]
    lines += [
        f"{entry}: {' '.join(names[index] for index in results)}"
        for entry, results in program.entries.items()
    ]
    return "\n".join(lines)


def format_function(function: Function) -> str:
    lines, names = _format_nodes(function.nodes)
    return "\n".join([*lines, f"return: {names[function.result]}"])


def _format_state_variable(variable: StateVariable, names: Sequence[str]) -> str:
    """Return `state name: initial -> next`, followed by its delay or filter."""
    line = f"state {variable.name!r}: {names[variable.initial]} -> {names[variable.next]}"
    if variable.delay > 1:
        line += f" delay={variable.delay}"
    if (parameters := variable.filter) is None:
        return line
    defaults = Filter(parameters.kind)
    settings = (
        f"{member.name}={_format_attribute(value)}"
        for member in fields(parameters)
        if (value := getattr(parameters, member.name)) != getattr(defaults, member.name)
    )
    return f"{line} {parameters.kind}({', '.join(settings)})"


def _format_nodes(nodes: Sequence[Node]) -> tuple[list[str], list[str]]:
    """Return a line for each node that is not a constant, and the operand text of every node."""
    lines: list[str] = []
    names: list[str] = []
    for node in nodes:
        if node.op == "const":
            names.append(f"{node.type.value}({node.constant!s})")
            continue
        names.append(f"%{len(lines)}")
        words = [names[-1], "=", node.op, node.type.value, *(names[arg] for arg in node.args)]
        if node.shape:
            words[3] += str(list(node.shape))
        if node.attr is not None:
            words.append(_format_attribute(node.attr))
        if not node.origin.is_empty:
            words += [";", *(f"{k}={v!r}" for k, v in asdict(node.origin).items() if v)]
        lines.append(" ".join(words))
    return lines, names


def _format_attribute(attribute: Any) -> str:
    match attribute:
        case Function():
            return f"@{attribute.name}"
        case LookupTable() | Parameter():
            return f"{attribute.name!r}[{attribute.values.size}]"
        case Kernel():
            return f"{type(attribute).__name__}[{attribute.result_count}]"
        case Type():
            return attribute.value
        case tuple():
            return f"({', '.join(map(_format_attribute, attribute))})"
    return str(attribute)
