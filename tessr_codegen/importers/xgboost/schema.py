"""The known fields of XGBoost's model document and their types, from version 1.4 on.

A field with a default is absent from the documents of some versions or models.
"""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, field

from tessr_codegen.modeling.malformed_models import ClosedSchema, IntegerArray, NumberArray

type CountString = Annotated[str, Meta(pattern=r"^[0-9]{1,10}$")]
type Parameters = dict[str, str]


class TreeSizes(ClosedSchema):
    num_nodes: CountString
    num_feature: CountString
    size_leaf_vector: CountString
    num_deleted: CountString = "0"


class TreeSchema(ClosedSchema):
    id: int
    tree_param: TreeSizes
    left_children: IntegerArray
    right_children: IntegerArray
    parents: IntegerArray
    split_indices: IntegerArray
    split_conditions: NumberArray
    default_left: IntegerArray
    split_type: IntegerArray = IntegerArray()
    base_weights: NumberArray = NumberArray()
    leaf_weights: NumberArray = NumberArray()
    loss_changes: NumberArray = NumberArray()
    sum_hessian: NumberArray = NumberArray()
    categories: IntegerArray = IntegerArray()
    categories_nodes: IntegerArray = IntegerArray()
    categories_segments: IntegerArray = IntegerArray()
    categories_sizes: IntegerArray = IntegerArray()
    leaf_child_counts: IntegerArray = IntegerArray()


class CategoryEncoding(ClosedSchema):
    type: int = 0
    values: IntegerArray = IntegerArray()
    offsets: IntegerArray = IntegerArray()
    utf8_bytes: IntegerArray = IntegerArray()


class CategoryTables(ClosedSchema):
    enc: list[CategoryEncoding]
    feature_segments: IntegerArray
    sorted_idx: IntegerArray


class EnsembleSizes(ClosedSchema):
    num_trees: CountString
    num_parallel_tree: CountString = "1"
    size_leaf_vector: CountString = "0"


class EnsembleSchema(ClosedSchema):
    gbtree_model_param: EnsembleSizes
    trees: list[TreeSchema]
    tree_info: IntegerArray
    iteration_indptr: IntegerArray = IntegerArray()
    weight_drop: NumberArray = NumberArray()
    cats: CategoryTables | UnsetType = UNSET


class TreeBooster(ClosedSchema, tag_field="name", tag="gbtree"):
    model: EnsembleSchema
    weight_drop: NumberArray = NumberArray()


class DartBooster(ClosedSchema, tag_field="name", tag="dart"):
    gbtree: TreeBooster
    weight_drop: NumberArray


class LinearBooster(Struct, tag_field="name", tag="gblinear"):
    """Accepted here so that the importer can refuse it by name."""


class ModelSizes(ClosedSchema):
    base_score: str
    num_class: CountString
    num_feature: CountString
    num_target: CountString = "1"
    boost_from_average: str = "1"


class ObjectiveSchema(ClosedSchema):
    name: str
    aft_loss_param: Parameters | UnsetType = UNSET
    expectile_loss_param: Parameters | UnsetType = UNSET
    lambda_rank_param: Parameters | UnsetType = UNSET
    lambdarank_param: Parameters | UnsetType = UNSET
    poisson_regression_param: Parameters | UnsetType = UNSET
    pseudo_huber_param: Parameters | UnsetType = UNSET
    pseduo_huber_param: Parameters | UnsetType = UNSET  # as version 1.6 spells it
    quantile_loss_param: Parameters | UnsetType = UNSET
    reg_loss_param: Parameters | UnsetType = UNSET
    softmax_multiclass_param: Parameters | UnsetType = UNSET
    tweedie_regression_param: Parameters | UnsetType = UNSET
    clicked_position_bias: Any = field(default=None, name="ti+")
    unclicked_position_bias: Any = field(default=None, name="tj-")


class Learner(ClosedSchema):
    attributes: dict[str, str]
    gradient_booster: TreeBooster | DartBooster | LinearBooster
    learner_model_param: ModelSizes
    objective: ObjectiveSchema
    feature_names: list[str] | UnsetType = UNSET
    feature_types: list[str] | UnsetType = UNSET


class XGBoostDocumentSchema(ClosedSchema):
    learner: Learner
    version: IntegerArray
