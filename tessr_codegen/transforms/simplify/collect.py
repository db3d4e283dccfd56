"""Collects a graph's arithmetic into sums of products and rebuilds the graph from them.

Products of sums are never expanded, and nothing is cancelled: x/x remains NaN at zero.
"""

import math
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.node import Node
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.rewrite import copy_node, get_program_metadata
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.simplify.sums import (
    ConstantRangeError,
    Product,
    Sum,
    SumBuilder,
    create_product,
    multiply_products,
    raise_to_power,
)

_MAX_TERMS = 128
_MAX_DEGREE = 48
_MAX_CONSTANT_BITS = 8192  # Repeated squaring doubles the bit length of an exact constant.
_HALF_POWERS = (-2.5, -1.5, -0.5, 1.5, 2.5)


@dataclass(frozen=True)
class RewriteStrategy:
    largest_constant: float
    merges_divisions: bool
    keeps_shared_products: bool


def collect_terms(program: Program, strategy: RewriteStrategy) -> Program:
    return _TermCollector(program, strategy).build_program()


class _TermCollector:
    def __init__(self, program: Program, strategy: RewriteStrategy) -> None:
        self._program = program
        self._strategy = strategy
        self._builder = Builder()
        self._sum_builder = SumBuilder(
            self._builder, strategy.largest_constant, merges_divisions=strategy.merges_divisions
        )
        self._sums: dict[int, Sum] = {}
        self._values: dict[int, Value] = {}
        self._results: dict[int, list[Value]] = {}

    def build_program(self) -> Program:
        program = self._program
        uses = Counter(program.roots)
        uses.update(arg for node in program.nodes for arg in set(node.args))
        for index, node in enumerate(program.nodes):
            total = self._convert_to_sum(node) if node.type is Type.F64 else None
            if total is None or node.op == "const":
                with self._builder.use_origin(node.origin):
                    self._copy_node(index, node)
            if total is not None and uses[index] > 1 and self._is_cheaper_shared(total):
                product, coefficient = self._sum_builder.build_product(total)
                shared = self._sum_builder.build_value({product: Fraction(1)})
                total = self._create_atom(shared, coefficient)
                if coefficient == 1:
                    shared.add_origin(node.origin)
            if total is not None:
                if any(
                    max(map(int.bit_length, c.as_integer_ratio())) > _MAX_CONSTANT_BITS
                    for c in total.values()
                ):
                    raise ConstantRangeError
                self._sums[index] = total
        entries = {
            name: list(map(self._get_value, roots)) for name, roots in program.entries.items()
        }
        return self._builder.build_program(entries, **get_program_metadata(program))

    def _is_cheaper_shared(self, total: Sum) -> bool:
        return len(total) > 1 or (self._strategy.keeps_shared_products and () not in total)

    def _copy_node(self, index: int, node: Node) -> None:
        if node.op == "item" and node.args[0] in self._results:
            self._values[index] = self._results[node.args[0]][node.attr]
            return
        copied = copy_node(self._builder, node, list(map(self._get_value, node.args)))
        if isinstance(copied, list):
            self._results[index] = copied
        else:
            self._values[index] = copied.add_origin(node.origin)

    def _get_value(self, index: int) -> Value:
        if index not in self._values:
            self._values[index] = self._sum_builder.build_value(self._sums[index])
            self._values[index].add_origin(self._program.nodes[index].origin)
        return self._values[index]

    def _get_sum(self, index: int) -> Sum:
        return self._sums.get(index) or self._create_atom(self._values[index])

    def _create_atom(self, value: Value, coefficient: Fraction = Fraction(1)) -> Sum:
        return {create_product(value): coefficient}

    def _convert_to_sum(self, node: Node) -> Sum | None:
        """Return `node` as a sum of products, or None if it must be copied unchanged."""
        if node.op == "const":
            return {(): Fraction(node.constant)} if 0 < abs(node.constant) < math.inf else None
        if node.op not in ("neg", "add", "sub", "mul", "div", "sqrt", "pow"):
            return None
        first, *others = map(self._get_sum, node.args)
        match node.op:
            case "neg":
                return _scale_sum(first, Fraction(-1))
            case "add" | "sub":
                return _add_sums(
                    first, _scale_sum(others[0], Fraction(1 if node.op == "add" else -1))
                )
            case "mul" | "div":
                return self._multiply_sums(first, others[0], 1 if node.op == "mul" else -1)
            case "sqrt":
                return self._factor_square_root(first)
        exponent = self._program.nodes[node.args[1]]
        if exponent.op != "const" or exponent.constant not in _HALF_POWERS:
            return None
        base = self._get_value(node.args[0])
        integer_power = raise_to_power(create_product(base), int(exponent.constant))
        root = raise_to_power(
            create_product(base.apply("sqrt")), 1 if exponent.constant > 0 else -1
        )
        return {multiply_products(integer_power, root): Fraction(1)}

    def _multiply_sums(self, first: Sum, second: Sum, exponent: int) -> Sum | None:
        if list(second) == [()]:
            return _scale_sum(first, second[()] ** exponent)
        if list(first) == [()] and exponent == 1:
            return _scale_sum(second, first[()])
        left, left_scale = self._sum_builder.build_product(first)
        right, right_scale = self._sum_builder.build_product(second, is_divisor=exponent < 0)
        right = raise_to_power(right, exponent)
        product = multiply_products(left, right)
        if (
            not _compute_degree(left) + _compute_degree(right)
            == _compute_degree(product)
            <= _MAX_DEGREE
        ):
            return None
        return {product: left_scale * right_scale**exponent}

    def _factor_square_root(self, radicand: Sum) -> Sum | None:
        """Rewrite sqrt(c x) as sqrt(c) sqrt(x), so that the constant can merge with others."""
        if len(radicand) > 1 or () in radicand:
            return None
        ((product, coefficient),) = radicand.items()
        if coefficient < 0:
            return None
        numerator, denominator = coefficient.as_integer_ratio()
        root = Fraction(math.isqrt(numerator * denominator << 256), denominator << 128)
        return self._create_atom(
            self._sum_builder.build_value({product: Fraction(1)}).apply("sqrt"), root
        )


def _compute_degree(product: Product) -> int:
    return sum(abs(power) for _, power in product)


def _scale_sum(total: Sum, factor: Fraction) -> Sum:
    return {product: coefficient * factor for product, coefficient in total.items()}


def _add_sums(first: Sum, second: Sum) -> Sum | None:
    total = dict(first)
    for product, coefficient in second.items():
        total[product] = total.get(product, 0) + coefficient
    return total if all(total.values()) and len(total) <= _MAX_TERMS else None
