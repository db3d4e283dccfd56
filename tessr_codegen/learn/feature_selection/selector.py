"""Feature selection by NSGA-III with an adaptive mutation."""

import math
import time
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from tessr_codegen.errors import TessrError, require_choice
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.estimators import create_even_permutation, draw_seed, take_until
from tessr_codegen.learn.feature_selection.greedy import create_greedy_subsets
from tessr_codegen.learn.feature_selection.information import (
    InformationMeasures,
    compute_information,
    discretise_column,
)
from tessr_codegen.learn.feature_selection.pareto_front import find_front
from tessr_codegen.learn.feature_selection.subset_scorer import SubsetScorer
from tessr_codegen.learn.parameters import require_count, require_number
from tessr_codegen.progress import show_progress

SEARCHES = ("adaptive", "plain", "disr", "cife")
MAX_FEATURES = 2000
MAX_CLASSES = 200
_MAX_INTEGER_CLASSES = 20
_MAX_SCORED_SUBSETS = 40


class Nsga3Selector(SelectorMixin, BaseEstimator):
    """Selects, by SVM score, from the Pareto front of relevance, redundancy and interaction.

    `search` is "adaptive", or a baseline: "plain" NSGA-III, "disr" or "cife". `target` is "class",
    "numeric", or "auto": numeric unless the values are text or at most 20 distinct integers.
    Features and a numeric target are discretised into `n_bins` quantile bins (None: 2 to 10,
    depending on the row count). `seconds` limits the search, scoring and trimming.

    Fitted attributes: `support_`, and one row per scored subset (at most 40, smallest first) in
    `front_` (boolean masks), `objectives_` (relevance, redundancy, interaction) and `scores_`
    (held-out accuracy or R²). `chosen_` is the index of the best score; ties go to the smallest
    subset. The objectives are sums and increase even with a pure-noise input, so `trim` then
    removes inputs, least relevant first, if the score does not decrease. `score_` is the final
    score.
    """

    def __init__(
        self,
        *,
        search: str = "adaptive",
        target: str = "auto",
        trim: bool = True,
        n_bins: int | None = None,
        population: int = 100,
        generations: int = 100,
        seconds: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.search = search
        self.target = target
        self.trim = trim
        self.n_bins = n_bins
        self.population = population
        self.generations = generations
        self.seconds = seconds
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        self._check_parameters()
        seconds = math.inf if self.seconds is None else self.seconds
        start_time = time.monotonic()
        X, y = validate_data(
            self, X, y, dtype=np.float64, ensure_all_finite="allow-nan", ensure_min_samples=2
        )
        self.is_classification_ = self._has_classes(y)
        y = np.unique(y, return_inverse=True)[1] if self.is_classification_ else y.astype(float)
        self._check_size(X, y)
        # The cube root leaves a few rows in each cell of two features and the class.
        bin_count = self.n_bins or int(np.clip(np.cbrt(len(X) / 2), 2, 10))
        with show_progress("Searching subsets"):
            codes = np.array([discretise_column(column, bin_count) for column in X.T])
            information = compute_information(
                codes, y if self.is_classification_ else discretise_column(y, bin_count)
            )
            self.front_ = self._find_candidates(information, start_time + seconds / 3)
        scorer = SubsetScorer(X, y, groups, is_classification=self.is_classification_)
        with show_progress("Scoring the front"):
            parallel = Parallel(self.n_jobs, prefer="threads")
            # In this order, the subsets scored before the deadline cover all sizes.
            order = create_even_permutation(len(self.front_))
            jobs = (delayed(scorer.score_subset)(self.front_[index]) for index in order)
            scores = np.array(parallel(take_until(jobs, start_time + 0.75 * seconds)))
            scored = order[: len(scores)]
            self.front_, self.scores_ = self.front_[np.sort(scored)], scores[np.argsort(scored)]
            self.objectives_ = information.compute_objectives(self.front_)
            self.chosen_ = int(self.scores_.argmax())
            self.support_, self.score_ = self.front_[self.chosen_], float(self.scores_.max())
            if self.trim:
                self.support_, self.score_ = scorer.trim_subset(
                    self.support_, information.relevance.argsort(), start_time + seconds
                )
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return np.asarray(self.support_)

    def _check_parameters(self) -> None:
        require_choice("search", self.search, SEARCHES)
        require_choice("target", self.target, ("auto", "class", "numeric"))
        require_count("the population", self.population, minimum=4, maximum=1000)
        require_count("the generations", self.generations, maximum=1000)
        if self.seconds is not None:
            require_number("seconds", self.seconds)
        if self.n_bins is not None:
            require_count("the number of bins", self.n_bins, minimum=2, maximum=32)

    def _check_size(self, X: Array, y: Array) -> None:
        if X.shape[1] > MAX_FEATURES:
            raise TessrError(f"{X.shape[1]:,} inputs are over the limit of {MAX_FEATURES:,}")
        if not np.ptp(y):
            raise TessrError("the target has one class or value only; selection needs two or more")
        if self.is_classification_ and y.max() >= MAX_CLASSES:
            raise TessrError(f"{y.max() + 1:,} classes are over the limit of {MAX_CLASSES}")

    def _has_classes(self, y: Array) -> bool:
        if self.target != "auto":
            return self.target == "class"
        values = pd.Series(y).infer_objects()
        if values.dtype.kind not in "iuf":
            return True
        return bool(values.nunique() <= _MAX_INTEGER_CLASSES and (values % 1 == 0).all())

    def _find_candidates(self, information: InformationMeasures, deadline: float) -> Array:
        if self.search in ("disr", "cife"):
            subsets = create_greedy_subsets(information, self.search)
        else:
            subsets = find_front(
                information,
                adaptive=self.search == "adaptive",
                population=self.population,
                generations=self.generations,
                seed=draw_seed(self),
                deadline=deadline,
            )
        # A constant feature changes no objective, so the search does not remove it.
        varying = subsets & (information.entropy > 0)
        if not varying.any():
            raise TessrError("every input is constant, so there is nothing to select")
        subsets = np.unique(varying[varying.any(axis=1)], axis=0)
        subsets = subsets[np.lexsort([-(subsets @ information.relevance), subsets.sum(axis=1)])]
        if len(subsets) <= _MAX_SCORED_SUBSETS:
            return np.asarray(subsets)
        # Subsample with an increasing stride: one input matters more in a small subset.
        steps = np.arange(_MAX_SCORED_SUBSETS)
        skipped = (len(subsets) - _MAX_SCORED_SUBSETS) * steps**2 // steps[-1] ** 2
        return np.asarray(subsets[steps + skipped])


def select_columns(
    X: pd.DataFrame,
    y: Any,
    *,
    is_classification: bool,
    groups: Any = None,
    seed: int = 0,
    seconds: float | None = None,
) -> list[str]:
    """Return the names of the selected columns, in the order of `X`."""
    selector = Nsga3Selector(
        target="class" if is_classification else "numeric", seconds=seconds, random_state=seed
    )
    return list(X.columns[selector.fit(X, y, groups).support_])
