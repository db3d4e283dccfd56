"""The plain layout, for review: one function per tree, in order, with ordinary comparisons."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from tessr_codegen.codegen.forest.comments import ForestComments
from tessr_codegen.codegen.forest.conditions import format_float_condition
from tessr_codegen.codegen.forest.leaves import rebase_leaves
from tessr_codegen.codegen.kernels.registry import KernelSignature
from tessr_codegen.codegen.literals import format_literal
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.ir.ordering import get_type_limits
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.forest.encoding import ForestEncoding


@dataclass
class _PlainTree:
    output: int
    lines: list[str] = field(default_factory=list)
    arrays: set[str] = field(default_factory=set)
    """The operand arrays that the tree reads."""


def emit_plain(encoding: ForestEncoding, signature: KernelSignature, unit: TranslationUnit) -> str:
    splits = encoding.splits
    comments = ForestComments(splits)
    result_type = splits.forest.result_type

    def emit_node(index: int, node: int, indent: str, function: _PlainTree) -> Iterator[str]:
        tree = splits.trees[index]
        if node < 0:
            for column, value in enumerate(tree.leaves[~node]):
                decimal = comments.format_values(value[None], tree.output + column)
                literal = format_literal(value, result_type)
                yield f"{indent}leaf[{column}] = {literal}; /* {decimal} */"
            return
        split = int(splits.starts[index]) + node
        function.arrays.add(signature.locations[splits.operand[split]][0])
        condition = _format_condition(encoding, signature, unit, split)
        yield f"{indent}if ({condition}) {{ /* {comments.describe_split(split)} */"
        yield from emit_node(index, int(tree.left[node]), indent + "    ", function)
        yield f"{indent}}} else {{"
        yield from emit_node(index, int(tree.right[node]), indent + "    ", function)
        yield f"{indent}}}"

    functions = [_PlainTree(tree.output) for tree in splits.trees]
    for index, function in enumerate(functions):
        function.lines += emit_node(index, splits.trees[index].root, "", function)
    return unit.render_template(
        "forest/plain.c.j2",
        signature=signature,
        functions=functions,
        sums=rebase_leaves(unit, splits.forest, [], [])[0],
        width=splits.width,
        comments=comments,
    )


def _format_condition(
    encoding: ForestEncoding, signature: KernelSignature, unit: TranslationUnit, split: int
) -> str:
    """Return C that is true if a row takes the left branch of `split`."""
    splits = encoding.splits
    operand, threshold = int(splits.operand[split]), float(splits.threshold[split])
    form, missing_left = splits.key_formats[operand], bool(splits.missing_left[split])
    value = signature.format_operand(operand)
    if (codes := splits.category_sets.get(split)) is not None:
        tests = [f"{value} == {format_literal(code, form.type)}" for code in codes]
        return tests[0] if len(tests) == 1 else " || ".join(f"({test})" for test in tests)
    if form.type.is_float:
        if math.isnan(threshold):
            return f"{unit.define_helper('isnan', form.type)}({value})"
        return format_float_condition(unit, value, form.type, threshold, missing_left, left=True)
    # The missing code is the minimum of the type, so `<=` alone routes it left.
    lowest, highest = get_type_limits(form.type, form.missing_code)
    missing = format_literal(form.missing_code or 0, form.type)
    excludes_missing = form.can_be_missing and not missing_left
    if lowest <= threshold < highest:
        test = f"{value} <= {format_literal(math.floor(threshold), form.type)}"
        return f"({value} != {missing}) && ({test})" if excludes_missing else test
    takes_numbers = threshold >= highest
    if form.can_be_missing and takes_numbers != missing_left:
        return f"{value} {'==' if missing_left else '!='} {missing}"
    # This condition is constant; the mask avoids a compiler warning about it.
    word = unit.dialect.format_cast(Type.U32, value)
    return f"({word} & 0U) {'==' if takes_numbers else '!='} 0U"
