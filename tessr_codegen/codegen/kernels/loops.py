"""Formatting of the loops and index expressions of layer kernels."""

from collections.abc import Callable, Iterable
from itertools import batched

from tessr_codegen.codegen.dialects import Dialect
from tessr_codegen.codegen.kernels.registry import KernelSignature
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.ir.types import Type


def indent_lines(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def format_counted_loop(
    dialect: Dialect, variable: str, count: int, body: Iterable[str]
) -> list[str]:
    index_type = dialect.format_type(Type.U32)
    header = f"for ({index_type} {variable} = 0U; {variable} < {count}U; {variable}++) {{"
    return [header, *indent_lines(body), "}"]


def format_loop(dialect: Dialect, variable: str, count: int, body: Iterable[str]) -> list[str]:
    """Return `body` in a loop of `count` iterations, or in a plain block if `count` is 1."""
    if count == 1:
        return ["{", *indent_lines(body), "}"]
    return format_counted_loop(dialect, variable, count, body)


def format_unrolled_loop(
    dialect: Dialect, count: int, factor: int, format_body: Callable[[list[str]], list[str]]
) -> list[str]:
    """Return a loop over `count` indices. `format_body` takes up to `factor` index expressions."""
    iteration_count = count // factor if count >= 2 * factor else 0
    indices = [format_index(k, ("i", iteration_count, factor)) for k in range(factor)]
    lines = (
        format_loop(dialect, "i", iteration_count, format_body(indices)) if iteration_count else []
    )
    for group in batched(range(iteration_count * factor, count), factor, strict=False):
        lines += format_loop(dialect, "i", 1, format_body([f"{index}U" for index in group]))
    return lines


def format_index(offset: int, *terms: tuple[str, int, int]) -> str:
    """Return `offset` plus each term (loop variable, iteration count, stride) as a C expression."""
    parts = [
        variable if stride == 1 else f"({variable} * {stride}U)"
        for variable, count, stride in terms
        if count > 1 and stride
    ]
    if offset or not parts:
        parts.append(f"{offset}U" if parts else str(offset))
    return " + ".join(parts) if len(parts) > 1 else parts[0].strip("()")


def format_kernel(
    comment: str, signature: KernelSignature, body: Iterable[str], attribute: str = ""
) -> str:
    declaration = f"{attribute} {signature.declaration}".lstrip()
    return "\n".join([f"/* {comment} */", declaration, "{", *indent_lines(body), "}"])


def get_unroll_factor(unit: TranslationUnit) -> int:
    """Return how many cheap elements one loop iteration handles."""
    return 1 if unit.options.optimize == "size" else 4
