"""Import of LightGBM text files, Boosters and scikit-learn wrappers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from importlib.metadata import version
from operator import and_
from pathlib import Path
from typing import Any

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.files import read_file
from tessr_codegen.importers.lightgbm.categories import read_category_tables
from tessr_codegen.importers.lightgbm.linear_trees import sum_linear_trees
from tessr_codegen.importers.lightgbm.parameters import KNOWN_PARAMETERS
from tessr_codegen.importers.lightgbm.text_format import (
    CATEGORICAL_SPLIT,
    ZERO_AS_MISSING_SPLIT,
    ZERO_THRESHOLD,
    TextModel,
    parse_model,
)
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.program import Label
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.ir.vectors import ExpectedOutput, Oracle
from tessr_codegen.modeling import links, tree_builder
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.known_fields import require_known_names
from tessr_codegen.modeling.malformed_models import (
    MalformedModelError,
    parse_untrusted,
    report_malformed_model,
)
from tessr_codegen.modeling.model import Model, Results
from tessr_codegen.modeling.oracles import framework

_LINKS = {
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile", "mape"), "none"),
    **dict.fromkeys(("lambdarank", "rank_xendcg", "custom"), "none"),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "exp"),
    **dict.fromkeys(("binary", "multiclassova", "cross_entropy", "xentropy"), "sigmoid"),
    **dict.fromkeys(("cross_entropy_lambda", "xentlambda"), "softplus"),
    "multiclass": "softmax",
}
_SQRT_OBJECTIVES = ("regression", "regression_l1", "fair", "quantile", "mape")

# Sigmoids of scores that are within the limit and more than the margin apart never tie.
_SIGMOID_MARGIN = 2.0**-30
_SIGMOID_LIMIT = 12.0
_PROBABILITY_LEAVES_NOTE = (
    "This early random forest holds probabilities in its leaves. They are averaged, as by the "
    "LightGBM that trained it; today's LightGBM applies the sigmoid again."
)
_TIE_NOTE = (
    "Where two classes' scores differ but their probabilities agree to the last few bits, "
    "LightGBM's label depends on how its C library rounds exp. In exact, the label here is that "
    "of an exp within 0.505 ULP."
)


def from_file(path: Path, options: ImportOptions) -> Model:
    with report_malformed_model(path):
        text = parse_untrusted(read_file(path).decode, "utf-8-sig").lstrip()
        if text.startswith("{"):
            raise TessrError(
                f"{path} is LightGBM's JSON dump, which LightGBM cannot load to check the export; "
                "give the text file from save_model()"
            )
        model = parse_model(text)
        _check_objective(model)
        model = _detect_probability_leaves(model)
        booster = _load_booster(model)
        return _create_model(
            model, _get_booster_classes(model), _create_booster_predictor(model, booster.predict)
        )


def _load_booster(model: TextModel) -> Any:
    import lightgbm

    try:
        return lightgbm.Booster(model_str=model.checked_text)
    except lightgbm.basic.LightGBMError as error:
        raise TessrError(f"LightGBM refuses the model: {error}") from error


def from_object(estimator: Any, options: ImportOptions) -> Model:
    import lightgbm

    is_wrapper = isinstance(estimator, lightgbm.LGBMModel)
    if not is_wrapper and not isinstance(estimator, lightgbm.Booster):
        raise TessrError(f"a {type(estimator).__name__} is not a model; give one LightGBM Booster")
    if is_wrapper and not estimator.__sklearn_is_fitted__():
        raise TessrError(f"the {type(estimator).__name__} is not fitted; call fit first")
    parameters = estimator.get_params() if is_wrapper else {}
    require_known_names(parameters, KNOWN_PARAMETERS, f"the {type(estimator).__name__}")
    if parameters.get("pred_early_stop"):
        raise TessrError("LightGBM's pred_early_stop is not supported; set it to False")
    booster = estimator.booster_ if is_wrapper else estimator
    with report_malformed_model("the LightGBM model"):
        model = parse_model(booster.model_to_string())
        _check_objective(model)
    model = _restore_unrounded_sigmoid(model, booster)
    if not is_wrapper:
        return _create_model(
            model, _get_booster_classes(model), _create_booster_predictor(model, booster.predict)
        )
    # With a custom objective, even a classifier predicts raw scores.
    is_classifier = hasattr(estimator, "predict_proba") and model.objective != "custom"

    def compute_outputs(rows: Array) -> dict[str, Array]:
        outputs = {"score": estimator.predict(rows, raw_score=True)}
        if not is_classifier:
            return outputs | {"predict": estimator.predict(rows)}
        labels = framework.find_class_indices(estimator.predict(rows), estimator.classes_)
        return outputs | {"predict": estimator.predict_proba(rows), "classify": labels}

    classes = framework.convert_class_labels(estimator.classes_) if is_classifier else ()
    if is_classifier and len(classes) != max(model.output_count, 2):
        raise TessrError(
            f"the classifier has {len(classes)} classes for {model.output_count} scores"
        )
    return _create_model(model, classes, compute_outputs)


def _check_objective(model: TextModel) -> None:
    if model.objective not in _LINKS:
        raise TessrError(f"the LightGBM objective {model.objective!r} is not supported")
    tree_builder.require_known_fields(
        model.objective_parameters, ("sigmoid", "num_class", "sqrt"), "LightGBM"
    )
    is_multiclass = model.objective.startswith("multiclass")
    needs_sigmoid_slope = model.objective in ("binary", "multiclassova")
    if (
        (is_multiclass and "num_class" not in model.objective_parameters)
        or (model.output_count > 1 and not is_multiclass and model.objective != "custom")
        or needs_sigmoid_slope
        != (0 < parse_untrusted(float, model.objective_parameters.get("sigmoid", 0)) < np.inf)
    ):
        raise MalformedModelError(
            f"the parameters {model.objective_parameters} do not match "
            f"objective {model.objective!r} "
            f"with {model.output_count} outputs"
        )


def _select_link(model: TextModel) -> str:
    if model.has_linked_leaves:
        return "none"
    is_squared = "sqrt" in model.objective_parameters and model.objective in _SQRT_OBJECTIVES
    return "signed_square" if is_squared else _LINKS[model.objective]


def _detect_probability_leaves(model: TextModel) -> TextModel:
    """Return `model`, marked if it is an early `rf` model whose leaves are probabilities.

    Later models store margins under the same format version, v2. Current LightGBM would apply the
    sigmoid to the probabilities a second time.
    """
    link = _select_link(model)
    if model.version != "v2" or not model.is_averaged or model.output_count > 1 or link == "none":
        return model
    leaves = np.concatenate([tree.leaves for tree in model.trees])
    if (leaves.min() < 0 and link != "signed_square") or (leaves.max() > 1 and link == "sigmoid"):
        return model
    if link != "sigmoid":
        raise TessrError(
            f"a v2 random forest does not say whether its leaves are before or after the link of "
            f"{model.objective}; train it again with LightGBM 3 or later"
        )
    text = re.sub(r"\nobjective=.*", "", model.checked_text, count=1)
    return replace(model, has_linked_leaves=True, checked_text=text)


def _restore_unrounded_sigmoid(model: TextModel, booster: Any) -> TextModel:
    """Restore the sigmoid slope that `booster` uses in training; the text has only six digits."""
    sigmoid_slope = float(booster.params.get("sigmoid", 1))
    if (
        "sigmoid" not in model.objective_parameters
        or float(model.objective_parameters["sigmoid"]) == sigmoid_slope
    ):
        return model
    rows = np.random.default_rng(0).normal(size=(64, model.feature_count))
    reloaded = _load_booster(model)
    if np.array_equal(booster.predict(rows), reloaded.predict(rows)):
        return model
    return replace(
        model, objective_parameters=model.objective_parameters | {"sigmoid": repr(sigmoid_slope)}
    )


def _get_booster_classes(model: TextModel) -> tuple[Label, ...]:
    is_classifier = model.objective in ("binary", "multiclass", "multiclassova")
    return tuple(range(max(model.output_count, 2))) if is_classifier else ()


def _create_booster_predictor(
    model: TextModel, predict: Callable[..., Array]
) -> Callable[[Array], dict[str, Array]]:
    """Return a function of rows to outputs. A Booster's labels follow LGBMClassifier's rule."""

    def compute_outputs(rows: Array) -> dict[str, Array]:
        outputs = {"score": predict(rows, raw_score=True), "predict": predict(rows)}
        if _get_booster_classes(model):
            if model.output_count == 1:
                outputs["predict"] = np.column_stack([1 - outputs["predict"], outputs["predict"]])
            outputs["classify"] = outputs["predict"].argmax(axis=1)
        return outputs

    return compute_outputs


def _create_model(
    model: TextModel,
    classes: tuple[Label, ...],
    compute_outputs: Callable[[Array], dict[str, Array]],
) -> Model:
    link = _select_link(model)
    ulps = links.LINK_ULPS + (model.output_count if link == "softmax" else 0)
    tolerance = framework.create_ulp_tolerance(ulps, complement=len(classes) > model.output_count)
    has_default_names = model.feature_names == [f"Column_{k}" for k in range(model.feature_count)]
    categories, notes = read_category_tables(model)
    oracle = framework.create_oracle(
        compute_outputs, {} if link == "none" else {"predict": tolerance}
    )
    if link not in ("none", "signed_square"):
        notes = (*notes, links.format_tolerance_note(ulps))
    if model.has_linked_leaves:
        notes = (*notes, _PROBABILITY_LEAVES_NOTE)
    if classes and model.output_count > 1:
        oracle, notes = partial(_exclude_near_ties, oracle), (*notes, _TIE_NOTE)
    return Model(
        description=f"LightGBM {model.objective}, {tree_builder.format_tree_count(model.trees)}",
        inputs=tree_builder.create_input_signals(
            model.feature_count, None if has_default_names else model.feature_names, categories
        ),
        input_type=Type.F64,
        build_results=lambda inputs: _build_results(
            model, _build_scores(model, inputs), bool(classes)
        ),
        oracle=oracle,
        classes=(classes,) if classes else (),
        metadata={"notes": notes},
        versions={"lightgbm": version("lightgbm")},
    )


def _exclude_near_ties(oracle: Oracle, rows: Array) -> dict[str, ExpectedOutput]:
    """Set an infinite tolerance for labels that depend on the last bit of libm's `exp`."""
    expected_outputs = dict(oracle(rows))
    predictions, scores = expected_outputs["predict"], expected_outputs["score"].values
    is_near_maximum = (
        predictions.values >= predictions.values.max(axis=1, keepdims=True) - predictions.tolerance
    )
    is_score_different = scores != scores.max(axis=1, keepdims=True)
    tolerance = np.where(
        (is_near_maximum & is_score_different).any(axis=1, keepdims=True), np.inf, 0.0
    )
    return expected_outputs | {
        "classify": replace(expected_outputs["classify"], tolerance=tolerance)
    }


def _build_scores(model: TextModel, inputs: Sequence[Value]) -> list[Value]:
    unseen_codes = tree_builder.compute_unseen_codes(
        tree_builder.iterate_category_sets(model.trees)
    )

    def build_operand(feature: int) -> Value:
        split_kind, column = divmod(feature, model.feature_count)
        x = inputs[column]  # widening a float32 would change no comparison
        if split_kind == CATEGORICAL_SPLIT:
            return tree_builder.encode_category(x, x > -1, unseen_codes[feature])
        return (
            (abs(x) <= ZERO_THRESHOLD).select(np.nan, x)
            if split_kind == ZERO_AS_MISSING_SPLIT
            else x
        )

    if any(model.linear_terms):
        return sum_linear_trees(model, inputs, build_operand)
    return tree_builder.sum_trees(
        inputs[0].builder, model.trees, np.zeros(model.output_count), build_operand
    )


def _build_results(model: TextModel, scores: list[Value], is_classifier: bool) -> Results:
    round_count = len(model.trees) // model.output_count
    margins = [score / round_count for score in scores] if model.is_averaged else scores
    link = _select_link(model)
    slope = float(model.objective_parameters.get("sigmoid", 1)) if link == "sigmoid" else 1
    margins = margins if slope == 1 else [margin * slope for margin in margins]
    if link == "softmax":
        predictions = links.softmax(margins)
    else:
        predictions = [links.apply_elementwise_link(link, margin) for margin in margins]
    if not is_classifier:
        return {"predict": predictions, "score": scores}
    if len(scores) == 1:
        predictions = links.expand_binary_probability(predictions[0])
        label = links.condition_to_label(
            links.invert_link_condition(predictions[1] > predictions[0], scores[0])
        )
    elif link == "softmax":
        label = links.select_softmax_class(margins)
    else:
        label = links.argmax_after_link(margins, predictions, _SIGMOID_MARGIN, _SIGMOID_LIMIT)
    if len(scores) > 1 and any(model.linear_terms):
        # An infinite input produces NaN here, which NumPy's argmax treats as the maximum.
        all_finite = reduce(and_, (abs(margin) < np.inf for margin in margins))
        nan_aware_label = links.argmax([p.apply("isnan").select(2, p) for p in predictions])
        label = all_finite.select(label, nan_aware_label)
    return {"predict": predictions, "score": scores, "classify": [label]}
