"""Several files as one table: expanding a directory or a pattern, and concatenating tables."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tessr_codegen.data.column_names import are_units_compatible, format_list, quote_text
from tessr_codegen.data.options import check_table_size
from tessr_codegen.data.table import Table
from tessr_codegen.errors import TessrError
from tessr_codegen.files import is_data_file


def expand_path(path: Path) -> list[Path]:
    """Return the data files of a directory or a pattern in natural order, or else `path`."""
    if path.is_dir():
        files = list(filter(is_data_file, path.iterdir()))
        if not files:
            raise TessrError(f"the directory {path} holds no CSV, TSV, Parquet, xlsx or MDF4 file")
    elif not path.exists() and glob.escape(str(path)) != str(path):
        files = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        if not files:
            raise TessrError(f"no file matches {path}")
    else:
        return [path]
    return sorted(files, key=_get_natural_sort_key)


def _get_natural_sort_key(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Stack `tables`, matching columns by name. A column that one of them lacks is left out."""
    first = tables[0]
    origin = f"{first.origin} and {len(tables) - 1} more"
    check_table_size(origin, sum(len(table.frame) for table in tables), len(first.names))
    matches = {name: [table.find_column(name) for table in tables] for name in first.names}
    columns = {
        name: list(map(str, source_names))
        for name, source_names in matches.items()
        if all(source_names)
    }
    if not columns:
        raise TessrError(f"{origin} have no column in common")
    notes = [note for table in tables for note in table.notes]
    for index, table in enumerate(tables):
        if omitted := set(table.names) - {names[index] for names in columns.values()}:
            notes.append(f"{table.origin}: not every file has {format_list(sorted(omitted))}")
    parts = {name: list(zip(tables, names, strict=True)) for name, names in columns.items()}
    times = [table.times for table in tables if table.times is not None]
    return Table(
        pd.DataFrame({name: _concatenate_column(part) for name, part in parts.items()}, copy=False),
        origin,
        {name: unit for name, part in parts.items() if (unit := _require_same_unit(part))},
        tuple(notes),
        {name: header for name, header in first.headers.items() if name in columns},
        identifiers={
            name: pd.concat(
                [
                    table.get_labels(source_name).map(str, na_action="ignore")
                    for table, source_name in part
                ],
                ignore_index=True,
            )
            for name, part in parts.items()
            if any(source_name in table.identifiers for table, source_name in part)
        },
        is_array=first.is_array,
        known_period=first.sample_period,
        times=np.concatenate(times) if len(times) == len(tables) else None,
        parts=tuple(tables),
    )


def _concatenate_column(parts: Sequence[tuple[Table, str]]) -> pd.Series:
    columns = [table.frame[name] for table, name in parts]
    if len({column.dtype.kind for column in columns}) > 1:
        if all(table.is_numeric(name) for table, name in parts):
            columns = [pd.Series(table.get_numbers(name)) for table, name in parts]
        else:  # the label 1 in a numeric file must equal "1" in a file that also has text
            columns = [table.get_labels(name).map(str, na_action="ignore") for table, name in parts]
    return pd.concat(columns, ignore_index=True)


def _require_same_unit(parts: Sequence[tuple[Table, str]]) -> str:
    units = [(table.units[name], table, name) for table, name in parts if table.units.get(name)]
    for unit, table, name in units:
        if not are_units_compatible(unit, units[0][0]):
            raise TessrError(
                f"column {quote_text(name)} is in {quote_text(unit)} in {table.origin}, but in "
                f"{quote_text(units[0][0])} in {units[0][1].origin}; convert one of them"
            )
    return units[0][0] if units else ""
