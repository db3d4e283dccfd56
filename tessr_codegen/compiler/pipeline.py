"""The compiler driver and the list of passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tessr_codegen.codegen.options import CodeStyle
from tessr_codegen.compiler.calibration import apply_calibration, make_calibratable
from tessr_codegen.compiler.export_checks import select_rows_in_range
from tessr_codegen.compiler.options import ExportOptions
from tessr_codegen.compiler.ram_search import Compilation, compile_within_ram
from tessr_codegen.compiler.signal_ranges import apply_ranges
from tessr_codegen.compiler.user_data import load_user_data
from tessr_codegen.cores.catalog import find_core
from tessr_codegen.data.options import ReaderOptions
from tessr_codegen.errors import FlashLimitError, TessrError
from tessr_codegen.files import PathLike
from tessr_codegen.importers.registry import import_model
from tessr_codegen.ir import serialization
from tessr_codegen.ir.kernels.forest import Forest
from tessr_codegen.ir.links import recognize_sigmoids
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.state.layout import compute_state_size
from tessr_codegen.ir.types import Array
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.model import Model
from tessr_codegen.modeling.oracles.graph import create_graph_oracle
from tessr_codegen.transforms.constant_time import remove_branches
from tessr_codegen.transforms.expand_filters import expand_filters
from tessr_codegen.transforms.expand_math import expand_math
from tessr_codegen.transforms.expand_math.tie_breaking import use_accurate_exp_for_ties
from tessr_codegen.transforms.fixed_networks.tuning import convert_network
from tessr_codegen.transforms.float32 import convert_to_float32, narrow_inputs
from tessr_codegen.transforms.float_bounds import (
    Float32Analysis,
    annotate_exact,
    is_float32_already,
)
from tessr_codegen.transforms.forest import (
    convert_to_integer_sums,
    fold_into_thresholds,
    get_sum_bits,
    prune_forests,
    reject_tests_after_scaling,
)
from tessr_codegen.transforms.forest.selection import select_layouts
from tessr_codegen.transforms.forest.weights import estimate_leaf_weights
from tessr_codegen.transforms.in_range import add_in_range
from tessr_codegen.transforms.integer_operands import convert_operands_to_integers
from tessr_codegen.transforms.options import CompileOptions
from tessr_codegen.transforms.parameters.inlining import inline_constants
from tessr_codegen.transforms.scalarize import scalarize_small_layers, scalarize_small_network
from tessr_codegen.transforms.signal_interface import add_interface
from tessr_codegen.transforms.simplify import rewrite_for_cost

Pass = Callable[[Program], Program]


@dataclass(frozen=True, eq=False)
class CompiledModel:
    model: Model
    model_hash: str
    source: Program
    """The imported program with ranges and units, before any pass."""
    program: Program
    options: CompileOptions
    """The options that produced `program`, after any search for `max_flash`."""
    rows: Array | None
    """All of the user's rows. `options.rows` holds those in range."""
    notes: tuple[str, ...]
    import_options: ImportOptions
    """The options that select `model`, after any search for `max_flash`."""


def compile_model(
    model: object,
    export_options: ExportOptions,
    options: CompileOptions,
    style: CodeStyle,
    import_options: ImportOptions,
    reader_options: ReaderOptions,
    calibration: PathLike | None = None,
) -> CompiledModel:
    """Import `model`, attach the ranges of its signals, and run the passes."""
    find_core(options.target)  # reject an unknown core before the slow steps
    if style.bus_types and options.precision != "fixed":
        raise TessrError("--bus-types applies only to --precision fixed")
    imported = import_model(model, replace(import_options, input_type=options.input_type))
    try:
        return _compile_imported(
            imported, export_options, options, style, import_options, reader_options, calibration
        )
    except FlashLimitError:
        if not imported.fallback_rows:
            raise
    for row in imported.fallback_rows:
        row_options = replace(import_options, row=row, max_ops=None, max_cycles=None)
        try:
            compiled = compile_model(
                model, export_options, options, style, row_options, reader_options, calibration
            )
        except FlashLimitError:
            if row == imported.fallback_rows[-1]:
                raise
        else:
            break
    note = f"Row {row} of the front is exported, as the selected one is over --max-flash."
    return replace(compiled, notes=(note, *compiled.notes))


def _compile_imported(
    imported: Model,
    export_options: ExportOptions,
    options: CompileOptions,
    style: CodeStyle,
    import_options: ImportOptions,
    reader_options: ReaderOptions,
    calibration: PathLike | None,
) -> CompiledModel:
    source = imported.build_program()
    model_hash = serialization.encode_record(source)["sha256"]
    source, rows, notes = load_user_data(
        source, export_options.data, reader_options, options.precision
    )
    if imported.create_with_period and source.sample_period:
        imported = imported.apply_period(source.sample_period)
        timed = imported.build_program()
        model_hash = serialization.encode_record(timed)["sha256"]
        source = replace(timed, inputs=source.inputs)
        notes.append(f"The equation's period is that of the data, {source.sample_period:g} s.")
    source = apply_ranges(
        source, rows, export_options.ranges, options.precision, reader_options.dbc
    )
    options = replace(options, rows=select_rows_in_range(source, rows))
    if style.calibratable:
        source = make_calibratable(source, options)
    if calibration is not None:
        source, calibration_notes = apply_calibration(
            source, calibration, style.name, is_exposed=style.calibratable
        )
        imported = replace(imported, oracle=create_graph_oracle(source))
        notes += calibration_notes
    if options.layout and not any(isinstance(k, Forest) for k in source.kernels.values()):
        raise TessrError(f"--layout applies to trees, not to this model ({source.description})")

    def compile_source(options: CompileOptions) -> Program:
        return add_interface(
            compile_program(source, options),
            uses_structs=style.structs or style.arxml,
            uses_bus_types=style.bus_types,
            omits_unused=style.omit_unused_inputs,
        )

    code_ram = max(0, (export_options.max_ram or 0) - compute_state_size(source))
    compile_to_fit = partial(_compile_within_flash, compile_source, export_options.max_flash)
    program, options, size_notes = compile_within_ram(compile_to_fit, options, code_ram)
    notes += size_notes
    max_ram, state_size = export_options.max_ram, compute_state_size(program)
    if max_ram is not None and state_size > max_ram:
        raise TessrError(
            f"the model's state takes {state_size} bytes, over --max-ram {max_ram}; "
            "use shorter delays or fewer filters"
        )
    return CompiledModel(
        imported, model_hash, source, program, options, rows, tuple(notes), import_options
    )


def _compile_within_flash(
    compile_source: Callable[[CompileOptions], Program],
    max_flash: int | None,
    options: CompileOptions,
) -> Compilation:
    if max_flash is None:
        return compile_source(options), options, []
    # The toolchains are slow to import.
    from tessr_codegen.compiler.flash_search import find_fastest_within_flash

    program, options, flash = find_fastest_within_flash(compile_source, options, max_flash)
    note = f"Flash on {options.target}: {flash} bytes, with the bundled Clang at -O2."
    return program, options, [note]


def compile_program(program: Program, options: CompileOptions) -> Program:
    """Lower an imported `program` to the IR that is emitted as C and run by the interpreter."""
    return _run_passes(program, select_passes(options))


def select_passes(options: CompileOptions) -> list[Pass]:
    """Return the passes that `options` enable, in execution order."""
    lowering_by_precision: dict[str, list[Pass]] = {
        "exact": [
            partial(annotate_exact, options=options),
            use_accurate_exp_for_ties,
            expand_filters,
            expand_math,
        ],
        "float32": [partial(_lower_to_float32, options=options)],
        "fixed": [partial(convert_network, options=options)],
    }
    has_float32_inputs = options.precision == "float32" or options.input_type is not None
    passes: list[Pass | None] = [
        inline_constants,
        recognize_sigmoids,
        scalarize_small_network if options.precision == "fixed" else scalarize_small_layers,
        narrow_inputs if has_float32_inputs else None,
        convert_operands_to_integers,
        fold_into_thresholds,
        prune_forests,
        partial(_lower_with_range_check, lowering=lowering_by_precision[options.precision]),
        partial(remove_branches, target=options.target) if options.optimize == "time" else None,
        partial(estimate_leaf_weights, rows=options.rows),
        partial(select_layouts, options=options),
    ]
    return [transform for transform in passes if transform is not None]


def _run_passes(program: Program, passes: Sequence[Pass]) -> Program:
    for transform in passes:
        program = transform(program)
    return program


def _lower_with_range_check(program: Program, lowering: Sequence[Pass]) -> Program:
    # `in_range` checks the inputs used before lowering: fixed point may drop a term as
    # negligible, which holds only while its input is in range.
    return add_in_range(_run_passes(program, lowering), program.used_inputs)


def _lower_to_float32(program: Program, options: CompileOptions) -> Program:
    reject_tests_after_scaling(program)
    analysis = Float32Analysis(program, rewrite_for_cost(program, options), options)
    narrowed = convert_to_float32(
        convert_to_integer_sums(analysis.selected_program, get_sum_bits(options))
    )
    # Soft-float variants may differ in the last bit; a float32 equation must stay bit-exact.
    soft_float = not find_core(options.target).float_bits and not is_float32_already(program)
    return analysis.annotate_program(expand_math(expand_filters(narrowed), soft_float=soft_float))
