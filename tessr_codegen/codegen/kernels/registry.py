"""Kernel calling convention, and dispatch to the writer of each kernel's C."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tessr_codegen.codegen.dialects import Dialect
from tessr_codegen.codegen.translation_unit import TranslationUnit
from tessr_codegen.ir.node import Kernel, Layer, Node
from tessr_codegen.ir.types import Type


@dataclass(frozen=True)
class KernelSignature:
    """`static void name(const T array[], ..., R out[])`, with one or more arrays of operands."""

    name: str
    arrays: dict[str, Type]
    locations: tuple[tuple[str, int], ...]
    """The array name and index of each operand."""
    result_type: Type
    dialect: Dialect
    input_indices: Sequence[str] = ()
    """The macro of each index of `x`."""
    array_sizes: dict[str, int] = field(default_factory=dict)
    """The element count of each array of a Layer."""

    def format_operand(self, operand: int) -> str:
        """Return the C that reads operand number `operand`; a model input appears by its macro."""
        array, index = self.locations[operand]
        return f"{array}[{self.input_indices[index] if array == 'x' else index}]"

    @property
    def parameters(self) -> str:
        parameters = [
            f"const {self.dialect.format_type(type_)} {array}[]"
            for array, type_ in self.arrays.items()
        ]
        parameters.append(f"{self.dialect.format_type(self.result_type)} out[]")
        return ", ".join(parameters)

    @property
    def declaration(self) -> str:
        return f"static void {self.name}({self.parameters})"


@dataclass(frozen=True)
class KernelWriter[K: Kernel]:
    kernel_type: type[K]
    name: str
    """The stem of the C function's name."""
    emit_kernel: Callable[[K, KernelSignature, TranslationUnit], str]


def group_operands(
    kernel: Kernel, operands: Sequence[Node]
) -> tuple[dict[str, Type], tuple[tuple[str, int], ...]]:
    """Return one array per operand type (`in_f32`, ...) and each operand's location.

    A scattered kernel reads model inputs directly from `x`. Each operand of a Layer is an array of
    its own, located at its element count.
    """
    if isinstance(kernel, Layer):
        named = {f"in{number}": node for number, node in enumerate(operands)}
        sizes = tuple((name, node.size) for name, node in named.items())
        return {name: node.type for name, node in named.items()}, sizes
    arrays: dict[str, Type] = {}
    lengths: dict[str, int] = {}
    locations = []
    for node in operands:
        if kernel.has_scattered_operands and node.op == "input":
            array, position = "x", node.attr
        else:
            array = f"in_{node.type.name.lower()}"
            position = lengths.get(array, 0)
            lengths[array] = position + 1
        arrays[array] = node.type
        locations.append((array, position))
    return arrays, tuple(locations)


def define_kernel(
    unit: TranslationUnit,
    writers: Sequence[KernelWriter[Any]],
    kernel: Kernel,
    arrays: dict[str, Type],
    locations: tuple[tuple[str, int], ...],
) -> str:
    """Add the C function of `kernel` to `unit` and return its name."""
    writer = next((writer for writer in writers if writer.kernel_type is type(kernel)), None)
    if writer is None:
        raise TypeError(f"KERNEL_WRITERS has no writer for {type(kernel).__name__}")

    def emit_definition(name: str) -> str:
        sizes = dict(locations) if isinstance(kernel, Layer) else {}
        signature = KernelSignature(
            name, arrays, locations, kernel.result_type, unit.dialect, unit.input_macros, sizes
        )
        return writer.emit_kernel(kernel, signature, unit)

    return unit.add_definition((kernel, locations), writer.name, emit_definition)
