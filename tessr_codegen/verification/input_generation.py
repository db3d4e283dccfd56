"""Test input generation: typical values, edge values, and rows that cover every tree."""

from collections.abc import Iterator

import numpy as np

from tessr_codegen.analysis.monotonicity import MonotoneChain, find_monotone_chain
from tessr_codegen.ir.kernels.forest import Forest
from tessr_codegen.ir.ordering import get_type_limits, step_by_ulps
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.scaling import to_machine_inputs
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.verification.tree_inputs import TreeInputGenerator

Thresholds = list[tuple[int, float]]

TYPICAL_ROW_COUNT = 400
_EDGE_ROW_COUNT = 400
_CATEGORY_ROW_BUDGET = 2048
_MAX_THRESHOLDS = 64
_THRESHOLD_DISTANCES = (1e-4, 1e-3, 3e-3, 1e-2, 3e-2)  # of the input's interquartile range
_MAX_COMPARED_CELLS = 4_000_000  # rows times inputs, which would otherwise grow quadratically
_FLOAT_EDGES = (0.0, 5e-324, 2.3e-308, 1.4e-45, 1.2e-38, 1e-36, float(np.float32(1e-35)), 0.5, 1.0)
_FLOAT_EXTREMES = (2.0**24, 2.0**31, 3.4028234e38, 1e300, np.inf, np.nan)


def generate_rows(program: Program, tree_walks: int = 200_000_000) -> Array:
    """Generate deterministic rows in the C input type; the first TYPICAL_ROW_COUNT are typical.

    `tree_walks` limits the number of tree coverage rows times the number of trees.
    """
    rng = np.random.default_rng(0)
    generators = [
        TreeInputGenerator(program, i) for i, k in program.kernels.items() if isinstance(k, Forest)
    ]
    with np.errstate(all="ignore"):
        typical_rows = _generate_typical_rows(program, generators, rng)
        thresholds = list(dict.fromkeys(_find_thresholds(program)))
        parts = [typical_rows, _generate_edge_rows(program, typical_rows, thresholds, rng)]
        tree_count = sum(len(generator.forest.trees) for generator in generators)
        for generator in generators:
            max_rows = tree_walks * len(generator.forest.trees) // tree_count**2
            parts += [
                generator.search_deepest_rows(typical_rows, rng),
                generator.generate_coverage_rows(typical_rows, max_rows),
                generator.bisect_boundaries(typical_rows, rng),
            ]
        parts += _generate_category_rows(program, [typical_rows, *parts[2:]], rng)
        parts.append(_generate_threshold_rows(program, typical_rows, thresholds, rng))
    rows = program.restrict_rows(np.concatenate(parts))
    if not program.state:
        return rows
    # Huge values stay in a filter for long, so they come last. Then the state must recover.
    is_huge = find_huge_rows(rows)
    return np.concatenate([rows[~is_huge], rows[is_huge], typical_rows])


def find_huge_rows(rows: Array) -> Array:
    """Return a mask of the `rows` with a value that float32 arithmetic may overflow on."""
    return np.asarray((np.abs(rows) > 1e30).any(axis=1))


def find_extreme_rows(rows: Array) -> Array:
    """Return a mask of the `rows` with an extreme magnitude, for which only the interpreter is a
    valid reference.
    """
    magnitudes = np.abs(rows)
    extreme = np.isin(magnitudes, _FLOAT_EXTREMES[:2]) | ((magnitudes > 0) & (magnitudes < 1e-30))
    return np.asarray(extreme.any(axis=1) | find_huge_rows(rows))


def generate_edge_values(program: Program) -> Array:
    type_ = program.input_type
    if not type_.is_float:
        lowest, highest = get_type_limits(type_)
        return np.array(
            [lowest, lowest + 1, max(lowest, -1), 0, 1, highest - 1, highest], type_.dtype
        )
    magnitudes = np.array(_FLOAT_EDGES + _FLOAT_EXTREMES).astype(type_.dtype)
    signalling_nan = (np.array([np.inf], type_.dtype).view(type_.unsigned.dtype) + 1).view(
        type_.dtype
    )
    magnitudes = np.concatenate([magnitudes, signalling_nan])
    return np.concatenate([magnitudes, np.copysign(magnitudes, -1)])


def _generate_typical_rows(
    program: Program, generators: list[TreeInputGenerator], rng: np.random.Generator
) -> Array:
    shape = (TYPICAL_ROW_COUNT, len(program.inputs))
    magnitude = 10.0 ** rng.choice([0, 0, 1, 2, 3], (TYPICAL_ROW_COUNT, 1))
    values = magnitude * rng.standard_normal(shape)
    values[::2] = np.abs(values[::2])
    rows = to_machine_inputs(program, values)
    for chain in _find_scalers(program):
        input_values = chain.invert_thresholds(1.5 * rng.standard_normal(TYPICAL_ROW_COUNT))
        column = rows[:, program.nodes[chain.root].attr]
        column[:] = np.where(
            np.isfinite(input_values) & (np.arange(len(rows)) % 4 > 0), input_values, column
        )
    for chain, targets in _sample_kernel_operands(program, rng):
        input_values = chain.invert_thresholds(targets)
        column = rows[:, program.nodes[chain.root].attr]
        column[:] = np.where(np.isfinite(input_values), input_values, column)
    for generator in generators:
        for column_index, cuts in generator.compute_input_thresholds().items():
            # Interpolate between adjacent thresholds to approximate the training distribution.
            samples = np.interp(rng.random(TYPICAL_ROW_COUNT), np.linspace(0, 1, len(cuts)), cuts)
            rows[:, column_index] = samples
    for index, signal in enumerate(program.inputs):
        if signal.categories:
            values[:, index] = rng.choice([code for _, code in signal.categories], len(rows))
        elif signal.low is not None and signal.high is not None:
            values[:, index] = rng.uniform(signal.low, signal.high, len(rows))
            if signal.domain:  # a bus range can be much wider than the training domain
                low, high = np.clip(signal.domain, signal.low, signal.high).tolist()
                values[::2, index] = rng.uniform(low, high, len(values[::2]))
        elif signal.domain:
            values[:, index] = rng.uniform(*signal.domain, len(rows))
    is_specified = [
        bool(s.categories or s.domain) or None not in (s.low, s.high) for s in program.inputs
    ]
    return np.where(is_specified, to_machine_inputs(program, values), rows)


def _generate_category_rows(
    program: Program, backgrounds: list[Array], rng: np.random.Generator
) -> Iterator[Array]:
    """Yield rows with each category of each input, filled from `backgrounds` to cover branches."""
    categorical = [index for index, signal in enumerate(program.inputs) if signal.categories]
    background = np.concatenate(backgrounds) if categorical else backgrounds[0]
    for index in categorical:
        codes = np.zeros((len(program.inputs[index].categories), len(program.inputs)))
        codes[:, index] = [code for _, code in program.inputs[index].categories]
        row_count = max(len(codes), min(_CATEGORY_ROW_BUDGET // len(categorical), 64 * len(codes)))
        rows = rng.choice(background, row_count)
        rows[:, index] = np.resize(to_machine_inputs(program, codes)[:, index], row_count)
        yield rows


def _generate_threshold_rows(
    program: Program, typical_rows: Array, thresholds: Thresholds, rng: np.random.Generator
) -> Array:
    """Generate rows at increasing distances from each threshold, to detect a changed threshold."""
    thresholds = thresholds[:: 1 + len(thresholds) // _MAX_THRESHOLDS]
    distances = np.outer(_THRESHOLD_DISTANCES, (-1, 1)).ravel()
    rows = rng.choice(typical_rows, (len(thresholds), len(distances)))
    for block, (column, value) in zip(rows, thresholds, strict=True):
        low, high = np.percentile(typical_rows[:, column], (25, 75))
        shifted_values = value + distances * (high - low)
        block[:, column] = np.clip(shifted_values, *get_type_limits(program.input_type))
    return rows.reshape(-1, len(program.inputs))


def _find_scalers(program: Program) -> Iterator[MonotoneChain]:
    """Yield each chain that shifts and scales an input, which normalizes its training domain."""
    nodes = program.nodes
    kinds = {"add": "shift", "sub": "shift", "mul": "scale", "div": "scale"}
    applied: dict[int, set[str]] = {}
    for index, node in enumerate(nodes if not program.equations else ()):
        variable = [arg for arg in node.args if nodes[arg].op != "const"]
        if node.op == "input" and node.type.is_float:
            applied[index] = set()
        elif node.op in (*kinds, "cast") and len(variable) == 1 and variable[0] in applied:
            steps = applied[variable[0]] | ({kinds[node.op]} if node.op in kinds else set())
            if len(steps) < 2:
                applied[index] = steps
            elif nodes[(chain := find_monotone_chain(nodes, index, None)).root].op == "input":
                yield chain


def _sample_kernel_operands(
    program: Program, rng: np.random.Generator
) -> Iterator[tuple[MonotoneChain, Array]]:
    """Yield typical operand values of each kernel, with the chain that maps an input to them."""
    for node in program.nodes:
        # A layer's scalar operands are those of a `pack`.
        is_scalar_kernel = node.op == "kernel" and not node.shape
        if isinstance(node.attr, Forest) or not (is_scalar_kernel or node.op == "pack"):
            continue
        targets = rng.standard_normal((TYPICAL_ROW_COUNT, len(node.args)))
        if is_scalar_kernel and (examples := node.attr.get_example_operands()) is not None:
            targets = rng.choice(examples, TYPICAL_ROW_COUNT) + 0.3 * examples.std(axis=0) * targets
        for operand, column in zip(node.args, targets.T, strict=True):
            chain = find_monotone_chain(program.nodes, operand, program.missing_code)
            if program.nodes[chain.root].op == "input":
                yield chain, column


def _generate_edge_rows(
    program: Program, typical_rows: Array, thresholds: Thresholds, rng: np.random.Generator
) -> Array:
    """Generate rows with edge values in all inputs, in a random subset, and in a single input."""
    edges = generate_edge_values(program)
    input_count = len(program.inputs)
    mixed = rng.choice(typical_rows, _EDGE_ROW_COUNT)
    is_replaced = rng.random(mixed.shape) < rng.random((_EDGE_ROW_COUNT, 1)) ** 2
    mixed[is_replaced] = rng.choice(edges, np.count_nonzero(is_replaced))
    assignments = list(_list_boundary_values(program, thresholds))
    assignments = assignments[:: 1 + len(assignments) * input_count // _MAX_COMPARED_CELLS]
    used = program.used_inputs
    assignments += [(column, value) for column in used for value in edges][:: 1 + len(used) // 24]
    single_edge_rows = rng.choice(typical_rows, len(assignments))
    for row, (column, value) in zip(single_edge_rows, assignments, strict=True):
        row[column] = value
    return np.concatenate([np.repeat(edges[:, None], input_count, axis=1), mixed, single_edge_rows])


def _find_thresholds(program: Program) -> Iterator[tuple[int, float]]:
    """Yield the input index and value at which each comparison with a constant flips."""
    nodes = program.nodes
    for node in nodes:
        if node.op in ("lt", "le", "eq", "ne"):
            for variable, limit in (node.args, node.args[::-1]):
                if nodes[limit].op != "const":
                    continue
                chain = find_monotone_chain(nodes, variable, program.missing_code)
                if nodes[chain.root].op == "input":
                    (value,) = chain.invert_thresholds(
                        np.array([nodes[limit].constant], Type.F64.dtype)
                    )
                    if not np.isnan(value):
                        yield nodes[chain.root].attr, value


def _list_boundary_values(program: Program, thresholds: Thresholds) -> Iterator[tuple[int, float]]:
    """Yield input values at and adjacent to each of `thresholds` and each range limit."""
    type_, points = program.input_type, list(thresholds)
    for end in ("low", "high"):
        ends = np.array([[getattr(signal, end) for signal in program.inputs]], np.float64)
        is_specified = np.flatnonzero(~np.isnan(ends[0]))
        points += zip(is_specified, to_machine_inputs(program, ends)[0, is_specified], strict=True)
    for column, value in dict.fromkeys(points):
        if not np.isnan(value):
            yield from ((column, step_by_ulps(value, type_, steps).item()) for steps in (-1, 0, 1))
