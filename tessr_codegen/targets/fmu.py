"""FMU packaging: a ZIP archive of the model's C, a host binary and the model description."""

import io
import platform
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

from tessr_codegen.codegen.fmi import emit_fmu_files
from tessr_codegen.files import write_files
from tessr_codegen.ir.program import Program
from tessr_codegen.targets.toolchain import STRICT_FLAGS, find_toolchain

_LIBRARY_SUFFIXES = {"win32": "dll", "darwin": "dylib"}
_ARCHITECTURES = {
    **dict.fromkeys(("x86_64", "amd64"), "x86_64"),
    **dict.fromkeys(("x86", "i386", "i686"), "x86"),
    **dict.fromkeys(("aarch64", "arm64"), "aarch64"),
    **dict.fromkeys(("armv6l", "armv7l", "armv8l"), "aarch32"),
}
# FMI 2.0 has names for x86 only, and takes FMI 3.0's platform tuples for other CPUs.
_X86_DIRECTORIES = {
    "x86_64-linux": "linux64",
    "x86_64-windows": "win64",
    "x86_64-darwin": "darwin64",
    "x86-linux": "linux32",
    "x86-windows": "win32",
}


def build_fmu(program: Program, name: str, texts: Mapping[str, str]) -> bytes:
    """Return the FMU archive, which is reproducible for the same model and platform.

    `texts` holds NAME.h and NAME.c, which must need no other header.
    """
    files = {path: text.encode() for path, text in emit_fmu_files(program, name, texts).items()}
    library = f"{name}.{_LIBRARY_SUFFIXES.get(sys.platform, 'so')}"
    binary = _build_shared_library(files, library)
    for directory in get_platform_directories(sys.platform, platform.machine()):
        files[f"binaries/{directory}/{library}"] = binary
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for path, content in files.items():
            member = zipfile.ZipInfo(path)  # fixed 1980 timestamp, for reproducibility
            member.external_attr = 0o100644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def get_platform_directories(system: str, machine: str) -> list[str]:
    """Return the directories under `binaries/` for a `sys.platform` and `platform.machine()`."""
    architecture = _ARCHITECTURES.get(machine.lower(), machine.lower())
    platform_tuple = f"{architecture}-{'windows' if system == 'win32' else system}"
    if platform_tuple == "aarch64-darwin":
        return [platform_tuple, "darwin64"]  # FMPy and other importers on macOS read only darwin64
    return [_X86_DIRECTORIES.get(platform_tuple, platform_tuple)]


def _build_shared_library(files: Mapping[str, bytes], library: str) -> bytes:
    toolchain = find_toolchain("host")
    with tempfile.TemporaryDirectory() as temporary_directory:
        sources = {Path(temporary_directory, path): content for path, content in files.items()}
        write_files(sources)
        # Hide symbols, since two FMUs in one simulator may contain models with the same name.
        flags = [*STRICT_FLAGS, "-fvisibility=hidden", "-DDISABLE_PREFIX"]
        objects = [
            toolchain.compile_source(source, source.with_suffix(".o"), flags)
            for source in sources
            if source.suffix == ".c"
        ]
        return toolchain.link_library(objects, Path(temporary_directory, library)).read_bytes()
