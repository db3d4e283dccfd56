"""The stateful functions of `.eq` text, and their lowering to IR filters."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tessr_codegen.errors import InvalidRecordError, TessrError
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.node import Origin
from tessr_codegen.ir.parameters import Parameter, compute_lowpass_gain
from tessr_codegen.ir.state.filters import MAX_DELAY, Filter

FILTER_ARITIES = {
    "delay": (2,),
    "lowpass": (2,),
    "rate": (1,),
    "moving_mean": (2,),
    "integral": (3, 4),
}
"""The operand counts of each function. All operands but the first are constants."""
TIMED_FILTERS = frozenset({"lowpass", "rate", "integral"})
"""The functions whose result depends on the sample period."""
MAX_TIME_CONSTANT_STEPS = 10**7


def build_filter(op: str, args: Sequence[Value], period: float | None) -> Value:
    """Build the function `op` of FILTER_ARITIES. Without a `period`, times count steps."""
    operand, period = args[0], period or 1.0
    constants = [float(arg.constant) for arg in args[1:] if arg.constant is not None]
    time_constant = (
        args[1].node.attr if op == "lowpass" and args[1].node.op == "parameter" else None
    )
    constants = constants if time_constant is None else time_constant.values.tolist()
    if len(constants) < len(args) - 1 or not all(map(math.isfinite, constants)):
        raise TessrError(f"each operand of {op} after the first must be a finite constant")
    name = operand.node.origin.name.strip("_").removesuffix("_held")

    def add_filter(parameters: Filter) -> Value:
        is_named = name and parameters.kind == "delay"  # its variables have suffixes
        full_name = name if is_named else f"{name}_{parameters.kind}".lstrip("_")
        return operand.builder.add_filter(full_name, operand, parameters)

    match op:
        case "rate":
            return (operand - add_filter(Filter("delay"))) * (1 / period)
        case "lowpass":
            gain = _compute_gain(constants[0], period)
            named = time_constant and _convert_to_gain(time_constant, period)
            return add_filter(Filter("lowpass", gain=gain, gain_parameter=named))
        case "integral":
            low, high, *rest = constants
            initial = rest[0] if rest else min(max(0.0, low), high)
            if not (low <= initial <= high and 0 < high - low < math.inf):
                raise TessrError(
                    "integral(x, low, high, initial) needs low < high and initial between them, "
                    f"not {low:g}, {high:g} and {initial:g}"
                )
            return add_filter(Filter("integral", gain=period, low=low, high=high, initial=initial))
    min_length = int(op == "moving_mean")
    if (
        not constants[0].is_integer()
        or not min_length <= (length := int(constants[0])) <= MAX_DELAY
    ):
        raise TessrError(
            f"{op}(x, n) takes a whole number of steps from {min_length} to {MAX_DELAY:,}, "
            f"not {constants[0]:g}"
        )
    return add_filter(Filter("delay" if op == "delay" else "mean", length)) if length else operand


def hold_missing(name: str, value: Value) -> Value:
    """Return `value`, or its latest value that was not NaN."""
    held = value.builder.add_hold(f"{name}_held", value, value.apply("isnan"))
    return held.add_origin(Origin(name=f"{name}_held"))


@lru_cache(maxsize=1024)  # filters with one time constant share one parameter
def _convert_to_gain(time_constant: Parameter, period: float) -> Parameter:
    gain = _compute_gain(float(time_constant.values[0]), period)
    try:
        return replace(time_constant, values=np.array([gain]), period=period)
    except InvalidRecordError as error:
        raise TessrError(str(error)) from None


def _compute_gain(time_constant: float, period: float) -> float:
    if not 0 < time_constant <= MAX_TIME_CONSTANT_STEPS * period:
        raise TessrError(
            f"lowpass(x, tau) needs tau above 0 and at most {MAX_TIME_CONSTANT_STEPS:,} steps "
            f"({MAX_TIME_CONSTANT_STEPS * period:g}), not {time_constant:g}"
        )
    return compute_lowpass_gain(time_constant, period)
