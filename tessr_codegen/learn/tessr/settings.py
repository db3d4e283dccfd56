"""The validated parameters of a fit, and the values that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import joblib

from tessr_codegen.cores.catalog import find_core
from tessr_codegen.errors import TessrError, require_choice
from tessr_codegen.ir.state.filters import MAX_DELAY
from tessr_codegen.learn import topsis
from tessr_codegen.learn.monotone_inputs import InputNames
from tessr_codegen.learn.parameters import require_count, require_number
from tessr_codegen.learn.tessr.engines import DEFAULT_ENGINES, Engine, find_engines
from tessr_codegen.learn.tessr.front_entry import CostLimits
from tessr_codegen.learn.tessr.search import strategies
from tessr_codegen.learn.tessr.tables.front import REFERENCE_CORE

MAX_OPS_LIMIT = 100
_MAX_DEFAULT_WORKERS = 4


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """The parameters of `TessrRegressor`, except `random_state`."""

    max_ops: int | None
    max_cycles: int | None
    max_flash: int | None
    increasing: InputNames
    decreasing: InputNames
    target: str | None
    seconds: float | None
    evaluations: int | None
    engines: str | Sequence[str | Engine]
    equations: str | Sequence[str]
    search: str
    accuracy_weight: float
    topsis_p: float
    lags: bool
    max_lag: int | None
    max_ram: int | None
    margin: float | None
    n_jobs: int | None

    def __post_init__(self) -> None:
        require_choice("--search", self.search, strategies.SEARCHES)
        topsis.validate_preferences(self.accuracy_weight, self.topsis_p)
        if self.margin is not None:
            require_number("--margin", self.margin, 0, 1e6)
        if self.seconds is not None and self.evaluations is not None:
            raise TessrError("give --seconds or --evaluations, not both")
        if self.seconds is not None:
            require_number("--seconds", self.seconds, 0.01)
        for flag, value, minimum, maximum in (
            ("--evaluations", self.evaluations, 1, 10**12),
            ("--max-ops", self.max_ops, 0, 10**9 if self.lags else MAX_OPS_LIMIT),
            ("--max-lag", self.max_lag, 1, MAX_DELAY),
            ("--max-ram", self.max_ram, 1, 10**9),
            ("--max-cycles", self.max_cycles, 1, 10**9),
            ("--max-flash", self.max_flash, 1, 10**9),
            ("--jobs", self.n_jobs, -256 if self.n_jobs else 1, 256),
        ):
            if value is not None:
                require_count(flag, value, minimum, maximum)
        if self.target is not None and find_core(self.target).name == "host":
            raise TessrError("--target host has no cycle model; name a core")
        for flag, value in (("--max-lag", self.max_lag), ("--max-ram", self.max_ram)):
            if value is not None and not self.lags:
                raise TessrError(f"{flag} applies only with --lags")
        if self.lags and (self.increasing or self.decreasing):
            raise TessrError("--increasing and --decreasing do not apply with --lags")
        if self.maxima and (self.accuracy_weight, self.topsis_p) != (topsis.ACCURACY_WEIGHT, 2):
            raise TessrError(
                "--accuracy-weight and --topsis-p do not apply with --max-ops, --max-cycles, "
                "--max-flash or --max-ram, which take the best equation under the cap"
            )

    @property
    def maxima(self) -> dict[str, int]:
        """The limits that are set, by attribute of a front entry."""
        maxima = {"cycles": self.max_cycles, "operations": self.max_ops}
        maxima |= {"flash": self.max_flash, "ram": self.max_ram}
        return {name: value for name, value in maxima.items() if value is not None}

    @property
    def cost_limits(self) -> CostLimits:
        return CostLimits(self.max_cycles, self.max_flash)

    @property
    def core(self) -> str | None:
        """The core on which the front is measured, if any."""
        return self.target or (REFERENCE_CORE if self.cost_limits.is_set else None)

    @property
    def has_named_engines(self) -> bool:
        """True if `engines` is neither the default nor empty."""
        return list(find_engines(self.engines)) not in ([], list(find_engines(DEFAULT_ENGINES)))

    @property
    def worker_count(self) -> int:
        if self.n_jobs is None:
            return min(int(joblib.cpu_count()), _MAX_DEFAULT_WORKERS)
        return self.n_jobs if self.n_jobs > 0 else max(joblib.cpu_count() + 1 + self.n_jobs, 1)
