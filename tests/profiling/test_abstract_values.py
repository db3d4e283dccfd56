"""Each abstract operation covers the results of Python's integers on its operands' members."""

import operator
import random

import pytest

from tessr_codegen.profiling.static_bound import values
from tessr_codegen.profiling.static_bound.values import MASK, to_signed

EDGES = (0, 1, 31, 255, 2**15, 2**31 - 1, 2**31, MASK)


def draw_operand_pairs():
    """Yield two abstract values, and a member of each."""
    generator = random.Random(0)

    def draw_value():
        low = generator.choice(EDGES) - generator.choice((0, 0, 1, 4, 40))
        stride, count = generator.choice((1, 2, 3, 4, 2**20)), generator.choice((0, 0, 1, 5, 3000))
        index = generator.choice((0, count, generator.randint(0, count)))
        return values.create_range(low, low + stride * count, stride), (low + stride * index) & MASK

    for _ in range(3000):
        (left, a), (right, b) = draw_value(), draw_value()
        yield left, right, a, b


def contains_number(value, number):
    distance = (number - value[0]) & MASK
    return distance <= value[1] - value[0] and distance % (value[2] or 1) == 0


@pytest.mark.parametrize(
    ("abstract", "concrete"),
    [
        (values.add, operator.add),
        (values.subtract, operator.sub),
        (values.multiply, operator.mul),
        (values.multiply_high, lambda a, b: a * b >> 32),
        (values.divide_unsigned, lambda a, b: a // b if b else MASK),
        (values.compute_remainder, lambda a, b: a % b if b else a),
        (values.shift_left, lambda a, b: a << min(b, 32)),
        (values.shift_right, operator.rshift),
        (values.shift_right_signed, lambda a, b: to_signed(a) >> b),
        (values.bitwise_and, operator.and_),
        (values.bitwise_or, operator.or_),
        (values.bitwise_xor, operator.xor),
        (values.join, lambda a, _: a),
        (values.join, lambda _, b: b),
        (lambda a, _: values.extend_bits(a, 8, True), lambda a, _: to_signed(a << 24 & MASK) >> 24),
    ],
)
def test_an_operation_covers_its_concrete_results(abstract, concrete):
    for left, right, a, b in draw_operand_pairs():
        assert contains_number(abstract(left, right), concrete(a, b)), (left, right, a, b)


def test_assuming_a_relation_keeps_every_pair_that_satisfies_it():
    for left, right, a, b in draw_operand_pairs():
        c, d = to_signed(a), to_signed(b)
        truths = {"eq": a == b, "ne": a != b, "lo": a < b, "ls": a <= b, "hi": a > b, "hs": a >= b}
        truths |= {"lt": c < d, "le": c <= d, "gt": c > d, "ge": c >= d}
        for relation in filter(truths.get, truths):
            new_left, new_right = values.assume_relation(relation, left, right)
            assert contains_number(new_left, a)
            assert contains_number(new_right, b)
