"""Integer arrays with a scale and an offset for each element, and conversions between formats."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Value, define_function
from tessr_codegen.ir.kernels.elementwise import Elementwise, Gather
from tessr_codegen.ir.kernels.integer_products import MAX_ACTIVATION
from tessr_codegen.ir.node import Origin
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.transforms.fixed_point.arithmetic.words import Word

MAX_SUM = 2**31 - 2**25
"""The largest magnitude of an int32 element. Scalar fixed point needs the margin."""


@dataclass(frozen=True, eq=False)
class QuantizedArray:
    """real = word * scale + offset, where `low` <= word <= `high` for any input words."""

    value: Value
    scale: Array
    offset: Array
    low: Array
    high: Array
    error: Array
    """A proven bound on each element's error against real arithmetic, or infinity."""

    @property
    def real_range(self) -> tuple[Array, Array]:
        first, last = (words * self.scale + self.offset for words in (self.low, self.high))
        return np.minimum(first, last), np.maximum(first, last)

    @property
    def properties(self) -> tuple[Array, ...]:
        return self.scale, self.offset, self.low, self.high, self.error

    @property
    def origin(self) -> Origin:
        """States the scale, or the range of the scales if the channels differ."""
        low, high = float(self.scale.min()), float(self.scale.max())
        if low == high:
            return Origin(scale=low)
        return Origin(term=f"channels with scales from {low:.9g} to {high:.9g}")

    def select_elements(self, value: Value, indices: Array | slice) -> QuantizedArray:
        """Describe `value`, which holds the elements of this array at `indices`."""
        return QuantizedArray(value, *(column[indices] for column in self.properties))


def create_uniform_array(value: Value, scale: float, low: int, high: int) -> QuantizedArray:
    properties = (scale, 0.0, low, high, np.inf)
    return QuantizedArray(value, *(np.full(value.node.size, number) for number in properties))


def compute_binary_scale(magnitude: float, limit: int = MAX_ACTIVATION) -> float:
    """Return the smallest power of two at which `magnitude` is at most `limit` words."""
    if not math.isfinite(magnitude):
        raise TessrError(
            "--precision fixed finds no finite range for a layer; narrow the ranges, or use "
            "--precision float32"
        )
    return math.ldexp(1, math.frexp(magnitude / limit)[1]) if magnitude else 1.0


def gather_elements(arrays: Sequence[QuantizedArray], indices: Array) -> QuantizedArray:
    """Return the elements at `indices` of the concatenated `arrays`. Mixed types become int16."""
    if len({array.value.type for array in arrays}) > 1:
        arrays = [narrow_to_int16(array) for array in arrays]
    values, first = [array.value for array in arrays], arrays[0].value
    if len(values) == 1 and np.array_equal(indices, np.arange(first.node.size)):
        return arrays[0]
    if all(value.node.op == "pack" for value in values):
        elements = [element for value in values for element in value.unpack()]
        result = first.builder.pack([elements[index] for index in indices.tolist()])
    else:
        sizes = tuple(value.node.size for value in values)
        result = first.builder.add_layer(Gather(indices, sizes, first.type), values)
    columns = zip(*(array.properties for array in arrays), strict=True)
    return QuantizedArray(result, *(np.concatenate(parts)[indices] for parts in columns))


def narrow_to_int16(array: QuantizedArray) -> QuantizedArray:
    if array.value.type is Type.I16:
        return array
    return align_channels(array, array.value.node.size)


def align_channels(array: QuantizedArray, channel_count: int) -> QuantizedArray:
    """Return `array` as int16, with one positive scale and one offset for each channel.

    Element `i` belongs to channel `i % channel_count`.
    """
    # The word of a padding element is 0, which suits any scale.
    is_zero = ((array.low == 0) & (array.high == 0)).reshape(-1, channel_count)
    scales, offsets = (part.reshape(-1, channel_count) for part in (array.scale, array.offset))
    scale = np.where(is_zero, 0.0, scales).max(axis=0)
    scale = np.where(is_zero.all(axis=0), 1.0, scale)
    is_aligned = (is_zero | (scales == scale)).all() and (offsets == offsets[0]).all()
    if is_aligned and (scale > 0).all() and array.value.type is Type.I16:
        return replace(array, scale=np.tile(scale, len(scales)))
    lows, highs = (part.reshape(-1, channel_count) for part in array.real_range)
    low, high = lows.min(axis=0), highs.max(axis=0)
    offset = np.where((low > 0) | (high < 0), low / 2 + high / 2, 0.0)
    scale = np.maximum(high - offset, offset - low) / (MAX_ACTIVATION - 2)
    scale = np.where(scale > 0, scale, 1.0)
    return rescale_array(array, np.tile(scale, len(scales)), np.tile(offset, len(scales)))


def rescale_array(array: QuantizedArray, scale: Array, offset: Array) -> QuantizedArray:
    """Convert `array` to int16 words of the given format, which saturate."""
    is_same = np.array_equal(array.scale, scale) and np.array_equal(array.offset, offset)
    if is_same and array.value.type is Type.I16:
        return array
    magnitude = np.maximum(np.maximum(-array.low, array.high), 1)
    input_shift = max(0, int(magnitude.max()).bit_length() - 16)
    ratio = np.where(array.low == array.high, 0.0, array.scale / scale) * 2**input_shift
    constant = np.where(array.low == array.high, array.low, (2**input_shift - 1) / 2)
    intercept = (array.offset + constant * array.scale * (array.low == array.high) - offset) / scale
    intercept += (array.low != array.high) * constant * array.scale / scale + 0.5
    largest = float(np.max(abs(ratio) * ((magnitude >> input_shift) + 1) + abs(intercept)))
    shift = min(30, -int(math.log2(compute_binary_scale(largest, MAX_SUM))))
    if shift < 0:
        raise OverflowError
    factors, biases = (np.rint(part * 2**shift).astype(np.int64) for part in (ratio, intercept))
    ends = [((end >> input_shift) * factors + biases) >> shift for end in (array.low, array.high)]
    low, high = np.minimum(*ends), np.maximum(*ends)

    def rescale_word(word: Value, factor: Value, bias: Value) -> Value:
        result = ((word.cast(Type.I32) >> input_shift) * factor + bias) >> shift
        return saturate_to_int16(Word(result, int(low.min()), int(high.max())))

    function = define_function("rescale", [array.value.type, Type.I32, Type.I32], rescale_word)
    constants = tuple(part.astype(np.int32)[None] for part in (factors, biases))
    layer = Elementwise(function, ((1, len(scale)),), constants)
    low, high = (np.clip(end, -MAX_ACTIVATION - 1, MAX_ACTIVATION) for end in (low, high))
    value = array.value.builder.add_layer(layer, [array.value])
    return QuantizedArray(value, scale, offset, low, high, np.full(len(scale), np.inf))


def saturate_to_int16(word: Word) -> Value:
    return word.clamp_to_range(-MAX_ACTIVATION - 1, MAX_ACTIVATION).value.cast(Type.I16)
