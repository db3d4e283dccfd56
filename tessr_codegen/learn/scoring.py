"""A fitted model's metrics on the training and test rows, computed by the IR interpreter."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from tessr_codegen.ir.builder import Builder
from tessr_codegen.ir.prediction import predict_physical_values
from tessr_codegen.ir.program import Program, Signal
from tessr_codegen.ir.rewrite import copy_program
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.dataset import Dataset
from tessr_codegen.learn.metrics import (
    compute_classification_metrics,
    compute_confusion_matrix,
    compute_regression_metrics,
    compute_regression_plot_data,
    count_errors_by_threshold,
)
from tessr_codegen.learn.responses import compute_run_plots, compute_step_responses
from tessr_codegen.learn.tessr.noise import LEVELS_DB, add_noise, score_noisy_predictions
from tessr_codegen.transforms.expand_math import expand_math

Metrics = dict[str, Any]
PlotData = dict[str, Any]

_BATCH_ROWS = 200_000
_HISTORY_WARM_UPS = 4  # after four warm-ups, a filter's first value is below float32 resolution


@dataclass(frozen=True, eq=False)
class RegressionScorer:
    """Scores the models of a front. Contiguous test rows start from the training rows' state."""

    dataset: Dataset
    programs: Sequence[Program]
    test_versions: Sequence[Array]
    """The test rows, then the same with each level of LEVELS_DB of noise if there are any."""

    @classmethod
    def from_programs(cls, programs: Sequence[Program], dataset: Dataset) -> RegressionScorer:
        test_rows = dataset.test_inputs.to_numpy()
        with warnings.catch_warnings(action="ignore"):  # a column may be all NaN
            noisy_rows = list(add_noise(test_rows)) if len(test_rows) else []
        return cls(dataset, programs, [test_rows, *noisy_rows])

    @cached_property
    def _stateless_predictions(self) -> list[Array]:
        return self._predict_parts(expand_math(_merge_programs(self.programs)))

    def _predict_parts(self, program: Program) -> list[Array]:
        """Return the outputs on the training rows, then on each of `test_versions`."""
        rows, starts, slices = join_sequences(self.dataset, program, self.test_versions)
        # Whole runs in batches, since the interpreter holds the history of every state variable.
        edges = [*starts[np.unique(starts // _BATCH_ROWS, return_index=True)[1]], len(rows)]
        batches = (
            predict_physical_values(program, rows[a:b], starts[(a <= starts) & (starts < b)] - a)
            for a, b in pairwise(edges)
        )
        predictions = np.concatenate([batch["predict"] for batch in batches])
        return [predictions[part] for part in slices]

    def score_program(self, index: int) -> tuple[Metrics, PlotData]:
        """Score `programs[index]`. The plot data is from the test rows, if there are any.

        The results describe the first output. With several, `outputs` lists each one's metrics,
        and `other_outputs` the plot data of the rest.
        """
        program, task = self.programs[index], self.dataset.task
        if len(program.outputs) > 1 or any(other.state for other in self.programs):
            parts = self._predict_parts(expand_math(program))
        else:
            parts = [part[:, [index]] for part in self._stateless_predictions]
        results = [
            self._score_output(program, output, [part[:, output] for part in parts])
            for output in range(len(task.targets))
        ]
        metrics, plot_data = results[0]
        if task.other_targets:
            plot_data["other_outputs"] = [other for _, other in results[1:]]
            for part in filter(metrics.get, ("train", "test")):
                metrics[part]["outputs"] = [
                    {"name": target.name, **result[part]}
                    for target, (result, _) in zip(task.targets, results, strict=True)
                    if result[part]
                ]
        if program.state and "curves" in plot_data:
            plot_data["steps"] = compute_step_responses(expand_math(program), task)
        return metrics, plot_data

    def _score_output(
        self, program: Program, output: int, predictions: Sequence[Array]
    ) -> tuple[Metrics, PlotData]:
        dataset, (train, test, *noisy_tests) = self.dataset, predictions
        test_target = (dataset.test_target, *dataset.other_test_targets)[output]
        metrics: Metrics = {"train": None, "test": None}
        plot_data: PlotData = {}
        for part, inputs, target, predicted in (
            ("train", dataset.task.inputs, dataset.task.targets[output], train),
            ("test", dataset.test_inputs, test_target, test),
        ):
            measured = target.to_numpy()
            has_missing = inputs.iloc[:, program.used_inputs].isna().any(axis=1).to_numpy()
            is_valid = ~np.isnan(measured) & ~(has_missing & np.isnan(predicted))
            if not is_valid.any():
                continue
            metrics[part] = compute_regression_metrics(measured[is_valid], predicted[is_valid])
            plot_data = compute_regression_plot_data(measured[is_valid], predicted[is_valid])
            runs = dataset.test_runs if part == "test" else dataset.task.runs
            if len(runs) > 1:
                metrics[part]["runs"] = [
                    {
                        "name": run.name,
                        **compute_regression_metrics(measured[rows], predicted[rows]),
                    }
                    for run in runs
                    if len(rows := run.start + np.flatnonzero(is_valid[run.start : run.stop]))
                ]
                if part == "test" and plot_data:
                    plot_data["runs"] = compute_run_plots(runs, measured, predicted)
            if part == "test":
                metrics["noise"] = [
                    asdict(score_noisy_predictions(level, noisy[is_valid], measured[is_valid]))
                    for level, noisy in zip(LEVELS_DB, noisy_tests, strict=True)
                ]
        return metrics, plot_data


def join_sequences(
    dataset: Dataset, program: Program, test_versions: Sequence[Array]
) -> tuple[Array, Array, list[slice]]:
    """Stack the training rows and `test_versions`. Return them, their run starts and their slices.

    If the test rows continue the last training run, the first version follows it directly, and
    each other one follows a copy of its end, which sets the state.
    """
    train_rows = dataset.task.inputs.to_numpy()
    run_starts = [run.start for run in dataset.task.runs] or [0]
    history_length = _HISTORY_WARM_UPS * program.warm_up
    if any(item.filter and item.filter.kind == "integral" for item in program.state):
        history_length = len(train_rows)  # an integral never loses its initial value
    history_length *= dataset.test_is_contiguous
    history = train_rows[max(len(train_rows) - history_length, run_starts[-1]) :]
    parts, slices = [train_rows], [slice(0, len(train_rows))]
    for index, rows in enumerate(test_versions):
        start = slices[-1].stop
        if len(rows):
            if index or not dataset.test_is_contiguous:
                run_starts.append(start)
                parts.append(history)
                start += len(history)
            parts.append(rows)
            run_starts += [start + run.start for run in dataset.test_runs[1:]]
        slices.append(slice(start, start + len(rows)))
    return np.vstack(parts), np.array(run_starts), slices


def _merge_programs(programs: Sequence[Program]) -> Program:
    """Return one program with an output per program, which computes shared terms once."""
    builder = Builder()
    outputs = [
        copy_program(builder, program, lambda *_: None)["predict"][0] for program in programs
    ]
    return builder.build_program(
        {"predict": outputs},
        input_type=programs[0].input_type,
        inputs=programs[0].inputs,
        outputs=tuple(Signal(f"row {index}") for index in range(len(programs))),
    )


def score_classifier(
    program: Program, dataset: Dataset, metadata: Mapping[str, Any]
) -> tuple[Metrics, PlotData]:
    """Return the metrics and plot data. The plot data is from the test rows, if there are any."""
    expanded, task = expand_math(program), dataset.task
    metrics: Metrics = {"train": None, "test": None}
    plot_data: PlotData = {}
    rows, run_starts, slices = join_sequences(dataset, expanded, [dataset.test_inputs.to_numpy()])
    predictions = predict_physical_values(expanded, rows, run_starts)
    targets = {"train": task.target, "test": dataset.test_target}
    for (part, target), row_slice in zip(targets.items(), slices, strict=True):
        if (has_label := target.notna().to_numpy()).any():
            results = {entry: values[row_slice][has_label] for entry, values in predictions.items()}
            labels = target[has_label].infer_objects()
            metrics[part], plot_data = _score_classes(program, labels, results, metadata)
    return metrics, plot_data


def _score_classes(
    program: Program, target: pd.Series, results: Mapping[str, Array], metadata: Mapping[str, Any]
) -> tuple[Metrics, PlotData]:
    labels = [str(label) for label in program.classes[0]]
    actual = pd.Index(labels).get_indexer(target.astype(str))
    matrix = compute_confusion_matrix(actual, results["classify"][:, 0], len(labels))
    plot_data: dict[str, Any] = {"confusion": matrix.tolist()}
    positive = None
    if len(labels) == 2:
        positive = labels.index(str(metadata["positive"])) if "positive" in metadata else 1
        if results["predict"].shape[1] == 2:
            probability = results["predict"][:, positive]
            plot_data["errors"] = count_errors_by_threshold(actual == positive, probability)
    return compute_classification_metrics(matrix, positive, metadata), plot_data
