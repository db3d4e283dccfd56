"""`tessr diff`."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tessr_codegen.api.bench import bench
from tessr_codegen.api.export import export
from tessr_codegen.artifacts.export_directory import open_export
from tessr_codegen.data.options import ReaderOptions
from tessr_codegen.data.reader import read_table
from tessr_codegen.options import expand_option_groups
from tessr_codegen.reporting.model_differences import (
    MetricChange,
    PredictionChange,
    compare_accuracy,
    compare_predictions,
    describe_interface_changes,
    generate_shared_table,
    predict_columns,
)
from tessr_codegen.reporting.options import DiffOptions

_COSTS = ("mean_cycles", "worst_cycles", "bound_cycles", "flash", "ram", "stack")
_INHERITED_OPTIONS = ("precision", "optimize", "target")


@dataclass(frozen=True)
class ModelDiff:
    interface: tuple[str, ...]
    """One line for each change."""
    rows: int
    predictions: tuple[PredictionChange, ...]
    accuracy: tuple[MetricChange, ...]
    target: str
    costs: tuple[MetricChange, ...]
    """Cycles are modelled, and sizes are in bytes."""
    notes: tuple[str, ...]


@expand_option_groups
def diff(
    old: object, new: object, *, options: DiffOptions, reader_options: ReaderOptions
) -> ModelDiff:
    """Compare two export directories or models. A model is exported like the other side."""
    if options.data is None:
        reader_options.reject_options("says how to read data, but there is no --data")
        options.reject_options("needs --data", "name", "target")
    group, notes = reader_options.group, list[str]()
    table = None
    if options.data is not None:
        table = read_table(options.data, **replace(reader_options, group=None).get_values())
        notes += table.notes
    exports = [
        open_export(side, options.name)
        if isinstance(side, str | os.PathLike) and Path(side).is_dir()
        else None
        for side in (old, new)
    ]
    recorded = next((export.options for export in exports if export is not None), {})
    keywords = {key: recorded.get(key) for key in _INHERITED_OPTIONS}
    keywords["target"] = options.target or keywords["target"]
    with TemporaryDirectory(prefix="tessr-") as scratch:
        sides = []
        for label, model, opened in zip(("OLD", "NEW"), (old, new), exports, strict=True):
            if opened is None:
                data = table if keywords["precision"] == "fixed" else None  # for the ranges
                exported = export(model, Path(scratch, label), data=data, **keywords)
                notes.append(f"{label} is compared as an export in {exported.precision}.")
            sides.append(opened or open_export(Path(scratch, label)))
        programs = [side.program for side in sides]
        if table is None:
            table = read_table(generate_shared_table(programs))
            notes.append("The rows are generated; --data gives your own, and the accuracy.")
        target = options.target or sides[1].options["target"]
        before, after = (
            bench(side.directory, name=side.name, target=target, data=table, group=group).cores[0]
            for side in sides
        )
    old_columns, new_columns = (predict_columns(program, table, group) for program in programs)
    accuracy = tuple(
        compare_accuracy(programs[1], old_columns, new_columns, table, options.predict)
    )
    if options.data is not None and not accuracy:
        notes.append("No column is named after an output; --predict COLUMN gives the accuracy.")
    return ModelDiff(
        tuple(describe_interface_changes(*programs)),
        len(table.frame),
        tuple(compare_predictions(old_columns, new_columns)),
        accuracy,
        target,
        tuple(MetricChange(cost, getattr(before, cost), getattr(after, cost)) for cost in _COSTS),
        tuple(notes),
    )
