"""Construction of the branch-free search for an axis cell, shared by all precisions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.node import Origin
from tessr_codegen.ir.parameters import Parameter
from tessr_codegen.ir.types import Array, Type

_MAX_BUCKETS_PER_POINT = 8
_BUCKET_COST_IN_STEPS = 1


class BucketTable(NamedTuple):
    """Equal buckets of an axis. A bucket's arguments lie in `window` cells from its start."""

    bucket_count: int
    starts: Array
    window: int


def plan_buckets(point_count: int, find_buckets: Callable[[int], Array]) -> BucketTable | None:
    """Return the smallest table that minimizes the search steps, or None if none saves a step.

    `find_buckets(count)` returns the bucket of each point. The bucket function must be monotone.
    """
    cell_count = point_count - 1
    best, best_cost = None, (cell_count - 1).bit_length()
    for bits in range(2, (_MAX_BUCKETS_PER_POINT * point_count).bit_length()):
        buckets = find_buckets(1 << bits)
        bounds = np.searchsorted(buckets[1:-1], np.arange((1 << bits) + 1))
        window = int(np.diff(bounds).max()) + 1
        cost = _BUCKET_COST_IN_STEPS + (window - 1).bit_length()
        if cost < best_cost:
            starts = np.minimum(bounds[:-1], cell_count - window)
            starts = starts.astype(np.min_scalar_type(cell_count))
            best, best_cost = BucketTable(1 << bits, starts, window), cost
    return best


def read_parameter(builder: Builder, parameter: Parameter, index: Value | int) -> Value:
    """Return element `index` of `parameter` in row-major order; narrow integers become uint32."""
    if isinstance(index, int):
        index = builder.add_constant(index, Type.U32)
    if index.constant is not None and not parameter.is_calibratable:
        value = builder.add_constant(parameter.values.flat[int(index.constant)], parameter.type)
    else:
        value = builder.add_node("parameter", parameter.type, [index], parameter)
    return value.cast(Type.U32) if value.type.bits < 32 else value


def create_derived_table(axis: Parameter, suffix: str, values: Array, content: str) -> Parameter:
    return Parameter(f"{axis.name}_{suffix}", "table", values, description=content)


def read_bucket_start(axis: Parameter, table: BucketTable, bucket: Value) -> Value:
    content = f"the first candidate cell in each of {table.bucket_count} equal parts of {axis.name}"
    return read_parameter(
        bucket.builder, create_derived_table(axis, "starts", table.starts, content), bucket
    )


def search_cell(axis: Parameter, argument: Value, start: Value | None, window: int) -> Value:
    """Return the last of `window` cells from `start` whose first point is at most `argument`.

    The result stays in that window for any contents of `axis`, and for NaN. `argument` may be the
    bits of a float, if all points are positive.
    """
    builder = argument.builder
    index = builder.add_constant(0, Type.U32) if start is None else start
    while window > 1:
        with builder.use_origin(Origin(term=f"cell index on {axis.name}")):
            middle = index + window // 2
            point = read_parameter(builder, axis, middle).bitcast(argument.type)
            index = (point <= argument).select(middle, index)
        window -= window // 2
    return index


def blend_cells(
    table: Parameter, indices: list[Value], blend: Callable[[Value, Value, int], Value]
) -> Value:
    """Combine the corners of the cell at `indices` with `blend(first, second, axis index)`."""
    builder, index_origin = indices[0].builder, Origin(term=f"element index of {table.name}")

    def blend_neighbours(index: Value, offset: int) -> Value:
        with builder.use_origin(index_origin):
            corners = [index + (offset + k) for k in (0, 1)]
        first, second = (read_parameter(builder, table, corner) for corner in corners)
        return blend(first, second, len(indices) - 1)

    if len(indices) == 1:
        return blend_neighbours(indices[0], 0)
    row_length = table.values.shape[1]
    with builder.use_origin(index_origin):
        corner = indices[0] * row_length + indices[1]
    return blend(blend_neighbours(corner, 0), blend_neighbours(corner, row_length), 0)
