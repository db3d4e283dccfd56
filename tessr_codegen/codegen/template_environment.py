"""Loads the templates. They are written in standard C, and compiled once for each dialect."""

import re
from collections.abc import Iterator
from functools import cache

import jinja2
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream

from tessr_codegen import __version__
from tessr_codegen.codegen.dialects import Dialect
from tessr_codegen.codegen.literals import (
    escape_comment,
    format_literal,
    replace_control_characters,
)
from tessr_codegen.ir.types import Type

_NON_C_SUFFIXES = (".a2l.j2", ".arxml.j2")
# Comments, strings and header names match as a whole, so their contents are not replaced.
_C_WORD = re.compile(r'/\*.*?\*/|"[^"\n]*"|<\w+\.h>|\w+', re.DOTALL)


@cache
def get_environment(dialect: Dialect) -> jinja2.Environment:
    class DialectWords(Extension):
        """Converts a template's own text. The values that it inserts are left as they are."""

        def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
            is_c = not (stream.name or "").endswith(_NON_C_SUFFIXES)
            for token in stream:
                if is_c and token.type in ("data", "string"):
                    text = _C_WORD.sub(lambda word: dialect.format_word(word[0]), token.value)
                    yield token._replace(value=text)
                else:
                    yield token

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tessr_codegen.templates", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        extensions=[DialectWords] if dialect.has_platform_types else [],
    )
    environment.filters.update(
        c_type=dialect.format_type,
        comment=escape_comment,
        literal=format_literal,
        printable=replace_control_characters,
    )
    environment.globals.update(Type=Type, version=__version__)
    return environment
