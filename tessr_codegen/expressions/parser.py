"""Parses `.eq` text: its settings, declarations and equation lines."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import (
    Expression,
)
from tessr_codegen.expressions.declarations import (
    DECLARATION_PATTERN,
    join_bracketed_lines,
)
from tessr_codegen.expressions.equations import Equations
from tessr_codegen.expressions.expression_parser import (
    IDENTIFIER_PATTERN,
    NUMBER_PATTERN,
    QUOTED_PATTERN,
    ExpressionParser,
    check_text_length,
    unquote_name,
)

_LINE_END = re.compile(r"\r\n?|\n")
_INPUTS = re.compile(r"\s*+inputs\s*+:")
_PERIOD = re.compile(r"\s*+period\s*+:")
_DURATION = re.compile(rf"\s*+({NUMBER_PATTERN})\s*+(ms|s)?\s*+")
_CODE = re.compile(rf'(?:{QUOTED_PATTERN}|[^"#])*+')
_DEFINITION = re.compile(rf'\s*+({QUOTED_PATTERN}|[^"=<>!]++)\s*+=(?!=)(.*)', re.DOTALL)
_LISTED = re.compile(rf'\s*+({QUOTED_PATTERN}|[^",]++)\s*+(?:,|\Z)')


def has_inputs_line(text: str) -> bool:
    return any(map(_INPUTS.match, _LINE_END.split(text)))


def parse_equations(text: str, inputs: Sequence[str] | None = None) -> Equations:
    """Parse the `text` of an `.eq` file. `inputs` is used if it has no `inputs:` line."""
    check_text_length(text)
    lines: dict[str, Expression] = {}
    listed = period = None
    parser = ExpressionParser(inputs or ())
    numbered_lines = enumerate(_LINE_END.split(text), start=1)
    for line_number, line in numbered_lines:
        try:
            code = _strip_comment(line)
            if match := _INPUTS.match(code):
                if lines or listed is not None:
                    raise TessrError('"inputs:" may appear only once, before the equations')
                listed = _parse_input_names(code[match.end() :].strip())
                parser = ExpressionParser(listed, declarations=parser.declarations)
            elif match := _PERIOD.match(code):
                if lines or period is not None:
                    raise TessrError('"period:" may appear only once, before the equations')
                period = _parse_period(code[match.end() :])
            elif DECLARATION_PATTERN.match(code):
                continuation = (_strip_comment(following) for _, following in numbered_lines)
                parser.parse_declaration(join_bracketed_lines(code, continuation))
            elif code.strip():
                line_name, expression = _parse_definition(code)
                if line_name in lines:
                    raise TessrError(f"{line_name!r} is defined twice")
                lines[line_name] = parser.parse_expression(expression)
                parser.known_names.add(line_name)
        except TessrError as error:
            raise TessrError(f"line {line_number}: {error}") from None
    equations = Equations(tuple(listed), lines) if listed else Equations.from_lines(lines, inputs)
    for name in parser.declarations.keys() & {*equations.inputs, *lines}:
        raise TessrError(
            f"{name!r} is declared, and is also an input or a line; rename one of them, "
            "or declare it before it is used"
        )
    return replace(equations, period=period) if period else equations


def parse_expression(text: str, inputs: Collection[str] = ()) -> Expression:
    return ExpressionParser(inputs).parse_expression(text)


def _strip_comment(line: str) -> str:
    match = _CODE.match(line)
    code = match[0] if match else ""
    if line[len(code) :].startswith('"'):
        raise TessrError("a quote is not closed")
    return code


def _parse_definition(code: str) -> tuple[str, str]:
    match = _DEFINITION.fullmatch(code)
    if match is None:
        raise TessrError("expected: name = expression")
    if not re.fullmatch(rf"{QUOTED_PATTERN}|{IDENTIFIER_PATTERN}", match[1].strip()):
        raise TessrError('the left side of "=" must be one word, or a name in double quotes')
    return unquote_name(match[1]), match[2]


def _parse_period(text: str) -> float:
    match = _DURATION.fullmatch(text)
    seconds = float(match[1].lower().replace("f", "e")) if match else 0.0
    seconds /= 1000 if match and match[2] == "ms" else 1
    if not 1e-9 <= seconds <= 1e9:
        raise TessrError('expected a time above zero, as in "period: 0.1 s" or "period: 100 ms"')
    return seconds


def _parse_input_names(text: str) -> list[str]:
    names: list[str] = []
    position = 0
    while position < len(text) or not names:
        match = _LISTED.match(text, position)
        if match is None:
            raise TessrError('expected names with commas between them after "inputs:"')
        names.append(unquote_name(match[1]))
        position = match.end()
    return names
