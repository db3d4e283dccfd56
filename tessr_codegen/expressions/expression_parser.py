"""Parses one expression. `ast.parse` gets only placeholders and operators; nothing is executed."""

import ast
import difflib
import json
import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import (
    Expression,
    chain_operands,
    make_call,
    make_constant,
    make_name,
)
from tessr_codegen.expressions.declarations import (
    Declaration,
    create_reference,
    parse_declaration,
)
from tessr_codegen.expressions.filters import FILTER_ARITIES
from tessr_codegen.expressions.operators import ARITY

MAX_CHARACTERS = 1_000_000
MAX_TOKENS = 200_000
MAX_BRACKETS = 150
MAX_DEPTH = 2_000

CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan, "True": 1.0, "False": 0.0}
"""The values of these identifiers unless they are quoted, listed as inputs or defined."""

IDENTIFIER_PATTERN = r"[^\W\d]\w*"
QUOTED_PATTERN = r'"(?:[^"\\]|\\.)*"'
NUMBER_PATTERN = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eEf][-+]?[0-9]+)?"
_SYMBOL = r"\*\*|[<>=!]=|[-+*/^%(),<>&|~]"
# Julia prints a negative constant without brackets, so there (-2.0 ^ x) has the base -2.
_JULIA_SIGN = r"(?:(?<![^\s(,])-)?"
_TEMPLATE = re.compile(rf"[\s╭]*+{IDENTIFIER_PATTERN}\s*+=(?!=)")

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.Mod: "mod",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.Invert: "logical_not",
    ast.USub: "neg",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
_INVERTIBLE = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_GUARDED = ("log", "log2", "log10", "log1p", "sqrt", "pow", "asin", "acos", "acosh", "atanh")
_ABS_FUNCTIONS = (
    "log_abs",
    "log2_abs",
    "log10_abs",
    "log1p_abs",
    "sqrt_abs",
    "pow_abs",
    "acosh_abs",
)
ALIASES = {
    **{"Abs": "abs", "Min": "min", "Max": "max", "Mod": "mod", "ceiling": "ceil"},
    **{"Eq": "equal", "Ne": "not_equal", "ln": "log", "fma": "muladd", "clip": "clamp"},
    **{"plus": "add", "mult": "mul", "minimum": "min", "maximum": "max"},
    **{f"arc{function}": f"a{function}" for function in _INVERTIBLE},
    **{f"safe_{function}": function for function in _GUARDED},
}
"""Function name aliases from SymPy, NumPy and PySR."""


def has_numeric_symbol(word: str) -> bool:
    """True for `a²`, `aⁿ` and `½a`, which are identifiers but denote arithmetic. `x₁` is a name."""
    return any(
        unicodedata.decomposition(character).startswith(("<super>", "<fraction>"))
        for character in word
    )


def refuse_template_expression(text: str) -> None:
    """PySR prints a template's sub-expressions as `f = #1 * 2.0; g = 0.5`."""
    if _TEMPLATE.match(text):
        raise TessrError(
            "PySR template expressions (TemplateExpressionSpec) are not supported: the equation "
            "text omits the combine function; write the combined equation in an .eq file"
        )


def check_text_length(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise TessrError(f"the text is over the limit of {MAX_CHARACTERS:,} characters")


def unquote_name(text: str) -> str:
    try:
        return str(json.loads(text)) if text.startswith('"') else text.strip()
    except ValueError:
        raise TessrError(f"{text[:40]!r} is not a valid quoted name") from None


class ExpressionParser:
    """An expression parser. MAX_TOKENS limits the total over all of its calls."""

    def __init__(
        self,
        known_names: Collection[str] = (),
        *,
        julia: bool = False,
        declarations: Mapping[str, Declaration] | None = None,
    ) -> None:
        self.declarations = dict(declarations or {})
        self.known_names = set(known_names)
        self._julia = julia
        self._token_count = 0
        self._leaves: list[Expression] = []
        # A listed name such as temp-1 needs no quotes unless it could be read another way.
        non_identifier_names = [
            text
            for text in sorted(self.known_names, key=len, reverse=True)
            if (start := re.match(IDENTIFIER_PATTERN, text))
            and start[0] not in {text, *CONSTANTS, *ARITY, *FILTER_ARITIES, *ALIASES}
            and start[0] not in self.known_names
        ]
        listed = "".join(rf"{re.escape(text)}(?![\w.])|" for text in non_identifier_names)
        self._token = re.compile(
            rf"\s*+(?:(?P<word>{listed}{IDENTIFIER_PATTERN})(?P<call>\s*+\()?|(?P<quoted>{QUOTED_PATTERN})"
            rf"|(?P<number>{_JULIA_SIGN if julia else ''}{NUMBER_PATTERN})|(?P<symbol>{_SYMBOL})"
            r"|(?P<other>.))"
        )

    def parse_declaration(self, text: str) -> None:
        """Parse the declaration `text`, whose name later expressions may use."""
        declaration = parse_declaration(text, self.declarations)
        for new in (*declaration.axes, declaration):
            if self.declarations.setdefault(new.name, new) is not new:
                raise TessrError(f"{new.name!r} is declared twice")
        if declaration.axes and declaration.name in {*ARITY, *FILTER_ARITIES, *ALIASES}:
            raise TessrError(f"{declaration.name!r} is a function; rename the {declaration.kind}")

    def parse_expression(self, text: str) -> Expression:
        check_text_length(text)
        if self._julia:
            refuse_template_expression(text)
        try:
            tree = ast.parse(self._substitute_placeholders(text.strip()), mode="eval").body
        except SyntaxError:
            raise TessrError(
                f"{text.strip()[:60]!r} is not an expression; check its brackets and operators, "
                "and put a name that is not one word in double quotes"
            ) from None
        except RecursionError, MemoryError:
            raise _create_depth_error() from None
        nodes: list[tuple[ast.expr, int]] = [(tree, 0)]
        for node, depth in nodes:
            if depth > MAX_DEPTH:
                raise _create_depth_error()
            nodes += [(operand, depth + 1) for operand in _get_operands(node)]
        terms: dict[ast.expr, Expression] = {}
        for node, _ in reversed(nodes):
            terms[node] = self._convert_node(
                node, [terms[operand] for operand in _get_operands(node)]
            )
        return terms[tree]

    def _substitute_placeholders(self, text: str) -> str:
        pieces = []
        bracket_depth = 0
        for match in self._token.finditer(text):
            self._token_count += 1
            bracket_depth += bool(match["call"]) + {"(": 1, ")": -1}.get(match["symbol"], 0)
            if self._token_count > MAX_TOKENS:
                raise TessrError(f"the text is over the limit of {MAX_TOKENS:,} tokens")
            if bracket_depth > MAX_BRACKETS:
                raise TessrError(f"brackets nest over {MAX_BRACKETS} deep; name an inner part")
            if match["other"]:
                raise TessrError(
                    f"{match['other']!r} is not allowed; if it is part of a name, "
                    "put the name in double quotes"
                )
            if match["symbol"]:
                pieces.append(match["symbol"].replace("^", "**"))
            elif match["call"] and getattr(self.declarations.get(match["word"]), "axes", ()):
                pieces.append(f"t_{match['word']}(")
            elif match["call"]:
                pieces.append(f"f_{_resolve_function_name(match['word'])}(")
            else:
                pieces.append(f"v_{len(self._leaves)}")
                self._leaves.append(self._parse_leaf(match))
        return " ".join(pieces)

    def _parse_leaf(self, match: re.Match[str]) -> Expression:
        if digits := match["number"]:
            value = float(digits.replace("f", "e"))
            if math.isinf(value):
                raise TessrError(f"{digits[:40]} is too large for a float64")
            return make_constant(value)
        word = match["word"]
        if word in self.declarations:
            return create_reference(self.declarations[word], [])
        if word in CONSTANTS and word not in self.known_names:
            return make_constant(CONSTANTS[word])
        if word and word not in self.known_names and has_numeric_symbol(word):
            raise TessrError(
                f"{word[:40]!r} contains a superscript or a fraction; write a power as a^2 and a "
                "fraction as 1/2, or put the name in double quotes"
            )
        return make_name(word or unquote_name(match["quoted"]))

    def _convert_node(self, node: ast.expr, args: list[Expression]) -> Expression:
        match node:
            case ast.Name(id=placeholder):
                return self._leaves[int(placeholder[2:])]
            case ast.UnaryOp(op=ast.UAdd()):
                return args[0]
            case ast.UnaryOp(op=ast.USub()) if args[0].op == "const":
                return make_constant(-args[0].value)
            case ast.UnaryOp(op=op) | ast.BinOp(op=op) | ast.Compare(ops=[op]):
                return make_call(_OPERATORS[type(op)], *args)
            case ast.Call(func=ast.Name(id=function)) if function.startswith("f_"):
                return _create_call(function[2:], args)
            case ast.Call(func=ast.Name(id=function)) if function.startswith("t_"):
                return create_reference(self.declarations[function[2:]], args)
        raise _create_syntax_error()


def _get_operands(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Name():
            return []
        case ast.UnaryOp():
            return [node.operand]
        case ast.BinOp():
            return [node.left, node.right]
        case ast.Compare(comparators=[right]):
            _refuse_unbracketed_logic(node, node.left, right)
            return [node.left, right]
        case ast.Call(func=ast.Name(id="f_Piecewise"), keywords=[]):
            pairs = [a.elts for a in node.args if isinstance(a, ast.Tuple) and len(a.elts) == 2]
            if not pairs or len(pairs) != len(node.args):
                raise TessrError("Piecewise takes pairs: Piecewise((a, x < 0), (b, True))")
            return [part for pair in pairs for part in pair]
        case ast.Call(keywords=[]):
            return node.args
    raise _create_syntax_error()


def _refuse_unbracketed_logic(comparison: ast.expr, left: ast.expr, right: ast.expr) -> None:
    """`a > 0 & b` would parse as `a > (0 & b)`. An operand's span excludes its brackets."""
    for operand, is_bracketed in (
        (left, left.col_offset != comparison.col_offset),
        (right, right.end_col_offset != comparison.end_col_offset),
    ):
        is_logic = isinstance(operand, ast.BinOp) and isinstance(operand.op, ast.BitAnd | ast.BitOr)
        if is_logic and not is_bracketed:
            raise TessrError("a comparison beside & or | needs brackets, as in (a > 0) & b")


def _resolve_function_name(word: str) -> str:
    known = [*ARITY, *FILTER_ARITIES, *ALIASES, *_ABS_FUNCTIONS, "Piecewise"]
    if word not in known:
        suggestions = difflib.get_close_matches(word[:40], known, 1)
        hint = (
            f"did you mean {suggestions[0]}?"
            if suggestions
            else "docs/equations.md lists the functions"
        )
        raise TessrError(f"{word[:40]!r} is not a known function; {hint}")
    return ALIASES.get(word, word)


def _create_call(function: str, args: list[Expression]) -> Expression:
    if function == "Piecewise":
        return create_piecewise(args)
    if function in ("min", "max") and len(args) > 2:
        return chain_operands(function, args)
    if function in _ABS_FUNCTIONS and args:  # PySR before 0.10
        operand = make_call("abs", args[0])
        if function == "acosh_abs":
            operand = make_call("add", operand, make_constant(1))
        return _create_call(function.removesuffix("_abs"), [operand, *args[1:]])
    if function == "log" and len(args) == 2:
        return make_call("div", *(make_call("log", arg) for arg in args))
    if len(args) not in (arities := FILTER_ARITIES.get(function) or (ARITY[function],)):
        expected = " or ".join(map(str, arities))
        raise TessrError(f"{function} takes {expected} operand(s), not {len(args)}")
    return make_call(function, *args)


def create_piecewise(args: Sequence[Expression]) -> Expression:
    """Build nested `where` terms from alternating values and conditions; the default is NaN."""
    result = make_constant(math.nan)
    for value, condition in reversed(list(zip(args[::2], args[1::2], strict=True))):
        is_always_true = condition.op == "const" and condition.value == 1
        result = value if is_always_true else make_call("where", condition, value, result)
    return result


def _create_syntax_error() -> TessrError:
    return TessrError(
        "only numbers, names, operators and known functions are allowed; "
        "write a product with *, and a < b < c as (a < b) & (b < c)"
    )


def _create_depth_error() -> TessrError:
    return TessrError(f"operations nest over {MAX_DEPTH:,} deep; split the line into named parts")
