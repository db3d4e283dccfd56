"""Abstract 32-bit values: strided intervals that may wrap around.

`(low, high, stride)` stands for low, low + stride, ..., high, modulo 2**32. A constant has stride
0. Each function returns a superset of the results of its operation on the operands' members.
"""

from collections.abc import Callable
from math import gcd

type Value = tuple[int, int, int]

MASK = 0xFFFF_FFFF
SIGN_BIT = 0x8000_0000
UNKNOWN: Value = (0, MASK, 1)
ZERO: Value = (0, 0, 0)
ONE: Value = (1, 1, 0)
BOOLEAN: Value = (0, 1, 1)
# For each ordering, in Arm's condition codes: is_signed, is_reversed, and the least right - left.
_ORDERINGS = {
    "lo": (False, False, 1),
    "ls": (False, False, 0),
    "hi": (False, True, 1),
    "hs": (False, True, 0),
    "lt": (True, False, 1),
    "le": (True, False, 0),
    "gt": (True, True, 1),
    "ge": (True, True, 0),
}
RELATIONS = frozenset(("eq", "ne", *_ORDERINGS))


def create_constant(number: int) -> Value:
    number &= MASK
    return number, number, 0


def create_range(low: int, high: int, stride: int = 1) -> Value:
    if high - low >= MASK:
        return UNKNOWN
    start = low & MASK
    return start, start + high - low, stride if high > low else 0


def to_signed(number: int) -> int:
    return (number ^ SIGN_BIT) - SIGN_BIT


def get_bounds(value: Value, is_signed: bool = False) -> tuple[int, int, int]:
    """Return the minimum, maximum and stride of `value` as unsigned or signed integers."""
    low, high, stride = value
    if not is_signed:
        return value if high <= MASK else UNKNOWN
    if low >= SIGN_BIT:
        low, high = low - MASK - 1, high - MASK - 1
    return (low, high, stride) if high < SIGN_BIT else (-SIGN_BIT, SIGN_BIT - 1, 1)


def count_members(value: Value) -> int:
    return (value[1] - value[0]) // (value[2] or 1) + 1


def join(left: Value, right: Value) -> Value:
    """Return a value that contains both operands."""
    if left == right:
        return left
    hulls = []
    for is_signed in (False, True):
        a, b = get_bounds(left, is_signed), get_bounds(right, is_signed)
        low, high = min(a[0], b[0]), max(a[1], b[1])
        hulls.append((high - low, low, high, gcd(a[2], b[2], a[0] - b[0])))
    return create_range(*min(hulls)[1:])


def fold_constants(function: Callable[..., int]) -> Callable[..., Value]:
    """Return an operation that applies `function` to constants, and otherwise gives UNKNOWN."""

    def fold_operands(*operands: Value) -> Value:
        if any(operand[2] for operand in operands):
            return UNKNOWN
        return create_constant(function(*(operand[0] for operand in operands)))

    return fold_operands


def add(left: Value, right: Value) -> Value:
    return create_range(left[0] + right[0], left[1] + right[1], gcd(left[2], right[2]))


def subtract(left: Value, right: Value) -> Value:
    return create_range(left[0] - right[1], left[1] - right[0], gcd(left[2], right[2]))


def bitwise_not(value: Value) -> Value:
    return subtract((MASK, MASK, 0), value)


def multiply(left: Value, right: Value) -> Value:
    if left[2] and right[2]:
        return create_range(left[0] * right[0], left[1] * right[1])
    (low, high, stride), factor = (left, right[0]) if left[2] else (right, left[0])
    factor = to_signed(factor)
    ends = low * factor, high * factor
    return create_range(min(ends), max(ends), stride * abs(factor))


def multiply_high(left: Value, right: Value) -> Value:
    a, b = get_bounds(left), get_bounds(right)
    return create_range(a[0] * b[0] >> 32, a[1] * b[1] >> 32)


def divide_unsigned(left: Value, right: Value) -> Value:
    """Return the unsigned quotient. Division by zero differs between cores."""
    a, b = get_bounds(left), get_bounds(right)
    return create_range(a[0] // b[1], a[1] // b[0]) if b[0] else UNKNOWN


def compute_remainder(left: Value, right: Value) -> Value:
    a, b = get_bounds(left), get_bounds(right)
    if not b[0]:
        return UNKNOWN
    return create_range(0, min(a[1], b[1] - 1)) if a[2] or b[2] else create_constant(a[0] % b[0])


def shift_left(value: Value, amount: Value) -> Value:
    return UNKNOWN if amount[2] else multiply(value, create_constant(1 << min(amount[0], 32)))


def shift_right(value: Value, amount: Value, is_signed: bool = False) -> Value:
    low, high, stride = get_bounds(value, is_signed)
    if amount[2]:
        return create_range(min(low, 0), max(high, 0))
    bits = min(amount[0], 32)
    return create_range(low >> bits, high >> bits, 1 if stride % (1 << bits) else stride >> bits)


def shift_right_signed(value: Value, amount: Value) -> Value:
    return shift_right(value, amount, is_signed=True)


def bitwise_and(left: Value, right: Value) -> Value:
    if not left[2] and not right[2]:
        return create_constant(left[0] & right[0])
    if not left[2]:
        left, right = right, left
    bounds, mask = get_bounds(left), get_bounds(right)[1]
    if right[2] or not mask:
        return create_range(0, min(bounds[1], mask))
    if mask & (mask + 1) == 0 and bounds[1] <= mask:
        return bounds
    stride = mask & -mask
    return create_range(0, min(bounds[1], mask) // stride * stride, stride)


def bitwise_or(left: Value, right: Value) -> Value:
    if not left[2] and not right[2]:
        return create_constant(left[0] | right[0])
    a, b = get_bounds(left), get_bounds(right)
    return create_range(max(a[0], b[0]), (1 << (a[1] | b[1]).bit_length()) - 1)


def bitwise_xor(left: Value, right: Value) -> Value:
    if not left[2] and not right[2]:
        return create_constant(left[0] ^ right[0])
    return create_range(0, (1 << (get_bounds(left)[1] | get_bounds(right)[1]).bit_length()) - 1)


def extend_bits(value: Value, bits: int, is_signed: bool) -> Value:
    """Return the lowest `bits` bits of `value`, zero- or sign-extended."""
    offset = create_constant(1 << (bits - 1) if is_signed else 0)
    return subtract(bitwise_and(add(value, offset), create_constant((1 << bits) - 1)), offset)


def assume_relation(relation: str, left: Value, right: Value) -> tuple[Value, Value] | None:
    """Narrow the operands to those for which `relation` holds; return None if it cannot hold."""
    if relation in _ORDERINGS:
        is_signed, is_reversed, distance = _ORDERINGS[relation]
        lesser, greater = (right, left) if is_reversed else (left, right)
        new_lesser = _clamp_range(
            lesser, -SIGN_BIT, get_bounds(greater, is_signed)[1] - distance, is_signed
        )
        new_greater = _clamp_range(
            greater, get_bounds(lesser, is_signed)[0] + distance, MASK, is_signed
        )
        if new_lesser is None or new_greater is None:
            return None
        return (new_greater, new_lesser) if is_reversed else (new_lesser, new_greater)
    if relation == "ne":
        if not left[2] and left == right:
            return None
        return _exclude_constant(left, right), _exclude_constant(right, left)
    low, high, stride = subtract(left, right)
    if -low & MASK > high - low or (-low & MASK) % (stride or 1):
        return None
    narrower = min(left, right, key=count_members)
    # An unknown value may be the marker of a register's initial value, which must not spread.
    return (left, right) if count_members(narrower) > MASK else (narrower, narrower)


def _clamp_range(value: Value, minimum: int, maximum: int, is_signed: bool) -> Value | None:
    low, high, stride = get_bounds(value, is_signed)
    if minimum <= low and high <= maximum:
        return value
    step = stride or 1
    if minimum > low:
        low = minimum + (low - minimum) % step
    if maximum < high:
        high = maximum - (maximum - high) % step
    return create_range(low, high, stride) if low <= high else None


def _exclude_constant(value: Value, excluded: Value) -> Value:
    low, high, stride = value
    if not excluded[2] and excluded[0] == low:
        return create_range(low + stride, high, stride)
    if not excluded[2] and excluded[0] == high & MASK:
        return create_range(low, high - stride, stride)
    return value
