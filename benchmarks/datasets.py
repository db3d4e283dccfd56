"""The public data sets by name, each with its usual target and split.

They are not part of the project: TESSR_SHARED names the directory containing `data/`.
"""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from tessr_codegen.data.reader import read_table
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.splits import create_holdout_split


@dataclass(frozen=True)
class DatasetSource:
    file: str
    target: str
    ignore: tuple[str, ...] = ()
    test_file: str | None = None
    test_fraction: float = 0.3
    group: tuple[str, ...] = ()


SOURCES = {
    "diesel": DatasetSource("diesel_pcp_whtc.csv.xz", "PCYL1"),
    "diesel_urban": DatasetSource(
        "diesel_pcp_whtc.csv.xz", "PCYL1", test_file="diesel_pcp_urban.csv.xz"
    ),
    "scania": DatasetSource(
        "aps_train_subset_9000.csv.xz", "class", test_file="aps_test_subset_6000.csv.xz"
    ),
    "tower": DatasetSource("tower.csv.xz", "target", test_fraction=1 - 3136 / 4999),
    "debutanizer": DatasetSource("debutanizer.csv", "y"),
    "sru": DatasetSource("sru.csv", "y1", ignore=("y2",)),
    "gas_turbine": DatasetSource(
        "gas_turbine_2011.csv", "NOX", ignore=("CO",), test_file="gas_turbine_2012.csv"
    ),
    "power_plant": DatasetSource("ccpp.csv", "PE"),
    "roughness": DatasetSource(
        "roughness_turning_aisi12l14.csv",
        "Ra",
        ignore=("Number", "Replicate", "Rz", "Rq", "Rt", "Sm"),
        group=("Vc", "f", "d"),
    ),
    "airpath": DatasetSource("engine_airpath_residuals.csv.xz", "mode"),
    "steel_plates": DatasetSource("steel_plates_faults.csv", "fault"),
}


@dataclass(frozen=True, eq=False)
class BenchmarkDataset:
    """All rows, those of a test file last. `train` and `test` index them."""

    name: str
    X: pd.DataFrame
    y: pd.Series
    train: Array
    test: Array
    groups: Array | None
    is_classification: bool

    def split_train_test(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series, pd.Series]:
        """X_train, X_test, y_train, y_test."""
        X, y = self.X.iloc, self.y.iloc
        return X[self.train], X[self.test], y[self.train], y[self.test]


def get_shared_directory() -> Path:
    directory = Path(os.environ.get("TESSR_SHARED", Path(__file__).parents[2] / "shared"))
    if not directory.is_dir():
        raise SystemExit(
            f"no data at {directory}; set TESSR_SHARED to the directory containing data/"
        )
    return directory


def get_data_path(file: str) -> Path:
    return get_shared_directory() / "data" / file


@cache
def load_dataset(name: str) -> BenchmarkDataset:
    """Inputs are float64: a text input becomes one 0/1 column for each value but its first."""
    source = SOURCES[name]
    parts = [
        read_table(get_data_path(file)).frame for file in (source.file, source.test_file) if file
    ]
    frame = pd.concat(parts, ignore_index=True)
    y = frame[source.target]
    is_classification = y.dtype.kind != "f"
    inputs = frame.drop(columns=[source.target, *source.ignore])
    groups = frame.groupby(list(source.group)).ngroup().to_numpy() if source.group else None
    if source.test_file:
        train, test = np.split(np.arange(len(frame)), [len(parts[0])])
    else:
        classes = y if is_classification else None
        train, test = create_holdout_split(
            len(frame), source.test_fraction, classes=classes, groups=groups
        )
    X = pd.get_dummies(inputs, drop_first=True, dtype=float)
    y = y.astype(object) if is_classification else y
    return BenchmarkDataset(name, X, y, train, test, groups, is_classification)
