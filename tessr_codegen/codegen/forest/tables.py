"""The table layouts, in which a small loop traverses trees stored as constant arrays."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import numpy as np

from tessr_codegen.codegen.forest.comments import ForestComments, format_described_table
from tessr_codegen.codegen.forest.leaves import LeafTable, sort_trees_by_leaf_range
from tessr_codegen.codegen.forest.operand_encoding import (
    IndexTable,
    emit_category_codes,
    emit_looped_ranks,
    emit_unrolled_encoding,
)
from tessr_codegen.codegen.kernels.registry import KernelSignature
from tessr_codegen.codegen.translation_unit import TranslationUnit, narrow_unsigned
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.transforms.forest.encoding import EncodingMode, ForestEncoding
from tessr_codegen.transforms.forest.splits import ForestSplits

_HOST_LANES = 8
_FIELD_DESCRIPTIONS = {
    "left_size": "left subtree size",
    "missing_left": "missing goes left",
    "slot": "operand index",
    "limit": "encoded threshold",
}


def emit_table(encoding: ForestEncoding, signature: KernelSignature, unit: TranslationUnit) -> str:
    """Emit splits in pre-order with their left subtree sizes, so no child pointer is stored."""
    splits = encoding.splits
    comments = ForestComments(splits)
    order = sort_trees_by_leaf_range(splits.forest)
    trees = [splits.trees[t] for t in order]
    traversals = [tree.pre_order for tree in trees]
    split_indices = np.concatenate(
        [splits.starts[t] + w.splits for t, w in zip(order, traversals, strict=True)]
    )
    fields = {"left_size": np.concatenate([traversal.left_size for traversal in traversals])}
    context: dict[str, object]
    if EncodingMode.RANK in encoding.modes:
        slot, limit, context = _prepare_ranks(encoding, signature, unit)
    else:
        ((array, _),) = signature.arrays.items()
        form = splits.key_formats[0]
        slot = np.array([position for _, position in signature.locations])[splits.operand]
        limit = encoding.limit.astype(form.word_type.dtype)
        fields["missing_left"] = splits.missing_left[split_indices]
        context = {"ranks": None, "form": form, "array": array}
    fields |= {"slot": slot[split_indices], "limit": limit[split_indices]}
    definitions, reads = _pack_fields(
        unit, fields, "split", _describe_splits(splits, comments, split_indices)
    )
    return unit.render_template(
        "forest/table.c.j2",
        signature=signature,
        comments=comments,
        definitions=definitions,
        reads=reads,
        size=IndexTable(
            unit,
            "sizes",
            [len(tree.feature) for tree in trees],
            "The number of splits of each tree.",
        ),
        leaves=LeafTable(
            unit, splits.forest, comments, order, [traversal.leaves for traversal in traversals]
        ),
        trees=len(trees),
        **context,
    )


def emit_symmetric(
    encoding: ForestEncoding, signature: KernelSignature, unit: TranslationUnit
) -> str:
    """Emit symmetric trees: one test per level, whose results are the bits of the leaf index."""
    splits = encoding.splits
    comments = ForestComments(splits)
    order = sort_trees_by_leaf_range(splits.forest)
    trees = [splits.trees[t] for t in order]
    split_indices = [
        int(splits.starts[t] + split) for t in order for split in splits.trees[t].levels or ()
    ]
    slot, limit, context = _prepare_ranks(encoding, signature, unit)
    definitions, reads = _pack_fields(
        unit,
        {"slot": slot[split_indices], "limit": limit[split_indices]},
        "split",
        _describe_splits(splits, comments, split_indices),
    )
    return unit.render_template(
        "forest/symmetric.c.j2",
        signature=signature,
        comments=comments,
        definitions=definitions,
        reads=reads,
        depth=IndexTable(
            unit,
            "depths",
            [len(tree.levels or ()) for tree in trees],
            "The number of levels of each tree.",
        ),
        leaves=LeafTable(
            unit, splits.forest, comments, order, [tree.pre_order.leaves for tree in trees]
        ),
        trees=len(trees),
        **context,
    )


def emit_lockstep(
    encoding: ForestEncoding, signature: KernelSignature, unit: TranslationUnit
) -> str:
    """Emit a traversal with no input-dependent branch.

    A leaf is its own child, so each traversal has a fixed length. On the host, several trees are
    traversed together to hide load latency.
    """
    splits = encoding.splits
    comments = ForestComments(splits)
    count = len(encoding.encoded_operands)
    slots = np.arange(count)
    slot, limit = encoding.convert_to_threshold_tests(slots, count)
    nodes: list[tuple[int, int, int, int]] = []
    roots, first_leaf = [], 0
    node_comments = []
    for index, (tree, start) in enumerate(zip(splits.trees, splits.starts.tolist(), strict=False)):
        roots.append(len(nodes))
        queue = [tree.root]
        for node in queue:
            if node < 0:
                nodes.append((0, 2**32 - 1, len(nodes), first_leaf + ~node))
                node_comments.append(comments.describe_leaf(index, ~node))
            else:
                nodes.append((slot[start + node], limit[start + node], roots[-1] + len(queue), 0))
                node_comments.append(f"tree {index}: {comments.describe_split(start + node)}")
                queue += (int(tree.left[node]), int(tree.right[node]))
        first_leaf += len(tree.leaves)
    lanes = _HOST_LANES if unit.options.target == "host" else 1
    depths = np.array([tree.depths.max() for tree in splits.trees])
    order = np.argsort(-depths, kind="stable") if lanes > 1 else np.arange(len(depths))
    order = np.pad(order, (0, -len(order) % lanes), mode="edge")
    node_slot, node_limit, node_next, node_leaf = np.array(nodes).T
    locations = {
        encoded_index: (f"code[{encoded_index}]", Type.U32) for encoded_index in range(count)
    }
    tables = [
        ("slots", node_slot, "The index in code[] that each node tests.", None),
        ("limits", node_limit, "The highest code that goes left at each node.", node_comments),
        ("children", node_next, "The left child of each node; the right child follows it.", None),
        ("leaf_at", node_leaf, "The leaf index of each node that is a leaf.", None),
    ]
    return unit.render_template(
        "forest/lockstep.c.j2",
        signature=signature,
        comments=comments,
        definitions=[
            format_described_table(unit, name, narrow_unsigned(values), description, row_comments)
            for name, values, description, row_comments in tables
        ],
        root=IndexTable(unit, "roots", np.array(roots)[order], "The root node of each tree."),
        number=IndexTable(unit, "numbers", order, "The model's index of each tree, deepest first."),
        depth=IndexTable(
            unit, "depths", depths[order[::lanes]], "The number of steps of each traversal."
        ),
        code_count=count + len(encoding.category_sets),
        preparation=emit_unrolled_encoding(encoding, signature, unit, locations),
        sets=emit_category_codes(encoding, unit, slots, count, Type.U32),
        leaves=LeafTable(
            unit,
            splits.forest,
            comments,
            range(len(depths)),
            [np.arange(len(t.leaves)) for t in splits.trees],
        ),
        trees=len(depths),
        lanes=lanes,
        groups=len(order) // lanes,
    )


def _prepare_ranks(
    encoding: ForestEncoding, signature: KernelSignature, unit: TranslationUnit
) -> tuple[Array, Array, dict[str, object]]:
    ranks = emit_looped_ranks(encoding, signature, unit)
    context = {
        "ranks": ranks,
        "code_count": ranks.count + len(encoding.category_sets),
        "sets": emit_category_codes(encoding, unit, ranks.slots, ranks.count, ranks.type),
    }
    return *encoding.convert_to_threshold_tests(ranks.slots, ranks.count), context


def _describe_splits(
    splits: ForestSplits, comments: ForestComments, split_indices: Array | Sequence[int]
) -> Iterator[str]:
    trees = np.searchsorted(splits.starts, split_indices, side="right") - 1
    for tree, split in zip(trees.tolist(), np.asarray(split_indices).tolist(), strict=True):
        yield f"tree {tree}: {comments.describe_split(split)}"


def _pack_fields(
    unit: TranslationUnit, fields: dict[str, Array], index: str, row_comments: Iterable[str]
) -> tuple[list[str], dict[str, str]]:
    """Pack `fields` into the fewest bytes; return the tables and each field's read expression."""
    reads = {
        name: f"{int(values[0])}U"
        for name, values in fields.items()
        if not np.ptp(values.astype(np.uint64))
    }
    bits = {n: int(values.max()).bit_length() for n, values in fields.items() if n not in reads}
    definitions: list[str] = []
    for group in min(
        _enumerate_partitions(list(bits)), key=lambda groups: _compute_packing_cost(groups, bits)
    ):
        name = "_".join(group) + "s"
        words, shift = np.zeros(len(fields[group[0]]), np.uint64), 0
        for field in group:
            words = words + (fields[field].astype(np.uint64) << np.uint64(shift))
            read = f"{name}[{index}]"
            read = read if bits[field] > 32 else unit.dialect.format_cast(Type.U32, read)
            read = f"({read} >> {shift}U)" if shift else read
            reads[field] = read if field == group[-1] else f"({read} & {2 ** bits[field] - 1}U)"
            shift += bits[field]
        contents = (f"{_FIELD_DESCRIPTIONS[field]} ({bits[field]}-bit)" for field in group)
        description = f"Each split, from bit 0: {', '.join(contents)}."
        # The first table lists the splits.
        comments = None if definitions else row_comments
        definitions.append(
            format_described_table(unit, name, narrow_unsigned(words), description, comments)
        )
    return definitions, reads


def _enumerate_partitions(names: list[str]) -> Iterator[list[list[str]]]:
    for assignments in product(range(len(names)), repeat=len(names)):
        yield [
            [n for n, h in zip(names, assignments, strict=True) if h == group_index]
            for group_index in sorted(set(assignments))
        ]


def _compute_packing_cost(groups: list[list[str]], bits: dict[str, int]) -> tuple[float, int]:
    """Return the sort key of `groups`: bytes per split, then a preference for less unpacking."""
    totals = [sum(bits[field] for field in group) for group in groups]
    if any(total > 32 and len(group) > 1 for total, group in zip(totals, groups, strict=True)):
        return np.inf, 0
    return sum(np.min_scalar_type(2**total - 1).itemsize for total in totals), -len(groups)
