"""Helpers shared by the kernels that store floating-point tables."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tessr_codegen.errors import InvalidRecordError, TessrError
from tessr_codegen.ir.node import Function, Kernel
from tessr_codegen.ir.types import Array, Type

# For each measure, the term computed from an operand and a stored value.
MEASURES: dict[str, Callable[[Array, Array], Array]] = {
    "product": np.multiply,
    "square": lambda operand, stored: np.square(term := operand - stored, out=term),
    "absolute": lambda operand, stored: np.abs(term := operand - stored, out=term),
}
_TERM_OPERATIONS = {"product": ("mul",), "square": ("sub", "mul"), "absolute": ("sub", "abs")}
_CHUNK_ELEMENTS = 1 << 15


@dataclass(frozen=True, eq=False)
class PointKernel(Kernel):
    """A kernel that measures its operands against stored points."""

    points: Array
    """Shape (points, operands)."""

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.result_type,) * int(self.points.shape[1])

    @property
    def result_type(self) -> Type:
        return Type.from_dtype(self.points.dtype)

    def get_example_operands(self) -> Array:
        return self.points


def validate_float_tables(*tables: tuple[Array, tuple[int, ...]]) -> None:
    """Check that each (table, shape) has that shape, one common float dtype and finite values."""
    for table, shape in tables:
        if table.shape != shape or not table.size:
            raise InvalidRecordError(
                f"a kernel table has shape {table.shape}; expected non-empty {shape}"
            )
        if table.dtype != tables[0][0].dtype or table.dtype.kind != "f":
            raise InvalidRecordError(
                f"a kernel table has dtype {table.dtype}; all must share one float dtype"
            )
        if not np.isfinite(table).all():
            raise InvalidRecordError("a fitted number is not finite")


def narrow_to_float32(table: Array) -> Array:
    if np.abs(table).max() > np.finfo(np.float32).max:
        raise TessrError("a fitted number is too large for float32; use --precision exact")
    return table.astype(np.float32)


def compute_pairwise_measure(measure: str, operands: Sequence[Array], points: Array) -> Array:
    """Return `measure` with shape (rows, points), summing its terms in operand order."""
    term = MEASURES[measure]
    columns = np.ascontiguousarray(points.T)
    total = term(operands[0][:, None], columns[0])
    for operand, column in zip(operands[1:], columns[1:], strict=True):
        total += term(operand[:, None], column)
    return total


def evaluate_in_chunks(
    compute_results: Callable[[Sequence[Array]], Array], operands: Sequence[Array], point_count: int
) -> Array:
    """Call `evaluate` on row chunks whose (rows, `point_count`) array fits the CPU cache."""
    chunk_rows = max(1, _CHUNK_ELEMENTS // point_count)
    starts = range(0, max(1, len(operands[0])), chunk_rows)
    return np.hstack(
        [
            compute_results([column[start : start + chunk_rows] for column in operands])
            for start in starts
        ]
    )


def count_measure_operations(measure: str, points: Array) -> Counter[str]:
    counts = Counter(dict.fromkeys(_TERM_OPERATIONS[measure], points.size))
    return counts + Counter(add=points.size - len(points))


def count_function_operations(function: Function | None, call_count: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    for node in function.nodes if function else ():
        if node.op == "call":
            counts += count_function_operations(node.attr, call_count)
        elif node.op not in ("const", "input", "cast", "bitcast", "select"):
            counts["compare" if node.type is Type.BOOL else node.op] += call_count
    return counts
