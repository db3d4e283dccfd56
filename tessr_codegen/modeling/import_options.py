"""Importer options. An option that no importer consumes is an error."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from tessr_codegen.options import Option, OptionGroup


@dataclass(frozen=True, eq=False)
class ImportOptions(OptionGroup):
    inputs: Annotated[
        Sequence[str] | str | None,
        Option("Names for the model's inputs, in its order.", "A,B", is_comma_list=True),
    ] = None
    rounds: Annotated[
        str | None, Option("The rounds of an XGBoost file with early stopping.", "best|all")
    ] = None
    missing: Annotated[float | None, Option("The value that XGBoost takes as missing.", "V")] = None
    threshold: Annotated[
        float | None, Option("The probability from which a binary model says class 1.", "P")
    ] = None
    row: Annotated[int | None, Option("An equation of the front, by row.", "N")] = None
    max_ops: Annotated[
        int | None, Option("The front's best equation within N operations.", "N")
    ] = None
    max_cycles: Annotated[int | None, Option("The front's best equation within N cycles.", "N")] = (
        None
    )
    sequence: Annotated[
        str | None,
        Option("What one call of an ONNX network computes.", choices=("step", "window")),
    ] = None
    trust_pickle: Annotated[
        bool, Option("Open a pickle, which runs the code in it.", is_recorded=False)
    ] = False
    input_type: str | None = None
    """A copy of `CompileOptions.input_type`, which an oracle may depend on."""
    _consumed: set[str] = field(default_factory=set, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.inputs is not None:
            names = self.inputs.split(",") if isinstance(self.inputs, str) else list(self.inputs)
            object.__setattr__(self, "inputs", names)

    def consume_option(self, keyword: str) -> Any:
        """Mark `keyword` as consumed and return its value. The caller must apply it."""
        self._consumed.add(keyword)
        return getattr(self, keyword)

    def consume_if_unused(self, keyword: str) -> Any:
        """Like `consume_option`, but return None if `keyword` was already consumed."""
        return None if keyword in self._consumed else self.consume_option(keyword)

    def reject_unused(self, description: str) -> None:
        self.reject_options(f"does not apply to this model ({description})", *self._consumed)
