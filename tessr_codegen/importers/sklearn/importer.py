"""Dispatch of each scikit-learn class to its import function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sklearn
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.utils.validation import check_is_fitted

from tessr_codegen.errors import TessrError
from tessr_codegen.importers.sklearn import (
    calibration,
    decisions,
    encoders,
    ensembles,
    isolation,
    linear,
    neighbours,
    pipelines,
    svm,
    transformers,
    trees,
)
from tessr_codegen.importers.sklearn.class_names import get_sklearn_class_name
from tessr_codegen.importers.sklearn.nested import NestedImporter
from tessr_codegen.importers.sklearn.parameters import require_known_parameters
from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.types import Type
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.model import Model
from tessr_codegen.modeling.oracles.composable import ComposableOracle

# Each import function, with the names of the classes that it supports.
_ESTIMATORS: dict[Callable[[Any, ImportOptions], Model], str] = {
    linear.import_regressor: """ARDRegression BayesianRidge ElasticNet ElasticNetCV HuberRegressor
        Lars LarsCV Lasso LassoCV LassoLars LassoLarsCV LassoLarsIC LinearRegression LinearSVR
        MultiTaskElasticNet MultiTaskElasticNetCV MultiTaskLasso MultiTaskLassoCV
        OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV QuantileRegressor Ridge RidgeCV
        SGDRegressor TheilSenRegressor GammaRegressor PoissonRegressor TweedieRegressor""",
    linear.import_classifier: """LinearDiscriminantAnalysis LinearSVC LogisticRegression
        LogisticRegressionCV Perceptron RidgeClassifier RidgeClassifierCV SGDClassifier""",
    linear.import_mlp: "MLPClassifier MLPRegressor",
    svm.import_regressor: "NuSVR SVR",
    svm.import_classifier: "NuSVC SVC",
    neighbours.import_neighbours: "KNeighborsClassifier KNeighborsRegressor",
    isolation.import_isolation_forest: "IsolationForest",
}
_META_ESTIMATORS: dict[Callable[[NestedImporter, Any, ImportOptions], Model], str] = {
    ensembles.import_voting: "VotingClassifier VotingRegressor",
    ensembles.import_stacking: "StackingClassifier StackingRegressor",
    ensembles.import_bagging: "BaggingClassifier BaggingRegressor",
    ensembles.import_multi_output: "MultiOutputRegressor",
    pipelines.import_pipeline: "Pipeline",
    pipelines.import_wrapped_estimator: """GridSearchCV HalvingGridSearchCV HalvingRandomSearchCV
        RandomizedSearchCV RANSACRegressor FrozenEstimator""",
    pipelines.import_rfe: "RFE RFECV",
    pipelines.import_transformed_target: "TransformedTargetRegressor",
    decisions.import_threshold_classifier: "FixedThresholdClassifier TunedThresholdClassifierCV",
    calibration.import_calibrated_classifier: "CalibratedClassifierCV",
}
_TRANSFORMERS: dict[Callable[[Any], Model], str] = {
    transformers.import_scaler: "MaxAbsScaler MinMaxScaler RobustScaler StandardScaler",
    encoders.import_encoder: "OneHotEncoder OrdinalEncoder",
    transformers.import_function_transformer: "FunctionTransformer",
    transformers.import_imputer: "SimpleImputer",
    transformers.import_normalizer: "Normalizer",
    transformers.import_polynomial_features: "PolynomialFeatures",
    transformers.import_pca: "PCA",
}
_META_TRANSFORMERS: dict[Callable[[NestedImporter, Any], Model], str] = {
    pipelines.import_column_transformer: "ColumnTransformer",
    pipelines.import_feature_union: "FeatureUnion",
    pipelines.import_transformer_pipeline: "Pipeline",
    pipelines.import_frozen_transformer: "FrozenEstimator",
}
_CLASSES_WITHOUT_FIT_CHECK = ("Pipeline", "FeatureUnion", "FixedThresholdClassifier")


@dataclass(frozen=True)
class SklearnImporter:
    import_component: Callable[[object, ImportOptions], Model]
    """Imports a nested model of any family."""

    def from_object(self, model: Any, options: ImportOptions) -> Model:
        """Import an estimator or a transformer. A transformer's `predict` is its `transform`."""
        if isinstance(model, type):
            raise TessrError(f"{model.__name__} is a class; give a fitted object")
        get_sklearn_class_name(model)
        if trees.is_supported(model):
            require_known_parameters(model)
            return trees.from_object(model, options)
        if hasattr(model, "transform") and not hasattr(model, "predict"):
            imported = self.import_transformer(model)
        elif import_estimator := _find_import_function(model, _ESTIMATORS):
            imported = import_estimator(model, options)
        elif import_meta_estimator := _find_import_function(model, _META_ESTIMATORS):
            imported = import_meta_estimator(self, model, options)
        else:
            raise TessrError(f"{type(model).__name__} is not supported; see docs/pipelines.md")
        if options.consume_option("input_type") and isinstance(imported.oracle, ComposableOracle):
            # scikit-learn transforms float32 rows in float32, which can route a row differently.
            oracle = replace(imported.oracle, input_type=Type.F32)
            imported = replace(imported, input_type=Type.F32, oracle=oracle)
        return replace(
            imported, versions={**imported.versions, "scikit-learn": sklearn.__version__}
        )

    def import_transformer(self, step: Any, outputs: Sequence[Signal] = ()) -> Model:
        """Import `step.transform`, even if `step` predicts. `outputs` are its consumer's inputs."""
        if hasattr(step, "to_model"):
            return self.import_component(step, ImportOptions())
        if isinstance(step, SelectorMixin):
            get_sklearn_class_name(step)
            require_known_parameters(step)
            _require_fitted(step)
            return transformers.import_selector(step)
        if import_meta_transformer := _find_import_function(step, _META_TRANSFORMERS):
            return import_meta_transformer(self, step)
        if (import_function := _find_import_function(step, _TRANSFORMERS)) is None:
            raise TessrError(
                f"{type(step).__name__} is not supported as a transformer; see docs/pipelines.md"
            )
        if isinstance(step, SimpleImputer) and step._fill_dtype.kind not in "iuf":
            return encoders.import_object_imputer(step, outputs)
        return import_function(step)


def _find_import_function[Function](model: Any, table: Mapping[Function, str]) -> Function | None:
    """Return the entry of `table` for `model`, after checking its parameters and fitted state."""
    class_name = get_sklearn_class_name(model)
    for function, class_names in table.items():
        if class_name in class_names.split():
            require_known_parameters(model)
            if class_name not in _CLASSES_WITHOUT_FIT_CHECK:
                _require_fitted(model)
            return function
    return None


def _require_fitted(model: Any) -> None:
    try:
        check_is_fitted(model)
    except NotFittedError as error:
        raise TessrError(f"this {type(model).__name__} is not fitted; call fit first") from error
