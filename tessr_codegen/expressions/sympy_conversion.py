"""Conversion between SymPy objects and expressions by tree traversal, never through text."""

import math
import operator
from collections.abc import Callable
from typing import Any

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import (
    Expression,
    chain_operands,
    fold_expression,
    make_call,
    make_constant,
    make_name,
)
from tessr_codegen.expressions.expression_parser import ALIASES, MAX_TOKENS, create_piecewise
from tessr_codegen.expressions.operators import ARITY

_OPERATORS_BY_CLASS = {
    **{"StrictLessThan": "less", "LessThan": "less_equal", "Equality": "equal"},
    **{"StrictGreaterThan": "greater", "GreaterThan": "greater_equal", "Unequality": "not_equal"},
    **{"And": "logical_and", "Or": "logical_or", "Not": "logical_not", "Xor": "not_equal"},
    **{"ITE": "where", "Cbrt": "cbrt", "Sqrt": "sqrt"},
}
_CHAINED = ("Min", "Max", "And", "Or", "Xor")
_RECIPROCALS = {
    **{"sec": "cos", "csc": "sin", "cot": "tan"},
    **{"sech": "cosh", "csch": "sinh", "coth": "tanh"},
}


def from_sympy(expression: Any) -> Expression:
    """Convert `expression` to an Expression in SymPy's print order. Symbols are treated as real."""
    try:
        return _SympyConverter().convert_node(expression)
    except RecursionError:
        raise TessrError("the SymPy expression nests too deeply; use an .eq file") from None


class _SympyConverter:
    def __init__(self) -> None:
        self._symbols: dict[str, Any] = {}
        self._visit_count = 0

    def convert_node(self, node: Any) -> Expression:
        self._visit_count += 1
        if self._visit_count > MAX_TOKENS:
            raise TessrError(f"the SymPy expression is over the limit of {MAX_TOKENS:,} parts")
        kind = type(node).__name__
        if node.is_Symbol and hasattr(node, "name"):
            if self._symbols.setdefault(node.name, node) != node:
                raise TessrError(f"two different symbols are named {node.name!r}; rename one")
            return make_name(node.name)
        if node.is_Number or node.is_NumberSymbol or kind in ("BooleanTrue", "BooleanFalse"):
            return _convert_constant(node)
        if node.is_Add:
            return self._convert_sum(node)
        if node.is_Mul or (node.is_Pow and _is_divisor(node)):
            return self._convert_product(node)
        if kind == "Piecewise":
            return create_piecewise(
                [self.convert_node(part) for pair in node.args for part in pair.args]
            )
        return _convert_function(node, [self.convert_node(arg) for arg in node.args])

    def _convert_sum(self, node: Any) -> Expression:
        first, *rest = node.as_ordered_terms() if _is_evaluated(node) else node.args
        total = self.convert_node(first)
        for part in rest:
            is_negative = part.is_Mul and _is_evaluated(part) and part.as_coeff_Mul()[0] < 0
            op, part = ("sub", -part) if is_negative else ("add", part)
            total = make_call(op, total, self.convert_node(part))
        return total

    def _convert_product(self, node: Any) -> Expression:
        if node.is_Mul and not _is_evaluated(node):
            result = self.convert_node(node.args[0])
            for factor in node.args[1:]:
                is_divisor = factor.is_Pow and _is_divisor(factor)
                operand = self._convert_divisor(factor) if is_divisor else self.convert_node(factor)
                result = make_call("div" if is_divisor else "mul", result, operand)
            return result
        coefficient, rest = node.as_coeff_Mul()
        factors = rest.as_ordered_factors()
        numerator_factors = [
            self.convert_node(f) for f in factors if not (f.is_Pow and _is_divisor(f))
        ]
        denominator_factors = [
            self._convert_divisor(f) for f in factors if f.is_Pow and _is_divisor(f)
        ]
        if coefficient.is_Rational and 1 < coefficient.q < 2**53:
            denominator_factors.insert(0, make_constant(coefficient.q))
            coefficient *= coefficient.q
        if coefficient == -1 and numerator_factors:
            numerator_factors[0] = make_call("neg", numerator_factors[0])
        elif coefficient != 1 or not numerator_factors:
            numerator_factors.insert(0, _convert_constant(coefficient))
        numerator = chain_operands("mul", numerator_factors)
        return (
            make_call("div", numerator, chain_operands("mul", denominator_factors))
            if denominator_factors
            else numerator
        )

    def _convert_divisor(self, power: Any) -> Expression:
        base = self.convert_node(power.base)
        return base if power.exp == -1 else _create_power(base, _convert_constant(-power.exp))


def _is_divisor(power: Any) -> bool:
    return bool(power.exp.is_Rational and power.exp.is_negative)


def _is_evaluated(node: Any) -> bool:
    """Return False if `node` was built with evaluate=False; its operand order is then kept."""
    return bool(node.func(*node.args).args == node.args)


def _convert_constant(node: Any) -> Expression:
    if node.is_Boolean or not hasattr(node, "evalf"):
        return make_constant(bool(node))
    try:
        value = node.p / node.q if node.is_Rational else float(node)
    except OverflowError:
        value = math.inf
    if math.isinf(value) and node.is_finite:
        raise TessrError("a constant in the SymPy expression is too large for a float64")
    return make_constant(value)


def _create_power(base: Expression, exponent: Expression) -> Expression:
    is_half = exponent.op == "const" and exponent.value == 0.5
    return make_call("sqrt", base) if is_half else make_call("pow", base, exponent)


def _convert_function(node: Any, args: list[Expression]) -> Expression:
    kind = type(node).__name__
    op = _OPERATORS_BY_CLASS.get(kind) or ALIASES.get(kind, kind)
    # A user-defined class or undefined function can have the name of a supported one.
    if (type(node).__module__ or "").startswith("sympy.") and not hasattr(node, "name"):
        if node.is_Pow:
            return _create_power(*args)
        if kind == "UnevaluatedExpr":
            return args[0]
        if kind in _CHAINED:
            return chain_operands(op, args)
        if kind in _RECIPROCALS:
            return make_call("inv", make_call(_RECIPROCALS[kind], *args))
        if kind == "Heaviside":
            at_zero = args[1] if len(args) > 1 else make_constant(0.5)
            below, zero = (make_call(test, args[0], make_constant(0)) for test in ("less", "equal"))
            return create_piecewise(
                [make_constant(0), below, at_zero, zero, make_constant(1), make_constant(1)]
            )
        if kind == "log" and len(args) == 2:
            return make_call("div", *(make_call("log", arg) for arg in args))
        if ARITY.get(op) == len(args):
            return make_call(op, *args)
    if kind in ("ImaginaryUnit", "ComplexInfinity"):
        raise TessrError(f"the SymPy expression holds {node}, which is not a real number")
    raise TessrError(f"SymPy's {kind} is not supported; docs/equations.md lists the functions")


def to_sympy(
    root: Expression, override: Callable[[Expression, list[Any]], Any] | None = None
) -> Any:
    """Convert `root` for display and algebra only: SymPy reorders and simplifies it.

    `override(node, operands)` converts a node other than a sum, or returns None for the default.
    """
    import sympy

    def convert_to_condition(value: Any) -> Any:
        is_indicator = value.is_Piecewise and [pair.expr for pair in value.args] == [1, 0]
        return value.args[0].cond if is_indicator else sympy.Ne(value, 0)

    def create_piecewise(condition: Any, if_true: Any, if_false: Any) -> Any:
        return sympy.Piecewise((if_true, condition), (if_false, True))

    def create_indicator(relation: Any) -> Callable[..., Any]:
        return lambda a, b: create_piecewise(relation(a, b), 1, 0)

    relations = {
        op: kind for kind, op in _OPERATORS_BY_CLASS.items() if kind.endswith(("Than", "ality"))
    }
    rules: dict[str, Callable[..., Any]] = {
        **{op: getattr(operator, op) for op in ("mul", "neg", "pow")},
        **{op: create_indicator(getattr(sympy, kind)) for op, kind in relations.items()},
        **{"div": operator.truediv, "abs": sympy.Abs, "ceil": sympy.ceiling, "mod": sympy.Mod},
        **{"min": sympy.Min, "max": sympy.Max, "cbrt": lambda a: sympy.real_root(a, 3)},
        "square": lambda a: a**2,
        "cube": lambda a: a**3,
        "inv": lambda a: 1 / a,
        "muladd": lambda a, b, c: a * b + c,
        "log2": lambda a: sympy.log(a, 2),
        "log10": lambda a: sympy.log(a, 10),
        "log1p": lambda a: sympy.log(1 + a),
        "expm1": lambda a: sympy.exp(a) - 1,
        "sigmoid": lambda a: 1 / (1 + sympy.exp(-a)),
        "relu": lambda a: create_piecewise(a < 0, 0, a),
        "cond": lambda a, b: create_piecewise(a > 0, b, 0),
        "where": lambda a, if_true, if_false: create_piecewise(
            convert_to_condition(a), if_true, if_false
        ),
        "clamp": lambda a, low, high: create_piecewise(
            a > high, high, create_piecewise(a < low, low, a)
        ),
        "protected_sqrt": lambda a: sympy.sqrt(abs(a)),
        "protected_div": lambda a, b: create_piecewise(abs(b) > 0.001, a / b, 1),
        "protected_inv": lambda a: create_piecewise(abs(a) > 0.001, 1 / a, 0),
        "protected_log": lambda a: create_piecewise(abs(a) > 0.001, sympy.log(abs(a)), 0),
    }

    def convert_node(node: Expression, args: list[Any]) -> Any:
        if override is not None and (result := override(node, args)) is not None:
            return result
        match node.op:
            case "name":
                return sympy.Symbol(node.value)
            case "input":
                return sympy.Symbol(f"x{node.value}")
            case "power":
                return args[0] ** int(node.value)
            case "const":
                is_small_integer = node.value in range(-16, 17)
                return sympy.Integer(node.value) if is_small_integer else sympy.Float(node.value)
        rule = rules.get(node.op) or getattr(sympy.functions, node.op, sympy.Function(node.op))
        return rule(*args)

    def collect_summands(node: Expression, summands: list[list[Any]]) -> list[Any]:
        """Return `node` as a list of summands: SymPy's incremental addition is quadratic."""
        if node.op in ("add", "sub"):
            return summands[0] + (summands[1] if node.op == "add" else [-s for s in summands[1]])
        return [convert_node(node, [sympy.Add(*parts) for parts in summands])]

    return sympy.Add(*fold_expression(root, collect_summands))
