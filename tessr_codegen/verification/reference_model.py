"""The model of `verify --model`: its import, and its interface against the export."""

from tessr_codegen.artifacts.export_directory import ExportDirectory
from tessr_codegen.errors import TessrError
from tessr_codegen.importers.registry import import_model
from tessr_codegen.ir import serialization
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.model import Model
from tessr_codegen.options import list_options
from tessr_codegen.verification.interface import describe_mismatch

_EQUATION_SELECTION_OPTIONS = {"row", "max_ops", "max_cycles"}
# These formats store class indices, not the training labels.
_UNLABELLED_FORMATS = ("lightgbm", "xgboost", "treelite")


def import_reference_model(
    export_directory: ExportDirectory, model: object, import_options: ImportOptions
) -> Model | None:
    """Import `model` with the export's recorded options, overridden by `import_options`.

    `trust_pickle` is never inherited from the manifest.
    """
    if model is None:
        import_options.reject_options("says how to read a model, but there is no --model")
        return None
    explicit_options = import_options.get_values()
    recordable = (field.name for field in list_options(ImportOptions) if field.option.is_recorded)
    inherited = {"input_type", *recordable}
    if explicit_options.keys() & _EQUATION_SELECTION_OPTIONS:
        inherited -= _EQUATION_SELECTION_OPTIONS
    recorded = {key: value for key, value in export_directory.options.items() if key in inherited}
    options = ImportOptions(**recorded | explicit_options)
    # A model object may not need an option that its file required.
    # Recorded names do not rename a model's inputs, which would hide another order.
    for keyword in recorded.keys() - explicit_options.keys():
        options.consume_option(keyword)
    return import_model(model, options).apply_period(export_directory.program.sample_period)


def check_interface(
    export_directory: ExportDirectory,
    model: Model,
    original_model: object,
    is_renamed: bool,
    notes: list[str],
) -> str | None:
    """Describe any mismatch of names or labels. Raise TessrError if the shapes differ."""
    source, program = model.build_program(), export_directory.program
    export_counts, model_counts = (
        {"inputs": len(p.inputs)}
        | {
            f"{entry} results": len(p.entries.get(entry, ()))
            for entry in ("predict", "score", "classify")
        }
        for p in (program, source)
    )
    for dimension, count in model_counts.items():
        if count != export_counts[dimension]:
            raise TessrError(
                f"--model has {count} {dimension}, but {export_directory.name} has "
                f"{export_counts[dimension]}; give the model that was exported"
            )
    if serialization.encode_record(source)["sha256"] != export_directory.manifest.get("model_hash"):
        notes.append("--model does not have the hash of the model that was exported.")
    is_booster = model.fit is None and not model.versions.keys().isdisjoint(_UNLABELLED_FORMATS)
    return describe_mismatch(
        program,
        source,
        inputs_renamed="inputs" in export_directory.options and not is_renamed,
        has_labels=not is_booster or hasattr(original_model, "classes_"),
    )
