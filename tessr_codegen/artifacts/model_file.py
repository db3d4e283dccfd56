"""The model file that `tessr fit` writes. Reading it needs no framework and runs no code."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from tessr_codegen.artifacts.migration import migrate_program
from tessr_codegen.errors import TessrError, format_option_name
from tessr_codegen.expressions.parser import parse_equations
from tessr_codegen.files import PathLike, read_file
from tessr_codegen.ir import serialization
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.rewrite import get_program_metadata, inline_program
from tessr_codegen.ir.vectors import Oracle, ValidationVectors
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.model import Model
from tessr_codegen.modeling.oracles.fitted_equation import SensorDefinition, TextDefinition

FORMAT_VERSION = 2
_PROGRAM_KEYS = ("program", "vectors", "definition")


@dataclass(frozen=True, eq=False)
class StoredModel:
    """A fitted model, or one row of its Pareto front. The program is decoded lazily."""

    record: Mapping[str, Any]
    origin: object

    @classmethod
    def from_program(
        cls,
        program: Program,
        vectors: ValidationVectors,
        definition: Mapping[str, Any] | None = None,
        **measurements: Any,
    ) -> StoredModel:
        stored = {
            "program": serialization.encode_record(program),
            "vectors": serialization.encode_record(vectors),
        }
        if definition is not None:
            stored["definition"] = dict(definition)
        return cls(measurements | stored, "the fitted model")

    @property
    def measurements(self) -> dict[str, Any]:
        """`metrics` and `figures`; on a front, `operations`, `cycles`, `r2` and `rmse` too."""
        return {key: value for key, value in self.record.items() if key not in _PROGRAM_KEYS}

    @cached_property
    def program(self) -> Program:
        program = serialization.decode_record(self.record["program"], Program, self.origin)
        signals = (*program.inputs, *program.outputs, *program.scores)
        if any((signal.scale, signal.offset) != (None, None) for signal in signals):
            raise TessrError(f"{self.origin} is damaged: a fitted model has no fixed-point scales")
        return program

    @cached_property
    def vectors(self) -> ValidationVectors:
        vectors = serialization.decode_record(
            self.record["vectors"], ValidationVectors, self.origin
        )
        if not _vectors_match_program(vectors, self.program):
            raise TessrError(
                f"{self.origin} is damaged: the shapes of its vectors do not match its program"
            )
        return vectors

    @cached_property
    def oracle(self) -> Oracle | None:
        """The oracle built from a stored equation; None for other methods and for format 1."""
        if "definition" not in self.record:
            return None
        if isinstance(self.record["definition"], dict) and "text" in self.record["definition"]:
            text_definition = _convert_to_schema(
                self.record["definition"], TextDefinition, self.origin
            )
            equations, program = parse_equations(text_definition.text), self.program
            counts = len(equations.inputs), len(equations.outputs)
            if counts != (len(program.inputs), len(program.outputs)):
                raise TessrError(f"{self.origin} is damaged: its equation has other signals")
            return text_definition.compute_expected_outputs
        definition = _convert_to_schema(self.record["definition"], SensorDefinition, self.origin)
        if any(feature.input_index >= len(self.program.inputs) for feature in definition.features):
            raise TessrError(
                f"{self.origin} is damaged: an input_index of its equation is out of range"
            )
        return definition.compute_expected_outputs


@dataclass(frozen=True, eq=False)
class ModelFile:
    summary: Mapping[str, Any]
    """`method`, `target`, `split`, `facts`, `notes` and `versions`."""
    candidates: tuple[StoredModel, ...]
    chosen: int = 0

    @property
    def program(self) -> Program:
        return self.candidates[self.chosen].program

    @property
    def metrics(self) -> dict[str, Any]:
        """`train` and `test`; the latter is None if no rows were held out."""
        return dict(self.candidates[self.chosen].record["metrics"])

    @property
    def facts(self) -> dict[str, Any]:
        return dict(self.summary["facts"])

    @property
    def front(self) -> tuple[StoredModel, ...]:
        """The Pareto front; empty for a method that produces a single model."""
        return self.candidates if "operations" in self.candidates[0].record else ()

    def to_bytes(self) -> bytes:
        program = self.program
        body = {
            "inputs": [{"name": signal.name, "unit": signal.unit} for signal in program.inputs],
            "classes": list(program.classes[0]) if program.classes else [],
            "metrics": self.metrics,
            **self.summary,
            "chosen": self.chosen,
            "models": [candidate.record for candidate in self.candidates],
        }
        document = {"tessr_model": FORMAT_VERSION, "sha256": compute_checksum(body), **body}
        # One key per line keeps the summary readable ahead of the long program records.
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
        return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def compute_checksum(body: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def read_model_file(path: PathLike) -> ModelFile:
    content = read_file(path)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise TessrError(f"{path} is truncated or not valid JSON: {error}") from error
    match document:
        case {"tessr_model": int(version)} if version > FORMAT_VERSION:
            raise TessrError(f"{path} has format {version}; upgrade tessr-codegen to open it")
        case {"tessr_model": int(version), "sha256": expected_checksum, **rest} if version >= 1:
            body = {str(key): value for key, value in rest.items()}
            if compute_checksum(body) != expected_checksum:
                raise TessrError(f"{path} is damaged or was edited: its checksum does not match")
            return _parse_body(body, path)
    raise TessrError(f"{path} is damaged, or not a model file that tessr fit wrote")


def from_file(path: Path, options: ImportOptions) -> Model:
    model_file = read_model_file(path)
    row, *fallback_rows = _rank_front_rows(model_file, options)
    candidate = model_file.candidates[row]
    program = migrate_program(candidate.program)
    model_fields = ("description", "inputs", "input_type", "outputs", "classes")
    return Model(
        description=program.description,
        inputs=program.inputs,
        input_type=program.input_type,
        build_results=lambda inputs: inline_program(program, inputs),
        oracle=candidate.oracle,
        outputs=program.outputs,
        classes=program.classes,
        metadata={
            name: value
            for name, value in get_program_metadata(program).items()
            if name not in model_fields
        },
        versions=model_file.summary["versions"],
        recorded=candidate.vectors,
        fallback_rows=tuple(fallback_rows),
        fit={
            **model_file.summary,
            **candidate.measurements,
            "row": row,
            "chosen": model_file.chosen,
            "front": [
                {key: value for key, value in other.measurements.items() if key != "figures"}
                for other in model_file.front
            ],
        },
    )


def _rank_front_rows(model_file: ModelFile, options: ImportOptions) -> list[int]:
    """Return the front index to export, then the cheaper ones that `options` allow, by RMSE.

    The first is `--row`, else the row with the lowest validation RMSE within `--max-ops` and
    `--max-cycles`, else `model_file.chosen`.
    """
    if not model_file.front:
        return [model_file.chosen]
    rows = [candidate.record for candidate in model_file.front]
    row = options.consume_option("row")
    cost_keys = {"max_ops": "operations", "max_cycles": "cycles"}
    limits = {
        option: limit
        for option in cost_keys
        if (limit := options.consume_option(option)) is not None
    }
    if row is not None:
        if limits:
            raise TessrError(f"give --row or {format_option_name(next(iter(limits)))}, not both")
        if row not in range(len(rows)):
            raise TessrError(
                f"--row {row} is not on the front, which has rows 0 to {len(rows) - 1}"
            )
        return [int(row)]
    eligible_indices = list(range(len(rows)))
    for option, limit in limits.items():
        costs = {index: rows[index][cost_keys[option]] for index in eligible_indices}
        if None in costs.values():
            raise TessrError(
                f"{format_option_name(option)} needs a model that was fitted with --target CORE"
            )
        eligible_indices = [index for index, cost in costs.items() if cost <= limit]
        if not eligible_indices:
            raise TessrError(
                f"no equation of the front is within {format_option_name(option)} {limit}; "
                f"the least is {min(costs.values()):g}"
            )
    ranked = sorted(eligible_indices, key=lambda index: rows[index]["rmse"])
    first = ranked[0] if limits else model_file.chosen
    return [first, *(index for index in ranked if index < first)]


class _SummarySchema(msgspec.Struct):
    method: str
    facts: dict[str, Any]
    versions: dict[str, Any]
    chosen: int
    models: list[dict[str, Any]]


class _StoredModelSchema(msgspec.Struct):
    program: dict[str, Any]
    vectors: dict[str, Any]
    metrics: dict[str, Any]


class _FrontRowSchema(_StoredModelSchema):
    operations: int
    cycles: float | None
    rmse: float


def _convert_to_schema[T](value: Any, schema: type[T], origin: object) -> T:
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        raise TessrError(f"{origin} is damaged: {error}") from error


def _parse_body(body: Mapping[str, Any], path: PathLike) -> ModelFile:
    parsed = _convert_to_schema(body, _SummarySchema, path)
    if parsed.chosen not in range(len(parsed.models)):
        raise TessrError(f"{path} is damaged: chosen={parsed.chosen} is not a model index")
    is_front = len(parsed.models) > 1 or "operations" in parsed.models[0]
    for record in parsed.models:
        _convert_to_schema(record, _FrontRowSchema if is_front else _StoredModelSchema, path)
    derived_keys = ("inputs", "classes", "metrics", "chosen", "models")
    summary = {key: value for key, value in body.items() if key not in derived_keys}
    candidates = tuple(StoredModel(record, path) for record in parsed.models)
    return ModelFile(summary, candidates, parsed.chosen)


def _vectors_match_program(vectors: ValidationVectors, program: Program) -> bool:
    try:
        row_count = len(vectors.rows)
        return vectors.rows.shape == (row_count, len(program.inputs)) and all(
            expected.values.shape
            == expected.tolerance.shape
            == (row_count, len(program.entries[entry]))
            for entry, expected in vectors.expected_outputs.items()
        )
    except AttributeError, KeyError, TypeError:
        return False
