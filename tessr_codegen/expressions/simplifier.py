"""Algebraic simplification of a tree: merging constants and extracting common factors.

The search calls this for every candidate, where SymPy would be a hundred times too slow. The result
equals the tree, up to rounding, wherever the tree is defined.
"""

import math
from collections import Counter

import numpy as np

from tessr_codegen.expressions.ast import (
    Expression,
    chain_operands,
    make_call,
    make_constant,
    make_power,
)
from tessr_codegen.expressions.operators import NUMPY_OPERATORS

Product = tuple[tuple[Expression, int], ...]
"""Sorted factors, each with its exponent."""
Sum = dict[Product, float]
"""Each product's coefficient. The empty product holds the offset."""

_SUMS = ("add", "sub")
_POWERS = {"square": 2, "cube": 3, "inv": -1}
_MAX_EXPONENT = 8
_MAX_EXP_OFFSET = 20.0  # extracting a larger offset would overflow float32


def simplify_tree(tree: Expression) -> Expression:
    with np.errstate(all="ignore"):
        return _build_tree(_convert_to_sum(tree))


def strip_scale_and_offset(tree: Expression) -> Expression:
    """Return `tree` without the scale and offset that a linear fit would supply."""
    with np.errstate(all="ignore"):
        terms = _convert_to_sum(tree)
        terms.pop((), None)
        return _build_tree(_flatten_term(1.0, _convert_to_product(terms)[1]))


def _convert_to_sum(tree: Expression) -> Sum:
    op = tree.op
    if op == "const":
        return {(): tree.value}
    if op in ("input", "parameter"):
        return {((tree, 1),): 1.0}
    args = [_convert_to_sum(arg) for arg in tree.args]
    if op == "interpolate":
        return {((tree._replace(args=tuple(map(_build_tree, args))), 1),): 1.0}
    if op in _SUMS:
        return _add_sums(args[0], args[1], 1.0 if op == "add" else -1.0)
    if op == "neg":
        return _add_sums({}, args[0], -1.0)
    if op in ("mul", "div"):
        return _multiply_sums((args[0], 1), (args[1], 1 if op == "mul" else -1))
    if op == "power" or op in _POWERS:
        return _multiply_sums((args[0], _POWERS.get(op, int(tree.value))))
    if op == "pow" and _is_constant(args[1]):
        exponent = args[1].get((), 0.0)
        if abs(exponent) <= _MAX_EXPONENT and exponent == int(exponent):
            return _multiply_sums((args[0], int(exponent)))
    if all(map(_is_constant, args)):
        return {(): float(NUMPY_OPERATORS[op](*(np.float64(arg.get((), 0.0)) for arg in args)))}
    return _convert_call(op, args)


def _convert_call(op: str, args: list[Sum]) -> Sum:
    """Convert the call of `op`, moving scale and offset out of its operand where possible."""
    first = args[0]
    if op in ("log", "sqrt") and 0 < (scale := abs(_convert_to_product(first)[0])) < math.inf:
        inner = _divide_sum(first, scale)
        if op == "log":
            return _add_sums(_create_atom(op, inner), {(): math.log(scale)})
        return _add_sums({}, _create_atom(op, inner), math.sqrt(scale))
    if op == "exp" and abs(first.get((), 0.0)) < _MAX_EXP_OFFSET:
        offset = first.pop((), 0.0)
        return _add_sums({}, _create_atom(op, first), math.exp(offset))
    if op in ("min", "max") and any(map(_is_constant, args)):
        inner, limit = reversed(args) if _is_constant(first) else args
        offset = inner.pop((), 0.0)
        scale = _convert_to_product(inner)[0] or 1.0
        hinge_op = op if scale > 0 else {"min": "max", "max": "min"}[op]
        hinge = _create_atom(
            hinge_op, _divide_sum(inner, scale), {(): (limit.get((), 0.0) - offset) / scale}
        )
        return _add_sums({(): offset}, hinge, scale)
    return _create_atom(op, *args)


def _create_atom(op: str, *args: Sum) -> Sum:
    return {((Expression(op, tuple(map(_build_tree, args))), 1),): 1.0}


def _is_constant(terms: Sum) -> bool:
    return not any(terms)


def _add_sums(first: Sum, second: Sum, weight: float = 1.0) -> Sum:
    total = dict(first)
    for product, coefficient in second.items():
        total[product] = total.get(product, 0.0) + weight * coefficient
    return {product: coefficient for product, coefficient in total.items() if coefficient}


def _divide_sum(terms: Sum, scale: float) -> Sum:
    return {product: coefficient / scale for product, coefficient in terms.items()}


def _multiply_sums(*operands: tuple[Sum, int]) -> Sum:
    scale, factors = 1.0, list[tuple[Expression, int]]()
    for terms, exponent in operands:
        coefficient, product = _convert_to_product(terms)
        scale *= float(np.float64(coefficient) ** exponent)
        factors += [(factor, factor_exponent * exponent) for factor, factor_exponent in product]
    return _flatten_term(scale, _merge_factors(factors))


def _merge_factors(factors: list[tuple[Expression, int]]) -> Product:
    exponents: dict[Expression, int] = {}
    for factor, exponent in factors:
        exponents[factor] = exponents.get(factor, 0) + exponent
    return tuple(sorted(pair for pair in exponents.items() if pair[1]))


def _flatten_term(coefficient: float, product: Product) -> Sum:
    """Convert one term to a sum, distributing `coefficient` if `product` is a single sum."""
    if len(product) == 1 and product[0][1] == 1 and product[0][0].op in _SUMS:
        return _add_sums({}, _convert_to_sum(product[0][0]), coefficient)
    return {product: coefficient} if coefficient else {}


def _convert_to_product(terms: Sum) -> tuple[float, Product]:
    """Convert `terms` to one product, scaled so that as many coefficients as possible are 1."""
    terms = _extract_common_factors(terms)
    if len(terms) < 2:
        return next(((scale, product) for product, scale in terms.items()), (0.0, ()))
    # 1/x takes as many operations as c/x, so normalising such a term saves nothing.
    leads = [terms[p] for p in sorted(terms) if any(exponent > 0 for _, exponent in p)]
    magnitudes = [abs(lead) for lead in leads]
    lead = max(leads, key=lambda c: magnitudes.count(abs(c)), default=terms[max(terms)]) or 1.0
    return lead, ((_build_tree(_divide_sum(terms, lead)), 1),)


def _extract_common_factors(terms: Sum) -> Sum:
    while len(terms) > 1:
        uses = Counter((f, 1 if exponent > 0 else -1) for p in terms for f, exponent in p)
        (factor, sign), count = uses.most_common(1)[0]
        if count < 2:
            break
        inner: Sum = {}
        remaining: Sum = {}
        for product, coefficient in terms.items():
            if any(f == factor and exponent * sign > 0 for f, exponent in product):
                inner = _add_sums(
                    inner, _flatten_term(coefficient, _merge_factors([*product, (factor, -sign)]))
                )
            else:
                remaining[product] = coefficient
        scale, product = _convert_to_product(inner)
        terms = _add_sums(remaining, {_merge_factors([*product, (factor, sign)]): scale})
    return terms


def _build_tree(terms: Sum) -> Expression:
    ordered = sorted(
        _extract_common_factors(terms).items(), key=lambda t: (t[1] < 0, not t[0], t[0])
    )
    if not ordered:
        return make_constant(0)
    total = _build_term(*_fold_negation(*ordered[0]))
    for product, coefficient in ordered[1:]:
        op = "sub" if coefficient < 0 else "add"
        total = Expression(op, (total, _build_term(product, abs(coefficient))))
    return total


def _fold_negation(product: Product, coefficient: float) -> tuple[Product, float]:
    """Remove a leading negation by swapping the operands of a subtraction, if there is one."""
    for index, (factor, exponent) in enumerate(product):
        if coefficient < 0 and factor.op == "sub" and exponent % 2:
            negated = (_build_tree(_divide_sum(_convert_to_sum(factor), -1.0)), exponent)
            return (*product[:index], negated, *product[index + 1 :]), -coefficient
    return product, coefficient


def _build_term(product: Product, coefficient: float) -> Expression:
    factors = sorted(product, key=lambda pair: pair[0].op in _SUMS)
    numerator = [make_power(factor, exponent) for factor, exponent in factors if exponent > 0]
    denominator = [make_power(factor, -exponent) for factor, exponent in factors if exponent < 0]
    # SymPy distributes a number that directly precedes a sum, and counts the expanded form.
    coefficient_last = bool(numerator) and numerator[0].op in _SUMS
    if not numerator or (abs(coefficient) != 1 and not coefficient_last):
        numerator, coefficient = [make_constant(coefficient), *numerator], 1.0
    term = chain_operands("mul", numerator)
    if denominator:
        term = make_call("div", term, chain_operands("mul", denominator))
    if coefficient == -1:
        return make_call("neg", term)
    return term if coefficient == 1 else make_call("mul", term, coefficient)
