"""Tree construction, forest summation and size limits shared by the tree importers."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.kernels.forest import DecisionTree, Forest, round_down_to_float32
from tessr_codegen.ir.program import Label, Signal
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.modeling.known_fields import require_known_names
from tessr_codegen.modeling.malformed_models import MalformedModelError
from tessr_codegen.modeling.model import create_numbered_signals

Categories = dict[int, list[tuple[Label, float]]]
"""The (label, code) pairs of each categorical input, by input index."""

MAX_NODES = 4_000_000
MAX_INPUTS = 1_000_000
_MAX_CATEGORY = 1 << 30


def check_model_size(nodes: int, inputs: int) -> None:
    """Check the size limits. `nodes` counts each split once and each leaf once per value."""
    for count, limit, description in (
        (nodes, MAX_NODES, "tree nodes"),
        (inputs, MAX_INPUTS, "inputs"),
    ):
        if count > limit:
            raise TessrError(
                f"the model has {count:,} {description}, over the limit of {limit:,}; "
                "train a smaller one"
            )


def require_known_fields(
    names: Iterable[str], known_names: str | Collection[str], framework: str
) -> None:
    require_known_names(names, known_names, f"the {framework} model", "field")


def create_input_signals(
    count: int,
    names: Iterable[object] | None = None,
    categories: Categories | None = None,
) -> tuple[Signal, ...]:
    """Return `count` input signals, named x0, x1, ... if `names` is None."""
    signals = (
        create_numbered_signals("x", count)
        if names is None
        else [Signal(str(name)) for name in names]
    )
    if len(signals) != count:
        raise MalformedModelError(f"{len(signals)} input names for {count} inputs")
    tables = categories or {}
    return tuple(replace(s, categories=tuple(tables.get(k, ()))) for k, s in enumerate(signals))


def build_tree_from_nodes(
    left: Array,
    right: Array,
    feature: Array,
    threshold: Array,
    nan_left: Array,
    values: Array,
    weights: Array | None = None,
    output: int = 0,
    categories: Mapping[int, tuple[int, ...]] | None = None,
) -> DecisionTree:
    """Build a tree from per-node arrays with the root at index 0. A leaf has a negative `left`."""
    levels = [np.zeros(1, np.int64)]
    remaining_count = len(left) - 1
    while (internal_nodes := levels[-1][left[levels[-1]] >= 0]).size:
        levels.append(np.concatenate([left[internal_nodes], right[internal_nodes]]))
        remaining_count -= len(levels[-1])
        if remaining_count < 0 or levels[-1].min() < 0 or levels[-1].max() >= len(left):
            raise MalformedModelError("the child indices do not form a tree")
    reachable_nodes = np.concatenate(levels)
    splits, leaves = (
        reachable_nodes[left[reachable_nodes] >= 0],
        reachable_nodes[left[reachable_nodes] < 0],
    )
    code = np.full(len(left), -1, np.int32)
    code[splits], code[leaves] = np.arange(len(splits)), ~np.arange(len(leaves))
    return DecisionTree(
        feature=feature[splits].astype(np.int32),
        threshold=threshold[splits].astype(np.float64),
        nan_left=nan_left[splits].astype(bool),
        left=code[left[splits]],
        right=code[right[splits]],
        leaves=values[leaves].reshape(len(leaves), -1),
        output=output,
        categories={int(code[n]): s for n, s in (categories or {}).items() if code[n] >= 0},
        weights=None if weights is None else get_leaf_weights(weights[leaves]),
    )


def get_leaf_weights(counts: Array) -> Array | None:
    """Return `counts` (sample counts or hessians) as float64; None if invalid or all zero."""
    is_valid = np.isfinite(counts).all() and counts.min() >= 0 and counts.any()
    return counts.astype(np.float64) if is_valid else None


def convert_strict_threshold(threshold: Array) -> Array:
    """Return t such that `x <= t` equals `x < threshold`, in the dtype of `threshold`."""
    with np.errstate(over="ignore"):
        return np.where(threshold == -np.inf, np.nan, np.nextafter(threshold, -np.inf))


def sum_trees(
    builder: Builder, trees: Sequence[DecisionTree], base: Array, operand: Callable[[int], Value]
) -> list[Value]:
    """Sum `trees` and `base` in one Forest. `operand(feature)` supplies each used feature.

    Thresholds of float32 operands are rounded down, which preserves every comparison.
    """
    used = np.unique(np.concatenate([np.zeros(0, np.int32), *(tree.feature for tree in trees)]))
    operands = [operand(feature) for feature in used.tolist()]
    is_float32 = np.array([value.type is Type.F32 for value in operands], dtype=bool)
    renumbered = []
    for tree in trees:
        feature = np.searchsorted(used, tree.feature).astype(np.int32)
        threshold = np.where(
            is_float32[feature], round_down_to_float32(tree.threshold), tree.threshold
        )
        renumbered.append(replace(tree, feature=feature, threshold=threshold))
    forest = Forest(tuple(value.type for value in operands), tuple(renumbered), base)
    if not operands:
        return [
            builder.add_constant(total, forest.result_type)
            for total in forest.compute_results([])[:, 0]
        ]
    return builder.add_kernel(forest, operands)


def compute_unseen_codes(category_sets: Iterable[tuple[int, Sequence[int]]]) -> dict[int, int]:
    """Return, by feature, a float32-representable code greater than all its split categories."""
    unseen_by_feature: dict[int, int] = {}
    for feature, members in category_sets:
        unseen_by_feature[feature] = max(
            unseen_by_feature.get(feature, 1), max(members, default=0) + 1
        )
    if max(unseen_by_feature.values(), default=0) > _MAX_CATEGORY:
        raise TessrError(f"a category is over {_MAX_CATEGORY:,}; train on codes that start at 0")
    return {
        feature: -int(round_down_to_float32(np.array(-float(code))))
        for feature, code in unseen_by_feature.items()
    }


def iterate_category_sets(trees: Iterable[DecisionTree]) -> Iterator[tuple[int, tuple[int, ...]]]:
    for tree in trees:
        for split, members in tree.categories.items():
            yield int(tree.feature[split]), members


def encode_category(x: Value, valid: Value, unseen: int) -> Value:
    """Return `x` truncated to int32, or `unseen` if it is invalid, too large or NaN."""
    return (valid & (x < unseen)).select(x, unseen).cast(Type.I32)


def encode_category_or_nan(x: Value, unseen: int) -> Value:
    """Like `encode_category`, but a negative `x` gives `unseen` and NaN gives `unseen + 1`."""
    return x.apply("isnan").select(unseen + 1, encode_category(x, x >= 0, unseen))


def decode_bitset(words: Any) -> tuple[int, ...]:
    """Return the indices of the set bits in the 32-bit `words`, least significant first."""
    bits = np.unpackbits(np.asarray(words).astype("<u4").view(np.uint8), bitorder="little")
    return tuple(np.flatnonzero(bits).tolist())


def format_tree_count(trees: Sequence[object]) -> str:
    return "1 tree" if len(trees) == 1 else f"{len(trees)} trees"
