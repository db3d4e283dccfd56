"""Helpers shared by the benchmarks of the four learning methods."""

import argparse
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import tessr_codegen
from benchmarks.datasets import BenchmarkDataset
from tessr_codegen.learn.splits import Split, create_folds


class TargetCost(NamedTuple):
    cycles: float
    flash: int

    def __str__(self) -> str:
        return f"{self.cycles:,.0f} cycles, {self.flash:,} B"


def parse_arguments(description: str | None, data: Sequence[str], runs: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", nargs="+", default=data, choices=data)
    parser.add_argument("--runs", type=int, default=runs, help="seeds or splits")
    return parser.parse_args()


def create_repeated_folds(data: BenchmarkDataset, count: int) -> list[Split]:
    """Return `count` splits from reseeded five-fold runs, stratified or grouped."""
    classes = data.y if data.is_classification else None
    return [
        split
        for seed in range(-(-count // 5))
        for split in create_folds(len(data.y), 5, classes=classes, groups=data.groups, seed=seed)
    ][:count]


def measure_on_target(model: Any, rows: Any, entry: str, **options: Any) -> TargetCost:
    """Export, verify on the host and cortex-m4f, and return the modelled cycles and the flash."""
    with tempfile.TemporaryDirectory() as export_directory:
        tessr_codegen.export(model, export_directory, **options)
        if not tessr_codegen.verify(export_directory, target=["host", "cortex-m4f"]).passed:
            raise SystemExit("the C failed verification")
        cost = tessr_codegen.bench(export_directory, data=rows, entry=entry, cc="gcc").cores[0]
    return TargetCost(cost.mean_cycles, cost.flash)


def report_targets(targets: dict[str, bool]) -> None:
    for target, is_met in targets.items():
        print("met:   " if is_met else "MISSED:", target)
    raise SystemExit(not all(targets.values()))
