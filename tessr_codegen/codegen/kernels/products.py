"""The floating-point multiply-add loops that dense layers and convolutions share.

The results are computed in tiles of positions by units, whose sums stay in registers. Each sum adds
its terms in the layer's order, so every tiling gives the same bits.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from tessr_codegen.codegen.c_printer import define_function
from tessr_codegen.codegen.kernels.distances import create_addition_formatter
from tessr_codegen.codegen.kernels.loops import format_index, format_loop, indent_lines
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.cores.catalog import CORES, find_core
from tessr_codegen.ir.node import Function
from tessr_codegen.ir.types import Array, Type

# A Cortex-M has 32 float registers: the sums, one batch of weights or products, and the operands.
_MAX_SUMS = 16
_MAX_BATCH = 14
_MAX_SHARED_BATCH = 6
_MAX_TILE_UNITS = 4
"""With several positions, which share each weight that is loaded."""
_PRODUCTS_PER_ITERATION = 128
_MIN_SKIPPED_PRODUCTS = 4


@dataclass(frozen=True)
class Segment:
    """`run_count` runs of `length` consecutive operands in `array`, `run_stride` apart."""

    array: str
    length: int
    run_count: int = 1
    run_stride: int = 0


@dataclass(frozen=True, eq=False)
class ProductLayout:
    weights: Array
    """Shape (terms, units). The terms are the operands of `segments`, in order."""
    initial_sums: Array
    activation: Function | None
    segments: tuple[Segment, ...]
    position_count: int = 1
    position_stride: int = 0
    group_count: int = 1
    """Each group of units reads its own operands, one segment length after the previous one's."""
    often_zero: bool = False


@dataclass(frozen=True)
class Blocks:
    """`count` consecutive blocks of `size` units or positions, starting at `first`."""

    first: int
    count: int
    size: int


class Product(NamedTuple):
    """`total += w[weight] * v[operand]`."""

    total: str
    weight: int
    operand: int


def emit_products(layout: ProductLayout, unit: TranslationUnit) -> list[str]:
    """Return the statements that compute every result of `layout` into `out`."""
    units_per_group = len(layout.initial_sums) // layout.group_count
    max_sums = 1 if unit.options.optimize == "size" else _MAX_SUMS
    max_units = min(max_sums, max(_MAX_TILE_UNITS, max_sums // layout.position_count))
    tables, lines = [], []
    for number, units in enumerate(_split_evenly(units_per_group, max_units)):
        tables += _declare_tables(layout, units, number, unit)
        max_positions = min(max_sums // units.size, _MAX_SUMS // 2)
        for positions in _split_evenly(layout.position_count, max_positions):
            lines += _TileWriter(layout, units, positions, unit).emit_loops(number)
    return tables + lines


def _split_evenly(total: int, max_size: int) -> list[Blocks]:
    """Split `total` items into the fewest blocks, whose sizes differ by at most 1."""
    count = -(-total // max_size)
    size, larger_count = divmod(total, count)
    first_small = larger_count * (size + 1)
    blocks = [Blocks(0, larger_count, size + 1), Blocks(first_small, count - larger_count, size)]
    return [block for block in blocks if block.count]


def _declare_tables(
    layout: ProductLayout, units: Blocks, number: int, unit: TranslationUnit
) -> list[str]:
    term_count, group_count = len(layout.weights), layout.group_count
    part = slice(units.first, units.first + units.count * units.size)
    weights = layout.weights.reshape(term_count, group_count, -1)[..., part]
    by_block = weights.reshape(term_count, -1, units.size).swapaxes(0, 1)
    biases = layout.initial_sums.reshape(group_count, -1)[:, part]
    subject = f"units {part.start} to {part.stop - 1}{' of each group' * (group_count > 1)}"
    order = f"[block of {units.size} units][input][unit]"
    return [
        unit.declare_table(
            f"weights{number}", np.ravel(by_block), f"Weights of {subject}, as {order}"
        ),
        unit.declare_table(f"bias{number}", np.ravel(biases), f"Biases of {subject}"),
    ]


class _TileWriter:
    def __init__(
        self, layout: ProductLayout, units: Blocks, positions: Blocks, unit: TranslationUnit
    ) -> None:
        self._layout, self._units, self._positions, self._unit = layout, units, positions, unit
        self._type = Type.from_dtype(layout.weights.dtype)
        self._c_type = unit.dialect.format_type(self._type)
        self._is_tuned = unit.options.optimize != "size"
        # A fixed order helps the M4F's single-issue FPU, and would hinder the M7's dual issue.
        is_m4f = find_core(unit.options.target).timing_model is CORES["cortex-m4f"].timing_model
        self._is_ordered = self._is_tuned and is_m4f and self._type is Type.F32
        self._skips_zeros = (
            layout.often_zero and self._is_tuned and units.size >= _MIN_SKIPPED_PRODUCTS
        )
        self._cells = list(product(range(positions.size), range(units.size)))

    def emit_loops(self, table_number: int) -> list[str]:
        layout, units, positions, c_type = (
            self._layout,
            self._units,
            self._positions,
            self._c_type,
        )
        unit_count = len(layout.initial_sums)

        def format_block_start(stride: int) -> str:
            group = ("group", layout.group_count, units.count * stride)
            return format_index(0, group, ("block", units.count, stride))

        first_result = format_index(
            positions.first * unit_count + units.first,
            ("tile", positions.count, positions.size * unit_count),
            ("group", layout.group_count, unit_count // layout.group_count),
            ("block", units.count, units.size),
        )
        weights = f"&weights{table_number}[{format_block_start(units.size * len(layout.weights))}]"
        lines = [
            f"const {c_type} *w = {self._format_opaque_pointer(weights)};",
            f"const {c_type} *const b = &bias{table_number}[{format_block_start(units.size)}];",
            f"{c_type} *const y = &out[{first_result}];",
            *(
                f"{c_type} {self._name_sum(p, k)} = {self._format_load(f'b[{k}]')};"
                for p, k in self._cells
            ),
        ]
        for segment in layout.segments:
            is_last = segment is layout.segments[-1]
            lines += self._emit_segment(segment, is_last)
        activation = define_function(self._unit, layout.activation) if layout.activation else ""
        for position, k in self._cells:
            total = self._name_sum(position, k)
            result = f"{activation}({total})" if activation else total
            lines.append(f"y[{position * unit_count + k}] = {result};")
        loops = {"tile": positions.count, "block": units.count, "group": layout.group_count}
        loops = {variable: count for variable, count in loops.items() if count > 1}
        for variable, count in (loops or {"block": 1}).items():
            lines = format_loop(self._unit.dialect, variable, count, lines)
        return lines

    def _format_opaque_pointer(self, pointer: str) -> str:
        if not self._is_tuned:
            return pointer
        return f"{self._unit.define_helper('opaque_table', self._type)}({pointer})"

    def _name_sum(self, position: int, k: int) -> str:
        return f"sum{position * self._units.size + k}"

    def _choose_terms_per_iteration(self, term_count: int) -> int:
        """Return a count near the limit for which the loop and the remaining terms are smallest."""
        if not self._is_tuned:
            return 1
        limit = min(_MAX_SUMS, _PRODUCTS_PER_ITERATION // len(self._cells))
        if self._positions.size > 1 or self._skips_zeros or not self._is_ordered:
            limit //= 2  # the loop's overhead matters less here
        counts = range(limit, limit * 3 // 4 - 1, -1)
        return min(counts, key=lambda count: count + term_count % count)

    def _emit_segment(self, segment: Segment, is_last: bool) -> list[str]:
        layout, positions = self._layout, self._positions
        max_terms = self._choose_terms_per_iteration(segment.length)
        run_count, offsets = segment.run_count, list(range(segment.length))
        if self._is_tuned and run_count * segment.length < 2 * max_terms:
            runs = range(run_count)
            run_count, offsets = 1, [run * segment.run_stride + i for run in runs for i in offsets]
        start = format_index(
            positions.first * layout.position_stride,
            ("tile", positions.count, positions.size * layout.position_stride),
            ("group", layout.group_count, segment.length),
            ("tap", run_count, segment.run_stride),
        )
        lines = [f"const {self._c_type} *v = &{segment.array}[{start}];"]
        iteration_count = len(offsets) // max_terms
        if iteration_count > 1:
            body = self._emit_terms(offsets[:max_terms], advances=True)
            lines += format_loop(
                self._unit.dialect, "i", iteration_count, [*body, f"v = &v[{max_terms}];"]
            )
            offsets = offsets[: len(offsets) % max_terms]
        if offsets:
            lines += self._emit_terms(offsets, advances=not is_last or run_count > 1)
        return format_loop(self._unit.dialect, "tap", run_count, lines)

    def _emit_terms(self, offsets: list[int], *, advances: bool) -> list[str]:
        """Add the terms with operands at `offsets` from `v` and weights from `w` on."""
        stride, lines = self._layout.position_stride, []
        products = [
            [
                Product(self._name_sum(p, k), number * self._units.size + k, offset + p * stride)
                for p, k in self._cells
            ]
            for number, offset in enumerate(offsets)
        ]
        if self._skips_zeros:
            zero = self._unit.format_constant(0, self._type)
            for offset, term in zip(offsets, products, strict=True):
                body = indent_lines(self._emit_batches(term))
                lines += [f"if (v[{offset}] != {zero}) {{", *body, "}"]
        else:
            lines += self._emit_batches([item for term in products for item in term])
            lines = ["{", *indent_lines(lines), "}"]
        next_weights = self._format_opaque_pointer(f"&w[{len(offsets) * self._units.size}]")
        return lines + [f"w = {next_weights};"] * advances

    def _format_load(self, element: str) -> str:
        return f"{self._define_ordered('')}({element})" if self._is_ordered else element

    def _format_product(self, item: Product) -> str:
        if self._is_ordered:
            # A barrier on a weight that several positions share would cost a copy of it.
            multiply = self._define_ordered("mul", pins_operand=self._positions.size == 1)
        else:
            multiply = self._unit.define_helper("mul", self._type)
        return f"{multiply}(w{item.weight}, v{item.operand})"

    def _format_addition(self, total: str, term: str) -> str:
        if self._is_ordered:
            return f"{total} = {self._define_ordered('add', pins_operand=True)}({total}, {term});"
        return create_addition_formatter(self._unit, self._type)(total, term)

    def _define_ordered(self, operation: str, *, pins_operand: bool = False) -> str:
        """Define the helper that computes `operation`, or loads a value, where it is written."""
        unit, context = self._unit, {"operation": operation, "pins_operand": pins_operand}
        return unit.add_definition(
            ("in_order", operation, pins_operand),
            f"{operation or 'load'}_in_order",
            lambda name: unit.render_template(
                "support/in_order.c.j2", name=name, type=Type.F32, **context
            ),
        )

    def _emit_batches(self, products: list[Product]) -> Iterator[str]:
        """Emit `products` in batches: first a batch's loads, then its products, then its sums."""
        c_type, tile_size, is_shared = self._c_type, len(self._cells), self._positions.size > 1
        # Several positions keep their weights and operands in registers, which leaves fewer free.
        max_size = _MAX_SHARED_BATCH if is_shared else _MAX_BATCH
        batch_size = -(-len(products) // -(-len(products) // max_size))
        loaded: set[tuple[str, int]] = set()
        for start in range(0, len(products), batch_size):
            end = start + batch_size
            next_products = products[start : end + -end % tile_size if is_shared else end]
            needed = {("w", item.weight) for item in next_products}
            needed |= {("v", item.operand) for item in next_products}
            for array, index in sorted(needed - loaded):
                yield f"const {c_type} {array}{index} = {self._format_load(f'{array}[{index}]')};"
            loaded |= needed
            batch = list(enumerate(products[start:end], start))
            yield from (f"const {c_type} p{k} = {self._format_product(item)};" for k, item in batch)
            yield from (self._format_addition(item.total, f"p{k}") for k, item in batch)
