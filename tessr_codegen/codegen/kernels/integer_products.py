"""Generates C for an integer dense layer or convolution: a portable form, and guarded assembly."""

import numpy as np

from tessr_codegen.codegen.kernels import integer_assembly
from tessr_codegen.codegen.kernels.integer_assembly import AssemblyKernel
from tessr_codegen.codegen.kernels.loops import format_index, format_kernel, format_loop
from tessr_codegen.codegen.kernels.registry import KernelSignature
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.ir.kernels.integer_products import MAX_ACTIVATION, IntegerProducts
from tessr_codegen.ir.types import Type

_PORTABLE_BLOCK_SIZES = (4, 3, 2, 1)
_INSTRUCTIONS_PER_LINE = 3


def emit_kernel(layer: IntegerProducts, signature: KernelSignature, unit: TranslationUnit) -> str:
    term_count, unit_count = layer.weights.shape
    comment = f"{unit_count} sums of {term_count} products"
    if layer.position_count > 1:
        comment += f" at each of {layer.position_count} positions"
    portable = format_kernel(f"{comment}.", signature, _format_portable_body(layer, unit))
    # A MemMap section holds the tables at file scope, where the guard would leave one unused.
    if unit.options.optimize == "size" or unit.dialect.has_sections:
        return portable
    kernel = integer_assembly.generate_kernel(layer, unit.core)
    if kernel is None:
        return portable
    routine = f"{signature.name}_assembly"
    call_count = 1 if kernel.covers_positions else layer.position_count
    operands = format_index(0, ("position", call_count, layer.position_stride))
    results = format_index(0, ("position", call_count, unit_count))
    call = f"{routine}(&in0[{operands}], &out[{results}], table);"
    table = unit.declare_table("table", kernel.table, "Weights and biases, in the order of use")
    body = [
        table,
        *(format_loop(unit.dialect, "position", call_count, [call]) if call_count > 1 else [call]),
    ]
    if layer.shift is not None:  # Clang warns of an unused inline function
        helper = unit.define_helper("shr", Type.I32, count=layer.shift)
        body.append(f"(void){helper}; /* only the portable form calls it */")
    return "\n".join(
        [
            f"#if defined(__GNUC__) && !defined({unit.style.name.upper()}_PORTABLE) && \\",
            f"    {kernel.guard}",
            *_format_routine(routine, kernel, layer.result_type, unit),
            "",
            format_kernel(f"{comment}; the same bits as the portable form.", signature, body),
            "#else",
            portable,
            "#endif",
        ]
    )


def _format_routine(
    name: str, kernel: AssemblyKernel, result_type: Type, unit: TranslationUnit
) -> list[str]:
    operand, result, word = map(unit.dialect.format_type, (Type.I16, result_type, Type.U32))
    parameters = (f"const {operand} *in", f"{result} *out", f"const {word} *table")
    instructions, width = kernel.instructions, _INSTRUCTIONS_PER_LINE
    return [
        f"__attribute__((naked, noinline)) static void {name}(",
        ",\n".join(f"    {parameter} __attribute__((unused))" for parameter in parameters) + ")",
        "{",
        # GCC resets the syntax before each statement for Thumb-1.
        *(
            f'    __asm__("{kernel.prefix}{"; ".join(instructions[k : k + width])}");'
            for k in range(0, len(instructions), width)
        ),
        "}",
    ]


def _format_portable_body(layer: IntegerProducts, unit: TranslationUnit) -> list[str]:
    term_count, unit_count = layer.weights.shape
    sizes = (1,) if unit.options.optimize == "size" else _PORTABLE_BLOCK_SIZES
    size = next(size for size in sizes if unit_count % size == 0)
    block_count = unit_count // size
    weights = layer.weights.reshape(term_count, block_count, size).swapaxes(0, 1)
    block, term = ("block", block_count, size), ("term", term_count, 1)
    operand = format_index(0, ("position", layer.position_count, layer.position_stride), term)
    weight_terms = (("block", block_count, size * term_count), ("term", term_count, size))
    sum_type = unit.dialect.format_type(Type.I32)
    products = [f"const {sum_type} operand = in0[{operand}];"] + [
        f"sum{k} += operand * ({sum_type})weights[{format_index(k, *weight_terms)}];"
        for k in range(size)
    ]
    lines = [f"{sum_type} sum{k} = bias[{format_index(k, block)}];" for k in range(size)]
    lines += format_loop(unit.dialect, "term", term_count, products)
    for k in range(size):
        index = format_index(k, ("position", layer.position_count, unit_count), block)
        lines += _format_result(layer, unit, f"sum{k}", f"out[{index}]")
    for variable, count in (("block", block_count), ("position", layer.position_count)):
        lines = format_loop(unit.dialect, variable, count, lines) if count > 1 else lines
    return [
        unit.declare_table("weights", np.ravel(weights), f"By block of {size} sums, then by term"),
        unit.declare_table("bias", layer.bias, "The initial value of each sum"),
        *lines,
    ]


def _format_result(
    layer: IntegerProducts, unit: TranslationUnit, total: str, destination: str
) -> list[str]:
    if layer.shift is None:
        return [f"{destination} = {total};"]
    lines = [f"{total} = {unit.define_helper('shr', Type.I32, count=layer.shift)}({total});"]
    limits = [("<", layer.min_result)] if layer.is_rectified or layer.is_saturating else []
    limits += [(">", MAX_ACTIVATION)] if layer.is_saturating else []
    for comparison, limit in limits:
        literal = unit.format_constant(limit, Type.I32)
        lines += [f"if ({total} {comparison} {literal}) {{", f"    {total} = {literal};", "}"]
    return [*lines, f"{destination} = {unit.dialect.format_cast(Type.I16, total)};"]
