"""A calibration data set: the values that a DCM or CDFX file gives to a program's parameters."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tessr_codegen.calibration.cdfx import format_cdfx, parse_cdfx
from tessr_codegen.calibration.dcm import format_dcm, parse_dcm
from tessr_codegen.calibration.records import Record, RecordValues, create_label
from tessr_codegen.errors import InvalidRecordError, TessrError
from tessr_codegen.expressions.declarations import DECLARATION_PATTERN, format_declaration
from tessr_codegen.files import PathLike, read_file
from tessr_codegen.ir.parameters import Parameter, format_shape
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.types import Array
from tessr_codegen.transforms.parameters.replacement import map_parameters

_NUMBER_PATTERN = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_MAX_FILE_BYTES = 1 << 28
_MAX_LISTED_NAMES = 8
_TOLERANCE = 1e-6
"""The relative rounding that a tool may add to a limit, or to its copy of an axis."""


@dataclass(frozen=True, eq=False)
class DataSet:
    path: Path
    values: Mapping[str, Array]
    """The physical values of each parameter that the file changes, by name."""
    notes: tuple[str, ...]

    def apply_to_program(self, program: Program) -> Program:
        """Return `program`, compiled or not, with these values in its calibratable parameters."""

        def calibrate_parameter(parameter: Parameter) -> Parameter:
            is_changed = parameter.is_calibratable and parameter.name in self.values
            return (
                parameter.calibrate_values(self.values[parameter.name]) if is_changed else parameter
            )

        with _add_path_to_errors(self.path):
            return map_parameters(program, calibrate_parameter)

    def apply_to_source(self, source: Program) -> Program:
        """Apply these values to the uncompiled `source`, and update its text."""
        calibrated = self.apply_to_program(source)
        changed = {p.name: p for p in calibrated.parameters if p.name in self.values}

        def update_line(line: str) -> str:
            match = DECLARATION_PATTERN.match(line)
            if match is None or match["name"] not in changed:
                return line
            parameter = changed[match["name"]]
            return format_declaration(
                replace(parameter, values=self.values[parameter.name], period=None)
            )

        texts = [n + f" = {v.flat[0]:.9g}" * (v.size == 1) for n, v in self.values.items()]
        notes = [f"Calibrated values replace the model's: {', '.join(texts)}."] * bool(texts)
        equations = tuple(map(update_line, source.equations))
        return replace(calibrated, equations=equations, notes=(*source.notes, *notes))


def format_data_sets(source: Program, program: Program, export_name: str) -> dict[str, str]:
    """Return the DCM and CDFX texts of `program` by file name, with the values of `source`."""
    names = {parameter.name for parameter in program.parameters if parameter.is_calibratable}
    parameters = [p for p in source.parameters if p.is_calibratable and p.name in names]
    return {
        f"{export_name}.dcm": format_dcm(parameters, export_name),
        f"{export_name}.cdfx": format_cdfx(parameters, export_name),
    }


def read_data_set(path: PathLike, source: Program, export_name: str) -> DataSet:
    """Read values for the calibratable parameters of `source`, or raise TessrError."""
    path, content = Path(path), read_file(path)
    parameters = {create_label(export_name, p): p for p in source.parameters if p.is_calibratable}
    with _add_path_to_errors(path):
        all_records = _parse_records(path, content)
        records = _select_records(all_records, parameters, export_name)
        values = {
            parameters[label]: _convert_record(record, parameters[label])
            for label, record in records.items()
        }
        for label, axis in parameters.items():
            if copies := _collect_axis_copies(axis, records, parameters):
                values[axis] = _reconcile_axis(label, axis, values.get(axis), copies)
        for parameter, physical in values.items():
            _validate_values(create_label(export_name, parameter), parameter, physical)
    notes = [f"{path.name} sets {len(values)} of {len(parameters)} parameters."]
    if unset := [label for label, parameter in parameters.items() if parameter not in values]:
        listed = ", ".join(unset[:_MAX_LISTED_NAMES]) + ", ..." * (len(unset) > _MAX_LISTED_NAMES)
        notes.append(f"These keep their values: {listed}.")
    if other_count := sum(bool(record.label) for record in all_records) - len(records):
        notes.append(f'Labels without the prefix "{export_name}_" are skipped: {other_count}.')
    changed = {
        p.name: np.clip(v, *(p.limits or (None, None)))
        for p, v in values.items()
        if not _is_unchanged(p, v)
    }
    return DataSet(path, changed, tuple(notes))


@contextmanager
def _add_path_to_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (TessrError, InvalidRecordError) as error:
        raise TessrError(f"{path}: {error}") from None


def _parse_records(path: Path, content: bytes) -> list[Record]:
    if len(content) > _MAX_FILE_BYTES:
        raise TessrError(f"it is over the limit of {_MAX_FILE_BYTES >> 20} MiB")
    match path.suffix.lower():
        case ".dcm":
            return parse_dcm(content.decode("utf-8-sig", errors="replace"))
        case ".cdfx":
            return parse_cdfx(content)
    raise TessrError("--calibration takes a .dcm or .cdfx file")


def _select_records(
    records: Sequence[Record], parameters: Mapping[str, Parameter], export_name: str
) -> dict[str, Record]:
    """Return the records of this export. A data set may also hold those of the rest of the ECU."""
    selected: dict[str, Record] = {}
    for record in records:
        if record.label in selected:
            raise TessrError(f'"{record.label}" appears twice')
        if record.label in parameters:
            selected[record.label] = record
        elif record.label.lower().startswith(f"{export_name.lower()}_"):
            matches = difflib.get_close_matches(record.label[:200], list(parameters), n=1)
            hint = f'; did you mean "{matches[0]}"?' if matches else ""
            raise TessrError(f'"{record.label}" is not a parameter of {export_name}{hint}')
    if not selected:
        raise TessrError(
            f'it sets no parameter of {export_name}, such as "{next(iter(parameters))}"; '
            "the labels start with the export's --name"
        )
    return selected


def _convert_record(record: Record, parameter: Parameter) -> Array:
    if record.kind != parameter.kind or len(record.axes) > len(parameter.axes):
        raise TessrError(
            f'"{record.label}" must be of the kind {parameter.kind}, not {record.kind}'
        )
    shape = parameter.values.shape
    if record.sizes and record.sizes != list(map(str, shape)):
        raise TessrError(
            f'"{record.label}" has the size {" x ".join(record.sizes)} '
            f"instead of {format_shape(shape)}"
        )
    return _convert_values(f'"{record.label}"', record.values, parameter)


def _convert_values(subject: str, values: RecordValues, parameter: Parameter) -> Array:
    if not _is_same_unit(values.unit, parameter.unit):
        raise TessrError(f'{subject} has the unit "{values.unit}" instead of "{parameter.unit}"')
    rows, shape = values.rows, parameter.values.shape
    row_length, row_count = (*shape, 1)[:2]
    if len(rows) != row_count:
        raise TessrError(f"{subject} has {len(rows)} rows of values instead of {row_count}")
    for number, row in enumerate(rows, start=1):
        if len(row) != row_length:
            location = f" in row {number}" * (row_count > 1)
            raise TessrError(f"{subject} has {len(row)} values{location} instead of {row_length}")
        for text in row:
            if not _NUMBER_PATTERN.fullmatch(text) or not np.isfinite(float(text)):
                raise TessrError(f"{subject} has {text[:40]!r} instead of a number such as -1.5")
    return np.array(rows, np.float64).T.reshape(shape)


def _is_same_unit(actual: str, expected: str) -> bool:
    """An absent unit matches any. U+FFFD is a character of a file that is not UTF-8."""
    actual, expected = (" ".join(unit.replace('"', "'").split()) for unit in (actual, expected))
    pattern = re.escape(actual).replace("\ufffd", r"[^\x00-\x7f]")
    return actual in ("", "-") or not expected or bool(re.fullmatch(pattern, expected))


def _collect_axis_copies(
    axis: Parameter, records: Mapping[str, Record], parameters: Mapping[str, Parameter]
) -> list[tuple[str, Array]]:
    """Return the points that the records of curves and maps list for `axis`, with their labels."""
    return [
        (label, _convert_values(f'the {letter} axis of "{label}"', copy, axis))
        for label, record in records.items()
        for letter, copy, used in zip("XY", record.axes, parameters[label].axes, strict=False)
        if used is axis and copy.rows
    ]


def _reconcile_axis(
    label: str, axis: Parameter, own_points: Array | None, copies: Sequence[tuple[str, Array]]
) -> Array:
    """Return the points of `axis`. Beside its own record, a copy may also be left unedited."""
    first_label, points = copies[0] if own_points is None else (label, own_points)
    accepted = [points] if own_points is None else [points, axis.physical_values]
    for table_label, copy in copies:
        _require_increasing(f'the axis "{label}" in "{table_label}"', copy)
        tolerance = _TOLERANCE * np.abs(copy).max()
        if not any(np.abs(copy - other).max() <= tolerance for other in accepted):
            raise TessrError(
                f'"{table_label}" and "{first_label}" have different points for the axis "{label}"'
            )
    return points


def _require_increasing(subject: str, points: Array) -> None:
    if (indices := np.flatnonzero(np.diff(points) <= 0)).size:
        first, second = points[indices[0] :][:2]
        raise TessrError(
            f"{subject} must be strictly increasing, but {first:.9g} is followed by {second:.9g}"
        )


def _validate_values(label: str, parameter: Parameter, values: Array) -> None:
    if parameter.kind == "axis":
        _require_increasing(f'the axis "{label}"', values)
    low, high = parameter.limits or (-np.inf, np.inf)
    is_outside = (values < low - _TOLERANCE * abs(low)) | (values > high + _TOLERANCE * abs(high))
    if is_outside.any():
        raise TessrError(
            f'"{label}" has the value {values[is_outside][0]:.9g}, outside its limits '
            f"{low:.9g} to {high:.9g}"
        )


def _is_unchanged(parameter: Parameter, values: Array) -> bool:
    if parameter.period is not None:
        return bool(np.allclose(values, parameter.physical_values, rtol=1e-11, atol=0))
    with np.errstate(over="ignore"):
        return np.array_equal(values.astype(parameter.values.dtype), parameter.values)
