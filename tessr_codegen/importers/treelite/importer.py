"""Import of treelite models and checkpoints.

They do not record the training framework's rules, so the export follows treelite's predictor.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tessr_codegen.errors import TessrError, import_extra
from tessr_codegen.files import read_file
from tessr_codegen.importers.treelite.checkpoint import check_lengths
from tessr_codegen.importers.treelite.trees import TreeliteTrees
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.modeling import links, tree_builder
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.malformed_models import (
    MalformedModelError,
    parse_untrusted,
    report_malformed_model,
)
from tessr_codegen.modeling.model import Model, Results
from tessr_codegen.modeling.oracles import framework

_LINKS = {
    "identity": "none",
    "identity_multiclass": "none",
    "signed_square": "signed_square",
    "hinge": "step",
    "sigmoid": "sigmoid",
    "multiclass_ova": "sigmoid",
    "softmax": "softmax",
    "exponential": "exp",
    "exponential_standard_ratio": "exp",
    "logarithm_one_plus_exp": "softplus",
}
_BINARY_TASK = 0
_PREDICTOR_NOTE = (
    "This follows treelite's predictor, which can differ from the framework that trained the "
    "model. For that framework's own results, export its own model."
)


def _import_treelite() -> ModuleType:
    return import_extra("treelite", "treelite")


def from_file(path: Path, options: ImportOptions) -> Model:
    treelite = _import_treelite()
    with report_malformed_model(path, treelite.TreeliteError):
        content = read_file(path)
        check_lengths(content)
        model = treelite.Model.deserialize_bytes(content)
        imported = _create_model(model)
        # treelite checks the shape of its leaves only when it predicts.
        treelite.gtil.predict(model, np.zeros((1, model.num_feature), model.input_type), nthread=1)
        return imported


def from_object(model: Any, options: ImportOptions) -> Model:
    treelite = _import_treelite()
    if not isinstance(model, treelite.Model):
        raise TessrError(f"a {type(model).__name__} is not a model; give a treelite.Model")
    with report_malformed_model("the treelite model", treelite.TreeliteError):
        check_lengths(model.serialize_bytes())  # the only listing of its optional fields
        return _create_model(model)


def _create_model(model: Any) -> Model:
    header = model.get_header_accessor()
    link = parse_untrusted(header.get_field, "postprocessor")
    if link not in _LINKS:
        raise TessrError(f"treelite's postprocessor {link!r} is not supported")
    forest = TreeliteTrees(model)
    slope, ratio = (float(header.get_field(key)[0]) for key in ("sigmoid_alpha", "ratio_c"))
    is_binary = header.get_field("task_type")[0] == _BINARY_TASK and link in ("sigmoid", "hinge")
    class_counts = forest.class_counts
    classes = (
        tuple(tuple(range(max(n, 2))) for n in class_counts)
        if is_binary or min(class_counts) > 1
        else ()
    )
    target_slices = [slice(*edges) for edges in pairwise(accumulate(class_counts, initial=0))]
    has_complement = bool(classes) and class_counts == [1]

    def build_results(inputs: Sequence[Value]) -> Results:
        scores = forest.build_scores(inputs)
        if link == "softmax":
            link_outputs = [
                p for target_slice in target_slices for p in links.softmax(scores[target_slice])
            ]
        else:
            link_outputs = [_apply_elementwise_link(link, score, slope, ratio) for score in scores]
        labels = [
            links.argmax(scores[target_slice])
            if class_count > 1
            else links.condition_to_label(
                links.invert_link_condition(
                    link_outputs[target_slice][0] > 0.5, scores[target_slice][0]
                )
            )
            for target_slice, class_count in zip(target_slices, class_counts, strict=True)
        ]
        predicted = (
            links.expand_binary_probability(link_outputs[0]) if has_complement else link_outputs
        )
        return {"predict": predicted, "score": scores} | ({"classify": labels} if classes else {})

    def compute_outputs(rows: Array) -> dict[str, Any]:
        def predict_rows(pred_margin: bool) -> Any:
            table = rows.astype(forest.type.dtype)
            padded_outputs = _import_treelite().gtil.predict(
                model, table, nthread=1, pred_margin=pred_margin
            )
            return np.hstack(
                [padded_outputs[:, k, :class_count] for k, class_count in enumerate(class_counts)]
            )

        scores, values = predict_rows(pred_margin=True), predict_rows(pred_margin=False)
        outputs = {"score": scores, "predict": [1 - values, values] if has_complement else values}
        if classes:
            outputs["classify"] = [
                scores[:, target_slice].argmax(axis=1)
                if class_count > 1
                else values[:, target_slice] > 0.5
                for target_slice, class_count in zip(target_slices, class_counts, strict=True)
            ]
        return outputs

    ulps = links.LINK_ULPS + (max(class_counts) if link == "softmax" else 0)
    note = links.format_tolerance_note(f"{ulps} float32" if link == "softmax" else ulps)

    def compute_tolerance(values: Array) -> Array | float:
        # treelite's softmax works in float32 whatever the model's type.
        rounded = values.astype(np.float32) if link == "softmax" else values
        return framework.create_ulp_tolerance(ulps, has_complement)(rounded)

    is_exact = _LINKS[link] in ("none", "signed_square", "step")
    try:
        tables = model.categorical_info
    except (IndexError, ValueError) as error:
        raise MalformedModelError(f"the category tables are inconsistent: {error}") from error
    categories = {
        column: [(label, float(code)) for code, label in enumerate(table["categories"])]
        for column, table in tables.items()
    }
    return Model(
        description=f"treelite {link}, {tree_builder.format_tree_count(forest.trees)}",
        inputs=tree_builder.create_input_signals(model.num_feature, categories=categories),
        input_type=forest.type,
        build_results=build_results,
        oracle=framework.create_oracle(
            compute_outputs, {} if is_exact else {"predict": compute_tolerance}
        ),
        classes=classes,
        metadata={"notes": (_PREDICTOR_NOTE,) if is_exact else (_PREDICTOR_NOTE, note)},
        versions={"treelite": _import_treelite().__version__},
    )


def _apply_elementwise_link(link: str, score: Value, slope: float, ratio: float) -> Value:
    if link == "exponential_standard_ratio":
        # In float64, so that the product's rounding is not magnified by exp.
        return ((-score / ratio).cast(Type.F64) * math.log(2)).apply("exp").cast(score.type)
    scaled = score if slope == 1 or _LINKS[link] != "sigmoid" else score * slope
    return links.apply_elementwise_link(_LINKS[link], scaled)
