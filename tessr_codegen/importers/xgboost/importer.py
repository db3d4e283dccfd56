"""Import of XGBoost JSON and UBJSON files, Boosters and scikit-learn wrappers."""

import json
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
import numpy as np

from tessr_codegen.errors import TessrError, import_extra, require_choice
from tessr_codegen.files import read_file
from tessr_codegen.importers.xgboost import document as xgboost_document
from tessr_codegen.importers.xgboost import ubjson
from tessr_codegen.importers.xgboost.document import Document
from tessr_codegen.importers.xgboost.parameters import KNOWN_PARAMETERS
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.types import Array, Type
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
    **dict.fromkeys(("reg:squarederror", "reg:linear", "reg:squaredlogerror"), "none"),
    **dict.fromkeys(("reg:pseudohubererror", "reg:absoluteerror", "reg:normal"), "none"),
    **dict.fromkeys(("rank:pairwise", "rank:ndcg", "rank:map", "binary:logitraw"), "none"),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie"), "exp"),
    **dict.fromkeys(("survival:cox", "survival:aft"), "exp"),
    **dict.fromkeys(("binary:logistic", "reg:logistic"), "sigmoid"),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), "softmax"),
    "binary:hinge": "step",
    "reg:squaredlog1perror": "expm1",
    "reg:quantileerror": "sort",
    "reg:expectileerror": "cumulative_softplus",
}
_CLASSIFICATION_OBJECTIVES = ("binary:logistic", "binary:hinge", "multi:softprob", "multi:softmax")
_MIN_EXPECTILE_INCREMENT = 1e-6


class _EstimatorParameters(msgspec.Struct):
    missing: float | None = None


@dataclass(frozen=True)
class _BoosterConfig:
    """A Booster with the prediction settings that the model does not store."""

    booster: Any
    round_count: int
    missing: float
    wrapper: Any = None
    truncated_category_columns: Collection[int] = ()


def _import_xgboost() -> ModuleType:
    return import_extra("xgboost", "xgboost")


def from_file(path: Path, options: ImportOptions) -> Model:
    content = read_file(path).removeprefix(b"\xef\xbb\xbf").lstrip()
    if not content.startswith(b"{"):
        raise TessrError(
            f"{path} is not XGBoost JSON or UBJSON; if it is the old binary format, load it with "
            'XGBoost 3.0 or earlier and call save_model("model.json")'
        )
    xgboost = _import_xgboost()
    with (
        report_malformed_model(path, xgboost.core.XGBoostError),
        warnings.catch_warnings(action="ignore"),
    ):
        is_text = content[1:].lstrip().startswith(b'"')
        document = (
            parse_untrusted(json.loads, content) if is_text else ubjson.decode_ubjson(content)
        )
        best_iteration = _read_best_iteration(document)
        truncated_columns = xgboost_document.find_truncated_category_columns(document)
        del document
        with xgboost.config_context(verbosity=0):
            booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(content))
        booster.set_attr(best_iteration=best_iteration)
        config = _create_booster_config(booster, options, is_from_file=True)
        return _create_model(replace(config, truncated_category_columns=truncated_columns))


def from_object(model: Any, options: ImportOptions) -> Model:
    xgboost = _import_xgboost()
    with report_malformed_model("the XGBoost model", xgboost.core.XGBoostError):
        if isinstance(model, xgboost.Booster):
            return _create_model(_create_booster_config(model, options, is_from_file=False))
        if not isinstance(model, xgboost.XGBModel):
            raise TessrError(f"a {type(model).__name__} is not a model; give an XGBoost Booster")
        if not model.__sklearn_is_fitted__():
            raise TessrError(f"the {type(model).__name__} is not fitted; call fit first")
        require_known_names(model.get_params(), KNOWN_PARAMETERS, f"the {type(model).__name__}")
        booster = model.get_booster()
        missing = np.nan if model.missing is None else float(model.missing)
        return _create_model(_BoosterConfig(booster, _count_best_rounds(booster), missing, model))


def _check_document(document: Document) -> None:
    xgboost_document.check_document(document)
    objective = document["learner"]["objective"]["name"]
    if objective not in _LINKS:
        raise TessrError(f"the XGBoost objective {objective!r} is not supported")


def _read_best_iteration(document: Document) -> int | None:
    """Validate `document` and return its best iteration, if it has one.

    Files before version 1.6 omit num_parallel_tree, so each of their trees loads as one round.
    """
    _check_document(document)
    attributes = document["learner"]["attributes"]
    sizes = xgboost_document.get_tree_model(document)["gbtree_model_param"]
    if "num_parallel_tree" not in sizes and "best_ntree_limit" in attributes:
        return parse_untrusted(int, attributes["best_ntree_limit"]) - 1
    return (
        parse_untrusted(int, attributes["best_iteration"])
        if "best_iteration" in attributes
        else None
    )


def _count_best_rounds(booster: Any) -> int:
    best_iteration, round_count = booster.attr("best_iteration"), int(booster.num_boosted_rounds())
    if best_iteration is not None and not 0 <= parse_untrusted(int, best_iteration) < round_count:
        raise MalformedModelError(f"best_iteration={best_iteration} is outside [0, {round_count})")
    return round_count if best_iteration is None else int(best_iteration) + 1


def _create_booster_config(
    booster: Any, options: ImportOptions, is_from_file: bool
) -> _BoosterConfig:
    rounds_option, missing = options.consume_option("rounds"), options.consume_option("missing")
    round_count = booster.num_boosted_rounds()
    if rounds_option is not None:
        require_choice("--rounds", rounds_option, ("best", "all"))
    elif is_from_file and _count_best_rounds(booster) < round_count:
        raise TessrError(
            f"the model stopped early, best after {_count_best_rounds(booster)} "
            f"of {round_count} rounds; give "
            "--rounds best (as XGBRegressor and XGBClassifier predict) or --rounds all (as Booster)"
        )
    if missing is None and is_from_file:
        # Estimators before version 2.0 saved their parameters in this attribute.
        parameters = parse_untrusted(json.loads, booster.attr("scikit_learn") or "{}")
        missing = msgspec.convert(parameters, _EstimatorParameters).missing
    try:
        sentinel = np.nan if missing is None else float(missing)
    except ValueError as error:
        raise TessrError(f"--missing {missing!r} is not a number") from error
    return _BoosterConfig(
        booster, _count_best_rounds(booster) if rounds_option == "best" else round_count, sentinel
    )


def _create_model(config: _BoosterConfig) -> Model:
    document = ubjson.decode_ubjson(config.booster.save_raw("ubj"))
    _check_document(document)
    learner = document["learner"]
    objective = learner["objective"]["name"]
    feature_count, output_count = xgboost_document.get_model_shape(document)
    base_scores = _compute_base_scores(document)
    trees, unseen_codes = xgboost_document.read_trees(document)
    trees = trees[
        : xgboost_document.get_tree_model(document)["iteration_indptr"][config.round_count]
    ]
    weights = np.float32(xgboost_document.get_tree_model(document).get("weight_drop", ()))
    if weights.size:
        trees = [replace(tree, leaves=tree.leaves * weights[k]) for k, tree in enumerate(trees)]
    is_classifier = objective in _CLASSIFICATION_OBJECTIVES
    if config.wrapper is not None:
        is_classifier = hasattr(config.wrapper, "predict_proba")
        if objective == "multi:softmax" and not is_classifier:
            raise TessrError("multi:softmax in a regressor is not supported; use XGBClassifier")
    link = _select_link(objective, output_count, is_classifier)
    classes = [tuple(range(output_count))] if link == "softmax" else [(0, 1)] * output_count

    def build_results(inputs: Sequence[Value]) -> Results:
        def build_operand(feature: int) -> Value:
            x = inputs[feature % feature_count].cast(Type.F32)
            if not np.isnan(config.missing):
                x = x.eq(config.missing).select(np.nan, x)
            return (
                x
                if feature < feature_count
                else tree_builder.encode_category_or_nan(x, unseen_codes[feature])
            )

        scores = tree_builder.sum_trees(inputs[0].builder, trees, base_scores, build_operand)
        return _build_results(objective, link, scores, is_classifier)

    ulps = links.LINK_ULPS + (output_count if link == "softmax" else 0)
    tolerance = framework.create_ulp_tolerance(ulps, complement=is_classifier and output_count == 1)
    link_note = links.format_tolerance_note(ulps)
    if link == "cumulative_softplus":
        tolerance = _compute_expectile_tolerance
        link_note = (
            f"Python's exp varies by machine, so in exact output j is held to within {ulps} j ULP "
            "of the framework's, in ULP of the largest magnitude among outputs 0 to j."
        )
    categories, notes = xgboost_document.read_category_tables(
        document, config.truncated_category_columns
    )
    is_exact = link in ("none", "step", "sort")
    notes = notes if is_exact else (*notes, link_note)
    return Model(
        description=f"XGBoost {objective}, {tree_builder.format_tree_count(trees)}",
        inputs=tree_builder.create_input_signals(
            feature_count, config.booster.feature_names, categories
        ),
        input_type=Type.F32,
        build_results=build_results,
        oracle=framework.create_oracle(
            _create_predictor(config, objective, is_classifier),
            {} if is_exact else {"predict": tolerance},
        ),
        classes=tuple(classes) if is_classifier else (),
        metadata={"notes": (*_create_notes(config), *notes)},
        versions={"xgboost": _import_xgboost().__version__},
    )


def _create_notes(config: _BoosterConfig) -> tuple[str, ...]:
    missing = "Only NaN is" if np.isnan(config.missing) else f"NaN and {config.missing!r} are"
    rounds = (
        f"{config.round_count} of {config.booster.num_boosted_rounds()} boosting rounds are used"
    )
    return (f"{rounds}. {missing} missing.",)


def _compute_base_scores(document: Document) -> Array:
    """Return XGBoost's margins for a zero tree, since the base score formula varies by version."""
    text = json.dumps(
        xgboost_document.create_base_score_document(document), default=np.ndarray.tolist
    )
    booster = _import_xgboost().Booster({"nthread": 1}, model_file=bytearray(text.encode()))
    row = np.zeros((1, xgboost_document.get_model_shape(document)[0]))
    base_scores = np.array(booster.inplace_predict(row, predict_type="margin"), np.float32).ravel()
    if not np.isfinite(base_scores).all():
        raise MalformedModelError(f"base_score gives the non-finite margins {base_scores.tolist()}")
    return base_scores


def _select_link(objective: str, output_count: int, is_classifier: bool) -> str:
    if objective == "binary:logitraw" and is_classifier:
        return "sigmoid"  # XGBClassifier.predict_proba applies it
    link = _LINKS[objective]
    return "none" if link == "cumulative_softplus" and output_count == 1 else link


def _compute_expectile_tolerance(values: Array) -> Array:
    """Return the tolerance of `values`: each cumulative term adds an error, and can cancel."""
    magnitudes = np.maximum.accumulate(np.abs(values), axis=1)
    return np.asarray(links.LINK_ULPS * np.arange(values.shape[1]) * np.spacing(magnitudes))


def _apply_link(link: str, scores: list[Value]) -> list[Value]:
    match link:
        case "softmax":
            return links.softmax(scores)
        case "expm1":  # XGBoost saturates it
            return [s.apply("expm1").apply("min", float(np.finfo(np.float32).max)) for s in scores]
        case "sort":
            return links.sort_values(scores)
        case "cumulative_softplus":
            increments = (
                links.apply_stable_softplus(s) + _MIN_EXPECTILE_INCREMENT for s in scores[1:]
            )
            return list(accumulate(increments, initial=scores[0]))
    return [links.apply_elementwise_link(link, score) for score in scores]


def _build_results(objective: str, link: str, scores: list[Value], is_classifier: bool) -> Results:
    predictions = _apply_link(link, scores)
    if not is_classifier:
        return {"predict": predictions, "score": scores}
    if objective == "multi:softmax":
        labels = [links.argmax(scores)]
    elif objective == "multi:softprob":
        labels = [links.select_softmax_class(scores)]
    elif objective == "binary:logitraw":
        # XGBClassifier.predict compares the margin itself, not its probability, with 0.5.
        labels = [links.condition_to_label(score > 0.5) for score in scores]
    else:
        pairs = zip(predictions, scores, strict=True)
        labels = [
            links.condition_to_label(links.invert_link_condition(p > 0.5, score))
            for p, score in pairs
        ]
    predictions = (
        links.expand_binary_probability(predictions[0]) if len(predictions) == 1 else predictions
    )
    return {"predict": predictions, "score": scores, "classify": labels}


def _create_predictor(
    config: _BoosterConfig, objective: str, is_classifier: bool
) -> Callable[[Array], dict[str, Array]]:
    """Return a function of rows to outputs. A Booster's labels follow XGBClassifier's rule."""
    booster, wrapper = config.booster, config.wrapper

    def predict_rows(rows: Array, output_margin: bool) -> Any:
        predict_options = {"iteration_range": (0, config.round_count), "validate_features": False}
        predict_type = "margin" if output_margin else "value"
        return booster.inplace_predict(
            rows, predict_type=predict_type, missing=config.missing, **predict_options
        )

    def compute_outputs(rows: Array) -> dict[str, Array]:
        rows = rows.astype(np.float32)
        if wrapper is None:
            scores, values = (
                predict_rows(rows, output_margin=True),
                predict_rows(rows, output_margin=False),
            )
        else:
            scores = wrapper.predict(rows, output_margin=True, validate_features=False)
            values = wrapper.predict(rows, validate_features=False)
        if not is_classifier:
            return {"score": scores, "predict": values}
        if wrapper is not None:
            labels, values = values, wrapper.predict_proba(rows, validate_features=False)
            if objective == "multi:softprob" and labels.ndim == 2:
                labels = labels.argmax(axis=1)  # with two classes the wrapper returns one-hot rows
        elif objective == "multi:softmax":
            from scipy.special import softmax

            labels, values = values, softmax(scores, axis=1)
        elif objective == "multi:softprob":
            labels = values.argmax(axis=1)
        else:
            labels = values > 0.5
            values = np.column_stack([1 - values, values]) if values.ndim == 1 else values
        return {"score": scores, "predict": values, "classify": labels}

    return compute_outputs
