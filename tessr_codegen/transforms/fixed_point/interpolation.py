"""Fixed-point constants, curves and maps.

A table has 16-bit values and fractions if that meets its tolerance, otherwise 28-bit values and
30-bit fractions. The formats of calibratable parameters follow from their limits alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tessr_codegen.analysis.parameters import compute_max_steps, propagate_argument_errors
from tessr_codegen.errors import InvalidRecordError, TessrError
from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.node import Node, Origin
from tessr_codegen.ir.parameters import Parameter
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.fixed_point.arithmetic.affine_forms import (
    TWO,
    AffineForm,
    ScaledWord,
    compute_scale_exponent,
    round_to_format,
)
from tessr_codegen.transforms.fixed_point.arithmetic.fractions import (
    NARROW_DIVISION,
    define_wide_division,
)
from tessr_codegen.transforms.fixed_point.arithmetic.words import (
    HIGH_PRODUCT_ERROR,
    INT32_MAX,
    Word,
)
from tessr_codegen.transforms.parameters.cell_search import (
    blend_cells,
    create_derived_table,
    plan_buckets,
    read_bucket_start,
    read_parameter,
    search_cell,
)

_MAX_AXIS_WORD = 2**29
_MAX_CONSTANT_WORD = 2**30


class _Resolution(NamedTuple):
    max_value: int
    value_type: Type
    fraction_bits: int
    fraction_error: float
    """The largest error of a fraction, relative to its cell."""


_NARROW = _Resolution(2**16 - 1, Type.U16, 16, 2.0**-14)
_MEDIUM = _Resolution(2**28, Type.I32, 18, 2.0**-18)
"""Only for calibratable axes, whose division takes a step for each bit."""
_WIDE = _Resolution(2**28, Type.I32, 30, 2.0**-26)


class _Cell(NamedTuple):
    """An argument's cell on `axis`, its uint32 distance from the cell's start, and its error."""

    axis: Parameter
    start_index: Value
    distance: Value
    error: Any


class ParameterLowering:
    """Lowers the parameters of `nodes`; `get_tolerance` gives the error that a node may add."""

    def __init__(
        self, builder: Builder, nodes: Sequence[Node], get_tolerance: Callable[[int], float]
    ) -> None:
        self._builder = builder
        self._tolerances: dict[Parameter, float] = {}
        for index, node in enumerate(nodes):
            if node.op == "interpolate":
                previous = self._tolerances.get(node.attr, math.inf)
                self._tolerances[node.attr] = min(previous, get_tolerance(index))
        self._stored: dict[Parameter, Parameter] = {}
        self._cells: dict[tuple[Parameter, ScaledWord], _Cell] = {}
        self._fractions: dict[tuple[Parameter, ScaledWord, _Resolution], Value] = {}

    def lower_constant(self, parameter: Parameter) -> AffineForm:
        stored = self._store_without_offset(parameter, _MAX_CONSTANT_WORD)
        value = self._builder.add_node("parameter", Type.I32, attr=stored)
        word = Word(value, *stored.stored_limits)
        return AffineForm.from_word(word, Fraction(stored.scale), error=stored.scale)

    def lower_interpolation(self, table: Parameter, arguments: Sequence[ScaledWord]) -> AffineForm:
        narrower_resolutions = (_NARROW, _MEDIUM) if table.axes[0].is_calibratable else (_NARROW,)
        tolerance = self._tolerances[table]
        resolution = next(
            (r for r in narrower_resolutions if _estimate_error(table, r) <= tolerance), _WIDE
        )
        keys = list(zip(table.axes, arguments, strict=True))
        cells, fractions = zip(
            *(self._locate_argument(*key, resolution) for key in keys), strict=True
        )
        stored = self._store_table(table, resolution)
        low, high = stored.stored_limits
        indices, scale = [cell.start_index for cell in cells], Fraction(stored.scale)
        if resolution is _NARROW:
            value = blend_cells(stored, indices, partial(_blend_narrow, fractions))
            word, scale = Word((value >> 2).cast(Type.I32), low << 14, high << 14), scale / 2**14
        else:
            value = blend_cells(stored, indices, partial(_blend_wide, fractions))
            word = Word(value, low - 2 * HIGH_PRODUCT_ERROR, high)
        error = _estimate_error(table, resolution) + propagate_argument_errors(
            table, [cell.error for cell in cells]
        )
        return AffineForm.from_word(word, scale, Fraction(stored.offset), error)

    def _store_without_offset(self, parameter: Parameter, max_word: int) -> Parameter:
        if parameter not in self._stored:
            magnitude = Fraction(max(map(abs, parameter.value_range)))
            scale = TWO ** compute_scale_exponent(magnitude, max_word)
            self._stored[parameter] = _quantize_parameter(parameter, scale, Fraction(0), Type.I32)
        return self._stored[parameter]

    def _store_table(self, table: Parameter, resolution: _Resolution) -> Parameter:
        if table not in self._stored:
            axes = tuple(self._stored.get(axis, axis) for axis in table.axes)
            self._stored[table] = _quantize_parameter(
                replace(table, axes=axes), *_select_format(table, resolution), resolution.value_type
            )
        return self._stored[table]

    def _locate_argument(
        self, axis: Parameter, argument: ScaledWord, resolution: _Resolution
    ) -> tuple[_Cell, Value]:
        with self._builder.use_origin(Origin(term=f"position on {axis.name}")):
            if (axis, argument) not in self._cells:
                search = (
                    self._search_calibratable if axis.is_calibratable else self._search_constant
                )
                self._cells[axis, argument] = search(axis, argument)
            cell, key = self._cells[axis, argument], (axis, argument, resolution)
            if key not in self._fractions:
                with self._builder.use_origin(Origin(term=f"fraction of the cell on {axis.name}")):
                    fraction = _build_fraction(cell, resolution)
                bits = (_NARROW if resolution is _NARROW else _WIDE).fraction_bits
                self._fractions[key] = fraction.add_origin(Origin(scale=2.0**-bits))
        return cell, self._fractions[key]

    def _search_constant(self, axis: Parameter, argument: ScaledWord) -> _Cell:
        """Express the points in the argument's own steps, so that it needs at most a shift."""
        word, scale, offset = argument.word, argument.scale, argument.offset
        if scale < 0:
            word, scale = Word.from_constant(self._builder, 0) - word, -scale
        positions = [(Fraction(point) - offset) / scale for point in axis.physical_values.tolist()]
        max_bits = -compute_scale_exponent(positions[-1] - positions[0] + 2, _MAX_AXIS_WORD)
        bits = next(
            (n for n in range(max_bits) if all((p * 2**n).denominator == 1 for p in positions)),
            max_bits,
        )
        if bits < 0:
            word, scale, positions = (
                word >> -bits,
                scale * 2**-bits,
                [p * TWO**bits for p in positions],
            )
        error, bits = argument.error + float(scale) * (bits < 0), max(bits, 0)
        origin, end = math.floor(positions[0]), math.ceil(positions[-1])
        points = [round((position - origin) * 2**bits) for position in positions]
        step = scale / 2**bits
        error = error + float(
            max(abs(p - (q - origin) * 2**bits) for p, q in zip(points, positions, strict=True))
            * step
        )
        if word.high <= origin or word.low >= end:  # the argument never leaves one end
            word = Word.from_constant(self._builder, points[0 if word.high <= origin else -1])
        else:
            word = word.clamp_to_range(origin, end)
            # The subtraction wraps, since `origin` itself may be outside int32.
            shifted = word.value.cast(Type.U32) - origin % 2**32 << bits
            word = Word(
                shifted.cast(Type.I32), word.low - origin << bits, word.high - origin << bits
            )
        position = word.clamp_to_range(points[0], points[-1]).value.cast(Type.U32)
        words = np.array(points, np.min_scalar_type(points[-1]))
        with _report_storage_errors():
            stored = replace(
                axis,
                values=words,
                limits=None,
                scale=float(step),
                offset=float(offset + origin * scale),
            )

        def count_bucket_bits(count: int) -> int:
            return int(points[-1] // count).bit_length()

        table = plan_buckets(len(points), lambda n: np.array(points) >> count_bucket_bits(n))
        start, window = None, len(points) - 1
        if table is not None:
            start = read_bucket_start(
                stored, table, position >> count_bucket_bits(table.bucket_count)
            )
            window = table.window
        index = search_cell(stored, position, start, window)
        return _Cell(stored, index, position - read_parameter(self._builder, stored, index), error)

    def _search_calibratable(self, axis: Parameter, argument: ScaledWord) -> _Cell:
        builder, stored = self._builder, self._store_without_offset(axis, _MAX_AXIS_WORD)
        low, high = argument.get_word_range(*map(Fraction, axis.value_range))
        limited = replace(argument, word=argument.word.clamp_to_range(low - 1, high + 1))
        scaled = _rescale_argument(builder, limited, axis, Fraction(stored.scale))
        first, last = (read_parameter(builder, stored, k) for k in (0, stored.values.size - 1))
        value = scaled.word.value
        position = (value < first).select(first, (value > last).select(last, value))
        index = search_cell(stored, position, None, stored.values.size - 1)
        start = read_parameter(builder, stored, index)
        distance = position.cast(Type.U32) - start.cast(Type.U32)
        return _Cell(stored, index, distance, scaled.error + stored.scale)


def _rescale_argument(
    builder: Builder, argument: ScaledWord, axis: Parameter, scale: Fraction
) -> ScaledWord:
    """Convert `argument`, constant or within a step of the limits of `axis`, to `scale`."""
    word = argument.word
    if word.low == word.high:
        held = min(
            max(argument.bounds[0], Fraction(axis.value_range[0])), Fraction(axis.value_range[1])
        )
        constant = Word.from_constant(builder, round(held / scale))
        return ScaledWord(constant, scale, Fraction(0), argument.error + float(scale))
    centred = argument.change_offset(argument.offset + argument.scale * word.low)
    return round_to_format(builder, centred.form, scale, Fraction(0), 0.0)


def _select_format(table: Parameter, resolution: _Resolution) -> tuple[Fraction, Fraction]:
    """Return the finest power-of-two scale, and an offset, that keep all words non-negative."""
    low, high = map(Fraction, table.value_range)
    span = max(high - low, max(-low, high) / 2**20)  # keeps the offset exact in float64
    scale = TWO ** compute_scale_exponent(span, resolution.max_value - 2)
    return scale, math.floor(low / scale) * scale


def _estimate_error(table: Parameter, resolution: _Resolution) -> float:
    """Bound the error of the stored values, the fractions and the blends, for exact arguments."""
    scale, dimensions = float(_select_format(table, resolution)[0]), len(table.axes)
    blend_steps = (
        dimensions - 1 + 2.0**-14 if resolution is _NARROW else HIGH_PRODUCT_ERROR * dimensions
    )
    storage_steps = 1.0 if table.is_calibratable else 0.5
    steps = sum(float(compute_max_steps(table, k).max()) + 2 * scale for k in range(dimensions))
    return (scale * (storage_steps + blend_steps) + resolution.fraction_error * steps) * (1 + 1e-9)


def _quantize_parameter(
    parameter: Parameter, scale: Fraction, offset: Fraction, type_: Type
) -> Parameter:
    limited = parameter if parameter.is_calibratable else replace(parameter, limits=None)
    with _report_storage_errors():
        return limited.store_as(type_, float(scale), float(offset))


@contextmanager
def _report_storage_errors() -> Iterator[None]:
    try:
        yield
    except InvalidRecordError as error:
        raise TessrError(f"--precision fixed has 32 bits for each value, and {error}") from None


def _build_fraction(cell: _Cell, resolution: _Resolution) -> Value:
    """Return the uint32 fraction of the cell, in units of 2**-16 if narrow, else of 2**-30."""
    builder, axis = cell.start_index.builder, cell.axis
    if axis.is_calibratable:
        start, end = (
            read_parameter(builder, axis, cell.start_index + k).cast(Type.U32) for k in (0, 1)
        )
        divide = (
            NARROW_DIVISION
            if resolution is _NARROW
            else define_wide_division(resolution.fraction_bits)
        )
        return builder.add_call(divide, cell.distance, end - start)

    def read_by_cell(suffix: str, values: list[int], dtype: type, content: str) -> Value:
        if len(set(values)) == 1:
            return builder.add_constant(values[0], Type.U32)
        table = create_derived_table(axis, suffix, np.array(values, dtype), content)
        return read_parameter(builder, table, cell.start_index)

    widths = np.diff(axis.values.astype(np.int64)).tolist()
    if resolution is _NARROW:
        shifts = [max(width.bit_length() - 16, 0) for width in widths]
        factors = [(2**32 - 1) // (w >> s) for w, s in zip(widths, shifts, strict=True)]
    else:
        shifts = [31 - width.bit_length() for width in widths]
        factors = [min(2**61 // (w << s), INT32_MAX) for w, s in zip(widths, shifts, strict=True)]
    shift = read_by_cell("shifts", shifts, np.uint8, "the shift that normalizes each cell's width")
    factor = read_by_cell("reciprocals", factors, np.uint32, "the scaled reciprocal of each width")
    if resolution is _NARROW:
        return (cell.distance >> shift) * factor >> 16
    first, second = (Word(v.cast(Type.I32), 0, INT32_MAX) for v in (cell.distance << shift, factor))
    return first.multiply_high(second).value.cast(Type.U32) << 1


def _blend_narrow(
    fractions: Sequence[Value], first: Value, second: Value, axis_index: int
) -> Value:
    """The result has 16 more bits on axis 0. It fits a uint32, so wraparound of a step cancels."""
    blended = (first << 16) + (second - first) * fractions[axis_index]
    return blended >> 16 if axis_index else blended


def _blend_wide(fractions: Sequence[Value], first: Value, second: Value, axis_index: int) -> Value:
    max_difference = _WIDE.max_value + HIGH_PRODUCT_ERROR
    difference = Word(second - first, -max_difference, max_difference)
    fraction = Word(fractions[axis_index].cast(Type.I32), 0, 2**_WIDE.fraction_bits)
    return first + (difference * 4).multiply_high(fraction).value
