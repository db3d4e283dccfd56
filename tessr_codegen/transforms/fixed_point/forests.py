"""Forests on integer inputs. Each row reaches the same leaves as its dequantized values."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tessr_codegen.analysis.forest_sums import compute_partial_sum_range
from tessr_codegen.analysis.monotonicity import find_input_dependencies, find_monotone_chain
from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.interpreter import evaluate_nodes
from tessr_codegen.ir.kernels.forest import Forest
from tessr_codegen.ir.node import LookupTable, Node, find_reachable_nodes
from tessr_codegen.ir.program import Program, Signal
from tessr_codegen.ir.rewrite import copy_node
from tessr_codegen.ir.scaling import find_missing_runs, to_physical_inputs
from tessr_codegen.ir.types import Array, Type, find_narrowest_integer_type
from tessr_codegen.transforms.fixed_point.arithmetic.words import INT32_MAX
from tessr_codegen.transforms.fixed_point.missing import mark_missing
from tessr_codegen.transforms.fixed_point.signals import MISSING, FixedPointFormat
from tessr_codegen.transforms.forest import fold_into_thresholds
from tessr_codegen.transforms.forest.prune import apply_forest, prune_forest
from tessr_codegen.transforms.forest.quantization import quantise_forest

_MAX_CATEGORY = 2**16

OperandBuilder = Callable[[Value], Value]
"""Builds a forest operand from an integer input."""


@dataclass(frozen=True, eq=False)
class IntegerForest:
    forest: Forest
    steps: Array
    """The scale of each result."""
    word_ranges: Array
    """The minimum and maximum word of each result."""
    inputs: tuple[int, ...]
    operands: tuple[OperandBuilder, ...]

    def build_sums(self, builder: Builder) -> list[Value]:
        pairs = zip(self.inputs, self.operands, strict=True)
        return apply_forest(
            builder, self.forest, [read(builder.add_input(i, Type.I32)) for i, read in pairs]
        )


def find_operand_input(program: Program, operand: int) -> int:
    """Return the index of the single input that the forest operand `operand` depends on."""
    inputs = find_input_dependencies(program.nodes, operand)
    operations = {program.nodes[node].op for node in find_reachable_nodes(program.nodes, [operand])}
    if len(inputs) != 1 or None in inputs or "kernel" in operations:
        raise TessrError(
            "--precision fixed needs each tree feature to depend on exactly one input and no "
            f"state or kernel, but the feature at node {operand} does not; "
            "use --precision float32"
        )
    return inputs.pop() or 0


def build_integer_forest(program: Program, node: Node, bits: int) -> IntegerForest:
    """Convert the forest `node` of the floating-point `program`, whose inputs have scales."""
    forest, steps = node.attr, np.ones(node.attr.result_count)
    if node.type.is_float:
        quantized = quantise_forest(forest, bits)
        forest, steps = quantized.forest, quantized.step
    builder = Builder()
    inputs = tuple(find_operand_input(program, operand) for operand in node.args)
    numbers, operands = [], []
    for position, (operand, index) in enumerate(zip(node.args, inputs, strict=True)):
        preprocessing = _OperandPreprocessing(program, operand, index)
        word = builder.add_input(position, Type.I32)
        if program.nodes[operand].type.is_float:
            numbers.append(preprocessing.build_numeric_operand(word))
            operands.append(preprocessing.create_missing_marker())
        else:
            numbers.append(word)
            operands.append(preprocessing.create_category_encoder(forest, position))
    # Apply the forest to the dequantized inputs, then fold the scaling into its thresholds.
    results = builder.add_kernel(forest, numbers)
    standalone = builder.build_program(
        {"predict": results},
        input_type=Type.I32,
        inputs=tuple(program.inputs[index] for index in inputs),
        outputs=(Signal(""),) * len(results),
        missing_code=MISSING,
    )
    folded = fold_into_thresholds(standalone)
    ((kernel, forest),) = folded.kernels.items()
    if any(folded.nodes[arg].op != "input" for arg in folded.nodes[kernel].args):
        raise _create_unsupported_error("a feature")
    assert isinstance(forest, Forest)
    low, high = compute_partial_sum_range(forest)
    word_ranges = np.column_stack([low[-1], high[-1]])
    return IntegerForest(prune_forest(forest), steps, word_ranges, inputs, tuple(operands))


def _create_unsupported_error(feature_description: str) -> TessrError:
    return TessrError(
        f"--precision fixed cannot fold the preprocessing into the tree thresholds of "
        f"{feature_description}; use --precision float32"
    )


@dataclass(frozen=True)
class _OperandPreprocessing:
    """The operations between the input `index` and the forest operand `operand_node`."""

    program: Program
    operand_node: int
    index: int

    @property
    def signal(self) -> Signal:
        return self.program.inputs[self.index]

    def evaluate_words(self, node: int, words: Sequence[int] | Array) -> Array:
        standalone = replace(self.program, inputs=(self.signal,), missing_code=MISSING)
        values = to_physical_inputs(standalone, np.array(words, np.int32)[:, None])[:, 0]
        with np.errstate(over="ignore"):
            columns = {self.index: values.astype(self.program.input_type.dtype)}
        return np.broadcast_to(evaluate_nodes(self.program.nodes, [node], columns)[0], len(words))

    @property
    def missing_value_select(self) -> Node | None:
        """The `select` node that maps a sentinel, such as zero, to a missing value, if any."""
        node = self.program.nodes[self.operand_node]
        if node.op != "select" or self.program.nodes[node.args[1]].op != "const":
            return None
        return node if np.isnan(self.program.nodes[node.args[1]].constant) else None

    def build_numeric_operand(self, word: Value) -> Value:
        """Build the operand from the saturated input `word`, omitting `missing_value_select`."""
        input_format, nodes = FixedPointFormat.from_signal(self.signal), self.program.nodes
        steps = word.cast(Type.F64).apply("max", input_format.low).apply("min", input_format.high)
        value = steps * (self.signal.scale or 1) + (self.signal.offset or 0)
        value = word.eq(MISSING).select(np.nan, value).cast(self.program.input_type)
        result_node = (
            self.missing_value_select.args[2] if self.missing_value_select else self.operand_node
        )
        if nodes[find_monotone_chain(nodes, result_node).root].op != "input" or (
            self.missing_value_select
            and not np.isnan(self.evaluate_words(result_node, [MISSING])[0])
        ):
            raise _create_unsupported_error(f'"{self.signal.name}"')
        copies: dict[int, Value] = {}
        for index in find_reachable_nodes(nodes, [result_node]):
            node = nodes[index]
            copy = (
                value
                if node.op == "input"
                else copy_node(word.builder, node, [copies[arg] for arg in node.args])
            )
            assert isinstance(copy, Value)
            copies[index] = copy
        return copies[result_node]

    def create_missing_marker(self) -> OperandBuilder:
        runs = set(find_missing_runs(self.signal))
        if self.missing_value_select is None:
            return partial(mark_missing, sorted(runs))
        condition, nodes = self.missing_value_select.args[0], self.program.nodes
        tested = [nodes[node] for node in find_reachable_nodes(nodes, [condition])]
        centers = [0.0, *(float(n.constant) for n in tested if n.op == "const" and n.type.is_float)]
        with np.errstate(all="ignore"):
            nearest = np.rint(
                (np.array(centers) - (self.signal.offset or 0)) / (self.signal.scale or 1)
            )

        def is_missing(word: int) -> bool:
            return bool(self.evaluate_words(condition, [word])[0])

        for center in filter(is_missing, {int(word) for word in nearest if abs(word) <= INT32_MAX}):
            below, above = range(-INT32_MAX, center + 1), range(center, INT32_MAX + 1)
            # Bound the bisection by doubling first: another sentinel's range may lie further out.
            radius = next(
                (
                    2**n
                    for n in range(31)
                    if not any(
                        is_missing(w) for w in (center - 2**n, center + 2**n) if abs(w) <= INT32_MAX
                    )
                ),
                INT32_MAX,
            )
            below, above = below[-radius:], above[:radius]
            first = below[bisect_left(below, True, key=is_missing)]
            runs.add((first, above[bisect_left(above, True, key=lambda w: not is_missing(w)) - 1]))
        return partial(mark_missing, sorted(runs))

    def create_category_encoder(self, forest: Forest, position: int) -> OperandBuilder:
        """Return an operand builder that tabulates the codes that differ from the unknown code."""
        words = np.arange(-_MAX_CATEGORY, _MAX_CATEGORY + 1)
        codes = self.evaluate_words(self.operand_node, words)
        unknown, missing = self.evaluate_words(self.operand_node, [INT32_MAX, MISSING]).tolist()
        split_codes = {
            code
            for tree in forest.trees
            for split, group in tree.categories.items()
            if tree.feature[split] == position
            for code in group
        }
        declared_codes = np.array([code for _, code in self.signal.categories])
        if (
            not split_codes <= {unknown, missing, *codes.tolist()}
            or not np.isin(declared_codes, words).all()
        ):
            raise TessrError(
                f'--precision fixed needs the categories of "{self.signal.name}" to be whole '
                f"numbers within {_MAX_CATEGORY} of zero; use --precision float32"
            )
        known = np.flatnonzero(codes != unknown)
        part = slice(known[0], known[-1] + 1) if known.size else slice(0, 1)
        return partial(_build_category_lookup, int(words[part][0]), codes[part], unknown, missing)


def _build_category_lookup(
    first: int, codes: Array, unknown: int, missing: int, word: Value
) -> Value:
    position = word.cast(Type.U32) - first % 2**32 if first else word.cast(Type.U32)
    is_known = position < len(codes)
    if np.array_equal(codes, np.arange(first, first + len(codes))):
        code = is_known.select(word, unknown)
    else:
        table_codes = np.concatenate([codes, [unknown]])
        code_type = find_narrowest_integer_type(int(table_codes.min()), int(table_codes.max()))
        table = LookupTable("category codes", table_codes.astype(code_type.dtype))
        code = word.builder.add_lookup(table, is_known.select(position, len(codes))).cast(Type.I32)
    return code if missing == unknown else word.eq(MISSING).select(missing, code)
