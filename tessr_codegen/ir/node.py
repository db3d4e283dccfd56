"""IR nodes and their attribute types: lookup tables, functions and kernels."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from tessr_codegen.errors import InvalidRecordError
from tessr_codegen.ir.types import Array, Type


@dataclass(frozen=True)
class Origin:
    """The part of the source model that a node computes. It only names and comments the C.

    All origins compare equal, so they affect neither node sharing nor any pass.
    """

    name: str = field(default="", compare=False)
    """The user's name for the value of this node."""
    term: str = field(default="", compare=False)
    """The source term that this node computes or is a step of."""
    layer: str = field(default="", compare=False)
    """The name of the layer or pipeline step."""
    scale: float | None = field(default=None, compare=False)
    """In fixed point, the real value of one unit of this node's integer."""

    @property
    def is_empty(self) -> bool:
        return not (self.name or self.term or self.layer or self.scale)

    def fill_from(self, other: Origin) -> Origin:
        """Return a copy whose empty fields are taken from `other`."""
        return Origin(
            self.name or other.name,
            self.term or other.term,
            self.layer or other.layer,
            self.scale or other.scale,
        )


NO_ORIGIN = Origin()


class Node(NamedTuple):
    """One operation on earlier nodes. `op` is a key of OPERATIONS or one of these:

    | op      | args                 | attr                                       |
    |---------|----------------------|--------------------------------------------|
    | const   |                      | the bit pattern                            |
    | input   |                      | index of the input, or function parameter  |
    | state   |                      | index of the state variable                |
    | select  | condition, 2 values  |                                            |
    | cast    | value                | (rounds to nearest; to integer, truncates) |
    | bitcast | value                |                                            |
    | lookup  | uint32 index         | a LookupTable                              |
    | call    | arguments            | a Function                                 |
    | softmax | scores               | (result position, type of exp and the sum) |
    | kernel  | operands             | a Kernel; a Layer takes and gives arrays   |
    | item    | kernel or array      | index of the result or element             |
    | pack    | the elements         |                                            |
    | slice   | array                | (index of the first element, count)        |

    A node with a `shape` is an array, in row-major order: a Layer's result, `pack`, `slice`, or a
    `state` or `select` of arrays. Only `item` may use the node of any other kernel.

    Two more have a Parameter as `attr`. `parameter` reads a constant, or the element at a uint32
    index. `interpolate` evaluates a curve or map, with one operand for each axis.
    """

    op: str
    type: Type
    args: tuple[int, ...] = ()
    attr: Any = None
    origin: Origin = NO_ORIGIN
    shape: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def constant(self) -> Any:
        """The value of a `const` node, as a NumPy scalar."""
        return self.type.unsigned.dtype.type(self.attr).view(self.type.dtype)


@dataclass(frozen=True, eq=False)
class LookupTable:
    name: str
    values: Array

    def __post_init__(self) -> None:
        if self.values.ndim != 1 or not self.values.size or not np.isfinite(self.values).all():
            raise InvalidRecordError(
                f"lookup table {self.name!r} must be a non-empty vector of finite values"
            )


@dataclass(frozen=True, eq=False)
class Function:
    """A scalar function. Its C definition is emitted once and shared by all calls."""

    name: str
    parameters: tuple[Type, ...]
    nodes: tuple[Node, ...]
    result: int
    comment: str = ""

    @property
    def result_type(self) -> Type:
        return self.nodes[self.result].type

    @cached_property
    def use_counts(self) -> tuple[int, ...]:
        """For each node, its number of uses as an operand or as the result."""
        counts = Counter([self.result, *(arg for node in self.nodes for arg in node.args)])
        return tuple(counts[index] for index in range(len(self.nodes)))


@dataclass(frozen=True, eq=False)
class Kernel(ABC):
    """A bulk operation with several results. `__post_init__` raises InvalidRecordError."""

    has_scattered_operands: ClassVar[bool] = False
    """True if its C reads operands at any index; otherwise they are contiguous, by type."""

    @property
    @abstractmethod
    def operand_types(self) -> tuple[Type, ...]: ...

    @property
    @abstractmethod
    def result_type(self) -> Type: ...

    @property
    @abstractmethod
    def result_count(self) -> int: ...

    @abstractmethod
    def compute_results(self, operands: Sequence[Array]) -> Array:
        """Evaluate on one column per operand; return an array of shape (results, rows)."""

    @abstractmethod
    def to_float32(self) -> Self:
        """Return a copy with float64 converted to float32, except in its Function fields."""

    @abstractmethod
    def count_operations(self) -> Mapping[str, int]:
        """Return the operation counts on the longest path of one call, by kind."""

    def accepts_operands(self, operands: Sequence[Node]) -> bool:
        return tuple(operand.type for operand in operands) == self.operand_types

    def get_example_operands(self) -> Array | None:
        """Return representative operand rows, from which test vectors are generated."""
        return None

    def map_functions(self, transform: Callable[[Function], Function]) -> Self:
        """Return a copy with `transform` applied to each field that is a Function."""
        values = {member.name: getattr(self, member.name) for member in fields(self)}
        mapped = {name: transform(f) for name, f in values.items() if isinstance(f, Function)}
        changed = {name: f for name, f in mapped.items() if f is not values[name]}
        return replace(self, **changed) if changed else self


@dataclass(frozen=True, eq=False)
class Layer(Kernel):
    """A kernel whose operands and result are whole arrays.

    `compute_results` takes each operand with shape (elements, rows). An operand may have any
    shape of the required size, so reshaping needs no node.
    """

    @property
    @abstractmethod
    def operand_sizes(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def result_shape(self) -> tuple[int, ...]: ...

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.result_type,) * len(self.operand_sizes)

    @property
    def result_count(self) -> int:
        return math.prod(self.result_shape)

    def accepts_operands(self, operands: Sequence[Node]) -> bool:
        sizes = tuple(operand.size for operand in operands if operand.shape)
        return sizes == self.operand_sizes and super().accepts_operands(operands)


def find_reachable_nodes(nodes: Sequence[Node], roots: Iterable[int]) -> list[int]:
    """Return the indices of `roots` and of their transitive operands, in program order."""
    live = set(roots)
    pending = list(live)
    while pending:
        for arg in nodes[pending.pop()].args:
            if arg not in live:
                live.add(arg)
                pending.append(arg)
    return sorted(live)
