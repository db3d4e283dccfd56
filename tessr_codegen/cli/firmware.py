"""`tessr firmware`."""

import shlex
from typing import Any

from tessr_codegen.cli.options import Directory, add_options
from tessr_codegen.cli.output import Json, print_json
from tessr_codegen.verification.options import (
    BuildOptions,
    FirmwareOptions,
)


@add_options(FirmwareOptions, BuildOptions)
def handle_command(
    directory: Directory, as_json: Json = False, *, keywords: dict[str, Any]
) -> None:
    """Write and build a firmware project that tests an export on a board."""
    from tessr_codegen.api.firmware import firmware

    result = firmware(directory, **keywords)
    if as_json:
        print_json(result)
        return
    if result.elf is None or result.hex is None:
        verify_command = shlex.join(["tessr", "verify", str(directory), "--name", result.name])
        print(
            f"wrote {result.directory}",
            f"{result.vectors:,} of {result.stored_vectors:,} test vectors",
            *result.notes,
            "define self_test_write_byte, call self_test_run, and save its output",
            f"judge it with: {verify_command} --results FILE",
            sep="\n",
        )
        return
    print(f"wrote {result.directory}, with {result.elf.name} and {result.hex.name}")
    print(
        f"{result.vectors:,} of {result.stored_vectors:,} test vectors, {result.flash:,} bytes of "
        f"flash, for {result.board}, built with {result.compiler}"
    )
    print(*result.notes, f"run it with: {result.run}", sep="\n")
