"""The hard vote of CART members as one forest that counts votes in integers."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from tessr_codegen.importers.sklearn.trees import read_tree, sum_trees_on_float32
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.modeling import links, tree_builder
from tessr_codegen.modeling.model import Model, Results, create_numbered_signals
from tessr_codegen.modeling.oracles import framework


def predict_member_labels(member: Any, rows: Array) -> Array:
    """Return the class index that `member` predicts for each row."""
    if not hasattr(member, "tree_"):
        return np.asarray(member.predict(rows))
    with np.errstate(over="ignore"):
        return np.asarray(member.predict(rows.astype(np.float32), check_input=False))


def compute_vote_fractions(members: Sequence[Any], rows: Array, class_count: int) -> Array:
    one_hot = np.eye(class_count)
    return np.asarray(sum(one_hot[predict_member_labels(m, rows)] for m in members) / len(members))


def build_tree_vote_model(members: Sequence[Any], class_count: int) -> Model:
    input_count = members[0].n_features_in_
    tree_builder.check_model_size(sum(member.tree_.node_count for member in members), input_count)
    one_hot = np.eye(class_count, dtype=np.int32)
    trees = [read_tree(m.tree_, one_hot[m.tree_.value[:, 0].argmax(axis=1)]) for m in members]

    def build_outputs(inputs: Sequence[Value]) -> Results:
        votes = sum_trees_on_float32(trees, np.zeros(class_count, np.int32), inputs)
        fractions = [count.cast(Type.F64) / len(members) for count in votes]
        return {"predict": fractions, "classify": [links.argmax(votes)]}

    def compute_outputs(rows: Array) -> dict[str, Array]:
        fractions = compute_vote_fractions(members, rows, class_count)
        return {"predict": fractions, "classify": fractions.argmax(axis=1)}

    return Model(
        description=f"vote of {len(members)} trees",
        inputs=create_numbered_signals("x", input_count),
        input_type=Type.F32,
        build_results=build_outputs,
        oracle=framework.create_oracle(compute_outputs),
        classes=(tuple(range(class_count)),),
        versions={"scikit-learn": version("scikit-learn")},
    )
