"""Import of CatBoost models with numeric features: `.cbm` files, JSON files and objects."""

import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
import numpy as np

from tessr_codegen.errors import TessrError, import_extra
from tessr_codegen.files import read_file
from tessr_codegen.importers.catboost import document as catboost_document
from tessr_codegen.importers.catboost.document import Document
from tessr_codegen.importers.catboost.parameters import KNOWN_PARAMETERS
from tessr_codegen.importers.catboost.schema import Loss
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.program import Label
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.modeling import links, tree_builder
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.known_fields import require_known_names
from tessr_codegen.modeling.malformed_models import (
    parse_untrusted,
    report_malformed_model,
)
from tessr_codegen.modeling.model import Model, Results
from tessr_codegen.modeling.oracles import framework

_RAW_LOSSES = """RMSE MAE Quantile MultiQuantile Expectile MAPE LogLinQuantile Lq Huber LogCosh
    RMSPE MultiRMSE MultiRMSEWithMissingValues Cox SurvivalAft PairLogit PairLogitPairwise YetiRank
    YetiRankPairwise QueryRMSE QuerySoftMax QueryCrossEntropy GroupQuantile LambdaMart
    StochasticFilter StochasticRank PythonUserDefinedPerObject PythonUserDefinedMultiTarget"""
# The default `prediction_type` of CatBoost's estimators for each loss.
_PREDICTION_TYPE_BY_LOSS = {
    **dict.fromkeys(_RAW_LOSSES.split(), "RawFormulaVal"),
    **dict.fromkeys(("Poisson", "Tweedie"), "Exponent"),
    **dict.fromkeys(("Logloss", "CrossEntropy", "Focal"), "Probability"),
    **dict.fromkeys(("MultiLogloss", "MultiCrossEntropy"), "Probability"),
    **dict.fromkeys(("MultiClass", "MultiClassOneVsAll"), "Probability"),
    "RMSEWithUncertainty": "RMSEWithUncertainty",
}
_MULTILABEL_LOSSES = ("MultiLogloss", "MultiCrossEntropy")
# Users add their own keys to `model_info`, so an unknown key cannot be refused. Every key but these
# reaches the oracle, and the check at export fails if one changes predictions.
_TRAINING_METADATA = ("params", "training", "output_options")
_CONVERSION_SCRIPT = (
    "import catboost, sys; "
    "catboost.CatBoost().load_model(sys.argv[1]).save_model(sys.argv[2], format='json')"
)


def _import_catboost() -> ModuleType:
    return import_extra("catboost", "catboost")


def from_file(path: Path, options: ImportOptions) -> Model:
    catboost, content = _import_catboost(), read_file(path)
    with report_malformed_model(path, catboost.CatBoostError):
        if content.startswith(b"CBM1") or path.suffix.lower() == ".cbm":
            content = _convert_binary_to_json(path)
        model = _load_json(parse_untrusted(json.loads, content))  # overwrites the leaves
        imported = _create_model(json.loads(content), model)
        if imported.classes:  # CatBoost checks its class names only when it predicts
            model.predict(np.zeros((1, len(imported.inputs))), "Class")
        return imported


def from_object(model: Any, options: ImportOptions) -> Model:
    catboost = _import_catboost()
    if not isinstance(model, catboost.CatBoost) or not model.is_fitted():
        raise TessrError(f"the {type(model).__name__} is not a fitted model; call fit first")
    require_known_names(model.get_params(), KNOWN_PARAMETERS, f"the {type(model).__name__}")
    with report_malformed_model("the CatBoost model", catboost.CatBoostError):
        return _create_model(_export_document(model), model)


def _export_document(model: Any) -> Any:
    for feature_kind, abbreviation in (
        ("categorical", "cat"),
        ("text", "text"),
        ("embedding", "embedding"),
    ):
        if getattr(model, f"get_{abbreviation}_feature_indices")():
            raise catboost_document.create_unsupported_features_error(feature_kind)
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "model.json")
        model.save_model(str(path), format="json")
        return parse_untrusted(json.loads, path.read_bytes())


def _convert_binary_to_json(path: Path) -> bytes:
    """Convert the file at `path` in a subprocess, since CatBoost crashes on some damaged files."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        converted = Path(temporary_directory, "model.json")
        command = [sys.executable, "-P", "-c", _CONVERSION_SCRIPT, str(path), str(converted)]
        process = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
        if process.returncode:
            cause = process.stderr.strip().rpartition("\n")[2] or "CatBoost crashes on it"
            raise TessrError(f"{path} is truncated, damaged or not supported: {cause}")
        return converted.read_bytes()


def _load_json(document: Document) -> Any:
    """Load `document` with exact leaf values.

    CatBoost's JSON reader rounds leaf values incorrectly, so it loads leaf indices, which are then
    replaced with the values.
    """
    output_count = catboost_document.read_trees(document)[0].leaves.shape[1]
    scale, bias = catboost_document.read_scale_and_bias(document, output_count)
    values = catboost_document.replace_leaves_with_indices(document)
    info = {
        key: value for key, value in document["model_info"].items() if key not in _TRAINING_METADATA
    }
    info["loss_function"] = json.dumps({"type": _read_loss_name(document), "params": {}})
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "model.json")
        path.write_text(json.dumps({**document, "model_info": info}))
        model = _import_catboost().CatBoost().load_model(str(path), format="json")
    model.set_leaf_values(values[np.rint(model.get_leaf_values()).astype(int)])
    model.set_scale_and_bias(scale, bias.tolist())
    return model


def _read_loss_name(document: Document) -> str:
    info = document["model_info"]
    loss_description = info.get("loss_function") or info.get("params", {}).get("loss_function", {})
    if isinstance(loss_description, str):
        loss_description = parse_untrusted(json.loads, loss_description)
    loss = msgspec.convert(loss_description, Loss).type
    if loss not in _PREDICTION_TYPE_BY_LOSS:
        raise TessrError(f"the CatBoost loss function {loss!r} is not supported")
    return loss


def _select_prediction_type(model: Any, loss: str) -> str:
    if isinstance(model, _import_catboost().CatBoostClassifier):
        return "Probability"
    if isinstance(model, _import_catboost().CatBoostRegressor):
        return str(model._get_default_prediction_type())
    return _PREDICTION_TYPE_BY_LOSS[loss]


def _read_classes(model: Any, loss: str, output_count: int) -> tuple[tuple[Label, ...], ...]:
    if loss in _MULTILABEL_LOSSES:
        return ((0, 1),) * output_count
    labels = framework.convert_class_labels(model.classes_) or tuple(range(max(output_count, 2)))
    if len(labels) != max(output_count, 2):
        raise TessrError(
            f"the CatBoost model names {len(labels)} classes but was trained on {output_count}; "
            "train it without classes_count or class_names, or with rows of every class"
        )
    return (labels,)


def _create_model(document: Document, model: Any) -> Model:
    trees = catboost_document.read_trees(document)
    output_count = trees[0].leaves.shape[1]
    scale, bias = catboost_document.read_scale_and_bias(document, output_count)
    parameters = document["model_info"].get("params", {}).get("flat_params", ())
    require_known_names(parameters, KNOWN_PARAMETERS, "the CatBoost model")
    loss = _read_loss_name(document)
    default_prediction_type = _select_prediction_type(model, loss)
    classes = (
        _read_classes(model, loss, output_count) if default_prediction_type == "Probability" else ()
    )
    threshold = document["model_info"].get("binclass_probability_threshold", 0.5)
    odds = 1 / parse_untrusted(np.float64, threshold) - 1
    if not 0 < odds < np.inf:
        raise TessrError(
            f"CatBoost's probability threshold must be above 0 and below 1, got {threshold}"
        )
    uses_softmax = len(classes) == 1 and output_count > 1 and loss != "MultiClassOneVsAll"

    def build_results(inputs: Sequence[Value]) -> Results:
        sums = tree_builder.sum_trees(
            inputs[0].builder, trees, np.zeros(output_count), lambda k: inputs[k].cast(Type.F32)
        )
        scores = sums if scale == 1 else [total * scale for total in sums]
        if scale != 1 or bias.any():
            scores = [score + offset for score, offset in zip(scores, bias, strict=True)]
        if not classes:
            return {
                "predict": _build_regression_outputs(default_prediction_type, scores),
                "score": scores,
            }
        probabilities = (
            links.softmax(scores) if uses_softmax else [links.sigmoid(score) for score in scores]
        )
        if len(classes) == output_count:
            labels = [links.condition_to_label(score > -math.log(odds)) for score in scores]
        else:
            labels = [links.argmax(scores)]
        probabilities = (
            links.expand_binary_probability(probabilities[0])
            if output_count == 1
            else probabilities
        )
        return {"predict": probabilities, "score": scores, "classify": labels}

    def compute_outputs(rows: Array) -> dict[str, Array]:
        catboost, table = _import_catboost(), rows.astype(np.float32)

        def predict_rows(prediction_type: str) -> Any:
            return catboost.CatBoost.predict(model, table, prediction_type, thread_count=1)

        # An estimator is called as its user calls it, since a subclass can override its methods.
        if isinstance(model, catboost.CatBoostClassifier):
            values, labels = model.predict_proba(table), model.predict(table)
        elif isinstance(model, catboost.CatBoostRegressor | catboost.CatBoostRanker):
            values, labels = model.predict(table), None
        else:
            values, labels = (
                predict_rows(default_prediction_type),
                predict_rows("Class") if classes else None,
            )
        outputs = {"score": predict_rows("RawFormulaVal"), "predict": values}
        if classes:
            outputs["classify"] = framework.find_class_indices(labels, classes[0]).reshape(
                len(rows), -1
            )
        return outputs

    names = [f.get("feature_id") for f in document["features_info"]["float_features"]]
    has_default_names = all(name in (None, "", str(k)) for k, name in enumerate(names))
    ulps = links.LINK_ULPS + (output_count if uses_softmax else 0)
    tolerance = framework.create_ulp_tolerance(ulps, complement=bool(classes) and output_count == 1)
    note = links.format_tolerance_note(ulps)
    if uses_softmax or not classes:
        tolerance = partial(_compute_fast_exp_tolerance, ulps)
        note = links.format_tolerance_note(f"{ulps} + 2 |ln y|")
    return Model(
        description=f"CatBoost {loss}, {tree_builder.format_tree_count(trees)}",
        inputs=tree_builder.create_input_signals(len(names), None if has_default_names else names),
        input_type=Type.F32,
        build_results=build_results,
        oracle=framework.create_oracle(
            compute_outputs,
            {} if default_prediction_type == "RawFormulaVal" else {"predict": tolerance},
        ),
        classes=classes,
        metadata={"notes": () if default_prediction_type == "RawFormulaVal" else (note,)},
        versions={"catboost": _import_catboost().__version__},
    )


def _compute_fast_exp_tolerance(ulps: int, values: Array) -> Array | float:
    """Return the tolerance of `values`: CatBoost's fast exp(x) has an error of about |x| ULP."""
    exponent = np.log(np.clip(np.abs(values), 1e-300, 1e300))
    return framework.create_ulp_tolerance(ulps + 2 * np.abs(exponent))(values)


def _build_regression_outputs(prediction_type: str, scores: list[Value]) -> list[Value]:
    if prediction_type == "RMSEWithUncertainty":
        mean, log_deviation = scores
        return [mean, (log_deviation + log_deviation).apply("exp")]
    return [score.apply("exp") for score in scores] if prediction_type == "Exponent" else scores
