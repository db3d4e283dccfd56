"""C variable names and comments from the origins of nodes."""

import math
from collections.abc import Container, Sequence

from tessr_codegen.codegen.literals import escape_comment, sanitize_identifier
from tessr_codegen.ir.node import Node, Origin


def create_variable_name(origin: Origin, export_name: str, used_names: Container[str]) -> str:
    """Return a new identifier for `origin.name`, or "" if it has no ASCII letter or digit.

    Its prefix separates it from keywords, system macros and the names that start with
    `export_name`.
    """
    identifier = sanitize_identifier(origin.name)
    if not identifier:
        return ""
    name = stem = f"{'u' if export_name[0] == 'v' else 'v'}_{identifier}"
    count = 1
    while name in used_names:
        count += 1
        name = f"{stem}_{count}"
    return name


def format_origin_comment(origin: Origin) -> str:
    """Return the trailing comment of a statement with `origin`, or ""."""
    # A term takes several statements, so each is only "in" it.
    parts = [f"in {origin.term}"] if origin.term else []
    if origin.scale:
        fraction, exponent = math.frexp(origin.scale)
        scale = f"2^{exponent - 1}" if fraction == 0.5 else f"{origin.scale:.9g}"
        parts.insert(0, f"scale {scale}")
    return f" /* {escape_comment(', '.join(parts))} */" if parts else ""


class LayerHeadings:
    """The comments that name each layer or pipeline step where its statements start."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._inlined_layers: dict[int, list[str]] = {}
        self._named_layers = {""}
        self._current_layer = ""

    def mark_inlined(self, index: int) -> None:
        """Record that node `index` is part of its consumer's statement."""
        self._inlined_layers[index] = self._list_layers(index)

    def emit_heading(self, index: int) -> list[str]:
        """Return the heading of the statement of node `index`, if it needs one."""
        layers = self._list_layers(index)
        if self._nodes[index].op == "pack" and len(layers) > 1:
            layers.pop()  # its statements only store what the earlier layers compute
        # A step that is inlined everywhere has no statement of its own.
        inlined = [layer for layer in layers[:-1] if layer not in self._named_layers]
        if not inlined and layers[-1] in ("", self._current_layer):
            return []
        self._named_layers.update(layers)
        self._current_layer = layers[-1]
        return [f"/* {escape_comment(', then '.join(filter(None, [*inlined, layers[-1]])))} */"]

    def _list_layers(self, index: int) -> list[str]:
        """Return the other layers that are inlined in node `index`, followed by its own."""
        node = self._nodes[index]
        inlined = (layer for arg in node.args for layer in self._inlined_layers.get(arg, ()))
        others = dict.fromkeys(layer for layer in inlined if layer not in ("", node.origin.layer))
        return [*others, node.origin.layer]
