"""What differs between two compiled models: their interfaces, predictions and accuracy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tessr_codegen.data.reader import Table
from tessr_codegen.ir.prediction import predict_physical_values
from tessr_codegen.ir.program import Program, Signal
from tessr_codegen.ir.scaling import to_physical_inputs
from tessr_codegen.ir.state.layout import compute_state_size
from tessr_codegen.ir.types import Array
from tessr_codegen.modeling.input_rows import load_rows, require_unit
from tessr_codegen.reporting.prediction_table import build_output_columns
from tessr_codegen.verification.input_generation import TYPICAL_ROW_COUNT, generate_rows

_SIGNAL_FIELDS = ("unit", "scale", "offset", "low", "high", "domain", "categories")

Predictions = Mapping[str, Array]
"""The columns that `tessr predict` writes."""


@dataclass(frozen=True)
class PredictionChange:
    column: str
    changed_rows: int
    max_difference: float | None
    """Over the rows where both are finite. None for labels and flags."""
    rms_difference: float | None


@dataclass(frozen=True)
class MetricChange:
    name: str
    old: float | None
    new: float | None


def describe_interface_changes(old: Program, new: Program) -> Iterator[str]:
    yield from _describe_changes("", _get_properties(old), _get_properties(new))
    yield from _describe_signal_changes("input", old.inputs, new.inputs)
    yield from _describe_signal_changes("output", old.outputs, new.outputs)


def _get_properties(program: Program) -> dict[str, Any]:
    return {
        "input type": program.input_type.value,
        "output type": program.output_type.value,
        "functions": sorted(program.entries),
        "classes": [list(labels) for labels in program.classes],
        "state bytes": compute_state_size(program) if program.state else 0,
        "sample period": program.sample_period,
    }


def _describe_changes(prefix: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [f"{prefix}{key}: {old[key]} -> {new[key]}" for key in old if old[key] != new[key]]


def _describe_signal_changes(
    kind: str, old: Sequence[Signal], new: Sequence[Signal]
) -> Iterator[str]:
    before, after = (
        {
            signal.name: {"index": index} | {key: getattr(signal, key) for key in _SIGNAL_FIELDS}
            for index, signal in enumerate(signals)
        }
        for signals in (old, new)
    )
    for name in before | after:
        if name in before and name in after:
            yield from _describe_changes(f'{kind} "{name}", ', before[name], after[name])
        else:
            yield f'{kind} "{name}": {"removed" if name in before else "added"}'


def generate_shared_table(programs: Sequence[Program]) -> pd.DataFrame:
    """Return typical rows with a column for each input of any program; the last one's prevail."""
    columns: dict[str, Any] = {}
    for program in programs:
        rows = to_physical_inputs(program, generate_rows(program, 0)[:TYPICAL_ROW_COUNT])
        for signal, values in zip(program.inputs, rows.T, strict=True):
            labels = {code: label for label, code in signal.categories}
            columns[signal.name] = pd.Series(values).map(labels) if labels else values
    return pd.DataFrame(columns)


def predict_columns(program: Program, table: Table, group: Any) -> Predictions:
    rows = load_rows(program, table, group)
    results = predict_physical_values(program, rows.values, rows.run_starts)
    return build_output_columns(program, results)


def compare_predictions(old: Predictions, new: Predictions) -> Iterator[PredictionChange]:
    for column in (column for column in new if column in old):
        before, after = old[column], new[column]
        changed_count = int(
            np.count_nonzero((before != after) & ~(pd.isna(before) & pd.isna(after)))
        )
        differences = np.empty(0)
        if before.dtype.kind == after.dtype.kind == "f":
            is_finite = np.isfinite(before) & np.isfinite(after)
            differences = np.abs(after[is_finite] - before[is_finite])
        largest = float(differences.max()) if differences.size else None
        yield PredictionChange(column, changed_count, largest, _compute_rms(differences))


def compare_accuracy(
    program: Program, old: Predictions, new: Predictions, table: Table, target: str | None
) -> Iterator[MetricChange]:
    """Score both on the column `target` or, by default, on the columns named after the outputs."""
    for signal in program.outputs[: 1 if program.classes or target else None]:
        column = table.require_column(target) if target else table.find_column(signal.name)
        key = "prediction" if "prediction" in new else f"prediction {signal.name}"
        if column is None or key not in old or key not in new:
            continue
        if program.classes:
            labels = table.get_labels(column).dropna()
            hits = (
                pd.Series(p[key])[labels.index].astype(str) == labels.astype(str)
                for p in (old, new)
            )
            yield MetricChange(f"accuracy of {column}", *(float(hit.mean()) for hit in hits))
        elif old[key].dtype.kind == "f":
            require_unit(table, column, signal.unit)
            errors = np.array([old[key], new[key]]) - table.get_numbers(column)
            comparable = errors[:, ~np.isnan(errors).any(axis=0)]
            yield MetricChange(f"RMSE of {column}", *map(_compute_rms, comparable))


def _compute_rms(values: Array) -> float | None:
    return float(np.sqrt(np.mean(np.square(values)))) if values.size else None
