"""LightGBM tuned by TPE with five-fold block cross-validation, within a leaf count limit."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from optuna.trial import BaseTrial
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.columns import create_numbered_names
from tessr_codegen.importers.registry import import_component
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.boosting import (
    BoostingFolds,
    CrossValidationResult,
    get_default_trial_count,
    rescale_leaves,
)
from tessr_codegen.learn.budget import compact_trees
from tessr_codegen.learn.estimators import (
    create_inner_folds,
    draw_seed,
    encode_classes,
    get_input_signals,
    require_fitted,
)
from tessr_codegen.learn.monotone_inputs import InputNames, resolve_directions
from tessr_codegen.learn.parameters import require_count, require_number
from tessr_codegen.learn.tuning import Settings, TuningTimeoutError, tune_settings
from tessr_codegen.modeling import links
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.model import Model
from tessr_codegen.modeling.oracles import framework

FOLD_COUNT = 5
_MAX_TREES = 300


class TunedBooster(BaseEstimator):
    """Base class of the tuned LightGBM estimators. `booster_` is an ordinary LightGBM Booster.

    `max_leaves` limits the total leaf count, and therefore the flash size. `n_trials=None` means
    25, or fewer on a large table. `seconds` limits the fit time: it ends the trials, and if the
    first trial would exceed it, reduces the tree count and sets `shortened_`. The output is
    monotone in the inputs named by `increasing` and `decreasing`.
    `max_path_length` limits the nodes that one prediction visits, and therefore the cycles.
    `table_bytes` is the approximate flash to aim for, with two-byte thresholds and one-byte leaves.
    `settings`, such as an earlier `best_params_`, replace the search.
    """

    def __init__(
        self,
        *,
        max_leaves: int = 4000,
        max_path_length: int | None = None,
        table_bytes: int | None = None,
        settings: Settings | None = None,
        n_trials: int | None = None,
        seconds: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        increasing: InputNames = None,
        decreasing: InputNames = None,
    ) -> None:
        self.increasing = increasing
        self.decreasing = decreasing
        self.max_leaves = max_leaves
        self.max_path_length = max_path_length
        self.table_bytes = table_bytes
        self.settings = settings
        self.n_trials = n_trials
        self.seconds = seconds
        self.n_jobs = n_jobs
        self.random_state = random_state

    def to_model(self, options: ImportOptions) -> Model:
        require_fitted(self, "booster_")
        return replace(import_component(self.booster_, options), inputs=get_input_signals(self))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _validate_inputs(self, X: Any, y: Any, **checks: Any) -> Any:
        require_count("max_leaves", self.max_leaves, minimum=16)
        if self.seconds is not None:
            require_number("seconds", self.seconds)
        self._start_time = time.monotonic()
        checks |= {"dtype": np.float64, "ensure_all_finite": "allow-nan", "ensure_min_samples": 2}
        return validate_data(self, X, y, **checks)

    def _create_folds(
        self, X: Array, y: Array, groups: Any, **common_parameters: Any
    ) -> BoostingFolds:
        classes = None if common_parameters["objective"] == "regression" else y
        splits = create_inner_folds(len(X), FOLD_COUNT, classes, groups)
        common_parameters |= {"seed": draw_seed(self), "num_threads": effective_n_jobs(self.n_jobs)}
        names = list(getattr(self, "feature_names_in_", create_numbered_names(X.shape[1])))
        if directions := resolve_directions(self.increasing, self.decreasing, names):
            if common_parameters["objective"] == "multiclass":
                raise TessrError("--increasing and --decreasing need a number or two classes")
            signs = [directions.get(index, 0) for index in range(len(names))]
            common_parameters["monotone_constraints"] = signs
        if self.table_bytes is not None:
            common_parameters["max_bin_by_feature"] = compact_trees.allocate_bins(
                X, y, common_parameters, self.table_bytes
            )
        return BoostingFolds.from_splits(X, y, splits, **common_parameters)

    def _compute_leaf_limit(self) -> int:
        if self.table_bytes is None:
            return self.max_leaves
        return min(self.max_leaves, compact_trees.estimate_leaf_count(self.table_bytes))

    def _finalize_leaves(self, slope: float = 1.0, offset: float = 0.0) -> None:
        """Fold `slope * score + offset` into the leaves, and round them for `table_bytes`."""
        if (slope, offset) != (1.0, 0.0):
            rescale_leaves(self.booster_, slope, offset)
        if self.table_bytes is not None:
            compact_trees.quantise_leaves(self.booster_)

    def _tune_booster(self, boosting: BoostingFolds, loss: Callable[[Array], float]) -> Array:
        """Set `best_params_` and `booster_`, and return the best trial's out-of-fold scores."""
        deadline = self._start_time + (math.inf if self.seconds is None else self.seconds)
        best: CrossValidationResult | None = None
        best_loss = math.inf

        def compute_validation_loss(settings: Settings) -> float:
            nonlocal best, best_loss
            if best is None:
                result = boosting.cross_validate(settings, deadline, allow_truncation=True)
                self.shortened_ = result is not None and result.settings != settings
            else:
                # Either this trial or the best so far is then trained on all rows.
                limit = deadline - best.final_fit_seconds
                result = boosting.cross_validate(settings, limit, allow_truncation=False)
            if result is None:
                raise TuningTimeoutError
            value = loss(result.scores)
            if best is None or value < best_loss:
                best, best_loss = result, value
            return value

        if self.settings is not None:
            compute_validation_loss(self.settings)
        else:
            tune_settings(
                lambda trial: self._limit_path(self._suggest_settings(trial, boosting), boosting),
                compute_validation_loss,
                trials=get_default_trial_count(boosting.inputs)
                if self.n_trials is None
                else self.n_trials,
                seed=boosting.common_parameters["seed"],
                initial_settings=[self._get_initial_settings(boosting)],
                description="Tuning LightGBM",
            )
        assert best is not None  # the first trial always finishes
        self.best_params_, self.booster_ = best.settings, boosting.train(best.settings)
        if self.table_bytes is not None:
            self.booster_ = compact_trees.round_thresholds(self.booster_, boosting.inputs)
        return best.scores

    def _limit_path(self, settings: Settings, boosting: BoostingFolds) -> Settings:
        """Bound the depth and the number of the trees, to meet `max_path_length`."""
        if self.max_path_length is None:
            return settings
        require_count("max_path_length", self.max_path_length)
        nodes_per_class = self.max_path_length // boosting.common_parameters.get("num_class", 1)
        depth = max(1, min(math.ceil(math.log2(settings["num_leaves"])), nodes_per_class - 1))
        tree_count = max(1, min(settings["num_iterations"], nodes_per_class // (depth + 1)))
        return settings | {
            "max_depth": depth,
            "num_iterations": tree_count,
            "learning_rate": max(settings["learning_rate"], min(1.0, 4 / tree_count)),
        }

    def _get_initial_settings(self, boosting: BoostingFolds) -> Settings:
        settings = {"learning_rate": 0.1, "extra_trees": False, "feature_fraction": 0.9}
        return settings | {"lambda_l2": 1, "refit_l2": 100}

    def _suggest_settings(self, trial: BaseTrial, boosting: BoostingFolds) -> Settings:
        row_count = len(boosting.inputs)
        parameters, is_compact = boosting.common_parameters, self.table_bytes is not None
        leaves_per_class = max(2, self._compute_leaf_limit() // parameters.get("num_class", 1))
        tree_leaf_limit = compact_trees.MAX_TREE_LEAVES if is_compact else 48
        max_tree_leaves = int(np.clip(leaves_per_class // 8, 2, tree_leaf_limit))
        leaf_count = trial.suggest_int(
            "num_leaves", min(4, max_tree_leaves), max_tree_leaves, log=True
        )
        tree_count = min(_MAX_TREES, leaves_per_class // leaf_count, row_count)
        rate = trial.suggest_float("learning_rate", 0.02, 0.3, log=True)
        refit_settings = {}
        # A refit would violate monotone constraints, and it has no binary loss.
        is_refittable = "monotone_constraints" not in parameters
        if is_compact and is_refittable and parameters["objective"] != "binary":
            refit_settings["refit_l2"] = trial.suggest_float("refit_l2", 3, 3000, log=True)
        return refit_settings | {
            "num_leaves": leaf_count,
            "num_iterations": tree_count,
            "learning_rate": max(rate, min(1.0, 3 / tree_count)),  # few trees need a high rate
            "min_data_in_leaf": trial.suggest_int(
                "min_data", 1, min(60, row_count // 20 + 1), log=True
            ),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.4, 1),
            "lambda_l2": trial.suggest_float("lambda_l2", 0.01, 30, log=True),
            "extra_trees": trial.suggest_categorical("extra_trees", [False, True]),
        }

    def _run_booster(self, X: Any, *, raw_score: bool = False) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=np.float64, ensure_all_finite=False)
        thread_count = effective_n_jobs(self.n_jobs)
        return np.asarray(self.booster_.predict(X, raw_score=raw_score, num_threads=thread_count))


class TunedLGBMRegressor(RegressorMixin, TunedBooster):
    """Tuned for the squared error of held-out predictions, whose root is `cv_rmse_`."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        X, y = self._validate_inputs(X, y, y_numeric=True)

        target_mean = float(np.mean(y, dtype=np.float64))
        y = y.astype(np.float64) - target_mean  # LightGBM keeps its target in float32

        def compute_rmse(predicted: Array) -> float:
            return float(np.sqrt(np.mean((predicted - y) ** 2)))

        boosting = self._create_folds(X, y, groups, objective="regression")
        self.cv_rmse_ = compute_rmse(self._tune_booster(boosting, compute_rmse))
        self._finalize_leaves(offset=target_mean)
        return self

    def predict(self, X: Any) -> Array:
        return self._run_booster(X)


class BoostedClassifier(ClassifierMixin, TunedBooster):
    def predict_proba(self, X: Any) -> Array:
        probabilities = self._run_booster(X)
        return (
            probabilities
            if probabilities.ndim == 2
            else np.column_stack([1 - probabilities, probabilities])
        )

    def predict(self, X: Any) -> Array:
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def to_model(self, options: ImportOptions) -> Model:
        model = super().to_model(options)
        class_count = len(self.classes_)

        def compute_outputs(rows: Array) -> dict[str, Array]:
            return {
                "predict": self.predict_proba(rows),
                "score": self._run_booster(rows, raw_score=True),
                "classify": framework.find_class_indices(self.predict(rows), self.classes_),
            }

        tolerance = framework.create_ulp_tolerance(
            links.LINK_ULPS + class_count, complement=class_count == 2
        )
        oracle = framework.create_oracle(compute_outputs, {"predict": tolerance})
        return replace(
            model, oracle=oracle, classes=(framework.convert_class_labels(self.classes_),)
        )


class TunedLGBMClassifier(BoostedClassifier):
    """Tuned for the log loss of held-out predictions, which is `cv_log_loss_`."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        X, y = self._validate_inputs(X, y)
        self.classes_, labels = encode_classes(y)

        def compute_log_loss(scores: Array) -> float:
            scores = scores if scores.ndim == 2 else np.column_stack([0 * scores, scores])
            return -float(log_softmax(scores, axis=1)[np.arange(len(labels)), labels].mean())

        multiclass = {"objective": "multiclass", "num_class": len(self.classes_)}
        objective = multiclass if len(self.classes_) > 2 else {"objective": "binary"}
        boosting = self._create_folds(X, labels, groups, **objective)
        self.cv_log_loss_ = compute_log_loss(self._tune_booster(boosting, compute_log_loss))
        self._finalize_leaves()
        return self
