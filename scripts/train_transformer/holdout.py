"""Detection of skeletons that are equivalent to a held-out formula.

Scaling an input changes a formula's coefficients, so the comparison ignores them. The formula's
coefficients are set to 1, and the skeleton's constants to every combination of 1 and -1. The two
are equivalent if, for some order of the inputs, their values on random probe points are equal up
to scale and offset. This does not depend on how either is written. Scaling also adds a constant
to a logarithm, so the formula is compared with each of 0, 1 and -1 added to its logarithms.
"""

import ast
from collections.abc import Iterable, Iterator
from itertools import permutations, product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from benchmarks.physics_formulas import FUNCTIONS, Formula
from scripts.train_transformer.examples import evaluate_skeletons
from tessr_codegen.learn.tessr.engines.transformer import tokens

_PROBES = np.random.default_rng(0).uniform(0.5, 1.8, (tokens.MAX_INPUTS, 16))
_MIN_CORRELATION = 1 - 1e-11
_CHUNK_SIZE = 100_000


class _UnitCoefficients(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(1.0)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.Pow):
            base = self.visit(node.left)
            if ast.literal_eval(node.right) % 1:
                base = ast.Call(ast.Name("abs"), [base], [])
            return ast.BinOp(base, node.op, node.right)
        return self.generic_visit(node)


def find_equivalent_skeletons(skeletons: Tensor, formulas: Iterable[Formula]) -> Tensor:
    """Return a mask of the rows of `skeletons` that are equivalent to one of `formulas`."""
    references = _normalize_rows(torch.tensor(np.array(list(_evaluate_formulas(formulas)))))
    unique, inverse = _renumber_inputs(skeletons.long()).unique(dim=0, return_inverse=True)
    is_equivalent = torch.zeros(len(unique), dtype=torch.bool)
    has_constant = torch.tensor(tokens.HAS_CONSTANT)[unique]
    probes = torch.tensor(_PROBES)
    for rows in torch.arange(len(unique)).split(_CHUNK_SIZE):
        pattern_counts = 2 ** has_constant[rows].sum(1)
        starts = (pattern_counts.cumsum(0) - pattern_counts).repeat_interleave(pattern_counts)
        rows = rows.repeat_interleave(pattern_counts)
        patterns = torch.arange(len(rows)) - starts
        bit_indices = (has_constant[rows].cumsum(1) - 1).clamp(min=0)
        signs = 1 - 2 * (patterns[:, None] >> bit_indices & 1).double()
        values, _, _ = evaluate_skeletons(unique[rows], probes.expand(len(rows), -1, -1), signs)
        parts = _normalize_rows(values).split(_CHUNK_SIZE)
        correlations = torch.cat([(part @ references.T).abs().amax(1) for part in parts])
        is_equivalent[rows[correlations > _MIN_CORRELATION]] = True
    return is_equivalent[inverse]


def _evaluate_formulas(formulas: Iterable[Formula]) -> Iterator[NDArray[np.float64]]:
    for formula, offset in product(formulas, (0, 1, -1)):
        if offset and "log" not in formula.expression:
            continue
        functions = FUNCTIONS | {
            "sqrt": lambda a: np.sqrt(abs(a)),
            "log": lambda a, offset=offset: np.log(abs(a)) + offset,
        }
        expression = ast.unparse(_UnitCoefficients().visit(ast.parse(formula.expression)))
        for columns in permutations(_PROBES[: len(formula.ranges)]):
            inputs = dict(zip(formula.ranges, columns, strict=True))
            yield eval(expression, {"pi": 1.0, **functions}, inputs)


def _renumber_inputs(skeletons: Tensor) -> Tensor:
    """Number the inputs that each skeleton reads from x0, without gaps."""
    is_used = torch.stack([(skeletons == 1 + k).any(1) for k in range(tokens.MAX_INPUTS)], 1)
    renumbered = is_used.cumsum(1).gather(1, (skeletons - 1).clamp(0, tokens.MAX_INPUTS - 1))
    return renumbered.where((skeletons > 0) & (skeletons <= tokens.MAX_INPUTS), skeletons)


def _normalize_rows(values: Tensor) -> Tensor:
    centered = values - values.mean(1, keepdim=True)
    return centered / centered.norm(dim=1, keepdim=True)
