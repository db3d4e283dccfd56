"""Named parameters: constants, axes, curves and maps, which a calibration tool can change."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Context, Decimal
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tessr_codegen.errors import InvalidRecordError, TessrError
from tessr_codegen.ir.types import Array, Type

ParameterKind = Literal["constant", "axis", "curve", "map", "table"]
"""A "table" is a vector that the compiler derives from an axis."""

AXIS_COUNTS = {"constant": 0, "axis": 0, "curve": 1, "map": 2, "table": 0}
MAX_AXIS_POINTS = 1024
_SMALLEST_FLOAT32 = np.finfo(np.float32).smallest_normal
_MAX_MAGNITUDES = {Type.F64: 1e300, Type.F32: 1e36}
"""Differences of larger values, and reciprocals of smaller spacings, could overflow."""


@dataclass(frozen=True, eq=False)
class Parameter:
    name: str
    kind: ParameterKind
    values: Array
    """Of shape (1,) for a constant. A map has one row for each point of its first axis."""
    axes: tuple[Parameter, ...] = ()
    unit: str = ""
    limits: tuple[float, float] | None = None
    """The physical range that a calibration may use."""
    description: str = ""
    is_calibratable: bool = False
    """True if the C reads it from the calibration struct; bounds then cover `limits`."""
    scale: float = 1.0
    offset: float = 0.0
    """The physical value is value * scale + offset."""
    period: float | None = None
    """If set, the scaled value is the gain of a low-pass filter with this sample period, and the
    physical value is its time constant."""
    input_index: int | None = None
    """For an axis, the input that is looked up on it, if any."""

    def __post_init__(self) -> None:
        if problem := self._describe_violation():
            raise InvalidRecordError(f'the {self.kind} "{self.name}" {problem}')

    def _describe_violation(self) -> str | None:
        values = self.values
        if [axis.kind for axis in self.axes] != ["axis"] * AXIS_COUNTS[self.kind]:
            return f"needs {AXIS_COUNTS[self.kind]} axes"
        shape = tuple(axis.values.size for axis in self.axes) or (
            (1,) if self.kind == "constant" else (values.size,)
        )
        if values.shape != shape or not values.size:
            return f"needs {format_shape(shape)} values, not {format_shape(values.shape)}"
        if self.kind == "axis" and not 2 <= values.size <= MAX_AXIS_POINTS:
            return f"needs 2 to {MAX_AXIS_POINTS} points, not {values.size}"
        max_magnitude = _MAX_MAGNITUDES.get(self.type, np.inf)
        if not np.abs([*values.flat, *(self.limits or ())], dtype=float).max() <= max_magnitude:
            return f"needs finite {self.type.value} values and limits, within ±{max_magnitude:g}"
        if self.period is not None and min(self.period, *(self.limits or (1,))) <= 0:
            return "is a time constant, so its limits must be above 0"
        if self.limits is not None:
            low, high = self.stored_limits
            if (outside := self.physical_values[(values < low) | (values > high)]).size:
                limits = " to ".join(f"{end:.9g}" for end in self.limits)
                return f"has the value {outside[0]:.9g}, outside its limits {limits}"
        if self.kind == "axis":
            is_increasing = np.diff(values.astype(np.float64)) > 1 / max_magnitude
            if not is_increasing.all():
                first, second = self.physical_values[is_increasing.argmin() :][:2]
                return (
                    f"must be strictly increasing in {self.type.value}, "
                    f"but {first:.9g} is followed by {second:.9g}"
                )
        return None

    def __lt__(self, other: Any) -> bool:
        """Order by name, so that expressions that hold parameters can be sorted."""
        return bool(self.name < other.name)

    @property
    def type(self) -> Type:
        return Type.from_dtype(self.values.dtype)

    @cached_property
    def physical_values(self) -> Array:
        values = self.values.astype(np.float64) * self.scale
        if self.period is not None:
            with np.errstate(divide="ignore"):
                return np.asarray(-self.period / np.log1p(-values))
        return values + self.offset if self.offset else values

    @cached_property
    def value_range(self) -> tuple[float, float]:
        """The range of the physical values, for every calibration if there are limits."""
        if self.is_calibratable and self.limits is not None:
            return self.limits
        return float(self.physical_values.min()), float(self.physical_values.max())

    @property
    def is_pinned(self) -> bool:
        """True if `limits` allow only one value, so that no calibration can change it."""
        return self.limits is not None and self.limits[0] == self.limits[1]

    @property
    def stored_limits(self) -> tuple[Any, Any]:
        """The lowest and highest element of `values` that `limits` allow, or else that it has."""
        if self.limits is None:
            return self.values.min().item(), self.values.max().item()
        return self._convert_limits(self.limits, self.type, self.scale, self.offset)

    def calibrate_values(self, physical: Array) -> Parameter:
        """Return a copy with the `physical` values, rounded to its format and within its limits."""
        return self.store_as(self.type, self.scale, self.offset, physical)

    def store_as(
        self, type_: Type, scale: float, offset: float, physical: Array | None = None
    ) -> Parameter:
        """Return a copy in another format, with its own values or with `physical`."""
        values = self._convert_values(
            self.physical_values if physical is None else physical, scale, offset
        )
        values = values if type_.is_float else np.rint(values)
        if self.limits is not None:
            values = np.clip(values, *self._convert_limits(self.limits, type_, scale, offset))
        with np.errstate(over="ignore"):
            return replace(self, values=values.astype(type_.dtype), scale=scale, offset=offset)

    def _convert_values(self, physical: Array, scale: float, offset: float) -> Array:
        if self.period is not None:
            physical = np.array([compute_lowpass_gain(tau, self.period) for tau in physical])
        return np.asarray((physical - offset) / scale)

    def _convert_limits(
        self, limits: tuple[float, float], type_: Type, scale: float, offset: float
    ) -> tuple[Any, Any]:
        low, high = sorted(self._convert_values(np.array(limits), scale, offset))
        if type_.is_float:
            return type_.dtype.type(low), type_.dtype.type(high)
        return math.ceil(low), math.floor(high)

    @cached_property
    def as_float32(self) -> Parameter:
        """The float32 copy. It is cached, so that shared axes stay shared."""
        if self.type is not Type.F64:
            return self
        axes = tuple(axis.as_float32 for axis in self.axes)
        with np.errstate(over="ignore"):
            values = self.values.astype(np.float32)
        if self.kind == "constant" and self.values[0] and abs(values[0]) < _SMALLEST_FLOAT32:
            raise TessrError(
                f'the constant "{self.name}" is {self.values[0]:g}, below float32\'s normal range; '
                "rescale it, or use --precision exact"
            )
        try:
            return replace(self, values=values, axes=axes)
        except InvalidRecordError as error:
            raise TessrError(f"{error}; rescale it, or use --precision exact") from None

    def interpolate(self, *arguments: Any) -> Any:
        """Evaluate a curve or map in float64, holding each argument within its axis."""
        values = self.physical_values
        cells = [
            locate_points(a.physical_values, x) for a, x in zip(self.axes, arguments, strict=True)
        ]
        row, row_fraction = cells[0]
        if len(cells) == 1:
            first, second = values[row], values[row + 1]
        else:
            column, fraction = cells[1]
            first, second = (
                values[k, column] + fraction * (values[k, column + 1] - values[k, column])
                for k in (row, row + 1)
            )
        return first + row_fraction * (second - first)


def compute_lowpass_gain(time_constant: float, period: float) -> float:
    """Return 1 - exp(-period/time_constant), with the same bits on every machine."""
    context = Context(prec=40)
    return float(context.subtract(1, context.exp(Decimal(max(-period / time_constant, -100)))))


def locate_points(points: Array, argument: Any) -> tuple[Any, Any]:
    """Return the index of the cell of `argument` among `points`, and its fraction of that cell."""
    held = np.clip(argument, points[0], points[-1], dtype=np.float64)
    index = np.searchsorted(points[1:-1], held, side="right")
    return index, (held - points[index]) / (points[index + 1] - points[index])


def include_axes[P: Any](parameters: Iterable[P]) -> list[P]:
    """Return the distinct `parameters`, each preceded by its axes."""
    return list(dict.fromkeys(p for parameter in parameters for p in (*parameter.axes, parameter)))


def format_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) or "a single number"
