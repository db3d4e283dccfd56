"""A list of named expressions over named inputs: the content of an `.eq` file."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import (
    Expression,
    collect_names,
    fold_expression,
    iterate_unique_nodes,
    replace_names,
)
from tessr_codegen.expressions.filters import FILTER_ARITIES

MAX_INPUTS = 10_000


def infer_input_names(names: Iterable[str]) -> tuple[str, ...]:
    """Order `names`: x<n> at index n (absent indices are unused inputs), then the rest sorted."""
    used = set(names)
    numbered = {text for text in used if re.fullmatch(r"x(0|[1-9][0-9]*)", text)}
    last = max(numbered, key=lambda text: (len(text), text), default="")
    if len(last) > len(str(MAX_INPUTS)):
        raise TessrError(f"{last[:40]} implies over {MAX_INPUTS} inputs; list the inputs by name")
    count = int(last[1:]) + 1 if last else 0
    return (*(f"x{index}" for index in range(count)), *sorted(used - numbered))


@dataclass(frozen=True, eq=False)
class Equations:
    """Named lines in order. A line may use the inputs and the lines before it."""

    inputs: tuple[str, ...]
    lines: Mapping[str, Expression]
    period: float | None = None
    """The seconds between steps. If None, the times of the stateful functions count steps."""

    def __post_init__(self) -> None:
        if not self.outputs:
            raise TessrError("there is no equation; write one as: y = 2*x + 1")
        if len(self.inputs) > MAX_INPUTS:
            raise TessrError(f"an equation may have at most {MAX_INPUTS} inputs")
        defined_names: set[str] = set()
        for text in self.inputs:
            if text in defined_names:
                raise TessrError(f"the input {text!r} is listed twice")
            defined_names.add(text)
        for line_name, term in self.lines.items():
            for text in collect_names(term):
                if text not in defined_names:
                    raise TessrError(
                        f"{line_name!r} uses {text!r}, "
                        "which is neither an input nor an earlier line"
                    )
            if line_name in defined_names:
                raise TessrError(
                    f"{line_name!r} is used as an input and also defined; rename one of them, "
                    "or define it before it is used"
                )
            defined_names.add(line_name)

    @classmethod
    def from_lines(
        cls, lines: Mapping[str, Expression], inputs: Sequence[str] | None = None
    ) -> Equations:
        """Create equations from `lines`, inferring `inputs` if it is None.

        A constant equation gets one input, which C requires. If `lines` use only names x<n>, those
        refer to `inputs` by index.
        """
        free = {text for term in lines.values() for text in collect_names(term)} - lines.keys()
        if inputs is None:
            implied = infer_input_names(free) or ("x0",)
            inputs = [f"{text} (unused)" if text in lines else text for text in implied]
        elif free.isdisjoint(inputs):
            by_position = {f"x{index}": text for index, text in enumerate(inputs)}
            if free <= by_position.keys():
                names = {text: by_position[text] for text in free}
                lines = {key: replace_names(term, names) for key, term in lines.items()}
        return cls(tuple(inputs), lines)

    @classmethod
    def from_terms(
        cls, terms: Sequence[Expression], inputs: Sequence[str] | None = None
    ) -> Equations:
        """Name `terms` y, or y0, y1 and so on, appending underscores to avoid input names."""
        used_names = {*(inputs or ()), *(text for term in terms for text in collect_names(term))}
        outputs = ["y"] if len(terms) == 1 else [f"y{index}" for index in range(len(terms))]
        while not used_names.isdisjoint(outputs):
            outputs = [f"{output}_" for output in outputs]
        return cls.from_lines(dict(zip(outputs, terms, strict=True)), inputs)

    @classmethod
    def from_term(cls, term: Expression, inputs: Sequence[str] | None = None) -> Equations:
        return cls.from_terms([term], inputs)

    @property
    def outputs(self) -> list[str]:
        """The output names. A name with a leading underscore is an intermediate value."""
        return [text for text in self.lines if not text.startswith("_")]

    @property
    def filter_names(self) -> set[str]:
        """The stateful functions that the lines call."""
        nodes = (node for term in self.lines.values() for node in iterate_unique_nodes(term))
        return {node.op for node in nodes} & FILTER_ARITIES.keys()

    def find_held_inputs(self) -> list[set[int]]:
        """Return, for each output, the indices of its inputs that a stateful function reads.

        If such an input is missing, the lines use its last value, and the output is NaN.
        """
        held: set[int] = set()

        def collect_inputs(term: Expression, args: list[set[int]]) -> set[int]:
            if term.op in FILTER_ARITIES:
                held.update(args[0])
            return set().union(*args)

        if not self.filter_names:
            return [set() for _ in self.outputs]
        inputs = [{index} for index in range(len(self.inputs))]
        return [indices & held for indices in self.fold_lines(inputs, collect_inputs)]

    def fold_lines[T](
        self,
        inputs: Sequence[T],
        fold_node: Callable[[Expression, list[T]], T],
        name_result: Callable[[T, str], T] = lambda result, _: result,
    ) -> list[T]:
        """Return each output's value. `fold_node` evaluates numbers and operators;
        `name_result` receives each line's result and name."""
        values = dict(zip(self.inputs, inputs, strict=True))

        def fold_node_or_name(term: Expression, args: list[T]) -> T:
            return values[term.value] if term.op == "name" else fold_node(term, args)

        for line_name, term in self.lines.items():
            values[line_name] = name_result(fold_expression(term, fold_node_or_name), line_name)
        return [values[output] for output in self.outputs]
