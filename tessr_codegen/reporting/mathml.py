"""Typeset equations as MathML, in evaluation order."""

from collections.abc import Sequence

from markupsafe import Markup

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import Expression, fold_expression
from tessr_codegen.expressions.parser import parse_equations

_MAX_TEXT_LENGTH = 6000
_COMPARISON, _SUM, _PRODUCT, _FRACTION, _ATOM = range(5)
_INFIX = {
    "add": ("+", _SUM),
    "sub": ("−", _SUM),
    "mul": ("·", _PRODUCT),
    "less": ("<", _COMPARISON),
    "less_equal": ("≤", _COMPARISON),
    "greater": (">", _COMPARISON),
    "greater_equal": ("≥", _COMPARISON),
    "equal": ("=", _COMPARISON),
    "not_equal": ("≠", _COMPARISON),
}

MarkupFragment = tuple[Markup, int]
"""The markup and its operator precedence."""


def typeset_equations(lines: Sequence[str]) -> list[list[Markup]]:
    """Return each of `lines` as fragments that allow line breaks; empty if too long or invalid."""
    text = "\n".join(lines)
    if not text or len(text) > _MAX_TEXT_LENGTH:
        return []
    try:
        equations = parse_equations(text)
    except TessrError:
        return []  # the page always includes the plain text
    return [_render_equation(name, term) for name, term in equations.lines.items()]


def _render_equation(name: str, term: Expression) -> list[Markup]:
    fragments = []
    while term.op in ("add", "sub"):
        fragments.append(
            _render_operator(_INFIX[term.op][0])
            + _parenthesize_if_needed(fold_expression(term.args[1], _render_term), _PRODUCT)
        )
        term = term.args[0]
    return [
        _render_name(name),
        _render_operator("=") + fold_expression(term, _render_term)[0],
        *reversed(fragments),
    ]


def _render_term(term: Expression, args: list[MarkupFragment]) -> MarkupFragment:
    match term.op:
        case "const":
            return _render_number(term.value)
        case "name":
            return _render_name(term.value), _ATOM
        case "parameter":
            return _render_name(term.value.name), _ATOM
        case "neg":
            return _create_element(
                "mrow", _create_element("mo", "−"), _parenthesize_if_needed(args[0], _PRODUCT)
            ), _SUM
        case "div":
            return _create_element("mfrac", args[0][0], args[1][0]), _FRACTION
        case "sqrt":
            return _create_element("msqrt", args[0][0]), _FRACTION
        case "pow" | "square" | "cube":
            power = args[1] if term.op == "pow" else _render_number(2 if term.op == "square" else 3)
            return _create_element(
                "msup", _parenthesize_if_needed(args[0], _ATOM), power[0]
            ), _FRACTION
        case op if op in _INFIX:
            sign, precedence = _INFIX[op]
            left = _parenthesize_if_needed(
                args[0], _SUM if term.args[0].op == "const" else max(precedence, _SUM)
            )
            return _create_element(
                "mrow",
                left,
                _render_operator(sign),
                _parenthesize_if_needed(args[1], precedence + 1),
            ), precedence
    arguments = Markup('<mo rspace="0.4em">,</mo>').join(markup for markup, _ in args)
    function = term.value.name if term.op == "interpolate" else term.op
    return _create_element(
        "mrow", _create_element("mi", function), _add_parentheses(arguments)
    ), _ATOM


def _render_number(value: float) -> MarkupFragment:
    digits, _, exponent = f"{value:.6g}".replace("-", "−").partition("e")
    markup = _create_element("mn", digits)
    if exponent:
        power = _create_element("mn", str(int(exponent.replace("−", "-"))).replace("-", "−"))
        markup = _create_element(
            "mrow",
            markup,
            _render_operator("×"),
            _create_element("msup", _create_element("mn", "10"), power),
        )
    return markup, _SUM if value < 0 else _PRODUCT if exponent else _ATOM


def _render_name(name: str) -> Markup:
    return Markup('<mtext class="name">{}</mtext>').format(name)


def _render_operator(sign: str) -> Markup:
    return Markup('<mo form="infix">{}</mo>').format(sign)


def _parenthesize_if_needed(fragment: MarkupFragment, min_precedence: int) -> Markup:
    return fragment[0] if fragment[1] >= min_precedence else _add_parentheses(fragment[0])


def _add_parentheses(markup: Markup) -> Markup:
    is_tall = "<mfrac>" in markup or "<msqrt>" in markup
    bracket = Markup('<mo stretchy="{}">{}</mo>')
    return _create_element(
        "mrow", markup.join(bracket.format(str(is_tall).lower(), end) for end in "()")
    )


def _create_element(tag: str, *children: str) -> Markup:
    return Markup("<{0}>{1}</{0}>").format(tag, Markup().join(children))
