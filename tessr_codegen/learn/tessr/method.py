"""`tessr fit --method tessr`."""

import time
from pathlib import Path

import pandas as pd

from tessr_codegen.artifacts.model_file import read_model_file
from tessr_codegen.data.runs import get_run_starts
from tessr_codegen.errors import TessrError
from tessr_codegen.files import PathLike
from tessr_codegen.learn.equation_texts import read_equation_texts
from tessr_codegen.learn.options import TessrOptions
from tessr_codegen.learn.tessr.estimator import TessrRegressor
from tessr_codegen.learn.tessr.front_entry import FrontEntry
from tessr_codegen.learn.training import FrontModel, TrainingResult, TrainingTask

_MAX_NOTED_RMSE_RATIO = 0.98


def fit_method(task: TrainingTask, options: TessrOptions) -> TrainingResult:
    texts, notes = read_equation_texts(options.equation), []
    if options.update is not None:
        previous_equations, note = _load_previous_equations(options.update, task, options.lags)
        texts += previous_equations
        notes.append(note)
    parameters = options.get_values() | {"n_jobs": options.jobs}
    for keyword in ("equation", "update", "jobs"):
        parameters.pop(keyword, None)
    estimator = TessrRegressor(equations=texts, random_state=task.seed)
    estimator.set_params(**{key: value for key, value in parameters.items() if value is not None})
    time_limit = estimator.time_limit
    saving_deadline = (
        time.monotonic() - task.elapsed_seconds + time_limit + max(3.0, 0.15 * time_limit)
    )
    reserved = (
        task.reserve_seconds(time_limit, has_state=options.lags)
        if options.evaluations is None
        else 0.0
    )
    estimator.fit(
        task.inputs,
        pd.concat(task.targets, axis=1) if task.other_targets else task.target,
        None if options.lags else task.groups,
        run_starts=get_run_starts(task.runs),
        sample_period=task.sample_period,
        units=task.units,
        reserved_seconds=reserved,
    )
    metadata = {
        "equation": estimator.equation_,
        "operations": estimator.operations_,
        "engines": [
            {"name": result.name, "status": result.status, "detail": result.detail}
            for result in estimator.engines_
        ],
        "interrupted": estimator.interrupted_,
    }
    if {options.max_ops, options.max_cycles, options.max_flash, options.max_ram} == {None}:
        metadata |= {"topsis_weights": estimator.accuracy_weight, "topsis_p": estimator.topsis_p}
    front = tuple(
        FrontModel(
            row.sensor.build_model(),
            row.operations,
            row.r2,
            row.rmse,
            row.cycles,
            row.flash,
            has_tables=_has_tables(row),
        )
        for row in estimator.front_
    )
    notes += dict.fromkeys(_collect_notes(estimator, task))
    return TrainingResult(
        estimator, metadata, tuple(notes), front, estimator.chosen_, saving_deadline
    )


def _has_tables(entry: object) -> bool:
    return isinstance(entry, FrontEntry) and entry.base_size is not None


def _load_previous_equations(
    path: PathLike, task: TrainingTask, lags: bool
) -> tuple[list[str], str]:
    """Return the equations of the model file `path` whose inputs vary in `task`, and a note."""
    front = [
        candidate.program
        for candidate in read_model_file(path).front
        if not candidate.record.get("has_tables")
    ]
    if not front:
        raise TessrError(f"--update needs a model that holds equations, and {path} holds none")
    if not lags and any(program.state for program in front):
        raise TessrError(f"{path} uses lags; add --lags")
    varying = set(task.inputs.columns[task.inputs.max() > task.inputs.min()])
    usable = [
        "\n".join(program.equations)
        for program in front
        if program.used_inputs and {program.inputs[k].name for k in program.used_inputs} <= varying
    ]
    if not usable:
        raise TessrError(f"every equation of {path} needs an input that is absent or constant here")
    return usable, f"Started from {len(usable)} of the equations of {Path(path).name}."


def _collect_notes(estimator: TessrRegressor, task: TrainingTask) -> list[str]:
    notes = [
        f"{result.name}: {result.status}{f' ({result.detail})' * bool(result.detail)}."
        for result in estimator.engines_
        if result.status not in ("finished", "interrupted")
    ]
    if estimator.interrupted_:
        notes.append("Interrupted: this is the best equation so far.")
    if constant_columns := list(task.inputs.columns[task.inputs.max() == task.inputs.min()]):
        notes.append(
            f"Constant in training, so no equation follows them: {', '.join(constant_columns)}."
        )
    chosen = estimator.front_[estimator.chosen_]
    notes += chosen.sensor.notes
    if isinstance(chosen, FrontEntry):
        notes += [f"{line}." for line in chosen.sensor.declarations if line.startswith("constant")]
    return notes + _describe_larger_budget(estimator)


def _describe_larger_budget(estimator: TessrRegressor) -> list[str]:
    chosen = estimator.front_[estimator.chosen_]
    index, best = min(enumerate(estimator.front_), key=lambda item: item[1].rmse)
    if not _has_tables(best) or best.rmse > _MAX_NOTED_RMSE_RATIO * chosen.rmse:
        return []
    cycles = f"{best.cycles}" if best.cycles else f"an estimated {best.estimated_cycles} cortex-m4f"
    return [
        f"A larger budget lowers the validation RMSE by {1 - best.rmse / chosen.rmse:.0%}: row "
        f"{index} adds curves, maps or units and takes {cycles} cycles. Export it with "
        f"--row {index}, or fit for your budget with --max-cycles and --max-flash."
    ]
