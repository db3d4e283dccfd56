"""A toolchain that caches object files, which a core and its chips share."""

from dataclasses import dataclass

import joblib

from tessr_codegen.targets.calls import BuildError
from tessr_codegen.targets.toolchain import Toolchain, find_toolchain


def _compile_object(key, compile_source):
    """Return the object file's bytes, or the compiler's message, so that failures are cached."""
    try:
        return compile_source().read_bytes()
    except BuildError as error:
        return str(error)


@dataclass(frozen=True)
class CachingToolchain(Toolchain):
    cache_directory: str | None = None

    def compile_source(self, source, result, extra=()):
        texts = [path.read_bytes() for path in (source, *sorted(source.parent.glob("*.h")))]
        key = (texts, self.version, self.core.flags, self.flags)
        memory = joblib.Memory(self.cache_directory, verbose=0)
        content = memory.cache(_compile_object, ignore=["compile_source"])(
            joblib.hash(key), lambda: Toolchain.compile_source(self, source, result, extra)
        )
        if isinstance(content, str):
            raise BuildError(content)
        result.write_bytes(content)
        return result


def find_caching_toolchain(target, cc, flags, cache_directory):
    toolchain = find_toolchain(target, cc, flags)
    return CachingToolchain(**vars(toolchain), cache_directory=cache_directory)
