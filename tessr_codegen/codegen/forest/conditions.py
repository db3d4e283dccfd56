"""Generates the C condition of each split."""

import numpy as np

from tessr_codegen.codegen.bit_comparisons import compare_with_threshold, is_below_normal_range
from tessr_codegen.codegen.forest.operand_encoding import format_key, pack_category_sets
from tessr_codegen.codegen.forest.thumb_assembly import SplitTest
from tessr_codegen.codegen.kernels.registry import KernelSignature
from tessr_codegen.codegen.literals import format_literal
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.cores.catalog import find_core
from tessr_codegen.ir.node import LookupTable
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.forest.cold_subtrees import MAX_BYTE_RANK
from tessr_codegen.transforms.forest.encoding import EncodingMode, ForestEncoding


class SplitConditions:
    """Generates split conditions and allocates the encoded operands that they read."""

    def __init__(
        self, encoding: ForestEncoding, signature: KernelSignature, unit: TranslationUnit
    ) -> None:
        self._encoding, self._signature, self._unit = encoding, signature, unit
        self._float_bits = find_core(unit.options.target).float_bits
        self.arrays: dict[str, tuple[Type, int]] = {}
        self.locations: dict[int, tuple[str, Type]] = {}
        self.positions: dict[int, int] = {}
        encoded_operands = encoding.encoded_operands
        # Sort by visit frequency: short load instructions reach only the start of an array.
        for index in sorted(
            range(len(encoded_operands)), key=lambda c: -encoded_operands[c].visits
        ):
            encoded_operand = encoded_operands[index]
            if encoded_operand.mode is not EncodingMode.DIRECT:
                cuts = encoding.splits.cuts[encoded_operand.operand]
                is_byte = encoded_operand.mode is EncodingMode.RANK and len(cuts) <= MAX_BYTE_RANK
                array, type_ = ("rank", Type.U8) if is_byte else ("key", Type.U32)
                position = self.arrays.get(array, (type_, 0))[1]
                self.arrays[array] = (type_, position + 1)
                self.positions[index] = position
                self.locations[index] = (f"{array}[{position}]", type_)
        if encoding.category_sets:
            bits, self._starts = pack_category_sets(encoding)
            self._bits = LookupTable("category sets", bits)

    def get_test(self, split: int) -> SplitTest:
        """Return the test of a threshold split whose operand is a key or a rank."""
        index = int(self._encoding.encoded_index[split])
        array = "rank" if self.locations[index][1] is Type.U8 else "key"
        return SplitTest(array, self.positions[index], int(self._encoding.limit[split]))

    def format_condition(self, split: int, left: bool, used_arrays: dict[str, Type]) -> str:
        """Return C that is true if a row takes the left branch (the right if not `left`).

        The array that the condition reads is added to `used_arrays`.
        """
        encoding = self._encoding
        encoded_index, limit = int(encoding.encoded_index[split]), int(encoding.limit[split])
        if encoded_index not in self.locations:
            return self._format_direct_condition(split, left, used_arrays)
        code, type_ = self.locations[encoded_index]
        used_arrays[code.partition("[")[0]] = type_
        if encoding.splits.is_categorical[split]:
            return f"{self._format_membership_test(limit, code)} {'!=' if left else '=='} 0U"
        return _format_limit_test(code, limit, type_, left)

    def _format_direct_condition(self, split: int, left: bool, used_arrays: dict[str, Type]) -> str:
        splits = self._encoding.splits
        operand, missing_left = splits.operand[split], bool(splits.missing_left[split])
        form, threshold = splits.key_formats[operand], splits.threshold[split]
        used_arrays[self._signature.locations[operand][0]] = form.type
        value = self._signature.format_operand(operand)
        if form.type.is_float and form.type.bits <= self._float_bits and np.isfinite(threshold):
            return format_float_condition(
                self._unit, value, form.type, threshold, missing_left, left
            )
        key = f"({format_key(self._unit, form, value, missing_left, threshold)})"
        return _format_limit_test(key, int(self._encoding.limit[split]), form.word_type, left)

    def _format_membership_test(self, index: int, rank: str) -> str:
        word = self._unit.dialect.format_type(Type.U32)
        flags = self._encoding.category_sets[index][1]
        if len(flags) <= 32:
            mask = sum(1 << int(bit) for bit in np.flatnonzero(flags))
            return f"((({word})0x{mask:X}U >> {rank}) & 1U)"
        bit = f"(({word}){rank} + {self._starts[index]}U)"
        byte = self._unit.define_helper("lookup", Type.U8, source=self._bits)
        return f"((({word}){byte}({bit} >> 3U) >> ({bit} & 7U)) & 1U)"


def format_float_condition(
    unit: TranslationUnit, value: str, type_: Type, threshold: float, missing_left: bool, left: bool
) -> str:
    """Return a floating-point test that is true for the left branch, or the right one."""
    # A comparison with NaN is false, so test for the branch that NaN does not take.
    if is_below_normal_range(threshold, type_):
        test = compare_with_threshold(unit, value, type_, threshold, greater=missing_left)
    else:
        is_finite = np.isfinite(threshold)
        limit = (format_literal if is_finite else unit.format_constant)(threshold, type_)
        test = f"{value} {'>' if missing_left else '<='} {limit}"
    return test if left != missing_left else f"!({test})"


def _format_limit_test(code: str, limit: int, type_: Type, left: bool) -> str:
    # This condition is constant; the mask avoids a compiler warning about it.
    if limit == 2**type_.bits - 1:
        return f"({code} & 0U) {'==' if left else '!='} 0U"
    return f"{code} {'<=' if left else '>'} {format_literal(limit, type_)}"
