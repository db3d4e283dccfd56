"""A fitted model's curves and maps, with the number of training rows in each cell."""

from typing import Any

import numpy as np

from tessr_codegen.data.runs import get_run_starts
from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.interpreter import evaluate_program
from tessr_codegen.ir.node import Node
from tessr_codegen.ir.parameters import Parameter, locate_points
from tessr_codegen.ir.program import Program, Signal
from tessr_codegen.ir.rewrite import copy_program
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.training import TrainingTask
from tessr_codegen.transforms.expand_math import expand_math

_MAX_TRACED_ROWS = 100_000  # beyond it, the counts are estimated from evenly spaced rows


def describe_tables(program: Program, task: TrainingTask) -> list[dict[str, Any]]:
    """Return the plot data of each table. A row beyond an axis counts in the nearest cell."""
    if all(node.op != "interpolate" for node in program.nodes):
        return []
    builder, tables, operands = Builder(), list[Parameter](), list[Value]()

    def record_lookup(_: Builder, node: Node, args: list[Value]) -> None:
        if node.op == "interpolate":
            tables.append(node.attr)
            operands.extend(args)

    copy_program(builder, program, record_lookup)
    probe = builder.build_program(
        {"predict": operands},
        input_type=program.input_type,
        inputs=program.inputs,
        outputs=tuple(Signal(f"argument {index}") for index in range(len(operands))),
    )
    rows, run_starts = task.inputs.to_numpy(), get_run_starts(task.runs) if program.state else None
    stride = 1 if program.state else -(-len(rows) // _MAX_TRACED_ROWS)
    traces = iter(
        evaluate_program(expand_math(probe), rows[::stride], ["predict"], run_starts)["predict"].T
    )
    counts: dict[Parameter, Array] = {}
    for table in tables:
        arguments = np.array([next(traces) for _ in table.axes])
        arguments = arguments[:, ~np.isnan(arguments).any(axis=0)]
        axes = table.axes
        cells = tuple(locate_points(a.values, x)[0] for a, x in zip(axes, arguments, strict=True))
        shape = [axis.values.size - 1 for axis in axes]
        np.add.at(counts.setdefault(table, np.zeros(shape, int)), cells, stride)
    return [
        _describe_parameter(table)
        | {"axes": list(map(_describe_parameter, table.axes)), "row_counts": row_counts.tolist()}
        for table, row_counts in counts.items()
    ]


def _describe_parameter(parameter: Parameter) -> dict[str, Any]:
    return {"name": parameter.name, "unit": parameter.unit, "values": parameter.values.tolist()}
