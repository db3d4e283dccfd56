"""Generates C for a support vector machine's kernel sum."""

from tessr_codegen.codegen.c_printer import define_function
from tessr_codegen.codegen.kernels.distances import create_addition_formatter, plan_distance_loop
from tessr_codegen.codegen.kernels.registry import KernelSignature
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.ir.kernels.kernel_sum import KernelSum


def emit_kernel(kernel: KernelSum, signature: KernelSignature, unit: TranslationUnit) -> str:
    (operands,) = signature.arrays
    type_ = kernel.result_type
    return unit.render_template(
        "kernel_sum.c.j2",
        signature=signature,
        format_addition=create_addition_formatter(unit, type_),
        kernel=kernel,
        type=type_,
        measure=plan_distance_loop(kernel.measure, operands, kernel.points.shape[1], type_, unit),
        mul=unit.define_helper("mul", type_),
        similarity=define_function(unit, kernel.similarity),
    )
