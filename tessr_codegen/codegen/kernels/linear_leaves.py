"""Generates C for trees with linear leaves."""

from tessr_codegen.codegen.kernels.registry import KernelSignature
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.ir.kernels.linear_leaves import LinearLeaves
from tessr_codegen.ir.types import Array, Type, find_narrowest_integer_type


def emit_kernel(kernel: LinearLeaves, signature: KernelSignature, unit: TranslationUnit) -> str:
    leaves, x = signature.arrays
    return unit.render_template(
        "linear_leaves.c.j2",
        signature=signature,
        kernel=kernel,
        leaves=leaves,
        x=x,
        type=kernel.result_type,
        first_term=_narrow_indices(kernel.first_term),
        features=_narrow_indices(kernel.features),
        add=unit.define_helper("add", Type.F64) if kernel.result_type is Type.F64 else "",
        mul=unit.define_helper("mul", kernel.result_type),
        isnan=unit.define_helper("isnan", kernel.result_type),
    )


def _narrow_indices(indices: Array) -> Array:
    return indices.astype(find_narrowest_integer_type(0, int(indices.max())).dtype)
