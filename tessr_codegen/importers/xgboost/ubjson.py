"""Decoding of XGBoost's Universal Binary JSON. Typed arrays become NumPy views of the input."""

from typing import Any

import numpy as np

from tessr_codegen.modeling.malformed_models import (
    MalformedModelError,
    parse_untrusted,
)

_DTYPE_BY_MARKER = {
    marker.encode(): np.dtype(f">{code}")
    for marker, code in zip("iUIlLdD", ("i1", "u1", "i2", "i4", "i8", "f4", "f8"), strict=True)
}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def decode_ubjson(content: bytes) -> Any:
    """Decode `content`, raising MalformedModelError if it is malformed."""
    try:
        return _UbjsonDecoder(content).read_value()
    except RecursionError as error:
        raise MalformedModelError("the UBJSON values are nested too deeply") from error


class _UbjsonDecoder:
    def __init__(self, content: bytes) -> None:
        self._content = memoryview(content)
        self._position = 0

    def read_value(self) -> Any:
        marker = bytes(self._read_bytes(1))
        if marker in _DTYPE_BY_MARKER:
            return self._read_numbers(marker, 1).item()
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        if marker == b"S":
            return self._read_string()
        if marker == b"[":
            return self._read_array()
        if marker != b"{":
            raise MalformedModelError(
                f"invalid UBJSON marker {marker!r} at offset {self._position - 1}"
            )
        members = {}
        while not self._consume_marker(b"}"):
            key = self._read_string()
            members[key] = self.read_value()
        return members

    def _read_array(self) -> Any:
        marker = bytes(self._read_bytes(1)) if self._consume_marker(b"$") else None
        if self._consume_marker(b"#"):
            count = self._read_length()
            return (
                self._read_numbers(marker, count)
                if marker
                else [self.read_value() for _ in range(count)]
            )
        items = []
        while not self._consume_marker(b"]"):
            items.append(self.read_value())
        return items

    def _read_numbers(self, marker: bytes, count: int) -> Any:
        if marker not in _DTYPE_BY_MARKER:
            raise MalformedModelError(
                f"{marker!r} before byte {self._position} is not a number type"
            )
        dtype = _DTYPE_BY_MARKER[marker]
        return np.frombuffer(self._read_bytes(count * dtype.itemsize), dtype)

    def _read_string(self) -> str:
        return parse_untrusted(str, self._read_bytes(self._read_length()), "utf-8")

    def _read_length(self) -> int:
        length = self.read_value()
        if not isinstance(length, int):
            raise MalformedModelError(f"the length before byte {self._position} is not an integer")
        return length

    def _consume_marker(self, marker: bytes) -> bool:
        is_match = self._content[self._position : self._position + 1] == marker
        self._position += is_match
        return is_match

    def _read_bytes(self, count: int) -> memoryview:
        if not 0 <= count <= len(self._content) - self._position:
            raise MalformedModelError(
                f"unexpected end of UBJSON data: {count} bytes required at offset "
                f"{self._position}, {len(self._content) - self._position} available"
            )
        self._position += count
        return self._content[self._position - count : self._position]
