"""Random expressions without constant values: sums of products of powers and functions.

A node is a tuple of a symbol and its operands. Terms and factors are sorted, so that most
functions have one spelling.
"""

import random
from collections.abc import Collection, Mapping
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tessr_codegen.learn.tessr.engines.transformer import tokens

type Node = tuple[Any, ...]

TOKEN_OF = {symbol: token for token, symbol in enumerate(tokens.SYMBOLS)}
MAX_LEAVES = 9

_INPUT_COUNTS = {1: 12, 2: 22, 3: 26, 4: 23, 5: 10, 6: 7}
_REPEATED_LEAVES = {0: 45, 1: 30, 2: 17, 3: 8}
_UNUSED_INPUTS = {0: 76, 1: 10, 2: 6, 3: 4, 5: 4}
_EXPONENTS = {1: 52, -1: 21, 2: 12, -2: 5, 0.5: 3, -0.5: 2, 3: 2, -3: 1, 4: 1, 1.5: 0.7, -4: 0.3}
_BRACKET_EXPONENTS = {1: 34, -1: 28, 2: 11, -2: 4, 0.5: 13, -0.5: 7, 3: 1, 1.5: 1, -1.5: 1}
_FUNCTION_EXPONENTS = {1: 80, -1: 8, 2: 10, 0.5: 2}
_POWERS = {
    **{1: (), 2: ("square",), 3: ("cube",), 4: ("square", "square")},
    **{0.5: ("sqrt",), 1.5: ("cube", "sqrt")},
}
_FACTOR_KINDS = {
    **{"sum": 30, "shift": 22, "root": 4, "real_power": 2, "exp": 13, "log": 9},
    **{"sin": 7, "cos": 7, "tanh": 2.5, "min": 1, "max": 1.5, "abs": 1},
}
_COMPOUND_PROBABILITIES = (0.8, 0.33, 0.1, 0.0)  # by nesting depth


def generate_skeletons(seed: int | str, count: int) -> NDArray[np.uint8]:
    """Return uint8 rows: the table's input count, then the padded skeleton."""
    generator, rows = SkeletonGenerator(seed), []
    while len(rows) < count:
        input_count, node = generator.draw_skeleton()
        sequence = [TOKEN_OF[symbol] for symbol in flatten_node(node)]
        constant_count = tokens.HAS_CONSTANT[sequence].sum()
        if not constant_count and generator.random() < 0.6:
            continue  # plain monomials are frequent, and learned early
        if len(sequence) <= tokens.MAX_SKELETON_LENGTH and constant_count <= tokens.MAX_CONSTANTS:
            rows.append(
                bytes([input_count, *sequence]).ljust(tokens.MAX_SKELETON_LENGTH + 1, b"\0")
            )
    return np.frombuffer(b"".join(rows), np.uint8).reshape(count, -1)


def flatten_node(node: Node) -> list[str]:
    return [node[0], *(symbol for operand in node[1:] for symbol in flatten_node(operand))]


class SkeletonGenerator(random.Random):
    def draw_skeleton(self) -> tuple[int, Node]:
        used_count = self._draw_key(_INPUT_COUNTS)
        input_count = min(used_count + self._draw_key(_UNUSED_INPUTS), tokens.MAX_INPUTS)
        leaves = self.sample(tokens.INPUTS[:input_count], used_count)
        leaves += self.choices(leaves, k=self._draw_key(_REPEATED_LEAVES))
        self.shuffle(leaves)
        is_sum = len(leaves) > 1 and self.random() < 0.3
        node = self._draw_sum(leaves, 0) if is_sum else self._draw_product(leaves, 0)
        return input_count, _strip_shift(node)

    def _draw_key[K](self, weights: Mapping[K, float]) -> K:
        return self.choices(tuple(weights), tuple(weights.values()))[0]

    def _draw_sum(self, leaves: list[str], depth: int) -> Node:
        term_count = 2
        while term_count < len(leaves) and self.random() < (0.15 if depth else 0.45):
            term_count += 1
        cuts = [0, *sorted(self.sample(range(1, len(leaves)), term_count - 1)), len(leaves)]
        # A common exponent gives norms and sums of reciprocals.
        exponent = self.choice((2, 2, -1)) if self.random() < 0.15 else None
        terms = set()
        for index in range(term_count):
            term_leaves = leaves[cuts[index] : cuts[index + 1]]
            term = self._draw_product(term_leaves, depth, exponent, compound_scale=0.5)
            terms.update(_split_terms(_strip_shift(term)))
        return _chain_nodes("add", terms)

    def _draw_product(
        self,
        leaves: list[str],
        depth: int,
        common_exponent: int | None = None,
        compound_scale: float = 1.0,
    ) -> Node:
        exponents = {}
        probability = _COMPOUND_PROBABILITIES[depth] * compound_scale
        while leaves and self.random() < probability:
            size = self.randint(1, len(leaves))
            factor, exponent = self._draw_compound(leaves[:size], depth + 1)
            exponents[factor] = exponent
            leaves, probability = leaves[size:], probability * 0.5
        for leaf in leaves:
            exponents[(leaf,)] = self._draw_key(_EXPONENTS)
        if common_exponent:
            exponents = {
                factor: common_exponent * (1 if exponent > 0 else -1)
                for factor, exponent in exponents.items()
            }
        above = [_apply_power(factor, e) for factor, e in exponents.items() if e > 0]
        below = [_apply_power(factor, -e) for factor, e in exponents.items() if e < 0]
        if not below:
            return _chain_nodes("mul", above)
        if not above:
            return ("inv", _chain_nodes("mul", below))
        return ("div", _chain_nodes("mul", above), _chain_nodes("mul", below))

    def _draw_compound(self, leaves: list[str], depth: int) -> tuple[Node, float]:
        """Return a factor that is not a bare input, and its exponent."""
        kind = self._draw_key(_FACTOR_KINDS)
        while len(leaves) == 1 and kind in ("sum", "root"):
            kind = self._draw_key(_FACTOR_KINDS)
        if kind == "sum":
            return self._draw_sum(leaves, depth), self._draw_key(_BRACKET_EXPONENTS)
        if kind != "root" and len(leaves) > 1 and self.random() < 0.2:
            operand = self._draw_sum(leaves, depth)
        elif len(leaves) == 1 and self.random() < 0.45:
            operand = (leaves[0],)
        else:
            operand = _strip_shift(self._draw_product(leaves, depth))
        if kind == "shift":
            return ("shift", operand), self._draw_key(_BRACKET_EXPONENTS)
        if kind == "root":
            return operand, 0.5
        if kind == "real_power":
            return ("exp", ("log", operand)), 1
        if kind == "abs" or (kind in ("log", "sin", "tanh") and self.random() < 0.2):
            operand = ("shift", operand)
        # The engine rescales each input, which adds a constant to its logarithm.
        if kind == "log" and self.random() < 0.7:
            return ("shift", (kind, operand)), self._draw_key(_FUNCTION_EXPONENTS)
        if self.random() < (0.3 if kind == "exp" else 0.15):
            return ("shift", (kind, operand)), self._draw_key(_BRACKET_EXPONENTS)
        return (kind, operand), 1 if kind == "exp" else self._draw_key(_FUNCTION_EXPONENTS)


def _strip_shift(node: Node) -> Node:
    return node[1] if node[0] == "shift" else node


def _split_terms(node: Node) -> list[Node]:
    return [*_split_terms(node[1]), *_split_terms(node[2])] if node[0] == "add" else [node]


def _apply_power(node: Node, exponent: float) -> Node:
    return reduce(lambda operand, symbol: (symbol, operand), _POWERS[exponent], node)


def _chain_nodes(symbol: str, nodes: Collection[Node]) -> Node:
    """Join `nodes` from the right, ordered by the inputs that they read."""

    def get_sort_key(node: Node) -> tuple[list[str], Node]:
        return [name for name in flatten_node(node) if name in tokens.INPUTS], node

    ordered = sorted(nodes, key=get_sort_key, reverse=True) if len(nodes) > 1 else nodes
    return reduce(lambda right, left: (symbol, left, right), ordered)
