"""Import of scikit-learn's trees, forests, bagged trees and gradient boosting."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import sklearn
from sklearn import ensemble, tree
from sklearn.base import is_classifier

from tessr_codegen.errors import TessrError
from tessr_codegen.importers.sklearn.categories import CategoricalColumn, read_categorical_columns
from tessr_codegen.importers.sklearn.hist_trees import HistGradientBoostingTrees
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.kernels.forest import DecisionTree
from tessr_codegen.ir.program import Label, Signal
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.modeling import links, tree_builder
from tessr_codegen.modeling.categories import decode_rows
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.malformed_models import MalformedModelError, report_malformed_model
from tessr_codegen.modeling.model import Model, Results
from tessr_codegen.modeling.oracles import framework

_SINGLE_TREES = (tree.DecisionTreeRegressor, tree.DecisionTreeClassifier)
_FORESTS = (
    *(ensemble.RandomForestRegressor, ensemble.RandomForestClassifier),
    *(ensemble.ExtraTreesRegressor, ensemble.ExtraTreesClassifier),
)
_BAGGING = (ensemble.BaggingRegressor, ensemble.BaggingClassifier)
_BOOSTING = (ensemble.GradientBoostingRegressor, ensemble.GradientBoostingClassifier)
_HIST_BOOSTING = (ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier)
SUPPORTED_CLASSES = _SINGLE_TREES + _FORESTS + _BOOSTING + _HIST_BOOSTING
# The values of `tree_.split_kind`.
_NUMERIC_SPLIT, _BITSET_SPLIT, _HASH_SPLIT = range(3)

CategoricalColumns = Mapping[int, CategoricalColumn]


def is_supported(model: object) -> bool:
    """Return whether this module imports `model`. Bagging needs non-categorical single trees."""
    if isinstance(model, _BAGGING):
        tree_class = _SINGLE_TREES[is_classifier(model)]
        return all(
            isinstance(estimator, tree_class) and estimator.is_categorical_ is None
            for estimator in getattr(model, "estimators_", ())
        )
    return isinstance(model, SUPPORTED_CLASSES)


def from_object(model: Any, options: ImportOptions) -> Model:
    name = type(model).__name__
    if not any(hasattr(model, attribute) for attribute in ("tree_", "estimators_", "_predictors")):
        raise TessrError(f"the {name} is not fitted; call fit first")
    with report_malformed_model(f"the {name}"):
        return (
            _import_boosted_trees(model)
            if isinstance(model, _BOOSTING + _HIST_BOOSTING)
            else _import_averaged_trees(model)
        )


def read_tree(
    sklearn_tree: Any,
    values: Array,
    columns: Array | None = None,
    output: int = 0,
    categorical: CategoricalColumns | None = None,
) -> DecisionTree:
    """Convert `sklearn_tree`, with one row of `values` per node. Operands must be float32.

    `columns` are the input indices that the tree was trained on, or None for all. The operand of an
    input in `categorical` is its category code.
    """
    is_split = sklearn_tree.children_left >= 0
    feature = np.where(is_split, sklearn_tree.feature, 0)
    if feature.min() < 0 or feature.max() >= sklearn_tree.n_features:
        raise MalformedModelError(
            f"a tree has a feature index outside [0, {sklearn_tree.n_features})"
        )
    is_categorical = is_split & (sklearn_tree.split_kind != _NUMERIC_SPLIT)
    categories = {
        node: _find_left_codes(sklearn_tree, node, (categorical or {})[feature[node]])
        for node in np.flatnonzero(is_categorical).tolist()
    }
    return tree_builder.build_tree_from_nodes(
        sklearn_tree.children_left,
        sklearn_tree.children_right,
        feature if columns is None else np.asarray(columns)[feature],
        np.where(is_categorical, 0.0, sklearn_tree.threshold),
        (sklearn_tree.missing_go_to_left > 0) & ~is_categorical,
        values,
        sklearn_tree.n_node_samples,
        output,
        categories,
    )


def _find_left_codes(sklearn_tree: Any, node: int, column: CategoricalColumn) -> tuple[int, ...]:
    split_kind, bitset = sklearn_tree.split_kind[node], sklearn_tree._left_cat_bitset[node]
    if split_kind == _BITSET_SPLIT:
        goes_left = np.isin(column.category_indices, tree_builder.decode_bitset(bitset))
    elif split_kind == _HASH_SPLIT:
        # A random splitter stores a seed, and routes by the lowest bit of the lowbias32 hash.
        word = column.category_indices.astype(np.uint32) ^ np.uint32(bitset[0])
        word = (word ^ (word >> 16)) * np.uint32(0x7FEB352D)
        word = (word ^ (word >> 15)) * np.uint32(0x846CA68B)
        goes_left = ((word ^ (word >> 16)) & 1) > 0
    else:
        raise TessrError(f"a scikit-learn tree has the unknown split_kind {split_kind}")
    return column.find_left_codes(goes_left, sklearn_tree.missing_go_to_left[node])


def sum_trees_on_float32(
    trees: Sequence[DecisionTree],
    base: Array,
    inputs: Sequence[Value],
    categorical: CategoricalColumns | None = None,
) -> list[Value]:
    """Return `base` plus the sum of `trees` from `read_tree`, with `inputs` cast to float32."""

    def build_operand(index: int) -> Value:
        if categorical and index in categorical:
            return categorical[index].build_code(inputs[index])
        return inputs[index].cast(Type.F32)

    return tree_builder.sum_trees(inputs[0].builder, trees, base, build_operand)


def _import_averaged_trees(model: Any) -> Model:
    members = [model] if isinstance(model, _SINGLE_TREES) else model.estimators_
    classes = _read_classes(model)
    output_count = sum(map(len, classes)) or members[0].n_outputs_
    node_count = sum(m.tree_.node_count + (output_count - 1) * m.tree_.n_leaves for m in members)
    tree_builder.check_model_size(node_count, model.n_features_in_)
    columns = getattr(model, "estimators_features_", [None] * len(members))
    categorical = read_categorical_columns(model, "categorical")
    trees = [
        read_tree(member.tree_, _read_node_values(model, member, classes), subset, 0, categorical)
        for member, subset in zip(members, columns, strict=True)
    ]
    # A single tree returns its leaf without adding it to 0, which preserves negative zero.
    has_negative_zero = (
        members[0] is model and np.signbit(trees[0].leaves[trees[0].leaves == 0]).any()
    )
    base = np.full(output_count, -0.0 if has_negative_zero else 0.0)

    def build_results(inputs: Sequence[Value]) -> Results:
        sums = sum_trees_on_float32(trees, base, inputs, categorical)
        means = sums if len(trees) == 1 else [total / len(trees) for total in sums]
        labels = [
            links.argmax_after_link(sums[a:b], means[a:b], margin=len(trees) * 2.0**-50)
            for a, b in pairwise(accumulate(map(len, classes), initial=0))
        ]
        return {"predict": means} | ({"classify": labels} if classes else {})

    multi_output_classes = classes if len(classes) > 1 else ()
    names = (
        f"y{k} probability {label}"
        for k, labels in enumerate(multi_output_classes)
        for label in labels
    )
    return replace(
        _create_model(model, trees, build_results, categorical), outputs=tuple(map(Signal, names))
    )


def _read_node_values(model: Any, member: Any, classes: Sequence[Sequence[Label]]) -> Array:
    values = member.tree_.value
    if not classes:
        return np.asarray(values[:, :, 0])
    if isinstance(model, _BAGGING):  # a member's sample may lack some classes
        padded_values = np.zeros((len(values), len(classes[0])))
        padded_values[:, member.classes_.astype(int)] = values[:, 0]
        return padded_values
    return np.hstack([values[:, k, : len(labels)] for k, labels in enumerate(classes)])


def _import_boosted_trees(model: Any) -> Model:
    build_scores: Callable[[Sequence[Value]], list[Value]]
    hist_trees = HistGradientBoostingTrees(model) if isinstance(model, _HIST_BOOSTING) else None
    if hist_trees:
        trees, build_scores = hist_trees.trees, hist_trees.build_scores
    else:
        trees = _read_scaled_trees(model)
        build_scores = partial(sum_trees_on_float32, trees, _compute_initial_scores(model))
    link = type(model._loss.link).__name__
    if link not in ("IdentityLink", "LogLink", "LogitLink", "HalfLogitLink", "MultinomialLogit"):
        raise TessrError(f"the loss {model.loss!r} of {type(model).__name__} is not supported")

    def build_results(inputs: Sequence[Value]) -> Results:
        raw_scores = build_scores(inputs)
        if link == "IdentityLink":
            return {"predict": raw_scores, "score": raw_scores}
        if link == "LogLink":
            return {"predict": [raw_scores[0].apply("exp")], "score": raw_scores}
        if len(raw_scores) > 1:
            return {
                "predict": links.softmax(raw_scores),
                "score": raw_scores,
                "classify": [links.argmax(raw_scores)],
            }
        positive = links.sigmoid(
            raw_scores[0] + raw_scores[0] if link == "HalfLogitLink" else raw_scores[0]
        )
        label = links.condition_to_label(raw_scores[0] > 0 if hist_trees else raw_scores[0] >= 0)
        return {
            "predict": links.expand_binary_probability(positive),
            "score": raw_scores,
            "classify": [label],
        }

    return _create_model(
        model,
        trees,
        build_results,
        hist_trees.columns if hist_trees else {},
        link != "IdentityLink",
        hist_trees,
    )


def _read_scaled_trees(model: Any) -> list[DecisionTree]:
    indexed_trees = [
        (k, member.tree_) for stage in model.estimators_ for k, member in enumerate(stage)
    ]
    tree_builder.check_model_size(
        sum(sklearn_tree.node_count for _, sklearn_tree in indexed_trees), model.n_features_in_
    )
    return [read_tree(t, model.learning_rate * t.value[:, 0], output=k) for k, t in indexed_trees]


def _compute_initial_scores(model: Any) -> Array:
    initial_estimator = model.init_
    init_name = (
        initial_estimator
        if isinstance(initial_estimator, str)
        else type(initial_estimator).__name__
    )
    is_constant = init_name in ("zero", "DummyRegressor", "DummyClassifier")
    if not is_constant or getattr(initial_estimator, "strategy", "") == "stratified":
        raise TessrError(
            f"{type(model).__name__} with init={init_name} is not supported: its initial score "
            'is not constant; use the default or init="zero"'
        )
    return np.asarray(model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0])


def _read_classes(model: Any) -> tuple[tuple[Label, ...], ...]:
    return tuple(map(framework.convert_class_labels, _get_class_arrays(model)))


def _get_class_arrays(model: Any) -> list[Array]:
    if not is_classifier(model):
        return []
    return model.classes_ if isinstance(model.classes_, list) else [model.classes_]


def _create_model(
    model: Any,
    trees: Sequence[DecisionTree],
    build_results: Callable[[Sequence[Value]], Results],
    categorical: CategoricalColumns,
    has_link: bool = False,
    hist_trees: HistGradientBoostingTrees | None = None,
) -> Model:
    # With several jobs a forest adds its trees in no fixed order.
    serial_model = copy.copy(model)
    vars(serial_model).update(
        {k: v for k, v in (("n_jobs", 1), ("verbose", 0)) if hasattr(model, k)}
    )
    allows_nan = sklearn.utils.get_tags(model).input_tags.allow_nan
    names = getattr(model, "feature_names_in_", None)
    tables = {index: list(column.table) for index, column in categorical.items()}
    inputs = tree_builder.create_input_signals(model.n_features_in_, names, tables)
    # Categories are matched before the rows are rounded to float32.
    fits_float32 = all(
        (column.numbers.astype(np.float32) == column.numbers).all()
        for column in categorical.values()
    )

    def compute_outputs(rows: Array) -> dict[str, Any]:
        table = decode_rows(rows, inputs, names) if hist_trees or categorical else rows
        outputs = {"predict": serial_model.predict(table)}
        if classes := _get_class_arrays(model):
            labels = outputs["predict"].reshape(len(rows), -1).T
            outputs["classify"] = list(
                map(framework.find_class_indices, labels, classes, strict=False)
            )
            outputs["predict"] = serial_model.predict_proba(table)
        if hist_trees or isinstance(model, _BOOSTING):
            outputs["score"] = serial_model._raw_predict(
                table if hist_trees else rows.astype(np.float32)
            )
        return outputs

    find_accepted_rows = partial(framework.find_finite_rows, dtype=np.float32, nan=allows_nan)
    class_count = len(model.classes_) if has_link and is_classifier(model) else 0
    ulps = links.LINK_ULPS + (class_count if class_count > 2 else 0)
    tolerances = (
        {"predict": framework.create_ulp_tolerance(ulps, complement=class_count == 2)}
        if has_link
        else {}
    )
    notes = [links.format_tolerance_note(ulps)] if has_link else []
    notes += [] if allows_nan else ["scikit-learn refuses NaN for this model: do not pass it."]
    return Model(
        description=f"scikit-learn {type(model).__name__}, {tree_builder.format_tree_count(trees)}",
        inputs=inputs,
        input_type=Type.F32 if fits_float32 and not hist_trees else Type.F64,
        build_results=build_results,
        oracle=framework.create_oracle(
            compute_outputs,
            tolerances,
            hist_trees.find_accepted_rows if hist_trees else find_accepted_rows,
        ),
        classes=_read_classes(model),
        metadata={"notes": tuple(notes)},
        versions={"scikit-learn": sklearn.__version__},
    )
