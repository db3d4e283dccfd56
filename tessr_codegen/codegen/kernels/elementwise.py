"""Generates C for the elementwise, gather and pooling layers."""

from dataclasses import dataclass, replace

import numpy as np

from tessr_codegen.codegen.c_printer import define_function
from tessr_codegen.codegen.kernels.distances import create_addition_formatter
from tessr_codegen.codegen.kernels.loops import (
    format_counted_loop,
    format_index,
    format_kernel,
    format_loop,
    format_unrolled_loop,
    get_unroll_factor,
)
from tessr_codegen.codegen.kernels.registry import KernelSignature
from tessr_codegen.codegen.translation_unit import TranslationUnit, narrow_unsigned
from tessr_codegen.ir.kernels.elementwise import Elementwise, Gather
from tessr_codegen.ir.kernels.windows import Pooling
from tessr_codegen.ir.types import Array

_MAX_COPY_LOOPS = 6
"""An operand whose elements need more loop nests than this is copied through index tables."""
_MAX_UNROLLED_NODES = 12


def emit_elementwise(layer: Elementwise, signature: KernelSignature, unit: TranslationUnit) -> str:
    row_count, column_count = layer.result_shape
    table_names = [f"constants{number}" for number in range(len(layer.constants))]
    tables = [
        unit.declare_table(name, np.ravel(values), f"Argument {number} of {layer.function.name}")
        for number, (name, values) in enumerate(
            zip(table_names, layer.constants, strict=True), len(signature.arrays) + 1
        )
    ]

    def format_element(array: str, shape: tuple[int, ...], column: str) -> str:
        row = format_index(0, ("row", row_count, shape[1] if shape[0] > 1 else 0))
        if shape[1] == 1 or row == "0":
            return f"{array}[{row if shape[1] == 1 else column}]"
        return f"{array}[({row}) + ({column})]"

    def format_columns(columns: list[str]) -> list[str]:
        # All loads precede the stores, which the compiler must assume to change the operands.
        names = [*signature.arrays, *table_names]
        lines, stores = [], []
        for number, column in enumerate(columns):
            shapes = layer.argument_shapes
            arguments = (format_element(n, s, column) for n, s in zip(names, shapes, strict=True))
            lines.append(f"const {c_type} y{number} = {function}({', '.join(arguments)});")
            stores.append(f"{format_element('out', layer.result_shape, column)} = y{number};")
        return lines + stores

    function, c_type = (
        define_function(unit, layer.function),
        unit.dialect.format_type(layer.result_type),
    )
    is_cheap = len(layer.function.nodes) <= _MAX_UNROLLED_NODES and all(
        node.op != "call" for node in layer.function.nodes
    )
    lines = format_unrolled_loop(
        unit.dialect, column_count, get_unroll_factor(unit) if is_cheap else 1, format_columns
    )
    lines = format_loop(unit.dialect, "row", row_count, lines) if row_count > 1 else lines
    comment = f"Elementwise {layer.function.name} of {row_count} x {column_count} values."
    return format_kernel(comment, signature, [*tables, *lines])


def emit_pooling(layer: Pooling, signature: KernelSignature, unit: TranslationUnit) -> str:
    (array,), window, channel_count = signature.arrays, layer.window, layer.channel_count
    type_, tap_stride = layer.element_type, window.dilation * channel_count
    channel = ("channel", channel_count, 1)

    def format_tap(tap: str) -> str:
        """`tap` is an index expression that counts from the second tap."""
        return f"v[{tap}]" if tap_stride == 1 else f"v[({tap}) * {tap_stride}U]"

    def combine_tap(tap: str) -> list[str]:
        if layer.reduction == "sum":
            return [create_addition_formatter(unit, type_)("result", tap)]
        condition = f"{tap} > result"
        if type_.is_float:
            condition = f"({condition}) || {unit.define_helper('isnan', type_)}({tap})"
        return [f"if ({condition}) {{", f"    result = {tap};", "}"]

    def combine_taps(taps: list[str]) -> list[str]:
        return [line for tap in taps for line in combine_tap(format_tap(tap))]

    position = ("position", window.output_length, window.stride * channel_count)
    lines = [
        f"{unit.dialect.format_type(type_)} result = {array}[{format_index(0, position, channel)}];"
    ]
    if window.width > 1:
        second_tap = format_index(tap_stride, position, channel)
        lines.append(f"const {unit.dialect.format_type(type_)} *const v = &{array}[{second_tap}];")
        lines += format_unrolled_loop(
            unit.dialect, window.width - 1, get_unroll_factor(unit), combine_taps
        )
    result_index = format_index(0, ("position", window.output_length, channel_count), channel)
    lines.append(f"out[{result_index}] = result;")
    for variable, count in (("channel", channel_count), ("position", window.output_length)):
        lines = format_loop(unit.dialect, variable, count, lines) if count > 1 else lines
    comment = f"The {layer.reduction} of each of {channel_count} channels over {window.width} taps."
    return format_kernel(comment, signature, lines)


@dataclass(frozen=True)
class CopyNest:
    """A loop nest that copies elements. Each loop is (count, destination step, source step)."""

    destination: int
    source: int
    loops: tuple[tuple[int, int, int], ...] = ()


def emit_gather(layer: Gather, signature: KernelSignature, unit: TranslationUnit) -> str:
    indices = layer.indices.ravel()
    starts = np.cumsum([0, *layer.source_sizes])
    tables, lines = [], []
    for array, start, end in zip(signature.arrays, starts, starts[1:], strict=False):
        destinations = np.flatnonzero((start <= indices) & (indices < end))
        sources = indices[destinations] - start
        nests = _find_copy_nests(destinations, sources)
        if not nests:
            lines.append(f"(void){array};")
        elif len(nests) <= _MAX_COPY_LOOPS:
            lines += [line for nest in nests for line in _format_copy_nest(nest, array, unit)]
        else:
            for role, values in (("destination", destinations), ("source", sources)):
                description = f"The {role} index of each element copied from {array}"
                name = f"{array}_{role}"
                tables.append(unit.declare_table(name, narrow_unsigned(values), description))
            copy = f"out[{array}_destination[i]] = {array}[{array}_source[i]];"
            lines += format_counted_loop(unit.dialect, "i", len(sources), [copy])
    shape = " x ".join(map(str, layer.result_shape))
    return format_kernel(f"Rearranges values into an array of {shape}.", signature, tables + lines)


def _find_copy_nests(destinations: Array, sources: Array) -> list[CopyNest]:
    nests = list(map(CopyNest, destinations.tolist(), sources.tolist(), strict=True))
    for _ in range(2):
        nests = _merge_evenly_spaced(nests)
    return nests


def _merge_evenly_spaced(nests: list[CopyNest]) -> list[CopyNest]:
    """Merge each run of equal nests at constant ascending steps by adding an outer loop."""
    merged, start = [], 0
    while start < len(nests):
        first, second = nests[start], nests[min(start + 1, len(nests) - 1)]
        steps = (second.destination - first.destination, second.source - first.source)
        count = 1
        while (
            steps[1] >= 0
            and start + count < len(nests)
            and nests[start + count]
            == CopyNest(
                first.destination + count * steps[0], first.source + count * steps[1], first.loops
            )
        ):
            count += 1
        merged.append(replace(first, loops=(*first.loops, (count, *steps))) if count > 1 else first)
        start += count
    return merged


def _format_copy_nest(nest: CopyNest, array: str, unit: TranslationUnit) -> list[str]:
    loops = list(zip("ij", nest.loops, strict=False))
    destination = format_index(nest.destination, *((v, n, step) for v, (n, step, _) in loops))
    source = format_index(nest.source, *((v, n, step) for v, (n, _, step) in loops))
    lines = [f"out[{destination}] = {array}[{source}];"]
    for variable, (count, _, _) in loops:
        lines = format_loop(unit.dialect, variable, count, lines)
    return lines
