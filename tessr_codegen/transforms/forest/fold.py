"""Folds monotone preprocessing into a forest's thresholds. Every row reaches the same leaf."""

from dataclasses import replace

import numpy as np

from tessr_codegen.analysis.monotonicity import (
    MonotoneChain,
    find_input_dependencies,
    find_monotone_chain,
)
from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.kernels.forest import Forest
from tessr_codegen.ir.node import Node, find_reachable_nodes
from tessr_codegen.ir.ordering import get_type_limits
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.rewrite import rewrite_program
from tessr_codegen.ir.types import Type

_SCALINGS = ("add", "sub", "mul", "div")


def fold_into_thresholds(program: Program) -> Program:
    def rewrite_node(builder: Builder, node: Node, operands: list[Value]) -> list[Value] | None:
        if not isinstance(node.attr, Forest) or not node.attr.trees:
            return None
        chains = [_find_foldable_chain(operand, program.missing_code) for operand in operands]
        if all(chain.root == chain.result for chain in chains):
            return None
        forest = _fold_chains(node.attr, chains, program.missing_code)
        return builder.add_kernel(forest, [Value(builder, chain.root) for chain in chains])

    return rewrite_program(program, rewrite_node)


def reject_tests_after_scaling(program: Program) -> None:
    """Reject, for float32, a missing-value or category test on a scaled input.

    Such a test prevents folding, so the preceding scaler would be rounded differently, and a
    one-bit difference can change the test's result.
    """
    nodes = program.nodes
    forests = (node for node in nodes if isinstance(node.attr, Forest))
    for operand in sorted({operand for forest in forests for operand in forest.args}):
        while nodes[operand].op == "cast":
            (operand,) = nodes[operand].args
        if (
            nodes[operand].op != "select"
            or len(columns := find_input_dependencies(nodes, operand)) != 1
        ):
            continue
        (column,) = columns
        steps = (nodes[index] for index in find_reachable_nodes(nodes, [operand]))
        if column is not None and any(s.op in _SCALINGS and s.type is Type.F64 for s in steps):
            raise TessrError(
                f'"{program.inputs[column].name}" is scaled and then tested for a missing value '
                "or a category, which float32 could decide otherwise; use --precision exact"
            )


def _find_foldable_chain(operand: Value, missing_code: int | None) -> MonotoneChain:
    nodes = operand.builder.nodes
    chain = find_monotone_chain(nodes, operand.index, missing_code)
    # Bisection requires the missing code to be the minimum or maximum of the type.
    has_interior_missing_code = (
        missing_code is not None
        and not chain.root_type.is_float
        and get_type_limits(chain.root_type)[0] < missing_code < get_type_limits(chain.root_type)[1]
    )
    if operand.type.is_float and not has_interior_missing_code:
        return chain
    return MonotoneChain(nodes, operand.index, operand.index, True, None)


def _fold_chains(forest: Forest, chains: list[MonotoneChain], missing_code: int | None) -> Forest:
    feature, threshold, nan_left = (
        np.concatenate([getattr(tree, name) for tree in forest.trees])
        for name in ("feature", "threshold", "nan_left")
    )
    for operand, chain in enumerate(chains):
        splits = np.flatnonzero(feature == operand)
        if chain.root == chain.result or not splits.size:
            continue
        missing = _evaluate_missing_input(chain)
        if not np.isnan(missing):
            nan_left[splits] = missing <= threshold[splits]
        nan_left[splits] ^= not chain.is_increasing
        limits, inverse = np.unique(threshold[splits], return_inverse=True)
        threshold[splits] = chain.invert_thresholds(limits)[inverse]
    is_increasing = np.array([chain.is_increasing for chain in chains])
    ends = np.cumsum([len(tree.feature) for tree in forest.trees])[:-1]
    trees = tuple(
        replace(
            tree,
            threshold=new_threshold,
            nan_left=new_nan_left,
            left=np.where(is_increasing[tree.feature], tree.left, tree.right),
            right=np.where(is_increasing[tree.feature], tree.right, tree.left),
        )
        for tree, new_threshold, new_nan_left in zip(
            forest.trees, np.split(threshold, ends), np.split(nan_left, ends), strict=True
        )
    )
    features: tuple[Type, ...] = tuple(chain.root_type for chain in chains)
    return replace(forest, features=features, trees=trees, missing_code=missing_code)


def _evaluate_missing_input(chain: MonotoneChain) -> float:
    """Return the output of `chain` for a missing input: NaN, or an imputed value."""
    type_ = chain.root_type
    if not type_.is_float and chain.missing_code not in get_type_limits(type_):
        return np.nan
    missing = np.nan if type_.is_float else chain.missing_code
    return float(chain.evaluate_at(np.array([missing], type_.dtype))[0])
