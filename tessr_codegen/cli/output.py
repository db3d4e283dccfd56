"""Output helpers for the commands. User text is never interpreted as markup."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Annotated, Any, NoReturn

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]


def convert_to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types, omitting dataclass fields declared with `repr=False`."""
    if is_dataclass(value):
        return {
            f.name: convert_to_json_value(getattr(value, f.name)) for f in fields(value) if f.repr
        }
    if isinstance(value, Mapping):
        return {str(key): convert_to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json_value(item) for item in value]
    if hasattr(value, "tolist"):
        return convert_to_json_value(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def print_json(result: object) -> None:
    print(json.dumps(convert_to_json_value(result), indent=2))


def print_result[Result](
    result: Result, print_text: Callable[[Result], None], *, as_json: bool
) -> None:
    if as_json:
        print_json(result)
    else:
        print_text(result)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table with the first column left-aligned and the others right-aligned."""
    from rich.console import Console
    from rich.table import Column, Table

    headers = (Column(name, justify="right" if i else "left") for i, name in enumerate(columns))
    table = Table(*headers, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    Console(markup=False, highlight=False, emoji=False, width=200).print(table)


def exit_with_error(message: str, *, as_json: bool) -> NoReturn:
    line = " ".join(message.splitlines())
    if as_json:
        print_json({"error": line})
    print(f"error: {line}", file=sys.stderr)
    sys.exit(2)
