"""Conversion of option groups to Typer parameters, and the arguments that commands share."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from tessr_codegen.errors import format_option_name
from tessr_codegen.options import OptionField, OptionGroup, list_options

Command = Callable[..., None]
Data = Annotated[
    list[Path],
    typer.Argument(
        metavar="DATA", help="CSV, TSV, Parquet, xlsx or MDF4 files, a directory or a pattern."
    ),
]
Directory = Annotated[Path, typer.Argument(metavar="DIR", help="The export directory.")]
TargetColumn = Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")]


def add_options(
    *groups: type[OptionGroup], alternatives: Mapping[str, type[OptionGroup]] | None = None
) -> Callable[[Command], Command]:
    """Replace a command's parameter `keywords` with the options of `groups` and `alternatives`.

    `keywords` receives the options that the user gave. `alternatives` are named groups of which
    one applies, such as the fit methods.
    """

    def decorate_command(command: Command) -> Command:
        options = [option for group in groups for option in list_options(group)]
        options += _merge_alternatives(alternatives or {})
        option_parameters = [_create_parameter(option) for option in options]

        @wraps(command)
        def run_command(**arguments: Any) -> None:
            keywords = {}
            for (name, *_, option), parameter in zip(options, option_parameters, strict=True):
                if (value := arguments.pop(name)) != parameter.default:
                    keywords[name] = _split_names(value) if option.is_comma_list else value
            command(**arguments, keywords=keywords)

        own_parameters = inspect.signature(command).parameters.values()
        parameters = [p for p in own_parameters if p.name != "keywords"] + option_parameters
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {p.name: p.annotation for p in parameters}
        return run_command

    return decorate_command


def _merge_alternatives(groups: Mapping[str, type[OptionGroup]]) -> Iterator[OptionField]:
    """Yield each option of `groups` once, with the names of its groups before its help."""
    declarations: dict[str, dict[str, OptionField]] = {}
    for group_name, group in groups.items():
        for field in list_options(group):
            declarations.setdefault(field.name, {})[group_name] = field
    for field_by_group in declarations.values():
        field = next(iter(field_by_group.values()))
        help_text = f"{', '.join(field_by_group)}: {field.option.help}"
        yield field._replace(option=replace(field.option, help=help_text))


def _create_parameter(field: OptionField) -> inspect.Parameter:
    name, value_type, default, option = field
    if value_type is bool:
        flag = format_option_name(name)
        declaration = typer.Option(f"{flag}/--no-{flag[2:]}" if default else flag, help=option.help)
    else:
        declaration = typer.Option(
            format_option_name(name),
            metavar=option.metavar or "|".join(option.choices) or None,
            help=option.help + ("" if default is None else f" Default: {default}."),
        )
        # None marks an absent option, so that one given with its default value is still checked.
        default = None
        cli_type: Any = str if option.is_comma_list else option.cli_type or value_type
        value_type = cli_type | None
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=default,
        annotation=Annotated[value_type, declaration],
    )


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
