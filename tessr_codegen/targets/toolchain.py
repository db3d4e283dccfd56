"""Compiling and linking for one core, with the bundled Clang or the user's GCC or Clang."""

import platform
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tessr_codegen.cores.catalog import CORES, Core, find_core
from tessr_codegen.errors import TessrError
from tessr_codegen.files import PathLike
from tessr_codegen.targets.calls import NATIVE_DIRECTORY, BuildError, render_harness
from tessr_codegen.targets.tools import ZIG, ZIG_HOME, get_cached_file, run_tool

STRICT_FLAGS = (
    *("-std=c99", "-pedantic", "-Wall", "-Wextra"),
    *("-Wconversion", "-Wdouble-promotion", "-Werror"),
)
_BUNDLED = (ZIG, "clang", "-isystem", str(ZIG_HOME / "lib" / "include"))
DEFAULT_FLAGS = ("-O2", "-ffreestanding", "-ffunction-sections", "-fdata-sections")
_FAMILIES = {
    "arm-none": "arm",
    "arm-zephyr": "arm",
    "riscv": "riscv",
    "powerpc": "powerpc",
    "avr": "avr",
}


@dataclass(frozen=True)
class Toolchain:
    core: Core
    command: tuple[str, ...]
    is_gcc: bool
    version: str
    flags: tuple[str, ...] = ()
    """User flags. They come last, so they override the defaults."""

    @property
    def description(self) -> str:
        return " ".join(
            [self.version, *(() if self._has_optimization_flag else ("-O2",)), *self.flags]
        )

    @property
    def _has_optimization_flag(self) -> bool:
        return any(flag.startswith("-O") for flag in self.flags)

    @property
    def _driver(self) -> list[str]:
        core = self.core
        if core.family == "host":
            return [*self.command, "-fno-stack-protector", *(["-fPIC"] * (sys.platform != "win32"))]
        if self.is_gcc:
            return [*self.command, *core.flags]
        # GCC omits the frame pointer when optimizing; bare-metal Clang needs an explicit flag.
        return [*self.command, *core.clang_flags, *core.flags, "-fomit-frame-pointer"]

    def compile_source(self, source: Path, result: Path, extra: Sequence[PathLike] = ()) -> Path:
        flags = [*DEFAULT_FLAGS, *self.flags, *extra]
        run_tool([*self._driver, *flags, "-c", source.absolute(), "-o", result])
        return result

    def link_executable(
        self,
        objects: Sequence[Path],
        result: Path,
        roots: Sequence[str],
        script: Path | None,
        libs: Sequence[str] = (),
    ) -> Path:
        """Link the code reachable from `roots` and its arithmetic helpers for an embedded target.

        Without `roots`, link a whole program: `script` names its entry point, or, without a script
        (avr), the C library's start-up code is used.
        """
        options = [
            "--gc-sections",
            *self.core.linker_flags,
            *(f"--undefined={root}" for root in roots),
        ]
        options += [f"--entry={root}" for root in roots[:1]]
        files: list[PathLike] = [*(("-T", script) if script else ()), *objects, "-o", result]
        if self.is_gcc:
            driver = [*self._driver, *self.flags, *(f"-Wl,{option}" for option in options)]
            driver += ["-nostdlib"] if roots or script else []
            libs = [*libs, "-lm"] if self.core.family == "avr" else libs  # its float helpers
            run_tool([*driver, *files, "-Wl,--start-group", *libs, "-lgcc", "-Wl,--end-group"])
        else:
            run_tool([ZIG, "ld.lld", *options, *files, *libs, *build_runtime_helpers(self.core)])
        return result

    def link_library(self, objects: Sequence[Path], result: Path, libs: Sequence[str] = ()) -> Path:
        """Link `objects` into the shared library `result` (host only)."""
        if self.command != _BUNDLED:
            driver = [*self.command, *self.flags]
        else:
            # The loading process already has the C library, and zig would build stubs for it.
            driver = [ZIG, "cc", *(["-nostdlib"] * (sys.platform == "linux" and not libs))]
        run_tool([*driver, "-shared", *objects, "-o", result, *libs])
        return result


def build_runtime_helpers(core: Core) -> list[Path]:
    """Return Clang's arithmetic helper libraries for `core`, which are built once and cached."""
    return [_build_division_helpers(core), _build_compiler_runtime(core)]


def _build_division_helpers(core: Core) -> Path:
    names = ("__aeabi_fdiv", "__aeabi_ddiv") if core.family == "arm" else ("__divsf3", "__divdf3")
    text = render_harness(
        NATIVE_DIRECTORY / "divide.c.j2", helpers=zip((32, 64), (23, 52), names, strict=True)
    )

    def build_file(path: Path) -> None:
        path.with_suffix(".c").write_text(text)
        find_toolchain(core).compile_source(path.with_suffix(".c"), path)

    return get_cached_file("divide.o", (text, core.clang_flags, core.flags), build_file)


def _get_base_core_name(core: Core) -> str:
    return next(name for name, base in CORES.items() if base.zig_target == core.zig_target)


def _build_compiler_runtime(core: Core) -> Path:
    target, cpu = core.zig_target
    command = [
        *(ZIG, "build-lib", str(ZIG_HOME / "lib" / "compiler_rt.zig"), "-OReleaseFast"),
        *("-target", target, f"-mcpu={cpu}", "-fno-compiler-rt", "-fno-builtin", "-fstrip"),
        *("-ffunction-sections", "-fdata-sections", "-fno-unwind-tables", "-fomit-frame-pointer"),
    ]

    def build_file(path: Path) -> None:
        caches = ("--cache-dir", path.parent, "--global-cache-dir", path.parent)
        run_tool([*command, *caches, f"-femit-bin={path}"], cwd=path.parent)

    return get_cached_file(f"{_get_base_core_name(core)}-helpers.a", command[3:], build_file)


def find_toolchain(
    target: str | Core, cc: PathLike | None = None, flags: str | Sequence[str] = ()
) -> Toolchain:
    """Return the toolchain for `target`. `cc` is a name or path; `gcc` is the target's GCC."""
    core = target if isinstance(target, Core) else find_core(target)
    try:
        user_flags = tuple(shlex.split(flags) if isinstance(flags, str) else flags)
    except ValueError as error:
        raise TessrError(f"--cflags cannot be split into words: {error}") from error
    command: tuple[str, ...] = _BUNDLED
    if cc is not None or core.family == "avr":
        command = (core.gcc if cc in (None, "gcc") else str(cc),)
        if not supports_core(command[0], core):
            raise TessrError(f"{command[0]} cannot build for {core.name}; that takes {core.gcc}")
    family, version = _identify_compiler(command)
    toolchain = Toolchain(core, command, family != "any", version, user_flags)
    if user_flags:
        _validate_flags(toolchain)
    return toolchain


def supports_core(program: PathLike, core: Core) -> bool:
    if not shutil.which(program):
        raise TessrError(f"the compiler {program} was not found; install it, or give --cc a path")
    family = _identify_compiler((str(program),))[0]
    return family == core.family or (family == "any" and core.family != "avr")


@cache
def _validate_flags(toolchain: Toolchain) -> None:
    """Raise TessrError if the user's flags cannot compile a trivial file: the C is not at fault."""
    if any(flag.startswith("-flto") for flag in toolchain.flags):
        raise TessrError("with -flto the function under test may be inlined away; leave it out")
    with tempfile.TemporaryDirectory(prefix="tessr-") as temporary_directory:
        source = Path(temporary_directory, "probe.c")
        source.write_text("int probe(void);\nint probe(void) { return 0; }\n")
        try:
            object_file = toolchain.compile_source(source, source.with_suffix(".o"), ["-w"])
            diagnostic = "" if object_file.is_file() else "it wrote no object file"
        except BuildError as error:
            diagnostic = str(error).splitlines()[0]
    if diagnostic:
        name = toolchain.core.name
        raise TessrError(f"{toolchain.version} cannot use --cflags for {name}: {diagnostic}")


@cache
def _identify_compiler(command: tuple[str, ...]) -> tuple[str, str]:
    """Return the core family that `command` targets ("any" for Clang), and its name and version."""
    try:
        macros = run_tool([*command, "-E", "-dM", "-x", "c", "-"])
        machine = run_tool([*command, "-dumpmachine"]).strip()
        version = run_tool([*command, "-dumpversion"]).strip()
    except BuildError as error:
        raise TessrError(f"{command[0]} is neither GCC nor Clang") from error
    if "__clang__" in macros:
        return "any", f"clang {version}"
    if "__GNUC__" not in macros:
        raise TessrError(f"{command[0]} is neither GCC nor Clang")
    families = (family for prefix, family in _FAMILIES.items() if machine.startswith(prefix))
    fallback_family = "host" if machine.startswith(platform.machine().lower()) else machine
    return next(families, fallback_family), f"{Path(command[0]).name} {version}"
