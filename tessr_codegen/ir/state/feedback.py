"""Feedback loops among state variables, and their evaluation step by step.

Only the nodes on a loop are stepped. The interpreter evaluates all others on whole columns.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from tessr_codegen.ir.node import Node, find_reachable_nodes
from tessr_codegen.ir.operations import OPERATIONS
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.types import Array, have_same_bits

NodeEvaluator = Callable[[Node, Sequence[Any]], Any]

_BLOCK_STEPS = 256
_MAX_STEPPED_NODES = 64
"""A larger loop, such as a recurrent cell, is evaluated in blocks."""
_MAX_SCALAR_LANES = 5
"""Up to this many sequences are stepped faster one at a time than as arrays."""
_SCALAR_OPERATORS: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs")},
    **{op: getattr(operator, op) for op in ("lt", "le", "eq", "ne")},
    **dict.fromkeys(("and", "bit_and"), operator.and_),
    **dict.fromkeys(("or", "bit_or"), operator.or_),
    "shl": operator.lshift,
    "shr": operator.rshift,
    "select": lambda condition, if_true, if_false: if_true if condition else if_false,
}
"""These take NumPy scalars several times faster than the equivalent ufuncs."""


@dataclass(frozen=True)
class LoopBody:
    """The structure of a loop. Indices refer to its variables, then operands, then `nodes`."""

    delays: tuple[int, ...]
    operand_types: tuple[Any, ...]
    nodes: tuple[Node, ...]
    updates: tuple[int, ...]


@dataclass(frozen=True)
class FeedbackLoop:
    variables: tuple[int, ...]
    """The state variables whose updates depend on each other."""
    operands: tuple[int, ...]
    """The nodes outside the loop that it reads."""
    body: LoopBody


def order_state_variables(program: Program) -> Iterator[tuple[list[int], list[FeedbackLoop]]]:
    """Yield feed-forward variables and loops that depend only on those yielded earlier."""
    reads: list[int] = []  # for each node, a bit set of the state variables that it depends on
    for node in program.nodes:
        direct_reads = 1 << node.attr if node.op == "state" else 0
        reads.append(reduce(operator.or_, (reads[arg] for arg in node.args), direct_reads))
    upstream = [reads[variable.next] for variable in program.state]
    for middle in range(len(upstream)):  # Warshall's transitive closure
        upstream = [bits | upstream[middle] if bits >> middle & 1 else bits for bits in upstream]
    pending = list(range(len(upstream)))
    while pending:
        pending_bits = sum(1 << index for index in pending)
        groups: dict[int, list[int]] = {}
        for index in pending:
            groups.setdefault(upstream[index] & pending_bits, []).append(index)
        feed_forward, loops = groups.pop(0, []), []
        for bits, indices in groups.items():
            members = [index for index in indices if bits >> index & 1]
            if len(members) == bits.bit_count():
                loops.append(_extract_loop(program, members, [bool(b & bits) for b in reads]))
        yield feed_forward, loops
        finished = {*feed_forward, *(index for loop in loops for index in loop.variables)}
        pending = [index for index in pending if index not in finished]


def _extract_loop(program: Program, variables: list[int], is_on_loop: list[bool]) -> FeedbackLoop:
    nodes, updates = program.nodes, [program.state[index].next for index in variables]
    members = [index for index in find_reachable_nodes(nodes, updates) if is_on_loop[index]]
    operations = [index for index in members if nodes[index].op != "state"]
    # An operand is repeated at each use, so that equal constants do not change the structure.
    operands = [arg for index in operations for arg in nodes[index].args if not is_on_loop[arg]]
    positions = {i: variables.index(nodes[i].attr) for i in members if nodes[i].op == "state"}
    positions |= {i: k for k, i in enumerate(operations, len(variables) + len(operands))}
    operand_positions = iter(range(len(variables), len(variables) + len(operands)))
    body = LoopBody(
        tuple(program.state[index].delay for index in variables),
        tuple(
            (nodes[index].type, nodes[index].shape, nodes[index].op == "const")
            for index in operands
        ),
        tuple(
            nodes[index]._replace(
                args=tuple(
                    positions[arg] if is_on_loop[arg] else next(operand_positions)
                    for arg in nodes[index].args
                )
            )
            for index in operations
        ),
        tuple(positions[update] for update in updates),
    )
    return FeedbackLoop(tuple(variables), tuple(operands), body)


def repeat_initial_value(program: Program, variable_index: int, count: int) -> Array:
    """Return a state variable's initial value, `count` times along a new last axis."""
    initial = program.nodes[program.state[variable_index].initial]
    elements = [program.nodes[arg].constant for arg in initial.args] or initial.constant
    return np.repeat(np.expand_dims(elements, -1), count, axis=-1)


def evaluate_loops(
    program: Program,
    loops: Sequence[FeedbackLoop],
    columns: Mapping[int, Array],
    run_bounds: Array,
    evaluate_node: NodeEvaluator,
) -> dict[int, Array]:
    """Return the value of each variable of `loops` before each row.

    `columns` holds their operands, except constants. Run k is from `run_bounds[k]` up to
    `run_bounds[k + 1]`. Loops with equal bodies and runs of similar length are stepped together.
    """
    stacks: dict[LoopBody, list[FeedbackLoop]] = {}
    for loop in loops:
        stacks.setdefault(loop.body, []).append(loop)
    history = {
        index: repeat_initial_value(program, index, run_bounds[-1])
        for loop in loops
        for index in loop.variables
    }
    for body, stack in stacks.items():
        is_large = len(body.nodes) > _MAX_STEPPED_NODES or any(n.op == "kernel" for n in body.nodes)
        in_blocks = is_large and max(body.delays) == 1
        batches: dict[int, list[slice]] = {}
        for start, end in pairwise(run_bounds.tolist()):
            key = start if in_blocks else (end - start).bit_length()
            batches.setdefault(key, []).append(slice(start, end))
        for runs in batches.values():
            lanes = [(loop, run) for loop in stack for run in runs]
            step_count = max(run.stop - run.start for run in runs)
            operands = [
                _stack_operand(program, columns, position, lanes, step_count)
                for position in range(len(body.operand_types))
            ]
            first = [
                np.concatenate(
                    [
                        repeat_initial_value(program, loop.variables[position], 1)
                        for loop, _ in lanes
                    ],
                    axis=-1,
                )
                for position in range(len(body.delays))
            ]
            evaluate_lanes = _evaluate_in_blocks if in_blocks else _evaluate_in_sequence
            results = evaluate_lanes(body, first, operands, step_count, evaluate_node)
            for lane, (loop, run) in enumerate(lanes):
                for index, values in zip(loop.variables, results, strict=True):
                    history[index][..., run] = values[: run.stop - run.start, ..., lane].T
    return history


def _stack_operand(
    program: Program,
    columns: Mapping[int, Array],
    position: int,
    lanes: list[tuple[FeedbackLoop, slice]],
    step_count: int,
) -> Array:
    """Return one operand with shape (steps, [elements,] lanes), or (lanes,) for a constant."""
    nodes = [program.nodes[loop.operands[position]] for loop, _ in lanes]
    if nodes[0].op == "const":
        return np.array([node.constant for node in nodes])
    element_shape = (nodes[0].size,) if nodes[0].shape else ()
    stacked = np.zeros((len(lanes), *element_shape, step_count), nodes[0].type.dtype)
    for lane, (loop, run) in zip(stacked, lanes, strict=True):
        lane[..., : run.stop - run.start] = columns[loop.operands[position]][..., run]
    return stacked.T


def _evaluate_in_sequence(
    body: LoopBody,
    first: list[Array],
    operands: list[Array],
    step_count: int,
    evaluate_node: NodeEvaluator,
) -> list[Array]:
    """Return each variable's value before each step and after the last, by step and lane."""
    history = [
        np.repeat(values[None], step_count + delay, axis=0)
        for values, delay in zip(first, body.delays, strict=True)
    ]
    lane_count = first[0].shape[-1]
    is_scalar = (
        lane_count <= _MAX_SCALAR_LANES
        and not any(n.op == "kernel" or n.shape for n in body.nodes)
        and all(values.ndim == 1 for values in first)
        and all(operand.ndim < 3 for operand in operands)
    )
    start = len(history) + len(operands)
    instructions = [
        (index, _select_function(node, is_scalar, evaluate_node), node.args)
        for index, node in enumerate(body.nodes, start)
    ]
    for lane in range(lane_count) if is_scalar else [slice(None)]:
        sources = [
            array[..., lane] if array.ndim > 1 else array[lane] for array in (*history, *operands)
        ]
        values: list[Any] = [*sources, *[None] * len(body.nodes)]
        loads = [(k, sources[k]) for k, array in enumerate((*history, *operands)) if array.ndim > 1]
        stores = [(sources[k][body.delays[k] :], update) for k, update in enumerate(body.updates)]
        for step in range(step_count):
            for index, source in loads:
                values[index] = source[step]
            for index, function, args in instructions:
                if len(args) == 2:
                    values[index] = function(values[args[0]], values[args[1]])
                else:
                    values[index] = function(*[values[arg] for arg in args])
            for destination, update in stores:
                destination[step] = values[update]
    return history


def _select_function(
    node: Node, is_scalar: bool, evaluate_node: NodeEvaluator
) -> Callable[..., Any]:
    if is_scalar and node.op in _SCALAR_OPERATORS:
        return _SCALAR_OPERATORS[node.op]
    if node.op in OPERATIONS:
        return OPERATIONS[node.op].evaluate
    return lambda *args: evaluate_node(node, args)


def _evaluate_in_blocks(
    body: LoopBody,
    first: list[Array],
    operands: list[Array],
    step_count: int,
    evaluate_node: NodeEvaluator,
) -> list[Array]:
    """Evaluate blocks of the sequence in parallel, each from an estimate of its initial state.

    Each iteration makes at least one more block exact, and usually all, since the effect of the
    initial state decays. Iteration ends when each block's initial state equals the previous
    block's final state, so the result is exact.
    """
    block_steps, lane_count = min(_BLOCK_STEPS, step_count), first[0].shape[-1]
    block_count = -(-step_count // block_steps)

    def split_blocks(operand: Array) -> Array:
        if operand.ndim == 1:
            return np.tile(operand, block_count)
        steps = np.minimum(np.arange(block_count * block_steps), step_count - 1)
        return np.concatenate(np.split(operand[steps], block_count), axis=-1)

    operands = list(map(split_blocks, operands))
    history = [
        np.repeat(np.tile(values, block_count)[None], block_steps + 1, axis=0) for values in first
    ]
    stale = np.arange(block_count * lane_count)
    while stale.size:
        starts = [values[0][..., stale] for values in history]
        stale_operands = [operand[..., stale] for operand in operands]
        results = _evaluate_in_sequence(body, starts, stale_operands, block_steps, evaluate_node)
        is_continuous = []
        for values, result in zip(history, results, strict=True):
            values[..., stale] = result
            starts_of_next, ends = values[0, ..., lane_count:], values[-1, ..., :-lane_count]
            is_continuous.append(np.atleast_2d(have_same_bits(starts_of_next, ends)).all(axis=0))
            starts_of_next[...] = ends
        stale = np.flatnonzero(~np.all(is_continuous, axis=0)) + lane_count
    return [np.vstack(np.split(values[:-1], block_count, axis=-1)) for values in history]
