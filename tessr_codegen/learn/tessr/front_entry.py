"""One equation of the Pareto front, and the limits on its cost."""

from dataclasses import dataclass

from tessr_codegen.expressions.ast import Expression
from tessr_codegen.learn.tessr.sensor import Sensor


@dataclass(frozen=True, eq=False)
class FrontEntry:
    """A validated equation. `r2` and `rmse` are estimates; `cycles` is the modelled maximum."""

    tree: Expression
    """Its column indices refer to `TrainingData.features`."""
    sensor: Sensor
    r2: float
    rmse: float
    effective_sample_size: float
    cycles: int | None = None
    flash: int | None = None
    """In bytes. It is measured together with `cycles`."""
    base_size: int | None = None
    """Set for a model with curves, maps or units: the `size` of the equation in its ensemble."""
    estimated_cycles: int | None = None
    """For such an entry that was not compiled, an estimate for cortex-m4f."""

    @property
    def equation(self) -> str:
        return self.sensor.equation

    @property
    def operations(self) -> int:
        return self.sensor.operations

    @property
    def size(self) -> int:
        """The number of choices that the search made, each of which can overfit."""
        return self.operations if self.base_size is None else self.base_size

    @property
    def cost(self) -> int:
        return self.operations if self.cycles is None else self.cycles


@dataclass(frozen=True)
class CostLimits:
    """The budget of a compiled entry. None is unlimited."""

    cycles: int | None = None
    flash: int | None = None

    @property
    def is_set(self) -> bool:
        return self.cycles is not None or self.flash is not None

    def is_met_by(self, entry: FrontEntry) -> bool:
        pairs = ((entry.cycles, self.cycles), (entry.flash, self.flash))
        return all(limit is None or (cost is not None and cost <= limit) for cost, limit in pairs)
