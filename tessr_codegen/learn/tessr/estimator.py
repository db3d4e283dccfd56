"""TESSR as a scikit-learn estimator."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from tessr_codegen.compiler.pipeline import compile_program
from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import make_constant
from tessr_codegen.expressions.columns import create_numbered_names
from tessr_codegen.expressions.equations import Equations
from tessr_codegen.ir.interpreter import evaluate_program
from tessr_codegen.ir.types import Array
from tessr_codegen.learn import topsis
from tessr_codegen.learn.equation_texts import has_filters, has_unknowns
from tessr_codegen.learn.estimators import compute_domains
from tessr_codegen.learn.monotone_inputs import InputNames
from tessr_codegen.learn.parameters import require_count, require_number
from tessr_codegen.learn.tessr import pareto_front
from tessr_codegen.learn.tessr.dynamics.fitting import DynamicProblem, resolve_run_starts
from tessr_codegen.learn.tessr.engines import DEFAULT_ENGINES, Engine
from tessr_codegen.learn.tessr.front_search import FrontSearch, prepare_table_data
from tessr_codegen.learn.tessr.lag_search import search_with_lags
from tessr_codegen.learn.tessr.settings import FitSettings
from tessr_codegen.learn.tessr.structure.fitting import OrderedRows
from tessr_codegen.learn.tessr.workers.task import Budget
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.model import Model
from tessr_codegen.transforms.options import CompileOptions

DEFAULT_SECONDS = 40


class TessrRegressor(RegressorMixin, BaseEstimator):
    """Fits a short equation. `predict` is bit-identical to the exported C.

    The parameters are the options of `tessr fit`; docs/tessr.md describes them. After `fit`,
    `equation_` and `operations_` describe the chosen equation, `front_[chosen_]`. `engines_` holds
    each engine's status, and `interrupted_` is True if Ctrl-C ended the search. `domain_` holds
    each input's minimum and maximum in training.
    """

    def __init__(
        self,
        *,
        max_ops: int | None = None,
        max_cycles: int | None = None,
        max_flash: int | None = None,
        increasing: InputNames = None,
        decreasing: InputNames = None,
        target: str | None = None,
        seconds: float | None = None,
        evaluations: int | None = None,
        engines: str | Sequence[str | Engine] = DEFAULT_ENGINES,
        equations: str | Sequence[str] = (),
        search: str = "pooled",
        accuracy_weight: float = topsis.ACCURACY_WEIGHT,
        topsis_p: float = 2,
        lags: bool = False,
        max_lag: int | None = None,
        max_ram: int | None = None,
        margin: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.max_ops = max_ops
        self.max_cycles = max_cycles
        self.max_flash = max_flash
        self.increasing = increasing
        self.decreasing = decreasing
        self.target = target
        self.seconds = seconds
        self.evaluations = evaluations
        self.engines = engines
        self.equations = equations
        self.search = search
        self.accuracy_weight = accuracy_weight
        self.topsis_p = topsis_p
        self.lags = lags
        self.max_lag = max_lag
        self.max_ram = max_ram
        self.margin = margin
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        run_starts: ArrayLike | None = None,
        sample_period: float | None = None,
        units: Mapping[str, str] | None = None,
        reserved_seconds: float = 0.0,
    ) -> Self:
        """Fit on rows in time order. Validation blocks are contiguous, or consist of whole
        `groups`.

        With `lags`, the state is reset at each row of `run_starts` and at each change of `groups`,
        `y` may have several columns, and time constants are in seconds if `sample_period` is given.
        Filters in `equations` use these too. `units`, by column name, label the curves and maps.
        `reserved_seconds` is the part of `seconds` that the caller spends on other work.
        """
        parameters = self.get_params(deep=False)
        del parameters["random_state"]
        search = FrontSearch(FitSettings(**parameters))
        budget = Budget(self.time_limit - reserved_seconds, self.evaluations or math.inf).start()
        rng = np.random.default_rng(check_random_state(self.random_state).randint(1 << 31))
        texts = [self.equations] if isinstance(self.equations, str) else list(self.equations)
        inputs, targets = self._validate_tables(X, y, self.lags or any(map(has_filters, texts)))
        if sample_period is not None:
            require_number("sample_period", sample_period, 1e-9)
        if any(has_unknowns(text) or (has_filters(text) and not self.lags) for text in texts):
            starts = resolve_run_starts(len(inputs), run_starts, groups)
            ordered_rows = OrderedRows(
                inputs.to_numpy(), targets.to_numpy()[:, 0], starts, sample_period
            )
            training_data = prepare_table_data(inputs, targets, groups)
            entry = search.fit_user_structure(texts, training_data, ordered_rows, budget)
            front = contenders = [entry]
        elif self.lags:
            starts = resolve_run_starts(len(inputs), run_starts, groups)
            problem = DynamicProblem.from_tables(inputs, targets, starts, sample_period, texts)
            front = contenders = search_with_lags(search, problem, inputs, targets, budget, rng)
        else:
            training_data = replace(prepare_table_data(inputs, targets, groups), units=units or {})
            front, contenders = search.search_equations(training_data, texts, budget, rng)
        self.engines_, self.interrupted_ = search.engine_results, search.is_interrupted
        self.front_: tuple[Any, ...] = tuple(front)
        if search.settings.maxima:
            self.chosen_ = pareto_front.choose_within_limits(
                self.front_, self.max_ops, self.max_cycles, self.max_flash
            )
        else:
            self.chosen_ = pareto_front.choose_by_topsis(
                contenders, self.accuracy_weight, self.topsis_p
            )
        chosen = self.front_[self.chosen_]
        self.equation_, self.operations_ = chosen.equation, chosen.operations
        self.program_ = compile_program(
            self.to_model(ImportOptions()).build_program(), CompileOptions()
        )
        return self

    @property
    def time_limit(self) -> float:
        """The time limit of a fit in seconds; infinite if `evaluations` is set."""
        if self.evaluations is not None:
            return math.inf
        return DEFAULT_SECONDS if self.seconds is None else self.seconds

    def predict(self, X: ArrayLike, run_starts: ArrayLike | None = None) -> Array:
        """Predict in float32, with a column per output if there are several.

        With `lags`, the first row and each row of `run_starts` reset the state.
        """
        check_is_fitted(self)
        rows = validate_data(self, X, reset=False, ensure_all_finite=False)
        starts = resolve_run_starts(len(rows), run_starts)
        outputs = evaluate_program(self.program_, rows, ["predict"], starts)["predict"]
        return outputs if outputs.shape[1] > 1 else outputs[:, 0]

    def in_range(self, X: ArrayLike) -> Array:
        """Return for each row whether the inputs that the equation uses are within `domain_`."""
        check_is_fitted(self)
        rows = validate_data(self, X, reset=False, ensure_all_finite=False)
        return evaluate_program(self.program_, rows, ["in_range"])["in_range"][:, 0]

    def to_model(self, options: ImportOptions) -> Model:
        """Return the chosen equation, or the one selected by `row`, `max_ops` or `max_cycles`."""
        check_is_fitted(self)
        row, max_ops, max_cycles = map(options.consume_option, ("row", "max_ops", "max_cycles"))
        if max_ops is not None or max_cycles is not None:
            if row is not None:
                raise TessrError("give --row or a cap (--max-ops, --max-cycles), not both")
            if max_cycles is not None and self.front_[0].cycles is None:
                raise TessrError("--max-cycles needs a model that was fitted with --target")
            row = pareto_front.choose_within_limits(self.front_, max_ops, max_cycles)
        row = self.chosen_ if row is None else row
        require_count("--row", row, 0, len(self.front_) - 1)
        model: Model = self.front_[row].sensor.build_model()
        signals = zip(model.inputs, self.domain_, strict=True)
        inputs = tuple(replace(signal, domain=domain) for signal, domain in signals)
        cheaper_rows = [
            index
            for index in range(row if options.row is None else 0)
            if max_ops is None or self.front_[index].operations <= max_ops
        ]
        cheaper_rows.sort(key=lambda index: self.front_[index].rmse)
        return replace(model, inputs=inputs, fallback_rows=tuple(cheaper_rows))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.evaluations is None
        return tags

    def _validate_tables(
        self, X: ArrayLike, y: ArrayLike, has_state: bool
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        # With state, rows without a measured target still carry the inputs' history.
        unmeasured = np.isnan(np.asarray(y, dtype=np.float64)) if has_state else None
        rows, target = validate_data(
            self,
            X,
            y if unmeasured is None else np.where(unmeasured, 0.0, y),
            dtype=np.float64,
            y_numeric=True,
            multi_output=bool(self.lags),
            ensure_all_finite="allow-nan",
            ensure_min_samples=2,
        )
        target = np.where(False if unmeasured is None else unmeasured, np.nan, target)
        target = target.astype(np.float64).reshape(len(rows), -1)
        names = list(getattr(self, "feature_names_in_", create_numbered_names(rows.shape[1])))
        outputs = list(getattr(y, "columns", [getattr(y, "name", None)]))
        if not all(isinstance(name, str) for name in outputs):
            terms = [make_constant(0)] * target.shape[1]
            outputs = Equations.from_terms(terms, names).outputs
        self.domain_ = compute_domains(rows)
        return pd.DataFrame(rows, columns=names, copy=False), pd.DataFrame(target, columns=outputs)
