"""OneHotEncoder and OrdinalEncoder, and the SimpleImputer that fills in text before them."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise
from numbers import Real
from operator import or_
from typing import Any

import numpy as np
import pandas as pd

from tessr_codegen.errors import TessrError
from tessr_codegen.importers.sklearn.categories import CategoricalColumn
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.node import LookupTable
from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.ir.vectors import ExpectedOutput
from tessr_codegen.modeling import layers
from tessr_codegen.modeling.categories import (
    NONE_IS_NAN_NOTE,
    UNKNOWN_LABEL,
    CategoryTable,
    add_unknown_label,
    create_category_table,
    decode_rows,
    encode_label,
    uses_codes,
)
from tessr_codegen.modeling.model import Model, Results
from tessr_codegen.modeling.oracles.composable import ComposableOracle, ExpectedOutputs

_MAX_CATEGORY_COUNT = 4_000
# Up to this many comparisons are smaller than a table.
_MAX_COMPARISON_COUNT = 3
_UNKNOWN_IS_NAN_NOTE = (
    'An encoder with handle_unknown="error" turns a category that it never saw into NaN; '
    "scikit-learn raises an error."
)


def import_encoder(step: Any) -> Model:
    """Tabulate `transform` for every category, which covers `drop` and infrequent categories."""
    category_count = sum(map(len, step.categories_))
    layers.check_parameter_count("the encoder's category list", category_count, _MAX_CATEGORY_COUNT)
    dtype = np.dtype(step.dtype)
    if dtype.kind not in "biu" and dtype not in (np.float32, np.float64):
        raise TessrError(f"dtype={dtype} is not supported; use integers, float32 or float64")
    output_type = Type.F32 if dtype == np.float32 else Type.F64
    columns = [CategoricalColumn(categories) for categories in step.categories_]
    inputs = tuple(
        replace(signal, categories=create_category_table(column.labels, has_unknown=True))
        for signal, column in zip(layers.get_input_signals(step), columns, strict=True)
    )
    # A column that holds both None and NaN has NaN last.
    missing_values = [c[-1] if pd.isna(c[-1]) else np.nan for c in step.categories_]
    refuses_unknown = step.handle_unknown == "error"

    def encode_rows(rows: Array) -> tuple[Array, Array]:
        """Return `transform(rows)`, and a flag for each cell that it refuses."""
        is_refused = np.isinf(rows)
        frame = decode_rows(rows, inputs, getattr(step, "feature_names_in_", None))
        for index, (column, categories) in enumerate(zip(columns, step.categories_, strict=True)):
            is_missing = np.isnan(rows[:, index])
            is_known = np.isin(rows[:, index], column.numbers)
            is_known |= is_missing & pd.isna(categories[-1])
            is_refused[:, index] |= ~is_known & refuses_unknown
            cells = frame.iloc[:, index].to_numpy(object, copy=True)
            cells[is_missing], cells[is_refused[:, index]] = missing_values[index], categories[0]
            cell_type = object if categories.dtype.kind in "OU" else np.float64
            frame.isetitem(index, pd.Series(cells, dtype=cell_type))
        with warnings.catch_warnings(action="ignore"):  # about unknown categories
            encoded = layers.to_dense_array(step.transform(frame))
        return encoded.astype(output_type.dtype), is_refused

    widths = getattr(step, "_n_features_outs", [1] * len(columns))
    output_ranges = list(pairwise(accumulate(widths, initial=0)))
    numbers = [_list_numbers_by_code(c, s) for c, s in zip(columns, inputs, strict=True)]
    row_count = max(map(len, numbers))
    encoded, is_refused = encode_rows(np.column_stack([np.resize(n, row_count) for n in numbers]))
    encoded[np.repeat(is_refused, widths, axis=1)] = np.nan

    def build_results(values: Sequence[Value]) -> Results:
        outputs = []
        for index, (column, value) in enumerate(zip(columns, values, strict=True)):
            table = encoded[: len(numbers[index]), slice(*output_ranges[index])]
            code = column.build_code(value)
            if np.array_equal(table[-1], table[-2], equal_nan=True):
                table = table[:-1]
            else:
                code = value.apply("isnan").select(column.unknown_code + 1, code)
            outputs += [_build_lookup(code, output, output_type) for output in table.T]
        return {"predict": outputs}

    def compute_expected(operand: ExpectedOutput) -> ExpectedOutputs:
        values, is_refused = encode_rows(operand.values)
        is_uncertain = np.repeat(is_refused | (operand.tolerance > 0), widths, axis=1)
        return {"predict": ExpectedOutput(values, np.where(is_uncertain, np.inf, 0.0))}

    notes = [_UNKNOWN_IS_NAN_NOTE] if refuses_unknown else []
    if not all(isinstance(missing_value, Real) for missing_value in missing_values):
        notes.append(NONE_IS_NAN_NOTE)
    metadata = {"notes": tuple(notes)}
    return Model(
        type(step).__name__,
        inputs,
        Type.F64,
        build_results,
        ComposableOracle(compute_expected),
        metadata=metadata,
    )


def _list_numbers_by_code(column: CategoricalColumn, signal: Signal) -> Array:
    """Return an input number for each code, up to the unknown code, and then NaN."""
    numbers = np.full(column.unknown_code + 2, dict(signal.categories)[UNKNOWN_LABEL])
    numbers[column.codes], numbers[-1] = column.numbers, np.nan
    return numbers


def _build_lookup(code: Value, values: Array, output_type: Type) -> Value:
    """Return `values[code]`."""
    builder = code.builder
    is_nan = np.isnan(values)
    finite_values = np.where(is_nan, 0, values)
    # Trees compare an integer directly, also in fixed point.
    is_integer = (finite_values % 1 == 0).all() and np.abs(finite_values).max() < 2**24
    table = finite_values.astype(np.int32 if is_integer else output_type.dtype)
    if np.count_nonzero(table) > _MAX_COMPARISON_COUNT:
        output = builder.add_lookup(LookupTable("category_values", table), code.cast(Type.U32))
    else:
        output = builder.add_constant(0, Type.from_dtype(table.dtype))
        for index in np.flatnonzero(table).tolist():
            output = code.eq(index).select(table[index], output)
    output = output.cast(output_type)
    if is_nan.any():
        comparisons = (code.eq(index) for index in np.flatnonzero(is_nan).tolist())
        output = reduce(or_, comparisons).select(np.nan, output)
    return output


def import_object_imputer(step: Any, outputs: Sequence[Signal]) -> Model:
    """Import a SimpleImputer fitted on objects. `outputs` are the next step's inputs, if any."""
    marker = step.missing_values
    retained_columns = np.flatnonzero(
        ~pd.isna(step.statistics_) | step.keep_empty_features
    ).tolist()
    indicator_columns = step.indicator_.features_.tolist() if step.add_indicator else []
    tables = dict(zip(retained_columns, (signal.categories for signal in outputs), strict=False))
    inputs = list(layers.get_input_signals(step))
    fill_numbers = []
    for index in retained_columns:
        table, fill_value = tables.get(index, ()), step.statistics_[index]
        table = add_unknown_label(table) if table else table
        if not (
            uses_codes(table) or (isinstance(fill_value, Real) and not isinstance(marker, str))
        ):
            raise TessrError(
                f'SimpleImputer takes "{inputs[index].name}" as text, so the next step of its '
                "Pipeline must take text categories, as OneHotEncoder and OrdinalEncoder do"
            )
        fill_numbers.append(encode_label(table, fill_value) if uses_codes(table) else fill_value)
        if uses_codes(table) and not pd.isna(marker) and marker not in dict(table):
            table = (*table, (marker, max(number for _, number in table) + 1))
        inputs[index] = replace(inputs[index], categories=table)
    if not set(indicator_columns) <= set(retained_columns):
        raise TessrError("SimpleImputer flags an empty column; set keep_empty_features=True")

    def encode_cell(table: CategoryTable, cell: Any) -> float:
        if pd.isna(cell):
            return np.nan
        return encode_label(table, cell) if uses_codes(table) else float(cell)

    def build_results(values: Sequence[Value]) -> Results:
        is_missing = {
            index: values[index].apply("isnan")
            if pd.isna(marker)
            else values[index].eq(encode_cell(inputs[index].categories, marker))
            for index in retained_columns
        }
        fills = zip(retained_columns, fill_numbers, strict=True)
        filled = [is_missing[index].select(number, values[index]) for index, number in fills]
        return {"predict": filled + [is_missing[i].cast(values[i].type) for i in indicator_columns]}

    def compute_expected(operand: ExpectedOutput) -> ExpectedOutputs:
        frame = decode_rows(operand.values, inputs, getattr(step, "feature_names_in_", None))
        cells = frame.astype(object)
        if pd.isna(marker):
            cells = cells.mask(frame.isna(), np.full(frame.shape, marker, object))
        # The imputer rejects NaN unless `missing_values` is NaN or None.
        is_refused = np.isnan(operand.values) & (not pd.isna(marker))
        imputed = np.asarray(step.transform(cells.mask(is_refused, 0)), object)
        output_tables = [inputs[index].categories for index in retained_columns] + [()] * len(
            indicator_columns
        )
        values = [list(map(encode_cell, output_tables, row, strict=True)) for row in imputed]
        is_uncertain = (is_refused | (operand.tolerance > 0))[
            :, retained_columns + indicator_columns
        ]
        return {"predict": ExpectedOutput(np.array(values), np.where(is_uncertain, np.inf, 0.0))}

    metadata = {
        "notes": (NONE_IS_NAN_NOTE,) if pd.isna(marker) and not isinstance(marker, Real) else ()
    }
    return Model(
        "SimpleImputer",
        tuple(inputs),
        Type.F64,
        build_results,
        ComposableOracle(compute_expected),
        metadata=metadata,
    )
