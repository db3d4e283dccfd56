"""The C dialects: standard C99, and AUTOSAR's platform types and MemMap sections."""

from dataclasses import dataclass

from tessr_codegen.ir.types import Type

PLATFORM_TYPES = {
    **{f"uint{bits}_t": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"int{bits}_t": f"sint{bits}" for bits in (8, 16, 32, 64)},
    "float": "float32",
    "double": "float64",
    "bool": "boolean",
    "true": "TRUE",
    "false": "FALSE",
}


@dataclass(frozen=True)
class Dialect:
    has_platform_types: bool = False
    has_sections: bool = False
    """True if tables are at file scope, since a MemMap section cannot open inside a function."""

    @property
    def type_headers(self) -> tuple[str, ...]:
        return ('"Std_Types.h"',) if self.has_platform_types else ("<stdbool.h>", "<stdint.h>")

    def format_word(self, word: str) -> str:
        """Return this dialect's form of `word`, which is standard C."""
        return PLATFORM_TYPES.get(word, word) if self.has_platform_types else word

    def format_type(self, type_: Type) -> str:
        return self.format_word(type_.c_name)

    def format_cast(self, type_: Type, operand: str) -> str:
        return f"({self.format_type(type_)}){operand}"
