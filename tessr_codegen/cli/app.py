"""The `tessr` entry point. Each subcommand is `handle_command` of its module."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from tessr_codegen import __version__
from tessr_codegen.cli import (
    bench,
    build,
    compare,
    demo,
    diff,
    export,
    firmware,
    fit,
    predict,
    report,
    select,
    verify,
)
from tessr_codegen.cli.file_lists import repeat_file_list_flags
from tessr_codegen.cli.options import Command
from tessr_codegen.cli.output import exit_with_error
from tessr_codegen.errors import TessrError

_ALLOCATIONS_PER_COLLECTION = 200_000

COMMANDS: dict[str, Command] = {
    "demo": demo.handle_command,
    "fit": fit.handle_command,
    "predict": predict.handle_command,
    "export": export.handle_command,
    "verify": verify.handle_command,
    "bench": bench.handle_command,
    "build": build.handle_command,
    "diff": diff.handle_command,
    "firmware": firmware.handle_command,
    "report": report.handle_command,
    "select": select.handle_command,
    "compare": compare.handle_command,
}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(__version__)
        raise typer.Exit


def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version)] = False,
) -> None:
    """Put a trained model on a microcontroller: fit, export to C, verify and measure."""


def _reduce_garbage_collection() -> None:
    """Imports and large models allocate millions of live objects, which each pass would scan."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)  # the passes at shutdown skip frozen objects


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        _reduce_garbage_collection()
    arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe's encoding may be ASCII
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        callback=_declare_global_options,
    )
    for name in [name for name in COMMANDS if name in arguments[:1]] or COMMANDS:
        app.command(name)(COMMANDS[name])
    as_json = "--json" in arguments
    try:
        sys.exit(app(repeat_file_list_flags(arguments), prog_name="tessr", standalone_mode=False))
    except TessrError as error:
        exit_with_error(str(error), as_json=as_json)
    except typer.TyperException as error:
        command = f"tessr {arguments[0]}" if arguments[0] in COMMANDS else "tessr"
        exit_with_error(f"{error.format_message()} (see {command} --help)", as_json=as_json)
