"""Per-row sensitivity to rounding, which is large near a discontinuity or under cancellation.

No estimate depends on the difference between the export and the model, so none can mask it.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace

import numpy as np

from tessr_codegen.ir import interpreter
from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.kernels.forest import Forest
from tessr_codegen.ir.node import Kernel, Node
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.rewrite import copy_node, rewrite_program
from tessr_codegen.ir.scaling import to_physical_inputs
from tessr_codegen.ir.types import Array, Type, have_same_bits
from tessr_codegen.ir.vectors import Oracle

Probe = Callable[[Array, int], Mapping[str, Array]]
"""Maps rows and a seed to each entry's deviation under a perturbation and its negation."""

_RELATIVE_NOISE = 2.0**-19  # 32 times the largest error of one float32 operation
_UNDERFLOW_NOISE = 2.0**-145
_INPUT_NOISE = 2.0**-13  # of the width of an input's range
_SAFETY_FACTOR = 2
_MAX_PROBES = 24
_MAX_STALLED_PROBES = 6
_MIN_FAULT_ROWS = 32
_MAX_TANGENT_ANGLE = 256
_ROUNDED_OPERATIONS = ("add", "sub", "mul", "div", "sqrt", "call")
_EXACT_FUNCTIONS = ("floor", "ceil", "trunc", "round", "sign")


def compute_error(actual: Array, expected: Array) -> Array:
    """Return the absolute difference: 0 if both values are NaN, and infinite if only one is."""
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        error = np.nan_to_num(np.abs(actual - expected), nan=np.inf, posinf=np.inf)
    return np.asarray(np.where(have_same_bits(actual, expected), 0.0, error))


def estimate_sensitivity(
    compute_deviations: Probe, rows: Array, excess: Mapping[str, Array], is_sequence: bool
) -> dict[str, Array]:
    """Estimate a tolerance for each result. Only rows with a positive `excess` are probed."""
    sensitivity = {entry: np.zeros(values.shape) for entry, values in excess.items()}
    pending_counts = []
    for seed in range(_MAX_PROBES):
        pending = np.any([(excess[e] > sensitivity[e]).any(axis=1) for e in excess], axis=0)
        pending_counts.append(int(pending.sum()))
        if not pending.any() or pending_counts.count(pending_counts[-1]) > _MAX_STALLED_PROBES:
            break
        # A sequence is costly to probe, and one probe explains most rows of a correct export.
        if (
            is_sequence
            and seed
            and pending_counts[-1] > max(pending_counts[0] / 2, _MIN_FAULT_ROWS)
        ):
            break
        probed = np.ones(len(rows), bool) if is_sequence else pending
        deviations = compute_deviations(rows[probed], seed)
        for entry, values in sensitivity.items():
            values[probed] = np.maximum(values[probed], _SAFETY_FACTOR * deviations[entry])
    return sensitivity


def create_rounding_probe(program: Program) -> Probe:
    """Create a float32 probe that adds noise to every rounded operation and constant."""

    def compute_deviations(rows: Array, seed: int) -> dict[str, Array]:
        baseline = interpreter.evaluate_program(program, rows)
        runs = [
            interpreter.evaluate_program(_perturb_program(program, seed, sign), rows)
            for sign in (1, -1)
        ]
        deviations = {
            entry: np.maximum(*(compute_error(run[entry], values) for run in runs))
            for entry, values in baseline.items()
        }
        if "classify" in deviations:
            deviations["classify"] *= max(map(len, program.classes))
        return deviations

    return compute_deviations


def create_jump_probe(program: Program, oracle: Oracle) -> Probe:
    """Create a fixed-point probe: the second difference of `oracle`, nearly 0 except at a jump."""
    ranges = np.array([(s.low or 0.0, s.high or 0.0) for s in program.inputs])
    widths = np.ptp(ranges, axis=1)
    for index, signal in enumerate(program.inputs):
        if signal.categories:
            widths[index] = 0
        elif signal.domain:
            widths[index] = min(widths[index], signal.domain[1] - signal.domain[0])

    def compute_deviations(rows: Array, seed: int) -> dict[str, Array]:
        values = to_physical_inputs(program, rows)
        shift = _INPUT_NOISE * widths * np.random.default_rng(seed).standard_normal(len(widths))
        below, baseline, above = (oracle(values + sign * shift) for sign in (-1, 0, 1))
        deviations = {}
        for entry, expected in baseline.items():
            middle = below[entry].values.astype(np.float64) / 2 + above[entry].values / 2
            deviations[entry] = 2 * np.nan_to_num(np.abs(middle - expected.values), posinf=0)
        return deviations

    return compute_deviations


def find_overflows(program: Program, rows: Array) -> Array:
    """Return a mask of the `rows` on which a stateless `program` has an infinite intermediate or
    may reach a pole of `tan`, where sampled deviations cannot bound the error.
    """
    nodes = [
        index
        for index, node in enumerate(program.nodes)
        if node.type.is_float and node.op in (*_ROUNDED_OPERATIONS, "item")
    ]
    overflows = np.zeros(len(rows), bool)
    for column in interpreter.trace_nodes(program, rows, nodes):
        overflows |= np.isinf(column)
    calls = [node for node in program.nodes if node.op == "call"]
    angles = [node.args[0] for node in calls if node.attr.name == "tan"]
    for column in interpreter.trace_nodes(program, rows, angles):
        overflows |= np.abs(column) > _MAX_TANGENT_ANGLE
    return overflows


def _perturb_program(program: Program, seed: int, sign: int) -> Program:
    rng = np.random.default_rng(seed)

    def perturb_value(value: Value) -> Value:
        noise = sign * float(rng.standard_normal())
        return value * (1 + _RELATIVE_NOISE * noise) + _UNDERFLOW_NOISE * noise

    def perturb_kernel(kernel: Kernel) -> Kernel:
        changes = {}
        for field in fields(kernel):
            table = getattr(kernel, field.name)
            if isinstance(table, np.ndarray) and table.dtype == np.float32:
                noise = sign * rng.standard_normal(table.shape, np.float32)
                changes[field.name] = table * (1 + _RELATIVE_NOISE * noise)
        return replace(kernel, **changes)

    def is_rounded_constant(value: Value, op: str) -> bool:
        # An integer exponent or modulus is exact, and a negative base requires an integer.
        is_constant = value.constant is not None and value.type is Type.F32
        return is_constant and (op != "call" or not float(value.constant).is_integer())

    def perturb_node(builder: Builder, node: Node, args: list[Value]) -> Value | list[Value] | None:
        if node.op == "kernel" and not isinstance(node.attr, Forest):
            return list(map(perturb_value, builder.add_kernel(perturb_kernel(node.attr), args)))
        if node.type is not Type.F32 or node.op not in _ROUNDED_OPERATIONS:
            return None
        if node.op == "call" and node.attr.name.startswith(_EXACT_FUNCTIONS):
            return None
        args = [perturb_value(a) if is_rounded_constant(a, node.op) else a for a in args]
        result = copy_node(builder, node, args)
        assert isinstance(result, Value)
        return perturb_value(result)

    return rewrite_program(program, perturb_node)
