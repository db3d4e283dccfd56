"""Generates C for a forest, in the layout that `select_layouts` stored on it."""

from dataclasses import replace

from tessr_codegen.codegen.forest.branches import emit_branches
from tessr_codegen.codegen.forest.early_exit import LabelOnlyForest
from tessr_codegen.codegen.forest.plain import emit_plain
from tessr_codegen.codegen.forest.tables import emit_lockstep, emit_symmetric, emit_table
from tessr_codegen.codegen.kernels.registry import KernelSignature
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.ir.kernels.forest import Forest
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.forest.encoding import EncodingMode, ForestEncoding
from tessr_codegen.transforms.forest.splits import ForestSplits

_EMITTERS = {
    "plain": emit_plain,
    "rank-table": emit_table,
    "key-table": emit_table,
    "symmetric": emit_symmetric,
    "lockstep": emit_lockstep,
}


def emit_kernel(forest: Forest, signature: KernelSignature, unit: TranslationUnit) -> str:
    if forest.layout is None or not forest.layout.stages:
        return _emit_layout(forest, signature, unit)
    # `classify` and the other entries share the trees' code.
    staged = unit.add_definition(
        (forest.trees, forest.base.tobytes(), signature.locations),
        "staged_forest",
        lambda name: _emit_layout(forest, replace(signature, name=name), unit),
    )
    stop_early = unit.format_constant(isinstance(forest, LabelOnlyForest), Type.BOOL)
    call = f"{staged}({', '.join(signature.arrays)}, out, {stop_early});"
    return f"{signature.declaration}\n{{\n    {call}\n}}"


def _emit_layout(forest: Forest, signature: KernelSignature, unit: TranslationUnit) -> str:
    layout = forest.layout
    if layout is None:
        raise TypeError("select_layouts must run before a forest is emitted")
    splits = ForestSplits(forest)
    encoding = ForestEncoding(splits, [EncodingMode(mode) for mode in layout.encodings])
    if layout.name in _EMITTERS:
        return _EMITTERS[layout.name](encoding, signature, unit)
    return emit_branches(encoding, layout, signature, unit)
