"""Rows that reach every leaf, and test every split at and above its threshold and with NaN."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from tessr_codegen.analysis.monotonicity import find_input_dependencies
from tessr_codegen.ir.interpreter import evaluate_nodes, trace_nodes
from tessr_codegen.ir.kernels.forest import DecisionTree, Forest
from tessr_codegen.ir.node import find_reachable_nodes
from tessr_codegen.ir.ordering import get_type_limits, step_by_ulps
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.types import Array, Type

InputConstraints = dict[int, int]
"""For each input index, a bitmask of its permitted candidate values."""
InputIntervals = dict[int, tuple[float, float]]
"""For each input index, its lowest and highest permitted value. NaN is ordered above infinity."""

# With fewer trees, and fewer rows times trees, running a row costs less than packing it.
_MIN_PACKED_TREES = 128
_MIN_PACKED_WALKS = 4_000_000
_PACKING_BATCH = 2**17  # constraints, of about 1 kB each
_PACKING_WINDOW_ROWS = 8192
_BISECTION_COUNT = 400
_BISECTION_STEPS = 8  # more would end within the rounding error of the operands


@dataclass(frozen=True)
class SplitMasks:
    """One split, as bitmasks over the candidate values of its input."""

    column: int
    left_mask: int
    full_mask: int
    coverage_masks: tuple[int, ...]
    """The candidate values that at least one row should have at this split."""


class TreeInputGenerator:
    """Generates rows for one forest. It controls only operands that depend on a single input."""

    def __init__(self, program: Program, node: int) -> None:
        self.program = program
        self.forest: Forest = program.nodes[node].attr
        self.operands = program.nodes[node].args
        sources = [find_input_dependencies(program.nodes, operand) for operand in self.operands]
        self.columns = [
            next(iter(input_indices)) if len(input_indices) == 1 else None
            for input_indices in sources
        ]
        self._common_candidates = self._collect_common_candidates()

    def bisect_boundaries(self, rows: Array, rng: np.random.Generator) -> Array:
        """Return rows on both sides of the splits that no single input controls, as after a PCA.

        Each search starts from one of `rows` and finds where its leaves change towards another.
        """
        if None not in self.columns or self.program.state or rows.dtype.kind != "f":
            return rows[:0]

        def find_leaves(candidates: Array) -> Array:
            return self.forest.find_leaves(trace_nodes(self.program, candidates, self.operands))

        leaves = find_leaves(rows)
        representatives = np.unique(leaves, axis=1, return_index=True)[1]
        starts = np.resize(representatives, _BISECTION_COUNT)
        inside, outside = rows[starts], rows[rng.integers(len(rows), size=len(starts))]
        for _ in range(_BISECTION_STEPS):
            middle: Array = inside / 2 + outside / 2
            is_inside = (find_leaves(middle) == leaves[:, starts]).all(axis=0)
            inside[is_inside], outside[~is_inside] = middle[is_inside], middle[~is_inside]
        return np.asarray(np.concatenate([inside, outside]))

    def compute_input_thresholds(self) -> dict[int, Array]:
        """Return the padded finite thresholds of each input that the forest reads directly."""
        thresholds = {}
        for operand, cuts in zip(self.operands, self.forest.cut_points, strict=True):
            node = self.program.nodes[operand]
            if node.op == "input" and (finite := cuts[np.abs(cuts) < 1e37]).size:
                margin = (np.ptp(finite) or 1) / len(finite)
                padded = np.r_[finite[0] - margin, finite, finite[-1] + margin]
                thresholds[node.attr] = np.clip(padded, *get_type_limits(node.type))
        return thresholds

    def generate_coverage_rows(self, background: Array, max_rows: int) -> Array:
        """Generate up to `max_rows` rows. Unconstrained inputs are copied from `background`."""
        trees = self.forest.trees
        estimated_row_count = 2 * sum(len(tree.feature) for tree in trees)
        selected_trees = trees[:: 1 + estimated_row_count // max(max_rows, 1)]
        # Splits on operands of several inputs are covered only by chance, which needs many rows.
        is_large = estimated_row_count * len(trees) >= _MIN_PACKED_WALKS
        if (is_large or len(trees) >= _MIN_PACKED_TREES) and None not in self.columns:
            batches = batched(
                self._generate_intervals(selected_trees), _PACKING_BATCH, strict=False
            )
            rows = np.concatenate([_pack_intervals(batch, background) for batch in batches])
            return rows[:: 1 + len(rows) // max(max_rows, 1)]
        assignments: list[dict[int, float]] = []
        for tree in selected_trees:
            split_masks, candidates = self._build_split_masks(tree)
            for constraints in _generate_path_constraints(tree, split_masks):
                assignments.append(
                    {c: candidates[c][_find_middle_bit(bits)] for c, bits in constraints.items()}
                )
        assignments = assignments[:: 1 + len(assignments) // max(max_rows, 1)]
        rows = background[np.arange(len(assignments)) % len(background)]
        for row, values in zip(rows, assignments, strict=True):
            row[list(values)] = list(values.values())
        return rows

    def search_deepest_rows(self, initial_rows: Array, rng: np.random.Generator) -> Array:
        """Maximize the total path depth by genetic search, to approach the worst-case cycles."""
        rows = initial_rows[:128]
        for _ in range(6):
            leaf_indices = self.forest.find_leaves(trace_nodes(self.program, rows, self.operands))
            depth = sum(
                t.depths[leaves] for t, leaves in zip(self.forest.trees, leaf_indices, strict=True)
            )
            best = rows[np.argsort(-np.asarray(depth), kind="stable")[:8]]
            first_parents, second_parents, mutations = (
                rng.choice(r, 120) for r in (best, best, initial_rows)
            )
            draw = rng.random(first_parents.shape)
            children = np.where(
                draw < 0.15, mutations, np.where(draw < 0.6, first_parents, second_parents)
            )
            rows = np.concatenate([best, children])
        return np.asarray(best)

    def _generate_intervals(self, trees: Sequence[DecisionTree]) -> Iterator[InputIntervals]:
        """Yield the coverage constraints of `trees`, as wide as their candidate values prove."""
        # Only threshold tests on the input itself route all values between two candidates alike.
        unordered_columns = {
            column
            for operand, column in zip(self.operands, self.columns, strict=True)
            if self.program.nodes[operand].op != "input"
        } | {self.columns[tree.feature[split]] for tree in trees for split in tree.categories}
        for tree in trees:
            split_masks, candidates = self._build_split_masks(tree)
            values = {column: array.tolist() for column, array in candidates.items()}
            for constraints in _generate_path_constraints(tree, split_masks):
                intervals = {}
                for column, bits in constraints.items():
                    if column in unordered_columns:
                        first = last = _find_middle_bit(bits)
                    else:
                        first, last = _find_lowest_bit_run(bits)
                    intervals[column] = (values[column][first], values[column][last])
                yield intervals

    def _collect_common_candidates(self) -> dict[int, list[Array]]:
        """Collect each input's type limits and the constants in the operands computed from it."""
        nodes, type_ = self.program.nodes, self.program.input_type
        type_limits = np.array(
            [*get_type_limits(type_), *([np.nan] if type_.is_float else [])], np.float64
        )
        candidates_by_input: dict[int, list[Array]] = defaultdict(lambda: [type_limits])
        for operand, column, cuts in zip(
            self.operands, self.columns, self.forest.cut_points, strict=True
        ):
            if column is None:
                continue
            candidates = candidates_by_input[column]
            if nodes[operand].op != "input":
                operand_nodes = [nodes[index] for index in find_reachable_nodes(nodes, [operand])]
                constants = [float(node.constant) for node in operand_nodes if node.op == "const"]
                constants += [code for _, code in self.program.inputs[column].categories]
                candidates.append(np.array([*constants, -1, -0.5, 0, 0.5]))
                candidates += [node.attr.values for node in operand_nodes if node.op == "lookup"]
                if not nodes[operand].type.is_float:
                    candidates += [cuts, cuts + 1]
        return candidates_by_input

    def _build_split_masks(
        self, tree: DecisionTree
    ) -> tuple[dict[int, SplitMasks], dict[int, Array]]:
        type_ = self.program.input_type
        splits_by_column = defaultdict(list)
        for split, operand in enumerate(tree.feature.tolist()):
            if (column := self.columns[operand]) is not None:
                splits_by_column[column].append(split)
        at_threshold = _cast_to_input_type(tree.threshold + 0.0, type_)
        above_threshold = step_by_ulps(at_threshold, type_, 1)
        split_masks, candidates = {}, {}
        for column, splits in splits_by_column.items():
            fixed = _cast_to_input_type(np.concatenate(self._common_candidates[column]), type_)
            values = candidates[column] = np.unique(
                np.concatenate([fixed, at_threshold[splits], above_threshold[splits]])
            )
            missing = _pack_bitmask(np.isnan(self.forest.convert_to_float64(values)))
            numbers: dict[int, Array] = {}
            indices = np.searchsorted(
                values, [at_threshold[splits], above_threshold[splits]]
            ).T.tolist()
            for split, (at_index, above_index) in zip(splits, indices, strict=True):
                operand = self.operands[tree.feature[split]]
                if operand not in numbers:
                    (operand_values,) = evaluate_nodes(
                        self.program.nodes, [operand], {column: values}
                    )
                    numbers[operand] = self.forest.convert_to_float64(
                        np.broadcast_to(operand_values, values.shape)
                    )
                left = _pack_bitmask(tree.routes_left(split, numbers[operand]))
                coverage_masks = (
                    (missing,)
                    if split in tree.categories
                    else (1 << at_index, 1 << above_index, missing)
                )
                split_masks[split] = SplitMasks(
                    column, left, (1 << len(values)) - 1, coverage_masks
                )
        return split_masks, candidates


def _generate_path_constraints(
    tree: DecisionTree, split_masks: dict[int, SplitMasks]
) -> Iterator[InputConstraints]:
    """Propagate rows down `tree`, adding one for each coverage mask that no existing row meets."""
    children = list(zip(tree.left.tolist(), tree.right.tolist(), strict=True))
    pending: list[tuple[int, InputConstraints, list[InputConstraints]]] = [(tree.root, {}, [])]
    while pending:
        node, path, rows = pending.pop()
        if node < 0:
            yield from (path | constraints for constraints in rows or [{}])
            continue
        if node not in split_masks:
            pending += [(child, path, rows[side::2]) for side, child in enumerate(children[node])]
            continue
        masks = split_masks[node]
        column = masks.column
        feasible_mask = path.get(column, masks.full_mask)
        for coverage_mask in masks.coverage_masks:
            if coverage_mask & feasible_mask and not any(
                constraints.get(column) == coverage_mask for constraints in rows
            ):
                unconstrained = next(
                    (constraints for constraints in rows if column not in constraints), None
                )
                if unconstrained is None:
                    rows.append(unconstrained := {})
                unconstrained[column] = coverage_mask
        branch_masks = (feasible_mask & masks.left_mask, feasible_mask & ~masks.left_mask)
        sides: tuple[list[InputConstraints], list[InputConstraints]] = ([], [])
        for constraints in rows:
            is_feasible = [
                bool(constraints.get(column, feasible_mask) & side) for side in branch_masks
            ]
            sides[len(sides[0]) > len(sides[1]) if all(is_feasible) else is_feasible[1]].append(
                constraints
            )
        for child, side, side_rows in zip(children[node], branch_masks, sides, strict=True):
            if side:
                pending.append((child, {**path, column: side}, side_rows))


def _pack_intervals(constraints: Sequence[InputIntervals], background: Array) -> Array:
    """Return rows such that each of `constraints` holds in one, by first-fit intersection."""
    input_count = background.shape[1]
    # Constraints that fix an input to one value are the hardest to fit, so they come first.
    constraints = sorted(
        constraints, key=lambda c: sum(not a < b for a, b in c.values()), reverse=True
    )
    columns = np.array([column for intervals in constraints for column in intervals], np.intp)
    endpoints = [pair for intervals in constraints for pair in intervals.values()]
    values, ranks = np.unique([*endpoints, (-np.inf, np.nan)], return_inverse=True)
    low, high = ranks.reshape(-1, 2)[:-1].astype(np.min_scalar_type(-len(values) - 1)).T
    # Each input has a lowest rank and a negated highest rank, so that one comparison tests both.
    indices = np.column_stack([columns, columns + input_count]).ravel()
    required, limits = (np.column_stack(pair).ravel() for pair in ((low, -high), (high, -low)))
    bounds = np.zeros((2 * input_count, len(constraints) + 1), low.dtype)
    bounds[input_count:] = 1 - len(values)
    row_count = end = 0
    for intervals in constraints:
        start, end = end, end + 2 * len(intervals)
        selected, first_row = indices[start:end], max(row_count - _PACKING_WINDOW_ROWS, 0)
        window = bounds[selected, first_row : row_count + 1]  # the last row is unconstrained
        offset = int((window <= limits[start:end, None]).all(axis=0).argmax())
        bounds[selected, first_row + offset] = np.maximum(window[:, offset], required[start:end])
        row_count = max(row_count, first_row + offset + 1)
    lowest = values[bounds[:input_count, :row_count].T]
    highest = values[-bounds[input_count:, :row_count].T]
    rows = background[np.arange(row_count) % len(background)]
    # `maximum` propagates a lower bound of NaN, and `fmin` ignores an upper one.
    return np.asarray(np.fmin(np.maximum(rows, lowest), highest), background.dtype)


def _find_lowest_bit_run(bits: int) -> tuple[int, int]:
    """Return the first and last index of the lowest run of consecutive set bits."""
    lowest_bit = bits & -bits
    carry = bits + lowest_bit
    return lowest_bit.bit_length() - 1, (carry & -carry).bit_length() - 2


def _cast_to_input_type(values: Array, type_: Type) -> Array:
    if type_.is_float:
        return values.astype(type_.dtype)
    return np.asarray(np.clip(np.nan_to_num(values), *get_type_limits(type_)), type_.dtype)


def _pack_bitmask(flags: Array) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def _find_middle_bit(bits: int) -> int:
    """Return the index of a set bit near the middle; frameworks reject the infinite extremes."""
    lowest = (bits & -bits).bit_length() - 1
    middle = (lowest + bits.bit_length() - 1) // 2
    upper = bits >> max(middle, 1)
    return max(middle, 1) + (upper & -upper).bit_length() - 1 if upper else lowest
