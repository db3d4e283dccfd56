"""The declarations of `.eq` files: constants, axes, curves and maps, known or unknown."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, cast

import numpy as np

from tessr_codegen.errors import InvalidRecordError, TessrError
from tessr_codegen.expressions.ast import Expression, fold_expression, iterate_unique_nodes
from tessr_codegen.expressions.filters import FILTER_ARITIES
from tessr_codegen.ir.parameters import (
    AXIS_COUNTS,
    MAX_AXIS_POINTS,
    Parameter,
    ParameterKind,
    include_axes,
)
from tessr_codegen.ir.types import Array

PARAMETER_OPS = ("parameter", "interpolate")
"""The `op` of the nodes whose `value` is a declaration: a constant, and a curve or map."""

DECLARATION_PATTERN = re.compile(
    r"\s*+(?P<unknown>unknown\s++)?(?P<kind>constant|axis|curve|map)\s++(?P<name>[^\W\d]\w*+)\s*+"
    r"(?:\((?P<axes>[^()]*+)\)\s*+)?(?P<rest>.*)",
    re.DOTALL,
)
_NAME_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,47}")
_QUOTED_PATTERN = re.compile(r'"(?:[^"\\]|\\.)*+"')
_EXAMPLES = {
    "constant": 'constant gain = 1.5, unit="1/s", limits=[0, 5]',
    "axis": 'axis speeds = [800, 1500, 3000], unit="rpm"',
    "curve": "curve friction(speeds) = [9, 11, 15]",
    "map": "map torque(speeds, loads) = [[0, 80], [0, 110], [0, 100]]",
}


@dataclass(frozen=True, eq=False)
class UnknownParameter:
    """A parameter that `fit` determines. `values`, if any, are its starting values."""

    name: str
    kind: ParameterKind
    values: Array | None = None
    axes: tuple[Declaration, ...] = ()
    unit: str = ""
    limits: tuple[float, float] | None = None
    description: str = ""
    point_count: int | None = None
    """For an axis, the number of points, or None if the fit chooses it."""

    def __lt__(self, other: Any) -> bool:
        return bool(self.name < other.name)


type Declaration = Parameter | UnknownParameter


def join_bracketed_lines(first: str, following: Iterator[str]) -> str:
    """Join the line `first` with as many of `following` as it takes to close its brackets."""
    lines, depth = [], 0
    for line in chain([first], following):
        lines.append(line)
        code = _QUOTED_PATTERN.sub("", line)
        depth += sum(map(code.count, "([")) - sum(map(code.count, ")]"))
        if depth <= 0:
            return "\n".join(lines)
    raise TessrError("a bracket of this declaration is not closed")


def parse_declaration(text: str, declared: Mapping[str, Declaration]) -> Declaration:
    """Parse `text`, which matches DECLARATION_PATTERN. Its axes must be among `declared`."""
    match = DECLARATION_PATTERN.match(text)
    assert match is not None
    name, kind = match["name"], cast("ParameterKind", match["kind"])
    if not _NAME_PATTERN.fullmatch(name):
        raise TessrError(
            f"the name {name[:60]!r} must start with a letter and have at most 48 ASCII letters, "
            "digits and underscores, because C and calibration tools use it"
        )
    try:
        values, attributes = _parse_right_side(match["rest"], kind)
    except TessrError:
        raise
    except SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError:
        raise TessrError(
            f'the {kind} "{name}" needs plain numbers in rows of equal length, and takes unit, '
            f"limits and description, as in: {_EXAMPLES[kind]}"
        ) from None
    point_count = attributes.pop("points", None)
    if point_count is not None and not (
        match["unknown"] and kind == "axis" and point_count in range(2, MAX_AXIS_POINTS + 1)
    ):
        raise TessrError(f"points= takes 2 to {MAX_AXIS_POINTS}, and only for an unknown axis")
    if "limits" in attributes and not attributes["limits"][0] <= attributes["limits"][1]:
        raise TessrError(f'the limits of "{name}" must be [low, high] with low <= high')
    axes = _resolve_axes(match, declared)
    if values is None and not match["unknown"]:
        raise TessrError(f'the {kind} "{name}" has no values; write: {_EXAMPLES[kind]}')
    if values is not None:
        known_axes = tuple(axis for axis in axes if isinstance(axis, Parameter))
        if len(known_axes) < len(axes):
            raise TessrError(f'the {kind} "{name}" has values, so its axes cannot be unknown')
        try:
            parameter = Parameter(name, kind, values, known_axes, **attributes)
        except InvalidRecordError as error:
            raise TessrError(str(error)) from None
        if not match["unknown"]:
            return parameter
    return UnknownParameter(name, kind, values, axes, point_count=point_count, **attributes)


def _resolve_axes(
    match: re.Match[str], declared: Mapping[str, Declaration]
) -> tuple[Declaration, ...]:
    name, kind = match["name"], match["kind"]
    if match["axes"] is None and match["unknown"]:
        return tuple(UnknownParameter(f"{name}_{s}", "axis") for s in "xy"[: AXIS_COUNTS[kind]])
    axis_names = [] if match["axes"] is None else [n.strip() for n in match["axes"].split(",")]
    if len(axis_names) != AXIS_COUNTS[kind]:
        raise TessrError(
            f'the {kind} "{name}" lists {len(axis_names)} axes instead of {AXIS_COUNTS[kind]}; '
            f"write: {_EXAMPLES[kind]}"
        )
    for axis_name in axis_names:
        if axis_name not in declared or declared[axis_name].kind != "axis":
            raise TessrError(
                f'{axis_name[:60]!r} is not an axis; declare it before "{name}", as in: '
                + _EXAMPLES["axis"]
            )
    return tuple(declared[axis_name] for axis_name in axis_names)


def _parse_right_side(text: str, kind: str) -> tuple[Array | None, dict[str, Any]]:
    """Parse `= values, key=value, ...` as the arguments of a call. Nothing is executed."""
    if text[:1] not in ("", "=", ","):
        raise ValueError(text)
    with warnings.catch_warnings(action="error"):
        call = ast.parse(f"f({text[1:]}\n)", mode="eval").body
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise ValueError(text)
    if len(call.args) != text.startswith("="):
        raise ValueError(text)
    attributes: dict[str, Any] = {}
    for keyword in call.keywords:
        match keyword.arg, ast.literal_eval(keyword.value):
            case _ if keyword.arg in attributes:
                raise ValueError(text)
            case ("unit" | "description" as key, str(value)) | ("points" as key, int(value)):
                attributes[key] = value
            case "limits", [int() | float() as low, int() | float() as high]:
                attributes["limits"] = (float(low), float(high))
            case _:
                raise ValueError(text)
    if not call.args:
        return None, attributes
    values = _parse_values(call.args[0])
    return values.reshape(1) if kind == "constant" and not values.ndim else values, attributes


def _parse_values(node: ast.expr) -> Array:
    match node:
        case ast.Call(func=ast.Name(id="linspace"), args=[_, _, _] as args, keywords=[]):
            first, last, count = map(ast.literal_eval, args)
            if count > MAX_AXIS_POINTS:
                raise TessrError(f"linspace takes at most {MAX_AXIS_POINTS} points, not {count}")
            return np.linspace(float(first), float(last), count)
    values = np.array(ast.literal_eval(node), dtype=object)
    if not all(type(value) in (int, float) for value in values.flat):
        raise ValueError(values)
    return values.astype(np.float64)


def create_reference(declaration: Declaration, args: Sequence[Expression]) -> Expression:
    """Return the node that reads a constant, or evaluates a curve or map at `args`."""
    name, kind = declaration.name, declaration.kind
    if kind == "axis":
        raise TessrError(f'"{name}" is an axis, which only a curve or map can use')
    if len(args) != len(declaration.axes):
        raise TessrError(
            f'the {kind} "{name}" takes {len(declaration.axes)} operand(s), not {len(args)}'
        )
    return Expression("interpolate" if args else "parameter", tuple(args), declaration)


def find_compiled_constants(roots: Collection[Expression]) -> set[Declaration]:
    """Return the constants that are compiled into a filter, and so cannot be calibrated.

    A time constant is not among them, unless it has another use: it is stored as a gain.
    """
    nodes = [node for root in roots for node in iterate_unique_nodes(root)]
    time_constants, other_uses = set(), {root.value for root in roots if root.op == "parameter"}
    compiled = set()
    for node in nodes:
        for position, arg in enumerate(node.args):
            if arg.op == "parameter" and (node.op, position) == ("lowpass", 1):
                time_constants.add(arg.value)
            elif node.op in FILTER_ARITIES and position:
                compiled.update(collect_parameters([arg]))
            elif arg.op == "parameter":
                other_uses.add(arg.value)
    return compiled | (time_constants & other_uses)


def require_known(declaration: Declaration) -> Parameter:
    if isinstance(declaration, UnknownParameter):
        raise TessrError(
            f'the {declaration.kind} "{declaration.name}" is unknown; give its values, or fit it '
            "with tessr fit --equation"
        )
    return declaration


def collect_parameters(roots: Iterable[Expression]) -> list[Declaration]:
    """Return the declarations that `roots` use, each preceded by its axes."""
    nodes = (node for root in roots for node in iterate_unique_nodes(root))
    return include_axes(node.value for node in nodes if node.op in PARAMETER_OPS)


def replace_parameters(root: Expression, parameters: Mapping[str, Declaration]) -> Expression:
    """Replace each constant, curve and map in `root` that `parameters` names."""

    def replace_in_node(node: Expression, args: list[Expression]) -> Expression:
        is_replaced = node.op in PARAMETER_OPS and node.value.name in parameters
        value = parameters[node.value.name] if is_replaced else node.value
        return Expression(node.op, tuple(args), value)

    return fold_expression(root, replace_in_node)


def format_declarations(roots: Iterable[Expression]) -> tuple[str, ...]:
    """Format each declaration that `roots` use on one line."""
    return tuple(map(format_declaration, collect_parameters(roots)))


def format_declaration(parameter: Declaration) -> str:
    text = f"{parameter.kind} {parameter.name}"
    if parameter.axes:
        text += f"({', '.join(axis.name for axis in parameter.axes)})"
    if parameter.values is not None:
        values = parameter.values[0] if parameter.kind == "constant" else parameter.values
        text += f" = {_format_values(values)}"
    if isinstance(parameter, UnknownParameter):
        text = f"unknown {text}" + f", points={parameter.point_count}" * bool(parameter.point_count)
    if parameter.unit:
        text += f", unit={json.dumps(parameter.unit, ensure_ascii=False)}"
    if parameter.limits is not None:
        text += f", limits={_format_values(np.array(parameter.limits))}"
    if parameter.description:
        text += f", description={json.dumps(parameter.description, ensure_ascii=False)}"
    return text


def _format_values(values: Any) -> str:
    if values.ndim:
        return f"[{', '.join(map(_format_values, values))}]"
    return str(values).removesuffix(".0")
