"""Generates C for a nearest-neighbours search."""

from tessr_codegen.codegen.c_printer import define_function
from tessr_codegen.codegen.kernels.distances import create_addition_formatter, plan_distance_loop
from tessr_codegen.codegen.kernels.registry import KernelSignature
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.ir.kernels.neighbours import Neighbours
from tessr_codegen.ir.types import Type, find_narrowest_integer_type

# An early-exit check costs about as much as one term.
_TERMS_BETWEEN_CHECKS = 4


def emit_kernel(kernel: Neighbours, signature: KernelSignature, unit: TranslationUnit) -> str:
    (operands,) = signature.arrays
    type_, width = kernel.result_type, kernel.points.shape[1]
    measure = plan_distance_loop(kernel.measure, operands, width, type_, unit)
    # Terms are non-negative, so a point can be rejected from its partial sum.
    checks = range(_TERMS_BETWEEN_CHECKS, width - 1, _TERMS_BETWEEN_CHECKS)
    targets = kernel.targets.ravel()
    if kernel.is_classifier:
        targets = targets.astype(find_narrowest_integer_type(0, kernel.result_count - 1).dtype)
    return unit.render_template(
        "neighbours.c.j2",
        signature=signature,
        format_addition=create_addition_formatter(unit, type_),
        kernel=kernel,
        type=type_,
        targets=targets,
        measure=measure,
        checks=[] if measure.stride else list(checks),
        infinity=unit.format_constant(float("inf"), type_),
        nan=unit.format_constant(float("nan"), type_),
        mul=unit.define_helper("mul", type_) if kernel.weight and not kernel.is_classifier else "",
        divide=unit.define_helper("div", type_) if type_ is Type.F32 else "",
        weight=define_function(unit, kernel.weight) if kernel.weight else "",
    )
