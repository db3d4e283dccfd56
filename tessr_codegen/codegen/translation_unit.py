"""A C translation unit under construction: its name, options and static definitions."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tessr_codegen.codegen.dialects import Dialect
from tessr_codegen.codegen.literals import (
    create_macro_names,
    escape_comment,
    format_literal,
)
from tessr_codegen.codegen.options import CodeStyle
from tessr_codegen.codegen.template_environment import get_environment
from tessr_codegen.cores.catalog import find_core
from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.transforms.options import CompileOptions

LINE_WIDTH = 100


def format_initializer(
    values: Array, comments: Sequence[str] | None = None, indent: str = "    "
) -> str:
    """Return the braced initializer of a vector, whose first line the caller indents.

    With `comments`, `values` is split evenly into one commented line for each comment.
    """
    type_ = Type.from_dtype(values.dtype)
    distinct, inverse = np.unique(values.view(type_.unsigned.dtype), return_inverse=True)
    texts = [format_literal(value, type_) for value in distinct.view(values.dtype).tolist()]
    items = np.array(texts, object)[inverse].tolist()
    width = max(1, (LINE_WIDTH - 8) // (max(map(len, texts)) + 2))
    width = len(items) // len(comments) if comments else width
    lines = [", ".join(items[start : start + width]) + "," for start in range(0, len(items), width)]
    lines[-1] = lines[-1].removesuffix(",")
    if comments:
        lines = [
            f"{line} /* {escape_comment(comment)} */" if comment else line
            for line, comment in zip(lines, comments, strict=True)
        ]
    body = textwrap.indent("\n".join(lines), f"{indent}    ")
    return f"{{\n{body}\n{indent}}}"


def narrow_unsigned(values: Any) -> Array:
    """Convert non-negative integer `values` to the smallest unsigned type that holds them."""
    array = np.asarray(values)
    return array.astype(np.min_scalar_type(int(array.max())))


class TranslationUnit:
    """Renders templates and collects the static definitions of one C file."""

    def __init__(
        self,
        style: CodeStyle,
        options: CompileOptions,
        inputs: Sequence[Signal] = (),
        model_hash: str = "",
    ) -> None:
        self.style = style
        self.options = options
        self.dialect = Dialect(has_platform_types=style.autosar_types, has_sections=style.memmap)
        self.inputs = inputs
        self.model_hash = model_hash
        self.core = find_core(options.target)
        self.input_macros = self.create_signal_macros("INPUT", inputs)
        self.definitions: list[str] = []
        self.tables: list[str] = []
        self._names: dict[object, str] = {}

    def render_template(self, template: str, **context: Any) -> str:
        """Render `template` with `context`, the globals, `unit`, `prefix` and `PREFIX`."""
        name = self.style.name
        shared = {
            "unit": self,
            "prefix": name,
            "PREFIX": name.upper(),
            "format_table": self.declare_table,
        }
        return get_environment(self.dialect).get_template(template).render(shared | context)

    def create_signal_macros(self, kind: str, signals: Sequence[Signal]) -> list[str]:
        """Return the header's index macro of each signal; `kind` is INPUT, OUTPUT or SCORE."""
        identifiers = create_macro_names(signal.name for signal in signals)
        return [f"{self.style.name.upper()}_{kind}_{identifier}" for identifier in identifiers]

    def declare_table(
        self, name: str, values: Array, description: str = "", comments: Sequence[str] | None = None
    ) -> str:
        """Return the C that declares the constant vector `name` inside a function.

        `description` says what it holds. `comments` is as for `format_initializer`.
        """
        heading = f"/* {escape_comment(description)} */\n" if description else ""
        c_type = self.dialect.format_type(Type.from_dtype(values.dtype))

        def format_definition(table_name: str, indent: str) -> str:
            initializer = format_initializer(values, comments, indent)
            return f"static const {c_type} {table_name}[{len(values)}] = {initializer};"

        if not self.dialect.has_sections:
            return (heading and f"{heading}    ") + format_definition(name, "    ")
        global_name = f"{self.style.name}_table{len(self.tables)}_{name}"
        self.tables.append(heading + format_definition(global_name, ""))
        return f"const {c_type} *const {name} = {global_name};"

    def add_definition(self, key: object, hint: str, emit_definition: Callable[[str], str]) -> str:
        """Return a static definition's C name. A new `key` adds `emit_definition(name)`."""
        if key not in self._names:
            used_names = set(self._names.values())
            name = stem = f"{self.style.name}_{hint}"
            count = 1
            while name in used_names:
                count += 1
                name = f"{stem}_{count}"
            self._names[key] = name
            self.definitions.append(emit_definition(name).strip("\n"))
        return self._names[key]

    def define_helper(self, helper: str, type_: Type, **context: Any) -> str:
        """Instantiate `support/<helper>.c.j2` for `type_` and return the C function name."""
        return self.add_definition(
            (helper, type_, *context.values()),
            f"{helper}{context.get('count') or ''}_{type_.name.lower()}",
            lambda name: self.render_template(
                f"support/{helper}.c.j2", name=name, type=type_, **context
            ),
        )

    def define_macro(self, word: str) -> str:
        """Define a compiler hint macro from `support/hints.c.j2` and return its name."""
        return self.add_definition(
            ("macro", word),
            word,
            lambda name: self.render_template("support/hints.c.j2", name=name.upper(), word=word),
        ).upper()

    def format_bitcast(self, operand: str, source: Type, result: Type) -> str:
        key = ("bitcast", source, result)
        name = self.add_definition(
            key,
            f"{source.name}_as_{result.name}".lower(),
            lambda name: self.render_template(
                "support/bitcast.c.j2", name=name, source=source, type=result
            ),
        )
        return f"{name}({operand})"

    def format_constant(self, value: Any, type_: Type) -> str:
        """Return a C expression for `value`, which may be infinite or NaN."""
        if type_.is_float and not np.isfinite(value):
            bits = type_.dtype.type(value).view(type_.unsigned.dtype)
            return self.format_bitcast(format_literal(bits, type_.unsigned), type_.unsigned, type_)
        return self.dialect.format_word(format_literal(value, type_, explain=True))
