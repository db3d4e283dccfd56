"""Scoring subsets of features by an RBF support vector machine on inner folds."""

import math
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC, SVR

from tessr_codegen.ir.types import Array
from tessr_codegen.learn.estimators import create_inner_folds, subsample_indices, take_until

_FOLD_COUNT = 3
_TRIM_STEPS = 12
_MAX_ROWS = 1500
_MAX_REFERENCE_ROWS = 10_000


def fit_reference_svm(X: pd.DataFrame, y: pd.Series, *, is_classification: bool) -> Pipeline:
    """Fit scikit-learn's default SVM on at most 10,000 rows, to score a final selection."""
    svm = (
        SVC()
        if is_classification
        else TransformedTargetRegressor(SVR(), transformer=StandardScaler())
    )
    # Subsampling could drop a rare class, so keep the first row of each class.
    first_indices = np.flatnonzero(~y.duplicated()) if is_classification else [0]
    rows = np.union1d(subsample_indices(len(y), _MAX_REFERENCE_ROWS), first_indices)
    return make_pipeline(_create_preprocessor(), svm).fit(X.iloc[rows], y.iloc[rows])


def _create_preprocessor() -> Pipeline:
    imputer = SimpleImputer(strategy="median", keep_empty_features=True)
    return make_pipeline(imputer, StandardScaler())


class SubsetScorer:
    """Computes cross-validated accuracy, or R² for a numeric target, on at most about 1,500 rows.

    Rare classes keep all their rows. Subsampled classes are weighted to their original size.
    """

    def __init__(self, X: Array, y: Array, groups: Any, *, is_classification: bool) -> None:
        rows = _subsample_classes(y) if is_classification else subsample_indices(len(y), _MAX_ROWS)
        self._is_classification = is_classification
        self._inputs = _create_preprocessor().fit_transform(X[rows])
        self._target = y[rows] if is_classification else scale(y[rows])
        self._weights = np.ones(len(rows))
        if is_classification:
            self._weights = np.bincount(y)[y[rows]] / np.bincount(y[rows])[y[rows]]
        groups = None if groups is None else np.asarray(groups)[rows]
        self._folds = create_inner_folds(
            len(rows), _FOLD_COUNT, y[rows] if is_classification else None, groups
        )

    def score_subset(self, subset: Array) -> float:
        inputs, y = self._inputs[:, subset], self._target
        kernel = rbf_kernel(inputs)
        predicted = np.empty_like(y)
        for train, test in self._folds:
            predicted[test] = y[train[0]]
            if np.ptp(y[train]):
                svm = (SVC if self._is_classification else SVR)(kernel="precomputed")
                svm.fit(kernel[np.ix_(train, train)], y[train], self._weights[train])
                predicted[test] = svm.predict(kernel[np.ix_(test, train)])
        errors = predicted != y if self._is_classification else (predicted - y) ** 2
        # Rounding makes equal scores compare equal.
        return round(1 - float(np.average(errors, weights=self._weights)), 12)

    def trim_subset(
        self, subset: Array, order: Array, deadline: float = math.inf
    ) -> tuple[Array, float]:
        """Remove features from `subset` in `order`, if the score does not decrease.

        Batches are removed first, since one noisy feature among many has little effect on the
        score.
        """
        best_score, candidate = self.score_subset(subset), subset
        batches = np.array_split(order[subset[order]], min(subset.sum(), _TRIM_STEPS))[:-1]
        for batch in take_until(batches, deadline):
            candidate = candidate & ~np.isin(np.arange(len(subset)), batch)
            if (score := self.score_subset(candidate)) >= best_score:
                subset, best_score = candidate, score
        for feature in take_until(order[subset[order]], deadline):
            candidate = subset & (np.arange(len(subset)) != feature)
            if candidate.any() and (score := self.score_subset(candidate)) >= best_score:
                subset, best_score = candidate, score
        return subset, best_score


def _subsample_classes(labels: Array) -> Array:
    counts = np.bincount(labels)
    caps = np.arange(1, _MAX_ROWS + 1)
    cap = int(caps[np.minimum(counts, caps[:, None]).sum(axis=1) <= _MAX_ROWS][-1])
    members = (np.flatnonzero(labels == label) for label in range(len(counts)))
    return np.sort(np.concatenate([rows[subsample_indices(len(rows), cap)] for rows in members]))
