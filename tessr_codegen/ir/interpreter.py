"""The reference interpreter: evaluates a Program with NumPy."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tessr_codegen.ir.node import Function, Node
from tessr_codegen.ir.operations import OPERATIONS
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.state.feedback import (
    evaluate_loops,
    order_state_variables,
    repeat_initial_value,
)
from tessr_codegen.ir.types import Array, Type

_CHUNK_ROWS = 16384
_CHUNK_ARRAY_ELEMENTS = 1 << 23


def evaluate_node(node: Node, args: Sequence[Any]) -> Any:
    """Evaluate `node` on `args` (columns or NumPy scalars). Callers suppress NumPy warnings."""
    match node.op:
        case "const":
            return node.constant
        case "select":
            return np.where(*args)
        case "cast":
            return args[0].astype(node.type.dtype)
        case "bitcast":
            return args[0].view(node.type.dtype)
        case "lookup":
            return node.attr.values.take(args[0], mode="clip")
        case "parameter":
            return node.attr.values.take(args[0] if args else 0, mode="clip")
        case "interpolate":
            return node.attr.interpolate(*args).astype(node.type.dtype)
        case "call":
            return evaluate_function(node.attr, *args)
        case "softmax":
            return _compute_softmax(args, *node.attr)
        case "kernel" if node.shape:
            row_count = np.broadcast_shapes(*(arg.shape[1:] for arg in args))
            return node.attr.compute_results(
                [np.broadcast_to(a, (len(a), *row_count)) for a in args]
            )
        case "pack":
            return np.stack(np.broadcast_arrays(*map(np.atleast_1d, args)))
        case "slice":
            return args[0][node.attr[0] : sum(node.attr)]
        case "kernel":
            return node.attr.compute_results(np.broadcast_arrays(*map(np.atleast_1d, args)))
        case "item":
            return args[0][node.attr]
    return OPERATIONS[node.op].evaluate(*args)


def _compute_softmax(scores: Sequence[Any], position: int, working_type: Type) -> Any:
    dtype, max_score = scores[0].dtype, reduce(np.maximum, scores)
    terms = [np.exp(s - max_score, dtype=working_type.dtype).astype(dtype) for s in scores]
    total: Any = sum(term.astype(working_type.dtype) for term in terms)
    return terms[position] / total.astype(dtype)


def evaluate_nodes(
    nodes: Sequence[Node],
    roots: Sequence[int],
    inputs: Any,
    state: Any = (),
    cache: dict[int, Any] | None = None,
    use_counts: list[int] | None = None,
) -> list[Any]:
    """Evaluate `roots`, where `inputs[i]` is a column. A constant result stays a scalar.

    `cache` holds node values from earlier calls on the same rows and is updated in place. With
    `use_counts`, the number of consumers of each node, a value is released after its last one.
    """
    values = {} if cache is None else cache
    pending = list(roots)
    with np.errstate(all="ignore"):
        while pending:
            index = pending.pop()
            if index in values:
                continue
            node = nodes[index]
            required = _select_required_operands(node, values)
            if missing := [arg for arg in required if arg not in values]:
                pending += [index, *missing]
            elif node.op in ("input", "state"):
                values[index] = (inputs if node.op == "input" else state)[node.attr]
            elif len(required) < len(node.args):
                values[index] = values[required[0]]
            else:
                values[index] = evaluate_node(node, [values[arg] for arg in required])
                if use_counts is not None:
                    for arg in node.args:
                        use_counts[arg] -= 1
                        if not use_counts[arg]:
                            values[arg] = None
    return [values[root] for root in roots]


def _select_required_operands(node: Node, values: dict[int, Any]) -> tuple[int, ...]:
    """Return the operands to evaluate, omitting a `select` branch that no row takes."""
    if node.op != "select":
        return node.args
    condition, if_true, if_false = node.args
    if condition not in values:
        return (condition,)
    true_count = np.count_nonzero(values[condition])
    if true_count == values[condition].size:
        return (if_true,)
    return node.args if true_count else (if_false,)


def evaluate_function(function: Function, *arguments: Any) -> Any:
    """Evaluate `function` elementwise on `arguments`."""
    # Reusing the memory of intermediate arrays avoids page faults and cache misses.
    use_counts = list(function.use_counts)
    return evaluate_nodes(function.nodes, [function.result], arguments, use_counts=use_counts)[0]


def trace_nodes(
    program: Program, rows: ArrayLike, nodes: Sequence[int], run_starts: ArrayLike | None = None
) -> list[Array]:
    """Return the value of each of `nodes` on every row.

    With state, `rows` is one sequence, or one for each of `run_starts`: the ascending indices of
    the rows before which the state is reset.
    """
    with np.errstate(all="ignore"):
        input_rows = np.asarray(rows, dtype=program.input_type.dtype)
    if input_rows.ndim != 2 or input_rows.shape[1] != len(program.inputs):
        raise ValueError(
            f"expected rows of {len(program.inputs)} inputs, got shape {input_rows.shape}"
        )
    run_bounds = np.union1d(() if run_starts is None else run_starts, (0, len(input_rows)))
    state = {}
    if program.state and len(input_rows):
        with np.errstate(all="ignore"):
            state = _compute_state_history(program, input_rows, run_bounds.astype(np.intp))
    return _evaluate_columns(program, input_rows, nodes, state)


def _evaluate_columns(
    program: Program, input_rows: Array, nodes: Sequence[int], state: dict[int, Array]
) -> list[Array]:
    """Return the value of each of `nodes`, with the rows along the last axis."""
    columns = [_allocate_column(program.nodes[node], len(input_rows)) for node in nodes]
    element_count = sum(node.size for node in program.nodes if node.shape)
    chunk_rows = min(_CHUNK_ROWS, 1 + _CHUNK_ARRAY_ELEMENTS // (1 + element_count))
    for start in range(0, len(input_rows), chunk_rows):
        chunk = slice(start, start + chunk_rows)
        inputs = np.ascontiguousarray(input_rows[chunk].T)
        values = evaluate_nodes(
            program.nodes, nodes, inputs, {k: column[..., chunk] for k, column in state.items()}
        )
        for column, value in zip(columns, values, strict=True):
            column[..., chunk] = value
    return columns


def _allocate_column(node: Node, row_count: int) -> Array:
    return np.empty((node.size, row_count) if node.shape else row_count, node.type.dtype)


def evaluate_program(
    program: Program,
    rows: ArrayLike,
    entries: Iterable[str] | None = None,
    run_starts: ArrayLike | None = None,
) -> dict[str, Array]:
    """Return the results of each of `entries` (default: all), with shape (rows, results)."""
    requested = {entry: program.entries[entry] for entry in entries or program.entries}
    roots = [node for nodes in requested.values() for node in nodes]
    columns = iter(trace_nodes(program, rows, roots, run_starts))
    return {
        entry: np.column_stack([next(columns) for _ in nodes]) for entry, nodes in requested.items()
    }


def _compute_state_history(
    program: Program, input_rows: Array, run_bounds: Array
) -> dict[int, Array]:
    """Return the value of each variable's `state` node on each row."""
    history: dict[int, Array] = {}
    for feed_forward, loops in order_state_variables(program):
        operands = {k for loop in loops for k in loop.operands if program.nodes[k].op != "const"}
        roots = sorted(operands | {program.state[index].next for index in feed_forward})
        values = _evaluate_columns(program, input_rows, roots, history)
        columns = dict(zip(roots, values, strict=True))
        history |= evaluate_loops(program, loops, columns, run_bounds, evaluate_node)
        for index in feed_forward:
            variable = program.state[index]
            history[index] = repeat_initial_value(program, index, len(input_rows))
            for start, end in pairwise(run_bounds):
                result, updates = (
                    history[index][..., start:end],
                    columns[variable.next][..., start:end],
                )
                if variable.filter is None:
                    result[..., variable.delay :] = updates[..., : -variable.delay]
                else:
                    result[:] = variable.filter.compute_results(updates)
    return history
