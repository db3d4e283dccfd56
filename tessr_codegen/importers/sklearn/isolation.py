"""IsolationForest: `predict` is its decision_function, and `score` its score_samples."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.ensemble._iforest import _average_path_length

from tessr_codegen.importers.sklearn.trees import read_tree, sum_trees_on_float32
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.kernels.forest import DecisionTree
from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.modeling import layers, links, tree_builder
from tessr_codegen.modeling.categories import decode_rows
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.malformed_models import report_malformed_model
from tessr_codegen.modeling.model import Model, Results
from tessr_codegen.modeling.oracles import framework

_CLASSES = (-1, 1)
_OUTPUTS_NOTE = (
    "predict writes decision_function, which is negative for an outlier (class -1), and score "
    f"writes score_samples. In exact, both are within {links.LINK_ULPS} ULP of the score."
)


def import_isolation_forest(model: Any, options: ImportOptions) -> Model:
    with report_malformed_model("the IsolationForest"):
        trees = _read_depth_trees(model)
    expected_depth = len(trees) * float(_average_path_length([model._max_samples])[0])
    min_inlier_depth = _find_min_inlier_depth(expected_depth, model.offset_)
    names = getattr(model, "feature_names_in_", None)

    def build_results(inputs: Sequence[Value]) -> Results:
        (depth,) = sum_trees_on_float32(trees, np.zeros(1), inputs)
        score = depth.builder.add_constant(-0.5, Type.F64)  # of a forest fitted on one row
        if expected_depth:
            score = -(depth * (-math.log(2) / expected_depth)).apply("exp")
        label = links.condition_to_label(depth >= min_inlier_depth)
        return {"predict": [score - model.offset_], "score": [score], "classify": [label]}

    def compute_outputs(rows: Array) -> dict[str, Any]:
        frame = decode_rows(rows, (), names)
        return {
            "predict": model.decision_function(frame),
            "score": model.score_samples(frame),
            "classify": framework.find_class_indices(model.predict(frame), _CLASSES),
        }

    score_tolerance = framework.create_ulp_tolerance(links.LINK_ULPS)
    tolerances = {
        "score": score_tolerance,
        "predict": lambda values: score_tolerance(np.abs(values) + abs(model.offset_)),
    }
    return Model(
        description=f"scikit-learn IsolationForest, {tree_builder.format_tree_count(trees)}",
        inputs=layers.get_input_signals(model),
        input_type=Type.F32,
        build_results=build_results,
        oracle=framework.create_oracle(compute_outputs, tolerances),
        outputs=(Signal("decision"),),
        classes=(_CLASSES,),
        metadata={"notes": (_OUTPUTS_NOTE,)},
    )


def _read_depth_trees(model: Any) -> list[DecisionTree]:
    """Return trees whose leaves hold the estimated path length of a row."""
    node_count = sum(member.tree_.node_count for member in model.estimators_)
    tree_builder.check_model_size(node_count, model.n_features_in_)
    has_subsets = model._max_features != model.n_features_in_
    return [
        read_tree(member.tree_, depths + remainders - 1.0, features if has_subsets else None)
        for member, features, depths, remainders in zip(
            model.estimators_,
            model.estimators_features_,
            model._decision_path_lengths,
            model._average_path_length_per_tree,
            strict=True,
        )
    ]


def _find_min_inlier_depth(expected_depth: float, offset: float) -> float:
    """Bisect with NumPy's own power, since `offset` is often exactly one training row's score."""

    def is_inlier(bits: int) -> bool:
        depth = np.array([bits]).view(np.float64)
        ratio = depth / expected_depth if expected_depth else np.ones(1)
        return bool((-(2**-ratio) - offset >= 0)[0])

    infinity_bits = int(np.float64(np.inf).view(np.int64))
    with np.errstate(all="ignore"):
        bits = bisect_left(range(infinity_bits), True, key=is_inlier)
    return float(np.int64(bits).view(np.float64))
