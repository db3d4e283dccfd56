"""Saving a fitted model, with its metrics, as a model file."""

import os
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tessr_codegen import __version__, output_paths
from tessr_codegen.artifacts.model_file import ModelFile, StoredModel
from tessr_codegen.errors import TessrError
from tessr_codegen.files import PathLike, write_files
from tessr_codegen.importers.registry import import_model
from tessr_codegen.ir.program import Program
from tessr_codegen.learn.dataset import Dataset
from tessr_codegen.learn.estimators import compute_domains
from tessr_codegen.learn.scoring import Metrics, PlotData, RegressionScorer, score_classifier
from tessr_codegen.learn.table_coverage import describe_tables
from tessr_codegen.learn.training import TrainingResult, TrainingTask
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.model import Model
from tessr_codegen.progress import show_progress
from tessr_codegen.transforms.expand_math import expand_math
from tessr_codegen.verification.test_vectors import create_validation_vectors

_MIN_FRONT_ROWS = 4


def require_writable(output: PathLike, sources: tuple[object, ...] = ()) -> Path:
    """Check that `output` is writable. Only an existing model file may be overwritten."""
    return output_paths.require_writable(output, sources, signature='"tessr_model"')


def save_model(
    path: PathLike | None, fitted: TrainingResult, dataset: Dataset, method: str
) -> ModelFile:
    """Score the model and every entry of its front, and write them to `path` unless it is None."""
    front = fitted.front
    models = [entry.model for entry in front] or [import_model(fitted.estimator, ImportOptions())]
    validation_metrics = [
        {
            "operations": int(entry.operations),
            "cycles": None if entry.cycles is None else float(entry.cycles),
            "flash": entry.flash,
            "has_tables": entry.has_tables,
            "r2": float(entry.r2),
            "rmse": float(entry.rmse),
        }
        for entry in front
    ]
    input_fields = _describe_inputs(dataset.task)
    programs = [_attach_signals(model.build_program(), dataset, input_fields) for model in models]
    chosen, notes = int(fitted.chosen_index or 0), list(fitted.notes)
    candidates: dict[int, StoredModel] = {}
    with show_progress("measuring the model", len(models)) as report_progress:
        is_regression = not dataset.task.is_classification
        scorer = RegressionScorer.from_programs(programs, dataset) if is_regression else None
        for index in dict.fromkeys([chosen, *range(len(models))]):
            if len(candidates) >= _MIN_FRONT_ROWS and time.monotonic() > fitted.saving_deadline:
                notes.append(
                    f"--seconds ran out: the front keeps {len(candidates)} of its {len(models)} "
                    "equations, the chosen one and the cheapest."
                )
                break
            program, validation = (
                programs[index],
                validation_metrics[index] if validation_metrics else {},
            )
            scores = (
                scorer.score_program(index)
                if scorer
                else score_classifier(program, dataset, fitted.metadata)
            )
            if tables := describe_tables(program, dataset.task):
                scores[1]["tables"] = tables
            candidates[index] = _build_candidate(models[index], program, validation, scores)
            report_progress(len(candidates))
    saved_indices = sorted(candidates)
    summary = {
        "method": method,
        "target": ", ".join(str(target.name) for target in dataset.task.targets),
        "split": dataset.split_description,
        "facts": _convert_to_json(fitted.metadata),
        "notes": notes,
        "versions": {**models[0].versions, "tessr-codegen (fit)": __version__},
    }
    model_file = ModelFile(
        summary, tuple(candidates[index] for index in saved_indices), saved_indices.index(chosen)
    )
    if path is not None:
        _write_with_fallback(Path(path), model_file.to_bytes())
    return model_file


def _write_with_fallback(path: Path, content: bytes) -> None:
    """Write `content` to `path`, or to a temporary directory if that fails (a full disk)."""
    try:
        write_files({path: content})
    except TessrError as error:
        fallback_path = Path(tempfile.gettempdir(), f"tessr-{os.urandom(6).hex()}", path.name)
        try:
            fallback_path.parent.mkdir(mode=0o700)
            write_files({fallback_path: content})
        except OSError, TessrError:
            raise error from None
        raise TessrError(f"{error}; the model is kept as {fallback_path}") from error


def _build_candidate(
    model: Model, program: Program, validation: Mapping[str, Any], scores: tuple[Metrics, PlotData]
) -> StoredModel:
    metrics, plot_data = scores
    expanded = expand_math(program)
    equation = {"equation": "\n".join(program.equations)} if program.equations else {}
    vectors = create_validation_vectors(expanded, program, model)
    details = {**validation, **equation, "metrics": _convert_to_json(metrics), "figures": plot_data}
    return StoredModel.from_program(program, vectors, definition=model.definition, **details)


def _describe_inputs(task: TrainingTask) -> list[dict[str, Any]]:
    """Return the fields of each input's Signal that are derived from the training rows."""
    domains, has_missing = compute_domains(task.inputs.to_numpy()), task.inputs.isna().any()
    return [
        {"name": name, "domain": domain, "domain_has_missing": bool(has_missing[name])}
        for name, domain in zip(task.inputs.columns, domains, strict=True)
    ]


def _attach_signals(
    program: Program, dataset: Dataset, input_fields: list[dict[str, Any]]
) -> Program:
    """Set the signal names, units and domains, which frameworks alter or do not record."""
    task = dataset.task
    inputs = tuple(
        replace(signal, unit=dataset.units.get(fields["name"], ""), **fields)
        for signal, fields in zip(program.inputs, input_fields, strict=True)
    )
    outputs = program.outputs
    if not task.is_classification:
        names = [str(target.name) for target in task.targets]
        outputs = tuple(
            replace(signal, name=name, unit=dataset.units.get(name, ""))
            for signal, name in zip(outputs, names, strict=True)
        )
    period = (task.sample_period or program.sample_period) if program.state else None
    return replace(program, inputs=inputs, outputs=outputs, sample_period=period)


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _convert_to_json(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    if hasattr(value, "__dataclass_fields__"):
        return _convert_to_json(vars(value))
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    return str(value) if isinstance(value, float) and not np.isfinite(value) else value
