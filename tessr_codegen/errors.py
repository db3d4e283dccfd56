"""Error types. The command line prints a TessrError as one line and exits with status 2."""

from collections.abc import Collection
from importlib import import_module
from types import ModuleType


class TessrError(ValueError):
    """Invalid input. The message names the cause and, where possible, the remedy."""


class MissingExtraError(TessrError):
    """An optional package is needed and not installed."""


class FlashLimitError(TessrError):
    """No code for the model is within `--max-flash`."""


class InvalidRecordError(ValueError):
    """A program or one of its parts violates an invariant of the IR."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import the optional `module`, or raise MissingExtraError naming the `extra` to install."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{module} is not installed; in the tessr-codegen directory run: "
            f'pip install ".[{extra}]"'
        ) from error


def require_choice(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise TessrError(f'{option} "{value}" is unknown; choose from {", ".join(choices)}')


def format_option_name(keyword: str) -> str:
    """Return the command-line option for the keyword argument `keyword`."""
    return "--" + keyword.replace("_", "-")
