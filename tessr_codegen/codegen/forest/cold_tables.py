"""The tables of the hybrid layout, which hold rarely visited subtrees in 8 bytes a split."""

from collections.abc import Callable, Sequence

import numpy as np

from tessr_codegen.codegen.forest.comments import ForestComments, format_described_table
from tessr_codegen.codegen.forest.conditions import SplitConditions
from tessr_codegen.codegen.literals import format_literal
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.forest.cold_subtrees import (
    MAX_BYTE_RANK,
    MAX_TABLE_SPLITS,
    list_subtree_splits,
)
from tessr_codegen.transforms.forest.encoding import ForestEncoding

_LEAF_FLAG = 2**31


class ColdTables:
    """One table and one traversal function for each `MAX_TABLE_SPLITS` splits."""

    def __init__(
        self,
        encoding: ForestEncoding,
        conditions: SplitConditions,
        roots: Sequence[int],
        name: str,
    ) -> None:
        self._encoding, self._conditions = encoding, conditions
        self._tables: list[list[int]] = []
        self._function_names: dict[int, str] = {}
        self._name = name
        for root in roots:
            subtree = list_subtree_splits(encoding.splits, root)
            if not self._tables or len(self._tables[-1]) + len(subtree) > MAX_TABLE_SPLITS:
                self._tables.append([])
            self._tables[-1] += subtree
            self._function_names[root] = f"{name}_traverse{len(self._tables)}"
        self._pair_indices: dict[int, int] = {}
        for table in self._tables:
            # The most visited splits are adjacent, so they neither share lines with rarely
            # visited ones nor compete for a cache set.
            table.sort(key=lambda split: -encoding.splits.visits[split])
            self._pair_indices |= {split: index for index, split in enumerate(table)}

    def format_traversal(self, root: int) -> str:
        """Return C for the leaf word that a row reaches from split `root`."""
        word = format_literal(self._encode_split(root), Type.U32)
        return f"{self._function_names[root]}(rank, {word})"

    def emit_functions(
        self,
        unit: TranslationUnit,
        comments: ForestComments,
        encode_leaf: Callable[[int, int], int],
        attributes: str,
    ) -> list[str]:
        """Return the definitions. `encode_leaf(tree, leaf)` is the word of a leaf, under 2**31."""
        splits, definitions = self._encoding.splits, []
        for number, table in enumerate(self._tables, 1):
            words, row_comments = [], []
            for split in table:
                index = splits.find_tree(split)
                tree, start = splits.trees[index], int(splits.starts[index])
                for child in (int(tree.left[split - start]), int(tree.right[split - start])):
                    if child < 0:
                        words.append(_LEAF_FLAG | encode_leaf(index, ~child))
                        row_comments.append(comments.describe_leaf(index, ~child))
                    else:
                        words.append(self._encode_split(start + child))
                        row_comments.append(
                            f"tree {index}: {comments.describe_split(start + child)}"
                        )
            description = "The left and the right child of each split."
            nodes = format_described_table(
                unit, "nodes", np.array(words, np.uint32), description, row_comments
            )
            name = f"{self._name}_traverse{number}"
            definitions.append(
                unit.render_template(
                    "forest/traverse.c.j2",
                    name=name,
                    nodes=nodes,
                    depth=self._compute_depth(table),
                    attributes=attributes,
                )
            )
        return definitions

    def _compute_depth(self, table: Sequence[int]) -> int:
        """Return the number of splits on the longest path through the subtrees in `table`."""
        splits, heights = self._encoding.splits, dict[int, int]()
        for split in sorted(table, reverse=True):  # a child follows its parent
            index = splits.find_tree(split)
            tree, start = splits.trees[index], int(splits.starts[index])
            children = (int(side[split - start]) for side in (tree.left, tree.right))
            heights[split] = 1 + max(heights[start + c] if c >= 0 else 0 for c in children)
        return max(heights.values())

    def _encode_split(self, split: int) -> int:
        slot = self._conditions.positions[int(self._encoding.encoded_index[split])]
        complement = MAX_BYTE_RANK - int(self._encoding.limit[split])
        return slot << 23 | 2 * self._pair_indices[split] << 8 | complement
