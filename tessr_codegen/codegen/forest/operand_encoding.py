"""Generates the C that encodes a forest's operands as keys and ranks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from tessr_codegen.codegen.forest.comments import format_described_table
from tessr_codegen.codegen.kernels.registry import KernelSignature
from tessr_codegen.codegen.literals import escape_comment, format_literal
from tessr_codegen.codegen.translation_unit import TranslationUnit, narrow_unsigned
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.transforms.forest.encoding import EncodedOperand, EncodingMode, ForestEncoding
from tessr_codegen.transforms.forest.keys import KeyFormat

_GRID_CODE_BYTES = 48


def format_key(
    unit: TranslationUnit,
    form: KeyFormat,
    operand: str,
    missing_left: bool,
    thresholds: Array | None = None,
) -> str:
    """Return C for the key of `operand`; with `thresholds`, it is valid only against those."""
    if form.type.is_float and missing_left and thresholds is not None and (thresholds >= 0).all():
        # The order among negative values does not matter here.
        ordered = unit.format_bitcast(operand, form.type, form.word_type)
    else:
        ordered = f"{unit.define_helper('ordered', form.type)}({operand})"
    offset = form.compute_offset(missing_left)
    return f"{ordered} + {format_literal(offset, form.word_type)}" if offset else ordered


def emit_unrolled_encoding(
    encoding: ForestEncoding,
    signature: KernelSignature,
    unit: TranslationUnit,
    locations: dict[int, tuple[str, Type]],
) -> list[str]:
    """Return unrolled statements that store each encoded operand at its entry in `locations`."""
    lines = []
    for operand, group in groupby(
        sorted(locations), lambda c: encoding.encoded_operands[c].operand
    ):
        stores = [(encoding.encoded_operands[encoded], *locations[encoded]) for encoded in group]
        value = signature.format_operand(operand)
        form = encoding.splits.key_formats[operand]
        if encoding.modes[operand] is EncodingMode.KEY:
            split_indices = encoding.splits.indices_by_operand[operand]
            cuts = encoding.splits.threshold[
                split_indices[encoding.splits.missing_left[split_indices]]
            ]
            lines += [
                f"{location} = {format_key(unit, form, value, encoded.missing_rank == 0, cuts)};"
                for encoded, location, _ in stores
            ]
        else:
            lines += _emit_rank_search(encoding, unit, value, stores)
    return lines


def _emit_rank_search(
    encoding: ForestEncoding,
    unit: TranslationUnit,
    value: str,
    stores: list[tuple[EncodedOperand, str, Type]],
) -> list[str]:
    operand = stores[0][0].operand
    form, cuts = encoding.splits.key_formats[operand], encoding.splits.cuts[operand]
    # The key already orders a missing value first or last; any other rank needs a test.
    left = stores[0][0].missing_rank != len(cuts) or bool(np.isnan(cuts[0]))
    default_rank = 0 if left else len(cuts)
    uses_default_rank = all(encoded.missing_rank == default_rank for encoded, _, _ in stores)
    keys = encoding.compute_cut_keys(operand, left)
    steps, remaining = [], len(keys) + 1
    while remaining > 1:
        steps.append(remaining // 2)
        remaining -= steps[-1]
    tables = {"cuts": keys}
    if form.word_type is Type.U64:
        tables = {"cuts": (keys >> 32).astype(np.uint32), "low_words": keys.astype(np.uint32)}
        # This padding element is read, but the rank check discards it.
        tables["cuts"] = np.append(tables["cuts"], np.uint32(0))
    search = unit.add_definition(
        ("rank", keys.tobytes(), form.word_type),
        "rank",
        lambda name: unit.render_template(
            "forest/rank.c.j2",
            name=name,
            word=form.word_type,
            tables=tables,
            steps=steps,
            count=len(keys),
        ),
    )
    key = format_key(unit, form, value, left, cuts if uses_default_rank else None)
    lines = [
        f"const {unit.dialect.format_type(form.word_type)} key{operand} = {key};",
        f"const {unit.dialect.format_type(Type.U32)} rank{operand} = {search}(key{operand});",
    ]
    for encoded, location, type_ in stores:
        rank = f"rank{operand}"
        rank = rank if type_ is Type.U32 else unit.dialect.format_cast(type_, rank)
        if encoded.missing_rank != default_rank:
            is_missing = f"key{operand} < {format_literal(form.missing_count, form.word_type)}"
            rank = f"({is_missing}) ? {encoded.missing_rank}U : {rank}"
        lines.append(f"{location} = {rank};")
    return lines


@dataclass(frozen=True)
class LoopedRanks:
    """Rank computation with one loop per operand array, which is smaller than unrolled code."""

    text: str
    slots: Array
    """The index of each encoded operand in `code[]`."""
    count: int
    type: Type


def emit_looped_ranks(
    encoding: ForestEncoding, signature: KernelSignature, unit: TranslationUnit
) -> LoopedRanks:
    encoded_operands = encoding.encoded_operands
    last = {encoded.operand: encoded for encoded in encoded_operands}
    operands = sorted(last, key=lambda operand: signature.locations[operand])
    stride = 2 if len(encoded_operands) > len(operands) else 1
    slot = {operand: stride * index for index, operand in enumerate(operands)}
    slots = np.array([slot[c.operand] + (c is not last[c.operand]) for c in encoded_operands])
    type_ = Type.from_dtype(
        narrow_unsigned([len(encoding.splits.cuts[operand]) for operand in operands]).dtype
    )
    texts = []
    for array, group in groupby(operands, lambda operand: signature.locations[operand][0]):
        members = list(group)
        form = encoding.splits.key_formats[members[0]]
        cuts = [encoding.compute_cut_keys(operand) for operand in members]
        names = [escape_comment(encoding.splits.forest.signals[o].name) for o in members]
        columns = {
            "position": IndexTable(
                unit,
                "positions",
                [signature.locations[o][1] for o in members],
                f"The index in {array}[] of each ranked signal.",
                names,
            ),
            "count": IndexTable(
                unit,
                "counts",
                [len(cut_keys) for cut_keys in cuts],
                "The number of cut points of each signal.",
                names,
            ),
            "missing_at": IndexTable(
                unit,
                "missing_ranks",
                [last[o].missing_rank for o in members],
                "The rank of each signal when it is missing.",
                names,
            ),
        }
        first_keys, shifts, offsets = _express_on_grids(cuts)
        grid_bytes = _GRID_CODE_BYTES + 5 * len(cuts) + offsets.nbytes
        has_grids = form.word_type is Type.U32 and grid_bytes < 4 * len(offsets)
        grid_tables = [
            format_described_table(unit, name, values, description, names)
            for name, values, description in (
                ("first_keys", first_keys, "The key of each signal's first cut point."),
                ("shifts", shifts, "Each signal's cut points are multiples of 2^shift keys apart."),
            )
            if has_grids
        ]
        texts.append(
            unit.render_template(
                "forest/looped_ranks.c.j2",
                operands=len(members),
                key=format_key(
                    unit, form, f"{array}[{columns['position'].format_element('i')}]", True
                ),
                cuts=offsets if has_grids else np.concatenate(cuts),
                grid_tables=grid_tables,
                first=slot[members[0]],
                stride=stride,
                form=form,
                type=type_,
                **columns,
            )
        )
    return LoopedRanks("".join(texts).rstrip(), slots, stride * len(operands), type_)


def _express_on_grids(cuts: Sequence[Array]) -> tuple[Array, Array, Array]:
    """Return the first key and a shift for each of `cuts`, and all shifted offsets from it."""
    differences = [keys - keys[0] for keys in cuts]
    shifts = [count_common_trailing_zeros(values) for values in differences]
    offsets = [values >> shift for values, shift in zip(differences, shifts, strict=True)]
    return (
        np.array([keys[0] for keys in cuts]),
        np.array(shifts, np.uint8),
        narrow_unsigned(np.concatenate(offsets)),
    )


def count_common_trailing_zeros(values: Array) -> int:
    """Return the number of low bits that are zero in all integer `values`; 0 for floats."""
    if values.dtype.kind == "f":
        return 0
    bits = int(np.bitwise_or.reduce(values, axis=None))
    return max((bits & -bits).bit_length() - 1, 0)


def pack_category_sets(encoding: ForestEncoding) -> tuple[Array, Array]:
    """Return the packed membership flags of all categorical splits, and each one's bit offset."""
    flags = [members for _, members in encoding.category_sets]
    starts = np.cumsum([0] + [len(members) for members in flags[:-1]])
    return np.packbits(np.concatenate(flags), bitorder="little"), starts


def emit_category_codes(
    encoding: ForestEncoding, unit: TranslationUnit, slots: Array, first: int, type_: Type
) -> str:
    """Return a loop that stores one code per categorical split, starting at `code[first]`."""
    if not encoding.category_sets:
        return ""
    bits, starts = pack_category_sets(encoding)
    return unit.render_template(
        "forest/set_codes.c.j2",
        bits=bits,
        start=IndexTable(unit, "starts", starts, "The offset in members[] of each set, in bits."),
        source=IndexTable(
            unit,
            "sources",
            [slots[encoded] for encoded, _ in encoding.category_sets],
            "The index in code[] of the rank that each set tests.",
        ),
        count=len(starts),
        first=first,
        type=type_,
    ).rstrip()


class IndexTable:
    """An unsigned C table of the narrowest type, omitted if it is constant or equals its index."""

    def __init__(
        self,
        unit: TranslationUnit,
        name: str,
        values: Array | list[int],
        description: str,
        row_comments: Iterable[str] | None = None,
    ) -> None:
        self._unit, self._description, self._row_comments = unit, description, row_comments
        self.name, self.values = name, narrow_unsigned(values)
        self._is_constant = bool((self.values == self.values[0]).all())
        self._is_index = np.array_equal(self.values, np.arange(len(self.values)))

    @cached_property
    def definition(self) -> str:
        if self._is_constant or self._is_index:
            return ""
        return format_described_table(
            self._unit, self.name, self.values, self._description, self._row_comments
        )

    def format_element(self, index: str) -> str:
        if self._is_constant:
            return f"{self.values[0]}U"
        if self._is_index:
            return index
        return self._unit.dialect.format_cast(Type.U32, f"{self.name}[{index}]")
