"""`tessr build`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tessr_codegen.cli.bench import print_bench_result
from tessr_codegen.cli.options import add_options
from tessr_codegen.cli.output import Json, print_result
from tessr_codegen.cli.verify import format_verification_lines
from tessr_codegen.compiler.options import ProjectOptions

if TYPE_CHECKING:
    from tessr_codegen.api.build import ProjectBuild


@add_options(ProjectOptions)
def handle_command(
    project: Annotated[Path, typer.Argument(metavar="[PROJECT]", help="The project file.")] = Path(
        "tessr.toml"
    ),
    as_json: Json = False,
    *,
    keywords: dict[str, Any],
) -> None:
    """Export, verify and measure every model of tessr.toml."""
    from tessr_codegen.api.build import build

    result = build(project, **keywords)
    print_result(result, _print_text, as_json=as_json)
    if not result.passed:
        raise typer.Exit(1)


def _print_text(result: ProjectBuild) -> None:
    for model in result.models:
        print(f"== {model.name} ==", *model.notes, sep="\n")
        for path in model.outdated:
            print(f"{path} is out of date; run tessr build")
        if model.verification is not None:
            print(*format_verification_lines(model.verification), sep="\n")
        if model.bench is not None:
            print_bench_result(model.bench)
        print()
    failed = [model.name for model in result.models if not model.passed]
    print(f"FAILED: {', '.join(failed)}" if failed else "every model passed")
